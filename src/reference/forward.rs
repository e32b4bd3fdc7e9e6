//! One row through the graph, layer by layer.

use std::borrow::Cow;
use std::rc::Rc;

use ndarray::{Array1, s};

use super::activation::activate;
use super::cell::RowState;
use super::elements::Elements;
use super::recurrent::MaskedLayer;
use super::{Features, Sequence, affine, recurrent, zeros_like};
use crate::model::{Batch, Dropout, InputValues, Timeline, step};
use crate::{
    Activation, Layer, Model, Norm, NormKind, Operation, Recurrent, Selector, State, Value,
};

/// All that one row computed.
pub(super) struct RowTrace<'a> {
    pub model: &'a Model,
    pub row: usize,
    dropout: Option<Dropout>,
    /// Each input, and then each layer.
    pub values: Vec<Sequence>,
    /// Their step flags. A value that sums up a row with no valid step has a masked one.
    flags: Vec<Rc<[u8]>>,
    /// Those that the batch has for each timeline.
    pub given_flags: Vec<Rc<[u8]>>,
    /// Each layer's initial and final state.
    pub states: Vec<[Vec<RowState>; 2]>,
}

impl<'a> RowTrace<'a> {
    /// Takes this row of `state` from the initial state to the final one.
    pub fn run(batch: Batch<'a>, row: usize, dropout: Option<Dropout>, state: &mut State) -> Self {
        let model = batch.model;
        let (values, flags, states) = Default::default();
        let given = |timeline| match batch.flags(timeline) {
            Some(flags) => flags.row(row).to_vec().into(),
            None => vec![step::VALID; batch.steps(timeline)].into(),
        };
        let given_flags = (0..model.timelines().len()).map(given).collect();
        let mut this = Self { model, row, dropout, values, flags, given_flags, states };
        for (index, port) in model.input_ports().iter().enumerate() {
            let flags = this.given_flags[model.timeline_of(port)].clone();
            let read = |at: usize| match batch.values(index) {
                InputValues::Features(features) => features.slice(s![row, at, ..]).mapv(f64::from),
                InputValues::Tokens(tokens) => Features::from_elem(1, tokens[[row, at]].into()),
            };
            let valid = (0..flags.len()).map(|at| (flags[at] & step::VALID != 0).then(|| read(at)));
            this.values.push(valid.collect());
            this.flags.push(flags);
        }
        for index in 0..model.layers().len() {
            let entry = model.state_of(index).map(|entry| &mut state.layers[entry]);
            let load = |state: &&mut crate::LayerState| {
                Vec::from_iter((0..state.hidden.dim().0).map(|at| RowState::load(state, at, row)))
            };
            let mut initial = entry.as_ref().map(load).unwrap_or_default();
            this.start_from_values(index, &mut initial);
            this.states.push([initial.clone(), Vec::new()]);
            let (value, last) = this.layer(index, initial);
            if let Some(state) = entry {
                last.iter().enumerate().for_each(|(at, carry)| carry.store(state, at, row));
            }
            this.states[index][1] = last;
            this.flags.push(this.flags_after(index, &value));
            this.values.push(value);
        }
        this
    }

    pub fn place(&self, value: Value) -> usize {
        value.index(self.model.input_ports().len(), usize::MAX).expect("the graph was checked")
    }

    pub fn flags(&self, value: Value) -> &[u8] {
        &self.flags[self.place(value)]
    }

    /// The steps that the value has as an output.
    pub fn output(&self, value: Value) -> &[Option<Features>] {
        let counts = self.flags(value).iter().any(|flags| flags & step::VALID != 0);
        if counts { &self.values[self.place(value)] } else { &[] }
    }

    /// What a layer reads, after dropout.
    pub fn sources(&self, layer: usize) -> Vec<Cow<'_, Sequence>> {
        let sources = self.model.sources()[layer].iter();
        let mut sources =
            Vec::from_iter(sources.map(|&it| Cow::Borrowed(&self.values[self.place(it)])));
        if self.dropout.is_some() && !sources.is_empty() {
            self.drop_out(layer, sources[0].to_mut());
        }
        sources
    }

    /// Applies dropout to a layer's input, or to the gradient of that input.
    pub fn drop_out(&self, layer: usize, sequence: &mut Sequence) {
        let dropout = self.dropout.map(|dropout| dropout.before(self.model, layer));
        let Some(dropout) = dropout.filter(|dropout| dropout.rate > 0.0) else { return };
        for (step, values) in sequence.iter_mut().enumerate() {
            let key = dropout.key(layer, self.row, step);
            for (feature, value) in values.iter_mut().flatten().enumerate() {
                *value *= f64::from(dropout.factor(key, feature));
            }
        }
    }

    /// A recurrent layer, with the factors of its recurrent dropout for each direction if it has any.
    pub fn masked(&self, index: usize, layer: &'a Recurrent) -> MaskedLayer<'a> {
        let mask = |direction| {
            let (dropout, key) = self.dropout?.recurrent(self.model, index, self.row, direction);
            let factors = (0..layer.cells()[0].outputs()).map(|unit| dropout.factor(key, unit));
            (dropout.rate > 0.0).then(|| factors.map(f64::from).collect())
        };
        MaskedLayer { layer, masks: [0, 1].map(mask) }
    }

    /// The layer whose final state a selector reads.
    pub fn recurrent_source(&self, selector: usize) -> (usize, &'a Recurrent) {
        let Value::Layer(index) = self.model.sources()[selector][0] else { unreachable!() };
        (index, self.model.layers()[index].as_recurrent().expect("the graph was checked"))
    }

    pub fn elements<'b>(&'b self, layer: usize, sources: &'b [Cow<Sequence>]) -> Elements<'b> {
        let first = self.model.sources()[layer].first();
        let flags = first.map_or(&[][..], |&source| self.flags(source));
        Elements::new(self.model, layer, sources, flags, &self.states[layer][0])
    }

    fn start_from_values(&self, layer: usize, states: &mut [RowState]) {
        for (part, &source) in self.model.sources()[layer].iter().skip(1).enumerate() {
            let mut values = self.values[self.place(source)].iter().flatten().flatten();
            let targets = states.iter_mut().flat_map(|state| state.part(part));
            targets.zip(&mut values).for_each(|(target, value)| *target = *value);
        }
    }

    /// The layer's value and its final state.
    fn layer(&self, index: usize, mut state: Vec<RowState>) -> (Sequence, Vec<RowState>) {
        let (model, sources) = (self.model, self.sources(index));
        let each_step = |apply: &dyn Fn(&Features) -> Features| {
            sources[0].iter().map(|x| x.as_ref().map(apply)).collect()
        };
        let wide = |array: &Array1<f32>| array.mapv(f64::from);
        let value = match &model.layers()[index] {
            Layer::Embedding(layer) => {
                each_step(&|x| layer.table.row(x[0] as usize).mapv(f64::from))
            }
            Layer::Dense(layer) => each_step(&|x| {
                let activation = model.activation(index, layer.activation);
                activate(activation, &affine(&layer.weights, x, &layer.bias))
            }),
            Layer::Activation(own) => each_step(&|x| activate(model.activation(index, *own), x)),
            Layer::Norm(layer) => each_step(&|x| {
                let scaled = layer.scale.iter().fold(standardize(layer, x).0, |y, it| y * wide(it));
                layer.shift.iter().fold(scaled, |y, shift| y + wide(shift))
            }),
            Layer::Operation(Operation::SoftmaxOverTime) => {
                let mut y = zeros_like(&sources[0]);
                for (feature, x) in time_lanes(&sources[0]).enumerate() {
                    let lane = activate(Activation::Softmax, &x);
                    y.iter_mut().flatten().zip(lane).for_each(|(y, value)| y[feature] = value);
                }
                y
            }
            Layer::Operation(Operation::Mask | Operation::Unmask | Operation::Hold) => {
                self.remask(index, &sources[0])
            }
            Layer::Recurrent(layer) => {
                let flags = self.flags(model.sources()[index][0]);
                recurrent::forward(&self.masked(index, layer), &sources[0], flags, &mut state)
            }
            Layer::Select(Selector::Final) => {
                let (source, layer) = self.recurrent_source(index);
                let hidden =
                    Vec::from_iter(self.states[source][1].iter().map(|it| it.hidden.clone()));
                vec![Some(recurrent::merge(layer.direction(), &hidden))]
            }
            Layer::Select(Selector::FinalCell) => {
                let cells = &self.states[self.recurrent_source(index).0][1];
                vec![Some(cells.iter().flat_map(|carry| &carry.cell).copied().collect())]
            }
            layer => {
                let elements = self.elements(index, &sources);
                for (step, carry) in state.iter_mut().enumerate() {
                    let features = carry.hidden.indexed_iter_mut();
                    features.for_each(|(feature, it)| *it = elements.history(step, feature).value);
                }
                let activation = match layer {
                    Layer::Convolution(layer) => model.activation(index, layer.activation),
                    _ => Activation::Linear,
                };
                let at = |(step, valid): (usize, bool)| {
                    valid.then(|| activate(activation, &elements.vector(step)))
                };
                elements.valid_steps().enumerate().map(at).collect()
            }
        };
        (value, state)
    }

    /// A layer has the flags of a source on its timeline. On a new one, its steps are all valid.
    fn flags_after(&self, layer: usize, value: &Sequence) -> Rc<[u8]> {
        let (timeline, sources) =
            (self.model.type_of(Value::Layer(layer)).timeline, &self.model.sources()[layer]);
        match sources.iter().find(|&&source| self.model.type_of(source).timeline == timeline) {
            Some(&source) => self.flags[self.place(source)].clone(),
            None if matches!(self.model.timelines()[timeline], Timeline::Summary(_)) => {
                [u8::from(!self.output(sources[0]).is_empty()) * step::VALID].into()
            }
            None if matches!(self.model.timelines()[timeline], Timeline::Input(_)) => {
                self.given_flags[timeline].clone()
            }
            None => vec![step::VALID; value.len()].into(),
        }
    }
}

/// A norm before its scale and shift, and what it divided by.
pub(super) fn standardize(layer: &Norm, x: &Features) -> (Features, f64) {
    let count = x.len() as f64;
    let centered = if layer.kind == NormKind::Layer { x - x.sum() / count } else { x.clone() };
    let deviation = (centered.pow2().sum() / count + f64::from(layer.epsilon)).sqrt();
    (centered / deviation, deviation)
}

/// For each feature, its values at the valid steps.
pub(super) fn time_lanes(sequence: &Sequence) -> impl Iterator<Item = Features> {
    let features = sequence.iter().flatten().next().map_or(0, Features::len);
    (0..features).map(|feature| sequence.iter().flatten().map(|x| x[feature]).collect())
}
