//! The GPU's flags on the command line.

use serde_json::Value;
use wgpu_rnn::{Activation, Model};

use crate::bench::{bench, printed};

const SHAPE: [&str; 2] = ["--shape", "rnn:3,5,1,2,4"];

fn on_gpu(arguments: &[&str]) -> Vec<Value> {
    let text = printed(&[&["--json", "--backend", "gpu"], &SHAPE[..], arguments].concat());
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn f16_shows_in_the_error_and_the_gpu_has_a_device_time() {
    let [exact, halved] =
        ["f32", "f16"].map(|precision| on_gpu(&["--precision", precision]).remove(0));
    assert!(exact["device_seconds"].as_f64().unwrap() > 0.0);
    assert!(exact["max_error"].as_f64().unwrap() < 1e-5);
    assert!((1e-5..1e-2).contains(&halved["max_error"].as_f64().unwrap()), "{halved}");
}

#[test]
fn a_sweep_saves_a_tuning_that_later_commands_obey() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tuning.json");
    let path = file.to_str().unwrap();
    let lines = on_gpu(&["--sweep", "--candidates", "1", "--save-tuning", path]);
    assert_eq!((lines.len(), &lines[0]["trial"]), (6, &"defaults".into()), "{lines:?}");

    let mut tuning: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    tuning["tiles"][0][1] = serde_json::json!({"kernel": "step", "rows": 1, "units": 1, "slices": 4, "unit_lanes": 5, "row_lanes": 2});
    std::fs::write(&file, tuning.to_string()).unwrap();
    let plan = std::process::Command::new(env!("CARGO_BIN_EXE_wgpu-rnn"))
        .args(["bench", "--plan", "--tuning", path])
        .args(SHAPE)
        .output();
    assert!(String::from_utf8(plan.unwrap().stdout).unwrap().contains("step 2·1×5·1/4"));
}

#[test]
fn a_classifier_can_be_checked_and_swept_in_training() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("classifier.safetensors");
    Model::builder(3).rnn(5).dense(4, Activation::Softmax).build(0).unwrap().save(&file).unwrap();
    let flags = ["--train", "--sweep", "--candidates", "0", "--steps", "4"];
    let table = printed(&[&[file.to_str().unwrap()], &flags[..]].concat());
    assert!(table.contains("defaults") && !table.contains("wrong"), "{table}");
}

#[test]
fn the_chart_has_a_square_for_each_shape() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("chart.svg");
    printed(
        &[&SHAPE[..], &["--shape", "rnn:3,5,1,1,4", "--chart", file.to_str().unwrap()]].concat(),
    );
    let svg = std::fs::read_to_string(file).unwrap();
    assert_eq!(["auto: cpu", "5 units", "batch "].map(|text| svg.matches(text).count()), [2, 1, 2]);
}

#[test]
fn flags_that_cannot_be_honoured_are_refused() {
    let cases: [(&[&str], &str); 5] = [
        (&["--backend", "cpu", "--precision", "f16"], "not for the cpu backend"),
        (&["--train", "--precision", "f16"], "not for --train"),
        (&["--backend", "cpu", "--sweep"], "--sweep is for the gpu backend"),
        (&["--backend", "gpu", "--instructions", "baseline"], "is for the cpu backend"),
        (&["--cooperative"], "needs --precision f16"),
    ];
    for (flags, message) in cases {
        let output = bench(&[&SHAPE[..], flags].concat());
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && said.contains(message), "{flags:?}: {said}");
    }
}
