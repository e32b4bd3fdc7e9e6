//! Files from each framework give that framework's answer, or a refusal that names the cause.

use safetensors::SafeTensors;
use wgpu_rnn::ndarray::ArrayD;
use wgpu_rnn::{Backend, Error, Model, Weights};

use super::{Case, read, run, sample};
use crate::support::{TOLERANCE, assert_close};

pub(super) fn check_folder(name: &str) {
    let folder = sample(name);
    let bytes = read(&folder.join("arrays.safetensors"));
    let arrays = SafeTensors::deserialize(&bytes).unwrap();
    let mut failures = Vec::new();
    for (index, case) in Case::all_in(&folder).iter().enumerate() {
        let array = |name: &str| {
            let tensor = arrays.tensor(&format!("{index}.{name}")).unwrap();
            ArrayD::from_shape_vec(tensor.shape(), bytemuck::pod_collect_to_vec(tensor.data()))
                .unwrap()
        };
        match (case.load(&folder), &case.must_contain) {
            (Ok(model), None) => {
                println!("{case:?}");
                let y = run(&model, Backend::Reference, &array("x"), case.lengths.as_deref());
                assert_close(&format!("{case:?}"), &y, &array("y"), TOLERANCE);
                assert_eq!(Model::from_bytes(model.to_bytes().unwrap()).unwrap(), model);
            }
            (Err(error), Some(words)) if error.to_string().contains(words) => {}
            (Ok(model), Some(_)) => failures.push(format!("{case:?} loaded:\n{model}")),
            (Err(error), _) => failures.push(format!("{case:?}: {error}")),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn pytorch_files_match_pytorch() {
    check_folder("pytorch");
    assert!(!std::path::Path::new("made-by-a-pickle").exists());
}

#[test]
fn numpy_and_stable_baselines_archives_match_pytorch() {
    check_folder("archives");
}

#[test]
fn convolutions_norms_and_pools_in_a_list_match_pytorch() {
    check_folder("lists");
}

#[test]
fn onnx_files_match_pytorch_and_onnx_runtime() {
    check_folder("onnx");
}

#[test]
fn no_number_is_frozen_at_the_size_that_is_traced() {
    check_folder("sizes");
}

#[test]
fn keras_2_files_match_keras() {
    check_folder("keras2");
}

#[test]
fn keras_3_files_match_keras() {
    check_folder("keras3");
}

#[test]
fn the_kind_comes_from_the_content() {
    let folder = tempfile::tempdir().unwrap();
    for name in [
        "pytorch/zip.pt",
        "pytorch/legacy.pth",
        "pytorch/f16.safetensors",
        "onnx/last.onnx",
        "keras3/stack.keras",
        "keras3/stack.h5",
    ] {
        let expected = Weights::open(sample(name)).unwrap().to_string();
        for disguise in ["model.onnx", "model.h5", "model"] {
            let path = folder.path().join(disguise);
            std::fs::write(&path, read(&sample(name))).unwrap();
            assert_eq!(Weights::open(path).unwrap().to_string(), expected);
        }
        assert_eq!(Weights::from_bytes(read(&sample(name))).unwrap().to_string(), expected);
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\n";
    let files: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (b"\x93NUMPY\x01\x00", "a NumPy array"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (pointer, "git lfs pull"),
        (b"<html>", "not a safetensors"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\x80\x04}\x94.", "torch.save"),
    ];
    for (bytes, words) in files {
        let error = Model::from_bytes(bytes).unwrap_err();
        assert!(matches!(&error, Error::Format(text) if text.contains(words)), "{error}");
    }
}

#[test]
fn external_data_must_lie_in_the_models_folder() {
    let message = |result: wgpu_rnn::Result<Model>| result.unwrap_err().to_string();
    let bytes = read(&sample("onnx/external.onnx"));
    assert!(message(Model::from_bytes(&*bytes)).contains("open the model by its path"));

    let folder = tempfile::tempdir().unwrap();
    let (model, data) = (folder.path().join("model.onnx"), folder.path().join("external.data"));
    std::fs::write(&model, bytes).unwrap();
    assert!(
        message(Model::load(&model)).contains("`external.data`, which must be beside the model")
    );
    std::fs::write(&data, [0; 100]).unwrap();
    assert!(message(Model::load(&model)).contains("cut short"));
    #[cfg(unix)]
    {
        std::fs::remove_file(&data).unwrap();
        std::os::unix::fs::symlink(sample("onnx/external.data"), &data).unwrap();
        assert!(message(Model::load(&model)).contains("outside the model's folder"));
    }
}

#[test]
#[cfg(unix)]
fn external_data_loads_from_a_model_hubs_cache() {
    let cache = tempfile::tempdir().unwrap();
    let (blobs, snapshot) = (cache.path().join("blobs"), cache.path().join("snapshots/main"));
    for (name, hash) in [("external.onnx", "1f3a"), ("external.data", "9c0b")] {
        [&blobs, &snapshot].into_iter().for_each(|folder| std::fs::create_dir_all(folder).unwrap());
        std::fs::copy(sample(&format!("onnx/{name}")), blobs.join(hash)).unwrap();
        std::os::unix::fs::symlink(format!("../../blobs/{hash}"), snapshot.join(name)).unwrap();
    }
    let model = snapshot.join("external.onnx");
    assert_eq!(Model::load(&model).unwrap(), Model::load(sample("onnx/external.onnx")).unwrap());

    // The model's link gives no right to any third folder.
    std::fs::remove_file(snapshot.join("external.data")).unwrap();
    std::os::unix::fs::symlink(sample("onnx/external.data"), snapshot.join("external.data"))
        .unwrap();
    assert!(Model::load(&model).unwrap_err().to_string().contains("outside the model's folder"));
}

#[test]
fn a_shard_is_refused_whatever_became_of_its_index() {
    let folder = tempfile::tempdir().unwrap();
    let first = folder.path().join("cut_00000.weights.h5");
    std::fs::copy(sample("keras3/cut_00000.weights.h5"), &first).unwrap();
    let second = read(&sample("keras3/cut_00001.weights.h5"));
    let (alone, nameless) = (Weights::open(&first), Weights::from_bytes(&*second));
    // An index that lists only the first, as Keras 3.10 writes it.
    std::fs::write(folder.path().join("cut.weights.json"), "cut_00000.weights.h5").unwrap();
    std::fs::write(folder.path().join("cut_00001.weights.h5"), second).unwrap();
    for result in [alone, nameless, Weights::open(first)] {
        assert!(result.unwrap_err().to_string().contains("shards"));
    }
}

#[test]
fn a_whole_file_with_a_shards_name_loads_beside_its_like_or_says_what_to_do() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] =
        [0, 1].map(|epoch| folder.path().join(format!("a_0000{epoch}.weights.h5")));
    let whole = sample("keras3/stack.weights.h5");
    std::fs::copy(&whole, &first).unwrap();
    assert!(Weights::open(&first).unwrap_err().to_string().contains("rename it"));
    std::fs::copy(&whole, &second).unwrap();
    assert_eq!(
        Weights::open(&first).unwrap().to_string(),
        Weights::open(whole).unwrap().to_string()
    );
    std::fs::copy(sample("keras3/cut_00001.weights.h5"), second).unwrap();
    assert!(Weights::open(first).unwrap_err().to_string().contains("is one of several shards"));
}
