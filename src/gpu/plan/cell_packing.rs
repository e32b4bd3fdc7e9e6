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
pub(super) const FIRST_HIDDEN: usize = 7;
pub(super) const FIRST_CELL: usize = 8;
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
            (0..directions).map(|plane| self.weights(plane, Role::InputWeights)).collect();
        let biases = (0..directions)
            .flat_map(|plane| self.biases(plane, plane * sums, cell.units()))
            .collect();
        let bias = self.packing.floats(directions, sums, biases, Vec::new());
        Matrix {
            bias: Some(bias.with_plane_stride(sums)),
            ..self.packing.matrix(&sources, sums, inputs)
        }
    }

    /// The table with a column for each unit that `parts/recurrence.wgsl` reads.
    pub fn constants(&mut self, narrow_inputs: usize) -> Tensor {
        let (gates, units) = (self.cells[0].rule.gates(), self.cells[0].units());
        let (height, pitch) =
            (INPUT_WEIGHTS + 4 * narrow_inputs, units.max(self.cells[0].outputs()));
        let (mut transfers, mut fixed) = (Vec::new(), Vec::new());
        for (plane, cell) in self.cells.iter().enumerate() {
            let row = |row: usize| (plane * height + row) * pitch;
            let rows =
                |source, count, first| Transfer::block(source, count, units, row(first), pitch);
            if narrow_inputs > 0 {
                transfers.extend(self.biases(plane, row(BIAS), pitch));
            }
            if let Some(bias) =
                self.offset(plane, Role::RecurrentBias).filter(|_| resets_after(cell))
            {
                transfers.push(rows(bias + 2 * units, 1, BIAS + 3));
            }
            transfers.extend(
                self.offset(plane, Role::Peepholes).map(|source| rows(source, 3, PEEPHOLES)),
            );
            transfers.extend((0..narrow_inputs).map(|feature| Transfer {
                strides: [units * narrow_inputs, narrow_inputs],
                ..rows(
                    self.weights(plane, Role::InputWeights) + feature,
                    gates,
                    INPUT_WEIGHTS + 4 * feature,
                )
            }));
            for (first, values) in
                [(FIRST_HIDDEN, &cell.first_hidden), (FIRST_CELL, &cell.first_cell)]
            {
                fixed.extend(values.iter().map(|values| (row(first), values.to_vec())));
            }
        }
        let table = self.packing.floats(self.cells.len() * height, pitch, transfers, fixed);
        table.with_plane_stride(height * pitch)
    }

    /// Each phase's weights as `[gate, unit, depth]`, the depth padded with zeros. The backward
    /// pass takes the phases in the other order, each transposed, with all gates along the depth.
    pub fn phases(&mut self, blocks: &[Block], backward: bool) -> Phases {
        let mut blocks = blocks.to_vec();
        if backward {
            blocks.reverse();
        }
        let size = |block: &Block| match block.size {
            [gates, units, depth] if backward => [1, depth, gates * units],
            size => size,
        };
        let sizes: Vec<[usize; 3]> = blocks.iter().map(size).collect();
        let length =
            |&[gates, units, depth]: &[usize; 3]| gates * units * self.packing.stride(depth);
        let plane_length: usize = sizes.iter().map(length).sum();

        let (mut transfers, mut values, mut start) = (Vec::new(), Vec::new(), 0);
        for (block, &[gates, units, depth]) in blocks.iter().zip(&sizes) {
            let (columns, pitch) = (block.size[2], self.packing.stride(depth));
            transfers.extend((0..self.cells.len()).map(|plane| {
                let source = self.weights(plane, block.role) + block.first_row * columns;
                Transfer {
                    strides: if backward { [1, columns] } else { [columns, 1] },
                    ..Transfer::block(
                        source,
                        gates * units,
                        depth,
                        plane * plane_length + start,
                        pitch,
                    )
                }
            }));
            let (quads, stride, first_quad) = (depth.div_ceil(4), pitch / 4, start / 4);
            values.push(context! { gates, units, depth, quads, stride, first_quad });
            start += gates * units * pitch;
        }
        let stride = self.packing.stride(sizes.iter().map(|&[.., depth]| depth).max().unwrap_or(1));
        let weights = self.packing.weights(self.cells.len() * plane_length, stride, transfers);
        // The matrix units read a last block of 16 units whole.
        let reach = plane_length + if self.packing.padded { 16 * stride } else { 0 };
        let weights = weights.with_plane_stride(plane_length);
        Phases { sizes, weights, stride, reach, value: values.into() }
    }

    pub fn gradients(&self, plane: usize, blocks: &[Block]) -> Vec<GradientBlock> {
        let (sums, inputs) = self.cells[0].input_weights.dim();
        let input = GradientBlock {
            left: (Field::Gates(0), sums),
            right: (Field::Input, inputs),
            weights: self.weights(plane, Role::InputWeights),
            bias: self.offset(plane, Role::InputBias),
        };
        let recurrent = blocks.iter().map(|block| {
            let [gates, units, depth] = block.size;
            let bias = self
                .offset(plane, Role::RecurrentBias)
                .filter(|_| block.role == Role::RecurrentWeights);
            GradientBlock {
                left: (block.gradient, gates * units),
                right: (Field::Tape(block.vector), depth),
                weights: self.weights(plane, block.role) + block.first_row * depth,
                bias: bias.map(|bias| bias + block.first_row),
            }
        });
        std::iter::once(input).chain(recurrent).collect()
    }

    /// The sum of both biases, a row for each gate. A GRU with the reset after scales its
    /// candidate's recurrent bias, so that one stays out.
    fn biases(&self, plane: usize, target: usize, pitch: usize) -> Vec<Transfer> {
        let cell = &self.cells[plane];
        let (gates, units) = (cell.rule.gates(), cell.units());
        let [input, recurrent] =
            [Role::InputBias, Role::RecurrentBias].map(|role| self.offset(plane, role));
        let joined = if resets_after(cell) { 2 } else { gates };
        let both = input.or(recurrent).map(|source| Transfer {
            addend: input.and(recurrent),
            ..Transfer::block(source, joined, units, target, pitch)
        });
        let alone = input.filter(|_| joined < gates).map(|source| {
            Transfer::block(source + joined * units, 1, units, target + joined * pitch, pitch)
        });
        both.into_iter().chain(alone).collect()
    }

    fn offset(&self, plane: usize, role: Role) -> Option<usize> {
        self.packing.offset(self.layer, plane, role)
    }

    fn weights(&self, plane: usize, role: Role) -> usize {
        self.offset(plane, role).expect("a cell has the weights of each of its phases")
    }
}
