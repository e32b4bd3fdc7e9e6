//! The update of the parameters from their gradients.

use ndarray::{Zip, aview_mut1, aview1};

use crate::Optimizer;
use crate::train::engine::Snapshot;

/// The norm of all gradients; infinite if a square overflows.
pub(super) fn norm(gradients: &[f32]) -> f32 {
    (sum_of_squares(gradients) as f32).sqrt()
}

/// Short f32 sums run in vector registers, and adding them up in f64 keeps the error small.
pub(super) fn sum_of_squares(values: &[f32]) -> f64 {
    values.chunks(1024).map(|part| f64::from(aview1(part).dot(&aview1(part)))).sum()
}

/// Takes one step along `scale` times the gradients.
pub(super) fn update(optimizer: Optimizer, gradients: &[f32], scale: f32, kept: &mut Snapshot) {
    kept.updates = kept.updates.saturating_add(1);
    let values = Zip::from(aview_mut1(&mut kept.parameters))
        .and(aview1(gradients))
        .and(aview_mut1(&mut kept.first_moment));
    match optimizer {
        Optimizer::Sgd { learning_rate, momentum } => values.for_each(|weight, gradient, speed| {
            *speed = flush(momentum * *speed + scale * gradient);
            *weight -= learning_rate * *speed;
        }),
        Optimizer::Adam { learning_rate, beta1, beta2, epsilon, weight_decay } => {
            let correction = |beta: f32| 1.0 - f64::from(beta).powf(kept.updates.into());
            let rate = (f64::from(learning_rate) / correction(beta1)) as f32;
            let root_scale = correction(beta2).sqrt().recip() as f32;
            let retained = 1.0 - learning_rate * weight_decay;
            values.and(aview_mut1(&mut kept.second_moment)).for_each(
                |weight, gradient, mean, square| {
                    let gradient = scale * gradient;
                    *mean = flush(beta1 * *mean + (1.0 - beta1) * gradient);
                    *square = flush(beta2 * *square + (1.0 - beta2) * gradient * gradient);
                    let change = rate * *mean / (square.sqrt() * root_scale + epsilon);
                    *weight = retained * *weight - change;
                },
            );
        }
    }
}

/// A moment whose gradient stays zero, as a rare token's does, would decay into the subnormal
/// numbers, where arithmetic is slow.
fn flush(value: f32) -> f32 {
    if value.abs() < 1e-32 { 0.0 } else { value }
}
