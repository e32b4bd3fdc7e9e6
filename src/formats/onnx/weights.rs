//! Embeddings, dense layers and activations, from their nodes.

use ndarray::{ArcArray2, Array1};

use super::constants::Constants;
use super::graph::{OnnxGraph, OnnxNode, TensorId};
use super::recurrent;
use super::stored::LiteralValues;
use crate::{Activation, Dense, Embedding, Layer, Result};

impl OnnxNode {
    pub fn activation(&self) -> Option<Activation> {
        let parameter = |name| self.attribute(name).map(|attribute| attribute.float);
        match &*self.operator {
            "Softmax" => Some(Activation::Softmax),
            "LogSoftmax" => Some(Activation::LogSoftmax),
            other => recurrent::activation(other, || parameter("alpha"), || parameter("beta")),
        }
    }
}

impl Constants<'_> {
    /// Weights whose shape sets a layer's width, so that it too must be fixed.
    fn sized_weights(&mut self, node: &OnnxNode, id: TensorId) -> Result<LiteralValues<f32>> {
        let values = self.floats(node, id)?;
        if self.varying.has_shape(id) { Err(node.follows_size()) } else { Ok(values) }
    }

    /// Of a Gather, `[vocabulary, features]`.
    pub fn table(&mut self, node: &OnnxNode) -> Result<ArcArray2<f32>> {
        let table = self.sized_weights(node, node.input(0)?)?.into_dimensionality().ok();
        table
            .filter(|table: &ArcArray2<f32>| node.integer("axis", 0) == 0 && !table.is_empty())
            .ok_or_else(|| node.refuse("is not an embedding"))
    }

    /// Of a MatMul or Gemm, `[outputs, inputs]`.
    pub fn matrix(&mut self, node: &OnnxNode) -> Result<ArcArray2<f32>> {
        let matrix: Option<ArcArray2<f32>> =
            self.sized_weights(node, node.input(1)?)?.into_dimensionality().ok();
        let matrix = matrix.filter(|matrix| node.integer("transA", 0) == 0 && !matrix.is_empty());
        let matrix = matrix.ok_or_else(|| node.refuse("is not a dense layer"))?;
        Ok(if node.integer("transB", 0) == 0 { matrix.reversed_axes() } else { matrix })
    }

    /// The constant one of two operands.
    pub fn other_operand(&mut self, node: &OnnxNode) -> Result<LiteralValues<f32>> {
        let slot = usize::from(self.graph.is_dynamic(node.input(0)?));
        self.floats(node, node.input(slot)?)
    }

    /// Arithmetic between the data and one number.
    pub fn scaling(&mut self, node: &OnnxNode) -> Result<Activation> {
        let constant = self.other_operand(node)?;
        let number = constant.first().copied().filter(|_| constant.len() == 1);
        let (alpha, beta) = match (&*node.operator, number, self.graph.is_dynamic(node.input(0)?)) {
            ("Add", Some(number), _) => (1.0, number),
            ("Mul", Some(number), _) => (number, 0.0),
            ("Sub", Some(number), true) => (1.0, -number),
            ("Sub", Some(number), false) => (-1.0, number),
            ("Div", Some(number), true) => (1.0 / number, 0.0),
            _ => {
                return Err(
                    node.refuse("is neither the bias of a dense layer nor a scaling by one number")
                );
            }
        };
        Ok(Activation::Affine { alpha, beta })
    }

    /// A node with weights. The Add after a MatMul is not yet part of it.
    pub fn layer(&mut self, node: &OnnxNode) -> Result<Layer> {
        if node.is_recurrent() {
            return Ok(self.recurrent(node)?.into());
        }
        let values = if node.operator == "Gather" { self.table(node)? } else { self.matrix(node)? };
        self.charge::<f32>(values.shape())?;
        self.forget();
        // A shared array would be copied with its strides, and then once more by the model.
        let values = if values.is_standard_layout() {
            values.into_owned()
        } else {
            values.as_standard_layout().into_owned()
        };
        if node.operator == "Gather" {
            return Ok(Embedding { table: values }.into());
        }
        let mut dense = Dense {
            weights: values * node.float("alpha", 1.0),
            bias: None,
            activation: Activation::Linear,
        };
        if let Some(id) = node.optional(2) {
            add_bias(&mut dense, node, &(self.floats(node, id)? * node.float("beta", 1.0)))?;
        }
        Ok(dense.into())
    }
}

impl OnnxGraph {
    pub fn softmax_axis(&self, node: &OnnxNode) -> i64 {
        node.integer("axis", if self.opset < 13 { 1 } else { -1 })
    }

    /// The Add of a constant that follows a MatMul, past any reshaping of its rows.
    pub fn bias_after<'a>(&'a self, node: &'a OnnxNode) -> Option<&'a OnnxNode> {
        let mut last = Some(node).filter(|node| node.optional(2).is_none())?;
        for _ in 0..4 {
            let users =
                self.values[*last.outputs.first()?].users.iter().map(|&user| &self.nodes[user]);
            let mut users = users.filter(|user| user.operator != "Shape");
            last = users.next().filter(|_| users.next().is_none())?;
            match &*last.operator {
                "Add" => return last.inputs().any(|id| !self.is_dynamic(id)).then_some(last),
                "Reshape" | "Identity" | "Squeeze" | "Unsqueeze" => {}
                _ => return None,
            }
        }
        None
    }
}

pub(super) fn add_bias(
    dense: &mut Dense,
    node: &OnnxNode,
    values: &LiteralValues<f32>,
) -> Result<()> {
    let outputs = dense.weights.nrows();
    if values.len() != 1 && (values.len() != outputs || values.shape().last() != Some(&outputs)) {
        return Err(node.refuse("does not add one bias to each output"));
    }
    let bias = dense.bias.get_or_insert_with(|| Array1::zeros(outputs));
    bias.iter_mut().zip(values.iter().cycle()).for_each(|(bias, value)| *bias += value);
    Ok(())
}
