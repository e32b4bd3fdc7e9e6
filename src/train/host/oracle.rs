//! The f64 reference as the arithmetic of a training pass.

use ndarray::{Array3, Axis};

use crate::lower::{InputGradients, Seed, Sink};
use crate::model::{Batch, Dropout, Objective, step};
use crate::{Model, Result, State, limits, reference};

/// It needs only the initial state to go back, since it runs each row again.
pub(super) struct Oracle {
    pub model: Model,
    pub dropout: Option<Dropout>,
    initial: State,
}

impl Oracle {
    pub fn new(model: &Model) -> Self {
        Self { model: model.clone(), dropout: None, initial: State { layers: Vec::new() } }
    }

    /// Gives the loss if the sink is one.
    pub fn forward(&mut self, batch: &Batch, state: &mut State, sink: Sink) -> Result<f64> {
        self.initial = state.clone();
        let batch = batch.with_weights(&self.model);
        match sink {
            Sink::Loss(objective) => return Ok(self.score(batch, state, objective)?.0),
            Sink::Arrays(outputs) => reference::run(batch, self.dropout, state, outputs),
            Sink::Nowhere => reference::run(batch, self.dropout, state, &mut []),
        }
        Ok(0.0)
    }

    /// Gives the loss if the seed is one.
    pub fn backward(
        &self,
        batch: &Batch,
        (seed, state_gradient): (Seed, &mut State),
        gradients: &mut [f32],
        inputs: InputGradients,
    ) -> Result<f64> {
        let (batch, start) = (batch.with_weights(&self.model), (self.dropout, &self.initial));
        let (loss, found) = match seed {
            Seed::Arrays(given) => {
                (0.0, reference::backward(batch, start, given, state_gradient, inputs))
            }
            Seed::Loss(objective) => {
                let (loss, dy) = self.score(batch, &mut self.initial.clone(), objective)?;
                (loss, reference::backward(batch, start, &[dy.view()], state_gradient, inputs))
            }
        };
        gradients.iter_mut().zip(found).for_each(|(sum, found)| *sum += found as f32);
        Ok(loss)
    }

    /// The loss of a run from `state`, and its gradient by the output.
    fn score(
        &self,
        batch: Batch,
        state: &mut State,
        objective: &Objective,
    ) -> Result<(f64, Array3<f32>)> {
        let output = &self.model.output_ports()[0];
        let timeline = self.model.timeline_of(output);
        let zeros =
            || limits::zeros("the output", (batch.rows(), batch.steps(timeline), output.features));
        let (mut y, mut dy, mut loss) = (zeros()?, zeros()?, 0.0);
        reference::run(batch, self.dropout, state, &mut [y.view_mut()]);
        let vectors = y.lanes(Axis(2)).into_iter().zip(dy.lanes_mut(Axis(2)));
        for (at, (y, dy)) in
            ndarray::indices((batch.rows(), batch.steps(timeline))).into_iter().zip(vectors)
        {
            if batch.flags(timeline).is_none_or(|flags| flags[at] & step::VALID != 0) {
                let (y, dy) = y.to_slice().zip(dy.into_slice()).expect("new arrays are row-major");
                loss += objective.apply(&mut reference::activate_slice, at, y, dy);
            }
        }
        Ok((loss, dy))
    }
}
