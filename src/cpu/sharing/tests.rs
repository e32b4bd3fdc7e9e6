//! Forces each way of sharing on small models, and checks that it was taken and is right.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use ndarray::{Array, Array2, Array3, ArrayD};

use super::Sharing::{
    self, Call, Directions, Export, Groups, Import, Packing, Pipeline, Product, Reduction, Units,
    WeightGradient,
};
use crate::train::{Backprop, Settings, Trainer};
use crate::{
    Activation, Backend, Builder, Constant, Direction, Graph, GruReset, Input, InstructionSet,
    Loss, Merge, Model, Optimizer, Options, Rule, Runner, Selector, State, Window,
};

/// What the threads of one test have in common.
struct Meeting {
    /// The only ways to take, or `None` for those that are planned.
    forced: Option<Vec<Sharing>>,
    taken: Mutex<BTreeSet<Sharing>>,
}

thread_local! {
    static PROBE: OnceCell<Arc<Meeting>> = const { OnceCell::new() };
}

pub(super) fn decide(way: Sharing, planned: usize, most: usize) -> usize {
    let Some(probe) = PROBE.with(|probe| probe.get().cloned()) else { return planned };
    let parts = match &probe.forced {
        None => planned,
        Some(forced) if way == Call || forced.contains(&way) => most,
        Some(_) => 1,
    };
    if parts > 1 && way != Call {
        probe.taken.lock().unwrap().insert(way);
    }
    parts
}

/// Runs `work` in a pool of its own, and gives the ways that it took.
fn ways_taken(
    threads: usize,
    forced: Option<&[Sharing]>,
    work: impl FnOnce() + Send,
) -> Vec<Sharing> {
    let probe = Arc::new(Meeting { forced: forced.map(<[_]>::to_vec), taken: Mutex::default() });
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    pool.broadcast(|_| PROBE.with(|own| assert!(own.set(probe.clone()).is_ok())));
    pool.install(work);
    probe.taken.lock().unwrap().iter().copied().collect()
}

fn wave(rows: usize, steps: usize, features: usize) -> Array3<f32> {
    let values = Array::from_iter((0..rows * steps * features).map(|at| (at as f32 * 1.7).sin()));
    values.into_shape_with_order((rows, steps, features)).unwrap()
}

/// The output, the final state and every gradient, on a batch with masked steps and resets.
fn results(model: &Model, rows: usize, options: Options) -> Vec<ArrayD<f32>> {
    let (x, state) = (wave(rows, 30, model.inputs()), State::random(model, rows, 0.5, 1).unwrap());
    let flags = |every| Array2::from_shape_fn((rows, 30), |(row, step)| (row + step) % every == 3);
    let (mask, resets) = (!flags(5), flags(11));
    let input = Input::features(x.view()).mask(mask.view()).resets(resets.view()).state(&state);
    let (y, last) = Runner::new(model, options.clone()).unwrap().run_with_state(input).unwrap();

    let mut backprop = Backprop::new(model, options).unwrap();
    let halved = Vec::from_iter(model.flat_parameters().iter().map(|weight| weight / 2.0));
    backprop.set_parameters(&halved).unwrap();
    let (taped, tape) = backprop.forward(input).unwrap();
    let dy = Array::from_iter((0..y.len()).map(|at| (at as f32).cos()));
    let gradients = tape.backward(dy.to_shape(y.shape()).unwrap().view(), Some(&state)).unwrap();

    let states = last.arrays().chain(gradients.state.arrays()).chain(&gradients.input);
    let parameters = model.parameters().into_iter();
    let parameters =
        parameters.map(|array| Array::from(gradients.parameters[array.range].to_vec()));
    let states = states.map(|array| array.clone().into_dyn());
    [y, taped].into_iter().chain(states).chain(parameters.map(Array::into_dyn)).collect()
}

/// Forces some ways for every instruction set, and compares with the reference.
fn check(model: &Builder, rows: usize, threads: usize, ways: &[Sharing]) {
    check_model(model.build(0).unwrap(), rows, threads, ways);
}

fn check_model(model: Model, rows: usize, threads: usize, ways: &[Sharing]) {
    let expected = results(&model, rows, Backend::Reference.into());
    for set in InstructionSet::available() {
        let what = format!("{ways:?} on {threads} threads with {set}\n{model}");
        let taken = ways_taken(threads, Some(ways), || {
            let actual = results(&model, rows, Options::new(Backend::Cpu).instructions(set));
            assert_eq!(actual.len(), expected.len());
            for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                let limit = 1e-5 * expected.fold(1f32, |largest, value| largest.max(value.abs()));
                let close = (actual - expected).iter().all(|error| error.abs() <= limit);
                assert!(close, "array {index}: {what}");
            }
        });
        assert_eq!(taken, ways, "{what}");
    }
}

fn two_way() -> Builder {
    let lower = Model::builder(5).lstm(40).bidirectional(Merge::Concat);
    lower.gru(7).bidirectional(Merge::Product).dense(70, Activation::Softmax)
}

#[test]
fn each_way_alone_matches_the_reference() {
    let ways = [
        Groups,
        Directions,
        Units,
        Product,
        Sharing::Activation,
        Import,
        Export,
        WeightGradient,
        Reduction,
        Packing,
    ];
    for (way, threads) in ways.into_iter().zip([3, 2].into_iter().cycle()) {
        check(&two_way(), 4, threads, &[way]);
    }
}

#[test]
fn every_cell_divides_its_units_in_both_directions() {
    let Rule::Gru { gate, candidate, .. } = Rule::GRU else { unreachable!() };
    let reset_before = Rule::Gru { gate, candidate, reset: GruReset::Before };
    let cell = |rule, units| Model::builder(3).recurrent(rule, units);
    let cells = [
        cell(Rule::ELMAN, 70),
        cell(Rule::GRU, 101),
        cell(reset_before, 67),
        cell(Rule::LSTM, 35),
        // Some parts have no unit of the narrow projection, and the wide one outruns `c`.
        cell(Rule::LSTM, 50).projection(5),
        cell(Rule::LSTM, 70).projection(66),
    ];
    for (cell, (rows, threads)) in cells.into_iter().zip([(1, 2), (3, 3)].into_iter().cycle()) {
        check(&cell.bidirectional(Merge::Sum), rows, threads, &[Units]);
    }
}

#[test]
fn a_pipeline_runs_either_way_and_into_either_selector() {
    let stack =
        |way| Model::builder(4).gru(9).direction(way).lstm(8).direction(way).rnn(17).direction(way);
    check(&stack(Direction::Forward), 2, 3, &[Pipeline]);
    check(&stack(Direction::Reverse), 1, 2, &[Pipeline]);
    check(&stack(Direction::Forward).last(), 3, 2, &[Pipeline]);
    check(&stack(Direction::Reverse).final_state(), 2, 3, &[Pipeline]);
}

/// Values skip a stage, one is known before the steps, and each layer's history has its own stage.
#[test]
fn a_graph_is_shared_in_every_way_that_it_can_be() {
    let model = |selectors: &[Selector]| {
        let mut graph = Graph::new();
        let x = graph.sequence("x", 6);
        let query =
            graph.apply(Constant { values: Array::linspace(-1.0, 1.0, 20), trainable: true }, []);
        let window = Window::new(3).dilation(2).causal();
        let near = graph.chain(x, |x| x.conv(20, window, Activation::Gelu).layer_norm());
        let far = graph.chain(near, |x| x.gru(20).max_pool(window).lstm(20).prelu());
        let (both, gated) = (graph.add(near, far), graph.multiply(far, query));
        let mut y = graph.concat([both, gated, x]);
        if !selectors.is_empty() {
            let summaries = Vec::from_iter(selectors.iter().map(|&it| graph.apply(it, y)));
            y = graph.concat(summaries);
        }
        graph.output("y", y);
        graph.build(0).unwrap()
    };
    for model in [model(&[]), model(&[Selector::Mean, Selector::Max, Selector::Last])] {
        for (way, threads) in [(Pipeline, 3), (Groups, 2), (Sharing::Activation, 3), (Reduction, 2)]
        {
            check_model(model.clone(), 3, threads, &[way]);
        }
    }
}

#[test]
fn each_group_shares_its_work_again() {
    check(&Model::builder(4).gru(9).lstm(8).last(), 2, 4, &[Groups, Pipeline]);
    check(
        &Model::builder(4).gru(9).bidirectional(Merge::Mean).final_state(),
        2,
        4,
        &[Groups, Directions],
    );
    check(&two_way(), 2, 4, &[Groups, Units, Product, Import, WeightGradient, Reduction]);
}

#[test]
fn groups_train_with_tokens_and_dropout_even_if_some_have_no_step() {
    let model = Model::token_builder(5, 6).gru(7).dense(5, Activation::Linear).build(0).unwrap();
    let tokens = Array2::from_shape_fn((4, 9), |(row, step)| ((row + step * step) % 5) as u32);
    let settings = Settings::new(Loss::CrossEntropy, Optimizer::sgd(1.0, 0.0)).dropout(0.3, 1);
    let train = |backend: Backend| {
        let mut trainer = Trainer::new(&model, settings, backend).unwrap();
        // An idle group must not add the gradients of the step before.
        for lengths in [[9; 4], [0, 9, 0, 0], [3, 0, 9, 5]] {
            trainer.step(Input::tokens(tokens.view()).lengths(&lengths), tokens.view()).unwrap();
        }
        Array::from(trainer.model().unwrap().flat_parameters())
    };
    let expected = train(Backend::Reference);
    let taken = ways_taken(4, Some(&[Groups]), || {
        let errors = train(Backend::Cpu) - &expected;
        assert!(errors.iter().all(|error| error.abs() <= 1e-5), "{errors}");
    });
    assert_eq!(taken, [Groups]);
}

#[test]
fn the_planner_takes_the_way_that_suits_a_size() {
    let cases: [(Builder, usize, usize, &[Sharing]); 5] = [
        (Model::builder(8).lstm(16), 2, 10, &[]),
        (Model::builder(8).lstm(40), 40, 60, &[Groups]),
        (Model::builder(32).gru(32).gru(32), 1, 900, &[Pipeline]),
        (Model::builder(8).gru(48).bidirectional(Merge::Concat).last(), 1, 300, &[Directions]),
        (Model::builder(8).gru(330).last(), 1, 30, &[Units]),
    ];
    for (model, rows, steps, expected) in cases {
        let model = model.build(0).unwrap();
        let x = wave(rows, steps, model.inputs());
        for set in InstructionSet::available() {
            let runner = Runner::new(&model, Options::new(Backend::Cpu).instructions(set)).unwrap();
            let taken = ways_taken(2, None, || drop(runner.run(x.view()).unwrap()));
            assert_eq!(taken, expected, "{set}\n{model}");
        }
    }
}
