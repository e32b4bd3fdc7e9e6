//! Windows, slices and other ops that read a row's other steps, and their backward pass.

use super::buffer::{self, Rows, RowsMut};
use super::forward::Run;
use super::schedule::{INITIAL_STATE, Schedule};
use super::values::ValueTable;
use crate::lower::{Combine, Gather, Op, ValueId};
use crate::{Error, PadMode, Result};

/// One gather on the schedules of its source and of its result.
pub(super) struct ScheduledGather<'a> {
    gather: Gather,
    source: &'a Schedule,
    result: &'a Schedule,
    /// Whether the result is on the source's timeline, and so has its episodes.
    keeps_episodes: bool,
}

/// What one tap reads.
#[derive(Clone, Copy)]
enum Tap {
    Position(usize),
    /// The batch row, and the step of its history.
    History(usize, usize),
    Padding,
}

/// The taps of one position of the result.
struct Taps<'a> {
    gather: &'a Gather,
    /// The episode's positions.
    episode: &'a [u32],
    /// The batch row, if the episode has a history.
    history: Option<usize>,
    first: isize,
}

pub(super) fn reserve(steps: &mut Vec<u32>, count: usize) -> Result<()> {
    steps.clear();
    steps.try_reserve(count).map_err(|error| Error::OutOfMemory(error.to_string()))
}

impl Taps<'_> {
    /// The positions of all taps, if they follow each other within the episode.
    #[inline(always)]
    fn inside(&self) -> Option<&[u32]> {
        let from = self.episode.get(usize::try_from(self.first).ok()?..)?;
        from.get(..self.gather.taps).filter(|_| self.gather.dilation == 1)
    }

    #[inline(always)]
    fn get(&self, tap: usize) -> Tap {
        let step = self.first + (tap * self.gather.dilation) as isize;
        let last = self.episode.len() as isize - 1;
        let step = match self.gather.outside {
            PadMode::Zeros => step,
            PadMode::Reflect if step > last => 2 * last - step,
            PadMode::Reflect => step.abs(),
            PadMode::Edge => step.min(last).max(0),
        };
        match (self.episode.get(step as usize), self.history) {
            (Some(&position), _) => Tap::Position(position as usize),
            (None, Some(row)) if step < 0 => self
                .gather
                .history
                .checked_add_signed(step)
                .map_or(Tap::Padding, |it| Tap::History(row, it)),
            _ => Tap::Padding,
        }
    }
}

impl<'a> ScheduledGather<'a> {
    fn new(run: &Run, gather: Gather, values: &'a ValueTable, ends: [ValueId; 2]) -> Self {
        let [source, result] = ends.map(|value| values.schedule_of(run.weights, value));
        Self { gather, source, result, keeps_episodes: std::ptr::eq(source, result) }
    }

    pub fn forward(
        run: &Run,
        op: &Op,
        gather: Gather,
        values: &mut ValueTable,
        steps: &mut [Vec<u32>; 2],
    ) {
        let (weights, width) = (run.weights, run.weights.program.values[op.inputs[0]].width);
        let mut output = values.take(weights, op.outputs[0]);
        let mut choices = op.outputs.get(1).map(|&choices| values.take(weights, choices));
        let x = values.rows(weights, op.inputs[0]);
        let history = op.inputs.get(1).map_or(x, |&history| values.rows(weights, history));
        let (mut y, mut chosen) = (output.rows(), choices.as_mut().map(|it| it.rows()));
        let read = |tap: Tap| match tap {
            Tap::Position(position) => Some(&x.row(position)[..width]),
            Tap::History(row, step) => Some(&history.row(row)[step * width..][..width]),
            Tap::Padding => None,
        };
        let walk = ScheduledGather::new(run, gather, values, [op.inputs[0], op.outputs[0]]);
        let (samples, _, stride) = x.into_parts();
        let stacks_samples = width == 1 && gather.combine == Combine::Stack;
        let mut combine = |y: &mut [f32], position: usize, taps: &Taps| {
            let mut chosen = chosen.as_mut().map(|it| &mut it.row(position)[..width]);
            chosen.iter_mut().for_each(|chosen| chosen.fill(0.0));
            for tap in 0..gather.taps {
                match (gather.combine, read(taps.get(tap))) {
                    (Combine::Stack, Some(x)) => buffer::copy(x, &mut y[tap * width..]),
                    (Combine::Stack, None) => y[tap * width..][..width].fill(gather.padding),
                    (_, Some(x)) if tap == 0 => buffer::copy(x, y),
                    (_, None) if tap == 0 => y.fill(gather.padding),
                    (Combine::Sum, Some(x)) => buffer::add(x, y),
                    (Combine::Max, Some(x)) => {
                        weights.kernels.keep_larger(x, y, chosen.as_deref_mut(), tap as u32);
                    }
                    (_, None) => {}
                }
            }
        };
        walk.each_result(
            steps,
            #[inline(always)]
            |position, taps| match (y.row(position), taps.inside().filter(|_| stacks_samples)) {
                (y, Some(positions)) => {
                    y.iter_mut()
                        .zip(positions)
                        .for_each(|(y, &at)| *y = samples[at as usize * stride]);
                }
                (y, None) => combine(y, position, taps),
            },
        );
        [Some(output), choices].into_iter().flatten().for_each(|target| values.put(target));
    }

    pub fn backward(
        run: &Run,
        op: &Op,
        gather: Gather,
        values: &mut ValueTable,
        steps: &mut [Vec<u32>; 2],
    ) {
        let (weights, width) = (run.weights, run.weights.program.values[op.outputs[0]].width);
        let mut output = values.take(weights, op.outputs[0]);
        let mut history = op.outputs.get(1).map(|&history| values.take(weights, history));
        let dy = values.rows(weights, op.inputs[0]);
        let choices: Option<Rows> = op.inputs.get(1).map(|&choices| values.rows(weights, choices));
        let (mut dx, mut dhistory) = (output.rows(), history.as_mut().map(|it| it.rows()));
        let zero = |rows: &mut RowsMut| rows.leading(rows.count()).fill(0.0);
        dhistory.iter_mut().chain([&mut dx]).for_each(zero);
        let walk = ScheduledGather::new(run, gather, values, [op.outputs[0], op.inputs[0]]);
        walk.each_result(steps, |position, taps| {
            for tap in 0..gather.taps {
                let dx = match (taps.get(tap), &mut dhistory) {
                    (Tap::Position(position), _) => dx.row(position),
                    (Tap::History(row, step), Some(dhistory)) => {
                        &mut dhistory.row(row)[step * width..]
                    }
                    _ => continue,
                };
                let column = if gather.combine == Combine::Stack { tap * width } else { 0 };
                let dy = &dy.row(position)[column..][..width];
                let Some(choices) = choices else {
                    buffer::add(dy, dx);
                    continue;
                };
                for ((dx, dy), choice) in dx.iter_mut().zip(dy).zip(choices.row(position)) {
                    *dx += if choice.to_bits() == tap as u32 { *dy } else { 0.0 };
                }
            }
        });
        [Some(output), history].into_iter().flatten().for_each(|target| values.put(target));
    }

    /// Shows `visit` each position of the result, with its taps.
    #[inline]
    fn each_result(
        &self,
        [sources, results]: &mut [Vec<u32>; 2],
        mut visit: impl FnMut(usize, &Taps),
    ) {
        let (gather, links) = (&self.gather, &self.source.links[0]);
        let follows_reset =
            |&position: &u32| links.previous[position as usize] == INITIAL_STATE as u32;
        for row in 0..self.source.rows {
            self.source.list_positions(row, sources);
            self.result.list_positions(row, results);
            let mut episode = |episode: &[u32], has_history: bool, results: &[u32]| {
                let (anchor, history) =
                    (gather.anchor.step(episode.len()), has_history.then_some(row));
                for (index, &position) in results.iter().enumerate() {
                    let first = anchor + index as isize * gather.stride;
                    visit(position as usize, &Taps { gather, episode, history, first });
                }
            };
            if self.keeps_episodes {
                for steps in sources.chunk_by(|_, next| !follows_reset(next)) {
                    episode(steps, !follows_reset(&steps[0]), steps);
                }
            } else if gather.last_episode {
                let start = match links.last[row] == INITIAL_STATE as u32 {
                    true => Some(sources.len()),
                    false => sources.iter().rposition(follows_reset),
                };
                episode(&sources[start.unwrap_or(0)..], start.is_none(), results);
            } else {
                episode(sources, true, results);
            }
        }
    }
}
