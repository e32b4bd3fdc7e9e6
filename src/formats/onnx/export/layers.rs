//! The nodes of each layer. A sequence is `[time, batch, features]`, as ONNX Runtime's recurrent
//! nodes need it, so a `[batch, features]` value broadcasts over its steps.

use ndarray::Array1;

use super::nodes::{ABSENT, Edge, NodeWriter};
use super::proto::{data_type, float, integer, text};
use crate::{
    Arithmetic, Direction, Layer, Merge, Model, Norm, NormKind, Operation, PadMode, Port, PortAxis,
    Selector, Value,
};

/// The layers of a model that have been written so far.
pub(super) struct Layers<'a> {
    model: &'a Model,
    nodes: &'a NodeWriter,
    inputs: Vec<Edge>,
    /// `[batch, 1]`, to which a stored vector is expanded.
    rows: Edge,
    /// For each layer its value, and then any final states, with an axis for their directions.
    written: Vec<Vec<Edge>>,
}

impl<'a> Layers<'a> {
    pub fn new(model: &'a Model, nodes: &'a NodeWriter, ports: &[Port]) -> Self {
        let has_batch = |port: &Port| port.layout.contains(&PortAxis::Batch);
        let lead = ports.iter().position(has_batch).unwrap_or(0);
        let mut inputs = Vec::from_iter(ports.iter().map(|port| nodes.read(port)));
        let rows_and = |ones| nodes.size_of_axis(inputs[lead], ports[lead].has_time.into(), ones);
        let [token_rows, rows] = [0, 1].map(rows_and);
        for (x, port) in inputs.iter_mut().zip(ports) {
            if has_batch(&ports[lead]) && !has_batch(port) {
                let rows = if port.vocabulary.is_some() { token_rows } else { rows };
                *x = nodes.apply("Expand", &[*x, rows]);
            }
        }
        Self { model, nodes, inputs, rows, written: vec![Vec::new(); model.layers().len()] }
    }

    /// A value, with zeros past the lengths of its rows.
    pub fn zeroed(&self, value: Value) -> Edge {
        let (nodes, x) = (self.nodes, self.id(value));
        let Some(lengths) = self.lengths(value) else { return x };
        let steps = nodes.pick(nodes.apply("Shape", &[x]), 0, 0);
        let numbers = nodes.apply("Range", &[nodes.index(0), steps, nodes.index(1)]);
        let [numbers, lengths] = [(numbers, [1, 2]), (lengths, [0, 2])]
            .map(|(it, axes)| nodes.apply("Unsqueeze", &[it, nodes.list(&axes)]));
        nodes.apply("Where", &[nodes.apply("Less", &[numbers, lengths]), x, nodes.number(0.0)])
    }

    fn lengths(&self, value: Value) -> Option<Edge> {
        self.model.lengths_of(value).map(|name| self.nodes.named(name))
    }

    /// Each row's valid steps, last to first.
    fn reversed(&self, value: Value) -> Edge {
        let (nodes, x) = (self.nodes, self.id(value));
        let within = |lengths| nodes.apply("ReverseSequence", &[x, lengths]);
        self.lengths(value).map_or_else(|| nodes.reverse(x), within)
    }

    fn id(&self, value: Value) -> Edge {
        match value {
            Value::Input(index) => self.inputs[index],
            Value::Layer(index) => self.written[index][0],
        }
    }

    fn has_time(&self, value: Value) -> bool {
        self.model.timelines()[self.model.type_of(value).timeline].has_steps()
    }

    /// Comes after the layers that it reads.
    pub fn write(&mut self, index: usize) {
        let (nodes, sources) = (self.nodes, &self.model.sources()[index]);
        nodes.enter(&self.model.names()[index]);
        let ids = Vec::from_iter(sources.iter().map(|&source| self.id(source)));
        let (x, width) =
            (ids.first().copied().unwrap_or(ABSENT), self.model.type_of(Value::Layer(index)).width);
        let y = match &self.model.layers()[index] {
            Layer::Recurrent(layer) => {
                let narrow =
                    |it| nodes.with("Cast", &[it], [integer("to", data_type::INT32.into())]);
                let lengths = self.lengths(sources[0]).map_or(ABSENT, narrow);
                let mut outputs = nodes.recurrent(layer, &ids, lengths, self.rows);
                outputs[0] =
                    nodes.merge(layer.direction(), layer.cells()[0].units(), outputs[0], true);
                self.written[index] = outputs;
                return;
            }
            Layer::Embedding(layer) => {
                nodes.apply("Gather", &[nodes.array("table", &layer.table), x])
            }
            Layer::Dense(layer) => {
                let y = nodes.apply("MatMul", &[x, nodes.array("weights", &layer.weights.t())]);
                nodes.activate(layer.activation, nodes.each("Add", y, "bias", &layer.bias))
            }
            Layer::Convolution(layer) => nodes.convolution(layer, x),
            Layer::Norm(layer) => nodes.norm(layer, width, x),
            Layer::Rescale(layer) => {
                let scaled = nodes.each("Mul", x, "scale", [&layer.scale]);
                nodes.each("Add", scaled, "shift", [&layer.shift])
            }
            Layer::Prelu(layer) => nodes.each("PRelu", x, "slopes", [&layer.slopes]),
            Layer::Constant(layer) => {
                nodes.apply("Expand", &[nodes.array("values", &layer.values), self.rows])
            }
            Layer::Activation(activation) => nodes.activate(*activation, x),
            Layer::Dropout(_) => x,
            Layer::Select(selector) => self.select(*selector, sources[0]),
            Layer::Operation(operation) => self.operate(*operation, sources, &ids, width),
        };
        self.written[index] = vec![y];
    }

    fn select(&self, selector: Selector, source: Value) -> Edge {
        let (nodes, x) = (self.nodes, self.id(source));
        match selector {
            Selector::Last if self.lengths(source).is_some() => {
                nodes.pick(self.reversed(source), 0, 0)
            }
            Selector::Last => nodes.pick(x, 0, -1),
            Selector::Step(index) => nodes.pick(x, 0, index as i64),
            Selector::Sum => nodes.reduce("ReduceSum", self.zeroed(source), 0, false),
            Selector::Mean => nodes.reduce("ReduceMean", x, 0, false),
            Selector::Max => nodes.reduce("ReduceMax", x, 0, false),
            Selector::Final | Selector::FinalCell => {
                let Value::Layer(index) = source else { unreachable!("the graph was checked") };
                let layer = self.model.layers()[index].as_recurrent().expect("it was checked");
                let (slot, direction) = match (selector, layer.direction()) {
                    (Selector::Final, direction) => (1, direction),
                    (_, Direction::Both(_)) => (2, Direction::Both(Merge::Concat)),
                    (_, direction) => (2, direction),
                };
                nodes.merge(direction, layer.cells()[0].units(), self.written[index][slot], false)
            }
        }
    }

    fn operate(&self, operation: Operation, sources: &[Value], ids: &[Edge], width: usize) -> Edge {
        let (nodes, x) = (self.nodes, ids[0]);
        let repeat_like = |x, steps| nodes.apply("Expand", &[x, nodes.size_of_axis(steps, 0, 2)]);
        match operation {
            Operation::Arithmetic(arithmetic) => nodes.apply(operator(arithmetic), ids),
            Operation::Concat => {
                let sequence = sources.iter().find(|&&source| self.has_time(source));
                let part = |&source: &Value| match sequence {
                    Some(&steps) if !self.has_time(source) => {
                        repeat_like(self.id(source), self.id(steps))
                    }
                    _ => self.id(source),
                };
                nodes.concat(&Vec::from_iter(sources.iter().map(part)), -1)
            }
            Operation::Features { start, end } => nodes.slice(x, -1, [start as i64, end as i64, 1]),
            Operation::SumFeatures => nodes.reduce("ReduceSum", x, -1, true),
            Operation::Pool(pooling, window) => nodes.pool(pooling, window, width, x),
            Operation::Steps { start, end, stride } => {
                let end = end.map_or(i64::MAX, |end| end as i64);
                nodes.slice(x, 0, [start as i64, end, stride as i64])
            }
            Operation::Reverse => self.reversed(sources[0]),
            Operation::Where => {
                let is_chosen = nodes.apply("Greater", &[x, nodes.number(0.0)]);
                nodes.apply("Where", &[is_chosen, ids[1], ids[2]])
            }
            Operation::Pad(mode, [before, after]) => {
                let mode = match mode {
                    PadMode::Zeros => "constant",
                    PadMode::Reflect => "reflect",
                    PadMode::Edge => "edge",
                };
                let pads = nodes.list(&[before as i64, 0, 0, after as i64, 0, 0]);
                nodes.with("Pad", &[x, pads], [text("mode", mode)])
            }
            Operation::Unmask => self.zeroed(sources[0]),
            Operation::Hold | Operation::Mask => x,
            Operation::SoftmaxOverTime => nodes.with("Softmax", &[x], [integer("axis", 0)]),
            Operation::Repeat(steps) => {
                nodes.apply("Expand", &[x, nodes.list(&[steps as i64, 1, 1])])
            }
            Operation::RepeatLike => repeat_like(x, ids[1]),
            Operation::Flatten(_) => nodes.reshape(nodes.transpose(x, &[1, 0, 2]), &[0, width]),
            Operation::Unflatten(steps) => {
                nodes.transpose(nodes.reshape(x, &[0, steps, width]), &[1, 0, 2])
            }
        }
    }
}

fn operator(arithmetic: Arithmetic) -> &'static str {
    match arithmetic {
        Arithmetic::Add => "Add",
        Arithmetic::Subtract => "Sub",
        Arithmetic::Multiply => "Mul",
        Arithmetic::Divide => "Div",
        Arithmetic::Maximum => "Max",
        Arithmetic::Minimum => "Min",
    }
}

impl NodeWriter {
    pub fn reverse(&self, x: Edge) -> Edge {
        self.slice(x, 0, [-1, -i64::MAX, -1])
    }

    /// Applies the operator to `x` and a vector, if there is one.
    fn each<'a>(
        &self,
        operator: &str,
        x: Edge,
        what: &str,
        vector: impl IntoIterator<Item = &'a Array1<f32>>,
    ) -> Edge {
        vector.into_iter().fold(x, |x, vector| self.apply(operator, &[x, self.array(what, vector)]))
    }

    fn norm(&self, layer: &Norm, width: usize, x: Edge) -> Edge {
        if layer.kind == NormKind::Layer {
            let scale = self.array("scale", layer.scale.as_ref().unwrap_or(&Array1::ones(width)));
            let shift = layer.shift.as_ref().map_or(ABSENT, |shift| self.array("shift", shift));
            let epsilon = float("epsilon", layer.epsilon);
            return self.with("LayerNormalization", &[x, scale, shift], [epsilon]);
        }
        let mean = self.reduce("ReduceMean", self.apply("Mul", &[x, x]), -1, true);
        let root = self.apply("Sqrt", &[self.apply("Add", &[mean, self.number(layer.epsilon)])]);
        let scaled = self.each("Mul", self.apply("Div", &[x, root]), "scale", &layer.scale);
        self.each("Add", scaled, "shift", &layer.shift)
    }
}
