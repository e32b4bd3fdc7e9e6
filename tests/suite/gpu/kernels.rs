//! Every kernel, forced in turn, against the reference.

use wgpu_rnn::gpu::{Kernel, MatmulTile, Planner, Precision, Profile, Tile, Tuning};
use wgpu_rnn::tune::{Change, Job, sweep};
use wgpu_rnn::{Activation, Direction, GruReset, Merge, Model, Rule, Runner};

use super::devices::{DEFAULT, FULL, each_kernel, each_variant, open, options};
use crate::case::{Case, check_against_reference, check_runner, one_way, two_way};
use crate::gradient_check::check_gradients;
use crate::strategy::{Space, for_each_case, with_stored_state};

pub const GRU_BEFORE: Rule =
    Rule::Gru { gate: Activation::Sigmoid, candidate: Activation::Tanh, reset: GruReset::Before };

/// Every form of cell, with odd widths, in both directions.
pub fn every_cell() -> Model {
    let model = Model::builder(5).rnn(1).gru(7).direction(Direction::Reverse);
    let model = model.recurrent(GRU_BEFORE, 9).bidirectional(Merge::Product);
    with_stored_state(&model.lstm(11).projection(6).lstm(3).build(3).unwrap(), 4)
}

pub fn irregular(model: Model, rows: usize, steps: usize) -> Case {
    Case::new(model, rows, steps, 5)
        .with_random_mask(6)
        .with_random_resets(7)
        .with_padding(f32::NAN)
}

#[test]
fn every_cell_is_right_in_every_variant() {
    let case = irregular(every_cell(), 3, 6);
    each_variant().for_each(|(name, options)| check_against_reference(&name, &options, &case));
}

#[test]
fn every_cell_has_the_right_gradients_in_every_variant() {
    let case = irregular(every_cell(), 3, 6);
    each_variant().for_each(|(name, options)| check_gradients(&name, &options, &case));
}

#[test]
fn wide_layers_are_right_in_every_variant() {
    let case = Case::new(Model::builder(3).rnn(517).gru(67).lstm(259).build(1).unwrap(), 2, 3, 1);
    each_variant().for_each(|(name, options)| check_against_reference(&name, &options, &case));
}

#[test]
fn random_models_are_right_in_every_variant() {
    let space = Space { width: 70, layers: 1, rows: 20, steps: 5 };
    for (seed, (name, options)) in (100..).zip(each_variant()) {
        for_each_case(space, 3, seed, |case| check_against_reference(&name, &options, case));
    }
}

/// The long form of the test above, with gradients, and with the tiles of a large card too.
#[test]
#[ignore = "compiles hundreds of pipelines"]
fn many_random_models_are_right_in_every_variant() {
    let large = FULL.with_profile(Profile::large_nvidia());
    let variants =
        each_variant().chain([("gpu as a large card".into(), options(&large, Tuning::default()))]);
    for (seed, (name, options)) in (200..).zip(variants) {
        let space = Space { width: 90, layers: 2, rows: 40, steps: 7 };
        for_each_case(space, 12, seed, |case| check_against_reference(&name, &options, case));
        for_each_case(space, 4, seed, |case| check_gradients(&name, &options, case));
    }
}

#[test]
fn three_thousand_steps_of_130_units_outlast_lavapipes_loop_cap() {
    let case = Case::new(Model::builder(2).rnn(130).build(1).unwrap(), 1, 3000, 1);
    each_variant().for_each(|(name, options)| check_against_reference(&name, &options, &case));
}

#[test]
fn the_longest_sum_outlasts_lavapipes_loop_cap() {
    let case = Case::new(
        Model::builder(wgpu_rnn::limits::FEATURES).dense(2, Activation::Linear).build(1).unwrap(),
        1,
        1,
        1,
    );
    let shallowest = Tuning { matmul: Some(MatmulTile::Large), ..Tuning::default() };
    check_against_reference("long sum", &options(&DEFAULT, shallowest), &case);
}

#[test]
fn tiles_far_down_the_ranking_are_right() {
    let case =
        irregular(Model::builder(2).gru(37).bidirectional(Merge::Concat).build(1).unwrap(), 13, 3);
    for (context, kernel) in [(&*FULL, Kernel::Step), (&*DEFAULT, Kernel::Sequence)] {
        let planner =
            Planner::new(&case.model, context.profile().clone(), Precision::F32, Tuning::default())
                .unwrap();
        let tiles = planner.candidates(&planner.tiles(13).unwrap()[0].0, kernel).unwrap();
        for &tile in tiles.iter().step_by(tiles.len() / 4).skip(1).take(3) {
            let forced = options(context, Tuning { tile: Some(tile), ..Tuning::default() });
            check_against_reference(&tile.to_string(), &forced, &case);
        }
    }
}

#[test]
fn every_matmul_tile_is_right_in_every_form() {
    // The first layer's operands are read in quads, and the second's result is written singly.
    let model = Model::builder(36).dense(132, Activation::Tanh).dense(131, Activation::Linear);
    let case = irregular(model.build(1).unwrap(), 7, 43);
    let unrolled = DEFAULT.with_profile(Profile::portable());
    for (tile, context) in [
        (MatmulTile::Small, &*DEFAULT),
        (MatmulTile::Medium, &unrolled),
        (MatmulTile::Large, &*DEFAULT),
    ] {
        let forced = options(context, Tuning { matmul: Some(tile), ..Tuning::default() });
        check_gradients(&format!("{tile:?}"), &forced, &case);
    }
}

#[test]
fn softmax_is_right_at_every_team_size() {
    for (width, activation) in
        [(3, Activation::LogSoftmax), (65, Activation::Softmax), (2500, Activation::LogSoftmax)]
    {
        let case = irregular(Model::builder(4).dense(width, activation).build(1).unwrap(), 3, 3);
        check_gradients("softmax", &options(&DEFAULT, Tuning::default()), &case);
    }
}

#[test]
fn tiny_limits_cut_a_call_without_changing_it() {
    let mut profile = DEFAULT.profile().clone();
    (profile.binding_bytes, profile.workgroups_per_axis) = (2048, 7);
    let context = DEFAULT.with_profile(profile);
    let pooled =
        Model::builder(3).lstm(5).gru(6).last().dense(4, Activation::Softmax).build(1).unwrap();
    let tiny =
        options(&context, Tuning { kernel: Some(Kernel::Step), checks: true, ..Tuning::default() });
    for model in [one_way(), two_way(), pooled] {
        check_against_reference("tiny limits", &tiny, &irregular(model, 47, 21));
    }
}

#[test]
fn steps_that_no_row_needs_are_left_out() {
    for (name, options) in each_kernel() {
        let mut case = irregular(two_way(), 3, 12);
        case.resets = None;
        for step in [0, 4, 5, 11] {
            case.mask.as_mut().unwrap().column_mut(step).fill(false);
        }
        check_against_reference(&name, &options, &case);
    }
}

#[test]
fn a_new_length_or_a_nearby_batch_size_compiles_nothing() {
    let context = open(Default::default());
    let model = Model::builder(8).gru(8).build(1).unwrap();
    let runner = Runner::new(&model, options(&context, Tuning::default())).unwrap();
    // One step of a few rows has a product of its own.
    for steps in [1, 3] {
        check_runner("first", &runner, &Case::new(model.clone(), 5, steps, 1));
    }
    let compiled = context.cached_pipelines();
    for (rows, steps) in [(6, 1), (7, 90), (8, 1500), (5, 2)] {
        check_runner("later", &runner, &Case::new(model.clone(), rows, steps, 2));
    }
    assert_eq!(context.cached_pipelines(), compiled);
}

#[test]
fn a_sweep_checks_each_candidate_and_its_result_can_be_saved() {
    let case = Case::new(Model::builder(2).rnn(9).build(1).unwrap(), 5, 4, 1);
    let job = Job { batch: 5, steps: 4, precision: Precision::F32, training: false, candidates: 2 };
    let mut trials = Vec::new();
    let tuning = sweep(&FULL, &case.model, job, |trial| trials.push(trial.clone())).unwrap();
    let tried = |kernel| {
        trials
            .iter()
            .filter(|trial| matches!(trial.change, Change::Tile(_, tile) if tile.kernel == kernel))
            .count()
    };
    assert_eq!((trials.len(), Kernel::ALL.map(tried)), (1 + 7 + 3, [1, 2, 2, 0, 2]));
    assert!(trials.iter().all(|trial| trial.error < 1e-5 && trial.seconds.is_some()), "{trials:?}");
    let loaded = Tuning::from_json(&tuning.to_json()).unwrap();
    assert_eq!((loaded.tiles.len(), &loaded), (1, &tuning));
    check_against_reference("tuned", &options(&FULL, loaded), &case);
}

/// With unequal lengths the products skip masked positions, and tiles take the rows longest first.
#[test]
fn rows_of_unequal_lengths_come_back_in_their_own_order() {
    let model = Model::builder(9).lstm(10).bidirectional(Merge::Concat).build(1).unwrap();
    let mut case = Case::new(model, 21, 30, 1).with_random_resets(2);
    let length = |row: usize| row * 13 % 31;
    case.mask = Some(ndarray::Array2::from_shape_fn((21, 30), |(row, step)| {
        step < length(row) && (row + step) % 11 != 0
    }));
    let case = case.with_padding(f32::NAN);
    for (kernel, rows, row_lanes, matmul) in [
        (Kernel::Sequence, 2, 1, MatmulTile::Small),
        (Kernel::Sequence, 8, 1, MatmulTile::Medium),
        (Kernel::Step, 4, 2, MatmulTile::Large),
    ] {
        let unit_lanes = if kernel == Kernel::Step { 4 } else { 1 };
        let tile = Tile { kernel, rows, units: 1, slices: 4, unit_lanes, row_lanes };
        let tuning = Tuning { tile: Some(tile), matmul: Some(matmul), ..Tuning::default() };
        let planner =
            Planner::new(&case.model, FULL.profile().clone(), Precision::F32, tuning.clone());
        let sources = planner.unwrap().plan(21, 30, true).unwrap().sources().unwrap();
        for name in ["row_in(", "pack_run("] {
            assert!(sources.iter().any(|(_, source)| source.contains(name)), "{tile}: {name}");
        }
        check_against_reference(&tile.to_string(), &options(&FULL, tuning.clone()), &case);
        check_gradients(&tile.to_string(), &options(&FULL, tuning), &case);
    }
}
