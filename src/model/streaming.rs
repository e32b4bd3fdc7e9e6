//! Which models can take a sequence a piece at a time.

use super::signature::TimeRule;
use super::time::Length;
use super::{Batch, Direction, Layer, Model, Operation, Pooling, Selector, Value, step};
use crate::{Error, Result};

impl Model {
    /// Fails unless a sequence can be run a piece at a time, and names a layer that stands in the
    /// way.
    pub fn check_streamable(&self) -> Result<()> {
        let refuse =
            |index: usize| Err(Error::NotStreamable { layer: self.names()[index].clone() });
        // For each layer, a selector that it depends on. That is known only when a call ends.
        let mut selectors: Vec<Option<usize>> = Vec::new();
        for (index, (layer, sources)) in self.outlines().iter().zip(self.sources()).enumerate() {
            let selector = sources.iter().find_map(|source| match *source {
                Value::Layer(source) => selectors[source],
                Value::Input(_) => None,
            });
            let has_steps =
                self.timelines()[self.type_of(Value::Layer(index)).timeline].has_steps();
            if let Some(selector) = selector.filter(|_| has_steps) {
                return refuse(selector);
            }
            if !layer.is_causal(sources.len()) {
                return refuse(index);
            }
            selectors.push(selector.or(matches!(layer, Layer::Select(_)).then_some(index)));
        }
        match self.outlines().len().checked_sub(1).filter(|_| self.has_reversed_output()) {
            Some(last) => refuse(last),
            None => Ok(()),
        }
    }
}

impl Layer {
    fn is_causal(&self, sources: usize) -> bool {
        match *self {
            // An initial state would replace the carried one in every call.
            Self::Recurrent(ref layer) => layer.direction() == Direction::Forward && sources == 1,
            Self::Select(selector) => {
                matches!(selector, Selector::Last | Selector::Final | Selector::FinalCell)
            }
            Self::Operation(Operation::Pool(Pooling::MeanInside, window)) => {
                window.is_causal() && window.padding[0] == 0
            }
            Self::Operation(Operation::Steps { start, end, stride }) => {
                end.is_none() && (0..stride as isize).contains(&start)
            }
            _ => match self.window() {
                Some(window) => window.is_causal(),
                None => matches!(
                    self.time_rule(),
                    TimeRule::Joined | TimeRule::OfSecond | TimeRule::Unmask | TimeRule::Mask
                ),
            },
        }
    }
}

impl Batch<'_> {
    /// Fails unless another call can go on from this one: no row may end within a stride.
    #[inline]
    pub fn check_strides(&self) -> Result<()> {
        let model = self.model;
        if model.timelines().len() <= 2 {
            return Ok(());
        }
        for (index, layer) in model.outlines().iter().enumerate() {
            let TimeRule::Steps(Length { stride: stride @ 2.., .. }) = layer.time_rule() else {
                continue;
            };
            let timeline = model.type_of(model.sources()[index][0]).timeline;
            for row in 0..self.rows() {
                let valid = self.flags(timeline).map_or(self.steps(timeline), |flags| {
                    flags.row(row).iter().filter(|&flags| flags & step::VALID != 0).count()
                });
                if !valid.is_multiple_of(stride) {
                    return Err(Error::Invalid(format!(
                        "layer `{}` has a stride of {stride}, so a call that carries its state \
                         must bring it a multiple of that; row {row} brings {valid} steps",
                        model.names()[index]
                    )));
                }
            }
        }
        Ok(())
    }
}
