//! From what was traced to a model.

use std::collections::HashMap;

use ndarray::Array1;

use super::inputs::{port_axis, strides};
use super::layers::slices;
use super::tensor::{AxisRole, OnnxTensor, is_uniform};
use super::{Traced, Tracer};
use crate::formats::draft::{Draft, DraftOutput, Drafted, MaskKind};
use crate::formats::onnx::graph::{OnnxNode, TensorId};
use crate::formats::{Selection, shown};
use crate::model::Node;
use crate::{
    Activation, Arithmetic, Convolution, Dense, Error, Layer, Model, Operation, Result, Selector,
    Value,
};

/// An output's features stay in row-major order unless that takes more slices than this.
const FEW_SLICES: usize = 16;

impl Tracer<'_> {
    pub fn finish(
        mut self,
        outputs: &[(String, TensorId)],
        selection: &Selection,
    ) -> Result<Model> {
        let flipped = |(_, id): &(String, TensorId)| matches!(self.traced.get(id), Some(Traced::Tensor(it)) if it.is_flipped);
        let is_reversed = outputs.len() == 1 && outputs.iter().all(flipped);
        for (name, id) in outputs {
            let node = OnnxNode::of_output(name);
            let tensor = self.tensor(&node, *id)?;
            let tensor = if is_reversed { tensor } else { self.in_order(&node, tensor)? };
            let is_state = selection.outputs.is_empty() && self.graph.is_state(*id);
            if tensor.is_sorted && (selection.has_state_ports || !is_state) {
                return Err(Error::Unsupported(format!(
                    "the output `{}` has its rows sorted by length",
                    shown(name)
                )));
            }
            let (value, layout) = self.output(&node, tensor)?;
            self.layers.draft.outputs.push(DraftOutput {
                name: name.clone(),
                value,
                layout: Some(layout),
                is_state,
            });
        }
        let mut draft = self.layers.draft;
        if !selection.has_state_ports {
            draft.fold_states(true);
        }
        draft.count_lengths()?;
        draft.fuse_products();
        draft.finish(is_reversed)
    }

    fn output(
        &mut self,
        node: &OnnxNode,
        mut x: OnnxTensor,
    ) -> Result<(Value, Vec<crate::PortAxis>)> {
        // The batch axis may have been squeezed away, or be the example's in a stored array.
        let could_be_batch = |&axis: &usize| {
            x.roles[axis] == AxisRole::Features
                && x.extent(axis) == self.rows
                && is_uniform(&x.columns, axis)
        };
        let has_batch = self
            .layers
            .draft
            .inputs
            .get(self.facts.lead)
            .and_then(|it| it.layout.as_ref())
            .is_some_and(|it| it.contains(&crate::PortAxis::Batch));
        if let Some(axis) = (0..x.rank())
            .find(could_be_batch)
            .filter(|_| has_batch && !x.roles.iter().any(|it| it.has_batch()))
        {
            x = self.as_batch(node, x, axis)?;
        }
        let extents = x.columns.shape().to_vec();
        let mut order = Vec::from_iter(0..x.rank());
        if slices(&x.list()).nth(FEW_SLICES).is_some() {
            let count =
                |axis: usize| slices(&x.clone().swapped(axis, extents.len() - 1).list()).count();
            let inner = (0..x.rank()).rev().min_by_key(|&axis| count(axis)).unwrap_or(0);
            order.sort_by_key(|&axis| axis == inner);
        }
        let strides = strides(&extents, &order);
        let layout =
            (0..x.rank()).map(|axis| port_axis(x.roles[axis], extents[axis], strides[axis]));
        Ok((self.sequence(node, &x, &x.clone().permuted(&order).list())?, layout.collect()))
    }
}

impl Draft {
    /// Where lengths give a mask and are numbers too, those numbers become the count of valid steps.
    fn count_lengths(&mut self) -> Result<()> {
        self.prune();
        let mut counts = HashMap::new();
        for index in 0..self.nodes.len() {
            let Node { layer: Drafted::Mask(mask), ref sources, .. } = self.nodes[index] else {
                continue;
            };
            let MaskKind::Lengths(lengths) = mask.kind else { continue };
            if counts.contains_key(&Value::Input(lengths)) {
                continue;
            }
            // The first value on these steps cannot depend on the lengths.
            let embeds = |it: &Node<Drafted>| {
                matches!(it.layer, Drafted::Layer(Layer::Embedding(_)))
                    && it.sources == [Value::Input(mask.input)]
            };
            let like = match self.inputs[mask.input].features {
                Some(_) => Value::Input(mask.input),
                None => self.nodes.iter().position(embeds).map_or(sources[0], Value::Layer),
            };
            let valid = self.valid_steps(mask, like)?;
            counts.insert(Value::Input(lengths), self.push("@lengths", Selector::Sum, &[valid])?);
        }
        self.redirect(|value| counts.get(&value).copied().unwrap_or(value));
        Ok(())
    }

    /// Moves a bias and an activation into the product whose result they alone read.
    fn fuse_products(&mut self) {
        self.prune();
        let mut readers = HashMap::<Value, usize>::new();
        let read = self
            .nodes
            .iter()
            .flat_map(|node| &node.sources)
            .chain(self.outputs.iter().map(|it| &it.value));
        read.for_each(|&value| *readers.entry(value).or_default() += 1);
        let mut moved = HashMap::<Value, Value>::new();
        for index in 0..self.nodes.len() {
            let (bias, function, source) = match self.layer(Value::Layer(index)) {
                Some((&Layer::Activation(function), &[source])) => (None, function, source),
                Some((Layer::Operation(Operation::Arithmetic(Arithmetic::Add)), &[a, b])) => {
                    let biased = |[x, bias]: [Value; 2]| match self.layer(bias) {
                        Some((Layer::Constant(bias), _)) => {
                            Some((Some(bias.values.clone()), Activation::Linear, x))
                        }
                        _ => None,
                    };
                    let Some(found) = biased([a, b]).or(biased([b, a])) else { continue };
                    found
                }
                _ => continue,
            };
            let product = moved.get(&source).copied().unwrap_or(source);
            let (Value::Layer(at), 1) = (product, readers[&source]) else { continue };
            let (outputs, own_bias, activation) = match &mut self.nodes[at].layer {
                Drafted::Layer(Layer::Dense(Dense { weights, bias, activation })) => {
                    (weights.nrows(), bias, activation)
                }
                Drafted::Layer(Layer::Convolution(Convolution {
                    weights,
                    bias,
                    activation,
                    ..
                })) => (weights.dim().0, bias, activation),
                _ => continue,
            };
            if *activation != Activation::Linear
                || bias.as_ref().is_some_and(|bias| bias.broadcast(outputs).is_none())
            {
                continue;
            }
            if let Some(bias) = bias {
                *own_bias.get_or_insert_with(|| Array1::zeros(outputs)) += &bias;
            }
            *activation = function;
            moved.insert(Value::Layer(index), product);
        }
        self.redirect(|value| moved.get(&value).copied().unwrap_or(value));
    }
}
