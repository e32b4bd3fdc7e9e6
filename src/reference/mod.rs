//! The oracle that every kernel is checked against: one row and one step at a time, in f64, with
//! no arithmetic in common with the fast paths.

mod activation;
mod backward;
mod cell;
mod cell_backward;

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayViewMut2, ArrayViewMut3, Axis, aview_mut1, aview1, s};

use crate::model::{Batch, Dropout, Values, step};
use crate::{Activation, Direction, Layer, LayerState, Merge, Model, Recurrent, Selector, State};
use activation::activate;
use cell::Carry;

type Vector = Array1<f64>;
/// The values of one row at each step; `None` where the step is masked.
type Sequence = Vec<Option<Vector>>;

/// Runs the batch from `state`, and leaves the final state there.
pub(crate) fn run(model: &Model, batch: Batch, state: &mut State, output: ArrayViewMut3<f32>) {
    Chain { model, layers: 0..model.layers().len(), dropout: None }.run(batch, state, output);
}

/// Writes the activation of one vector into another.
pub(crate) fn activate_slice(function: Activation, sums: &[f32], results: &mut [f32]) {
    aview_mut1(results).assign(&narrow(&activate(function, &aview1(sums).mapv(f64::from))));
}

/// Consecutive layers of a model. A state has an entry for each recurrent one among them.
pub(crate) struct Chain<'a> {
    pub model: &'a Model,
    pub layers: Range<usize>,
    /// With the number of steps that came before the batch.
    pub dropout: Option<(Dropout, usize)>,
}

impl Chain<'_> {
    pub fn run(&self, batch: Batch, state: &mut State, mut output: ArrayViewMut3<f32>) {
        for (row, output) in output.outer_iter_mut().enumerate() {
            write(&self.run_row(batch, row, state, |_| {}), output);
        }
    }

    /// Hands each layer's input to `keep` once the layer is done with it.
    fn run_row(
        &self,
        batch: Batch,
        row: usize,
        state: &mut State,
        mut keep: impl FnMut(Sequence),
    ) -> Sequence {
        let words = words(batch, row);
        let mut sequence = read(&words, |step| match batch.values {
            Values::Features(features) => features.slice(s![row, step, ..]).mapv(f64::from),
            Values::Tokens(tokens) => Vector::from_elem(1, tokens[[row, step]].into()),
        });
        let mut states = state.layers.iter_mut();
        let mut final_hidden = None;
        for index in self.layers.clone() {
            self.drop_out(index, row, &mut sequence);
            let each_step = |apply: &dyn Fn(&Vector) -> Vector| {
                sequence.iter().map(|x| x.as_ref().map(apply)).collect()
            };
            let outputs = match &self.model.layers()[index] {
                Layer::Embedding(layer) => {
                    each_step(&|x| layer.table.row(x[0] as usize).mapv(f64::from))
                }
                Layer::Dense(layer) => each_step(&|x| {
                    activate(layer.activation, &affine(&layer.weights, x, &layer.bias))
                }),
                Layer::Activation(activation) => each_step(&|x| activate(*activation, x)),
                Layer::Recurrent(layer) => {
                    let state = states.next().expect("the state was checked against the model");
                    let (outputs, hidden) = recur(layer, &sequence, &words, state, row);
                    final_hidden = Some(hidden);
                    outputs
                }
                Layer::Select(Selector::Last) => vec![sequence.iter().flatten().last().cloned()],
                Layer::Select(Selector::Final) => vec![final_hidden.take()],
            };
            keep(std::mem::replace(&mut sequence, outputs));
        }
        sequence
    }

    /// Applies dropout to a layer's input, or to the gradient of that input.
    fn drop_out(&self, layer: usize, row: usize, sequence: &mut Sequence) {
        let applies = Dropout::applies_before(self.model, layer);
        let Some((dropout, first_step)) = self.dropout.filter(|_| applies) else { return };
        for (step, values) in sequence.iter_mut().enumerate() {
            let key = dropout.key(layer, row, first_step + step);
            for (feature, value) in values.iter_mut().flatten().enumerate() {
                *value *= f64::from(dropout.factor(key, feature));
            }
        }
    }
}

fn words(batch: Batch, row: usize) -> Vec<u8> {
    (0..batch.size().1).map(|step| batch.word(row, step)).collect()
}

fn read(words: &[u8], values: impl Fn(usize) -> Vector) -> Sequence {
    (0..words.len()).map(|step| (words[step] & step::VALID != 0).then(|| values(step))).collect()
}

fn write(sequence: &Sequence, mut output: ArrayViewMut2<f32>) {
    for (values, mut output) in sequence.iter().zip(output.outer_iter_mut()) {
        match values {
            Some(values) => output.assign(&narrow(values)),
            None => output.fill(0.0),
        }
    }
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
    for index in 0..layer.cells().len() {
        let first = Carry::load(state, index, row);
        let last = walk(layer, index, inputs, words, first, |step, _, after| {
            outputs[step].push(after.hidden.clone());
        });
        last.store(state, index, row);
        final_hidden.push(last.hidden);
    }
    let merged = |parts: &Vec<Vector>| (!parts.is_empty()).then(|| merge(layer.direction(), parts));
    (outputs.iter().map(merged).collect(), merge(layer.direction(), &final_hidden))
}

/// Takes one cell through time, and shows `visit` the state before and after each valid step.
fn walk(
    layer: &Recurrent,
    index: usize,
    inputs: &Sequence,
    words: &[u8],
    mut carry: Carry,
    mut visit: impl FnMut(usize, Carry, &Carry),
) -> Carry {
    let (cell, reverse) = (&layer.cells()[index], layer.is_reverse(index));
    for step in order(inputs.len(), reverse) {
        if words[step] & step::reset_bit(reverse) != 0 {
            carry = Carry::first(cell);
        }
        if let Some(x) = &inputs[step] {
            let after = cell::step(cell, x, &carry);
            visit(step, carry, &after);
            carry = after;
        }
    }
    carry
}

fn order(steps: usize, reverse: bool) -> impl Iterator<Item = usize> {
    (0..steps).map(move |position| if reverse { steps - 1 - position } else { position })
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
