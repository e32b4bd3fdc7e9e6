//! The choice of SIMD instructions, made at run time.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use fearless_simd::Level;

use super::kernels::Kernels;
use crate::{Error, Result};

/// The SIMD instructions that the CPU backend runs on. By default it takes the widest there are.
///
/// ```
/// use wgpu_rnn::{Backend, InstructionSet, Model, Options, Runner};
///
/// let model = Model::builder(2).gru(8).build(0)?;
/// for set in InstructionSet::available() {
///     Runner::new(&model, Options::new(Backend::Cpu).instructions(set))?;
/// }
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstructionSet {
    /// AVX-512 as Ice Lake and Zen 4 have it.
    Avx512,
    /// AVX2 with fused multiply-add.
    Avx2,
    /// What every processor of the target has: NEON on 64-bit Arm, SSE2 on x86, and on wasm SIMD
    /// if the build turns `simd128` on.
    Baseline,
}

impl InstructionSet {
    const ALL: [Self; 3] = [Self::Avx512, Self::Avx2, Self::Baseline];

    /// Those that this processor has, widest first.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|set| set.kernels().is_ok()).collect()
    }

    pub(super) fn kernels(self) -> Result<Arc<dyn Kernels>> {
        let level = Level::new();
        let kernels: Option<Arc<dyn Kernels>> = cfg_select! {
            any(target_arch = "x86", target_arch = "x86_64") => match self {
                Self::Avx512 => level.as_avx512().map(|simd| Arc::new(simd) as _),
                Self::Avx2 => level.as_avx2().map(|simd| Arc::new(simd) as _),
                Self::Baseline => level.as_sse2().map(|simd| Arc::new(simd) as _),
            },
            _ => (self == Self::Baseline)
                .then(|| fearless_simd::dispatch!(level, simd => Arc::new(simd) as _)),
        };
        kernels.ok_or_else(|| Error::Unsupported(format!("this processor does not have {self}")))
    }

    pub(super) fn widest() -> Self {
        Self::available().first().copied().unwrap_or(Self::Baseline)
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Baseline => "baseline",
        })
    }
}

impl FromStr for InstructionSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|set| set.to_string() == text).ok_or_else(|| {
            let known = "avx512, avx2 or baseline";
            Error::Invalid(format!("unknown instruction set {text:?}; use {known}"))
        })
    }
}
