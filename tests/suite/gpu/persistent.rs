//! The persistent kernel: when its workgroups exchange vectors, and when they time out.

use wgpu_rnn::gpu::{Call, Context, Kernel, Network, Planner, Precision, Profile, Tile, Tuning};
use wgpu_rnn::ndarray::s;
use wgpu_rnn::train::{Settings, Trainer};
use wgpu_rnn::tune::{Change, Job, sweep};
use wgpu_rnn::{Backend, Input, Loss, Merge, Model, Optimizer, Options, Runner, Shape};

use super::devices::{FULL, options};
use super::kernels::{every_cell, irregular};
use super::recording::poisoned;
use crate::case::{Case, assert_states_close, check_against_reference, one_way};
use crate::gradient_check::check_gradients;
use crate::support::{TOLERANCE, assert_close, random};

/// Workgroups of this many units, each with two groups of two rows.
fn tiled(unit_lanes: usize) -> Tuning {
    let kernel = Kernel::Persistent;
    let tile = Tile { kernel, rows: 2, units: 1, slices: 8, unit_lanes, row_lanes: 2 };
    Tuning { tile: Some(tile), ..Tuning::default() }
}

/// A context of its own, so that no other test's time-out shows in it.
fn chip(coresident: bool) -> Context {
    let mut profile = FULL.profile().clone();
    (profile.multiprocessors, profile.coresident) = (1 << 16, coresident);
    FULL.with_profile(profile)
}

/// So many rows that no device runs all their workgroups at once, and none of those waits.
const CROWD: usize = 203;

fn impatient() -> Context {
    let mut profile = chip(true).profile().clone();
    profile.patience = 0;
    FULL.with_profile(profile)
}

#[test]
fn workgroups_exchange_their_vectors() {
    let (context, case) = (chip(false), irregular(every_cell(), 7, 6));
    check_against_reference("exchange", &options(&context, tiled(4)), &case);
    check_gradients("exchange", &options(&context, tiled(4)), &case);
    assert!(!context.has_timed_out());
}

/// With all units in one workgroup, every value is there when it is polled for.
#[test]
fn one_dispatch_takes_many_steps() {
    let (context, case) = (chip(true), irregular(every_cell(), 7, 40));
    check_against_reference("one dispatch", &options(&context, tiled(16)), &case);
    check_gradients("one dispatch", &options(&context, tiled(16)), &case);
    assert!(!context.has_timed_out());
}

#[test]
fn the_nan_that_looks_like_an_empty_slot_is_exchanged_as_nan() {
    let (context, mut case) = (chip(false), Case::new(one_way(), 3, 4, 1));
    case.state.as_mut().unwrap().layers[0].hidden[[0, 1, 2]] = f32::from_bits(u32::MAX);
    let output =
        Runner::new(&case.model, options(&context, tiled(4))).unwrap().run(case.input()).unwrap();
    assert!(output.slice(s![1, .., ..]).iter().all(|value| value.is_nan()));
    let others = s![..;2, .., ..];
    assert_close("others", &output.slice(others), &case.expected().0.slice(others), TOLERANCE);
    assert!(!context.has_timed_out());
}

#[test]
fn a_time_out_loses_no_output_or_gradient() {
    let case = irregular(every_cell(), CROWD, 4);
    for check in [check_against_reference, check_gradients] {
        let context = impatient();
        check("time-out", &options(&context, tiled(4)), &case);
        assert!(context.has_timed_out());
    }
}

#[test]
fn a_stream_keeps_its_state_through_a_time_out_and_goes_on_with_the_step_kernel() {
    let (context, case) = (impatient(), Case::new(one_way(), CROWD, 6, 1));
    let (expected, expected_state) = case.expected();
    let open = |options| {
        let mut stream = Runner::new(&case.model, options).unwrap().stream(CROWD).unwrap();
        stream.set_state(case.state.as_ref().unwrap()).unwrap();
        stream
    };
    let (early, late) = (s![.., ..3, ..], s![.., 3.., ..]);
    let mut stream = open(options(&context, tiled(4)));
    let output = stream.run(case.features.slice(early)).unwrap();
    assert_close("early", &output, &expected.slice(early), TOLERANCE);
    assert!(context.has_timed_out());

    let mut stepping =
        open(options(&chip(true), Tuning { kernel: Some(Kernel::Step), ..Tuning::default() }));
    stepping.set_state(&stream.state().unwrap()).unwrap();
    let output = stream.run(case.features.slice(late)).unwrap();
    assert_close("late", &output, &expected.slice(late), TOLERANCE);
    assert_eq!(output, stepping.run(case.features.slice(late)).unwrap());
    assert_states_close("state", &stream.state().unwrap(), &expected_state);
}

#[test]
fn updates_that_were_queued_before_the_host_heard_of_a_time_out_are_right() {
    let (context, case) = (impatient(), Case::new(one_way(), CROWD, 4, 1));
    let targets = random((CROWD, 4, 4), 2);
    let train = |options: Options| {
        let settings =
            Settings::new(Loss::MeanSquaredError, Optimizer::sgd(2.0, 0.9)).carry_state();
        let mut trainer = Trainer::new(&case.model, settings, options).unwrap();
        (0..3).for_each(|_| {
            trainer.submit(Input::features(case.features.view()), targets.view()).unwrap()
        });
        ndarray::Array1::from(trainer.model().unwrap().flat_parameters())
    };
    let trained = train(options(&context, tiled(4)));
    assert!(context.has_timed_out());
    assert_close("weights", &trained, &train(Backend::Reference.into()), TOLERANCE);
}

#[test]
fn a_recorded_call_never_waits() {
    let (device, model) =
        (super::devices::DEFAULT.clone(), Model::builder(1).rnn(9).build(0).unwrap());
    let mut profile = device.profile().clone();
    profile.coresident = true;
    let network =
        Network::with_tuning(&device.with_profile(profile), &model, Precision::F32, tiled(4))
            .unwrap();
    assert_eq!(network.planner().plan(2, 50, false).unwrap().dispatches_of("persistent"), 1);
    let (input, output) = (poisoned(100), poisoned(900));
    let program = network
        .stream(2)
        .unwrap()
        .prepare(&Call::new(50, input.slice(..), output.slice(..)))
        .unwrap();
    assert_eq!(program.segments().map(|segment| segment.dispatches()).sum::<usize>(), 51);
}

#[test]
fn a_sweep_tries_it_and_keeps_no_tile_that_timed_out() {
    let model = Model::builder(2).lstm(200).bidirectional(Merge::Sum).build(1).unwrap();
    let job =
        Job { batch: 16, steps: 4, precision: Precision::F32, training: false, candidates: 1 };
    let mut trials = Vec::new();
    sweep(&impatient(), &model, job, |trial| trials.push(trial.clone())).unwrap();
    for trial in &trials {
        let persistent =
            matches!(trial.change, Change::Tile(_, tile) if tile.kernel == Kernel::Persistent);
        assert_eq!(
            (trial.timed_out, trial.seconds.is_none()),
            (persistent, persistent),
            "{trial:?}"
        );
    }
    assert!(trials.iter().any(|trial| trial.timed_out && !trial.kept && trial.error < 1e-5));
}

#[test]
fn an_h100_takes_it_when_asked_and_holds_a_thousand_units() {
    let dispatches = |shape: &str, kernel, prefers_persistent| {
        let (shape, mut profile) =
            (shape.parse::<Shape>().unwrap(), Profile::of_chip("h100").unwrap());
        profile.prefers_persistent |= prefers_persistent;
        let tuning = Tuning { kernel, ..Tuning::default() };
        let planner =
            Planner::new(&shape.model(0).unwrap(), profile.clone(), Precision::F32, tuning);
        let plan = planner.unwrap().plan(shape.batch, shape.steps, false).unwrap();
        (plan.dispatches_of("persistent"), plan.cost(&profile).dispatches)
    };
    for shape in ["lstm:160,160,1,8,200", "rnn:384,384,1,8,300", "lstm:8,1000,1,4,50"] {
        let asked = dispatches(shape, Some(Kernel::Persistent), false);
        assert!(asked.0 == 1 && asked.1 < 10, "{shape}: {asked:?}");
        assert_eq!(dispatches(shape, None, true), asked, "{shape}");
        assert_eq!(dispatches(shape, None, false).0, 0, "{shape}");
    }
}
