//! Ranks the ways to divide a recurrent layer's work, by a model of one multiprocessor.
//!
//! The cycle counts are round guesses for NVIDIA's recent chips. They have not been fitted to
//! measurements; [`tune`](crate::tune) times the best-ranked tiles instead.

use minijinja::{Value, context};

use super::cooperative::MatrixTile;
use crate::gpu::profile::CACHE_BYTES_PER_CYCLE;
use crate::gpu::{Kernel, Precision, Problem, Profile, Tile};

const WARP: usize = 32;
const CACHE_LATENCY: f64 = 300.0;
const SHUFFLE_LATENCY: f64 = 25.0;
const BARRIER_LATENCY: f64 = 60.0;
/// The dependent instructions of a cell's rule, and the issue slots that it takes in a warp.
const RULE_LATENCY: f64 = 150.0;
const RULE_ISSUE: f64 = 30.0;
/// What stays in a multiprocessor's own cache from step to step.
const NEAR_CACHE_BYTES: usize = 128 << 10;
/// Registers for addresses and counters, and for each site whose rule a thread applies.
const BASE_REGISTERS: usize = 28;
const SITE_REGISTERS: usize = 20;

/// Odd counts let a layer of any width be cut into about as many tiles as there are multiprocessors.
const UNIT_LANES: [usize; 12] = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 64];

/// A tile, with all that follows from it on one device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub tile: Tile,
    /// The expected time of a timestep, dispatches included.
    pub seconds: f64,
    /// Loop trips in a timestep of the sequence kernel.
    pub trips: usize,
    unit_lanes: usize,
    /// The slices that meet by shuffles.
    fold: usize,
    /// The quads of depth in one trip of the step kernel's loop.
    unroll: usize,
    /// The quads of depth whose weights a thread of the sequence kernel keeps in registers.
    held: usize,
    pub(super) matrices: Option<MatrixTile>,
}

impl Layout {
    /// The `tile` that the shaders see.
    pub fn value(&self) -> Value {
        let Self {
            tile: Tile { rows, units, slices, row_lanes, .. },
            unit_lanes,
            fold,
            unroll,
            held,
            ..
        } = *self;
        context! { rows, units, slices, unit_lanes, row_lanes, fold, unroll, held }
    }
}

pub(super) struct Ranking<'a> {
    pub problem: &'a Problem,
    pub profile: &'a Profile,
    pub subgroups: Option<(usize, usize)>,
}

/// The share of the busiest multiprocessor.
struct Load {
    workgroups: f64,
    warps: f64,
    /// How many times it fills up with workgroups.
    rounds: f64,
}

impl Ranking<'_> {
    /// The tiles of this kernel that the device can run, best first.
    pub fn layouts(&self, kernel: Kernel) -> Vec<Layout> {
        let is_step = kernel == Kernel::Step;
        let most_rows =
            if kernel == Kernel::CooperativeStep { 64 } else { self.problem.rows.min(8) };
        let mut layouts = Vec::new();
        for (rows, units) in pairs(most_rows, 64) {
            for (slices, row_lanes) in
                pairs(128, if is_step { self.problem.rows.div_ceil(rows).min(64) } else { 1 })
            {
                for &unit_lanes in if is_step { &UNIT_LANES[..] } else { &[1] } {
                    // With fewer than four slices a load would use a part of each cache line.
                    let threads = slices * unit_lanes * row_lanes;
                    if !is_step
                        || (slices >= 4
                            && (64..=256).contains(&threads)
                            && threads.is_multiple_of(WARP))
                    {
                        layouts.extend(self.layout(Tile {
                            kernel,
                            rows,
                            units,
                            slices,
                            unit_lanes,
                            row_lanes,
                        }));
                    }
                }
            }
        }
        layouts.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        layouts
    }

    /// `None` if the device cannot run this tile.
    pub fn layout(&self, tile: Tile) -> Option<Layout> {
        let sizes = [tile.rows, tile.units, tile.slices, tile.row_lanes];
        let sound = sizes.iter().all(|size| size.is_power_of_two() && *size <= 256);
        if !sound || !(1..=256).contains(&tile.unit_lanes) {
            return None;
        }
        let in_registers = tile.rows * tile.units * self.most(|[gates, ..]| gates) <= 64;
        let lanes = tile.unit_lanes * tile.row_lanes;
        match tile.kernel {
            Kernel::Step if in_registers => self.step(tile),
            Kernel::Sequence if in_registers && lanes == 1 => self.sequence(tile),
            Kernel::CooperativeStep if lanes * tile.slices == 1 => self.cooperative(tile),
            _ => None,
        }
    }

    fn step(&self, tile: Tile) -> Option<Layout> {
        let threads = tile.slices * tile.unit_lanes * tile.row_lanes;
        let whole_subgroups = self.subgroups.filter(|&(_, most)| threads.is_multiple_of(most));
        let fold = whole_subgroups.map_or(1, |(least, _)| least.min(tile.slices).min(WARP));
        let (down, across) = (tile.rows * tile.row_lanes, tile.units * tile.unit_lanes);
        let (parts, owned) = (tile.slices / fold, (down * across).div_ceil(threads));
        if threads > self.profile.workgroup_threads
            || 4 * parts * (down * across + 1) > self.profile.workgroup_bytes
            || owned > 4
        {
            return None;
        }
        let columns = tile.units * self.most(|[gates, ..]| gates);
        let unroll = (24 / (tile.rows + columns)).clamp(1, self.profile.unroll.min(4));
        let registers = tile.rows * columns
            + 4 * unroll * (tile.rows + columns).min(12)
            + owned * SITE_REGISTERS;
        let workgroups = self.problem.rows.div_ceil(down) * self.width().div_ceil(across);
        let load = self.load(workgroups, threads, registers);

        let weight_bytes = self.problem.precision.bytes();
        let mut seconds = 0.0;
        for &[gates, _, depth] in &self.problem.phases {
            let (trips, sums) = (depth.div_ceil(4 * tile.slices), tile.rows * tile.units * gates);
            let loads = 2 * tile.rows + weight_bytes * tile.units * gates;
            let issue =
                trips * (sums + loads / 8).max(loads) + 2 * sums + owned * parts * gates / 2;
            let issue = load.warps * (issue as f64 + owned as f64 * RULE_ISSUE);
            let bytes = depth * (across * gates * weight_bytes + 4 * down);
            let traffic = load.workgroups * bytes as f64 / CACHE_BYTES_PER_CYCLE;
            let latency = (1 + trips.div_ceil(unroll)) as f64 * CACHE_LATENCY
                + f64::from(fold.ilog2()) * SHUFFLE_LATENCY
                + gates as f64 * (BARRIER_LATENCY + 4.0 * parts as f64)
                + owned as f64 * RULE_LATENCY;
            let cycles = self.spilling(threads, registers)
                * overlapped([issue, traffic, load.rounds * latency]);
            seconds += self.profile.dispatch_seconds + cycles / self.profile.hertz;
        }
        Some(Layout {
            tile,
            seconds,
            unit_lanes: tile.unit_lanes,
            fold,
            unroll,
            held: 0,
            matrices: None,
            trips: 0,
        })
    }

    fn sequence(&self, tile: Tile) -> Option<Layout> {
        let (fold, granule) = match self.subgroups {
            Some((least, most)) if tile.slices > 1 => (least.min(tile.slices).min(WARP), most),
            _ => (1, 1),
        };
        let threads = (self.width().div_ceil(tile.units) * tile.slices)
            .next_multiple_of(granule.max(tile.slices));
        let (unit_lanes, sites) = (threads / tile.slices, tile.rows * tile.units);
        let (parts, owned) = (tile.slices / fold, sites.div_ceil(tile.slices));
        let most_gates = self.most(|[gates, ..]| gates);
        let most_trips = self.most(|[.., depth]| depth.div_ceil(4 * tile.slices));
        let partials = if parts > 1 { most_gates * parts * (sites * unit_lanes + 1) } else { 0 };
        let floats = 2 * tile.rows * 4 * most_trips * tile.slices + partials.next_multiple_of(4);
        if threads > self.profile.workgroup_threads
            || 4 * floats > self.profile.workgroup_bytes
            || owned > 16
        {
            return None;
        }

        let working = sites * most_gates + owned * SITE_REGISTERS;
        let spare = self.register_budget(threads).saturating_sub(BASE_REGISTERS + working);
        let held_floats = |held: usize| -> usize {
            let trips = |depth: usize| depth.div_ceil(4 * tile.slices).min(held);
            self.problem
                .phases
                .iter()
                .map(|&[gates, _, depth]| 4 * gates * tile.units * trips(depth))
                .sum()
        };
        let held = (0..=most_trips.min(64)).rfind(|&held| held_floats(held) <= spare)?;
        let load =
            self.load(self.problem.rows.div_ceil(tile.rows), threads, working + held_floats(held));
        let leftover = (held_floats(most_trips) - held_floats(held))
            * threads
            * self.problem.precision.bytes();
        let (bytes_per_cycle, wait) = if leftover <= NEAR_CACHE_BYTES {
            (96.0, 30.0)
        } else {
            (2.0 * CACHE_BYTES_PER_CYCLE, CACHE_LATENCY / 2.0)
        };
        // A quarter of a warp reads one cache line only if it has eight slices.
        let bytes_per_cycle = bytes_per_cycle * tile.slices.min(8) as f64 / 8.0;

        let (mut issue, mut latency, mut loop_trips) = (0.0, 0.0, 1);
        for &[gates, _, depth] in &self.problem.phases {
            let (trips, sums) = (depth.div_ceil(4 * tile.slices), sites * gates);
            let reduction = if tile.slices > 1 {
                sums + gates * (parts + fold.ilog2() as usize) / 2
            } else {
                0
            };
            issue +=
                (trips * sums.max(2 * tile.rows) + reduction) as f64 + owned as f64 * RULE_ISSUE;
            latency += (4 * trips * sums.max(4)) as f64
                + trips.saturating_sub(held) as f64 * wait
                + f64::from(fold.ilog2()) * SHUFFLE_LATENCY
                + if parts > 1 { 2.0 * BARRIER_LATENCY } else { BARRIER_LATENCY }
                + owned as f64 * RULE_LATENCY;
            loop_trips += 2 + trips.saturating_sub(held);
        }
        let traffic = load.workgroups * leftover as f64 / bytes_per_cycle;
        let cycles = self.spilling(threads, working)
            * overlapped([load.warps * issue, traffic, load.rounds * latency]);
        Some(Layout {
            tile,
            seconds: cycles / self.profile.hertz,
            unit_lanes,
            fold,
            unroll: 1,
            held,
            trips: loop_trips,
            matrices: None,
        })
    }

    fn cooperative(&self, tile: Tile) -> Option<Layout> {
        let columns = tile.units * self.most(|[gates, ..]| gates);
        let matrices = MatrixTile::new(self.profile, tile.rows, columns)?;
        let MatrixTile { down, across, slab, threads, .. } = matrices;
        if self.problem.precision != Precision::F16 || down > 64 || across > 128 {
            return None;
        }
        let workgroups = self.problem.rows.div_ceil(down) * self.width().div_ceil(tile.units);
        let load =
            self.load(workgroups, threads, (down * across + (down + across) * slab) / threads);
        let rounds = (down * tile.units).div_ceil(threads) as f64;
        let mut seconds = 0.0;
        for &[gates, _, depth] in &self.problem.phases {
            // Each operand is written to workgroup memory once and read twice, 128 bytes a cycle.
            let issue = load.workgroups
                * (6 * depth * (down + across) / 128 + depth * down * across / 512) as f64;
            let traffic = load.workgroups * (depth * (2 * gates * tile.units + 4 * down)) as f64
                / CACHE_BYTES_PER_CYCLE;
            let latency = (1 + depth.div_ceil(slab)) as f64
                * (CACHE_LATENCY + 2.0 * BARRIER_LATENCY)
                + rounds * (CACHE_LATENCY + RULE_LATENCY);
            seconds += self.profile.dispatch_seconds
                + overlapped([issue, traffic, load.rounds * latency]) / self.profile.hertz;
        }
        Some(Layout {
            tile,
            seconds,
            unit_lanes: 1,
            fold: 1,
            unroll: 1,
            held: 0,
            trips: 0,
            matrices: Some(matrices),
        })
    }

    fn load(&self, workgroups: usize, threads: usize, registers: usize) -> Load {
        let workgroups =
            (workgroups * self.problem.directions).div_ceil(self.profile.multiprocessors);
        let warps = threads.div_ceil(WARP);
        let at_once =
            self.profile.workgroup_registers / ((BASE_REGISTERS + registers) * warps * WARP);
        let rounds = workgroups.div_ceil(at_once.clamp(1, 16));
        Load {
            workgroups: workgroups as f64,
            warps: (workgroups * warps) as f64,
            rounds: rounds as f64,
        }
    }

    fn register_budget(&self, threads: usize) -> usize {
        self.profile.thread_registers.min(self.profile.workgroup_registers / threads)
    }

    /// The slowdown from wanting more registers than a thread has.
    fn spilling(&self, threads: usize, registers: usize) -> f64 {
        if BASE_REGISTERS + registers > self.register_budget(threads) { 2.0 } else { 1.0 }
    }

    fn width(&self) -> usize {
        self.most(|[_, units, _]| units)
    }

    fn most(&self, size: impl Fn([usize; 3]) -> usize) -> usize {
        self.problem.phases.iter().copied().map(size).max().unwrap_or(1)
    }
}

/// The time of three demands that mostly, but never wholly, hide one another.
fn overlapped(cycles: [f64; 3]) -> f64 {
    0.75 * cycles.into_iter().fold(0.0, f64::max) + 0.25 * cycles.iter().sum::<f64>()
}

fn powers_up_to(most: usize) -> impl Iterator<Item = usize> {
    (0..=most.ilog2()).map(|exponent| 1 << exponent)
}

fn pairs(first: usize, second: usize) -> impl Iterator<Item = (usize, usize)> {
    powers_up_to(first).flat_map(move |a| powers_up_to(second).map(move |b| (a, b)))
}
