//! Reads what `scripts/make_fixtures.py` wrote. `scripts/fixtures/common.py` gives the format.

use std::collections::BTreeMap;

use ndarray::{Array, ArrayD, ArrayView, Axis, Dimension, Ix1, Ix2};
use safetensors::SafeTensors;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use wgpu_rnn::{Cell, Dense, Direction, Embedding, Layer, Model, Recurrent, Rule, Selector, State};

use crate::case::Case;

/// One network with an input, and what a framework made of them.
#[derive(Clone)]
pub struct Fixture {
    pub name: String,
    file: &'static str,
    description: Map<String, Value>,
    tensors: BTreeMap<String, ArrayD<f32>>,
}

/// The fixtures in `tests/fixtures/{file}.safetensors`.
pub fn load(file: &'static str) -> Vec<Fixture> {
    let path = format!("{}/tests/fixtures/{file}.safetensors", env!("CARGO_MANIFEST_DIR"));
    let bytes = std::fs::read(path).unwrap();
    let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
    let descriptions: BTreeMap<String, Map<String, Value>> =
        serde_json::from_str(&header.metadata().as_ref().unwrap()["fixtures"]).unwrap();
    let stored = SafeTensors::deserialize(&bytes).unwrap();
    assert!(!descriptions.is_empty());

    let fixture = |(name, description)| {
        let prefix = format!("{name}/");
        let tensors = stored.iter().filter_map(|(key, view)| {
            let key = key.strip_prefix(&prefix)?.to_string();
            let values = bytemuck::pod_collect_to_vec(view.data());
            Some((key, ArrayD::from_shape_vec(view.shape(), values).unwrap()))
        });
        Fixture { name: format!("{file} {name}"), file, description, tensors: tensors.collect() }
    };
    descriptions.into_iter().map(fixture).collect()
}

impl Fixture {
    /// A field of the description; an absent one reads as null.
    pub fn field<T: DeserializeOwned>(&self, name: &str) -> T {
        serde_json::from_value(self.description.get(name).cloned().unwrap_or_default()).unwrap()
    }

    pub fn tensor<D: Dimension>(&self, name: &str) -> Option<ArrayView<'_, f32, D>> {
        self.tensors.get(name).map(|tensor| tensor.view().into_dimensionality().unwrap())
    }

    /// The fixture with each tensor `{prefix}.NAME` in the place of `NAME`.
    pub fn replaced_by(&self, prefix: &str) -> Self {
        let mut fixture = self.clone();
        for (name, tensor) in &self.tensors {
            if let Some(name) = name.strip_prefix(&format!("{prefix}.")) {
                fixture.tensors.insert(name.into(), tensor.clone());
            }
        }
        fixture
    }

    /// The fixture with the option that it is about turned off.
    pub fn plain(&self) -> Self {
        let mut plain = self.replaced_by("plain");
        plain.description.extend(self.field::<Map<String, Value>>("plain"));
        plain
    }

    pub fn case(&self) -> Case {
        let model = self.model();
        let x = &self.tensors["x"];
        let mut case = Case::new(model, x.shape()[0], x.shape()[1], 0);
        match case.model.vocabulary() {
            Some(_) => case.tokens = self.tensor("x").unwrap().mapv(|token| token as u32),
            None => case.features = self.owned("x").unwrap(),
        }
        let flags = |name| self.tensor(name).map(|flags| flags.mapv(|flag| flag != 0.0));
        (case.mask, case.resets) = (flags("mask"), flags("resets"));
        case.lengths = self.tensor::<Ix1>("lengths").map(|all| all.mapv(|n| n as usize).to_vec());
        case.state = self.state("first", &case.model);
        case
    }

    /// The `first` or the `final` state.
    pub fn state(&self, which: &str, model: &Model) -> Option<State> {
        let mut state = State::zeros(model, self.tensors["x"].shape()[0]).unwrap();
        for (index, array) in state.arrays_mut().enumerate() {
            *array = self.owned(&format!("{which}.{index}"))?;
        }
        Some(state)
    }

    pub fn model(&self) -> Model {
        let mut layers: Vec<Layer> = Vec::new();
        layers.extend(self.owned("embedding").map(|table| Embedding { table }.into()));
        layers.extend((0..self.field("layers")).map(|layer| self.recurrent(layer).into()));
        layers.extend(self.field::<Option<Selector>>("selector").map(Layer::from));
        layers.extend(self.owned("head").map(|weights| {
            Dense { weights, bias: self.owned("head_bias"), activation: self.field("head") }.into()
        }));
        let model = Model::new(layers).unwrap();
        match self.field("reversed_output") {
            Some(true) => model.with_reversed_output().unwrap(),
            _ => model,
        }
    }

    fn owned<D: Dimension>(&self, name: &str) -> Option<Array<f32, D>> {
        self.tensor(name).map(|view| view.to_owned())
    }

    fn recurrent(&self, layer: usize) -> Recurrent {
        let rule = self.field("rule");
        let cell = self.cell(&format!("{layer}.0"), rule);
        match self.field("direction") {
            Direction::Forward => Recurrent::forward(cell),
            Direction::Reverse => Recurrent::reverse(cell),
            Direction::Both(merge) => {
                let rule = self.field::<Option<Rule>>("reverse_rule").unwrap_or(rule);
                Recurrent::bidirectional(cell, self.cell(&format!("{layer}.1"), rule), merge)
            }
        }
    }

    fn cell(&self, prefix: &str, rule: Rule) -> Cell {
        let matrix = |role: &str| self.tensor::<Ix2>(&format!("{prefix}.{role}"));
        let vector = |role: &str| self.tensor::<Ix1>(&format!("{prefix}.{role}"));
        let (input, recurrent) = (matrix("input").unwrap(), matrix("recurrent").unwrap());
        let mut cell = match self.file {
            "keras" => {
                let bias =
                    self.tensors.get(&format!("{prefix}.bias")).map(|bias| match bias.ndim() {
                        1 => vector("bias").unwrap().insert_axis(Axis(0)),
                        _ => matrix("bias").unwrap(),
                    });
                Cell::from_keras(rule, input, recurrent, bias).unwrap()
            }
            "onnx" => Cell::from_onnx(rule, input, recurrent, vector("bias"), vector("peepholes"))
                .unwrap(),
            _ => {
                let biases = vector("bias").zip(vector("recurrent_bias"));
                Cell::from_pytorch(rule, input, recurrent, biases, matrix("projection"))
            }
        };
        cell.clip = self.field("clip");
        cell
    }
}
