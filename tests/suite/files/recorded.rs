//! Graphs loaded whole. `NAME.io.npz` holds their inputs and their framework's outputs.

use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use ndarray_npy::ReadNpyExt;
use wgpu_rnn::ndarray::{ArrayD, Axis, Slice};
use wgpu_rnn::{
    Backend, Feed, Model, NamedArrays, Options, Port, PortAxis, Result, Rule, Runner, Selection,
    Weights,
};

use super::cases::check_folder;
use super::corpus::{CORPUS_TOLERANCE, corpus};
use super::{read, sample};
use crate::support::{TOLERANCE, assert_close, backends};

pub(super) const ONNX_FOLDERS: [(&str, usize); 3] =
    [("pytorch_graphs", 34), ("tensorflow2_graphs", 14), ("tensorflow3_graphs", 12)];

pub(super) fn unzip(path: &Path) -> Vec<(String, Vec<u8>)> {
    let mut archive = zip::ZipArchive::new(Cursor::new(read(path))).unwrap();
    let count = archive.len();
    let entry = |index| {
        let (mut file, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        file.read_to_end(&mut bytes).unwrap();
        (file.name().unwrap().to_string(), bytes)
    };
    (0..count).map(entry).collect()
}

/// Whole numbers are floats here, which a session takes too.
pub(super) struct Recording {
    pub path: PathBuf,
    pub inputs: NamedArrays,
    pub outputs: NamedArrays,
}

impl Recording {
    pub fn of(path: PathBuf) -> Self {
        let entries = unzip(&path.with_extension("io.npz"));
        let array = |bytes: &[u8]| {
            ArrayD::read_npy(bytes)
                .or_else(|_| ArrayD::<i32>::read_npy(bytes).map(|x| x.mapv(|it| it as f32)))
                .or_else(|_| ArrayD::<i64>::read_npy(bytes).map(|x| x.mapv(|it| it as f32)))
                .or_else(|_| ArrayD::<bool>::read_npy(bytes).map(|x| x.mapv(f32::from)))
                .unwrap()
        };
        let [inputs, outputs] = ["in:", "out:"].map(|prefix| {
            let named = entries.iter().filter_map(|(name, bytes)| {
                Some((name.strip_prefix(prefix)?.strip_suffix(".npy")?.into(), array(bytes)))
            });
            NamedArrays(named.collect())
        });
        Self { path, inputs, outputs }
    }

    pub fn all_in(folder: &Path) -> Vec<Self> {
        let within = |path: PathBuf| match path.extension().and_then(|it| it.to_str()) {
            _ if path.is_dir() => Self::all_in(&path),
            Some("keras" | "h5" | "onnx") if path.with_extension("io.npz").exists() => {
                vec![Self::of(path)]
            }
            _ => Vec::new(),
        };
        folder.read_dir().unwrap().flat_map(|entry| within(entry.unwrap().path())).collect()
    }

    /// Takes the switches out of the inputs.
    pub fn load(&mut self) -> Result<Model> {
        let (weights, mut selection) = (Weights::open(&self.path)?, Selection::as_declared());
        for (name, value) in self.inputs.0.extract_if(.., |it| weights.switches().contains(&it.0)) {
            selection = selection.fix(&name, value.sum() as i64);
        }
        if self.path.ends_with("needs_length_open.onnx") {
            assert!(
                weights.network_with(&selection).unwrap_err().to_string().contains("an example")
            );
            selection = selection.example("x0", self.inputs["x0"].shape());
        }
        weights.network_with(&selection)
    }

    fn check(&self, model: &Model, backends: &[(String, Options)], tolerance: f32) {
        let path = &self.path;
        assert_eq!(&Model::from_bytes(model.to_bytes().unwrap()).unwrap(), model, "{path:?}");
        for (backend, options) in backends {
            let what = format!("{path:?} on {backend}");
            let runner = Runner::new(model, options.clone()).unwrap();
            assert_same(&what, &run(&what, &runner, &self.inputs), &self.outputs, tolerance);
        }
        // No batch size is frozen: the last row gives the same alone.
        let [inputs, outputs] = [model.input_ports(), model.output_ports()];
        if let (Some(x), Some(y)) =
            (last_row(inputs, &self.inputs), last_row(outputs, &self.outputs))
        {
            let what = format!("the last row of {path:?}");
            let runner = Runner::new(model, Backend::Cpu).unwrap();
            assert_same(&what, &run(&what, &runner, &x), &y, tolerance);
        }
    }
}

pub(super) fn feeds(arrays: &NamedArrays) -> Vec<(&str, Feed<'_>)> {
    arrays.0.iter().map(|(name, array)| (&**name, array.view().into())).collect()
}

fn run(what: &str, runner: &Runner, inputs: &NamedArrays) -> NamedArrays {
    runner.session().run(&feeds(inputs)).unwrap_or_else(|error| panic!("{what}: {error}")).clone()
}

fn assert_same(what: &str, actual: &NamedArrays, expected: &NamedArrays, tolerance: f32) {
    assert_eq!(actual.0.len(), expected.0.len(), "{what}");
    for ((name, actual), (wanted, expected)) in actual.0.iter().zip(&expected.0) {
        assert_eq!(name, wanted, "{what}");
        assert_close(&format!("{name} of {what}"), actual, expected, tolerance);
    }
}

/// `None` unless each array has a batch axis.
fn last_row(ports: &[Port], arrays: &NamedArrays) -> Option<NamedArrays> {
    let cut = |(name, array): &(String, ArrayD<f32>)| {
        let axis = match ports.iter().find(|port| port.name == *name) {
            Some(port) => port.layout.iter().position(|&axis| axis == PortAxis::Batch)?,
            None => 0,
        };
        Some((name.clone(), array.slice_axis(Axis(axis), Slice::from(-1..)).to_owned()))
    };
    arrays.0.iter().map(cut).collect::<Option<_>>().map(NamedArrays)
}

fn check_all(recordings: Vec<Recording>, backends: &[(String, Options)], tolerance: f32) {
    let mut failures = Vec::new();
    for mut recording in recordings {
        let check = || {
            let model =
                recording.load().unwrap_or_else(|error| panic!("{:?}: {error}", recording.path));
            recording.check(&model, backends, tolerance);
        };
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(check)).is_err() {
            failures.push(recording.path);
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

fn check_samples((folder, count): (&str, usize)) {
    let recordings = Recording::all_in(&sample(folder));
    assert_eq!(recordings.len(), count);
    // The reference, the CPU and one GPU kernel.
    check_all(recordings, &backends()[..3], TOLERANCE);
}

#[test]
fn keras_2_graphs_match_keras() {
    check_samples(("keras2_graphs", 19));
    check_folder("keras2_graphs");
}

#[test]
fn keras_3_graphs_match_keras() {
    check_samples(("keras3_graphs", 20));
    check_folder("keras3_graphs");
}

#[test]
fn pytorch_exports_match_onnx_runtime() {
    check_samples(ONNX_FOLDERS[0]);
}

#[test]
fn tensorflow_exports_match_onnx_runtime() {
    ONNX_FOLDERS[1..].iter().copied().for_each(check_samples);
}

#[test]
#[ignore = "needs the corpus"]
fn every_corpus_graph_on_every_backend() {
    let mut recordings = Recording::all_in(&corpus());
    assert_eq!(recordings.len(), 47);
    for mut broken in recordings.extract_if(.., |it| it.outputs.0.is_empty()) {
        let error = broken.load().unwrap_err().to_string();
        assert!(error.contains("initial_c"), "{:?}: {error}", broken.path);
    }
    check_all(recordings, &backends(), CORPUS_TOLERANCE);
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_loops_become_built_in_cells() {
    let rule = |name: &str| {
        let model = Model::load(corpus().join("graphs").join(name)).unwrap();
        model.recurrent_layers().next().unwrap().cells()[0].rule
    };
    assert!(matches!(rule("tensorflow_elman_loop.onnx"), Rule::Elman { .. }));
    assert!(matches!(rule("tensorflow_gru_loop.onnx"), Rule::Gru { .. }));
}
