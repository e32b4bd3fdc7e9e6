//! Moves host arrays of any strides to and from batch-first buffers.

use std::ops::Range;

use ndarray::{ArrayView3, ArrayViewMut3, Axis, s};
use wgpu::WriteOnly;

use super::Executor;
use super::executor::PendingRead;
use super::plan::{BufferView, Piece};
use crate::Result;
use crate::lower::Region;
use crate::model::{Batch, InputValues, Timeline};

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
                self.write_steps(tensor, flags.insert_axis(Axis(2)), runs)?;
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

    pub fn write_array<T: DeviceScalar>(
        &mut self,
        tensor: BufferView,
        array: ArrayView3<T>,
    ) -> Result<()> {
        self.write_steps(tensor, array, None)
    }

    fn write_steps<T: DeviceScalar>(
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
                        None => stage_each(step.iter(), &mut rest),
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
fn stage<T: DeviceScalar>(values: &[T], rest: &mut WriteOnly<[u8]>) {
    if size_of::<T>() != 4 {
        return stage_each(values.iter(), rest);
    }
    let mut target = rest.split_off(..4 * values.len()).expect("it has room for all");
    target.copy_from_slice(bytemuck::cast_slice(values));
}

fn stage_each<'a, T: DeviceScalar>(
    values: impl ExactSizeIterator<Item = &'a T>,
    rest: &mut WriteOnly<[u8]>,
) {
    let target = rest.split_off(..4 * values.len()).expect("it has room for all");
    target.into_chunks::<4>().0.write_iter(values.map(|value| value.bits().to_ne_bytes()));
}

/// Each run, and where it lies once the gaps are closed.
fn places(runs: &[Range<usize>]) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    runs.iter().scan(0, |end, run| {
        *end += run.len();
        Some((run.clone(), *end - run.len()..*end))
    })
}

/// A value that takes 32 bits on the device.
pub(crate) trait DeviceScalar: bytemuck::Pod {
    fn bits(self) -> u32;
}

impl DeviceScalar for f32 {
    fn bits(self) -> u32 {
        self.to_bits()
    }
}

impl DeviceScalar for u32 {
    fn bits(self) -> u32 {
        self
    }
}

impl DeviceScalar for u8 {
    fn bits(self) -> u32 {
        self.into()
    }
}
