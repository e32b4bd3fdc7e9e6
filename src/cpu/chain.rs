//! Takes some rows and steps through a range of layers.

use std::ops::Range;

use super::buffer::{self, Buffer, Rows};
use super::carry::Carry;
use super::matrix::share;
use super::plan;
use super::recurrent::{self, CellValues, Walk};
use super::schedule::{Item, Schedule};
use super::team::Team;
use super::weights::{Operation, Stage, Weights};
use crate::Result;
use crate::model::{Batch, Values};

/// The values of every stage, with a row for each item of the schedule.
pub(super) struct Chain {
    pub schedule: Schedule,
    pub input: Buffer,
    pub stages: Vec<StageValues>,
    /// Whether to keep all that the backward pass reads.
    pub taped: bool,
}

pub(super) struct StageValues {
    /// Has no width in a one-direction recurrent stage, whose cell holds its output.
    output: Buffer,
    pub cells: Vec<CellValues>,
    /// The index of its first cell in a [`Carry`].
    pub first_cell: usize,
}

impl Chain {
    pub fn new(weights: &Weights) -> Self {
        let mut cell_count = 0;
        let stages = weights.stages.iter().map(|stage| {
            let cells: Vec<_> = stage.cells().iter().map(CellValues::new).collect();
            let output = Buffer::new(stage.own_outputs());
            cell_count += cells.len();
            StageValues { output, first_cell: cell_count - cells.len(), cells }
        });
        let input = Buffer::new(weights.inputs);
        Self { schedule: Schedule::default(), input, stages: stages.collect(), taped: false }
    }

    /// Makes room for the schedule.
    pub fn reserve(&mut self, weights: &Weights) -> Result<()> {
        let items = self.schedule.capacity();
        self.input.reserve(items)?;
        for (stage, values) in weights.stages.iter().zip(&mut self.stages) {
            values.output.reserve(items)?;
            for (cell, values) in stage.cells().iter().zip(&mut values.cells) {
                values.reserve(cell, &self.schedule, self.taped)?;
            }
        }
        Ok(())
    }

    /// Schedules a batch and copies its valid steps in. Padding is never read.
    pub fn read(&mut self, weights: &Weights, team: &Team, batch: Batch) -> Result<()> {
        let (rows, steps) = batch.size();
        self.schedule.build(rows, steps, batch.words)?;
        self.reserve(weights)?;
        match batch.values {
            Values::Features(features) => self.schedule.import(team, features, self.input.rows()),
            Values::Tokens(tokens) => {
                let table = weights.table.as_ref().expect("tokens were checked").rows();
                for (index, &Item { row, step }) in self.schedule.items.iter().enumerate() {
                    let token = tokens[[row as usize, step as usize]];
                    buffer::copy(table.row(token as usize), self.input.rows().row(index));
                }
            }
        }
        Ok(())
    }

    /// What enters a stage, or with the number of stages what leaves the last.
    pub fn values_before(&self, stage: usize) -> Rows<'_> {
        match stage.checked_sub(1).map(|below| &self.stages[below]) {
            None => self.input.rows(),
            Some(StageValues { cells, .. }) if cells.len() == 1 => cells[0].output(&self.schedule),
            Some(below) => below.output.rows(),
        }
    }

    pub fn output(&self) -> Rows<'_> {
        self.values_before(self.stages.len())
    }

    pub fn walk<'a>(&'a self, weights: &'a Weights, stage: usize, cell: usize) -> Walk<'a> {
        Walk {
            kernels: &*weights.kernels,
            cell: &weights.stages[stage].cells()[cell],
            values: &self.stages[stage].cells[cell],
            schedule: &self.schedule,
            taped: self.taped,
        }
    }

    /// Runs some stages. The chain's rows are those of `carry` from `first_row` on.
    pub fn run(
        &self,
        weights: &Weights,
        team: &Team,
        stages: Range<usize>,
        carry: &Carry,
        first_row: usize,
    ) {
        for index in stages {
            self.run_stage(weights, team, index, self.values_before(index), carry, first_row);
        }
    }

    pub fn run_stage(
        &self,
        weights: &Weights,
        team: &Team,
        index: usize,
        input: Rows,
        carry: &Carry,
        first_row: usize,
    ) {
        let (kernels, schedule, values) = (&*weights.kernels, &self.schedule, &self.stages[index]);
        let Stage { outputs, ref operation, .. } = weights.stages[index];
        let (items, output) = (schedule.items.len(), values.output.rows());
        match operation {
            Operation::Linear(matrix) => {
                matrix.forward.product(input, items, output).share(kernels, team)
            }
            Operation::Activation(function) => {
                let parts = plan::parts(items, outputs * plan::FUNCTION_WORK, team.size());
                team.run(1, parts, |_, part| {
                    kernels.activate(*function, outputs, share(items, part, parts), input, output);
                });
            }
            Operation::Recurrent { cells, merge, .. } => {
                plan::each_direction(team, cells.len(), |team, cell| {
                    let carry = &carry.cells[values.first_cell + cell];
                    self.walk(weights, index, cell).run(team, input, carry, first_row);
                });
                if let Some(merge) = *merge {
                    let halves = [0, 1].map(|cell| values.cells[cell].output(schedule));
                    for item in 0..items {
                        let halves = halves.map(|half| half.row(item));
                        recurrent::merge(merge, cells[0].outputs, halves, output.row(item));
                    }
                }
            }
        }
    }
}
