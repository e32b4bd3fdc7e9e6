//! Tiles of the kernels that take a dispatch for each timestep and phase.

use super::{
    BARRIER_LATENCY, BASE_REGISTERS, CACHE_LATENCY, Division, RULE_ISSUE, RULE_LATENCY, Ranking,
    TilePlan, overlapped, pairs,
};
use crate::gpu::plan::cooperative::{K_TILE, MatrixTile};
use crate::gpu::profile::CACHE_BYTES_PER_CYCLE;
use crate::gpu::{Kernel, Precision, Tile};

/// Odd counts let a layer of any width be cut into about as many tiles as there are multiprocessors.
const UNIT_LANES: [usize; 12] = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 64];
/// The 16-byte loads that compilers keep in flight before they wait for the first.
const LOADS_IN_FLIGHT: usize = 8;

impl Ranking<'_> {
    pub(super) fn step_layouts(&self, kernel: Kernel) -> Vec<TilePlan> {
        let mut layouts = Vec::new();
        for (rows, units) in pairs(self.problem.rows.min(8), 64) {
            // With fewer than four split-K lanes a load would use a part of each cache line.
            let lanes = pairs(128, self.problem.rows.div_ceil(rows).min(64));
            for (slices, row_lanes) in lanes.filter(|&(slices, _)| slices >= 4) {
                for unit_lanes in UNIT_LANES {
                    let threads = slices * unit_lanes * row_lanes;
                    if (64..=512).contains(&threads) && threads.is_multiple_of(self.wave()) {
                        let tile = Tile { kernel, rows, units, slices, unit_lanes, row_lanes };
                        layouts.extend(self.layout(tile));
                    }
                }
            }
        }
        layouts.retain(|layout| layout.division.gates_at_once == self.gates());
        layouts
    }

    pub(super) fn step(&self, tile: Tile) -> Option<TilePlan> {
        let mut division = self.divide(tile, tile.slices * tile.unit_lanes * tile.row_lanes);
        // A tile that was asked for still runs if its gates must take turns, with more barriers.
        if division.reduction_bytes() > self.profile.workgroup_bytes {
            division.gates_at_once = 1;
        }
        let Division { threads, owned, .. } = division;
        if threads > self.profile.workgroup_threads
            || division.reduction_bytes() > self.profile.workgroup_bytes
            || owned > 4
        {
            return None;
        }
        let columns = tile.units * self.gates();
        if tile.kernel == Kernel::Step {
            division.unroll = (24 / (tile.rows + columns)).clamp(1, self.profile.unroll.min(4));
        }
        // Where a thread may have many registers, compilers unroll further and fill them.
        let loads = tile.rows + columns;
        let in_flight = match self.profile.thread_registers {
            ..=128 => {
                (division.unroll * loads).min(LOADS_IN_FLIGHT).max(tile.rows + columns.min(4))
            }
            _ => (2 * loads).min(20),
        };
        let (operands, addresses) = (4 * in_flight, tile.rows + tile.units);
        let registers = BASE_REGISTERS
            + tile.rows * columns
            + operands
            + addresses
            + owned * self.entry_registers;
        let load = self.load(&division, registers);

        let weight_bytes = self.problem.precision.bytes();
        let (down, across) = (tile.rows * tile.row_lanes, tile.units * tile.unit_lanes);
        let mut seconds = 0.0;
        for &[gates, _, k] in &self.problem.phases {
            let (iterations, sums) = (division.iterations(k), tile.rows * tile.units * gates);
            let loads = 2 * tile.rows + weight_bytes * tile.units * gates;
            let issue = iterations * (sums + loads / 8).max(loads)
                + 2 * sums
                + owned * division.parts() * gates / 2;
            let issue = load.warps * (issue as f64 + owned as f64 * RULE_ISSUE);
            let bytes = k * (across * gates * weight_bytes + 4 * down);
            let traffic = load.workgroups * bytes as f64 / CACHE_BYTES_PER_CYCLE;
            let together = division.unroll.min(iterations) * (tile.rows + tile.units * gates);
            let waits = iterations.div_ceil(division.unroll) * together.div_ceil(LOADS_IN_FLIGHT);
            let latency = (1 + waits) as f64 * CACHE_LATENCY
                + division.shuffle_latency()
                + BARRIER_LATENCY
                + (4 * gates * division.parts()) as f64
                + owned as f64 * RULE_LATENCY;
            let cycles = overlapped([issue, traffic, load.rounds * latency]);
            seconds += self.profile.dispatch_seconds + cycles / self.profile.hertz;
        }
        let spills = registers > self.register_budget(threads);
        Some(TilePlan { tile, seconds, spills, iterations: 0, division })
    }

    pub(super) fn cooperative_layouts(&self) -> Vec<TilePlan> {
        let least = self.profile.matrix_size.unwrap_or(1);
        let tile = |(rows, units)| {
            let kernel = Kernel::CooperativeStep;
            self.layout(Tile { kernel, rows, units, slices: 1, unit_lanes: 1, row_lanes: 1 })
        };
        pairs(64, 64)
            .filter(|&(rows, units)| rows >= 16 && units >= least)
            .filter_map(tile)
            .collect()
    }

    pub(super) fn cooperative(&self, tile: Tile) -> Option<TilePlan> {
        let widest = MatrixTile::of_step(self.profile, tile, self.gates())?;
        let has_product = self.problem.phases.iter().any(|&[.., k]| k > 0);
        if !has_product
            || self.problem.precision != Precision::F16
            || tile.rows > 64
            || tile.units > 128
        {
            return None;
        }
        let division = self.divide(tile, widest.threads);
        let registers = BASE_REGISTERS + widest.registers();
        let load = self.load(&division, registers);
        let mut seconds = 0.0;
        for &[gates, _, k] in &self.problem.phases {
            // A phase of means is left to the step kernel, and has nothing to multiply.
            if k == 0 {
                let latency = CACHE_LATENCY + BARRIER_LATENCY + RULE_LATENCY;
                seconds += self.profile.dispatch_seconds + latency / self.profile.hertz;
                continue;
            }
            let MatrixTile { down, across, splits, .. } =
                MatrixTile::of_step(self.profile, tile, gates)?;
            // The near cache gives 64 bytes a cycle, and the matrix units do 512 multiply-adds.
            let loaded = 2 * k * (down + across * 4 / splits);
            let issue = load.workgroups * (loaded / 64 + k * down * across / 512) as f64;
            let traffic =
                load.workgroups * (2 * k * (down + across)) as f64 / CACHE_BYTES_PER_CYCLE;
            let latency = k.div_ceil(K_TILE) as f64 * CACHE_LATENCY
                + BARRIER_LATENCY
                + division.owned as f64 * (CACHE_LATENCY + RULE_LATENCY);
            seconds += self.profile.dispatch_seconds
                + overlapped([issue, traffic, load.rounds * latency]) / self.profile.hertz;
        }
        let spills = registers > self.register_budget(division.threads);
        Some(TilePlan { tile, seconds, spills, iterations: 0, division })
    }
}
