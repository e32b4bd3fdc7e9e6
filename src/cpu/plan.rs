//! How a call is cut for the caches and shared between threads.
//!
//! A plan depends on the sizes, the mask and the thread count alone, never on timing, so the same
//! call rounds the same way every time.

use std::ops::Range;

use super::cell::PackedCell;
use super::matrix::share;
use super::team::Team;
use super::weights::Weights;
use crate::model::{Batch, step};

/// An activation costs about as much as this many multiplications.
pub(super) const FUNCTION_WORK: usize = 16;
/// The most rows that go through time together when nothing is taped.
pub(super) const ROWS_TOGETHER: usize = 96;
/// The multiplications that repay waking a thread.
const THREAD_WORK: u64 = 2_000_000;
/// The multiplications that repay sharing one operation with a thread that is awake.
const PART_WORK: u64 = 50_000;
/// The time of a barrier between steps, in multiplications.
const BARRIER_WORK: f32 = 25_000.0;
/// Weights that stay in a core's second-level cache.
const CACHED_WEIGHTS: usize = 200_000;

/// The threads of one call: a team for each group of rows.
pub(super) struct Plan {
    pub groups: usize,
    pub team_size: usize,
}

impl Plan {
    /// `passes` is 1 for a forward run, and about 3 for training.
    pub fn new(weights: &Weights, batch: Batch, limit: Option<usize>, passes: u64) -> Self {
        let (rows, steps) = batch.size();
        // At a few rows the time goes on reading the weights.
        let work = weights.work.saturating_mul(passes * rows.max(2) as u64 * steps as u64);
        let wanted = usize::try_from(work / THREAD_WORK).unwrap_or(usize::MAX);
        let threads = wanted.min(limit.unwrap_or(usize::MAX));
        if threads <= 1 || cfg!(target_family = "wasm") {
            return Self { groups: 1, team_size: 1 };
        }
        // From outside the pool the caller is one thread more, but there is no core more for it.
        let threads = threads.min(rayon::current_num_threads());
        let time = |groups: usize| -> f32 {
            let (rows, size) = (rows.div_ceil(groups), threads / groups);
            let cell_time = |cell| step_time(cell, rows, unit_parts(cell, rows, size));
            weights.cells().map(|(.., cell)| cell_time(cell)).sum()
        };
        let groups = (1..=threads.min(rows)).rev().min_by(|&a, &b| time(a).total_cmp(&time(b)));
        let groups = groups.unwrap_or(1);
        Self { groups, team_size: threads / groups }
    }

    /// Lists consecutive rows for each group, with about as many valid steps in each.
    pub fn divide(&self, batch: Batch, groups: &mut Vec<Range<usize>>) {
        groups.clear();
        let rows = batch.size().0;
        let Some(words) = batch.words.filter(|_| self.groups > 1) else {
            return groups.extend((0..self.groups).map(|group| share(rows, group, self.groups)));
        };
        let mut before = vec![0];
        for (row, words) in words.outer_iter().enumerate() {
            before
                .push(before[row] + words.fold(0, |sum, word| sum + u64::from(word & step::VALID)));
        }
        let edge = |group: usize| {
            let goal = before[rows] * group as u64 / self.groups as u64;
            let edge = before.windows(2).take_while(|row| row[0] + row[1] < 2 * goal).count();
            if group == self.groups { rows } else { edge }
        };
        groups.extend((0..self.groups).map(|group| edge(group)..edge(group + 1)));
    }
}

/// An estimate of the time of one step, in multiplications.
fn step_time(cell: &PackedCell, rows: usize, parts: usize) -> f32 {
    let cuts = cell.most_parts();
    let weights = cell.recurrent_weights() / cuts * cuts.div_ceil(parts);
    // Reading a weight takes as long as using it on this many rows.
    let read = if weights <= CACHED_WEIGHTS { 3.0 } else { 8.0 };
    let shared = if parts > 1 { BARRIER_WORK * cell.phases.len() as f32 } else { 0.0 };
    weights as f32 * (rows as f32).hypot(read) + shared
}

/// The number of threads that divide a cell's units, meeting at every step.
pub(super) fn unit_parts(cell: &PackedCell, rows: usize, threads: usize) -> usize {
    if threads == 1 {
        return 1;
    }
    let time = |&parts: &usize| step_time(cell, rows, parts);
    (1..=threads.min(cell.most_parts())).min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(1)
}

/// The number of threads that share an operation with this much work for each item.
pub(super) fn parts(items: usize, work: usize, threads: usize) -> usize {
    (items as u64 * work as u64 / PART_WORK).clamp(1, threads as u64) as usize
}

/// Runs the cells of a layer: side by side on two threads, or else in turn on the whole team.
pub(super) fn each_direction(team: &Team, cells: usize, run: impl Fn(&Team, usize) + Sync) {
    if cells == 2 && team.size() < 4 {
        team.run(1, 2, |_, cell| run(&Team::SOLO, cell));
    } else {
        (0..cells).for_each(|cell| run(team, cell));
    }
}

/// The items whose input is projected at once: enough to repay reading the weights, and few enough
/// for their sums to stay in cache until the recurrence reads them.
pub(super) fn block_items(cell: &PackedCell) -> usize {
    (32_768 / cell.phases[0].order.len()).clamp(96, 384)
}

/// The steps that go through all layers before the next do, when time runs one way.
pub(super) fn chunk_steps(weights: &Weights, rows: usize) -> usize {
    let widths: usize = weights.stages.iter().map(|stage| stage.outputs).sum();
    ((65_536 / (weights.inputs + widths)).clamp(96, 384) / rows).max(1)
}
