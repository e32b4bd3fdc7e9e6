//! The state between chunks of time.

use std::ops::Range;

use ndarray::s;

use super::buffer::{self, Buffer, RowsMut};
use super::layout::{MemoryLayout, StateColumns};
use crate::{Result, State};

/// `h` and `c` with a row for each batch row, for each of [`MemoryLayout::carried`]. A `c` that there is
/// not is zero values wide.
pub(super) struct CarriedState {
    cells: Vec<[Buffer; 2]>,
}

/// `h` and `c` of one cell, from some batch row on.
pub(super) type CellState<'a> = [RowsMut<'a>; 2];

/// Some rows and cells of a [`CarriedState`]. One of the two lists is empty: what has all of it borrows
/// the buffers themselves, which needs no allocation.
pub(super) struct CarryRows<'a> {
    whole: &'a mut [[Buffer; 2]],
    part: Vec<CellState<'a>>,
    first_row: usize,
    first_cell: usize,
}

impl CarriedState {
    pub fn new(layout: &MemoryLayout) -> Self {
        Self { cells: layout.carried.iter().map(|it| it.widths.map(Buffer::new)).collect() }
    }

    /// Makes room for this many rows. Growing loses the state.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        self.cells.iter_mut().flatten().try_for_each(|buffer| buffer.reserve(rows))
    }

    #[inline]
    pub fn all_rows(&mut self) -> CarryRows<'_> {
        CarryRows { whole: &mut self.cells, part: Vec::new(), first_row: 0, first_cell: 0 }
    }

    /// All rows of each cell.
    #[inline]
    pub fn cells_mut(&mut self) -> impl Iterator<Item = &mut [Buffer; 2]> {
        self.cells.iter_mut()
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
            CarryRows { whole: &mut [], part: part.collect(), first_row: rows.start, first_cell: 0 }
        })
    }

    /// Gives these rows the model's initial state.
    pub fn reset(&mut self, layout: &MemoryLayout, rows: impl Iterator<Item = usize> + Clone) {
        for (carried, buffers) in layout.carried.iter().zip(&mut self.cells) {
            for (initial, buffer) in carried.initial.iter().zip(buffers) {
                rows.clone().for_each(|row| buffer::copy(initial.values(), buffer.row_mut(row)));
            }
        }
    }

    /// Gives these rows the rows of `state`, in order.
    pub fn import(
        &mut self,
        layout: &MemoryLayout,
        rows: impl Iterator<Item = usize> + Clone,
        state: &State,
    ) {
        for (carried, buffers) in layout.carried.iter().zip(&mut self.cells) {
            let layer = &state.layers[carried.entry];
            let arrays = std::iter::once(&layer.hidden).chain(&layer.cell);
            for ((array, buffer), pieces) in arrays.zip(buffers).zip(&carried.pieces) {
                for StateColumns { index, columns, at } in pieces {
                    let own = array.slice(s![*index, .., columns.clone()]);
                    for (values, row) in own.outer_iter().zip(rows.clone()) {
                        buffer::import(values, &mut buffer.row_mut(row)[*at..]);
                    }
                }
            }
        }
    }

    /// Fills every row of `state`.
    pub fn export(&self, layout: &MemoryLayout, state: &mut State) {
        for (carried, buffers) in layout.carried.iter().zip(&self.cells) {
            let layer = &mut state.layers[carried.entry];
            let arrays = std::iter::once(&mut layer.hidden).chain(&mut layer.cell);
            for ((array, buffer), pieces) in arrays.zip(buffers).zip(&carried.pieces) {
                for StateColumns { index, columns, at } in pieces {
                    let mut own = array.slice_mut(s![*index, .., columns.clone()]);
                    for (row, values) in own.outer_iter_mut().enumerate() {
                        buffer::export(&buffer.row(row)[*at..], values);
                    }
                }
            }
        }
    }
}

impl CarryRows<'_> {
    /// The state of some cells, from this row of the whole batch on.
    #[inline]
    pub fn cells(
        &mut self,
        cells: Range<usize>,
        row: usize,
    ) -> impl Iterator<Item = CellState<'_>> {
        let (skipped, own) =
            (row - self.first_row, cells.start - self.first_cell..cells.end - self.first_cell);
        let whole = self.whole.get_mut(own.clone()).into_iter().flatten();
        let part = self.part.get_mut(own).into_iter().flatten();
        let all = (whole.map(|[h, c]| [h.rows_mut(), c.rows_mut()]))
            .chain(part.map(|[h, c]| [h.reborrow(), c.reborrow()]));
        all.map(move |[h, c]| [h.skip(skipped), c.skip(skipped)])
    }

    /// The same for one cell.
    #[inline]
    pub fn cell(&mut self, cell: usize, row: usize) -> CellState<'_> {
        let (skipped, own) = (row - self.first_row, cell - self.first_cell);
        let [h, c] = match self.whole.get_mut(own) {
            Some([h, c]) => [h.rows_mut(), c.rows_mut()],
            None => self.part[own].each_mut().map(RowsMut::reborrow),
        };
        [h.skip(skipped), c.skip(skipped)]
    }

    /// The cells between each two of these indices, which start at 0.
    pub fn divide(&mut self, edges: &[usize]) -> Vec<CarryRows<'_>> {
        let first_row = self.first_row;
        let mut all = self.cells(0..edges[edges.len() - 1], first_row);
        Vec::from_iter(edges.windows(2).map(|edge| {
            let part = all.by_ref().take(edge[1] - edge[0]).collect();
            CarryRows { whole: &mut [], part, first_row, first_cell: edge[0] }
        }))
    }
}
