//! Takes one cell through the items of a schedule.

use std::cell::Cell;
use std::ops::Range;

use super::buffer::{self, Buffer, Rows};
use super::cell::PackedCell;
use super::kernels::{Frame, Kernels};
use super::matrix::{Layout, Product};
use super::plan;
use super::schedule::{FIRST_STATE, Links, Schedule};
use super::team::Team;
use crate::{Merge, Result};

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
pub(super) struct Walk<'a> {
    pub kernels: &'a dyn Kernels,
    pub cell: &'a PackedCell,
    pub values: &'a CellValues,
    pub schedule: &'a Schedule,
    pub taped: bool,
}

impl CellValues {
    pub fn new(cell: &PackedCell) -> Self {
        Self {
            states: [cell.outputs, cell.cell_width].map(Buffer::new),
            sums: cell.sums_widths().map(Buffer::new),
            inner: Buffer::new(cell.inner_width()),
        }
    }

    pub fn reserve(&mut self, cell: &PackedCell, schedule: &Schedule, taped: bool) -> Result<()> {
        let items = schedule.capacity();
        let slots = schedule.first_item_slot() + items;
        self.states.iter_mut().try_for_each(|buffer| buffer.reserve(slots))?;
        let kept =
            if taped { items } else { items.min(plan::block_items(cell).max(schedule.rows)) };
        self.sums.iter_mut().chain([&mut self.inner]).try_for_each(|buffer| buffer.reserve(kept))
    }

    /// `h` after each item.
    pub fn output(&self, schedule: &Schedule) -> Rows<'_> {
        self.states[0].rows().skip(schedule.first_item_slot())
    }
}

impl<'a> Walk<'a> {
    pub fn links(&self) -> &'a Links {
        &self.schedule.links[usize::from(self.cell.reverse)]
    }

    /// Runs every step, from the state in `carry` at `first_row` on, and leaves the final one there.
    pub fn run(&self, team: &Team, input: Rows, carry: &[Buffer; 2], first_row: usize) {
        let firsts = [&self.cell.first_hidden, &self.cell.first_cell];
        for ((slots, carried), first) in self.values.states.iter().zip(carry).zip(firsts) {
            let (slots, carried) = (slots.rows(), carried.rows().skip(first_row));
            buffer::copy(first.rows().row(0), slots.row(FIRST_STATE));
            buffer::copy(
                &carried.values[..self.schedule.rows * carried.stride],
                slots.skip(1).values,
            );
        }
        let parts = plan::unit_parts(self.cell, self.schedule.rows, team.size());
        for steps in self.schedule.blocks(plan::block_items(self.cell), self.cell.reverse) {
            self.run_block(team, parts, input, steps);
        }
        for (slots, carried) in self.values.states.iter().zip(carry) {
            for (row, &slot) in (first_row..).zip(&self.links().last) {
                buffer::copy(slots.rows().row(slot as usize), carried.rows().row(row));
            }
        }
    }

    /// Projects the input of some steps as one product, and then recurs over them.
    fn run_block(&self, team: &Team, parts: usize, input: Rows, steps: Range<usize>) {
        let Self { kernels, cell, schedule, .. } = *self;
        let block = schedule.items_of(steps.clone());
        let frames = [0, cell.phases.len() - 1].map(|phase| self.frame(phase, block.clone()));
        let project = |index: usize, panels: Range<usize>| {
            let Some(weights) = &cell.phases[index].input else { return };
            let product =
                weights.forward.product(input.skip(block.start), block.len(), frames[index].sums);
            kernels.multiply(&Product { panels, ..product });
        };
        if let ([phase], 1, 1) = (cell.phases.as_slice(), schedule.rows, parts) {
            project(0, phase.part(0, 1).0);
            let weights = phase.recurrent_wide.as_ref().unwrap_or(&phase.recurrent);
            return kernels.recur_single_row(&frames[0], &weights.forward, cell.reverse);
        }
        let shift = cell.phases.len() - 1;
        team.run(steps.len() << shift, parts, |turn, part| {
            let (position, index) = (turn >> shift, turn & shift);
            let (phase, frame) = (&cell.phases[index], &frames[index]);
            let (panels, units) = phase.part(part, parts);
            if position == 0 {
                project(index, panels.clone());
            }
            let step = if cell.reverse { steps.end - 1 - position } else { steps.start + position };
            let items = schedule.items_of(step..step + 1);
            let items = items.start - block.start..items.end - block.start;
            let (left, layout) = match index {
                0 => (frame.old_hidden, Layout::Gathered(&frame.previous[items.clone()])),
                _ => (frames[0].output.skip(items.start), Layout::Plain),
            };
            let apart = phase.keeps_sums_apart();
            let target = if apart { frame.other_sums } else { frame.sums };
            kernels.multiply(&Product {
                layout,
                panels,
                accumulate: phase.input.is_some() && !apart,
                sequential: true,
                backwards: position % 2 == 1,
                ..phase.recurrent.forward.product(left, items.len(), target.skip(items.start))
            });
            kernels.update(frame, items, units);
        });
    }

    /// The view of one phase, whose items count from the start of the block.
    pub fn frame(&self, index: usize, block: Range<usize>) -> Frame<'a> {
        let CellValues { states: [hidden, cell], sums, inner } = self.values;
        let (phase, slot) =
            (&self.cell.phases[index], self.schedule.first_item_slot() + block.start);
        let kept = if self.taped { block.start } else { 0 };
        let is_last = index + 1 == self.cell.phases.len();
        Frame {
            pointwise: &phase.pointwise,
            usual: phase.usual,
            units: phase.units,
            peepholes: self.cell.peepholes.rows(),
            previous: &self.links().previous[block],
            old_hidden: hidden.rows(),
            old_cell: cell.rows(),
            sums: sums[index].rows().skip(kept),
            other_sums: sums[1 - index].rows().skip(kept),
            output: if is_last { hidden.rows().skip(slot) } else { inner.rows().skip(kept) },
            cell: cell.rows().skip(slot),
        }
    }
}

/// Joins the `h` of both directions, each `width` wide.
pub(super) fn merge(
    merge: Merge,
    width: usize,
    [forward, reverse]: [&[Cell<f32>]; 2],
    to: &[Cell<f32>],
) {
    let (forward, reverse) = (&forward[..width], &reverse[..width]);
    let values = forward.iter().zip(reverse).map(|(a, b)| (a.get(), b.get())).zip(to);
    match merge {
        Merge::Concat => {
            buffer::copy(forward, to);
            buffer::copy(reverse, &to[width..]);
        }
        Merge::Sum => values.for_each(|((a, b), to)| to.set(a + b)),
        Merge::Product => values.for_each(|((a, b), to)| to.set(a * b)),
        Merge::Mean => values.for_each(|((a, b), to)| to.set((a + b) * 0.5)),
    }
}
