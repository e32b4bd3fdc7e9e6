//! Whole training steps: forward, loss, backward and update.

use std::fmt;
use std::path::Path;

use super::checkpoint::{self, Checkpoint, Progress};
use super::engine::{BatchPass, Engine, List, Start};
use super::sweeps::Sweeps;
use super::{Settings, Targets};
use crate::lower::{Seed, Sink};
use crate::model::{Objective, StepFlags};
use crate::{Backend, Error, Input, Model, Optimizer, Options, Result};

/// Trains a model. The weights, the optimiser's state and any carried state stay on the backend.
///
/// Both cross-entropies read the model's output as logits, or, if it ends in a softmax,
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
    /// The same with the output that the loss reads.
    scored: Model,
    engine: Box<dyn Engine>,
    backend: Backend,
    progress: Progress,
    /// Whether the engine's latest pass is a step whose loss has not been read.
    unread: bool,
    loss: Option<f32>,
    /// Whether a step was skipped and the caller has not been told.
    skipped: bool,
    flags: StepFlags,
}

impl Trainer {
    /// Prepares the model on a [`Backend`], or as [`Options`] say.
    pub fn new(model: &Model, settings: Settings, options: impl Into<Options>) -> Result<Self> {
        settings.validate()?;
        if settings.carry_state {
            model.check_streamable()?;
        }
        let scored = model.with_masked_output()?;
        let (engine, backend) =
            super::open(&scored.for_loss(settings.loss)?, &options.into(), settings.drops())?;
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
        let Checkpoint { model, progress, moments, history } = Checkpoint::read(path.as_ref())?;
        let mut trainer = Self::new(&model, progress.settings, options)?;
        for (list, values) in [List::FirstMoment, List::SecondMoment].into_iter().zip(moments) {
            trainer.engine.write(list, &values)?;
        }
        trainer.engine.restore(&history)?;
        Ok(Self { progress, ..trainer })
    }

    /// Writes the model, the settings, the optimiser's state and any carried state. The file at
    /// `path` is replaced at once or not at all, and [`Model::load`] opens it too.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        checkpoint::save(path.as_ref(), &self.model, self.progress, &mut *self.engine)
    }

    /// The model with the weights as they are now.
    pub fn model(&mut self) -> Result<Model> {
        let parameters = self.engine.list(List::Parameters, self.model.parameter_count())?;
        let mut model = self.model.clone();
        model.set_flat_parameters(&parameters)?;
        Ok(model)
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
        let (input, Progress { settings, steps, carried_rows }) = (input.into(), self.progress);
        let batch = input.check(&self.scored, &mut self.flags)?;
        let objective = Objective::new(settings.loss, targets.into(), batch)?;
        let rows = batch.size().0;
        let what = "the rows of the input, since a state is carried";
        Error::check_shape(what, &[carried_rows.unwrap_or(rows)], &[rows])?;

        if settings.carry_state {
            batch.check_strides()?;
        }

        let otherwise = if carried_rows.is_some() { Start::Carried } else { Start::Initial };
        let pass = BatchPass {
            start: input.given_state().map_or(otherwise, Start::Given),
            dropout: settings.dropout_at(steps),
            loss_scale: objective.scale,
            optimizer: Some(settings.optimizer),
        };
        let mut sweeps = Sweeps::begin(&mut *self.engine, &batch, pass, settings.memory_budget)?;
        (self.unread, self.loss) = (false, None);
        sweeps.forward(&batch, true, Sink::Nowhere)?;
        sweeps.backward(&batch, Seed::Loss(&objective), &mut [])?;
        self.engine.update(settings.optimizer, settings.clip_norm, settings.carry_state)?;
        self.unread = true;
        self.progress.steps = steps.wrapping_add(1);
        self.progress.carried_rows = settings.carry_state.then_some(rows);
        Ok(())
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
        self.read_report()?;
        let (input, settings) = (input.into(), self.progress.settings);
        let batch = input.check(&self.scored, &mut self.flags)?;
        let objective = Objective::new(settings.loss, targets.into(), batch)?;
        let start = input.given_state().map_or(Start::Initial, Start::Given);
        let pass = BatchPass { start, dropout: None, loss_scale: objective.scale, optimizer: None };
        let mut sweeps = Sweeps::begin(&mut *self.engine, &batch, pass, settings.memory_budget)?;
        sweeps.forward(&batch, false, Sink::Loss(&objective))?;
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

impl fmt::Debug for Trainer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Trainer");
        fields
            .field("backend", &self.backend)
            .field("progress", &self.progress)
            .finish_non_exhaustive()
    }
}
