//! Version 2 of the model and checkpoint formats. The committed files are never written again:
//! every later version must open them.

use ndarray::{Array1, Array2, Array3};
use wgpu_rnn::train::{Settings, Trainer};
use wgpu_rnn::{
    Activation, Arithmetic, Constant, Graph, Input, Loss, Model, Operation, Optimizer, Padding,
    Pooling, Rescale, Selector, Window,
};

use crate::support::{FIXTURES, backends, fixed};

/// Every kind of input, layer and setting that version 2 added.
fn everything() -> Model {
    use Arithmetic::{Add, Divide, Maximum, Minimum, Multiply, Subtract};
    let mut graph = Graph::new();
    let (tokens, x) = (graph.tokens("tokens"), graph.sequence("x", 4));
    let (id, vector) = (graph.ids("id"), graph.vectors("vector", 2));
    graph.pad(tokens, Padding::Token(0));
    graph.pad(x, Padding::Value(-1.0));
    let [words, who] = [tokens, id].map(|it| graph.chain(it, |x| x.embedding(3, 2)));
    let constants = [true, false]
        .map(|trainable| graph.apply(Constant { values: Array1::ones(2), trainable }, []));
    let mut y = graph.chain([words, who, constants[0]], |x| x.lstm(2));
    graph.name(y, "decoder");
    let states = [Selector::Final, Selector::FinalCell].map(|it| graph.apply(it, y));
    let repeated = graph.apply(Operation::RepeatLike, [vector, x]);
    for (how, other) in [Add, Subtract, Multiply, Divide, Maximum, Minimum]
        .into_iter()
        .zip([repeated, constants[1]].iter().cycle())
    {
        y = graph.apply(how, [y, *other]);
    }
    y = graph.concat([y, x]);
    let window = Window::new(3).stride(2).dilation(2).padding(2, 1);
    y = graph.chain(y, |x| {
        let x = x.conv(4, window, Activation::Gelu).groups(2).layer_norm().rms_norm().prelu();
        let x = x.layer(Rescale { scale: Array1::ones(4), shift: Array1::zeros(4) });
        let x = x
            .max_pool(window)
            .mean_pool(window)
            .layer(Operation::Pool(Pooling::MeanInside, window));
        let x = x
            .layer(Operation::Steps { start: 1, end: Some(-1), stride: 2 })
            .layer(Operation::Reverse);
        x.activation(Activation::Clip { min: -1.0, max: 6.0 }).layer(Operation::SoftmaxOverTime)
    });
    let selectors =
        [Selector::Last, Selector::Step(-2), Selector::Sum, Selector::Mean, Selector::Max];
    let summaries = selectors.map(|it| graph.apply(it, y));
    let all = graph.concat([&summaries[..], &states].concat());
    let reshaped = graph.chain(all, |x| {
        let x = x
            .layer(Operation::Repeat(2))
            .layer(Operation::Flatten(2))
            .layer(Operation::Unflatten(3));
        x.layer(Operation::Features { start: 1, end: 3 }).layer(Operation::SumFeatures)
    });
    graph.output("reshaped", reshaped);
    graph.output("all", all);
    fixed(graph.build(0))
}

#[test]
fn a_version_2_model_always_opens() {
    assert_eq!(Model::load(format!("{FIXTURES}/model-2.safetensors")).unwrap(), everything());
}

/// A convolution's history and a recurrent state are carried.
fn amplifier() -> Model {
    let mut graph = Graph::new();
    let (x, knob) = (graph.sequence("x", 1), graph.vectors("knob", 2));
    let both = graph.concat([x, knob]);
    let wet = graph.chain(both, |x| {
        let x = x.conv(3, Window::new(3).causal(), Activation::Tanh);
        x.gru(4).layer_norm().dense(1, Activation::Linear)
    });
    let y = graph.add(x, wet);
    graph.output("y", y);
    fixed(graph.build(0))
}

fn train(trainer: &mut Trainer, steps: std::ops::Range<usize>) -> Vec<f32> {
    let knob = Array2::from_elem((2, 2), 0.5);
    let step = |step: usize| {
        let x = Array3::from_shape_fn((2, 4, 1), |(row, at, _)| {
            ((step + 3 * row + at) % 5) as f32 / 4.0
        });
        let parts = [("x", x.view().into()), ("knob", Input::vectors(knob.view()))];
        trainer.step(Input::named(&parts), x.pow2().view()).unwrap()
    };
    steps.map(step).collect()
}

#[test]
fn a_version_2_checkpoint_goes_on_and_a_new_one_gives_the_same_bits() {
    let settings =
        Settings::new(Loss::MeanSquaredError, Optimizer::adam(0.01)).dropout(0.2, 1).carry_state();
    let file = tempfile::NamedTempFile::new().unwrap();
    for (name, options) in backends() {
        let mut unbroken = Trainer::new(&amplifier(), settings, options.clone()).unwrap();
        train(&mut unbroken, 0..3);
        unbroken.save(&file).unwrap();
        let expected = train(&mut unbroken, 3..6);
        assert_eq!(
            train(&mut Trainer::resume(&file, options.clone()).unwrap(), 3..6),
            expected,
            "{name}"
        );

        let committed = Trainer::resume(format!("{FIXTURES}/checkpoint-2.safetensors"), options);
        let losses = train(&mut committed.unwrap(), 3..6);
        let agree = losses.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5);
        assert!(agree, "{name}: {losses:?}, expected {expected:?}");
    }
}
