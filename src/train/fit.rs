//! A training loop over arrays.

use std::fmt;

use ndarray::ArrayView3;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::trainer::require_loss;
use super::{Targets, Trainer};
use crate::model::{Batch, InputValues, Objective, Portion, StepFlags, TargetView, step};
use crate::{Error, Input, Port, Result};

type Callback<'a> = dyn FnMut(&mut Trainer, &History) -> Result<()> + 'a;

/// How [`Trainer::fit`] goes through its data.
#[must_use]
pub struct Fit<'a> {
    length: Length,
    batch: usize,
    seed: Option<u64>,
    first_update: usize,
    validation: Option<(Input<'a>, Targets<'a>)>,
    interval: Option<usize>,
    patience: Option<usize>,
    schedule: Option<Box<dyn Fn(f32) -> f32 + 'a>>,
    progress: Option<Box<Callback<'a>>>,
}

#[derive(Clone, Copy, Debug)]
enum Length {
    Epochs(usize),
    Updates(usize),
}

/// The losses of a [`Trainer::fit`] so far. Updates count from 1.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct History {
    /// Each update, and the loss of its batch before it.
    pub training: Vec<(usize, f32)>,
    /// The updates after which the model was validated, and its loss then.
    pub validation: Vec<(usize, f32)>,
    /// The latest update.
    pub done: usize,
    /// The last update, unless it stops early.
    pub planned: usize,
}

impl History {
    /// The first of the lowest entries of [`validation`](Self::validation).
    pub fn best(&self) -> Option<(usize, f32)> {
        self.validation.iter().copied().min_by(|a, b| a.1.total_cmp(&b.1))
    }
}

impl<'a> Fit<'a> {
    /// This many passes over the data, in batches of 32.
    pub fn epochs(count: usize) -> Self {
        Self::new(Length::Epochs(count))
    }

    /// This many batches of 32, however many passes over the data they make.
    pub fn updates(count: usize) -> Self {
        Self::new(Length::Updates(count))
    }

    fn new(length: Length) -> Self {
        let (validation, interval, patience, schedule, progress) = Default::default();
        let (batch, seed, first_update) = (32, None, 0);
        Self {
            length,
            batch,
            seed,
            first_update,
            validation,
            interval,
            patience,
            schedule,
            progress,
        }
    }

    /// The rows in a batch, or its steps if the trainer carries its state.
    pub fn batch(self, size: usize) -> Self {
        Self { batch: size, ..self }
    }

    /// For the order of the rows. A trainer that carries its state shuffles none, and refuses it.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Takes the loss on this data after each epoch, and after the last update.
    pub fn validation(self, input: impl Into<Input<'a>>, targets: impl Into<Targets<'a>>) -> Self {
        Self { validation: Some((input.into(), targets.into())), ..self }
    }

    /// Validates each time that this many updates have passed, and not after each epoch.
    pub fn validate_every(self, updates: usize) -> Self {
        Self { interval: Some(updates), ..self }
    }

    /// Stops once this many validations in a row have not beaten the best. However it ends, the
    /// trainer is left with the weights of that best one.
    pub fn patience(self, validations: usize) -> Self {
        Self { patience: Some(validations), ..self }
    }

    /// Sets the learning rate before each update, from the share of the planned ones that is done.
    pub fn schedule(self, rate: impl Fn(f32) -> f32 + 'a) -> Self {
        Self { schedule: Some(Box::new(rate)), ..self }
    }

    /// Is called after each update and any validation, and may save a checkpoint. Its error ends
    /// the fit.
    pub fn progress(self, call: impl FnMut(&mut Trainer, &History) -> Result<()> + 'a) -> Self {
        Self { progress: Some(Box::new(call)), ..self }
    }

    /// Leaves out the updates up to this one, for a trainer that resumes from a checkpoint of it.
    pub fn resuming_after(self, update: usize) -> Self {
        Self { first_update: update, ..self }
    }

    fn check(&self, carries: bool) -> Result<()> {
        let reason = match (self.interval, self.patience) {
            (Some(0), _) | (_, Some(0)) => "`validate_every` and `patience` must be at least 1",
            (Some(_), _) | (_, Some(_)) if self.validation.is_none() => {
                "`validate_every` and `patience` need data for `validation`"
            }
            _ if self.batch == 0 => "the size of a batch must be at least 1",
            _ if carries && self.seed.is_some() => {
                "a carried state takes all rows at once, so a `seed` for their order would do nothing"
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(reason.into()))
    }
}

/// Data that has passed its checks as a whole.
struct DataSet<'a> {
    input: Input<'a>,
    targets: &'a Targets<'a>,
    flags: StepFlags,
    /// That of each output's loss, over all of it.
    scales: Vec<f32>,
}

impl<'a> DataSet<'a> {
    fn new(trainer: &Trainer, input: Input<'a>, targets: &'a Targets<'a>) -> Result<Self> {
        if input.given_state().is_some() {
            return Err(Error::Unsupported("the data of a fit takes no initial state".into()));
        }
        let mut flags = StepFlags::default();
        let batch = input.check(&trainer.scored, &mut flags)?;
        let objectives = trainer.objectives(targets, batch)?;
        require_loss(&objectives)?;
        check_finite(batch, &objectives)?;
        Ok(Self { input, targets, flags, scales: objectives.iter().map(|it| it.scale).collect() })
    }

    /// Shows `visit` a checked portion, with no objectives if nothing in it has a loss.
    fn with_portion<T>(
        &self,
        trainer: &mut Trainer,
        portion: &Portion,
        visit: impl FnOnce(&mut Trainer, &Batch, Option<&mut [Objective]>) -> Result<T>,
    ) -> Result<T> {
        let model = trainer.scored.clone();
        let whole = Batch::new(&model, &self.input, &self.flags);
        portion.of((self.input, self.targets, whole), |input, targets| {
            let mut flags = StepFlags::default();
            let batch = input.check(&model, &mut flags)?;
            let mut objectives = trainer.objectives(&targets, batch)?;
            let counts = objectives.iter().any(|objective| objective.scale > 0.0);
            visit(trainer, &batch, counts.then_some(&mut objectives))
        })
    }

    /// The loss over all of it, as if it were one batch.
    fn loss(&self, trainer: &mut Trainer, batch: usize) -> Result<f32> {
        let rows = Vec::from_iter(0..self.input.size().0);
        let shares = rows.chunks(batch).map(|rows| {
            self.with_portion(trainer, &Portion::Rows(rows), |trainer, batch, objectives| {
                let Some(objectives) = objectives else { return Ok(0.0) };
                objectives.iter_mut().zip(&self.scales).for_each(|(it, &scale)| it.scale = scale);
                trainer.score(batch, objectives)
            })
        });
        Ok(shares.map(|share| share.map(f64::from)).sum::<Result<f64>>()? as f32)
    }
}

impl Trainer {
    /// Trains on a data set that has all of its rows in one input, in batches that are shuffled
    /// anew for each epoch. A trainer that [carries its state](super::Settings::carry_state) takes
    /// all rows at once instead, a window of steps after the other, and starts each epoch afresh.
    ///
    /// All data is checked before the first update. A batch in which nothing has a loss counts as
    /// an update, and changes only a carried state.
    ///
    /// ```
    /// use wgpu_rnn::ndarray::{Array3, Axis};
    /// use wgpu_rnn::train::{Fit, Settings, Trainer};
    /// use wgpu_rnn::{Activation, Backend, Loss, Model, Optimizer};
    ///
    /// let x = Array3::from_shape_fn((64, 5, 1), |(row, step, _)| (row as f32 * step as f32).sin());
    /// let sums = x.sum_axis(Axis(1));
    /// let model = Model::builder(1).gru(8).last().dense(1, Activation::Linear).build(0)?;
    /// let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adam(0.03));
    /// let mut trainer = Trainer::new(&model, settings, Backend::Cpu)?;
    /// let history = trainer.fit(x.view(), sums.view(), Fit::epochs(40).batch(16))?;
    /// assert!(history.training[159].1 < 0.1 * history.training[0].1);
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    pub fn fit<'a, 'b>(
        &mut self,
        input: impl Into<Input<'a>>,
        targets: impl Into<Targets<'b>>,
        mut fit: Fit,
    ) -> Result<History> {
        let carries = self.progress.settings.carry_state;
        fit.check(carries)?;
        let (targets, held_out) = (targets.into(), fit.validation.take());
        let data = DataSet::new(self, input.into(), &targets)?;
        let validation =
            held_out.as_ref().map(|(input, targets)| DataSet::new(self, *input, targets));
        let validation = validation.transpose()?;

        let (rows, steps) = data.input.size();
        let batches = (if carries { steps } else { rows }).div_ceil(fit.batch);
        let planned = match fit.length {
            Length::Epochs(count) => count.saturating_mul(batches),
            Length::Updates(count) => count,
        };
        if fit.first_update > planned {
            let reason =
                format!("a fit of {planned} updates has none numbered {}", fit.first_update);
            return Err(Error::Invalid(reason));
        }
        let mut history = History { done: fit.first_update, planned, ..History::default() };
        let (mut order, mut best, mut lowest) = (Vec::new(), None, f32::INFINITY);
        let mut run = || {
            for done in fit.first_update..planned {
                let (epoch, start, update) = (done / batches, done % batches * fit.batch, done + 1);
                if start == 0 {
                    self.reset_state()?;
                }
                if start == 0 || order.is_empty() {
                    order = shuffled(rows, fit.seed.unwrap_or(0), epoch);
                }
                let end = start.saturating_add(fit.batch);
                let portion = match carries {
                    true => Portion::Steps(start..steps.min(end)),
                    false => Portion::Rows(&order[start..rows.min(end)]),
                };
                if let Some(schedule) = &fit.schedule {
                    self.set_learning_rate(schedule(done as f32 / planned as f32))?;
                }
                let loss = data.with_portion(self, &portion, |trainer, batch, objectives| {
                    let Some(objectives) = objectives else {
                        return trainer.pass_over(batch).map(|()| None);
                    };
                    trainer.descend(batch, objectives).and_then(|()| trainer.loss().map(Some))
                })?;
                history.done = update;
                history.training.extend(loss.map(|loss| (update, loss)));

                let is_due = update == planned || update % fit.interval.unwrap_or(batches) == 0;
                if let Some(validation) = validation.as_ref().filter(|_| is_due) {
                    let loss = validation.loss(self, if carries { rows } else { fit.batch })?;
                    history.validation.push((update, loss));
                    if fit.patience.is_some() && loss < lowest {
                        lowest = loss;
                        best = Some((history.validation.len(), self.parameters()?));
                    }
                }
                fit.progress.as_mut().map_or(Ok(()), |call| call(self, &history))?;
                let waited = best.as_ref().map(|(count, _)| history.validation.len() - count);
                if waited.is_some() && waited == fit.patience {
                    break;
                }
            }
            Ok(())
        };
        let outcome: Result<()> = run();
        let restored = best.map_or(Ok(()), |(_, parameters)| self.set_parameters(&parameters));
        outcome.and(restored).map(|()| history)
    }
}

/// A step would only say that its loss is not finite, and after other updates.
fn check_finite(batch: Batch, objectives: &[Objective]) -> Result<()> {
    let check = |what: &str, port: &Port, values: ArrayView3<f32>, counts: &dyn Fn(_) -> bool| {
        let flags = batch.flags(batch.model.timeline_of(port)).filter(|_| !port.reads_padding);
        let is_valid = |at| flags.is_none_or(|flags| flags[at] & step::VALID != 0);
        let mut faults = values.indexed_iter().filter(|(_, value)| !value.is_finite());
        match faults.find(|&((row, step, _), _)| is_valid((row, step)) && counts((row, step))) {
            Some(((row, step, _), value)) => Err(Error::Invalid(format!(
                "the {what} {:?} has {value} at row {row}, step {step}",
                port.name
            ))),
            None => Ok(()),
        }
    };
    for (input, port) in batch.model.input_ports().iter().enumerate() {
        if let InputValues::Features(values) = batch.values(input) {
            check("input", port, values, &|_| true)?;
        }
    }
    for (objective, port) in objectives.iter().zip(batch.model.output_ports()) {
        if let TargetView::Values(values) = objective.targets {
            check("target of", port, values, &|at| objective.weight(at) > 0.0)?;
        }
    }
    Ok(())
}

/// It depends on nothing that a checkpoint lacks.
fn shuffled(rows: usize, seed: u64, epoch: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..rows);
    order.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(super::settings::mix(seed, epoch as u64)));
    order
}

impl fmt::Debug for Fit<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Fit");
        fields.field("length", &self.length).field("batch", &self.batch).finish_non_exhaustive()
    }
}
