//! Backpropagation through time, and a small trainer.
//!
//! A [`Trainer`] owns a loss and an optimiser and takes whole steps. [`Backprop`] gives gradients
//! alone, for a caller with its own. Both run on any [`Backend`], and past a memory budget both
//! keep states at checkpoints in time and compute the steps between them again.

mod backprop;
mod checkpoint;
mod engine;
#[cfg(feature = "gpu")]
mod gpu;
mod host;
mod settings;
mod sweeps;
mod trainer;

pub use backprop::{Backprop, Gradients, Tape};
pub use settings::Settings;
pub use trainer::Trainer;

pub use crate::model::Targets;
use crate::runner::{ChosenBackend, block_on};
use crate::{Backend, Model, Options, Result};
use engine::Engine;

#[cfg(doctest)]
#[doc = include_str!("../../docs/training.md")]
struct ManualPage;

/// The bytes that a tape may take unless the caller says otherwise: 1 GiB.
pub const DEFAULT_MEMORY_BUDGET: u64 = 1 << 30;

/// Prepares the model for training, and says on which backend.
fn open(model: &Model, options: &Options, dropout: bool) -> Result<(Box<dyn Engine>, Backend)> {
    Ok(match block_on(options.choose(model, true))? {
        #[cfg(feature = "gpu")]
        ChosenBackend::Gpu(context) => (
            Box::new(gpu::Gpu::new(&context, model, options.tuning.clone(), dropout)?),
            Backend::Gpu,
        ),
        ChosenBackend::Cpu => {
            (Box::new(host::Host::cpu(model, options.cpu, dropout)?), Backend::Cpu)
        }
        ChosenBackend::Reference => (Box::new(host::Host::reference(model)?), Backend::Reference),
    })
}
