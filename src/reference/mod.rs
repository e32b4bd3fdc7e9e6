//! The oracle that every kernel is checked against. It walks a model's graph by itself, one row and
//! one step at a time, in f64, with no arithmetic in common with the fast paths.

mod activation;
mod autodiff;
mod backward;
mod cell;
mod elements;
mod forward;
pub(crate) mod loss;
mod masks;
mod recurrent;
mod rules;

use ndarray::{Array1, Array2, ArrayView3, ArrayViewMut2, ArrayViewMut3, Axis, s};

use crate::State;
use crate::model::{Batch, Dropout};
use backward::GradientSums;
use forward::RowTrace;

type Features = Array1<f64>;
/// The values of one row at each step; `None` where the step is masked. A value with no time axis
/// has one step.
type Sequence = Vec<Option<Features>>;

/// Runs the batch from `state`, and leaves the final state there.
pub(crate) fn run(
    batch: Batch,
    dropout: Option<Dropout>,
    state: &mut State,
    outputs: &mut [ArrayViewMut3<f32>],
) {
    for row in 0..batch.rows() {
        let done = RowTrace::run(batch, row, dropout, state);
        for (port, output) in batch.model.output_ports().iter().zip(&mut *outputs) {
            write(done.output(port.value), output.index_axis_mut(Axis(0), row));
        }
    }
}

/// Runs each row again from `initial`, and gives the gradients of the parameters in flat order.
/// Turns `state_gradient` from the final state's into the initial state's.
pub(crate) fn backward(
    batch: Batch,
    (dropout, initial): (Option<Dropout>, &State),
    output_gradients: &[ArrayView3<f32>],
    state_gradient: &mut State,
    input_gradients: &mut [Option<ArrayViewMut3<f32>>],
) -> Vec<f64> {
    let (mut sums, mut state) = (GradientSums::new(batch.model), initial.clone());
    for row in 0..batch.rows() {
        let done = RowTrace::run(batch, row, dropout, &mut state);
        let mut gradients = Vec::from_iter(done.values.iter().map(zeros_like));
        for (port, given) in batch.model.output_ports().iter().zip(output_gradients) {
            let totals = gradients[done.place(port.value)].iter_mut().zip(done.output(port.value));
            for (step, (total, _)) in totals.enumerate() {
                let given = || given.slice(s![row, step, ..]).mapv(f64::from);
                total.iter_mut().for_each(|total| *total += &given());
            }
        }
        done.backward(&mut gradients, state_gradient, &mut sums);
        for (gradient, target) in gradients.iter().zip(&mut *input_gradients) {
            target.iter_mut().for_each(|it| write(gradient, it.index_axis_mut(Axis(0), row)));
        }
    }
    sums.flat
}

fn write(sequence: &[Option<Features>], mut output: ArrayViewMut2<f32>) {
    output.fill(0.0);
    for (values, mut output) in sequence.iter().zip(output.outer_iter_mut()) {
        values.iter().for_each(|values| output.assign(&narrow(values)));
    }
}

fn zeros_like(sequence: &Sequence) -> Sequence {
    sequence.iter().map(|x| x.as_ref().map(|x| Features::zeros(x.len()))).collect()
}

/// `weights·x + bias`
fn affine(weights: &Array2<f32>, x: &Features, bias: &Option<Array1<f32>>) -> Features {
    affine_rows(weights, 0..weights.nrows(), x, bias.as_ref())
}

/// Some rows of the same.
fn affine_rows(
    weights: &Array2<f32>,
    rows: impl Iterator<Item = usize>,
    x: &Features,
    bias: Option<&Array1<f32>>,
) -> Features {
    let (x, weights) = (x.to_vec(), weights.as_slice().expect("a model's arrays are row-major"));
    let sum = |row: usize| {
        let products = weights[row * x.len()..].iter().zip(&x).map(|(&w, x)| f64::from(w) * x);
        products.sum::<f64>() + bias.map_or(0.0, |bias| bias[row].into())
    };
    rows.map(sum).collect()
}

fn narrow(values: &Features) -> Array1<f32> {
    values.mapv(|value| value as f32)
}
