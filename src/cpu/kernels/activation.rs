//! Every [`Activation`] on vectors.

use std::cell::Cell;

use fearless_simd::prelude::*;

use super::math::{self, TINY, Vector, load, splat, store};
use crate::Activation;

/// A pointwise activation. The usual ones are inlined into their rule, and the rest are a call.
#[inline(always)]
pub(super) fn apply<S: Simd>(simd: S, function: Activation, x: Vector<S>) -> Vector<S> {
    match function {
        Activation::Linear => x,
        Activation::Tanh => math::tanh(simd, x),
        Activation::Sigmoid => math::sigmoid(simd, x),
        Activation::Relu => x.simd_le(0.0).select(splat(simd, 0.0), x),
        Activation::HardSigmoid { alpha, beta } => {
            math::clamp(simd, x.mul_add(alpha, beta), 0.0, 1.0)
        }
        _ => apply_rare(simd, function, x),
    }
}

#[inline(never)]
fn apply_rare<S: Simd>(simd: S, function: Activation, x: Vector<S>) -> Vector<S> {
    simd.vectorize(
        #[inline(always)]
        || match function {
            Activation::Affine { alpha, beta } => x.mul_add(alpha, beta),
            Activation::LeakyRelu { alpha } => x.simd_le(0.0).select(x * alpha, x),
            Activation::ThresholdedRelu { alpha } => x.simd_le(alpha).select(splat(simd, 0.0), x),
            Activation::ScaledTanh { alpha, beta } => math::tanh(simd, x * beta) * alpha,
            Activation::Elu { alpha } => {
                // `exp(x) - 1` in a form that does not cancel near zero.
                let half = math::tanh(simd, x * 0.5);
                x.simd_le(0.0).select(half * (-2.0 * alpha) / (half - 1.0), x)
            }
            Activation::Softsign => x / (x.abs() + 1.0),
            Activation::Softplus => {
                let positive = x.simd_le(0.0).select(splat(simd, 0.0), x);
                positive + math::ln_1p(simd, math::exp(simd, -x.abs()))
            }
            _ => unreachable!("{function} is inlined or is not pointwise"),
        },
    )
}

/// A sigmoid whose small values keep their digits, as a probability's must.
#[inline(always)]
pub(super) fn probability<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let small = math::exp(simd, -x.abs());
    x.simd_lt(0.0).select(small, splat(simd, 1.0)) / (small + 1.0)
}

/// The activation of a layer that is not recurrent.
#[inline(always)]
pub(super) fn activate_row<S: Simd>(
    simd: S,
    function: Activation,
    width: usize,
    from: &[Cell<f32>],
    to: &[Cell<f32>],
) {
    if !function.is_pointwise() {
        return softmax(simd, function == Activation::LogSoftmax, width, from, to);
    }
    for column in (0..width).step_by(Vector::<S>::LEN) {
        let x = load(simd, from, column);
        let y = match function {
            Activation::Sigmoid => probability(simd, x),
            Activation::Tanh => math::tanh(simd, math::flush(simd, x, TINY)),
            _ => apply(simd, function, x),
        };
        store::<S>(y, to, column);
    }
}

/// A vector of a row, with `filler` in the lanes past its width.
#[inline(always)]
pub(super) fn load_within<S: Simd>(
    simd: S,
    row: &[Cell<f32>],
    column: usize,
    width: usize,
    filler: f32,
) -> Vector<S> {
    const LANES: [f32; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    let x = load(simd, row, column);
    if column + Vector::<S>::LEN <= width {
        return x;
    }
    let lanes = Vector::<S>::from_slice(simd, &LANES[..Vector::<S>::LEN]);
    lanes.simd_lt((width - column) as f32).select(x, splat(simd, filler))
}

#[inline(always)]
fn softmax<S: Simd>(simd: S, log: bool, width: usize, from: &[Cell<f32>], to: &[Cell<f32>]) {
    /// Columns that are summed in f32. The total is in f64, so a wide row loses no digits.
    const SPAN: usize = 1024;
    let lanes = Vector::<S>::LEN;
    let mut largest = splat(simd, f32::NEG_INFINITY);
    for column in (0..width).step_by(lanes) {
        largest = largest.max(load_within(simd, from, column, width, f32::NEG_INFINITY));
    }
    // Whether or not `max` kept a NaN, the sum does.
    let largest = largest.reduce_max();
    let mut total = 0.0;
    for start in (0..width).step_by(SPAN) {
        let mut sum = splat(simd, 0.0);
        for column in (start..width.min(start + SPAN)).step_by(lanes) {
            let shifted = load_within(simd, from, column, width, f32::NEG_INFINITY) - largest;
            let power = math::exp(simd, shifted);
            sum += power;
            store::<S>(if log { shifted } else { power }, to, column);
        }
        total += f64::from(sum.reduce_sum());
    }
    let total = total as f32;
    let (scale, shift) = if log { (1.0, -total.ln()) } else { (total.recip(), 0.0) };
    for column in (0..width).step_by(lanes) {
        store::<S>(load(simd, to, column).mul_add(scale, shift), to, column);
    }
}
