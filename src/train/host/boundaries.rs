//! A state, or a state's gradient, at each boundary between segments.

use ndarray::Axis;

use crate::train::engine::Ends;
use crate::{Model, Result, State};

#[derive(Default)]
pub(super) struct Boundaries(Vec<State>);

impl Boundaries {
    /// A single segment has none.
    pub fn zeros(model: &Model, rows: usize, segments: usize) -> Result<Self> {
        let count = if segments > 1 { segments + 1 } else { 0 };
        (0..count).map(|_| State::zeros(model, rows)).collect::<Result<_>>().map(Self)
    }

    pub fn load(&self, model: &Model, [forward, reverse]: Ends, state: &mut State) {
        copy_half(model, false, &self.0[forward], state);
        copy_half(model, true, &self.0[reverse], state);
    }

    pub fn save(&mut self, model: &Model, [forward, reverse]: Ends, state: &State) {
        copy_half(model, false, state, &mut self.0[forward]);
        copy_half(model, true, state, &mut self.0[reverse]);
    }
}

fn copy_half(model: &Model, reverse: bool, source: &State, target: &mut State) {
    for (entry, (source, target)) in
        model.states().iter().zip(source.layers.iter().zip(&mut target.layers))
    {
        let cells = source.cell.as_ref().zip(target.cell.as_mut());
        for (source, target) in cells.into_iter().chain([(&source.hidden, &mut target.hidden)]) {
            for index in (0..entry.count).filter(|&it| model.flows_in_reverse(entry, it) == reverse)
            {
                target.index_axis_mut(Axis(0), index).assign(&source.index_axis(Axis(0), index));
            }
        }
    }
}
