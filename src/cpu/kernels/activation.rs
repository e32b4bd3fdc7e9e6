//! Every [`Activation`] on vectors.

use std::cell::Cell;

use fearless_simd::prelude::*;

use super::math::{self, Vector, load, splat, store};
use super::printed_activations as printed;
use crate::Activation;
use crate::cpu::view::cells;

/// Columns that a row's sum takes in f32. The total is in f64, so a wide row loses no digits.
pub(super) const SPAN: usize = 1024;

/// A pointwise activation that is not known when compiling. The usual ones are inlined into their
/// pass, and the rest are a call.
#[inline(always)]
pub(super) fn apply<S: Simd>(simd: S, function: Activation, x: Vector<S>) -> Vector<S> {
    match function {
        Activation::Linear => printed::linear(simd, x),
        Activation::Tanh => printed::tanh(simd, x),
        // A gate needs only an absolute bound, which is cheaper.
        Activation::Sigmoid => math::sigmoid(simd, x),
        Activation::Relu => printed::relu(simd, x),
        Activation::HardSigmoid { alpha, beta } => printed::hard_sigmoid(simd, x, alpha, beta),
        _ => apply_rare(simd, function, x),
    }
}

/// Takes the vector as a row, so that each function is written once.
#[inline(never)]
fn apply_rare<S: Simd>(simd: S, function: Activation, x: Vector<S>) -> Vector<S> {
    let mut y = x;
    let (from, to) = (x.as_slice(), cells(y.as_mut_slice()));
    vectorized!(simd, printed::row(simd, function, Vector::<S>::LEN, from, to));
    y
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
    if function.is_pointwise() {
        printed::row(simd, function, width, from, to);
    } else {
        softmax(simd, function == Activation::LogSoftmax, width, from, to);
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
    within(simd, load(simd, row, column), column, width, filler)
}

/// The same for a vector that starts at this column.
#[inline(always)]
pub(super) fn within<S: Simd>(
    simd: S,
    x: Vector<S>,
    column: usize,
    width: usize,
    filler: f32,
) -> Vector<S> {
    const LANES: [f32; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    if column + Vector::<S>::LEN <= width {
        return x;
    }
    let lanes = Vector::<S>::from_slice(simd, &LANES[..Vector::<S>::LEN]);
    lanes.simd_lt((width - column) as f32).select(x, splat(simd, filler))
}

/// What a softmax takes from each logit before the exponential.
#[derive(Clone, Copy, Default)]
pub(in crate::cpu) struct Normaliser {
    largest: f32,
    pub log_total: f32,
}

impl Normaliser {
    #[inline(always)]
    pub fn log_probability(self, logit: f32) -> f32 {
        (logit - self.largest) - self.log_total
    }
}

#[inline(always)]
fn softmax<S: Simd>(simd: S, log: bool, width: usize, from: &[f32], to: &[Cell<f32>]) {
    let [_, total] = exponentials(simd, log, width, from, to);
    let (scale, shift) = if log { (1.0, -total.ln()) } else { (total.recip(), 0.0) };
    for column in (0..width).step_by(Vector::<S>::LEN) {
        store::<S>(load(simd, to, column).mul_add(scale, shift), to, column);
    }
}

/// As a gradient, so what has all but vanished is zero.
#[inline(always)]
pub(super) fn scaled_softmax<S: Simd>(
    simd: S,
    width: usize,
    from: &[f32],
    scale: f32,
    to: &[Cell<f32>],
) -> Normaliser {
    let [largest, total] = exponentials(simd, false, width, from, to);
    for column in (0..width).step_by(Vector::<S>::LEN) {
        let power = math::flush(simd, load(simd, to, column), math::TINY);
        store::<S>(power * (scale / total), to, column);
    }
    Normaliser { largest, log_total: total.ln() }
}

/// Gives the largest value, and the sum of the exponentials of the differences from it. It stores
/// those exponentials, or for the `log` the differences.
#[inline(always)]
fn exponentials<S: Simd>(
    simd: S,
    log: bool,
    width: usize,
    from: &[f32],
    to: &[Cell<f32>],
) -> [f32; 2] {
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
    [largest, total as f32]
}

/// The derivative of a pointwise activation at `x`, where its value is `y`.
#[inline(always)]
pub(super) fn derivative<S: Simd>(
    simd: S,
    function: Activation,
    x: Vector<S>,
    y: Vector<S>,
) -> Vector<S> {
    match function {
        Activation::Linear => printed::linear_derivative(simd),
        Activation::Tanh => printed::tanh_derivative(simd, y),
        Activation::Sigmoid => printed::sigmoid_derivative(simd, y),
        Activation::Relu => printed::relu_derivative(simd, x),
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
    let (dy, mut dx) = (splat(simd, 1.0), x);
    let (from, to) = ([x.as_slice(), y.as_slice(), dy.as_slice()], cells(dx.as_mut_slice()));
    vectorized!(simd, printed::row_backward(simd, function, Vector::<S>::LEN, from, to));
    dx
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
    if function.is_pointwise() {
        printed::row_backward(simd, function, width, [x, y, dy], dx);
    } else {
        softmax_backward(simd, function == Activation::LogSoftmax, width, [y, dy], dx);
    }
}

/// Stores `dx = dy·derivative` at one column.
#[inline(always)]
pub(super) fn store_gradient<S: Simd>(
    simd: S,
    derivative: Vector<S>,
    dy: &[f32],
    dx: &[Cell<f32>],
    column: usize,
) {
    let gradient = load(simd, dy, column) * derivative;
    store::<S>(math::flush(simd, gradient, math::TINY_GRADIENT), dx, column);
}

#[inline(always)]
fn softmax_backward<S: Simd>(
    simd: S,
    log: bool,
    width: usize,
    [y, dy]: [&[f32]; 2],
    dx: &[Cell<f32>],
) {
    let mut total = 0.0;
    for start in (0..width).step_by(SPAN) {
        let mut sum = splat(simd, 0.0);
        for column in (start..width.min(start + SPAN)).step_by(Vector::<S>::LEN) {
            let weight =
                if log { splat(simd, 1.0) } else { load_within(simd, y, column, width, 0.0) };
            sum = load_within(simd, dy, column, width, 0.0).mul_add(weight, sum);
        }
        total += f64::from(sum.reduce_sum());
    }
    let total = total as f32;
    for column in (0..width).step_by(Vector::<S>::LEN) {
        let (y, dy) = (load(simd, y, column), load(simd, dy, column));
        let gradient = if log { dy - math::exp(simd, y) * total } else { y * (dy - total) };
        store::<S>(math::flush(simd, gradient, math::TINY_GRADIENT), dx, column);
    }
}
