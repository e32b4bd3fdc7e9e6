//! The CPU kernels at every instruction level, and the ways that threads share a call.

use std::sync::{Barrier, mpsc};
use std::time::Duration;

use ndarray::{Array2, Array3, Axis, array};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{
    Activation, Backend, Cell, Dense, Direction, Error, GruReset, InstructionSet, Layer, Merge,
    Model, Options, Rule, Runner,
};

use crate::case::{Case, check_against_reference, check_runner};
use crate::gradient_check::{check_backprop, check_gradients, gradients};
use crate::strategy::{POINTWISE, Space, for_each_case};
use crate::support::random;

const GRU_BEFORE: Rule =
    Rule::Gru { gate: Activation::Sigmoid, candidate: Activation::Tanh, reset: GruReset::Before };

pub fn levels() -> Vec<(String, Options)> {
    let options = |set| Options::new(Backend::Cpu).instructions(set);
    InstructionSet::available().into_iter().map(|set| (set.to_string(), options(set))).collect()
}

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// Every rule at every tile height and panel width, with several blocks of time, several groups of
/// rows, and a product deeper than one block.
fn odd_sizes() -> impl Iterator<Item = Case> {
    // Inputs, units, rows and steps.
    let sizes = [
        (1, 1, 1, 5),
        (3, 7, 2, 4),
        (5, 24, 3, 150),
        (17, 33, 5, 3),
        (2, 50, 6, 3),
        (40, 64, 7, 2),
        (1100, 9, 4, 2),
        (4, 5, 200, 3),
        (9, 150, 11, 2),
        (6, 521, 1, 2),
    ];
    // A single row has a tile for each number of vectors.
    let single_rows = (3..=50).step_by(3).map(|units| (2, units, 1, 3));
    (0..).zip(sizes.into_iter().chain(single_rows)).flat_map(
        |(seed, (inputs, units, rows, steps))| {
            [Rule::ELMAN, Rule::GRU, GRU_BEFORE, Rule::LSTM].map(|rule| {
                let model = Model::builder(inputs).recurrent(rule, units).build(seed).unwrap();
                Case::new(model, rows, steps, seed)
            })
        },
    )
}

#[test]
fn every_level_matches_the_reference_at_odd_sizes() {
    for case in odd_sizes() {
        for (name, options) in levels() {
            let name = format!("{name}{case:?}");
            check_against_reference(&name, &options, &case);
            check_gradients(&name, &options, &case);
        }
    }
}

#[test]
fn every_level_has_the_right_gradients_on_any_model() {
    for (seed, (name, options)) in (10..).zip(levels()) {
        for (space, count) in [(Space::SMALL, 40), (Space { width: 70, ..Space::SMALL }, 8)] {
            for_each_case(space, count, seed, |case| check_gradients(&name, &options, case));
        }
    }
}

#[test]
fn every_level_matches_the_reference_on_any_model() {
    let wide = Space { width: 70, rows: 14, steps: 4, ..Space::SMALL };
    let long = Space { width: 5, rows: 9, steps: 150, ..Space::SMALL };
    for (seed, (name, options)) in (0..).zip(levels()) {
        for (space, count) in [(Space::SMALL, 150), (wide, 20), (long, 20)] {
            for_each_case(space, count, seed, |case| {
                check_against_reference(&name, &options, case)
            });
        }
    }
}

/// Each is enough work for several threads, and is shared in its own way.
fn threaded_cases() -> Vec<(&'static str, Case)> {
    let lengths: Vec<usize> = (0..40).map(|row| row * 7 % 31).collect();
    let stack = Model::token_builder(50, 24).lstm(40).gru(24).last().dense(3, Activation::Softmax);
    let units = |rule, units| Model::builder(8).recurrent(rule, units);
    let cases = [
        ("rows", stack, 40, 30),
        ("layers", units(Rule::GRU, 24).lstm(20).rnn(40).last(), 1, 900),
        (
            "layers, in reverse",
            units(Rule::GRU, 32)
                .direction(Direction::Reverse)
                .gru(24)
                .direction(Direction::Reverse),
            1,
            700,
        ),
        ("many parts", units(Rule::LSTM, 450), 4, 4),
        ("directions", units(Rule::GRU, 48).bidirectional(Merge::Sum), 1, 300),
        ("units", units(Rule::GRU, 330).dense(70, Activation::LogSoftmax), 1, 30),
        ("units, two phases", units(GRU_BEFORE, 330).direction(Direction::Reverse), 2, 12),
        ("units, projection", units(Rule::LSTM, 400).projection(200), 3, 8),
    ];
    let case = |(name, builder, rows, steps): (_, wgpu_rnn::Builder, usize, usize)| {
        let case = Case::new(builder.build(1).unwrap(), rows, steps, 2).with_random_resets(3);
        (name, if rows == lengths.len() { case.with_lengths(&lengths) } else { case })
    };
    cases.map(case).into()
}

#[test]
fn threads_match_the_reference_and_repeat_their_bits() {
    for threads in [2, 5] {
        pool(threads).install(|| {
            for (name, case) in threaded_cases() {
                let runner = Runner::new(&case.model, Backend::Cpu).unwrap();
                check_runner(name, &runner, &case);
                let first = runner.run(case.input()).unwrap();
                (0..3).for_each(|_| assert_eq!(runner.run(case.input()).unwrap(), first, "{name}"));
            }
        });
    }
}

#[test]
fn threads_have_the_right_gradients_and_repeat_their_bits() {
    for (threads, (name, mut case)) in [2, 5].into_iter().cycle().zip(threaded_cases()) {
        pool(threads).install(|| {
            let mut backprop = Backprop::new(&case.model, Backend::Cpu).unwrap();
            // New weights are packed by several threads too.
            let halved =
                Vec::from_iter(case.model.flat_parameters().iter().map(|weight| weight / 2.0));
            case.model.set_flat_parameters(&halved).unwrap();
            backprop.set_parameters(&halved).unwrap();
            check_backprop(name, &mut backprop, &case);
            assert_eq!(gradients(&mut backprop, &case), gradients(&mut backprop, &case), "{name}");
        });
    }
}

#[test]
fn chunks_of_a_stream_give_the_bits_of_a_whole_run() {
    let model = Model::builder(30).lstm(50).gru(70).dense(9, Activation::Softmax).build(0).unwrap();
    for (name, options) in levels() {
        let runner = Runner::new(&model, options.threads(1)).unwrap();
        for (rows, chunk) in [(1, 1), (1, 7), (7, 1), (7, 5)] {
            let (x, mut stream) = (random((rows, 20, 30), 1), runner.stream(rows).unwrap());
            let whole = runner.run(x.view()).unwrap();
            let pairs =
                x.axis_chunks_iter(Axis(1), chunk).zip(whole.axis_chunks_iter(Axis(1), chunk));
            pairs.for_each(|(x, expected)| assert_eq!(stream.run(x).unwrap(), expected, "{name}"));
        }
    }
}

/// Fails, where a deadlock would hang.
fn within_a_minute(work: impl FnOnce() + Send + 'static) {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        work();
        sender.send(())
    });
    receiver.recv_timeout(Duration::from_secs(60)).expect("the calls should end without a panic");
}

#[test]
fn calls_from_inside_a_pool_end() {
    within_a_minute(|| {
        for (name, case) in threaded_cases().into_iter().take(5) {
            let runner = Runner::new(&case.model, Backend::Cpu).unwrap();
            let run = || runner.run(case.input()).unwrap();
            pool(1).install(|| check_runner(name, &runner, &case));

            let pair = pool(2);
            let expected = pair.install(run);
            pair.install(|| (0..6).into_par_iter().for_each(|_| assert_eq!(run(), expected)));

            // The pool's other thread cannot start a helper until the call has returned.
            let returned = Barrier::new(2);
            let outputs = pair.broadcast(|thread| {
                let output = (thread.index() == 0).then(run);
                returned.wait();
                output
            });
            assert_eq!(outputs[0], Some(expected), "{name}");
            // A helper that still spun would keep its thread from this.
            assert_eq!(pair.broadcast(|thread| thread.index()), [0, 1]);
        }
    });
}

#[test]
fn zero_threads_are_refused() {
    let model = Model::builder(1).rnn(1).build(0).unwrap();
    let refusal = Runner::new(&model, Options::new(Backend::Cpu).threads(0)).err();
    assert!(matches!(refusal, Some(Error::Invalid(text)) if text.contains("threads")));
}

/// The function inside a cell and as a dense layer's activation, each on one feature.
fn lone_functions(activation: Activation) -> [Model; 2] {
    let cell = Cell::new(Rule::Elman { activation }, array![[1.0]], Array2::zeros((1, 1)));
    let dense = Dense { weights: array![[1.0]], bias: None, activation };
    [Layer::from(cell), dense.into()].map(|layer| Model::new([layer]).unwrap())
}

#[test]
fn activations_keep_their_error_bounds() {
    let even = (-12_000..=12_000).map(|step| step as f32 * 1e-3);
    let powers = (-150..=60).map(|step| 1.25f32.powi(step)).flat_map(|x| [x, -x]);
    let x = ndarray::Array1::from_iter(even.chain(powers));
    let x = x.to_shape((x.len(), 1, 1)).unwrap();
    for activation in POINTWISE {
        let bound = if activation == Activation::Sigmoid { 3e-7 } else { 5e-7 };
        for model in lone_functions(activation) {
            let run = |options| Runner::new(&model, options).unwrap().run(x.view()).unwrap();
            let expected = run(Backend::Reference.into());
            for (name, options) in levels() {
                for ((y, expected), x) in run(options).iter().zip(&expected).zip(&x) {
                    let close = (y - expected).abs() <= bound * expected.abs().max(1.0);
                    assert!(close, "{name}: {activation} of {x} is {y}, not {expected}");
                    let bounded = matches!(activation, Activation::Tanh | Activation::Sigmoid);
                    assert!(!bounded || y.abs() <= 1.0, "{name}: {activation} of {x} is {y}");
                }
            }
        }
    }
}

#[test]
fn activations_pass_nan_on() {
    let x = Array3::from_elem((1, 1, 1), f32::NAN);
    for activation in POINTWISE {
        for model in lone_functions(activation) {
            for (name, options) in levels() {
                let y = Runner::new(&model, options).unwrap().run(x.view()).unwrap();
                assert!(y[[0, 0, 0]].is_nan(), "{name}: {activation} gave {y}");
            }
        }
    }
}

#[test]
fn a_small_probability_keeps_its_digits() {
    let [_, head] = lone_functions(Activation::Sigmoid);
    for (name, options) in levels() {
        let y = Runner::new(&head, options).unwrap().run(array![[[-40.0]]].view()).unwrap();
        assert!((y[[0, 0, 0]] / (-40f32).exp() - 1.0).abs() < 1e-6, "{name}: {y}");
    }
}

#[test]
fn a_state_that_decays_on_silence_is_never_subnormal() {
    let mut x = Array3::zeros((1, 2000, 3));
    x.slice_mut(ndarray::s![.., ..10, ..]).assign(&random((1, 10, 3), 0));
    for rule in [Rule::ELMAN, Rule::GRU, GRU_BEFORE, Rule::LSTM] {
        let rows = rule.gates() * 20;
        let cell = Cell::new(rule, random((rows, 3), 1), random((rows, 20), 2) * 0.02);
        let model = Model::new([cell.into()]).unwrap();
        for (name, options) in levels() {
            let (y, state) =
                Runner::new(&model, options).unwrap().run_with_state(x.view()).unwrap();
            assert!(y.iter().all(|y| *y == 0.0 || (y * y).is_normal()), "{name}: {rule:?}");
            assert!(state.arrays().flatten().all(|value| *value == 0.0), "{name}: {rule:?}");
        }
    }
}
