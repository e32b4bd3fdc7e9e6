//! Layers whose weights are yet to be drawn.

use ndarray::{Array, Array1, Array2, Dimension, IntoDimension};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::signature::check_groups;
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
    },
    Dense {
        outputs: usize,
        activation: Activation,
    },
    Recurrent(Box<RecurrentOutline>),
    Convolution {
        outputs: usize,
        window: Window,
        groups: usize,
        activation: Activation,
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
            Self::Embedding { vocabulary, features } => {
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

    pub fn draw(self, inputs: usize, random: &mut Xoshiro256PlusPlus) -> Result<Layer> {
        Ok(match self {
            Self::Embedding { vocabulary, features } => {
                Embedding { table: uniform((vocabulary, features), 3f32.sqrt(), random)? }.into()
            }
            Self::Dense { outputs, activation } => {
                let bound = (inputs as f32).sqrt().recip();
                let weights = uniform((outputs, inputs), bound, random)?;
                Dense { weights, bias: Some(uniform(outputs, bound, random)?), activation }.into()
            }
            Self::Recurrent(layer) => {
                let cells = (0..layer.cells()).map(|_| layer.draw_cell(inputs, random));
                Recurrent::from_cells(layer.direction, cells.collect::<Result<_>>()?)?.into()
            }
            Self::Convolution { outputs, window, groups, activation } => {
                let bound = ((inputs / groups * window.size) as f32).sqrt().recip();
                let weights = uniform((outputs, inputs / groups, window.size), bound, random)?;
                let bias = Some(uniform(outputs, bound, random)?);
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
        let mut matrix =
            |rows, columns| -> Result<Array2<f32>> { uniform((rows, columns), bound, random) };
        cell.input_weights = matrix(rows, inputs)?;
        cell.recurrent_weights = matrix(products, self.cell_outputs() / heads)?;
        cell.projection =
            self.projection.map(|outputs| matrix(outputs, units / heads)).transpose()?;
        cell.peepholes = self.peepholes.then(|| matrix(3, units)).transpose()?;
        let mut bias =
            |rows, present: bool| present.then(|| uniform(rows, bound, random)).transpose();
        cell.input_bias = bias(rows, self.biases != Biases::None)?;
        cell.recurrent_bias = bias(products, self.biases == Biases::Two && products > 0)?;
        let ranges = &equations.0.vectors;
        cell.vectors = (!ranges.is_empty()).then(|| {
            Array2::from_shape_fn((ranges.len(), units), |(vector, _)| {
                let [low, high] = ranges[vector].1;
                low + (high - low) * random.random::<f32>()
            })
        });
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
