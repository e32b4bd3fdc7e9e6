//! Slice, Split and Gather.

use super::tensor::{AxisRole, OnnxTensor};
use super::{ROWS, Tracer};
use crate::formats::onnx::constants::cut;
use crate::formats::onnx::graph::OnnxNode;
use crate::formats::onnx::growth::Growth;
use crate::formats::onnx::shapes::{AxisSlice, position};
use crate::{Direction, Operation, Result, Selector, Value};

/// A bound past this is meant to be open-ended.
const ENDLESS: i64 = 1 << 29;

/// What a cut keeps of an axis at every size, as Python writes it.
#[derive(Clone, Copy, PartialEq)]
enum Kept {
    Steps { start: isize, end: Option<isize>, stride: usize },
    Reversed,
}

const ALL: Kept = Kept::Steps { start: 0, end: None, stride: 1 };

impl Kept {
    /// `None` unless each bound is a number, or a fixed distance from the end of the axis.
    fn of(cut: &AxisSlice, (size, growth): (usize, Growth)) -> Option<Self> {
        let size = i64::try_from(size).ok()?;
        let bound = |value: i64, own: Growth| match own {
            Growth::Fixed => Some(value.clamp(-ENDLESS, ENDLESS)),
            Growth::Irregular => None,
            _ if own == growth && value >= size => Some(ENDLESS),
            _ if own == growth => Some(value - size).filter(|_| value >= 0),
            _ => (own == growth.times(-1) && value <= -size).then_some(-ENDLESS),
        };
        let (start, end) = (bound(cut.start, cut.growth[0])?, bound(cut.end, cut.growth[1])?);
        match cut.step {
            -1 if (start == -1 || start == ENDLESS) && end == -ENDLESS => Some(Self::Reversed),
            1..ENDLESS => Some(Self::Steps {
                start: if start == -ENDLESS { 0 } else { start as isize },
                end: (end < ENDLESS).then_some(end as isize),
                stride: cut.step as usize,
            }),
            _ => None,
        }
    }
}

impl Tracer<'_> {
    pub fn slice(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let x = self.input(node, 0)?;
        self.constants.cuts(node, x.rank())?.iter().try_fold(x, |x, cut| self.cut(node, x, cut))
    }

    /// A part with no values is refused only if it is read.
    pub fn split(&mut self, node: &OnnxNode, slot: usize) -> Result<super::Traced> {
        let x = self.input(node, 0)?;
        let (shape, is_even) =
            (self.shape(&x), node.optional(1).is_none() && node.attribute("split").is_none());
        let part = self.constants.split(node, slot, &shape)?;
        let x = if is_even { self.as_features(node, x, part.axis, None)? } else { x };
        match part.within(shape[part.axis]) {
            (_, 0) => Ok(super::Traced::Empty),
            _ => self.cut(node, x, &part).map(super::Traced::Tensor),
        }
    }

    /// A SequenceAt after a SplitToSequence, which is how PyTorch may write `chunk` and `unbind`.
    pub fn part_of_split(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let split = self.graph.producer(node.input(0)?).map(|it| it.0);
        let split = split
            .filter(|it| it.operator == "SplitToSequence")
            .ok_or_else(|| node.unsupported())?;
        let x = self.input(split, 0)?;
        let axis = split.axis(split.integer("axis", 0), x.rank())?;
        let x = self.as_features(split, x, axis, None)?;
        let (mut sizes, mut is_repeated) = (vec![1], true);
        if let Some(id) = split.optional(1) {
            let given = self.constants.integers(split, id)?;
            self.constants.check_fixed(split, id)?;
            (sizes, is_repeated) = (given.iter().copied().collect(), given.ndim() == 0);
        }
        let extent = x.extent(axis) as i64;
        if sizes.iter().any(|&size| size < i64::from(is_repeated)) {
            return Err(split.misfit());
        }
        if is_repeated {
            sizes = vec![sizes[0]; x.extent(axis).div_ceil(sizes[0].min(extent) as usize)];
        }
        let index = self.constants.number(node, 1)?.and_then(|it| position(it as i64, sizes.len()));
        let index = index.ok_or_else(|| node.misfit())?;
        let start = sizes[..index].iter().fold(0i64, |sum, &size| sum.saturating_add(size));
        let (end, growth) = (start.saturating_add(sizes[index]), [Growth::Fixed; 2]);
        let y = self.cut(node, x, &AxisSlice { axis, start, end, step: 1, growth })?;
        let keeps_axis = split.optional(1).is_some() || split.integer("keepdims", 1) != 0;
        Ok(if keeps_axis { y } else { y.without_axis(axis) })
    }

    pub fn gather(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let (x, id) = (self.input(node, 0)?, node.input(1)?);
        let (axis, indices) =
            (node.axis(node.integer("axis", 0), x.rank())?, self.constants.integers(node, id)?);
        if let (Some(&start), 1, ..2) = (indices.first(), indices.len(), indices.ndim()) {
            if x.roles[axis] == AxisRole::Features {
                position(start, x.extent(axis)).ok_or_else(|| node.misfit())?;
            }
            let growth = self.constants.varying.at(Some(id), 0);
            let end = if start == -1 {
                (i64::MAX, Growth::Fixed)
            } else {
                (start.saturating_add(1), growth)
            };
            let y = self.cut(
                node,
                x,
                &AxisSlice { axis, start, end: end.0, step: 1, growth: [growth, end.1] },
            )?;
            return Ok(if indices.ndim() == 0 { y.without_axis(axis) } else { y });
        }
        self.constants.check_fixed(node, id)?;
        let mut x = self.as_features(node, x, axis, None)?;
        x.roles.splice(axis..=axis, vec![AxisRole::Features; indices.ndim()]);
        x.columns = self.constants.rearrange(node, 0, x.columns)?;
        if x.columns.is_empty() { Err(node.misfit()) } else { Ok(x) }
    }

    pub fn cut(
        &mut self,
        node: &OnnxNode,
        mut x: OnnxTensor,
        part: &AxisSlice,
    ) -> Result<OnnxTensor> {
        let (axis, size) = (part.axis, self.sizes(&x)[part.axis]);
        let (kept, is_literal) = (Kept::of(part, size), part.growth == [Growth::Fixed; 2]);
        if kept == Some(ALL) {
            return Ok(x);
        }
        if !is_literal && (kept.is_none() || x.roles[axis] == AxisRole::Features) {
            return Err(node.refuse(
                "has bounds that are computed from the input's size, and that are no fixed distance \
                 from the ends of their axis",
            ));
        }
        match (x.roles[axis], x.steps, kept) {
            (AxisRole::Batch, ..)
                if part.within(size.0) == (0, size.0)
                    && (part.step == 1 || size == (1, ROWS))
                    && (self.has_one_row || self.rows > 1 && !self.has_open_rows) =>
            {
                return Ok(x);
            }
            (AxisRole::Time, Some(steps), _)
                if self.is_frame(steps) && part.within(1) == (0, 1) =>
            {
                return Ok(x);
            }
            (AxisRole::Time, _, Some(Kept::Reversed)) => {
                return Ok(OnnxTensor { is_flipped: !x.is_flipped, ..x });
            }
            (AxisRole::Time, Some(steps), Some(Kept::Steps { start, end, stride })) => {
                // An exporter writes the length of its example where the model had the length.
                let is_tied = !steps.is_open && is_literal && end == Some(steps.example as isize);
                let ascends = end.is_none_or(|end| {
                    if start < 0 { end <= 0 && start < end } else { end < 0 || start < end }
                });
                if !is_tied && ascends && part.within(size.0).1 > 0 {
                    return self.cut_steps(node, x, (start, end, stride));
                }
                x = self.pin(node, x, None)?;
                if part.within(size.0).1 > 1 {
                    x.columns = cut(x.columns, part);
                    return self.as_time(node, x, axis);
                }
            }
            _ => x = self.as_features(node, x, axis, None)?,
        }
        x.columns = cut(x.columns, part);
        if x.columns.is_empty() { Err(node.refuse("leaves no values")) } else { Ok(x) }
    }

    fn cut_steps(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        (start, end, stride): (isize, Option<isize>, usize),
    ) -> Result<OnnxTensor> {
        if end == Some(start + 1) || (start, end) == (-1, None) {
            let index = if x.is_flipped { -1 - start } else { start };
            return Ok(self
                .each_feature(node, x, |this, x| this.step(node, x, index))?
                .0
                .timeless());
        }
        let x = self.in_order(node, x)?;
        if let (Some(value), 0, Some(end @ ..0), 1) = (x.value(), start, end, stride)
            && let Some(y) = self.shorten_padding(node, &x, value, end.unsigned_abs())?
        {
            return Ok(y);
        }
        self.over_steps(node, x, Operation::Steps { start, end, stride }.into())
    }

    /// One step of a value. The first of a reverse layer is its final state, which needs no whole row.
    pub fn step(&mut self, node: &OnnxNode, x: Value, index: isize) -> Result<Value> {
        let layer = self.layers.draft.layer(x).and_then(|(layer, _)| layer.as_recurrent());
        let selector = match index {
            -1 => Selector::Last,
            0 if layer.is_some_and(|layer| layer.direction() == Direction::Reverse) => {
                Selector::Final
            }
            _ => Selector::Step(index),
        };
        self.assist(node, selector, &[x])
    }
}
