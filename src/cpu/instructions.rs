//! The choice of SIMD instructions, made at run time.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use fearless_simd::Level;

use super::integers::IntegerKernel;
use super::kernels::integer::{self, IntegerInstructions};
use super::kernels::{Kernels, pair_kernel, quad_kernel};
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
    /// AVX-512 as Ice Lake and Zen 4 have it, with VNNI.
    Avx512,
    /// AVX2 with VNNI's integer dot products, as Alder Lake and Cascade Lake have them.
    Avx2Vnni,
    /// AVX2 with fused multiply-add.
    Avx2,
    /// NEON with Arm's 8-bit dot product.
    NeonDot,
    /// What every processor of the target has: NEON on 64-bit Arm, SSE2 on x86, and on wasm SIMD
    /// if the build turns `simd128` on.
    Baseline,
}

/// The kernels of one instruction set.
#[derive(Clone)]
pub(super) struct CpuKernels {
    pub floats: Arc<dyn Kernels>,
    pub pairs: Arc<dyn IntegerKernel>,
    pub quads: Arc<dyn IntegerKernel>,
}

impl CpuKernels {
    fn new(instructions: impl IntegerInstructions) -> Self {
        let (pairs, quads) = (pair_kernel(instructions), quad_kernel(instructions));
        Self { floats: Arc::new(instructions.simd()), pairs, quads }
    }
}

impl InstructionSet {
    const ALL: [Self; 5] =
        [Self::Avx512, Self::Avx2Vnni, Self::Avx2, Self::NeonDot, Self::Baseline];

    /// Those that this processor has, widest first.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|set| set.kernels().is_ok()).collect()
    }

    pub(super) fn kernels(self) -> Result<CpuKernels> {
        let level = Level::new();
        let kernels = cfg_select! {
            target_arch = "x86_64" => {{
                use integer::Portable;
                use integer::x86::{Avx512Vnni, AvxVnni, HalfVnni};
                match self {
                    Self::Avx512 => level.as_avx512().and_then(Avx512Vnni::detect).map(CpuKernels::new),
                    Self::Avx2Vnni => level.as_avx2().and_then(|simd| {
                        let half = || HalfVnni::detect(simd).map(CpuKernels::new);
                        AvxVnni::detect(simd).map(CpuKernels::new).or_else(half)
                    }),
                    Self::Avx2 => level.as_avx2().map(Portable).map(CpuKernels::new),
                    Self::Baseline => level.as_sse2().map(Portable).map(CpuKernels::new),
                    Self::NeonDot => None,
                }
            }}
            target_arch = "aarch64" => {{
                use integer::arm::Arm;
                match self {
                    Self::NeonDot => level.as_neon().and_then(Arm::<true>::detect).map(CpuKernels::new),
                    Self::Baseline => level.as_neon().and_then(Arm::<false>::detect).map(CpuKernels::new),
                    _ => None,
                }
            }}
            _ => (self == Self::Baseline)
                .then(|| fearless_simd::dispatch!(level, simd => CpuKernels::new(integer::Portable(simd)))),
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
            Self::Avx2Vnni => "avx2-vnni",
            Self::Avx2 => "avx2",
            Self::NeonDot => "neon-dot",
            Self::Baseline => "baseline",
        })
    }
}

impl FromStr for InstructionSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|set| set.to_string() == text).ok_or_else(|| {
            let known = "avx512, avx2-vnni, avx2, neon-dot or baseline";
            Error::Invalid(format!("unknown instruction set {text:?}; use {known}"))
        })
    }
}
