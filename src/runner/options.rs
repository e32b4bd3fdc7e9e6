//! Where and how a model runs.

use std::fmt;
use std::str::FromStr;

use crate::{Error, InstructionSet, Result, cpu};

/// Where a model runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// The CPU where there is no hardware GPU, and otherwise whichever is expected to be faster.
    #[default]
    Auto,
    /// WGSL kernels through wgpu. A software adapter is accepted.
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
    pub(crate) cpu: cpu::Settings,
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
