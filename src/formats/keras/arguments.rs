//! What one call of a layer in a Functional model is given.

use ndarray::Array1;
use serde_json::Value;

use super::config::{class, flag, items, numbers};
use super::known;
use super::plan::Planned;
use crate::formats::shown;

/// A layer's name, one of its calls, and one of that call's results.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Reference<'a>(pub &'a str, pub usize, pub usize);

impl<'a> Reference<'a> {
    /// Keras 2 writes a tensor as these three values, and Keras 3 as an object that holds them.
    pub fn of(tensor: &'a Value) -> Option<Self> {
        let parts = tensor["config"].get("keras_history").unwrap_or(tensor);
        let index = |at: usize| usize::try_from(parts[at].as_u64()?).ok();
        Some(Self(parts[0].as_str()?, index(1)?, index(2)?))
    }
}

pub(super) struct Arguments<'a> {
    /// At least one. A recurrent layer's initial states follow its sequence.
    pub inputs: Vec<Reference<'a>>,
    /// Its initial states, if they are constants.
    pub states: Vec<Array1<f32>>,
    /// `None` if the call does not mention one, and empty for `mask=None`.
    pub masks: Option<Vec<Reference<'a>>>,
    pub is_training: bool,
}

/// The calls of a layer.
pub(super) fn nodes(layer: &Value) -> &[Value] {
    layer["inbound_nodes"].as_array().map_or(&[], Vec::as_slice)
}

impl<'a> Arguments<'a> {
    /// Keras 3 writes a node as `args` and `kwargs`. Keras 2 lists the tensors of the first
    /// argument, each with the others by name.
    pub fn of(layer: &Value, node: &'a Value) -> Planned<Self> {
        let accepted = known::arguments(layer)?;
        let (first, positional, keywords) = match node["args"].as_array() {
            Some(arguments) => {
                (arguments.first(), arguments.get(1..).unwrap_or_default(), &node["kwargs"])
            }
            None => {
                let tensor = node.as_object().and_then(|named| named.values().next());
                (Some(node), &[][..], &tensor.unwrap_or(&node[0])[3])
            }
        };
        // An operation's second operand is an input, or else a constant that its plan has read.
        let (operand, positional) = match positional {
            [operand] if class(layer).starts_with("ops.") => (Some(operand), &[][..]),
            _ => (None, positional),
        };
        let first = first.filter(|first| operand.is_none() || Reference::of(first).is_some());
        if positional.len() > accepted.len() {
            return Err("it is called with more arguments than are supported".into());
        }
        let keywords =
            keywords.as_object().into_iter().flatten().map(|(key, value)| (&**key, value));
        let arguments = first.map(|first| ("inputs", first)).into_iter();
        let (mut inputs, mut states, mut masks, mut is_training) = (vec![], vec![], None, false);
        let mut constants = Vec::new();
        for (name, value) in
            arguments.chain(accepted.iter().copied().zip(positional)).chain(keywords)
        {
            let given = || {
                tensors(value).ok_or_else(|| format!("it is called with a constant as `{name}`"))
            };
            match name {
                "inputs" | "sequences" => inputs = given()?,
                "training" => is_training = flag(value),
                "initial_state" if accepted.contains(&name) => match tensors(value) {
                    Some(given) => states = given,
                    None => constants = constant_states(value)?,
                },
                "mask" if accepted.contains(&name) => masks = Some(given()?),
                // Keras passes these on to any layer, whether it has a use for them or not.
                "mask" | "initial_state" | "constants" if value.is_null() => {}
                _ => return Err(format!("its argument `{}` is not supported", shown(name))),
            }
        }
        inputs.extend(operand.and_then(Reference::of));
        if inputs.is_empty() {
            return Err("it has no input".into());
        }
        Ok(Self { inputs: [inputs, states].concat(), states: constants, masks, is_training })
    }
}

/// One state or a list of them. Each is `[batch, units]`, as a tensor or as plain lists.
fn constant_states(value: &Value) -> Planned<Vec<Array1<f32>>> {
    let rows = |state: &Value| {
        let rows = state["config"].get("value").unwrap_or(state).as_array()?;
        rows.iter().map(|row| row.as_array().and(numbers(row))).collect::<Option<Vec<_>>>()
    };
    let states =
        rows(value).map(|rows| vec![rows]).or_else(|| items(value)?.iter().map(rows).collect());
    let states = states.ok_or("its initial_state is not all tensors or all constants")?;
    let shared = |mut rows: Vec<Array1<f32>>| {
        rows.dedup();
        rows.pop()
            .filter(|_| rows.is_empty())
            .ok_or("it has another initial state for each row".into())
    };
    states.into_iter().map(shared).collect()
}

/// The tensors in a nest of lists, tuples and dictionaries; `None` if it holds a constant.
pub(super) fn tensors(value: &Value) -> Option<Vec<Reference<'_>>> {
    if let Some(reference) = Reference::of(value) {
        return Some(vec![reference]);
    }
    let parts: Vec<_> = match (value, value["class_name"].as_str()) {
        (Value::Null, _) => Vec::new(),
        (Value::Array(items), _) => items.iter().collect(),
        (_, Some("__tuple__")) => vec![&value["items"], &value["config"]],
        (Value::Object(fields), None) => fields.values().collect(),
        _ => return None,
    };
    Some(parts.into_iter().map(tensors).collect::<Option<Vec<_>>>()?.concat())
}
