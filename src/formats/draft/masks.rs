//! Finds which values need their masked steps. All others are computed at the valid steps alone, so
//! that padding costs nothing there, and an input's may hold anything.

use std::collections::HashMap;

use super::{Draft, Drafted, MaskKind};
use crate::formats::shown;
use crate::model::{Declared, Node, TimeRule, Types};
use crate::{Direction, Error, Layer, Operation, Result, Value};

pub(super) fn foreign(input: &str) -> Error {
    let input = shown(input);
    Error::Unsupported(format!(
        "the mask of `{input}` is used for a sequence that it is no part of"
    ))
}

fn several(input: &str) -> Error {
    Error::Unsupported(format!("the steps of `{}` have two different masks", shown(input)))
}

impl Draft {
    /// Gives each input the padding or the lengths that a node uses. Lists each such node with its
    /// input.
    pub(super) fn declare_masks(&mut self) -> Result<Vec<(usize, usize)>> {
        let (mut masks, mut kinds) = (Vec::new(), HashMap::new());
        for (index, node) in self.nodes.iter().enumerate() {
            let Drafted::Mask(mask) = node.layer else { continue };
            if *kinds.entry(mask.input).or_insert(mask.kind) != mask.kind {
                return Err(several(&self.inputs[mask.input].name));
            }
            match mask.kind {
                MaskKind::Padding(padding) => self.inputs[mask.input].padding = Some(padding),
                MaskKind::Lengths(lengths) => {
                    self.inputs[mask.input].lengths = Some(self.inputs[lengths].name.clone());
                }
            }
            masks.push((index, mask.input));
        }
        Ok(masks)
    }
}

struct Settled {
    nodes: Vec<Node>,
    /// For each value of the draft, what it became.
    values: HashMap<Value, Value>,
    /// The same at its valid steps alone, where that is another value.
    masked: HashMap<Value, Value>,
}

/// `masks` lists the `Mask` nodes, each with the input that has its mask.
pub(super) fn settle(
    inputs: &mut [Declared],
    nodes: Vec<Node>,
    outputs: &mut [(String, Value)],
    masks: &[(usize, usize)],
) -> Result<Vec<Node>> {
    inputs.iter_mut().for_each(|input| input.reads_padding = input.has_time);
    let types = Types::infer(inputs, &nodes)?;
    let timeline = |value| types.of(value).expect("it was inferred").timeline;
    let mut owners = HashMap::new();
    for &(node, input) in masks {
        let own = timeline(Value::Input(input));
        if timeline(nodes[node].sources[0]) != own {
            return Err(foreign(&inputs[input].name));
        }
        let owner = *owners.entry(own).or_insert(input);
        let is_same = |a: &Declared, b: &Declared| a.lengths.is_some() && a.lengths == b.lengths;
        if owner != input && !is_same(&inputs[owner], &inputs[input]) {
            return Err(several(&inputs[input].name));
        }
    }
    let has_lengths = Vec::from_iter(inputs.iter().map(|input| input.lengths.is_some()));
    let has_mask = |value| owners.contains_key(&timeline(value));

    // A forward layer's valid steps do not depend on those past the row's length.
    let is_stepwise = |node: &Node| match node.layer.as_recurrent() {
        Some(layer) => {
            let owner = owners.get(&timeline(node.sources[0]));
            layer.direction() == Direction::Forward && owner.is_some_and(|&it| has_lengths[it])
        }
        None => matches!(node.layer.time_rule(), TimeRule::Joined | TimeRule::OfSecond),
    };

    let mut is_padded = HashMap::<Value, bool>::from_iter(outputs.iter().map(|it| (it.1, true)));
    for (index, node) in nodes.iter().enumerate().rev() {
        let own = Value::Layer(index);
        let reads_all = match node.layer.time_rule() {
            TimeRule::Mask => false,
            TimeRule::Unmask => true,
            _ if is_stepwise(node) => is_padded.get(&own) == Some(&true),
            _ => *is_padded.entry(own).insert_entry(true).get(),
        };
        node.sources.iter().for_each(|&source| *is_padded.entry(source).or_default() |= reads_all);
    }
    // Tokens cannot be masked, so their embeddings are.
    for (index, node) in nodes.iter().enumerate() {
        if matches!(node.layer, Layer::Embedding(_)) && is_padded[&node.sources[0]] {
            is_padded.insert(Value::Layer(index), true);
        }
    }
    let is_padded = |value| has_mask(value) && is_padded.get(&value) == Some(&true);
    for (index, input) in inputs.iter_mut().enumerate() {
        input.reads_padding = is_padded(Value::Input(index));
    }

    let mut settled = Settled { nodes: Vec::new(), values: HashMap::new(), masked: HashMap::new() };
    for (index, mut node) in nodes.into_iter().enumerate() {
        let (own, rule) = (Value::Layer(index), node.layer.time_rule());
        let masks = rule == TimeRule::Mask || (is_stepwise(&node) && !is_padded(own));
        for source in &mut node.sources {
            let value = settled.values.get(source).copied().unwrap_or(*source);
            *source = if masks && is_padded(*source) { settled.mask(value) } else { value };
        }
        let first = node.sources.first().copied();
        let value = match (rule, first) {
            (TimeRule::Mask, Some(source)) => source,
            (TimeRule::Unmask, Some(source)) if !is_padded(own) => source,
            (TimeRule::Unmask, Some(source)) => {
                let value = settled.push(node);
                settled.masked.insert(value, source);
                value
            }
            _ => settled.push(node),
        };
        settled.values.insert(own, value);
    }
    for (_, value) in outputs {
        *value = settled.values.get(value).copied().unwrap_or(*value);
    }
    Ok(settled.nodes)
}

impl Settled {
    fn push(&mut self, node: Node) -> Value {
        self.nodes.push(node);
        Value::Layer(self.nodes.len() - 1)
    }

    fn mask(&mut self, value: Value) -> Value {
        if let Some(&masked) = self.masked.get(&value) {
            return masked;
        }
        let layer = Layer::from(Operation::Mask);
        let masked = self.push(Node::new("@mask", layer, vec![value]));
        self.masked.insert(value, masked);
        masked
    }
}
