//! What a model says about its own training: frozen and tied parameters, dropout, initial states
//! that are learned, and how its weights start.

use ndarray::{Array1, Array2, Array3, ArrayView2, Axis, Ix1, Ix2, aview1, s};
use wgpu_rnn::gpu::{Planner, Profile, Tuning};
use wgpu_rnn::train::{Backprop, Settings, Targets, Trainer};
use wgpu_rnn::{
    Activation, Backend, Builder, Cell, Graph, Input, Layer, Loss, Merge, Model, Operation,
    Optimizer, Options, Rule, Selector, State, Value, Window,
};

use crate::fixture::{Fixture, load};
use crate::gpu::kernels::{GRU_BEFORE, irregular};
use crate::gradient_check::{assert_near, check_gradients, cut_into, gradients};
use crate::losses::each_backend;
use crate::support::{TOLERANCE, assert_close, backends, random};
use crate::trainer::weights;

/// Takes a fixture's twenty steps, the later ones from a checkpoint too.
fn follow(fixture: &Fixture, mut model: Model, settings: Settings, targets: Targets) -> Vec<Model> {
    let list = |name| fixture.tensor::<Ix1>(name).unwrap();
    model.set_flat_parameters(&list("before").to_vec()).unwrap();
    let tokens = fixture.tensor::<Ix2>("tokens").unwrap().mapv(|token| token as u32);
    let lengths = list("lengths").mapv(|length| length as usize).to_vec();
    let (input, file) =
        (Input::tokens(tokens.view()).lengths(&lengths), tempfile::NamedTempFile::new().unwrap());
    let ten =
        |trainer: &mut Trainer| [(); 10].map(|()| trainer.step(input, targets.clone()).unwrap());
    let run = |(name, options): (String, Options)| {
        let mut trainer = Trainer::new(&model, settings.clip_norm(0.5), options.clone()).unwrap();
        let early = ten(&mut trainer);
        trainer.save(&file).unwrap();
        assert_eq!(Model::load(&file).unwrap(), trainer.model().unwrap(), "{name}");
        let (late, mut resumed) = (ten(&mut trainer), Trainer::resume(&file, options).unwrap());
        assert_eq!(
            (ten(&mut resumed), resumed.model().unwrap()),
            (late, trainer.model().unwrap()),
            "{name}"
        );

        let errors = Array1::from([early, late].concat()) - list("losses");
        assert!(errors.iter().all(|error| error.abs() < 1e-4), "{name}: {errors}");
        let trained = trainer.model().unwrap();
        for (now, before) in trained.parameters().into_iter().zip(model.parameters()) {
            assert_near(
                &format!("{name}: {}", now.name),
                &now.values,
                list("after").slice(s![now.range]),
                0.0,
            );
            assert_eq!(now.values == before.values, now.rate_factor == 0.0, "{name}: {}", now.name);
        }
        trained
    };
    each_backend().map(run).collect()
}

#[test]
fn frozen_tied_and_padded_parameters_follow_pytorch() {
    let fixture = &load("parameters")[0];
    let model = Model::token_builder(19, 6).padding_index(2).lstm(6).lstm(6);
    let model = model.dense(19, Activation::Softmax).build(0).unwrap();
    let model =
        model.tied("dense_3.weights", "embedding_0").unwrap().with_rate_factor("lstm_2", 0.25);
    let frozen = ["lstm_1.recurrent_weights", "lstm_1.input_bias", "dense_3.bias"];
    let model = frozen.into_iter().try_fold(model.unwrap(), Model::frozen).unwrap();
    let classes = fixture.tensor::<Ix2>("targets").unwrap().mapv(|class| class as u32);
    follow(
        fixture,
        model,
        Settings::new(Loss::CrossEntropy, Optimizer::adamw(0.02, 0.1)),
        classes.view().into(),
    );
}

#[test]
fn two_outputs_and_a_learned_initial_state_follow_pytorch() {
    let (fixture, mut graph) = (&load("parameters")[1], Graph::new());
    let tokens = graph.tokens("tokens");
    let lower = graph.chain(tokens, |it| it.embedding(19, 3).gru(4));
    let upper =
        graph.chain(lower, |it| it.lstm(6).bidirectional(Merge::Concat).learned_initial_state());
    let tags = graph.chain(upper, |it| it.dense(19, Activation::Softmax));
    let scores = graph.chain(upper, |it| it.last().dense(2, Activation::Linear));
    graph.output("tags", tags);
    graph.output("scores", scores);
    let model = graph.build(0).unwrap().frozen("embedding_0").unwrap().frozen("gru_1").unwrap();

    let losses = [(Loss::CrossEntropy, 1.0), (Loss::Huber { delta: 1.0 }, 0.25)];
    let classes = fixture.tensor::<Ix2>("targets").unwrap().mapv(|class| class as u32);
    let scores = fixture.tensor::<Ix2>("scores").unwrap();
    let targets = Targets::named([("scores", scores.into()), ("tags", classes.view().into())]);
    for trained in
        follow(fixture, model, Settings::for_outputs(&losses, Optimizer::sgd(0.2, 0.9)), targets)
    {
        let state = State::first(&trained, 1).unwrap();
        let expected = fixture.tensor::<ndarray::IxDyn>("initial").unwrap();
        assert_near("the initial state", state.arrays().skip(1).flatten(), expected, 0.0);
    }
}

#[test]
fn a_frozen_part_costs_no_gradient_and_no_optimiser_state() {
    let model =
        Model::token_builder(5000, 16).gru(8).dense(2, Activation::Linear).build(0).unwrap();
    let frozen = model.clone().frozen("embedding_0").unwrap().frozen("gru_1").unwrap();
    let (file, settings) = (
        tempfile::NamedTempFile::new().unwrap(),
        Settings::new(Loss::CrossEntropy, Optimizer::adam(0.1)),
    );
    Trainer::new(&frozen, settings, Backend::Cpu).unwrap().save(&file).unwrap();
    assert!(std::fs::metadata(&file).unwrap().len() < 4 * model.parameter_count() as u64 + 4096);

    let dispatches = |model: &Model| {
        let planner = Planner::for_training(model, Profile::portable(), Tuning::default()).unwrap();
        let plan = planner.plan(4, 9, false).unwrap();
        ["embed_backward", "matmul"].map(|kernel| plan.dispatches_of(kernel))
    };
    let ([embeddings, products], [frozen_embeddings, frozen_products]) =
        (dispatches(&model), dispatches(&frozen));
    assert!(embeddings == 1 && frozen_embeddings == 0 && frozen_products + 3 <= products);
}

#[test]
fn gradients_alone_are_zero_where_frozen_and_summed_where_tied() {
    let plain =
        Model::builder(4).gru(4).layer_norm().gru(4).dense(3, Activation::Tanh).build(0).unwrap();
    let model = plain.clone().tied("gru_0", "gru_2").unwrap();
    let model = model.frozen("layer_norm_1.weights").unwrap().frozen("dense_3.weights").unwrap();
    let mut case = irregular(model.clone(), 3, 5);
    each_backend().for_each(|(name, options)| check_gradients(&name, &options, &case));

    let of = |case: &crate::case::Case| {
        Array1::from(
            gradients(&mut Backprop::new(&case.model, Backend::Cpu).unwrap(), case).parameters,
        )
    };
    let found = of(&case);
    case.model = plain;
    case.model.set_flat_parameters(&model.flat_parameters()).unwrap();
    let (apart, parameters) = (of(&case), model.parameters());
    for (index, parameter) in parameters.iter().enumerate() {
        let leader = parameter.tied_to.unwrap_or(index);
        let group =
            (0..parameters.len()).filter(|&it| parameters[it].tied_to.unwrap_or(it) == leader);
        let zeros = Array1::zeros(parameter.range.len());
        let sum = group.fold(zeros, |sum, it| sum + apart.slice(s![parameters[it].range.clone()]));
        let own = found.slice(s![parameter.range.clone()]);
        assert_close(&parameter.name, &own, &(sum * parameter.rate_factor), TOLERANCE);
    }
}

#[test]
fn placed_and_recurrent_dropout_are_the_same_on_every_backend() {
    let model =
        Model::builder(3).dropout(0.2).lstm(19).recurrent_dropout(0.3).bidirectional(Merge::Sum);
    let model = model.recurrent(GRU_BEFORE, 6).heads(2).recurrent_dropout(0.4).dropout(0.5);
    let model = model.gru(5).recurrent_dropout(0.2).build(0).unwrap();
    let (case, targets) = (irregular(model.clone(), 3, 6), random((3, 6, 5), 1));
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::sgd(1.0, 0.5)).seed(7);
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = |options: &Options, settings: Settings| {
        let mut trainer = Trainer::new(&model, settings, options.clone()).unwrap();
        let step = |trainer: &mut Trainer| trainer.step(case.input(), targets.view()).unwrap();
        let first = step(&mut trainer);
        trainer.save(&file).unwrap();
        let losses =
            [first, step(&mut trainer), trainer.evaluate(case.input(), targets.view()).unwrap()];
        assert_eq!(step(&mut Trainer::resume(&file, options.clone()).unwrap()), losses[1]);
        Array1::from([&losses[..], &weights(&mut trainer)].concat())
    };
    let expected = run(&Backend::Reference.into(), settings);
    assert_ne!(run(&Backend::Reference.into(), settings.seed(8))[0], expected[0]);
    for (name, options) in backends() {
        assert_close(&name, &run(&options, settings), &expected, TOLERANCE);
    }
    for (name, options) in each_backend() {
        let budget = cut_into(&mut Backprop::new(&model, options.clone()).unwrap(), &case, 2);
        assert_close(&name, &run(&options, settings.memory_budget(budget)), &expected, TOLERANCE);
    }
}

/// With `h(t) = mask·h(t-1)` from ones, a unit is `2^t` at every step or zero at every step.
#[test]
fn recurrent_dropout_keeps_one_mask_for_a_row_and_only_in_training() {
    let rule = Rule::Elman { activation: Activation::Linear };
    let builder = Model::builder(1).recurrent(rule, 40).biases(wgpu_rnn::Biases::None);
    let mut model = builder.recurrent_dropout(0.5).build(0).unwrap();
    model
        .set_flat_parameters(&Vec::from_iter([0.0; 40].into_iter().chain(Array2::eye(40))))
        .unwrap();
    let (x, mut state) = (Array3::zeros((50, 3, 1)), State::zeros(&model, 50).unwrap());
    state.layers[0].hidden.fill(1.0);
    let input = Input::features(x.view()).state(&state);
    for (name, options) in each_backend() {
        let mut trainer =
            Trainer::new(&model, Settings::for_own_loss(Optimizer::sgd(0.0, 0.0)), options.clone())
                .unwrap();
        let loss = trainer.step_with(input, |y, _| {
            let kept = &y.index_axis(Axis(1), 0) / 2.0;
            assert_eq!(y.index_axis(Axis(1), 2), &kept * 8.0, "{name}");
            assert_ne!(kept.index_axis(Axis(0), 0), kept.index_axis(Axis(0), 1), "{name}");
            kept.mean().unwrap()
        });
        assert!((loss.unwrap() - 0.5).abs() < 0.04, "{name}");
        let settings = Settings::new(Loss::MeanAbsoluteError, Optimizer::sgd(0.0, 0.0));
        let ones = Array3::<f32>::ones((50, 3, 40));
        assert_eq!(
            Trainer::new(&model, settings, options).unwrap().evaluate(input, ones.view()).unwrap(),
            0.0
        );
    }
}

#[test]
fn weights_start_orthogonal_or_within_glorots_bound() {
    let model = Model::builder(30).lstm(20).heads(2).orthogonal().forget_bias(1.5);
    let model =
        model.dense(50, Activation::Tanh).orthogonal().dense(7, Activation::Tanh).orthogonal();
    let model = model.conv(40, Window::new(3), Activation::Relu).glorot().build(0).unwrap();
    let [Layer::Recurrent(lstm), Layer::Dense(tall), Layer::Dense(wide), Layer::Convolution(conv)] =
        model.layers()
    else {
        panic!("{model}")
    };
    let Cell { input_weights, recurrent_weights, input_bias, recurrent_bias, .. } =
        &lstm.cells()[0];
    let blocks = recurrent_weights.axis_chunks_iter(Axis(0), 10);
    for rows in blocks.chain([tall.weights.t(), wide.weights.view()]) {
        let rows: ArrayView2<f32> = rows;
        assert_close("products of rows", &rows.dot(&rows.t()), &Array2::eye(rows.nrows()), 1e-6);
    }
    for (weights, fans) in
        [(input_weights.view().into_dyn(), 30 + 80), (conv.weights.view().into_dyn(), 3 * (7 + 40))]
    {
        let largest =
            weights.fold(0f32, |largest, it| largest.max(it.abs())) / (6.0 / fans as f32).sqrt();
        assert!((0.98..=1.0).contains(&largest), "{largest}");
    }
    let bias = input_bias.as_ref().unwrap() + recurrent_bias.as_ref().unwrap();
    assert_eq!(bias, Array1::from_shape_fn(80, |row| if row / 20 == 1 { 1.5 } else { 0.0 }));
    assert_eq!(tall.bias.as_ref().unwrap(), aview1(&[0.0; 50]));
}

#[test]
fn a_setting_that_would_do_nothing_is_refused_with_the_reason() {
    let build = |builder: Builder| builder.build(0);
    let (gru, settings) =
        (Model::builder(2).gru(3), Settings::new(Loss::MeanSquaredError, Optimizer::adam(0.1)));
    let (model, learning) =
        (build(gru.clone()).unwrap(), build(gru.clone().learned_initial_state()).unwrap());
    let new = |model: &Model, settings| Trainer::new(model, settings, Backend::Cpu);
    let (x, state) = (random((1, 2, 2), 0), State::zeros(&model, 1).unwrap());
    let given = Input::features(x.view()).state(&state);
    let dangling = build(gru.clone().dense(1, Activation::Linear)).unwrap();
    let dangling = dangling.with_outputs([("y", Value::Layer(0))]).unwrap();
    let unweighted = Settings::for_outputs(&[(Loss::MeanSquaredError, 0.0)], Optimizer::adam(0.1));
    let refusals = [
        (new(&model, settings.dropout(0.1, 0)).err(), "would do nothing"),
        (
            build(gru.clone().recurrent(Rule::MinGru, 3).recurrent_dropout(0.1)).err(),
            "would do nothing",
        ),
        (
            build(gru.clone().lstm(3).projection(2).recurrent_dropout(0.1)).err(),
            "with a projection",
        ),
        (build(gru.clone().dropout(1.0)).err(), "below 1; got 1"),
        (build(gru.clone().recurrent_dropout(f32::NAN)).err(), "got NaN"),
        (build(gru.clone().forget_bias(1.0)).err(), "forget gate has a bias; got 1 for `gru`"),
        (build(gru.clone().last().orthogonal()).err(), "`orthogonal` must follow"),
        (build(Model::token_builder(4, 2).padding_index(4)).err(), "no token 4"),
        (model.clone().frozen("gru").err(), "no parameter is named \"gru\""),
        (model.clone().with_rate_factor("gru_0", -1.0).err(), "at least 0; got -1"),
        (
            model.clone().tied("gru_0.input_weights", "gru_0.recurrent_weights").err(),
            "cannot be tied",
        ),
        (new(&model.clone().frozen("gru_0").unwrap(), settings).err(), "depends on is frozen"),
        (new(&dangling.clone().frozen("gru_0").unwrap(), settings).err(), "depends on is frozen"),
        (new(&dangling, settings.dropout(0.1, 0)).err(), "would do nothing"),
        (model.clone().tied("gru_0", "gru_0").err(), "tied to itself"),
        (new(&model, unweighted).err(), "every loss is zero"),
        (new(&learning, settings.carry_state()).err(), "cannot learn an initial one"),
        (
            new(&learning, settings).unwrap().step(given, random((1, 2, 3), 0).view()).err(),
            "can be given none",
        ),
    ];
    for (error, reason) in refusals {
        let message = error.expect(reason).to_string();
        assert!(message.contains(reason), "{message}");
    }
    learning.check_streamable().unwrap();
}

#[test]
fn ties_and_factors_stay_with_their_layers_in_another_model() {
    let model =
        Model::builder(3).dense(3, Activation::Tanh).dense(3, Activation::Tanh).dropout(0.1);
    let model =
        model.build(0).unwrap().tied("dense_0", "dense_1").unwrap().frozen("dense_1.bias").unwrap();
    let mut graph = Graph::new();
    let x = graph.sequence("x", 3);
    let [_, second] = [(); 2].map(|()| graph.append(x, &model));
    graph.output("y", second);
    let both = graph.build(0).unwrap();
    let notes = |model: &Model| {
        Vec::from_iter(model.parameters().iter().map(|it| (it.tied_to, it.rate_factor)))
    };
    assert_eq!(notes(&model), [(None, 1.0), (None, 0.0), (Some(0), 1.0), (Some(1), 0.0)]);
    assert_eq!(notes(&both)[4..], [(None, 1.0), (None, 0.0), (Some(4), 1.0), (Some(5), 0.0)]);
    assert_eq!(notes(&both.pruned_to(["y"]).unwrap()), notes(&model));
    let saved = wgpu_rnn::Weights::from_bytes(model.to_bytes().unwrap()).unwrap();
    assert_eq!(saved.network().unwrap(), model);
    assert_eq!(notes(&saved.model("dense_0,dense_1").unwrap()), notes(&model));

    let (mut changed, mut flat) = (model.clone(), model.flat_parameters());
    flat[0] += 1.0;
    changed.set_flat_parameters(&flat).unwrap();
    assert_eq!(notes(&changed), [(None, 1.0), (None, 0.0), (None, 1.0), (Some(1), 0.0)]);
    assert_eq!(changed.flat_parameters(), flat);
}

#[test]
fn a_softmax_is_never_applied_twice() {
    let (x, classes) = (random((2, 4, 2), 0), Array2::from_elem((2, 4), 1u32));
    let new = |activation, layer: &Layer| {
        let model = Model::builder(2).gru(3).dense(3, activation).layer(layer.clone());
        let settings = Settings::new(Loss::CrossEntropy, Optimizer::adam(0.1));
        Trainer::new(&model.build(0).unwrap(), settings, Backend::Cpu)
    };
    let all_steps = Operation::Steps { start: 0, end: None, stride: 1 };
    for layer in [Operation::Reverse, Operation::Unmask, all_steps].map(Layer::from) {
        let [logits, probabilities] = [Activation::Linear, Activation::Softmax]
            .map(|it| new(it, &layer).unwrap().evaluate(x.view(), classes.view()).unwrap());
        assert_eq!(logits, probabilities, "{layer:?}");
    }
    for layer in [Layer::Select(Selector::Mean), Layer::Select(Selector::Max), Layer::Dropout(0.1)]
    {
        new(Activation::Linear, &layer).unwrap();
        let message = new(Activation::Softmax, &layer).unwrap_err().to_string();
        assert!(message.contains("from probabilities"), "{message}");
    }
}
