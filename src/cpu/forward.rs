//! Executes a program's forward ops on some rows and steps.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::buffer::{self, Buffer, RowsMut};
use super::carry::CarryRows;
use super::cell::{HIDDEN, PackedCell, SUMS};
use super::gather::ScheduledGather;
use super::layout::StateColumns;
use super::plan;
use super::pointwise::{self, Registers};
use super::pool::{Threads, shares};
use super::recurrent::{CellScan, CellValues, side_by_side};
use super::sharing::Sharing;
use super::values::ValueTable;
use super::weights::PackedWeights;
use super::{gather, reduce, remask};
use crate::lower::{Home, MOST_VALUES, Op, OpKind, StatePart, VectorFunction};
use crate::model::{Batch, Dropout};
use crate::{Activation, Result};

/// All that the ops of a program work in.
pub(super) struct CpuWorkspace {
    pub values: ValueTable,
    /// For each scan, direction and head.
    pub cells: Vec<Vec<CellValues>>,
    /// For each thread that shares a pointwise op.
    registers: Vec<Registers>,
    /// A product's sums before their activation.
    sums: Buffer,
    /// The valid steps of one row, for a gather.
    pub steps: [Vec<u32>; 2],
    is_reserved: bool,
}

/// One run of some ops.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub weights: &'a PackedWeights,
    pub threads: &'a Threads<'a>,
    pub batch: &'a Batch<'a>,
    pub dropout: Option<Dropout>,
    /// As in a [`Visit`](crate::lower::Visit).
    pub counted: bool,
    pub fresh: bool,
    pub taped: bool,
}

impl CpuWorkspace {
    pub fn new(weights: &PackedWeights) -> Self {
        let cells = weights.scans.iter().map(|cells| cells.iter().map(CellValues::new).collect());
        let (registers, sums, steps) = Default::default();
        let values = ValueTable::new(weights);
        Self { values, cells: cells.collect(), registers, sums, steps, is_reserved: false }
    }

    /// Schedules a batch and makes room for it, so that no op can fail.
    #[inline]
    pub fn prepare(
        &mut self,
        weights: &PackedWeights,
        batch: &Batch,
        threads: usize,
    ) -> Result<()> {
        let is_reserved = std::mem::take(&mut self.is_reserved);
        if self.values.schedule(batch)? || !is_reserved || self.registers.len() < threads {
            self.reserve(weights, threads)?;
        }
        self.is_reserved = true;
        Ok(())
    }

    #[cold]
    fn reserve(&mut self, weights: &PackedWeights, threads: usize) -> Result<()> {
        let program = &weights.program;
        self.values.reserve(weights)?;
        self.registers.resize_with(threads.max(self.registers.len()), Registers::default);
        for op in program.forward.iter().chain(&program.backward) {
            let Some(&first) = op.outputs.first() else { continue };
            let schedule = self.values.schedule_of(weights, first);
            match &op.kind {
                &OpKind::Scan(scan) => {
                    let cells = &weights.scans[scan];
                    for (cell, values) in cells.iter().zip(&mut self.cells[scan]) {
                        values.reserve(cell, schedule, program.is_training(), cells.len() > 1)?;
                    }
                }
                &OpKind::Linear(_, activation) if activation != Activation::Linear => {
                    let stride = weights.layout.places[first].stride;
                    self.sums.reserve_values(schedule.capacity().saturating_mul(stride))?;
                }
                OpKind::Pointwise(expression) => {
                    self.registers.iter_mut().try_for_each(|it| it.reserve(expression))?;
                }
                OpKind::Gather(_) | OpKind::Scatter(_) => {
                    let most = self.values.schedules.iter().map(|it| it.steps).max().unwrap_or(0);
                    self.steps.iter_mut().try_for_each(|steps| gather::reserve(steps, most))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[inline]
    pub fn forward(&mut self, run: &Run, ops: &[Op], carry: &mut CarryRows) {
        let is_single = run.threads.count() == 1
            && self.values.schedules.iter().all(|it| it.is_single_position() || it.rows == 0);
        for op in ops {
            if !(is_single && self.execute_single_position(run, op, carry)) {
                self.execute(run, op, carry);
            }
        }
    }

    /// Does the commonest ops on one step of one row, where setting up for more would take longer
    /// than they do. It leaves any other op undone, and says so.
    #[inline(always)]
    fn execute_single_position(&mut self, run: &Run, op: &Op, carry: &mut CarryRows) -> bool {
        let (weights, kernels) = (run.weights, &*run.weights.kernels);
        match op.kind {
            OpKind::Scan(scan)
                if let [cell] = &weights.scans[scan][..]
                    && cell.steps_in_place =>
            {
                let (x, y) = self.values.single_rows(weights, [op.inputs[0], op.outputs[0]]);
                let entry = weights.layout.first_carried[weights.program.scans[scan].entry];
                let mut state = carry.cell(entry, run.batch.origin().0);
                kernels.step_single_row(
                    cell,
                    x,
                    &mut self.cells[scan][0].arrays[SUMS..],
                    &mut state,
                );
                buffer::copy(state[HIDDEN].row(0), y);
            }
            OpKind::Linear(linear, Activation::Linear)
                if let matrix = &weights.linears[linear].forward
                    && matrix.suits_single_row() =>
            {
                let (x, y) = self.values.single_rows(weights, [op.inputs[0], op.outputs[0]]);
                kernels.multiply_row(matrix, x, y);
            }
            _ => return false,
        }
        true
    }

    /// Executes an op that has no gradients of parameters. `carry` is the state or its gradient.
    pub fn execute(&mut self, run: &Run, op: &Op, carry: &mut CarryRows) {
        let Run { weights, threads, .. } = *run;
        let (kernels, program, values) = (&*weights.kernels, &weights.program, &mut self.values);
        let width = |value: usize| program.values[value].width;
        let (x, y) =
            (op.inputs.first().copied().unwrap_or(0), op.outputs.first().copied().unwrap_or(0));
        match &op.kind {
            &OpKind::Scan(scan) => self.scan(run, scan, [x, y], carry),
            &OpKind::Linear(linear, activation) => values.write(weights, y, |values, output| {
                let (matrix, x) = (&weights.linears[linear].forward, values.rows(weights, x));
                if activation == Activation::Linear {
                    return matrix.multiply(kernels, threads, x, output, false);
                }
                self.sums.reshape(output.count(), weights.layout.places[y].stride);
                matrix.multiply(kernels, threads, x, self.sums.rows_mut(), false);
                let sums = self.sums.rows();
                each_share(threads, width(y), output, |rows, y| {
                    kernels.activate(activation, matrix.columns, sums.skip(rows.start), y);
                });
            }),
            &OpKind::Embed(table) => values.write(weights, y, |values, mut output| {
                for (position, &token) in tokens(values, weights, x).iter().enumerate() {
                    weights.tables[table].decode_row(token as usize, output.row(position));
                }
            }),
            OpKind::Pointwise(expression) => {
                let mut targets: ArrayVec<_, MOST_VALUES> =
                    op.outputs.iter().map(|&output| values.take(weights, output)).collect();
                let outputs = targets.iter_mut().map(|target| target.rows()).collect();
                pointwise::run(run, (op, expression), values, outputs, &mut self.registers);
                targets.into_iter().for_each(|target| values.put(target));
            }
            &OpKind::Vector(function) => values.write(weights, y, |values, output| {
                let (x, width) = (values.rows(weights, x), width(y));
                each_share(threads, width, output, |rows, y| match function {
                    VectorFunction::Softmax(kind) => {
                        kernels.activate(kind, width, x.skip(rows.start), y)
                    }
                    VectorFunction::Normalize { centered, epsilon } => {
                        kernels.normalize((centered, epsilon), width, x.skip(rows.start), None, y);
                    }
                });
            }),
            &OpKind::VectorBackward(function) => values.write(weights, y, |values, output| {
                let (from, width) =
                    ([0, 1, 2].map(|at| values.rows(weights, op.inputs[at])), width(y));
                each_share(threads, width, output, |rows, dx| {
                    let from @ [x, _, dy] = from.map(|it| it.skip(rows.start));
                    match function {
                        VectorFunction::Softmax(kind) => {
                            kernels.activate_backward(kind, width, from, dx)
                        }
                        VectorFunction::Normalize { centered, epsilon } => {
                            kernels.normalize((centered, epsilon), width, x, Some(dy), dx);
                        }
                    }
                });
            }),
            OpKind::SumFeatures => values.write(weights, y, |values, output| {
                kernels.sum_features(width(x), values.rows(weights, x), output);
            }),
            &OpKind::Gather(gather) => {
                ScheduledGather::forward(run, op, gather, values, &mut self.steps)
            }
            &OpKind::Scatter(gather) => {
                ScheduledGather::backward(run, op, gather, values, &mut self.steps)
            }
            &OpKind::Remask(how) => remask::run(run, op, how, values),
            &OpKind::Reduce(reduction) if run.counted => {
                reduce::forward(run, op, reduction, values)
            }
            OpKind::Reduce(_) => {}
            &OpKind::ReduceBackward(reduction) => reduce::backward(run, op, reduction, values),
            OpKind::LoadState(part) | OpKind::StoreStateBackward(part) => {
                let takes = matches!(op.kind, OpKind::StoreStateBackward(_));
                values.write(weights, y, |_, mut output| {
                    each_of_state(run, part, carry, |row, columns, state| {
                        buffer::copy(state, &mut output.row(row)[columns]);
                        if takes {
                            state.fill(0.0);
                        }
                    });
                });
            }
            OpKind::StoreState(part) | OpKind::LoadStateBackward(part) => {
                let stores = matches!(op.kind, OpKind::StoreState(_));
                let (x, apply) =
                    (values.rows(weights, x), if stores { buffer::copy } else { buffer::add });
                each_of_state(run, part, carry, |row, columns, state| {
                    apply(&x.row(row)[columns], state)
                });
            }
            other => unreachable!("{other:?} needs a tape"),
        }
    }

    /// One cell keeps its `h` in the output's buffer. Several have their own, and are then copied.
    #[inline]
    fn scan(&mut self, run: &Run, index: usize, [x, y]: [usize; 2], carry: &mut CarryRows) {
        let Run { weights, threads, batch, taped, .. } = *run;
        let (cells, own) = (&weights.scans[index], &mut self.cells[index]);
        if cells[0].arrays.has_masks {
            let layer = weights.program.scans[index].layer;
            cells.iter().zip(&mut *own).for_each(|(cell, own)| draw_masks(run, layer, cell, own));
        }
        let mut output = self.values.take(weights, y);
        let (input, schedule) = (self.values.rows(weights, x), self.values.schedule_of(weights, y));
        let entry = weights.layout.carried_of(weights.program.scans[index].entry);
        let initial = weights.layout.carried[entry.clone()].iter().map(|it| &it.initial);
        let mut states = initial.zip(carry.cells(entry, batch.origin().0));
        let mut state = || states.next().expect("each cell has a state");
        let scan = |cell| CellScan { kernels: &*weights.kernels, cell, schedule, taped };
        if let ([cell], [own]) = (&cells[..], &mut own[..]) {
            let (initial, state) = state();
            std::mem::swap(&mut own.arrays[HIDDEN], &mut output.buffer);
            scan(cell).run(threads, own, input, initial, state);
            std::mem::swap(&mut own.arrays[HIDDEN], &mut output.buffer);
        } else {
            let each = cells.iter().zip(&mut *own).map(|(cell, own)| (scan(cell), own, state()));
            plan::each_cell(threads, each, |threads, (scan, own, (initial, state))| {
                scan.run(threads, own, input, initial, state);
            });
            if weights.program.scans[index].is_read {
                side_by_side(
                    own.iter().map(|it| it.output(schedule)),
                    cells[0].outputs,
                    output.rows(),
                );
            }
        }
        self.values.put(output);
    }
}

/// Gives each row its factors of recurrent dropout. The backward pass finds them there too.
fn draw_masks(run: &Run, layer: usize, cell: &PackedCell, values: &mut CellValues) {
    let (model, masks) = (&run.weights.program.model, &mut values.arrays[cell.arrays.masks()]);
    for row in 0..run.batch.rows() {
        let own =
            |it: Dropout| it.recurrent(model, layer, run.batch.origin().0 + row, cell.direction);
        let ((dropout, key), factors) =
            (run.dropout.map(own).unwrap_or_default(), masks.row_mut(row));
        run.weights.kernels.dropout(dropout, key, cell.vector_columns.0, factors);
    }
}

/// The token at each position of an input.
pub(super) fn tokens<'a>(
    values: &'a ValueTable,
    weights: &PackedWeights,
    input: usize,
) -> &'a [u32] {
    let Some(Home::Input(index)) = weights.program.values[input].home else { unreachable!() };
    &values.tokens[index]
}

/// Shares the positions of a function of this many features between the threads.
#[inline]
fn each_share(
    threads: &Threads,
    width: usize,
    mut output: RowsMut,
    task: impl Fn(Range<usize>, RowsMut) + Sync,
) {
    let (positions, work) = (output.count(), width * plan::FUNCTION_WORK);
    let parts = plan::parts(Sharing::Activation, positions, work, threads.count());
    let pieces = shares(positions, parts).map(|rows| (output.split_off(rows.len()), rows));
    threads.for_each(pieces, |(output, rows)| task(rows, output));
}

/// Shows `visit` each row's pieces of a part of the state, with their columns in the part's value.
fn each_of_state(
    run: &Run,
    part: &StatePart,
    carry: &mut CarryRows,
    mut visit: impl FnMut(usize, Range<usize>, &mut [f32]),
) {
    let (layout, entry) = (&run.weights.layout, &run.batch.model.states()[part.entry]);
    let (cells, width) = (layout.carried_of(part.entry), entry.widths[part.array]);
    let states = carry.cells(cells.clone(), run.batch.origin().0);
    for (carried, mut state) in layout.carried[cells].iter().zip(states) {
        let count = part.columns.len();
        for row in 0..run.batch.rows() {
            let state = state[part.array].row(row);
            if carried.history > 0 && count == width {
                visit(row, 0..carried.widths[0], &mut state[..carried.widths[0]]);
                continue;
            }
            for StateColumns { index, columns, at } in &carried.pieces[part.array] {
                let (start, end) =
                    (columns.start.max(part.columns.start), columns.end.min(part.columns.end));
                let first = index * count + start - part.columns.start;
                visit(
                    row,
                    first..first + end - start,
                    &mut state[at + start - columns.start..][..end - start],
                );
            }
        }
    }
}
