//! The f64 reference as the arithmetic of a training pass.

use ndarray::Array3;

use crate::lower::{InputGradients, Seed, Sink};
use crate::model::{Batch, Dropout, GradientLayout, Objective, step};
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
            Sink::Loss(objectives) => return Ok(self.score(batch, state, objectives)?.0),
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
        (layout, gradients): (&GradientLayout, &mut [f32]),
        inputs: InputGradients,
    ) -> Result<f64> {
        let (batch, start) = (batch.with_weights(&self.model), (self.dropout, &self.initial));
        let (loss, found) = match seed {
            Seed::Arrays(given) => {
                (0.0, reference::backward(batch, start, given, state_gradient, inputs))
            }
            Seed::Loss(objectives) => {
                let (loss, dy) = self.score(batch, &mut self.initial.clone(), objectives)?;
                let dy = Vec::from_iter(dy.iter().map(|it| it.view()));
                (loss, reference::backward(batch, start, &dy, state_gradient, inputs))
            }
        };
        for (range, start) in layout.trained() {
            let pairs = gradients[start..].iter_mut().zip(&found[range]);
            pairs.for_each(|(sum, &found)| *sum += found as f32);
        }
        Ok(loss)
    }

    /// The loss of a run from `state`, and its gradient by each output.
    fn score(
        &self,
        batch: Batch,
        state: &mut State,
        objectives: &[Objective],
    ) -> Result<(f64, Vec<Array3<f32>>)> {
        let ports = self.model.output_ports();
        let zeros = ports.iter().map(|port| {
            let steps = batch.steps(self.model.timeline_of(port));
            limits::zeros("the output", (batch.rows(), steps, port.features))
        });
        let (mut arrays, mut total) = (zeros.collect::<Result<Vec<_>>>()?, 0.0);
        let mut outputs = Vec::from_iter(arrays.iter_mut().map(|it| it.view_mut()));
        reference::run(batch, self.dropout, state, &mut outputs);
        for ((port, objective), mut output) in ports.iter().zip(objectives).zip(outputs) {
            let flags = batch.flags(self.model.timeline_of(port));
            for (row, mut values) in output.outer_iter_mut().enumerate() {
                let is_valid =
                    |&at: &usize| flags.is_none_or(|it| it[[row, at]] & step::VALID != 0);
                let valid = (0..values.nrows()).filter(is_valid);
                let y = Vec::from_iter(valid.map(|at| (at, values.row(at).mapv(f64::from))));
                let (loss, gradients) = reference::loss::of_row(objective, row, &y);
                total += loss;
                // The outputs make way for their gradients.
                for ((at, _), dy) in y.iter().zip(gradients) {
                    values.row_mut(*at).assign(&dy.mapv(|value| value as f32));
                }
            }
        }
        Ok((total, arrays))
    }
}
