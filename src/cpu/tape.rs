//! The forward and backward pass of one group of rows through a range of layers.

use ndarray::ArrayView3;

use super::buffer::{self, Buffer, RowsMut};
use super::carry::CellState;
use super::gradient::{self, Destination, SumsGradient, WeightGradient};
use super::layers::LayerValues;
use super::pool::Threads;
use super::recurrent::Scan;
use super::recurrent_backward::CellGradients;
use super::schedule::Schedule;
use super::weights::{Op, OpKind, Weights};
use super::{merge, plan};
use crate::model::{Batch, Dropout};
use crate::{Result, Role};

pub(super) struct GroupTape {
    pub layers: LayerValues,
    pub input_gradient: Buffer,
    ops: Vec<OpTape>,
    /// That of the forward pass.
    dropout: Option<GroupDropout>,
}

struct OpTape {
    /// The input after dropout.
    dropped: Buffer,
    /// The gradient of the output. Has no width where the op's one cell holds it.
    output: Buffer,
    linear: Option<WeightGradient>,
    cells: Vec<CellGradients>,
}

/// A pass's dropout, and where in that pass a group's batch starts.
#[derive(Clone, Copy)]
pub(super) struct GroupDropout {
    pub dropout: Dropout,
    pub first_row: usize,
    pub first_step: usize,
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

    /// `batch` has this group's rows alone, and `states` has the state of each cell in turn.
    pub fn forward<'a>(
        &mut self,
        weights: &Weights,
        threads: &Threads,
        batch: Batch,
        mut states: impl Iterator<Item = CellState<'a>>,
        dropout: Option<GroupDropout>,
    ) -> Result<()> {
        self.layers.read(weights, threads, batch)?;
        self.dropout = dropout;
        for (index, (op, OpTape { dropped, .. })) in
            weights.ops.iter().zip(&mut self.ops).enumerate()
        {
            let mut input = None;
            if let Some(dropout) = dropout.filter(|_| op.takes_dropout) {
                let (schedule, below) = (&self.layers.schedule, self.layers.values_before(index));
                dropped.reserve(schedule.capacity())?;
                dropout.apply(op, schedule, dropped.rows_mut(), |position, row| {
                    buffer::copy(below.row(position), row);
                });
                input = Some(dropped.rows());
            }
            self.layers.run_op(weights, threads, index, input, &mut states);
        }
        Ok(())
    }

    /// `states` has the gradient of each cell's final state, and is left with that of the initial.
    pub fn backward<'a>(
        &mut self,
        weights: &Weights,
        threads: &Threads,
        output_gradient: ArrayView3<f32>,
        states: impl Iterator<Item = CellState<'a>>,
        wanted: Wanted,
    ) -> Result<()> {
        self.begin_backward()?;
        let (kernels, schedule) = (&*weights.kernels, &self.layers.schedule);
        let dy = gradient_after(&mut self.ops, &mut self.input_gradient, schedule);
        schedule.import(threads, output_gradient, dy);
        let (positions, mut states) = (schedule.positions.len(), Vec::from_iter(states));

        for (index, op) in weights.ops.iter().enumerate().rev() {
            let (input, schedule, values) = self.layers.open(index);
            let (below, [tape, ..]) = self.ops.split_at_mut(index) else { unreachable!() };
            let mut dx = gradient_after(below, &mut self.input_gradient, schedule);
            let dropout = self.dropout.filter(|_| op.takes_dropout);
            let input = if dropout.is_some() { tape.dropped.rows() } else { input };
            let (dy, wants_dx) = (tape.output.rows(), index > 0 || wanted.input);
            match &op.kind {
                OpKind::Linear(linear) => {
                    for positions in gradient::blocks(positions) {
                        let sums = SumsGradient { kernels, threads, values: dy, positions };
                        if let Some(gradient) = tape.linear.as_mut().filter(|_| wanted.weights) {
                            sums.add_to_bias(gradient);
                            sums.add_to_weights(gradient, input, None);
                        }
                        if wants_dx {
                            sums.to_operand(linear.transposed(), dx.reborrow(), false);
                        }
                    }
                }
                OpKind::Activation(function) => {
                    let (y, dx) = (values.output(schedule), dx.reborrow().split_off(positions));
                    kernels.activate_backward(*function, op.outputs, [input, y, dy], dx);
                }
                OpKind::Recurrent { cells, merge, .. } => {
                    for (direction, gradients) in tape.cells.iter_mut().enumerate() {
                        let Some(merge) = *merge else { break };
                        let other = values.cells[1 - direction].output(schedule);
                        let mut dh = gradients.output(schedule);
                        for at in 0..positions {
                            let dh = &mut dh.row(at)[..cells[0].outputs];
                            merge::backward(merge, direction, dy.row(at), other.row(at), dh);
                        }
                    }
                    let scans =
                        cells.iter().map(|cell| Scan { kernels, cell, schedule, taped: true });
                    let directions = (scans.clone().zip(&mut values.cells))
                        .zip(tape.cells.iter_mut().zip(states.drain(states.len() - cells.len()..)));
                    plan::each_direction(
                        threads,
                        directions,
                        |threads, ((scan, values), (gradients, state))| {
                            scan.backward(threads, values, gradients, state);
                        },
                    );
                    for (cell, (scan, gradients)) in scans.zip(&mut tape.cells).enumerate() {
                        let weights = wanted.weights.then_some(gradients);
                        let dx = wants_dx.then(|| (dx.reborrow(), cell > 0));
                        scan.backward_projections(threads, &values.cells[cell], weights, input, dx);
                    }
                }
            }
            if let Some(dropout) = dropout.filter(|_| wants_dx) {
                dropout.apply(op, schedule, dx, |_, _| {});
            }
        }
        Ok(())
    }

    /// Makes room for the values' gradients, and starts the weights' afresh.
    fn begin_backward(&mut self) -> Result<()> {
        let schedule = &self.layers.schedule;
        for op in &mut self.ops {
            op.output.reserve(schedule.capacity())?;
            op.linear.iter_mut().try_for_each(|linear| linear.begin(schedule.positions.len()))?;
            op.cells.iter_mut().try_for_each(|cell| cell.begin(schedule))?;
        }
        self.input_gradient.reserve(schedule.capacity())
    }

    /// The gradient of each matrix, with its layer and cell and where it belongs in those.
    pub fn weight_gradients<'a>(
        &'a self,
        weights: &'a Weights,
    ) -> Vec<(&'a WeightGradient, (usize, usize), Destination<'a>)> {
        let mut all = Vec::new();
        for (op, tape) in weights.ops.iter().zip(&self.ops) {
            let dense = Destination { weights: Role::Weights, biases: &[Role::Bias], order: None };
            all.extend(tape.linear.iter().map(|gradient| (gradient, (op.layer, 0), dense)));
            for (index, (cell, gradients)) in op.cells().iter().zip(&tape.cells).enumerate() {
                let of_cell = gradients.of_weights(cell);
                all.extend(of_cell.map(|(gradient, to)| (gradient, (op.layer, index), to)));
            }
        }
        all
    }
}

/// The gradient of what leaves the last of these ops, which with none is the input's.
fn gradient_after<'a>(
    ops: &'a mut [OpTape],
    input: &'a mut Buffer,
    schedule: &Schedule,
) -> RowsMut<'a> {
    let Some(OpTape { cells, output, .. }) = ops.last_mut() else { return input.rows_mut() };
    match cells.as_mut_slice() {
        [cell] => cell.output(schedule),
        _ => output.rows_mut(),
    }
}

impl GroupDropout {
    /// Multiplies an op's input, or its gradient, by the dropout's factors. Each row is first given
    /// to `fill`, so that it is fetched only once.
    fn apply(
        self,
        op: &Op,
        schedule: &Schedule,
        mut rows: RowsMut,
        fill: impl Fn(usize, &mut [f32]),
    ) {
        let Self { dropout, first_row, first_step } = self;
        for (index, position) in schedule.positions.iter().enumerate() {
            let (row, step) =
                (first_row + position.row as usize, first_step + position.step as usize);
            let (key, values) =
                (dropout.key(op.layer, row, step), &mut rows.row(index)[..op.inputs]);
            fill(index, values);
            for (feature, value) in values.iter_mut().enumerate() {
                *value *= dropout.factor(key, feature);
            }
        }
    }
}
