//! The order in which the segments of a pass are run.
//!
//! A sweep visits every segment, up or down in time. It settles the boundaries of the cells that
//! run its way, provided that the layers they read are settled by then. So one-direction stacks
//! take one sweep, and `L` bidirectional layers take `L + 1`; gradients likewise, from the top.

use std::ops::Range;

use super::engine::{Engine, Start};
use crate::model::{Batch, Dropout, Pass};
use crate::{Error, Model, Recurrent, Result, State, limits};

/// A pass that has begun.
pub(super) struct Sweeps<'a> {
    pub engine: &'a mut dyn Engine,
    model: &'a Model,
    batch: Batch<'a>,
    pass: Pass,
    /// The segment that the engine holds a tape of.
    taped: Option<usize>,
}

/// What a pass needs beside its model and batch.
pub(super) struct Request<'a> {
    pub start: Start<'a>,
    pub budget: u64,
    pub dropout: Option<Dropout>,
    pub input_gradient: bool,
}

/// The steps in each segment but the last: as few segments as fit, of even length.
pub(super) fn segment_steps(
    engine: &dyn Engine,
    model: &Model,
    (rows, steps): (usize, usize),
    budget: u64,
) -> Result<usize> {
    if rows == 0 || steps == 0 {
        let size = format!("{rows} rows of {steps} steps");
        return Err(Error::Invalid(format!("training needs a row and a step, and got {size}")));
    }
    State::check_size(model, rows)?;
    limits::check("the number of steps", limits::STEPS, steps)?;
    Ok(steps.div_ceil(steps.div_ceil(engine.segment_steps(rows, steps, budget)?)))
}

impl<'a> Sweeps<'a> {
    pub fn begin(
        engine: &'a mut dyn Engine,
        model: &'a Model,
        batch: Batch<'a>,
        Request { start, budget, dropout, input_gradient }: Request,
    ) -> Result<Self> {
        let (rows, steps) = batch.size();
        let segment_steps = segment_steps(engine, model, (rows, steps), budget)?;
        let pass = Pass { rows, steps, segment_steps, dropout, input_gradient };
        engine.begin(pass, start)?;
        Ok(Self { engine, model, batch, pass, taped: None })
    }

    /// Calls `on_output` whenever the engine holds a finished part of the output, with its steps.
    pub fn forward(
        &mut self,
        backward_follows: bool,
        mut on_output: impl FnMut(&mut dyn Engine, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let has_head = self.model.selector().is_some();
        let layers: Vec<_> = self.model.recurrent_layers().collect();
        let mut visits = visits(&layers, self.pass.segments(), false).peekable();
        while let Some((segment, settled)) = visits.next() {
            self.run(segment, backward_follows && visits.peek().is_none())?;
            if settled && !has_head {
                on_output(self.engine, self.pass.segment(segment))?;
            }
        }
        if has_head {
            self.engine.forward_head()?;
            on_output(self.engine, 0..1)?;
        }
        Ok(())
    }

    /// Calls `seed` to set the gradient of some steps of the output; its flag is set once for each
    /// step. Calls `on_input` whenever the engine holds a part of the input's gradient.
    pub fn backward(
        &mut self,
        mut seed: impl FnMut(&mut dyn Engine, Range<usize>, bool) -> Result<()>,
        mut on_input: impl FnMut(&mut dyn Engine, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let has_head = self.model.selector().is_some();
        if has_head {
            seed(self.engine, 0..1, true)?;
            self.engine.backward_head()?;
        }
        let mut layers: Vec<_> = self.model.recurrent_layers().collect();
        layers.reverse();
        for (segment, settled) in visits(&layers, self.pass.segments(), true) {
            if self.taped != Some(segment) {
                self.run(segment, true)?;
            }
            let steps = self.pass.segment(segment);
            if !has_head {
                seed(self.engine, steps.clone(), settled)?;
            }
            self.taped = None;
            self.engine.backward(segment, self.part(segment), settled)?;
            if settled {
                on_input(self.engine, steps)?;
            }
        }
        Ok(())
    }

    fn run(&mut self, segment: usize, taped: bool) -> Result<()> {
        self.taped = taped.then_some(segment);
        self.engine.forward(segment, self.part(segment), taped)
    }

    fn part(&self, segment: usize) -> Batch<'a> {
        self.batch.slice(0..self.pass.rows, self.pass.segment(segment))
    }
}

/// The segments in the order to visit them, each with whether its results are final. Values flow
/// through `layers` in the order given, and with `against_time` against each cell's direction.
fn visits(
    layers: &[&Recurrent],
    segments: usize,
    against_time: bool,
) -> impl Iterator<Item = (usize, bool)> + use<> {
    // Sweeps are numbered so that the even ones go the way of the forward cells.
    let last_from = |first: usize| {
        layers.iter().fold(first, |ready, layer| {
            let waits = |cell| layer.is_reverse(cell) != (ready % 2 == 1);
            ready + usize::from(segments > 1 && (0..layer.cells().len()).any(waits))
        })
    };
    let first = usize::from(last_from(1) - 1 < last_from(0));
    let last = last_from(first);
    (first..=last).flat_map(move |sweep| {
        let down = (sweep % 2 == 1) != against_time;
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
            let layers: Vec<_> = model.recurrent_layers().collect();
            assert_eq!(visits(&layers, 5, false).count(), 5 * sweeps, "{directions:?}");
            assert_eq!(visits(&layers, 1, true).collect::<Vec<_>>(), [(0, true)]);
        }
    }
}
