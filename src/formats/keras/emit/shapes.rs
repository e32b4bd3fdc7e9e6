//! The layers that take an axis away, put one in, or cut one.

use ndarray::Array1;

use super::LayerEmitter;
use super::tensor::{Axes, Axis, KerasTensor, position};
use crate::formats::keras::weightless::Index;
use crate::{Arithmetic, Operation, Result, Selector, limits};

impl LayerEmitter<'_> {
    /// `x` has its mask only if the layer obeys one.
    pub(super) fn reduce(
        &mut self,
        x: KerasTensor,
        selector: Selector,
        axis: isize,
        keeps_axis: bool,
    ) -> Result<KerasTensor> {
        if self.axis(x, axis)? == Axis::Time {
            let steps = if x.mask.is_some() { self.masked(x)? } else { self.every_step(x)? };
            let result = self.apply(steps, selector)?;
            return match (keeps_axis, x.axes) {
                (false, Axes::Steps) => self.refuse(NO_AXIS),
                (false, _) | (true, Axes::Steps) => Ok(result),
                (true, axes) => Ok(result.repeated(axes, 1)),
            };
        }
        let sum = self.apply(x, Operation::SumFeatures)?;
        let result = match selector {
            Selector::Sum => sum,
            Selector::Mean if x.width > 0 => self.divide(sum, x.width)?,
            _ => return self.refuse("only a sum or a mean over the features is supported"),
        };
        if keeps_axis { Ok(result) } else { self.without_features(result) }
    }

    fn without_features(&self, x: KerasTensor) -> Result<KerasTensor> {
        match x.axes {
            Axes::Vector => self.refuse(NO_AXIS),
            _ => Ok(KerasTensor { axes: Axes::Steps, ..x }),
        }
    }

    pub(super) fn transpose(&self, x: KerasTensor) -> Result<KerasTensor> {
        let axes = match x.axes {
            Axes::Sequence => Axes::Transposed,
            Axes::Transposed => Axes::Sequence,
            _ => return self.refuse("it needs two axes after the batch"),
        };
        Ok(KerasTensor { axes, mask: None, ..x })
    }

    pub(super) fn repeat(&mut self, x: KerasTensor, count: usize) -> Result<KerasTensor> {
        match x.axes {
            Axes::Vector => Ok(x.repeated(Axes::Sequence, count)),
            // Attention weights, on their way to a Permute.
            Axes::Steps => {
                limits::check("the repeats of a sequence", limits::FEATURES, count)?;
                let x = KerasTensor { axes: Axes::Transposed, mask: None, ..x };
                self.combine(Arithmetic::Multiply, x, 1, Array1::ones(count))
            }
            _ => self.refuse("it needs a vector"),
        }
    }

    /// A size of `None` takes what the others leave.
    pub(super) fn reshape(
        &mut self,
        x: KerasTensor,
        sizes: &[Option<usize>],
    ) -> Result<KerasTensor> {
        let is_time = |size: Option<usize>| x.has_steps() && (size.is_none() || size == x.steps);
        let keeps_order = x.axes != Axes::Transposed || x.width == 1;
        let kept = match *sizes {
            [steps] if is_time(steps) && x.width == 1 => Some(Axes::Steps),
            [steps, width] if is_time(steps) && width == Some(x.width) && keeps_order => {
                Some(Axes::Sequence)
            }
            [Some(1), steps] if is_time(steps) && x.width == 1 => Some(Axes::Transposed),
            _ => None,
        };
        if let Some(axes) = kept {
            return Ok(KerasTensor { axes, mask: None, ..x });
        }
        let flat = self.flatten(x)?;
        let (steps, width) = match *sizes {
            [width] if width.is_none_or(|width| width == flat.width) => return Ok(flat),
            [Some(steps @ 1..), width] => (steps, width.unwrap_or(flat.width / steps)),
            [None, Some(width @ 1..)] => (flat.width / width, width),
            _ => (0, 0),
        };
        match steps {
            _ if steps == 0 || steps.checked_mul(width) != Some(flat.width) => {
                self.refuse("its shape does not fit its input")
            }
            1 => Ok(flat.repeated(Axes::Sequence, 1)),
            _ => {
                let x = KerasTensor { axes: Axes::Sequence, steps: Some(steps), ..flat };
                self.apply(x, Operation::Unflatten(steps))
            }
        }
    }

    pub(super) fn expand(&mut self, x: KerasTensor, axis: isize) -> Result<KerasTensor> {
        let mut sizes = x.sizes();
        match position(axis, 2).filter(|_| sizes.len() == 1) {
            Some(position) => sizes.insert(position, Some(1)),
            None => return self.refuse("it must give two axes after the batch"),
        }
        self.reshape(x, &sizes)
    }

    pub(super) fn squeeze(&mut self, x: KerasTensor, axis: isize) -> Result<KerasTensor> {
        let mut sizes = x.sizes();
        match position(axis, sizes.len()).map(|position| sizes.remove(position)) {
            Some(Some(1)) if !sizes.is_empty() => self.reshape(x, &sizes),
            _ => self.refuse("it must drop one of two axes after the batch, whose size is 1"),
        }
    }

    pub(super) fn index(&mut self, x: KerasTensor, subscript: &[Index]) -> Result<KerasTensor> {
        let mut entries = subscript.to_vec();
        let given = entries.iter().filter(|it| matches!(it, Index::At(_) | Index::Slice { .. }));
        let omitted = vec![Index::ALL; (1 + x.order().len()).saturating_sub(given.count())];
        let place = entries.iter().position(|&entry| entry == Index::Ellipsis);
        entries.splice(place.map_or(entries.len()..entries.len(), |at| at..at + 1), omitted);
        let new_axis = entries.iter().position(|&entry| entry == Index::NewAxis);
        new_axis.map(|at| entries.remove(at));
        if entries[0] != Index::ALL || entries.len() != 1 + x.order().len() {
            return self.refuse("its subscript must keep the batch, and fit the other axes");
        }
        let dropped =
            |at: usize| entries[..at].iter().filter(|it| matches!(it, Index::At(_))).count();
        let mut result = x;
        // From the last axis, so that one which is dropped does not move the others.
        for (at, &entry) in entries.iter().enumerate().skip(1).rev() {
            result = match x.order()[at - 1] {
                _ if entry == Index::ALL => result,
                Axis::Time => self.index_time(result, entry)?,
                Axis::Features => self.index_features(result, entry)?,
            };
        }
        new_axis.map_or(Ok(result), |at| self.expand(result, (at - dropped(at)) as isize))
    }

    fn index_time(&mut self, x: KerasTensor, entry: Index) -> Result<KerasTensor> {
        let x = self.every_step(x)?;
        match entry {
            Index::At(_) if x.axes == Axes::Steps => self.refuse(NO_AXIS),
            Index::At(-1) => self.apply(x, Selector::Last),
            Index::At(step) => self.apply(x, Selector::Step(step)),
            Index::Slice { start: Some(-1), end: None, stride: 1 } if x.axes != Axes::Steps => {
                Ok(self.apply(x, Selector::Last)?.repeated(x.axes, 1))
            }
            Index::Slice { start: None, end: None, stride: -1 } => {
                self.apply(x, Operation::Reverse)
            }
            Index::Slice { start, end, stride: stride @ 1.. } => {
                let stride = stride as usize;
                let steps = x.steps.map(|steps| range(start, end, steps).len().div_ceil(stride));
                let start = start.unwrap_or(0);
                self.apply(KerasTensor { steps, ..x }, Operation::Steps { start, end, stride })
            }
            _ => self.refuse("its subscript of time is not supported"),
        }
    }

    fn index_features(&mut self, x: KerasTensor, entry: Index) -> Result<KerasTensor> {
        let kept = match entry {
            Index::At(at) => range(Some(at), Some(at + 1).filter(|&end| end != 0), x.width),
            Index::Slice { start, end, stride: 1 } => range(start, end, x.width),
            _ => 0..0,
        };
        if kept.is_empty() {
            return self.refuse("its subscript must keep neighbouring features");
        }
        let x = self.apply(x, Operation::Features { start: kept.start, end: kept.end })?;
        if matches!(entry, Index::At(_)) { self.without_features(x) } else { Ok(x) }
    }
}

/// What Python's `start:end` takes of this many items.
fn range(start: Option<isize>, end: Option<isize>, count: usize) -> std::ops::Range<usize> {
    let place = |index: isize| match usize::try_from(index) {
        Ok(index) => index.min(count),
        Err(_) => count.saturating_add_signed(index),
    };
    start.map_or(0, place)..end.map_or(count, place)
}

const NO_AXIS: &str = "it leaves no axis after the batch";
