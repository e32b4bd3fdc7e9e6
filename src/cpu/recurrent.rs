//! Takes one cell through the positions of a schedule.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::buffer::{self, Buffer, Rows, RowsMut};
use super::carry::CellState;
use super::cell::{CELL, HIDDEN, PackedCell, SUMS, SumArray, Turn, Turns};
use super::kernels::{Frame, Kernels};
use super::matrix::{Product, RowAddressing};
use super::plan;
use super::pool::Threads;
use super::schedule::{INITIAL_STATE, Links, Schedule};
use super::view::{Access, Cells, MOST_ARRAYS, Operand, split};
use crate::Result;

/// What one cell computes, in each of its [arrays](super::cell::Arrays). Training keeps all of it as
/// its tape; otherwise an array with a row for each position holds only the current block of steps.
pub(super) struct CellValues {
    pub arrays: Vec<Buffer>,
}

/// One cell on one schedule.
#[derive(Clone, Copy)]
pub(super) struct CellScan<'a> {
    pub kernels: &'a dyn Kernels,
    pub cell: &'a PackedCell,
    pub schedule: &'a Schedule,
    pub taped: bool,
}

pub(super) type Own<'a> = ArrayVec<Cells<'a>, MOST_ARRAYS>;

impl CellValues {
    pub fn new(cell: &PackedCell) -> Self {
        Self { arrays: cell.widths.iter().map(|&width| Buffer::new(width)).collect() }
    }

    /// Unless it has its `own_hidden`, it is lent the buffer for `h`.
    pub fn reserve(
        &mut self,
        cell: &PackedCell,
        schedule: &Schedule,
        taped: bool,
        own_hidden: bool,
    ) -> Result<()> {
        let (positions, arrays) = (schedule.capacity(), &cell.arrays);
        let kept = match taped {
            true => positions,
            false => positions.min(plan::block_positions(cell).max(schedule.rows)),
        };
        for (index, buffer) in self.arrays.iter_mut().enumerate().skip(usize::from(!own_hidden)) {
            buffer.reserve(match index {
                HIDDEN | CELL => schedule.first_position_slot() + positions,
                _ if index <= arrays.means() => kept,
                _ if index == arrays.carried() || index == arrays.masks() => schedule.rows,
                _ => usize::from(index == arrays.registers()),
            })?;
        }
        Ok(())
    }

    /// `h` after each position.
    #[inline]
    pub fn output(&self, schedule: &Schedule) -> Rows<'_> {
        self.arrays[HIDDEN].rows().skip(schedule.first_position_slot())
    }
}

impl<'a> CellScan<'a> {
    pub fn links(&self) -> &'a Links {
        &self.schedule.links[usize::from(self.cell.reverse)]
    }

    /// Runs every step from `state`, and leaves the final state there. A reset goes to `initial`.
    pub fn run(
        &self,
        threads: &Threads,
        values: &mut CellValues,
        input: Rows,
        initial: &[Buffer; 2],
        mut state: CellState,
    ) {
        let Self { cell, schedule, .. } = *self;
        for ((slots, initial), state) in values.arrays.iter_mut().zip(initial).zip(&mut state) {
            buffer::copy(initial.values(), slots.row_mut(INITIAL_STATE));
            buffer::copy(
                state.leading(schedule.rows),
                slots.rows_mut().skip(1).leading(schedule.rows),
            );
        }
        let parts = plan::unit_parts(cell, schedule.rows, threads.count());
        for steps in schedule.blocks(plan::block_positions(cell), cell.reverse) {
            self.run_block(threads, parts, values, input, steps);
        }
        for (slots, state) in values.arrays.iter().zip(&mut state) {
            for (row, &slot) in self.links().last.iter().enumerate() {
                buffer::copy(slots.row(slot as usize), state.row(row));
            }
        }
    }

    /// Projects the input of some steps as one product, and then recurs over them.
    fn run_block(
        &self,
        threads: &Threads,
        parts: usize,
        values: &mut CellValues,
        input: Rows,
        steps: Range<usize>,
    ) {
        let Self { kernels, cell, schedule, .. } = *self;
        let (block, turns) = (schedule.positions_of(steps.clone()), &cell.forward.turns);
        let (input, kept) = (input.skip(block.start), if self.taped { block.start } else { 0 });
        // The positions of the step at this place in the order of running.
        let positions = |order: usize| {
            let step = if cell.reverse { steps.end - 1 - order } else { steps.start + order };
            schedule.positions_of(step..step + 1)
        };
        // A part projects its own units, where the sums are divided as a product's are.
        let follows = |index: usize| match cell.sums[index].recurrent {
            _ if parts == 1 => None,
            Some(_) => Some(index),
            None => (turns[0].passes.is_empty()
                && cell.sums[0].blocks == cell.sums[index].blocks
                && turns[1].product == Some(0))
            .then_some(0),
        };
        let helpers = if parts == 1 && cell.most_parts() > 1 { &Threads::ONE } else { threads };
        for (index, (sums, array)) in cell.sums.iter().zip(&mut values.arrays[SUMS..]).enumerate() {
            if let (Some(part), None) = (&sums.input, follows(index)) {
                let target = array.rows_mut().skip(kept).split_off(block.len());
                part.matrix.forward.multiply(kernels, helpers, input, target, false);
            }
        }
        let arrays = values.arrays.iter_mut().enumerate().map(|(index, array)| {
            array.rows_mut().skip(if self.is_by_position(index) { kept } else { 0 })
        });

        if parts == 1 {
            // One frame serves the whole block, since a small step has no time to make its own.
            let mut own = Own::new();
            own.extend(arrays.map(Cells::from));
            let hidden = own[HIDDEN];
            own[HIDDEN] = hidden.skip(schedule.first_position_slot() + block.start);
            let frame = self.frame(&own, hidden.into(), 0, block.clone());
            if let (Some((passes, weights)), 1) = (cell.single_row(), schedule.rows) {
                return kernels.recur_single_row(&frame, passes, weights, cell.units);
            }
            for order in 0..steps.len() {
                let Range { start, end } = positions(order);
                let rows = start - block.start..end - block.start;
                for turn in &turns[usize::from(turns[0].passes.is_empty())..] {
                    let sums = &cell.sums[turn.units_of];
                    let left = sums.operand.map_or(hidden, |array| own[array]).into();
                    self.take_turn(turn, order, (&frame, left), sums.part(0, 1), rows.clone());
                }
            }
            return;
        }

        let (starts, first_slot) = (cell.unit_starts(parts), schedule.first_position_slot());
        let slots = (0..steps.len()).map(positions);
        let slots =
            Vec::from_iter(slots.map(|step| first_slot + step.start..first_slot + step.end));
        let turns = &turns[usize::from(turns[0].passes.is_empty())..];
        let cycle = Vec::from_iter(turns.iter().map(|turn| {
            // A product reads all units of `h` at earlier steps, or all of its operand.
            let starts = &starts[turn.units_of];
            let mut access = self.divide_units(&cell.forward, starts);
            access[HIDDEN] = Access::Write { starts, scale: 1, rows: Some(&slots) };
            let operand = turn.product.and_then(|product| cell.sums[product].operand);
            operand.into_iter().for_each(|array| access[array] = Access::Read);
            access
        }));
        split(threads, arrays, &cycle, steps.len(), parts, |order, index, part, pieces| {
            let (turn, positions) = (&turns[index], positions(order));
            let (panels, units) = cell.sums[turn.units_of].part(part, parts);
            for (index, SumArray { input: weights, .. }) in
                cell.sums.iter().enumerate().filter(|_| order == 0)
            {
                if let Some(weights) = weights
                    .as_ref()
                    .filter(|_| turn.product.is_some() && follows(index) == turn.product)
                {
                    let product = weights.matrix.forward.product(
                        input.into(),
                        block.len(),
                        pieces[SUMS + index].own,
                    );
                    kernels.multiply(&Product { panels: panels.clone(), ..product });
                }
            }
            let (row, count, mut own) =
                (positions.start - block.start, positions.len(), Own::new());
            own.extend(pieces.iter().enumerate().map(|(index, piece)| {
                piece.own.skip(if self.is_by_position(index) { row } else { 0 })
            }));
            let frame = self.frame(&own, pieces[HIDDEN].shared, units.start, positions);
            let left = cell.sums[turn.units_of]
                .operand
                .map_or(pieces[HIDDEN].shared, |array| pieces[array].shared.skip(row));
            self.take_turn(turn, order, (&frame, left), (panels, units), 0..count);
        });
    }

    #[inline(always)]
    fn is_by_position(&self, array: usize) -> bool {
        (SUMS..=self.cell.arrays.means()).contains(&array)
    }

    /// Gives each part the columns of its units, which start at `starts`, in every array.
    pub fn divide_units<'b>(&self, turns: &Turns, starts: &'b [usize]) -> Vec<Access<'b>> {
        let blocks = turns.blocks.iter().take(self.cell.widths.len());
        blocks.map(|&scale| Access::columns(starts, scale)).collect()
    }

    /// One turn of one step, which has these `rows` of the frame: the product of `left` for some
    /// panels, and the passes over their units.
    #[inline(always)]
    fn take_turn(
        &self,
        turn: &Turn,
        order: usize,
        (frame, left): (&Frame, Operand),
        (panels, units): (Range<usize>, Range<usize>),
        rows: Range<usize>,
    ) {
        if let Some(index) = turn.product {
            let (sums, target) = (&self.cell.sums[index], frame.own[SUMS + index].skip(rows.start));
            let (left, layout) = match sums.operand {
                None => (left, RowAddressing::Gathered(&frame.previous[rows.clone()])),
                Some(_) => (left.skip(rows.start), RowAddressing::Plain),
            };
            self.kernels.multiply(&Product {
                layout,
                panels,
                accumulate: sums.input.is_some(),
                sequential: true,
                backwards: order % 2 == 1,
                ..sums.matrix().forward.product(left, rows.len(), target)
            });
        }
        self.kernels.run_passes(&turn.passes, frame, units.len(), rows);
    }

    /// The view from one unit on of some positions, at the first of which the own `h` starts.
    #[inline(always)]
    fn frame<'b>(
        &self,
        own: &'b [Cells<'b>],
        hidden: Operand<'b>,
        first_unit: usize,
        positions: Range<usize>,
    ) -> Frame<'b>
    where
        'a: 'b,
    {
        let [hidden, vectors] =
            [hidden, self.cell.vectors.rows().into()].map(|it| it.skip_columns(first_unit));
        Frame {
            own,
            read: [hidden, hidden, vectors],
            first_slot: self.schedule.first_position_slot() + positions.start,
            previous: &self.links().previous[positions.clone()],
            positions: &self.schedule.positions[positions],
            reverse: self.cell.reverse,
        }
    }
}

/// The rows of every position, with the cells' features side by side.
pub(super) fn side_by_side<'a>(
    cells: impl Iterator<Item = Rows<'a>> + Clone,
    width: usize,
    mut target: RowsMut,
) {
    for position in 0..target.count() {
        let row = target.row(position);
        for (index, cell) in cells.clone().enumerate() {
            buffer::copy(&cell.row(position)[..width], &mut row[index * width..]);
        }
    }
}
