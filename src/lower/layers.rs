//! Each kind of layer as ops.

use super::emit::OpEmitter;
use super::program::{Scan, Table};
use super::{
    ExpressionTerm, Linear, OpKind, Purpose, Reduction, Region, Remask, Spread, StatePart, ValueId,
    VectorFunction, VectorSource,
};
use crate::Arithmetic::{Add, Divide, Maximum, Multiply, Subtract};
use crate::model::{Dropout, ONCE, TimelineId};
use crate::{
    Activation, Arithmetic, Direction, Layer, Merge, Model, NormKind, Operation, Role, Selector,
    Value,
};

impl OpEmitter {
    pub fn lower_layers(&mut self) {
        let model = self.program.model.clone();
        let mut values = self.program.inputs.clone();
        let place = |value: Value| value.index(model.input_ports().len(), usize::MAX).unwrap_or(0);
        for (index, sources) in model.sources().iter().enumerate() {
            self.layer = index;
            let mut sources = Vec::from_iter(sources.iter().map(|&source| values[place(source)]));
            let drops = match (self.program.purpose, &model.layers()[index]) {
                (Purpose::Training { .. }, &Layer::Dropout(rate)) => rate > 0.0,
                (Purpose::Training { dropout }, _) => {
                    dropout && Dropout::applies_before(&model, index)
                }
                _ => false,
            };
            if drops {
                sources[0] = self.combine(
                    Multiply,
                    sources[0],
                    ExpressionTerm::Dropout(index, Spread::From(0)),
                );
            }
            values.push(self.lower(&model, &sources));
        }
        let outputs = model.output_ports().iter().map(|port| values[place(port.value)]);
        self.bind_outputs(&Vec::from_iter(outputs));
    }

    fn lower(&mut self, model: &Model, sources: &[ValueId]) -> ValueId {
        let (index, own) = (self.layer, model.type_of(Value::Layer(self.layer)));
        let (width, timeline) = (own.width, own.timeline);
        let x = sources.first().copied().unwrap_or_default();
        let offset = |role| model.range(index, 0, role).map(|range| range.start);
        match &model.layers()[index] {
            Layer::Embedding(layer) => {
                let offset = offset(Role::Weights).expect("it has a table");
                let (vocabulary, padding_index) =
                    (layer.table.nrows(), model.training_options(index).padding_index);
                self.program.tables.push(Table { offset, vocabulary, width, padding_index });
                self.op(OpKind::Embed(self.program.tables.len() - 1), &[x], width, timeline)
            }
            Layer::Dense(layer) => {
                let (weights, bias) =
                    (offset(Role::Weights).expect("it has some"), offset(Role::Bias));
                let linear =
                    Linear { weights, bias, inputs: self.width(x), outputs: width, taps: 1 };
                self.linear(x, linear, model.activation(index, layer.activation))
            }
            Layer::Recurrent(layer) => {
                let entry = model.state_of(index).expect("it has a state");
                for (array, &initial) in sources[1..].iter().enumerate() {
                    self.needs_whole_rows |= !self.is_known_before_steps(initial);
                    let store = OpKind::StoreState(whole_array(model, entry, array));
                    self.push(store, vec![initial], Vec::new(), Region::Prologue);
                }
                if is_held(model, index) {
                    let (initial, part) = (self.value(width, ONCE), whole_array(model, entry, 0));
                    self.push(OpKind::LoadState(part), Vec::new(), vec![initial], Region::Steps);
                    self.held.insert(index, initial);
                }
                self.program.scans.push(Scan { layer: index, entry, is_read: true });
                let both = layer.cells().len() * layer.cells()[0].outputs();
                let both =
                    self.op(OpKind::Scan(self.program.scans.len() - 1), &[x], both, timeline);
                self.merge(layer.direction(), both)
            }
            Layer::Convolution(layer) => self.convolution(x, layer, timeline),
            Layer::Norm(layer) => {
                let (centered, epsilon) = (layer.kind == NormKind::Layer, layer.epsilon);
                let normalize = OpKind::Vector(VectorFunction::Normalize { centered, epsilon });
                let mut y = self.op(normalize, &[x], width, timeline);
                for (arithmetic, role) in [(Multiply, Role::Weights), (Add, Role::Bias)] {
                    if let Some(vector) = self.parameter(role, width) {
                        y = self.combine(arithmetic, y, vector);
                    }
                }
                y
            }
            Layer::Rescale(layer) => [(Multiply, &layer.scale), (Add, &layer.shift)]
                .into_iter()
                .fold(x, |y, (how, by)| {
                    let vector = self.vector(width, VectorSource::Fixed(by.to_vec()), width);
                    self.combine(how, y, vector)
                }),
            Layer::Prelu(_) => {
                let slopes = self.parameter(Role::Weights, width).expect("it has slopes");
                self.map(x, |it, x| {
                    let slopes = it.push(slopes);
                    let scaled = it.apply(Multiply, x, slopes);
                    it.push(ExpressionTerm::Select([x, x, scaled]))
                })
            }
            Layer::Constant(layer) => {
                let vector = self.parameter(Role::Weights, width).unwrap_or_else(|| {
                    self.vector(width, VectorSource::Fixed(layer.values.to_vec()), width)
                });
                self.pointwise(width, ONCE, |it| it.push(vector))
            }
            Layer::Activation(activation) => self.activate(x, model.activation(index, *activation)),
            Layer::Dropout(_) => x,
            Layer::Select(selector) => self.select(model, x, *selector),
            Layer::Operation(operation) => match *operation {
                Operation::Arithmetic(how) => self.arithmetic(how, [x, sources[1]], timeline),
                Operation::Where => {
                    self.pointwise_of([x, sources[1], sources[2]], timeline, ExpressionTerm::Select)
                }
                Operation::Mask | Operation::Unmask => {
                    let to_padded = *operation == Operation::Unmask;
                    let remask = Remask { to_padded, holds: false, reverse: false };
                    self.op(OpKind::Remask(remask), &[x], width, timeline)
                }
                Operation::Hold => {
                    let Value::Layer(source) = model.sources()[index][0] else { unreachable!() };
                    let layer = model.layers()[source].as_recurrent();
                    let reverse = layer.is_some_and(|layer| layer.is_reverse(0));
                    let remask = Remask { to_padded: true, holds: true, reverse };
                    self.op(OpKind::Remask(remask), &[x, self.held[&source]], width, timeline)
                }
                Operation::Concat => self.concat(sources, timeline),
                Operation::Features { start, .. } => self.columns(x, start, width),
                Operation::SumFeatures => self.op(OpKind::SumFeatures, &[x], 1, timeline),
                Operation::Repeat(_) | Operation::RepeatLike => {
                    self.pointwise(width, timeline, |it| it.load(x))
                }
                Operation::SoftmaxOverTime => {
                    // Any shift gives the same softmax, so no gradient flows through this one.
                    let largest = self.reduce(x, Reduction::Max);
                    self.constants.push(largest);
                    let shifted = self.arithmetic(Subtract, [x, largest], timeline);
                    let powers = self.activate(shifted, Activation::Exp);
                    let total = self.reduce(powers, Reduction::Sum);
                    self.arithmetic(Divide, [powers, total], timeline)
                }
                _ => self.rearrange(x, *operation, timeline),
            },
        }
    }

    fn select(&mut self, model: &Model, x: ValueId, selector: Selector) -> ValueId {
        match selector {
            Selector::Last => self.reduce(x, Reduction::Last),
            Selector::Sum => self.reduce(x, Reduction::Sum),
            Selector::Max => self.reduce(x, Reduction::Max),
            Selector::Mean => {
                let ones = self.ones(self.timeline(x));
                let [total, count] = [x, ones].map(|it| self.reduce(it, Reduction::Sum));
                self.mean(total, count)
            }
            Selector::Step(index) => self.step(x, index),
            Selector::Final | Selector::FinalCell => {
                let Value::Layer(source) = model.sources()[self.layer][0] else { unreachable!() };
                let entry = model.state_of(source).expect("a recurrent layer has a state");
                let part = whole_array(model, entry, usize::from(selector == Selector::FinalCell));
                let both = self.value(model.states()[entry].count * part.columns.len(), ONCE);
                self.push(OpKind::LoadState(part), Vec::new(), vec![both], Region::Epilogue);
                match model.layers()[source].as_recurrent() {
                    Some(layer) if selector == Selector::Final => {
                        self.merge(layer.direction(), both)
                    }
                    _ => both,
                }
            }
        }
    }

    /// Joins the directions, which lie side by side.
    fn merge(&mut self, direction: Direction, both: ValueId) -> ValueId {
        let Direction::Both(merge @ (Merge::Sum | Merge::Product | Merge::Mean)) = direction else {
            return both;
        };
        let width = self.width(both) / 2;
        self.pointwise(width, self.timeline(both), |it| {
            let [a, b] =
                [0, width].map(|column| it.push(ExpressionTerm::Value(both, Spread::From(column))));
            let joined = it.apply(if merge == Merge::Product { Multiply } else { Add }, a, b);
            if merge == Merge::Mean { it.with_number(Multiply, joined, 0.5) } else { joined }
        })
    }

    pub fn linear(&mut self, x: ValueId, linear: Linear, activation: Activation) -> ValueId {
        self.program.linears.push(linear);
        let kind = OpKind::Linear(self.program.linears.len() - 1, Activation::Linear);
        let sums = self.op(kind, &[x], linear.outputs, self.timeline(x));
        self.activate(sums, activation)
    }

    pub fn activate(&mut self, x: ValueId, activation: Activation) -> ValueId {
        match activation {
            Activation::Linear => x,
            _ if activation.is_pointwise() => {
                self.map(x, |it, x| it.push(ExpressionTerm::Activate(activation, x)))
            }
            _ => {
                let kind = OpKind::Vector(VectorFunction::Softmax(activation));
                self.op(kind, &[x], self.width(x), self.timeline(x))
            }
        }
    }

    fn reduce(&mut self, x: ValueId, reduction: Reduction) -> ValueId {
        let count = if reduction == Reduction::Last { 1 } else { 2 };
        let outputs = Vec::from_iter((0..count).map(|_| self.value(self.width(x), ONCE)));
        let result = outputs[0];
        self.push(OpKind::Reduce(reduction), vec![x], outputs, Region::Steps);
        result
    }

    /// One feature that is 1 at every valid step.
    pub fn ones(&mut self, timeline: TimelineId) -> ValueId {
        self.pointwise(1, timeline, |it| it.push(ExpressionTerm::Number(1.0)))
    }

    /// `total / count`, which is zero where both are.
    pub fn mean(&mut self, total: ValueId, count: ValueId) -> ValueId {
        let divisor = self.combine(Maximum, count, ExpressionTerm::Number(1.0));
        self.arithmetic(Divide, [total, divisor], self.timeline(total))
    }

    fn arithmetic(
        &mut self,
        how: Arithmetic,
        values: [ValueId; 2],
        timeline: TimelineId,
    ) -> ValueId {
        self.pointwise_of(values, timeline, |terms| ExpressionTerm::Arithmetic(how, terms))
    }

    /// One term of these values, each repeated to the widest.
    fn pointwise_of<const N: usize>(
        &mut self,
        values: [ValueId; N],
        timeline: TimelineId,
        term: impl FnOnce([usize; N]) -> ExpressionTerm,
    ) -> ValueId {
        let width = values.iter().map(|&value| self.width(value)).fold(1, usize::max);
        let loads = values
            .map(|value| ExpressionTerm::Value(value, Spread::fitting(self.width(value), width)));
        self.pointwise(width, timeline, |it| {
            let loads = loads.map(|load| it.push(load));
            it.push(term(loads))
        })
    }

    /// Arithmetic on a value and a term that reads no other.
    pub fn combine(&mut self, how: Arithmetic, x: ValueId, term: ExpressionTerm) -> ValueId {
        self.map(x, |it, x| {
            let other = it.push(term);
            it.apply(how, x, other)
        })
    }

    /// The term for one of this layer's arrays, if it has it, in an expression of this width.
    pub fn parameter(&mut self, role: Role, width: usize) -> Option<ExpressionTerm> {
        let range = self.program.model.range(self.layer, 0, role)?;
        let source = VectorSource::Parameters { offset: range.start, stride: 1 };
        Some(self.vector(range.len(), source, width))
    }
}

fn is_held(model: &Model, layer: usize) -> bool {
    let mut readers = model.layers().iter().zip(model.sources());
    readers.any(|(reader, sources)| {
        matches!(reader, Layer::Operation(Operation::Hold)) && *sources == [Value::Layer(layer)]
    })
}

fn whole_array(model: &Model, entry: usize, array: usize) -> StatePart {
    StatePart { entry, array, columns: 0..model.states()[entry].widths[array] }
}
