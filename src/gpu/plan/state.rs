//! The state on the device: one line of floats for each row.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2, s};

use super::cells::state_width;
use super::tensor::{Slot, Tensor};
use crate::{Model, State};

/// Where each cell's state lies in a row's line: all forward cells, then all reverse ones.
///
/// A cell has its `h`, then an LSTM's `c`. A GRU with the reset before has `H` floats of scratch
/// in that place.
#[derive(Clone, Debug)]
pub struct StateLayout {
    /// For each recurrent layer and direction, where its `h` starts.
    offsets: Vec<Vec<usize>>,
    forward_width: usize,
    width: usize,
}

impl StateLayout {
    pub(super) fn new(model: &Model) -> Self {
        let mut offsets: Vec<Vec<usize>> =
            model.recurrent_layers().map(|layer| vec![0; layer.cells().len()]).collect();
        let mut end = 0;
        let [forward_width, width] = [false, true].map(|reverse| {
            for (layer, offsets) in model.recurrent_layers().zip(&mut offsets) {
                for (index, cell) in layer.cells().iter().enumerate() {
                    if layer.is_reverse(index) == reverse {
                        offsets[index] = end;
                        end += state_width(cell);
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

    /// For each recurrent layer and each of its directions, where its `h` starts in the line.
    pub fn offsets(&self) -> &[Vec<usize>] {
        &self.offsets
    }

    /// The columns of the forward cells, and those of the reverse ones.
    pub(crate) fn halves(&self) -> [Range<usize>; 2] {
        [0..self.forward_width, self.forward_width..self.width]
    }

    pub(crate) fn tensor(&self, slot: Slot, rows: usize) -> Tensor {
        Tensor::matrix(slot, rows, self.width)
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
