//! Graphs and calls that make no sense get an error that names the cause.

use ndarray::{Array1, Array2, Array3};
use wgpu_rnn::train::{Settings, Trainer};
use wgpu_rnn::{
    Activation, Backend, Builder, Convolution, Error, Graph, Input, Loss, Model, Norm, NormKind,
    Operation, Optimizer, Pooling, Rescale, Result, Runner, Selector, Value, Window,
};

use super::calls::translator;

#[track_caller]
fn assert_refused<T>(result: Result<T>, reason: &str) {
    let message = result.err().unwrap_or_else(|| panic!("accepted: {reason}")).to_string();
    assert!(message.contains(reason), "{message:?} does not say {reason:?}");
}

#[test]
fn a_layer_that_does_not_fit_is_refused() {
    let start = || Model::builder(6);
    let conv = |window| start().conv(4, window, Activation::Linear);
    let mut norm = Norm::new(NormKind::Layer);
    norm.epsilon = 0.0;
    let rescale = Rescale { scale: Array1::ones(6), shift: Array1::ones(5) };
    let slice = |start, end, stride| Operation::Steps { start, end, stride };
    let cases: [(Builder, &str); 19] = [
        (start().max_pool(Window::new(2).padding(2, 0)), "whole window"),
        (conv(Window::new(0)), "at least 1"),
        (conv(Window::new(2).stride(0)), "at least 1"),
        (conv(Window::new(usize::MAX).dilation(usize::MAX).same()), "window"),
        (conv(Window::new(2).padding(0, usize::MAX)), "window"),
        (conv(Window::new(2)).groups(4), "4 groups"),
        (conv(Window::new(2)).groups(0), "0 groups"),
        (start().gru(2).groups(2), "must follow a convolution"),
        (start().layer(Convolution::new(Array3::ones((2, 6, 3)), Window::new(2))), "kernel"),
        (start().layer(norm), "epsilon"),
        (start().layer(rescale), "shift"),
        (start().layer(Operation::Features { start: 4, end: 7 }), "4..7"),
        (start().layer(slice(-3, Some(2), 1)), "slice"),
        (start().layer(slice(isize::MIN, None, 1)), "a step of"),
        (start().last().layer(Selector::Mean), "needs a sequence"),
        (start().layer(Operation::Repeat(2)), "no time axis"),
        (start().last().layer(Operation::Unflatten(4)), "4 steps"),
        (start().layer(Operation::Flatten(1 << 24)), "width"),
        (start().gru(2).layer(Selector::FinalCell), "LSTM"),
    ];
    cases.into_iter().for_each(|(builder, reason)| assert_refused(builder.build(0), reason));
}

#[test]
fn a_graph_that_is_wired_wrongly_is_refused() {
    type Wire = fn(&mut Graph, Value) -> Value;
    let cases: [(Wire, &str); 9] = [
        (|graph, x| graph.add(x, Value::Layer(7)), "another graph"),
        (|graph, x| graph.apply(Activation::Relu, [x, x]), "reads 1 values, not 2"),
        (|graph, _| graph.concat([]), "not 0"),
        (|graph, x| graph.chain([x, x, x], |x| x.gru(6)), "more initial states"),
        (|graph, x| graph.chain([x, x], |x| x.gru(6)), "no time axis"),
        (
            |graph, x| {
                let narrow = graph.features(x, 0..2);
                graph.add(x, narrow)
            },
            "a later value",
        ),
        (
            |graph, x| {
                let shorter = graph.chain(x, |x| x.max_pool(Window::new(2)));
                graph.add(x, shorter)
            },
            "lengths differ",
        ),
        (
            |graph, x| {
                let again = graph.sequence("x", 6);
                graph.add(x, again)
            },
            "two inputs are named",
        ),
        (
            |graph, x| {
                let tokens = graph.tokens("tokens");
                graph.add(x, tokens)
            },
            "only an embedding",
        ),
    ];
    for (wire, reason) in cases {
        let mut graph = Graph::new();
        let x = graph.sequence("x", 6);
        let y = wire(&mut graph, x);
        graph.output("y", y);
        assert_refused(graph.build(0), reason);
    }
}

#[test]
fn a_name_in_a_message_stays_text() {
    let rescale = Rescale { scale: Array1::ones(6), shift: Array1::ones(5) };
    assert_refused(Model::named([("\x1b[2J".into(), rescale.into())]), "\\u{1b}[2J");
}

#[test]
fn what_is_not_causal_is_refused_as_a_stream_by_name() {
    let start = || Model::builder(2).gru(2);
    let cases = [
        (start().conv(2, Window::new(3).same(), Activation::Linear), "conv_1"),
        (start().conv(2, Window::new(3), Activation::Linear), "conv_1"),
        (
            start().layer(Operation::Pool(Pooling::MeanInside, Window::new(2).causal())),
            "mean_pool_1",
        ),
        (start().layer(Operation::Reverse), "reverse_1"),
        (start().layer(Operation::SoftmaxOverTime), "softmax_over_time_1"),
        (start().layer(Selector::Mean), "mean_1"),
        (start().layer(Operation::Flatten(3)), "flatten_1"),
        (start().last().layer(Operation::Repeat(3)), "last_1"),
    ];
    let models = cases.map(|(builder, name)| (builder.build(0).unwrap(), name));
    for (model, name) in models.into_iter().chain([(translator(), "final_1")]) {
        let refused = Runner::new(&model, Backend::Cpu).unwrap().stream(1);
        assert!(
            matches!(&refused, Err(Error::NotStreamable { layer }) if layer == name),
            "{refused:?}"
        );
    }
}

#[test]
fn an_input_that_does_not_fit_is_refused() {
    let (x, flags) = (Array3::ones((2, 4, 3)), Array2::from_elem((2, 4), true));
    let x = Input::features(x.view());
    let run = |model: Model, input| Runner::new(&model, Backend::Cpu)?.run(input);
    let chain = |layers: fn(Builder) -> Builder| layers(Model::builder(3)).build(0).unwrap();
    assert_refused(run(chain(|x| x.max_pool(Window::new(5))), x), "more than 4 steps");
    assert_refused(run(chain(|x| x.layer(Selector::Step(-5))), x), "more than 4 steps");
    assert_refused(run(chain(|x| x.layer(Operation::Flatten(5))), x), "flattens");
    assert_refused(run(chain(|x| x.max_pool(Window::new(2))), x.resets(flags.view())), "no resets");

    let (fewer, vectors) = (Array3::ones((1, 4, 3)), Array2::ones((2, 3)));
    let cases: [(&[(&str, Input)], &str); 5] = [
        (&[("source", x)], "\"target\""),
        (&[("source", x), ("targets", x)], "\"targets\""),
        (&[("source", x), ("target", fewer.view().into())], "target"),
        (&[("source", x), ("target", Input::vectors(vectors.view()))], "time axis"),
        (&[("source", x), ("target", x.resets(flags.view()))], "starts from a value"),
    ];
    cases
        .iter()
        .for_each(|(parts, reason)| assert_refused(run(translator(), Input::named(parts)), reason));
    assert_refused(run(translator(), x), "Input::named");

    let two =
        chain(|x| x.gru(2)).with_outputs([("a", Value::Layer(0)), ("b", Value::Input(0))]).unwrap();
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adam(0.1));
    assert_refused(Trainer::new(&two, settings, Backend::Cpu), "have a loss for 1");
    assert_refused(run(two, x), "[\"a\", \"b\"]");
}
