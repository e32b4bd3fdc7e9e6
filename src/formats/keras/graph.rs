//! Reads the wiring of a Sequential or Functional model from its configuration.

use std::cell::OnceCell;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::arguments::{Arguments, Reference, nodes, tensors};
use super::config::{class, flag, items, layers, name, number};
use super::known::NO_EFFECT;
use super::plan::{Dialect, Planned};
use super::wiring::{KerasTensorId, LayerCall, Mask, OWN_MASK, Sizes, Wiring};
use crate::formats::shown;
use crate::{Error, Padding, Result, limits};

/// Of one layer's calls, this many are searched for further obstacles.
const MOST_CALLS: usize = 16;

/// A mask that takes more operations than this to spell out is not followed.
const MOST_MASK_OPERATIONS: usize = 256;

const UNKNOWN_CALL: &str = "it is called in a way that is not supported";

pub(super) struct KerasGraph<'a> {
    model: &'a Value,
    layers: &'a [Value],
    positions: HashMap<&'a str, usize>,
    /// The position of each of the model's inputs, by name.
    inputs: HashMap<&'a str, usize>,
    /// For each layer, its index among the file's parts, and any reason that it cannot be taken.
    pub parts: Vec<(usize, Option<String>)>,
    /// For each layer, whether training changes its result.
    differs: Vec<OnceCell<bool>>,
    dialect: Dialect,
}

/// The position of a layer, and of one of its calls.
type NodeId = (usize, usize);

/// The index of each call in a wiring; `None` while it waits for its inputs.
type Made = HashMap<NodeId, Option<usize>>;

impl<'a> KerasGraph<'a> {
    pub fn new(model: &'a Value, parts: Vec<(usize, Option<String>)>, dialect: Dialect) -> Self {
        let layers = layers(model).map_or(&[][..], Vec::as_slice);
        let positions = layers.iter().enumerate().map(|(at, layer)| (name(layer), at)).collect();
        let inputs = ends(model, "input_layers").into_iter().zip(0..).map(|(it, at)| (it.0, at));
        let differs = vec![OnceCell::new(); layers.len()];
        Self { model, layers, positions, inputs: inputs.collect(), parts, differs, dialect }
    }

    fn is_sequential(&self) -> bool {
        class(self.model) == "Sequential"
    }

    pub fn input_names(&self) -> Vec<String> {
        match self.layers.first().filter(|_| self.is_sequential()) {
            Some(first) if class(first) == "InputLayer" => vec![name(first).into()],
            Some(first) => vec![format!("{}_input", name(first))],
            None => ends(self.model, "input_layers").iter().map(|it| it.0.into()).collect(),
        }
    }

    /// Each with its layer's name, which is numbered if it comes again, as Keras 2 does.
    pub fn outputs(&self) -> Vec<(String, Reference<'a>)> {
        let references = match self.is_sequential() {
            true => Vec::from_iter(self.layers.last().map(|last| Reference(name(last), 0, 0))),
            false => ends(self.model, "output_layers"),
        };
        let mut taken = HashSet::new();
        let named = |output: Reference<'a>| {
            let numbered = (1..).map(|number| format!("{}_{number}", output.0));
            let mut names = [output.0.to_string()].into_iter().chain(numbered);
            Some((names.find(|name| taken.insert(name.clone()))?, output))
        };
        // One too many is enough for the refusal.
        references.into_iter().take(limits::PORTS + 1).filter_map(named).collect()
    }

    /// The outputs or layers of these names; all outputs if there are none.
    pub fn select(&self, names: &[String]) -> Result<Vec<(String, Reference<'a>)>> {
        let outputs = self.outputs();
        let find = |wanted: &String| {
            let output = outputs.iter().find(|(name, _)| name == wanted).map(|output| output.1);
            let layer = self.positions.get(&**wanted).map(|&index| &self.layers[index]);
            let layer = layer.filter(|layer| nodes(layer).len() <= 1);
            let found = output.or(layer.map(|layer| Reference(name(layer), 0, 0)));
            found.map(|found| (wanted.clone(), found)).ok_or_else(|| {
                let known = Vec::from_iter(outputs.iter().map(|output| &output.0));
                Error::Invalid(format!(
                    "no output, and no layer that is called once, is named {wanted:?}; the outputs \
                     are {known:?}"
                ))
            })
        };
        if names.is_empty() { Ok(outputs) } else { names.iter().map(find).collect() }
    }

    pub fn wiring(&self) -> Planned<Wiring> {
        self.wiring_of(&self.outputs())
    }

    /// The calls that these outputs need.
    pub fn wiring_of(&self, outputs: &[(String, Reference<'a>)]) -> Planned<Wiring> {
        if self.is_sequential() {
            return self.sequence(outputs);
        }
        let declared = ends(self.model, "input_layers");
        if declared.len() != self.inputs.len() {
            return Err("the model lists an input twice".into());
        }
        let input = |it: &Reference| (it.0.into(), self.layer(*it).and_then(input_sizes));
        let inputs = declared.iter().map(input).collect();
        let mut wiring = Wiring { inputs, calls: Vec::new(), outputs: Vec::new() };
        let mut made = HashMap::new();
        for &(ref name, output) in outputs {
            self.trace(self.find(output, true)?, &mut made, &mut wiring.calls)?;
            wiring.outputs.push((name.clone(), self.slot(output, true, &made)?));
        }
        // A call that nothing reads shows that this release numbers them in yet another way.
        let is_whole = outputs == self.outputs();
        let nested = self.layers.iter().enumerate().filter(|it| is_whole && layers(it.1).is_some());
        for (index, layer) in nested {
            let read = (0..nodes(layer).len()).filter(|&at| made.contains_key(&(index, at)));
            if (1..nodes(layer).len()).contains(&read.count()) {
                return Err(self.blame(index, UNKNOWN_CALL));
            }
        }
        Ok(wiring)
    }

    /// What is wrong with each layer and each call, whether or not a path gets that far.
    pub fn all_obstacles(&self) -> impl Iterator<Item = String> {
        // These operations spell out a mask, and are judged with the call that takes it.
        let is_layer = |&index: &usize| {
            !["NotEqual", "Any", "LogicalOr", "ZerosLike", "OnesLike", "BroadcastTo"]
                .iter()
                .any(|name| is_operation(&self.layers[index], name))
        };
        (0..self.layers.len()).filter(is_layer).filter_map(|index| {
            let call = |node| self.arguments(index, node).map(drop);
            self.check(index)
                .and_then(|()| {
                    nodes(&self.layers[index]).iter().take(MOST_CALLS).try_for_each(call)
                })
                .err()
        })
    }

    fn blame(&self, index: usize, reason: &str) -> String {
        format!("layer `{}`: {reason}", shown(name(&self.layers[index])))
    }

    fn check(&self, index: usize) -> Planned<()> {
        match &self.parts[index].1 {
            // A nested model's reason names the layer within it.
            Some(reason) if reason.starts_with("layer `") => Err(reason.clone()),
            Some(reason) => Err(self.blame(index, reason)),
            None => Ok(()),
        }
    }

    fn sequence(&self, outputs: &[(String, Reference<'a>)]) -> Planned<Wiring> {
        let position = |output: &Reference| self.positions[output.0];
        let last = outputs.iter().map(|(_, output)| position(output)).max();
        let last = last.ok_or("a Sequential model has no layers")?;
        let (mut calls, mut slot) = (Vec::new(), KerasTensorId::Input(0));
        for (call, &(part, _)) in self.parts[..=last].iter().enumerate() {
            self.check(call)?;
            let (inputs, states) = (vec![slot], Vec::new());
            calls.push(LayerCall { part, inputs, states, mask: Mask::Implied });
            slot = KerasTensorId::Result { call, index: 0 };
        }
        let inputs = self.input_names().into_iter().map(|name| (name, input_sizes(self.model)));
        let outputs = outputs.iter().map(|(name, output)| {
            (name.clone(), KerasTensorId::Result { call: position(output), index: 0 })
        });
        Ok(Wiring { inputs: inputs.collect(), calls, outputs: outputs.collect() })
    }

    fn layer(&self, reference: Reference) -> Option<&'a Value> {
        Some(&self.layers[*self.positions.get(reference.0)?])
    }

    /// The call that gave a tensor; `None` for an input.
    fn find(&self, reference: Reference, is_output: bool) -> Planned<Option<NodeId>> {
        if self.inputs.contains_key(reference.0) {
            return Ok(None);
        }
        let missing = || format!("there is no layer `{}`", shown(reference.0));
        let index = *self.positions.get(reference.0).ok_or_else(missing)?;
        let layer = &self.layers[index];
        // A nested model counts its own definition as a call. Keras 3 does so only in a list of
        // outputs, and not for a Sequential one.
        let counts_itself = layers(layer).is_some()
            && (self.dialect.0 < Some((3, 0)) || is_output && class(layer) != "Sequential");
        let call = match nodes(layer).len() {
            1 => Some(0),
            count => reference.1.checked_sub(counts_itself.into()).filter(|&call| call < count),
        };
        Ok(Some((index, call.ok_or_else(|| self.blame(index, UNKNOWN_CALL))?)))
    }

    fn node(&self, reference: Reference) -> Option<&'a Value> {
        let (layer, call) = self.find(reference, false).ok()??;
        Some(&nodes(&self.layers[layer])[call])
    }

    fn slot(&self, tensor: Reference, is_output: bool, made: &Made) -> Planned<KerasTensorId> {
        let Some(id) = self.find(tensor, is_output)? else {
            return Ok(KerasTensorId::Input(self.inputs[tensor.0]));
        };
        let call = made[&id].ok_or_else(|| self.blame(id.0, "it depends on its own result"))?;
        Ok(KerasTensorId::Result { call, index: tensor.2 })
    }

    /// Adds a call after all that it needs. A stack stands in for recursion, as a path can be long.
    fn trace(
        &self,
        last: Option<NodeId>,
        made: &mut Made,
        calls: &mut Vec<LayerCall>,
    ) -> Planned<()> {
        let mut stack = Vec::from_iter(last.map(|id| (id, None::<Arguments>)));
        while let Some((id @ (index, call), arguments)) = stack.pop() {
            if let Some(Arguments { inputs, states, masks, .. }) = arguments {
                let inputs = inputs.into_iter().map(|input| self.slot(input, false, made));
                let inputs = inputs.collect::<Planned<_>>()?;
                let mask = self.mask(index, masks.as_deref())?;
                made.insert(id, Some(calls.len()));
                calls.push(LayerCall { part: self.parts[index].0, inputs, states, mask });
            } else if let Entry::Vacant(entry) = made.entry(id) {
                entry.insert(None);
                self.check(index)?;
                let arguments = self.arguments(index, &nodes(&self.layers[index])[call])?;
                let needs = arguments.inputs.iter().rev().map(|&input| self.find(input, false));
                let needs = needs.collect::<Planned<Vec<_>>>()?;
                stack.push((id, Some(arguments)));
                stack.extend(needs.into_iter().flatten().map(|id| (id, None)));
            }
        }
        Ok(())
    }

    fn arguments(&self, index: usize, node: &'a Value) -> Planned<Arguments<'a>> {
        let layer = &self.layers[index];
        let arguments = Arguments::of(layer, node).map_err(|reason| self.blame(index, &reason))?;
        let differs = || *self.differs[index].get_or_init(|| differs_in_training(&layer["config"]));
        if arguments.is_training && differs() {
            let reason = "it is called with training=True, so its output is random or depends on \
                          the batch";
            return Err(self.blame(index, reason));
        }
        self.mask(index, arguments.masks.as_deref())?;
        Ok(arguments)
    }

    fn mask(&self, index: usize, masks: Option<&[Reference<'a>]>) -> Planned<Mask> {
        let mask = match masks {
            None => Some(Mask::Implied),
            Some([]) => Some(Mask::None),
            Some(&[mask]) => self.padding(mask).map(|(padding, input)| Mask::Given(padding, input)),
            Some(_) => None,
        };
        mask.ok_or_else(|| self.blame(index, OWN_MASK))
    }

    /// The padding that a mask leaves out, and the input in which it looks for it. A merge joins the
    /// masks of its inputs with `LogicalOr`, and Concatenate takes `Any` of them after spreading each
    /// over its features. That changes nothing where they are one.
    fn padding(&self, mask: Reference<'a>) -> Option<(Padding, usize)> {
        let operands = |reference| {
            let given = self.node(reference)?["args"].as_array()?.iter().filter_map(tensors);
            Some(Vec::from_iter(given.flatten()))
        };
        let is = |reference, names: &[&str]| {
            let is_last_axis =
                |layer: &Value| layer["config"].get("axis").is_none_or(|it| *it == -1);
            self.layer(reference).is_some_and(|layer| {
                is_last_axis(layer) && names.iter().any(|name| is_operation(layer, name))
            })
        };
        // Each with whether it has an axis for the features.
        let (mut pending, mut found) = (vec![(mask, false)], None);
        for _ in 0..MOST_MASK_OPERATIONS {
            let Some((mask, is_spread)) = pending.pop() else { return found };
            let parts = operands(mask)?;
            let mut follow = |parts: Vec<_>, is_spread| {
                pending.extend(parts.into_iter().map(|part| (part, is_spread)));
            };
            match (&parts[..], is_spread) {
                _ if is(mask, &["LogicalOr"]) && parts.len() == 2 => follow(parts, is_spread),
                (&[joined], false) if is(mask, &["Any"]) && is(joined, &["Concatenate"]) => {
                    follow(operands(joined)?, true);
                }
                ([_], true) if is(mask, &["BroadcastTo"]) => follow(parts, true),
                ([_], true) if is(mask, &["ExpandDims"]) => follow(parts, false),
                (_, true) if is(mask, &["ZerosLike"]) => {}
                // A part with no mask makes every step count, and no step holds this padding.
                (_, true) if is(mask, &["OnesLike"]) => return Some((Padding::Value(f32::NAN), 0)),
                (_, true) => return None,
                (_, false) => {
                    let own = self.comparison(mask)?;
                    found = Some(own).filter(|_| found.is_none_or(|found| found == own));
                    found?;
                }
            }
        }
        None
    }

    /// Keras 3 writes an Embedding's mask as `NotEqual(input, 0)`, and Masking's as `Any` over such
    /// a comparison.
    fn comparison(&self, mask: Reference<'a>) -> Option<(Padding, usize)> {
        let operand = |reference| Reference::of(&self.node(reference)?["args"][0]);
        let operation = self.layer(mask)?;
        let is_any = is_operation(operation, "Any")
            && operation["config"]["axis"] == -1
            && !flag(&operation["config"]["keepdims"]);
        let comparison = if is_any { operand(mask)? } else { mask };
        self.layer(comparison).filter(|layer| is_operation(layer, "NotEqual"))?;
        let value = number(&self.node(comparison)?["args"][1])?;
        let padding = match is_any {
            true => Padding::Value(value),
            false => Padding::Token(Some(value as u32).filter(|&token| token as f32 == value)?),
        };
        let earlier = |&reference: &Reference<'a>| {
            self.layer(reference).filter(|layer| NO_EFFECT.contains(&&*class(layer)))?;
            operand(reference)
        };
        let mut sources = std::iter::successors(operand(comparison), earlier).take(8);
        Some((padding, *sources.find_map(|source| self.inputs.get(source.0))?))
    }
}

/// An `.h5` file does not tell operations from layers.
fn is_operation(layer: &Value, name: &str) -> bool {
    class(layer).trim_start_matches("ops.") == name
}

fn ends<'a>(model: &'a Value, key: &str) -> Vec<Reference<'a>> {
    tensors(&model["config"][key]).unwrap_or_default()
}

/// What a layer records of its input's shape. A model may leave that to its first layer.
fn input_sizes(layer: &Value) -> Option<Sizes> {
    let first = || input_sizes(layers(layer)?.first()?);
    let keys = ["batch_shape", "batch_input_shape", "build_input_shape"];
    let Some(shape) = keys.iter().find_map(|key| items(&layer["config"][key])) else {
        return first();
    };
    let size = |size: &Value| Some(size.as_u64()?.min(limits::STEPS as u64) as usize);
    Some(shape.iter().skip(1).map(size).collect())
}

fn differs_in_training(config: &Value) -> bool {
    let differs = |(key, value): (&String, &Value)| match &**key {
        "rate" | "stddev" | "dropout" | "recurrent_dropout" => value.as_f64() != Some(0.0),
        "momentum" => true,
        _ => differs_in_training(value),
    };
    match config {
        Value::Object(fields) => fields.iter().any(differs),
        Value::Array(items) => items.iter().any(differs_in_training),
        _ => false,
    }
}
