//! Makes the calls of a Keras model on symbolic tensors, and so builds its graph.

mod joins;
mod layers;
mod recurrent;
mod shapes;
mod tensor;

use std::collections::HashSet;

use super::append::refuse;
use super::wiring::{KerasTensorId, LayerCall, Mask, OWN_MASK, Sizes, Wiring};
use super::{FilePart, Keras};
use crate::formats::Selection;
use crate::formats::bounds::Budget;
use crate::formats::draft::{Draft, DraftOutput, Drafted, MaskKind, MaskSource};
use crate::model::Declared;
use crate::{Model, Padding, Result, Value, limits};
use tensor::{Axes, KerasMask, KerasTensor};

/// What each tensor of a call is charged, in bytes. Nested models that are called several times
/// can stand for exponentially many calls.
const TENSOR_COST: u64 = 256;

struct LayerEmitter<'a> {
    keras: &'a Keras,
    /// Of the Keras layer that is being called.
    name: &'a str,
    draft: Draft,
    /// The values that recurrent layers return as their states.
    states: HashSet<Value>,
    budget: Budget,
}

/// The model that gives what Keras gives.
pub(super) fn model(keras: &Keras, wiring: &Wiring, selection: &Selection) -> Result<Model> {
    limits::check("the number of inputs", limits::PORTS, wiring.inputs.len())?;
    limits::check("the number of outputs", limits::PORTS, wiring.outputs.len())?;
    let mut emitter = LayerEmitter {
        keras,
        name: "",
        draft: Draft::default(),
        states: HashSet::new(),
        budget: Budget::for_unpacking(keras.stored_bytes),
    };
    let inputs = wiring.inputs.iter().map(|(name, sizes)| emitter.declare(name, sizes.as_ref()));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let results = emitter.run(wiring, &inputs)?;
    emitter.finish(wiring, results, selection)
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
        let value = Value::Input(self.draft.inputs.len());
        let (name, features) = (name.into(), Some(width));
        self.draft.inputs.push(Declared { name, features, has_time, ..Declared::default() });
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
            Ok(FilePart::Layer(plan)) => {
                let (first, mut training) =
                    (self.draft.nodes.len(), keras.call_training(call.part));
                let results = self.layer(plan, arguments, &call.states)?;
                for node in &mut self.draft.nodes[first..] {
                    if let Drafted::Layer(layer) = &node.layer {
                        node.training = training.next(layer);
                    }
                }
                results
            }
            Err(reason) => return self.refuse(reason),
        };
        self.budget.spend(TENSOR_COST * (arguments.len() + results.len()) as u64)?;
        if keras.mask_ends.contains(&call.part) {
            results.iter_mut().for_each(|result| result.mask = None);
        }
        Ok(results)
    }

    fn give_mask(&self, mask: Mask, inputs: &[KerasTensor], x: &mut KerasTensor) -> Result<()> {
        x.mask = match mask {
            // Keras compares with `!=`, so NaN masks no step.
            Mask::Given(Padding::Value(value), _) if value.is_nan() => None,
            Mask::Given(padding, source) => match inputs[source].value {
                Value::Input(input) => {
                    Some(KerasMask::Of(MaskSource { input, kind: MaskKind::Padding(padding) }))
                }
                Value::Layer(_) => return self.refuse(OWN_MASK),
            },
            Mask::None if self.keras.dialect.is_keras_2() => None,
            Mask::None | Mask::Implied => x.mask,
        };
        Ok(())
    }

    /// Adds a node. `width` is what it gives.
    fn push(
        &mut self,
        name: &str,
        layer: impl Into<Drafted>,
        from: &[KerasTensor],
        width: usize,
    ) -> Result<Value> {
        let layer = layer.into();
        self.budget.spend((width as u64).saturating_mul(4).saturating_add(name.len() as u64))?;
        // An input of open width takes that of the first layer with weights.
        if let ([input], Drafted::Layer(layer)) = (&mut self.draft.inputs[..], &layer)
            && input.features == Some(0)
        {
            input.features = layer.inputs().or(input.features);
        }
        self.draft.push(name, layer, &Vec::from_iter(from.iter().map(|it| it.value)))
    }

    fn finish(
        mut self,
        wiring: &'a Wiring,
        results: Vec<KerasTensor>,
        selection: &Selection,
    ) -> Result<Model> {
        let is_reversed =
            matches!(results[..], [only] if only.is_flipped && only.axes == Axes::Sequence);
        for ((name, _), result) in wiring.outputs.iter().zip(results) {
            self.name = name;
            let result = self.features_last(result)?;
            let result = if is_reversed { result } else { self.in_order(result)? };
            let value = self.spread(result)?.value;
            let is_state = self.states.contains(&value) && selection.outputs.is_empty();
            self.draft.outputs.push(DraftOutput {
                name: name.clone(),
                value,
                layout: None,
                is_state,
            });
        }
        if let Some(open) = self.draft.inputs.iter().find(|input| input.features == Some(0))
            && selection.outputs.is_empty()
        {
            return Err(refuse(&open.name, "its number of features is open"));
        }
        if !selection.has_state_ports {
            self.draft.fold_states(false);
        }
        self.draft.finish(is_reversed)
    }
}
