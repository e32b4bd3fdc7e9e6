//! Takes some rows through a program, and through time a chunk at a time.

use ndarray::ArrayViewMut3;

use super::buffer;
use super::carry::CarryRows;
use super::forward::{CpuWorkspace, Run};
use super::pipeline;
use super::plan::{self, ThreadPipeline};
use super::pool::Threads;
use super::values::ValueTable;
use super::weights::PackedWeights;
use crate::Result;
use crate::lower::{Region, TimeCut};
use crate::model::Batch;

/// The scratch of one group of rows.
pub(super) struct Inference {
    main: CpuWorkspace,
    /// For a pipeline: one for each chunk that is under way at the same time.
    chunks: Vec<CpuWorkspace>,
}

/// The chunk at this place in the order of running.
#[inline]
pub(super) fn chunk<'a>(
    weights: &PackedWeights,
    batch: &Batch<'a>,
    length: usize,
    order: usize,
) -> Batch<'a> {
    let total = batch.size().1;
    let reverse = weights.program.cut == TimeCut::Reverse;
    let start = length * if reverse { total.div_ceil(length).max(1) - 1 - order } else { order };
    batch.during(start..total.min(start + length))
}

impl<'a> Run<'a> {
    #[inline]
    pub fn inference(
        weights: &'a PackedWeights,
        threads: &'a Threads,
        batch: &'a Batch,
        fresh: bool,
    ) -> Self {
        Self { weights, threads, batch, dropout: None, counted: true, fresh, taped: false }
    }

    /// Copies out the outputs that a region gives, if any are wanted. The arrays have the rows of `first_row` on.
    #[inline]
    pub fn deliver(
        &self,
        values: &ValueTable,
        region: Region,
        (outputs, first_row): (&mut [ArrayViewMut3<f32>], usize),
    ) {
        let Self { weights, threads, batch, .. } = *self;
        for &index in &weights.layout.outputs[region as usize] {
            let Some(mut target) = outputs.get_mut(index).map(|it| it.view_mut()) else { return };
            if target.dim().0 > batch.rows() {
                let start = batch.origin().0 - first_row;
                target.slice_axis_inplace(ndarray::Axis(0), (start..start + batch.rows()).into());
            }
            values.export((weights, threads, batch), weights.program.outputs[index], target);
        }
    }
}

impl Inference {
    pub fn new(weights: &PackedWeights) -> Self {
        Self { main: CpuWorkspace::new(weights), chunks: Vec::new() }
    }

    /// Repeats its last run, which was one plain step of one row on one thread, on new values of the
    /// only input. Gives the only output.
    #[inline]
    pub fn repeat_step(
        &mut self,
        weights: &PackedWeights,
        batch: &Batch,
        carry: &mut CarryRows,
        input: &[f32],
    ) -> &[f32] {
        let (main, program) = (&mut self.main, &weights.program);
        buffer::copy(input, main.values.single_row_mut(weights, program.inputs[0]));
        main.forward(&Run::inference(weights, &Threads::ONE, batch, true), &program.forward, carry);
        main.values.single_row(weights, program.outputs[0])
    }

    /// The outputs have the rows of `first_row` on.
    pub fn run(
        &mut self,
        (weights, threads): (&PackedWeights, &Threads),
        batch: &Batch,
        carry: &mut CarryRows,
        (outputs, first_row): (&mut [ArrayViewMut3<f32>], usize),
    ) -> Result<()> {
        let ((rows, steps), main) = (batch.size(), &mut self.main);
        let pipeline = ThreadPipeline::choose(weights, rows, steps, threads.count());
        let length = match (&pipeline, weights.program.cut) {
            (Some(pipeline), _) => pipeline.chunk_steps,
            (None, TimeCut::Forward | TimeCut::Reverse) => plan::chunk_steps(weights, rows, steps),
            (None, TimeCut::Sweeps | TimeCut::Never) => steps.max(1),
        };
        // No later chunk is longer, so a refusal comes before the state has changed.
        let longest = batch.during(0..steps.min(length));
        main.prepare(weights, &longest, threads.count())?;
        let whole = Run::inference(weights, threads, batch, true);
        main.values.read_inputs(weights, threads, batch, Region::Prologue);
        main.forward(&whole, weights.ops(Region::Prologue), carry);

        if let Some(pipeline) = pipeline {
            let deliver = |run: &Run, values: &ValueTable| {
                run.deliver(values, Region::Steps, (outputs, first_row))
            };
            pipeline::run(&pipeline, &whole, carry, (main, &mut self.chunks), deliver)?;
        } else {
            for order in 0..steps.div_ceil(length).max(1) {
                let chunk = chunk(weights, batch, length, order);
                if length < steps {
                    main.prepare(weights, &chunk, threads.count())?;
                }
                let run = Run::inference(weights, threads, &chunk, order == 0);
                main.values.read_inputs(weights, threads, &chunk, Region::Steps);
                main.forward(&run, weights.step_ops(), carry);
                run.deliver(&main.values, Region::Steps, (outputs, first_row));
            }
        }
        main.forward(&whole, weights.ops(Region::Epilogue), carry);
        whole.deliver(&main.values, Region::Epilogue, (outputs, first_row));
        Ok(())
    }
}
