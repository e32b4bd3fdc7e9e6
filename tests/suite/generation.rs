//! Models that are fed their own output, on every backend.

use ndarray::{Array1, Array2, Array3, Axis, array, s};
use wgpu_rnn::gpu::{Context, Network};
use wgpu_rnn::{
    Activation, Backend, Dense, Embedding, Error, Input, Layer, Merge, Model, Options, Padding,
    Precision, Runner, Sampling, State, Window,
};

use crate::gpu::devices::{DEFAULT, FULL};
use crate::gpu::recording::{download, poisoned, submit, upload};
use crate::support::{TOLERANCE, assert_close, backends, random};

/// With large weights, so that the next token depends on those before.
fn writer(vocabulary: usize, last: Activation) -> Model {
    let model = Model::token_builder(vocabulary, 6).lstm(10);
    let model = model.conv(9, Window::new(2).causal(), Activation::Tanh).dense(vocabulary, last);
    let mut model = model.build(1).unwrap();
    let flat = Vec::from_iter(model.flat_parameters().into_iter().map(|weight| 4.0 * weight));
    model.set_flat_parameters(&flat).unwrap();
    model
}

/// Gives these logits, whatever it reads.
fn constant(logits: Array1<f32>) -> Model {
    let count = logits.len();
    let (weights, activation) = (Array2::zeros((count, 1)), Activation::Linear);
    let dense = Dense { weights, bias: Some(logits), activation };
    Model::new([Layer::from(Embedding { table: Array2::zeros((count, 1)) }), dense.into()]).unwrap()
}

fn both() -> [Options; 2] {
    [Backend::Cpu.into(), Options::new(Backend::Gpu).context(&FULL)]
}

fn draw(model: &Model, options: Options, size: (usize, usize), sampling: Sampling) -> Array2<u32> {
    let (runner, prompts) = (Runner::new(model, options).unwrap(), Array2::ones((size.0, 1)));
    runner.generate(Input::tokens(prompts.view()), size.1, &sampling).unwrap().tokens
}

#[test]
fn greedy_tokens_are_the_likeliest_after_the_whole_text_so_far() {
    let model = writer(23, Activation::Linear);
    let (prompts, lengths) = (array![[3, 1, 4, 1], [5, 99, 99, 99], [2, 6, 99, 99]], [4, 1, 2]);
    let (state, reference) = (
        State::random(&model, 3, 0.5, 1).unwrap(),
        Runner::new(&model, Backend::Reference).unwrap(),
    );
    let input = Input::tokens(prompts.view()).lengths(&lengths).state(&state);
    for (name, options) in backends() {
        let runner = Runner::new(&model, options).unwrap();
        let tokens = runner.generate(input, 9, &Sampling::greedy()).unwrap().tokens;
        let mut text = Array2::zeros((3, 13));
        for (row, &length) in lengths.iter().enumerate() {
            text.slice_mut(s![row, ..length]).assign(&prompts.slice(s![row, ..length]));
            text.slice_mut(s![row, length..length + 9]).assign(&tokens.row(row));
        }
        let logits = reference.run(Input::tokens(text.view()).state(&state)).unwrap();
        for ((row, step), &token) in tokens.indexed_iter() {
            let own = logits.slice(s![row, lengths[row] - 1 + step, ..]);
            assert!(own.iter().all(|&it| it <= own[token as usize]), "{name}: {row}, {step}");
        }
        assert!(tokens.row(2).iter().any(|&token| token != tokens[[2, 0]]), "{tokens}");
    }
}

#[test]
fn a_seed_gives_the_same_tokens_on_every_backend_and_in_pieces() {
    let sampling = Sampling::new(5).temperature(1.3).top_k(12).top_p(0.95);
    let prompts = Array2::from_shape_fn((11, 3), |(row, step)| (row + step) as u32);
    for model in [writer(13, Activation::Softmax), writer(150, Activation::LogSoftmax)] {
        let whole = |options: Options, sampling: &Sampling| {
            let runner = Runner::new(&model, options).unwrap();
            runner.generate(Input::tokens(prompts.view()), 12, sampling).unwrap().tokens
        };
        let (expected, other) =
            (whole(Backend::Reference.into(), &sampling), Sampling::new(5 << 32));
        assert_ne!(
            whole(Backend::Cpu.into(), &other),
            whole(Backend::Cpu.into(), &Sampling::new(0))
        );
        for options in both() {
            assert_eq!(whole(options.clone(), &sampling), expected);
            let mut stream = Runner::new(&model, options).unwrap().stream(11).unwrap();
            for _ in 0..2 {
                let first = stream.generate(Input::tokens(prompts.view()), 5, &sampling).unwrap();
                let last = Input::tokens(first.tokens.slice(s![.., 4..]));
                assert_eq!(
                    stream.generate(last, 7, &sampling).unwrap().tokens,
                    expected.slice(s![.., 5..])
                );
                stream.reset().unwrap();
            }
        }
    }
}

#[test]
fn frequencies_fit_the_distribution_after_temperature_top_k_and_top_p() {
    let chances = array![0.05f32, 0.3, 0.0, 0.15, 0.02, 0.4, 0.08];
    let cases = [
        (Sampling::new(1), chances.clone()),
        (Sampling::new(2).temperature(0.5), chances.pow2()),
        (Sampling::new(3).top_k(3), array![0.0, 0.3, 0.0, 0.15, 0.0, 0.4, 0.0]),
        (Sampling::new(4).top_p(0.9), array![0.0, 0.3, 0.0, 0.15, 0.0, 0.4, 0.08]),
        // Top-p counts what top-k has left: 0.7 of 0.85.
        (Sampling::new(5).top_k(3).top_p(0.8), array![0.0, 0.3, 0.0, 0.0, 0.0, 0.4, 0.0]),
    ];
    // Spread out, the tokens fall to different lanes of the GPU and bands of the CPU.
    for apart in [1, 400] {
        let logit = |token: usize| {
            if token.is_multiple_of(apart) { chances[token / apart].ln() } else { -1e4 }
        };
        let model = constant(Array1::from_shape_fn(7 * apart, logit));
        for ((sampling, weights), options) in
            cases.iter().flat_map(|it| both().map(|one| (it, one)))
        {
            let tokens =
                draw(&model, options, if apart == 1 { (200, 20) } else { (15, 20) }, *sampling);
            let (mut statistic, mut seen) = (0.0, 0);
            for (index, weight) in weights.iter().enumerate().filter(|it| *it.1 > 0.0) {
                let count = tokens.iter().filter(|&&token| token as usize == index * apart).count();
                let expected = tokens.len() as f32 * weight / weights.sum();
                statistic += (count as f32 - expected).powi(2) / expected;
                seen += count;
            }
            // Chi-squared with five degrees of freedom passes 20.5 once in a thousand times.
            assert!(seen == tokens.len() && statistic < 20.5, "{sampling:?}: {seen}, {statistic}");
        }
    }
}

#[test]
fn the_largest_vocabulary_is_filtered_whole() {
    let mut logits = random(wgpu_rnn::limits::FEATURES, 1);
    (logits[7], logits[wgpu_rnn::limits::FEATURES - 1]) = (3.0, 3.0);
    let (model, sampling) = (constant(logits), Sampling::new(1).top_k(4).top_p(0.6));
    let [cpu, gpu] = both().map(|options| draw(&model, options, (3, 1), sampling));
    assert!(
        cpu == gpu && cpu.iter().all(|token| [7, (1 << 19) - 1].contains(token)),
        "{cpu}, {gpu}"
    );
}

#[test]
fn a_row_ends_at_its_stop_token_and_keeps_its_state() {
    let (model, prompts) = (writer(5, Activation::Softmax), Array2::ones((9, 1)));
    let (free, input) = (Sampling::new(3).temperature(9.0), Input::tokens(prompts.view()));
    let endless = draw(&model, Backend::Reference.into(), (9, 140), free);
    let reference = Runner::new(&model, Backend::Reference).unwrap();
    for (name, options) in backends() {
        let mut stream = Runner::new(&model, options).unwrap().stream(9).unwrap();
        let generated = stream.generate(input, 140, &free.stop(1)).unwrap();
        for (row, &length) in generated.lengths.iter().enumerate() {
            assert_eq!(Some(length - 1), endless.row(row).iter().position(|&it| it == 1), "{name}");
            assert_eq!(generated.tokens.slice(s![row, ..length]), endless.slice(s![row, ..length]));
            assert!(generated.tokens.slice(s![row, length..]).iter().all(|&it| it == 1), "{name}");
        }
        let fed = ndarray::concatenate![Axis(1), prompts, generated.tokens];
        let fed = Input::tokens(fed.view()).lengths(&generated.lengths);
        let expected = reference.run_with_state(fed).unwrap().1;
        crate::case::assert_states_close(&name, &stream.state().unwrap(), &expected);
    }
}

#[test]
fn the_padding_token_is_drawn_only_to_stop() {
    let model = constant(array![9.0, 0.0, 1.0]).with_padding(Padding::Token(0)).unwrap();
    for options in both() {
        assert_eq!(draw(&model, options.clone(), (1, 2), Sampling::greedy()), array![[2, 2]]);
        let hot = draw(&model, options.clone(), (9, 9), Sampling::new(0).temperature(f32::MAX));
        assert!(hot.iter().all(|&token| token > 0) && hot.iter().any(|&token| token == 1), "{hot}");
        assert_eq!(draw(&model, options, (1, 2), Sampling::greedy().stop(0)), array![[0, 0]]);
    }
}

#[test]
fn a_forecast_is_the_output_fed_back() {
    let stack = || Model::builder(3).gru(7);
    let (x, mask) =
        (random((2, 4, 3), 1), array![[true, false, true, true], [true, true, false, false]]);
    let resets = array![[false, false, false, true], [false, false, true, false]];
    for model in [stack(), stack().last()] {
        let model = model.dense(3, Activation::Linear).build(1).unwrap();
        let mut expected = Array3::zeros((2, 5, 3));
        // The first row starts afresh at its last step, and the second's reset comes after its last.
        for (row, steps) in [(0, 3..4), (1, 0..2)] {
            let mut stream = Runner::new(&model, Backend::Reference).unwrap().stream(1).unwrap();
            let mut input = x.slice(s![row..=row, steps, ..]).to_owned();
            for step in 0..5 {
                let output = Array1::from_iter(stream.run(input.view()).unwrap());
                expected.slice_mut(s![row, step, ..]).assign(&output.slice(s![-3..]));
                input = expected.slice(s![row..=row, step..=step, ..]).to_owned();
            }
        }
        for (name, options) in backends() {
            let input = Input::features(x.view()).mask(mask.view()).resets(resets.view());
            let forecast = Runner::new(&model, options).unwrap().forecast(input, 5).unwrap();
            assert_close(&name, &forecast, &expected, TOLERANCE);
        }
    }
}

#[test]
fn few_rows_of_one_step_are_right_in_every_precision() {
    for (inputs, outputs, rows) in [(1, 1, 1), (300, 9, 5), (1031, 70, 8)] {
        let model = Model::builder(inputs).lstm(5).bidirectional(Merge::Concat);
        let model = model.dense(outputs, Activation::Tanh).build(1).unwrap();
        let (x, lengths) =
            (random((rows, 1, inputs), 2), Vec::from_iter((1..=rows).map(|it| it % 2)));
        for precision in Precision::ALL {
            let [actual, expected] = [Backend::Gpu, Backend::Reference].map(|backend| {
                let options = Options::new(backend).context(&FULL).precision(precision);
                Runner::new(&model, options)
                    .unwrap()
                    .run(Input::features(x.view()).lengths(&lengths))
                    .unwrap()
            });
            assert_close(&format!("{inputs} in {precision}"), &actual, &expected, TOLERANCE);
        }
        let plan = Network::new(&FULL, &model).unwrap().planner().plan(rows, 1, false).unwrap();
        assert!(plan.dispatches_of("matvec") > 0 && plan.dispatches_of("matmul") == 0);
    }
}

#[test]
fn a_recorded_program_goes_on_each_time_that_it_runs() {
    let (model, sampling) = (writer(30, Activation::Linear), Sampling::new(2));
    let mut stream = Network::new(&DEFAULT, &model).unwrap().stream(3).unwrap();
    let (tokens, drawn) = (upload(&Array1::<u32>::ones(3)), poisoned(3 * 1030));
    let program = stream.prepare_generation(1030, &sampling, tokens.slice(..), drawn.slice(..));
    let expected = draw(&model, Options::new(Backend::Gpu).context(&DEFAULT), (3, 2060), sampling);
    for part in expected.axis_chunks_iter(Axis(1), 1030) {
        submit(&[program.as_ref().unwrap()]);
        assert_eq!(download(&drawn, &[3, 1030]).mapv(f32::to_bits), part.into_dyn());
    }
    let short = stream.prepare_generation(1031, &sampling, tokens.slice(..), drawn.slice(..));
    assert!(matches!(short, Err(Error::Shape { .. })), "{short:?}");

    let (model, x) = (Model::builder(2).rnn(2).build(0).unwrap(), random((3, 1, 2), 1));
    let mut stream = Network::new(&DEFAULT, &model).unwrap().stream(3).unwrap();
    let (last, results) = (upload(&x), poisoned(24));
    submit(&[&stream.prepare_forecast(4, last.slice(..), results.slice(..)).unwrap()]);
    let expected = Runner::new(&model, Backend::Reference).unwrap().forecast(x.view(), 4).unwrap();
    assert_close("forecast", &download(&results, &[3, 4, 2]), &expected, TOLERANCE);
}

#[test]
fn a_batch_of_several_banks_draws_as_one() {
    let mut profile = FULL.profile().clone();
    profile.binding_bytes = 4096;
    let small: Context = FULL.with_profile(profile);
    let (model, sampling) = (writer(11, Activation::Linear), Sampling::new(1).stop(3));
    let banked = draw(&model, Options::new(Backend::Gpu).context(&small), (60, 50), sampling);
    assert_eq!(banked, draw(&model, Backend::Cpu.into(), (60, 50), sampling));
}

#[test]
fn what_cannot_be_continued_is_refused_by_its_cause() {
    let (plain, prompts) = (Sampling::new(0), array![[1, 2]]);
    let stack = || Model::token_builder(5, 3).gru(5);
    let input = Input::tokens(prompts.view());
    let cases = [
        (writer(5, Activation::Linear), input.lengths(&[0]), plain, "row 0 is empty"),
        (writer(5, Activation::Linear), input, plain.temperature(f32::NAN), "temperature"),
        (writer(5, Activation::Linear), input, plain.top_k(0), "top-k"),
        (writer(5, Activation::Linear), input, plain.top_p(0.0), "top-p"),
        (writer(5, Activation::Linear), input, plain.stop(5), "stop token 5"),
        (stack().gru(4).build(0).unwrap(), input, plain, "which is 5, but gives 4"),
        (
            stack().max_pool(Window::new(1).stride(2)).build(0).unwrap(),
            input,
            plain,
            "for each step",
        ),
        (Model::builder(5).gru(5).build(0).unwrap(), input, plain, "takes no tokens"),
        (constant(array![0.0, f32::NAN, 0.0]), input, plain, "row 0, step 0"),
        (constant(array![0.0, f32::INFINITY, 0.0]), input, Sampling::greedy(), "row 0, step 0"),
        (constant(Array1::from_elem(3, f32::NEG_INFINITY)), input, plain, "no token a chance"),
    ];
    for (model, input, sampling, cause) in cases {
        for options in both() {
            let error =
                Runner::new(&model, options).unwrap().generate(input, 3, &sampling).unwrap_err();
            assert!(error.to_string().contains(cause), "{cause}: {error}");
        }
    }
    let runner = Runner::new(&stack().build(0).unwrap(), Backend::Cpu).unwrap();
    assert!(runner.forecast(input, 1).unwrap_err().to_string().contains("`generate` draws"));
    assert!(matches!(runner.generate(input, usize::MAX, &plain), Err(Error::TooLarge { .. })));
    assert_eq!(runner.generate(input, 0, &plain).unwrap().lengths, [0]);
}
