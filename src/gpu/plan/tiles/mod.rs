//! Ranks the ways to divide a recurrent layer's work, by a model of one multiprocessor.
//!
//! The register counts are upper bounds on what ptxas, RADV and Honeykrisp made of the kernels.
//! The cycle counts are round guesses for NVIDIA's recent chips, fitted to no measurement;
//! [`tune`](crate::tune) times the best-ranked tiles instead.

mod persistent;
mod sequence;
mod step;

use minijinja::Value;
use minijinja::value::Serde;
use serde::Serialize;

use super::cells::vector_length;
use crate::gpu::{Kernel, Problem, Profile, Tile};

const CACHE_LATENCY: f64 = 300.0;
const SHUFFLE_LATENCY: f64 = 25.0;
const BARRIER_LATENCY: f64 = 60.0;
/// The dependent instructions of a cell's rule, and the issue slots that it takes in a warp.
const RULE_LATENCY: f64 = 150.0;
const RULE_ISSUE: f64 = 30.0;
/// Registers for addresses, counters and the rule's temporaries.
const BASE_REGISTERS: usize = 24;

/// A tile, with all that follows from it on one device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TilePlan {
    pub tile: Tile,
    /// The expected time of a timestep, dispatches included.
    pub seconds: f64,
    /// Whether a thread may want more registers than it has.
    pub spills: bool,
    /// Loop iterations in a timestep of a kernel that loops over time.
    pub iterations: usize,
    division: Division,
}

/// The `tile` that the shaders see.
#[derive(Clone, Copy, Debug, Default, Serialize)]
struct Division {
    rows: usize,
    units: usize,
    /// The lanes that split K between them: [`Tile::slices`].
    k_lanes: usize,
    unit_lanes: usize,
    row_lanes: usize,
    threads: usize,
    /// The split-K lanes that one subgroup reduction adds up.
    shuffle_lanes: usize,
    /// The size of the subgroups to emulate, or 0.
    emulated_lanes: usize,
    /// The entries of a workgroup's tile, rows times units, and those of them whose rule one thread
    /// applies.
    entries: usize,
    owned: usize,
    /// The gates whose sums are in workgroup memory together.
    gates_at_once: usize,
    /// The vec4s of K in one iteration of a loop that reads weights.
    unroll: usize,
    /// The iterations whose weights are register-resident.
    resident: usize,
    /// The floats of one row's vector in workgroup memory.
    vector_stride: usize,
    /// The values that a thread of the persistent kernel waits for together.
    polls: usize,
}

impl TilePlan {
    pub fn value(&self) -> Value {
        Serde(self.division).into()
    }

    pub fn threads(&self) -> usize {
        self.division.threads
    }

    /// The workgroups of one direction.
    pub fn workgroups(&self, rows: usize, width: usize) -> usize {
        self.division.workgroups(rows, width)
    }

    /// Orders layouts from best to worst.
    pub fn rank(&self, other: &Self) -> std::cmp::Ordering {
        self.spills.cmp(&other.spills).then(self.seconds.total_cmp(&other.seconds))
    }
}

impl Division {
    fn workgroups(&self, rows: usize, width: usize) -> usize {
        rows.div_ceil(self.rows * self.row_lanes) * width.div_ceil(self.units * self.unit_lanes)
    }

    /// The parts of each sum that are left after the shuffles.
    fn parts(&self) -> usize {
        self.k_lanes / self.shuffle_lanes
    }

    /// The workgroup memory in which the parts meet, emulated shuffles included.
    fn reduction_bytes(&self) -> usize {
        let partials = self.gates_at_once * self.parts() * (self.entries + 1);
        4 * (partials.next_multiple_of(4) + if self.emulated_lanes > 0 { self.threads } else { 0 })
    }

    /// The iterations of a thread over a sum of this length.
    fn iterations(&self, k: usize) -> usize {
        k.div_ceil(4 * self.k_lanes)
    }

    /// Those of the loop of a phase, if it takes means.
    fn mean_iterations(&self, [_, units, k]: [usize; 3]) -> usize {
        if k == 0 { self.iterations(units) } else { 0 }
    }

    fn shuffle_latency(&self) -> f64 {
        f64::from(self.shuffle_lanes.ilog2()) * SHUFFLE_LATENCY
    }
}

pub(super) struct Ranking<'a> {
    pub problem: &'a Problem,
    pub profile: &'a Profile,
    pub subgroups: Option<(usize, usize)>,
    /// The registers for each entry whose rule a thread applies.
    pub entry_registers: usize,
}

/// The share of the busiest multiprocessor.
struct Load {
    workgroups: f64,
    /// In groups of 32 threads, and scaled to a multiprocessor that issues four of them a cycle.
    warps: f64,
    /// How many times it fills up with workgroups.
    rounds: f64,
}

impl Ranking<'_> {
    /// The tiles of this kernel that the device can run, best first.
    pub fn layouts(&self, kernel: Kernel) -> Vec<TilePlan> {
        let mut layouts: Vec<TilePlan> = match kernel {
            Kernel::Step | Kernel::RolledStep => self.step_layouts(kernel),
            Kernel::CooperativeStep => self.cooperative_layouts(),
            Kernel::Sequence => self.sequence_layouts(),
            Kernel::Persistent => self.persistent_layouts(),
        };
        layouts.sort_by(TilePlan::rank);
        layouts
    }

    /// `None` if the device cannot run this tile.
    pub fn layout(&self, tile: Tile) -> Option<TilePlan> {
        let sizes = [tile.rows, tile.units, tile.slices, tile.row_lanes];
        let sound = sizes.iter().all(|size| size.is_power_of_two() && *size <= 256);
        if !sound || !(1..=256).contains(&tile.unit_lanes) {
            return None;
        }
        let in_registers = tile.rows * tile.units * self.gates() <= 64;
        let lanes = tile.unit_lanes * tile.row_lanes;
        match tile.kernel {
            Kernel::Step | Kernel::RolledStep if in_registers => self.step(tile),
            Kernel::Sequence if in_registers && lanes == 1 => self.sequence(tile),
            Kernel::Persistent if in_registers => self.persistent(tile),
            Kernel::CooperativeStep if lanes * tile.slices == 1 => self.cooperative(tile),
            _ => None,
        }
    }

    /// A workgroup of this many threads, whose entries are dealt out to them in turn.
    fn divide(&self, tile: Tile, threads: usize) -> Division {
        let Tile { rows, units, slices, unit_lanes, row_lanes, .. } = tile;
        let whole_subgroups = self.subgroups.filter(|&(_, most)| threads.is_multiple_of(most));
        let lanes = whole_subgroups.map_or(1, |(least, _)| least);
        let (shuffle_lanes, entries) =
            (lanes.min(slices).min(64), rows * row_lanes * units * unit_lanes);
        Division {
            rows,
            units,
            k_lanes: slices,
            unit_lanes,
            row_lanes,
            threads,
            shuffle_lanes,
            emulated_lanes: if self.profile.emulates_subgroups && shuffle_lanes > 1 {
                lanes
            } else {
                0
            },
            entries,
            owned: entries.div_ceil(threads),
            gates_at_once: self.gates(),
            unroll: 1,
            ..Division::default()
        }
    }

    /// The threads that a workgroup should be a multiple of.
    fn wave(&self) -> usize {
        self.subgroups.map_or(1, |(_, most)| most).max(self.profile.wave)
    }

    fn load(&self, division: &Division, registers: usize) -> Load {
        let workgroups = division.workgroups(self.problem.rows, self.width());
        let workgroups =
            (workgroups * self.problem.directions).div_ceil(self.profile.multiprocessors);
        let threads = division.threads.next_multiple_of(self.profile.wave);
        let at_once = self.profile.workgroup_registers / (registers * threads);
        Load {
            workgroups: workgroups as f64,
            warps: (4 * workgroups * threads) as f64 / self.profile.multiplies_per_cycle as f64,
            rounds: workgroups.div_ceil(at_once.clamp(1, 16)) as f64,
        }
    }

    /// The registers that a thread can have. A multiprocessor has four register files, each of
    /// which takes whole waves and gives out registers eight at a time.
    fn register_budget(&self, threads: usize) -> usize {
        let threads = threads.next_multiple_of(4 * self.profile.wave);
        self.profile.thread_registers.min(self.profile.workgroup_registers / threads / 8 * 8)
    }

    /// The registers that hold the weights of a thread's first `resident` iterations.
    fn resident_registers(&self, division: &Division, resident: usize) -> usize {
        let of_phase = |&[gates, _, k]: &[usize; 3]| {
            4 * gates * division.units * division.iterations(k).min(resident)
        };
        self.problem.phases.iter().map(of_phase).sum()
    }

    fn width(&self) -> usize {
        self.most(|[_, units, _]| units)
    }

    fn gates(&self) -> usize {
        self.most(|[gates, ..]| gates)
    }

    fn k(&self) -> usize {
        self.most(|[.., k]| k)
    }

    /// The floats of one row's vector in workgroup memory, which every split-K lane reads alike.
    fn vector_stride(&self, k_lanes: usize) -> usize {
        self.most(vector_length).next_multiple_of(4 * k_lanes)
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
