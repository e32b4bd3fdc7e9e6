//! What a caller says that the outputs should be.

use ndarray::{ArrayView, ArrayView2, Dimension, Ix2, IxDyn};

use super::input::View;

/// What a model's outputs should be. A view of `f32` converts to [`values`](Self::values), and one
/// of `u32` to [`classes`](Self::classes).
///
/// Targets are time-first if the input is. Those at masked steps may hold anything, and so may
/// those with a weight of zero.
///
/// ```
/// use wgpu_rnn::ndarray::array;
/// use wgpu_rnn::train::Targets;
///
/// let tags = array![[0u32, 2, 99], [1, 1, 0]];
/// let targets = Targets::classes(tags.view()).class_weights(&[0.2, 1.0, 3.0]).ignoring(99);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Targets<'a> {
    pub(super) content: TargetContent<'a>,
    pub(super) weights: Option<View<'a, f32, IxDyn>>,
    pub(super) class_weights: Option<&'a [f32]>,
    pub(super) ignored: Option<u32>,
}

#[derive(Clone, Debug)]
pub(super) enum TargetContent<'a> {
    Values(View<'a, f32, IxDyn>),
    Classes(View<'a, u32, IxDyn>),
    Labels(View<'a, u32, Ix2>, &'a [usize]),
    Named(Vec<(&'a str, Targets<'a>)>),
}

impl<'a, D: Dimension> From<ArrayView<'a, f32, D>> for Targets<'a> {
    fn from(values: ArrayView<'a, f32, D>) -> Self {
        Self::values(values)
    }
}

impl<'a, D: Dimension> From<ArrayView<'a, u32, D>> for Targets<'a> {
    fn from(classes: ArrayView<'a, u32, D>) -> Self {
        Self::classes(classes)
    }
}

impl<'a> Targets<'a> {
    /// In the shape of the output. For either cross-entropy they are probabilities, from 0 to 1.
    pub fn values<D: Dimension>(values: ArrayView<'a, f32, D>) -> Self {
        Self::new(TargetContent::Values(values.into_dyn()))
    }

    /// For cross-entropy: `[batch, time]`, or `[batch]` if the output has no time axis.
    pub fn classes<D: Dimension>(classes: ArrayView<'a, u32, D>) -> Self {
        Self::new(TargetContent::Classes(classes.into_dyn()))
    }

    /// For CTC: `[batch, longest]` even if the input is time-first, and how many count in each row.
    pub fn labels(labels: ArrayView2<'a, u32>, lengths: &'a [usize]) -> Self {
        Self::new(TargetContent::Labels(labels, lengths))
    }

    /// Those of each output of a model under its name, in any order.
    pub fn named(outputs: impl IntoIterator<Item = (&'a str, Targets<'a>)>) -> Self {
        Self::new(TargetContent::Named(outputs.into_iter().collect()))
    }

    pub(super) fn new(content: TargetContent<'a>) -> Self {
        Self { content, weights: None, class_weights: None, ignored: None }
    }

    /// Makes the loss a weighted mean. There is a weight for each row, `[batch]`, or, except for
    /// CTC, for each step, `[batch, time]`.
    pub fn weights<D: Dimension>(self, weights: ArrayView<'a, f32, D>) -> Self {
        Self { weights: Some(weights.into_dyn()), ..self }
    }

    /// A weight for each output feature: PyTorch's `weight` for cross-entropy, and its
    /// `pos_weight` for binary cross-entropy.
    pub fn class_weights(self, weights: &'a [f32]) -> Self {
        Self { class_weights: Some(weights), ..self }
    }

    /// Leaves out the steps with this class, which may be any number: PyTorch's `ignore_index`.
    pub fn ignoring(self, class: u32) -> Self {
        Self { ignored: Some(class), ..self }
    }
}
