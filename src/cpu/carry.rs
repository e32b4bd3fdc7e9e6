//! The state of every cell between chunks of time.

use std::ops::Range;

use super::buffer::{self, Buffer, RowsMut};
use super::weights::Weights;
use crate::{Result, State};

/// `h` and `c` with a row for each batch row, for each of [`Weights::cells`]. A `c` that a cell
/// does not have is zero values wide.
pub(super) struct Carry {
    cells: Vec<[Buffer; 2]>,
}

/// `h` and `c` of one cell, from some batch row on.
pub(super) type CellState<'a> = [RowsMut<'a>; 2];

/// One group's rows of a [`Carry`]. One of the two lists is empty: a group that has every row
/// borrows the buffers themselves, which needs no allocation.
pub(super) struct CarryRows<'a> {
    whole: &'a mut [[Buffer; 2]],
    part: Vec<CellState<'a>>,
    first_row: usize,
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

    #[inline]
    pub fn all_rows(&mut self) -> CarryRows<'_> {
        CarryRows { whole: &mut self.cells, part: Vec::new(), first_row: 0 }
    }

    /// The rows of each group. The groups follow each other from row 0 on.
    pub fn divide(
        &mut self,
        groups: &[Range<usize>],
    ) -> impl ExactSizeIterator<Item = CarryRows<'_>> {
        let mut rest =
            Vec::from_iter(self.cells.iter_mut().map(|[h, c]| [h.rows_mut(), c.rows_mut()]));
        groups.iter().map(move |rows| {
            let part =
                rest.iter_mut().map(|[h, c]| [h.split_off(rows.len()), c.split_off(rows.len())]);
            CarryRows { whole: &mut [], part: part.collect(), first_row: rows.start }
        })
    }

    /// Gives these rows the model's initial state.
    pub fn reset(&mut self, weights: &Weights, rows: impl Iterator<Item = usize> + Clone) {
        for ((.., cell), buffers) in weights.cells().zip(&mut self.cells) {
            for (initial, buffer) in cell.initial_state.iter().zip(buffers) {
                rows.clone().for_each(|row| buffer::copy(initial.values(), buffer.row_mut(row)));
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
        for ((layer, index, _), buffers) in weights.cells().zip(&mut self.cells) {
            let layer = &state.layers[layer];
            for (array, buffer) in std::iter::once(&layer.hidden).chain(&layer.cell).zip(buffers) {
                let values = array.index_axis(ndarray::Axis(0), index);
                for (values, row) in values.outer_iter().zip(rows.clone()) {
                    buffer::import(values, buffer.row_mut(row));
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
                    buffer::export(buffer.row(row), values);
                }
            }
        }
    }
}

impl CarryRows<'_> {
    /// The state of each cell in turn, from this row of the whole batch on.
    #[inline]
    pub fn cells(&mut self, row: usize) -> impl DoubleEndedIterator<Item = CellState<'_>> {
        let skipped = row - self.first_row;
        let whole = self.whole.iter_mut().map(|[h, c]| [h.rows_mut(), c.rows_mut()]);
        let all = whole.chain(self.part.iter_mut().map(reborrow));
        all.map(move |[h, c]| [h.skip(skipped), c.skip(skipped)])
    }
}

#[inline]
pub(super) fn reborrow<'a>([h, c]: &'a mut CellState) -> CellState<'a> {
    [h.reborrow(), c.reborrow()]
}
