//! How a model's layers are connected, and what follows from that for each value.

use serde::{Deserialize, Serialize};

use super::signature::{TimeRule, check_features, invalid};
use super::time::{Length, ONCE, Timeline, TimelineId};
use super::{Declared, Layer, LayerTraining, Operation, Selector};
use crate::Result;

/// A vector for each row of a batch, with a time axis or without one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    /// The model's input of this index.
    Input(usize),
    /// What the layer of this index gives.
    Layer(usize),
}

/// A layer in its place.
#[derive(Clone, Debug)]
pub(crate) struct Node<L = Layer> {
    pub name: String,
    pub layer: L,
    pub sources: Vec<Value>,
    pub training: LayerTraining,
}

impl<L> Node<L> {
    /// One that trains as usual.
    pub fn new(name: impl Into<String>, layer: L, sources: Vec<Value>) -> Self {
        Self { name: name.into(), layer, sources, training: LayerTraining::default() }
    }

    /// The same place with another layer in it.
    pub fn try_map<M>(self, change: impl FnOnce(L) -> Result<M>) -> Result<Node<M>> {
        let Self { name, layer, sources, training } = self;
        Ok(Node { name, layer: change(layer)?, sources, training })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ValueType {
    pub width: usize,
    pub timeline: TimelineId,
}

/// The type of every input and then of every layer, and the timelines that those name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Types {
    pub values: Vec<ValueType>,
    pub timelines: Vec<Timeline>,
    inputs: usize,
}

impl AsRef<[Value]> for Value {
    fn as_ref(&self) -> &[Value] {
        std::slice::from_ref(self)
    }
}

impl Value {
    /// Its place in a list of all inputs and then some layers, if it is among them.
    pub(crate) fn index(self, inputs: usize, layers: usize) -> Option<usize> {
        match self {
            Self::Input(index) => (index < inputs).then_some(index),
            Self::Layer(index) => (index < layers).then(|| inputs + index),
        }
    }
}

impl Types {
    /// Checks every layer. Inputs that a layer joins step by step get one timeline.
    pub fn infer(inputs: &[Declared], nodes: &[Node]) -> Result<Self> {
        let mut leaders = Vec::from_iter(0..inputs.len());
        'again: loop {
            let mut types =
                Self { values: Vec::new(), timelines: vec![Timeline::Once], inputs: inputs.len() };
            for (input, &leader) in inputs.iter().zip(&leaders) {
                let mut timeline =
                    if input.has_time { types.add(Timeline::Input(leader)) } else { ONCE };
                if input.reads_padding {
                    timeline = types.add(Timeline::Padded(timeline));
                }
                types.values.push(ValueType { width: input.features.unwrap_or(1), timeline });
            }
            for (index, node) in nodes.iter().enumerate() {
                let sources = types.sources(inputs, &nodes[..index], node)?;
                let widths = Vec::from_iter(sources.iter().map(|source| source.width));
                let width = node.layer.check(&node.name, &widths)?;
                check_features(&node.name, width)?;
                if let Some([kept, merged]) = types.inputs_to_join(node, &sources)? {
                    leaders.iter_mut().filter(|it| **it == merged).for_each(|it| *it = kept);
                    continue 'again;
                }
                let timeline = types.timeline(node, &sources)?;
                types.values.push(ValueType { width, timeline });
            }
            return Ok(types);
        }
    }

    pub fn of(&self, value: Value) -> Option<ValueType> {
        Some(self.values[value.index(self.inputs, self.values.len() - self.inputs)?])
    }

    pub fn has_steps(&self, value: ValueType) -> bool {
        self.timelines[value.timeline].has_steps()
    }

    fn add(&mut self, timeline: Timeline) -> TimelineId {
        self.timelines.iter().position(|&known| known == timeline).unwrap_or_else(|| {
            self.timelines.push(timeline);
            self.timelines.len() - 1
        })
    }

    fn sources(&self, inputs: &[Declared], before: &[Node], node: &Node) -> Result<Vec<ValueType>> {
        let fault = |reason: &str| Err(invalid(&node.name, reason));
        let source = |&value: &Value| {
            let Some(found) = self.of(value) else {
                return fault("it reads a value that is not in the graph before it");
            };
            let is_tokens = matches!(value, Value::Input(at) if inputs[at].features.is_none());
            let recurrent = match value {
                Value::Layer(index) => before[index].layer.as_recurrent(),
                Value::Input(_) => None,
            };
            match (&node.layer, recurrent) {
                (Layer::Embedding(_), _) if !is_tokens => {
                    fault("an embedding must be the first layer on an input of tokens")
                }
                (Layer::Embedding(_), _) => Ok(found),
                _ if is_tokens => fault("only an embedding reads tokens"),
                (Layer::Select(Selector::Final), None) => {
                    fault("@final must come straight after a recurrent layer; use @last elsewhere")
                }
                (Layer::Operation(Operation::Hold), layer)
                    if layer.is_none_or(|layer| layer.cells.len() > 1) =>
                {
                    fault("it must come straight after a recurrent layer with one direction")
                }
                (Layer::Select(Selector::FinalCell), layer) => {
                    match layer.filter(|layer| layer.cells[0].has_cell_state()) {
                        Some(layer) => {
                            let width = layer.cells.len() * layer.cells[0].cell_width();
                            Ok(ValueType { width, ..found })
                        }
                        None => fault("a final cell state must come straight after an LSTM"),
                    }
                }
                _ => Ok(found),
            }
        };
        node.sources.iter().map(source).collect()
    }

    /// Two inputs that must have the same steps for the layer to join its values.
    fn inputs_to_join(&self, node: &Node, sources: &[ValueType]) -> Result<Option<[usize; 2]>> {
        let mut timelines = sources.iter().filter(|it| self.has_steps(**it)).map(|it| it.timeline);
        let (TimeRule::Joined, Some(mut first)) = (node.layer.time_rule(), timelines.next()) else {
            return Ok(None);
        };
        let Some(mut other) = timelines.find(|&other| other != first) else { return Ok(None) };
        loop {
            match (self.timelines[first], self.timelines[other]) {
                (Timeline::Input(a), Timeline::Input(b)) => return Ok(Some([a.min(b), a.max(b)])),
                (Timeline::Derived(a, ours), Timeline::Derived(b, theirs)) if ours == theirs => {
                    (first, other) = (a, b);
                }
                (Timeline::Padded(a), Timeline::Padded(b)) => (first, other) = (a, b),
                (Timeline::Padded(_), Timeline::Input(_))
                | (Timeline::Input(_), Timeline::Padded(_)) => {
                    return Err(invalid(
                        &node.name,
                        "it joins a masked sequence and an unmasked one",
                    ));
                }
                _ => {
                    let reason = "it joins sequences whose lengths differ; pad its windows so that \
                                  they keep the length, or slice the longer one";
                    return Err(invalid(&node.name, reason));
                }
            }
        }
    }

    fn timeline(&mut self, node: &Node, sources: &[ValueType]) -> Result<TimelineId> {
        let rule = node.layer.time_rule();
        for (index, &source) in sources.iter().enumerate() {
            let needs_steps = match rule {
                TimeRule::Joined => continue,
                TimeRule::Fixed(_) | TimeRule::OfSecond => index == 1,
                _ => index == 0,
            };
            if needs_steps != self.has_steps(source) {
                let reason = match needs_steps {
                    true => "it needs a sequence, and reads a value with no time axis",
                    false => "it needs a value with no time axis, and reads a sequence",
                };
                return Err(invalid(&node.name, reason));
            }
        }
        let first = sources.first().map_or(ONCE, |source| source.timeline);
        Ok(match rule {
            TimeRule::Joined => match sources.iter().find(|it| self.has_steps(**it)) {
                Some(sequence) => sequence.timeline,
                None if sources.iter().all(|source| source.timeline == first) => first,
                None => ONCE,
            },
            TimeRule::Steps(Length::SAME) => first,
            TimeRule::Steps(length) => {
                let derived = match self.timelines[first] {
                    Timeline::Fixed(steps) if length.of(steps) == 0 => {
                        return Err(invalid(
                            &node.name,
                            format!("it leaves none of {steps} steps"),
                        ));
                    }
                    Timeline::Fixed(steps) => Some(Timeline::Fixed(length.of(steps))),
                    Timeline::Derived(root, earlier) => {
                        earlier.then(length).map(|both| Timeline::Derived(root, both))
                    }
                    _ => None,
                };
                self.add(derived.unwrap_or(Timeline::Derived(first, length)))
            }
            TimeRule::Summary => self.add(Timeline::Summary(first)),
            TimeRule::FinalState => ONCE,
            TimeRule::Fixed(steps) => self.add(Timeline::Fixed(steps)),
            TimeRule::OfSecond => sources[1].timeline,
            TimeRule::Unmask if matches!(self.timelines[first], Timeline::Input(_)) => {
                self.add(Timeline::Padded(first))
            }
            TimeRule::Unmask => {
                let reason = "it needs a sequence that has the steps and the mask of an input";
                return Err(invalid(&node.name, reason));
            }
            TimeRule::Mask => match self.timelines[first] {
                Timeline::Padded(masked) => masked,
                _ => {
                    let reason = "it needs an unmasked sequence that has the steps of an input";
                    return Err(invalid(&node.name, reason));
                }
            },
        })
    }
}
