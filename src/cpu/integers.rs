//! Weights as integers, several to a word, for the dot-product instructions.
//!
//! An int8 matrix keeps its own codes. An f16 or bf16 one becomes 16-bit integers, which every
//! instruction set multiplies at twice the rate of f32 or reads at half the cost.

use std::sync::Arc;

use super::buffer::{self, Buffer};
use super::kernels::{PAIR_LEVELS, PAIRS_SUMMED};
use super::matrix::Product;
use crate::Result;
use crate::model::{MatrixFormat, largest_magnitude, nearest_integer, quantize_row};

/// The product for one size of integer, on one instruction set.
pub(super) trait IntegerKernel: Send + Sync {
    fn layout(&self) -> WordLayout;

    fn multiply(&self, product: &Product);
}

/// How a kernel takes consecutive weights of one output.
#[derive(Clone, Copy)]
pub(super) struct WordLayout {
    /// 2 or 4.
    pub weights: usize,
    /// What is added to each of four, and the byte that it lies in.
    pub offset: u8,
    pub order: [usize; 4],
}

/// What the words of a matrix stand for: a code times the scales of its input and of its output.
pub(super) struct IntegerScales {
    pub kernel: Arc<dyn IntegerKernel>,
    pub input_scales: Buffer,
    pub output_scales: Buffer,
    format: MatrixFormat,
}

impl IntegerScales {
    pub fn new(
        kernel: Arc<dyn IntegerKernel>,
        format: MatrixFormat,
        outputs: usize,
    ) -> Result<Self> {
        let (input_scales, output_scales) =
            (Buffer::zeros(1, format.inputs)?, Buffer::zeros(1, outputs)?);
        Ok(Self { kernel, input_scales, output_scales, format })
    }

    /// The words of each output.
    pub fn words(&self) -> usize {
        self.format.inputs.div_ceil(self.kernel.layout().weights)
    }

    /// Takes the scales of the inputs from all of a model's matrix, as its rounding did.
    pub fn scale_inputs(&mut self, weights: &[f32]) {
        buffer::copy(&self.format.input_scales(weights), self.input_scales.values_mut());
    }

    /// The words of one output, whose scale it notes.
    pub fn encode(&mut self, output: usize, row: &[f32]) -> Vec<f32> {
        let (layout, input_scales) =
            (self.kernel.layout(), &self.input_scales.values()[..row.len()]);
        let (scale, length) =
            (&mut self.output_scales.values_mut()[output], row.len().next_multiple_of(4));
        if layout.weights == 2 {
            let mut codes = vec![0; length];
            *scale = quantize_pairs(row, input_scales, &mut codes);
            return bytemuck::pod_collect_to_vec(&codes[..row.len().next_multiple_of(2)]);
        }
        let mut codes = vec![0; length];
        *scale = quantize_row(row, input_scales, &mut codes);
        let word = |codes: &[i8; 4]| {
            f32::from_le_bytes(
                layout.order.map(|at| codes[at].cast_unsigned().wrapping_add(layout.offset)),
            )
        };
        codes.as_chunks().0.iter().map(word).collect()
    }

    /// The inverse of [`encode`](Self::encode).
    pub fn decode(&self, output: usize, words: &[f32], row: &mut [f32]) {
        let (layout, scale) = (self.kernel.layout(), self.output_scales.values()[output]);
        let code = |input: usize| match layout.weights {
            2 => f32::from(bytemuck::cast_slice::<_, i16>(words)[input]),
            _ => {
                let byte = words[input / 4].to_le_bytes()[layout.order[input % 4]];
                f32::from(byte.wrapping_sub(layout.offset).cast_signed())
            }
        };
        for (input, (weight, input_scale)) in
            row.iter_mut().zip(self.input_scales.values()).enumerate()
        {
            *weight = code(input) * scale * input_scale;
        }
    }
}

/// Writes the 16-bit codes of one output's weights, and gives its scale: the least power of two at
/// which no sum can overflow, whatever the values are. So all but the smallest weights stay exact.
fn quantize_pairs(row: &[f32], input_scales: &[f32], codes: &mut [i16]) -> f32 {
    /// The magnitudes of the codes in one sum may add up to this, before each is rounded.
    const MOST_TOTAL: u32 = i32::MAX as u32 / PAIR_LEVELS - PAIRS_SUMMED as u32 / 2;
    let scaled = Vec::from_iter(row.iter().zip(input_scales).map(|(weight, scale)| weight / scale));
    let largest = largest_magnitude(scaled.iter().copied());
    if largest.is_nan() {
        return largest;
    }
    let total = |run: &[f32]| run.iter().map(|&it| f64::from(it.abs())).sum::<f64>();
    let least = scaled.chunks(PAIRS_SUMMED).map(|run| total(run) / f64::from(MOST_TOTAL));
    let least = least.fold(f64::from(largest) / f64::from(i16::MAX), f64::max);
    let scale = libm::ldexpf(1.0, libm::frexp(least).1);
    if least == 0.0 || !scale.is_normal() {
        return 0.0;
    }
    let inverse = scale.recip();
    codes
        .iter_mut()
        .zip(scaled)
        .for_each(|(code, it)| *code = nearest_integer(it * inverse) as i16);
    scale
}
