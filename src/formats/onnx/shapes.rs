//! What the operators that only move values do to a shape. Constants and the model's data both
//! follow these rules.

use super::constants::Constants;
use super::graph::OnnxNode;
use super::growth::Growth;
use crate::Result;
use crate::formats::bounds;

/// The reason for refusing a node that no runtime could run at the traced size.
pub(super) const MISFIT: &str = "does not fit the shape of its input";

/// One axis of a Slice, with its bounds as the file gives them.
pub(super) struct AxisSlice {
    pub axis: usize,
    pub start: i64,
    pub end: i64,
    pub step: i64,
    /// Of `start` and `end`.
    pub growth: [Growth; 2],
}

impl AxisSlice {
    /// The first index and the number of indices, on an axis of this size.
    pub fn within(&self, size: usize) -> (usize, usize) {
        let size = size as i128;
        let wrap = |bound: i64| i128::from(bound) + if bound < 0 { size } else { 0 };
        let (start, end) = (wrap(self.start), wrap(self.end));
        let (first, span) = if self.step > 0 {
            (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size))
        } else {
            let first = start.max(0).min(size - 1);
            (first, first - end.clamp(-1, size - 1))
        };
        (first.max(0) as usize, (span.max(0) as u64).div_ceil(self.step.unsigned_abs()) as usize)
    }
}

/// An index that may count from the end.
pub(super) fn position(index: i64, size: usize) -> Option<usize> {
    let wrapped = if index < 0 { i128::from(index) + size as i128 } else { index.into() };
    usize::try_from(wrapped).ok().filter(|&index| index < size)
}

pub(super) fn count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size))
}

impl OnnxNode {
    pub fn misfit(&self) -> crate::Error {
        self.refuse(MISFIT)
    }

    pub fn axis(&self, index: i64, rank: usize) -> Result<usize> {
        position(index, rank).ok_or_else(|| self.misfit())
    }

    pub fn permutation(&self, rank: usize) -> Result<Vec<usize>> {
        let Some(attribute) = self.attribute("perm") else { return Ok((0..rank).rev().collect()) };
        let order: Vec<_> =
            attribute.integers.iter().map(|&axis| self.axis(axis, rank)).collect::<Result<_>>()?;
        let is_complete = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        is_complete.then_some(order).ok_or_else(|| self.misfit())
    }
}

impl Constants<'_> {
    /// A short list that older opsets give as an attribute, and newer ones as an input.
    pub fn list(
        &mut self,
        node: &OnnxNode,
        attribute: &str,
        slot: usize,
    ) -> Result<Option<Vec<i64>>> {
        let list = match (node.attribute(attribute), node.optional(slot)) {
            (Some(attribute), _) => attribute.integers.clone(),
            (None, Some(id)) => {
                let list = self.integers(node, id)?;
                // Only sizes and bounds may follow the input's size.
                if matches!(attribute, "axes" | "steps") {
                    self.check_fixed(node, id)?;
                }
                list.iter().copied().collect()
            }
            (None, None) => return Ok(None),
        };
        (list.len() <= bounds::AXES).then_some(Some(list)).ok_or_else(|| node.misfit())
    }

    pub fn cuts(&mut self, node: &OnnxNode, rank: usize) -> Result<Vec<AxisSlice>> {
        let starts = self.list(node, "starts", 1)?.unwrap_or_default();
        let ends = self.list(node, "ends", 2)?.unwrap_or_default();
        let axes =
            self.list(node, "axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
        let steps = self.list(node, "steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
        if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
            return Err(node.misfit());
        }
        let cut = |at: usize| {
            Ok(AxisSlice {
                axis: node.axis(axes[at], rank)?,
                start: starts[at],
                end: ends[at],
                step: steps[at],
                growth: [1, 2].map(|slot| self.varying.at(node.optional(slot), at)),
            })
        };
        (0..starts.len()).map(cut).collect()
    }

    /// The part of its input that a Split gives at this output.
    pub fn split(&mut self, node: &OnnxNode, slot: usize, shape: &[usize]) -> Result<AxisSlice> {
        let axis = node.axis(node.integer("axis", 0), shape.len())?;
        let even = shape[axis].div_ceil(node.outputs.len()) as i64;
        let (start, size) = match self.list(node, "split", 1)? {
            Some(sizes) if sizes.len() == node.outputs.len() => (
                sizes[..slot].iter().fold(0i64, |sum, &size| sum.saturating_add(size)),
                sizes[slot],
            ),
            Some(_) => return Err(node.misfit()),
            None => (even.saturating_mul(slot as i64), even),
        };
        let sum = |parts: usize| {
            // A list of sizes is no longer than this, and even parts are fixed.
            let parts =
                (0..parts.min(bounds::AXES)).map(|part| self.varying.at(node.optional(1), part));
            parts.fold(Growth::Fixed, Growth::plus)
        };
        Ok(AxisSlice {
            axis,
            start,
            end: start.saturating_add(size),
            step: 1,
            growth: [sum(slot), sum(slot + 1)],
        })
    }

    /// For a Squeeze or Unsqueeze, the input axis behind each output axis; `None` for a new one.
    pub fn kept_axes(&mut self, node: &OnnxNode, shape: &[usize]) -> Result<Vec<Option<usize>>> {
        let axes = self.list(node, "axes", 1)?;
        let resolve = |axes: Vec<i64>, rank| {
            axes.iter().map(|&axis| node.axis(axis, rank)).collect::<Result<Vec<_>>>()
        };
        let mut old = 0..shape.len();
        if node.operator == "Squeeze" {
            let gone = match axes {
                Some(axes) => resolve(axes, shape.len())?,
                None => old.clone().filter(|&axis| shape[axis] == 1).collect(),
            };
            let kept = old.filter(|axis| !gone.contains(axis)).map(Some).collect();
            return gone
                .iter()
                .all(|&axis| shape[axis] == 1)
                .then_some(kept)
                .ok_or_else(|| node.misfit());
        }
        let axes = axes.unwrap_or_default();
        let rank = shape.len() + axes.len();
        let new = resolve(axes, rank)?;
        let kept: Vec<_> =
            (0..rank).map(|axis| if new.contains(&axis) { None } else { old.next() }).collect();
        (rank <= bounds::AXES).then_some(kept).ok_or_else(|| node.misfit())
    }

    /// The result of a Reshape or Flatten.
    pub fn reshaped(&mut self, node: &OnnxNode, shape: &[usize]) -> Result<Vec<usize>> {
        let target = if node.operator == "Flatten" {
            let axis = node.integer("axis", 1);
            let axis = if axis == shape.len() as i64 {
                shape.len()
            } else {
                node.axis(axis, shape.len())?
            };
            vec![count(&shape[..axis]).ok_or_else(|| node.misfit())? as i64, -1]
        } else {
            self.list(node, "shape", 1)?.unwrap_or_default()
        };
        let copies = node.integer("allowzero", 0) == 0;
        let solve = || {
            let size = |(axis, &size): (usize, &i64)| match size {
                0 if copies => shape.get(axis).copied(),
                -1 => Some(1),
                _ => size.try_into().ok(),
            };
            let mut sizes: Vec<usize> =
                target.iter().enumerate().map(size).collect::<Option<_>>()?;
            if let Some(free) = target.iter().position(|&size| size == -1) {
                sizes[free] = count(shape)?.checked_div(count(&sizes)?)?;
            }
            (count(&sizes)? == count(shape)?).then_some(sizes)
        };
        solve().ok_or_else(|| node.misfit())
    }
}
