//! Vector loads, stores and elementary functions. Every function passes NaN on.

use std::cell::Cell;
use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use fearless_simd::prelude::*;

use crate::Arithmetic;
use crate::cpu::view::{Row, window};

pub(super) type Vector<S> = <S as Simd>::f32s;

/// The exponent bits of which any value from 1e-19 up has one. Smaller states are stored as zero:
/// on silence they would decay until subnormal, where many processors are tens of times slower.
pub(super) const TINY: u32 = 0x6000_0000;
/// The same from 3e-29 up, for gradients, which may all be very small.
pub(super) const TINY_GRADIENT: u32 = 0x7000_0000;

/// `ln 2` in two parts, of which the first times any exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// Adding this rounds to an integer, and leaves that plus the exponent bias in the low bits.
const ROUND: f32 = 12_582_912.0 + 127.0;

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

/// In the larger and the smaller, a NaN on either side wins.
#[inline(always)]
pub(super) fn arithmetic<S: Simd>(how: Arithmetic, a: Vector<S>, b: Vector<S>) -> Vector<S> {
    match how {
        Arithmetic::Add => a + b,
        Arithmetic::Subtract => a - b,
        Arithmetic::Multiply => a * b,
        Arithmetic::Divide => a / b,
        Arithmetic::Maximum => (a.simd_gt(b) | a.is_nan()).select(a, b),
        Arithmetic::Minimum => (a.simd_lt(b) | a.is_nan()).select(a, b),
    }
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

/// On NaN, x86's `min` and `max` give the second operand and Arm's give NaN. Others may drop it.
const KEEPS_NAN: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

#[inline(always)]
pub(super) fn min<S: Simd>(x: Vector<S>, high: Vector<S>) -> Vector<S> {
    if KEEPS_NAN { high.min(x) } else { x.simd_gt(high).select(high, x) }
}

#[inline(always)]
pub(super) fn clamp<S: Simd, T: SimdInto<Vector<S>, S>>(
    simd: S,
    x: Vector<S>,
    low: T,
    high: T,
) -> Vector<S> {
    let (low, high): (Vector<S>, Vector<S>) = (low.simd_into(simd), high.simd_into(simd));
    min::<S>(if KEEPS_NAN { low.max(x) } else { x.simd_lt(low).select(low, x) }, high)
}

/// Zero at zero.
#[inline(always)]
pub(super) fn sign<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.abs().simd_gt(0.0).select(splat(simd, 1.0).copysign(x), x)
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

/// Splits `x` into `n·ln 2 + r` with the nearest whole `n`: `[n + ROUND, r, (exp(r) - 1) / r]`.
#[inline(always)]
fn exp_parts<S: Simd>(simd: S, x: Vector<S>) -> [Vector<S>; 3] {
    const SERIES: [f32; 7] =
        [1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    let rounded = x.mul_add(LOG2_E, ROUND);
    let exponent = rounded - ROUND;
    let rest = exponent.mul_add(-LN_2[1], exponent.mul_add(-LN_2[0], x));
    [rounded, rest, polynomial(simd, rest, SERIES)]
}

/// `2ⁿ` from `n + ROUND`, for `n` from -126 to 127.
#[inline(always)]
fn power_of_two<S: Simd>(rounded: Vector<S>) -> Vector<S> {
    Vector::<S>::from_bits(rounded.to_bits() << 23)
}

/// `exp(x)` for `x ≤ 88`, within 3e-7 relative to it. Zero below -80, ahead of subnormal results.
#[inline(always)]
pub(super) fn exp<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let [rounded, rest, series] = exp_parts(simd, clamp(simd, x, -80.0, 88.0));
    let power = series.mul_add(rest, 1.0) * power_of_two::<S>(rounded);
    x.simd_lt(-80.0).select(splat(simd, 0.0), power)
}

/// `exp(x)` for every `x`, within 5e-7 relative to it, with subnormal and infinite results too.
#[inline(always)]
pub(super) fn exp_full_range<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    // Arguments whose result is zero, such as a mask's, stay out of the slow subnormal arithmetic.
    let (zero, vanishes) = (splat(simd, 0.0), x.simd_lt(-104.0));
    let bounded = vanishes.select(zero, clamp(simd, x, -104.0, 89.0));
    let [rounded, rest, series] = exp_parts(simd, bounded);
    // At either end `2ⁿ` is out of range, but its two halves are not.
    let first = bounded.mul_add(0.5 * LOG2_E, ROUND);
    let second = rounded - (first - ROUND);
    let power = series.mul_add(rest, 1.0) * power_of_two::<S>(first) * power_of_two::<S>(second);
    vanishes.select(zero, power)
}

/// `exp(x) - 1` for `x ≤ 0`, within 5e-7, and without the cancellation near zero.
#[inline(always)]
pub(super) fn exp_m1<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let [rounded, rest, series] = exp_parts(simd, clamp(simd, x, -20.0, 0.0));
    let power = power_of_two::<S>(rounded);
    (series * rest).mul_add(power, power - 1.0)
}

/// `ln(x)` for every `x`, within 5e-7 relative to it.
#[inline(always)]
pub(super) fn ln<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    const LEAST_MANTISSA: u32 = FRAC_1_SQRT_2.to_bits();
    /// Floats from this one to its double are the integers, and have them in their low bits.
    const WHOLE: f32 = 8_388_608.0;
    let subnormal = x.simd_lt(f32::MIN_POSITIVE);
    let bias = subnormal.select(splat(simd, WHOLE + 150.0), splat(simd, WHOLE + 127.0));
    // With a mantissa from √½ to √2, the exponent is zero on both sides of 1 and nothing cancels.
    let bits = subnormal.select(x * WHOLE, x).to_bits() + (1f32.to_bits() - LEAST_MANTISSA);
    let exponent = Vector::<S>::from_bits((bits >> 23) | WHOLE.to_bits()) - bias;
    let mantissa = Vector::<S>::from_bits((bits & 0x007f_ffff) + LEAST_MANTISSA);
    let y = exponent.mul_add(LN_2[0], exponent.mul_add(LN_2[1], ln_1p(simd, mantissa - 1.0)));
    let undefined = x.simd_eq(0.0).select(splat(simd, f32::NEG_INFINITY), splat(simd, f32::NAN));
    x.simd_gt(0.0).select(x.simd_lt(f32::INFINITY).select(y, x), undefined)
}

/// `ln(1 + x)` for `x` from -0.5 to 1, as `2·atanh(x / (2 + x))`.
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
