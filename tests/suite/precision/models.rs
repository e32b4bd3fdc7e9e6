//! Whole models below f32, against the reference on the same rounded weights.

use ndarray::{Array2, array, s};
use wgpu_rnn::train::{Backprop, Settings, Trainer};
use wgpu_rnn::{
    Activation, Backend, Cell, Dense, Error, GruReset, InstructionSet, Loss, Merge, Model,
    Optimizer, Options, Precision, Rule, Runner, Window,
};

use super::REDUCED;
use crate::allocation::held_by;
use crate::case::{Case, check_runner};
use crate::gpu::devices::{DEFAULT, each_kernel};
use crate::gpu::kernels::irregular;
use crate::graphs::case::assert_outputs_close;
use crate::graphs::draw::{Need, for_each_graph};
use crate::support::{assert_close, backends, random};

/// What the CPU's rounding of the values may add, on random weights.
fn tolerance(precision: Precision) -> f32 {
    if precision == Precision::Int8 { 2e-2 } else { 1e-3 }
}

fn cpu(precision: Precision) -> Options {
    Options::new(Backend::Cpu).precision(precision)
}

/// Each is wide enough to be multiplied as integers.
fn wide_models() -> Vec<Model> {
    let (gate, candidate) = (Activation::Sigmoid, Activation::Tanh);
    let rules = [
        Rule::ELMAN,
        Rule::Elman { activation: Activation::Relu },
        Rule::GRU,
        Rule::Gru { gate, candidate, reset: GruReset::Before },
        Rule::LSTM,
        Rule::LAYER_NORM_GRU,
        Rule::SLstm,
        Rule::MinGru,
        Rule::IND_RNN,
    ];
    let others = [
        Model::builder(70).lstm(150).projection(67).bidirectional(Merge::Concat),
        Model::builder(70).lstm(140).heads(2).peepholes(),
        Model::token_builder(50, 90).gru(65).dense(131, Activation::Softmax),
        Model::builder(40).conv(81, Window::new(3).causal(), Activation::Relu).gru(70),
    ];
    let cells = rules.map(|rule| Model::builder(85).recurrent(rule, 101));
    cells.into_iter().chain(others).map(|model| model.build(1).unwrap()).collect()
}

#[test]
fn every_cell_follows_the_reference_on_every_instruction_set() {
    for (model, precision) in
        wide_models().iter().flat_map(|it| REDUCED.map(|precision| (it, precision)))
    {
        let case = irregular(model.with_precision(precision).unwrap(), 5, 6);
        let expected = case.expected().0;
        for set in InstructionSet::available() {
            let runner = Runner::new(model, cpu(precision).instructions(set)).unwrap();
            let (name, output) =
                (format!("{precision} on {set}\n{model}"), runner.run(case.input()).unwrap());
            assert_close(&name, &output, &expected, tolerance(precision));
            assert!((output - &expected).abs().iter().any(|&it| it > 1e-6), "{name}: took f32");
        }
    }
}

#[test]
fn a_row_has_the_same_bits_in_any_batch_chunk_or_thread() {
    let model = Model::builder(128).lstm(256).gru(128).build(1).unwrap();
    let x = random((7, 60, 128), 2);
    for precision in REDUCED {
        let whole = Runner::new(&model, cpu(precision)).unwrap().run(x.view()).unwrap();
        let mut stream = Runner::new(&model, cpu(precision).threads(1)).unwrap().stream(1).unwrap();
        for steps in [0..1, 1..2, 2..11, 11..60] {
            let part = s![3..4, steps, ..];
            assert_eq!(
                stream.run(x.slice(part)).unwrap(),
                whole.slice(part).into_dyn(),
                "{precision}"
            );
        }
    }
}

#[test]
fn a_relu_state_may_grow_without_bound() {
    let recurrent = Array2::eye(100) * 1.2 + random((100, 100), 1) * 0.01;
    let cell =
        Cell::new(Rule::Elman { activation: Activation::Relu }, random((100, 100), 2), recurrent);
    let model = Model::new([cell.into()]).unwrap();
    for precision in REDUCED {
        let runner = Runner::new(&model, cpu(precision)).unwrap();
        let case = Case::new(runner.model().clone(), 2, 80, 3);
        let expected = case.expected().0;
        assert!(expected.iter().any(|&state| state > 1e6));
        assert_close(
            &precision.to_string(),
            &runner.run(case.input()).unwrap(),
            &expected,
            tolerance(precision),
        );
    }
}

#[test]
fn small_matrices_and_the_gpu_round_the_weights_and_nothing_else() {
    let model = Model::token_builder(9, 6).lstm(13).projection(5).bidirectional(Merge::Concat);
    let mut model =
        model.rnn(3).bidirectional(Merge::Sum).dense(3, Activation::Linear).build(1).unwrap();
    // One input of each product gets a scale of its own.
    let mut flat = model.flat_parameters();
    for matrix in model.parameters().into_iter().filter(|it| it.values.ndim() == 2) {
        flat[matrix.range].iter_mut().step_by(matrix.values.shape()[1]).for_each(|it| *it /= 50.0);
    }
    model.set_flat_parameters(&flat).unwrap();
    let unrounded = irregular(model.clone(), 3, 5).expected().0;
    for precision in REDUCED {
        let case = irregular(model.with_precision(precision).unwrap(), 3, 5);
        assert_close("rounding", &case.expected().0, &unrounded, 1e-2);
        assert!((case.expected().0 - &unrounded).abs().iter().any(|&error| error > 2e-5));
        for (name, options) in backends() {
            let runner = Runner::new(&model, options.precision(precision)).unwrap();
            check_runner(&format!("{name} in {precision}"), &runner, &case);
            assert_eq!(*runner.model(), case.model, "{name} in {precision}");
        }
    }
}

#[test]
fn random_graphs_run_in_int8_and_give_their_weights_back() {
    let [(_, gpu), ..] = each_kernel();
    for (options, seeds) in [(Backend::Cpu.into(), 0..80), (gpu, 80..84)] {
        for_each_graph(seeds, Need::Nothing, |case| {
            let mut case = case.clone();
            case.model = case.model.with_precision(Precision::Int8).unwrap();
            let runner = Runner::new(&case.model, options.clone()).unwrap();
            let outputs = case.with_input(|input| runner.run_all(input)).unwrap();
            assert_outputs_close("int8", &outputs, &case.expected().unwrap().0);
            assert_eq!(*runner.model(), case.model);
        });
    }
}

#[test]
fn a_runner_holds_its_matrices_once_in_its_precision() {
    let build = || {
        let model = Model::token_builder(2000, 256).conv(32, Window::new(1), Activation::Relu);
        model.lstm(256).gru(256).last().dense(512, Activation::Linear).build(1).unwrap()
    };
    let case = Case::new(build(), 1, 3, 2);
    for precision in Precision::ALL {
        let mut kept = None;
        let held = held_by(|| {
            let runner = Runner::new(&build(), cpu(precision).threads(1)).unwrap();
            runner.run_with_state(case.input()).unwrap();
            runner
                .stream(1)
                .unwrap()
                .run(case.input().resets(array![[true, false, true]].view()))
                .unwrap();
            drop((runner.session(), runner.model().selector(), runner.model().is_chain()));
            kept = Some(runner);
        });
        let weights = case.model.parameter_count() * precision.bytes();
        assert!(held > weights && held < weights + 300_000, "{precision}: {held} for {weights}");
        let restored = kept.unwrap().model().flat_parameters();
        let rounded = case.model.with_precision(precision).unwrap().flat_parameters();
        let tolerance = if precision.bytes() == 2 { 1e-4 } else { 0.0 };
        assert_close(
            "restored",
            &ndarray::aview1(&restored),
            &ndarray::aview1(&rounded),
            tolerance,
        );
    }
}

#[test]
fn a_precision_does_not_choose_the_backend_and_is_refused_where_it_cannot_be_honoured() {
    let model = Model::builder(1).rnn(2).build(0).unwrap();
    let large = Dense { weights: array![[70_000.0]], bias: None, activation: Activation::Linear };
    let large = Model::new([large.into()]).unwrap();
    for precision in REDUCED {
        let options = |backend| Options::new(backend).context(&DEFAULT).precision(precision);
        assert_eq!(Runner::new(&model, options(Backend::Auto)).unwrap().backend(), Backend::Cpu);
        for backend in [Backend::Cpu, Backend::Gpu] {
            assert!(matches!(Backprop::new(&model, options(backend)), Err(Error::Unsupported(_))));
            match Runner::new(&large, options(backend)) {
                Ok(_) => assert_ne!(precision, Precision::F16),
                Err(error) => {
                    assert!(error.to_string().contains("70000 is too large for f16"), "{error}")
                }
            }
        }
    }
}

#[test]
fn a_rounded_model_trains_on_in_f32() {
    let model =
        Model::builder(70).gru(65).build(0).unwrap().with_precision(Precision::Int8).unwrap();
    let (x, y, file) =
        (random((2, 3, 70), 1), random((2, 3, 65), 2), tempfile::NamedTempFile::new().unwrap());
    let [rounded, plain] =
        [model.clone(), model.with_precision(Precision::F32).unwrap()].map(|model| {
            let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adam(1e-2));
            let mut trainer = Trainer::new(&model, settings, Backend::Cpu).unwrap();
            assert_eq!(trainer.model().unwrap().flat_parameters(), model.flat_parameters());
            trainer.step(x.view(), y.view()).unwrap();
            trainer.save(file.path()).unwrap();
            assert_eq!(Model::load(file.path()).unwrap(), trainer.model().unwrap());
            trainer.model().unwrap()
        });
    assert_eq!((rounded.precision(), rounded), (Precision::F32, plain));
}
