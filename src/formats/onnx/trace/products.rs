//! Embeddings, matrix products and norms.

use super::Tracer;
use super::pointwise::affine;
use super::tensor::{AxisRole, Column, OnnxTensor, columns_of};
use crate::Arithmetic::{Add, Divide, Multiply, Subtract};
use crate::formats::onnx::graph::OnnxNode;
use crate::{Activation, Dense, Result, Selector, Value};

impl Tracer<'_> {
    /// The input of tokens that a tensor is.
    pub fn tokens_of(&self, x: &OnnxTensor) -> Option<usize> {
        match x.value() {
            Some(Value::Input(input)) if self.facts.embeddings.contains_key(&input) => Some(input),
            _ => None,
        }
    }

    pub fn embed(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let x = self.input(node, 1)?;
        let Some(input) = self.tokens_of(&x).filter(|&it| self.layers.width(Value::Input(it)) == 1)
        else {
            return Err(
                node.refuse("looks up something other than one token of an input for each step")
            );
        };
        let embedding = self.constants.embedding(node)?;
        let y = self.layer(node, embedding, &[Value::Input(input)])?;
        self.layers.embedded.entry(input).or_insert(y);
        let shape = [x.columns.shape(), &[self.layers.width(y)]].concat();
        let columns = self.constants.spread(node, columns_of(y, 0, &shape[x.rank()..]), &shape)?;
        let rank = x.rank();
        Ok(OnnxTensor { columns, is_integer: false, ..x.with_axis(rank, AxisRole::Features) })
    }

    pub fn dense(
        &mut self,
        node: &OnnxNode,
        columns: &[Column],
        mut layer: Dense,
    ) -> Result<Value> {
        let columns = self.operand(node, columns, [&mut layer.weights])?;
        let x = self.value(node, &columns)?;
        self.layer(node, layer, &[x])
    }

    /// MatMul and Gemm.
    pub fn multiply(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let (graph, right) = (self.graph, node.input(1)?);
        let weights =
            (!graph.is_dynamic(right)).then(|| self.constants.get(node, right)).transpose()?;
        let rank = weights.map(|weights| weights.shape().len());
        let bias = node.optional(2).filter(|&id| !graph.is_dynamic(id));
        let bias = bias.map(|id| self.constants.get(node, id)).transpose()?;
        let is_dense = rank.is_some_and(|rank| rank <= 2) && node.integer("transA", 0) == 0;
        let has_bias = is_dense
            && bias.is_some_and(|it| it.shape().iter().rev().skip(1).all(|&size| size == 1));
        let y = if is_dense {
            let x = self.input(node, 0)?;
            let last = x.rank().checked_sub(1).ok_or_else(|| node.misfit())?;
            let count = self.constants.matrix(node)?.ncols();
            let y = self.along(node, x, (last, Some(count)), |this, columns| {
                let dense = this.constants.dense(node, has_bias)?;
                this.dense(node, columns, dense)
            })?;
            if rank == Some(1) { y.without_axis(last) } else { y }
        } else {
            let y = self.product(node)?;
            self.activate(node, y, &[affine(node.float("alpha", 1.0), 0.0)])?
        };
        let Some(addend) = node.optional(2).filter(|_| !has_bias) else { return Ok(y) };
        let addend = self.tensor(node, addend)?;
        let addend = self.activate(node, addend, &[affine(node.float("beta", 1.0), 0.0)])?;
        self.arithmetic(node, Add, [y, addend])
    }

    /// A product with weights on the left, or one of attention: each step's score, or the sum of the
    /// steps by their weights.
    fn product(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let mut operands = [self.input(node, 0)?, self.input(node, 1)?];
        let ranks = operands.each_ref().map(OnnxTensor::rank);
        if ranks.contains(&0) {
            return Err(node.misfit());
        }
        for (operand, flag) in operands.iter_mut().zip(["transA", "transB"]) {
            if node.integer(flag, 0) != 0 && operand.rank() == 2 {
                *operand = operand.clone().swapped(0, 1);
            }
        }
        let [a, b] = operands;
        let b = if ranks[1] == 1 { b.with_axis(1, AxisRole::Features) } else { b };
        let rank = ranks[0].max(b.rank());
        let (a, b) = (a.with_rank(rank), b.with_rank(rank));
        let (rows, summed) = (a.extent(rank - 2), a.extent(rank - 1));
        let y = if a.is_constant() && a.columns.len() == rows * summed && a.steps.is_none() {
            let weights = a.columns.iter().filter_map(|column| column.number()).collect();
            let weights = ndarray::Array2::from_shape_vec((rows, summed), weights)
                .expect("they were counted");
            let dense = Dense { weights, bias: None, activation: Activation::Linear };
            self.along(node, b, (rank - 2, Some(summed)), |this, columns| {
                this.dense(node, columns, dense)
            })?
        } else {
            let outer = [self.shape(&a)[rank - 2], self.shape(&b)[rank - 1]];
            let has_steps = a.roles[rank - 2].has_time() || b.roles[rank - 1].has_time();
            if outer[0].min(outer[1]) > 1
                && (has_steps && a.steps.is_some() && b.steps.is_some()
                    || a.steps.or(b.steps).is_none())
            {
                return Err(
                    node.refuse("multiplies two sequences with each other, as self-attention does")
                );
            }
            let (a, b) =
                (a.with_axis(rank, AxisRole::Features), b.with_axis(rank - 2, AxisRole::Features));
            let products = self.arithmetic(node, Multiply, [a, b])?;
            self.reduce_axes(node, products, &[rank - 1], Selector::Sum)?.without_axis(rank - 1)
        };
        let y = if ranks[1] == 1 { y.without_axis(rank - 1) } else { y };
        Ok(if ranks[0] == 1 { y.without_axis(rank - 2) } else { y })
    }

    pub fn normalize(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let x = self.input(node, 0)?;
        match &*node.operator {
            "BatchNormalization" | "InstanceNormalization" => self.normalize_channels(node, x),
            _ => {
                let (shape, first) =
                    (self.shape(&x), node.axis(node.integer("axis", -1), x.rank())?);
                let mut x = x;
                for axis in first..shape.len() {
                    x = self.as_features(node, x, axis, None)?;
                }
                let flat = [&shape[..first], &[shape[first..].iter().product()]].concat();
                let x = self.reshaped(&x, &flat).ok_or_else(|| node.misfit())?;
                let y = self.along(node, x, (first, None), |this, columns| {
                    let (x, norm) = (this.value(node, columns)?, this.constants.norm(node)?);
                    this.layer(node, norm, &[x])
                })?;
                self.reshaped(&y, &shape).ok_or_else(|| node.misfit())
            }
        }
    }

    /// Each channel by its statistics, which are given or are its own over time.
    fn normalize_channels(&mut self, node: &OnnxNode, x: OnnxTensor) -> Result<OnnxTensor> {
        node.check_not_training()?;
        let rank = x.rank();
        if rank < 2 || node.integer("spatial", 1) == 0 {
            return Err(node.misfit());
        }
        let is_stored = node.inputs().skip(1).all(|id| !self.graph.is_dynamic(id));
        if node.operator == "BatchNormalization" && is_stored && x.columns.len() == x.extent(1) {
            return self.along(node, x, (1, None), |this, columns| {
                let (x, rescale) = (this.value(node, columns)?, this.constants.batch_norm(node)?);
                this.layer(node, rescale, &[x])
            });
        }
        let each_channel = |this: &mut Self, slot| {
            let vector = this.input(node, slot)?;
            Ok((2..rank).fold(vector, |vector, _| {
                let end = vector.rank();
                vector.with_axis(end, AxisRole::Features)
            }))
        };
        let (centered, variance) = if node.operator == "BatchNormalization" {
            let mean = each_channel(self, 3)?;
            (self.arithmetic(node, Subtract, [x, mean])?, each_channel(self, 4)?)
        } else {
            let axes = Vec::from_iter(2..rank);
            let mean = self.reduce_axes(node, x.clone(), &axes, Selector::Mean)?;
            let centered = self.arithmetic(node, Subtract, [x, mean])?;
            let squares = self.activate(node, centered.clone(), &[Activation::Square])?;
            (centered, self.reduce_axes(node, squares, &axes, Selector::Mean)?)
        };
        let root = [affine(1.0, node.float("epsilon", 1e-5)), Activation::Sqrt];
        let deviation = self.activate(node, variance, &root)?;
        let steps: [(_, Result<_>); 3] = [
            (Divide, Ok(deviation)),
            (Multiply, each_channel(self, 1)),
            (Add, each_channel(self, 2)),
        ];
        steps.into_iter().try_fold(centered, |y, (how, by)| self.arithmetic(node, how, [y, by?]))
    }
}
