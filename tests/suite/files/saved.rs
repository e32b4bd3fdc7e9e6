//! Our own format.

use safetensors::SafeTensors;
use wgpu_rnn::ndarray::{Array, Array1, Array2};
use wgpu_rnn::{
    Activation, Cell, Dense, Embedding, Error, GruReset, Layer, Merge, Model, Padding, Recurrent,
    Rule, Selector, Weights,
};

use super::{read, sample};

/// A model with every option. Its values are exact, so it does not depend on a random generator.
fn everything() -> Model {
    let matrix = |rows, columns| {
        Array2::from_shape_fn((rows, columns), |(row, column)| {
            row as f32 / 8.0 - column as f32 / 4.0
        })
    };
    let vector = |length| Array::from_shape_fn(length, |index| index as f32 / 16.0);
    let cell =
        |rule: Rule| Cell::new(rule, matrix(2 * rule.gates(), 2), matrix(2 * rule.gates(), 2));
    let (gate, candidate) =
        (Activation::HARD_SIGMOID, Activation::ScaledTanh { alpha: 1.1, beta: 0.3 });

    let rule = Rule::Lstm { gate, candidate, output: Activation::Softsign, coupled: true };
    let mut lstm = cell(rule).with_biases(vector(8), -vector(8));
    (lstm.peepholes, lstm.projection) = (Some(matrix(3, 2)), Some(matrix(2, 2)));
    (lstm.clip, lstm.first_hidden, lstm.first_cell) =
        (Some(0.7), Some(vector(2)), Some(-vector(2)));
    let gru = cell(Rule::Gru { gate, candidate, reset: GruReset::Before }).with_bias(vector(6));
    let mut elman = cell(Rule::ELMAN);
    elman.recurrent_bias = Some(vector(2));
    let bias: Option<Array1<f32>> = Some(vector(3));
    let layers: [(&str, Layer); 9] = [
        ("embed", Embedding { table: matrix(5, 2) }.into()),
        ("stack", lstm.into()),
        ("stack", Recurrent::reverse(gru).into()),
        ("again", Dense { weights: matrix(2, 2), bias: None, activation: Activation::Relu }.into()),
        ("again", Activation::Elu { alpha: 0.1 }.into()),
        ("stack", Recurrent::bidirectional(elman, cell(Rule::ELMAN), Merge::Mean).into()),
        ("", Selector::Final.into()),
        ("again", Dense { weights: matrix(3, 2), bias, activation: Activation::Linear }.into()),
        ("", Activation::LogSoftmax.into()),
    ];
    let model = Model::named(layers.map(|(name, layer)| (name.into(), layer))).unwrap();
    model.with_padding(Padding::Token(4)).unwrap()
}

#[test]
fn a_version_1_file_always_opens() {
    assert_eq!(Model::load(sample("saved/version1.safetensors")).unwrap(), everything());
}

#[test]
fn every_option_comes_back_and_the_bytes_are_fixed() {
    let reversed = Model::builder(2).gru(3).build(1).unwrap().with_reversed_output().unwrap();
    for model in [everything(), reversed.with_padding(Padding::Value(-0.1)).unwrap()] {
        let bytes = model.to_bytes().unwrap();
        let loaded = Model::from_bytes(&*bytes).unwrap();
        assert_eq!((loaded.to_bytes().unwrap(), loaded), (bytes, model));
    }
}

#[test]
fn a_state_dict_is_saved_with_the_tensors_it_came_with() {
    for (file, list) in [("projected", "rnn,@last,fc:softmax"), ("relu", "rnn:relu,fc")] {
        let original = read(&sample(&format!("pytorch/{file}.safetensors")));
        let saved =
            Weights::from_bytes(&*original).unwrap().model(list).unwrap().to_bytes().unwrap();
        let [original, saved] =
            [&original, &saved].map(|bytes| SafeTensors::deserialize(bytes).unwrap());
        assert_eq!(saved.len(), original.len());
        original.iter().for_each(|(name, tensor)| assert_eq!(saved.tensor(name).unwrap(), tensor));
    }
}

#[test]
fn a_lone_bias_gets_a_zero_partner_for_pytorch() {
    let bytes = everything().to_bytes().unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(tensors.tensor("stack.bias_hh_l1_reverse").unwrap().data(), [0; 24]);
}

#[test]
fn a_later_version_is_refused_by_number() {
    let mut bytes = everything().to_bytes().unwrap();
    let key = br#"format_version\":"#;
    let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
    bytes[at + key.len()] = b'2';
    assert!(
        matches!(Model::from_bytes(bytes), Err(Error::Unsupported(text)) if text.contains("version 2"))
    );
}

#[test]
fn saving_replaces_the_file_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("model"), folder.path().join("old"));
    std::fs::write(&path, "old").unwrap();
    std::fs::hard_link(&path, &link).unwrap();
    everything().save(&path).unwrap();
    assert_eq!(Model::load(&path).unwrap(), everything());
    assert_eq!(read(&link), b"old", "the old file was written in place");

    for path in [folder.path().to_path_buf(), folder.path().join("missing/model")] {
        assert!(matches!(everything().save(path), Err(Error::Io { .. })));
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
#[cfg(unix)]
fn saving_keeps_a_files_permissions() {
    use std::os::unix::fs::PermissionsExt;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    everything().save(&file).unwrap();
    assert_eq!(file.path().metadata().unwrap().permissions().mode() & 0o777, 0o640);
}
