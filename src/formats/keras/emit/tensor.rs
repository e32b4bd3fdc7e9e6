//! A Keras tensor as a value of the graph, and the conversions that a layer may need first.

use super::LayerEmitter;
use crate::formats::draft::{Drafted, MaskSource};
use crate::formats::keras::wiring::Sizes;
use crate::{Layer, Operation, Result, Value};

/// The axes that Keras sees after the batch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Axes {
    /// `[features]`
    Vector,
    /// `[time]`, held as a sequence of one feature.
    Steps,
    /// `[time, features]`
    Sequence,
    /// `[features, time]`, held as a sequence.
    Transposed,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Axis {
    Time,
    Features,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum KerasMask {
    Of(MaskSource),
    /// What a merge makes of different masks.
    Mixed,
}

#[derive(Clone, Copy)]
pub(super) struct KerasTensor {
    pub value: Value,
    pub axes: Axes,
    /// Zero while it is open.
    pub width: usize,
    /// The length of its time axis, if the model fixes it.
    pub steps: Option<usize>,
    /// The value has no time axis, and Keras repeats it for `steps`.
    pub is_repeated: bool,
    /// Keras holds the value's steps last to first.
    pub is_flipped: bool,
    /// The mask that Keras hands to the next layer.
    pub mask: Option<KerasMask>,
}

impl KerasTensor {
    pub fn vector(value: Value, width: usize) -> Self {
        Self {
            value,
            axes: Axes::Vector,
            width,
            steps: None,
            is_repeated: false,
            is_flipped: false,
            mask: None,
        }
    }

    /// A vector with a time axis put in.
    pub fn repeated(self, axes: Axes, steps: usize) -> Self {
        Self { axes, steps: Some(steps), is_repeated: true, ..self }
    }

    /// Whether the value has a time axis.
    pub fn has_steps(self) -> bool {
        self.axes != Axes::Vector && !self.is_repeated
    }

    pub fn order(self) -> &'static [Axis] {
        match self.axes {
            Axes::Vector => &[Axis::Features],
            Axes::Steps => &[Axis::Time],
            Axes::Sequence => &[Axis::Time, Axis::Features],
            Axes::Transposed => &[Axis::Features, Axis::Time],
        }
    }

    pub fn sizes(self) -> Sizes {
        let size = |axis: &Axis| if *axis == Axis::Time { self.steps } else { Some(self.width) };
        self.order().iter().map(size).collect()
    }
}

/// The place of Keras' `axis` among this many after the batch.
pub(super) fn position(axis: isize, count: usize) -> Option<usize> {
    let from_batch = if axis < 0 { axis + count as isize + 1 } else { axis };
    usize::try_from(from_batch - 1).ok().filter(|&position| position < count)
}

impl LayerEmitter<'_> {
    /// Adds the Keras layer's own node.
    pub(super) fn apply(&mut self, x: KerasTensor, layer: impl Into<Layer>) -> Result<KerasTensor> {
        self.named(self.name.into(), x, layer.into())
    }

    /// Adds a node that stands for no Keras layer, named as in a layer list.
    pub(super) fn assist(
        &mut self,
        x: KerasTensor,
        layer: impl Into<Layer>,
    ) -> Result<KerasTensor> {
        let layer = layer.into();
        self.named(format!("@{}", layer.kind()), x, layer)
    }

    /// The caller sees to any change of the axes or the steps.
    pub(super) fn named(
        &mut self,
        name: String,
        x: KerasTensor,
        layer: Layer,
    ) -> Result<KerasTensor> {
        let width = match &layer {
            Layer::Embedding(layer) => layer.table.ncols(),
            Layer::Dense(layer) => layer.weights.nrows(),
            Layer::Convolution(layer) => layer.weights.dim().0,
            Layer::Operation(Operation::Features { start, end }) => end - start,
            Layer::Operation(Operation::SumFeatures) => 1,
            Layer::Operation(Operation::Flatten(steps)) => x.width.saturating_mul(*steps),
            Layer::Operation(Operation::Unflatten(steps)) => x.width / steps,
            _ => x.width,
        };
        let is_summary =
            matches!(layer, Layer::Select(_) | Layer::Operation(Operation::Flatten(_)));
        let value = self.push(&name, layer, &[x], width)?;
        Ok(if is_summary {
            KerasTensor::vector(value, width)
        } else {
            KerasTensor { value, width, ..x }
        })
    }

    pub(super) fn axis(&self, x: KerasTensor, axis: isize) -> Result<Axis> {
        match position(axis, x.order().len()) {
            Some(position) => Ok(x.order()[position]),
            None => self.refuse(&format!("its axis {axis} is neither time nor the features")),
        }
    }

    /// For a layer that works on the last axis.
    pub(super) fn features_last(&mut self, x: KerasTensor) -> Result<KerasTensor> {
        match x.axes {
            Axes::Vector | Axes::Sequence => Ok(x),
            Axes::Steps => self.flatten(x),
            Axes::Transposed => self.refuse(TRANSPOSED),
        }
    }

    pub(super) fn flatten(&mut self, x: KerasTensor) -> Result<KerasTensor> {
        match (x.axes, x.steps) {
            (Axes::Vector, _) => Ok(x),
            (_, Some(1)) if x.is_repeated => Ok(KerasTensor::vector(x.value, x.width)),
            (Axes::Transposed, _) if x.width > 1 => self.refuse(TRANSPOSED),
            (_, None) => {
                self.refuse("it flattens steps whose number the model's input leaves open")
            }
            (_, Some(steps)) => {
                let x = self.every_step(x)?;
                self.assist(x, Operation::Flatten(steps))
            }
        }
    }

    /// For a layer that takes `[time, features]`.
    pub(super) fn sequence(&mut self, x: KerasTensor) -> Result<KerasTensor> {
        match x.axes {
            Axes::Sequence => self.spread(x),
            Axes::Transposed => self.refuse(TRANSPOSED),
            _ => self.refuse("it needs a sequence of vectors"),
        }
    }

    /// For a layer that reads across time and takes no notice of a mask.
    pub(super) fn every_step(&mut self, x: KerasTensor) -> Result<KerasTensor> {
        let x = self.in_order(KerasTensor { mask: None, ..x })?;
        self.spread(x)
    }

    /// Gives a repeated value its steps.
    pub(super) fn spread(&mut self, x: KerasTensor) -> Result<KerasTensor> {
        match x.steps.filter(|_| x.is_repeated) {
            Some(steps) => {
                self.assist(KerasTensor { is_repeated: false, ..x }, Operation::Repeat(steps))
            }
            None => Ok(x),
        }
    }

    /// Puts the steps in Keras' order.
    pub(super) fn in_order(&mut self, x: KerasTensor) -> Result<KerasTensor> {
        match x.is_flipped {
            true => self.assist(KerasTensor { is_flipped: false, ..x }, Operation::Reverse),
            false => Ok(x),
        }
    }

    /// The mask of a tensor, for a layer that obeys it.
    pub(super) fn mask_of(&self, x: KerasTensor) -> Result<Option<MaskSource>> {
        match x.mask {
            Some(KerasMask::Mixed) => self.refuse("its mask is merged from two different ones"),
            Some(KerasMask::Of(mask)) => Ok(Some(mask)),
            None => Ok(None),
        }
    }

    /// Leaves out the steps that Keras masks. It does not reverse a mask with its steps.
    pub(super) fn masked(&mut self, x: KerasTensor) -> Result<KerasTensor> {
        let Some(mask) = self.mask_of(x)? else { return Ok(x) };
        let x = self.in_order(x)?;
        Ok(KerasTensor { value: self.push("@mask", Drafted::Mask(mask), &[x], x.width)?, ..x })
    }
}

const TRANSPOSED: &str = "it has time as its last axis, after a Permute that is not undone";
