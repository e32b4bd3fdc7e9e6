//! The one place where threads get parts of a mutable borrow that `split_at_mut` cannot give:
//! columns, which change hands from phase to phase.
//!
//! Who may write what is plain data that every thread reads, and is checked before any starts. So
//! a wrong division is a panic or a wrong sum, and never a data race.

use std::marker::PhantomData;
use std::ops::Range;

use arrayvec::ArrayVec;

use super::{Cells, Grid, Operand};
use crate::cpu::buffer::RowsMut;
use crate::cpu::pool::Threads;

/// The arrays of a cell at its limits.
pub(in crate::cpu) const MOST_ARRAYS: usize = 8 + 2 * crate::limits::CELL_OPERANDS;

/// What the parts of one phase may do with an array.
#[derive(Clone, Copy)]
pub(in crate::cpu) enum Access<'a> {
    /// Each reads all of it.
    Read,
    /// Each has some columns to itself.
    Write {
        /// Ascending. Part `i` has the columns from `scale·starts[i]` to where the next begins, or
        /// to the end of the row.
        starts: &'a [usize],
        scale: usize,
        /// The rows that are written in each round of the cycle; each part reads all of the
        /// others. `None` for every row.
        rows: Option<&'a [Range<usize>]>,
    },
}

/// What one part has of an array in one phase.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct PartShare<'a> {
    /// Starts at the part's first column, and at the first row that is written.
    pub own: Cells<'a>,
    /// Starts where the array does.
    pub shared: Operand<'a>,
}

impl<'a> Access<'a> {
    /// Columns of every row.
    pub fn columns(starts: &'a [usize], scale: usize) -> Self {
        Self::Write { starts, scale, rows: None }
    }
}

/// An array that [`split`] has borrowed exclusively.
struct Borrowed(Grid);

// SAFETY: its values are reached only through `Array::piece`, whose caller keeps threads apart.
unsafe impl Sync for Borrowed {}

impl Borrowed {
    /// # Safety
    /// The array is borrowed for `'a`, and `starts` ascends. During `'a`, other threads have only
    /// pieces of the same `access` and `round`, and of other parts.
    #[inline(always)]
    unsafe fn piece<'a>(&self, access: &Access, round: usize, part: usize) -> PartShare<'a> {
        let all = self.0;
        let (rows, columns) = match *access {
            Access::Read => (0..0, 0..0),
            Access::Write { starts, scale, rows } => {
                let edge = |start: &usize| start.saturating_mul(scale).min(all.width);
                let columns = edge(&starts[part])..starts.get(part + 1).map_or(all.width, edge);
                (rows.map_or(0..all.count, |rows| rows[round].clone()), columns)
            }
        };
        assert!(rows.start <= rows.end && rows.end <= all.count);
        let corner = all.skip(rows.start).skip_columns(columns.start);
        let own = Grid { count: rows.len(), width: columns.len(), ..corner };
        PartShare {
            own: Cells { grid: own, borrow: PhantomData },
            shared: Operand { grid: all, gap: (rows.start, rows.len()), borrow: PhantomData },
        }
    }
}

/// [`Threads::run`] for `rounds` rounds of a cycle of phases, each of which says how the arrays are
/// divided. Calls `task(round, index in the cycle, part, pieces)`.
pub(in crate::cpu) fn split<'a, 'b>(
    threads: &Threads,
    arrays: impl IntoIterator<Item = RowsMut<'a>>,
    cycle: &[impl AsRef<[Access<'b>]>],
    rounds: usize,
    parts: usize,
    task: impl Fn(usize, usize, usize, &[PartShare]) + Sync,
) {
    // A copy, since `as_ref` need not give the same twice.
    let cycle = Vec::from_iter(cycle.iter().map(AsRef::as_ref));
    for access in cycle.iter().copied().flatten() {
        if let Access::Write { starts, .. } = access {
            assert!(starts.len() == parts && starts.is_sorted(), "the parts' columns overlap");
        }
    }
    let arrays: ArrayVec<_, MOST_ARRAYS> =
        arrays.into_iter().map(|rows| Borrowed(Grid::of(rows))).collect();
    threads.run(rounds * cycle.len(), parts, |phase, part| {
        let (round, index) = (phase / cycle.len(), phase % cycle.len());
        let mut pieces = ArrayVec::<_, MOST_ARRAYS>::new();
        pieces.extend(arrays.iter().zip(cycle[index]).map(|(array, access)| {
            // SAFETY: the arrays were borrowed exclusively, so they do not overlap, and they stay
            // borrowed until `run` is over. The task takes pieces of any lifetime, so it cannot
            // keep one past its call. Calls that `run` lets overlap have one phase, which alone
            // decides the access and the round, and different parts.
            unsafe { array.piece(access, round, part) }
        }));
        task(round, index, part, &pieces);
    });
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::cpu::buffer::Buffer;

    /// Runs two rounds of two parts on four rows of 16 values, and gives those unless it panics.
    fn run(access: Access, task: impl Fn(usize, usize, PartShare) + Sync) -> Option<Buffer> {
        let mut buffer = Buffer::zeros(4, 16).unwrap();
        let job = || {
            let arrays = [buffer.rows_mut()];
            split(&Threads::ONE, arrays, &[[access]], 2, 2, |round, _, part, pieces| {
                task(round, part, pieces[0]);
            });
        };
        catch_unwind(AssertUnwindSafe(job)).ok().map(|()| buffer)
    }

    const STEPS: Access = Access::Write { starts: &[0, 3], scale: 2, rows: Some(&[1..2, 2..4]) };

    #[test]
    fn each_value_that_is_written_has_one_owner() {
        let buffer = run(STEPS, |round, part, piece| {
            let mark = (1 << (2 * round + part)) as f32;
            let own = (0..piece.own.grid.count).flat_map(|row| piece.own.row(row));
            own.for_each(|value| value.set(value.get() + mark));
        });
        let row = |left, right| [vec![left; 6], vec![right; 10]].concat();
        let expected = [row(0.0, 0.0), row(1.0, 2.0), row(4.0, 8.0), row(4.0, 8.0)].concat();
        assert_eq!(buffer.unwrap().values(), expected);
    }

    #[test]
    fn a_part_cannot_reach_what_another_may_write() {
        let allowed = |access, reach: fn(PartShare)| {
            run(access, |round, part, piece| {
                if (round, part) == (1, 0) {
                    reach(piece);
                }
            })
            .is_some()
        };
        assert!(allowed(STEPS, |piece| _ = piece.shared.row(1).window(0, 16)));
        assert!(allowed(STEPS, |piece| assert_eq!(
            piece.shared.skip(1).rows_from(6).pick([0]).length(),
            10
        )));
        assert!(allowed(STEPS, |piece| _ = piece.own.columns(2, 4).row(1)));
        assert!(allowed(Access::Read, |piece| assert_eq!(
            piece.shared.columns_from(1).pick([15]).length(),
            3
        )));

        let trespasses: [(Access, fn(PartShare)); 12] = [
            (STEPS, |piece| _ = piece.shared.row(2)),
            (STEPS, |piece| _ = piece.shared.row(4)),
            (STEPS, |piece| _ = piece.shared.skip(3).row(0)),
            (STEPS, |piece| _ = piece.shared.row(1).window(1, 16)),
            (STEPS, |piece| _ = piece.shared.rows_from(6).pick([1, 3])),
            (STEPS, |piece| _ = piece.shared.columns_from(0)),
            (STEPS, |piece| _ = piece.own.row(2)),
            (STEPS, |piece| _ = piece.own.columns(2, 5)),
            (Access::Read, |piece| _ = piece.own.row(0)),
            (Access::columns(&[0, 8], 1), |piece| _ = piece.shared.row(0)),
            (Access::columns(&[8, 0], 1), |_| {}),
            (Access::Write { starts: &[0, 8], scale: 1, rows: Some(&[0..1, 3..5]) }, |_| {}),
        ];
        for (index, (access, reach)) in trespasses.into_iter().enumerate() {
            assert!(!allowed(access, reach), "case {index}");
        }
    }
}
