//! What the outputs should be, and the model whose outputs a loss reads.

use std::ops::Range;

use ndarray::{ArrayView, ArrayViewD, Dimension, s};

use super::engine::Engine;
use super::memory;
use crate::model::{Batch, TargetView, step};
use crate::{Activation, Error, Input, Layer, Loss, Model, Result, Selector};

/// What a model's outputs should be. A view of `f32` or of `u32` converts to this.
///
/// Targets are time-first if the input is. Those at masked steps may hold anything.
#[derive(Clone, Debug)]
pub enum Targets<'a> {
    /// In the shape of the output. For binary cross-entropy each lies between 0 and 1.
    Values(ArrayViewD<'a, f32>),
    /// For cross-entropy: `[batch, time]`, or `[batch]` if the model has a selector.
    Classes(ArrayViewD<'a, u32>),
}

impl<'a, D: Dimension> From<ArrayView<'a, f32, D>> for Targets<'a> {
    fn from(values: ArrayView<'a, f32, D>) -> Self {
        Self::Values(values.into_dyn())
    }
}

impl<'a, D: Dimension> From<ArrayView<'a, u32, D>> for Targets<'a> {
    fn from(classes: ArrayView<'a, u32, D>) -> Self {
        Self::Classes(classes.into_dyn())
    }
}

/// A loss with targets that fit a batch.
pub(super) struct Objective<'a> {
    loss: Loss,
    targets: TargetView<'a>,
    /// What turns the sum over the valid steps into the mean.
    scale: f32,
}

impl<'a> Objective<'a> {
    pub fn new(
        loss: Loss,
        targets: Targets<'a>,
        model: &Model,
        input: &Input,
        batch: Batch,
    ) -> Result<Self> {
        let (targets, values_each) = match (loss, targets) {
            (Loss::CrossEntropy, Targets::Classes(classes)) => {
                (TargetView::Classes(input.arrange_classes(model, classes)?), 1)
            }
            (Loss::CrossEntropy, _) | (_, Targets::Classes(_)) => {
                let fits = "cross-entropy takes u32 classes, and the other losses take f32 values";
                return Err(Error::Invalid(format!("the targets do not fit {loss:?}: {fits}")));
            }
            (_, Targets::Values(values)) => (
                TargetView::Values(input.arrange_output(model, "targets", values)?),
                model.outputs(),
            ),
        };

        let (rows, steps) = batch.size();
        let is_valid = |row, step| batch.word(row, step) & step::VALID != 0;
        let selector = model.selector().map(|(_, selector)| selector);
        let mut objective = Self { loss, targets, scale: 0.0 };
        let mut count = 0u64;
        for (row, step) in ndarray::indices((rows, if selector.is_some() { 1 } else { steps })) {
            if match selector {
                None => is_valid(row, step),
                Some(Selector::Last) => (0..steps).any(|step| is_valid(row, step)),
                Some(Selector::Final) => true,
            } {
                objective.check(row, step, model.outputs())?;
                count += values_each as u64;
            }
        }
        if count == 0 {
            return Err(Error::Invalid("the batch has no valid step to take a loss from".into()));
        }
        objective.scale = (count as f64).recip() as f32;
        Ok(objective)
    }

    fn check(&self, row: usize, step: usize, outputs: usize) -> Result<()> {
        let fault = match self.targets {
            TargetView::Classes(classes) => Some(classes[[row, step]])
                .filter(|&class| class as usize >= outputs)
                .map(|class| format!("class {class}, but the model has {outputs} outputs")),
            TargetView::Values(values) if self.loss == Loss::BinaryCrossEntropy => (0..outputs)
                .map(|feature| values[[row, step, feature]])
                .find(|value| !(0.0..=1.0).contains(value))
                .map(|value| format!("{value}, but binary cross-entropy takes 0 to 1")),
            TargetView::Values(_) => None,
        };
        fault.map_or(Ok(()), |fault| {
            Err(Error::Invalid(format!("the target at row {row}, step {step} is {fault}")))
        })
    }

    /// Applies the loss to the part of the output that the engine holds.
    pub fn apply(&self, engine: &mut dyn Engine, steps: Range<usize>, counted: bool) -> Result<()> {
        let part = match self.targets {
            TargetView::Values(values) => TargetView::Values(values.slice_move(s![.., steps, ..])),
            TargetView::Classes(classes) => TargetView::Classes(classes.slice_move(s![.., steps])),
        };
        engine.apply_loss(self.loss, part, self.scale, counted)
    }
}

/// The model without the final softmax or sigmoid that its cross-entropy applies by itself, which
/// is exact where the logarithm of a rounded probability is not.
pub(super) fn with_logits(model: &Model, loss: Loss) -> Result<Model> {
    let passes_on =
        |layer: &Layer| matches!(layer, Layer::Select(_) | Layer::Activation(Activation::Linear));
    let last = model.layers().iter().enumerate().rfind(|(_, layer)| !passes_on(layer));
    let (index, activation) = match last {
        Some((index, Layer::Dense(dense))) => (index, dense.activation),
        Some((index, Layer::Activation(activation))) => (index, *activation),
        _ => return Ok(model.clone()),
    };
    match (loss, activation) {
        (Loss::CrossEntropy, Activation::Softmax | Activation::LogSoftmax)
        | (Loss::BinaryCrossEntropy, Activation::Sigmoid) => {}
        (Loss::CrossEntropy, Activation::Sigmoid)
        | (Loss::BinaryCrossEntropy, Activation::Softmax | Activation::LogSoftmax) => {
            return Err(Error::Invalid(format!(
                "the model ends in {activation}, which does not fit {loss:?}: softmax goes with \
                 CrossEntropy, and sigmoid with BinaryCrossEntropy"
            )));
        }
        _ => return Ok(model.clone()),
    }
    memory::copy_model(model, |layers| match &mut layers[index] {
        Layer::Dense(dense) => dense.activation = Activation::Linear,
        layer => *layer = Layer::Activation(Activation::Linear),
    })
}
