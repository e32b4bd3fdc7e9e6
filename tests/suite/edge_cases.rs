//! Inputs that other RNN libraries got wrong, on every backend.

use ndarray::{Array1, Array2, Array3, ArrayD, Axis, Ix3, array, concatenate, s};
use wgpu_rnn::{
    Activation, Biases, Cell, Direction, GruReset, Input, Layer, Merge, Model, Options, Recurrent,
    Rule, Runner, State,
};

use crate::case::{
    Case, assert_states_close, check_against_reference, check_runner, one_way, two_way,
};
use crate::support::{TOLERANCE, assert_close, backends, random};

fn run(options: &Options, case: &Case) -> (ArrayD<f32>, State) {
    Runner::new(&case.model, options.clone()).unwrap().run_with_state(case.input()).unwrap()
}

fn on_every_backend(cases: &[Case]) {
    for (name, options) in backends() {
        cases.iter().for_each(|case| check_against_reference(&name, &options, case));
    }
}

#[test]
fn time_first_gives_the_same_values_transposed() {
    let case = Case::new(two_way(), 3, 3, 0).with_random_mask(1).with_random_resets(2);
    let (mut expected, _) = case.expected();
    expected.swap_axes(0, 1);
    let x = case.features.view().permuted_axes([1, 0, 2]).as_standard_layout().into_owned();
    let (mask, resets) = (case.mask.as_ref().unwrap(), case.resets.as_ref().unwrap());
    let input = Input::features(x.view()).time_first().mask(mask.t()).resets(resets.t());
    for (name, options) in backends() {
        let runner = Runner::new(&case.model, options).unwrap();
        let y = runner.run(input.state(case.state.as_ref().unwrap())).unwrap();
        assert_close(&name, &y, &expected, TOLERANCE);
    }
}

#[test]
fn a_stack_with_a_first_state_in_each_layer_equals_chained_runs() {
    let stack = Case::new(one_way(), 2, 4, 0);
    let part = |layers: &[Layer], state: usize, features: &Array3<f32>| Case {
        model: Model::new(layers.to_vec()).unwrap(),
        features: features.clone(),
        state: Some(State { layers: vec![stack.state.as_ref().unwrap().layers[state].clone()] }),
        ..stack.clone()
    };
    let (lower, upper) = stack.model.layers().split_at(1);
    for (name, options) in backends() {
        let (hidden, mut state) = run(&options, &part(lower, 0, &stack.features));
        let (y, rest) = run(&options, &part(upper, 1, &hidden.into_dimensionality().unwrap()));
        state.layers.extend(rest.layers);
        let (whole, whole_state) = run(&options, &stack);
        assert_close(&name, &whole, &y, TOLERANCE);
        assert_states_close(&name, &whole_state, &state);
    }
}

#[test]
fn each_half_of_a_bidirectional_layer_equals_a_one_direction_run() {
    let layer = two_way().recurrent_layers().next().unwrap().clone();
    let x = random((2, 3, 3), 0);
    let backwards = s![.., ..;-1, ..];
    for (name, options) in backends() {
        let run = |layer: Layer, x| {
            let runner = Runner::new(&Model::new([layer]).unwrap(), options.clone()).unwrap();
            runner.run(Input::features(x)).unwrap().into_dimensionality::<Ix3>().unwrap()
        };
        let forward = run(layer.cells()[0].clone().into(), x.view());
        let reverse = run(layer.cells()[1].clone().into(), x.slice(backwards));
        let expected = concatenate![Axis(2), forward, reverse.slice(backwards)];
        assert_close(&name, &run(layer.clone().into(), x.view()), &expected, TOLERANCE);
    }
}

#[test]
fn with_unsorted_lengths_each_row_equals_that_row_alone() {
    let lengths = [2, 5, 1, 3];
    let reverse = Model::builder(3).lstm(5).direction(Direction::Reverse).build(0).unwrap();
    for model in [reverse, two_way()] {
        let case = Case::new(model, 4, 5, 0).with_lengths(&lengths);
        for (name, options) in backends() {
            let (y, state) = run(&options, &case);
            for (row, &length) in lengths.iter().enumerate() {
                let mut alone = Case { lengths: None, ..case.row(row) };
                alone.features.slice_collapse(s![.., ..length, ..]);
                let (expected, expected_state) = alone.expected();
                assert_close(&name, &y.slice(s![row..=row, ..length, ..]), &expected, TOLERANCE);
                let mut state = state.clone();
                state.arrays_mut().for_each(|array| array.collapse_axis(Axis(1), row));
                assert_states_close(&name, &state, &expected_state);
            }
        }
    }
}

#[test]
fn outputs_past_a_rows_length_are_zero_after_dense_layers_too() {
    let case = Case::new(one_way(), 2, 5, 0).with_lengths(&[2, 3]);
    for (name, options) in backends() {
        let mut y = Array3::from_elem((2, 5, case.model.outputs()), f32::NAN);
        Runner::new(&case.model, options).unwrap().run_into(case.input(), y.view_mut()).unwrap();
        for ((row, step, _), &value) in y.indexed_iter() {
            let right = if case.is_valid(row, step) { value > 0.0 } else { value == 0.0 };
            assert!(right, "{name}: {value} at row {row}, step {step}");
        }
    }
}

#[test]
fn no_steps_or_no_rows_leave_the_state_unchanged() {
    let selecting = |builder: wgpu_rnn::Builder| builder.dense(2, Activation::Tanh).build(0);
    let last = selecting(Model::builder(3).lstm(5).last()).unwrap();
    let final_state = selecting(Model::builder(3).lstm(5).final_state()).unwrap();
    for (name, options) in backends() {
        for model in [one_way(), two_way(), last.clone(), final_state.clone()] {
            let runner = Runner::new(&model, options.clone()).unwrap();
            for (rows, steps) in [(2, 0), (0, 3), (0, 0)] {
                let case = Case::new(model.clone(), rows, steps, 0);
                check_runner(&name, &runner, &case);
                assert_eq!(Some(runner.run_with_state(case.input()).unwrap().1), case.state);
            }
            for lengths in [[0, 3], [0, 0]] {
                let case = Case::new(model.clone(), 2, 3, 0).with_lengths(&lengths);
                check_runner(&name, &runner, &case);
                let (y, state) = runner.run_with_state(case.input()).unwrap();
                let is_zero = y.index_axis(Axis(0), 0).iter().all(|&value| value == 0.0);
                assert_eq!(is_zero, model != final_state, "{name}");
                for (after, before) in state.arrays().zip(case.state.as_ref().unwrap().arrays()) {
                    assert_eq!(after.index_axis(Axis(1), 0), before.index_axis(Axis(1), 0));
                }
            }
        }
    }
}

#[test]
fn padding_may_hold_anything() {
    let case = Case::new(two_way(), 3, 6, 0).with_lengths(&[2, 6, 4]).with_random_mask(1);
    for (name, options) in backends() {
        let expected = run(&options, &case.clone().with_padding(0.0));
        for value in [1e30, f32::INFINITY, f32::NAN] {
            assert_eq!(run(&options, &case.clone().with_padding(value)), expected, "{name}");
        }
    }
}

#[test]
fn nan_in_a_valid_row_stays_in_that_row_from_there_on() {
    let single = |activation| Model::builder(3).recurrent(Rule::Elman { activation }, 5).build(0);
    let singles = [Activation::Relu, Activation::HARD_SIGMOID].map(|name| single(name).unwrap());
    for model in singles.into_iter().chain([one_way()]) {
        let mut case = Case::new(model, 3, 4, 0);
        let (expected, _) = case.expected();
        case.features[[1, 2, 0]] = f32::NAN;
        for (name, options) in backends() {
            let (mut y, _) = run(&options, &case);
            let tainted = s![1, 2.., ..];
            assert!(y.slice(tainted).iter().all(|value| value.is_nan()), "{name}: {y}");
            y.slice_mut(tainted).assign(&expected.slice(tainted));
            assert_close(&name, &y, &expected, TOLERANCE);
        }
    }
}

#[test]
fn a_gru_with_no_state_or_no_bias_equals_one_with_zeros() {
    let model = Model::builder(3).gru(5).biases(Biases::None).build(0).unwrap();
    let cell = model.recurrent_layers().next().unwrap().cells()[0].clone();
    let zeros = Case {
        model: Model::new([cell.with_biases(Array1::zeros(15), Array1::zeros(15)).into()]).unwrap(),
        state: Some(State::zeros(&model, 2).unwrap()),
        ..Case::new(model.clone(), 2, 4, 0)
    };
    for (name, options) in backends() {
        let (expected, _) = run(&options, &zeros);
        let runner = Runner::new(&model, options).unwrap();
        for _ in 0..2 {
            assert_close(&name, &runner.run(zeros.features.view()).unwrap(), &expected, 1e-6);
        }
    }
}

/// The backends share one context among their runners, so the last run finds the first's kernels.
#[test]
fn the_two_forms_of_a_gru_differ_and_do_not_disturb_each_other() {
    let cases = [GruReset::After, GruReset::Before, GruReset::After].map(|reset| {
        let rule = Rule::Gru { gate: Activation::Sigmoid, candidate: Activation::Tanh, reset };
        Case::new(Model::builder(3).recurrent(rule, 5).build(0).unwrap(), 2, 4, 0)
    });
    let difference = (cases[0].expected().0 - cases[1].expected().0).abs();
    assert!(difference.iter().any(|&difference| difference > 0.01));
    on_every_backend(&cases);
}

#[test]
fn one_weight_lands_in_the_right_gate_from_each_layout() {
    // For each block of a framework's rows, its place in PyTorch's order.
    let layouts: [(Rule, &[usize], &[usize]); 2] =
        [(Rule::GRU, &[1, 0, 2], &[1, 0, 2]), (Rule::LSTM, &[0, 1, 2, 3], &[0, 3, 1, 2])];
    for (rule, keras_places, onnx_places) in layouts {
        let one_hot = |block: usize| {
            Array2::from_shape_fn((2 * rule.gates(), 2), |at| f32::from(at == (2 * block + 1, 0)))
        };
        let expected = |place: usize| Cell::new(rule, one_hot(place), 2.0 * one_hot(place));
        for block in 0..rule.gates() {
            let (input, recurrent) = (one_hot(block), 2.0 * one_hot(block));
            let keras = Cell::from_keras(rule, input.t(), recurrent.t(), None).unwrap();
            let onnx = Cell::from_onnx(rule, input.view(), recurrent.view(), None, None).unwrap();
            assert_eq!(keras, expected(keras_places[block]));
            assert_eq!(onnx, expected(onnx_places[block]));
        }
    }
}

#[test]
fn huge_sums_saturate() {
    let sums = array![44.0, -44.0, 89.0, -89.0, 1e4, -1e4];
    let x = sums.view().into_shape_with_order((6, 1, 1)).unwrap();
    let above = sums.mapv(|sum| f32::from(sum > 0.0));
    let cell = |rule: Rule| {
        Cell::new(rule, Array2::ones((rule.gates(), 1)), Array2::zeros((rule.gates(), 1))).into()
    };
    let spread = wgpu_rnn::Dense {
        weights: array![[1.0], [-1.0], [0.0]],
        bias: None,
        activation: Activation::Softmax,
    };
    let cases: [(Layer, Array1<f32>); 4] = [
        (cell(Rule::ELMAN), 2.0 * &above - 1.0),
        (cell(Rule::GRU), &above - 1.0),
        (cell(Rule::LSTM), &above * 1f32.tanh()),
        (spread.into(), above.clone()),
    ];
    for (layer, expected) in cases {
        let model = Model::new([layer]).unwrap();
        for (name, options) in backends() {
            let y = Runner::new(&model, options).unwrap().run(x).unwrap();
            assert!(y.iter().all(|value| value.is_finite()), "{name}: {y}");
            assert_close(&name, &y.slice(s![.., 0, 0]), &expected, 1e-6);
        }
    }
}

#[test]
fn seventy_thousand_steps_or_rows_are_right_to_the_last() {
    let model = Model::builder(1).rnn(2).build(0).unwrap();
    for (rows, steps) in [(1, 70_000), (70_000, 2)] {
        let case = Case::new(model.clone(), rows, steps, 0);
        let (expected, expected_state) = case.expected();
        for (name, options) in backends() {
            let (y, state) = run(&options, &case);
            assert_close(&name, &y, &expected, TOLERANCE);
            assert_states_close(&name, &state, &expected_state);
        }
    }
}

#[test]
fn views_of_any_stride_equal_a_contiguous_copy() {
    let mut case = Case::new(one_way(), 4, 5, 0);
    let wide = random((3, 10, 8), 1);
    let x = wide.view().reversed_axes().slice_move(s![..;2, ..;-2, ..;-1]);
    case.features = x.as_standard_layout().into_owned();
    let (expected, expected_state) = case.expected();

    let mut state = case.state.clone().unwrap();
    for array in state.arrays_mut() {
        let mut strided = array.t().as_standard_layout().into_owned().reversed_axes();
        strided.invert_axis(Axis(1));
        strided.assign(array);
        *array = strided;
    }
    for (name, options) in backends() {
        let runner = Runner::new(&case.model, options).unwrap();
        let input = Input::features(x).state(&state);
        let mut wide = Array3::from_elem((8, 5, 4), f32::NAN);
        let mut y = wide.view_mut().reversed_axes().slice_move(s![..;-1, .., ..;2]);
        runner.run_into(input, y.view_mut()).unwrap();
        assert_close(&name, &y, &expected, TOLERANCE);
        assert!(wide.slice(s![1..;2, .., ..]).iter().all(|value| value.is_nan()), "{name}");
        assert_states_close(&name, &runner.run_with_state(input).unwrap().1, &expected_state);
    }
}

#[test]
fn one_feature_and_one_unit_are_sizes_like_any_other() {
    let model = Model::builder(1).lstm(1).gru(1).rnn(1).dense(1, Activation::Tanh).build(0);
    on_every_backend(&[Case::new(model.unwrap(), 3, 4, 0)]);
}

#[test]
fn a_models_padding_masks_steps_and_its_output_can_be_reversed() {
    let masked = Case::new(one_way(), 3, 5, 0).with_random_mask(1).with_padding(-1.0);
    let (expected, _) = masked.expected();
    let model = one_way().with_padding(wgpu_rnn::Padding::Value(-1.0)).unwrap();
    let case = Case { model: model.with_reversed_output().unwrap(), mask: None, ..masked };
    for (name, options) in backends() {
        let (y, _) = run(&options, &case);
        assert_close(&name, &y.slice(s![.., ..;-1, ..]), &expected, TOLERANCE);
    }
}

#[test]
fn unfolding_gives_each_recurrent_layers_hidden_sequence() {
    let cells = two_way().recurrent_layers().next().unwrap().cells().to_vec();
    let summed = Recurrent::bidirectional(cells[0].clone(), cells[1].clone(), Merge::Sum);
    let layers = [summed.into(), one_way().layers()[1].clone(), wgpu_rnn::Selector::Last.into()];
    let case = Case::new(Model::new(layers.clone()).unwrap(), 3, 5, 0)
        .with_lengths(&[2, 5, 4])
        .with_random_resets(1)
        .with_padding(f32::NAN);
    for (name, options) in backends() {
        let unfolded = Runner::new(&case.model, options).unwrap().unfold(case.input()).unwrap();
        assert_eq!(unfolded.len(), 2);
        for (index, hidden) in unfolded.iter().enumerate() {
            let mut lower = case.clone();
            lower.model = Model::new(layers[..=index].to_vec()).unwrap();
            lower.state.as_mut().unwrap().layers.truncate(index + 1);
            assert_close(&name, hidden, &lower.expected().0, TOLERANCE);
        }
    }
}
