//! A graph as an importer first writes it, and the passes that make a model of it.
//!
//! A draft computes as its framework does, on every step of every sequence. Only a layer that
//! obeys a mask is put between a `Mask` and an `Unmask` or a `Hold`.

mod masks;
mod states;

use std::collections::HashSet;

use ndarray::array;

use super::unique;
use crate::model::{Declared, Node};
use crate::{
    Activation, Constant, Error, Layer, Model, Operation, PadMode, Padding, PortAxis, Result,
    Value, Window, limits,
};

/// Before those that no output needs are dropped.
const MOST_NODES: usize = 32 * limits::LAYERS;

/// What says which steps of an input count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct MaskSource {
    pub input: usize,
    pub kind: MaskKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum MaskKind {
    Padding(Padding),
    /// The input of this index holds the lengths.
    Lengths(usize),
}

#[derive(Clone)]
pub(super) enum Drafted {
    Layer(Layer),
    Mask(MaskSource),
    /// A value that a later node may absorb. If an output needs it, this is the refusal.
    Pending(String),
}

pub(super) struct DraftOutput {
    pub name: String,
    pub value: Value,
    pub layout: Option<Vec<PortAxis>>,
    /// Whether it only hands back a recurrent layer's state.
    pub is_state: bool,
}

#[derive(Default)]
pub(super) struct Draft {
    pub inputs: Vec<Declared>,
    pub nodes: Vec<Node<Drafted>>,
    pub outputs: Vec<DraftOutput>,
}

impl<L: Into<Layer>> From<L> for Drafted {
    fn from(layer: L) -> Self {
        Self::Layer(layer.into())
    }
}

impl Draft {
    pub fn push(&mut self, name: &str, layer: impl Into<Drafted>, from: &[Value]) -> Result<Value> {
        limits::check("the number of layers", MOST_NODES, self.nodes.len() + 1)?;
        self.nodes.push(Node::new(name, layer.into(), from.into()));
        Ok(Value::Layer(self.nodes.len() - 1))
    }

    /// One feature at each step of `like`, which is 1 where the step is valid and otherwise 0.
    pub fn valid_steps(&mut self, mask: MaskSource, like: Value) -> Result<Value> {
        let one = self.push("@one", Constant { values: array![1.0], trainable: false }, &[])?;
        let masked = self.push("@mask", Drafted::Mask(mask), &[like])?;
        let ones = self.push("@repeat", Operation::RepeatLike, &[one, masked])?;
        self.push("@unmask", Operation::Unmask, &[ones])
    }

    /// The layer that gives a value, and what it reads.
    pub fn layer(&self, value: Value) -> Option<(&Layer, &[Value])> {
        let Value::Layer(index) = value else { return None };
        match &self.nodes[index] {
            Node { layer: Drafted::Layer(layer), sources, .. } => Some((layer, sources)),
            _ => None,
        }
    }

    /// Makes zero steps that were added to a value a convolution's own padding, so that a causal
    /// pair can stream.
    pub fn absorb_zeros(&self, value: Value, window: Window) -> (Value, Window) {
        match self.layer(value) {
            Some((&Layer::Operation(Operation::Pad(PadMode::Zeros, [before, after])), sources)) => {
                (sources[0], window.padding(window.padding[0] + before, window.padding[1] + after))
            }
            _ => (value, window),
        }
    }

    /// Changes what every node and output reads.
    pub fn redirect(&mut self, to: impl Fn(Value) -> Value) {
        let sources = self.nodes.iter_mut().flat_map(|node| &mut node.sources);
        let outputs = self.outputs.iter_mut().map(|output| &mut output.value);
        sources.chain(outputs).for_each(|value| *value = to(*value));
    }

    /// Keeps the nodes that an output depends on. They stay in order, except that each comes after
    /// those that it reads.
    pub fn prune(&mut self) {
        let index =
            |value: &Value| if let Value::Layer(index) = *value { Some(index) } else { None };
        let mut is_needed = vec![false; self.nodes.len()];
        let mut pending = Vec::from_iter(self.outputs.iter().filter_map(|it| index(&it.value)));
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut is_needed[node], true) {
                pending.extend(self.nodes[node].sources.iter().filter_map(index));
            }
        }
        let mut old = Vec::from_iter(std::mem::take(&mut self.nodes).into_iter().map(Some));
        let mut places = vec![0; old.len()];
        pending.extend((0..old.len()).rev().filter(|&node| is_needed[node]));
        while let Some(node) = pending.pop() {
            let Some(own) = &old[node] else { continue };
            match own.sources.iter().filter_map(index).find(|&source| old[source].is_some()) {
                Some(source) => pending.extend([node, source]),
                None => {
                    places[node] = self.nodes.len();
                    self.nodes.extend(old[node].take());
                }
            }
        }
        self.redirect(|value| index(&value).map_or(value, |node| Value::Layer(places[node])));
    }

    /// `is_reversed` says that the outputs' steps come last to first.
    pub fn finish(mut self, is_reversed: bool) -> Result<Model> {
        self.prune();
        if let ([], Some(output)) = (&self.nodes[..], self.outputs.first()) {
            self.outputs[0].value = self.push("@identity", Activation::Linear, &[output.value])?;
        }
        let masks = self.declare_masks()?;
        let masks = self.drop_unread_inputs(masks)?;
        let layer = |layer: Drafted| match layer {
            Drafted::Layer(layer) => Ok(layer),
            Drafted::Mask(_) => Ok(Operation::Mask.into()),
            Drafted::Pending(reason) => Err(Error::Unsupported(reason)),
        };
        let nodes = self.nodes.into_iter().map(|node| node.try_map(layer));
        let mut nodes = nodes.collect::<Result<Vec<_>>>()?;
        let (mut outputs, layouts): (Vec<_>, Vec<_>) =
            self.outputs.into_iter().map(|it| ((it.name, it.value), it.layout)).unzip();
        let assemble = || {
            if !masks.is_empty() {
                nodes = masks::settle(&mut self.inputs, nodes, &mut outputs, &masks)?;
            }
            // The nodes of one stack of cells share its name.
            let mut taken = HashSet::new();
            let others = nodes.iter_mut().filter(|node| node.layer.as_recurrent().is_none());
            others.for_each(|node| node.name = unique(&node.name, &mut taken));
            let model =
                Model::assemble(self.inputs, nodes, outputs)?.with_output_layouts(layouts)?;
            if is_reversed { model.with_reversed_output() } else { Ok(model) }
        };
        // Each such error names a layer that is valid in its framework and has no counterpart here.
        assemble().map_err(|error| match error {
            Error::Invalid(reason) => Error::Unsupported(reason),
            other => other,
        })
    }

    /// Gives the masks with their inputs renumbered.
    fn drop_unread_inputs(&mut self, masks: Vec<(usize, usize)>) -> Result<Vec<(usize, usize)>> {
        let sources = self.nodes.iter().flat_map(|node| &node.sources);
        let read =
            HashSet::<&Value>::from_iter(sources.chain(self.outputs.iter().map(|it| &it.value)));
        let mut kept =
            Vec::from_iter((0..self.inputs.len()).filter(|&it| read.contains(&Value::Input(it))));
        // Constant outputs still need a batch size.
        let sets_rows = self.inputs.iter().position(|input| input.features.is_some());
        kept.extend(sets_rows.filter(|_| kept.is_empty()));
        let renumber = |(node, input): (usize, usize)| match kept.binary_search(&input) {
            Ok(input) => Ok((node, input)),
            Err(_) => Err(masks::foreign(&self.inputs[input].name)),
        };
        let masks = masks.into_iter().map(renumber).collect::<Result<_>>()?;
        self.inputs = Vec::from_iter(kept.iter().map(|&input| self.inputs[input].clone()));
        self.redirect(|value| match value {
            Value::Input(old) => Value::Input(kept.partition_point(|&input| input < old)),
            layer => layer,
        });
        Ok(masks)
    }
}
