//! The path through a Sequential or Functional model, from its input to its output.

use std::collections::HashMap;

use serde_json::Value;

use super::plan::{Planned, class};
use crate::formats::shown;
use crate::limits;

/// One call of a layer.
pub(super) struct Call {
    /// Its position among [`layers`].
    pub layer: usize,
    /// The path goes on from the layer's final `h`, and not from its output.
    pub takes_state: bool,
    /// The call is given a mask, which is only right if the model masks its padding.
    pub is_masked: bool,
}

/// A layer's name, one of its calls, and one of that call's results.
#[derive(Clone, Copy)]
struct Reference<'a>(&'a str, usize, usize);

/// The layers of a serialised model; `None` for any other layer and for a subclassed model.
pub(super) fn layers(model: &Value) -> Option<&Vec<Value>> {
    let is_model = matches!(&*class(model), "Sequential" | "Functional" | "Model");
    let config = Some(&model["config"]).filter(|_| is_model)?;
    config.as_array().or_else(|| config["layers"].as_array())
}

pub(super) fn name(layer: &Value) -> &str {
    layer["name"].as_str().or_else(|| layer["config"]["name"].as_str()).unwrap_or_default()
}

/// `obstacle` gives the reason that the layer at a position cannot be taken.
pub(super) fn path(
    model: &Value,
    obstacle: impl Fn(usize) -> Option<String>,
) -> Planned<Vec<Call>> {
    let layers = layers(model).map_or(&[][..], Vec::as_slice);
    let blame =
        |index: usize, reason: &str| format!("layer `{}`: {reason}", shown(name(&layers[index])));
    if class(model) == "Sequential" {
        let call = |layer| match obstacle(layer) {
            Some(reason) => Err(blame(layer, &reason)),
            None => Ok(Call { layer, takes_state: false, is_masked: false }),
        };
        return (0..layers.len()).map(call).collect();
    }

    let positions: HashMap<_, _> =
        layers.iter().enumerate().map(|(index, layer)| (name(layer), index)).collect();
    let position = |reference: Reference| {
        positions
            .get(reference.0)
            .copied()
            .ok_or_else(|| format!("there is no layer `{}`", shown(reference.0)))
    };
    let class_of = |reference: Reference| {
        position(reference).map(|index| class(&layers[index])).unwrap_or_default()
    };
    let mut current = main_output(&Inputs::of(&model["config"]["output_layers"]).tensors)?;
    let mut calls = Vec::new();
    while class_of(current) != "InputLayer" {
        let index = position(current)?;
        let refuse = |reason: &str| Err(blame(index, reason));
        if let Some(reason) = obstacle(index) {
            return refuse(&reason);
        }
        let layer = &layers[index];
        let node = match layer["inbound_nodes"].as_array().map_or(&[][..], Vec::as_slice) {
            [only] => only,
            // Releases number the calls of a nested model in different ways.
            nodes if self::layers(layer).is_none() && current.1 < nodes.len() => &nodes[current.1],
            _ => return refuse("it is called in a way that is not supported"),
        };
        let inputs = Inputs::of(node);
        let Some((&input, states)) = inputs.tensors.split_first() else {
            return refuse("it has no input");
        };
        let takes_state = current.2 == 1
            && matches!(&*class(layer), "SimpleRNN" | "GRU" | "LSTM" | "CuDNNGRU" | "CuDNNLSTM");
        if current.2 > 0 && !takes_state {
            return refuse("of its states, only a one-direction layer's h can be passed on");
        }
        if states.iter().any(|&state| class_of(state) != "InputLayer") {
            return refuse("its first state or second input comes from another layer");
        }
        if inputs.is_training && drops_values(layer) {
            return refuse("it is called with training=True, so its output is random");
        }
        // Keras 3 writes out the mask that Embedding and Masking imply, as these operations.
        if inputs.masks.iter().any(|&mask| !matches!(&*class_of(mask), "NotEqual" | "Any")) {
            return refuse("it is given a mask of its own; pass that mask with the input instead");
        }
        if calls.len() == limits::LAYERS {
            return refuse("the path through it is too long");
        }
        calls.push(Call { layer: index, takes_state, is_masked: !inputs.masks.is_empty() });
        current = input;
    }
    calls.reverse();
    Ok(calls)
}

/// The one output that is not a recurrent state, or if all are states the first.
fn main_output<'a>(outputs: &[Reference<'a>]) -> Planned<Reference<'a>> {
    let results: Vec<_> = outputs.iter().filter(|output| output.2 == 0).collect();
    match (&results[..], outputs) {
        (&[&only], _) | ([], &[only, ..]) => Ok(only),
        _ => Err(format!("the model has {} outputs, where a chain has one", results.len())),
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

/// What a call is given. Keras 2 and 3 nest it differently, but both write a tensor as
/// `[layer, call, result]`, and positional arguments come first.
#[derive(Default)]
struct Inputs<'a> {
    tensors: Vec<Reference<'a>>,
    masks: Vec<Reference<'a>>,
    is_training: bool,
}

impl<'a> Inputs<'a> {
    fn of(value: &'a Value) -> Self {
        let mut inputs = Self::default();
        inputs.collect(value, false);
        inputs
    }

    fn collect(&mut self, value: &'a Value, is_mask: bool) {
        match value {
            Value::Array(items) => {
                let index = |at: usize| Some(items.get(at)?.as_u64()? as usize);
                if let (Some(name), Some(call), Some(result)) =
                    (value[0].as_str(), index(1), index(2))
                {
                    let list = if is_mask { &mut self.masks } else { &mut self.tensors };
                    list.push(Reference(name, call, result));
                }
                items.iter().for_each(|item| self.collect(item, is_mask));
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.is_training |= key == "training" && *field == true;
                    self.collect(field, is_mask || key == "mask");
                }
            }
            _ => {}
        }
    }
}
