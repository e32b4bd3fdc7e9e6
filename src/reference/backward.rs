//! Backpropagation through one row, layer by layer.

use ndarray::{Array2, s};

use super::activation::activate_backward;
use super::cell::RowState;
use super::elements::{Dual, Read};
use super::forward::{RowTrace, standardize, time_lanes};
use super::{Features, Sequence, affine, recurrent, zeros_like};
use crate::{Activation, Layer, Model, NormKind, Operation, Role, Selector, State, Value};

/// The gradients of all parameters, and the layer and cell whose arrays a [`Role`] names.
pub(super) struct GradientSums<'a> {
    model: &'a Model,
    pub flat: Vec<f64>,
    layer: usize,
    pub cell: usize,
}

impl<'a> GradientSums<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self { model, flat: vec![0.0; model.parameter_count()], layer: 0, cell: 0 }
    }

    fn of(&mut self, role: Role) -> &mut [f64] {
        &mut self.flat[self.model.range(self.layer, self.cell, role).unwrap_or_default()]
    }

    /// Adds to the gradient of an array at these indices, if the layer has that array.
    pub fn add_at(
        &mut self,
        role: Role,
        indices: impl Iterator<Item = usize>,
        gradient: &Features,
    ) {
        if let sums @ [_, ..] = self.of(role) {
            indices.zip(gradient).for_each(|(at, gradient)| sums[at] += gradient);
        }
    }

    /// From the gradient of some rows of `weights·x`, adds to that of the weights and gives that of `x`.
    pub fn product_backward(
        &mut self,
        role: Role,
        (weights, rows): (&Array2<f32>, impl Iterator<Item = usize>),
        x: &Features,
        gradient: &Features,
    ) -> Features {
        let x = x.to_vec();
        let mut result = vec![0.0; x.len()];
        let weights = weights.as_slice().expect("a model's arrays are row-major");
        let sums = self.of(role);
        for (row, gradient) in rows.zip(gradient) {
            let (weights, sums) = (&weights[row * x.len()..], &mut sums[row * x.len()..]);
            sums.iter_mut().zip(&x).for_each(|(sum, x)| *sum += gradient * x);
            result.iter_mut().zip(weights).for_each(|(sum, &w)| *sum += gradient * f64::from(w));
        }
        result.into()
    }
}

impl RowTrace<'_> {
    /// `gradients` has one for each value, and starts with those of the outputs. Takes this row of
    /// `state` from the gradient of the final state to that of the initial one.
    pub fn backward(&self, gradients: &mut [Sequence], state: &mut State, sums: &mut GradientSums) {
        let (model, row) = (self.model, self.row);
        let mut carries = vec![Vec::new(); model.layers().len()];
        let mut held = vec![Vec::new(); model.layers().len()];
        for (entry, state) in model.states().iter().zip(&state.layers) {
            carries[entry.layer].extend((0..entry.count).map(|at| RowState::load(state, at, row)));
        }
        for index in (0..model.layers().len()).rev() {
            (sums.layer, sums.cell) = (index, 0);
            let dy = &gradients[self.place(Value::Layer(index))];
            let mut found = self.layer_backward(index, dy, (&mut carries, &mut held), sums);
            found.iter_mut().take(1).for_each(|first| self.drop_out(index, first));
            for (&source, found) in model.sources()[index].iter().zip(found) {
                let totals = gradients[self.place(source)].iter_mut().flatten();
                totals.zip(found.iter().flatten()).for_each(|(total, found)| *total += found);
            }
        }
        for (entry, state) in model.states().iter().zip(&mut state.layers) {
            let carries = carries[entry.layer].iter().enumerate();
            carries.for_each(|(at, carry)| carry.store(state, at, row));
        }
    }

    /// The gradient of each value that the layer reads. `carries` has those of every layer's state,
    /// and `held` what its initial `h` gets from masked steps.
    fn layer_backward(
        &self,
        index: usize,
        dy: &Sequence,
        (carries, held): (&mut [Vec<RowState>], &mut [Vec<Features>]),
        sums: &mut GradientSums,
    ) -> Vec<Sequence> {
        let (model, sources) = (self.model, self.sources(index));
        let each_step = |apply: &mut dyn FnMut(&Features, &Features) -> Features| {
            let steps = sources[0].iter().zip(dy);
            vec![steps.map(|(x, dy)| Some(apply(x.as_ref()?, dy.as_ref()?))).collect()]
        };
        match &model.layers()[index] {
            Layer::Embedding(_) => each_step(&mut |x, dy| {
                if model.training_options(index).padding_index != Some(x[0] as u32) {
                    sums.add_at(Role::Weights, x[0] as usize * dy.len().., dy);
                }
                Features::zeros(1)
            }),
            Layer::Dense(layer) => each_step(&mut |x, dy| {
                let activation = model.activation(index, layer.activation);
                let dsums =
                    activate_backward(activation, &affine(&layer.weights, x, &layer.bias), dy);
                sums.add_at(Role::Bias, 0.., &dsums);
                sums.product_backward(Role::Weights, (&layer.weights, 0..), x, &dsums)
            }),
            Layer::Activation(activation) => each_step(&mut |x, dy| {
                activate_backward(model.activation(index, *activation), x, dy)
            }),
            Layer::Norm(layer) => each_step(&mut |x, dy| {
                let (standard, deviation) = standardize(layer, x);
                sums.add_at(Role::Bias, 0.., dy);
                sums.add_at(Role::Weights, 0.., &(dy * &standard));
                let dy = layer.scale.as_ref().map_or(dy.clone(), |it| dy * it.mapv(f64::from));
                let mean = |values: &Features| values.sum() / values.len() as f64;
                let shift = if layer.kind == NormKind::Layer { mean(&dy) } else { 0.0 };
                (&dy - shift - &standard * mean(&(&dy * &standard))) / deviation
            }),
            Layer::Operation(Operation::SoftmaxOverTime) => {
                let mut dx = zeros_like(&sources[0]);
                for (feature, (x, dy)) in time_lanes(&sources[0]).zip(time_lanes(dy)).enumerate() {
                    let lane = activate_backward(Activation::Softmax, &x, &dy);
                    dx.iter_mut().flatten().zip(lane).for_each(|(dx, value)| dx[feature] = value);
                }
                vec![dx]
            }
            Layer::Operation(Operation::Mask | Operation::Unmask | Operation::Hold) => {
                vec![self.remask_backward(index, (&sources[0], dy), held)]
            }
            Layer::Recurrent(layer) => {
                let tape =
                    (&*sources[0], self.flags(Value::Layer(index)), &self.states[index][0][..]);
                let carries = &mut carries[index];
                let mut found =
                    vec![recurrent::backward(&self.masked(index, layer), tape, dy, carries, sums)];
                held[index].iter().for_each(|dh| carries[0].hidden += dh);
                for part in 1..sources.len() {
                    let parts = carries.iter_mut().map(|carry| carry.part(part - 1));
                    let all =
                        parts.flat_map(|part| std::mem::replace(part, Features::zeros(part.len())));
                    found.push(vec![Some(all.collect())]);
                }
                found
            }
            Layer::Select(selector @ (Selector::Final | Selector::FinalCell)) => {
                let (source, layer) = self.recurrent_source(index);
                let dy = dy[0].as_ref().expect("every row has a final state");
                let hidden =
                    Vec::from_iter(self.states[source][1].iter().map(|it| it.hidden.clone()));
                for (cell, carry) in carries[source].iter_mut().enumerate() {
                    let units = carry.cell.len();
                    match selector {
                        Selector::Final => {
                            carry.hidden +=
                                &recurrent::merge_backward(layer.direction(), &hidden, cell, dy);
                        }
                        _ => carry.cell += &dy.slice(s![cell * units..(cell + 1) * units]),
                    }
                }
                Vec::new()
            }
            layer => {
                let mut found = Vec::from_iter(sources.iter().map(|source| zeros_like(source)));
                let elements = self.elements(index, &sources);
                let dhistory = carries[index].clone();
                carries[index].iter_mut().for_each(|carry| carry.hidden.fill(0.0));
                let mut spread = |scalar: Dual, gradient: f64| {
                    for (read, derivative) in scalar.partials {
                        *match read {
                            Read::Source(source, step, feature) => {
                                &mut found[source][step].as_mut().expect("it was read")[feature]
                            }
                            Read::History(step, feature) => {
                                &mut carries[index][step].hidden[feature]
                            }
                            Read::Parameter(role, at) => &mut sums.of(role)[at],
                        } += gradient * derivative;
                    }
                };
                for (step, dy) in dy.iter().enumerate() {
                    let Some(mut dy) = dy.clone() else { continue };
                    if let Layer::Convolution(layer) = layer {
                        let activation = model.activation(index, layer.activation);
                        dy = activate_backward(activation, &elements.vector(step), &dy);
                    }
                    (0..dy.len())
                        .for_each(|feature| spread(elements.at(step, feature), dy[feature]));
                }
                for (step, carry) in dhistory.iter().enumerate() {
                    for (feature, gradient) in carry.hidden.iter().enumerate() {
                        spread(elements.history(step, feature), *gradient);
                    }
                }
                found
            }
        }
    }
}
