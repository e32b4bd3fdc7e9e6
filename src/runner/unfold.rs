//! The hidden sequence of every layer, to see the network unfolded in time.

use ndarray::{Array3, Ix3};

use super::Runner;
use crate::model::{Values, step};
use crate::{Input, Layer, Model, Result, State};

impl Runner {
    /// `h(t)` of each recurrent layer, first to last: `[batch, time, features]` with the
    /// directions merged, or time-first if the input is.
    ///
    /// The first call prepares the layers again, one by one, so that runs pay nothing for this.
    pub fn unfold<'a>(&self, input: impl Into<Input<'a>>) -> Result<Vec<Array3<f32>>> {
        let input = input.into();
        let mut words = Vec::new();
        let batch = input.check(self.model(), &mut words)?;
        let flags = |bit: u8| batch.words.map(|words| words.mapv(|word| word & bit != 0));
        let flags = flags(step::VALID).zip(flags(step::RESET_FORWARD));

        let mut sequences: Vec<Array3<f32>> = Vec::new();
        for (index, stage) in self.stages()?.iter().enumerate() {
            let state =
                input.given_state().map(|all| State { layers: vec![all.layers[index].clone()] });
            let mut next = match (sequences.last(), batch.values) {
                (Some(below), _) => Input::features(below.view()),
                (None, Values::Features(features)) => Input::features(features.reborrow()),
                (None, Values::Tokens(tokens)) => Input::tokens(tokens.reborrow()),
            };
            if let Some((mask, resets)) = &flags {
                next = next.mask(mask.view()).resets(resets.view());
            }
            if let Some(state) = &state {
                next = next.state(state);
            }
            let hidden = stage.run(next)?;
            sequences.push(hidden.into_dimensionality::<Ix3>().expect("a stage has no selector"));
        }
        if input.is_time_first() {
            sequences.iter_mut().for_each(|hidden| hidden.swap_axes(0, 1));
        }
        Ok(sequences)
    }

    fn stages(&self) -> Result<&[Runner]> {
        if let Some(stages) = self.0.stages.get() {
            return Ok(stages);
        }
        let mut options = self.0.options.clone();
        options.backend = self.backend();
        options.context = self.gpu_context().cloned();
        let is_recurrent = |layer: &Layer| layer.as_recurrent().is_some();
        let stages = (self.model().layers().split_inclusive(is_recurrent))
            .filter(|layers| layers.last().is_some_and(is_recurrent))
            .map(|layers| Runner::new(&Model::new(layers.to_vec())?, options.clone()))
            .collect::<Result<_>>()?;
        Ok(self.0.stages.get_or_init(|| stages))
    }
}
