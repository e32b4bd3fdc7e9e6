//! Matrices of values. Threads share them as [`Rows`], and only a [`RowsMut`] can write.

use ndarray::{ArrayView1, ArrayViewMut1};

use super::memory::{LINE, Memory};
use crate::{Error, Result};

/// Owns rows of one width. Each starts on a cache line and is padded to whole lines; the padding
/// holds anything, and never reaches a result. Rows that no vector kernel touches may be closer.
#[derive(Default)]
pub(super) struct Buffer {
    values: Memory,
    count: usize,
    stride: usize,
}

/// Some consecutive rows of a [`Buffer`].
///
/// In this and the next, `values` has exactly `count·stride` values. [`view`](super::view) relies on
/// it.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    values: &'a [f32],
    count: usize,
    stride: usize,
}

/// The same, borrowed for writing.
pub(super) struct RowsMut<'a> {
    values: &'a mut [f32],
    count: usize,
    stride: usize,
}

impl Buffer {
    /// A buffer with no rows yet.
    pub fn new(width: usize) -> Self {
        Self { values: Memory::empty(), count: 0, stride: Self::stride(width) }
    }

    /// The values that a row of this width takes.
    pub fn stride(width: usize) -> usize {
        let lines = width.div_ceil(LINE);
        // Rows a large power of two apart would all fall into the same few cache sets.
        (lines + usize::from(lines > 0 && lines.is_multiple_of(16))) * LINE
    }

    pub fn zeros(rows: usize, width: usize) -> Result<Self> {
        let mut buffer = Self::new(width);
        buffer.reserve(rows)?;
        Ok(buffer)
    }

    /// Makes room for this many rows. Growing loses the contents.
    #[inline]
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        if rows > self.count {
            self.grow(rows.saturating_mul(self.stride))?;
            self.count = rows;
        }
        Ok(())
    }

    /// Makes room for any shape of this many values. Growing loses the contents.
    #[inline]
    pub fn reserve_values(&mut self, values: usize) -> Result<()> {
        if values <= self.values.len() { Ok(()) } else { self.grow(values) }
    }

    /// Gives it a shape that it has room for.
    #[inline]
    pub fn reshape(&mut self, rows: usize, stride: usize) {
        (self.count, self.stride) = (rows, stride);
    }

    #[cold]
    fn grow(&mut self, values: usize) -> Result<()> {
        (self.values, self.count) = (Memory::empty(), 0);
        self.values = Memory::zeros(values).ok_or_else(|| {
            Error::OutOfMemory(format!("the CPU backend needs a buffer of {values} values"))
        })?;
        Ok(())
    }

    /// All rows, with their padding.
    #[inline]
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    #[inline]
    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    #[inline]
    pub fn rows(&self) -> Rows<'_> {
        let Self { count, stride, .. } = *self;
        Rows { values: &self.values[..count * stride], count, stride }
    }

    /// Each row from this column on, with the start of the next as its padding. There must be room
    /// for a row more.
    #[inline]
    pub fn rows_from(&self, column: usize) -> Rows<'_> {
        let Self { count, stride, .. } = *self;
        Rows { values: &self.values[column..][..count * stride], count, stride }
    }

    #[inline]
    pub fn rows_mut(&mut self) -> RowsMut<'_> {
        let Self { count, stride, .. } = *self;
        RowsMut { values: &mut self.values[..count * stride], count, stride }
    }

    /// One row with its padding.
    #[inline]
    pub fn row(&self, index: usize) -> &[f32] {
        self.rows().row(index)
    }

    #[inline]
    pub fn row_mut(&mut self, index: usize) -> &mut [f32] {
        &mut self.values[index * self.stride..][..self.stride]
    }
}

impl<'a> Rows<'a> {
    #[inline]
    pub fn new(values: &'a [f32], count: usize, stride: usize) -> Self {
        assert_eq!(count.checked_mul(stride), Some(values.len()));
        Self { values, count, stride }
    }

    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [f32] {
        &self.values[index * self.stride..][..self.stride]
    }

    /// Without the first rows.
    #[inline]
    pub fn skip(self, rows: usize) -> Self {
        let count = self.count.checked_sub(rows).expect("there are that many rows");
        Self { values: &self.values[rows * self.stride..], count, ..self }
    }

    /// The values, the number of rows and the stride.
    #[inline(always)]
    pub fn into_parts(self) -> (&'a [f32], usize, usize) {
        (self.values, self.count, self.stride)
    }
}

impl<'a> RowsMut<'a> {
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn row(&mut self, index: usize) -> &mut [f32] {
        &mut self.values[index * self.stride..][..self.stride]
    }

    /// The first rows, with their padding.
    #[inline]
    pub fn leading(&mut self, rows: usize) -> &mut [f32] {
        &mut self.values[..rows * self.stride]
    }

    #[inline]
    pub fn as_rows(&self) -> Rows<'_> {
        Rows { values: self.values, count: self.count, stride: self.stride }
    }

    #[inline]
    pub fn reborrow(&mut self) -> RowsMut<'_> {
        RowsMut { values: self.values, ..*self }
    }

    /// Takes the first rows away, and gives them.
    #[inline]
    pub fn split_off(&mut self, rows: usize) -> Self {
        let count = self.count.checked_sub(rows).expect("there are that many rows");
        let (first, rest) = std::mem::take(&mut self.values).split_at_mut(rows * self.stride);
        (self.values, self.count) = (rest, count);
        Self { values: first, count: rows, stride: self.stride }
    }

    /// Without the first rows.
    #[inline]
    pub fn skip(mut self, rows: usize) -> Self {
        self.split_off(rows);
        self
    }

    /// The values, the number of rows and the stride.
    #[inline(always)]
    pub fn into_parts(self) -> (&'a mut [f32], usize, usize) {
        (self.values, self.count, self.stride)
    }
}

/// Copies as many values as the shorter side has.
#[inline]
pub(super) fn copy(source: &[f32], target: &mut [f32]) {
    let count = source.len().min(target.len());
    target[..count].copy_from_slice(&source[..count]);
}

/// Adds as many values as the shorter side has.
#[inline]
pub(super) fn add(source: &[f32], target: &mut [f32]) {
    target.iter_mut().zip(source).for_each(|(target, value)| *target += value);
}

/// [`copy`] from a caller's vector, which may have any stride.
#[inline]
pub(super) fn import(source: ArrayView1<f32>, target: &mut [f32]) {
    match source.as_slice() {
        Some(source) => copy(source, target),
        None => (0..source.len()).zip(target).for_each(|(index, target)| *target = source[index]),
    }
}

/// [`copy`] to a caller's vector, which may have any stride.
#[inline]
pub(super) fn export(source: &[f32], mut target: ArrayViewMut1<f32>) {
    match target.as_slice_mut() {
        Some(target) => copy(source, target),
        None => (0..target.len()).zip(source).for_each(|(index, &value)| target[index] = value),
    }
}
