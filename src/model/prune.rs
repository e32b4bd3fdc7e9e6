//! The part of a model that some of its values need.

use super::wiring::Node;
use super::{Model, Port, Value};
use crate::{Error, Result};

impl Model {
    /// For each input and then each layer, whether one of these values depends on it.
    fn needed_for(&self, values: impl Iterator<Item = Value>) -> Vec<bool> {
        let inputs = self.input_ports().len();
        let place = |value: Value| match value {
            Value::Input(index) => index,
            Value::Layer(index) => inputs + index,
        };
        let mut is_needed = vec![false; inputs + self.sources().len()];
        values.for_each(|value| is_needed[place(value)] = true);
        for (index, sources) in self.sources().iter().enumerate().rev() {
            if is_needed[inputs + index] {
                sources.iter().for_each(|&source| is_needed[place(source)] = true);
            }
        }
        is_needed
    }

    /// Those that an output depends on.
    pub(crate) fn live_layers(&self) -> impl Iterator<Item = usize> {
        let is_needed = self.needed_for(self.output_ports().iter().map(|port| port.value));
        let layers = is_needed.into_iter().skip(self.input_ports().len());
        layers.enumerate().filter_map(|(index, is_needed)| is_needed.then_some(index))
    }

    /// A model that gives these outputs or inner layers, under their names, and has only the inputs
    /// and layers that they need. Of layers that share a name, the last one counts.
    ///
    /// ```
    /// use wgpu_rnn::{Activation, Model};
    ///
    /// let classifier = Model::builder(3).gru(8).last().dense(2, Activation::Linear).build(0)?;
    /// let encoder = classifier.pruned_to(["gru_0"])?;
    /// assert_eq!((encoder.layers().len(), encoder.outputs()), (1, 8));
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    pub fn pruned_to<S: AsRef<str>>(&self, names: impl IntoIterator<Item = S>) -> Result<Self> {
        let find = |name: S| Ok((name.as_ref().to_string(), self.value_named(name.as_ref())?));
        let outputs = names.into_iter().map(find).collect::<Result<Vec<_>>>()?;

        let inputs = self.input_ports().len();
        let is_needed = self.needed_for(outputs.iter().map(|output| output.1));
        let needed = |range: std::ops::Range<usize>| {
            Vec::from_iter(is_needed[range].iter().enumerate().filter(|it| *it.1).map(|it| it.0))
        };
        let (kept_inputs, kept_layers) = (needed(0..inputs), needed(inputs..is_needed.len()));
        if kept_layers.is_empty() {
            return Err(Error::Invalid("name an output that a layer gives".into()));
        }

        let renumber = |value: Value| match value {
            Value::Input(old) => Value::Input(kept_inputs.partition_point(|&kept| kept < old)),
            Value::Layer(old) => Value::Layer(kept_layers.partition_point(|&kept| kept < old)),
        };
        let node = |&index: &usize| {
            let mut node = self.node(index);
            node.sources.iter_mut().for_each(|source| *source = renumber(*source));
            node
        };
        let layout = |(name, _): &(String, Value)| {
            self.output_ports().iter().find(|port| port.name == *name)?.own_layout()
        };
        let layouts = Vec::from_iter(outputs.iter().map(layout));
        let model = Self::assemble(
            kept_inputs.iter().map(|&index| self.input_ports()[index].declared()).collect(),
            kept_layers.iter().map(node).collect(),
            outputs.into_iter().map(|(name, value)| (name, renumber(value))).collect(),
        )?
        .with_output_layouts(layouts)?
        .labelled(self.precision());
        let has_steps = model.output_ports().iter().any(|output| output.has_time);
        Ok(model.with_steps_reversed(self.has_reversed_output() && has_steps))
    }

    pub(crate) fn node(&self, index: usize) -> Node {
        Node {
            name: self.names()[index].clone(),
            layer: self.layers()[index].clone(),
            sources: self.sources()[index].clone(),
            training: self.training_of(index),
        }
    }

    fn value_named(&self, name: &str) -> Result<Value> {
        let outputs = self.output_ports();
        let output = outputs.iter().find(|output| output.name == name).map(|output| output.value);
        let layer = || self.names().iter().rposition(|known| known == name).map(Value::Layer);
        let Some(value) = output.or_else(layer) else {
            let known = Vec::from_iter(outputs.iter().map(|output| &output.name));
            let reason = format!("no output or layer is named {name:?}; the outputs are {known:?}");
            return Err(Error::Invalid(reason));
        };
        if self.has_reversed_output() && !outputs.iter().any(|it: &Port| it.value == value) {
            return Err(Error::Invalid(format!(
                "the model gives its steps last to first, and does not record in which order the \
                 inner layer {name:?} gives its own"
            )));
        }
        Ok(value)
    }
}
