//! Backpropagation through time, and a small trainer.
//!
//! A [`Trainer`] owns a loss and an optimiser and takes whole steps. [`Backprop`] gives gradients
//! alone, for a caller with its own. Both run on any [`Backend`], and past a memory budget both
//! keep states at checkpoints in time and compute the steps between them again.

mod backprop;
mod checkpoint;
mod engine;
mod host;
mod settings;
mod sweeps;
mod targets;
mod trainer;

pub use backprop::{Backprop, Gradients, Tape};
pub use settings::Settings;
pub use targets::Targets;
pub use trainer::Trainer;

use crate::{Backend, Error, Model, Options, Result};
use engine::Engine;

/// The bytes that a tape may take unless the caller says otherwise: 1 GiB.
pub const DEFAULT_MEMORY_BUDGET: u64 = 1 << 30;

/// Prepares the model for training, and says on which backend.
fn open(model: &Model, options: &Options) -> Result<(Box<dyn Engine>, Backend)> {
    model.check_trainable()?;
    match options.backend {
        Backend::Auto | Backend::Cpu => {
            Ok((Box::new(host::Host::cpu(model, options.cpu)?), Backend::Cpu))
        }
        Backend::Reference => Ok((Box::new(host::Host::reference(model)?), Backend::Reference)),
        other => Err(Error::Unsupported(format!("the {other} backend cannot train yet"))),
    }
}
