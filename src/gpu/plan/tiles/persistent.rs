//! Tiles of the kernel that keeps a layer's weights in the registers of the whole chip.

use super::{
    BARRIER_LATENCY, CACHE_LATENCY, Division, RULE_ISSUE, RULE_LATENCY, Ranking, TilePlan, pairs,
};
use crate::gpu::plan::cells::vector_length;
use crate::gpu::profile::CACHE_BYTES_PER_CYCLE;
use crate::gpu::{Kernel, Tile};

/// The most values that a thread waits for together. Each takes a register and an address.
const MOST_POLLS: usize = 8;

impl Ranking<'_> {
    pub(super) fn persistent_layouts(&self) -> Vec<TilePlan> {
        let (kernel, mut layouts) = (Kernel::Persistent, Vec::new());
        for (rows, units) in pairs(self.problem.rows.min(8), 16) {
            let lanes = pairs(256, self.problem.rows.div_ceil(rows).min(32));
            for (k_lanes, row_lanes) in lanes.filter(|&(k_lanes, _)| k_lanes >= 8) {
                // Each of a multiprocessor's four schedulers needs a second warp, and only this
                // workgroup is there to give it one.
                for threads in [256, 384, 512].into_iter().filter(|threads| threads % k_lanes == 0)
                {
                    let unit_lanes = threads / k_lanes;
                    layouts.extend(self.layout(Tile {
                        kernel,
                        rows,
                        units,
                        slices: k_lanes,
                        unit_lanes,
                        row_lanes,
                    }));
                }
            }
        }
        // Weights that spill are no better off than in the step kernel.
        layouts.retain(|layout| !layout.spills);
        layouts
    }

    pub(super) fn persistent(&self, tile: Tile) -> Option<TilePlan> {
        let mut division = self.divide(tile, tile.slices * tile.unit_lanes);
        division.resident = division.iterations(self.k());
        division.vector_stride = self.vector_stride(tile.slices);
        let Division { threads, owned, resident, vector_stride, .. } = division;
        division.polls = (tile.rows * vector_stride).div_ceil(threads).min(MOST_POLLS);
        let weights = self.resident_registers(&division, resident);
        // Every workgroup must be running for any to get on, so each has its own multiprocessor.
        let workgroups = division.workgroups(self.problem.rows, self.width());
        if threads > self.profile.workgroup_threads
            || 4 * tile.rows * vector_stride + division.reduction_bytes()
                > self.profile.workgroup_bytes
            || workgroups * self.problem.directions > self.profile.multiprocessors
            || weights > self.profile.thread_registers
            || owned > 4
        {
            return None;
        }
        let registers = self.looping_registers(&division) + weights + 3 * division.polls;
        let warps = self.load(&division, registers).warps;

        // Nothing else runs on the multiprocessor, so the parts of a step hide none of each other.
        let (mut cycles, mut loop_iterations) = (0.0, 1);
        for &size @ [gates, _, k] in &self.problem.phases {
            let (iterations, sums) = (division.iterations(k), tile.rows * tile.units * gates);
            let values = tile.rows * vector_length(size).next_multiple_of(4 * tile.slices);
            let batches = values.div_ceil(threads * division.polls);
            let receive = (batches as f64 * CACHE_LATENCY)
                .max(4.0 * values as f64 / CACHE_BYTES_PER_CYCLE)
                + 2.0 * BARRIER_LATENCY;
            let issue = iterations * sums.max(2 * tile.rows) + sums + 4 * values / threads;
            // A multiply-add takes four cycles, so fewer than four sums leave a warp waiting.
            let alone = 4 * (issue + iterations * 4usize.saturating_sub(sums));
            let multiply = (warps * issue as f64).max(alone as f64) + division.shuffle_latency();
            // A store takes about as long to reach the last cache as a load to come back.
            cycles += CACHE_LATENCY
                + tile.row_lanes as f64 * (receive + multiply)
                + BARRIER_LATENCY
                + (4 * gates * division.parts()) as f64
                + owned as f64 * RULE_LATENCY.max(warps * RULE_ISSUE);
            loop_iterations +=
                1 + tile.row_lanes * (2 + 2 * batches + division.mean_iterations(size));
        }
        Some(TilePlan {
            tile,
            seconds: cycles / self.profile.hertz,
            spills: registers > self.register_budget(threads),
            iterations: loop_iterations,
            division,
        })
    }
}
