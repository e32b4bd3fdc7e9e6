//! The state on the device: one line of floats for each row.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2, s};

use super::tensor::{BufferView, Slot};
use crate::model::StateEntry;
use crate::{Model, State};

/// Where each layer's state lies in a row's line: all that flows forward in time, then the reverse
/// cells.
///
/// A cell has its `h`, then its other states, such as an LSTM's `c`, and then any scratch. A window has the steps that it keeps, oldest first.
#[derive(Clone, Debug)]
pub struct StateLayout {
    offsets: Vec<Vec<usize>>,
    forward_width: usize,
    width: usize,
}

impl StateLayout {
    /// `width` gives the floats of one direction, or of one step of history, for each entry.
    pub(super) fn new(model: &Model, width: impl Fn(&StateEntry) -> usize) -> Self {
        let mut offsets = Vec::from_iter(model.states().iter().map(|entry| vec![0; entry.count]));
        let mut end = 0;
        let [forward_width, width] = [false, true].map(|reverse| {
            for (entry, offsets) in model.states().iter().zip(&mut offsets) {
                for (index, offset) in offsets.iter_mut().enumerate() {
                    if model.flows_in_reverse(entry, index) == reverse {
                        *offset = end;
                        end += width(entry);
                    }
                }
            }
            end
        });
        Self { offsets, forward_width, width }
    }

    /// The floats in a row's line.
    pub fn width(&self) -> usize {
        self.width
    }

    /// For each entry of a [`State`], where the `h` of each direction, or each step that a window
    /// keeps, starts in the line.
    pub fn offsets(&self) -> &[Vec<usize>] {
        &self.offsets
    }

    /// The columns of the forward cells, and those of the reverse ones.
    pub(crate) fn halves(&self) -> [Range<usize>; 2] {
        [0..self.forward_width, self.forward_width..self.width]
    }

    pub(crate) fn tensor(&self, slot: Slot, rows: usize) -> BufferView {
        BufferView::matrix(slot, rows, self.width)
    }

    /// The lines of some rows of a state that fits the model.
    pub(crate) fn pack(&self, state: &State, rows: Range<usize>) -> Vec<f32> {
        let mut values = vec![0.0; rows.len() * self.width];
        let mut lines =
            ArrayViewMut2::from_shape((rows.len(), self.width), &mut values).expect("just sized");
        for (array, places) in state.arrays().zip(self.places(state)) {
            for (direction, columns) in places.into_iter().enumerate() {
                lines.slice_mut(s![.., columns]).assign(&array.slice(s![
                    direction,
                    rows.clone(),
                    ..
                ]));
            }
        }
        values
    }

    /// The reverse of [`pack`](Self::pack).
    pub(crate) fn unpack(&self, values: &[f32], state: &mut State, rows: Range<usize>) {
        let lines =
            ArrayView2::from_shape((rows.len(), self.width), values).expect("a line for each row");
        let places = self.places(state);
        for (array, places) in state.arrays_mut().zip(places) {
            for (direction, columns) in places.into_iter().enumerate() {
                array
                    .slice_mut(s![direction, rows.clone(), ..])
                    .assign(&lines.slice(s![.., columns]));
            }
        }
    }

    /// For each of the state's arrays, the columns of each direction.
    fn places(&self, state: &State) -> Vec<Vec<Range<usize>>> {
        let mut places = Vec::new();
        for (layer, offsets) in state.layers.iter().zip(&self.offsets) {
            let columns = |skip: usize, width: usize| {
                offsets.iter().map(|at| at + skip..at + skip + width).collect()
            };
            let outputs = layer.hidden.dim().2;
            places.push(columns(0, outputs));
            places.extend(layer.cell.iter().map(|cell| columns(outputs, cell.dim().2)));
        }
        places
    }
}
