//! Models that are saved in their precision.

use ndarray::{Array2, Axis};
use wgpu_rnn::{
    Activation, Backend, Dense, Error, Layer, Merge, Model, Options, Precision, Runner, Weights,
    Window,
};

use super::REDUCED;
use crate::support::{FIXTURES, fixed, random};

fn model() -> wgpu_rnn::Result<Model> {
    let front = Model::token_builder(7, 3).conv(5, Window::new(3), Activation::Relu);
    front.lstm(5).projection(3).bidirectional(Merge::Concat).dense(3, Activation::Linear).build(1)
}

#[test]
fn a_saved_model_is_small_and_runs_to_the_same_bits() {
    let model = Model::builder(100).lstm(128).dense(99, Activation::Linear).build(1).unwrap();
    let x = random((2, 5, 100), 2);
    for precision in Precision::ALL {
        let bytes = model.with_precision(precision).unwrap().to_bytes().unwrap();
        let weights = model.parameter_count() * precision.bytes();
        assert!(bytes.len() < weights + 12_000, "{precision}: {} bytes", bytes.len());
        let loaded = Model::from_bytes(bytes).unwrap();
        let chosen = Runner::new(&model, Options::new(Backend::Cpu).precision(precision)).unwrap();
        let saved = Runner::new(&loaded, Backend::Cpu).unwrap();
        assert_eq!(saved.run(x.view()).unwrap(), chosen.run(x.view()).unwrap(), "{precision}");
    }
}

#[test]
fn the_files_of_each_precision_stay_readable() {
    for precision in REDUCED {
        let model = fixed(model()).with_precision(precision).unwrap();
        let path = format!("{FIXTURES}/model-2-{precision}.safetensors");
        if std::env::var_os("UPDATE_PRINTED").is_some() {
            model.save(&path).unwrap();
        }
        assert_eq!(Model::load(path).unwrap(), model);
    }
}

#[test]
fn a_part_of_a_file_keeps_its_precision() {
    for precision in REDUCED {
        let model = model().unwrap().with_precision(precision).unwrap();
        let weights = Weights::from_bytes(model.to_bytes().unwrap()).unwrap();
        let Layer::Dense(dense) = &model.layers()[3] else { panic!("it ends with a dense layer") };
        assert_eq!(weights.tensor::<ndarray::Ix2>("dense_3.weight").unwrap(), dense.weights);
        let listed = weights.model("lstm_2,dense_3").unwrap();
        assert_eq!((listed.precision(), listed.layers()), (precision, &model.layers()[2..]));
        assert_eq!(model.pruned_to(["lstm_2"]).unwrap().precision(), precision);
    }
}

#[test]
fn rounding_to_int8_again_changes_nothing_at_any_spread_of_the_weights() {
    for seed in 0..200 {
        let spread = |count, seed| random(count, seed).mapv(|exponent| (12.0 * exponent).exp2());
        let weights: Array2<f32> =
            random((9, 60), seed) * spread(60, seed + 1) * spread(9, seed + 2).insert_axis(Axis(1));
        let dense = Dense { weights, bias: None, activation: Activation::Linear };
        let rounded = Model::new([dense.into()]).unwrap().with_precision(Precision::Int8).unwrap();
        assert_eq!(Model::from_bytes(rounded.to_bytes().unwrap()).unwrap(), rounded, "seed {seed}");
    }
}

#[test]
fn codes_without_their_scales_are_refused() {
    let bytes = model().unwrap().with_precision(Precision::Int8).unwrap().to_bytes().unwrap();
    let name = b"dense_3.weight.input_scales";
    let mut damaged = bytes.clone();
    damaged[bytes.windows(name.len()).position(|it| it == name).unwrap()] = b't';
    let error = Model::from_bytes(damaged).unwrap_err();
    assert!(
        matches!(error, Error::Format(_))
            && error.to_string().contains("scales of `dense_3.weight`"),
        "{error}"
    );
}
