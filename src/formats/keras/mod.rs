//! Keras 2 and 3: `.keras` archives, whole models in HDF5, and weights-only files.

mod cell;
mod graph;
mod hdf5;
mod plan;
mod store;

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use serde_json::Value;

use super::archive::Archive;
use super::offer::{Kind, Offer, Outline};
use super::tensor::with_rank;
use super::{Chain, Source, Stated, bounds, damaged, shown, unique};
use crate::{
    Activation, Dense, Embedding, Error, Layer, Model, Padding, Recurrent, Result, Rule, Selector,
    limits,
};
use graph::Call;
use hdf5::{Tree, join};
use plan::{Dialect, Plan, Planned, RecurrentPlan};
use store::Store;

const LONGEST_CONFIGURATION: usize = 32 << 20;

struct Keras {
    /// Every layer, those of nested models included, each after its own layers.
    parts: Vec<(String, Planned<Part>)>,
    whole: Planned<Vec<Call>>,
    /// The parts after which the Keras that wrote the file forgets the mask.
    mask_ends: HashSet<usize>,
}

#[expect(clippy::large_enum_variant, reason = "nearly every part is a layer")]
enum Part {
    Layer(Plan),
    /// The calls index [`Keras::parts`].
    Model(Vec<Call>),
}

/// `folder` is where the archive has its `config.json`.
pub(super) fn open_archive(mut archive: Archive, folder: &str) -> Result<Box<dyn Source>> {
    let mut read = |name: &str| archive.read(&format!("{folder}{name}"));
    let (metadata, model) = (json(&read("metadata.json")?)?, json(&read("config.json")?)?);
    let weights = read("model.weights.h5")?;
    drop(archive);
    open(&Tree::read(weights)?, &model, metadata["keras_version"].as_str())
}

pub(super) fn open_hdf5(bytes: Bytes) -> Result<Box<dyn Source>> {
    let tree = Tree::read(bytes)?;
    let model = tree.text("", "model_config").map(|text| json(text.as_bytes())).transpose()?;
    open(&tree, &model.unwrap_or_default(), tree.text("", "keras_version"))
}

fn json(text: &[u8]) -> Result<Value> {
    limits::check("the bytes of the Keras configuration", LONGEST_CONFIGURATION, text.len())?;
    serde_json::from_slice(text).map_err(|error| damaged("Keras", error))
}

fn open(tree: &Tree, model: &Value, version: Option<&str>) -> Result<Box<dyn Source>> {
    let dialect = Dialect::of(version);
    // Keras 1 put no version in a weights-only file, but its names are its own.
    let is_first = |path: &String| {
        ["_W", "_W:0", "_U_i", "_U_i:0", "_U_z", "_U_z:0"].iter().any(|end| path.ends_with(end))
    };
    if dialect.0.map_or_else(|| tree.datasets.keys().any(is_first), |version| version < (2, 0)) {
        let advice = "load it in Keras 2, which converts it, and save it again";
        return Err(Error::Unsupported(format!("Keras 1 files are not supported; {advice}")));
    }
    let reason = "the file holds weights, but does not say how they are connected";
    let mut keras =
        Keras { parts: Vec::new(), whole: Err(reason.into()), mask_ends: HashSet::new() };
    let store = Store::of(tree);
    if graph::layers(model).is_some() {
        keras.whole = keras.add_model(dialect, model, &store, "")?;
    } else {
        let infer =
            |(name, variables): (String, Vec<_>)| (name, plan::infer(&variables).map(Part::Layer));
        keras.parts = store.layers()?.into_iter().map(infer).collect();
    }
    if keras.parts.is_empty() && !tree.has_group("vars") {
        return Err(Error::Format("an HDF5 file with no Keras layers in it".into()));
    }
    let mut taken = HashSet::new();
    keras.parts.iter_mut().for_each(|(name, _)| *name = unique(name, &mut taken));
    Ok(Box::new(keras))
}

impl Keras {
    /// Its recursion is bounded by the JSON parser's limit on nesting.
    fn add_model(
        &mut self,
        dialect: Dialect,
        model: &Value,
        store: &Store,
        prefix: &str,
    ) -> Result<Planned<Vec<Call>>> {
        let (mut indices, mut counts) = (Vec::new(), HashMap::new());
        for layer in graph::layers(model).into_iter().flatten() {
            limits::check("the number of layers in the file", bounds::PARTS, self.parts.len())?;
            let class = layer["class_name"].as_str().unwrap_or_default();
            let store = store.child(graph::name(layer), class, &mut counts)?;
            let name = join(prefix, graph::name(layer));
            let part = match graph::layers(layer) {
                Some(_) => self.add_model(dialect, layer, &store, &name)?.map(Part::Model),
                None => dialect.plan(layer, &store).map(Part::Layer),
            };
            self.mask_ends.extend(dialect.ends_mask(layer).then_some(self.parts.len()));
            indices.push(self.parts.len());
            self.parts.push((name, part));
        }
        let calls =
            graph::path(model, |layer| self.parts[indices[layer]].1.as_ref().err().cloned());
        Ok(calls.map(|calls| {
            calls.into_iter().map(|call| Call { layer: indices[call.layer], ..call }).collect()
        }))
    }

    /// Refuses a recurrent layer that Keras would run on the padding too, as a model's mask holds
    /// for all its layers. Returns whether the mask has ended after these calls.
    fn check_mask(&self, calls: &[Call], mut has_ended: bool) -> Result<bool> {
        for call in calls {
            match &self.parts[call.layer] {
                (_, Ok(Part::Model(calls))) => has_ended = self.check_mask(calls, has_ended)?,
                (name, Ok(Part::Layer(Plan::Recurrent(_)))) if has_ended => {
                    return Err(Error::Unsupported(format!(
                        "layer `{}` does not get the mask in Keras 3.16, which drops it after a \
                         recurrent or TimeDistributed layer; a layer list masks every layer, as \
                         Keras 3.15 does",
                        shown(name)
                    )));
                }
                _ => has_ended |= self.mask_ends.contains(&call.layer),
            }
        }
        Ok(has_ended)
    }

    fn append_calls(&self, calls: &[Call], chain: &mut Chain) -> Result<()> {
        for call in calls {
            if call.is_masked && !chain.is_masked() {
                let name = shown(&self.parts[call.layer].0);
                return Err(Error::Unsupported(format!(
                    "layer `{name}` is given a mask of its own"
                )));
            }
            self.append(call.layer, Stated::default(), chain)?;
            if call.takes_state {
                chain.select(Selector::Final)?;
            }
        }
        Ok(())
    }
}

impl Source for Keras {
    fn offers(&self) -> Vec<Offer> {
        let offer = |(name, part): &(String, Planned<Part>)| Offer {
            name: name.clone(),
            outline: part.as_ref().map(outline).map_err(String::clone),
        };
        self.parts.iter().map(offer).collect()
    }

    fn append(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        let (name, part) = &self.parts[index];
        let plan = match part.as_ref().map_err(|reason| Error::Unsupported(reason.clone()))? {
            Part::Model(calls) => {
                return stated.check_empty(name).and_then(|()| self.append_calls(calls, chain));
            }
            Part::Layer(plan) => plan,
        };
        let layer: Layer = match plan {
            Plan::Flatten if !chain.has_selector() => {
                return Err(Error::Unsupported(format!(
                    "layer `{}`: Flatten over the steps of a sequence is not supported",
                    shown(name)
                )));
            }
            Plan::Nothing | Plan::Flatten => return stated.check_empty(name),
            Plan::Masking(value) => {
                return stated
                    .check_empty(name)
                    .and_then(|()| chain.pad(name, Padding::Value(*value)));
            }
            Plan::Recurrent(plan) => return append_recurrent(name, plan, stated, chain),
            Plan::Activation(activation) => (*activation).into(),
            Plan::Embedding { table, mask_zero } => {
                if *mask_zero {
                    chain.pad(name, Padding::Token(0))?;
                }
                Embedding { table: cell::matrix(table)?.to_owned() }.into()
            }
            Plan::Dense { kernel, bias, activation } => {
                let activation =
                    activation.or(stated.activation).ok_or_else(|| unstated(name, ":linear"))?;
                let weights = cell::matrix(kernel)?.t().as_standard_layout().into_owned();
                let bias = bias.as_ref().and_then(|bias| bias.values.as_ref());
                let bias = bias.map(|bias| with_rank(bias.to_owned(), name)).transpose()?;
                Dense { weights, bias, activation }.into()
            }
        };
        chain.push(name, stated.reconcile(layer, name)?)
    }

    fn network(&self) -> Result<Model> {
        let calls = self.whole.as_ref().map_err(|reason| Error::Unsupported(reason.clone()))?;
        let mut chain = Chain::default();
        self.append_calls(calls, &mut chain)?;
        if chain.is_masked() {
            self.check_mask(calls, false)?;
        }
        chain.finish()
    }
}

fn append_recurrent(
    name: &str,
    plan: &RecurrentPlan,
    stated: Stated,
    chain: &mut Chain,
) -> Result<()> {
    if chain.is_masked() && chain.is_flipped() {
        return Err(Error::Unsupported(format!(
            "layer `{}` follows go_backwards in a masked model, where Keras reverses the steps but not their mask",
            shown(name)
        )));
    }
    if plan.backwards {
        chain.flip();
    }
    let cells = plan.cells.iter().map(|(variables, recorded)| {
        let is_stated =
            stated.activation.is_some() && (stated.gate.is_some() || variables.rule == Rule::ELMAN);
        let rule = match recorded {
            Some(rule) => *rule,
            None if is_stated => stated.rule(variables.rule, name)?,
            None => return Err(unstated(name, usual_activations(variables.rule))),
        };
        variables.build(rule)
    });
    let cells: Vec<_> = cells.collect::<Result<_>>()?;
    let layers = match plan.merge {
        Some(merge) => vec![Recurrent::from_cells(crate::Direction::Both(merge), cells)?],
        None => cells.into_iter().map(Recurrent::forward).collect(),
    };
    for layer in layers {
        chain.push(name, stated.reconcile(layer.into(), name)?)?;
    }
    if plan.final_only { chain.select(Selector::Final) } else { Ok(()) }
}

fn usual_activations(rule: Rule) -> &'static str {
    if rule == Rule::ELMAN { ":tanh" } else { ":tanh:sigmoid" }
}

fn unstated(name: &str, usual: &str) -> Error {
    let older = "; before Keras 2.3 and TensorFlow 2 the default for gates was hard_sigmoid_keras2";
    Error::Invalid(format!(
        "a weights-only file does not record activations; state them, as in `{}{usual}`{}",
        shown(name),
        if usual.ends_with("sigmoid") { older } else { "" }
    ))
}

fn outline(part: &Part) -> Outline {
    let plan = match part {
        Part::Model(_) => return Outline::weightless(Kind::Other("nested model")),
        Part::Layer(plan) => plan,
    };
    match plan {
        Plan::Nothing | Plan::Flatten => Outline::weightless(Kind::Unlisted),
        Plan::Masking(_) => Outline::weightless(Kind::Other("masking")),
        Plan::Activation(activation) => Outline {
            notes: vec![activation.to_string()],
            ..Outline::of(&Layer::Activation(*activation))
        },
        Plan::Embedding { table, .. } => {
            Outline::new(Kind::Embedding, table.shape()[0], table.shape()[1])
        }
        Plan::Dense { kernel, activation, .. } => Outline {
            notes: activation.iter().map(Activation::to_string).collect(),
            to_state: if activation.is_none() { ":linear" } else { "" },
            ..Outline::new(Kind::Dense, kernel.shape()[0], kernel.shape()[1])
        },
        Plan::Recurrent(plan) => {
            let ((first, recorded), last) = (&plan.cells[0], &plan.cells[plan.cells.len() - 1].0);
            let directions = 1 + usize::from(plan.merge.is_some());
            let copies = if plan.merge == Some(crate::Merge::Concat) { 2 } else { 1 };
            let widths = (first.inputs, last.units * copies);
            let mut outline =
                Outline::recurrent(first.rule, widths, plan.cells.len() / directions, directions);
            outline.notes.extend(plan.final_only.then(|| "final state only".into()));
            outline.to_state = if recorded.is_none() { usual_activations(first.rule) } else { "" };
            outline
        }
    }
}
