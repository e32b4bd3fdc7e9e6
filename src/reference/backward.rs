//! Backpropagation through time, one row at a time. It runs the row again for the values it needs.

use ndarray::{Array2, ArrayView3, ArrayViewMut3, Axis, s};

use super::activation::activate_backward;
use super::cell::Carry;
use super::{Chain, Sequence, Vector, affine, cell_backward, order, read, walk, words, write};
use crate::model::{Batch, step};
use crate::{Direction, Layer, Merge, Parameter, Recurrent, Role, State};

/// The gradients of all parameters, and the layer and cell whose arrays a [`Role`] names.
pub(super) struct Sums<'a> {
    parameters: Vec<Parameter<'a>>,
    flat: Vec<f64>,
    layer: usize,
    cell: usize,
}

impl Sums<'_> {
    fn of(&mut self, role: Role) -> &mut [f64] {
        let wanted = (self.layer, self.cell, role);
        let found = self.parameters.iter().find(|it| (it.layer, it.cell, it.role) == wanted);
        &mut self.flat[found.map_or(0..0, |parameter| parameter.range.clone())]
    }

    /// Adds to the gradient of a bias, if there is one.
    pub fn add_bias(&mut self, role: Role, gradient: &Vector) {
        self.of(role).iter_mut().zip(gradient).for_each(|(sum, gradient)| *sum += gradient);
    }

    /// From the gradient of `weights·x`, adds to that of the weights and gives that of `x`.
    pub fn pull_back(
        &mut self,
        role: Role,
        weights: &Array2<f32>,
        x: &Vector,
        gradient: &Vector,
    ) -> Vector {
        let x = x.to_vec();
        let mut result = vec![0.0; x.len()];
        let rows = weights.as_slice().expect("a model's arrays are row-major").chunks(x.len());
        for ((weights, sums), gradient) in rows.zip(self.of(role).chunks_mut(x.len())).zip(gradient)
        {
            sums.iter_mut().zip(&x).for_each(|(sum, x)| *sum += gradient * x);
            result.iter_mut().zip(weights).for_each(|(sum, &w)| *sum += gradient * f64::from(w));
        }
        result.into()
    }
}

impl Chain<'_> {
    /// Turns `state_gradient` from the final state's into the first state's, and gives the
    /// gradients of all the model's parameters in flat order. The chain holds no selector.
    pub fn backward(
        &self,
        batch: Batch,
        first: &State,
        output_gradient: ArrayView3<f32>,
        state_gradient: &mut State,
        mut input_gradient: Option<ArrayViewMut3<f32>>,
    ) -> Vec<f64> {
        let flat = vec![0.0; self.model.parameter_count()];
        let mut sums = Sums { parameters: self.model.parameters(), flat, layer: 0, cell: 0 };
        let mut last = first.clone();
        for row in 0..batch.size().0 {
            let mut inputs = Vec::new();
            self.run_row(batch, row, &mut last, |input| inputs.push(input));
            let words = words(batch, row);
            let mut gradient =
                read(&words, |step| output_gradient.slice(s![row, step, ..]).mapv(f64::from));
            let mut states = first.layers.iter().zip(&mut state_gradient.layers).rev();
            for (index, input) in self.layers.clone().zip(&inputs).rev() {
                (sums.layer, sums.cell) = (index, 0);
                gradient = match &self.model.layers()[index] {
                    Layer::Recurrent(layer) => {
                        let (first, state) = states.next().expect("one for each recurrent layer");
                        let cells = 0..layer.cells().len();
                        let load = |state| cells.clone().map(move |k| Carry::load(state, k, row));
                        let mut carries: Vec<Carry> = load(state).collect();
                        let tape = Tape::record(layer, input, &words, load(first));
                        let gradient = tape.backward(&gradient, &mut carries, &mut sums);
                        cells.zip(carries).for_each(|(cell, carry)| carry.store(state, cell, row));
                        gradient
                    }
                    layer => (input.iter().zip(&gradient))
                        .map(|(x, gradient)| {
                            Some(each_step(layer, x.as_ref()?, gradient.as_ref()?, &mut sums))
                        })
                        .collect(),
                };
                self.drop_out(index, row, &mut gradient);
            }
            if let Some(input_gradient) = &mut input_gradient {
                write(&gradient, input_gradient.index_axis_mut(Axis(0), row));
            }
        }
        sums.flat
    }
}

/// The gradient of `x`, for a layer that takes each step on its own.
fn each_step(layer: &Layer, x: &Vector, gradient: &Vector, sums: &mut Sums) -> Vector {
    match layer {
        Layer::Embedding(_) => {
            let row = &mut sums.of(Role::Weights)[x[0] as usize * gradient.len()..];
            row.iter_mut().zip(gradient).for_each(|(sum, gradient)| *sum += gradient);
            Vector::zeros(1)
        }
        Layer::Dense(layer) => {
            let before = affine(&layer.weights, x, &layer.bias);
            let gradient = activate_backward(layer.activation, &before, gradient);
            sums.add_bias(Role::Bias, &gradient);
            sums.pull_back(Role::Weights, &layer.weights, x, &gradient)
        }
        Layer::Activation(activation) => activate_backward(*activation, x, gradient),
        Layer::Recurrent(_) | Layer::Select(_) => unreachable!("these look at several steps"),
    }
}

/// What one row did in a recurrent layer.
struct Tape<'a> {
    layer: &'a Recurrent,
    inputs: &'a Sequence,
    words: &'a [u8],
    /// For each step and cell, the state before and the `h` after; empty at a masked step.
    steps: Vec<Vec<(Carry, Vector)>>,
}

impl<'a> Tape<'a> {
    fn record(
        layer: &'a Recurrent,
        inputs: &'a Sequence,
        words: &'a [u8],
        first: impl Iterator<Item = Carry>,
    ) -> Self {
        let mut steps = vec![Vec::new(); inputs.len()];
        for (index, first) in first.enumerate() {
            walk(layer, index, inputs, words, first, |step, before, after| {
                steps[step].push((before, after.hidden.clone()));
            });
        }
        Self { layer, inputs, words, steps }
    }

    /// Gives the inputs' gradient, and takes each cell's state gradient back to the first state.
    fn backward(&self, gradients: &Sequence, carries: &mut [Carry], sums: &mut Sums) -> Sequence {
        let zeros = |x: &Option<Vector>| x.as_ref().map(|x| Vector::zeros(x.len()));
        let mut result: Sequence = self.inputs.iter().map(zeros).collect();
        for (index, (cell, carry)) in self.layer.cells().iter().zip(carries).enumerate() {
            let reverse = self.layer.is_reverse(index);
            sums.cell = index;
            for step in order(self.inputs.len(), !reverse) {
                if let (Some(x), Some(gradient), Some(sum)) =
                    (&self.inputs[step], &gradients[step], &mut result[step])
                {
                    carry.hidden += &self.unmerge(step, index, gradient);
                    let before = &self.steps[step][index].0;
                    let (dx, dbefore) = cell_backward::step(cell, x, before, carry, sums);
                    *sum += &dx;
                    *carry = dbefore;
                }
                if self.words[step] & step::reset_bit(reverse) != 0 {
                    carry.hidden.fill(0.0);
                    carry.cell.fill(0.0);
                }
            }
        }
        result
    }

    /// One cell's share of the gradient of the merged output.
    fn unmerge(&self, step: usize, cell: usize, gradient: &Vector) -> Vector {
        let half = gradient.len() / 2;
        match self.layer.direction() {
            Direction::Forward | Direction::Reverse | Direction::Both(Merge::Sum) => {
                gradient.clone()
            }
            Direction::Both(Merge::Concat) => {
                gradient.slice(s![cell * half..(cell + 1) * half]).to_owned()
            }
            Direction::Both(Merge::Product) => gradient * &self.steps[step][1 - cell].1,
            Direction::Both(Merge::Mean) => gradient / 2.0,
        }
    }
}
