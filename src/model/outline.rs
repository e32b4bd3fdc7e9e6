//! Layers whose weights are yet to be drawn.

use ndarray::{Array1, Array2};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::initialization::{Initialization, uniform};
use super::signature::check_groups;
use super::trainable::TrainingOptions;
use super::{
    Activation, Cell, Convolution, Dense, Direction, Embedding, Layer, Merge, Norm, NormKind,
    Prelu, Recurrent, Window, limits,
};
use crate::Result;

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
pub(super) enum LayerOutline {
    Embedding {
        vocabulary: usize,
        features: usize,
        padding_index: Option<u32>,
    },
    Dense {
        outputs: usize,
        activation: Activation,
        initialization: Initialization,
    },
    Recurrent(Box<RecurrentOutline>),
    Convolution {
        outputs: usize,
        window: Window,
        groups: usize,
        activation: Activation,
        initialization: Initialization,
    },
    Norm(NormKind),
    Prelu,
    /// A layer with nothing to draw.
    Given(Layer),
}

#[derive(Clone, Debug)]
pub(super) struct RecurrentOutline {
    /// With no weights yet.
    pub cell: Cell,
    pub units: usize,
    pub direction: Direction,
    pub biases: Biases,
    pub projection: Option<usize>,
    pub peepholes: bool,
    pub initialization: Initialization,
    pub forget_bias: Option<f32>,
    pub training: TrainingOptions,
}

impl LayerOutline {
    /// If it is recurrent, the values that can be its initial state, and the width of its `c`.
    pub fn states(&self) -> Option<(usize, usize)> {
        let (cell, units) = match self {
            Self::Recurrent(layer) => (&layer.cell, layer.cells().saturating_mul(layer.units)),
            Self::Given(Layer::Recurrent(layer)) => {
                (&layer.cells[0], layer.cells.len() * layer.cells[0].units())
            }
            _ => return None,
        };
        let others = cell.equations().states().len() - 1;
        Some((1 + others.min(1), units.saturating_mul(others.max(1))))
    }

    /// Its width, and about how many weights it would draw, from the widths that it reads.
    pub fn size(&self, name: &str, widths: &[usize]) -> Result<(usize, u64)> {
        let inputs = widths.first().copied().unwrap_or_default();
        let (outputs, rows, columns) = match *self {
            Self::Embedding { vocabulary, features, .. } => {
                limits::check("the vocabulary", limits::VOCABULARY, vocabulary)?;
                (features, vocabulary, features)
            }
            Self::Dense { outputs, .. } => (outputs, outputs, inputs),
            Self::Recurrent(ref layer) => {
                let units = layer.units.max(layer.cell_outputs());
                limits::check("the number of units", limits::UNITS, units)?;
                let copies = 1 + usize::from(layer.direction == Direction::Both(Merge::Concat));
                let rows = layer.cells() * layer.cell.rule.gates() * layer.units;
                let (products, gates) =
                    (layer.cell.equations().products().len(), layer.cell.rule.gates());
                let recurrent =
                    (layer.cell_outputs() / layer.cell.heads.max(1) * products).div_ceil(gates);
                (copies * layer.cell_outputs(), rows, inputs + recurrent)
            }
            Self::Convolution { outputs, window, groups, .. } => {
                window.check(name, inputs)?;
                check_groups(name, [inputs, outputs], groups)?;
                (outputs, outputs, inputs / groups * window.size)
            }
            Self::Norm(_) | Self::Prelu => (inputs, 2, inputs),
            Self::Given(ref layer) => (layer.check(name, widths)?, 0, 0),
        };
        Ok((outputs, (rows as u64).saturating_mul(columns as u64)))
    }

    pub fn training(&self) -> TrainingOptions {
        match *self {
            Self::Embedding { padding_index, .. } => {
                TrainingOptions { padding_index, ..Default::default() }
            }
            Self::Recurrent(ref layer) => layer.training,
            _ => TrainingOptions::default(),
        }
    }

    pub fn draw(self, inputs: usize, random: &mut Xoshiro256PlusPlus) -> Result<Layer> {
        Ok(match self {
            Self::Embedding { vocabulary, features, padding_index } => {
                let mut table = uniform((vocabulary, features), 3f32.sqrt(), random)?;
                let padding = padding_index.and_then(|it| table.outer_iter_mut().nth(it as usize));
                padding.into_iter().for_each(|mut row| row.fill(0.0));
                Embedding { table }.into()
            }
            Self::Dense { outputs, activation, initialization } => {
                let bound = (inputs as f32).sqrt().recip();
                let weights = initialization.weights((1, outputs, inputs), 1, bound, random)?;
                let bias = Some(initialization.bias(outputs, bound, random)?);
                Dense { weights, bias, activation }.into()
            }
            Self::Recurrent(layer) => {
                let cells = (0..layer.cells()).map(|_| layer.draw_cell(inputs, random));
                Recurrent::from_cells(layer.direction, cells.collect::<Result<_>>()?)?.into()
            }
            Self::Convolution { outputs, window, groups, activation, initialization } => {
                let (columns, taps) = (inputs / groups * window.size, window.size);
                let bound = (columns as f32).sqrt().recip();
                let weights = initialization.weights((1, outputs, columns), taps, bound, random)?;
                let weights = weights.into_shape_with_order((outputs, inputs / groups, taps));
                let weights = weights.expect("it has as many values");
                let bias = Some(initialization.bias(outputs, bound, random)?);
                Convolution { weights, bias, window, groups, activation }.into()
            }
            Self::Norm(kind) => {
                let shift = (kind == NormKind::Layer).then(|| Array1::zeros(inputs));
                Norm { scale: Some(Array1::ones(inputs)), shift, ..Norm::new(kind) }.into()
            }
            Self::Prelu => Prelu { slopes: Array1::from_elem(inputs, 0.25) }.into(),
            Self::Given(layer) => layer,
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
        let (mut cell, equations, units) = (self.cell.clone(), self.cell.equations(), self.units);
        let [rows, products] =
            [cell.rule.gates(), equations.products().len()].map(|blocks| blocks * units);
        let (bound, heads) = ((units as f32).sqrt().recip(), cell.heads.max(1));
        let own = self.initialization;
        let of_input = if own == Initialization::Orthogonal { Initialization::Glorot } else { own };
        let mut matrix = |way: Initialization, rows: usize, blocks: usize, columns| {
            way.weights((blocks, rows / blocks.max(1), columns), 1, bound, random)
        };
        // Each head of each gate is a block of its own. Other heads are refused once it is drawn.
        let blocks = |gates: usize, rows: usize| {
            if rows.is_multiple_of(heads) { gates * heads } else { gates }
        };
        cell.input_weights = matrix(of_input, rows, 1, inputs)?;
        let (gates, columns) = (equations.products().len(), self.cell_outputs() / heads);
        cell.recurrent_weights = matrix(own, products, blocks(gates, units), columns)?;
        cell.projection = self
            .projection
            .map(|outputs| matrix(own, outputs, blocks(1, outputs), units / heads))
            .transpose()?;
        cell.peepholes =
            self.peepholes.then(|| matrix(Initialization::Uniform, 3, 1, units)).transpose()?;
        let mut bias =
            |rows, present: bool| present.then(|| own.bias(rows, bound, random)).transpose();
        cell.input_bias = bias(rows, self.biases != Biases::None)?;
        cell.recurrent_bias = bias(products, self.biases == Biases::Two && products > 0)?;
        let ranges = &equations.0.vectors;
        cell.vectors = (!ranges.is_empty()).then(|| {
            Array2::from_shape_fn((ranges.len(), units), |(vector, _)| {
                let [low, high] = ranges[vector].1;
                low + (high - low) * random.random::<f32>()
            })
        });
        self.forget_bias.map_or(Ok(()), |bias| cell.set_forget_bias(bias))?;
        Ok(cell)
    }
}
