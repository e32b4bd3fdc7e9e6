//! Writing ONNX, and the `convert` command. `export_cases.rs` has the check against ONNX Runtime.

use wgpu_rnn::{
    Activation, Backend, Error, Graph, Merge, Model, NamedArrays, Padding, Port, PortAxis, Rule,
    Runner, Selection, Value, Weights,
};

use super::desk::{Desk, stack};
use super::export_cases::{as_fed, has_projection, unmasked};
use super::recorded::feeds;
use super::{read, sample};
use crate::case::Case;
use crate::graphs::case::InputArrays;
use crate::graphs::draw::{Need, for_each_graph};
use crate::strategy::{Space, for_each_case};
use crate::support::{TOLERANCE, assert_close};

#[track_caller]
fn assert_refused(model: &Model, phrases: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let error = model.save_onnx(folder.path().join("net.onnx")).unwrap_err();
    let Error::Unsupported(text) = error else { panic!("{error}") };
    assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{text}");
    assert_eq!(text.lines().count(), 1 + phrases.len(), "{text}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[track_caller]
fn converts(desk: &Desk, line: &str) {
    assert_eq!(desk.call(&format!("convert {line}")), (Some(0), String::new(), String::new()));
}

#[track_caller]
fn refuses(desk: &Desk, line: &str, words: &str) {
    let files = || desk.0.path().read_dir().unwrap().count();
    let before = files();
    let (status, _, errors) = desk.call(&format!("convert {line}"));
    assert!(status == Some(1) && errors.contains(words), "{line}: {errors}");
    assert_eq!(files(), before);
}

#[test]
fn random_chains_are_read_back() {
    let read_back = std::cell::Cell::new(0);
    for_each_case(Space::SMALL, 300, 5, |case| {
        if has_projection(&case.model) {
            return;
        }
        let model = Model::from_bytes(case.model.to_onnx().unwrap()).unwrap();
        let (actual, _) = Case { model, ..case.clone() }.expected();
        assert_close("output", &actual, &case.expected().0, TOLERANCE);
        read_back.set(read_back.get() + 1);
    });
    assert!(read_back.get() > 200, "{read_back:?}");
}

#[test]
fn nodes_with_weights_have_their_layers_names() {
    let model = Model::token_builder(5, 3).gru(4).dense(2, Activation::Linear).build(0).unwrap();
    let weights = Weights::from_bytes(model.to_onnx().unwrap()).unwrap();
    assert_eq!(weights.model("embedding_0,gru_1,dense_2").unwrap(), model);
}

#[test]
fn every_layer_that_onnx_lacks_is_named() {
    let gelu = Rule::Elman { activation: Activation::Gelu };
    let builder = Model::builder(3).lstm(4).projection(2).bidirectional(Merge::Sum).gru(3);
    let builder = builder.recurrent(Rule::SLstm, 4).recurrent(gelu, 3).lstm(4).projection(2);
    let model = builder.build(0).unwrap();
    assert_refused(
        &model,
        &[
            "`lstm_0` has a projection",
            "`slstm_2` has a slstm cell",
            "`rnn_3` has gelu",
            "`lstm_4` has a projection",
        ],
    );
    let first = model.with_outputs([("y", Value::Layer(0))]).unwrap();
    assert_refused(&first, &["`lstm_0` has a projection"]);
}

#[test]
fn ports_that_onnx_cannot_have_are_refused() {
    let model = stack().build(0).unwrap();
    let padded = model.clone().with_padding(Padding::Value(0.0)).unwrap();
    assert_refused(&padded, &["input `input` has a padding value"]);
    let named = |name| model.clone().with_outputs([(name, Value::Layer(1))]).unwrap();
    assert_refused(&named(""), &["empty name"]);
    assert_refused(&named("input"), &["`input` names both"]);
}

#[test]
fn heads_that_unfold_past_two_gigabytes_are_refused() {
    let model = Model::builder(1).lstm(1 << 14).heads(256).build(0).unwrap();
    assert_refused(&model, &["2 GB; layer `lstm_0` takes 4295229440"]);
}

#[test]
fn saving_replaces_an_onnx_file_and_no_other() {
    let (model, folder) = (stack().build(0).unwrap(), tempfile::tempdir().unwrap());
    let [right, wrong] = ["net.onnx", "net.pt"].map(|name| folder.path().join(name));
    std::fs::write(&right, "old").unwrap();
    model.save_onnx(&right).unwrap();
    assert_eq!(Model::load(&right).unwrap(), model);
    assert!(matches!(model.save_onnx(&wrong), Err(Error::Invalid(_))) && !wrong.exists());
}

#[test]
fn convert_keeps_names_through_both_formats() {
    let mut graph = Graph::new();
    let x = graph.sequence("samples", 3);
    let y = graph.chain(x, |x| x.lstm(4));
    graph.output("scores", y);
    let model = graph.build(0).unwrap();
    let desk = Desk::new(&model);
    converts(&desk, "model a.onnx");
    converts(&desk, "a.onnx b.safetensors");
    assert_eq!(Model::load(desk.path("b.safetensors")).unwrap(), model);
}

#[test]
fn convert_takes_a_layer_list() {
    let (name, list) = ("pytorch/relu.safetensors", "rnn:relu,@last,fc");
    let desk = Desk::with_sample(name);
    refuses(&desk, "model a.onnx", "give a layer list");
    converts(&desk, &format!("model a.onnx --layers {list}"));
    let expected = Weights::open(sample(name)).unwrap().model(list).unwrap();
    assert_eq!(Model::load(desk.path("a.onnx")).unwrap().layers(), expected.layers());
}

#[test]
fn convert_keeps_the_names_and_layouts_of_a_graphs_ports() {
    let ports = |path| {
        let model = Weights::open(path).unwrap().network_with(&Selection::as_declared()).unwrap();
        let ports = model.input_ports().iter().chain(model.output_ports());
        Vec::from_iter(ports.map(|it| (it.name.clone(), it.layout.clone(), it.lengths.clone())))
    };
    for name in ["time_first", "states", "packed", "unbatched", "mono"] {
        let desk = Desk::with_sample(&format!("onnx/{name}.onnx"));
        for written in ["a.onnx", "a.safetensors"] {
            converts(&desk, &format!("model {written}"));
            assert_eq!(ports(desk.path(written)), ports(desk.path("model")), "{name} as {written}");
        }
    }
}

#[test]
fn a_stream_of_single_steps_is_written_for_whole_sequences() {
    let model = Model::load(sample("onnx/one_step.onnx")).unwrap();
    let written = Model::from_bytes(model.to_onnx().unwrap()).unwrap();
    assert_eq!(written.layers(), model.layers());
    assert_eq!(written.input_ports()[0].layout[..2], [PortAxis::Batch, PortAxis::Time]);
}

#[test]
fn random_graphs_are_read_back() {
    let failures = std::cell::RefCell::new(Vec::new());
    for_each_graph(0..200, Need::Nothing, |case| {
        let steps = Vec::from_iter(case.feeds.iter().map(|feed| feed.tokens.ncols()));
        let (bytes, case) =
            (case.model.to_onnx().unwrap(), unmasked(&case.model, case.size().0, &steps));
        let expected = case.expected().unwrap().0;
        let read = Weights::from_bytes(bytes).unwrap().network_with(&Selection::as_declared());
        let result = read.and_then(|model| {
            let ports = case.model.input_ports().iter().zip(&case.feeds);
            let taken =
                ports.filter(|(port, _)| model.input_ports().iter().any(|it| it.name == port.name));
            let array = |port: &Port, feed: &InputArrays| match port.vocabulary {
                Some(_) => as_fed(port, feed.tokens.mapv(|token| token as f32).into_dyn()),
                None => as_fed(port, feed.features.clone().into_dyn()),
            };
            let inputs = NamedArrays(
                taken.map(|(port, feed)| (port.name.clone(), array(port, feed))).collect(),
            );
            Runner::new(&model, Backend::Reference)?.session().run(&feeds(&inputs)).cloned()
        });
        match result {
            Ok(actual) => {
                for (name, expected) in &expected.0 {
                    assert_close(
                        &format!("{name} of\n{}", case.model),
                        &actual[&**name],
                        expected,
                        TOLERANCE,
                    );
                }
            }
            Err(error) => failures.borrow_mut().push(format!("{}{error}", case.model)),
        }
    });
    let failures = failures.into_inner();
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n\n"));
}

#[test]
fn convert_guards_its_files() {
    let desk = Desk::new(&Model::builder(3).lstm(4).projection(2).build(0).unwrap());
    refuses(&desk, "model a.pt", "must end in .onnx or .safetensors");
    refuses(&desk, "model a", "must end in .onnx or .safetensors");
    std::fs::hard_link(desk.path("model"), desk.path("same.onnx")).unwrap();
    refuses(&desk, "model same.onnx", "overwrite the input model");
    std::fs::write(desk.path("old.onnx"), "old").unwrap();
    refuses(&desk, "model old.onnx", "has a projection");
    assert_eq!(read(&desk.path("old.onnx")), b"old");
}
