//! A part of a model's output, its gradient, and the losses that turn one into the other.

use ndarray::{Array2, ArrayView1, ArrayView3, ArrayViewMut3, Axis, Zip, aview_mut1};

use super::optimizer::sum_of_squares;
use crate::model::{Batch, TargetView, step};
use crate::{Activation, Error, Loss, Result};

/// Writes the activation of one output vector into another.
pub(super) type Activate = dyn FnMut(Activation, &[f32], &mut [f32]) + Send;

/// A `[rows, steps, features]` array that keeps its memory when its shape changes.
#[derive(Default)]
pub(super) struct Block {
    values: Vec<f32>,
    shape: [usize; 3],
}

impl Block {
    /// The values that it then holds are of no use.
    pub fn reshape(&mut self, shape: [usize; 3]) -> Result<ArrayViewMut3<'_, f32>> {
        let length = shape.iter().fold(1usize, |length, &size| length.saturating_mul(size));
        if length > self.values.len() {
            let refused = |()| Error::OutOfMemory(format!("a tape of shape {shape:?}"));
            self.values = bytemuck::try_zeroed_vec(length).map_err(refused)?;
        }
        self.shape = shape;
        Ok(self.view_mut())
    }

    pub fn view(&self) -> ArrayView3<'_, f32> {
        ArrayView3::from_shape(self.shape, &self.values).expect("it was sized for the shape")
    }

    pub fn view_mut(&mut self) -> ArrayViewMut3<'_, f32> {
        ArrayViewMut3::from_shape(self.shape, &mut self.values).expect("it was sized for the shape")
    }
}

#[derive(Default)]
pub(super) struct Output {
    pub values: Block,
    pub gradient: Block,
    /// The words of the batch that the values came from.
    words: Option<Array2<u8>>,
}

impl Output {
    /// Makes room for the output of a batch, and gives the place for its values.
    pub fn prepare(&mut self, batch: Batch, features: usize) -> Result<ArrayViewMut3<'_, f32>> {
        let (rows, steps) = batch.size();
        self.words = batch.words.map(|words| words.to_owned());
        self.gradient.reshape([rows, steps, features])?;
        self.values.reshape([rows, steps, features])
    }

    /// Sets the gradient of `scale` times the sum of the loss, and gives that product.
    pub fn apply_loss(
        &mut self,
        activate: &mut Activate,
        loss: Loss,
        targets: TargetView,
        scale: f32,
    ) -> f64 {
        let [rows, steps, features] = self.values.shape;
        let vectors = self.values.values.chunks(features);
        let gradients = self.gradient.values.chunks_mut(features);
        let mut total = 0.0;
        for ((row, step), (y, gradient)) in
            ndarray::indices((rows, steps)).into_iter().zip(vectors.zip(gradients))
        {
            if self.words.as_ref().is_some_and(|words| words[[row, step]] & step::VALID == 0) {
                gradient.fill(0.0);
                continue;
            }
            total += match targets {
                TargetView::Classes(classes) => {
                    cross_entropy(activate, y, classes[[row, step]] as usize, gradient).into()
                }
                TargetView::Values(values) => {
                    let values =
                        values.index_axis_move(Axis(0), row).index_axis_move(Axis(0), step);
                    match loss {
                        Loss::BinaryCrossEntropy => binary(activate, y, values, gradient),
                        _ => squared(y, values, gradient),
                    }
                }
            };
            // A derivative that scaling would make subnormal would slow the whole backward pass.
            let smallest = f32::MIN_POSITIVE / scale;
            for derivative in gradient {
                *derivative = if derivative.abs() < smallest { 0.0 } else { *derivative } * scale;
            }
        }
        total * f64::from(scale)
    }
}

/// Like the other losses, gives the value for one vector and writes its gradient `dy`.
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
