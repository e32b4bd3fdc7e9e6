//! Embeddings, dense layers, convolutions, norms and activations, from their nodes.

use ndarray::{ArcArray, ArcArray2, Array, Array1, Axis, Dimension};

use super::constants::Constants;
use super::graph::{OnnxGraph, OnnxNode, TensorId};
use super::recurrent;
use super::stored::LiteralValues;
use crate::formats::shown;
use crate::{
    Activation, Convolution, Dense, Embedding, Error, Layer, Norm, NormKind, Rescale, Result,
    Window,
};

impl OnnxNode {
    /// For a BatchNormalization.
    pub fn check_not_training(&self) -> Result<()> {
        if self.integer("training_mode", 0) != 0 || self.outputs.len() > 1 {
            return Err(self.refuse("is in training mode; export after model.eval()"));
        }
        Ok(())
    }

    pub fn activation(&self) -> Option<Activation> {
        let parameter = |name| self.attribute(name).map(|attribute| attribute.float);
        match &*self.operator {
            "Softmax" => Some(Activation::Softmax),
            "LogSoftmax" => Some(Activation::LogSoftmax),
            "Mish" => Some(Activation::Mish),
            "Exp" => Some(Activation::Exp),
            "Log" => Some(Activation::Log),
            "Sqrt" => Some(Activation::Sqrt),
            "Abs" => Some(Activation::Abs),
            "Reciprocal" => Some(Activation::Reciprocal),
            "Gelu" => match self.text("approximate") {
                None | Some(b"none") => Some(Activation::Gelu),
                Some(b"tanh") => Some(Activation::GeluTanh),
                Some(_) => None,
            },
            "Swish" if self.float("alpha", 1.0) == 1.0 => Some(Activation::Silu),
            "Selu" if self.attributes.is_empty() => Some(Activation::Selu),
            other => recurrent::activation(other, || parameter("alpha"), || parameter("beta")),
        }
    }
}

impl Constants<'_> {
    /// Weights whose shape sets a layer's width, so that it too must be fixed.
    pub fn sized_weights(&mut self, node: &OnnxNode, id: TensorId) -> Result<LiteralValues<f32>> {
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
        let mut values = self.sized_weights(node, node.input(1)?)?;
        if values.ndim() == 1 {
            values.insert_axis_inplace(Axis(1));
        }
        let matrix: Option<ArcArray2<f32>> = values.into_dimensionality().ok();
        let matrix = matrix.filter(|matrix| node.integer("transA", 0) == 0 && !matrix.is_empty());
        let matrix = matrix.ok_or_else(|| node.refuse("is not a dense layer"))?;
        Ok(if node.integer("transB", 0) == 0 { matrix.reversed_axes() } else { matrix })
    }

    /// The constant one of two operands.
    pub fn other_operand(&mut self, node: &OnnxNode) -> Result<LiteralValues<f32>> {
        let slot = usize::from(self.graph.is_dynamic(node.input(0)?));
        self.floats(node, node.input(slot)?)
    }

    /// An optional input with a value for each feature.
    pub fn vector(&mut self, node: &OnnxNode, slot: usize) -> Result<Option<Array1<f32>>> {
        let values = node.optional(slot).map(|id| self.sized_weights(node, id)).transpose()?;
        Ok(values.map(|values| values.iter().copied().collect()))
    }

    /// An array that a layer can own.
    pub fn owned<D: Dimension>(&mut self, values: ArcArray<f32, D>) -> Result<Array<f32, D>> {
        self.charge::<f32>(values.shape())?;
        self.forget();
        // A shared array would be copied with its strides, and then once more by the model.
        Ok(match values.is_standard_layout() {
            true => values.into_owned(),
            false => values.as_standard_layout().into_owned(),
        })
    }

    pub fn embedding(&mut self, node: &OnnxNode) -> Result<Embedding> {
        let table = self.table(node)?;
        Ok(Embedding { table: self.owned(table)? })
    }

    /// A Gemm's third input is its bias, if that is a constant vector.
    pub fn dense(&mut self, node: &OnnxNode, has_bias: bool) -> Result<Dense> {
        let matrix = self.matrix(node)?;
        let weights = self.owned(matrix)? * node.float("alpha", 1.0);
        let mut dense = Dense { weights, bias: None, activation: Activation::Linear };
        if let Some(id) = node.optional(2).filter(|_| has_bias) {
            add_bias(&mut dense, node, &(self.floats(node, id)? * node.float("beta", 1.0)))?;
        }
        Ok(dense)
    }

    pub fn norm(&mut self, node: &OnnxNode) -> Result<Norm> {
        let kind =
            if node.operator == "RMSNormalization" { NormKind::Rms } else { NormKind::Layer };
        let (scale, shift) = (self.vector(node, 1)?, self.vector(node, 2)?);
        Ok(Norm { kind, epsilon: node.float("epsilon", 1e-5), scale, shift })
    }

    pub fn batch_norm(&mut self, node: &OnnxNode) -> Result<Rescale> {
        let mut arrays: [Array1<f32>; 4] = Default::default();
        for (slot, array) in (1..).zip(&mut arrays) {
            *array = self.vector(node, slot)?.ok_or_else(|| node.misfit())?;
        }
        Rescale::from_batch_norm(arrays, node.float("epsilon", 1e-5)).map_err(|_| node.misfit())
    }

    /// A node as a list takes it. The Add after a MatMul is not yet part of it.
    pub fn layer(&mut self, node: &OnnxNode) -> Result<Layer> {
        Ok(match &*node.operator {
            _ if node.is_recurrent() => self.recurrent(node)?.into(),
            "Gather" => self.embedding(node)?.into(),
            "MatMul" | "Gemm" => self.dense(node, true)?.into(),
            "LayerNormalization" | "RMSNormalization" if node.integer("axis", -1) == -1 => {
                self.norm(node)?.into()
            }
            "BatchNormalization" => {
                node.check_not_training().and_then(|()| self.batch_norm(node))?.into()
            }
            "Conv" => {
                let weights = self.sized_weights(node, node.input(1)?)?;
                let kernel = weights.shape().get(2..).unwrap_or_default();
                let windows = node.windows(kernel, &vec![None; kernel.len()])?;
                let axis = kernel.iter().position(|&size| size > 1).unwrap_or(0);
                let is_flat =
                    |(at, it): (usize, &Window)| at == axis || it.padding == [0; 2] && it.size == 1;
                if kernel.is_empty() || !windows.iter().enumerate().all(is_flat) {
                    return Err(node.not_over_time());
                }
                self.convolution(node, weights, axis, windows[axis])?.into()
            }
            operator => match node.activation() {
                Some(activation) => activation.into(),
                None => {
                    return Err(Error::Unsupported(format!(
                        "a list has no {} layer",
                        shown(operator)
                    )));
                }
            },
        })
    }

    /// A Conv that slides along this one of its kernel's axes. Its other axes join the channels.
    pub fn convolution(
        &mut self,
        node: &OnnxNode,
        weights: LiteralValues<f32>,
        axis: usize,
        window: Window,
    ) -> Result<Convolution> {
        let (outputs, axis) = (weights.shape()[0], axis + 2);
        let order = Vec::from_iter((0..weights.ndim()).filter(|&it| it != axis).chain([axis]));
        let shape = (outputs, weights.len() / (outputs * window.size).max(1), window.size);
        let weights = self.owned(weights.permuted_axes(order))?.into_shape_with_order(shape);
        Ok(Convolution {
            bias: self.vector(node, 2)?,
            groups: node.integer("group", 1).try_into().map_err(|_| node.misfit())?,
            ..Convolution::new(weights.map_err(|_| node.misfit())?, window)
        })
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
