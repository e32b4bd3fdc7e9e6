//! Takes some rows and steps through a range of layers.

use std::ops::Range;

use super::buffer::{self, Buffer, Rows};
use super::carry::Carry;
use super::matrix::share;
use super::plan;
use super::pool::Threads;
use super::recurrent::{self, CellValues, Scan};
use super::schedule::{Position, Schedule};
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
    /// The index of its first cell in a [`Carry`].
    pub first_cell: usize,
}

impl LayerValues {
    pub fn new(weights: &Weights) -> Self {
        let mut cell_count = 0;
        let ops = weights.ops.iter().map(|op| {
            let cells: Vec<_> = op.cells().iter().map(CellValues::new).collect();
            let output = Buffer::new(op.own_outputs());
            cell_count += cells.len();
            OpValues { output, first_cell: cell_count - cells.len(), cells }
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
                self.schedule.import(threads, features, self.input.rows())
            }
            Values::Tokens(tokens) => {
                let table = weights.table.as_ref().expect("tokens were checked").rows();
                for (index, &Position { row, step }) in self.schedule.positions.iter().enumerate() {
                    let token = tokens[[row as usize, step as usize]];
                    buffer::copy(table.row(token as usize), self.input.rows().row(index));
                }
            }
        }
        Ok(())
    }

    /// What enters an op, or with the number of ops what leaves the last.
    pub fn values_before(&self, op: usize) -> Rows<'_> {
        match op.checked_sub(1).map(|below| &self.ops[below]) {
            None => self.input.rows(),
            Some(OpValues { cells, .. }) if cells.len() == 1 => cells[0].output(&self.schedule),
            Some(below) => below.output.rows(),
        }
    }

    pub fn output(&self) -> Rows<'_> {
        self.values_before(self.ops.len())
    }

    pub fn scan<'a>(&'a self, weights: &'a Weights, op: usize, cell: usize) -> Scan<'a> {
        Scan {
            kernels: &*weights.kernels,
            cell: &weights.ops[op].cells()[cell],
            values: &self.ops[op].cells[cell],
            schedule: &self.schedule,
            taped: self.taped,
        }
    }

    /// Runs some ops. The chain's rows are those of `carry` from `first_row` on.
    pub fn run(
        &self,
        weights: &Weights,
        threads: &Threads,
        ops: Range<usize>,
        carry: &Carry,
        first_row: usize,
    ) {
        for index in ops {
            self.run_op(weights, threads, index, self.values_before(index), carry, first_row);
        }
    }

    pub fn run_op(
        &self,
        weights: &Weights,
        threads: &Threads,
        index: usize,
        input: Rows,
        carry: &Carry,
        first_row: usize,
    ) {
        let (kernels, schedule, values) = (&*weights.kernels, &self.schedule, &self.ops[index]);
        let Op { outputs, ref kind, .. } = weights.ops[index];
        let (positions, output) = (schedule.positions.len(), values.output.rows());
        match kind {
            OpKind::Linear(matrix) => {
                matrix.forward.product(input, positions, output).share(kernels, threads)
            }
            OpKind::Activation(function) => {
                let parts = plan::parts(positions, outputs * plan::FUNCTION_WORK, threads.count());
                threads.run(1, parts, |_, part| {
                    kernels.activate(
                        *function,
                        outputs,
                        share(positions, part, parts),
                        input,
                        output,
                    );
                });
            }
            OpKind::Recurrent { cells, merge, .. } => {
                plan::each_direction(threads, cells.len(), |threads, cell| {
                    let carry = &carry.cells[values.first_cell + cell];
                    self.scan(weights, index, cell).run(threads, input, carry, first_row);
                });
                if let Some(merge) = *merge {
                    let halves = [0, 1].map(|cell| values.cells[cell].output(schedule));
                    for position in 0..positions {
                        let halves = halves.map(|half| half.row(position));
                        recurrent::merge(merge, cells[0].outputs, halves, output.row(position));
                    }
                }
            }
        }
    }
}
