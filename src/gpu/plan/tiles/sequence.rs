//! Tiles of the kernel that takes whole rows through time in one workgroup.

use super::{
    BARRIER_LATENCY, BASE_REGISTERS, CACHE_LATENCY, Division, RULE_ISSUE, RULE_LATENCY, Ranking,
    TilePlan, overlapped, pairs, powers_up_to,
};
use crate::gpu::profile::CACHE_BYTES_PER_CYCLE;
use crate::gpu::{Kernel, Tile};

/// What stays in a multiprocessor's own cache from step to step.
const NEAR_CACHE_BYTES: usize = 128 << 10;
/// The most iterations to keep in registers. Past it ptxas reads the whole vector ahead, and spills.
const MOST_RESIDENT: usize = 32;

impl Ranking<'_> {
    pub(super) fn sequence_layouts(&self) -> Vec<TilePlan> {
        let kernel = Kernel::Sequence;
        let tiles = pairs(self.problem.rows.min(8), 64).flat_map(|(rows, units)| {
            powers_up_to(128).map(move |slices| Tile {
                kernel,
                rows,
                units,
                slices,
                unit_lanes: 1,
                row_lanes: 1,
            })
        });
        tiles.filter_map(|tile| self.layout(tile)).collect()
    }

    /// The tile that stands by for the persistent kernel. It seldom runs, so it takes one row to a
    /// workgroup, which makes the smallest shader.
    pub fn standby(&self) -> Option<TilePlan> {
        self.layouts(Kernel::Sequence).into_iter().find(|layout| layout.tile.rows == 1)
    }

    pub(super) fn sequence(&self, tile: Tile) -> Option<TilePlan> {
        let granule = if tile.slices == 1 || self.subgroups.is_some() { self.wave() } else { 1 };
        let threads = (self.width().div_ceil(tile.units) * tile.slices)
            .next_multiple_of(granule.max(tile.slices));
        let mut division = self.divide(Tile { unit_lanes: threads / tile.slices, ..tile }, threads);
        let (most_iterations, parts) = (division.iterations(self.k()), division.parts());
        division.vector_stride = self.vector_stride(tile.slices);
        if parts == 1 {
            division.gates_at_once = 0;
        }
        let Division { owned, vector_stride, .. } = division;
        if threads > self.profile.workgroup_threads
            || 8 * tile.rows * vector_stride + division.reduction_bytes()
                > self.profile.workgroup_bytes
            || owned > 16
        {
            return None;
        }

        let (entries, budget) = (tile.rows * tile.units, self.register_budget(threads));
        let registers = |resident: usize| {
            // An iteration of the streaming loop has an address for each unit, and its operands.
            // Only the first row's sums pace it, so with more rows two iterations overlap.
            let operands = tile.rows + tile.rows.min(2) * tile.units * self.gates();
            let streaming = 8 + 2 * tile.units + 4 * operands;
            self.looping_registers(&division)
                + self.resident_registers(&division, resident)
                + if resident < most_iterations { streaming } else { 0 }
        };
        let fitting = (0..=most_iterations.min(MOST_RESIDENT))
            .rfind(|&resident| registers(resident) <= budget);
        let resident = fitting.unwrap_or(0);
        let load = self.load(&division, registers(resident));
        let leftover = (self.resident_registers(&division, most_iterations)
            - self.resident_registers(&division, resident))
            * threads
            * self.problem.precision.bytes();
        let (bytes_per_cycle, wait) = if leftover <= NEAR_CACHE_BYTES {
            (96.0, 30.0)
        } else {
            (2.0 * CACHE_BYTES_PER_CYCLE, CACHE_LATENCY / 2.0)
        };
        // A quarter of a warp reads one cache line only if it has eight split-K lanes.
        let bytes_per_cycle = bytes_per_cycle * tile.slices.min(8) as f64 / 8.0;

        let (mut issue, mut latency, mut loop_iterations) = (0.0, 0.0, 1);
        for &size @ [gates, _, k] in &self.problem.phases {
            let (iterations, sums) = (division.iterations(k), entries * gates);
            let reduction = match tile.slices {
                1 => 0,
                _ => sums + gates * (parts + division.shuffle_lanes.ilog2() as usize) / 2,
            };
            issue += (iterations * sums.max(2 * tile.rows) + reduction) as f64
                + owned as f64 * RULE_ISSUE;
            latency += (4 * iterations * sums.max(4)) as f64
                + iterations.saturating_sub(resident) as f64 * wait
                + division.shuffle_latency()
                + if parts > 1 { 2.0 * BARRIER_LATENCY } else { BARRIER_LATENCY }
                + owned as f64 * RULE_LATENCY;
            let means = division.mean_iterations(size);
            issue += (2 * means * tile.rows * gates) as f64;
            // A vector of another length than the one before is padded in a loop.
            let padding = if self.problem.phases.len() > 2 {
                owned * (1 + vector_stride / self.width())
            } else {
                0
            };
            loop_iterations += 2 + iterations.saturating_sub(resident) + means + padding;
        }
        let traffic = load.workgroups * leftover as f64 / bytes_per_cycle;
        let cycles = overlapped([load.warps * issue, traffic, load.rounds * latency]);
        Some(TilePlan {
            tile,
            seconds: cycles / self.profile.hertz,
            spills: fitting.is_none(),
            iterations: loop_iterations,
            division: Division { resident, ..division },
        })
    }

    /// The registers of a kernel that loops over time, beside its weights.
    pub(super) fn looping_registers(&self, division: &Division) -> usize {
        let Division { rows, units, owned, .. } = *division;
        BASE_REGISTERS
            + rows * units * self.gates()
            + 4 * rows.min(4)
            + owned * self.entry_registers
    }
}
