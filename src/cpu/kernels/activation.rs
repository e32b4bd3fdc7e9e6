//! Every [`Activation`] on vectors.

use std::cell::Cell;

use fearless_simd::prelude::*;

use super::gated;
use super::math::{self, Vector, load, splat, store};
use crate::Activation;
use crate::cpu::view::cells;

/// Columns that a row's sum takes in f32. The total is in f64, so a wide row loses no digits.
pub(super) const SPAN: usize = 1024;

const SELU_SCALES: [f32; 2] =
    [Activation::SELU_SCALES[0] as f32, Activation::SELU_SCALES[1] as f32];

/// A pointwise activation. The usual ones are inlined into their pass, and the rest are a call
/// unless the function is `KNOWN` when compiling.
#[inline(always)]
pub(super) fn apply<S: Simd, const KNOWN: bool>(
    simd: S,
    function: Activation,
    x: Vector<S>,
) -> Vector<S> {
    match function {
        Activation::Linear => x,
        Activation::Tanh => math::tanh(simd, x),
        Activation::Sigmoid => math::sigmoid(simd, x),
        Activation::Relu => relu(simd, x),
        Activation::HardSigmoid { alpha, beta } => {
            math::clamp(simd, x.mul_add(alpha, beta), 0.0, 1.0)
        }
        _ if KNOWN => apply_any(simd, function, x),
        _ => apply_rare(simd, function, x),
    }
}

/// Takes the vector as a row, so that each function is written once.
#[inline(always)]
fn apply_any<S: Simd>(simd: S, function: Activation, x: Vector<S>) -> Vector<S> {
    let mut y = x;
    pointwise_row(simd, function, Vector::<S>::LEN, x.as_slice(), cells(y.as_mut_slice()));
    y
}

#[inline(never)]
fn apply_rare<S: Simd>(simd: S, function: Activation, x: Vector<S>) -> Vector<S> {
    vectorized!(simd, apply_any(simd, function, x))
}

#[inline(always)]
fn relu<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.simd_le(0.0).select(splat(simd, 0.0), x)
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
    if function.is_pointwise() {
        pointwise_row(simd, function, width, from, to);
    } else {
        softmax(simd, function == Activation::LogSoftmax, width, from, to);
    }
}

/// Each function has a loop of its own, with no branch or call inside.
#[inline(always)]
fn pointwise_row<S: Simd>(
    simd: S,
    function: Activation,
    width: usize,
    from: &[f32],
    to: &[Cell<f32>],
) {
    macro_rules! map {
        (|$x:ident| $y:expr) => {
            for column in (0..width).step_by(Vector::<S>::LEN) {
                let $x = load(simd, from, column);
                store::<S>($y, to, column);
            }
        };
    }
    match function {
        Activation::Linear => map!(|x| x),
        Activation::Tanh => map!(|x| math::tanh(simd, x)),
        Activation::Relu => map!(|x| relu(simd, x)),
        Activation::Sigmoid => map!(|x| probability(simd, x)),
        Activation::Affine { alpha, beta } => map!(|x| x.mul_add(alpha, beta)),
        Activation::LeakyRelu { alpha } => map!(|x| x.simd_le(0.0).select(x * alpha, x)),
        Activation::ThresholdedRelu { alpha } => {
            map!(|x| x.simd_le(alpha).select(splat(simd, 0.0), x))
        }
        Activation::ScaledTanh { alpha, beta } => map!(|x| math::tanh(simd, x * beta) * alpha),
        Activation::HardSigmoid { alpha, beta } => {
            map!(|x| math::clamp(simd, x.mul_add(alpha, beta), 0.0, 1.0))
        }
        Activation::Elu { alpha } => {
            map!(|x| x.simd_le(0.0).select(math::exp_m1(simd, x) * alpha, x))
        }
        Activation::Softsign => map!(|x| x / (x.abs() + 1.0)),
        Activation::Softplus => {
            map!(|x| relu(simd, x) + math::ln_1p(simd, math::exp(simd, -x.abs())))
        }
        Activation::Gelu => map!(|x| gated::gelu(simd, x).value),
        Activation::GeluTanh => map!(|x| gated::gelu_tanh(simd, x).value),
        Activation::Silu => map!(|x| gated::silu(simd, x).value),
        Activation::Selu => {
            let [positive, negative] = SELU_SCALES;
            map!(|x| x.simd_le(0.0).select(math::exp_m1(simd, x) * negative, x * positive))
        }
        Activation::Mish => map!(|x| gated::mish(simd, x).value),
        Activation::Clip { min, max } => map!(|x| math::clamp(simd, x, min, max)),
        Activation::Exp => map!(|x| math::exp_full_range(simd, x)),
        Activation::Log => map!(|x| math::ln(simd, x)),
        Activation::Sqrt => map!(|x| x.sqrt()),
        Activation::Abs => map!(|x| x.abs()),
        Activation::Square => map!(|x| x * x),
        Activation::Reciprocal => map!(|x| splat(simd, 1.0) / x),
        Activation::Softmax | Activation::LogSoftmax => unreachable!("{function} is not pointwise"),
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
pub(super) fn derivative<S: Simd, const KNOWN: bool>(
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
        _ if KNOWN => derivative_any(simd, function, x, y),
        _ => derivative_rare(simd, function, x, y),
    }
}

#[inline(always)]
fn derivative_any<S: Simd>(simd: S, function: Activation, x: Vector<S>, y: Vector<S>) -> Vector<S> {
    let (dy, mut dx) = (splat(simd, 1.0), x);
    let (from, to) = ([x.as_slice(), y.as_slice(), dy.as_slice()], dx.as_mut_slice());
    pointwise_row_backward(simd, function, Vector::<S>::LEN, from, cells(to));
    dx
}

#[inline(never)]
fn derivative_rare<S: Simd>(
    simd: S,
    function: Activation,
    x: Vector<S>,
    y: Vector<S>,
) -> Vector<S> {
    vectorized!(simd, derivative_any(simd, function, x, y))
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
        pointwise_row_backward(simd, function, width, [x, y, dy], dx);
    } else {
        softmax_backward(simd, function == Activation::LogSoftmax, width, [y, dy], dx);
    }
}

#[inline(always)]
fn pointwise_row_backward<S: Simd>(
    simd: S,
    function: Activation,
    width: usize,
    [xs, ys, dy]: [&[f32]; 3],
    dx: &[Cell<f32>],
) {
    /// The loop for a derivative in terms of the rows that it names, so that only those are read.
    macro_rules! map {
        ($($value:ident in $row:ident),* => $derivative:expr) => {
            for column in (0..width).step_by(Vector::<S>::LEN) {
                $(let $value = load(simd, $row, column);)*
                let gradient = load(simd, dy, column) * $derivative;
                store::<S>(math::flush(simd, gradient, math::TINY_GRADIENT), dx, column);
            }
        };
    }
    let (zero, one) = (splat(simd, 0.0), splat(simd, 1.0));
    match function {
        Activation::Linear => map!(=> one),
        Activation::Tanh => map!(y in ys => (-y).mul_add(y, one)),
        Activation::Relu => map!(x in xs => x.simd_le(0.0).select(zero, one)),
        Activation::Sigmoid => map!(y in ys => y * (one - y)),
        Activation::Affine { alpha, .. } => map!(=> alpha),
        Activation::LeakyRelu { alpha } => {
            map!(x in xs => x.simd_le(0.0).select(splat(simd, alpha), one))
        }
        Activation::ThresholdedRelu { alpha } => {
            map!(x in xs => x.simd_le(alpha).select(zero, one))
        }
        Activation::ScaledTanh { alpha, beta } => map!(x in xs => {
            let tanh = math::tanh(simd, x * beta);
            (-tanh).mul_add(tanh, one) * (alpha * beta)
        }),
        Activation::HardSigmoid { alpha, .. } => {
            map!(y in ys => (y.simd_le(0.0) | y.simd_ge(1.0)).select(zero, splat(simd, alpha)))
        }
        Activation::Elu { alpha } => {
            map!(x in xs => x.simd_le(0.0).select(math::exp(simd, x) * alpha, one))
        }
        Activation::Softsign => map!(x in xs => one / ((x.abs() + 1.0) * (x.abs() + 1.0))),
        Activation::Softplus => map!(x in xs => probability(simd, x)),
        Activation::Gelu => map!(x in xs => gated::gelu(simd, x).derivative),
        Activation::GeluTanh => map!(x in xs => gated::gelu_tanh(simd, x).derivative),
        Activation::Silu => map!(x in xs => gated::silu(simd, x).derivative),
        Activation::Selu => map!(x in xs => {
            let [positive, negative] = SELU_SCALES;
            x.simd_gt(0.0).select(splat(simd, positive), math::exp(simd, -x.abs()) * negative)
        }),
        Activation::Mish => map!(x in xs => gated::mish(simd, x).derivative),
        Activation::Clip { min, max } => map!(x in xs => {
            x.is_nan().select(x, (x.simd_gt(min) & x.simd_lt(max)).select(one, zero))
        }),
        Activation::Exp => map!(y in ys => y),
        Activation::Log => map!(x in xs => one / x),
        Activation::Sqrt => map!(y in ys => splat(simd, 0.5) / y),
        Activation::Abs => map!(x in xs => x.abs().simd_gt(0.0).select(one.copysign(x), x)),
        Activation::Square => map!(x in xs => x + x),
        Activation::Reciprocal => map!(y in ys => -y * y),
        Activation::Softmax | Activation::LogSoftmax => unreachable!("{function} is not pointwise"),
    }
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
