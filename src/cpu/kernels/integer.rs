//! The integer dot products of each instruction set. Their sums wrap, and none saturates.

use fearless_simd::prelude::*;

pub(in crate::cpu) trait IntegerInstructions: Copy + Send + Sync + 'static {
    type Simd: Simd;
    const QUADS: QuadProduct;
    /// Whether a product is made in one of few registers before it is added.
    const NEEDS_REGISTER: bool = false;

    fn simd(self) -> Self::Simd;

    #[inline(always)]
    fn vectorize(self, task: impl FnOnce()) {
        self.simd().vectorize(task);
    }

    /// Adds two products to each sum. `values` is one pair, repeated.
    #[inline(always)]
    fn add_pairs(self, values: I16s<Self>, weights: I16s<Self>, sums: I32s<Self>) -> I32s<Self> {
        sums + values.pairwise_dot_product(weights)
    }

    /// Adds four.
    #[inline(always)]
    fn add_quads(self, _values: I32s<Self>, _weights: I32s<Self>, _sums: I32s<Self>) -> I32s<Self> {
        unreachable!("it has no such instruction")
    }
}

/// How an instruction takes four 8-bit weights. The values are signed.
pub(in crate::cpu) enum QuadProduct {
    None,
    #[cfg_attr(not(target_arch = "aarch64"), expect(dead_code))]
    Signed,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Unsigned,
}

type I16s<I> = <<I as IntegerInstructions>::Simd as Simd>::i16s;
type I32s<I> = <<I as IntegerInstructions>::Simd as Simd>::i32s;

/// `pmaddwd` on SSE2 and AVX2, and `i32x4.dot_i16x8_s` on wasm.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Portable<S>(pub S);

impl<S: Simd> IntegerInstructions for Portable<S> {
    type Simd = S;
    const QUADS: QuadProduct = QuadProduct::None;
    const NEEDS_REGISTER: bool = true;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }
}

#[cfg(target_arch = "x86_64")]
pub(in crate::cpu) mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::{__m256i, __m512i};

    use fearless_simd::{Avx2, Avx512};

    use super::*;

    /// A token for one form of VNNI. The instructions are assembly, because LLVM splits `vpdpwssd`
    /// in two to shorten a chain of sums, which halves the rate of a tile.
    macro_rules! vnni {
        ($(#[$doc:meta])* $name:ident($simd:ident), $vector:ty, $class:ident, $prefix:literal, $($feature:tt),+) => {
            $(#[$doc])*
            #[derive(Clone, Copy)]
            pub(in crate::cpu) struct $name($simd);

            impl $name {
                pub fn detect(simd: $simd) -> Option<Self> {
                    ($(is_x86_feature_detected!($feature))&&+).then_some(Self(simd))
                }

                /// `instruction` is `vpdpwssd` for pairs, and `vpdpbusd` for quads.
                #[inline]
                $(#[target_feature(enable = $feature)])+
                fn add<const QUADS: bool>(values: $vector, weights: $vector, mut sums: $vector) -> $vector {
                    macro_rules! issue {
                        ($instruction:literal) => {
                            // SAFETY: the instruction changes `sums` alone, and its features are on.
                            unsafe {
                                asm!(
                                    concat!($prefix, $instruction, " {}, {}, {}"),
                                    inout($class) sums, in($class) weights, in($class) values,
                                    options(pure, nomem, nostack, preserves_flags),
                                )
                            }
                        };
                    }
                    if QUADS { issue!("vpdpbusd") } else { issue!("vpdpwssd") }
                    sums
                }
            }

            impl IntegerInstructions for $name {
                type Simd = $simd;
                const QUADS: QuadProduct = QuadProduct::Unsigned;

                #[inline(always)]
                fn simd(self) -> $simd {
                    self.0
                }

                #[inline(always)]
                fn vectorize(self, task: impl FnOnce()) {
                    vnni!(@vectorize $simd, self, task, $($feature),+);
                }

                #[inline(always)]
                fn add_pairs(self, values: I16s<Self>, weights: I16s<Self>, sums: I32s<Self>) -> I32s<Self> {
                    // SAFETY: the token is made only where the features were found.
                    unsafe { Self::add::<false>(values.into(), weights.into(), sums.into()) }.simd_into(self.0)
                }

                #[inline(always)]
                fn add_quads(self, values: I32s<Self>, weights: I32s<Self>, sums: I32s<Self>) -> I32s<Self> {
                    // SAFETY: likewise.
                    unsafe { Self::add::<true>(values.into(), weights.into(), sums.into()) }.simd_into(self.0)
                }
            }
        };
        (@vectorize Avx512, $token:ident, $task:ident, $($feature:tt),+) => {
            $token.0.vectorize($task)
        };
        (@vectorize Avx2, $token:ident, $task:ident, $($feature:tt),+) => {
            #[inline]
            #[target_feature(enable = "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,lzcnt,movbe,popcnt,xsave")]
            $(#[target_feature(enable = $feature)])+
            fn run(task: impl FnOnce()) {
                task();
            }
            // SAFETY: `Avx2` stands for the first features, and the others were found.
            unsafe { run($task) }
        };
    }

    vnni!(Avx512Vnni(Avx512), __m512i, zmm_reg, "", "avx512vnni");
    vnni!(
        /// As Alder Lake has it.
        AvxVnni(Avx2), __m256i, ymm_reg, "{{vex}} ", "avxvnni"
    );
    vnni!(
        /// The same in AVX-512's encoding, for Cascade Lake.
        HalfVnni(Avx2), __m256i, ymm_reg, "", "avx512vnni", "avx512vl"
    );
}

#[cfg(target_arch = "aarch64")]
pub(in crate::cpu) mod arm {
    use std::arch::aarch64::*;
    use std::arch::{asm, is_aarch64_feature_detected};

    use fearless_simd::{Neon, i16x8, i32x4};

    use super::*;

    /// NEON, with or without the dot product extension.
    #[derive(Clone, Copy)]
    pub(in crate::cpu) struct Arm<const DOT: bool>(Neon);

    impl<const DOT: bool> Arm<DOT> {
        pub fn detect(simd: Neon) -> Option<Self> {
            (!DOT || is_aarch64_feature_detected!("dotprod")).then_some(Self(simd))
        }
    }

    fearless_simd::kernel!(
        /// The shuffle is shared by all rows of a tile.
        #[inline(always)]
        fn add_pairs(
            neon: Neon,
            values: i16x8<Neon>,
            weights: i16x8<Neon>,
            sums: i32x4<Neon>,
        ) -> i32x4<Neon> {
            let (values, weights) = (vget_low_s16(values.into()), weights.into());
            let sorted = vcombine_s16(
                vget_low_s16(vuzp1q_s16(weights, weights)),
                vget_low_s16(vuzp2q_s16(weights, weights)),
            );
            let sums = vmlal_lane_s16::<0>(sums.into(), vget_low_s16(sorted), values);
            vmlal_high_lane_s16::<1>(sums, sorted, values).simd_into(neon)
        }
    );

    /// Stable Rust has no intrinsic for it.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn sdot(values: int32x4_t, weights: int32x4_t, mut sums: int32x4_t) -> int32x4_t {
        // SAFETY: the instruction changes `sums` alone, and its feature is on.
        unsafe {
            asm!(
                "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) sums, in(vreg) weights, in(vreg) values,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    impl<const DOT: bool> IntegerInstructions for Arm<DOT> {
        type Simd = Neon;
        const QUADS: QuadProduct = if DOT { QuadProduct::Signed } else { QuadProduct::None };

        #[inline(always)]
        fn simd(self) -> Neon {
            self.0
        }

        #[inline(always)]
        fn vectorize(self, task: impl FnOnce()) {
            #[inline]
            #[target_feature(enable = "dotprod")]
            fn run(task: impl FnOnce()) {
                task();
            }
            // SAFETY: with `DOT`, the token is made only where the feature was found.
            if DOT { unsafe { run(task) } } else { self.0.vectorize(task) }
        }

        #[inline(always)]
        fn add_pairs(
            self,
            values: I16s<Self>,
            weights: I16s<Self>,
            sums: I32s<Self>,
        ) -> I32s<Self> {
            add_pairs(self.0, values, weights, sums)
        }

        #[inline(always)]
        fn add_quads(
            self,
            values: I32s<Self>,
            weights: I32s<Self>,
            sums: I32s<Self>,
        ) -> I32s<Self> {
            assert!(DOT);
            // SAFETY: likewise.
            unsafe { sdot(values.into(), weights.into(), sums.into()) }.simd_into(self.0)
        }
    }
}
