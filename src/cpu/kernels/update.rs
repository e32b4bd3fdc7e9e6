//! One step of an optimiser over some parameters, in loops that the compiler vectorises.

use crate::Optimizer;

/// An optimiser's formula, with all that is the same for a run of parameters worked out.
#[derive(Clone, Copy)]
pub(in crate::cpu) enum UpdateRule {
    Sgd { rate: f32, momentum: f32 },
    Adam { rate: f32, betas: [f32; 2], root_scale: f32, epsilon: f32, retained: f32 },
}

impl UpdateRule {
    /// For the `updates`th step, with the learning rate multiplied by `factor`.
    pub fn new(optimizer: Optimizer, factor: f32, updates: u32) -> Self {
        match optimizer {
            Optimizer::Sgd { learning_rate, momentum } => {
                Self::Sgd { rate: factor * learning_rate, momentum }
            }
            Optimizer::Adam { learning_rate, beta1, beta2, epsilon, weight_decay } => {
                let correction = |beta: f32| 1.0 - f64::from(beta).powf(updates.into());
                Self::Adam {
                    rate: (f64::from(factor * learning_rate) / correction(beta1)) as f32,
                    betas: [beta1, beta2],
                    root_scale: correction(beta2).sqrt().recip() as f32,
                    epsilon,
                    retained: 1.0 - factor * learning_rate * weight_decay,
                }
            }
        }
    }

    /// Steps along `scale` times the gradients, and leaves those zero.
    #[inline(always)]
    pub(super) fn apply(self, scale: f32, [weights, means, squares, gradients]: [&mut [f32]; 4]) {
        let values = weights.iter_mut().zip(gradients).zip(means);
        match self {
            Self::Sgd { rate, momentum } => {
                for ((weight, gradient), speed) in values {
                    *speed = flush(momentum * *speed + scale * std::mem::take(gradient));
                    *weight -= rate * *speed;
                }
            }
            Self::Adam { rate, betas: [beta1, beta2], root_scale, epsilon, retained } => {
                for (((weight, gradient), mean), square) in values.zip(squares) {
                    // The square of a smaller one would be subnormal, and is lost beside epsilon.
                    let gradient = scale * std::mem::take(gradient);
                    let large = if gradient.abs() < 1e-16 { 0.0 } else { gradient };
                    *mean = flush(beta1 * *mean + (1.0 - beta1) * gradient);
                    *square = flush(beta2 * *square + (1.0 - beta2) * large * large);
                    let change = rate * *mean / (square.sqrt() * root_scale + epsilon);
                    *weight = retained * *weight - change;
                }
            }
        }
    }
}

/// A moment whose gradient stays zero, as a rare token's does, would decay into the subnormal
/// numbers, where arithmetic is slow.
#[inline(always)]
fn flush(value: f32) -> f32 {
    if value.abs() < 1e-32 { 0.0 } else { value }
}
