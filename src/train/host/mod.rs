//! The engine of the backends that compute in host memory.

mod boundaries;
mod head;
mod optimizer;
mod output;
mod stack;

use std::ops::Range;

use ndarray::{ArrayView3, ArrayViewMut3};

use super::engine::{Engine, Report, Snapshot, Start};
use super::memory;
use crate::model::{Batch, Pass, TargetView};
use crate::{Direction, Error, Loss, Model, Optimizer, Result, Selector, State, cpu, reference};
use boundaries::Boundaries;
use head::Head;
use output::{Activate, Block, Output};
use stack::{Reference, Stack};

/// Boundaries that take less than this in all are no reason for longer segments.
const SMALL_BOUNDARIES_BYTES: u64 = 1 << 20;

pub(super) struct Host {
    /// Read for its shapes only.
    model: Model,
    body: Box<dyn Stack>,
    /// The features that leave the body.
    body_width: usize,
    head: Option<Head>,
    activate: Box<Activate>,
    kept: Snapshot,
    skipped: bool,

    pass: Pass,
    states: Boundaries,
    state_gradients: Boundaries,
    /// Of the body's latest segment.
    output: Output,
    input_gradient: Block,
    gradients: Vec<f32>,
    /// Of `gradients`, over the segments.
    long_sum: cpu::LongSum,
    loss: f64,
}

impl Host {
    pub fn cpu(model: &Model, settings: cpu::Settings) -> Result<Self> {
        let activate = Box::new(cpu::activator(settings, model.outputs())?);
        Self::new(model, activate, |layers| {
            Ok(Box::new(cpu::Backprop::new(model, layers, settings)?))
        })
    }

    pub fn reference(model: &Model) -> Result<Self> {
        let activate = Box::new(reference::activate_slice);
        Self::new(model, activate, |layers| Ok(Box::new(Reference::new(model, layers)?)))
    }

    fn new(
        model: &Model,
        activate: Box<Activate>,
        stack: impl Fn(Range<usize>) -> Result<Box<dyn Stack>>,
    ) -> Result<Self> {
        let layers = model.layers().len();
        let body_end = model.selector().map_or(layers, |(index, _)| index);
        let body_width = model.widths()[body_end];
        let head_stack =
            (body_end + 1 < layers).then(|| stack(body_end + 1..layers)).transpose()?;
        let widths = [body_width, model.outputs()];
        let zeros = || memory::zeros(model.parameter_count());
        Ok(Self {
            model: model.clone(),
            // With no layers the reference only copies.
            body: match body_end {
                0 => Box::new(Reference::new(model, 0..0)?),
                _ => stack(0..body_end)?,
            },
            body_width,
            head: model.selector().map(|(_, selector)| Head::new(selector, head_stack, widths)),
            activate,
            kept: Snapshot {
                parameters: memory::flat_parameters(model)?,
                first_moment: zeros()?,
                second_moment: zeros()?,
                updates: 0,
                carried: None,
            },
            skipped: false,
            pass: Pass {
                rows: 1,
                steps: 1,
                segment_steps: 1,
                dropout: None,
                input_gradient: false,
            },
            states: Boundaries::default(),
            state_gradients: Boundaries::default(),
            output: Output::default(),
            input_gradient: Block::default(),
            gradients: zeros()?,
            long_sum: cpu::LongSum::default(),
            loss: 0.0,
        })
    }

    fn tape_bytes(&self, rows: usize, steps: usize) -> u64 {
        let own = (2 * self.body_width + self.model.inputs()) * size_of::<f32>();
        let own = (rows as u64 * steps as u64).saturating_mul(own as u64 + 1);
        own.saturating_add(self.body.tape_bytes(rows, steps))
    }

    /// The length of segment at which the tape and the boundaries together take the least memory.
    /// The one grows with the length and the other with its inverse, so that is where they meet.
    fn shortest_segment(&self, rows: usize, steps: usize) -> Result<usize> {
        let every_step =
            (2 * Boundaries::bytes_each(&self.model, rows)?).saturating_mul(steps as u64);
        let tape_step = self.tape_bytes(rows, 2) - self.tape_bytes(rows, 1);
        let balanced = (every_step / tape_step).isqrt();
        Ok(balanced.min(every_step / SMALL_BOUNDARIES_BYTES).min(steps as u64) as usize)
    }

    fn model_output(&mut self) -> &mut Output {
        self.head.as_mut().map_or(&mut self.output, |head| &mut head.output)
    }

    /// The top recurrent layer's index in a state and its direction, if `@final` reads it.
    fn read_by_final(&self) -> Option<(usize, Direction)> {
        self.head.as_ref().filter(|head| head.selector == Selector::Final)?;
        self.model.recurrent_layers().map(|layer| layer.direction()).enumerate().last()
    }

    fn repack(&mut self) {
        let head = self.head.as_mut().and_then(|head| head.stack.as_mut());
        head.into_iter().chain([&mut self.body]).for_each(|it| it.repack(&self.kept.parameters));
    }
}

impl Engine for Host {
    fn segment_steps(&self, rows: usize, steps: usize, budget: u64) -> Result<usize> {
        let what = "the tape of one step, in bytes,";
        Error::check_limit(what, budget, self.tape_bytes(rows, 1))?;
        let (mut fits, mut too_many, mut trial) = (1, steps + 1, steps);
        while fits + 1 < too_many {
            *(if self.tape_bytes(rows, trial) <= budget { &mut fits } else { &mut too_many }) =
                trial;
            trial = fits.midpoint(too_many);
        }
        Ok(fits.max(self.shortest_segment(rows, steps)?))
    }

    fn begin(&mut self, pass: Pass, start: Start) -> Result<()> {
        self.pass = pass;
        // The last pass's are freed first.
        (self.states, self.state_gradients) = Default::default();
        self.states = Boundaries::zeros(&self.model, pass.rows, pass.segments())?;
        self.state_gradients = Boundaries::zeros(&self.model, pass.rows, pass.segments())?;
        let first = match (start, &self.kept.carried) {
            (Start::Given(state), _) | (Start::Carried, Some(state)) => state,
            _ => &State::first(&self.model, pass.rows)?,
        };
        self.states.set(&self.model, self.states.first(), first);
        self.gradients.fill(0.0);
        self.long_sum.begin(pass.segments(), self.gradients.len())?;
        self.loss = 0.0;
        self.head.as_mut().map_or(Ok(()), |head| head.begin(pass.rows))
    }

    fn forward(&mut self, segment: usize, batch: Batch, taped: bool) -> Result<()> {
        let mut state = self.states.get(&self.model, [segment, segment + 1]);
        let output = self.output.prepare(batch, self.body_width)?;
        let first_step = self.pass.segment(segment).start;
        self.body.forward(batch, &mut state, self.pass.dropout, first_step, taped, output)?;
        self.states.set(&self.model, [segment + 1, segment], &state);
        if let Some(head) = self.head.as_mut().filter(|head| head.selector == Selector::Last) {
            head.select_last(batch, segment + 1 == self.pass.segments(), self.output.values.view());
        }
        Ok(())
    }

    fn forward_head(&mut self) -> Result<()> {
        let (top, state) = (self.read_by_final(), self.final_state()?);
        let Some(head) = &mut self.head else { return Ok(()) };
        if let Some((layer, direction)) = top {
            head.select_final(direction, state.layers[layer].hidden.view());
        }
        head.forward(self.pass.dropout)
    }

    fn read_output(&mut self, mut output: ArrayViewMut3<f32>) -> Result<()> {
        output.assign(&self.model_output().values.view());
        Ok(())
    }

    fn set_output_gradient(&mut self, gradient: ArrayView3<f32>) -> Result<()> {
        self.model_output().gradient.view_mut().assign(&gradient);
        Ok(())
    }

    fn apply_loss(
        &mut self,
        loss: Loss,
        targets: TargetView,
        scale: f32,
        counted: bool,
    ) -> Result<()> {
        let output = self.head.as_mut().map_or(&mut self.output, |head| &mut head.output);
        let value = output.apply_loss(&mut self.activate, loss, targets, scale);
        if counted {
            self.loss += value;
        }
        Ok(())
    }

    fn set_final_gradient(&mut self, gradient: &State) -> Result<()> {
        self.state_gradients.set(&self.model, self.states.last(), gradient);
        Ok(())
    }

    fn backward_head(&mut self) -> Result<()> {
        let (top, state) = (self.read_by_final(), self.final_state()?);
        let Some(head) = &mut self.head else { return Ok(()) };
        head.backward(&mut self.gradients)?;
        let Some((layer, direction)) = top else { return Ok(()) };
        let mut gradient = self.state_gradients.get(&self.model, self.states.last());
        let sums = gradient.layers[layer].hidden.view_mut();
        head.add_final_gradient(direction, state.layers[layer].hidden.view(), sums);
        self.set_final_gradient(&gradient)
    }

    fn backward(&mut self, segment: usize, batch: Batch, counted: bool) -> Result<()> {
        if let Some(head) = &self.head {
            head.spread(
                batch,
                segment + 1 == self.pass.segments(),
                self.output.gradient.view_mut(),
            );
        }
        let (rows, steps) = batch.size();
        let input_gradient = (counted && self.pass.input_gradient)
            .then(|| self.input_gradient.reshape([rows, steps, self.model.inputs()]))
            .transpose()?;
        let gradients = counted.then_some(&mut self.gradients[..]);
        let mut state = self.state_gradients.get(&self.model, [segment + 1, segment]);
        let output_gradient = self.output.gradient.view();
        self.body.backward(batch, output_gradient, &mut state, gradients, input_gradient)?;
        self.state_gradients.set(&self.model, [segment, segment + 1], &state);
        if counted {
            self.long_sum.added_to(&mut self.gradients);
        }
        Ok(())
    }

    fn read_input_gradient(&mut self, mut gradient: ArrayViewMut3<f32>) -> Result<()> {
        gradient.assign(&self.input_gradient.view());
        Ok(())
    }

    fn final_state(&mut self) -> Result<State> {
        Ok(self.states.get(&self.model, self.states.last()))
    }

    fn first_gradient(&mut self) -> Result<State> {
        Ok(self.state_gradients.get(&self.model, self.states.first()))
    }

    fn gradients(&mut self) -> Result<Vec<f32>> {
        memory::copy(&self.gradients)
    }

    fn update(&mut self, optimizer: Optimizer, clip: Option<f32>) -> Result<()> {
        let norm = optimizer::norm(&self.gradients);
        if !(norm.is_finite() && (self.loss as f32).is_finite()) {
            self.skipped = true;
            return Ok(());
        }
        let scale = clip.map_or(1.0, |clip| (clip / (norm + 1e-6)).min(1.0));
        optimizer::update(optimizer, &self.gradients, scale, &mut self.kept);
        self.kept.carried = Some(self.final_state()?);
        self.repack();
        Ok(())
    }

    fn report(&mut self) -> Result<Report> {
        Ok(Report { loss: self.loss as f32, skipped: std::mem::take(&mut self.skipped) })
    }

    fn parameters(&mut self) -> Result<Vec<f32>> {
        memory::copy(&self.kept.parameters)
    }

    fn set_parameters(&mut self, parameters: &[f32]) -> Result<()> {
        self.kept.parameters.copy_from_slice(parameters);
        self.repack();
        Ok(())
    }

    fn forget_carried(&mut self) {
        self.kept.carried = None;
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        Ok(Snapshot {
            parameters: self.parameters()?,
            first_moment: memory::copy(&self.kept.first_moment)?,
            second_moment: memory::copy(&self.kept.second_moment)?,
            updates: self.kept.updates,
            carried: self.kept.carried.clone(),
        })
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.kept.first_moment.copy_from_slice(&snapshot.first_moment);
        self.kept.second_moment.copy_from_slice(&snapshot.second_moment);
        (self.kept.updates, self.kept.carried) = (snapshot.updates, snapshot.carried.clone());
        self.set_parameters(&snapshot.parameters)
    }
}
