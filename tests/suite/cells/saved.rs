//! Cells in a model's file. The committed one is never written again: every later version must
//! open it.

use std::collections::HashMap;

use safetensors::SafeTensors;
use serde_json::{Value, json};
use wgpu_rnn::{Activation, Equations, Error, Merge, Model, Result, Rule};

use super::RULES;
use crate::case::Case;
use crate::support::{FIXTURES, fixed};

/// Every kind of term.
fn custom() -> Equations {
    let equations = Equations::new("everything", |step| {
        let [h, c] = ["h", "c"].map(|name| step.state(name));
        let (x, gain) = (step.input("x"), step.vector("gain", 0.5..=1.5));
        let u = step.product("u", h * gain).activate(Activation::LeakyRelu { alpha: 0.25 });
        [x.if_positive(u.max(c), u.min(c)).tanh(), (c + x - u.mean()) / 2.0]
    });
    equations.unwrap()
}

fn everything() -> Model {
    let layers =
        RULES.into_iter().fold(Model::builder(2), |layers, rule| layers.recurrent(rule, 2));
    let layers = layers.recurrent(Rule::LayerNormGru { epsilon: 0.5 }, 2);
    let layers = layers.lstm(4).projection(2).heads(2).recurrent(Rule::MinGru, 4).heads(2);
    fixed(layers.cell(&custom(), 4).heads(2).bidirectional(Merge::Sum).build(0))
}

#[test]
fn every_cell_comes_back_whole_and_the_committed_file_always_opens() {
    let file = tempfile::NamedTempFile::new().unwrap();
    everything().save(&file).unwrap();
    assert_eq!(Model::load(&file).unwrap(), everything());
    assert_eq!(Model::load(format!("{FIXTURES}/cells-2.safetensors")).unwrap(), everything());
}

/// The file of a custom cell, whose record can be changed.
struct Saved {
    file: tempfile::NamedTempFile,
    bytes: Vec<u8>,
    header: Value,
}

impl Saved {
    const CELL: &str = "/layers/0/1/recurrent/cells/0";

    fn new() -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        Model::builder(2).cell(&custom(), 4).heads(2).build(0).unwrap().save(&file).unwrap();
        let bytes = std::fs::read(&file).unwrap();
        let (_, metadata) = SafeTensors::read_metadata(&bytes).unwrap();
        let header = serde_json::from_str(&metadata.metadata().as_ref().unwrap()["wgpu_rnn"]);
        Self { file, bytes, header: header.unwrap() }
    }

    /// Loads it with another value at a JSON pointer into the cell's record.
    fn load_with(&self, pointer: &str, value: &Value) -> Result<Model> {
        let mut header = self.header.clone();
        *header.pointer_mut(&format!("{}{pointer}", Self::CELL)).unwrap() = value.clone();
        let metadata = HashMap::from([("wgpu_rnn".into(), header.to_string())]);
        let tensors = SafeTensors::deserialize(&self.bytes).unwrap().tensors();
        std::fs::write(&self.file, safetensors::serialize(tensors, Some(metadata)).unwrap())
            .unwrap();
        Model::load(&self.file)
    }
}

#[test]
fn a_damaged_definition_names_its_cause() {
    let saved = Saved::new();
    let changes = [
        ("/equations/formulas/0", json!({"mean": 0}), "term 0 reads what is not before it"),
        ("/equations/formulas/0", json!({"input": 1}), "term 0 reads what"),
        ("/equations/formulas/0", json!({"state": 2}), "term 0 reads what"),
        ("/equations/formulas/0", json!({"vector": 1}), "term 0 reads what"),
        ("/equations/formulas/1", json!({"product": [1, 0]}), "term 1 reads what"),
        ("/equations/formulas/1", json!({"product": [0, 0]}), "product `u` has two operands"),
        ("/equations/formulas/1", json!({"projection": 0}), "unknown variant `projection`"),
        ("/equations/formulas/1", json!({"number": 1e39}), "is not finite"),
        ("/equations/updates/1", json!(99), "term 99 reads what"),
        ("/equations/updates", json!([0]), "and gives 1"),
        ("/equations", json!(null), "a custom rule needs its equations"),
        ("/rule/gates", json!(2), "a custom rule needs its equations"),
        ("/heads", json!(0), "do not divide into 0 heads"),
    ];
    for (pointer, value, reason) in changes {
        let error = saved.load_with(pointer, &value).unwrap_err();
        assert!(error.to_string().contains(reason), "{pointer} = {value}: {error}");
    }
    let long = saved.load_with("/equations/formulas", &json!(vec![json!({"state": 0}); 257]));
    assert!(matches!(long, Err(Error::TooLarge { actual: 257, .. })), "{long:?}");
}

/// The pointer to each value within this one.
fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => (0..).map(|at: usize| at.to_string()).zip(items).collect(),
        Value::Object(fields) => fields.keys().cloned().zip(fields.values()).collect(),
        _ => Vec::new(),
    };
    let within = |(key, child): (String, &Value)| {
        pointers(child).into_iter().map(move |rest| format!("/{key}{rest}"))
    };
    children.into_iter().flat_map(within).chain([String::new()]).collect()
}

#[test]
fn any_changed_value_is_refused_or_gives_a_cell_that_runs() {
    let (saved, mut outcomes) = (Saved::new(), [0, 0]);
    let values = json!([0, 1, 3, 255, u64::MAX, -1, 1e39, "", "softmax", null, [], {}]);
    for pointer in pointers(saved.header.pointer(Saved::CELL).unwrap()) {
        for value in values.as_array().unwrap() {
            let loaded = saved.load_with(&pointer, value);
            outcomes[usize::from(loaded.is_ok())] += 1;
            loaded.into_iter().for_each(|model| drop(Case::new(model, 1, 2, 0).expected()));
        }
    }
    assert!(outcomes.iter().all(|&count| count > 20), "refused and loaded: {outcomes:?}");
}
