//! How a model's output becomes its next input.

use ndarray::Array2;

use super::signature::TimeRule;
use super::time::Length;
use super::training::absorb;
use super::{Activation, Layer, Model, Operation, Padding, Selector, Value};
use crate::{Error, Result};

/// Below this temperature only the likeliest token has any mass in f32.
const COLDEST: f32 = 1e-30;
/// What a backend draws where the scores give no distribution.
pub(crate) const NO_TOKEN: u32 = u32::MAX;

/// How tokens are drawn from a model's output.
///
/// The output is taken as logits, or as probabilities if it ends in a softmax. The temperature
/// applies first, then top-k, then top-p, and both keep all tokens that tie at their edge. A
/// model's [padding token](Padding::Token) is drawn only if it is the stop token.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    seed: u64,
    temperature: f32,
    top_k: Option<usize>,
    top_p: Option<f32>,
    stop: Option<u32>,
}

/// The tokens that follow each prompt.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Generated {
    /// `[batch, steps]`. A row repeats its stop token to the end.
    pub tokens: Array2<u32>,
    /// The tokens of each row, up to and with its stop token.
    pub lengths: Vec<usize>,
}

/// A [`Sampling`] that fits its model.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenDraw {
    /// The hash of the seed.
    pub key: u32,
    /// `None` takes the first of the likeliest tokens.
    pub temperature: Option<f32>,
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub stop: Option<u32>,
    pub banned: Option<u32>,
    pub from_probabilities: bool,
}

impl Sampling {
    /// Follows the model's distribution. A seed gives the same tokens on every backend, unless a draw
    /// lies within rounding of the edge between two.
    pub fn new(seed: u64) -> Self {
        Self { seed, temperature: 1.0, top_k: None, top_p: None, stop: None }
    }

    /// Always takes the likeliest token.
    pub fn greedy() -> Self {
        Self::new(0).temperature(0.0)
    }

    /// Divides the logits. 0 takes the likeliest token.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Draws among this many of the likeliest tokens.
    pub fn top_k(self, count: usize) -> Self {
        Self { top_k: Some(count), ..self }
    }

    /// Draws among the fewest of the likeliest tokens that together have this probability.
    pub fn top_p(self, probability: f32) -> Self {
        Self { top_p: Some(probability), ..self }
    }

    /// Ends a row once it has drawn this token. Its state then stays as it is.
    pub fn stop(self, token: u32) -> Self {
        Self { stop: Some(token), ..self }
    }

    pub(crate) fn check(&self, model: &Model) -> Result<TokenDraw> {
        let Self { seed, temperature, top_k, top_p, stop } = *self;
        let invalid = |reason: String| Err(Error::Invalid(reason));
        let Some(vocabulary) = model.input_ports()[0].vocabulary else {
            return invalid("the model takes no tokens; `forecast` feeds back features".into());
        };
        model.check_feedback(vocabulary, "a score for each of its tokens")?;
        if !(temperature.is_finite() && temperature >= 0.0) {
            return invalid(format!("the temperature must be 0 or more; got {temperature}"));
        }
        if top_k == Some(0) {
            return invalid("top-k must be at least 1".into());
        }
        if let Some(top_p) = top_p.filter(|it| !(*it > 0.0 && *it <= 1.0)) {
            return invalid(format!("top-p must be above 0 and at most 1; got {top_p}"));
        }
        if let Some(stop) = stop.filter(|&it| it as usize >= vocabulary) {
            return invalid(format!("stop token {stop} is outside the table of {vocabulary}"));
        }
        let is_warm = temperature >= COLDEST;
        Ok(TokenDraw {
            key: absorb(seed as u32, (seed >> 32) as u32),
            temperature: is_warm.then_some(temperature),
            top_k: top_k.filter(|&count| is_warm && count < vocabulary),
            top_p: top_p.filter(|&probability| is_warm && probability < 1.0),
            stop,
            banned: match model.input_ports()[0].padding {
                Some(Padding::Token(token)) if stop != Some(token) => Some(token),
                _ => None,
            },
            from_probabilities: model.ends_in_softmax(),
        })
    }
}

impl TokenDraw {
    /// A token whose logit lies this far below the largest, after the temperature, has no mass.
    pub const LOWEST_EXPONENT: f32 = -87.0;

    /// The random number of one row's draw, from 0 to below 1. `shaders/sample.wgsl` has the same.
    #[inline]
    pub fn uniform(&self, row: usize, draw: u32) -> f32 {
        (absorb(absorb(self.key, row as u32), draw) >> 8) as f32 / (1 << 24) as f32
    }
}

impl Model {
    /// Fails unless the output of a step can be the input of the next as it is.
    pub(crate) fn check_forecast(&self) -> Result<()> {
        let input = &self.input_ports()[0];
        if input.vocabulary.is_some() {
            return Err(Error::Invalid("the model takes tokens; `generate` draws those".into()));
        }
        if input.padding.is_some() {
            let reason = "the model would mask a forecast that equals its padding value";
            return Err(Error::Unsupported(format!("{reason}; load it without the mask")));
        }
        self.check_feedback(input.features, "as many features as it takes")
    }

    /// Fails unless it runs a step at a time, from one sequence to one output of this width.
    fn check_feedback(&self, width: usize, meaning: &str) -> Result<()> {
        self.check_streamable()?;
        let ([input], [output]) = (self.input_ports(), self.output_ports()) else {
            let reason = "only a model with one input and one output can be fed its own output";
            return Err(Error::Unsupported(reason.into()));
        };
        if output.features != width {
            let found = output.features;
            return Err(Error::Invalid(format!(
                "the model must give {meaning}, which is {width}, but gives {found}"
            )));
        }
        let has_stride =
            |it: &Layer| matches!(it.time_rule(), TimeRule::Steps(Length { stride: 2.., .. }));
        let keeps_steps = self.steps_for(1).iter().all(|&steps| steps == 1);
        if !input.has_time || !keeps_steps || self.outlines().iter().any(has_stride) {
            let reason = "only a model that gives a step for each step can be fed its own output";
            return Err(Error::Unsupported(reason.into()));
        }
        Ok(())
    }

    fn ends_in_softmax(&self) -> bool {
        let mut value = self.output_ports()[0].value;
        while let Value::Layer(index) = value {
            let activation = match &self.outlines()[index] {
                Layer::Select(Selector::Last)
                | Layer::Operation(Operation::Mask | Operation::Unmask | Operation::Hold)
                | Layer::Dropout(_)
                | Layer::Activation(Activation::Linear) => {
                    value = self.sources()[index][0];
                    continue;
                }
                Layer::Dense(layer) => layer.activation,
                Layer::Convolution(layer) => layer.activation,
                Layer::Activation(activation) => *activation,
                _ => break,
            };
            return activation == Activation::Softmax;
        }
        false
    }
}
