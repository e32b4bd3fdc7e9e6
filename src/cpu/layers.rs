//! Takes some rows and steps through a range of layers.

use std::ops::Range;

use super::buffer::{self, Buffer, Rows};
use super::carry::CellState;
use super::merge;
use super::plan;
use super::pool::{Threads, shares};
use super::recurrent::{CellValues, Scan};
use super::schedule::{Position, Schedule};
use super::sharing::Sharing;
use super::weights::{Op, OpKind, Weights};
use crate::Result;
use crate::model::{Batch, Values};

/// The values of every op, with a row for each position of the schedule.
pub(super) struct LayerValues {
    pub schedule: Schedule,
    pub input: Buffer,
    pub ops: Vec<OpValues>,
    /// Whether to keep all that the backward pass reads.
    pub taped: bool,
}

pub(super) struct OpValues {
    /// Has no width in a one-direction recurrent op, whose cell holds its output.
    output: Buffer,
    pub cells: Vec<CellValues>,
}

impl OpValues {
    #[inline]
    pub fn output(&self, schedule: &Schedule) -> Rows<'_> {
        match self.cells.as_slice() {
            [cell] => cell.output(schedule),
            _ => self.output.rows(),
        }
    }
}

impl LayerValues {
    pub fn new(weights: &Weights) -> Self {
        let ops = weights.ops.iter().map(|op| OpValues {
            output: Buffer::new(op.own_outputs()),
            cells: op.cells().iter().map(CellValues::new).collect(),
        });
        let input = Buffer::new(weights.inputs);
        Self { schedule: Schedule::default(), input, ops: ops.collect(), taped: false }
    }

    /// Makes room for the schedule.
    pub fn reserve(&mut self, weights: &Weights) -> Result<()> {
        let positions = self.schedule.capacity();
        self.input.reserve(positions)?;
        for (op, values) in weights.ops.iter().zip(&mut self.ops) {
            values.output.reserve(positions)?;
            for (cell, values) in op.cells().iter().zip(&mut values.cells) {
                values.reserve(cell, &self.schedule, self.taped)?;
            }
        }
        Ok(())
    }

    /// Schedules a batch and copies its valid steps in. Padding is never read.
    pub fn read(&mut self, weights: &Weights, threads: &Threads, batch: Batch) -> Result<()> {
        let (rows, steps) = batch.size();
        self.schedule.build(rows, steps, batch.words)?;
        self.reserve(weights)?;
        match batch.values {
            Values::Features(features) => {
                self.schedule.import(threads, features, self.input.rows_mut());
            }
            Values::Tokens(tokens) => {
                let table = weights.table.as_ref().expect("tokens were checked");
                for (index, &Position { row, step }) in self.schedule.positions.iter().enumerate() {
                    let token = tokens[[row as usize, step as usize]];
                    buffer::copy(table.row(token as usize), self.input.row_mut(index));
                }
            }
        }
        Ok(())
    }

    /// What enters an op, or with the number of ops what leaves the last.
    pub fn values_before(&self, op: usize) -> Rows<'_> {
        self.ops[..op].last().map_or(self.input.rows(), |below| below.output(&self.schedule))
    }

    pub fn output(&self) -> Rows<'_> {
        self.values_before(self.ops.len())
    }

    /// What enters an op, the schedule, and the op's own values.
    #[inline]
    pub fn open(&mut self, op: usize) -> (Rows<'_>, &Schedule, &mut OpValues) {
        let (below, rest) = self.ops.split_at_mut(op);
        let input = below.last().map_or(self.input.rows(), |below| below.output(&self.schedule));
        (input, &self.schedule, &mut rest[0])
    }

    /// Runs some ops. `states` has the state of each of their cells in turn.
    pub fn run<'a>(
        &mut self,
        weights: &Weights,
        threads: &Threads,
        ops: Range<usize>,
        mut states: impl Iterator<Item = CellState<'a>>,
    ) {
        ops.for_each(|index| self.run_op(weights, threads, index, None, &mut states));
    }

    /// Runs one op, on `input` if that is not what the op below it gave.
    pub fn run_op<'a>(
        &mut self,
        weights: &Weights,
        threads: &Threads,
        index: usize,
        input: Option<Rows>,
        states: &mut dyn Iterator<Item = CellState<'a>>,
    ) {
        let (kernels, taped) = (&*weights.kernels, self.taped);
        let Op { outputs, ref kind, .. } = weights.ops[index];
        let (below, schedule, values) = self.open(index);
        let (input, positions) = (input.unwrap_or(below), schedule.positions.len());
        match kind {
            OpKind::Linear(matrix) => {
                let output = values.output.rows_mut().split_off(positions);
                matrix.forward.multiply(kernels, threads, input, output, false);
            }
            OpKind::Activation(function) => {
                let work = outputs * plan::FUNCTION_WORK;
                let parts = plan::parts(Sharing::Activation, positions, work, threads.count());
                let mut output = values.output.rows_mut();
                let pieces = shares(positions, parts)
                    .map(|rows| (input.skip(rows.start), output.split_off(rows.len())));
                threads.for_each(pieces, |(x, y)| kernels.activate(*function, outputs, x, y));
            }
            OpKind::Recurrent { cells, merge, .. } => {
                let directions = (cells.iter().zip(&mut values.cells))
                    .map(|cell| (cell, states.next().expect("each cell has a state")));
                plan::each_direction(threads, directions, |threads, ((cell, values), state)| {
                    Scan { kernels, cell, schedule, taped }.run(threads, values, input, state);
                });
                if let Some(merge) = *merge {
                    let halves = [0, 1].map(|cell| values.cells[cell].output(schedule));
                    for position in 0..positions {
                        let halves = halves.map(|half| half.row(position));
                        let output = values.output.row_mut(position);
                        merge::forward(merge, cells[0].outputs, halves, output);
                    }
                }
            }
        }
    }
}
