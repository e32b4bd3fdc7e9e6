//! The path through a Sequential or Functional model, from its input to an output.

use std::collections::HashMap;

use serde_json::Value;

use super::arguments::{Arguments, Reference, nodes, tensors};
use super::config::{class, flag, layers, name, number};
use super::known::NO_EFFECT;
use super::plan::Planned;
use crate::formats::shown;
use crate::{Padding, limits};

/// One call of a layer.
pub(super) struct Call {
    /// Its position among the model's layers.
    pub layer: usize,
    /// The path goes on from the layer's final `h`, and not from its output.
    pub takes_state: bool,
    pub mask: Mask,
}

/// What a call says about its mask.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mask {
    /// Nothing, so it gets the mask of its input.
    Implied,
    /// `mask=None`, which Keras 2 obeys and Keras 3 takes for the default.
    None,
    /// The steps at which the model's input holds this.
    Given(Padding),
}

pub(super) const OWN_MASK: &str =
    "it is given a mask of its own; pass that mask with the input instead";

/// Of one layer's calls, this many are searched for further obstacles.
const MOST_CALLS: usize = 16;

pub(super) struct Graph<'a> {
    model: &'a Value,
    layers: &'a [Value],
    positions: HashMap<&'a str, usize>,
    /// For each layer, the reason that it cannot be taken.
    obstacles: Vec<Option<String>>,
}

impl<'a> Graph<'a> {
    pub fn new(model: &'a Value, obstacles: Vec<Option<String>>) -> Self {
        let layers = layers(model).map_or(&[][..], Vec::as_slice);
        let positions = layers.iter().enumerate().map(|(at, layer)| (name(layer), at)).collect();
        Self { model, layers, positions, obstacles }
    }

    /// The outputs that are not recurrent states, or if all are states the first.
    pub fn results(&self) -> Vec<Reference<'a>> {
        let outputs = self.ends("output_layers");
        let results: Vec<_> = outputs.iter().copied().filter(|output| output.2 == 0).collect();
        if results.is_empty() { outputs.into_iter().take(1).collect() } else { results }
    }

    /// The calls of the model that a file holds.
    pub fn whole(&self) -> Planned<Vec<Call>> {
        match self.results()[..] {
            _ if class(self.model) == "Sequential" => self.sequence(),
            [only] => self.path_to(only),
            ref results => {
                Err(format!("the model has {} outputs, where a chain has one", results.len()))
            }
        }
    }

    /// The calls of a model within another, which gives it the data as its first input and goes on
    /// from its first output.
    pub fn nested(&self) -> Planned<Vec<Call>> {
        if class(self.model) == "Sequential" {
            return self.sequence();
        }
        let outputs = self.ends("output_layers");
        let (calls, input) = self.trace(*outputs.first().ok_or("it has no output")?)?;
        if self.ends("input_layers").first() != Some(&input) {
            let name = shown(name(self.model));
            return Err(format!("layer `{name}`: its data is not the first of its inputs"));
        }
        Ok(calls)
    }

    pub fn path_to(&self, output: Reference<'a>) -> Planned<Vec<Call>> {
        Ok(self.trace(output)?.0)
    }

    /// What is wrong with each layer and each call, whether or not a path gets that far.
    pub fn all_obstacles(&self) -> impl Iterator<Item = String> {
        // These operations spell out a mask, and are judged with the call that takes it.
        let is_layer = |&index: &usize| !matches!(&*class(&self.layers[index]), "NotEqual" | "Any");
        (0..self.layers.len()).filter(is_layer).filter_map(|index| {
            let call = |node| self.arguments(index, node).map(drop);
            self.check(index)
                .and_then(|()| {
                    nodes(&self.layers[index]).iter().take(MOST_CALLS).try_for_each(call)
                })
                .err()
        })
    }

    fn ends(&self, key: &str) -> Vec<Reference<'a>> {
        tensors(&self.model["config"][key]).unwrap_or_default()
    }

    fn blame(&self, index: usize, reason: &str) -> String {
        format!("layer `{}`: {reason}", shown(name(&self.layers[index])))
    }

    fn check(&self, index: usize) -> Planned<()> {
        match &self.obstacles[index] {
            // A nested model's reason names the layer within it.
            Some(reason) if reason.starts_with("layer `") => Err(reason.clone()),
            Some(reason) => Err(self.blame(index, reason)),
            None => Ok(()),
        }
    }

    fn sequence(&self) -> Planned<Vec<Call>> {
        let call = |layer| {
            self.check(layer).map(|()| Call { layer, takes_state: false, mask: Mask::Implied })
        };
        (0..self.layers.len()).map(call).collect()
    }

    fn layer(&self, reference: Reference) -> Option<&'a Value> {
        Some(&self.layers[*self.positions.get(reference.0)?])
    }

    fn is_input(&self, reference: Reference) -> bool {
        self.layer(reference).is_some_and(|layer| class(layer) == "InputLayer")
    }

    /// The call that gave a tensor.
    fn node(&self, reference: Reference) -> Option<&'a Value> {
        let layer = self.layer(reference)?;
        match nodes(layer) {
            [only] => Some(only),
            // Releases number the calls of a nested model in different ways.
            nodes => nodes.get(reference.1).filter(|_| layers(layer).is_none()),
        }
    }

    /// The calls that lead to an output, and the input that they start from.
    fn trace(&self, mut current: Reference<'a>) -> Planned<(Vec<Call>, Reference<'a>)> {
        let (mut calls, mut mask_sources) = (Vec::new(), Vec::new());
        while !self.is_input(current) {
            let missing = || format!("there is no layer `{}`", shown(current.0));
            let index = *self.positions.get(current.0).ok_or_else(missing)?;
            self.check(index)?;
            let blame = |reason: &str| self.blame(index, reason);
            let node = self.node(current);
            let node = node.ok_or_else(|| blame("it is called in a way that is not supported"))?;
            let arguments = self.arguments(index, node)?;
            let takes_state = current.2 == 1
                && matches!(
                    &*class(&self.layers[index]),
                    "SimpleRNN" | "GRU" | "LSTM" | "CuDNNGRU" | "CuDNNLSTM"
                );
            if current.2 > 0 && !takes_state {
                return Err(blame(
                    "of its states, only a one-direction layer's h can be passed on",
                ));
            }
            if calls.len() == limits::LAYERS {
                return Err(blame("the path through it is too long"));
            }
            let mask = match arguments.masks.as_deref() {
                None => Mask::Implied,
                Some([]) => Mask::None,
                Some(&[mask, ..]) => {
                    let (padding, source) = self.padding(mask).ok_or_else(|| blame(OWN_MASK))?;
                    mask_sources.push((index, source));
                    Mask::Given(padding)
                }
            };
            calls.push(Call { layer: index, takes_state, mask });
            current = arguments.input;
        }
        if let Some(&(index, _)) = mask_sources.iter().find(|(_, source)| *source != current) {
            return Err(self.blame(index, OWN_MASK));
        }
        calls.reverse();
        Ok((calls, current))
    }

    /// The arguments of a call, if a chain can stand for it.
    fn arguments(&self, index: usize, node: &'a Value) -> Planned<Arguments<'a>> {
        let layer = &self.layers[index];
        let arguments = Arguments::of(layer, node).map_err(|reason| self.blame(index, &reason))?;
        let masks = arguments.masks.as_deref().unwrap_or_default();
        let reason = if !arguments.others.iter().all(|&other| self.is_input(other)) {
            "its initial state or second input comes from another layer"
        } else if arguments.is_training && drops_values(layer) {
            "it is called with training=True, so its output is random"
        } else if masks.len() > 1 || masks.iter().any(|&mask| self.padding(mask).is_none()) {
            OWN_MASK
        } else {
            return Ok(arguments);
        };
        Err(self.blame(index, reason))
    }

    /// The padding that a mask leaves out, and the input in which it looks for it. Keras 3 writes
    /// an Embedding's mask as `NotEqual(input, 0)`, and Masking's as `Any` over such a comparison.
    fn padding(&self, mask: Reference<'a>) -> Option<(Padding, Reference<'a>)> {
        let operand = |reference| Reference::of(&self.node(reference)?["args"][0]);
        let operation = self.layer(mask)?;
        let is_any = class(operation) == "Any"
            && operation["config"]["axis"] == -1
            && !flag(&operation["config"]["keepdims"]);
        let comparison = if is_any { operand(mask)? } else { mask };
        self.layer(comparison).filter(|layer| class(layer) == "NotEqual")?;
        let value = number(&self.node(comparison)?["args"][1])?;
        let padding = match is_any {
            true => Padding::Value(value),
            false => (value == 0.0).then_some(Padding::Token(0))?,
        };
        let earlier = |&reference: &Reference<'a>| {
            self.layer(reference).filter(|layer| NO_EFFECT.contains(&&*class(layer)))?;
            operand(reference)
        };
        let mut sources = std::iter::successors(operand(comparison), earlier).take(8);
        Some((padding, sources.find(|&source| self.is_input(source))?))
    }
}

fn drops_values(layer: &Value) -> bool {
    let is_random = |(key, value): (&String, &Value)| match &**key {
        "rate" | "stddev" | "dropout" | "recurrent_dropout" => value.as_f64() != Some(0.0),
        _ => drops_values(value),
    };
    match layer {
        Value::Object(fields) => fields.iter().any(is_random),
        Value::Array(items) => items.iter().any(drops_values),
        _ => false,
    }
}
