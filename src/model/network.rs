//! A checked graph of layers.

use std::sync::Arc;

use super::parameters::ParameterPlace;
use super::port::check_ports;
use super::stripped::LayerList;
use super::time::{ONCE, Timeline, TimelineId};
use super::trainable::{self, TrainingOptions};
use super::wiring::{Node, Types, ValueType};
use super::{
    Activation, Builder, Declared, Layer, Operation, Padding, Port, PortAxis, Precision, Recurrent,
    Selector, StateEntry, Value, limits,
};
use crate::{Error, Result};

/// A checked graph of named layers. Clones share the weights, and `Display` prints a summary.
///
/// [`new`](Self::new) and [`builder`](Self::builder) make a chain, and a [`Graph`](super::Graph)
/// makes any other.
///
/// ```
/// use wgpu_rnn::ndarray::array;
/// use wgpu_rnn::{Cell, Model, Rule};
///
/// let cell = Cell::new(Rule::ELMAN, array![[0.5, -1.0]], array![[0.9]]).with_bias(array![0.1]);
/// let model = Model::new([cell.into()])?;
/// assert_eq!((model.inputs(), model.outputs(), model.parameter_count()), (2, 1, 4));
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(super) layers: LayerList,
    pub(super) structure: Arc<Structure>,
}

/// All of a model but its weights.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Structure {
    names: Vec<String>,
    sources: Vec<Vec<Value>>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    types: Types,
    widths: Vec<usize>,
    pub parameters: Vec<ParameterPlace>,
    pub training: Vec<TrainingOptions>,
    pub states: Vec<StateEntry>,
    pub precision: Precision,
    reversed_output: bool,
    /// The layers whose activation is left out, because a loss applies it.
    logits: Vec<usize>,
}

impl Model {
    /// Chains the layers, and names each by its kind and position: `lstm_0`, `dense_1`.
    pub fn new(layers: impl IntoIterator<Item = Layer>) -> Result<Self> {
        let name = |(index, layer): (usize, Layer)| (format!("{}_{index}", layer.kind()), layer);
        Self::named(layers.into_iter().enumerate().map(name))
    }

    /// Chains the layers under the given names. Consecutive recurrent layers may share a name, as
    /// those of one PyTorch stack do.
    pub fn named(layers: impl IntoIterator<Item = (String, Layer)>) -> Result<Self> {
        let node = |(index, (name, layer))| Node::new(name, layer, vec![Self::before(index)]);
        Self::chain(layers.into_iter().enumerate().map(node).collect())
    }

    /// Takes nodes that each read the one before.
    pub(crate) fn chain(nodes: Vec<Node>) -> Result<Self> {
        let changes_width = |layer: &Layer| {
            use Operation::{Features, Flatten, SumFeatures, Unflatten};
            matches!(
                layer,
                Layer::Operation(Features { .. } | SumFeatures | Flatten(_) | Unflatten(_))
            )
        };
        let mut leading = nodes.iter().map(|node| &node.layer).take_while(|it| !changes_width(it));
        let Some(features) = leading.find_map(Layer::inputs) else {
            let reason = "a model needs a layer with weights, to fix the width of its input";
            return Err(Error::Invalid(reason.into()));
        };
        let takes_tokens = matches!(nodes[0].layer, Layer::Embedding(_));
        let input = Declared::sequence(Some(features).filter(|_| !takes_tokens));
        let output = (Self::OUTPUT.into(), Self::before(nodes.len()));
        Self::assemble(vec![input], nodes, vec![output])
    }

    /// Starts a chain with seeded random weights that takes this many features at each step.
    pub fn builder(inputs: usize) -> Builder {
        Builder::new(Some(inputs))
    }

    /// Starts a chain with seeded random weights whose first layer is an embedding.
    pub fn token_builder(vocabulary: usize, features: usize) -> Builder {
        Builder::new(None).embedding(vocabulary, features)
    }

    /// The name of a chain's output.
    pub(crate) const OUTPUT: &str = "output";

    /// What the layer at this index of a chain reads.
    pub(crate) fn before(index: usize) -> Value {
        index.checked_sub(1).map_or(Value::Input(0), Value::Layer)
    }

    pub(crate) fn assemble(
        inputs: Vec<Declared>,
        nodes: Vec<Node>,
        outputs: Vec<(String, Value)>,
    ) -> Result<Self> {
        limits::check("the number of layers", limits::LAYERS, nodes.len())?;
        check_ports("input", inputs.iter().map(|input| &*input.name))?;
        inputs.iter().try_for_each(Declared::check)?;
        let types = Types::infer(&inputs, &nodes)?;
        let port = |(index, input): (usize, Declared)| {
            let value = Value::Input(index);
            let tables = nodes.iter().filter_map(|node| match &node.layer {
                Layer::Embedding(layer) if node.sources == [value] => Some(layer.table.nrows()),
                _ => None,
            });
            let Declared { name, features, has_time, padding, reads_padding, layout, lengths } =
                input;
            let vocabulary = tables.min();
            if features.is_none() && vocabulary.is_none() {
                return Err(Error::Invalid(format!("no embedding reads the tokens {name:?}")));
            }
            let port = Port::new(name, value, (features.unwrap_or(1), has_time), vocabulary);
            Port { padding, reads_padding, lengths, ..port }.with_layout(layout, true)
        };
        let inputs = inputs.into_iter().enumerate().map(port).collect::<Result<Vec<_>>>()?;

        let mut parameters = ParameterPlace::all(nodes.iter().map(|node| &node.layer))?;
        trainable::settle(&nodes, &mut parameters)?;
        let training = nodes.iter().map(|node| node.training.options).collect();
        let (names, sources, mut layers): (_, _, Vec<_>) =
            nodes.into_iter().map(|node| (node.name, node.sources, node.layer)).collect();
        layers.iter_mut().for_each(Layer::make_row_major);
        let widths = types.values[..1].iter().chain(&types.values[inputs.len()..]);
        let widths = Vec::from_iter(widths.map(|value| value.width));
        let structure = Structure {
            parameters,
            training,
            states: Vec::new(),
            outputs: Vec::new(),
            names,
            sources,
            inputs,
            types,
            widths,
            precision: Precision::F32,
            reversed_output: false,
            logits: Vec::new(),
        };
        let model = Self { layers: LayerList::new(layers.into()), structure: Arc::new(structure) };
        let states = StateEntry::all(&model);
        model.edit(|structure| structure.states = states).with_outputs(outputs)
    }

    pub(super) fn edit(mut self, change: impl FnOnce(&mut Structure)) -> Self {
        change(Arc::make_mut(&mut self.structure));
        self
    }

    /// The same layers with other outputs, such as the values of inner layers. A layer that no
    /// output needs is not run, unless it has a state.
    pub fn with_outputs<S: Into<String>>(
        self,
        outputs: impl IntoIterator<Item = (S, Value)>,
    ) -> Result<Self> {
        let port = |(name, value): (S, Value)| {
            let (name, types) = (name.into(), &self.structure.types);
            let is_tokens = |input: &Port| input.value == value && input.vocabulary.is_some();
            match types.of(value).filter(|_| !self.input_ports().iter().any(is_tokens)) {
                Some(found) => {
                    Ok(Port::new(name, value, (found.width, types.has_steps(found)), None))
                }
                None => {
                    Err(Error::Invalid(format!("output {name:?} is no float value of the graph")))
                }
            }
        };
        let outputs = outputs.into_iter().map(port).collect::<Result<Vec<_>>>()?;
        check_ports("output", outputs.iter().map(|output| &*output.name))?;
        Ok(self.edit(|structure| structure.outputs = outputs))
    }

    /// Makes the model mask the steps of its first input that hold `padding`, on top of any
    /// lengths or mask.
    pub fn with_padding(self, padding: Padding) -> Result<Self> {
        Declared { padding: Some(padding), ..self.input_ports()[0].declared() }.check()?;
        Ok(self.edit(|structure| structure.inputs[0].padding = Some(padding)))
    }

    /// Makes the model give its steps last to first, masked ones included, as Keras'
    /// `go_backwards` does.
    pub fn with_reversed_output(self) -> Result<Self> {
        if !self.output_ports().iter().any(|output| output.has_time) {
            return Err(Error::Invalid("a model with a selector has no steps to reverse".into()));
        }
        Ok(self.with_steps_reversed(true))
    }

    /// Takes a layout for each output; `None` for the batch-first one.
    pub(crate) fn with_output_layouts(
        self,
        layouts: impl IntoIterator<Item = Option<Vec<PortAxis>>>,
    ) -> Result<Self> {
        let outputs = self.output_ports().iter().cloned().zip(layouts);
        let outputs = outputs.map(|(port, layout)| port.with_layout(layout, false));
        let outputs = outputs.collect::<Result<_>>()?;
        Ok(self.edit(|structure| structure.outputs = outputs))
    }

    pub(crate) fn with_steps_reversed(self, reversed: bool) -> Self {
        self.edit(|structure| structure.reversed_output = reversed)
    }

    /// The model without the activation of this layer.
    pub(crate) fn with_logits(self, layer: usize) -> Self {
        self.edit(|structure| structure.logits.push(layer))
    }

    /// The layers, each after those that it reads. Their arrays are in row-major order.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The name of each layer.
    pub fn names(&self) -> &[String] {
        &self.structure.names
    }

    /// The values that each layer reads.
    pub fn sources(&self) -> &[Vec<Value>] {
        &self.structure.sources
    }

    /// The inputs. That of a chain is named `input`.
    pub fn input_ports(&self) -> &[Port] {
        &self.structure.inputs
    }

    /// The outputs. That of a chain is named `output`.
    pub fn output_ports(&self) -> &[Port] {
        &self.structure.outputs
    }

    /// The recurrent layers, in order.
    pub fn recurrent_layers(&self) -> impl Iterator<Item = &Recurrent> {
        self.layers.iter().filter_map(Layer::as_recurrent)
    }

    /// The features of each step of the first input; 1 if it is tokens.
    pub fn inputs(&self) -> usize {
        self.input_ports()[0].features
    }

    /// The features of each step of the first output.
    pub fn outputs(&self) -> usize {
        self.output_ports()[0].features
    }

    /// The features of the first input, and then those that each layer gives.
    pub fn widths(&self) -> &[usize] {
        &self.structure.widths
    }

    /// The rows of the embedding table, if the first input is tokens.
    pub fn vocabulary(&self) -> Option<usize> {
        self.input_ports()[0].vocabulary
    }

    /// The first selector, and its index among the layers.
    pub fn selector(&self) -> Option<(usize, Selector)> {
        self.outlines().iter().enumerate().find_map(|(index, layer)| match layer {
            Layer::Select(selector) => Some((index, *selector)),
            _ => None,
        })
    }

    /// The value that masks a step of the first input, if there is one.
    pub fn padding(&self) -> Option<Padding> {
        self.input_ports()[0].padding
    }

    /// Whether the outputs' steps come last to first.
    pub fn has_reversed_output(&self) -> bool {
        self.structure.reversed_output
    }

    /// Whether it has one input and one output, and each layer reads the one before it alone.
    pub fn is_chain(&self) -> bool {
        let follows = |(index, sources): (usize, &Vec<Value>)| *sources == [Self::before(index)];
        matches!(self.input_ports(), [input] if input.has_time)
            && matches!(self.output_ports(), [last] if last.value == Self::before(self.names().len()))
            && self.sources().iter().enumerate().all(follows)
    }

    /// The activation that a layer applies, which has this one among its settings.
    pub(crate) fn activation(&self, layer: usize, own: Activation) -> Activation {
        if self.structure.logits.contains(&layer) { Activation::Linear } else { own }
    }

    pub(crate) fn type_of(&self, value: Value) -> ValueType {
        self.structure.types.of(value).expect("the graph was checked")
    }

    pub(crate) fn timeline_of(&self, port: &Port) -> TimelineId {
        self.type_of(port.value).timeline
    }

    /// The timeline that has a port's mask, even if the port has values at the masked steps.
    pub(crate) fn masked_timeline_of(&self, port: &Port) -> TimelineId {
        let own = self.timeline_of(port);
        if let Timeline::Padded(masked) = self.timelines()[own] { masked } else { own }
    }

    /// Each comes after the one that it derives from.
    pub(crate) fn timelines(&self) -> &[Timeline] {
        &self.structure.types.timelines
    }

    /// That of the first input with a time axis. A call's size counts its steps.
    pub(crate) fn main_timeline(&self) -> TimelineId {
        self.timelines().iter().position(|it| matches!(it, Timeline::Input(_))).unwrap_or(ONCE)
    }

    /// Writes the steps of each timeline, given those of each input.
    pub(crate) fn count_steps(&self, of_input: impl Fn(usize) -> usize, steps: &mut Vec<usize>) {
        steps.clear();
        for timeline in self.timelines() {
            steps.push(match *timeline {
                Timeline::Once | Timeline::Summary(_) => 1,
                Timeline::Input(input) => of_input(input),
                Timeline::Derived(parent, length) => length.of(steps[parent]),
                Timeline::Padded(masked) => steps[masked],
                Timeline::Fixed(count) => count,
            });
        }
    }

    /// The steps of each timeline when every input has this many.
    pub(crate) fn steps_for(&self, input_steps: usize) -> Vec<usize> {
        let mut steps = Vec::new();
        self.count_steps(|_| input_steps, &mut steps);
        steps
    }

    /// Checks the steps of each timeline against what the layers need.
    #[inline]
    pub(crate) fn check_steps(&self, steps: &[usize]) -> Result<()> {
        // Every layer that needs a length makes a timeline of its own.
        if steps.len() <= 2 {
            return Ok(());
        }
        for (index, layer) in self.outlines().iter().enumerate() {
            let has_steps = |it: &&Value| self.timelines()[self.type_of(**it).timeline].has_steps();
            let Some(&source) = self.sources()[index].first().filter(has_steps) else { continue };
            let (name, read) = (&self.names()[index], steps[self.type_of(source).timeline]);
            let own = self.type_of(Value::Layer(index)).timeline;
            let enough = match *layer {
                Layer::Operation(Operation::Flatten(expected)) => {
                    let what = format_args!("the steps that `{name}` flattens");
                    Error::check_shape(what, &[expected], &[read]).map(|()| true)?
                }
                Layer::Select(Selector::Step(at)) => {
                    (-(read as isize)..read as isize).contains(&at)
                }
                _ => !matches!(self.timelines()[own], Timeline::Derived(..)) || steps[own] > 0,
            };
            if read > 0 && !enough {
                return Err(Error::Invalid(format!("layer `{name}` needs more than {read} steps")));
            }
        }
        Ok(())
    }
}
