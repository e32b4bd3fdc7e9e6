//! What recurrent layers carry from one step to the next.

use ndarray::{Array3, Axis};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::{Model, builder, limits};
use crate::{Error, Result};

/// The state of every recurrent layer of a model, for a batch of rows.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// One entry for each recurrent layer, first to last.
    pub layers: Vec<LayerState>,
}

/// The state of one recurrent layer. The arrays may have any strides.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerState {
    /// `h`, `[directions, batch, P]`, forward first.
    pub hidden: Array3<f32>,
    /// An LSTM's `c`, `[directions, batch, H]`; `None` for other cells.
    pub cell: Option<Array3<f32>>,
}

impl State {
    /// All zeros.
    pub fn zeros(model: &Model, batch: usize) -> Result<Self> {
        Self::check_size(model, batch)?;
        let layers = model.recurrent_layers().map(|layer| {
            let cell = &layer.cells()[0];
            let zeros = |width| limits::zeros("the state", (layer.cells().len(), batch, width));
            Ok(LayerState {
                hidden: zeros(cell.outputs())?,
                cell: cell.has_cell_state().then(|| zeros(cell.units())).transpose()?,
            })
        });
        Ok(Self { layers: layers.collect::<Result<_>>()? })
    }

    /// The state that a run starts from: zero, except where the model stores another.
    pub fn first(model: &Model, batch: usize) -> Result<Self> {
        let mut state = Self::zeros(model, batch)?;
        for (layer, state) in model.recurrent_layers().zip(&mut state.layers) {
            for (index, cell) in layer.cells().iter().enumerate() {
                let stored = [
                    (&cell.first_hidden, Some(&mut state.hidden)),
                    (&cell.first_cell, state.cell.as_mut()),
                ];
                for pair in stored {
                    if let (Some(first), Some(rows)) = pair {
                        rows.index_axis_mut(Axis(0), index).assign(first);
                    }
                }
            }
        }
        Ok(state)
    }

    /// Seeded values drawn evenly from within `±bound`.
    pub fn random(model: &Model, batch: usize, bound: f32, seed: u64) -> Result<Self> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut state = Self::zeros(model, batch)?;
        for array in state.arrays_mut() {
            *array = builder::uniform(array.dim(), bound, &mut random)?;
        }
        Ok(state)
    }

    /// Every array: each layer's `h`, followed by its `c` if it has one.
    pub fn arrays(&self) -> impl Iterator<Item = &Array3<f32>> {
        self.layers.iter().flat_map(|layer| std::iter::once(&layer.hidden).chain(&layer.cell))
    }

    /// [`arrays`](Self::arrays), to change.
    pub fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Array3<f32>> {
        self.layers
            .iter_mut()
            .flat_map(|layer| std::iter::once(&mut layer.hidden).chain(&mut layer.cell))
    }

    /// Checks that a state of this many rows is within the limits.
    pub(crate) fn check_size(model: &Model, batch: usize) -> Result<()> {
        limits::check("the batch size", limits::BATCH, batch)?;
        let cells = model.recurrent_layers().flat_map(|layer| layer.cells());
        let width =
            cells.map(|cell| cell.outputs() + usize::from(cell.has_cell_state()) * cell.units());
        limits::check_values("the state", &[batch, width.sum()]).map(drop)
    }

    /// Checks every shape against the model and the batch size.
    pub(crate) fn check(&self, model: &Model, batch: usize) -> Result<()> {
        let layers = model.recurrent_layers().count();
        Error::check_shape("the layers of the state", &[layers], &[self.layers.len()])?;
        for (index, (layer, state)) in model.recurrent_layers().zip(&self.layers).enumerate() {
            let (directions, cell) = (layer.cells().len(), &layer.cells()[0]);
            let what = format_args!("hidden state of recurrent layer {index}");
            Error::check_shape(what, &[directions, batch, cell.outputs()], state.hidden.shape())?;
            let shape = [directions, batch, cell.units()];
            let expected: &[usize] = if cell.has_cell_state() { &shape } else { &[] };
            let what = format_args!("cell state of recurrent layer {index}");
            Error::check_shape(what, expected, state.cell.as_ref().map_or(&[], Array3::shape))?;
        }
        Ok(())
    }
}
