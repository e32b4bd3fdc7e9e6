//! Cells from arrays in each framework's own layout.

use ndarray::{Array, ArrayView, ArrayView1, ArrayView2, Axis, RemoveAxis, Slice};

use super::{Cell, Rule};
use crate::{Error, Result};

/// Keras and ONNX both store a GRU as update, reset, candidate.
const GRU_FROM_UPDATE_FIRST: &[usize] = &[1, 0, 2];
/// ONNX stores an LSTM as input, output, forget, candidate.
const LSTM_FROM_ONNX: &[usize] = &[0, 2, 3, 1];

impl Rule {
    /// Its ONNX operator, and where that has each of our gate blocks.
    pub(crate) fn in_onnx(self) -> Option<(&'static str, &'static [usize])> {
        match self {
            Self::Elman { .. } => Some(("RNN", &[0])),
            Self::Gru { .. } => Some(("GRU", GRU_FROM_UPDATE_FIRST)),
            Self::Lstm { .. } => Some(("LSTM", LSTM_FROM_ONNX)),
            _ => None,
        }
    }
}

impl Cell {
    /// Where ONNX has each of our rows of peepholes.
    pub(crate) const PEEPHOLES_IN_ONNX: &[usize] = &[0, 2, 1];

    /// From PyTorch's `weight_ih`, `weight_hh`, `(bias_ih, bias_hh)` and `weight_hr`.
    pub fn from_pytorch(
        rule: Rule,
        weight_ih: ArrayView2<f32>,
        weight_hh: ArrayView2<f32>,
        biases: Option<(ArrayView1<f32>, ArrayView1<f32>)>,
        weight_hr: Option<ArrayView2<f32>>,
    ) -> Self {
        Self {
            input_bias: biases.map(|(input, _)| input.to_owned()),
            recurrent_bias: biases.map(|(_, recurrent)| recurrent.to_owned()),
            projection: weight_hr.map(|weights| weights.to_owned()),
            ..Self::new(rule, weight_ih.to_owned(), weight_hh.to_owned())
        }
    }

    /// From Keras' `kernel` `[I, G·H]`, `recurrent_kernel` `[H, G·H]` and `bias`, which is
    /// `[1, G·H]`, or `[2, G·H]` for a GRU with `reset_after`.
    pub fn from_keras(
        rule: Rule,
        kernel: ArrayView2<f32>,
        recurrent_kernel: ArrayView2<f32>,
        bias: Option<ArrayView2<f32>>,
    ) -> Result<Self> {
        let order = match rule {
            Rule::Elman { .. } => &[0],
            Rule::Gru { .. } => GRU_FROM_UPDATE_FIRST,
            Rule::Lstm { .. } => &[0, 1, 2, 3],
            _ => return Err(Error::Unsupported(format!("Keras has no {} cell", rule.name()))),
        };
        let input = reorder("kernel", kernel.t(), order)?;
        let recurrent = reorder("recurrent kernel", recurrent_kernel.t(), order)?;
        let mut cell = Self::new(rule, input, recurrent);
        if let Some(bias) = bias {
            let expected = [bias.nrows().clamp(1, 2), kernel.ncols()];
            Error::check_shape("bias", &expected, bias.shape())?;
            let mut rows = bias.outer_iter().map(|row| reorder("bias", row, order));
            cell.input_bias = rows.next().transpose()?;
            cell.recurrent_bias = rows.next().transpose()?;
        }
        Ok(cell)
    }

    /// From one direction of ONNX's `W` `[G·H, I]`, `R` `[G·H, H]`, `B` `[2·G·H]` and `P` `[3·H]`.
    pub fn from_onnx(
        rule: Rule,
        w: ArrayView2<f32>,
        r: ArrayView2<f32>,
        b: Option<ArrayView1<f32>>,
        p: Option<ArrayView1<f32>>,
    ) -> Result<Self> {
        let Some((_, order)) = rule.in_onnx() else {
            return Err(Error::Unsupported(format!("ONNX has no {} cell", rule.name())));
        };
        let mut cell = Self::new(rule, reorder("W", w, order)?, reorder("R", r, order)?);
        if let Some(b) = b {
            Error::check_shape("B", &[2 * w.nrows()], b.shape())?;
            let (input, recurrent) = b.split_at(Axis(0), w.nrows());
            cell = cell.with_biases(reorder("B", input, order)?, reorder("B", recurrent, order)?);
        }
        if let Some(p) = p {
            let units = cell.units();
            Error::check_shape("P", &[3 * units], p.shape())?;
            let peephole =
                |(gate, unit): (usize, usize)| p[Self::PEEPHOLES_IN_ONNX[gate] * units + unit];
            cell.peepholes = Some(Array::from_shape_fn((3, units), peephole));
        }
        Ok(cell)
    }
}

/// Block `k` of the result's first axis is block `order[k]` of the source's.
fn reorder<D: RemoveAxis>(
    what: &str,
    source: ArrayView<f32, D>,
    order: &[usize],
) -> Result<Array<f32, D>> {
    let units = source.len_of(Axis(0)) / order.len();
    let mut expected = source.shape().to_vec();
    expected[0] = units.max(1) * order.len();
    Error::check_shape(format_args!("{what}, a block for each gate"), &expected, source.shape())?;

    let mut result = Array::zeros(source.raw_dim());
    for (mut block, &from) in result.axis_chunks_iter_mut(Axis(0), units).zip(order) {
        block.assign(&source.slice_axis(Axis(0), Slice::from(from * units..(from + 1) * units)));
    }
    Ok(result)
}
