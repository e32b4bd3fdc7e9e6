//! A part of a model's output, its gradient, and the losses that turn one into the other.

use ndarray::{Array2, ArrayView1, ArrayView3, ArrayViewMut3, Axis, aview1};

use crate::model::{Batch, TargetView, step};
use crate::{Error, Loss, Result};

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
    pub fn apply_loss(&mut self, loss: Loss, targets: TargetView, scale: f32) -> f64 {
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
            total += f64::from(match targets {
                TargetView::Classes(classes) => {
                    cross_entropy(y, classes[[row, step]] as usize, scale, gradient)
                }
                TargetView::Values(values) => {
                    let values =
                        values.index_axis_move(Axis(0), row).index_axis_move(Axis(0), step);
                    match loss {
                        Loss::BinaryCrossEntropy => pointwise(binary, y, values, scale, gradient),
                        _ => pointwise(squared, y, values, scale, gradient),
                    }
                }
            });
        }
        total * f64::from(scale)
    }
}

fn cross_entropy(logits: &[f32], class: usize, scale: f32, gradient: &mut [f32]) -> f32 {
    let largest = logits.iter().fold(f32::NEG_INFINITY, |largest, &logit| largest.max(logit));
    for (exponential, logit) in gradient.iter_mut().zip(logits) {
        // The floor keeps subnormal numbers, which are slow, out of the backward pass.
        *exponential = (logit - largest).clamp(-40.0, 0.0).exp();
    }
    let sum = aview1(gradient).sum();
    let factor = scale / sum;
    gradient.iter_mut().for_each(|exponential| *exponential *= factor);
    gradient[class] -= scale;
    sum.ln() + (largest - logits[class])
}

/// Sums a loss that takes an output and its target, and gives its value and slope.
fn pointwise(
    loss: impl Fn(f32, f32) -> (f32, f32),
    outputs: &[f32],
    targets: ArrayView1<f32>,
    scale: f32,
    gradient: &mut [f32],
) -> f32 {
    let mut sum = 0.0;
    for ((&output, &target), gradient) in outputs.iter().zip(targets).zip(gradient) {
        let (value, slope) = loss(output, target);
        sum += f64::from(value);
        *gradient = scale * slope;
    }
    sum as f32
}

fn squared(output: f32, target: f32) -> (f32, f32) {
    ((output - target).powi(2), 2.0 * (output - target))
}

fn binary(logit: f32, target: f32) -> (f32, f32) {
    let small = (-logit.abs()).clamp(-40.0, 0.0).exp();
    let probability = if logit > 0.0 { 1.0 } else { small } / (1.0 + small);
    (logit.max(0.0) - logit * target + small.ln_1p(), probability - target)
}
