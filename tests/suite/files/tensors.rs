//! Single tensors come out as the file stores them, with the values that reach a loaded model.

use wgpu_rnn::ndarray::{Array1, Array2, Array3, Axis, Ix0, Ix1, Ix2, IxDyn};
use wgpu_rnn::{Cell, Dense, Error, Layer, Model, Weights};

use super::{Case, field, initializer, read, sample};

fn open(name: &str) -> Weights {
    Weights::open(sample(name)).unwrap()
}

fn names(weights: &Weights) -> Vec<String> {
    weights.tensors().into_iter().map(|(name, _)| name).collect()
}

fn matrix(weights: &Weights, name: &str) -> Array2<f32> {
    weights.tensor(name).unwrap()
}

fn cells(model: &Model) -> &[Cell] {
    model.layers().iter().find_map(Layer::as_recurrent).unwrap().cells()
}

fn last_dense(model: &Model) -> &Dense {
    let dense = model.layers().iter().rev().find_map(|layer| match layer {
        Layer::Dense(dense) => Some(dense),
        _ => None,
    });
    dense.unwrap()
}

/// The bits of the values in ascending order, which reordered gates do not change.
fn sorted<'a>(values: impl IntoIterator<Item = &'a f32>) -> Vec<u32> {
    let mut bits: Vec<_> = values.into_iter().map(|value| value.to_bits()).collect();
    bits.sort_unstable();
    bits
}

#[test]
fn every_listed_tensor_is_read_row_major_in_its_listed_shape() {
    for folder in ["pytorch", "onnx", "keras2", "keras3"].map(sample) {
        for case in Case::all_in(&folder).iter().filter(|case| case.must_contain.is_none()) {
            let weights = Weights::open(folder.join(&case.model)).unwrap();
            assert!(!weights.tensors().is_empty(), "{case:?}");
            for (name, shape) in weights.tensors() {
                let values = weights.tensor::<IxDyn>(&name).unwrap();
                assert!(values.shape() == shape && values.is_standard_layout(), "{name} {case:?}");
            }
        }
    }
}

#[test]
fn pytorch_tensors_of_any_type_and_strides_are_those_of_the_model() {
    for file in [
        "zip.pt",
        "legacy.pth",
        "module.pt",
        "lightning.ckpt",
        "cuda_views.pt",
        "f16.pt",
        "bf16.safetensors",
        "f64.safetensors",
    ] {
        let weights = open(&format!("pytorch/{file}"));
        let model = weights.model("rnn,fc").unwrap();
        assert_eq!(matrix(&weights, "fc.weight"), last_dense(&model).weights, "{file}");
        assert_eq!(weights.tensor("fc.bias").ok(), last_dense(&model).bias, "{file}");
        assert_eq!(matrix(&weights, "weight_hh_l0"), cells(&model)[0].recurrent_weights, "{file}");
    }
    let tied = open("pytorch/tied.safetensors");
    assert_eq!(matrix(&tied, "embed.weight"), matrix(&tied, "decoder.weight"));
}

#[test]
fn tensors_are_listed_in_the_files_order() {
    let first = ["rnn.weight_ih_l0", "rnn.weight_hh_l0", "rnn.bias_ih_l0", "rnn.bias_hh_l0"];
    assert_eq!(names(&open("pytorch/zip.pt"))[..4], first);
    assert_eq!(names(&open("onnx/external.onnx")), ["W", "R", "B", "h", "P"]);
    assert_eq!(names(&open("onnx/halves.onnx")), ["h", "B", "R", "W"]);
}

#[test]
fn our_own_file_gives_tensors_and_models_in_any_order() {
    let weights = open("saved/version1.safetensors");
    let (part, model) = (weights.model("embed,stack").unwrap(), weights.network().unwrap());
    let Layer::Embedding(embedding) = &model.layers()[0] else { panic!("{model}") };
    assert_eq!(matrix(&weights, "embed.weight"), embedding.table);
    assert_eq!(weights.network().unwrap(), model);
    assert_eq!(weights.model("embed,stack").unwrap(), part);
}

#[test]
fn onnx_initialisers_constants_and_external_data_are_those_of_the_model() {
    for file in ["external", "halves", "floats", "doubles"] {
        let weights = open(&format!("onnx/{file}.onnx"));
        let stored: Array3<f32> = weights.tensor("R").unwrap();
        let model = weights.network().unwrap();
        assert_eq!(stored.index_axis(Axis(0), 0).dim(), cells(&model)[0].recurrent_weights.dim());
        assert_eq!(sorted(&stored), sorted(&cells(&model)[0].recurrent_weights), "{file}");
    }
    let weights = open("onnx/unfolded_10.onnx");
    let model = weights.network().unwrap();
    assert_eq!(matrix(&weights, "weight_ih_l0_reverse"), cells(&model)[1].input_weights);
    assert_eq!(matrix(&weights, "fc.weight"), last_dense(&model).weights);
    open("onnx/scaled.onnx").tensor::<Ix0>("Constant_output_0").unwrap();
}

#[test]
fn external_data_is_listed_unread_and_must_lie_in_the_models_folder() {
    let pathless = Weights::from_bytes(read(&sample("onnx/external.onnx"))).unwrap();
    assert_eq!(pathless.tensors(), open("onnx/external.onnx").tensors());
    for (weights, words) in
        [(pathless, "by its path"), (open("onnx/not_in_folder.onnx"), "outside the model's folder")]
    {
        let error = weights.tensor::<IxDyn>("W").unwrap_err();
        assert!(matches!(&error, Error::Format(text) if text.contains(words)), "{error}");
    }
}

#[test]
fn keras_tensors_go_by_layer_and_name_or_index() {
    for (file, kernel, bias) in [
        ("keras2/nested.h5", "mix/kernel", "mix/bias"),
        ("keras2/nested_weights.h5", "mix/kernel", "mix/bias"),
        ("keras2/nested.keras", "mix/0", "mix/1"),
        ("keras3/nested.h5", "mix/kernel", "mix/bias"),
        ("keras3/nested.weights.h5", "mix/0", "mix/1"),
        ("keras3/nested.keras", "mix/0", "mix/1"),
    ] {
        let weights = open(file);
        let model = weights.model("mix:linear").unwrap();
        assert_eq!(matrix(&weights, kernel).t(), last_dense(&model).weights, "{file}");
        assert_eq!(weights.tensor(bias).ok(), last_dense(&model).bias, "{file}");
    }
    for (file, elman, backward) in [
        ("keras2/stack.h5", "elman/kernel", "both/backward_lstm/lstm_cell/kernel"),
        ("keras3/stack.keras", "elman/0", "both/backward_layer/cell/0"),
        ("keras3/stack.weights.h5", "elman/0", "both/backward_layer/cell/0"),
    ] {
        let weights = open(file);
        let [one, both] =
            ["elman:relu", "both:tanh:sigmoid"].map(|list| weights.model(list).unwrap());
        assert_eq!(matrix(&weights, elman).t(), cells(&one)[0].input_weights, "{file}");
        assert_eq!(matrix(&weights, backward).t(), cells(&both)[1].input_weights, "{file}");
    }
}

#[test]
fn a_keras_variable_of_no_layer_goes_by_its_path_and_may_be_a_scalar() {
    let mut file = hdf5_pure::FileBuilder::new();
    let mut group = file.create_group("vars");
    group.create_dataset("0").with_f32_data(&[1.5]).with_shape(&[]);
    file.add_group(group.finish());
    let weights = Weights::from_bytes(file.finish().unwrap()).unwrap();
    assert_eq!(weights.tensors(), [("vars/0".into(), vec![])]);
    assert_eq!(weights.tensor::<Ix0>("vars/0").unwrap().into_scalar(), 1.5);
}

#[test]
fn a_layer_that_is_not_supported_still_gives_its_tensors() {
    for (file, name) in [
        ("pytorch/with_norm.safetensors", "norm.weight"),
        ("keras3/not_norm.keras", "group_normalization/0"),
    ] {
        let scale: Array1<f32> = open(file).tensor(name).unwrap();
        assert!(!scale.is_empty());
    }
}

#[test]
fn a_wrong_name_or_number_of_axes_is_explained() {
    let weights = open("onnx/unfolded_10.onnx");
    for (weights, name, words) in [
        (&weights, "eight", "no tensor `eight`"),
        (&weights, "", "\n  fc.weight [2, 8]"),
        (&weights, "weight", "`fc.weight` has shape [2, 8], and a 1-dimensional"),
        (&open("pytorch/two_models.pt"), "fc.bias", "a.fc.bias, b.fc.bias"),
    ] {
        let error = weights.tensor::<Ix1>(name).unwrap_err();
        assert!(matches!(&error, Error::Invalid(text) if text.contains(words)), "{error}");
    }
}

#[test]
fn other_values_than_floats_are_not_listed_and_are_refused_by_name() {
    for (file, name) in [("pytorch/integers.pt", "weight"), ("onnx/external.onnx", "repeats")] {
        let weights = open(file);
        assert!(!names(&weights).contains(&name.into()));
        let error = weights.tensor::<Ix2>(name).unwrap_err();
        assert!(matches!(&error, Error::Unsupported(text) if text.contains(name)), "{error}");
    }
}

#[test]
fn repeated_names_are_numbered_and_errors_stay_short_and_printable() {
    let mut bytes = read(&sample("onnx/floats.onnx"));
    for index in 0..1000u16 {
        let name = if index < 2 { "twice".into() } else { format!("\x1b{index}.same") };
        // The data type is float, and there are no axes.
        let scalar =
            [vec![0x10, 1], field(8, name.as_bytes()), field(9, &f32::from(index).to_le_bytes())];
        bytes.extend(initializer(&scalar.concat()));
    }
    let weights = Weights::from_bytes(bytes).unwrap();
    let values = ["twice", "twice#2"].map(|name| weights.tensor::<Ix0>(name).unwrap()[()]);
    assert_eq!(values, [0.0, 1.0]);
    for (name, words) in [("\x1bmissing", "and 954 more"), ("same", "could be any")] {
        let text = weights.tensor::<Ix0>(name).unwrap_err().to_string();
        assert!(text.contains(words) && text.len() < 2000 && !text.contains('\x1b'), "{text}");
    }
}
