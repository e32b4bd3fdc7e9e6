//! Dispatches of the kernels that pass over their data once.

use super::Plan;
use super::dispatch::{Dispatch, Work};
use super::tensor::{Extent, Sites, Slot, Tensor};
use crate::Activation;
use crate::gpu::shader::activation_value;

/// The most threads that every device allows in a workgroup.
pub(super) const THREADS: usize = 256;
/// The values that a thread adds up before a sum is split between workgroups.
const SUM_TRIPS: usize = 64;

/// A kernel built on `parts/elements.wgsl`.
pub(super) fn elements(name: &'static str, sites: Sites, width: usize) -> Dispatch {
    pass(name, sites, width, THREADS).workgroups((sites.count() * width).div_ceil(THREADS))
}

/// A kernel built on `parts/vectors.wgsl`.
pub(super) fn vectors(name: &'static str, sites: Sites, width: usize) -> Dispatch {
    let lanes = match width {
        ..=16 => 1,
        17..=2048 => 32,
        _ => THREADS,
    };
    let threads = lanes.max(64);
    let workgroups = sites.count().div_ceil(threads / lanes);
    pass(name, sites, width, threads).constant("lanes", lanes).workgroups(workgroups)
}

fn pass(name: &'static str, sites: Sites, width: usize, threads: usize) -> Dispatch {
    let work = Work { bytes: 8.0 * (sites.count() * width) as f64, ..Work::default() };
    Dispatch::new(name).over(sites, width).constant("threads", threads).doing(work)
}

/// Writes zeros, or whatever is then bound as `input` and `addend`, read `pitch` apart.
pub(super) fn fill(
    sites: Sites,
    width: usize,
    output: Tensor,
    pitch: usize,
    accumulate: bool,
) -> Dispatch {
    let dispatch = elements("copy", sites, width).write("output", output);
    dispatch.number("pitch", pitch).constant("accumulate", accumulate)
}

pub(crate) fn copy(sites: Sites, width: usize, input: Tensor, output: Tensor) -> Dispatch {
    fill(sites, width, output, 1, false).read("input", input)
}

/// Zeroes the first `length` values of a buffer.
pub(crate) fn clear(slot: Slot, length: usize) -> Dispatch {
    fill(Sites::rows(1), length, Tensor::matrix(slot, 1, length), 1, false)
}

/// Any activation on its own, still without its tensors.
pub(super) fn activate(activation: Activation, sites: Sites, width: usize) -> Dispatch {
    if activation.is_pointwise() {
        elements("activate", sites, width)
            .constant("activation", [activation_value(activation, None)])
    } else {
        vectors("softmax", sites, width).constant("logarithm", activation == Activation::LogSoftmax)
    }
}

/// Adds the sum of each column of `input`, or of its squares, to `output`. The order of the
/// additions is fixed by the sizes, so the result is repeatable. `lost` compensates the last one.
pub(super) fn add_column_sums(
    plan: &mut Plan,
    (mut sites, width): (Sites, usize),
    mut input: Tensor,
    (output, lost): (Tensor, Option<Tensor>),
    mut squares: bool,
) {
    sites.words = None;
    for level in 1.. {
        let columns = match (width, sites.count()) {
            (1, _) => 1,
            (_, ..=SUM_TRIPS) => THREADS,
            _ => 32,
        };
        let span = (SUM_TRIPS * THREADS / columns).max(sites.count().div_ceil(1 << 15));
        let parts = sites.count().div_ceil(span);
        let partials = Tensor::matrix(Slot::Partials(level), parts, width);
        plan.push(
            pass("sum", sites, width, THREADS)
                .read("input", input)
                .write_over(
                    "output",
                    if parts == 1 { output } else { partials.with_plane_stride(width) },
                    Extent::matrix(1, width),
                )
                .write_over("lost", lost.filter(|_| parts == 1), Extent::matrix(1, width))
                .number("zero", 0)
                .number("span", span)
                .constant("columns", columns)
                .constant("squares", squares)
                .constant("accumulate", parts == 1)
                .workgroups(width.div_ceil(columns))
                .planes(parts),
        );
        if parts == 1 {
            break;
        }
        (sites, input, squares) = (Sites::rows(parts), partials, false);
    }
}
