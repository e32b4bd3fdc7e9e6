//! The valid steps of some rows, in time order, and which state each one starts from.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayView3, ArrayViewMut1, ArrayViewMut3, Axis};

use super::buffer::{self, Rows, RowsMut};
use super::plan;
use super::pool::{Threads, shares};
use super::sharing::Sharing;
use crate::model::{limits, step};
use crate::{Error, Result};

/// The slot that holds a cell's stored initial state. The state that row `r` came with is in slot
/// `1 + r`, and the state after each position follows from [`Schedule::first_position_slot`] on.
pub(super) const INITIAL_STATE: usize = 0;

#[inline(always)]
pub(super) const fn first_position_slot(rows: usize) -> usize {
    1 + rows
}

const MASKED: u32 = u32::MAX;

/// One valid step of one row.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub row: u32,
    pub step: u32,
}

/// The slots that the cells of one direction read. Masks and resets are all in here.
#[derive(Default)]
pub(super) struct Links {
    /// For each position, the state that it starts from.
    pub previous: Vec<u32>,
    /// For each row, its final state.
    pub last: Vec<u32>,
}

#[derive(Default)]
pub(super) struct Schedule {
    pub rows: usize,
    pub steps: usize,
    pub positions: Vec<Position>,
    /// `[rows, steps]`: the index of each position, and `MASKED` at other steps.
    indices: Vec<u32>,
    /// The first position of each step that has any, and lastly the number of positions.
    starts: Vec<u32>,
    /// For forward and for reverse cells.
    pub links: [Links; 2],
    /// Whether it was built without step flags, and so serves any such batch of its size.
    plain: bool,
}

impl Schedule {
    pub fn build(
        &mut self,
        rows: usize,
        steps: usize,
        flags: Option<ArrayView2<u8>>,
    ) -> Result<()> {
        if self.plain && flags.is_none() && (rows, steps) == (self.rows, self.steps) {
            return Ok(());
        }
        self.plain = false;
        self.clear(rows, steps)?;
        let flags_at = |row, step| flags.map_or(step::VALID, |flags| flags[[row, step]]);
        let first_slot = self.first_position_slot();
        let [forward, reverse] = &mut self.links;

        for step in 0..steps {
            let start = self.positions.len();
            for (row, last) in forward.last.iter_mut().enumerate() {
                let flags = flags_at(row, step);
                if flags & step::RESET_FORWARD != 0 {
                    *last = INITIAL_STATE as u32;
                }
                if flags & step::VALID != 0 {
                    self.indices[row * steps + step] = self.positions.len() as u32;
                    forward.previous.push(*last);
                    *last = (first_slot + self.positions.len()) as u32;
                    self.positions.push(Position { row: row as u32, step: step as u32 });
                }
            }
            if self.positions.len() > start {
                self.starts.push(self.positions.len() as u32);
            }
        }

        let mut position = self.positions.len();
        reverse.previous.resize(position, 0);
        for step in (0..steps).rev() {
            for (row, last) in reverse.last.iter_mut().enumerate().rev() {
                let flags = flags_at(row, step);
                if flags & step::RESET_REVERSE != 0 {
                    *last = INITIAL_STATE as u32;
                }
                if flags & step::VALID != 0 {
                    position -= 1;
                    reverse.previous[position] =
                        std::mem::replace(last, (first_slot + position) as u32);
                }
            }
        }
        self.plain = flags.is_none();
        Ok(())
    }

    /// Makes room for any batch of this size, so that another mask allocates nothing.
    fn clear(&mut self, rows: usize, steps: usize) -> Result<()> {
        fn empty<T>(list: &mut Vec<T>, room: usize) -> Result<()> {
            list.clear();
            list.try_reserve(room).map_err(|error| Error::OutOfMemory(error.to_string()))
        }
        let positions = rows.saturating_mul(steps);
        limits::check("the number of steps that a thread holds at once", 1 << 31, positions)?;
        (self.rows, self.steps) = (rows, steps);
        empty(&mut self.positions, positions)?;
        empty(&mut self.indices, positions)?;
        self.indices.resize(positions, MASKED);
        empty(&mut self.starts, steps + 1)?;
        self.starts.push(0);
        for links in &mut self.links {
            empty(&mut links.previous, positions)?;
            empty(&mut links.last, rows)?;
            links.last.extend(1..=rows as u32);
        }
        Ok(())
    }

    /// Whether it is one valid step of one row, with no reset.
    #[inline]
    pub fn is_single_position(&self) -> bool {
        self.plain && self.positions.len() == 1
    }

    pub fn first_position_slot(&self) -> usize {
        first_position_slot(self.rows)
    }

    /// The most positions that a batch of this size has.
    pub fn capacity(&self) -> usize {
        self.rows * self.steps
    }

    /// The number of steps that have positions.
    pub fn busy_steps(&self) -> usize {
        self.starts.len() - 1
    }

    /// The positions of some of those steps.
    #[inline]
    pub fn positions_of(&self, steps: Range<usize>) -> Range<usize> {
        self.starts[steps.start] as usize..self.starts[steps.end] as usize
    }

    /// The position at some steps of one row. Callers' arrays are walked in this order, as they
    /// usually lie in it.
    fn positions_in_row(
        &self,
        row: usize,
        steps: Range<usize>,
    ) -> impl Iterator<Item = Option<usize>> {
        let indices = &self.indices[row * self.steps..][steps];
        indices.iter().map(|&index| (index != MASKED).then_some(index as usize))
    }

    /// `None` if the step is masked.
    #[inline]
    pub fn position(&self, row: usize, step: usize) -> Option<usize> {
        self.positions_in_row(row, step..step + 1).next().flatten()
    }

    /// Lists the positions of one row, in order.
    pub fn list_positions(&self, row: usize, list: &mut Vec<u32>) {
        list.clear();
        let indices = &self.indices[row * self.steps..][..self.steps];
        list.extend(indices.iter().filter(|&&index| index != MASKED));
    }

    fn copy_parts(&self, way: Sharing, width: usize, threads: &Threads) -> usize {
        plan::parts(way, self.capacity(), width * plan::COPY_WORK, threads.count())
    }

    /// Copies the valid steps of a `[rows, steps, features]` array to a row for each position.
    pub fn import(&self, threads: &Threads, source: ArrayView3<f32>, mut target: RowsMut) {
        let fill = |steps: Range<usize>, first: usize, mut target: RowsMut| {
            if is_column_major(source.strides()) {
                let positions = &self.positions[first..][..target.count()];
                for (at, &Position { row, step }) in positions.iter().enumerate() {
                    let values = source.index_axis(Axis(1), step as usize);
                    buffer::import(values.row(row as usize), target.row(at));
                }
                return;
            }
            for (row, source) in source.outer_iter().enumerate() {
                let positions = steps.clone().zip(self.positions_in_row(row, steps.clone()));
                let valid = positions.filter_map(|(step, it)| Some((step, it? - first)));
                match source.ncols() {
                    1 => valid.for_each(|(step, at)| target.row(at)[0] = source[[step, 0]]),
                    _ => valid
                        .for_each(|(step, at)| buffer::import(source.row(step), target.row(at))),
                }
            }
        };
        let parts = self.copy_parts(Sharing::Import, source.dim().2, threads);
        if parts == 1 {
            return fill(0..self.steps, 0, target);
        }
        let before = |step| self.positions.partition_point(|it| (it.step as usize) < step);
        let pieces = shares(self.steps, parts).map(|steps| {
            let (first, end) = (before(steps.start), before(steps.end));
            (steps, first, target.split_off(end - first))
        });
        threads.for_each(pieces, |(steps, first, target)| fill(steps, first, target));
    }

    /// The inverse of [`import`](Self::import), with zeros at the other steps.
    pub fn export(&self, threads: &Threads, source: Rows, mut target: ArrayViewMut3<f32>) {
        let fill = |first: usize, target: &mut ArrayViewMut3<f32>| {
            let steps = first..first + target.dim().1;
            let write = |position, mut values: ArrayViewMut1<f32>| match position {
                Some(position) => buffer::export(source.row(position), values),
                None => values.fill(0.0),
            };
            if is_column_major(target.strides()) {
                for (step, mut target) in steps.zip(target.axis_iter_mut(Axis(1))) {
                    let rows = target.outer_iter_mut().enumerate();
                    rows.for_each(|(row, values)| write(self.position(row, step), values));
                }
                return;
            }
            for (row, mut target) in target.outer_iter_mut().enumerate() {
                let steps = self.positions_in_row(row, steps.clone()).zip(target.outer_iter_mut());
                steps.for_each(|(position, values)| write(position, values));
            }
        };
        let length = self.steps.div_ceil(self.copy_parts(Sharing::Export, target.dim().2, threads));
        if length == self.steps {
            return fill(0, &mut target);
        }
        let pieces = target.axis_chunks_iter_mut(Axis(1), length).enumerate();
        threads.for_each(pieces, |(part, mut piece)| fill(part * length, &mut piece));
    }

    /// Cuts the busy steps into blocks of at most `limit` positions, or of one step.
    pub fn blocks(&self, limit: usize, reverse: bool) -> impl Iterator<Item = Range<usize>> {
        let mut left = 0..self.busy_steps();
        std::iter::from_fn(move || {
            let starts = &self.starts[left.start..=left.end];
            let (low, high) = (starts[0] as usize, *starts[1..].last()? as usize);
            Some(if reverse {
                let cut = left.start + starts.partition_point(|&at| at as usize + limit < high);
                let block = cut.min(left.end - 1)..left.end;
                left.end = block.start;
                block
            } else {
                let cut = left.start + starts.partition_point(|&at| at as usize <= low + limit) - 1;
                let block = left.start..cut.max(left.start + 1);
                left.start = block.end;
                block
            })
        })
    }
}

/// Whether the rows of a `[rows, steps, features]` array are what shares its cache lines. It is then
/// walked a step at a time.
fn is_column_major(strides: &[isize]) -> bool {
    strides[0] == 1 && strides[2] > 1
}
