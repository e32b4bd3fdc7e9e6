//! Moves host arrays of any strides to and from batch-first buffers.

use std::ops::Range;

use bytemuck::Pod;
use ndarray::{Array2, ArrayView1, ArrayView3, ArrayViewMut3, Axis, s};
use wgpu::WriteOnly;

use super::Executor;
use super::executor::PendingRead;
use super::plan::{BufferView, Piece};
use super::row_order::add_order;
use crate::Result;
use crate::lower::Region;
use crate::model::{Batch, InputValues, Objective, TargetView, Timeline};

/// The steps of a sequence that are on the device, as runs that are closed up there. `None` for all.
pub(crate) type Runs<'a> = Option<&'a [Range<usize>]>;

/// A tensor, and the array that it is read into.
pub(crate) type ReadArray<'a> = (BufferView, ArrayViewMut3<'a, f32>, Runs<'a>);

impl Executor {
    /// Uploads the inputs that a region reads, and for the steps their flags.
    pub fn write_inputs(
        &mut self,
        piece: &Piece,
        batch: &Batch,
        region: Region,
        runs: Runs,
    ) -> Result<()> {
        let planner = self.network().planner.clone();
        for index in planner.outline.program.inputs_of(region) {
            let tensor = piece.inputs[index];
            match batch.values(index) {
                InputValues::Features(features) => self.write_steps(tensor, features, runs)?,
                InputValues::Tokens(tokens) => {
                    self.write_steps(tensor, tokens.insert_axis(Axis(2)), runs)?
                }
            }
        }
        for (timeline, kind) in batch.model.timelines().iter().enumerate() {
            if let (Region::Steps, Timeline::Input(_), Some(tensor), Some(flags)) =
                (region, kind, piece.positions[timeline].flags, batch.flags(timeline))
            {
                let all = 0..flags.ncols();
                let kept = runs.unwrap_or(std::slice::from_ref(&all));
                let steps = Vec::from_iter(kept.iter().cloned().flatten());
                let word = |(row, at): (usize, usize)| u32::from(flags[[row, steps[at]]]);
                let mut words = Array2::from_shape_fn((flags.nrows(), steps.len()), word);
                add_order(&mut words);
                self.write_array(tensor, words.view().insert_axis(Axis(2)))?;
            }
        }
        Ok(())
    }

    /// Uploads all inputs of a piece that is all of its call.
    pub fn write_batch(&mut self, piece: &Piece, batch: &Batch) -> Result<()> {
        [Region::Prologue, Region::Steps]
            .into_iter()
            .try_for_each(|it| self.write_inputs(piece, batch, it, None))
    }

    pub fn write_array<T: Pod>(&mut self, tensor: BufferView, array: ArrayView3<T>) -> Result<()> {
        self.write_steps(tensor, array, None)
    }

    /// Uploads a batch's part of what an output is scored against.
    pub fn write_targets(
        &mut self,
        piece: &Piece,
        batch: &Batch,
        (output, objective): (usize, &Objective),
    ) -> Result<()> {
        let buffers = self.network().planner.targets(piece, output, objective);
        let timeline = batch.model.timeline_of(&batch.model.output_ports()[output]);
        match &objective.targets {
            TargetView::Values(values) => {
                self.write_array(buffers.targets, batch.cut(timeline, *values))?
            }
            TargetView::Classes(classes) => self
                .write_array(buffers.targets, batch.cut(timeline, *classes).insert_axis(Axis(2)))?,
            TargetView::Labels(table) => {
                self.write_array(buffers.targets, table.view().insert_axis(Axis(1)))?
            }
        }
        if let Some((tensor, weights)) = buffers.weights.zip(objective.weights.as_ref()) {
            self.write_array(tensor, batch.cut(timeline, weights.view()).insert_axis(Axis(2)))?;
        }
        let class_weights = buffers.class_weights.zip(objective.class_weights);
        class_weights.map_or(Ok(()), |(tensor, weights)| self.write(tensor, 0, weights))
    }

    fn write_steps<T: Pod>(
        &mut self,
        tensor: BufferView,
        array: ArrayView3<T>,
        runs: Runs,
    ) -> Result<()> {
        let all = 0..array.dim().1;
        let runs = runs.unwrap_or(std::slice::from_ref(&all));
        let ((rows, _, width), steps) = (array.dim(), runs.iter().map(Range::len).sum::<usize>());
        self.upload(tensor, 0, (4 * rows * steps * width) as u64, |mut rest| {
            if let [run] = runs
                && let Some(values) = array.slice(s![.., run.clone(), ..]).as_slice()
            {
                return stage(values, &mut rest);
            }
            for (row, run) in
                array.outer_iter().flat_map(|row| runs.iter().map(move |run| (row, run)))
            {
                let values = row.slice_move(s![run.clone(), ..]);
                match values.as_slice() {
                    Some(values) => stage(values, &mut rest),
                    None => values.outer_iter().for_each(|step| match step.as_slice() {
                        Some(values) => stage(values, &mut rest),
                        None => stage_each(step, &mut rest),
                    }),
                }
            }
        })
    }

    /// Waits for the device, and fills each array from its tensor with one read-back.
    pub async fn read_arrays(&mut self, arrays: Vec<ReadArray<'_>>) -> Result<()> {
        let read = self.start_read(&Vec::from_iter(arrays.iter().map(|(tensor, ..)| *tensor)))?;
        self.finish_arrays(read, arrays).await
    }

    /// The second half of that, for a read of the same tensors.
    pub(super) async fn finish_arrays(
        &mut self,
        read: PendingRead,
        arrays: Vec<ReadArray<'_>>,
    ) -> Result<()> {
        let fill = |mut values: &[f32]| {
            for (tensor, mut array, runs) in arrays {
                let ((rows, steps, width), own) =
                    (array.dim(), values.split_off(..tensor.scalars() as usize));
                let all = 0..steps;
                let runs = runs.unwrap_or(std::slice::from_ref(&all));
                let shape = (rows, runs.iter().map(Range::len).sum(), width);
                let closed = ArrayView3::from_shape(shape, own.unwrap_or_default())
                    .expect("it has this shape");
                for (run, place) in places(runs) {
                    array.slice_mut(s![.., run, ..]).assign(&closed.slice(s![.., place, ..]));
                }
            }
        };
        self.finish_read(read, fill).await
    }
}

/// Writes values at the start of `rest`, and leaves what follows them.
fn stage<T: Pod>(values: &[T], rest: &mut WriteOnly<[u8]>) {
    let mut target = rest.split_off(..size_of_val(values)).expect("it has room for all");
    target.copy_from_slice(bytemuck::cast_slice(values));
}

/// The same for 32-bit values that lie apart.
fn stage_each<T: Pod>(values: ArrayView1<T>, rest: &mut WriteOnly<[u8]>) {
    let target = rest.split_off(..4 * values.len()).expect("it has room for all");
    target.into_chunks::<4>().0.write_iter(values.iter().copied().map(bytemuck::cast));
}

/// Each run, and where it lies once the gaps are closed.
fn places(runs: &[Range<usize>]) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    runs.iter().scan(0, |end, run| {
        *end += run.len();
        Some((run.clone(), *end - run.len()..*end))
    })
}
