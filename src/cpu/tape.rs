//! The forward and backward pass of one group of rows through a range of layers.

use std::collections::HashMap;
use std::ops::Range;

use ndarray::ArrayView3;

use super::buffer::{self, Buffer, Rows};
use super::carry::Carry;
use super::gradient::{self, Drain, SumsGradient, WeightGradient};
use super::layers::LayerValues;
use super::plan;
use super::pool::Threads;
use super::recurrent_backward::CellGradients;
use super::weights::{Op, OpKind, Weights};
use crate::model::{Batch, Dropout};
use crate::{Merge, Result, Role};

/// Where the array of each layer, cell and role lies in the model's flat list.
pub(super) type Places = HashMap<(usize, usize, Role), Range<usize>>;

pub(super) struct GroupTape {
    pub layers: LayerValues,
    pub input_gradient: Buffer,
    ops: Vec<OpTape>,
    /// The dropout of the forward pass, and the row and step of its first position.
    dropout: Option<(Dropout, usize, usize)>,
}

struct OpTape {
    /// The input after dropout.
    dropped: Buffer,
    /// The gradient of the output. Has no width where the op's one cell holds it.
    output: Buffer,
    linear: Option<WeightGradient>,
    cells: Vec<CellGradients>,
}

/// What a backward pass is to give, beside the gradient of the initial state.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub weights: bool,
    pub input: bool,
}

impl GroupTape {
    pub fn new(weights: &Weights) -> Result<Self> {
        let tile = weights.kernels.tile();
        let ops = weights.ops.iter().map(|op| {
            let linear = match &op.kind {
                OpKind::Linear(weights) => Some(WeightGradient::new(&weights.forward, tile)?),
                _ => None,
            };
            let cells = op.cells().iter().map(|cell| CellGradients::new(cell, tile));
            Ok(OpTape {
                dropped: Buffer::new(if op.takes_dropout { op.inputs } else { 0 }),
                output: Buffer::new(op.own_outputs()),
                linear,
                cells: cells.collect::<Result<_>>()?,
            })
        });
        let (layers, input_gradient) = (LayerValues::new(weights), Buffer::new(weights.inputs));
        Ok(Self { layers, input_gradient, ops: ops.collect::<Result<_>>()?, dropout: None })
    }

    /// The bytes that each position takes, dropout included.
    pub fn position_bytes(weights: &Weights) -> u64 {
        /// A position, its index, its two links and its share of the list of steps.
        const SCHEDULE_BYTES: u64 = 24;
        let mut widths = vec![weights.inputs; 2];
        for op in &weights.ops {
            widths.extend([op.own_outputs(); 2]);
            widths.extend(op.takes_dropout.then_some(op.inputs));
            for cell in op.cells() {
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
        threads: &Threads,
        batch: Batch,
        (carry, first_row): (&Carry, usize),
        dropout: Option<(Dropout, usize)>,
    ) -> Result<()> {
        self.layers.read(weights, threads, batch)?;
        self.dropout = dropout.map(|(dropout, first_step)| (dropout, first_row, first_step));
        for (index, op) in weights.ops.iter().enumerate() {
            if self.drops(op) {
                self.ops[index].dropped.reserve(self.layers.schedule.capacity())?;
                self.drop_out(op, self.layers.values_before(index), self.ops[index].dropped.rows());
            }
            self.layers.run_op(weights, threads, index, self.input_of(op, index), carry, first_row);
        }
        Ok(())
    }

    fn drops(&self, op: &Op) -> bool {
        op.takes_dropout && self.dropout.is_some()
    }

    fn input_of(&self, op: &Op, index: usize) -> Rows<'_> {
        if self.drops(op) {
            self.ops[index].dropped.rows()
        } else {
            self.layers.values_before(index)
        }
    }

    /// Multiplies an op's input, or its gradient, by the dropout's factors.
    fn drop_out(&self, op: &Op, from: Rows, to: Rows) {
        let Some((dropout, first_row, first_step)) = self.dropout else { return };
        for (index, position) in self.layers.schedule.positions.iter().enumerate() {
            let key = dropout.key(
                op.layer,
                first_row + position.row as usize,
                first_step + position.step as usize,
            );
            let pairs = from.row(index)[..op.inputs].iter().zip(to.row(index)).enumerate();
            pairs.for_each(|(feature, (from, to))| {
                to.set(from.get() * dropout.factor(key, feature))
            });
        }
    }

    /// Makes room for a backward pass, which then cannot fail.
    pub fn reserve_gradients(&mut self) -> Result<()> {
        let (positions, first_slot) =
            (self.layers.schedule.capacity(), self.layers.schedule.first_position_slot());
        for op in &mut self.ops {
            op.output.reserve(positions)?;
            for cell in &mut op.cells {
                cell.hidden.reserve(first_slot + positions)?;
                cell.inner.reserve(positions)?;
            }
        }
        self.input_gradient.reserve(positions)
    }

    /// The gradient of [`LayerValues::values_before`].
    fn gradient_before(&self, op: usize) -> Rows<'_> {
        match op.checked_sub(1).map(|below| &self.ops[below]) {
            None => self.input_gradient.rows(),
            Some(OpTape { cells, .. }) if cells.len() == 1 => self.cell_gradient(&cells[0]),
            Some(below) => below.output.rows(),
        }
    }

    fn cell_gradient<'a>(&self, cell: &'a CellGradients) -> Rows<'a> {
        cell.hidden.rows().skip(self.layers.schedule.first_position_slot())
    }

    pub fn backward(
        &self,
        weights: &Weights,
        threads: &Threads,
        output_gradient: ArrayView3<f32>,
        (carry, first_row): (&Carry, usize),
        wanted: Wanted,
    ) {
        let (kernels, layers, positions) =
            (&*weights.kernels, &self.layers, self.layers.schedule.positions.len());
        layers.schedule.import(threads, output_gradient, self.gradient_before(self.ops.len()));
        for (index, (op, tape)) in weights.ops.iter().zip(&self.ops).enumerate().rev() {
            let (input, below) = (self.input_of(op, index), self.gradient_before(index));
            let passes_on = index > 0 || wanted.input;
            match &op.kind {
                OpKind::Linear(linear) => {
                    for positions in gradient::blocks(positions) {
                        let sums = SumsGradient {
                            kernels,
                            threads,
                            values: tape.output.rows(),
                            positions,
                        };
                        if let Some(gradient) = tape.linear.as_ref().filter(|_| wanted.weights) {
                            sums.add_to_bias(gradient);
                            sums.add_to_weights(gradient, input, None);
                        }
                        if passes_on {
                            sums.pass_on(linear.transposed(), below, false);
                        }
                    }
                }
                OpKind::Activation(function) => {
                    let rows = [input, layers.values_before(index + 1), tape.output.rows(), below];
                    kernels.activate_backward(*function, op.outputs, 0..positions, rows);
                }
                OpKind::Recurrent { cells, merge, .. } => {
                    merge.iter().for_each(|&merge| self.split(index, merge, cells[0].outputs));
                    let scan = |cell| layers.scan(weights, index, cell);
                    plan::each_direction(threads, cells.len(), |threads, cell| {
                        let carry = &carry.cells[layers.ops[index].first_cell + cell];
                        scan(cell).backward(threads, &tape.cells[cell], carry, first_row);
                    });
                    for (cell, gradients) in tape.cells.iter().enumerate() {
                        let below = passes_on.then_some((below, cell > 0));
                        scan(cell).distribute(
                            threads,
                            wanted.weights.then_some(gradients),
                            input,
                            below,
                        );
                    }
                }
            }
            if passes_on && self.drops(op) {
                self.drop_out(op, below, below);
            }
        }
    }

    /// Takes the gradient of a merged output to that of each direction.
    fn split(&self, op: usize, merge: Merge, width: usize) {
        let schedule = &self.layers.schedule;
        for (cell, gradients) in self.ops[op].cells.iter().enumerate() {
            let other = self.layers.ops[op].cells[1 - cell].output(schedule);
            for position in 0..schedule.positions.len() {
                let merged = self.ops[op].output.rows().row(position);
                let target = &self.cell_gradient(gradients).row(position)[..width];
                let values = target.iter().zip(merged).zip(other.row(position));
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
        for (op, tape) in weights.ops.iter().zip(&self.ops) {
            let finder = |cell| move |role| places.get(&(op.layer, cell, role)).cloned();
            if let Some(linear) = &tape.linear {
                let drain = Drain { flat, find: &finder(0), part, parts };
                linear.drain(&drain, |row| row, Role::Weights, &[Role::Bias]);
            }
            for (index, (cell, gradients)) in op.cells().iter().zip(&tape.cells).enumerate() {
                gradients.drain(cell, &Drain { flat, find: &finder(index), part, parts });
            }
        }
    }
}
