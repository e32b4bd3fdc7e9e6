//! Keras models with branches, loaded whole. `NAME.io.npz` holds their inputs and Keras' outputs.

use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};

use ndarray_npy::ReadNpyExt;
use serde_json::{Value, json};
use wgpu_rnn::ndarray::{ArrayD, Axis, Ix2, Ix3};
use wgpu_rnn::{Error, Input, Model, Options, Runner};

use super::cases::check_folder;
use super::corpus::{CORPUS_TOLERANCE, corpus};
use super::{read, sample};
use crate::support::{TOLERANCE, assert_close, backends};

/// Equal to Keras at valid steps only, with zeros at the others.
const ZERO_WHERE_PADDED: [&str; 2] = ["keras_masked_tagger", "keras_masked_bidirectional_tagger"];

const REFUSED: [(&str, &str); 4] = [
    ("keras_constant_state", "a constant as `initial_state`"),
    ("keras_explicit_mask", "a mask of its own"),
    ("keras_masked_stack", "does not get the mask"),
    ("keras_zero_output_for_mask", "zero_output_for_mask"),
];

type Arrays = Vec<(String, ArrayD<f32>)>;

fn unzip(path: &Path) -> Vec<(String, Vec<u8>)> {
    let mut archive = zip::ZipArchive::new(Cursor::new(read(path))).unwrap();
    let count = archive.len();
    let entry = |index| {
        let (mut file, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        file.read_to_end(&mut bytes).unwrap();
        (file.name().unwrap().to_string(), bytes)
    };
    (0..count).map(entry).collect()
}

/// The inputs and the outputs for a model file, with tokens as floats.
fn arrays(model: &Path) -> [Arrays; 2] {
    let entries = unzip(&model.with_extension("io.npz"));
    let array = |bytes: &[u8]| {
        let tokens = |_| ArrayD::<i32>::read_npy(bytes).map(|x| x.mapv(|token| token as f32));
        ArrayD::read_npy(bytes).or_else(tokens).unwrap()
    };
    ["in:", "out:"].map(|prefix| {
        let named = entries.iter().filter_map(|(name, bytes)| {
            Some((name.strip_prefix(prefix)?.strip_suffix(".npy")?.into(), array(bytes)))
        });
        named.collect()
    })
}

/// The Keras files under a folder that have arrays beside them.
fn models(folder: &Path) -> Vec<PathBuf> {
    let is_case = |path: &PathBuf| {
        path.extension().is_some_and(|ending| ending == "keras" || ending == "h5")
            && path.with_extension("io.npz").exists()
    };
    let within = |path: PathBuf| if path.is_dir() { models(&path) } else { vec![path] };
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(within).filter(is_case).collect()
}

fn check(
    path: &Path,
    [inputs, outputs]: &[Arrays; 2],
    backends: &[(String, Options)],
    tolerance: f32,
) {
    let model = Model::load(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
    assert_eq!(Model::from_bytes(model.to_bytes().unwrap()).unwrap(), model, "{path:?}");
    let names = |arrays: &Arrays| Vec::from_iter(arrays.iter().map(|it| it.0.clone()));
    for (ports, arrays) in [(model.input_ports(), inputs), (model.output_ports(), outputs)] {
        assert_eq!(
            Vec::from_iter(ports.iter().map(|it| it.name.clone())),
            names(arrays),
            "{path:?}"
        );
    }
    let tokens = Vec::from_iter(inputs.iter().map(|(_, x)| x.mapv(|token| token as u32)));
    let given =
        model.input_ports().iter().zip(inputs).zip(&tokens).map(|((port, (name, x)), tokens)| {
            let input = match (port.vocabulary, port.has_time) {
                (Some(_), _) => Input::tokens(tokens.view().into_dimensionality::<Ix2>().unwrap()),
                (None, true) => Input::features(x.view().into_dimensionality::<Ix3>().unwrap()),
                (None, false) => Input::vectors(x.view().into_dimensionality::<Ix2>().unwrap()),
            };
            (&**name, input)
        });
    let given = Vec::from_iter(given);
    for (backend, options) in backends {
        let runner = Runner::new(&model, options.clone()).unwrap();
        let actual = runner.run_all(Input::named(&given)).unwrap();
        for (name, expected) in outputs {
            let what = format!("{name} of {path:?} on {backend}");
            assert_close(&what, &actual[&**name], expected, tolerance);
        }
    }
}

fn check_samples(folder: &str, count: usize) {
    // The reference, the CPU and one GPU kernel.
    let (models, backends) = (models(&sample(folder)), &backends()[..3]);
    assert_eq!(models.len(), count);
    for path in models {
        check(&path, &arrays(&path), backends, TOLERANCE);
    }
    check_folder(folder);
}

#[test]
fn keras_2_graphs_match_keras() {
    check_samples("keras2_graphs", 16);
}

#[test]
fn keras_3_graphs_match_keras() {
    check_samples("keras3_graphs", 17);
}

#[test]
#[ignore = "needs the corpus"]
fn every_corpus_graph_on_every_backend() {
    let (models, backends) = (models(&corpus()), backends());
    let mut exceptions = 0;
    for path in &models {
        let name = path.file_stem().unwrap().to_str().unwrap();
        if let Some((_, words)) = REFUSED.iter().find(|refused| refused.0 == name) {
            let error = Model::load(path).unwrap_err().to_string();
            assert!(error.contains(words) && !error.contains("--layers"), "{name}: {error}");
            exceptions += 1;
            continue;
        }
        let mut arrays = arrays(path);
        if ZERO_WHERE_PADDED.contains(&name) {
            let is_valid = arrays[0][0].1.mapv(|token| f32::from(token != 0.0));
            let zeroed = &arrays[1][0].1 * &is_valid.insert_axis(Axis(2));
            assert_ne!(zeroed, arrays[1][0].1, "{name}");
            arrays[1][0].1 = zeroed;
            exceptions += 1;
        }
        check(path, &arrays, &backends, CORPUS_TOLERANCE);
    }
    assert_eq!(exceptions, REFUSED.len() + ZERO_WHERE_PADDED.len());
    assert!(models.len() > exceptions);
}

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
