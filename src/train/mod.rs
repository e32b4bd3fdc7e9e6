//! Backpropagation through time, and a small trainer.
//!
//! A [`Trainer`] owns an optimiser and takes whole steps, with a built-in loss or the caller's.
//! [`Backprop`] gives gradients alone. Both run on any [`Backend`], and past a memory budget both
//! keep states at checkpoints in time and compute the steps between them again.

mod backprop;
mod checkpoint;
mod decode;
mod engine;
mod fit;
#[cfg(feature = "gpu")]
mod gpu;
mod host;
mod losses;
mod settings;
mod sweeps;
mod trainer;

pub use backprop::{Backprop, Gradients, Tape, TapeId};
pub use decode::decode_ctc;
pub use fit::{Fit, History};
pub use settings::Settings;
pub use trainer::Trainer;

use crate::lower::Purpose;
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
fn open(model: &Model, options: &Options, purpose: Purpose) -> Result<(Box<dyn Engine>, Backend)> {
    Ok(match block_on(options.choose(model, true))? {
        #[cfg(feature = "gpu")]
        ChosenBackend::Gpu(context) => (
            Box::new(gpu::Gpu::new(&context, model, options.tuning.clone(), purpose)?),
            Backend::Gpu,
        ),
        ChosenBackend::Cpu => {
            (Box::new(host::Host::cpu(model, options.cpu, purpose)?), Backend::Cpu)
        }
        ChosenBackend::Reference => {
            (Box::new(host::Host::reference(model, purpose)?), Backend::Reference)
        }
    })
}
