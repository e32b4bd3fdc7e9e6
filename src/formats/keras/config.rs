//! A Keras configuration: its JSON, and the values in it.

use ndarray::Array1;
use serde_json::Value;

use super::plan::Planned;
use crate::formats::damaged;
use crate::{Result, limits};

const LONGEST_CONFIGURATION: usize = 32 << 20;
const LONGEST_CLASS: usize = 200;

/// What Python writes for the floats that JSON lacks.
const NON_FINITE: [&[u8]; 3] = [b"Infinity", b"-Infinity", b"NaN"];

pub(super) fn parse(text: &[u8]) -> Result<Value> {
    limits::check("the bytes of the Keras configuration", LONGEST_CONFIGURATION, text.len())?;
    serde_json::from_slice(&quote_non_finite(text)).map_err(|error| damaged("Keras", error))
}

/// Makes each of [`NON_FINITE`] a string, which [`number`] reads.
fn quote_non_finite(mut text: &[u8]) -> Vec<u8> {
    let (mut result, mut in_string) = (Vec::with_capacity(text.len()), false);
    while let Some(&byte) = text.first() {
        let word = NON_FINITE.into_iter().find(|word| !in_string && text.starts_with(word));
        let length = word.map_or(1 + usize::from(byte == b'\\'), <[u8]>::len);
        let quote = word.map(|_| b'"');
        result.extend(quote.iter().chain(text.iter().take(length)).chain(&quote));
        in_string ^= byte == b'"';
        text = text.get(length..).unwrap_or_default();
    }
    result
}

/// The class of a serialised layer. One from outside Keras keeps its module, so it matches nothing.
/// An operation of Keras 3 is `ops.Add`, as some have the name of a layer.
pub(super) fn class(layer: &Value) -> String {
    // Each call asks for its layer's class, so a long one must not take long.
    let short = |key: &str| {
        let text = layer[key].as_str()?;
        Some(&text[..text.char_indices().nth(LONGEST_CLASS).map_or(text.len(), |(end, _)| end)])
    };
    let name = short("class_name").unwrap_or_default();
    let is_keras = |module: &&str| {
        matches!(module.split('.').next(), Some("keras" | "tf_keras" | "tensorflow"))
    };
    match short("module") {
        Some(module) if !is_keras(&module) => format!("{module}.{name}"),
        Some(module) if module.split('.').any(|part| part == "ops") => format!("ops.{name}"),
        _ => name.into(),
    }
}

pub(super) fn name(layer: &Value) -> &str {
    layer["name"].as_str().or_else(|| layer["config"]["name"].as_str()).unwrap_or_default()
}

/// The layers of a serialised model; `None` for any other layer and for a subclassed model.
pub(super) fn layers(model: &Value) -> Option<&Vec<Value>> {
    let is_model = super::known::MODELS.contains(&&*class(model));
    let config = Some(&model["config"]).filter(|_| is_model)?;
    config.as_array().or_else(|| config["layers"].as_array())
}

/// Some releases wrap a scalar as NumPy's or as a tensor.
fn scalar(value: &Value) -> &Value {
    value["config"].get("value").unwrap_or(value)
}

/// Whether Python would take the value for true.
pub(super) fn flag(value: &Value) -> bool {
    match scalar(value) {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        other => other.as_f64() != Some(0.0),
    }
}

pub(super) fn number(value: &Value) -> Option<f32> {
    match scalar(value) {
        Value::String(word) if NON_FINITE.contains(&word.as_bytes()) => word.parse().ok(),
        other => other.as_f64().map(|number| number as f32),
    }
}

/// The items of a list, a tuple or an array.
pub(super) fn items(value: &Value) -> Option<&[Value]> {
    let is_tuple = value["class_name"] == "__tuple__";
    let places = if is_tuple { [&value["items"], &value["config"]] } else { [scalar(value); 2] };
    places.into_iter().find_map(Value::as_array).map(Vec::as_slice)
}

/// One value, or a list of them.
fn one_or_more(value: &Value) -> &[Value] {
    items(value).unwrap_or(std::slice::from_ref(value))
}

/// They are small enough to add without overflow.
pub(super) fn integers(value: &Value) -> Option<Vec<isize>> {
    let one = |value| isize::try_from(scalar(value).as_i64()?).ok();
    let is_small = |integer: &isize| integer.unsigned_abs() <= limits::STEPS / 2;
    one_or_more(value).iter().map(|value| one(value).filter(is_small)).collect()
}

pub(super) fn numbers(value: &Value) -> Option<Array1<f32>> {
    one_or_more(value).iter().map(number).collect()
}

pub(super) fn axis(config: &Value) -> Planned<isize> {
    match integers(&config["axis"]).as_deref() {
        Some(&[axis]) => Ok(axis),
        _ => Err("it must work on one axis".into()),
    }
}
