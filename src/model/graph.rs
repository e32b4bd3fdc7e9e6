//! Builds a model with branches, and with named inputs and outputs.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::outline::LayerOutline;
use super::signature::check_features;
use super::wiring::Node;
use super::{
    Arithmetic, Builder, Declared, Layer, LayerTraining, Model, Operation, Padding, Selector,
    Value, limits,
};
use crate::{Error, Result};

/// Describes a model as a graph, then checks it and draws its weights from a seed.
///
/// Each method adds layers and gives the [`Value`] that they compute, for later layers to read. A
/// mistake is reported by [`build`](Self::build).
///
/// ```
/// use wgpu_rnn::{Activation, Graph};
///
/// let mut graph = Graph::new();
/// let x = graph.sequence("observation", 8);
/// let embedded = graph.chain(x, |x| x.dense(32, Activation::Relu));
/// let memory = graph.chain(embedded, |x| x.lstm(32).layer_norm());
/// let core = graph.add(embedded, memory);
/// let policy = graph.chain(core, |x| x.dense(4, Activation::Softmax));
/// let value = graph.chain(core, |x| x.dense(1, Activation::Linear));
/// graph.output("policy", policy);
/// graph.output("value", value);
/// assert_eq!(graph.build(7)?.output_ports().len(), 2);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Graph {
    inputs: Vec<Declared>,
    /// An empty name stands for the layer's kind and position.
    nodes: Vec<Node<LayerOutline>>,
    outputs: Vec<(String, Value)>,
    mistake: Option<String>,
}

impl Graph {
    /// A graph with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input `[batch, time, features]`. Sequences that a layer joins step by step must
    /// have the same steps, and share their masks; others may differ.
    pub fn sequence(&mut self, name: &str, features: usize) -> Value {
        self.input(name, Some(features), true)
    }

    /// Adds an input of tokens `[batch, time]`, for an embedding to read.
    pub fn tokens(&mut self, name: &str) -> Value {
        self.input(name, None, true)
    }

    /// Adds an input `[batch, features]`.
    pub fn vectors(&mut self, name: &str, features: usize) -> Value {
        self.input(name, Some(features), false)
    }

    /// Adds an input of one token for each row, `[batch]`.
    pub fn ids(&mut self, name: &str) -> Value {
        self.input(name, None, false)
    }

    /// Masks the steps of an input that hold `padding`.
    pub fn pad(&mut self, input: Value, padding: Padding) {
        match input.index(self.inputs.len(), 0) {
            Some(index) => self.inputs[index].padding = Some(padding),
            None => self.note("only an input can have padding"),
        }
    }

    /// Lets the layers read an input's masked steps too, as if it came from
    /// [`Operation::Unmask`]. Its mask then counts only after an [`Operation::Mask`].
    pub fn read_padding(&mut self, input: Value) {
        match input.index(self.inputs.len(), 0) {
            Some(index) => self.inputs[index].reads_padding = true,
            None => self.note("only an input can have padding"),
        }
    }

    /// Adds the layers that `layers` puts on a [`Builder`]. They read the first of `sources`; any
    /// others are the initial states of the recurrent layers in turn, `h` and then an LSTM's `c`.
    pub fn chain(
        &mut self,
        sources: impl AsRef<[Value]>,
        layers: impl FnOnce(Builder) -> Builder,
    ) -> Value {
        let builder = layers(Builder::new(None));
        builder.misplaced.iter().for_each(|mistake| self.note(mistake));
        let node = |layer: LayerOutline| {
            let training = LayerTraining { options: layer.training(), arrays: Vec::new() };
            Node { training, ..Node::new("", layer, Vec::new()) }
        };
        self.extend(sources.as_ref(), builder.layers.into_iter().map(node))
    }

    /// [`chain`](Self::chain) with the layers of a model that is a chain, and their names and
    /// weights. If the model has padding, it goes to the input that it reads.
    pub fn append(&mut self, sources: impl AsRef<[Value]>, model: &Model) -> Value {
        let sources = sources.as_ref();
        if !model.is_chain() {
            self.note("only a model that is a chain can be appended");
        }
        if let Some((&input, padding)) = sources.first().zip(model.padding()) {
            self.pad(input, padding);
        }
        if let Some(&input) = sources.first().filter(|_| model.input_ports()[0].reads_padding) {
            self.read_padding(input);
        }
        // The model's ties stay apart from those of any other.
        let first_tie = (self.nodes.len() as u64) << 32;
        let node = |(index, layer): (usize, &Layer)| {
            let (name, mut training) = (model.names()[index].clone(), model.training_of(index));
            training.arrays.iter_mut().flat_map(|it| &mut it.tie).for_each(|tie| *tie += first_tie);
            Node { training, ..Node::new(name, LayerOutline::Given(layer.clone()), Vec::new()) }
        };
        let value = self.extend(sources, model.layers().iter().enumerate().map(node));
        if model.has_reversed_output() { self.apply(Operation::Reverse, value) } else { value }
    }

    /// Adds one layer, which reads these values.
    pub fn apply(&mut self, layer: impl Into<Layer>, sources: impl AsRef<[Value]>) -> Value {
        self.push(Node::new("", LayerOutline::Given(layer.into()), sources.as_ref().to_vec()))
    }

    /// `a + b`; see [`Arithmetic`].
    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.apply(Arithmetic::Add, [a, b])
    }

    /// `a·b`, feature by feature; see [`Arithmetic`].
    pub fn multiply(&mut self, a: Value, b: Value) -> Value {
        self.apply(Arithmetic::Multiply, [a, b])
    }

    /// The features of these values, side by side.
    pub fn concat(&mut self, values: impl AsRef<[Value]>) -> Value {
        self.apply(Operation::Concat, values)
    }

    /// Some of a value's features.
    pub fn features(&mut self, value: Value, range: std::ops::Range<usize>) -> Value {
        self.apply(Operation::Features { start: range.start, end: range.end }, value)
    }

    /// Names the layer that gives this value. Its tensors are saved under that name.
    pub fn name(&mut self, value: Value, name: &str) {
        match value.index(0, self.nodes.len()) {
            Some(index) => self.nodes[index].name = name.into(),
            None => self.note("only a layer of this graph can be named"),
        }
    }

    /// Makes a value one of the outputs.
    pub fn output(&mut self, name: &str, value: Value) {
        self.outputs.push((name.into(), value));
    }

    /// Checks the graph, and draws the weights of the layers that have none yet. A seed gives the
    /// same weights on every platform.
    pub fn build(self, seed: u64) -> Result<Model> {
        let inputs = self.check_sizes()?;
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let draw = |(index, (node, inputs)): (usize, (Node<LayerOutline>, usize))| {
            let mut node = node.try_map(|layer| layer.draw(inputs, &mut random))?;
            if node.name.is_empty() {
                node.name = format!("{}_{index}", node.layer.kind());
            }
            Ok(node)
        };
        let nodes = self.nodes.into_iter().zip(inputs).enumerate().map(draw);
        Model::assemble(self.inputs, nodes.collect::<Result<_>>()?, self.outputs)
    }

    /// Refuses what is too large before any of it is drawn. Gives the width that each layer reads.
    fn check_sizes(&self) -> Result<Vec<usize>> {
        if let Some(mistake) = &self.mistake {
            return Err(Error::Invalid(mistake.clone()));
        }
        limits::check("the number of layers", limits::LAYERS, self.nodes.len())?;
        if self.nodes.is_empty() {
            return Err(Error::Invalid("a model needs a layer".into()));
        }
        self.inputs.iter().try_for_each(Declared::check)?;
        let mut widths = Vec::from_iter(self.inputs.iter().map(|it| it.features.unwrap_or(1)));
        let (mut read, mut weights) = (Vec::new(), 0u64);
        for (index, node) in self.nodes.iter().enumerate() {
            let name = match &node.layer {
                _ if !node.name.is_empty() => node.name.clone(),
                LayerOutline::Given(layer) => format!("{}_{index}", layer.kind()),
                _ => index.to_string(),
            };
            let width = |source: &Value| {
                let place = source.index(self.inputs.len(), index).ok_or_else(|| {
                    Error::Invalid(format!("layer `{name}` reads a value of another graph"))
                })?;
                Ok(match (&node.layer, *source) {
                    (LayerOutline::Given(Layer::Select(Selector::FinalCell)), Value::Layer(at)) => {
                        self.nodes[at].layer.states().map_or(widths[place], |(_, cell)| cell)
                    }
                    _ => widths[place],
                })
            };
            let sources = node.sources.iter().map(width).collect::<Result<Vec<_>>>()?;
            let (outputs, drawn) = node.layer.size(&name, &sources)?;
            check_features(&name, outputs)?;
            widths.push(outputs);
            read.push(sources.first().copied().unwrap_or_default());
            weights = weights.saturating_add(drawn);
        }
        Error::check_limit("the number of weights", limits::PARAMETERS as u64, weights)?;
        Ok(read)
    }

    fn input(&mut self, name: &str, features: Option<usize>, has_time: bool) -> Value {
        self.declare(Declared { name: name.into(), features, has_time, ..Declared::default() })
    }

    pub(super) fn declare(&mut self, input: Declared) -> Value {
        self.inputs.push(input);
        Value::Input(self.inputs.len() - 1)
    }

    fn extend(
        &mut self,
        sources: &[Value],
        nodes: impl Iterator<Item = Node<LayerOutline>>,
    ) -> Value {
        let mut rest = sources.iter().copied();
        let Some(mut value) = rest.next() else {
            self.note("a chain needs a value to read");
            return Value::Input(0);
        };
        for node in nodes {
            let states = rest.by_ref().take(node.layer.states().map_or(0, |(count, _)| count));
            let sources = [value].into_iter().chain(states).collect();
            value = self.push(Node { sources, ..node });
        }
        if rest.next().is_some() {
            self.note("a chain was given more initial states than its recurrent layers have");
        }
        value
    }

    fn push(&mut self, node: Node<LayerOutline>) -> Value {
        self.nodes.push(node);
        Value::Layer(self.nodes.len() - 1)
    }

    fn note(&mut self, mistake: &str) {
        self.mistake.get_or_insert_with(|| mistake.into());
    }
}
