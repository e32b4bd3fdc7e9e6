//! The oracle that every kernel is checked against: one row and one step at a time, in f64, with
//! no arithmetic in common with the fast paths.

mod activation;
mod cell;

use ndarray::{Array1, Array2, ArrayViewMut3, Axis, s};

use crate::model::{Batch, Values, step};
use crate::{Direction, Layer, LayerState, Merge, Model, Recurrent, Selector, State};
use activation::activate;
use cell::Carry;

type Vector = Array1<f64>;
/// The values of one row at each step; `None` where the step is masked.
type Sequence = Vec<Option<Vector>>;

/// Runs the batch from `state`, and leaves the final state there.
pub(crate) fn run(model: &Model, batch: Batch, state: &mut State, mut output: ArrayViewMut3<f32>) {
    for (row, mut output) in output.outer_iter_mut().enumerate() {
        for (values, mut output) in
            run_row(model, batch, row, state).iter().zip(output.outer_iter_mut())
        {
            match values {
                Some(values) => output.assign(&narrow(values)),
                None => output.fill(0.0),
            }
        }
    }
}

fn run_row(model: &Model, batch: Batch, row: usize, state: &mut State) -> Sequence {
    let words: Vec<u8> = (0..batch.size().1).map(|step| batch.word(row, step)).collect();
    let read = |(step, word): (usize, &u8)| {
        (word & step::VALID != 0).then(|| match batch.values {
            Values::Features(features) => features.slice(s![row, step, ..]).mapv(f64::from),
            Values::Tokens(tokens) => Vector::from_elem(1, tokens[[row, step]].into()),
        })
    };
    let mut sequence: Sequence = words.iter().enumerate().map(read).collect();
    let mut states = state.layers.iter_mut();
    let mut final_hidden = None;
    for layer in model.layers() {
        let each_step = |apply: &dyn Fn(&Vector) -> Vector| {
            sequence.iter().map(|x| x.as_ref().map(apply)).collect()
        };
        sequence = match layer {
            Layer::Embedding(layer) => {
                each_step(&|x| layer.table.row(x[0] as usize).mapv(f64::from))
            }
            Layer::Dense(layer) => {
                each_step(&|x| activate(layer.activation, &affine(&layer.weights, x, &layer.bias)))
            }
            Layer::Activation(activation) => each_step(&|x| activate(*activation, x)),
            Layer::Recurrent(layer) => {
                let state = states.next().expect("the state was checked against the model");
                let (outputs, hidden) = recur(layer, &sequence, &words, state, row);
                final_hidden = Some(hidden);
                outputs
            }
            Layer::Select(Selector::Last) => vec![sequence.into_iter().flatten().next_back()],
            Layer::Select(Selector::Final) => vec![final_hidden.take()],
        };
    }
    sequence
}

/// The layer's outputs, and its final `h` merged in the same way.
fn recur(
    layer: &Recurrent,
    inputs: &Sequence,
    words: &[u8],
    state: &mut LayerState,
    row: usize,
) -> (Sequence, Vector) {
    let mut outputs = vec![Vec::new(); inputs.len()];
    let mut final_hidden = Vec::new();
    for (index, cell) in layer.cells().iter().enumerate() {
        let (at, reverse) = (s![index, row, ..], layer.is_reverse(index));
        let mut carry = Carry::first(cell);
        carry.hidden = state.hidden.slice(at).mapv(f64::from);
        if let Some(cells) = &state.cell {
            carry.cell = cells.slice(at).mapv(f64::from);
        }
        for position in 0..inputs.len() {
            let step = if reverse { inputs.len() - 1 - position } else { position };
            if words[step] & step::reset_bit(reverse) != 0 {
                carry = Carry::first(cell);
            }
            if let Some(x) = &inputs[step] {
                carry = cell::step(cell, x, &carry);
                outputs[step].push(carry.hidden.clone());
            }
        }
        state.hidden.slice_mut(at).assign(&narrow(&carry.hidden));
        if let Some(cells) = &mut state.cell {
            cells.slice_mut(at).assign(&narrow(&carry.cell));
        }
        final_hidden.push(carry.hidden);
    }
    let merged = |parts: &Vec<Vector>| (!parts.is_empty()).then(|| merge(layer.direction(), parts));
    (outputs.iter().map(merged).collect(), merge(layer.direction(), &final_hidden))
}

fn merge(direction: Direction, parts: &[Vector]) -> Vector {
    match direction {
        Direction::Forward | Direction::Reverse => parts[0].clone(),
        Direction::Both(Merge::Concat) => ndarray::concatenate![Axis(0), parts[0], parts[1]],
        Direction::Both(Merge::Sum) => &parts[0] + &parts[1],
        Direction::Both(Merge::Product) => &parts[0] * &parts[1],
        Direction::Both(Merge::Mean) => (&parts[0] + &parts[1]) / 2.0,
    }
}

/// `weights·x + bias`
fn affine(weights: &Array2<f32>, x: &Vector, bias: &Option<Array1<f32>>) -> Vector {
    let x = x.to_vec();
    let rows = weights.as_slice().expect("a model's arrays are row-major").chunks(x.len());
    let product: Vector =
        rows.map(|row| row.iter().zip(&x).map(|(&w, x)| f64::from(w) * x).sum()).collect();
    match bias {
        Some(bias) => product + bias.mapv(f64::from),
        None => product,
    }
}

fn narrow(values: &Vector) -> Array1<f32> {
    values.mapv(|value| value as f32)
}
