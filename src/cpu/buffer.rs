//! Matrices of values that the threads of one call share.

use std::cell::Cell;

use ndarray::{ArrayView1, ArrayViewMut1};

use super::memory::{LINE, Memory};
use crate::{Error, Result};

/// Owns rows of one width. Each starts on a cache line and is padded to whole lines; the padding
/// holds anything, and never reaches a result.
pub(super) struct Buffer {
    values: Memory,
    stride: usize,
}

/// A view of a [`Buffer`], from some row on.
#[derive(Clone, Copy, Default)]
pub(super) struct Rows<'a> {
    pub values: &'a [Cell<f32>],
    pub stride: usize,
}

// SAFETY: buffers never leave this backend, and inside it threads meet only in `Threads::run`, which
// orders one phase before the next. Within a phase no value is written by one part and touched by
// another: parts own different rows or different columns. Weights that several calls share are
// written only before they are shared.
unsafe impl Sync for Buffer {}
// SAFETY: as for `Buffer`.
unsafe impl Sync for Rows<'_> {}

impl Buffer {
    /// A buffer with no rows yet.
    pub fn new(width: usize) -> Self {
        Self { values: Memory::empty(), stride: Self::stride(width) }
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
        let count = rows.saturating_mul(self.stride);
        if count <= self.values.len() { Ok(()) } else { self.grow(count) }
    }

    #[cold]
    fn grow(&mut self, count: usize) -> Result<()> {
        self.values = Memory::empty();
        self.values = Memory::zeros(count).ok_or_else(|| {
            Error::OutOfMemory(format!("the CPU backend needs a buffer of {count} values"))
        })?;
        Ok(())
    }

    #[inline]
    pub fn rows(&self) -> Rows<'_> {
        Rows { values: &self.values, stride: self.stride }
    }
}

impl<'a> Rows<'a> {
    /// One row with its padding.
    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [Cell<f32>] {
        window(self.values, index * self.stride, self.stride)
    }

    /// The view without its first rows.
    #[inline]
    pub fn skip(self, rows: usize) -> Self {
        Self { values: &self.values[rows * self.stride..], ..self }
    }
}

/// `&values[start..][..count]` with one comparison in a loop over `start`, where that takes two.
#[inline(always)]
pub(super) fn window(values: &[Cell<f32>], start: usize, count: usize) -> &[Cell<f32>] {
    assert!(start < (values.len() + 1).saturating_sub(count));
    // SAFETY: so `start + count` is at most the length.
    unsafe { values.get_unchecked(start..start + count) }
}

/// Copies as many values as the shorter side has.
#[inline]
pub(super) fn copy(source: &[Cell<f32>], target: &[Cell<f32>]) {
    let count = source.len().min(target.len());
    // SAFETY: both slices have `count` values, `Cell` allows the write, and overlap is allowed.
    unsafe { std::ptr::copy(source.as_ptr(), target.as_ptr().cast_mut(), count) }
}

/// Fills the start of `target` from `source`.
#[inline]
pub(super) fn write(source: &[f32], target: &[Cell<f32>]) {
    let count = source.len().min(target.len());
    // SAFETY: as in `copy`.
    unsafe { std::ptr::copy(source.as_ptr(), target.as_ptr().cast_mut().cast(), count) }
}

#[inline]
pub(super) fn zero(target: &[Cell<f32>]) {
    target.iter().for_each(|target| target.set(0.0));
}

/// [`write`] from a caller's vector, which may have any stride.
#[inline]
pub(super) fn import(source: ArrayView1<f32>, target: &[Cell<f32>]) {
    match source.as_slice() {
        Some(source) => write(source, target),
        None => (0..source.len()).zip(target).for_each(|(index, target)| target.set(source[index])),
    }
}

/// Fills a caller's vector, which may have any stride, from the start of `source`.
#[inline]
pub(super) fn export(source: &[Cell<f32>], mut target: ArrayViewMut1<f32>) {
    match target.as_slice_mut() {
        Some(target) => copy(source, Cell::from_mut(target).as_slice_of_cells()),
        None => {
            (0..target.len()).zip(source).for_each(|(index, value)| target[index] = value.get())
        }
    }
}
