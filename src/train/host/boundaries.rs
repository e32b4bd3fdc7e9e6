//! A state, or a state's gradient, at each boundary between segments.

use ndarray::Axis;

use crate::{Model, Result, State};

/// A boundary for the forward cells, and one for the reverse cells.
pub(super) type Ends = [usize; 2];

#[derive(Default)]
pub(super) struct Boundaries(Vec<State>);

impl Boundaries {
    pub fn zeros(model: &Model, rows: usize, segments: usize) -> Result<Self> {
        (0..=segments).map(|_| State::zeros(model, rows)).collect::<Result<_>>().map(Self)
    }

    /// The memory of one boundary.
    pub fn bytes_each(model: &Model, rows: usize) -> Result<u64> {
        let row = State::zeros(model, 1)?;
        let values: usize = row.arrays().map(|array| array.len()).sum();
        let headers = size_of::<State>() + size_of_val(row.layers.as_slice());
        Ok(rows as u64 * (values * size_of::<f32>()) as u64 + headers as u64)
    }

    /// Where the cells start a pass.
    pub fn first(&self) -> Ends {
        [0, self.0.len() - 1]
    }

    /// Where they end it.
    pub fn last(&self) -> Ends {
        [self.0.len() - 1, 0]
    }

    pub fn get(&self, model: &Model, [forward, reverse]: Ends) -> State {
        let mut state = self.0[forward].clone();
        copy_cells(model, true, &self.0[reverse], &mut state);
        state
    }

    pub fn set(&mut self, model: &Model, [forward, reverse]: Ends, state: &State) {
        copy_cells(model, false, state, &mut self.0[forward]);
        copy_cells(model, true, state, &mut self.0[reverse]);
    }
}

fn copy_cells(model: &Model, reverse: bool, source: &State, target: &mut State) {
    let states = source.layers.iter().zip(&mut target.layers);
    for (layer, (source, target)) in model.recurrent_layers().zip(states) {
        let cells = source.cell.as_ref().zip(target.cell.as_mut());
        for (source, target) in cells.into_iter().chain([(&source.hidden, &mut target.hidden)]) {
            for cell in (0..layer.cells().len()).filter(|&cell| layer.is_reverse(cell) == reverse) {
                target.index_axis_mut(Axis(0), cell).assign(&source.index_axis(Axis(0), cell));
            }
        }
    }
}
