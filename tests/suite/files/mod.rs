//! Model files and the command line. The scripts in `tests/imports` write the samples.

mod cases;
mod command_line;
mod corpus;
mod damaged;
mod desk;
mod export;
mod export_cases;
mod gates;
mod keras;
mod listing;
mod lists;
mod numpy;
mod outputs;
mod recorded;
mod saved;
mod sessions;
mod tensors;
mod ties;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use wgpu_rnn::ndarray::{ArrayD, Ix2, Ix3};
use wgpu_rnn::{Input, Model, Options, Result, Runner, Weights};

const PROGRAM: &str = env!("CARGO_BIN_EXE_wgpu-rnn");

/// An entry of a `cases.json`, ours or the corpus's.
#[derive(Debug, serde::Deserialize)]
struct Case {
    model: String,
    layers: Option<String>,
    lengths: Option<Vec<usize>>,
    input: Option<String>,
    expected: Option<String>,
    must_contain: Option<String>,
}

impl Case {
    fn all_in(folder: &Path) -> Vec<Self> {
        let cases: Vec<Self> = serde_json::from_slice(&read(&folder.join("cases.json"))).unwrap();
        assert!(!cases.is_empty());
        cases
    }

    fn load(&self, folder: &Path) -> Result<Model> {
        let path = folder.join(&self.model);
        match &self.layers {
            Some(list) => Weights::open(path)?.model(list),
            None => Model::load(path),
        }
    }
}

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/imports").join(name)
}

fn read(path: &Path) -> Vec<u8> {
    std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Gives the first output. `x` holds tokens as floats if the model takes tokens.
fn run(
    model: &Model,
    options: impl Into<Options>,
    x: &ArrayD<f32>,
    lengths: Option<&[usize]>,
) -> ArrayD<f32> {
    let tokens = x.mapv(|token| token as u32);
    let input = match model.vocabulary() {
        Some(_) => Input::tokens(tokens.view().into_dimensionality::<Ix2>().unwrap()),
        None => Input::features(x.view().into_dimensionality::<Ix3>().unwrap()),
    };
    let input = lengths.map_or(input, |lengths| input.lengths(lengths));
    Runner::new(model, options).unwrap().run_all(input).unwrap().arrays().next().unwrap().clone()
}

/// The exit status, standard output and standard error.
fn finish(command: &mut Command) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// A length-delimited protocol buffer field.
fn field(tag: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(tag, &content.to_vec(), &mut bytes);
    bytes
}

/// Appended to an ONNX file, this adds a `TensorProto` to its graph's initialisers.
fn initializer(tensor: &[u8]) -> Vec<u8> {
    field(7, &field(5, tensor))
}
