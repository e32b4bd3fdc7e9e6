//! Other people's trained models and ONNX's node tests, from `../shared/corpus`.

use std::path::{Path, PathBuf};
use std::process::Command;

use ndarray_npy::{ReadNpyExt, read_npy};
use prost::Message;
use wgpu_rnn::ndarray::{ArrayD, Ix3};
use wgpu_rnn::{Backend, Model, Options, Precision, Runner};

use super::{Case, PROGRAM, finish, initializer, read, run};
use crate::gpu::devices;
use crate::support::{TOLERANCE, assert_close, backends};

/// What the corpus's README asks for.
pub(super) const CORPUS_TOLERANCE: f32 = 1e-4;

pub(super) fn corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus")
}

fn floats(name: &Option<String>) -> ArrayD<f32> {
    let path = corpus().join(name.as_ref().unwrap());
    read_npy(&path)
        .or_else(|_| read_npy(&path).map(|x: ArrayD<i64>| x.mapv(|token| token as f32)))
        .or_else(|_| read_npy(&path).map(|x: ArrayD<i32>| x.mapv(|token| token as f32)))
        .or_else(|_| read_npy(&path).map(|x: ArrayD<u8>| x.mapv(f32::from)))
        .unwrap()
}

#[test]
#[ignore = "needs the corpus"]
fn every_case_on_every_backend() {
    let backends = backends();
    for case in Case::all_in(&corpus()).iter().filter(|case| case.must_contain.is_none()) {
        let model = case.load(&corpus()).unwrap_or_else(|error| panic!("{case:?}: {error}"));
        for (name, options) in &backends {
            let y = run(&model, options.clone(), &floats(&case.input), None);
            assert_close(
                &format!("{case:?} on {name}"),
                &y,
                &floats(&case.expected),
                CORPUS_TOLERANCE,
            );
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn every_precision_keeps_trained_models_within_its_bound() {
    let backends = [Backend::Cpu, Backend::Gpu];
    let bounds = [(Precision::F16, 5e-3), (Precision::Bf16, 2e-2), (Precision::Int8, 8e-2)];
    let is_trained =
        |case: &&Case| case.must_contain.is_none() && case.model.starts_with("models/");
    let largest = |values: &ArrayD<f32>| values.abs().into_iter().max_by(f32::total_cmp).unwrap();
    for case in Case::all_in(&corpus()).iter().filter(is_trained) {
        let (model, expected) = (case.load(&corpus()).unwrap(), floats(&case.expected));
        for (backend, (precision, bound)) in
            backends.iter().flat_map(|it| bounds.map(|bound| (it, bound)))
        {
            let options = Options::new(*backend).context(&devices::FULL).precision(precision);
            let y = run(&model, options, &floats(&case.input), None);
            let difference = y - &expected;
            let error = (difference.pow2().sum() / expected.pow2().sum()).sqrt();
            assert!(error < bound, "{case:?} in {precision}: {error}");
            let worst = largest(&difference) / largest(&expected);
            let is_halved_on_gpu = (precision, *backend) == (Precision::F16, Backend::Gpu);
            assert!(!is_halved_on_gpu || worst < 1e-2, "{case:?}: {worst}");
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn every_case_through_the_command_line() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("y.npy");
    for case in Case::all_in(&corpus()) {
        let mut command = Command::new(PROGRAM);
        command.current_dir(corpus()).args(["run", &case.model]);
        command.arg(case.input.as_deref().unwrap_or("io/keras-gru.x.npy")).arg("-o").arg(&output);
        command.args(case.layers.iter().flat_map(|list| ["--layers", list]));
        let (status, _, errors) = finish(&mut command);
        if let Some(words) = &case.must_contain {
            assert!(status == Some(1) && errors.contains(words), "{case:?}: {errors}");
            continue;
        }
        assert_eq!(status, Some(0), "{case:?}: {errors}");
        let y: ArrayD<f32> = read_npy(&output).unwrap();
        assert_close(&format!("{case:?}"), &y, &floats(&case.expected), CORPUS_TOLERANCE);
    }
}

#[derive(Message)]
struct TensorProto {
    #[prost(uint64, repeated, tag = "1")]
    dims: Vec<u64>,
    #[prost(string, tag = "8")]
    name: String,
    #[prost(bytes, tag = "9")]
    raw_data: Vec<u8>,
}

fn tensor(bytes: &[u8]) -> (String, ArrayD<f32>) {
    let TensorProto { dims, name, raw_data } = Message::decode(bytes).unwrap();
    let shape: Vec<_> = dims.iter().map(|&size| size as usize).collect();
    (name, ArrayD::from_shape_vec(shape, bytemuck::pod_collect_to_vec(&raw_data)).unwrap())
}

#[test]
#[ignore = "needs the corpus"]
fn onnx_node_tests_on_every_backend() {
    let entries = corpus().join("onnx-node").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert_eq!(folders.len(), 18);
    let backends = backends();
    for folder in folders {
        let files = |kind: &'static str| {
            let path = |index| folder.join(format!("test_data_set_0/{kind}_{index}.pb"));
            (0..).map_while(|index| std::fs::read(path(index)).ok()).collect::<Vec<_>>()
        };
        let (inputs, outputs) = (files("input"), files("output"));
        let mut bytes = read(&folder.join("model.onnx"));
        bytes.extend(inputs[1..].iter().flat_map(|weights| initializer(weights)));
        let model = Model::from_bytes(bytes).unwrap_or_else(|error| panic!("{folder:?}: {error}"));

        // Everything is compared batch-first, with the directions side by side.
        let is_batch_first = folder.to_string_lossy().ends_with("batchwise");
        let arrange = |mut array: ArrayD<f32>| {
            if !is_batch_first && array.ndim() == 4 {
                array.swap_axes(1, 2);
            }
            array.swap_axes(0, usize::from(!is_batch_first));
            array
        };
        let x = arrange(tensor(&inputs[0]).1).into_dimensionality::<Ix3>().unwrap();
        assert!(!outputs.is_empty());
        for (backend, options) in &backends {
            let (y, state) =
                Runner::new(&model, options.clone()).unwrap().run_with_state(x.view()).unwrap();
            for (index, (name, expected)) in outputs.iter().map(|bytes| tensor(bytes)).enumerate() {
                let (what, expected) =
                    (format!("{name} of {folder:?} on {backend}"), arrange(expected));
                if index == 0 {
                    let mut shape = expected.shape()[..expected.ndim() - 2].to_vec();
                    shape.push(model.outputs());
                    assert_close(&what, &y, &expected.to_shape(shape).unwrap(), TOLERANCE);
                }
                let mut actual = match &*name {
                    "Y" => continue,
                    "Y_h" => state.layers[0].hidden.view(),
                    _ => state.layers[0].cell.as_ref().unwrap().view(),
                };
                actual.swap_axes(0, 1);
                assert_close(&what, &actual, &expected, TOLERANCE);
            }
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn graphs_run_on_their_own_arrays() {
    let folder = tempfile::tempdir().unwrap();
    let [x, y] = ["x.npy", "y.npy"].map(|name| folder.path().join(name));
    for (name, flags) in [
        ("keras_infinite_padding.keras", &[][..]),
        ("keras_infinity_in_optimizer.keras", &[]),
        ("torch_time_first_dynamo.onnx", &["--layout", "time-first"]),
        ("torch_time_first_legacy.onnx", &["--layout", "time-first"]),
    ] {
        let model = corpus().join("graphs").join(name);
        let arrays = std::fs::File::open(model.with_extension("io.npz")).unwrap();
        let mut arrays = zip::ZipArchive::new(arrays).unwrap();
        assert_eq!(arrays.len(), 2);
        std::io::copy(&mut arrays.by_index(0).unwrap(), &mut std::fs::File::create(&x).unwrap())
            .unwrap();
        let expected = ArrayD::<f32>::read_npy(arrays.by_index(1).unwrap()).unwrap();
        let mut command = Command::new(PROGRAM);
        let (status, _, errors) =
            finish(command.arg("run").args([&model, &x]).arg("-o").arg(&y).args(flags));
        assert_eq!(status, Some(0), "{name}: {errors}");
        let actual: ArrayD<f32> = read_npy(&y).unwrap();
        assert_close(name, &actual, &expected, CORPUS_TOLERANCE);
    }
}
