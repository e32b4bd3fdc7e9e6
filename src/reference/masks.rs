//! The layers that mask steps, or that give the masked ones values.

use super::forward::RowTrace;
use super::{Features, Sequence, zeros_like};
use crate::model::step;
use crate::{Layer, Operation, Value};

/// Where one step of the result comes from.
#[derive(Clone, Copy)]
enum StepSource {
    Step(usize),
    InitialState,
    Zero,
    Masked,
}

impl RowTrace<'_> {
    /// The recurrent layer whose `h` this layer holds, if it does.
    fn held(&self, index: usize) -> Option<usize> {
        match (&self.model.layers()[index], self.model.sources()[index][0]) {
            (Layer::Operation(Operation::Hold), Value::Layer(source)) => Some(source),
            _ => None,
        }
    }

    fn step_sources(&self, index: usize) -> Vec<StepSource> {
        let masks = self.model.layers()[index] == Operation::Mask.into();
        let value = if masks { Value::Layer(index) } else { self.model.sources()[index][0] };
        let flags = &self.given_flags[self.model.type_of(value).timeline];
        let layer = self.held(index).and_then(|source| self.model.layers()[source].as_recurrent());
        let reverse = layer.is_some_and(|layer| layer.is_reverse(0));
        let mut sources = vec![StepSource::Masked; flags.len()];
        let mut before = StepSource::InitialState;
        for turn in 0..flags.len() {
            let at = if reverse { flags.len() - 1 - turn } else { turn };
            if flags[at] & step::reset_bit(reverse) != 0 {
                before = StepSource::Zero;
            }
            if flags[at] & step::VALID != 0 {
                before = StepSource::Step(at);
                sources[at] = before;
            } else if !masks {
                sources[at] = if layer.is_some() { before } else { StepSource::Zero };
            }
        }
        sources
    }

    pub fn remask(&self, index: usize, x: &Sequence) -> Sequence {
        let width = self.model.type_of(Value::Layer(index)).width;
        let value = |source| match source {
            StepSource::Step(at) => x[at].clone(),
            StepSource::InitialState => Some(self.states[self.held(index)?][0][0].hidden.clone()),
            StepSource::Zero => Some(Features::zeros(width)),
            StepSource::Masked => None,
        };
        self.step_sources(index).into_iter().map(value).collect()
    }

    /// Gives the gradient of `x`, and adds to that of each layer's initial `h`.
    pub fn remask_backward(
        &self,
        index: usize,
        (x, dy): (&Sequence, &Sequence),
        initial: &mut [Vec<Features>],
    ) -> Sequence {
        let mut dx = zeros_like(x);
        for (source, dy) in self.step_sources(index).into_iter().zip(dy) {
            match (source, dy, self.held(index)) {
                (StepSource::Step(at), Some(dy), _) => dx[at].iter_mut().for_each(|dx| *dx += dy),
                (StepSource::InitialState, Some(dy), Some(layer)) => {
                    initial[layer].push(dy.clone())
                }
                _ => {}
            }
        }
        dx
    }
}
