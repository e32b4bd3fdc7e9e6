//! Makes the calls of a Keras model on symbolic tensors, and so builds its graph.

mod joins;
mod layers;
mod recurrent;
mod shapes;
mod tensor;

use std::collections::{HashMap, HashSet};

use super::append::refuse;
use super::wiring::{KerasTensorId, LayerCall, MASK_NONE, Mask, OWN_MASK, Sizes, Wiring};
use super::{FilePart, Keras};
use crate::formats::bounds::Budget;
use crate::formats::unique;
use crate::model::{Declared, Node};
use crate::{Error, Layer, Model, Padding, Result, Value, limits};
use tensor::{Axes, KerasTensor};

/// What each tensor of a call is charged, in bytes. Nested models that are called several times
/// can stand for exponentially many calls.
const TENSOR_COST: u64 = 256;

/// Before the final states that nothing reads are dropped.
const MOST_NODES: usize = 4 * limits::LAYERS;

struct LayerEmitter<'a> {
    keras: &'a Keras,
    /// Of the Keras layer that is being called.
    name: &'a str,
    inputs: Vec<Declared>,
    nodes: Vec<Node>,
    /// For each input, a layer that reads it with no mask.
    unmasked_readers: HashMap<usize, &'a str>,
    /// For each node that only adds zero steps, how many.
    zero_paddings: HashMap<usize, [usize; 2]>,
    budget: Budget,
}

/// The model that gives what Keras gives.
pub(super) fn model(keras: &Keras, wiring: &Wiring) -> Result<Model> {
    limits::check("the number of inputs", limits::PORTS, wiring.inputs.len())?;
    limits::check("the number of outputs", limits::PORTS, wiring.outputs.len())?;
    let mut emitter = LayerEmitter {
        keras,
        name: "",
        inputs: Vec::new(),
        nodes: Vec::new(),
        unmasked_readers: HashMap::new(),
        zero_paddings: HashMap::new(),
        budget: Budget::for_unpacking(keras.stored_bytes),
    };
    let inputs = wiring.inputs.iter().map(|(name, sizes)| emitter.declare(name, sizes.as_ref()));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let results = emitter.run(wiring, &inputs)?;
    // Each such error names a layer that is valid in Keras and has no counterpart here.
    emitter.finish(wiring, results).map_err(|error| match error {
        Error::Invalid(reason) => Error::Unsupported(reason),
        other => other,
    })
}

impl<'a> LayerEmitter<'a> {
    fn refuse<T>(&self, reason: &str) -> Result<T> {
        Err(refuse(self.name, reason))
    }

    /// An input with one axis is a vector, until an embedding reads it.
    fn declare(&mut self, name: &str, sizes: Option<&Sizes>) -> Result<KerasTensor> {
        let (axes, steps, width) = match sizes.map(Vec::as_slice) {
            None => (Axes::Sequence, None, None),
            Some(&[width]) => (Axes::Vector, None, width),
            Some(&[steps, width]) => (Axes::Sequence, steps, width),
            Some(_) => return Err(refuse(name, "an input needs one or two axes after the batch")),
        };
        let (width, has_time) = (width.unwrap_or(0), axes == Axes::Sequence);
        let value = Value::Input(self.inputs.len());
        self.inputs.push(Declared {
            name: name.into(),
            features: Some(width),
            has_time,
            padding: None,
        });
        Ok(KerasTensor { axes, steps, ..KerasTensor::vector(value, width) })
    }

    /// The recursion is bounded by the JSON parser's limit on nesting.
    fn run(&mut self, wiring: &'a Wiring, inputs: &[KerasTensor]) -> Result<Vec<KerasTensor>> {
        if inputs.len() != wiring.inputs.len() {
            return self.refuse("it is not called with one tensor for each of its inputs");
        }
        let mut results: Vec<Vec<KerasTensor>> = Vec::new();
        let get = |results: &[Vec<KerasTensor>], slots: &mut dyn Iterator<Item = KerasTensorId>| {
            let one = |slot| match slot {
                KerasTensorId::Input(index) => Ok(inputs[index]),
                KerasTensorId::Result { call, index } => {
                    results[call].get(index).copied().ok_or(call)
                }
            };
            slots.map(one).collect::<Result<Vec<_>, _>>()
        };
        let keras = self.keras;
        let missing = |call: usize| {
            refuse(
                &keras.parts[wiring.calls[call].part].0,
                "a result is read that it does not give",
            )
        };
        for call in &wiring.calls {
            self.name = &keras.parts[call.part].0;
            let mut arguments = get(&results, &mut call.inputs.iter().copied()).map_err(missing)?;
            self.give_mask(call.mask, inputs, &mut arguments[0])?;
            results.push(self.call(call, &arguments)?);
        }
        get(&results, &mut wiring.outputs.iter().map(|output| output.1)).map_err(missing)
    }

    fn call(&mut self, call: &LayerCall, arguments: &[KerasTensor]) -> Result<Vec<KerasTensor>> {
        let keras = self.keras;
        self.budget.spend(keras.part_bytes[call.part] as u64)?;
        let mut results = match &keras.parts[call.part].1 {
            Ok(FilePart::Model(wiring)) => self.run(wiring, arguments)?,
            Ok(FilePart::Layer(plan)) => self.layer(plan, arguments)?,
            Err(reason) => return self.refuse(reason),
        };
        self.budget.spend(TENSOR_COST * (arguments.len() + results.len()) as u64)?;
        if keras.mask_ends.contains(&call.part) {
            results.iter_mut().for_each(|result| result.has_mask = false);
        }
        Ok(results)
    }

    /// A mask that a call is given must be the one that we apply to its input anyway.
    fn give_mask(&self, mask: Mask, inputs: &[KerasTensor], x: &mut KerasTensor) -> Result<()> {
        match mask {
            Mask::Given(Padding::Value(value), _) if value.is_nan() && x.padded_by.is_none() => {}
            Mask::Given(padding, source) => {
                let is_ours = |input: usize| {
                    inputs[source].value == Value::Input(input)
                        && self.inputs[input].padding == Some(padding)
                };
                if !x.padded_by.is_some_and(is_ours) {
                    return self.refuse(OWN_MASK);
                }
                x.has_mask = true;
            }
            Mask::None if x.has_mask && self.keras.dialect.obeys_mask_none() => {
                return self.refuse(MASK_NONE);
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds a node. `width` is what it gives.
    fn push(
        &mut self,
        name: String,
        layer: Layer,
        from: &[KerasTensor],
        width: usize,
    ) -> Result<Value> {
        limits::check("the number of layers", MOST_NODES, self.nodes.len() + 1)?;
        self.budget.spend((width as u64).saturating_mul(4).saturating_add(name.len() as u64))?;
        for source in from {
            if let (Value::Input(input), None) = (source.value, source.padded_by) {
                self.unmasked_readers.insert(input, self.name);
            }
        }
        // An input of open width takes that of the first layer with weights.
        if let ([input], Some(features)) = (&mut self.inputs[..], layer.inputs()) {
            input.features = input.features.map(|known| if known == 0 { features } else { known });
        }
        self.nodes.push(Node { name, layer, sources: from.iter().map(|it| it.value).collect() });
        Ok(Value::Layer(self.nodes.len() - 1))
    }

    fn finish(mut self, wiring: &'a Wiring, results: Vec<KerasTensor>) -> Result<Model> {
        let is_reversed =
            matches!(results[..], [only] if only.is_flipped && only.axes == Axes::Sequence);
        let (mut outputs, mut taken) = (Vec::new(), HashSet::new());
        for ((name, _), result) in wiring.outputs.iter().zip(results) {
            self.name = name;
            let result = self.features_last(result)?;
            let result = if is_reversed { result } else { self.in_order(result)? };
            let result = self.spread(result)?;
            if let (Value::Input(input), None) = (result.value, result.padded_by) {
                self.unmasked_readers.insert(input, name);
            }
            // As Keras 2 names the outputs that share a layer.
            let numbered = (1..).map(|number| format!("{name}_{number}"));
            let mut names = [name.clone()].into_iter().chain(numbered);
            outputs.extend(names.find(|it| taken.insert(it.clone())).map(|it| (it, result.value)));
        }
        for (index, input) in self.inputs.iter().enumerate() {
            if let Some(reader) = input.padding.and(self.unmasked_readers.get(&index)) {
                return Err(refuse(reader, "it reads an input that only other layers mask"));
            }
            if input.features == Some(0) {
                return Err(refuse(&input.name, "its number of features is open"));
            }
        }
        let (mut nodes, mut taken) = (without_unread(self.nodes, &mut outputs), HashSet::new());
        // The nodes of one stack of cells share its name.
        let others = nodes.iter_mut().filter(|node| node.layer.as_recurrent().is_none());
        others.for_each(|node| node.name = unique(&node.name, &mut taken));
        if nodes.is_empty() {
            return Err(Error::Unsupported("the model has no layer that does anything".into()));
        }
        let model = Model::assemble(self.inputs, nodes, outputs)?;
        if is_reversed { model.with_reversed_output() } else { Ok(model) }
    }
}

/// Keeps the nodes that an output depends on, and renumbers the values.
fn without_unread(mut nodes: Vec<Node>, outputs: &mut [(String, Value)]) -> Vec<Node> {
    let mut is_read = vec![false; nodes.len()];
    let mut pending = Vec::from_iter(outputs.iter().map(|output| output.1));
    while let Some(value) = pending.pop() {
        if let Value::Layer(index) = value
            && !std::mem::replace(&mut is_read[index], true)
        {
            pending.extend(&nodes[index].sources);
        }
    }
    let kept = Vec::from_iter((0..nodes.len()).filter(|&index| is_read[index]));
    let sources = nodes.iter_mut().flat_map(|node| &mut node.sources);
    for value in sources.chain(outputs.iter_mut().map(|output| &mut output.1)) {
        if let Value::Layer(index) = value {
            *index = kept.partition_point(|earlier| earlier < index);
        }
    }
    nodes.into_iter().zip(is_read).filter_map(|(node, is_read)| is_read.then_some(node)).collect()
}
