//! One group's values in training, and the backward ops that give gradients of parameters.

use super::buffer::{self, Buffer};
use super::carry::CarryRows;
use super::cell::{BAND, HIDDEN, PackedCell};
use super::ctc::CtcScratch;
use super::embedding_gradient::EmbeddingGradient;
use super::forward::{CpuWorkspace, Run, tokens};
use super::gradient::{self, SumsGradient, WeightGradient};
use super::recurrent::CellScan;
use super::recurrent_backward::CellGradients;
use super::weights::PackedWeights;
use super::{loss, plan};
use crate::lower::{Op, OpKind, OpProgram, Scan, Wanted};
use crate::model::Objective;
use crate::{Result, Role};

/// The positions that a vector's gradient sums in f32, before they go to its f64 total.
const VECTOR_BLOCK: usize = 512;

pub(super) struct GroupTape {
    pub workspace: CpuWorkspace,
    /// The gradients from the latest counted run, for each entry of the program's table of that name.
    pub tables: Vec<EmbeddingGradient>,
    pub linears: Vec<WeightGradient>,
    pub scans: Vec<Vec<CellGradients>>,
    pub vectors: Vec<Vec<f64>>,
    /// The loss of the latest run.
    pub loss: f64,
    /// A row of any width.
    spare: Buffer,
    ctc: CtcScratch,
}

/// Finds the place of the gradient of one of a cell's arrays, if it has one.
pub(super) fn gradient_of(
    program: &OpProgram,
    scan: &Scan,
    cell: &PackedCell,
) -> impl Fn(Role) -> Option<usize> {
    |role| program.gradients.of(program.model.range(scan.layer, cell.direction, role)?.start)
}

impl GroupTape {
    pub fn new(weights: &PackedWeights) -> Result<Self> {
        let (tile, program) = (weights.kernels.tile(), &weights.program);
        let linears = weights.linears.iter().zip(&program.linears).map(|(packed, linear)| {
            WeightGradient::new(
                &packed.forward,
                tile,
                program.gradients.of(linear.weights).is_some(),
            )
        });
        let cells = |(cells, scan): (&Vec<PackedCell>, &Scan)| {
            let gradients =
                |cell| CellGradients::new(cell, tile, &gradient_of(program, scan, cell));
            cells.iter().map(gradients).collect()
        };
        let widest = program.values.iter().map(|value| value.width).max().unwrap_or(0);
        Ok(Self {
            workspace: CpuWorkspace::new(weights),
            tables: program.tables.iter().map(|_| EmbeddingGradient::default()).collect(),
            linears: linears.collect::<Result<_>>()?,
            scans: weights.scans.iter().zip(&program.scans).map(cells).collect::<Result<_>>()?,
            vectors: program.vectors.iter().map(|vector| vec![0.0; vector.width]).collect(),
            loss: 0.0,
            spare: Buffer::zeros(1, widest)?,
            ctc: CtcScratch::default(),
        })
    }

    /// The memory of a tape, for timelines of these steps.
    pub fn bytes(weights: &PackedWeights, rows: usize, steps: &[usize]) -> u64 {
        /// A position, its index, its two links and its share of the list of steps.
        const SCHEDULE_BYTES: u64 = 24;
        let scan_floats = |scan: usize| {
            let cells = &weights.scans[scan];
            let own_states =
                usize::from(cells.len() > 1) + usize::from(!weights.layout.gradient_in_place[scan]);
            let floats = |cell: &PackedCell| {
                let taped = cell.widths.iter().take(cell.arrays.means() + 1).skip(1);
                let operands =
                    cell.sums.iter().filter_map(|sums| Some(&cell.widths[sums.operand?]));
                let bands = cell
                    .widths
                    .get(cell.arrays.vector_gradients())
                    .map_or(0, |it| it.div_ceil(BAND));
                taped.chain(operands).map(|&width| Buffer::stride(width)).sum::<usize>()
                    + own_states * Buffer::stride(cell.outputs)
                    + bands
            };
            cells.iter().map(floats).sum()
        };
        // One more step stands for the slots of the initial states.
        let steps = Vec::from_iter(steps.iter().map(|steps| steps + 1));
        let floats = weights.program.row_floats(&steps, Buffer::stride, scan_floats);
        let schedules = SCHEDULE_BYTES * steps.iter().sum::<usize>() as u64;
        floats.saturating_mul(4).saturating_add(schedules).saturating_mul(rows as u64)
    }

    /// Sets the gradient of an output from its loss, and adds that to the run's.
    pub fn apply_loss(&mut self, run: &Run, index: usize, objectives: &[Objective]) -> Result<()> {
        let objective = (index, &objectives[index]);
        self.loss += loss::score(run, objective, &mut self.workspace.values, &mut self.ctc)?;
        Ok(())
    }

    /// Executes a backward op. `carry` is the state's gradient.
    pub fn backward(
        &mut self,
        run: &Run,
        op: &Op,
        carry: &mut CarryRows,
        wanted: Wanted,
    ) -> Result<()> {
        let (Run { weights, threads, .. }, values) = (*run, &mut self.workspace.values);
        let (kernels, program) = (&*weights.kernels, &weights.program);
        match op.kind {
            OpKind::ScanBackward(scan) => self.scan(run, op, scan, carry, wanted)?,
            OpKind::LinearBackward(index) => {
                let mut target = values.take(weights, op.outputs[0]);
                let (x, dy) =
                    (values.rows(weights, op.inputs[0]), values.rows(weights, op.inputs[1]));
                let (mut dx, gradient) = (target.rows(), &mut self.linears[index]);
                let begun = gradient.begin(dx.count());
                for positions in gradient::blocks(dx.count()).filter(|_| begun.is_ok()) {
                    let sums = SumsGradient { kernels, threads, values: dy, positions };
                    if wanted.counted {
                        sums.add_to_bias(gradient);
                        sums.add_to_weights(gradient, x, None);
                    }
                    if program.is_wanted(op.outputs[0], wanted) {
                        sums.to_operand(weights.linears[index].transposed(), dx.reborrow(), false);
                    }
                }
                values.put(target);
                begun?;
            }
            OpKind::EmbedBackward(index) => {
                let (dy, table) = (values.rows(weights, op.inputs[1]), &program.tables[index]);
                let tokens = tokens(values, weights, op.inputs[0]).iter().enumerate();
                let positions = tokens
                    .filter(|(_, token)| Some(**token) != table.padding_index)
                    .map(|(position, &token)| (token, dy.row(position)));
                self.tables[index].sum(positions, table.vocabulary, table.width)?;
            }
            OpKind::VectorGradient(vector, column) => {
                let (dy, width) =
                    (values.rows(weights, op.inputs[0]), program.values[op.inputs[0]].width);
                let (count, sums) = (
                    values.schedule_of(weights, op.inputs[0]).positions.len(),
                    self.spare.values_mut(),
                );
                for start in (0..count).step_by(VECTOR_BLOCK) {
                    sums[..width].fill(0.0);
                    kernels.add_rows(dy, start..count.min(start + VECTOR_BLOCK), width, sums);
                    let totals = self.vectors[vector][column..].iter_mut().zip(&sums[..width]);
                    totals.for_each(|(total, &sum)| *total += f64::from(sum));
                }
            }
            _ => self.workspace.execute(run, op, carry),
        }
        Ok(())
    }

    fn scan(
        &mut self,
        run: &Run,
        op: &Op,
        index: usize,
        carry: &mut CarryRows,
        wanted: Wanted,
    ) -> Result<()> {
        let (Run { weights, threads, batch, .. }, workspace) = (*run, &mut self.workspace);
        let (cells, tapes, gradients) =
            (&weights.scans[index], &mut workspace.cells[index], &mut self.scans[index]);
        let (values, in_place) = (&mut workspace.values, weights.layout.gradient_in_place[index]);
        let schedule = values.schedule_of(weights, op.inputs[0]);
        cells
            .iter()
            .zip(&mut *gradients)
            .try_for_each(|(cell, it)| it.begin(cell, schedule, !in_place))?;

        // One cell has its `h` in the output's buffer, and may work in that of the gradient.
        let mut y = (cells.len() == 1).then(|| values.take(weights, op.inputs[1]));
        let mut dy = in_place.then(|| values.take(weights, op.inputs[2]));
        let mut dx = values.take(weights, op.outputs[0]);
        let mut exchange = |tape: &mut Buffer, gradient: &mut Buffer| {
            y.iter_mut().for_each(|y| std::mem::swap(&mut y.buffer, tape));
            dy.iter_mut().for_each(|dy| std::mem::swap(&mut dy.buffer, gradient));
        };
        exchange(&mut tapes[0].arrays[HIDDEN], &mut gradients[0].arrays[HIDDEN]);
        let (x, schedule) =
            (values.rows(weights, op.inputs[0]), values.schedule_of(weights, op.inputs[0]));
        for (cell, gradients) in gradients.iter_mut().enumerate().filter(|_| !in_place) {
            let (mut dh, width) = (gradients.output(schedule), cells[0].outputs);
            let dy = op.inputs.get(2).map(|&dy| values.rows(weights, dy));
            for position in 0..schedule.positions.len() {
                match dy {
                    Some(dy) => {
                        buffer::copy(&dy.row(position)[cell * width..][..width], dh.row(position))
                    }
                    None => dh.row(position).fill(0.0),
                }
            }
        }

        let kernels = &*weights.kernels;
        let scans = cells.iter().map(|cell| CellScan { kernels, cell, schedule, taped: true });
        let entry = weights.layout.carried_of(weights.program.scans[index].entry);
        let states = Vec::from_iter(carry.cells(entry, batch.origin().0));
        let each = scans.clone().zip(&mut *tapes).zip(gradients.iter_mut().zip(states));
        plan::each_cell(threads, each, |threads, ((scan, tape), (gradients, state))| {
            scan.backward(threads, tape, gradients, state);
        });
        let wants_dx = weights.program.is_wanted(op.outputs[0], wanted);
        for (cell, (scan, gradients)) in scans.zip(&mut *gradients).enumerate() {
            let (gradients, dx) =
                (wanted.counted.then_some(gradients), wants_dx.then(|| (dx.rows(), cell > 0)));
            scan.backward_projections(threads, &tapes[cell], gradients, x, dx);
        }
        exchange(&mut tapes[0].arrays[HIDDEN], &mut gradients[0].arrays[HIDDEN]);
        [y, dy, Some(dx)].into_iter().flatten().for_each(|target| values.put(target));
        Ok(())
    }
}
