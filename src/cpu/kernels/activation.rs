//! Every [`Activation`] on vectors.

use std::cell::Cell;

use fearless_simd::prelude::*;

use super::math::{self, Vector, load, splat, store};
use crate::Activation;

/// Columns that a softmax sums in f32. The total is in f64, so a wide row loses no digits.
const SPAN: usize = 1024;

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
    from: &[f32],
    to: &[Cell<f32>],
) {
    if !function.is_pointwise() {
        return softmax(simd, function == Activation::LogSoftmax, width, from, to);
    }
    for column in (0..width).step_by(Vector::<S>::LEN) {
        let x = load(simd, from, column);
        let y = match function {
            Activation::Sigmoid => probability(simd, x),
            _ => apply(simd, function, x),
        };
        store::<S>(y, to, column);
    }
}

/// A vector of a row, with `filler` in the lanes past its width.
#[inline(always)]
pub(super) fn load_within<S: Simd>(
    simd: S,
    row: &[f32],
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
fn softmax<S: Simd>(simd: S, log: bool, width: usize, from: &[f32], to: &[Cell<f32>]) {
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

/// The derivative of a pointwise activation at `x`, where its value is `y`.
#[inline(always)]
pub(super) fn derivative<S: Simd>(
    simd: S,
    function: Activation,
    x: Vector<S>,
    y: Vector<S>,
) -> Vector<S> {
    let (zero, one) = (splat(simd, 0.0), splat(simd, 1.0));
    match function {
        Activation::Linear => one,
        Activation::Tanh => (-y).mul_add(y, one),
        Activation::Sigmoid => y * (one - y),
        Activation::Relu => x.simd_le(0.0).select(zero, one),
        _ => derivative_rare(simd, function, x, y),
    }
}

#[inline(never)]
fn derivative_rare<S: Simd>(
    simd: S,
    function: Activation,
    x: Vector<S>,
    y: Vector<S>,
) -> Vector<S> {
    simd.vectorize(
        #[inline(always)]
        || {
            let (zero, one) = (splat(simd, 0.0), splat(simd, 1.0));
            match function {
                Activation::HardSigmoid { alpha, .. } => {
                    (y.simd_le(0.0) | y.simd_ge(1.0)).select(zero, splat(simd, alpha))
                }
                Activation::Affine { alpha, .. } => splat(simd, alpha),
                Activation::LeakyRelu { alpha } => x.simd_le(0.0).select(splat(simd, alpha), one),
                Activation::ThresholdedRelu { alpha } => x.simd_le(alpha).select(zero, one),
                Activation::ScaledTanh { alpha, beta } => {
                    let tanh = math::tanh(simd, x * beta);
                    (-tanh).mul_add(tanh, one) * (alpha * beta)
                }
                Activation::Elu { alpha } => x.simd_le(0.0).select(math::exp(simd, x) * alpha, one),
                Activation::Softsign => one / ((x.abs() + 1.0) * (x.abs() + 1.0)),
                Activation::Softplus => probability(simd, x),
                _ => unreachable!("{function} is inlined or is not pointwise"),
            }
        },
    )
}

/// The gradient `dx` of [`activate_row`]'s input `x`, from its output `y` and that one's `dy`.
#[inline(always)]
pub(super) fn activate_row_backward<S: Simd>(
    simd: S,
    function: Activation,
    width: usize,
    [x, y, dy]: [&[f32]; 3],
    dx: &[Cell<f32>],
) {
    let mut total = 0.0;
    if !function.is_pointwise() {
        for start in (0..width).step_by(SPAN) {
            let mut sum = splat(simd, 0.0);
            for column in (start..width.min(start + SPAN)).step_by(Vector::<S>::LEN) {
                let weight = match function {
                    Activation::Softmax => load_within(simd, y, column, width, 0.0),
                    _ => splat(simd, 1.0),
                };
                sum = load_within(simd, dy, column, width, 0.0).mul_add(weight, sum);
            }
            total += f64::from(sum.reduce_sum());
        }
    }
    let total = total as f32;
    for column in (0..width).step_by(Vector::<S>::LEN) {
        let (y, dy) = (load(simd, y, column), load(simd, dy, column));
        let gradient = match function {
            Activation::Softmax => y * (dy - total),
            Activation::LogSoftmax => dy - math::exp(simd, y) * total,
            _ => dy * derivative(simd, function, load(simd, x, column), y),
        };
        store::<S>(math::flush(simd, gradient, math::TINY_GRADIENT), dx, column);
    }
}
