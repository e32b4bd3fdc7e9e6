//! One head of one direction of a recurrent layer: its packed weights, and the passes between their
//! products.

mod place;
mod turns;

use std::ops::Range;

use super::buffer::{self, Buffer};
use super::matrix::PanelMatrix;
use super::memory::LINE;
use super::packed::{PackedMatrix, Packing};
use super::plan;
use super::pool::{Threads, share};
use super::weights::FindArray;
use crate::lower::OpProgram;
use crate::lower::cell::StagedTimestep;
use crate::model::MatrixFormat;
use crate::{Cell, Result, Role};
pub(super) use place::{FrameArray, FrameColumn, Place, RowOf, Write};
pub(super) use turns::{Arrays, BAND, CELL, CellPass, HIDDEN, SUMS, Turn, Turns};
#[cfg(test)]
pub(super) use turns::{is_fixed, printable};

pub(super) struct PackedCell {
    pub direction: usize,
    pub reverse: bool,
    /// The width of `h`, and that of all else.
    pub outputs: usize,
    pub units: usize,
    /// Those of each product, and then any of the input that are added to none.
    pub sums: Vec<SumArray>,
    pub arrays: Arrays,
    /// The forward timestep, and in training the backward one.
    pub forward: Turns,
    pub backward: Option<Turns>,
    /// Whether a single position may overwrite the state that it starts from.
    pub steps_in_place: bool,
    /// The width of each of the arrays.
    pub widths: Vec<usize>,
    /// A row for each, and where its units start in each row of the model's array.
    pub vectors: Buffer,
    pub vector_role: Role,
    pub vector_columns: (usize, usize),
}

/// Blocks of sums that lie in one array. A row has the blocks of one vector of units together.
pub(super) struct SumArray {
    pub blocks: usize,
    pub units: usize,
    pub input: Option<MatrixRows>,
    pub recurrent: Option<MatrixRows>,
    /// The array that `recurrent` multiplies, unless that is `h`.
    pub operand: Option<usize>,
    /// A small `recurrent` again, in the wide panels that a single row is fastest with.
    pub recurrent_wide: Option<PackedMatrix>,
    /// The panels and units at which threads may divide the product, from the first to the end.
    cuts: Vec<(usize, usize)>,
}

/// Some rows of one of the model's matrices.
pub(super) struct MatrixRows {
    pub role: Role,
    /// For each column of the sums, its row there.
    pub order: Vec<usize>,
    pub matrix: PackedMatrix,
}

impl PackedCell {
    /// Each head of each direction, with all trainable values zero.
    pub fn all(program: &OpProgram, index: usize, packing: Packing) -> Result<Vec<Self>> {
        let model = &program.model;
        let layer = model.layers()[index].as_recurrent().expect("it is a scan");
        let Packing { tile, trained, .. } = packing;
        let mut all = Vec::new();
        for (direction, cell) in layer.cells().iter().enumerate() {
            let equations = cell.equations().masking_operands(program.masks_operands(index));
            let format = |role| {
                let format =
                    model.range(index, direction, role).and_then(|it| model.format_at(it.start));
                format.expect("the cell has that matrix")
            };
            let step = StagedTimestep::forward(&equations.0, false);
            let arrays = Arrays::new(&step, equations.states().len());
            let forward = Turns::forward(&step, &arrays);
            let backward = trained
                .then(|| Turns::backward(&step.clone().backward(&equations.0, true), &arrays));
            for head in 0..cell.heads {
                let (units, outputs) = (cell.units() / cell.heads, cell.outputs() / cell.heads);
                let sums = (0..arrays.blocks.len()).map(|index| {
                    SumArray::new((cell, head), (&step, &arrays), index, &format, packing)
                });
                let mut packed = Self {
                    direction,
                    reverse: layer.is_reverse(direction),
                    outputs,
                    units,
                    sums: sums.collect::<Result<_>>()?,
                    arrays: arrays.clone(),
                    forward: forward.clone(),
                    backward: backward.clone(),
                    steps_in_place: false,
                    widths: Vec::new(),
                    vectors: Buffer::zeros(equations.vectors().len(), units)?,
                    vector_role: cell.vector_role(),
                    vector_columns: (head * units, cell.units()),
                };
                packed.widths = packed.measure(tile.lanes);
                packed.steps_in_place = !trained
                    && packed.matrices().all(|it| it.matrix.forward.suits_single_row())
                    && packed.widths.len() <= SUMS + packed.sums.len()
                    && packed.single_row().is_some_and(|(passes, _)| turns::read_first(passes));
                all.push(packed);
            }
        }
        Ok(all)
    }

    fn measure(&self, lanes: usize) -> Vec<usize> {
        let (arrays, passes) = (&self.arrays, || [&self.forward].into_iter().chain(&self.backward));
        let most = |array: usize| passes().map(|it| it.blocks[array]).max().unwrap_or(0);
        let width = |array: usize| match (array, self.sums.get(array.wrapping_sub(SUMS))) {
            (HIDDEN, _) => self.outputs,
            // The last block of a last vector that is not full is read as a whole vector.
            (_, Some(sums)) => {
                sums.blocks * sums.units + sums.units.next_multiple_of(LINE) - sums.units
            }
            _ if array == arrays.means() => most(array),
            _ => interleaved_width(
                most(array),
                self.units.max(self.outputs * usize::from(array == arrays.registers())),
                lanes,
            ),
        };
        let mut widths = Vec::from_iter((0..=arrays.masks()).map(width));
        widths.truncate(widths.iter().rposition(|&width| width > 0).map_or(0, |last| last + 1));
        widths
    }

    pub fn load(&mut self, threads: &Threads, source: &FindArray) {
        self.sums.iter_mut().for_each(|sums| sums.load(threads, source));
        let (first, stride) = self.vector_columns;
        for (row, values) in source(self.vector_role).unwrap_or_default().chunks(stride).enumerate()
        {
            buffer::copy(&values[first..][..self.units], self.vectors.row_mut(row));
        }
    }

    /// What [`Kernels::recur_single_row`](super::kernels::Kernels::recur_single_row) needs, if it
    /// takes this cell.
    #[inline]
    pub fn single_row(&self) -> Option<(&[CellPass], (&PanelMatrix, bool))> {
        let ([first, turn], sums) = (&self.forward.turns[..], &self.sums[0]) else { return None };
        let weights = &sums.recurrent_wide.as_ref().unwrap_or_else(|| sums.matrix()).forward;
        (first.passes.is_empty() && weights.integers.is_none())
            .then_some((&turn.passes, (weights, sums.input.is_some())))
    }

    pub fn matrices(&self) -> impl Iterator<Item = &MatrixRows> {
        self.sums.iter().flat_map(|sums| sums.input.iter().chain(&sums.recurrent))
    }

    /// The multiplications of one step that must wait for the step before.
    pub fn recurrent_weights(&self) -> usize {
        self.sums.iter().flat_map(|sums| &sums.recurrent).map(MatrixRows::weights).sum()
    }

    pub fn input_weights(&self) -> usize {
        self.sums.iter().flat_map(|sums| &sums.input).map(MatrixRows::weights).sum()
    }

    /// The most threads that can share a step. A mean needs all units in one.
    pub fn most_parts(&self) -> usize {
        if self.arrays.has_means { 1 } else { self.sums[0].cuts.len() - 1 }
    }

    /// The fraction of the units that the busiest of several threads has.
    pub fn largest_share(&self, parts: usize) -> f32 {
        let sums = &self.sums[0];
        let largest = (0..parts).map(|part| sums.part(part, parts).1.len()).max();
        largest.unwrap_or(0) as f32 / sums.units as f32
    }

    /// For each array of sums, the first unit of each part.
    pub fn unit_starts(&self, parts: usize) -> Vec<Vec<usize>> {
        let starts =
            |sums: &SumArray| (0..parts).map(|part| sums.part(part, parts).1.start).collect();
        self.sums.iter().map(starts).collect()
    }
}

/// The room for some blocks that take turns, a whole vector of units at a time.
pub(super) fn interleaved_width(blocks: usize, units: usize, lanes: usize) -> usize {
    if blocks == 1 { units } else { blocks * units.next_multiple_of(lanes) }
}

impl MatrixRows {
    fn weights(&self) -> usize {
        self.matrix.forward.work()
    }

    /// The array of the bias that goes with its matrix.
    pub fn bias(&self) -> Option<Role> {
        match self.role {
            Role::InputWeights => Some(Role::InputBias),
            Role::RecurrentWeights => Some(Role::RecurrentBias),
            _ => None,
        }
    }
}

impl SumArray {
    fn new(
        (cell, head): (&Cell, usize),
        (step, arrays): (&StagedTimestep, &Arrays),
        index: usize,
        format: &dyn Fn(Role) -> MatrixFormat,
        packing: Packing,
    ) -> Result<Self> {
        let (product, blocks, tile) =
            (step.products.get(index), arrays.blocks[index], packing.tile);
        let (role, all_units) = match product.is_some_and(|it| it.is_projection) {
            true => (Role::Projection, cell.outputs()),
            false => (Role::RecurrentWeights, cell.units()),
        };
        let units = all_units / cell.heads;
        let part = |role, rows: Vec<usize>| {
            let mut order = Vec::with_capacity(blocks * units);
            for start in (0..units).step_by(tile.lanes) {
                for first in rows.iter().map(|row| row * all_units + head * units) {
                    order.extend(first + start..first + units.min(start + tile.lanes));
                }
            }
            Ok(MatrixRows {
                role,
                matrix: PackedMatrix::new(format(role), order.len(), packing)?,
                order,
            })
        };
        let inputs = match product {
            Some(product) => product.blocks.iter().map(|block| block.merged).collect(),
            None => Some(arrays.lone_inputs.clone()),
        };
        let input = inputs.map(|rows| part(Role::InputWeights, rows)).transpose()?;
        let recurrent: Option<MatrixRows> = product
            .map(|it| part(role, it.blocks.iter().map(|it| it.row).collect()))
            .transpose()?;
        let is_small = |it: &&MatrixRows| {
            it.matrix.forward.integers.is_none() && it.weights() <= plan::WIDE_WEIGHTS
        };
        let wide = Packing { tile: tile.of_single_row(), trained: false, ..packing };
        let recurrent_wide = recurrent.as_ref().filter(is_small);
        let recurrent_wide = recurrent_wide
            .map(|_| PackedMatrix::new(format(role), blocks * units, wide))
            .transpose()?;
        let panels = &recurrent
            .as_ref()
            .or(input.as_ref())
            .expect("sums have weights")
            .matrix
            .forward
            .panels;
        let cuts = (panels.iter().enumerate())
            .filter(|(index, panel)| {
                *index == 0
                    || (product.is_some() && panel.column.is_multiple_of(blocks * tile.lanes))
            })
            .map(|(index, panel)| (index, panel.column / blocks))
            .chain([(panels.len(), units)])
            .collect();
        Ok(Self {
            blocks,
            units,
            input,
            recurrent,
            operand: arrays.operand(index),
            recurrent_wide,
            cuts,
        })
    }

    /// The input's sums get both biases, if there are any.
    fn load(&mut self, threads: &Threads, source: &FindArray) {
        let bias_of = |part: &MatrixRows, column: usize| {
            part.bias().and_then(source).map_or(0.0, |bias| bias[part.order[column]])
        };
        let parts = self.input.iter().chain(&self.recurrent);
        let bias = Vec::from_iter(
            (0..self.blocks * self.units)
                .map(|column| parts.clone().map(|part| bias_of(part, column)).sum::<f32>()),
        );
        let has_input = self.input.is_some();
        for (part, wide) in
            [(&mut self.input, None), (&mut self.recurrent, self.recurrent_wide.as_mut())]
        {
            let Some(MatrixRows { role, order, matrix }) = part else { continue };
            for form in wide.into_iter().chain([matrix]) {
                form.load(threads, source(*role).expect("the cell has it"), &|column| {
                    order[column]
                });
                if *role == Role::InputWeights || !has_input {
                    form.forward.set_bias(&|column| bias[column]);
                }
            }
        }
    }

    /// The matrix of a product.
    #[inline(always)]
    pub fn matrix(&self) -> &PackedMatrix {
        &self.recurrent.as_ref().expect("they are a product's").matrix
    }

    /// The panels of one of several threads, and the units whose sums they give.
    #[inline]
    pub fn part(&self, part: usize, parts: usize) -> (Range<usize>, Range<usize>) {
        let Range { start, end } = share(self.cuts.len() - 1, part, parts);
        let (start, end) = (self.cuts[start], self.cuts[end]);
        (start.0..end.0, start.1..end.1)
    }
}
