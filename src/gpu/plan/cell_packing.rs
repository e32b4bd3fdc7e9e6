//! The recipes for a recurrent layer's buffers.

use minijinja::context;

use super::cells::{Block, Field, GradientBlock, Phases, resets_after};
use super::matmul::Matrix;
use super::packing::{Packing, Transfer};
use super::tensor::Tensor;
use crate::{Cell, Role};

/// The rows of the constants table. The bias and each feature's input weights take four.
pub(super) const BIAS: usize = 0;
pub(super) const PEEPHOLES: usize = 4;
pub(super) const INITIAL_HIDDEN: usize = 7;
pub(super) const INITIAL_CELL: usize = 8;
pub(super) const INPUT_WEIGHTS: usize = 9;

pub(super) struct CellPacker<'a, 'model> {
    pub cells: &'a [Cell],
    pub layer: usize,
    pub packing: &'a mut Packing<'model>,
}

impl CellPacker<'_, '_> {
    /// The input weights, with the biases that can be added along with them.
    pub fn projection(&mut self) -> Matrix {
        let (directions, cell) = (self.cells.len(), &self.cells[0]);
        let (sums, inputs) = cell.input_weights.dim();
        let sources: Vec<_> =
            (0..directions).map(|direction| self.weights(direction, Role::InputWeights)).collect();
        let biases = (0..directions)
            .flat_map(|direction| self.biases(direction, direction * sums, cell.units()))
            .collect();
        let bias = self.packing.floats(directions, sums, biases, Vec::new());
        Matrix {
            bias: Some(bias.with_z_stride(sums)),
            ..self.packing.matrix(&sources, sums, inputs)
        }
    }

    /// The table with a column for each unit that `parts/recurrence.wgsl` reads.
    pub fn constants(&mut self, narrow_inputs: usize) -> Tensor {
        let (gates, units) = (self.cells[0].rule.gates(), self.cells[0].units());
        let (height, row_stride) =
            (INPUT_WEIGHTS + 4 * narrow_inputs, units.max(self.cells[0].outputs()));
        let (mut transfers, mut fixed) = (Vec::new(), Vec::new());
        for (direction, cell) in self.cells.iter().enumerate() {
            let row = |row: usize| (direction * height + row) * row_stride;
            let rows = |source, count, first| {
                Transfer::block(source, count, units, row(first), row_stride)
            };
            if narrow_inputs > 0 {
                transfers.extend(self.biases(direction, row(BIAS), row_stride));
            }
            if let Some(bias) =
                self.offset(direction, Role::RecurrentBias).filter(|_| resets_after(cell))
            {
                transfers.push(rows(bias + 2 * units, 1, BIAS + 3));
            }
            transfers.extend(
                self.offset(direction, Role::Peepholes).map(|source| rows(source, 3, PEEPHOLES)),
            );
            transfers.extend((0..narrow_inputs).map(|feature| Transfer {
                strides: [units * narrow_inputs, narrow_inputs],
                ..rows(
                    self.weights(direction, Role::InputWeights) + feature,
                    gates,
                    INPUT_WEIGHTS + 4 * feature,
                )
            }));
            for (first, values) in
                [(INITIAL_HIDDEN, &cell.first_hidden), (INITIAL_CELL, &cell.first_cell)]
            {
                fixed.extend(values.iter().map(|values| (row(first), values.to_vec())));
            }
        }
        let table = self.packing.floats(self.cells.len() * height, row_stride, transfers, fixed);
        table.with_z_stride(height * row_stride)
    }

    /// Each phase's weights as `[gate, unit, k]`, K padded with zeros. The backward
    /// pass takes the phases in the other order, each transposed, with all gates along K.
    pub fn phases(&mut self, blocks: &[Block], backward: bool) -> Phases {
        let mut blocks = blocks.to_vec();
        if backward {
            blocks.reverse();
        }
        let size = |block: &Block| match block.size {
            [gates, units, k] if backward => [1, k, gates * units],
            size => size,
        };
        let sizes: Vec<[usize; 3]> = blocks.iter().map(size).collect();
        let length = |&[gates, units, k]: &[usize; 3]| gates * units * self.packing.stride(k);
        let direction_length: usize = sizes.iter().map(length).sum();

        let (mut transfers, mut values, mut start) = (Vec::new(), Vec::new(), 0);
        for (block, &[gates, units, k]) in blocks.iter().zip(&sizes) {
            let (columns, row_stride) = (block.size[2], self.packing.stride(k));
            transfers.extend((0..self.cells.len()).map(|direction| {
                let source = self.weights(direction, block.role) + block.first_row * columns;
                Transfer {
                    strides: if backward { [1, columns] } else { [columns, 1] },
                    ..Transfer::block(
                        source,
                        gates * units,
                        k,
                        direction * direction_length + start,
                        row_stride,
                    )
                }
            }));
            let (k_vecs, stride, first_vec4) = (k.div_ceil(4), row_stride / 4, start / 4);
            values.push(context! { gates, units, k, k_vecs, stride, first_vec4 });
            start += gates * units * row_stride;
        }
        let stride = self.packing.stride(sizes.iter().map(|&[.., k]| k).max().unwrap_or(1));
        let weights = self.packing.weights(self.cells.len() * direction_length, stride, transfers);
        // The matrix units read a last block of 16 units whole.
        let reach = direction_length + if self.packing.padded { 16 * stride } else { 0 };
        let weights = weights.with_z_stride(direction_length);
        Phases { sizes, weights, stride, reach, value: values.into() }
    }

    pub fn gradients(&self, direction: usize, blocks: &[Block]) -> Vec<GradientBlock> {
        let (sums, inputs) = self.cells[0].input_weights.dim();
        let input = GradientBlock {
            left: (Field::Gates(0), sums),
            right: (Field::Input, inputs),
            weights: self.weights(direction, Role::InputWeights),
            bias: self.offset(direction, Role::InputBias),
        };
        let recurrent = blocks.iter().map(|block| {
            let [gates, units, k] = block.size;
            let bias = self
                .offset(direction, Role::RecurrentBias)
                .filter(|_| block.role == Role::RecurrentWeights);
            GradientBlock {
                left: (block.gradient, gates * units),
                right: (Field::Tape(block.vector), k),
                weights: self.weights(direction, block.role) + block.first_row * k,
                bias: bias.map(|bias| bias + block.first_row),
            }
        });
        std::iter::once(input).chain(recurrent).collect()
    }

    /// The sum of both biases, a row for each gate. A GRU with the reset after scales its
    /// candidate's recurrent bias, so that one stays out.
    fn biases(&self, direction: usize, target: usize, row_stride: usize) -> Vec<Transfer> {
        let cell = &self.cells[direction];
        let (gates, units) = (cell.rule.gates(), cell.units());
        let [input, recurrent] =
            [Role::InputBias, Role::RecurrentBias].map(|role| self.offset(direction, role));
        let joined = if resets_after(cell) { 2 } else { gates };
        let both = input.or(recurrent).map(|source| Transfer {
            addend: input.and(recurrent),
            ..Transfer::block(source, joined, units, target, row_stride)
        });
        let alone = input.filter(|_| joined < gates).map(|source| {
            Transfer::block(
                source + joined * units,
                1,
                units,
                target + joined * row_stride,
                row_stride,
            )
        });
        both.into_iter().chain(alone).collect()
    }

    fn offset(&self, direction: usize, role: Role) -> Option<usize> {
        self.packing.offset(self.layer, direction, role)
    }

    fn weights(&self, direction: usize, role: Role) -> usize {
        self.offset(direction, role).expect("a cell has the weights of each of its phases")
    }
}
