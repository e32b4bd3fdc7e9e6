//! Nodes that rearrange, repeat or join values.

use ndarray::{ArrayD, Axis};

use super::Tracer;
use super::tensor::{AxisRole, Column, OnnxTensor};
use crate::Result;
use crate::formats::onnx::graph::OnnxNode;

impl Tracer<'_> {
    pub fn rearrange(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let mut x = self.input(node, 0)?;
        match &*node.operator {
            "Transpose" => {
                let order = node.permutation(x.rank())?;
                Ok(x.permuted(&order))
            }
            "Dropout" if self.constants.number(node, 2)?.is_some_and(|flag| flag != 0.0) => {
                Err(node.refuse("is in training mode; export after model.eval()"))
            }
            "Squeeze" | "Unsqueeze" => {
                if self.squeezes_open_time(node, &x)? {
                    x = self.pin(node, x, Some(1))?;
                }
                let kept = self.constants.kept_axes(node, &self.shape(&x))?;
                let dropped = (0..x.rank()).rev().filter(|&axis| !kept.contains(&Some(axis)));
                let added = (0..kept.len()).filter(|&axis| kept[axis].is_none());
                Ok(added.fold(dropped.fold(x, OnnxTensor::without_axis), |x, axis| {
                    x.with_axis(axis, AxisRole::Features)
                }))
            }
            _ => Ok(x),
        }
    }

    pub fn squeezes_open_time(&mut self, node: &OnnxNode, x: &OnnxTensor) -> Result<bool> {
        let time = x.time_axis().filter(|_| x.steps.is_some_and(|steps| steps.is_open));
        let axes = self.constants.list(node, "axes", 1)?.unwrap_or_default();
        let is_time = |&axis: &i64| time.is_some() && node.axis(axis, x.rank()).ok() == time;
        Ok(node.operator == "Squeeze" && axes.iter().any(is_time))
    }

    /// Expand and Tile.
    pub fn repeat(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let (counts, tiles) = (self.constants.sizes(node, 1)?, node.operator == "Tile");
        let mut x = self.input(node, 0)?.with_rank(counts.len());
        if counts.contains(&0) || (tiles && counts.len() != x.rank()) {
            return Err(node.misfit());
        }
        for (index, &count) in counts.iter().enumerate() {
            let axis = x.rank() - counts.len() + index;
            let size = self.sizes(&x)[axis].0;
            let is_kept =
                !tiles && (size == count || size > 1 && x.roles[axis] != AxisRole::Features);
            if count == 1 || is_kept {
                continue;
            }
            if !tiles && size > 1 {
                return Err(node.misfit());
            }
            let growth = self.constants.varying.at(node.optional(1), index);
            let is_taken = |x: &OnnxTensor, role: AxisRole| match role {
                AxisRole::Batch => x.roles.iter().any(|it| it.has_batch()),
                AxisRole::Time => x.steps.is_some_and(|steps| steps.example > 1),
                _ => true,
            };
            match self.role_of_size(count, growth) {
                Some((role, _)) if size > 1 || is_taken(&x, role) => {
                    let is_frozen = self.role_of_size(count, super::Growth::Irregular).is_some();
                    (!is_frozen).then_some(()).ok_or_else(|| node.follows_size())?;
                }
                Some((role, steps)) => {
                    if steps.is_some() {
                        x = self.pin(node, x, None)?;
                    }
                    (x.roles[axis], x.steps) = (role, steps.or(x.steps));
                    continue;
                }
                None => {}
            }
            if x.roles[axis].has_time() {
                x = self.pin(node, x, None)?;
            }
            x = self.as_features(node, x, axis, None)?;
            let mut shape = x.columns.shape().to_vec();
            shape[axis] = size.saturating_mul(count);
            self.constants.charge::<Column>(&shape)?;
            let source = |mut index: ndarray::IxDyn| {
                index[axis] %= size;
                x.columns[index]
            };
            x.columns = ArrayD::from_shape_fn(shape, source).into();
        }
        Ok(x)
    }

    pub fn concatenate(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let mut parts =
            node.inputs().map(|id| self.tensor(node, id)).collect::<Result<Vec<_>>>()?;
        let rank = parts.first().map_or(0, OnnxTensor::rank);
        let axis = node.axis(node.integer("axis", 0), rank)?;
        if parts.iter().any(|part| part.rank() != rank) {
            return Err(node.misfit());
        }
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let as_features = |part: OnnxTensor| {
            let part = if part.roles[axis].has_time() { self.pin(node, part, None)? } else { part };
            self.as_features(node, part, axis, None)
        };
        let parts = parts.into_iter().map(as_features).collect::<Result<_>>()?;
        let mut parts = self.align(node, parts, Some(axis))?;
        let count = parts.iter().map(|part| part.columns.len()).sum();
        self.constants.charge::<Column>(&[count])?;
        let views = Vec::from_iter(parts.iter().map(|part| part.columns.view()));
        let columns = ndarray::concatenate(Axis(axis), &views).map_err(|_| node.misfit())?.into();
        let is_integer = parts.iter().all(|part| part.is_integer);
        Ok(OnnxTensor { columns, is_integer, ..parts.swap_remove(0) })
    }
}
