//! Activations in f64. Every one passes NaN on.

use std::f64::consts::{FRAC_1_SQRT_2, PI, TAU};

use ndarray::Array1;

use crate::Activation;

/// The weight of `x³` in the tanh form of GELU.
const GELU_CUBIC: f64 = 0.044_715;

/// Applies an activation to the features of one step.
pub(super) fn activate(activation: Activation, sums: &Array1<f64>) -> Array1<f64> {
    let wide = f64::from;
    let above = |threshold: f64, otherwise: &dyn Fn(f64) -> f64| {
        sums.mapv(|x| if x <= threshold { otherwise(x) } else { x })
    };
    match activation {
        Activation::Linear => sums.clone(),
        Activation::Tanh => sums.mapv(f64::tanh),
        Activation::Relu => above(0.0, &|_| 0.0),
        Activation::Sigmoid => sums.mapv(sigmoid),
        Activation::Affine { alpha, beta } => sums * wide(alpha) + wide(beta),
        Activation::LeakyRelu { alpha } => above(0.0, &|x| wide(alpha) * x),
        Activation::ThresholdedRelu { alpha } => above(wide(alpha), &|_| 0.0),
        Activation::ScaledTanh { alpha, beta } => {
            sums.mapv(|x| wide(alpha) * (wide(beta) * x).tanh())
        }
        Activation::HardSigmoid { alpha, beta } => {
            sums.mapv(|x| (wide(alpha) * x + wide(beta)).clamp(0.0, 1.0))
        }
        Activation::Elu { alpha } => above(0.0, &|x| wide(alpha) * x.exp_m1()),
        Activation::Softsign => sums.mapv(|x| x / (1.0 + x.abs())),
        Activation::Softplus => sums.mapv(softplus),
        Activation::Gelu => sums.mapv(|x| gated(x, normal_distribution(x))),
        Activation::GeluTanh => sums.mapv(|x| gated(x, sigmoid(gelu_logit(x)))),
        Activation::Silu => sums.mapv(|x| gated(x, sigmoid(x))),
        Activation::Selu => {
            let [positive, negative] = Activation::SELU_SCALES;
            sums.mapv(|x| if x <= 0.0 { negative * x.exp_m1() } else { positive * x })
        }
        Activation::Mish => sums.mapv(|x| gated(x, softplus(x).tanh())),
        Activation::Clip { min, max } => sums.mapv(|x| x.clamp(wide(min), wide(max))),
        Activation::Exp => sums.exp(),
        Activation::Log => sums.ln(),
        Activation::Sqrt => sums.sqrt(),
        Activation::Abs => sums.abs(),
        Activation::Square => sums.pow2(),
        Activation::Reciprocal => sums.recip(),
        Activation::Softmax => activate(Activation::LogSoftmax, sums).exp(),
        Activation::LogSoftmax => {
            let shifted = sums - sums.fold(f64::NEG_INFINITY, |largest, &x| largest.max(x));
            &shifted - shifted.exp().sum().ln()
        }
    }
}

/// The gradient of the sums, from that of their activation. As in PyTorch, a corner has the
/// derivative on its left, except that it is 0 for a hard sigmoid, a clip and `|x|`.
pub(super) fn activate_backward(
    activation: Activation,
    sums: &Array1<f64>,
    gradient: &Array1<f64>,
) -> Array1<f64> {
    let wide = f64::from;
    let above = |threshold: f64, otherwise: &dyn Fn(f64) -> f64| {
        sums.mapv(|x| if x <= threshold { otherwise(x) } else { 1.0 })
    };
    let y = activate(activation, sums);
    let derivatives =
        match activation {
            Activation::Linear => Array1::ones(y.len()),
            Activation::Tanh => 1.0 - y.pow2(),
            Activation::Relu => above(0.0, &|_| 0.0),
            Activation::Sigmoid => &y * (1.0 - &y),
            Activation::Affine { alpha, .. } => Array1::from_elem(y.len(), wide(alpha)),
            Activation::LeakyRelu { alpha } => above(0.0, &|_| wide(alpha)),
            Activation::ThresholdedRelu { alpha } => above(wide(alpha), &|_| 0.0),
            Activation::ScaledTanh { alpha, beta } => {
                sums.mapv(|x| wide(alpha) * wide(beta) / (wide(beta) * x).cosh().powi(2))
            }
            Activation::HardSigmoid { alpha, .. } => {
                y.mapv(|y| if 0.0 < y && y < 1.0 { wide(alpha) } else { 0.0 })
            }
            Activation::Elu { alpha } => above(0.0, &|x| wide(alpha) * x.exp()),
            Activation::Softsign => (1.0 + sums.abs()).pow2().recip(),
            Activation::Softplus => sums.mapv(sigmoid),
            Activation::Gelu => {
                sums.mapv(|x| normal_distribution(x) + gated(x, (-x * x / 2.0).exp() / TAU.sqrt()))
            }
            Activation::GeluTanh => sums.mapv(|x| {
                let logit = gelu_logit(x);
                let inner = (8.0 / PI).sqrt() * (1.0 + 3.0 * GELU_CUBIC * x * x);
                sigmoid(logit) + gated(x * inner, sigmoid(logit) * sigmoid(-logit))
            }),
            Activation::Silu => sums.mapv(|x| sigmoid(x) + gated(x, sigmoid(x) * sigmoid(-x))),
            Activation::Selu => {
                let [positive, negative] = Activation::SELU_SCALES;
                sums.mapv(|x| if x > 0.0 { positive } else { negative * x.exp() })
            }
            Activation::Mish => sums
                .mapv(|x| softplus(x).tanh() + gated(x, sigmoid(x) / softplus(x).cosh().powi(2))),
            Activation::Clip { min, max } => sums
                .mapv(|x| if x.is_nan() { x } else { f64::from(wide(min) < x && x < wide(max)) }),
            Activation::Exp => y,
            Activation::Log => sums.recip(),
            Activation::Sqrt => 0.5 / y,
            Activation::Abs => sums.mapv(|x| if x == 0.0 { 0.0 } else { x.signum() }),
            Activation::Square => 2.0 * sums,
            Activation::Reciprocal => -y.pow2(),
            Activation::Softmax => return (gradient - (gradient * &y).sum()) * y,
            Activation::LogSoftmax => return gradient - y.exp() * gradient.sum(),
        };
    derivatives * gradient
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// `Φ(x)`, from `erfc` because `1 + erf` cancels in the lower tail.
fn normal_distribution(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

/// `2u`, for GELU's `(1 + tanh(u)) / 2`. That is `sigmoid(2u)`, which does not cancel.
fn gelu_logit(x: f64) -> f64 {
    (8.0 / PI).sqrt() * (x + GELU_CUBIC * x.powi(3))
}

/// `x·gate` for a gate that vanishes faster than `x` grows, so that the limit is 0 and not NaN.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { 0.0 } else { x * gate }
}
