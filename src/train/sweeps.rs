//! How a pass is cut in time, and the order in which its segments are run.
//!
//! Segment `k` takes what flows forward from boundary `k` to `k + 1`, and the reverse cells from
//! `k + 1` to `k`; gradients go the other way. A sweep visits every segment, up or down in time. It
//! settles the boundaries of the states that flow its way, provided that the layers they read are
//! settled by then. So one-direction stacks take one sweep, and `L` bidirectional layers take
//! `L + 1`; gradients likewise, from the top.

use std::ops::Range;

use ndarray::ArrayViewD;

use super::engine::{BatchPass, Ends, Engine, Flowing};
use crate::lower::{InputGradients, Region, Seed, Sink, TimeCut, Visit};
use crate::model::{Batch, Ports, StateEntry};
use crate::{Error, Loss, Model, NamedArrays, Result, State, limits};

/// Boundaries that take less than this in all are no reason for longer segments.
const SMALL_BOUNDARIES_BYTES: u64 = 1 << 20;
/// What the arrays of one layer's state take beside their values, about.
const ENTRY_BYTES: u64 = 200;

/// A pass that has begun.
pub(super) struct Sweeps<'a> {
    pub engine: &'a mut dyn Engine,
    pub progress: Progress,
}

/// How a pass is cut, and how far it has come.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// The steps of every segment but the last, and their number.
    segment_steps: usize,
    segments: usize,
    /// The segment that the engine holds a tape of.
    taped: Option<usize>,
}

/// The steps in each segment but the last: as few segments as fit, of even length. `steps` has those
/// of each timeline.
pub(super) fn segment_steps(
    engine: &dyn Engine,
    model: &Model,
    rows: usize,
    steps: &[usize],
    (budget, needs_whole_rows): (u64, bool),
) -> Result<usize> {
    let (main, fewest) = (model.main_timeline(), steps.iter().copied().min().unwrap_or(0));
    if rows == 0 || fewest == 0 {
        let size = format!("{rows} rows of {fewest} steps");
        return Err(Error::Invalid(format!("training needs a row and a step, and got {size}")));
    }
    State::check_size(model, rows)?;
    steps
        .iter()
        .try_for_each(|&steps| limits::check("the number of steps", limits::STEPS, steps))?;
    let (all, most) = (steps[main], engine.most_steps(rows, steps)?);
    let Some(program) = engine.program() else { return Ok(all) };
    if program.cut == TimeCut::Never || needs_whole_rows {
        let what = if needs_whole_rows {
            "for CTC, which is not cut in time"
        } else {
            "of a model that cannot be cut in time"
        };
        let bytes = engine.tape_bytes(rows, steps);
        Error::check_limit(format_args!("the tape {what}, in bytes,"), budget, bytes)?;
        limits::check(
            format_args!("the steps {what}, on this device at this batch size,"),
            most,
            all,
        )?;
        return Ok(all);
    }
    let bytes = |length: usize| engine.tape_bytes(rows, &model.steps_for(length));
    Error::check_limit("the tape of one step, in bytes,", budget, bytes(1))?;
    if bytes(all) <= budget && all <= most {
        return Ok(all);
    }
    let each_step = bytes(2) - bytes(1);
    let fitting = 1 + (budget - bytes(1)) / each_step;
    // The tape grows with a segment's length and the boundaries with its inverse. Below the length
    // at which they meet, a shorter segment takes more memory.
    let boundary = |entry: &StateEntry| rows as u64 * entry.size() as u64 * 4 + ENTRY_BYTES;
    let boundaries =
        (2 * model.states().iter().map(boundary).sum::<u64>()).saturating_mul(all as u64);
    let shortest = (boundaries / each_step).isqrt().min(boundaries / SMALL_BOUNDARIES_BYTES);
    let length = fitting.max(shortest).min(all.min(most) as u64) as usize;
    Ok(all.div_ceil(all.div_ceil(length)))
}

/// The boundaries that states cross on their way into these segments.
fn entry(segments: Range<usize>) -> Ends {
    [segments.start, segments.end]
}

fn exit(segments: Range<usize>) -> Ends {
    [segments.end, segments.start]
}

impl<'a> Sweeps<'a> {
    pub fn begin(
        engine: &'a mut dyn Engine,
        batch: &Batch,
        pass: BatchPass,
        budget: u64,
    ) -> Result<Self> {
        let limits = (budget, pass.objectives.iter().any(|it| matches!(it.loss, Loss::Ctc { .. })));
        let segment_steps =
            segment_steps(engine, batch.model, batch.rows(), batch.all_steps(), limits)?;
        let segments = batch.size().1.div_ceil(segment_steps);
        engine.begin(pass, batch, &batch.during(0..segment_steps), segments)?;
        Ok(Self { engine, progress: Progress { segment_steps, segments, taped: None } })
    }

    /// Leaves the final state as the working one.
    pub fn forward(&mut self, batch: &Batch, backward_follows: bool, mut sink: Sink) -> Result<()> {
        let (all, mut fresh, mut latest) =
            (0..self.progress.segments, true, self.segment(batch, 0));
        if self.has(Region::Prologue) {
            self.engine.forward(Visit::once(Region::Prologue), &latest, Sink::Nowhere)?;
        }
        self.save(Flowing::State, entry(all.clone()))?;
        let mut visits = visits(batch.model, self.progress.segments, false).peekable();
        while let Some((segment, counted)) = visits.next() {
            let taped = backward_follows && visits.peek().is_none();
            let visit = Visit { region: Region::Steps, counted, fresh, taped };
            latest = self.segment(batch, segment);
            self.run(
                segment,
                &latest,
                visit,
                if counted { sink.reborrow() } else { Sink::Nowhere },
            )?;
            self.save(Flowing::State, exit(segment..segment + 1))?;
            fresh &= !counted;
        }
        self.load(Flowing::State, exit(all))?;
        if self.has(Region::Epilogue) {
            self.engine.forward(Visit::once(Region::Epilogue), &latest, sink)?;
        }
        Ok(())
    }

    /// A forward pass that a backward one follows, and its outputs in the caller's shapes.
    pub fn outputs(&mut self, batch: &Batch) -> Result<NamedArrays> {
        let (mut outputs, mut arranged) = (batch.zeros(batch.model.output_ports())?, Ports::new());
        batch.arrange_outputs("output", outputs.views_mut(), &mut arranged)?;
        self.forward(batch, true, Sink::Arrays(&mut arranged))?;
        drop(arranged);
        Ok(outputs)
    }

    /// A backward pass from gradients in the shapes of those outputs.
    pub fn backward_from<'b>(
        &mut self,
        batch: &Batch,
        gradients: impl ExactSizeIterator<Item = ArrayViewD<'b, f32>>,
        inputs: InputGradients,
    ) -> Result<()> {
        let mut arranged = Ports::new();
        batch.arrange_outputs("the output's gradient", gradients, &mut arranged)?;
        self.backward(batch, Seed::Arrays(&arranged), inputs)
    }

    /// Leaves the gradient of the initial state as the working one, and the final state too.
    pub fn backward(&mut self, batch: &Batch, seed: Seed, inputs: InputGradients) -> Result<()> {
        let (all, mut fresh) = (0..self.progress.segments, true);
        let mut latest = self.segment(batch, self.progress.taped.unwrap_or(0));
        if self.has(Region::Epilogue) {
            self.engine.backward(Visit::once(Region::Epilogue), &latest, seed, inputs)?;
        }
        self.save(Flowing::Gradient, exit(all.clone()))?;
        for (segment, counted) in visits(batch.model, self.progress.segments, true) {
            let visit = Visit { region: Region::Steps, counted, fresh, taped: true };
            latest = self.segment(batch, segment);
            if self.progress.taped != Some(segment) {
                self.run(segment, &latest, Visit { counted: false, ..visit }, Sink::Nowhere)?;
            }
            self.progress.taped = None;
            self.load(Flowing::Gradient, exit(segment..segment + 1))?;
            self.engine.backward(visit, &latest, seed, inputs)?;
            self.save(Flowing::Gradient, entry(segment..segment + 1))?;
            fresh &= !counted;
        }
        self.load(Flowing::Gradient, entry(all.clone()))?;
        if self.has(Region::Prologue) {
            self.engine.backward(Visit::once(Region::Prologue), &latest, seed, inputs)?;
        }
        self.load(Flowing::State, exit(all))
    }

    fn run(&mut self, segment: usize, batch: &Batch, visit: Visit, sink: Sink) -> Result<()> {
        self.progress.taped = visit.taped.then_some(segment);
        self.load(Flowing::State, entry(segment..segment + 1))?;
        self.engine.forward(visit, batch, sink)
    }

    fn has(&self, region: Region) -> bool {
        self.engine.program().is_some_and(|program| !program.is_idle(region))
    }

    /// A single segment needs no boundaries: the working state goes straight through.
    fn save(&mut self, what: Flowing, ends: Ends) -> Result<()> {
        if self.progress.segments > 1 { self.engine.save(what, ends) } else { Ok(()) }
    }

    fn load(&mut self, what: Flowing, ends: Ends) -> Result<()> {
        if self.progress.segments > 1 { self.engine.load(what, ends) } else { Ok(()) }
    }

    fn segment<'b>(&self, batch: &Batch<'b>, index: usize) -> Batch<'b> {
        let steps = self.progress.segment_steps;
        batch.during(index * steps..batch.size().1.min((index + 1) * steps))
    }
}

/// The segments in the order to visit them, each with whether its results are final. Going
/// `backward`, values flow through the layers last to first, and against each state's direction.
fn visits(
    model: &Model,
    segments: usize,
    backward: bool,
) -> impl Iterator<Item = (usize, bool)> + use<> {
    // Sweeps are numbered so that the even ones go the way of the forward cells.
    let wait = |ready: usize, entry: &StateEntry| {
        let waits = |index| model.flows_in_reverse(entry, index) != (ready % 2 == 1);
        ready + usize::from(segments > 1 && (0..entry.count).any(waits))
    };
    let entries = model.states().iter();
    let last_from = |first| {
        if backward {
            entries.clone().rfold(first, wait)
        } else {
            entries.clone().fold(first, wait)
        }
    };
    let first = usize::from(last_from(1) - 1 < last_from(0));
    let last = last_from(first);
    (first..=last).flat_map(move |sweep| {
        let down = (sweep % 2 == 1) != backward;
        (0..segments).map(move |at| (if down { segments - 1 - at } else { at }, sweep == last))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Direction, Merge};

    #[test]
    fn no_sweep_is_made_that_is_not_needed() {
        let both = Direction::Both(Merge::Sum);
        let cases: [(&[Direction], usize); 5] = [
            (&[Direction::Forward; 3], 1),
            (&[Direction::Reverse; 3], 1),
            (&[Direction::Reverse, Direction::Forward], 2),
            (&[both], 2),
            (&[both; 3], 4),
        ];
        for (directions, sweeps) in cases {
            let add = |model: crate::Builder, &direction| model.rnn(1).direction(direction);
            let model = directions.iter().fold(Model::builder(1), add).build(0).unwrap();
            assert_eq!(visits(&model, 5, false).count(), 5 * sweeps, "{directions:?}");
            assert_eq!(visits(&model, 1, true).collect::<Vec<_>>(), [(0, true)]);
        }
    }
}
