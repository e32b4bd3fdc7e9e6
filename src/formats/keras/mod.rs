//! Keras 2 and 3: `.keras` archives, whole models in HDF5, and weights-only files.

mod activation;
mod append;
mod arguments;
mod cell;
mod config;
mod emit;
mod featurewise;
mod graph;
mod hdf5;
mod infer;
mod known;
mod outline;
mod plan;
mod store;
mod tensors;
mod training;
mod weightless;
mod window;
mod wiring;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use bytes::Bytes;
use ndarray::ArrayD;
use serde_json::Value;

use super::archive::Archive;
use super::catalog::TensorInfo;
use super::kind::{NO_WEIGHTS, SHARDS};
use super::offer::Offer;
use super::{Chain, ParsedFile, Selection, Stated, bounds, obstacles, unique};
use crate::{Error, Model, Result, limits};
use graph::KerasGraph;
use hdf5::{Tree, join};
use plan::{Dialect, LayerPlan, Planned};
use store::{Variable, VariableStore};
use tensors::NamedVariables;
use training::CallTraining;
use wiring::Wiring;

/// A layer's index among the parts, and any reason that it cannot be taken.
type LayerPart = (usize, Option<String>);

struct Keras {
    dialect: Dialect,
    /// Every layer, those of nested models included, each after its own layers.
    parts: Vec<(String, Planned<FilePart>)>,
    /// The bytes of each part's own weights, where the file has a configuration.
    part_bytes: Vec<usize>,
    /// The bytes of all weights.
    stored_bytes: usize,
    /// The model's configuration, and for each of its layers its part. `None` for a weights-only file.
    network: Option<(Value, Vec<LayerPart>)>,
    /// What is wrong with any layer or call, for when the model does not load whole.
    obstacles: Vec<String>,
    /// The parts after which the Keras that wrote the file forgets the mask.
    mask_ends: HashSet<usize>,
    /// For each part, whether each of its cells is frozen; none in a weights-only file.
    frozen: Vec<Vec<bool>>,
    tensors: NamedVariables,
}

#[expect(clippy::large_enum_variant, reason = "nearly every part is a layer")]
enum FilePart {
    Layer(LayerPlan),
    Model(Wiring),
}

/// `folder` is where the archive has its `config.json`.
pub(super) fn open_archive(mut archive: Archive, folder: &str) -> Result<Box<dyn ParsedFile>> {
    let mut read = |name: &str| archive.read(&format!("{folder}{name}"));
    let metadata = config::parse(&read("metadata.json")?)?;
    let model = config::parse(&read("config.json")?)?;
    let weights = read("model.weights.h5")?;
    drop(archive);
    open(&Tree::read(weights)?, &model, metadata["keras_version"].as_str())
}

pub(super) fn open_hdf5(bytes: Bytes, path: Option<&Path>) -> Result<Box<dyn ParsedFile>> {
    let tree = Tree::read(bytes)?;
    if is_later_shard(&tree) {
        return Err(one_of_shards());
    }
    path.map_or(Ok(()), check_first_shard)?;
    let model = tree.text("", "model_config").map(|text| config::parse(text.as_bytes()));
    open(&tree, &model.transpose()?.unwrap_or_default(), tree.text("", "keras_version"))
}

fn one_of_shards() -> Error {
    Error::Format(format!("the file is one of {SHARDS}"))
}

/// Only the first shard has the group of the model's own variables.
fn is_later_shard(tree: &Tree) -> bool {
    !tree.has_group("vars")
        && tree.groups().any(|group| group.ends_with("/vars"))
        && matches!(VariableStore::of(tree), VariableStore::Positional(..))
}

/// Nothing in the first shard shows that it ends early, perhaps between a kernel and its bias. So a
/// file with Keras' name for one loads only if the files beside it show that it is whole.
fn check_first_shard(path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some(base) = name.strip_suffix("_00000.weights.h5") else { return Ok(()) };
    let beside = |ending| std::fs::read(path.with_file_name(format!("{base}{ending}"))).ok();
    let second = "_00001.weights.h5";
    let is_whole = match (beside(".weights.json"), beside(second)) {
        // The index of Keras 3.10 leaves out a shard that only continues a layer.
        (Some(index), next) => next.is_none() && !String::from_utf8_lossy(&index).contains(second),
        // Numbered checkpoints have the same names, but each is a whole file.
        (None, Some(next)) => Tree::read(next.into()).is_ok_and(|tree| !is_later_shard(&tree)),
        (None, None) => {
            return Err(Error::Format(format!(
                "the name looks like that of the first of {SHARDS}. If this file is whole, rename \
                 it so that it does not end in _00000.weights.h5"
            )));
        }
    };
    is_whole.then_some(()).ok_or_else(one_of_shards)
}

fn open(tree: &Tree, model: &Value, version: Option<&str>) -> Result<Box<dyn ParsedFile>> {
    let dialect = Dialect::of(version);
    // Keras 1 put no version in a weights-only file, but its names are its own.
    let is_first = |path: &String| {
        ["_W", "_W:0", "_U_i", "_U_i:0", "_U_z", "_U_z:0"].iter().any(|end| path.ends_with(end))
    };
    if dialect.0.map_or_else(|| tree.datasets.keys().any(is_first), |version| version < (2, 0)) {
        let advice = "load it in Keras 2, which converts it, and save it again";
        return Err(Error::Unsupported(format!("Keras 1 files are not supported; {advice}")));
    }
    let store = VariableStore::of(tree);
    let is_keras =
        !model.is_null() || tree.has_group("vars") || matches!(store, VariableStore::Named(..));
    if is_keras && tree.datasets.is_empty() {
        return Err(Error::Format(NO_WEIGHTS.into()));
    }
    let mut keras = Keras {
        dialect,
        parts: Vec::new(),
        part_bytes: Vec::new(),
        stored_bytes: tree.datasets.values().flatten().map(|values| 4 * values.len()).sum(),
        network: None,
        obstacles: Vec::new(),
        mask_ends: HashSet::new(),
        frozen: Vec::new(),
        tensors: NamedVariables::new(),
    };
    if config::layers(model).is_some() {
        let parts = keras.add_layers(model, &store, "", false)?.parts;
        keras.network = Some((model.clone(), parts));
    } else {
        for (name, variables) in store.layers()? {
            keras.tensors.add_layer(&name, &variables)?;
            keras.parts.push((name, infer::infer(&variables).map(FilePart::Layer)));
        }
    }
    if keras.parts.is_empty() && !is_keras {
        return Err(Error::Format("an HDF5 file with no Keras layers in it".into()));
    }
    keras.tensors.add_rest(tree)?;
    let mut taken = HashSet::new();
    keras.parts.iter_mut().for_each(|(name, _)| *name = unique(name, &mut taken));
    Ok(Box::new(keras))
}

impl Keras {
    fn graph(&self) -> Option<(KerasGraph<'_>, &Value)> {
        let (model, parts) = self.network.as_ref()?;
        Some((KerasGraph::new(model, parts.clone(), self.dialect), model))
    }

    fn call_training(&self, part: usize) -> CallTraining<'_> {
        CallTraining::new(part, self.frozen.get(part).map_or(&[], Vec::as_slice))
    }

    /// The recursion is bounded by the JSON parser's limit on nesting.
    fn add_layers<'a>(
        &mut self,
        model: &'a Value,
        store: &VariableStore,
        prefix: &str,
        is_within_frozen: bool,
    ) -> Result<KerasGraph<'a>> {
        // Keras 3 goes by the layers of a nested model alone, so one of them can be thawed.
        let decides = prefix.is_empty() || self.dialect.is_keras_2();
        let is_frozen = is_within_frozen || decides && training::is_frozen(model);
        let (mut indices, mut counts) = (Vec::new(), HashMap::new());
        for layer in config::layers(model).into_iter().flatten() {
            limits::check("the number of layers in the file", bounds::PARTS, self.parts.len())?;
            let class = layer["class_name"].as_str().unwrap_or_default();
            let store = store.child(config::name(layer), class, &mut counts)?;
            let name = join(prefix, config::name(layer));
            let part = if config::layers(layer).is_some() {
                let graph = self.add_layers(layer, &store, &name, is_frozen)?;
                self.part_bytes.push(0);
                known::check_keys(layer).and_then(|()| graph.wiring()).map(FilePart::Model)
            } else {
                let variables = store.variables();
                self.tensors.add_layer(&name, &variables)?;
                self.part_bytes.push(variables.iter().map(Variable::bytes).sum());
                self.dialect.plan(layer, &store).map(FilePart::Layer)
            };
            if matches!(&part, Ok(FilePart::Layer(LayerPlan::Recurrent(plan))) if plan.is_stateful)
            {
                self.obstacles.push(append::refuse(&name, append::STATEFUL).to_string());
            }
            self.mask_ends.extend(self.dialect.ends_mask(layer).then_some(self.parts.len()));
            self.frozen.push(training::frozen_cells(layer, is_frozen));
            indices.push(self.parts.len());
            self.parts.push((name, part));
        }
        let part = |index: usize| (index, self.parts[index].1.as_ref().err().cloned());
        let graph = KerasGraph::new(model, indices.into_iter().map(part).collect(), self.dialect);
        self.obstacles.extend(graph.all_obstacles());
        Ok(graph)
    }
}

impl ParsedFile for Keras {
    fn offers(&self) -> Vec<Offer> {
        let offer = |(name, part): &(String, Planned<FilePart>)| {
            Offer::new(
                name.clone(),
                part.as_ref().map_err(String::clone).and_then(outline::outline),
            )
        };
        self.parts.iter().map(offer).collect()
    }

    fn append(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        self.append_part(index, stated, chain)
    }

    fn network(&self, selection: &Selection) -> Result<Model> {
        let Some((graph, model)) = self.graph() else {
            return Err(Error::Unsupported(
                "the file holds weights, but does not say how they are connected, nor which \
                 activations, masks or directions they have; give a layer list"
                    .into(),
            ));
        };
        let outputs = graph.select(&selection.outputs)?;
        let wiring = known::check_keys(model)
            .map_err(|reason| format!("the model: {reason}"))
            .and_then(|()| graph.wiring_of(&outputs));
        let reason = match wiring.map(|wiring| emit::model(self, &wiring, selection)) {
            Ok(Err(Error::Unsupported(reason))) | Err(reason) => reason,
            Ok(model) => return model,
        };
        let others = self.obstacles.iter().filter(|_| selection.outputs.is_empty()).cloned();
        Err(obstacles::refusal([reason].into_iter().chain(others)))
    }

    fn ports(&self) -> [Vec<String>; 2] {
        let names = |graph: KerasGraph| {
            [graph.input_names(), graph.outputs().into_iter().map(|(name, _)| name).collect()]
        };
        self.graph().map(|(graph, _)| names(graph)).unwrap_or_default()
    }

    fn tensors(&self) -> Vec<TensorInfo> {
        self.tensors.infos()
    }

    fn tensor(&self, index: usize) -> Result<ArrayD<f32>> {
        self.tensors.read(index)
    }
}
