//! The update of the parameters from their gradients.

use ndarray::{Zip, aview_mut1, aview1};

use crate::Optimizer;
use crate::model::sum_of_squares;

/// The norm of all gradients; infinite if a square overflows.
pub(super) fn norm(gradients: &[f32]) -> f32 {
    (sum_of_squares(gradients) as f32).sqrt()
}

/// Takes one step along `scale` times the gradients. It is the `updates`th.
pub(super) fn update(optimizer: Optimizer, scale: f32, updates: u32, lists: &mut [Vec<f32>; 4]) {
    let [parameters, first_moment, second_moment, gradients] = lists;
    let values =
        Zip::from(aview_mut1(parameters)).and(aview1(gradients)).and(aview_mut1(first_moment));
    match optimizer {
        Optimizer::Sgd { learning_rate, momentum } => values.for_each(|weight, gradient, speed| {
            *speed = flush(momentum * *speed + scale * gradient);
            *weight -= learning_rate * *speed;
        }),
        Optimizer::Adam { learning_rate, beta1, beta2, epsilon, weight_decay } => {
            let correction = |beta: f32| 1.0 - f64::from(beta).powf(updates.into());
            let rate = (f64::from(learning_rate) / correction(beta1)) as f32;
            let root_scale = correction(beta2).sqrt().recip() as f32;
            let retained = 1.0 - learning_rate * weight_decay;
            values.and(aview_mut1(second_moment)).for_each(|weight, gradient, mean, square| {
                let gradient = scale * gradient;
                *mean = flush(beta1 * *mean + (1.0 - beta1) * gradient);
                *square = flush(beta2 * *square + (1.0 - beta2) * gradient * gradient);
                let change = rate * *mean / (square.sqrt() * root_scale + epsilon);
                *weight = retained * *weight - change;
            });
        }
    }
}

/// A moment whose gradient stays zero, as a rare token's does, would decay into the subnormal
/// numbers, where arithmetic is slow.
fn flush(value: f32) -> f32 {
    if value.abs() < 1e-32 { 0.0 } else { value }
}
