//! Reshape and Flatten: which axes of the result are the batch and time.

use super::Tracer;
use super::tensor::{AxisRole, OnnxTensor};
use crate::Result;
use crate::formats::onnx::graph::OnnxNode;
use crate::formats::onnx::shapes::count;

/// An axis, and the number of values that the axes before it span.
#[derive(Clone, Copy)]
struct Placed {
    role: AxisRole,
    size: usize,
    before: usize,
}

impl Tracer<'_> {
    pub fn reshape(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let x = self.input(node, 0)?;
        let target = self.constants.reshaped(node, &self.shape(&x));
        if let Some(y) = target.as_ref().ok().and_then(|target| self.reshaped(&x, target)) {
            return Ok(y);
        }
        // A dense layer after a flattened sequence shows how many steps that has.
        let width = self.graph.width_for_weights(node.outputs[0], &mut self.constants);
        let steps = width.map(|width| width / x.columns.len());
        if x.steps.is_none()
            || x.roles.iter().any(|role| role.has_time() && role.has_batch()) && self.rows > 1
        {
            return target.and_then(|_| Err(node.mixes_rows()));
        }
        let x = self.pin(node, x, steps)?;
        // A shape that fitted before is no misfit of the file's.
        let pinned = self.constants.reshaped(node, &self.shape(&x));
        let pinned =
            pinned.map_err(|error| if target.is_ok() { node.mixes_rows() } else { error })?;
        self.reshaped(&x, &pinned).ok_or_else(|| node.mixes_rows())
    }

    /// The same values in another shape, unless that cuts through the batch or time.
    pub fn reshaped(&self, x: &OnnxTensor, target: &[usize]) -> Option<OnnxTensor> {
        let (rows, steps) = ((AxisRole::Batch, self.rows), (AxisRole::Time, x.step_count()));
        let factors = x.roles.iter().zip(self.shape(x)).flat_map(|(&role, size)| match role {
            AxisRole::BatchTime => vec![rows, steps],
            AxisRole::TimeBatch => vec![steps, rows],
            _ => vec![(role, size)],
        });
        let source = placed(factors)?;
        let mut result = placed(target.iter().map(|&size| (AxisRole::Features, size)))?;

        let mut outer =
            source.iter().filter(|it| it.role != AxisRole::Features && it.size > 1).peekable();
        while let Some(own) = outer.next() {
            let axis = result.iter_mut().find(|it| it.before == own.before && it.size > 1)?;
            axis.role = own.role;
            if axis.size != own.size {
                let end = own.before * own.size;
                outer.next_if(|next| next.before == end && next.size * own.size == axis.size)?;
                axis.role = if own.role == AxisRole::Batch {
                    AxisRole::BatchTime
                } else {
                    AxisRole::TimeBatch
                };
            }
        }
        // An axis of size 1 keeps its place among its like, or else takes the first that is free.
        for own in source.iter().filter(|it| it.role != AxisRole::Features && it.size == 1) {
            let is_like = |it: &Placed| it.size == 1 && it.before == own.before;
            let like = Vec::from_iter(source.iter().filter(|it| is_like(it)));
            let mut places = Vec::from_iter(result.iter_mut().filter(|it| is_like(it)));
            let place = match places.len() == like.len() {
                true => like.iter().position(|it| it.role == own.role),
                false => places.iter().position(|it| it.role == AxisRole::Features),
            };
            place.into_iter().for_each(|place| places[place].role = own.role);
        }

        let extent = |it: &Placed| if it.role == AxisRole::Features { it.size } else { 1 };
        let extents = Vec::from_iter(result.iter().map(extent));
        (count(&extents)? == x.columns.len()).then_some(())?;
        let columns = ndarray::ArrayD::from_shape_vec(extents, x.list()).ok()?.into();
        Some(OnnxTensor { roles: result.iter().map(|it| it.role).collect(), columns, ..x.clone() })
    }
}

fn placed(axes: impl Iterator<Item = (AxisRole, usize)>) -> Option<Vec<Placed>> {
    let mut total = 1usize;
    axes.map(|(role, size)| {
        let before = total;
        total = total.checked_mul(size)?;
        Some(Placed { role, size, before })
    })
    .collect()
}
