//! Takes one cell through the positions of a schedule.

use std::cell::Cell;
use std::ops::Range;

use super::buffer::{self, Buffer, Rows};
use super::cell::PackedCell;
use super::kernels::{Frame, Kernels};
use super::matrix::{Layout, Product};
use super::plan;
use super::pool::Threads;
use super::schedule::{INITIAL_STATE, Links, Schedule};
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
pub(super) struct Scan<'a> {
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
        let positions = schedule.capacity();
        let slots = schedule.first_position_slot() + positions;
        self.states.iter_mut().try_for_each(|buffer| buffer.reserve(slots))?;
        let kept = if taped {
            positions
        } else {
            positions.min(plan::block_positions(cell).max(schedule.rows))
        };
        self.sums.iter_mut().chain([&mut self.inner]).try_for_each(|buffer| buffer.reserve(kept))
    }

    /// `h` after each position.
    pub fn output(&self, schedule: &Schedule) -> Rows<'_> {
        self.states[0].rows().skip(schedule.first_position_slot())
    }
}

impl<'a> Scan<'a> {
    pub fn links(&self) -> &'a Links {
        &self.schedule.links[usize::from(self.cell.reverse)]
    }

    /// Runs every step, from the state in `carry` at `first_row` on, and leaves the final one there.
    pub fn run(&self, threads: &Threads, input: Rows, carry: &[Buffer; 2], first_row: usize) {
        let firsts = [&self.cell.first_hidden, &self.cell.first_cell];
        for ((slots, carried), first) in self.values.states.iter().zip(carry).zip(firsts) {
            let (slots, carried) = (slots.rows(), carried.rows().skip(first_row));
            buffer::copy(first.rows().row(0), slots.row(INITIAL_STATE));
            buffer::copy(
                &carried.values[..self.schedule.rows * carried.stride],
                slots.skip(1).values,
            );
        }
        let parts = plan::unit_parts(self.cell, self.schedule.rows, threads.count());
        for steps in self.schedule.blocks(plan::block_positions(self.cell), self.cell.reverse) {
            self.run_block(threads, parts, input, steps);
        }
        for (slots, carried) in self.values.states.iter().zip(carry) {
            for (row, &slot) in (first_row..).zip(&self.links().last) {
                buffer::copy(slots.rows().row(slot as usize), carried.rows().row(row));
            }
        }
    }

    /// Projects the input of some steps as one product, and then recurs over them.
    fn run_block(&self, threads: &Threads, parts: usize, input: Rows, steps: Range<usize>) {
        let Self { kernels, cell, schedule, .. } = *self;
        let block = schedule.positions_of(steps.clone());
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
        threads.run(steps.len() << shift, parts, |turn, part| {
            let (order, index) = (turn >> shift, turn & shift);
            let (phase, frame) = (&cell.phases[index], &frames[index]);
            let (panels, units) = phase.part(part, parts);
            if order == 0 {
                project(index, panels.clone());
            }
            let step = if cell.reverse { steps.end - 1 - order } else { steps.start + order };
            let positions = schedule.positions_of(step..step + 1);
            let positions = positions.start - block.start..positions.end - block.start;
            let (left, layout) = match index {
                0 => (frame.old_hidden, Layout::Gathered(&frame.previous[positions.clone()])),
                _ => (frames[0].output.skip(positions.start), Layout::Plain),
            };
            let apart = phase.keeps_sums_apart();
            let target = if apart { frame.other_sums } else { frame.sums };
            kernels.multiply(&Product {
                layout,
                panels,
                accumulate: phase.input.is_some() && !apart,
                sequential: true,
                backwards: order % 2 == 1,
                ..phase.recurrent.forward.product(
                    left,
                    positions.len(),
                    target.skip(positions.start),
                )
            });
            kernels.update(frame, positions, units);
        });
    }

    /// The view of one phase, whose positions count from the start of the block.
    pub fn frame(&self, index: usize, block: Range<usize>) -> Frame<'a> {
        let CellValues { states: [hidden, cell], sums, inner } = self.values;
        let (phase, slot) =
            (&self.cell.phases[index], self.schedule.first_position_slot() + block.start);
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
