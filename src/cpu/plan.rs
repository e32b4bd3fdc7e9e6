//! How a call is cut for the caches and shared between threads.
//!
//! A plan depends on the sizes, the mask and the thread count alone, never on timing, so the same
//! call rounds the same way every time.
//!
//! The constants are estimates for two Zen 5 cores, where a multiplication takes 0.01 ns, a cache
//! line 80 ns to change cores, and a sleeping thread 0.1 ms to wake. There the number of groups was
//! checked by forcing the other, and block sizes of 96 to 384 positions were within 7% of each
//! other. None of it was timed on more cores.

use std::ops::Range;

use super::cell::PackedCell;
use super::memory::LINE;
use super::pool::{Threads, share};
use super::sharing::Sharing;
use super::weights::PackedWeights;
use crate::lower::{Op, OpKind, TimeCut};
use crate::model::{Batch, step};

/// An activation costs about as much as this many multiplications.
pub(super) const FUNCTION_WORK: usize = 16;
/// So does copying a value to or from the caller's array.
pub(super) const COPY_WORK: usize = 32;
/// The multiplications of a part that one thread may take over from a slower one.
const SPARE_PART_WORK: usize = 400_000;
/// The columns of such a part with integer weights. Each part rounds all rows again, which takes as
/// long as about twenty columns.
const SPARE_PART_COLUMNS: usize = 512;
/// The most rows that go through time together when nothing is taped.
const ROWS_TOGETHER: usize = 96;
/// The same for rows of samples. A window reads one of each step, which must all stay in the cache.
const SAMPLE_ROWS_TOGETHER: usize = 30;
/// The most weights that are packed a second time for single rows.
pub(super) const WIDE_WEIGHTS: usize = 11_000;
/// The most weights that are always multiplied as f32.
const INTEGER_WEIGHTS: usize = 8192;
/// The multiplications that repay waking a thread.
const THREAD_WORK: u64 = 5_000_000;
/// The multiplications that repay sharing one operation with a thread that is awake.
const PART_WORK: u64 = 50_000;
/// The time of a barrier between steps, in multiplications, and what each part adds to it by taking
/// its turn at the counter.
const BARRIER_WORK: (f32, f32) = (17_000.0, 4_000.0);
/// A call makes do with fewer threads while it is expected to take at most this much longer.
const THRIFT: f32 = 1.1;
/// The weights that stay in a core's first- and second-level cache, and the time to read one from
/// there, in multiplications.
const CACHES: [(f32, f32); 2] = [(10_000.0, 1.0), (200_000.0, 3.0)];
/// The same time for weights that fit neither.
const UNCACHED_READ: f32 = 6.0;
/// The cores that can read at that rate at once.
const UNCACHED_READERS: f32 = 4.0;

/// Whether a matrix below f32 is multiplied as integers. A small one stays in the nearest cache as
/// it is, and for a shallow or narrow one the scales would cost more than the product saves.
pub(super) fn repays_integers(inputs: usize, outputs: usize) -> bool {
    inputs.min(outputs) >= 2 * LINE && inputs * outputs > INTEGER_WEIGHTS
}

/// The threads of one call: some for each group of rows.
pub(super) struct ThreadPlan {
    pub groups: usize,
    pub threads_each: usize,
}

impl ThreadPlan {
    /// `passes` is 1 for a forward run, and about 3 for training.
    pub fn new(
        weights: &PackedWeights,
        (rows, steps): (usize, usize),
        limit: Option<usize>,
        passes: u64,
    ) -> Self {
        // At a few rows the time goes on reading the weights.
        // Beside a recurrent layer the copies hardly count, but without one they may be the most.
        let copies = if weights.scans.is_empty() { copy_time(weights, 1) as u64 } else { 0 };
        let work = (weights.work + copies).saturating_mul(steps as u64);
        let work = work.saturating_add(weights.row_work);
        let work = work.saturating_mul(rows.max(3) as u64 * passes);
        // The constants are for the widest vectors; narrower ones take longer for the same work.
        let threads =
            threads(work.saturating_mul((LINE / weights.kernels.tile().lanes) as u64), limit);
        if threads == 1 {
            return Self { groups: 1, threads_each: 1 };
        }
        let grouped = |groups: usize| Self { groups, threads_each: threads / groups };
        let time = |groups: usize| grouped(groups).step_time(weights, (rows, steps), passes);
        let groups = (1..=threads.min(rows)).rev().min_by(|&a, &b| time(a).total_cmp(&time(b)));
        let plan = grouped(Sharing::Groups.decide(groups.unwrap_or(1), threads.min(rows)));
        // The estimate leaves out the gradients of the weights, which every thread can share.
        if passes == 1 { plan.without_idle_threads(weights, (rows, steps)) } else { plan }
    }

    /// A thread with nothing to do would spin for the whole call.
    fn without_idle_threads(self, weights: &PackedWeights, size: (usize, usize)) -> Self {
        let once = weights.row_work as f32 * size.0.div_ceil(self.groups).max(3) as f32;
        let time = |threads_each| {
            let step = Self { threads_each, ..self }.step_time(weights, size, 1);
            step * size.1 as f32 + once / threads_each as f32
        };
        let (mut needed, longest) = (self.threads_each, THRIFT * time(self.threads_each));
        while needed > 1 && time(3 * needed / 4) <= longest {
            needed = 3 * needed / 4;
        }
        Self { threads_each: Sharing::Call.decide(needed, self.threads_each), ..self }
    }

    /// An estimate of the time of one step of one pass, in multiplications.
    pub fn step_time(
        &self,
        weights: &PackedWeights,
        (rows, steps): (usize, usize),
        passes: u64,
    ) -> f32 {
        let (rows, threads) = (rows.div_ceil(self.groups), self.threads_each);
        let pipeline = ThreadPipeline::new(weights, rows, steps, threads).filter(|_| passes == 1);
        let time = pipeline.map_or_else(|| shared_time(weights, rows, threads), |it| it.time);
        time.max(self.uncached_weights(weights) * UNCACHED_READ / UNCACHED_READERS)
    }

    /// The recurrent weights that all groups together read at each step from beyond their caches.
    pub fn uncached_weights(&self, weights: &PackedWeights) -> f32 {
        let each = weights.scans.iter().flatten().map(|cell| cell.recurrent_weights() as f32);
        let uncached = each.filter(|count| count / self.threads_each as f32 > CACHES[1].0);
        self.groups as f32 * uncached.sum::<f32>()
    }

    /// Lists consecutive rows for each group, with about as many valid steps in each.
    pub fn divide(&self, batch: &Batch, groups: &mut Vec<Range<usize>>) {
        groups.clear();
        let rows = batch.size().0;
        let Some(flags) =
            (self.groups > 1).then(|| batch.flags(batch.model.main_timeline())).flatten()
        else {
            return groups.extend((0..self.groups).map(|group| share(rows, group, self.groups)));
        };
        let mut before = vec![0];
        for (row, flags) in flags.outer_iter().enumerate() {
            before.push(
                before[row] + flags.fold(0, |sum, flags| sum + u64::from(flags & step::VALID)),
            );
        }
        let edge = |group: usize| {
            let goal = before[rows] * group as u64 / self.groups as u64;
            let edge = before.windows(2).take_while(|row| row[0] + row[1] < 2 * goal).count();
            if group == self.groups { rows } else { edge }
        };
        groups.extend((0..self.groups).map(|group| edge(group)..edge(group + 1)));
    }
}

fn threads(work: u64, limit: Option<usize>) -> usize {
    let wanted = usize::try_from(work / THREAD_WORK).unwrap_or(usize::MAX);
    let wanted = Sharing::Call.decide(wanted, usize::MAX).min(limit.unwrap_or(usize::MAX));
    if wanted <= 1 || cfg!(target_family = "wasm") {
        return 1;
    }
    // From outside the pool the caller is one thread more, but there is no core more for it.
    wanted.min(rayon::current_num_threads())
}

/// The threads for a pass over every weight.
pub(super) fn weight_threads(weights: &PackedWeights, limit: Option<usize>) -> usize {
    copy_threads(weights.work + weights.row_work, limit)
}

/// The same for a pass over this many values.
pub(super) fn copy_threads(values: u64, limit: Option<usize>) -> usize {
    threads(values * COPY_WORK as u64, limit)
}

/// Stages, each some ops on one thread, that hand chunks of time on to the next.
pub(super) struct ThreadPipeline {
    /// The first op of each stage, and lastly the number of ops.
    pub cuts: Vec<usize>,
    pub chunk_steps: usize,
    time: f32,
}

impl ThreadPipeline {
    /// `None` unless time runs one way, and a pipeline beats sharing each op.
    pub fn new(weights: &PackedWeights, rows: usize, steps: usize, threads: usize) -> Option<Self> {
        Self::balance(weights, rows, steps, threads)
            .filter(|pipeline| pipeline.time < shared_time(weights, rows, threads))
    }

    /// [`new`](Self::new) for a call that is about to run.
    #[inline]
    pub fn choose(
        weights: &PackedWeights,
        rows: usize,
        steps: usize,
        threads: usize,
    ) -> Option<Self> {
        if threads == 1 {
            return None;
        }
        let pipeline = Self::balance(weights, rows, steps, threads)?;
        let stages = pipeline.cuts.len() - 1;
        let planned = if pipeline.time < shared_time(weights, rows, threads) { stages } else { 1 };
        (Sharing::Pipeline.decide(planned, stages) > 1).then_some(pipeline)
    }

    /// Cuts the ops into stages of about equal time, if that gives several.
    fn balance(weights: &PackedWeights, rows: usize, steps: usize, threads: usize) -> Option<Self> {
        if threads == 1
            || steps == 0
            || !matches!(weights.program.cut, TimeCut::Forward | TimeCut::Reverse)
        {
            return None;
        }
        let mut before = vec![0.0];
        let all = weights.step_ops();
        for (index, op) in all.iter().enumerate() {
            before.push(before[index] + op_time(weights, op, rows, 1));
        }
        let (ops, total) = (all.len(), before[all.len()]);
        // A layer's state belongs to one stage, and the reductions at the end to the last.
        let edges = (1..ops).filter(|&at| {
            all[at - 1].layer < all[at].layer && !matches!(all[at].kind, OpKind::Reduce(_))
        });
        let nearest = |goal: f32| {
            let miss = |&at: &usize| (before[at] - goal).abs();
            let edges = [0].into_iter().chain(edges.clone()).chain([ops]);
            edges.min_by(|a, b| miss(a).total_cmp(&miss(b))).unwrap_or(0)
        };
        let mut cuts: Vec<usize> = (0..threads)
            .map(|stage| nearest(total * stage as f32 / threads as f32))
            .chain([ops])
            .collect();
        cuts.dedup();
        let stages = cuts.len() - 1;
        let slowest =
            cuts.windows(2).map(|stage| before[stage[1]] - before[stage[0]]).fold(0.0, f32::max);
        // Short chunks get all threads going early, and long ones read the weights less often.
        let length = (steps / (6 * stages.max(1)))
            .max(24 / rows)
            .clamp(1, chunk_steps(weights, rows, steps));
        let idle = (stages.saturating_sub(1) * length) as f32 / steps as f32;
        let time = (slowest + copy_time(weights, rows) / 2.0) * (1.0 + idle);
        (stages > 1).then_some(Self { cuts, chunk_steps: length, time })
    }
}

/// An estimate of the time of one step of these rows, in multiplications, as are the next three.
fn shared_time(weights: &PackedWeights, rows: usize, threads: usize) -> f32 {
    let ops = weights.step_ops().iter().map(|op| op_time(weights, op, rows, threads));
    ops.sum::<f32>() + copy_time(weights, rows) / threads as f32
}

fn copy_time(weights: &PackedWeights, rows: usize) -> f32 {
    let model = &weights.program.model;
    let ports = model.input_ports().iter().chain(model.output_ports());
    let features: usize = ports.filter(|port| port.has_time).map(|port| port.features).sum();
    features as f32 * (rows * COPY_WORK) as f32
}

fn op_time(weights: &PackedWeights, op: &Op, rows: usize, threads: usize) -> f32 {
    let OpKind::Scan(scan) = op.kind else {
        return weights.multiplications(op) as f32 * rows as f32 / threads as f32;
    };
    let (cells, cell) = (weights.scans[scan].len(), &weights.scans[scan][0]);
    if side_by_side(cells, threads) {
        return cells.div_ceil(threads) as f32 * step_time(cell, rows, 1)
            + (cells * cell.outputs * COPY_WORK) as f32 * rows as f32;
    }
    // A cell whose units cannot be divided still shares the product with its input.
    let helped = if cell.most_parts() == 1 { 1.0 - 1.0 / threads as f32 } else { 0.0 };
    let time = step_time(cell, rows, unit_threads(cell, rows, threads));
    cells as f32 * (time - helped * cell.input_weights() as f32 * rows as f32)
}

fn step_time(cell: &PackedCell, rows: usize, parts: usize) -> f32 {
    let (rows, share) = (rows as f32, cell.largest_share(parts));
    let recurrent = cell.recurrent_weights() as f32 * share;
    // Reading a weight takes as long as using it on this many rows. The two mostly overlap.
    let read =
        CACHES.iter().find(|cache| recurrent <= cache.0).map_or(UNCACHED_READ, |cache| cache.1);
    let barrier = if parts > 1 { BARRIER_WORK.0 + parts as f32 * BARRIER_WORK.1 } else { 0.0 };
    recurrent * rows.powi(2).hypot(read * read).sqrt()
        + cell.input_weights() as f32 * share * rows
        + barrier * (cell.forward.turns.len() - 1) as f32
}

/// The number of threads that divide a cell's units, meeting at every step.
fn unit_threads(cell: &PackedCell, rows: usize, threads: usize) -> usize {
    if threads == 1 {
        return 1;
    }
    let time = |&parts: &usize| step_time(cell, rows, parts);
    (1..=threads.min(cell.most_parts())).min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(1)
}

/// The parts that those threads divide the units into: several each, where a step is long enough.
pub(super) fn unit_parts(cell: &PackedCell, rows: usize, threads: usize) -> usize {
    if threads == 1 || cell.most_parts() == 1 {
        return 1;
    }
    let mut parts = unit_threads(cell, rows, threads);
    if parts == threads {
        let matrix = &cell.sums[0].matrix().forward;
        let affordable = match matrix.integers {
            Some(_) => matrix.columns / SPARE_PART_COLUMNS,
            None => cell.recurrent_weights().saturating_mul(rows.max(3)) / SPARE_PART_WORK,
        };
        parts *= (affordable.min(cell.most_parts()) / threads).clamp(1, 8);
    }
    Sharing::Units.decide(parts, cell.most_parts())
}

/// The number of threads that share an operation with this much work for each of its rows.
#[inline]
pub(super) fn parts(way: Sharing, rows: usize, work: usize, threads: usize) -> usize {
    way.decide((rows as u64 * work as u64 / PART_WORK).clamp(1, threads as u64) as usize, threads)
}

fn side_by_side(cells: usize, threads: usize) -> bool {
    threads > 1 && (cells >= threads || (cells, threads) == (2, 3))
}

/// Runs the cells of a layer: side by side with a thread each, or else in turn on all threads.
#[inline]
pub(super) fn each_cell<T: Send>(
    threads: &Threads,
    cells: impl ExactSizeIterator<Item = T>,
    run: impl Fn(&Threads, T) + Sync,
) {
    let planned = if side_by_side(cells.len(), threads.count()) { 2 } else { 1 };
    if Sharing::Directions.decide(planned, cells.len().min(threads.count())) > 1 {
        threads.for_each(cells, |cell| run(&Threads::ONE, cell));
    } else {
        cells.for_each(|cell| run(threads, cell));
    }
}

/// The positions whose input is projected at once: enough to repay reading the weights, and few
/// enough for their sums to stay in cache until the recurrence reads them.
pub(super) fn block_positions(cell: &PackedCell) -> usize {
    (32_768 / (cell.sums[0].blocks * cell.units)).clamp(96, 384)
}

/// The positions whose values stay in cache from one op to the next.
#[inline]
fn chunk_positions(weights: &PackedWeights) -> usize {
    (65_536 / weights.layout.step_width).clamp(96, 384)
}

/// The steps that go through all ops before the next do, when time runs one way.
#[inline]
pub(super) fn chunk_steps(weights: &PackedWeights, rows: usize, steps: usize) -> usize {
    if steps <= 1 {
        return 1;
    }
    let most = chunk_positions(weights) / rows;
    // Each chunk copies the windows' histories, so it is longer than they are.
    let least = (2 * weights.layout.longest_history).max(1);
    let most = most.max(least).min(steps);
    // A shorter last chunk has a schedule built for it, and then the next call's first does. With
    // few chunks, that takes a narrow layer a tenth of its time.
    let even = (steps.div_ceil(most)..=4).take(2).find(|&count| steps.is_multiple_of(count));
    even.map(|count| steps / count).filter(|&length| length >= least).unwrap_or(most)
}

/// The rows that go through the program together when nothing is taped.
#[inline]
pub(super) fn rows_together(weights: &PackedWeights, rows: usize, steps: usize) -> usize {
    match weights.scans.is_empty() {
        true => (chunk_positions(weights) / steps.max(1)).max(1),
        // Parts of one size share their schedule, which for samples is slow to build.
        false if weights.layout.has_samples && rows > SAMPLE_ROWS_TOGETHER => {
            let mut sizes = SAMPLE_ROWS_TOGETHER / 3..=SAMPLE_ROWS_TOGETHER;
            sizes.rfind(|&size| rows.is_multiple_of(size)).unwrap_or(SAMPLE_ROWS_TOGETHER)
        }
        false => ROWS_TOGETHER,
    }
}
