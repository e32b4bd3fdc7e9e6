//! The state of every cell between chunks of time, in a form that threads can share.

use super::buffer::{self, Buffer};
use super::weights::Weights;
use crate::{Result, State};

/// `h` and `c` with a row for each batch row, for each of [`Weights::cells`]. A `c` that a cell
/// does not have is zero values wide.
pub(super) struct Carry {
    pub cells: Vec<[Buffer; 2]>,
}

impl Carry {
    pub fn new(weights: &Weights) -> Self {
        let cells =
            weights.cells().map(|(.., cell)| [cell.outputs, cell.cell_width].map(Buffer::new));
        Self { cells: cells.collect() }
    }

    /// Makes room for this many rows. Growing loses the state.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        self.cells.iter_mut().flatten().try_for_each(|buffer| buffer.reserve(rows))
    }

    /// Gives these rows the model's initial state.
    pub fn reset(&mut self, weights: &Weights, rows: impl Iterator<Item = usize> + Clone) {
        for ((.., cell), buffers) in weights.cells().zip(&self.cells) {
            for (first, buffer) in [&cell.first_hidden, &cell.first_cell].into_iter().zip(buffers) {
                rows.clone()
                    .for_each(|row| buffer::copy(first.rows().row(0), buffer.rows().row(row)));
            }
        }
    }

    /// Gives these rows the rows of `state`, in order.
    pub fn import(
        &mut self,
        weights: &Weights,
        rows: impl Iterator<Item = usize> + Clone,
        state: &State,
    ) {
        for ((layer, index, _), buffers) in weights.cells().zip(&self.cells) {
            let layer = &state.layers[layer];
            for (array, buffer) in std::iter::once(&layer.hidden).chain(&layer.cell).zip(buffers) {
                let values = array.index_axis(ndarray::Axis(0), index);
                for (values, row) in values.outer_iter().zip(rows.clone()) {
                    buffer::import(values, buffer.rows().row(row));
                }
            }
        }
    }

    /// Fills every row of the layers of `state` that these weights hold.
    pub fn export(&self, weights: &Weights, state: &mut State) {
        for ((layer, index, _), buffers) in weights.cells().zip(&self.cells) {
            let layer = &mut state.layers[layer];
            let arrays = std::iter::once(&mut layer.hidden).chain(&mut layer.cell);
            for (array, buffer) in arrays.zip(buffers) {
                let mut values = array.index_axis_mut(ndarray::Axis(0), index);
                for (row, values) in values.outer_iter_mut().enumerate() {
                    buffer::export(buffer.rows().row(row), values);
                }
            }
        }
    }
}
