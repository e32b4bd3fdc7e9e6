//! Whether a chain has the inputs and outputs that its graph declares, so that a file written from
//! it can stand in for this one.

use super::PROBES;
use super::flow::Tracer;
use super::graph::{OnnxGraph, Producer, TensorId};
use super::growth::Growth;
use crate::formats::shown;
use crate::{Error, InputLayout, Model, Port, Result};

impl OnnxGraph {
    /// The graph's chain under the graph's names.
    pub(super) fn declare(&self, model: Model, layout: InputLayout) -> Result<Model> {
        let shapes = Tracer::new(self, PROBES[0], false)?.constants.shapes;
        let inputs = self.values.iter().enumerate().filter_map(|(id, value)| match &value.origin {
            Producer::Input(name, _) => Some((&**name, id)),
            _ => None,
        });
        let inputs = Vec::from_iter(inputs);
        let outputs = Vec::from_iter(self.outputs.iter().map(|(name, id)| (&**name, *id)));
        // Only the data's input is traced.
        let input = inputs.iter().copied().find(|(_, id)| shapes.contains_key(id));
        let output = self.results().first().copied();

        let mut reasons = Vec::new();
        let mut check = |what, all: &[(&str, TensorId)], kept: Option<(&str, TensorId)>, port| {
            for &(name, id) in all {
                let fault = match shapes.get(&id) {
                    _ if kept.is_some_and(|kept| kept != (name, id)) => "would be left out",
                    Some(shape) if has_axes_of(port, layout, shape) => continue,
                    _ => "would get other axes",
                };
                reasons.push(format!("{what} `{}` {fault}", shown(name)));
            }
        };
        check("input", &inputs, input, &model.input_ports()[0]);
        check("output", &outputs, output, &model.output_ports()[0]);
        match (input, output) {
            (Some(input), Some(output)) if reasons.is_empty() => {
                let value = model.output_ports()[0].value;
                model.with_input_name(input.0).with_outputs([(output.0, value)])
            }
            _ => Err(Error::Unsupported(format!(
                "the graph's inputs and outputs cannot be kept:\n  {}\nA layer list takes its \
                 layers with one batch-first input and one output.",
                reasons.join("\n  ")
            ))),
        }
    }
}

/// Whether a traced shape is the port's, with its rows and steps in the order of `layout`.
fn has_axes_of(port: &Port, layout: InputLayout, shape: &[(usize, Growth)]) -> bool {
    let outer: &[usize] = match (layout, port.has_time) {
        (InputLayout::OneStep, _) => return false,
        (_, true) => &[0, 1],
        (InputLayout::BatchFirst, false) => &[0],
        (InputLayout::TimeFirst, false) => &[1],
    };
    let Some((leading, features)) = shape.split_at_checked(outer.len()) else { return false };
    let follows = |(&(_, growth), &outer): (&(usize, Growth), &usize)| {
        growth == Growth(Some([0, 1].map(|axis| i64::from(axis == outer))))
    };
    leading.iter().zip(outer).all(follows)
        && features.len() == usize::from(port.vocabulary.is_none())
}
