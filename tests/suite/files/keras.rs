//! Keras configurations that make no sense, or that freeze layers.

use std::io::{Cursor, Write};
use std::path::Path;

use serde_json::{Value, json};
use wgpu_rnn::{Error, Model, Parameter};

use super::recorded::unzip;
use super::sample;

/// A sample's configuration, and a function that loads its weights under another.
fn editable(path: &Path) -> (Value, impl Fn(&Value) -> wgpu_rnn::Result<Model> + use<>) {
    let mut entries = unzip(path);
    let config = entries.remove(entries.iter().position(|it| it.0 == "config.json").unwrap());
    let load = move |changed: &Value| {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let stored = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        let changed = ("config.json".to_string(), changed.to_string().into_bytes());
        for (name, bytes) in entries.iter().chain([&changed]) {
            archive.start_file(name, stored).unwrap();
            archive.write_all(bytes).unwrap();
        }
        Model::from_bytes(archive.finish().unwrap().into_inner())
    };
    (serde_json::from_slice(&config.1).unwrap(), load)
}

/// The JSON pointer of each number.
fn numbers(value: &Value, path: &str) -> Vec<String> {
    let within = |key: &dyn std::fmt::Display, inner| numbers(inner, &format!("{path}/{key}"));
    match value {
        Value::Number(_) if !path.contains("build_config") && !path.contains("/config/shape") => {
            vec![path.into()]
        }
        Value::Array(items) => items.iter().zip(0..).flat_map(|(it, at)| within(&at, it)).collect(),
        Value::Object(fields) => fields.iter().flat_map(|(key, it)| within(key, it)).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn no_number_in_a_configuration_causes_a_panic() {
    for name in ["keyword_spotter", "operations", "forecaster", "attention_by_permute"] {
        let (config, load) = editable(&sample(&format!("keras3_graphs/{name}.keras")));
        let mut refused = 0;
        for pointer in numbers(&config, "") {
            for number in [json!(0), json!(-2), json!(1 << 29), json!(u64::MAX)] {
                let mut changed = config.clone();
                *changed.pointer_mut(&pointer).unwrap() = number;
                refused += usize::from(load(&changed).is_err());
            }
        }
        assert!(refused > 20, "{name}: only {refused} changes were noticed");
    }
}

#[test]
fn a_cycle_and_an_exponential_nest_are_errors() {
    let (_, load) = editable(&sample("keras3_graphs/forecaster.keras"));
    // A model that calls `layer` twice, first on the tensor `start`.
    let twice = |mut layer: Value, start: &str| {
        let calls = [start, "inner"].map(|from| json!({"args": [[from, 0, 0]], "kwargs": {}}));
        (layer["name"], layer["inbound_nodes"]) = (json!("inner"), json!(calls));
        let last = if layer["class_name"] == "Functional" { 2 } else { 1 };
        json!({"class_name": "Functional", "config": {
            "layers": [{"class_name": "InputLayer", "name": "x"}, layer],
            "input_layers": ["x", 0, 0],
            "output_layers": ["inner", last, 0],
        }})
    };
    let dropout = json!({"class_name": "Dropout"});
    let cycle = load(&twice(dropout.clone(), "inner")).unwrap_err();
    assert!(cycle.to_string().contains("depends on its own result"), "{cycle}");
    let nest = load(&(0..36).fold(dropout, |layer, _| twice(layer, "x"))).unwrap_err();
    assert!(matches!(nest, Error::TooLarge { .. }), "{nest}");
}

/// Marks each layer, cell or model whose configuration `picks` accepts as not trainable.
fn freeze(value: &mut Value, picks: &dyn Fn(&Value) -> bool) {
    if value.get("trainable").is_some() && picks(value) {
        value["trainable"] = json!(false);
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| freeze(it, picks)),
        Value::Object(fields) => fields.values_mut().for_each(|it| freeze(it, picks)),
        _ => {}
    }
}

#[test]
fn what_keras_does_not_train_is_frozen() {
    let (config, load) = editable(&sample("keras3_graphs/masked_tagger.keras"));
    let frozen = |picks: &dyn Fn(&Value) -> bool| {
        let mut changed = config.clone();
        freeze(&mut changed, picks);
        let model = load(&changed).unwrap();
        Vec::from_iter(model.parameters().iter().map(|it| it.rate_factor == 0.0))
    };
    let model = load(&config).unwrap();
    let those =
        |picks: fn(&Parameter) -> bool| Vec::from_iter(model.parameters().iter().map(picks));
    assert_eq!(frozen(&|_| false), those(|_| false));
    assert_eq!(frozen(&|it| it.get("layers").is_some()), those(|_| true));
    assert_eq!(frozen(&|it| it.get("mask_zero").is_some()), those(|it| it.range.start == 0));
    assert_eq!(frozen(&|it| it["go_backwards"] == true), those(|it| it.cell == 1));
    assert!(those(|it| it.cell == 1).contains(&true));
}

/// As Keras 3 saves it after `base.trainable = False` and `base.layers[-1].trainable = True`.
#[test]
fn a_layer_that_is_thawed_within_a_frozen_nested_model_trains() {
    let (mut config, load) = editable(&sample("keras3/nested.keras"));
    freeze(&mut config["config"]["layers"][1], &|it| it["name"] != "mix");
    for parameter in load(&config).unwrap().parameters() {
        let is_frozen = parameter.name.contains("inside");
        assert_eq!(parameter.rate_factor == 0.0, is_frozen, "{}", parameter.name);
    }
}
