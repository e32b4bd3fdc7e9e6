//! Dispatches of the kernels that pass over their data once.

use super::Plan;
use super::dispatch::{Dispatch, Work};
use super::tensor::{BufferView, Extent, Positions, Slot};

/// The most threads that every device allows in a workgroup.
pub(super) const THREADS: usize = 256;
/// The values that a thread adds up before a sum is split between workgroups.
const SUM_ITERATIONS: usize = 64;

/// A kernel built on `parts/elements.wgsl`.
pub(super) fn elements(name: &'static str, positions: Positions, width: usize) -> Dispatch {
    pass(name, positions, width, THREADS).workgroups((positions.count() * width).div_ceil(THREADS))
}

/// A kernel built on `parts/vectors.wgsl`.
pub(super) fn vectors(name: &'static str, positions: Positions, width: usize) -> Dispatch {
    let lanes = match width {
        ..=16 => 1,
        17..=2048 => 32,
        _ => THREADS,
    };
    let threads = lanes.max(64);
    let workgroups = positions.count().div_ceil(threads / lanes);
    pass(name, positions, width, threads).constant("lanes", lanes).workgroups(workgroups)
}

fn pass(name: &'static str, positions: Positions, width: usize, threads: usize) -> Dispatch {
    let work = Work { bytes: 8.0 * (positions.count() * width) as f64, ..Work::default() };
    Dispatch::new(name).over(positions, width).constant("threads", threads).doing(work)
}

/// Writes zeros, or whatever is then bound as `input` and `addend`, read `column_stride` apart.
pub(super) fn fill(
    positions: Positions,
    width: usize,
    output: BufferView,
    column_stride: usize,
    accumulate: bool,
) -> Dispatch {
    let dispatch = elements("copy", positions, width).write("output", output);
    dispatch.number("column_stride", column_stride).constant("accumulate", accumulate)
}

pub(crate) fn copy(
    positions: Positions,
    width: usize,
    input: BufferView,
    output: BufferView,
) -> Dispatch {
    fill(positions, width, output, 1, false).read("input", input)
}

/// Zeroes the first `length` values of a buffer.
pub(crate) fn clear(slot: Slot, length: usize) -> Dispatch {
    fill(Positions::rows(1), length, BufferView::matrix(slot, 1, length), 1, false)
}

/// Running sums, `stride` apart. `lost` lies alike, and compensates them.
#[derive(Clone, Copy)]
pub(super) struct Total {
    pub sums: BufferView,
    pub lost: Option<BufferView>,
    pub stride: usize,
}

/// Adds the sum of each column of `input`, or of its squares, to a total. The order of the
/// additions is fixed by the sizes, so the result is repeatable.
pub(super) fn add_column_sums(
    plan: &mut Plan,
    (mut positions, width): (Positions, usize),
    mut input: BufferView,
    Total { sums: output, lost, stride }: Total,
    mut squares: bool,
) {
    positions.flags = None;
    if positions.count() == 0 {
        return;
    }
    for level in 1.. {
        let columns = match (width, positions.count()) {
            (1, _) => 1,
            (_, ..=SUM_ITERATIONS) => THREADS,
            _ => 32,
        };
        let span = (SUM_ITERATIONS * THREADS / columns).max(positions.count().div_ceil(1 << 15));
        let parts = positions.count().div_ceil(span);
        let partials = BufferView::matrix(Slot::Partials(level), parts, width);
        let reach = Extent::matrix(1, if parts == 1 { (width - 1) * stride + 1 } else { width });
        plan.push(
            pass("sum", positions, width, THREADS)
                .read("input", input)
                .write_over(
                    "output",
                    if parts == 1 { output } else { partials.with_z_stride(width) },
                    reach,
                )
                .write_over("lost", lost.filter(|_| parts == 1), reach)
                .number("column_stride", stride)
                .number("zero", 0)
                .number("span", span)
                .constant("columns", columns)
                .constant("squares", squares)
                .constant("accumulate", parts == 1)
                .workgroups(width.div_ceil(columns))
                .z_count(parts),
        );
        if parts == 1 {
            break;
        }
        (positions, input, squares) = (Positions::rows(parts), partials, false);
    }
}
