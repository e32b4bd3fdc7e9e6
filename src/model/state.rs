//! What layers carry from one step to the next.

use ndarray::{Array3, Axis};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::{Layer, Model, Operation, Pooling, initialization, limits};
use crate::{Error, Result};

/// The state of a model, for a batch of rows.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// One entry for each layer that has a state, first to last: each recurrent layer, and each
    /// causal convolution or pooling layer with padding.
    pub layers: Vec<LayerState>,
}

/// The state of one layer. The arrays may have any strides.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerState {
    /// `h`, `[directions, batch, P]`, forward first. For a window it is the last steps that the
    /// layer read, `[padding, batch, features]`, oldest first; they take the place of its padding.
    pub hidden: Array3<f32>,
    /// An LSTM's `c`, `[directions, batch, H]`. A cell with more [states](super::Equations::states)
    /// has them side by side here, and a layer with none has `None`.
    pub cell: Option<Array3<f32>>,
}

/// The shape of one [`LayerState`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StateEntry {
    pub layer: usize,
    /// The directions, or the steps that a window keeps.
    pub count: usize,
    /// The widths of `hidden` and of `cell`, which is zero if there is none.
    pub widths: [usize; 2],
}

impl StateEntry {
    pub(super) fn all(model: &Model) -> Vec<Self> {
        let entry = |(index, layer): (usize, &Layer)| {
            let (count, widths) = match layer {
                Layer::Recurrent(layer) => {
                    let cell = &layer.cells[0];
                    (layer.cells.len(), [cell.outputs(), cell.cell_width()])
                }
                Layer::Operation(Operation::Pool(Pooling::MeanInside, _)) => return None,
                _ => {
                    let window = layer.window().filter(|window| window.is_causal())?;
                    (window.padding[0], [model.type_of(model.sources()[index][0]).width, 0])
                }
            };
            (count > 0).then_some(Self { layer: index, count, widths })
        };
        model.layers().iter().enumerate().filter_map(entry).collect()
    }

    /// The values of one row.
    pub fn size(&self) -> usize {
        self.count * (self.widths[0] + self.widths[1])
    }
}

impl Model {
    /// The table of what a [`State`] holds.
    pub(crate) fn states(&self) -> &[StateEntry] {
        &self.structure.states
    }

    /// Whether one direction, or step of history, of an entry goes from the last step to the first.
    pub(crate) fn flows_in_reverse(&self, entry: &StateEntry, index: usize) -> bool {
        self.outlines()[entry.layer].as_recurrent().is_some_and(|layer| layer.is_reverse(index))
    }

    /// The index in that table of a layer's state, if it has one.
    pub(crate) fn state_of(&self, layer: usize) -> Option<usize> {
        self.states().binary_search_by_key(&layer, |entry| entry.layer).ok()
    }
}

impl Layer {
    /// What a window reads past the ends of a row.
    pub(crate) fn padding_value(&self) -> f32 {
        if matches!(self, Self::Operation(Operation::Pool(Pooling::Max, _))) {
            f32::MIN
        } else {
            0.0
        }
    }
}

impl State {
    /// All zeros.
    pub fn zeros(model: &Model, batch: usize) -> Result<Self> {
        Self::check_size(model, batch)?;
        let layers = model.states().iter().map(|&StateEntry { count, widths, .. }| {
            let zeros = |width| limits::zeros("the state", (count, batch, width));
            let cell = (widths[1] > 0).then(|| zeros(widths[1])).transpose()?;
            Ok(LayerState { hidden: zeros(widths[0])?, cell })
        });
        Ok(Self { layers: layers.collect::<Result<_>>()? })
    }

    /// The initial state: zero, except where the model stores another, and for max pooling, which
    /// starts from the lowest finite value.
    pub fn first(model: &Model, batch: usize) -> Result<Self> {
        let mut state = Self::zeros(model, batch)?;
        for (entry, state) in model.states().iter().zip(&mut state.layers) {
            let layer = &model.outlines()[entry.layer];
            let Some(layer) = layer.as_recurrent() else {
                state.hidden.fill(layer.padding_value());
                continue;
            };
            for (index, cell) in layer.cells().iter().enumerate() {
                let stored = [
                    (&cell.first_hidden, Some(&mut state.hidden)),
                    (&cell.first_cell, state.cell.as_mut()),
                ];
                for pair in stored {
                    if let (Some(initial), Some(rows)) = pair {
                        rows.index_axis_mut(Axis(0), index).assign(initial);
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
            *array = initialization::uniform(array.dim(), bound, &mut random)?;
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
        let width = model.states().iter().map(StateEntry::size).sum();
        limits::check_values("the state", &[batch, width]).map(drop)
    }

    /// Checks every shape against the model and the batch size.
    pub(crate) fn check(&self, model: &Model, batch: usize) -> Result<()> {
        let entries = model.states();
        Error::check_shape("the layers of the state", &[entries.len()], &[self.layers.len()])?;
        for (entry, state) in entries.iter().zip(&self.layers) {
            let name = &model.names()[entry.layer];
            let [hidden, cell] = entry.widths.map(|width| [entry.count, batch, width]);
            let what = format_args!("hidden state of `{name}`");
            Error::check_shape(what, &hidden, state.hidden.shape())?;
            let expected: &[usize] = if entry.widths[1] > 0 { &cell } else { &[] };
            let what = format_args!("cell state of `{name}`");
            Error::check_shape(what, expected, state.cell.as_ref().map_or(&[], Array3::shape))?;
        }
        Ok(())
    }
}
