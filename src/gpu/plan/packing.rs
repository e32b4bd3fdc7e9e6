//! How the buffers that kernels read derive from the model's flat parameters.
//!
//! The recipe is data, so the host can follow it for the first upload and the device after each
//! optimiser step.
//!
//! A line of int8 weights ends with its output's scale, as an f32. Where inputs have scales too, one
//! more line follows each matrix, with the exponent byte of each.

use super::cooperative::{COLUMNS, K_TILE};
use super::matmul::WeightMatrix;
use super::small::fill;
use super::tensor::{BufferView, Positions, Slot};
use super::{Plan, Planner};
use crate::gpu::shader::BufferElement;
use crate::lower::Linear;
use crate::model::{CompactMatrix, MatrixFormat, limits, quantize_row};
use crate::{Model, Precision, Result, Role};

/// The recipe for one buffer. Values that it does not mention are zero.
#[derive(Debug)]
pub(crate) struct BufferRecipe {
    pub tensor: BufferView,
    transfers: Vec<Transfer>,
    /// Values that are not parameters, and where they go.
    fixed: Vec<(usize, Vec<f32>)>,
}

/// The bytes of an output's scale.
const SCALE_BYTES: usize = size_of::<f32>();

/// Copies a `rows × columns` block out of the flat parameters.
#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub source: usize,
    /// Where a second block lies that is added to the first.
    pub addend: Option<usize>,
    /// The source's strides along the rows and along the columns.
    pub strides: [usize; 2],
    pub rows: usize,
    pub columns: usize,
    pub target: usize,
    pub target_stride: usize,
    /// It is copied this many times, each from one value further on, and side by side.
    pub taps: usize,
}

impl Transfer {
    /// A row-major block, to rows `row_stride` apart from `target` on.
    pub fn block(
        source: usize,
        rows: usize,
        columns: usize,
        target: usize,
        row_stride: usize,
    ) -> Self {
        Self {
            source,
            addend: None,
            strides: [columns, 1],
            rows,
            columns,
            target,
            target_stride: row_stride,
            taps: 1,
        }
    }
}

/// The recipes of a model, as they are collected.
pub(super) struct Packing<'a> {
    pub model: &'a Model,
    /// Whether to pad weights for the matrix units.
    pub padded: bool,
    pub buffers: Vec<BufferRecipe>,
}

impl Packing<'_> {
    /// A buffer of `[rows, width]` floats.
    pub fn floats(
        &mut self,
        rows: usize,
        width: usize,
        transfers: Vec<Transfer>,
        fixed: Vec<(usize, Vec<f32>)>,
    ) -> BufferView {
        let tensor = BufferView::matrix(Slot::Packed(self.buffers.len()), rows, width);
        self.buffers.push(BufferRecipe { tensor, transfers, fixed });
        tensor
    }

    /// The values from one vector to the next, for sums of this length.
    pub fn stride(&self, k: usize) -> usize {
        k.next_multiple_of(if self.padded { K_TILE } else { 4 })
    }

    /// The same from one line of a cell's weights to the next.
    pub fn line_stride(&self, k: usize) -> usize {
        self.stride(k) + scale_room(self.model.precision())
    }

    /// A buffer of this many weights, in lines of `stride`.
    pub fn weights(
        &mut self,
        precision: Precision,
        (length, stride): (usize, usize),
        transfers: Vec<Transfer>,
    ) -> BufferView {
        let length = length + if self.padded { COLUMNS * stride } else { 0 };
        let tensor = BufferView::matrix(Slot::Packed(self.buffers.len()), 1, length);
        let tensor = tensor.of(BufferElement::of_weights(precision));
        self.buffers.push(BufferRecipe { tensor, transfers, fixed: Vec::new() });
        tensor.with_row_stride(stride)
    }

    /// The `[outputs, inputs]` matrices at `sources`, one for each direction, with no bias yet.
    pub fn matrix(&mut self, sources: &[usize], outputs: usize, inputs: usize) -> WeightMatrix {
        // The matrix units would multiply mostly padding.
        let shallow = 2 * inputs < K_TILE;
        let stride = if shallow { inputs.next_multiple_of(4) } else { self.stride(inputs) };
        self.strided(sources, [outputs, inputs], stride)
    }

    /// A dense layer's or a convolution's weights, with its bias.
    pub fn linear(&mut self, linear: &Linear) -> WeightMatrix {
        let Linear { weights, bias, inputs, outputs, taps } = *linear;
        let bias = bias.map(|source| vec![Transfer::block(source, 1, outputs, 0, 0)]);
        let bias = bias.map(|transfers| self.floats(1, outputs, transfers, Vec::new()));
        let matrix = self.matrix(&[weights], outputs, inputs);
        let transfer = &mut self.buffers.last_mut().expect("it was just added").transfers[0];
        *transfer = Transfer { strides: [inputs, taps], columns: inputs / taps, taps, ..*transfer };
        WeightMatrix { bias, ..matrix }
    }

    /// An embedding's table.
    pub fn table(&mut self, source: usize, vocabulary: usize, width: usize) -> WeightMatrix {
        self.strided(&[source], [vocabulary, width], width.next_multiple_of(4))
    }

    fn strided(
        &mut self,
        sources: &[usize],
        [outputs, inputs]: [usize; 2],
        stride: usize,
    ) -> WeightMatrix {
        let format = self.model.format_at(sources[0]).expect("it is a matrix");
        let stride = stride + scale_room(format.precision);
        let lines =
            outputs + usize::from(format.precision == Precision::Int8 && format.scales_inputs);
        let transfer = |(direction, &source)| {
            Transfer::block(source, outputs, inputs, direction * lines * stride, stride)
        };
        let transfers = sources.iter().enumerate().map(transfer).collect();
        let weights =
            self.weights(format.precision, (sources.len() * lines * stride, stride), transfers);
        let weights = weights.with_z_stride(lines * stride);
        WeightMatrix { weights, bias: None, inputs, outputs, stride, lines }
    }

    /// Moves buffers of one size into the first, and gives each one's place there. Its z stride leads
    /// to the next.
    pub fn join(&mut self, views: &[BufferView]) -> Vec<BufferView> {
        let Some(&first) = views.first() else { return Vec::new() };
        let length = first.scalars() as usize;
        let tensor = BufferView::matrix(first.slot, views.len(), length).of(first.element);
        let mut joined = BufferRecipe { tensor, transfers: Vec::new(), fixed: Vec::new() };
        let index =
            |view: &BufferView| self.buffers.iter().position(|it| it.tensor.slot == view.slot);
        let indices = Vec::from_iter(views.iter().filter_map(index));
        for (start, &index) in (0..).step_by(length).zip(&indices) {
            // Slots are numbered by their place, so an empty recipe stays there.
            let tensor = BufferView::matrix(Slot::Packed(index), 0, 0);
            let empty = BufferRecipe { tensor, transfers: Vec::new(), fixed: Vec::new() };
            let BufferRecipe { transfers, fixed, .. } =
                std::mem::replace(&mut self.buffers[index], empty);
            joined.transfers.extend(
                transfers.into_iter().map(|it| Transfer { target: it.target + start, ..it }),
            );
            joined.fixed.extend(fixed.into_iter().map(|(target, values)| (target + start, values)));
        }
        self.buffers[indices[0]] = joined;
        let place =
            |at: usize| first.within(tensor).starting(0, 0, at * length).with_z_stride(length);
        (0..views.len()).map(place).collect()
    }

    /// Where an array starts in the flat parameters, if the layer has it.
    pub fn offset(&self, layer: usize, cell: usize, role: Role) -> Option<usize> {
        Some(self.model.range(layer, cell, role)?.start)
    }
}

fn scale_room(precision: Precision) -> usize {
    if precision == Precision::Int8 { SCALE_BYTES } else { 0 }
}

impl BufferRecipe {
    /// Follows the recipe on the host, and hands the bytes to `upload`.
    pub fn pack<T>(&self, model: &Model, upload: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let from = |offset: usize| model.flat_from(offset);
        let (precision, length) = (self.tensor.element.precision(), self.tensor.scalars() as usize);
        if precision == Precision::Int8 {
            return upload(bytemuck::cast_slice(&self.quantize(model, length)?));
        }
        let mut values: Vec<f32> = limits::zeroed("packed weights", length)?;
        for transfer in &self.transfers {
            for source in std::iter::once(transfer.source).chain(transfer.addend).map(from) {
                for (row, tap) in ndarray::indices((transfer.rows, transfer.taps)) {
                    let line = source[row * transfer.strides[0] + tap..]
                        .iter()
                        .step_by(transfer.strides[1]);
                    let target = &mut values
                        [transfer.target + row * transfer.target_stride + tap * transfer.columns..]
                        [..transfer.columns];
                    target.iter_mut().zip(line).for_each(|(target, value)| *target += value);
                }
            }
        }
        for (offset, fixed) in &self.fixed {
            values[*offset..][..fixed.len()].copy_from_slice(fixed);
        }
        if precision == Precision::F32 {
            return upload(bytemuck::cast_slice(&values));
        }
        let format = MatrixFormat { precision, inputs: length, scales_inputs: false };
        upload(CompactMatrix::new(format, &values)?.values.bytes())
    }

    /// The recipe for int8 weights, whose transfers all copy whole rows.
    fn quantize(&self, model: &Model, length: usize) -> Result<Vec<i8>> {
        let mut bytes = limits::zeroed("packed weights", length)?;
        for &Transfer { source, rows, columns, target, target_stride, .. } in &self.transfers {
            let (format, values) =
                (model.format_at(source), &model.flat_from(source)[..rows * columns]);
            let format = format.expect("it is a matrix");
            let (input_scales, mut lines) =
                (format.input_scales(values), bytes[target..].chunks_mut(target_stride));
            for (row, line) in values.chunks(columns).zip(&mut lines) {
                let (codes, scale) = line.split_at_mut(target_stride - SCALE_BYTES);
                let own = quantize_row(row, &input_scales, codes);
                scale.copy_from_slice(&own.to_le_bytes().map(u8::cast_signed));
            }
            for (byte, scale) in lines.take(format.scales_inputs.into()).flatten().zip(input_scales)
            {
                *byte = (scale.to_bits() >> (f32::MANTISSA_DIGITS - 1)) as i8;
            }
        }
        Ok(bytes)
    }
}

impl Planner {
    /// Follows every recipe on the device, for the flat parameters at the offsets that `is_new` accepts.
    pub(crate) fn repack(&self, plan: &mut Plan, is_new: impl Fn(usize) -> bool) {
        let is_new = |it: &&Transfer| is_new(it.source) || it.addend.is_some_and(&is_new);
        for packed in &self.outline.packed {
            for transfer in packed.transfers.iter().filter(is_new) {
                let from = |offset| {
                    self.flat(Slot::Parameters)
                        .starting(0, 0, offset)
                        .with_row_stride(transfer.strides[0])
                        .with_step_stride(1)
                };
                let target = packed.tensor.of(BufferElement::Float).starting(0, 0, transfer.target);
                let (positions, target) = (
                    Positions { steps: transfer.taps, ..Positions::rows(transfer.rows) },
                    target
                        .with_row_stride(transfer.target_stride)
                        .with_step_stride(transfer.columns),
                );
                let extent = positions.extent((transfer.columns - 1) * transfer.strides[1] + 1);
                plan.push(
                    fill(positions, transfer.columns, target, transfer.strides[1], false)
                        .read_over("input", from(transfer.source), extent)
                        .read_over("addend", transfer.addend.map(from), extent),
                );
            }
        }
    }
}
