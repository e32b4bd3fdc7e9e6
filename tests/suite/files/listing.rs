//! What a file that does not load whole says about itself.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, serialize};
use wgpu_rnn::ndarray::Array3;
use wgpu_rnn::{Backend, Model, Runner, Selection, Weights};

use super::sample;

fn refusal(name: &str) -> String {
    Model::load(sample(name)).unwrap_err().to_string()
}

fn suggestions(text: &str) -> Vec<&str> {
    text.lines().filter_map(|line| Some(line.split_once("--layers ")?.1)).collect()
}

/// The first word of each indented line under a heading.
fn first_words<'a>(text: &'a str, heading: &str) -> Vec<&'a str> {
    let lines = text.split_once(heading).expect(text).1.lines().skip(1);
    lines.map_while(|line| line.strip_prefix("  ")?.split(' ').next()).collect()
}

#[test]
fn every_module_is_shown() {
    let files: [(&str, &[&str]); 6] = [
        ("pytorch/with_norm.safetensors", &["fc", "norm", "rnn"]),
        ("pytorch/with_relu.pt", &["rnn", "fc", "act"]),
        ("pytorch/with_optimizer.pt", &["model.rnn", "model.fc"]),
        ("keras3/short_names.keras", &["act", "emb", "embed_out", "gru"]),
        ("keras2/short_names.keras", &["dense", "embedding", "gru", "re_lu"]),
        (
            "onnx/not_several.onnx",
            &["/conv/ConvTranspose", "/rnn/LSTM", "/CumSum", "/CumSum_1", "/Sin", "/fc/MatMul"],
        ),
    ];
    for (name, layers) in files {
        assert_eq!(first_words(&refusal(name), "The file has these layers"), layers, "{name}");
    }
    assert_eq!(refusal("onnx/not_float.onnx").matches("activation, relu").count(), 2);
}

#[test]
fn a_list_is_suggested_where_the_file_supports_it() {
    let files: [(&str, &[&str]); 5] = [
        ("pytorch/bare.safetensors", &["lstm"]),
        ("pytorch/module.pt", &["rnn,fc"]),
        ("pytorch/tagger.safetensors", &["embed,rnn,fc"]),
        ("pytorch/with_optimizer.pt", &["model.rnn,model.fc"]),
        ("pytorch/with_loss.pt", &["model.rnn,model.fc"]),
    ];
    for (name, lists) in files {
        assert_eq!(suggestions(&refusal(name)), lists, "{name}");
    }
}

#[test]
fn the_outputs_that_load_are_suggested() {
    for (name, outputs) in
        [("onnx/not_one_head.onnx", "value"), ("keras3/not_two_heads.keras", "actor")]
    {
        assert!(refusal(name).ends_with(&format!("--outputs {outputs}")), "{}", refusal(name));
        let selection = Selection::default().outputs([outputs]);
        let model = Weights::open(sample(name)).unwrap().network_with(&selection).unwrap();
        assert_eq!(model.output_ports().len(), 1);
    }
}

#[test]
fn a_bound_that_may_have_been_the_length_takes_no_other_length() {
    for name in ["first_four", "first_four_out", "fourth_step", "only_step"] {
        let model = Model::load(sample(&format!("onnx/{name}.onnx"))).unwrap();
        let runner = Runner::new(&model, Backend::Reference).unwrap();
        assert!(runner.run(Array3::zeros((1, 6, 3)).view()).is_err(), "{name}");
    }
}

#[test]
fn no_list_is_suggested_across_what_it_would_skip_or_guess() {
    for name in [
        "pytorch/with_norm.safetensors",
        "pytorch/with_relu.pt",
        "pytorch/after_relu.safetensors",
        "pytorch/two_linears.safetensors",
        "pytorch/two_recurrent.safetensors",
        "pytorch/either_side.safetensors",
        "pytorch/with_temperature.pt",
        "pytorch/tied.pt",
        "pytorch/integers.pt",
        "onnx/not_cell.onnx",
        "keras3/not_norm.keras",
        "keras3/not_other_token.keras",
        "keras3/stateful.keras",
        "keras3/stack.weights.h5",
    ] {
        assert!(suggestions(&refusal(name)).is_empty(), "{}", refusal(name));
    }
}

#[test]
fn each_kind_of_obstacle_is_named_once() {
    let heading = "several things are in the way";
    let kinds = ["ConvTranspose", "CumSum", "Sin"];
    assert_eq!(first_words(&refusal("onnx/not_several.onnx"), heading), kinds);
    for name in ["keras2/not_several.keras", "keras3/not_several.keras"] {
        let text = refusal(name);
        let reasons = text.split_once("The file has").unwrap().0;
        for kind in ["UpSampling1D", "GroupNormalization", "Lambda"] {
            assert_eq!(reasons.matches(kind).count(), 1, "{text}");
        }
    }
}

#[test]
fn a_file_from_the_older_exporter_is_not_sent_back_to_it() {
    assert!(!refusal("onnx/not_cell.onnx").contains("dynamo"));
}

/// The listing of a state dict of one GRU unit, whose bias has this many values.
fn listing_of_gru(name: &str, biases: usize) -> String {
    let tensors = [("weight_ih", vec![3, 1]), ("weight_hh", vec![3, 1])]
        .into_iter()
        .chain(["bias_ih", "bias_hh"].map(|leaf| (leaf, vec![biases])));
    let tensors = tensors.map(|(leaf, shape)| {
        let data = &[0; 12][..4 * shape[0]];
        (format!("{name}.{leaf}"), TensorView::new(Dtype::F32, shape, data).unwrap())
    });
    Weights::from_bytes(serialize(tensors, None).unwrap()).unwrap().to_string()
}

#[test]
fn a_list_that_would_be_refused_is_not_suggested() {
    assert_eq!(suggestions(&listing_of_gru("gru", 3)), ["gru"]);
    assert!(suggestions(&listing_of_gru("gru", 2)).is_empty());
    assert!(suggestions(&listing_of_gru("a,b", 3)).is_empty());
}

#[test]
fn a_files_names_stay_text() {
    assert_eq!(suggestions(&listing_of_gru("a'$(b)", 3)), [r"'a'\''$(b)'"]);
    let listing = listing_of_gru("a\u{1b}[2J\n", 3);
    assert!(listing.ends_with(r"  a\u{1b}[2J\n  gru, 1 -> 1"), "{listing}");
}
