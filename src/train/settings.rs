//! What a trainer does at each step.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::losses::Losses;
use crate::lower::Purpose;
use crate::model::Dropout;
use crate::{Error, Loss, Model, Optimizer, Result};

/// The settings of a [`Trainer`](super::Trainer). A checkpoint keeps them.
///
/// ```
/// use wgpu_rnn::train::Settings;
/// use wgpu_rnn::{Loss, Optimizer};
///
/// let settings = Settings::new(Loss::CrossEntropy, Optimizer::adamw(2e-3, 0.01))
///     .clip_norm(1.0)
///     .dropout(0.1, 7)
///     .carry_state();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Settings {
    #[serde(rename = "loss")]
    pub(super) losses: Losses,
    pub(super) optimizer: Optimizer,
    pub(super) clip_norm: Option<f32>,
    dropout_rate: f32,
    dropout_seed: u64,
    pub(super) carry_state: bool,
    pub(super) memory_budget: u64,
}

impl Settings {
    /// No clipping, no dropout, no carried state, and the
    /// [default budget](super::DEFAULT_MEMORY_BUDGET).
    pub fn new(loss: Loss, optimizer: Optimizer) -> Self {
        Self::for_outputs(&[(loss, 1.0)], optimizer)
    }

    /// The same for a caller that brings its own loss to [`step_with`](super::Trainer::step_with).
    pub fn for_own_loss(optimizer: Optimizer) -> Self {
        Self::for_outputs(&[], optimizer)
    }

    /// The same with a loss and its weight for each output, in the model's order. Training makes
    /// their weighted sum small.
    pub fn for_outputs(losses: &[(Loss, f32)], optimizer: Optimizer) -> Self {
        Self {
            losses: Losses::new(losses),
            optimizer,
            clip_norm: None,
            dropout_rate: 0.0,
            dropout_seed: 0,
            carry_state: false,
            memory_budget: super::DEFAULT_MEMORY_BUDGET,
        }
    }

    /// Scales all gradients down together whenever their norm is above `norm`.
    pub fn clip_norm(self, norm: f32) -> Self {
        Self { clip_norm: Some(norm), ..self }
    }

    /// Drops this share of what each dense, convolutional or recurrent layer reads, unless that is
    /// an input of the model, and scales the rest up. That must be some layer. For `seed`, see
    /// [`seed`](Self::seed).
    pub fn dropout(self, rate: f32, seed: u64) -> Self {
        Self { dropout_rate: rate, dropout_seed: seed, ..self }
    }

    /// Sets the seed of all dropout, the model's [own](crate::Builder::dropout) included. A seed
    /// drops the same values on every backend.
    pub fn seed(self, seed: u64) -> Self {
        Self { dropout_seed: seed, ..self }
    }

    /// Truncated backpropagation through time: each step starts from the final state of the step
    /// before, and no gradient flows back into that one. The model must be able to stream.
    pub fn carry_state(self) -> Self {
        Self { carry_state: true, ..self }
    }

    /// The most bytes that the tape may take; see
    /// [`Backprop::set_memory_budget`](super::Backprop::set_memory_budget).
    pub fn memory_budget(self, bytes: u64) -> Self {
        Self { memory_budget: bytes, ..self }
    }

    pub(crate) fn purpose(&self) -> Purpose {
        Purpose::Training { dropout: self.dropout_rate > 0.0 }
    }

    pub(crate) fn dropout_at(&self, step: u64) -> Dropout {
        Dropout { rate: self.dropout_rate, seed: mix(self.dropout_seed, step) as u32 }
    }

    /// Takes away a dropout rate that applies to no layer of the model, and says whether it did.
    pub(super) fn remove_idle_dropout(&mut self, model: &Model) -> bool {
        let applies = model.live_layers().any(|layer| Dropout::applies_before(model, layer));
        !applies && std::mem::take(&mut self.dropout_rate) > 0.0
    }

    pub(super) fn validate(&self) -> Result<()> {
        let check = |name: &str, value: f32, fits: bool, range: &str| match fits {
            true => Ok(()),
            false => Err(Error::Invalid(format!("{name} must be {range}; got {value}"))),
        };
        let share =
            |name, x: f32| check(name, x, (0.0..1.0).contains(&x), "at least 0 and below 1");
        let amount =
            |name, x: f32| check(name, x, x.is_finite() && x >= 0.0, "finite and at least 0");
        let positive =
            |name, x: f32| check(name, x, x.is_normal() && x > 0.0, "finite and above 0");

        share("the dropout rate", self.dropout_rate)?;
        self.clip_norm.map_or(Ok(()), |norm| positive("the norm to clip to", norm))?;
        match self.optimizer {
            Optimizer::Sgd { learning_rate, momentum } => {
                amount("the learning rate", learning_rate)?;
                share("the momentum", momentum)
            }
            Optimizer::Adam { learning_rate, beta1, beta2, epsilon, weight_decay } => {
                amount("the learning rate", learning_rate)?;
                share("beta1", beta1)?;
                share("beta2", beta2)?;
                positive("epsilon", epsilon)?;
                amount("the weight decay", weight_decay)
            }
        }
    }
}

/// A seed of its own for each count.
pub(super) fn mix(seed: u64, count: u64) -> u64 {
    let draw = |seed| Xoshiro256PlusPlus::seed_from_u64(seed).random::<u64>();
    draw(draw(seed) ^ count)
}

impl Optimizer {
    /// Stochastic gradient descent; a momentum of zero gives the plain form.
    pub fn sgd(learning_rate: f32, momentum: f32) -> Self {
        Self::Sgd { learning_rate, momentum }
    }

    /// Adam with PyTorch's defaults: betas of 0.9 and 0.999, and an epsilon of 1e-8.
    pub fn adam(learning_rate: f32) -> Self {
        Self::adamw(learning_rate, 0.0)
    }

    /// [`adam`](Self::adam) with decoupled weight decay, on every parameter.
    pub fn adamw(learning_rate: f32, weight_decay: f32) -> Self {
        Self::Adam { learning_rate, beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weight_decay }
    }
}
