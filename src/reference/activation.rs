//! Activations in f64. Every one passes NaN on.

use ndarray::Array1;

use crate::Activation;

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
        Activation::Sigmoid => sums.mapv(|x| 1.0 / (1.0 + (-x).exp())),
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
        Activation::Softplus => sums.mapv(|x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
        Activation::Softmax => activate(Activation::LogSoftmax, sums).exp(),
        Activation::LogSoftmax => {
            let shifted = sums - sums.fold(f64::NEG_INFINITY, |largest, &x| largest.max(x));
            &shifted - shifted.exp().sum().ln()
        }
    }
}

/// The gradient of the sums, from that of their activation. A corner has the slope on its left,
/// and a hard sigmoid's corners have none, as in PyTorch.
pub(super) fn pull_back(
    activation: Activation,
    sums: &Array1<f64>,
    gradient: &Array1<f64>,
) -> Array1<f64> {
    let wide = f64::from;
    let above = |threshold: f64, otherwise: &dyn Fn(f64) -> f64| {
        sums.mapv(|x| if x <= threshold { otherwise(x) } else { 1.0 })
    };
    let y = activate(activation, sums);
    let slopes = match activation {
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
        Activation::Softplus => activate(Activation::Sigmoid, sums),
        Activation::Softmax => return (gradient - (gradient * &y).sum()) * y,
        Activation::LogSoftmax => return gradient - y.exp() * gradient.sum(),
    };
    slopes * gradient
}
