//! The short text that names a benchmark problem.

use std::fmt;
use std::str::FromStr;

use super::{Direction, Merge, Model, Rule, limits};
use crate::{Error, Result};

/// A PyTorch-style stack and the input it is timed on, written
/// `cell:inputs,hidden,layers,batch,steps[:bi]` with the [name](Rule::name) of a built-in cell.
///
/// ```
/// let shape: wgpu_rnn::Shape = "lstm:128,64,2,8,200:bi".parse()?;
/// assert_eq!((shape.model(0)?.outputs(), shape.batch), (128, 8));
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    /// The rule of every layer.
    pub rule: Rule,
    /// The input features.
    pub inputs: usize,
    /// The units of each layer and direction.
    pub hidden: usize,
    /// The recurrent layers.
    pub layers: usize,
    /// The rows of the input.
    pub batch: usize,
    /// The timesteps of the input.
    pub steps: usize,
    /// Whether each layer runs both ways and concatenates.
    pub bidirectional: bool,
}

impl Shape {
    /// The stack, with seeded default initialisation. It returns every step.
    pub fn model(&self, seed: u64) -> Result<Model> {
        limits::check("the number of layers", limits::LAYERS, self.layers)?;
        let direction =
            if self.bidirectional { Direction::Both(Merge::Concat) } else { Direction::Forward };
        (0..self.layers)
            .fold(Model::builder(self.inputs), |builder, _| {
                builder.recurrent(self.rule, self.hidden).direction(direction)
            })
            .build(seed)
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || {
            Error::Invalid(format!(
                "shape {text:?} is not cell:inputs,hidden,layers,batch,steps[:bi] \
                 with cell rnn, gru, lstm, lnlstm, lngru, slstm, mingru or indrnn, and sizes above zero"
            ))
        };
        let (stack, bidirectional) = text.strip_suffix(":bi").map_or((text, false), |s| (s, true));
        let (cell, sizes) = stack.split_once(':').ok_or_else(invalid)?;
        let rule = Rule::USUAL.into_iter().find(|rule| rule.name() == cell).ok_or_else(invalid)?;
        let sizes: Option<Vec<usize>> = sizes
            .split(',')
            .map(|size| size.trim().parse().ok().filter(|&size| size > 0))
            .collect();
        let Some(&[inputs, hidden, layers, batch, steps]) = sizes.as_deref() else {
            return Err(invalid());
        };
        limits::check("the batch size", limits::BATCH, batch)?;
        limits::check("the number of steps", limits::STEPS, steps)?;
        Ok(Self { rule, inputs, hidden, layers, batch, steps, bidirectional })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, inputs, hidden, layers, batch, steps, bidirectional } = *self;
        let suffix = if bidirectional { ":bi" } else { "" };
        write!(formatter, "{}:{inputs},{hidden},{layers},{batch},{steps}{suffix}", rule.name())
    }
}
