//! What a caller sees of a graph: names, layouts, lengths and streams.

use ndarray::{Array3, Axis, array, concatenate, s};
use wgpu_rnn::train::{Backprop, Settings, Trainer};
use wgpu_rnn::{
    Activation, Backend, Error, Graph, Input, Loss, Model, Operation, Optimizer, Padding, Runner,
    Selector, Value, Window,
};

use crate::gpu::devices;
use crate::support::{TOLERANCE, assert_close, backends, random};

/// An encoder whose final state starts a decoder, on a sequence of its own.
pub fn translator() -> Model {
    let mut graph = Graph::new();
    let [source, target] = ["source", "target"].map(|name| graph.sequence(name, 3));
    let encoded = graph.chain(source, |x| x.lstm(5));
    let [h, c] =
        [Selector::Final, Selector::FinalCell].map(|selector| graph.apply(selector, encoded));
    let decoded = graph.chain([target, h, c], |x| x.lstm(5));
    graph.output("y", decoded);
    graph.build(0).unwrap()
}

#[test]
fn a_decoder_starts_from_its_encoders_state() {
    let (model, source, target) = (translator(), random((2, 4, 3), 0), random((2, 6, 3), 1));
    let half = |layer: usize| {
        Runner::new(&Model::new([model.layers()[layer].clone()]).unwrap(), Backend::Reference)
    };
    let source = Input::features(source.view()).lengths(&[2, 4]);
    let (_, state) = half(0).unwrap().run_with_state(source).unwrap();
    let expected = half(3)
        .unwrap()
        .run(Input::features(target.view()).lengths(&[6, 3]).state(&state))
        .unwrap();
    // Each part has its own layout, and they come in any order.
    let target =
        Input::features(target.view().permuted_axes([1, 0, 2])).time_first().lengths(&[6, 3]);
    let parts = [("target", target), ("source", source)];
    for (name, options) in backends() {
        let y = Runner::new(&model, options).unwrap().run(Input::named(&parts)).unwrap();
        assert_close(&name, &y, &expected, TOLERANCE);
    }
}

#[test]
fn an_inner_layer_can_be_an_output() {
    let (chain, x) = (Model::builder(3).lstm(5).gru(6).build(1).unwrap(), random((2, 4, 3), 0));
    let run = |model: &Model| Runner::new(model, Backend::Cpu).unwrap().run_all(x.view()).unwrap();
    let outputs = run(&chain
        .clone()
        .with_outputs([("top", Value::Layer(1)), ("inner", Value::Layer(0))])
        .unwrap());
    assert_eq!(outputs["top"], run(&chain)["output"]);
    assert_eq!(outputs["inner"], run(&Model::new([chain.layers()[0].clone()]).unwrap())["output"]);
    assert!(outputs.get("output").is_none());
}

#[test]
fn padding_masks_one_input_and_all_that_is_joined_with_it() {
    let mut graph = Graph::new();
    let (tokens, extra) = (graph.tokens("tokens"), graph.sequence("extra", 2));
    graph.pad(tokens, Padding::Token(0));
    let embedded = graph.chain(tokens, |x| x.embedding(4, 2));
    let both = graph.add(embedded, extra);
    let total = graph.apply(Selector::Sum, both);
    graph.output("total", total);
    let model = graph.build(0).unwrap();
    let table = &model.parameters()[0].values;
    let (tokens, extra) = (array![[2, 0, 3]], array![[[1.0, 2.0], [f32::NAN, 0.0], [3.0, 4.0]]]);
    let expected = &table.slice(s![2..3, ..]) + &table.slice(s![3..4, ..]) + array![4.0, 6.0];
    let parts = [("tokens", Input::tokens(tokens.view())), ("extra", extra.view().into())];
    for (name, options) in backends() {
        let y = Runner::new(&model, options).unwrap().run(Input::named(&parts)).unwrap();
        assert_close(&name, &y, &expected, TOLERANCE);
    }
}

fn downsampler() -> Model {
    let model = Model::builder(2).conv(4, Window::new(5).stride(2).causal(), Activation::Tanh);
    model.gru(3).max_pool(Window::new(3).stride(3)).build(0).unwrap()
}

#[test]
fn strides_stream_in_whole_multiples() {
    let x = random((2, 24, 2), 0);
    let whole = Runner::new(&downsampler(), Backend::Reference).unwrap().run(x.view()).unwrap();
    assert_eq!(whole.shape(), [2, 4, 3]);
    for (name, options) in backends() {
        let mut stream = Runner::new(&downsampler(), options).unwrap().stream(2).unwrap();
        let first = stream.run(x.slice(s![.., ..6, ..])).unwrap();
        for (steps, layer) in [(7, "conv_0"), (8, "max_pool_2")] {
            let refused = stream.run(x.slice(s![.., ..steps, ..])).unwrap_err().to_string();
            assert!(refused.contains(layer) && refused.contains("stride"), "{refused}");
        }
        let rest = stream.run(x.slice(s![.., 6.., ..])).unwrap();
        assert_close(&name, &concatenate![Axis(1), first, rest], &whole, TOLERANCE);
    }
}

#[test]
fn a_trainer_carries_a_windows_history() {
    let window = Window::new(3).dilation(2).causal();
    let model = Model::builder(2).conv(3, window, Activation::Tanh).gru(2).build(0).unwrap();
    let (x, zeros) = (random((2, 6, 2), 0), Array3::<f32>::zeros((2, 3, 2)));
    let y = Runner::new(&model, Backend::Reference).unwrap().run(x.view()).unwrap();
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::sgd(0.0, 0.0)).carry_state();
    for (name, options) in backends() {
        let mut trainer = Trainer::new(&model, settings, options).unwrap();
        for steps in [s![.., ..3, ..], s![.., 3.., ..]] {
            let loss = trainer.step(x.slice(steps), zeros.view()).unwrap();
            assert!((loss - y.slice(steps).pow2().mean().unwrap()).abs() < 1e-6, "{name}");
        }
    }
}

#[test]
fn long_rows_are_reduced_and_reversed_without_loss() {
    let mut graph = Graph::new();
    let x = graph.sequence("x", 1);
    let reversed = graph.apply(Operation::Reverse, x);
    let parts = [Selector::Mean, Selector::Max, Selector::FIRST, Selector::Last]
        .map(|it| graph.apply(it, reversed));
    let all = graph.concat(parts);
    graph.output("y", all);
    let (model, steps) = (graph.build(0).unwrap(), 1 << 21);
    let mut x = Array3::from_elem((1, steps, 1), 0.1);
    (x[[0, 0, 0]], x[[0, 777, 0]], x[[0, steps - 2, 0]]) = (-0.2, 0.5, 0.0);
    for options in [Backend::Cpu.into(), devices::options(&devices::DEFAULT, Default::default())] {
        let y = Runner::new(&model, options)
            .unwrap()
            .run(Input::features(x.view()).lengths(&[steps - 1]));
        assert_close("reductions", &y.unwrap(), &array![[0.1, 0.5, 0.0, -0.2]], 1e-7);
    }
}

#[test]
fn a_model_that_needs_whole_rows_names_the_budget_that_it_needs() {
    let model = Model::builder(2).gru(4).layer(Operation::SoftmaxOverTime).build(0).unwrap();
    for (name, options) in backends().into_iter().skip(1) {
        let mut backprop = Backprop::new(&model, options).unwrap();
        backprop.set_memory_budget(1000);
        let Err(Error::TooLarge { actual: needed, .. }) = backprop.segments(3, 50) else {
            panic!("{name}")
        };
        backprop.set_memory_budget(needed);
        assert_eq!(backprop.segments(3, 50).unwrap(), 1);
    }
}
