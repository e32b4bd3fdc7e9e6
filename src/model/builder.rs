//! Models with seeded random weights.

use ndarray::{Array, Array2, Dimension, IntoDimension};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{
    Activation, Cell, Dense, Direction, Embedding, Layer, Merge, Model, Recurrent, Rule, Selector,
    check_features, limits,
};
use crate::{Error, Result};

/// Describes a model layer by layer, then draws its weights from a seed.
///
/// Weights and biases are uniform within `±1/√H` in a recurrent layer and `±1/√inputs` in a dense
/// one, as in PyTorch; an embedding is uniform with variance 1.
///
/// ```
/// use wgpu_rnn::{Activation, Merge, Model};
///
/// let model = Model::builder(3)
///     .lstm(64)
///     .bidirectional(Merge::Concat)
///     .gru(32)
///     .last()
///     .dense(2, Activation::Softmax)
///     .build(7)?;
/// assert_eq!(model.widths(), [3, 128, 32, 32, 2]);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    inputs: usize,
    layers: Vec<Outline>,
    /// The first option that was given with no recurrent layer before it.
    misplaced: Option<&'static str>,
}

/// How many biases a recurrent layer has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Biases {
    /// No bias.
    None,
    /// `b_h` alone, as in Keras' `SimpleRNN` and `LSTM`.
    One,
    /// One for the input and one for the state, as in PyTorch. This is the default.
    Two,
}

#[derive(Clone, Debug)]
enum Outline {
    Embedding { vocabulary: usize, features: usize },
    Dense { outputs: usize, activation: Activation },
    Recurrent(RecurrentOutline),
    Activation(Activation),
    Select(Selector),
}

#[derive(Clone, Debug)]
struct RecurrentOutline {
    rule: Rule,
    units: usize,
    direction: Direction,
    biases: Biases,
    projection: Option<usize>,
    peepholes: bool,
    clip: Option<f32>,
}

impl Builder {
    pub(super) fn for_features(inputs: usize) -> Self {
        Self { inputs, layers: Vec::new(), misplaced: None }
    }

    pub(super) fn for_tokens(vocabulary: usize, features: usize) -> Self {
        Self::for_features(1).push(Outline::Embedding { vocabulary, features })
    }

    /// Adds an Elman layer with tanh.
    pub fn rnn(self, units: usize) -> Self {
        self.recurrent(Rule::ELMAN, units)
    }

    /// Adds a GRU as PyTorch defines it.
    pub fn gru(self, units: usize) -> Self {
        self.recurrent(Rule::GRU, units)
    }

    /// Adds an LSTM.
    pub fn lstm(self, units: usize) -> Self {
        self.recurrent(Rule::LSTM, units)
    }

    /// Adds a forward recurrent layer with any rule.
    pub fn recurrent(self, rule: Rule, units: usize) -> Self {
        self.push(Outline::Recurrent(RecurrentOutline {
            rule,
            units,
            direction: Direction::Forward,
            biases: Biases::Two,
            projection: None,
            peepholes: false,
            clip: None,
        }))
    }

    /// Sets the direction of the recurrent layer just added.
    pub fn direction(self, direction: Direction) -> Self {
        self.amend("direction", |layer| layer.direction = direction)
    }

    /// Makes the recurrent layer just added run both ways.
    pub fn bidirectional(self, merge: Merge) -> Self {
        self.direction(Direction::Both(merge))
    }

    /// Sets the biases of the recurrent layer just added.
    pub fn biases(self, biases: Biases) -> Self {
        self.amend("biases", |layer| layer.biases = biases)
    }

    /// Projects the output of the LSTM just added to this width.
    pub fn projection(self, outputs: usize) -> Self {
        self.amend("projection", |layer| layer.projection = Some(outputs))
    }

    /// Gives peepholes to the LSTM just added.
    pub fn peepholes(self) -> Self {
        self.amend("peepholes", |layer| layer.peepholes = true)
    }

    /// Sets the [clip](Cell::clip) of the recurrent layer just added.
    pub fn clip(self, clip: f32) -> Self {
        self.amend("clip", |layer| layer.clip = Some(clip))
    }

    /// Adds a dense layer with a bias.
    pub fn dense(self, outputs: usize, activation: Activation) -> Self {
        self.push(Outline::Dense { outputs, activation })
    }

    /// Adds an activation on its own.
    pub fn activation(self, activation: Activation) -> Self {
        self.push(Outline::Activation(activation))
    }

    /// Adds [`Selector::Last`].
    pub fn last(self) -> Self {
        self.push(Outline::Select(Selector::Last))
    }

    /// Adds [`Selector::Final`].
    pub fn final_state(self) -> Self {
        self.push(Outline::Select(Selector::Final))
    }

    /// Draws the weights. A seed gives the same weights on every platform.
    pub fn build(&self, seed: u64) -> Result<Model> {
        self.check_sizes()?;
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut inputs = self.inputs;
        let mut layers = Vec::new();
        for outline in &self.layers {
            layers.push(outline.draw(inputs, &mut random)?);
            inputs = outline.outputs(inputs);
        }
        Model::new(layers)
    }

    fn check_sizes(&self) -> Result<()> {
        if let Some(option) = self.misplaced {
            return Err(Error::Invalid(format!("`{option}` must follow a recurrent layer")));
        }
        limits::check("the number of layers", limits::LAYERS, self.layers.len())?;
        check_features("input", self.inputs)?;
        let (mut inputs, mut weights) = (self.inputs, 0);
        for (index, outline) in self.layers.iter().enumerate() {
            let outputs = outline.outputs(inputs);
            let (rows, columns) = match *outline {
                Outline::Embedding { vocabulary, .. } => {
                    limits::check("the vocabulary", limits::VOCABULARY, vocabulary)?;
                    (vocabulary, outputs)
                }
                Outline::Dense { .. } => (outputs, inputs),
                Outline::Recurrent(ref layer) => {
                    let units = layer.units.max(layer.cell_outputs());
                    limits::check("the number of units", limits::UNITS, units)?;
                    let rows = layer.cells() * layer.rule.gates() * layer.units;
                    (rows, inputs + layer.cell_outputs())
                }
                Outline::Activation(_) | Outline::Select(_) => (0, 0),
            };
            check_features(&index.to_string(), outputs)?;
            weights += rows as u64 * columns as u64;
            inputs = outputs;
        }
        Error::check_limit("the number of weights", limits::PARAMETERS as u64, weights)
    }

    fn push(mut self, layer: Outline) -> Self {
        self.layers.push(layer);
        self
    }

    fn amend(mut self, option: &'static str, change: impl FnOnce(&mut RecurrentOutline)) -> Self {
        match self.layers.last_mut() {
            Some(Outline::Recurrent(layer)) => change(layer),
            _ => self.misplaced = self.misplaced.or(Some(option)),
        }
        self
    }
}

impl Outline {
    fn outputs(&self, inputs: usize) -> usize {
        match self {
            Self::Embedding { features: outputs, .. } | Self::Dense { outputs, .. } => *outputs,
            Self::Recurrent(layer) if layer.direction == Direction::Both(Merge::Concat) => {
                layer.cell_outputs().saturating_mul(2)
            }
            Self::Recurrent(layer) => layer.cell_outputs(),
            Self::Activation(_) | Self::Select(_) => inputs,
        }
    }

    fn draw(&self, inputs: usize, random: &mut Xoshiro256PlusPlus) -> Result<Layer> {
        Ok(match *self {
            Self::Embedding { vocabulary, features } => {
                Embedding { table: uniform((vocabulary, features), 3f32.sqrt(), random)? }.into()
            }
            Self::Dense { outputs, activation } => {
                let bound = (inputs as f32).sqrt().recip();
                let weights = uniform((outputs, inputs), bound, random)?;
                Dense { weights, bias: Some(uniform(outputs, bound, random)?), activation }.into()
            }
            Self::Recurrent(ref layer) => {
                let cells = (0..layer.cells()).map(|_| layer.draw_cell(inputs, random));
                Recurrent { direction: layer.direction, cells: cells.collect::<Result<_>>()? }
                    .into()
            }
            Self::Activation(activation) => activation.into(),
            Self::Select(selector) => selector.into(),
        })
    }
}

impl RecurrentOutline {
    fn cells(&self) -> usize {
        if matches!(self.direction, Direction::Both(_)) { 2 } else { 1 }
    }

    fn cell_outputs(&self) -> usize {
        self.projection.unwrap_or(self.units)
    }

    fn draw_cell(&self, inputs: usize, random: &mut Xoshiro256PlusPlus) -> Result<Cell> {
        let (units, rows) = (self.units, self.rule.gates() * self.units);
        let bound = (units as f32).sqrt().recip();
        let mut matrix =
            |rows, columns| -> Result<Array2<f32>> { uniform((rows, columns), bound, random) };
        let mut cell =
            Cell::new(self.rule, matrix(rows, inputs)?, matrix(rows, self.cell_outputs())?);
        cell.projection = self.projection.map(|outputs| matrix(outputs, units)).transpose()?;
        cell.peepholes = self.peepholes.then(|| matrix(3, units)).transpose()?;
        let mut bias = |present: bool| present.then(|| uniform(rows, bound, random)).transpose();
        cell.input_bias = bias(self.biases != Biases::None)?;
        cell.recurrent_bias = bias(self.biases == Biases::Two)?;
        cell.clip = self.clip;
        Ok(cell)
    }
}

/// Values drawn evenly from within `±bound`.
pub(super) fn uniform<D: Dimension>(
    shape: impl IntoDimension<Dim = D>,
    bound: f32,
    random: &mut Xoshiro256PlusPlus,
) -> Result<Array<f32, D>> {
    let mut values = limits::zeros("a random array", shape)?;
    values.mapv_inplace(|_| (2.0 * random.random::<f32>() - 1.0) * bound);
    Ok(values)
}
