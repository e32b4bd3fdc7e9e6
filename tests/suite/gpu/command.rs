//! The GPU's flags on the command line.

use std::process::Command;

use serde_json::Value;
use wgpu_rnn::{Activation, Model, wgpu};

use super::devices::FULL;
use crate::bench::{bench, printed};

const SHAPE: [&str; 2] = ["--shape", "rnn:3,5,1,2,4"];

/// What a command that must succeed prints, and what it says on standard error.
fn command(arguments: &[&str]) -> (String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_wgpu-rnn")).args(arguments).output().unwrap();
    let [printed, said] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{printed}{said}");
    (printed, said)
}

fn on_gpu(arguments: &[&str]) -> Vec<Value> {
    let text = printed(&[&["--json", "--backend", "gpu"], &SHAPE[..], arguments].concat());
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn f16_is_checked_on_its_own_weights_and_the_gpu_has_a_device_time() {
    let [exact, halved] =
        ["f32", "f16"].map(|precision| on_gpu(&["--precision", precision]).remove(0));
    assert!(exact["device_seconds"].as_f64().unwrap() > 0.0);
    let has_timestamps = FULL.device().features().contains(wgpu::Features::TIMESTAMP_QUERY);
    assert_eq!(
        exact["timestamp_seconds"].as_f64().is_some_and(|seconds| seconds > 0.0),
        has_timestamps
    );
    assert!(exact["max_error"].as_f64().unwrap() < 1e-5);
    assert!(halved["max_error"].as_f64().unwrap() < 1e-5, "{halved}");
}

#[test]
fn a_sweep_saves_a_tuning_that_later_commands_obey() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tuning.json");
    let path = file.to_str().unwrap();
    let lines = on_gpu(&["--sweep", "--candidates", "1", "--save-tuning", path]);
    assert_eq!((lines.len(), &lines[0]["trial"]), (8, &"defaults".into()), "{lines:?}");

    let mut tuning: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    tuning["tiles"][0][1] = serde_json::json!({"kernel": "step", "rows": 1, "units": 1, "slices": 4, "unit_lanes": 5, "row_lanes": 2});
    std::fs::write(&file, tuning.to_string()).unwrap();
    let (table, said) = command(&["bench", "--plan", "--tuning", path, SHAPE[0], SHAPE[1]]);
    assert!(table.contains("step 2·1×5·1/4") && said.is_empty(), "{table}{said}");
    let (_, said) = command(&["bench", "--plan", "--tuning", path, "--shape", "rnn:3,5,1,9,4"]);
    assert!(said.contains("has no tile for rnn:3,5,1,9,4 at batch 9"), "{said}");
}

#[test]
fn bench_writes_over_no_model() {
    let folder = tempfile::tempdir().unwrap();
    let (model, link) = (folder.path().join("net.safetensors"), folder.path().join("tuning.json"));
    Model::builder(1).rnn(1).build(0).unwrap().save(&model).unwrap();
    std::fs::hard_link(&model, &link).unwrap();
    let [model, link] = [&model, &link].map(|path| path.to_str().unwrap());
    let cases: [(&[&str], &str); 2] = [
        (&[model, "--sweep", "--save-tuning", link], "would overwrite the input"),
        (&["--chart", model], "only .svg is written"),
    ];
    for (flags, message) in cases {
        let said = String::from_utf8(bench(flags).stderr).unwrap();
        assert!(said.contains(message) && Model::load(model).is_ok(), "{flags:?}: {said}");
    }
}

#[test]
fn check_names_the_adapter_and_finds_every_kernel_right() {
    let (text, _) = command(&["check"]);
    let lines: Vec<&str> = text.lines().collect();
    assert!(lines[0].contains(&FULL.adapter_info().name), "{text}");
    assert!(lines.len() > 25 && lines[2..].iter().all(|line| line.starts_with("ok ")), "{text}");
}

#[test]
fn a_plan_is_for_the_named_chip_and_adds_its_shaders_to_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shaders");
    let plan = |chip| {
        let flags = ["--chip", chip, "--shaders", path.to_str().unwrap()];
        command(&[&["bench", "--plan", "--shape", "gru:512,512,1,1,100"], &flags[..]].concat()).0
    };
    let steps = || {
        let names = std::fs::read_dir(&path).unwrap().map(|file| file.unwrap().file_name());
        names.filter(|name| name.to_str().unwrap().starts_with("step-")).count()
    };
    assert_ne!(plan("h100"), plan("m3max"));
    plan("h100");
    assert_eq!(steps(), 2);

    let unknown = bench(&["--plan", "--chip", "h1000", SHAPE[0], SHAPE[1]]);
    assert!(String::from_utf8(unknown.stderr).unwrap().contains("rtx3060"));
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
        (&["--backend", "cpu", "--kernel", "step"], "for the GPU, not the cpu backend"),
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
