//! Whole training steps: forward, loss, backward and update.

use std::fmt;
use std::path::Path;

use ndarray::{ArrayViewD, ArrayViewMutD};

use super::checkpoint::{self, Checkpoint, Progress};
use super::engine::{BatchPass, Engine, List, Start};
use super::sweeps::Sweeps;
use super::{Settings, Targets};
use crate::lower::{Seed, Sink};
use crate::model::{Batch, Objective, StepFlags};
use crate::{Backend, Error, Input, Model, Optimizer, Options, Result};

/// Trains a model. The weights, the optimiser's state and any carried state stay on the backend.
///
/// The cross-entropies and CTC read the model's output as logits, or, if it ends in a softmax,
/// log-softmax or sigmoid, the sums before that. The same settings, data and backend give the
/// same bits on one machine.
///
/// ```
/// use wgpu_rnn::ndarray::array;
/// use wgpu_rnn::train::{Settings, Trainer};
/// use wgpu_rnn::{Activation, Backend, Input, Loss, Model, Optimizer, Runner};
///
/// let model = Model::token_builder(3, 4).gru(8).dense(3, Activation::Softmax).build(0)?;
/// let settings = Settings::new(Loss::CrossEntropy, Optimizer::adam(0.05));
/// let mut trainer = Trainer::new(&model, settings, Backend::Auto)?;
///
/// let (tokens, next) = (array![[0, 1, 2, 1]], array![[1u32, 2, 1, 0]]);
/// for _ in 0..60 {
///     trainer.step(Input::tokens(tokens.view()), next.view())?;
/// }
/// let runner = Runner::new(&trainer.model()?, Backend::Auto)?;
/// assert!(runner.run(Input::tokens(tokens.view()))?[[0, 3, 0]] > 0.9);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
pub struct Trainer {
    /// As it was given; the engine has the current weights.
    model: Model,
    /// What the engine runs: the same with the outputs that the losses read, and with any learned
    /// initial states before its other parameters.
    pub(super) scored: Model,
    engine: Box<dyn Engine>,
    backend: Backend,
    pub(super) progress: Progress,
    /// Whether the engine's latest pass is a step whose loss has not been read.
    unread: bool,
    loss: Option<f32>,
    /// Whether a step was skipped and the caller has not been told.
    skipped: bool,
    flags: StepFlags,
}

impl Trainer {
    /// Prepares the model on a [`Backend`], or as [`Options`] say.
    pub fn new(model: &Model, mut settings: Settings, options: impl Into<Options>) -> Result<Self> {
        settings.validate()?;
        settings.losses.check(model)?;
        let mut losses = settings.losses.each().iter().enumerate();
        let scored = model.for_trainer(losses.len() > 0)?;
        let scored =
            losses.try_fold(scored, |model, (output, loss)| model.for_loss(output, loss.0))?;
        let refuse = |reason: &str| Err(Error::Invalid(reason.into()));
        if settings.remove_idle_dropout(model) {
            return refuse(
                "the dropout rate would do nothing, since every layer with weights reads an input; \
                 `Builder::dropout` puts dropout anywhere",
            );
        }
        if model.is_frozen() {
            return refuse(
                "every parameter that an output depends on is frozen; `Model::with_rate_factor` thaws some",
            );
        }
        if settings.carry_state {
            model.check_streamable()?;
            if scored.parameter_count() > model.parameter_count() {
                return refuse("a trainer that carries its state cannot learn an initial one");
            }
        }
        let (engine, backend) = super::open(&scored, &options.into(), settings.purpose())?;
        Ok(Self {
            model: model.clone(),
            scored,
            engine,
            backend,
            progress: Progress { settings, steps: 0, carried_rows: None },
            unread: false,
            loss: None,
            skipped: false,
            flags: StepFlags::default(),
        })
    }

    /// Goes on from a checkpoint that [`save`](Self::save) wrote, on any backend.
    pub fn resume(path: impl AsRef<Path>, options: impl Into<Options>) -> Result<Self> {
        let Checkpoint { model, mut progress, moments, carryover } =
            Checkpoint::read(path.as_ref())?;
        // Version 1 allowed such a rate.
        progress.settings.remove_idle_dropout(&model);
        let mut trainer = Self::new(&model, progress.settings, options)?;
        for (list, values) in [List::FirstMoment, List::SecondMoment].into_iter().zip(moments) {
            trainer.engine.write(list, &values)?;
        }
        trainer.engine.restore(&carryover)?;
        Ok(Self { progress, ..trainer })
    }

    /// Writes the model, the settings, the optimiser's state and any carried state. The file at
    /// `path` is replaced at once or not at all, and [`Model::load`] opens it too.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let (mut model, first) = (self.model.clone(), self.learned_states());
        model.set_learned_states(&self.engine.list(List::Parameters, first)?)?;
        checkpoint::save(path.as_ref(), (&model, first), self.progress, &mut *self.engine)
    }

    /// The model with the weights as they are now.
    pub fn model(&mut self) -> Result<Model> {
        let (all, mut model) = (self.parameters()?, self.model.clone());
        let (states, parameters) = all.split_at(self.learned_states());
        model.set_flat_parameters(parameters)?;
        model.set_learned_states(states)?;
        Ok(model)
    }

    /// The number of values in the initial states that are learned.
    fn learned_states(&self) -> usize {
        self.scored.parameter_count() - self.model.parameter_count()
    }

    pub(super) fn parameters(&mut self) -> Result<Vec<f32>> {
        self.engine.list(List::Parameters, self.scored.parameter_count())
    }

    pub(super) fn set_parameters(&mut self, parameters: &[f32]) -> Result<()> {
        self.engine.write(List::Parameters, parameters)
    }

    /// The backend in use; never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The steps so far, those before a checkpoint and those that were skipped included.
    pub fn steps(&self) -> u64 {
        self.progress.steps
    }

    /// Sets the learning rate of the steps to come.
    pub fn set_learning_rate(&mut self, rate: f32) -> Result<()> {
        let mut settings = self.progress.settings;
        let (Optimizer::Sgd { learning_rate, .. } | Optimizer::Adam { learning_rate, .. }) =
            &mut settings.optimizer;
        *learning_rate = rate;
        settings.validate()?;
        self.progress.settings = settings;
        Ok(())
    }

    /// Takes one step, and gives the loss before its update.
    ///
    /// If the loss or a gradient is not finite, the error is [`Error::NotFinite`], and the
    /// weights, the optimiser's state and the carried state are as they were.
    pub fn step<'a, 'b>(
        &mut self,
        input: impl Into<Input<'a>>,
        targets: impl Into<Targets<'b>>,
    ) -> Result<f32> {
        self.submit(input, targets)?;
        self.loss()
    }

    /// [`step`](Self::step) with nothing read back, so that a GPU need not wait for the host.
    pub fn submit<'a, 'b>(
        &mut self,
        input: impl Into<Input<'a>>,
        targets: impl Into<Targets<'b>>,
    ) -> Result<()> {
        let targets = targets.into();
        self.checked(input.into(), |this, batch| {
            let objectives = this.objectives(&targets, *batch)?;
            require_loss(&objectives).and_then(|()| this.descend(batch, &objectives))
        })
    }

    /// [`step`](Self::step) with the caller's own loss, for [such settings](Settings::for_own_loss).
    /// `loss` is shown the model's output and an array of zeros in its shape. It writes the loss's
    /// gradient there, and gives the loss. Gradients at masked steps are ignored.
    ///
    /// ```
    /// use wgpu_rnn::ndarray::Array3;
    /// use wgpu_rnn::train::{Settings, Trainer};
    /// use wgpu_rnn::{Backend, Model, Optimizer};
    ///
    /// let (model, x) = (Model::builder(3).gru(8).build(0)?, Array3::ones((2, 5, 3)));
    /// let settings = Settings::for_own_loss(Optimizer::adam(0.01)).clip_norm(1.0);
    /// let mut trainer = Trainer::new(&model, settings, Backend::Auto)?;
    /// let mut step = || {
    ///     trainer.step_with(x.view(), |y, mut dy| {
    ///         dy.assign(&y.sinh());
    ///         y.cosh().sum()
    ///     })
    /// };
    /// assert!(step()? > step()?);
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    pub fn step_with<'a>(
        &mut self,
        input: impl Into<Input<'a>>,
        loss: impl FnOnce(ArrayViewD<f32>, ArrayViewMutD<f32>) -> f32,
    ) -> Result<f32> {
        self.model.check_output_count(1)?;
        self.step_with_all(input, |outputs, gradients| {
            loss(outputs[0].view(), gradients[0].view_mut())
        })
    }

    /// [`step_with`](Self::step_with) for any number of outputs, which come in the model's order.
    pub fn step_with_all<'a>(
        &mut self,
        input: impl Into<Input<'a>>,
        loss: impl FnOnce(&[ArrayViewD<f32>], &mut [ArrayViewMutD<f32>]) -> f32,
    ) -> Result<f32> {
        if !self.progress.settings.losses.each().is_empty() {
            let reason = "the trainer has a loss already; make it with `Settings::for_own_loss`";
            return Err(Error::Invalid(reason.into()));
        }
        self.checked(input.into(), |this, batch| {
            this.update(batch, &[], |sweeps| {
                let outputs = sweeps.outputs(batch)?;
                let outputs = Vec::from_iter(outputs.0.iter().map(|(_, array)| array.view()));
                let mut gradients = batch.zeros(batch.model.output_ports())?;
                sweeps
                    .engine
                    .set_loss(loss(&outputs, &mut Vec::from_iter(gradients.views_mut())))?;
                sweeps.backward_from(batch, gradients.0.iter().map(|it| it.1.view()), &mut [])
            })
        })?;
        self.loss()
    }

    /// Shows `then` the input as a checked batch.
    fn checked<T>(
        &mut self,
        input: Input,
        then: impl FnOnce(&mut Self, &Batch) -> Result<T>,
    ) -> Result<T> {
        if input.given_state().is_some() && self.learned_states() > 0 {
            let reason = "the model learns its initial state, so a trainer can be given none";
            return Err(Error::Invalid(reason.into()));
        }
        let (model, mut flags) = (self.scored.clone(), std::mem::take(&mut self.flags));
        let result = input.check(&model, &mut flags).and_then(|batch| then(self, &batch));
        self.flags = flags;
        result
    }

    pub(super) fn objectives<'a>(
        &self,
        targets: &Targets<'a>,
        batch: Batch,
    ) -> Result<Vec<Objective<'a>>> {
        Objective::all(self.progress.settings.losses.built_in()?, targets, batch)
    }

    /// A step on the built-in losses.
    pub(super) fn descend(&mut self, batch: &Batch, objectives: &[Objective]) -> Result<()> {
        self.update(batch, objectives, |sweeps| {
            sweeps.forward(batch, true, Sink::Nowhere)?;
            sweeps.backward(batch, Seed::Loss(objectives), &mut [])
        })
    }

    /// Counts a batch that has no loss as a step, and takes any carried state through it.
    pub(super) fn pass_over(&mut self, batch: &Batch) -> Result<()> {
        if self.progress.settings.carry_state {
            self.run_passes(batch, &[], |sweeps| sweeps.forward(batch, false, Sink::Nowhere))?;
            self.engine.carry()?;
        }
        self.count_step(batch);
        Ok(())
    }

    /// A step along the gradients that `passes` leave.
    fn update(
        &mut self,
        batch: &Batch,
        objectives: &[Objective],
        passes: impl FnOnce(&mut Sweeps) -> Result<()>,
    ) -> Result<()> {
        self.run_passes(batch, objectives, passes)?;
        let Settings { optimizer, clip_norm, carry_state, .. } = self.progress.settings;
        self.engine.update(optimizer, clip_norm, carry_state)?;
        self.unread = true;
        self.count_step(batch);
        Ok(())
    }

    fn count_step(&mut self, batch: &Batch) {
        self.progress.steps = self.progress.steps.wrapping_add(1);
        self.progress.carried_rows = self.progress.settings.carry_state.then_some(batch.rows());
    }

    /// Runs them from any carried state, with the dropout of the next step.
    fn run_passes(
        &mut self,
        batch: &Batch,
        objectives: &[Objective],
        passes: impl FnOnce(&mut Sweeps) -> Result<()>,
    ) -> Result<()> {
        let (Progress { settings, steps, carried_rows }, rows) = (self.progress, batch.rows());
        let what = "the rows of the input, since a state is carried";
        Error::check_shape(what, &[carried_rows.unwrap_or(rows)], &[rows])?;
        if settings.carry_state {
            batch.check_strides()?;
        }
        let otherwise = if carried_rows.is_some() { Start::Carried } else { Start::Initial };
        let pass = BatchPass {
            start: batch.given_state().map_or(otherwise, Start::Given),
            dropout: Some(settings.dropout_at(steps)),
            objectives,
            optimizer: Some(settings.optimizer),
        };
        let mut sweeps = Sweeps::begin(&mut *self.engine, batch, pass, settings.memory_budget)?;
        (self.unread, self.loss) = (false, None);
        passes(&mut sweeps)
    }

    /// Waits for the latest step and gives its loss. The error is [`Error::NotFinite`] if any step
    /// was skipped since the last time that a loss was asked for; the others took effect.
    pub fn loss(&mut self) -> Result<f32> {
        self.read_report()?;
        if std::mem::take(&mut self.skipped) || self.loss.is_some_and(|loss| !loss.is_finite()) {
            return Err(Error::NotFinite);
        }
        self.loss.ok_or_else(|| Error::Invalid("there is no loss before a step is taken".into()))
    }

    /// The loss on a batch, with no dropout and no update. It starts from the model's initial state
    /// or the input's, and leaves a carried state alone.
    pub fn evaluate<'a, 'b>(
        &mut self,
        input: impl Into<Input<'a>>,
        targets: impl Into<Targets<'b>>,
    ) -> Result<f32> {
        let targets = targets.into();
        self.checked(input.into(), |this, batch| {
            let objectives = this.objectives(&targets, *batch)?;
            require_loss(&objectives).and_then(|()| this.score(batch, &objectives))
        })
    }

    pub(super) fn score(&mut self, batch: &Batch, objectives: &[Objective]) -> Result<f32> {
        self.read_report()?;
        let start = batch.given_state().map_or(Start::Initial, Start::Given);
        let pass = BatchPass { start, dropout: None, objectives, optimizer: None };
        let budget = self.progress.settings.memory_budget;
        let mut sweeps = Sweeps::begin(&mut *self.engine, batch, pass, budget)?;
        sweeps.forward(batch, false, Sink::Loss(objectives))?;
        Some(self.engine.report()?.loss).filter(|loss| loss.is_finite()).ok_or(Error::NotFinite)
    }

    /// Forgets the carried state, so that the next step starts afresh and may have another number
    /// of rows. [`Input::resets`] restarts single rows.
    pub fn reset_state(&mut self) -> Result<()> {
        self.engine.forget_carried();
        self.progress.carried_rows = None;
        Ok(())
    }

    fn read_report(&mut self) -> Result<()> {
        if self.unread {
            let report = self.engine.report()?;
            (self.unread, self.loss) = (false, Some(report.loss));
            self.skipped |= report.skipped;
        }
        Ok(())
    }
}

pub(super) fn require_loss(objectives: &[Objective]) -> Result<()> {
    match objectives.iter().any(|objective| objective.scale > 0.0) {
        true => Ok(()),
        false => Err(Error::Invalid(
            "the batch has no valid step with a target and a weight to take a loss from".into(),
        )),
    }
}

impl fmt::Debug for Trainer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Trainer");
        fields
            .field("backend", &self.backend)
            .field("progress", &self.progress)
            .finish_non_exhaustive()
    }
}
