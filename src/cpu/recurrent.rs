//! Takes one cell through the positions of a schedule.

use std::ops::Range;

use super::buffer::{self, Buffer, Rows};
use super::carry::CellState;
use super::cell::PackedCell;
use super::kernels::{Frame, Kernels};
use super::matrix::{Layout, Product};
use super::plan;
use super::pool::Threads;
use super::schedule::{INITIAL_STATE, Links, Schedule};
use super::view::{Access, Cells, Operand, Piece, split};
use crate::Result;

/// What one cell computes. Training keeps all of it as its tape.
pub(super) struct CellValues {
    /// `h` and `c`, with a row for each slot of the schedule.
    pub states: [Buffer; 2],
    /// The sums of each phase, or in a one-phase GRU those of the input and of the state. Unless
    /// they are taped, these and `inner` hold only the current block of steps.
    pub sums: [Buffer; 2],
    /// What the first of two phases gives.
    pub inner: Buffer,
}

/// One cell on one schedule.
#[derive(Clone, Copy)]
pub(super) struct Scan<'a> {
    pub kernels: &'a dyn Kernels,
    pub cell: &'a PackedCell,
    pub schedule: &'a Schedule,
    pub taped: bool,
}

/// One part's pieces of `h`, `c`, `inner` and the two arrays of sums, or of their gradients.
pub(super) type Pieces<'a> = [Piece<'a>; 5];
/// The indices in [`Pieces`]. The second sums follow the first.
pub(super) const HIDDEN: usize = 0;
pub(super) const CELL: usize = 1;
pub(super) const INNER: usize = 2;
pub(super) const SUMS: usize = 3;

impl CellValues {
    pub fn new(cell: &PackedCell) -> Self {
        Self {
            states: [cell.outputs, cell.cell_width].map(Buffer::new),
            sums: cell.sums_widths().map(Buffer::new),
            inner: Buffer::new(cell.inner_width()),
        }
    }

    /// Unless it has its `own_hidden`, it is lent the buffer for `h`.
    pub fn reserve(
        &mut self,
        cell: &PackedCell,
        schedule: &Schedule,
        taped: bool,
        own_hidden: bool,
    ) -> Result<()> {
        let positions = schedule.capacity();
        let slots = schedule.first_position_slot() + positions;
        let mut states = self.states.iter_mut().skip(usize::from(!own_hidden));
        states.try_for_each(|buffer| buffer.reserve(slots))?;
        let kept = match taped {
            true => positions,
            false => positions.min(plan::block_positions(cell).max(schedule.rows)),
        };
        self.sums.iter_mut().chain([&mut self.inner]).try_for_each(|buffer| buffer.reserve(kept))
    }

    /// `h` after each position.
    #[inline]
    pub fn output(&self, schedule: &Schedule) -> Rows<'_> {
        self.states[0].rows().skip(schedule.first_position_slot())
    }
}

impl<'a> Scan<'a> {
    pub fn links(&self) -> &'a Links {
        &self.schedule.links[usize::from(self.cell.reverse)]
    }

    /// Runs every step from `state`, and leaves the final state there.
    pub fn run(
        &self,
        threads: &Threads,
        values: &mut CellValues,
        input: Rows,
        mut state: CellState,
    ) {
        let Self { cell, schedule, .. } = *self;
        for (index, slots) in values.states.iter_mut().enumerate() {
            buffer::copy(cell.initial_state[index].values(), slots.row_mut(INITIAL_STATE));
            let rows = schedule.rows;
            buffer::copy(state[index].leading(rows), slots.rows_mut().skip(1).leading(rows));
        }
        let parts = plan::unit_parts(cell, schedule.rows, threads.count());
        for steps in schedule.blocks(plan::block_positions(cell), cell.reverse) {
            self.run_block(threads, parts, values, input, steps);
        }
        for (slots, state) in values.states.iter().zip(&mut state) {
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
        CellValues { states: [hidden, cell_state], sums: [first, second], inner }: &mut CellValues,
        input: Rows,
        steps: Range<usize>,
    ) {
        let Self { kernels, cell, schedule, .. } = *self;
        let block = schedule.positions_of(steps.clone());
        let (kept, first_slot) =
            (if self.taped { block.start } else { 0 }, schedule.first_position_slot());
        let arrays = [
            hidden.rows_mut(),
            cell_state.rows_mut(),
            inner.rows_mut().skip(kept),
            first.rows_mut().skip(kept),
            second.rows_mut().skip(kept),
        ];
        // The positions of the step at this place in the order of running.
        let positions = |order: usize| {
            let step = if cell.reverse { steps.end - 1 - order } else { steps.start + order };
            schedule.positions_of(step..step + 1)
        };
        let project = |index: usize, panels: Range<usize>, sums: Cells| {
            let Some(weights) = &cell.phases[index].input else { return };
            let product =
                weights.forward.product(input.skip(block.start).into(), block.len(), sums);
            kernels.multiply(&Product { panels, ..product });
        };

        if parts == 1 {
            // One frame serves the whole block, since a small step has no time to make its own.
            let [hidden, cell_state, inner, first, second] = arrays;
            let whole = Piece::whole;
            let mut pieces =
                [whole(hidden), whole(cell_state), whole(inner), whole(first), whole(second)];
            pieces[HIDDEN].own = pieces[HIDDEN].own.skip(first_slot + block.start);
            let panels = |index: usize| 0..cell.phases[index].recurrent.forward.panels.len();
            project(0, panels(0), pieces[SUMS].own);
            let first = self.frame(0, 0..cell.phases[0].units, &pieces, block.clone(), 0);
            if let ([phase], 1) = (cell.phases.as_slice(), schedule.rows) {
                let weights = phase.recurrent_wide.as_ref().unwrap_or(&phase.recurrent);
                return kernels.recur_single_row(&first, &weights.forward, cell.reverse);
            }
            let second = cell.phases.get(1).map(|phase| {
                project(1, panels(1), pieces[SUMS + 1].own);
                self.frame(1, 0..phase.units, &pieces, block.clone(), 0)
            });
            for order in 0..steps.len() {
                let Range { start, end } = positions(order);
                let (rows, inner) = (start - block.start..end - block.start, pieces[INNER].shared);
                self.step(0, order, &first, panels(0), inner, rows.clone());
                if let Some(second) = &second {
                    self.step(1, order, second, panels(1), inner, rows);
                }
            }
            return;
        }

        let starts = cell.unit_starts(parts);
        let slots = (0..steps.len()).map(positions);
        let slots =
            Vec::from_iter(slots.map(|step| first_slot + step.start..first_slot + step.end));
        let cycle = Vec::from_iter(starts.iter().enumerate().map(|(index, starts)| {
            // A phase's product reads all units of `h` at earlier steps, or all of `inner`.
            let mut access = self.divide_units(starts);
            if index + 1 == cell.phases.len() {
                access[HIDDEN] = Access::Write { starts, scale: 1, rows: Some(&slots) };
                access[INNER] = Access::Read;
            } else {
                access[HIDDEN] = Access::Read;
            }
            access
        }));
        split(threads, arrays, &cycle, steps.len(), parts, |order, index, part, pieces| {
            let (panels, units) = cell.phases[index].part(part, parts);
            if order == 0 {
                project(index, panels.clone(), pieces[SUMS + index].own);
            }
            let positions = positions(order);
            let (row, count) = (positions.start - block.start, positions.len());
            let frame = self.frame(index, units, pieces, positions, row);
            self.step(index, order, &frame, panels, pieces[INNER].shared.skip(row), 0..count);
        });
    }

    /// Gives each part the columns of its units, which start at `starts`, in all of [`Pieces`].
    pub fn divide_units<'b>(&self, starts: &'b [usize]) -> [Access<'b>; 5] {
        let phases = &self.cell.phases;
        let gates = |phase: usize| phases[phase].pointwise.update.gates();
        [1, 1, 1, gates(0), gates(phases.len() - 1)].map(|scale| Access::columns(starts, scale))
    }

    /// One phase of one step, which has these `rows` of the frame and of `inner`: the product for
    /// some panels, and the rule.
    #[inline(always)]
    fn step(
        &self,
        index: usize,
        order: usize,
        frame: &Frame,
        panels: Range<usize>,
        inner: Operand,
        rows: Range<usize>,
    ) {
        let phase = &self.cell.phases[index];
        let (left, layout) = match index {
            0 => (frame.whole_hidden, Layout::Gathered(&frame.previous[rows.clone()])),
            _ => (inner.skip(rows.start), Layout::Plain),
        };
        let apart = phase.keeps_sums_apart();
        let target = if apart { frame.other_sums } else { frame.sums };
        self.kernels.multiply(&Product {
            layout,
            panels,
            accumulate: phase.input.is_some() && !apart,
            sequential: true,
            backwards: order % 2 == 1,
            ..phase.recurrent.forward.product(left, rows.len(), target.skip(rows.start))
        });
        self.kernels.update(frame, rows);
    }

    /// One phase's view of some units and positions. The part's own `h` starts at the first of
    /// those positions, which is at `row` in the sums and in `inner`.
    #[inline(always)]
    fn frame<'b>(
        &self,
        index: usize,
        units: Range<usize>,
        pieces: &Pieces<'b>,
        positions: Range<usize>,
        row: usize,
    ) -> Frame<'b>
    where
        'a: 'b,
    {
        let (phase, is_last) = (&self.cell.phases[index], index + 1 == self.cell.phases.len());
        let slot = self.schedule.first_position_slot() + positions.start;
        Frame {
            pointwise: &phase.pointwise,
            usual: phase.usual,
            units: units.len(),
            peepholes: Operand::from(self.cell.peepholes.rows()).skip_columns(units.start),
            previous: &self.links().previous[positions],
            whole_hidden: pieces[HIDDEN].shared,
            old_hidden: pieces[HIDDEN].shared.skip_columns(units.start),
            old_cell: pieces[CELL].own,
            sums: pieces[SUMS + index].own.skip(row),
            other_sums: pieces[SUMS + 1 - index].own.skip(row),
            output: if is_last { pieces[HIDDEN].own } else { pieces[INNER].own.skip(row) },
            cell: pieces[CELL].own.skip(slot),
        }
    }
}
