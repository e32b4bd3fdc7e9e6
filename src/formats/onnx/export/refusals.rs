//! All that keeps a model from being written, found before any array is copied.

use super::activation::in_cell;

use crate::formats::shown;
use crate::model::TimeRule;
use crate::{Cell, Error, Layer, Model, Operation, Pooling, Result, Selector, Value};

/// The most that a protocol buffer holds.
pub(super) const MOST_BYTES: u64 = i32::MAX as u64;

/// Of a model that is too large, the layers with at least this share of the weights are named.
const NAMED_SHARE: u64 = 100;

/// `layers` are the indices of those to be written.
pub(super) fn check(model: &Model, layers: &[usize]) -> Result<()> {
    let mut reasons = of_ports(model);
    for &index in layers {
        let cells = model.layers()[index].as_recurrent().map_or(&[][..], |layer| layer.cells());
        for reason in cells.iter().flat_map(of_cell).chain(of_lengths(model, index)) {
            reasons.push(format!("layer `{}` {reason}", shown(&model.names()[index])));
        }
    }
    reasons.extend(of_size(model, layers));
    let mut seen = std::collections::HashSet::new();
    reasons.retain(|reason| seen.insert(reason.clone()));
    if reasons.is_empty() {
        return Ok(());
    }
    let reasons = reasons.join("\n  ");
    Err(Error::Unsupported(format!("the model cannot be written as ONNX:\n  {reasons}")))
}

fn of_ports(model: &Model) -> Vec<String> {
    let (inputs, outputs) = (model.input_ports(), model.output_ports());
    let mut reasons = Vec::new();
    if inputs.iter().chain(outputs).any(|port| port.name.is_empty()) {
        reasons.push("an input or output has an empty name".into());
    }
    for input in inputs {
        let name = shown(&input.name);
        if input.padding.is_some() {
            reasons.push(format!(
                "input `{name}` has a padding value that masks steps, and ONNX's nodes take no mask"
            ));
        }
        if outputs.iter().any(|output| output.name == input.name) {
            reasons.push(format!("`{name}` names both an input and an output"));
        }
    }
    reasons
}

fn of_lengths(model: &Model, index: usize) -> Option<String> {
    let lengths = shown(model.lengths_of(*model.sources()[index].first()?)?);
    let layer = &model.layers()[index];
    let obeys = match layer {
        Layer::Recurrent(_) => true,
        Layer::Select(selector) => {
            !matches!(selector, Selector::Mean | Selector::Max | Selector::Step(_))
        }
        Layer::Operation(
            operation @ (Operation::Unmask | Operation::Hold | Operation::Reverse),
        ) => *operation != Operation::Hold,
        _ => layer.time_rule() == TimeRule::Joined,
    };
    (!obeys)
        .then(|| format!("obeys the lengths `{lengths}`, which its ONNX operator does not take"))
}

fn of_cell(cell: &Cell) -> Vec<String> {
    if cell.rule.in_onnx().is_none() {
        return vec![format!("has a {} cell, which ONNX lacks", cell.rule.name())];
    }
    let lacking = cell.rule.activations().into_iter().filter(|&it| in_cell(it).is_none());
    let lacking = lacking.map(|it| format!("has {it} in its cell, which ONNX's cells lack"));
    let projection = cell.projection.as_ref().map(|_| "has a projection, which ONNX's LSTM lacks");
    lacking.chain(projection.map(String::from)).collect()
}

fn of_size(model: &Model, layers: &[usize]) -> Option<String> {
    let bytes = |index: usize| matrix_values(model, index) * size_of::<f32>() as u64;
    let total: u64 = layers.iter().map(|&index| bytes(index)).sum();
    (total > MOST_BYTES).then(|| {
        let large = layers.iter().filter(|&&index| bytes(index) >= total / NAMED_SHARE);
        let share = |&index: &usize| {
            format!("; layer `{}` takes {}", shown(&model.names()[index]), bytes(index))
        };
        let shares = String::from_iter(large.map(share));
        format!("its weights take {total} bytes, and a file holds 2 GB{shares}")
    })
}

/// The values in a layer's matrices as they are written, which heads make more than are stored.
fn matrix_values(model: &Model, index: usize) -> u64 {
    match &model.layers()[index] {
        Layer::Embedding(layer) => layer.table.len() as u64,
        Layer::Dense(layer) => layer.weights.len() as u64,
        Layer::Convolution(layer) => layer.weights.len() as u64,
        Layer::Recurrent(layer) => {
            let values = |cell: &Cell| {
                let recurrent = cell.recurrent_weights.len() as u64 * cell.heads as u64;
                cell.input_weights.len() as u64 + recurrent
            };
            layer.cells().iter().map(values).sum()
        }
        Layer::Operation(Operation::Pool(pooling, window))
            if *pooling != Pooling::Max && window.dilation > 1 =>
        {
            (model.type_of(Value::Layer(index)).width * window.size) as u64
        }
        _ => 0,
    }
}
