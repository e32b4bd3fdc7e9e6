//! The model that a trainer runs in place of the one that it was given.

use ndarray::{Array1, aview1};

use super::trainable::{LayerTraining, TrainingOptions};
use super::wiring::Node;
use super::{Activation, Cell, Constant, Layer, Loss, Model, Operation, Port, Selector, Value};
use crate::{Error, Result};

impl Model {
    /// Each initial state that is learned becomes a constant. Those come first, so that the flat
    /// parameters end in the given model's. If the model `is_scored`, an output that has values at
    /// masked steps is masked, since the frameworks' losses leave those out.
    pub(crate) fn for_trainer(&self, is_scored: bool) -> Result<Self> {
        let needs_mask =
            |port: &Port| is_scored && self.masked_timeline_of(port) != self.timeline_of(port);
        let states = Vec::from_iter(self.learned_states());
        if states.is_empty() && !self.output_ports().iter().any(needs_mask) {
            return self.clone().with_equal_ties();
        }
        let shift = |value: Value| match value {
            Value::Layer(index) => Value::Layer(states.len() + index),
            input => input,
        };
        let mut nodes = Vec::from_iter(states.iter().map(|&(layer, array)| {
            let cells = self.layers()[layer].as_recurrent().into_iter().flat_map(|it| it.cells());
            let values = cells.flat_map(|cell| cell.initial_state(array)).collect();
            let constant = Layer::from(Constant { values, trainable: true });
            let factor = self.places_of(layer).fold(0.0, |most, it| it.rate_factor.max(most));
            let training = LayerTraining::of(&constant, |_, _| (factor, None));
            Node { training, ..Node::new("@initial_state", constant, Vec::new()) }
        }));
        for index in 0..self.layers().len() {
            let mut node = self.node(index);
            node.sources.iter_mut().for_each(|source| *source = shift(*source));
            let own = (0..states.len()).filter(|&at| states[at].0 == index);
            node.sources.extend(own.map(Value::Layer));
            node.training.options =
                TrainingOptions { learns_initial_state: false, ..node.training.options };
            nodes.push(node);
        }
        let outputs = self.output_ports().iter().map(|port| {
            let mut value = shift(port.value);
            if needs_mask(port) {
                nodes.push(Node::new("@mask", Operation::Mask.into(), vec![value]));
                value = Value::Layer(nodes.len() - 1);
            }
            (port.name.clone(), value)
        });
        let (outputs, inputs) = (outputs.collect(), self.input_ports().iter().map(Port::declared));
        let model = Self::assemble(inputs.collect(), nodes, outputs)?;
        model.with_steps_reversed(self.has_reversed_output()).with_equal_ties()
    }

    /// The layer and the array, 0 for `h` and 1 for the rest, of each initial state that is learned.
    fn learned_states(&self) -> impl Iterator<Item = (usize, usize)> {
        let learns = |layer| self.training_options(layer).learns_initial_state;
        let entries = self.states().iter().filter(move |entry| learns(entry.layer));
        entries.flat_map(|it| (0..2).filter(|&at| it.widths[at] > 0).map(|at| (it.layer, at)))
    }

    /// Stores the values that the constants of [`for_trainer`](Self::for_trainer) have learned.
    pub(crate) fn set_learned_states(&mut self, mut values: &[f32]) -> Result<()> {
        for (layer, array) in Vec::from_iter(self.learned_states()) {
            let Layer::Recurrent(layer) = &mut self.layers.make_mut()?[layer] else { continue };
            for cell in layer.cells_mut() {
                let own = values.split_off(..cell.initial_state(array).len()).unwrap_or_default();
                let stored = if array == 0 { &mut cell.first_hidden } else { &mut cell.first_cell };
                *stored = Some(aview1(own).to_owned());
            }
        }
        Ok(())
    }

    /// The model without the final softmax or sigmoid that the loss of this output applies by
    /// itself, which is exact where the logarithm of a rounded probability is not.
    pub(crate) fn for_loss(self, output: usize, loss: Loss) -> Result<Self> {
        let (mut value, mut is_shared) = (self.output_ports()[output].value, false);
        let (index, activation) = loop {
            let Value::Layer(index) = value else { return Ok(self) };
            let layers = self.sources().iter().filter(|sources| sources.contains(&value));
            let outputs = self.output_ports().iter().filter(|port| port.value == value);
            is_shared |= layers.count() + outputs.count() > 1;
            match &self.layers()[index] {
                Layer::Select(Selector::Last | Selector::Step(_))
                | Layer::Operation(
                    Operation::Mask
                    | Operation::Unmask
                    | Operation::Reverse
                    | Operation::Steps { .. }
                    | Operation::Repeat(_)
                    | Operation::RepeatLike,
                )
                | Layer::Activation(Activation::Linear) => value = self.sources()[index][0],
                Layer::Dense(layer) => break (index, layer.activation),
                Layer::Convolution(layer) => break (index, layer.activation),
                Layer::Activation(activation) => break (index, *activation),
                _ if loss.reads_logits() && self.gives_probabilities(index) => {
                    return Err(Error::Unsupported(format!(
                        "{loss:?} takes logits, and `{}` makes its output from probabilities; put \
                         the softmax or sigmoid after it, or bring the loss to `step_with`",
                        self.names()[index]
                    )));
                }
                _ => return Ok(self),
            }
        };
        let fits = match (activation, loss) {
            (Activation::Softmax | Activation::LogSoftmax, _) if loss.reads_logits() => {
                loss != Loss::BinaryCrossEntropy
            }
            (Activation::Sigmoid, _) if loss.reads_logits() => loss == Loss::BinaryCrossEntropy,
            _ => return Ok(self),
        };
        if !fits {
            Err(Error::Invalid(format!(
                "the model ends in {activation}, which does not fit {loss:?}: softmax goes with \
                 CrossEntropy or Ctc, and sigmoid with BinaryCrossEntropy"
            )))
        } else if is_shared {
            let name = &self.names()[index];
            let reason = format!("the loss applies the {activation} of `{name}` by itself");
            Err(Error::Unsupported(format!("{reason}, so no other layer or output may read it")))
        } else {
            Ok(self.with_logits(index))
        }
    }

    /// Whether a layer's values come from softmaxes or sigmoids alone, with no weights after them.
    fn gives_probabilities(&self, layer: usize) -> bool {
        let mut gives = Vec::new();
        for (layer, sources) in self.layers()[..=layer].iter().zip(self.sources()) {
            let is_final = |it| matches!(it, Activation::Softmax | Activation::Sigmoid);
            gives.push(match layer {
                Layer::Activation(Activation::Linear)
                | Layer::Rescale(_)
                | Layer::Dropout(_)
                | Layer::Select(_)
                | Layer::Operation(_) => {
                    sources.iter().all(|&it| matches!(it, Value::Layer(source) if gives[source]))
                }
                Layer::Dense(layer) => is_final(layer.activation),
                Layer::Convolution(layer) => is_final(layer.activation),
                Layer::Activation(activation) => is_final(*activation),
                _ => false,
            });
        }
        gives[layer]
    }
}

impl Cell {
    /// The `h` that it starts from, or for array 1 its other states.
    fn initial_state(&self, array: usize) -> Array1<f32> {
        let (stored, width) = match array {
            0 => (&self.first_hidden, self.outputs()),
            _ => (&self.first_cell, self.cell_width()),
        };
        stored.clone().unwrap_or_else(|| Array1::zeros(width))
    }
}
