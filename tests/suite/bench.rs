//! `wgpu-rnn bench`: what it prints and what it refuses. No test here judges a time.

use std::process::{Command, Output};

use serde_json::Value;
use wgpu_rnn::{Activation, Model};

pub fn bench(arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wgpu-rnn"));
    command.args(["bench", "--seconds", "0"]).args(arguments).output().unwrap()
}

pub fn printed(arguments: &[&str]) -> String {
    let output = bench(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn records(arguments: &[&str]) -> Vec<Value> {
    let text = printed(&[&["--json", "--backend", "cpu"], arguments].concat());
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn assert_measured(record: &Value, shape: &str) {
    assert_eq!((&record["shape"], &record["backend"]), (&shape.into(), &"cpu".into()));
    assert!(record["seconds"].as_f64().unwrap() > 0.0, "{record}");
    // An error of exactly zero would mean that the reference was not what it was compared with.
    let error = record["max_error"].as_f64().unwrap();
    assert!(error > 0.0 && error < 1e-5, "{record}");
}

#[test]
fn json_has_a_line_for_each_shape() {
    // The last two are too long for the reference to check whole.
    let shapes = ["rnn:3,5,2,4,6", "gru:2,9,1,1,150000", "lstm:2,3,1,2,60000:bi"];
    let arguments: Vec<&str> = shapes.iter().flat_map(|shape| ["--shape", shape]).collect();
    let records = records(&[&arguments[..], &["--threads", "1"]].concat());
    assert_eq!(records.len(), shapes.len());
    records.iter().zip(shapes).for_each(|(record, shape)| assert_measured(record, shape));
}

#[test]
fn a_chaotic_model_is_checked_on_the_steps_that_rounding_leaves_alone() {
    for train in [&[][..], &["--train"]] {
        let record = &records(&[&["--shape", "lnlstm:64,64,1,1,500"], train].concat())[0];
        assert!((1e-9..=1e-4).contains(&record["max_error"].as_f64().unwrap()), "{record}");
    }
}

#[test]
fn training_is_checked_and_timed() {
    for shape in ["rnn:3,5,2,4,6", "gru:2,9,1,4,9000", "lstm:2,3,1,2,13000:bi"] {
        assert_measured(&records(&["--shape", shape, "--train", "--unequal"])[0], shape);
    }
}

#[test]
fn unequal_lengths_run_from_one_to_the_steps() {
    let record = &records(&["--shape", "gru:2,4,1,200,5:bi", "--unequal"])[0];
    assert_measured(record, "gru:2,4,1,200,5:bi");
    let mut lengths: Vec<u64> = serde_json::from_value(record["lengths"].clone()).unwrap();
    lengths.sort_unstable();
    lengths.dedup();
    assert_eq!(lengths, [1, 2, 3, 4, 5]);
}

#[test]
fn a_model_file_is_timed_on_random_tokens() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tagger.safetensors");
    let model = Model::token_builder(7, 3).lstm(5).last().dense(9, Activation::Softmax);
    model.build(0).unwrap().save(&path).unwrap();
    let path = path.to_str().unwrap();
    let record = &records(&[path, "--batch", "3", "--steps", "11"])[0];
    assert_measured(record, path);
    assert_eq!((&record["batch"], &record["steps"]), (&3.into(), &11.into()));
}

#[test]
fn the_table_names_the_shape_and_the_backend() {
    let table = printed(&["--shape", "rnn:3,5,1,2,4", "--backend", "cpu"]);
    let lines: Vec<Vec<&str>> =
        table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!((lines.len(), &lines[1][..2]), (2, &["rnn:3,5,1,2,4", "cpu"][..]), "{table}");
}

#[test]
fn wrong_usage_and_impossible_sizes_are_refused() {
    let cases: [(&[&str], i32, &str); 7] = [
        (&[], 2, "--shape"),
        (&["--shape", "rnn:1,1,1,1,1", "--backend=gpu", "--threads=1"], 1, "--threads is for"),
        (&["--shape", "lstm:1,2,3"], 2, "cell:inputs"),
        (&["--shape", "rnn:1,1,1,1,1", "--threads", "0"], 2, "--threads"),
        (&["--shape", "rnn:1,1,1,1,1", "--steps", "5"], 2, "MODEL"),
        (&["--shape", "rnn:1,99999,1,1,1"], 1, "limit"),
        (&["--shape", "rnn:64,1,1,1000000,1000000"], 1, "limit"),
    ];
    for (arguments, status, cause) in cases {
        let output = bench(arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{arguments:?}: {message}");
        assert!(message.contains(cause), "{arguments:?}: {message}");
    }
}
