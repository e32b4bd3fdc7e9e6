//! Each loss of one row, as its definition reads.

use ndarray::Array2;

use super::Features;
use super::activation::activate;
use crate::model::{Objective, TargetView};
use crate::{Activation, Loss};

/// The row's share of the loss, and its gradient by the output at each of these valid steps.
pub(crate) fn of_row(
    objective: &Objective,
    row: usize,
    outputs: &[(usize, Features)],
) -> (f64, Vec<Features>) {
    let weight = |step| f64::from(objective.weight((row, step)));
    if let (Loss::Ctc { blank, .. }, Some(&(step, _))) = (objective.loss, outputs.first()) {
        let logits = Vec::from_iter(outputs.iter().map(|it| &it.1));
        let (loss, gradients) = ctc(&logits, objective.targets.labels(row), blank);
        return (weight(step) * loss, gradients.into_iter().map(|it| it * weight(step)).collect());
    }
    let each = outputs.iter().map(|(step, y)| match weight(*step) {
        0.0 => (0.0, Features::zeros(y.len())),
        weight => {
            let (loss, gradient) = of_step(objective, (row, *step), y);
            (weight * loss, weight * gradient)
        }
    });
    let (losses, gradients): (Vec<_>, _) = each.unzip();
    (losses.iter().sum(), gradients)
}

fn of_step(objective: &Objective, at: (usize, usize), y: &Features) -> (f64, Features) {
    let target = match &objective.targets {
        TargetView::Classes(classes) => {
            Features::from_shape_fn(y.len(), |class| f64::from(class == classes[at] as usize))
        }
        values => values.values(at).mapv(f64::from),
    };
    let class_weight = |class: usize| objective.class_weights.map_or(1.0, |it| it[class].into());
    let weighted = Features::from_shape_fn(y.len(), |class| class_weight(class) * target[class]);
    let error = y - &target;
    match objective.loss {
        Loss::MeanSquaredError => (error.pow2().sum(), 2.0 * error),
        Loss::MeanAbsoluteError => {
            (error.abs().sum(), error.mapv(|it| if it == 0.0 { it } else { it.signum() }))
        }
        Loss::Huber { delta } => {
            let delta = f64::from(delta);
            let each = |size: f64| match size <= delta {
                true => size * size / 2.0,
                false => delta * (size - delta / 2.0),
            };
            (error.abs().mapv(each).sum(), error.clamp(-delta, delta))
        }
        Loss::CrossEntropy => {
            let logs = activate(Activation::LogSoftmax, y);
            let terms = weighted.iter().zip(&logs).filter(|(target, _)| **target > 0.0);
            (terms.map(|(target, log)| -target * log).sum(), logs.exp() * weighted.sum() - weighted)
        }
        Loss::BinaryCrossEntropy => {
            let [yes, no] = [y.clone(), -y].map(|it| activate(Activation::Sigmoid, &it));
            let [if_yes, if_no] = [-y, y.clone()].map(|it| activate(Activation::Softplus, &it));
            let rest = 1.0 - target;
            ((&weighted * if_yes + &rest * if_no).sum(), rest * yes - weighted * no)
        }
        Loss::Ctc { .. } => unreachable!("it is defined on whole rows"),
    }
}

/// Graves and others (2006), in logarithms. A path takes the labels with a blank around each.
fn ctc(logits: &[&Features], labels: &[u32], blank: u32) -> (f64, Vec<Features>) {
    let logs = Vec::from_iter(logits.iter().map(|it| activate(Activation::LogSoftmax, it)));
    let path = [blank].into_iter().chain(labels.iter().flat_map(|&label| [label, blank]));
    let path = Vec::from_iter(path.map(|class| class as usize));
    let (steps, states) = (logs.len(), path.len());
    let leads = |from: usize, to: usize| match to.checked_sub(from) {
        Some(0 | 1) => true,
        Some(2) => path[from] != path[to],
        _ => false,
    };
    let near = |state: usize| state.saturating_sub(2)..states.min(state + 3);

    // Alpha has its own step's probability in it, and beta only those of later steps.
    let mut alpha = Array2::from_elem((steps, states), f64::NEG_INFINITY);
    let mut beta = alpha.clone();
    for (step, state) in ndarray::indices((steps, states)) {
        let before = near(state).filter(|&from| leads(from, state));
        alpha[[step, state]] = logs[step][path[state]]
            + match step {
                0 => f64::from(state < 2).ln(),
                _ => log_sum(before.map(|from| alpha[[step - 1, from]])),
            };
        let (step, after) = (steps - 1 - step, near(state).filter(|&to| leads(state, to)));
        beta[[step, state]] = match logs.get(step + 1) {
            None => f64::from(state + 2 >= states).ln(),
            Some(next) => log_sum(after.map(|to| next[path[to]] + beta[[step + 1, to]])),
        };
    }
    let through = alpha + beta;
    let total = log_sum(through.row(0).into_iter().copied());
    let mut gradients = Vec::from_iter(logs.iter().map(|it| it.exp()));
    for ((step, state), log) in through.indexed_iter() {
        gradients[step][path[state]] -= (log - total).exp();
    }
    (-total, gradients)
}

fn log_sum(terms: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = terms.clone().fold(f64::MIN, f64::max);
    largest + terms.map(|term| (term - largest).exp()).sum::<f64>().ln()
}
