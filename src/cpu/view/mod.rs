//! The views that kernels compute on. None is `Send` or `Sync`, so on their one thread they may
//! overlap, as a recurrence needs: it reads the buffer that it writes.
//!
//! A view is made from a borrow, which keeps other threads out as it always does, or by
//! [`split`], which gives the threads of a job different parts of one borrow. No other code can
//! let two threads near one value that either of them writes.

mod split;

use std::cell::Cell;
use std::marker::PhantomData;

use super::buffer::{Rows, RowsMut};
pub(super) use split::{Access, MOST_ARRAYS, split};

/// The first `width` values of `count` rows, all within one allocation.
#[derive(Clone, Copy)]
struct Grid {
    start: *mut f32,
    count: usize,
    width: usize,
    stride: usize,
}

/// Values that this thread may read and write, and that no other thread touches.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    grid: Grid,
    borrow: PhantomData<&'a Cell<f32>>,
}

/// Values that this thread may read, and that no other thread writes.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    grid: Grid,
    /// The first and the number of the rows that are left out, as other threads are writing them.
    gap: (usize, usize),
    borrow: PhantomData<&'a Cell<f32>>,
}

/// Consecutive values that this thread may read. Unlike those of a `&[f32]`, they may change.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    start: *const f32,
    length: usize,
    borrow: PhantomData<&'a Cell<f32>>,
}

/// The rows or the columns of an [`Operand`], as the left side of a product.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a> {
    /// Has a row for each line, but that a row's values lie `step` apart.
    operand: Operand<'a>,
    step: usize,
}

/// Some of those lines, as the left side of one tile.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a, const N: usize> {
    starts: [*const f32; N],
    step: usize,
    length: usize,
    borrow: PhantomData<&'a Cell<f32>>,
}

impl Grid {
    #[inline(always)]
    fn of(rows: RowsMut) -> Self {
        let (values, count, stride) = rows.into_parts();
        Self { start: values.as_mut_ptr(), count, width: stride, stride }
    }

    /// The row need not exist.
    #[inline(always)]
    fn address(self, row: usize) -> *mut f32 {
        self.start.wrapping_add(row.wrapping_mul(self.stride))
    }

    #[inline(always)]
    fn skip(self, rows: usize) -> Self {
        Self { start: self.address(rows), count: self.count.saturating_sub(rows), ..self }
    }

    #[inline(always)]
    fn skip_columns(self, columns: usize) -> Self {
        let columns = columns.min(self.width);
        Self { start: self.start.wrapping_add(columns), width: self.width - columns, ..self }
    }
}

impl<'a> From<RowsMut<'a>> for Cells<'a> {
    #[inline(always)]
    fn from(rows: RowsMut<'a>) -> Self {
        Self { grid: Grid::of(rows), borrow: PhantomData }
    }
}

impl<'a> Cells<'a> {
    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [Cell<f32>] {
        assert!(index < self.grid.count);
        // SAFETY: the row is in the grid, which is this thread's alone, and the slice is not
        // `Send`.
        unsafe { std::slice::from_raw_parts(self.grid.address(index).cast(), self.grid.width) }
    }

    /// Without the first rows, or without any if there are not that many.
    #[inline(always)]
    pub fn skip(self, rows: usize) -> Self {
        Self { grid: self.grid.skip(rows), ..self }
    }

    /// Some of the columns.
    #[inline(always)]
    pub fn columns(self, start: usize, width: usize) -> Self {
        let rest = self.grid.skip_columns(start);
        assert!(width <= rest.width);
        Self { grid: Grid { width, ..rest }, ..self }
    }
}

impl<'a> From<Rows<'a>> for Operand<'a> {
    #[inline(always)]
    fn from(rows: Rows<'a>) -> Self {
        let (values, count, stride) = rows.into_parts();
        let grid = Grid { start: values.as_ptr().cast_mut(), count, width: stride, stride };
        Self { grid, gap: (0, 0), borrow: PhantomData }
    }
}

impl<'a> From<Cells<'a>> for Operand<'a> {
    #[inline(always)]
    fn from(cells: Cells<'a>) -> Self {
        Self { grid: cells.grid, gap: (0, 0), borrow: PhantomData }
    }
}

impl<'a> Operand<'a> {
    #[inline(always)]
    pub fn width(self) -> usize {
        self.grid.width
    }

    /// For a prefetch, so the row need not exist.
    #[inline(always)]
    pub fn address(self, row: usize) -> *const f32 {
        self.grid.address(row)
    }

    #[inline(always)]
    pub fn row(self, index: usize) -> Row<'a> {
        let [start] = self.starts([index]);
        Row { start, length: self.grid.width, borrow: PhantomData }
    }

    /// Where some rows start. Panics unless this thread may read them.
    #[inline(always)]
    fn starts<const N: usize>(self, rows: [usize; N]) -> [*const f32; N] {
        let (first, count) = self.gap;
        // There is seldom a gap, so a tile tests for one only once.
        if count > 0 {
            for row in rows {
                assert!(row.wrapping_sub(first) >= count);
            }
        }
        let mut starts = [std::ptr::null(); N];
        for index in 0..N {
            assert!(rows[index] < self.grid.count);
            starts[index] = self.address(rows[index]);
        }
        starts
    }

    /// Without the first rows, or without any if there are not that many.
    #[inline(always)]
    pub fn skip(self, rows: usize) -> Self {
        Self {
            grid: self.grid.skip(rows),
            gap: (self.gap.0.wrapping_sub(rows), self.gap.1),
            ..self
        }
    }

    /// The same for columns.
    #[inline(always)]
    pub fn skip_columns(self, columns: usize) -> Self {
        Self { grid: self.grid.skip_columns(columns), ..self }
    }

    /// The rows, each from value `start` on.
    #[inline(always)]
    pub fn rows_from(self, start: usize) -> Lines<'a> {
        Lines { operand: self.skip_columns(start), step: 1 }
    }

    /// The columns, each from value `start` on.
    #[inline(always)]
    pub fn columns_from(self, start: usize) -> Lines<'a> {
        assert!(self.gap.1 == 0);
        let Grid { start, count, width, stride } = self.grid.skip(start);
        let grid = Grid { start, count: width, width: count, stride: 1 };
        Lines { operand: Self { grid, ..self }, step: stride }
    }
}

impl<'a> Lines<'a> {
    #[inline(always)]
    pub fn pick<const N: usize>(self, lines: [usize; N]) -> Sources<'a, N> {
        let starts = self.operand.starts(lines);
        Sources { starts, step: self.step, length: self.operand.width(), borrow: PhantomData }
    }
}

impl<const N: usize> Sources<'_, N> {
    #[inline(always)]
    pub fn length(&self) -> usize {
        self.length
    }

    /// # Safety
    /// `index` is below the [length](Self::length).
    #[inline(always)]
    pub unsafe fn get_unchecked(&self, line: usize, index: usize) -> f32 {
        // SAFETY: then the value is in the line, which this thread may read.
        unsafe { self.starts[line].add(index * self.step).read() }
    }
}

impl<'a> From<&'a [f32]> for Row<'a> {
    #[inline(always)]
    fn from(values: &'a [f32]) -> Self {
        Self { start: values.as_ptr(), length: values.len(), borrow: PhantomData }
    }
}

impl<'a> From<&'a [Cell<f32>]> for Row<'a> {
    #[inline(always)]
    fn from(values: &'a [Cell<f32>]) -> Self {
        Self { start: values.as_ptr().cast(), length: values.len(), borrow: PhantomData }
    }
}

impl Row<'_> {
    /// The `length` values from `start` on.
    #[inline(always)]
    pub fn window(self, start: usize, length: usize) -> Self {
        assert!(fits(start, length, self.length));
        Self { start: self.start.wrapping_add(start), length, ..self }
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> f32 {
        // SAFETY: the window has one value, which this thread may read.
        unsafe { self.window(index, 1).start.read() }
    }

    pub fn as_ptr(self) -> *const f32 {
        self.start
    }
}

/// A row for kernels to store to.
#[inline(always)]
pub(super) fn cells(values: &mut [f32]) -> &[Cell<f32>] {
    Cell::from_mut(values).as_slice_of_cells()
}

/// `&values[start..][..length]`.
#[inline(always)]
pub(super) fn window(values: &[Cell<f32>], start: usize, length: usize) -> &[Cell<f32>] {
    assert!(fits(start, length, values.len()));
    // SAFETY: so `start + length` is at most the slice's length.
    unsafe { values.get_unchecked(start..start + length) }
}

/// Whether `start + length <= room`. In a loop over `start` this is one comparison; slicing is two.
#[inline(always)]
fn fits(start: usize, length: usize, room: usize) -> bool {
    start < (room + 1).saturating_sub(length)
}

/// Fails to compile if a view becomes `Send` or `Sync`, as the marker is then ambiguous.
const _: () = {
    trait Confined<Marker> {
        const CHECK: () = ();
    }
    impl<T> Confined<()> for T {}
    impl<T: Send> Confined<u8> for T {}
    impl<T: Sync> Confined<u16> for T {}
    let () = <Cells as Confined<_>>::CHECK;
    let () = <Operand as Confined<_>>::CHECK;
    let () = <Row as Confined<_>>::CHECK;
    let () = <Sources<1> as Confined<_>>::CHECK;
};
