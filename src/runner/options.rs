//! Where and how a model runs.

use std::fmt;
use std::str::FromStr;

#[cfg(feature = "gpu")]
use crate::gpu::{Context, Tuning};
use crate::{Error, InstructionSet, Model, Precision, Result, cpu};

/// Where a model runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// The CPU where there is no hardware GPU, and otherwise whichever is expected to be faster.
    #[default]
    Auto,
    /// WGSL kernels through wgpu. A software adapter is accepted. It needs the cargo feature `gpu`,
    /// which is on by default.
    Gpu,
    /// SIMD kernels.
    Cpu,
    /// The slow f64 oracle that the others are checked against.
    Reference,
}

/// A [`Backend`] and its settings. A plain `Backend` converts to this with the defaults.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) backend: Backend,
    pub(crate) cpu: cpu::CpuSettings,
    #[cfg(feature = "gpu")]
    pub(crate) context: Option<Context>,
    pub(super) precision: Option<Precision>,
    #[cfg(feature = "gpu")]
    pub(crate) tuning: Tuning,
    pub(crate) hint: Option<(usize, usize)>,
}

impl Options {
    /// The defaults for this backend.
    pub fn new(backend: Backend) -> Self {
        Self { backend, ..Self::default() }
    }

    /// The most threads that one call may use, the caller's included.
    ///
    /// The CPU backend takes them from the current rayon pool: by default as many as the pool has,
    /// and none for small work. With 1 it never touches rayon. Other backends use one thread.
    pub fn threads(mut self, threads: usize) -> Self {
        self.cpu.threads = Some(threads);
        self
    }

    /// The instructions to use if the model runs on the CPU, in place of the widest there are.
    pub fn instructions(mut self, instructions: InstructionSet) -> Self {
        self.cpu.instructions = Some(instructions);
        self
    }

    /// The usual size of a call, for [`Backend::Auto`] to choose by. Without it, `Auto` plans for
    /// one row of 100 steps.
    pub fn hint(self, batch: usize, steps: usize) -> Self {
        Self { hint: Some((batch, steps)), ..self }
    }

    /// The device to use if the model runs on the GPU. Without it each runner opens its own.
    #[cfg(feature = "gpu")]
    pub fn context(self, context: &Context) -> Self {
        Self { context: Some(context.clone()), ..self }
    }

    /// The precision to run in, on any backend, in place of the [model's](Model::precision).
    /// Training takes only f32.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    pub(super) fn precision_of(&self, model: &Model) -> Precision {
        self.precision.unwrap_or(model.precision())
    }

    /// The kernels and tiles to use if the model runs on the GPU.
    #[cfg(feature = "gpu")]
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }
}

impl From<Backend> for Options {
    fn from(backend: Backend) -> Self {
        Self::new(backend)
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::Gpu => "gpu",
            Self::Cpu => "cpu",
            Self::Reference => "reference",
        })
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Auto, Self::Gpu, Self::Cpu, Self::Reference];
        all.into_iter().find(|backend| backend.to_string() == text).ok_or_else(|| {
            Error::Invalid(format!("unknown backend {text:?}; use auto, gpu, cpu or reference"))
        })
    }
}
