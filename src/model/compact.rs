//! A weight matrix as a precision stores it.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::Precision;
use super::limits::zeroed;
use crate::{Error, Result};

/// The largest magnitude of an int8 code.
const LARGEST_CODE: f32 = 127.0;
/// An input whose weights are within this many powers of two of the median input's has no scale.
const USUAL_SPREAD: i32 = 2;
/// The largest power of two of an input's scale, either way. More would make subnormal products.
const WIDEST_SPREAD: i32 = 24;
/// Rounding can move the size of an input's weights past a power of two, and so change its scale. It is
/// repeated until none does, so that the rounded values give the same codes again.
const MOST_ROUNDINGS: usize = 8;

/// How one `[outputs, inputs]` matrix is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MatrixFormat {
    pub precision: Precision,
    pub inputs: usize,
    /// Whether its inputs may be features in different units, which integers need scales for.
    pub scales_inputs: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct CompactMatrix {
    pub format: MatrixFormat,
    pub values: CompactValues,
}

/// Row-major.
#[derive(Clone, Debug)]
pub(crate) enum CompactValues {
    F32(Vec<f32>),
    F16(Vec<f16>),
    Bf16(Vec<bf16>),
    /// A weight is its code times the scales of its output and of its input.
    Int8 {
        codes: Vec<i8>,
        output_scales: Vec<f32>,
        input_scales: Vec<f32>,
    },
}

impl CompactValues {
    /// The weights or their codes, in the machine's byte order.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::F32(values) => bytemuck::cast_slice(values),
            Self::F16(values) => bytemuck::cast_slice(values),
            Self::Bf16(values) => bytemuck::cast_slice(values),
            Self::Int8 { codes, .. } => bytemuck::cast_slice(codes),
        }
    }
}

impl MatrixFormat {
    /// A power of two for each input. A feature in the thousands is trained to weights in the
    /// thousandths, which one scale for each output would round to zero.
    pub fn input_scales(self, values: &[f32]) -> Vec<f32> {
        if !self.scales_inputs {
            return vec![1.0; self.inputs];
        }
        let mut totals = vec![0.0; self.inputs];
        for row in values.chunks_exact(self.inputs) {
            for (total, value) in totals.iter_mut().zip(row) {
                *total += if value.is_finite() { value.abs() } else { 0.0 };
            }
        }
        let exponents =
            totals.iter().map(|total: &f32| total.to_bits() >> (f32::MANTISSA_DIGITS - 1));
        let mut used = Vec::from_iter(exponents.clone().filter(|&exponent| exponent > 0));
        used.sort_unstable();
        let median = used.get(used.len() / 2).map_or(0, |&exponent| exponent as i32);
        let scale = |exponent: u32| match exponent as i32 - median {
            spread if spread.abs() <= USUAL_SPREAD => 1.0,
            spread => libm::ldexpf(1.0, spread.clamp(-WIDEST_SPREAD, WIDEST_SPREAD)),
        };
        exponents.map(scale).collect()
    }
}

/// The largest magnitude, or NaN if any is not finite.
pub(crate) fn largest_magnitude(values: impl Iterator<Item = f32>) -> f32 {
    let largest = f32::from_bits(values.map(|it| it.abs().to_bits()).max().unwrap_or(0));
    if largest.is_finite() { largest } else { f32::NAN }
}

/// The nearest integer to a value of less than 2²² in magnitude. `round` is a call on plain x86-64.
#[inline]
pub(crate) fn nearest_integer(value: f32) -> i32 {
    const ROUND: f32 = 12_582_912.0;
    ((value + ROUND).to_bits() as i32).wrapping_sub(ROUND.to_bits() as i32)
}

/// Writes the int8 codes of one output's weights, and gives its scale. That has 16 significant bits,
/// so that its products with the codes are exact, and is NaN if a weight is not finite.
pub(crate) fn quantize_row(row: &[f32], input_scales: &[f32], codes: &mut [i8]) -> f32 {
    let scaled = || row.iter().zip(input_scales).map(|(weight, scale)| weight / scale);
    let scale = f32::from_bits((largest_magnitude(scaled()) / LARGEST_CODE).to_bits() & !0xff);
    if scale.is_normal() {
        let inverse = scale.recip();
        codes
            .iter_mut()
            .zip(scaled())
            .for_each(|(to, it)| *to = nearest_integer(it * inverse) as i8);
        return scale;
    }
    codes.fill(0);
    if scale.is_nan() { scale } else { 0.0 }
}

impl CompactMatrix {
    pub fn new(format: MatrixFormat, values: &[f32]) -> Result<Self> {
        let mut matrix = Self::zeros(format, values.len() / format.inputs)?;
        matrix.store(values)?;
        Ok(matrix)
    }

    pub fn zeros(format: MatrixFormat, outputs: usize) -> Result<Self> {
        let count = outputs.saturating_mul(format.inputs);
        let values = match format.precision {
            Precision::F32 => CompactValues::F32(zeroed("a matrix", count)?),
            Precision::F16 => CompactValues::F16(zeroed("a matrix", count)?),
            Precision::Bf16 => CompactValues::Bf16(zeroed("a matrix", count)?),
            Precision::Int8 => CompactValues::Int8 {
                codes: zeroed("a matrix", count)?,
                output_scales: zeroed("a matrix", outputs)?,
                input_scales: vec![1.0; format.inputs],
            },
        };
        Ok(Self { format, values })
    }

    /// Replaces all weights with the nearest that it can hold.
    pub fn store(&mut self, values: &[f32]) -> Result<()> {
        let largest = match &mut self.values {
            CompactValues::F32(stored) => {
                stored.copy_from_slice(values);
                return Ok(());
            }
            CompactValues::F16(stored) => {
                stored.convert_from_f32_slice(values);
                f16::MAX.to_f32()
            }
            CompactValues::Bf16(stored) => {
                stored.convert_from_f32_slice(values);
                bf16::MAX.to_f32()
            }
            CompactValues::Int8 { .. } => return self.quantize(values),
        };
        values.iter().find(|it| it.is_finite() && it.abs() > largest).map_or(Ok(()), |value| {
            let precision = self.format.precision;
            Err(Error::Unsupported(format!(
                "the weight {value} is too large for {precision}; use f32"
            )))
        })
    }

    fn quantize(&mut self, values: &[f32]) -> Result<()> {
        let format = self.format;
        let mut scales = format.input_scales(values);
        self.set_codes(values, &scales);
        if !format.scales_inputs {
            return Ok(());
        }
        let mut rounded = zeroed("a matrix", values.len())?;
        for _ in 1..MOST_ROUNDINGS {
            self.decode(&mut rounded);
            if std::mem::replace(&mut scales, format.input_scales(&rounded)) == scales {
                break;
            }
            self.set_codes(&rounded, &scales);
        }
        Ok(())
    }

    fn set_codes(&mut self, values: &[f32], scales: &[f32]) {
        if let CompactValues::Int8 { codes, output_scales, input_scales } = &mut self.values {
            input_scales.copy_from_slice(scales);
            let rows = values.chunks_exact(scales.len()).zip(codes.chunks_exact_mut(scales.len()));
            for ((row, codes), scale) in rows.zip(output_scales) {
                *scale = quantize_row(row, scales, codes);
            }
        }
    }

    pub fn decode(&self, target: &mut [f32]) {
        let rows = target.chunks_exact_mut(self.format.inputs).enumerate();
        rows.for_each(|(output, row)| self.decode_row(output, row));
    }

    /// Writes one output's weights to the start of `target`.
    #[inline]
    pub fn decode_row(&self, output: usize, target: &mut [f32]) {
        let inputs = self.format.inputs;
        let (row, target) = (output * inputs..(output + 1) * inputs, &mut target[..inputs]);
        match &self.values {
            CompactValues::F32(stored) => target.copy_from_slice(&stored[row]),
            CompactValues::F16(stored) => stored[row].convert_to_f32_slice(target),
            CompactValues::Bf16(stored) => stored[row].convert_to_f32_slice(target),
            CompactValues::Int8 { codes, output_scales, input_scales } => {
                let output_scale = output_scales[output];
                for ((to, &code), scale) in target.iter_mut().zip(&codes[row]).zip(input_scales) {
                    *to = f32::from(code) * output_scale * scale;
                }
            }
        }
    }
}
