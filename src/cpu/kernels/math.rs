//! Vector loads, stores and elementary functions. Every function passes NaN on.

use std::cell::Cell;
use std::f32::consts::LOG2_E;

use fearless_simd::prelude::*;

use crate::cpu::view::{Row, window};

pub(super) type Vector<S> = <S as Simd>::f32s;

/// The exponent bits of which any value from 1e-19 up has one. Smaller states are stored as zero:
/// on silence they would decay until subnormal, where many processors are tens of times slower.
pub(super) const TINY: u32 = 0x6000_0000;
/// The same from 3e-29 up, for gradients, which may all be very small.
pub(super) const TINY_GRADIENT: u32 = 0x7000_0000;

#[inline(always)]
pub(super) fn load<'a, S: Simd>(_: S, row: impl Into<Row<'a>>, column: usize) -> Vector<S> {
    let start = row.into().window(column, Vector::<S>::LEN).as_ptr();
    // SAFETY: this thread may read that many values, and a vector is just its lanes.
    unsafe { start.cast::<Vector<S>>().read_unaligned() }
}

#[inline(always)]
pub(super) fn store<S: Simd>(value: Vector<S>, row: &[Cell<f32>], column: usize) {
    let cells = window(row, column, Vector::<S>::LEN);
    // SAFETY: the vector is as long as the cells, which allow a write through a shared reference.
    unsafe { cells.as_ptr().cast_mut().cast::<Vector<S>>().write_unaligned(value) }
}

#[inline(always)]
pub(super) fn splat<S: Simd>(simd: S, value: f32) -> Vector<S> {
    Vector::<S>::splat(simd, value)
}

/// Zero where the value has none of these exponent bits.
#[inline(always)]
pub(super) fn flush<S: Simd>(simd: S, x: Vector<S>, exponents: u32) -> Vector<S> {
    (x.to_bits() & exponents).simd_eq(0).select(splat(simd, 0.0), x)
}

/// `x²` for a polynomial. The offset is lost in its first sum, and keeps the square normal.
#[inline(always)]
fn square<S: Simd>(x: Vector<S>) -> Vector<S> {
    x.mul_add(x, 1e-20)
}

#[inline(always)]
pub(super) fn clamp<S: Simd>(simd: S, x: Vector<S>, low: f32, high: f32) -> Vector<S> {
    let (low, high) = (splat(simd, low), splat(simd, high));
    if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        // On NaN, x86 gives the second operand and Arm gives NaN. Elsewhere it may be dropped.
        high.min(low.max(x))
    } else {
        x.simd_gt(high).select(high, x.simd_lt(low).select(low, x))
    }
}

/// `scale·tanh(scale·x) / x`, where the scale is a power of two that folds into the constants.
///
/// The coefficients are a minimax fit of `P(x²)/Q(x²)` on ±9, with a relative error of 2e-8 before
/// rounding. From 10 on it is held just above a tenth, so a clamp makes saturation exact.
#[inline(always)]
fn tanh_ratio<S: Simd>(simd: S, x: Vector<S>, scale: f32) -> Vector<S> {
    const P: [f32; 4] = [0.133_839_8, 3.498_996e-3, 2.066_126_6e-5, 1.341_982_6e-8];
    const Q: [f32; 4] = [0.467_173, 2.589_020_7e-2, 3.291_038_7e-4, 7.804_731e-7];
    let s = scale * scale;
    let (s2, s3, s4) = (s * s, s * s * s, s * s * s * s);
    let square = square::<S>(x).min(100.0 / s);
    let p = polynomial(simd, square, [s, P[0] * s2, P[1] * s3, P[2] * s4, P[3] * s4 * s]);
    p / polynomial(simd, square, [1.0, Q[0] * s, Q[1] * s2, Q[2] * s3, Q[3] * s4])
}

/// Within 4e-7 of the true value, relative to it.
#[inline(always)]
pub(super) fn tanh<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    clamp(simd, x * tanh_ratio(simd, x, 1.0), -1.0, 1.0)
}

/// Within 3e-7 of the true value.
#[inline(always)]
pub(super) fn sigmoid<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    clamp(simd, x.mul_add(tanh_ratio(simd, x, 0.5), 0.5), 0.0, 1.0)
}

/// `exp(x)` for `x ≤ 0`, within 3e-7 relative to it. Zero below -80, ahead of subnormal results.
#[inline(always)]
pub(super) fn exp<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    /// Adding this rounds to an integer, and leaves that plus the exponent bias in the low bits.
    const ROUND: f32 = 12_582_912.0 + 127.0;
    /// `ln 2` in two parts, of which the first times any exponent is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const SERIES: [f32; 8] =
        [1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    let bounded = clamp(simd, x, -80.0, 0.0);
    let rounded = bounded.mul_add(LOG2_E, ROUND);
    let exponent = rounded - ROUND;
    let rest = exponent.mul_add(-LN_2[1], exponent.mul_add(-LN_2[0], bounded));
    let power = Vector::<S>::from_bits(rounded.to_bits() << 23);
    x.simd_lt(-80.0).select(splat(simd, 0.0), polynomial(simd, rest, SERIES) * power)
}

/// `ln(1 + x)` for `x` from 0 to 1, as `2·atanh(x / (2 + x))`.
#[inline(always)]
pub(super) fn ln_1p<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    const SERIES: [f32; 7] =
        [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0];
    let ratio = x / (x + 2.0);
    ratio * polynomial(simd, square::<S>(ratio), SERIES)
}

/// The coefficients start with the constant one.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: Vector<S>, coefficients: [f32; N]) -> Vector<S> {
    let mut sum = splat(simd, coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, splat(simd, coefficients[power]));
    }
    sum
}
