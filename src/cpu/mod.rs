//! The SIMD backend, which executes a lowered [program](crate::lower).
//!
//! Work is laid out by *positions*: the valid steps of some rows, in time order ([`schedule`]).
//! Each value is a matrix with a row for each position ([`buffer`]), so masked steps cost
//! nothing, and everything but the recurrent product is one large product with packed weights
//! ([`matrix`]). Only [`kernels`] is compiled once for each instruction set.
//!
//! Threads ([`pool`]) share only what is immutable. What they write is divided by rows with
//! ordinary borrows, or by columns with [`view::split`].

mod backprop;
mod buffer;
mod carry;
mod cell;
mod chain;
mod ctc;
mod embedding_gradient;
mod estimate;
mod forward;
mod gather;
mod gradient;
mod groups;
mod inference;
mod instructions;
mod integers;
mod kernels;
mod layout;
mod long_sum;
mod loss;
mod matrix;
mod memory;
mod optimizer;
mod packed;
mod pipeline;
mod plan;
mod pointwise;
mod pool;
mod recurrent;
mod recurrent_backward;
mod reduce;
mod remask;
mod sampler;
mod schedule;
mod session;
mod sharing;
mod sync;
mod tape;
mod values;
mod view;
mod weights;

use crate::{Error, Result};
pub(crate) use backprop::CpuBackprop;
pub(crate) use estimate::expected_seconds;
pub use instructions::InstructionSet;
pub(crate) use long_sum::LongSum;
pub(crate) use optimizer::Updater;
pub(crate) use sampler::Sampler;
pub(crate) use session::{CpuNetwork, CpuSession};

/// What a caller may choose about the CPU backend.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CpuSettings {
    /// The most threads of one call; `None` for as many as the current rayon pool has.
    pub threads: Option<usize>,
    /// `None` for the widest that the processor has.
    pub instructions: Option<InstructionSet>,
}

impl CpuSettings {
    /// Checks the settings, and gives the kernels that they choose.
    fn kernels(self) -> Result<instructions::CpuKernels> {
        if self.threads == Some(0) {
            return Err(Error::Invalid("the number of threads must be at least 1".into()));
        }
        self.instructions.unwrap_or_else(InstructionSet::widest).kernels()
    }
}
