//! What the outputs should be, and the loss of one vector against that.

use ndarray::{
    ArrayView, ArrayView1, ArrayView2, ArrayView3, ArrayViewD, Axis, Dimension, Zip, aview_mut1,
    aview1,
};

use super::{Activation, Batch, Layer, Loss, Model, Operation, Selector, Value, step};
use crate::{Error, Result};

/// What a model's outputs should be. A view of `f32` or of `u32` converts to this.
///
/// Targets are time-first if the input is. Those at masked steps may hold anything.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Targets<'a> {
    /// In the shape of the output. For binary cross-entropy each lies between 0 and 1.
    Values(ArrayViewD<'a, f32>),
    /// For cross-entropy: `[batch, time]`, or `[batch]` if the output has no time axis.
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

/// Checked targets for the whole input, arranged as the output is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TargetView<'a> {
    /// `[batch, time or 1, features]`
    Values(ArrayView3<'a, f32>),
    /// `[batch, time or 1]`
    Classes(ArrayView2<'a, u32>),
}

/// A loss on a model's one output, with targets that fit a batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Objective<'a> {
    pub loss: Loss,
    pub targets: TargetView<'a>,
    /// What turns the sum over the valid steps into the mean.
    pub scale: f32,
}

/// Writes the activation of one vector into another.
type Activate<'a> = dyn FnMut(Activation, &[f32], &mut [f32]) + 'a;

impl<'a> Objective<'a> {
    pub fn new(loss: Loss, targets: Targets<'a>, batch: Batch) -> Result<Self> {
        let (model, output) = (batch.model, &batch.model.output_ports()[0]);
        let (shape, reversed) = (batch.shape(output), model.has_reversed_output());
        let (targets, values_each) = match (loss, targets) {
            (Loss::CrossEntropy, Targets::Classes(classes)) => {
                Error::check_shape("target classes", &shape[..shape.len() - 1], classes.shape())?;
                (TargetView::Classes(batch.orient(output, reversed, classes)), 1)
            }
            (Loss::CrossEntropy, _) | (_, Targets::Classes(_)) => {
                let fits = "cross-entropy takes u32 classes, and the other losses take f32 values";
                return Err(Error::Invalid(format!("the targets do not fit {loss:?}: {fits}")));
            }
            (_, Targets::Values(values)) => {
                Error::check_shape("targets", &shape, values.shape())?;
                (TargetView::Values(batch.orient(output, reversed, values)), output.features)
            }
        };

        let timeline = model.timeline_of(output);
        let (flags, mut count) = (batch.flags(timeline), 0u64);
        let mut objective = Self { loss, targets, scale: 0.0 };
        for (row, step) in ndarray::indices((batch.rows(), batch.steps(timeline))) {
            if flags.is_none_or(|flags| flags[[row, step]] & step::VALID != 0) {
                objective.check(row, step, output.features)?;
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

    /// The share of the mean loss of the output `y` at one row and step. Writes its gradient `dy`.
    pub fn apply(
        &self,
        activate: &mut Activate,
        (row, step): (usize, usize),
        y: &[f32],
        dy: &mut [f32],
    ) -> f64 {
        let loss = match self.targets {
            TargetView::Classes(classes) => {
                cross_entropy(activate, y, classes[[row, step]] as usize, dy).into()
            }
            TargetView::Values(values) => {
                let values = values.index_axis_move(Axis(0), row).index_axis_move(Axis(0), step);
                match self.loss {
                    Loss::BinaryCrossEntropy => binary(activate, y, values, dy),
                    _ => squared(y, values, dy),
                }
            }
        };
        // A derivative that scaling would make subnormal would slow the whole backward pass.
        let smallest = f32::MIN_POSITIVE / self.scale;
        for derivative in dy {
            *derivative = if derivative.abs() < smallest { 0.0 } else { *derivative } * self.scale;
        }
        loss * f64::from(self.scale)
    }
}

fn cross_entropy(activate: &mut Activate, logits: &[f32], class: usize, dy: &mut [f32]) -> f32 {
    activate(Activation::Softmax, logits, dy);
    let mut loss = -dy[class].ln();
    if loss > 60.0 {
        // The probability may have underflowed, and its logarithm does not.
        activate(Activation::LogSoftmax, logits, dy);
        loss = -dy[class];
        activate(Activation::Softmax, logits, dy);
    }
    dy[class] -= 1.0;
    loss
}

fn binary(
    activate: &mut Activate,
    logits: &[f32],
    targets: ArrayView1<f32>,
    dy: &mut [f32],
) -> f64 {
    activate(Activation::Softplus, logits, dy);
    let terms = dy.iter().zip(logits).zip(&targets);
    let loss = terms.map(|((softplus, logit), target)| f64::from(softplus - logit * target)).sum();
    activate(Activation::Sigmoid, logits, dy);
    aview_mut1(dy).zip_mut_with(&targets, |derivative, target| *derivative -= target);
    loss
}

fn squared(outputs: &[f32], targets: ArrayView1<f32>, dy: &mut [f32]) -> f64 {
    Zip::from(&mut *dy).and(outputs).and(targets).for_each(|derivative, output, target| {
        *derivative = 2.0 * (output - target);
    });
    sum_of_squares(dy) / 4.0
}

/// Short f32 sums run in vector registers, and adding them up in f64 keeps the error small.
pub(crate) fn sum_of_squares(values: &[f32]) -> f64 {
    values.chunks(1024).map(|part| f64::from(aview1(part).dot(&aview1(part)))).sum()
}

impl Model {
    /// The model without the final softmax or sigmoid that its cross-entropy applies by itself,
    /// which is exact where the logarithm of a rounded probability is not.
    pub(crate) fn for_loss(&self, loss: Loss) -> Result<Self> {
        let [output] = self.output_ports() else {
            let reason = "a trainer takes its loss from one output; choose it with \
                          `Model::with_outputs`, or use `Backprop`";
            return Err(Error::Unsupported(reason.into()));
        };
        let (mut value, mut is_shared) = (output.value, false);
        let (index, activation) = loop {
            let Value::Layer(index) = value else { return Ok(self.clone()) };
            let readers = self.sources().iter().filter(|sources| sources.contains(&value)).count();
            is_shared |= readers > usize::from(value != output.value);
            match &self.layers()[index] {
                Layer::Select(Selector::Last | Selector::Step(_))
                | Layer::Operation(Operation::Mask)
                | Layer::Activation(Activation::Linear) => value = self.sources()[index][0],
                Layer::Dense(layer) => break (index, layer.activation),
                Layer::Convolution(layer) => break (index, layer.activation),
                Layer::Activation(activation) => break (index, *activation),
                _ => return Ok(self.clone()),
            }
        };
        let fitting = match activation {
            Activation::Softmax | Activation::LogSoftmax => Loss::CrossEntropy,
            Activation::Sigmoid => Loss::BinaryCrossEntropy,
            _ => return Ok(self.clone()),
        };
        if loss == Loss::MeanSquaredError {
            Ok(self.clone())
        } else if loss != fitting {
            Err(Error::Invalid(format!(
                "the model ends in {activation}, which does not fit {loss:?}: softmax goes with \
                 CrossEntropy, and sigmoid with BinaryCrossEntropy"
            )))
        } else if is_shared {
            let name = &self.names()[index];
            let reason = format!("the loss applies the {activation} of `{name}` by itself");
            Err(Error::Unsupported(format!("{reason}, so no other layer may read it")))
        } else {
            Ok(self.clone().with_logits(index))
        }
    }
}
