//! Layer lists over convolutions, norms and layers without weights. `tests/imports/lists` holds
//! those from a state dict to PyTorch's answers.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, serialize};
use wgpu_rnn::ndarray::{Array, ArrayD, array};
use wgpu_rnn::{
    Activation, Backend, Constant, Direction, Graph, Layer, Merge, Model, Operation, Padding,
    Pooling, Selector, Weights, Window,
};

use super::{run, sample};
use crate::support::{TOLERANCE, assert_close};

/// One of each kind of layer that a state dict can give.
const EVERY_KIND: &str = "strided:relu:stride=2:padding=1,bn,act:prelu,@max_pool=2:stride=1,rnn,\
                          norm:layer_norm,rms:rms_norm,shared:prelu,depthwise:causal,@gelu,@mean,fc";

fn state_dict() -> Weights {
    Weights::open(sample("lists/layers.safetensors")).unwrap()
}

fn saved(model: &Model) -> Weights {
    Weights::from_bytes(model.to_bytes().unwrap()).unwrap()
}

/// A state dict of zeros.
fn with_shapes(shapes: &[(&str, &[usize])]) -> Weights {
    let tensors = shapes.iter().map(|&(name, shape)| {
        let data = &[0; 64][..4 * shape.iter().product::<usize>()];
        (name, TensorView::new(Dtype::F32, shape.to_vec(), data).unwrap())
    });
    Weights::from_bytes(serialize(tensors, None).unwrap()).unwrap()
}

#[track_caller]
fn refuses(weights: &Weights, list: &str, words: &str) {
    let error = weights.model(list).unwrap_err().to_string();
    assert!(error.contains(words), "{list}: {error}");
}

#[test]
fn a_saved_file_gives_each_layer_by_its_name_alone() {
    let model = state_dict().model(EVERY_KIND).unwrap();
    let weights = saved(&model);
    assert_eq!(weights.model(&model.names().join(",")).unwrap(), model);
    assert_eq!(weights.model(EVERY_KIND).unwrap(), model);
    let with_relu = state_dict().model("depthwise:relu:causal:groups=4").unwrap();
    assert_eq!(weights.model("depthwise:relu").unwrap(), with_relu);
}

#[test]
fn a_list_may_not_contradict_a_saved_file() {
    let weights = saved(&state_dict().model(EVERY_KIND).unwrap());
    let window = "records stride=2:dilation=1:padding=1=1:groups=1 for `strided`";
    for (list, words) in [
        ("strided:stride=1", window),
        ("strided:dilation=2", window),
        ("strided:causal", window),
        ("strided:groups=2", window),
        ("strided:tanh", "records relu for `strided`"),
        ("norm:epsilon=1e-6", "records epsilon=1e-5 for `norm`"),
        ("norm:rms_norm", "`rms_norm` does not apply to `norm` (layer_norm)"),
        ("act:layer_norm", "`layer_norm` does not apply to `act` (prelu)"),
        ("bn:epsilon=1e-5", "`epsilon` does not apply to `bn` (rescale)"),
    ] {
        refuses(&weights, list, words);
    }
}

#[test]
fn a_saved_layer_that_does_not_read_one_value_is_refused() {
    let mut graph = Graph::new();
    let x = graph.sequence("x", 2);
    let start = graph.apply(Constant { values: array![1.0, 2.0], trainable: true }, []);
    let started = graph.chain([x, start], |x| x.gru(2));
    let sum = graph.add(x, started);
    let y = graph.chain(sum, |x| x.dense(3, Activation::Tanh));
    graph.output("y", y);
    let model = graph.build(0).unwrap();
    let weights = saved(&model);
    refuses(&weights, "constant_0", "`constant_0` cannot be taken: it is a constant");
    refuses(&weights, "gru_1", "`gru_1` cannot be taken: it reads 2 values");
    refuses(&weights, "add_2,dense_3", "`add_2` cannot be taken: it reads 2 values");
    assert_eq!(weights.model("dense_3").unwrap().layers(), &model.layers()[3..]);
}

#[test]
fn saved_tensors_are_those_of_pytorchs_modules() {
    let original = state_dict();
    let list = "conv,norm:layer_norm,rms:rms_norm,act:prelu,shared:prelu,grouped";
    let weights = saved(&original.model(list).unwrap());
    let modules = ["conv.", "norm.", "rms.", "act.", "shared.", "grouped."];
    let (mut expected, mut actual) = (original.tensors(), weights.tensors());
    expected.retain(|(name, _)| modules.iter().any(|module| name.starts_with(module)));
    expected.sort();
    actual.sort();
    assert_eq!(actual, expected);
    for (name, _) in actual {
        let values: ArrayD<f32> = weights.tensor(&name).unwrap();
        assert_eq!(values, original.tensor(&name).unwrap(), "{name}");
    }
}

#[test]
fn a_layer_after_reversed_steps_reads_them_in_that_order() {
    let mut graph = Graph::new();
    let x = graph.sequence("x", 3);
    let steps = graph.chain(x, |x| x.gru(3));
    let summary = graph.chain(x, |x| x.conv(2, Window::new(3), Activation::Tanh).last());
    graph.output("steps", steps);
    graph.output("summary", summary);
    let file = graph.build(0).unwrap().with_reversed_output().unwrap();
    let weights = saved(&file);

    let output = |model: &Model, x: &ArrayD<f32>| run(model, Backend::Reference, x, None);
    let x = Array::from_shape_fn((2, 5, 3), |(a, b, c)| ((a * 15 + b * 3 + c) as f32).sin());
    let (x, gru) = (x.into_dyn(), weights.model("gru_0").unwrap());
    assert!(gru.has_reversed_output());
    let reversed = output(&gru, &x);
    let entries: [(&str, Layer); 9] = [
        ("@first", Selector::FIRST.into()),
        ("@last", Selector::Last.into()),
        ("@step=1", Selector::Step(1).into()),
        ("@mean", Selector::Mean.into()),
        ("@reverse", Operation::Reverse.into()),
        ("@flatten=5", Operation::Flatten(5).into()),
        ("@max_pool=2", Operation::Pool(Pooling::Max, Window::new(2).stride(2)).into()),
        ("@gelu", Activation::Gelu.into()),
        ("conv_1", file.layers()[1].clone()),
    ];
    for (entry, layer) in entries {
        let mut alone = Graph::new();
        let input = alone.sequence("x", 3);
        let y = alone.apply(layer, input);
        alone.output("y", y);
        let expected = output(&alone.build(0).unwrap(), &reversed);
        let actual = output(&weights.model(&format!("gru_0,{entry}")).unwrap(), &x);
        assert_close(entry, &actual, &expected, TOLERANCE);
    }
}

#[test]
fn an_option_is_refused_on_a_layer_of_any_format() {
    let open = |name| Weights::open(sample(name)).unwrap();
    for (file, name) in [
        ("pytorch/tagger.safetensors", "embed"),
        ("pytorch/attributes.pt", "drop"),
        ("keras3/not_two_heads.keras", "gru"),
        ("keras3/short_names.keras", "emb"),
        ("onnx/policy.onnx", "/rnn/GRU"),
    ] {
        let words = format!("`causal` does not apply to `{name}`");
        refuses(&open(file), &format!("{name}:causal"), &words);
    }
}

#[test]
fn a_files_own_name_comes_before_an_entry_without_weights() {
    let weights = with_shapes(&[("@mean.weight", &[2, 3]), ("@mean.bias", &[2])]);
    for list in ["@mean", "@mean:relu"] {
        assert_eq!(weights.model(list).unwrap().widths(), [3, 2]);
    }
}

#[test]
fn the_listing_says_how_to_write_each_module() {
    let listing = state_dict().to_string();
    for line in [
        "conv, 2 -> 6, kernel 3; state any stride, padding, dilation or groups, as in grouped:",
        "norm, 4 -> 4; state its kind: norm:layer_norm,",
        "norm or PReLU; state its kind: shared:layer_norm, shared:rms_norm or shared:prelu",
        "batch_norm, 4 -> 4; state an epsilon other than 1e-5, as in bn:epsilon=",
    ] {
        assert!(listing.contains(line), "{listing}");
    }
    let listing = saved(&state_dict().model(EVERY_KIND).unwrap()).to_string();
    let line = "conv, 4 -> 4, kernel 3, stride=1:dilation=1:padding=2=0:groups=4";
    assert!(listing.contains(line), "{listing}");
}

#[test]
fn no_list_is_suggested_that_drops_or_guesses_a_module() {
    let suggests = |others: &[(&str, &[usize])]| {
        let gru: [(&str, &[usize]); 2] = [("gru.weight_ih", &[6, 2]), ("gru.weight_hh", &[6, 2])];
        with_shapes(&[&gru, others].concat()).to_string().contains("--layers")
    };
    assert!(suggests(&[]));
    assert!(!suggests(&[("conv.weight", &[2, 2, 3])]));
    assert!(!suggests(&[("norm.weight", &[2])]));
    assert!(!suggests(&[("prelu.weight", &[1])]));
    assert!(!suggests(&[("bn.running_mean", &[2]), ("bn.running_var", &[2])]));
}

#[test]
fn a_module_with_unfit_tensors_is_refused() {
    let (mean, variance) = ("a.running_mean", "a.running_var");
    refuses(&with_shapes(&[(mean, &[2]), (variance, &[3])]), "a", "vectors of one length");
    refuses(&with_shapes(&[(mean, &[2])]), "a", "it has `running_mean`");
    refuses(&with_shapes(&[("a.weight", &[2, 0, 3])]), "a", "missing or empty");
    refuses(&with_shapes(&[("a.weight", &[2, 2, 3]), ("a.bias", &[3])]), "a", "bias of `a`");
    refuses(&with_shapes(&[("a\n.weight", &[2]), ("b.weight", &[2])]), "b,c", r"a\n:prelu");
}

#[test]
fn only_last_and_final_can_repeat_a_recorded_final_state() {
    let weights = Weights::open(sample("keras3/not_two_heads.keras")).unwrap();
    assert_eq!(weights.model("gru,@last").unwrap(), weights.model("gru").unwrap());
    refuses(&weights, "gru,@mean", "layer `@mean`: it needs a sequence");
}

/// A model's tensors, without the architecture.
fn weights_only(model: &Model) -> Weights {
    let bytes = model.to_bytes().unwrap();
    let mut tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
    if model.recurrent_layers().all(|layer| layer.direction() == Direction::Reverse) {
        tensors.iter_mut().for_each(|(name, _)| *name = name.replace("_reverse", ""));
    }
    Weights::from_bytes(serialize(tensors, None).unwrap()).unwrap()
}

#[test]
fn a_list_states_the_mask_direction_and_merge_that_a_file_does_not_record() {
    let gru = || Model::builder(3).gru(4);
    let reverse = gru().direction(Direction::Reverse).build(0).unwrap();
    let tokens = Model::token_builder(5, 3).gru(4).build(0).unwrap();
    for (list, model) in [
        ("gru_0:reverse", reverse.clone()),
        ("gru_0:go_backwards", reverse.with_reversed_output().unwrap()),
        ("gru_0:merge=mul", gru().bidirectional(Merge::Product).build(0).unwrap()),
        ("gru_0:mask=-1", gru().build(0).unwrap().with_padding(Padding::Value(-1.0)).unwrap()),
        ("embedding_0:embedding:mask=0,gru_1", tokens.with_padding(Padding::Token(0)).unwrap()),
    ] {
        assert_eq!(weights_only(&model).model(list).unwrap(), model, "{list}");
    }
    let weights = weights_only(&Model::token_builder(5, 3).gru(4).build(0).unwrap());
    assert_eq!(weights.model("embedding_0:dense").unwrap().vocabulary(), None);
    refuses(&weights, "gru_1:merge=sum", "`merge` does not apply");
    refuses(&weights, "embedding_0,gru_1:mask=0", "`mask` does not apply");
    refuses(&weights, "embedding_0:mask=0.5,gru_1", "mask");
    refuses(&saved(&gru().build(0).unwrap()), "gru_0:reverse", "reverse");
}
