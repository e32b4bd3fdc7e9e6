//! Moves host arrays of any strides to and from batch-first buffers.

use std::ops::Range;

use ndarray::{Array3, ArrayView3, ArrayViewMut3, Axis, s};

use super::Executor;
use super::plan::{Piece, Tensor};
use crate::Result;
use crate::model::{Batch, Values};

impl Executor {
    /// Uploads these runs of a batch's steps, closed up, as the piece's input and flags.
    pub fn write_batch(
        &mut self,
        piece: &Piece,
        batch: Batch,
        runs: &[Range<usize>],
    ) -> Result<()> {
        match batch.values {
            Values::Features(features) => self.write_steps(piece.input, features, runs)?,
            Values::Tokens(tokens) => {
                self.write_steps(piece.input, tokens.insert_axis(Axis(2)), runs)?
            }
        }
        match piece.positions.flags.zip(batch.words) {
            Some((tensor, flags)) => self.write_steps(tensor, flags.insert_axis(Axis(2)), runs),
            None => Ok(()),
        }
    }

    pub fn write_array<T: Scalar>(&mut self, tensor: Tensor, array: ArrayView3<T>) -> Result<()> {
        self.write_steps(tensor, array, std::slice::from_ref(&(0..array.dim().1)))
    }

    pub async fn read_array(
        &mut self,
        tensor: Tensor,
        array: ArrayViewMut3<'_, f32>,
    ) -> Result<()> {
        let all = 0..array.dim().1;
        self.read_steps(tensor, array, std::slice::from_ref(&all)).await
    }

    /// Uploads these runs of an array's steps, closed up.
    fn write_steps<T: Scalar>(
        &mut self,
        tensor: Tensor,
        array: ArrayView3<T>,
        runs: &[Range<usize>],
    ) -> Result<()> {
        if let ([run], 4) = (runs, size_of::<T>())
            && let Some(values) = array.slice(s![.., run.clone(), ..]).as_slice()
        {
            return self.write(tensor, 0, values);
        }
        let (rows, _, width) = array.dim();
        let mut closed = Array3::zeros((rows, runs.iter().map(Range::len).sum(), width));
        for (run, place) in places(runs) {
            let source = array.slice(s![.., run, ..]);
            closed
                .slice_mut(s![.., place, ..])
                .zip_mut_with(&source, |bits, value| *bits = value.bits());
        }
        self.write(tensor, 0, closed.as_slice().expect("a new array is row-major"))
    }

    /// The reverse of [`write_steps`](Self::write_steps). It waits for the device.
    pub async fn read_steps(
        &mut self,
        tensor: Tensor,
        mut array: ArrayViewMut3<'_, f32>,
        runs: &[Range<usize>],
    ) -> Result<()> {
        let (rows, _, width) = array.dim();
        let shape = (rows, runs.iter().map(Range::len).sum(), width);
        self.read(&[tensor], |values| {
            let closed = ArrayView3::from_shape(shape, values).expect("the tensor has this shape");
            for (run, place) in places(runs) {
                array.slice_mut(s![.., run, ..]).assign(&closed.slice(s![.., place, ..]));
            }
        })
        .await
    }
}

/// Each run, and where it lies once the gaps are closed.
fn places(runs: &[Range<usize>]) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    runs.iter().scan(0, |end, run| {
        *end += run.len();
        Some((run.clone(), *end - run.len()..*end))
    })
}

/// A value that takes 32 bits on the device.
pub(crate) trait Scalar: bytemuck::Pod {
    fn bits(self) -> u32;
}

impl Scalar for f32 {
    fn bits(self) -> u32 {
        self.to_bits()
    }
}

impl Scalar for u32 {
    fn bits(self) -> u32 {
        self
    }
}

impl Scalar for u8 {
    fn bits(self) -> u32 {
        self.into()
    }
}
