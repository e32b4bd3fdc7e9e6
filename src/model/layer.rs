//! The layers that a model is a chain of.

use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};

use super::{Activation, Cell, limits};
use crate::{Error, Result};

/// One link of a [`Model`](super::Model).
#[derive(Clone, Debug, PartialEq)]
pub enum Layer {
    /// Looks each token up in a table. Only the first layer can be one.
    Embedding(Embedding),
    /// `y = activation(W·x + b)` at each step.
    Dense(Dense),
    /// An Elman, GRU or LSTM layer.
    Recurrent(Recurrent),
    /// A function on its own.
    Activation(Activation),
    /// Keeps one vector of each row, so that the result is `[batch, features]`.
    Select(Selector),
}

/// A table with a row for each token.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedding {
    /// `[vocabulary, features]`.
    pub table: Array2<f32>,
}

/// A fully connected layer.
#[derive(Clone, Debug, PartialEq)]
pub struct Dense {
    /// `[outputs, inputs]`, as in PyTorch; Keras' kernel is its transpose.
    pub weights: Array2<f32>,
    /// `[outputs]`.
    pub bias: Option<Array1<f32>>,
    /// Applied to the sums.
    pub activation: Activation,
}

/// Which vector of a row a [`Layer::Select`] keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selector {
    /// `@last`: the output at the row's last valid step, PyTorch's `y[:, -1]`. For a row with no
    /// valid step the model's output is zero.
    Last,
    /// `@final`: each direction's final `h`, merged as the layer merges its outputs; Keras'
    /// `return_sequences=False`. It comes straight after a recurrent layer.
    Final,
}

/// The way a recurrent layer walks through time. Outputs are in the input's order either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// From the first step to the last.
    Forward,
    /// From the last step to the first.
    Reverse,
    /// A forward and a reverse cell on the same input.
    Both(Merge),
}

/// How a bidirectional layer joins its two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Merge {
    /// The forward features, then the reverse ones.
    Concat,
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// Their mean.
    Mean,
}

/// A recurrent layer: a [`Cell`] for each direction.
#[derive(Clone, Debug, PartialEq)]
pub struct Recurrent {
    pub(super) direction: Direction,
    pub(super) cells: Vec<Cell>,
}

impl Recurrent {
    /// A layer that runs from the first step to the last.
    pub fn forward(cell: Cell) -> Self {
        Self { direction: Direction::Forward, cells: vec![cell] }
    }

    /// A layer that runs from the last step to the first.
    pub fn reverse(cell: Cell) -> Self {
        Self { direction: Direction::Reverse, cells: vec![cell] }
    }

    /// A layer that runs both ways. The cells have the same kind and sizes; their activations,
    /// biases and clips may differ.
    pub fn bidirectional(forward: Cell, reverse: Cell, merge: Merge) -> Self {
        Self { direction: Direction::Both(merge), cells: vec![forward, reverse] }
    }

    /// A layer from one cell for each direction.
    pub(crate) fn from_cells(direction: Direction, cells: Vec<Cell>) -> Result<Self> {
        let expected = if matches!(direction, Direction::Both(_)) { 2 } else { 1 };
        Error::check_shape("the cells of a recurrent layer", &[expected], &[cells.len()])?;
        Ok(Self { direction, cells })
    }

    pub(crate) fn into_cells(self) -> Vec<Cell> {
        self.cells
    }

    /// The way the layer walks through time.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// One cell, or the forward and then the reverse one.
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// The cells, to change before the layer goes into a model.
    pub fn cells_mut(&mut self) -> &mut [Cell] {
        &mut self.cells
    }

    /// Whether the cell at this index runs from the last step to the first.
    pub fn is_reverse(&self, cell: usize) -> bool {
        cell == 1 || self.direction == Direction::Reverse
    }

    /// The features at each step, after the directions are merged.
    pub fn outputs(&self) -> usize {
        let copies = if self.direction == Direction::Both(Merge::Concat) { 2 } else { 1 };
        copies * self.cells[0].outputs()
    }

    fn validate(&self, name: &str) -> Result<()> {
        self.cells.iter().try_for_each(|cell| cell.validate(name))?;
        let [forward, reverse] = self.cells() else { return Ok(()) };
        if !forward.rule.has_form_of(reverse.rule)
            || forward.projection.is_some() != reverse.projection.is_some()
        {
            let reason = "its two directions must be the same kind of cell";
            return Err(Error::Invalid(format!("layer `{name}`: {reason}")));
        }
        let sizes = |cell: &Cell| [cell.inputs(), cell.units(), cell.outputs()];
        let what = format_args!("[inputs, units, outputs] of the reverse cell of `{name}`");
        Error::check_shape(what, &sizes(forward), &sizes(reverse))
    }
}

impl Layer {
    /// The features that the layer's weights take, if it has weights that fix them.
    pub(super) fn inputs(&self) -> Option<usize> {
        match self {
            Self::Dense(dense) => Some(dense.weights.ncols()),
            Self::Recurrent(layer) => Some(layer.cells[0].inputs()),
            Self::Embedding(_) => Some(1),
            Self::Activation(_) | Self::Select(_) => None,
        }
    }

    /// The features that the layer gives for an input of this many.
    pub fn outputs(&self, inputs: usize) -> usize {
        match self {
            Self::Embedding(embedding) => embedding.table.ncols(),
            Self::Dense(dense) => dense.weights.nrows(),
            Self::Recurrent(layer) => layer.outputs(),
            Self::Activation(_) | Self::Select(_) => inputs,
        }
    }

    /// The layer, if it is recurrent.
    pub fn as_recurrent(&self) -> Option<&Recurrent> {
        match self {
            Self::Recurrent(layer) => Some(layer),
            _ => None,
        }
    }

    /// A word for the layer's kind, such as `dense` or `lstm`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Embedding(_) => "embedding",
            Self::Dense(_) => "dense",
            Self::Recurrent(layer) => layer.cells[0].rule.name(),
            Self::Activation(_) => "activation",
            Self::Select(Selector::Last) => "last",
            Self::Select(Selector::Final) => "final",
        }
    }

    pub(super) fn validate(&self, name: &str) -> Result<()> {
        match self {
            Self::Embedding(Embedding { table }) => {
                let what = format_args!("the table of `{name}`");
                Error::check_shape(what, &[table.nrows().max(1), table.ncols()], table.shape())?;
                let what = format_args!("the vocabulary of `{name}`");
                limits::check(what, limits::VOCABULARY, table.nrows())
            }
            Self::Dense(dense) => {
                if let Some(bias) = &dense.bias {
                    let what = format_args!("bias of `{name}`");
                    Error::check_shape(what, &[dense.weights.nrows()], bias.shape())?;
                }
                dense.activation.validate()
            }
            Self::Recurrent(layer) => layer.validate(name),
            Self::Activation(activation) => activation.validate(),
            Self::Select(_) => Ok(()),
        }
    }
}

impl From<Embedding> for Layer {
    fn from(layer: Embedding) -> Self {
        Self::Embedding(layer)
    }
}

impl From<Dense> for Layer {
    fn from(layer: Dense) -> Self {
        Self::Dense(layer)
    }
}

impl From<Recurrent> for Layer {
    fn from(layer: Recurrent) -> Self {
        Self::Recurrent(layer)
    }
}

impl From<Cell> for Layer {
    fn from(cell: Cell) -> Self {
        Recurrent::forward(cell).into()
    }
}

impl From<Activation> for Layer {
    fn from(activation: Activation) -> Self {
        Self::Activation(activation)
    }
}

impl From<Selector> for Layer {
    fn from(selector: Selector) -> Self {
        Self::Select(selector)
    }
}
