//! Our own format.

use safetensors::SafeTensors;
use wgpu_rnn::ndarray::{Array, Array1, Array2};
use wgpu_rnn::train::{Settings, Trainer};
use wgpu_rnn::{
    Activation, AtomicFile, Backend, Cell, Dense, Embedding, Error, GruReset, Layer, Loss, Merge,
    Model, Optimizer, Padding, Recurrent, Rule, Selector, Weights,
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

/// The file is never written again. Its reset-before GRU is under PyTorch's names.
#[test]
fn a_version_1_file_always_opens() {
    let bytes = read(&sample("saved/version1.safetensors"));
    assert!(SafeTensors::deserialize(&bytes).unwrap().tensor("stack.weight_ih_l1_reverse").is_ok());
    assert_eq!(Model::from_bytes(bytes).unwrap(), everything());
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

/// The tensors of a saved stack called `rnn`, with a layer for each cell.
fn tensor_names(cells: &[Cell]) -> Vec<String> {
    let model = Model::named(cells.iter().map(|cell| ("rnn".into(), cell.clone().into()))).unwrap();
    let bytes = model.to_bytes().unwrap();
    assert_eq!(Model::from_bytes(&*bytes).unwrap(), model);
    SafeTensors::deserialize(&bytes).unwrap().names().into_iter().map(Into::into).collect()
}

fn plain(rule: Rule) -> Cell {
    let weights = Array2::ones((2 * rule.gates(), 2));
    Cell::new(rule, weights.clone(), weights).with_bias(Array1::ones(2 * rule.gates()))
}

#[test]
fn a_lone_bias_gets_a_zero_partner_for_pytorch() {
    let bytes =
        Model::named([("rnn".into(), plain(Rule::GRU).into())]).unwrap().to_bytes().unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(tensors.tensor("rnn.bias_hh_l0").unwrap().data(), [0; 24]);
}

#[test]
fn only_cells_that_pytorch_has_get_its_names() {
    use Activation::{Relu, Sigmoid, Softsign, Tanh};
    let elman = |activation| plain(Rule::Elman { activation });
    let gru = |gate, candidate, reset| plain(Rule::Gru { gate, candidate, reset });
    let lstm =
        |output, coupled| plain(Rule::Lstm { gate: Sigmoid, candidate: Tanh, output, coupled });
    let changed = |change: fn(&mut Cell)| {
        let mut cell = plain(Rule::LSTM);
        change(&mut cell);
        cell
    };
    let is_pytorchs =
        |name: &String| name.starts_with("rnn.weight_") || name.starts_with("rnn.bias_");

    for cell in [elman(Tanh), elman(Relu), plain(Rule::GRU), plain(Rule::LSTM)] {
        let names = tensor_names(&[cell.clone(), cell]);
        assert!(names.len() == 8 && names.iter().all(is_pytorchs), "{names:?}");
    }
    for stack in [
        vec![gru(Sigmoid, Tanh, GruReset::Before)],
        vec![gru(Activation::HARD_SIGMOID, Tanh, GruReset::After)],
        vec![gru(Sigmoid, Relu, GruReset::After)],
        vec![elman(Sigmoid)],
        vec![elman(Tanh), elman(Relu)],
        vec![lstm(Softsign, false)],
        vec![plain(Rule::LSTM), lstm(Tanh, true)],
        vec![changed(|cell| cell.clip = Some(1.0))],
        vec![changed(|cell| cell.peepholes = Some(Array2::ones((3, 2))))],
        vec![changed(|cell| cell.first_cell = Some(Array1::ones(2)))],
    ] {
        let names = tensor_names(&stack);
        assert!(!names.iter().any(is_pytorchs), "{stack:?}: {names:?}");
    }
}

#[test]
fn infinite_padding_comes_back() {
    let model = Model::builder(2).gru(3).build(1).unwrap();
    for value in [f32::INFINITY, f32::NEG_INFINITY] {
        let model = model.clone().with_padding(Padding::Value(value)).unwrap();
        assert_eq!(Model::from_bytes(model.to_bytes().unwrap()).unwrap(), model);
    }
    assert!(matches!(model.with_padding(Padding::Value(f32::NAN)), Err(Error::Invalid(_))));
}

#[test]
fn a_later_version_is_refused_by_number() {
    let mut bytes = everything().to_bytes().unwrap();
    let key = br#"format_version\":"#;
    let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
    bytes[at + key.len()] = b'3';
    assert!(
        matches!(Model::from_bytes(bytes), Err(Error::Unsupported(text)) if text.contains("version 3"))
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

#[test]
#[cfg(unix)]
fn saving_writes_through_a_link_even_to_a_new_file() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("latest");
    std::os::unix::fs::symlink("model", &link).unwrap();
    for model in [everything(), Model::builder(1).gru(1).build(0).unwrap()] {
        model.save(&link).unwrap();
        assert!(link.is_symlink());
        assert_eq!(Model::load(folder.path().join("model")).unwrap(), model);
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("result");
    std::fs::write(&path, "old").unwrap();
    let result = AtomicFile::create(&path).unwrap().write(|file| {
        file.write_all(&[1; 100_000])?;
        Err(std::io::ErrorKind::StorageFull.into())
    });
    assert!(matches!(result, Err(Error::Io { .. })));
    assert_eq!((read(&path), folder.path().read_dir().unwrap().count()), (b"old".into(), 1));
}

#[test]
fn models_and_checkpoints_refuse_read_only_files_and_other_formats_endings() {
    let model = Model::builder(1).gru(1).build(0).unwrap();
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adam(0.1));
    let mut trainer = Trainer::new(&model, settings, Backend::Reference).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut save = |name: &str| {
        let path = folder.path().join(name);
        [model.save(&path), trainer.save(&path)]
    };
    for name in ["x.onnx", "x.ONNX", "x.pt", "x.keras", "x.weights.h5", "x.npz"] {
        for result in save(name) {
            assert!(matches!(result, Err(Error::Invalid(text)) if text.contains(".safetensors")));
        }
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    for name in ["x", "x.safetensors", "x.ckpt", "step.100"] {
        save(name).into_iter().for_each(Result::unwrap);
    }

    let path = folder.path().join("kept");
    std::fs::write(&path, "old").unwrap();
    let mut permissions = path.metadata().unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(&path, permissions).unwrap();
    for result in save("kept") {
        assert!(result.unwrap_err().to_string().ends_with("kept: the file is read-only"));
    }
    assert_eq!(read(&path), b"old");
}
