//! The forward and backward pass of one group of rows through a range of layers.

use std::collections::HashMap;
use std::ops::Range;

use ndarray::ArrayView3;

use super::buffer::{self, Buffer, Rows};
use super::carry::Carry;
use super::chain::Chain;
use super::gradient::{self, Drain, SumsGradient, WeightGradient};
use super::plan;
use super::recurrent_backward::CellGradients;
use super::team::Team;
use super::weights::{Operation, Stage, Weights};
use crate::model::{Batch, Dropout};
use crate::{Merge, Result, Role};

/// Where the array of each layer, cell and role lies in the model's flat list.
pub(super) type Places = HashMap<(usize, usize, Role), Range<usize>>;

pub(super) struct Tape {
    pub chain: Chain,
    pub input_gradient: Buffer,
    stages: Vec<StageTape>,
    /// The dropout of the forward pass, and the row and step of its first item.
    dropout: Option<(Dropout, usize, usize)>,
}

struct StageTape {
    /// The input after dropout.
    dropped: Buffer,
    /// The gradient of the output. Has no width where the stage's one cell holds it.
    output: Buffer,
    linear: Option<WeightGradient>,
    cells: Vec<CellGradients>,
}

/// What a backward pass is to give, beside the gradient of the first state.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub weights: bool,
    pub input: bool,
}

impl Tape {
    pub fn new(weights: &Weights) -> Result<Self> {
        let tile = weights.kernels.tile();
        let stages = weights.stages.iter().map(|stage| {
            let linear = match &stage.operation {
                Operation::Linear(weights) => Some(WeightGradient::new(&weights.forward, tile)?),
                _ => None,
            };
            let cells = stage.cells().iter().map(|cell| CellGradients::new(cell, tile));
            Ok(StageTape {
                dropped: Buffer::new(if stage.takes_dropout { stage.inputs } else { 0 }),
                output: Buffer::new(stage.own_outputs()),
                linear,
                cells: cells.collect::<Result<_>>()?,
            })
        });
        let (chain, input_gradient) = (Chain::new(weights), Buffer::new(weights.inputs));
        Ok(Self { chain, input_gradient, stages: stages.collect::<Result<_>>()?, dropout: None })
    }

    /// The bytes that each item takes, dropout included.
    pub fn item_bytes(weights: &Weights) -> u64 {
        /// An item, its index, its two links and its share of the list of steps.
        const SCHEDULE_BYTES: u64 = 24;
        let mut widths = vec![weights.inputs; 2];
        for stage in &weights.stages {
            widths.extend([stage.own_outputs(); 2]);
            widths.extend(stage.takes_dropout.then_some(stage.inputs));
            for cell in stage.cells() {
                widths.extend([cell.outputs, cell.inner_width()].repeat(2));
                widths.extend(cell.sums_widths().into_iter().chain([cell.cell_width]));
            }
        }
        let values: usize = widths.into_iter().map(Buffer::stride).sum();
        (values * size_of::<f32>()) as u64 + SCHEDULE_BYTES
    }

    /// `batch` has this group's rows alone, which start at `first_row` of `carry`.
    pub fn forward(
        &mut self,
        weights: &Weights,
        team: &Team,
        batch: Batch,
        (carry, first_row): (&Carry, usize),
        dropout: Option<(Dropout, usize)>,
    ) -> Result<()> {
        self.chain.read(weights, team, batch)?;
        self.dropout = dropout.map(|(dropout, first_step)| (dropout, first_row, first_step));
        for (index, stage) in weights.stages.iter().enumerate() {
            if self.drops(stage) {
                self.stages[index].dropped.reserve(self.chain.schedule.capacity())?;
                self.drop_out(
                    stage,
                    self.chain.values_before(index),
                    self.stages[index].dropped.rows(),
                );
            }
            self.chain.run_stage(
                weights,
                team,
                index,
                self.input_of(stage, index),
                carry,
                first_row,
            );
        }
        Ok(())
    }

    fn drops(&self, stage: &Stage) -> bool {
        stage.takes_dropout && self.dropout.is_some()
    }

    fn input_of(&self, stage: &Stage, index: usize) -> Rows<'_> {
        if self.drops(stage) {
            self.stages[index].dropped.rows()
        } else {
            self.chain.values_before(index)
        }
    }

    /// Multiplies a stage's input, or its gradient, by the dropout's factors.
    fn drop_out(&self, stage: &Stage, from: Rows, to: Rows) {
        let Some((dropout, first_row, first_step)) = self.dropout else { return };
        for (index, item) in self.chain.schedule.items.iter().enumerate() {
            let key = dropout.key(
                stage.layer,
                first_row + item.row as usize,
                first_step + item.step as usize,
            );
            let pairs = from.row(index)[..stage.inputs].iter().zip(to.row(index)).enumerate();
            pairs.for_each(|(feature, (from, to))| {
                to.set(from.get() * dropout.factor(key, feature))
            });
        }
    }

    /// Makes room for a backward pass, which then cannot fail.
    pub fn reserve_gradients(&mut self) -> Result<()> {
        let (items, first_slot) =
            (self.chain.schedule.capacity(), self.chain.schedule.first_item_slot());
        for stage in &mut self.stages {
            stage.output.reserve(items)?;
            for cell in &mut stage.cells {
                cell.hidden.reserve(first_slot + items)?;
                cell.inner.reserve(items)?;
            }
        }
        self.input_gradient.reserve(items)
    }

    /// The gradient of [`Chain::values_before`].
    fn gradient_before(&self, stage: usize) -> Rows<'_> {
        match stage.checked_sub(1).map(|below| &self.stages[below]) {
            None => self.input_gradient.rows(),
            Some(StageTape { cells, .. }) if cells.len() == 1 => self.cell_gradient(&cells[0]),
            Some(below) => below.output.rows(),
        }
    }

    fn cell_gradient<'a>(&self, cell: &'a CellGradients) -> Rows<'a> {
        cell.hidden.rows().skip(self.chain.schedule.first_item_slot())
    }

    pub fn backward(
        &self,
        weights: &Weights,
        team: &Team,
        output_gradient: ArrayView3<f32>,
        (carry, first_row): (&Carry, usize),
        wanted: Wanted,
    ) {
        let (kernels, chain, items) =
            (&*weights.kernels, &self.chain, self.chain.schedule.items.len());
        chain.schedule.import(team, output_gradient, self.gradient_before(self.stages.len()));
        for (index, (stage, tape)) in weights.stages.iter().zip(&self.stages).enumerate().rev() {
            let (input, below) = (self.input_of(stage, index), self.gradient_before(index));
            let passes_on = index > 0 || wanted.input;
            match &stage.operation {
                Operation::Linear(linear) => {
                    for items in gradient::blocks(items) {
                        let sums =
                            SumsGradient { kernels, team, values: tape.output.rows(), items };
                        if let Some(gradient) = tape.linear.as_ref().filter(|_| wanted.weights) {
                            sums.add_to_bias(gradient);
                            sums.add_to_weights(gradient, input, None);
                        }
                        if passes_on {
                            sums.pass_on(linear.transposed(), below, false);
                        }
                    }
                }
                Operation::Activation(function) => {
                    let rows = [input, chain.values_before(index + 1), tape.output.rows(), below];
                    kernels.revert_activation(*function, stage.outputs, 0..items, rows);
                }
                Operation::Recurrent { cells, merge, .. } => {
                    merge.iter().for_each(|&merge| self.split(index, merge, cells[0].outputs));
                    let walk = |cell| chain.walk(weights, index, cell);
                    plan::each_direction(team, cells.len(), |team, cell| {
                        let carry = &carry.cells[chain.stages[index].first_cell + cell];
                        walk(cell).revert(team, &tape.cells[cell], carry, first_row);
                    });
                    for (cell, gradients) in tape.cells.iter().enumerate() {
                        let below = passes_on.then_some((below, cell > 0));
                        walk(cell).distribute(
                            team,
                            wanted.weights.then_some(gradients),
                            input,
                            below,
                        );
                    }
                }
            }
            if passes_on && self.drops(stage) {
                self.drop_out(stage, below, below);
            }
        }
    }

    /// Takes the gradient of a merged output to that of each direction.
    fn split(&self, stage: usize, merge: Merge, width: usize) {
        let schedule = &self.chain.schedule;
        for (cell, gradients) in self.stages[stage].cells.iter().enumerate() {
            let other = self.chain.stages[stage].cells[1 - cell].output(schedule);
            for item in 0..schedule.items.len() {
                let merged = self.stages[stage].output.rows().row(item);
                let target = &self.cell_gradient(gradients).row(item)[..width];
                let values = target.iter().zip(merged).zip(other.row(item));
                match merge {
                    Merge::Concat => buffer::copy(&merged[cell * width..], target),
                    Merge::Sum => buffer::copy(merged, target),
                    Merge::Mean => values.for_each(|((to, from), _)| to.set(from.get() * 0.5)),
                    Merge::Product => {
                        values.for_each(|((to, from), other)| to.set(from.get() * other.get()))
                    }
                }
            }
        }
    }

    /// Moves a part of the weights' gradients into the model's flat list.
    pub fn drain(&self, weights: &Weights, places: &Places, flat: Rows, part: usize, parts: usize) {
        for (stage, tape) in weights.stages.iter().zip(&self.stages) {
            let finder = |cell| move |role| places.get(&(stage.layer, cell, role)).cloned();
            if let Some(linear) = &tape.linear {
                let drain = Drain { flat, find: &finder(0), part, parts };
                linear.drain(&drain, |row| row, Role::Weights, &[Role::Bias]);
            }
            for (index, (cell, gradients)) in stage.cells().iter().zip(&tape.cells).enumerate() {
                gradients.drain(cell, &Drain { flat, find: &finder(index), part, parts });
            }
        }
    }
}
