//! The backward pass: the reference against calculus and autograd, and every backend against it.

use ndarray::{Array3, ArrayD, Axis, IxDyn, arr0, aview1};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{Activation, Backend, Direction, Error, Input, Merge, Model, Selector, State};

use crate::case::{Case, assert_states_close, one_way, two_way};
use crate::fixture::load;
use crate::gradient_check::{
    assert_near, check_backprop, check_finite_differences, check_gradients, cut_into, gradients,
};
use crate::strategy::{Space, for_each_case};
use crate::support::{TOLERANCE, assert_close, backends, random};

#[test]
fn the_reference_matches_finite_differences() {
    let space = Space { width: 4, rows: 2, steps: 4, ..Space::SMALL };
    for_each_case(space, 300, 0, check_finite_differences);
}

#[test]
fn the_reference_matches_autograd() {
    for fixture in ["pytorch", "keras"].into_iter().flat_map(load) {
        let (name, case, expected) =
            (&fixture.name, fixture.case(), fixture.replaced_by("gradient"));
        let mut backprop = Backprop::new(&case.model, Backend::Reference).unwrap();
        let (_, tape) = backprop.forward(case.input()).unwrap();
        let (dy, dstate) = (expected.tensor::<IxDyn>("y"), expected.state("final", &case.model));
        let found = tape.backward(dy.unwrap(), dstate.as_ref()).unwrap();

        let parameters = expected.model().flat_parameters();
        assert_close(name, &aview1(&found.parameters), &aview1(&parameters), TOLERANCE);
        assert_eq!(found.input.is_some(), case.model.vocabulary().is_none(), "{name}");
        if let Some(input) = &found.input {
            assert_close(name, input, &expected.tensor::<IxDyn>("x").unwrap(), TOLERANCE);
        }
        if let Some(state) = expected.state("first", &case.model) {
            assert_states_close(name, &found.state, &state);
        }
    }
}

#[test]
fn every_backend_matches_the_reference_whole_and_in_segments() {
    for (seed, (name, options)) in (0..).zip(backends()) {
        let count = if name.starts_with("gpu") { 3 } else { 100 };
        for_each_case(Space { layers: 3, ..Space::SMALL }, count, seed, |case| {
            let mut backprop = Backprop::new(&case.model, options.clone()).unwrap();
            check_backprop(&name, &mut backprop, case);
            cut_into(&mut backprop, case, 4);
            check_backprop(&format!("{name} in segments"), &mut backprop, case);
        });
    }
}

#[test]
fn segments_settle_through_layers_of_every_direction_and_both_selectors() {
    let mixed = Model::builder(3).lstm(5).direction(Direction::Reverse).gru(6);
    let mixed = mixed.gru(6).bidirectional(Merge::Product);
    let models = [
        one_way(),
        two_way().with_reversed_output().unwrap(),
        mixed.clone().last().dense(4, Activation::Linear).build(0).unwrap(),
        mixed.final_state().build(0).unwrap(),
        Model::new([Selector::Last.into(), one_way().layers()[2].clone()]).unwrap(),
    ];
    for (name, options) in backends() {
        for model in &models {
            let plain = Case::new(model.clone(), 4, 11, 0);
            let ragged = plain.clone().with_lengths(&[11, 0, 4, 7]).with_random_resets(1);
            let mut backprop = Backprop::new(model, options.clone()).unwrap();
            assert_eq!(backprop.segments(4, 11).unwrap(), 1);
            for (case, segments) in [(plain, 3), (ragged.with_padding(f32::NAN), 11)] {
                cut_into(&mut backprop, &case, segments);
                check_backprop(&format!("{name}\n{model}"), &mut backprop, &case);
            }
        }
    }
}

#[test]
fn padding_changes_no_gradient() {
    let case = Case::new(two_way(), 3, 6, 0).with_lengths(&[2, 6, 4]).with_random_mask(1);
    for (name, options) in backends() {
        check_gradients(&name, &options, &case);
        let mut backprop = Backprop::new(&case.model, options).unwrap();
        let expected = gradients(&mut backprop, &case.clone().with_padding(0.0));
        for value in [1e30, f32::INFINITY, f32::NAN] {
            let padded = case.clone().with_padding(value);
            assert_eq!(gradients(&mut backprop, &padded), expected, "{name}");
        }
    }
}

#[test]
fn time_first_and_the_short_call_give_the_same_gradients() {
    let case = Case { state: None, ..Case::new(one_way(), 2, 5, 0) };
    let dy: Array3<f32> = random((2, 5, 4), 1);
    for (name, options) in backends() {
        let mut backprop = Backprop::new(&case.model, options).unwrap();
        let expected = backprop.forward(case.input()).unwrap().1.backward(dy.view(), None).unwrap();
        let short = backprop.parameter_gradients(case.input(), dy.view()).unwrap();
        assert_near(&name, &short, &expected.parameters, 0.0);

        let input = Input::features(case.features.view().permuted_axes([1, 0, 2])).time_first();
        let (_, tape) = backprop.forward(input).unwrap();
        let found = tape.backward(dy.view().permuted_axes([1, 0, 2]), None).unwrap();
        assert_near(&name, &found.parameters, &expected.parameters, 0.0);
        let transposed = expected.input.unwrap().permuted_axes([1, 0, 2]);
        assert_close(&name, &found.input.unwrap(), &transposed, TOLERANCE);
    }
}

#[test]
fn new_parameters_replace_the_models() {
    let mut case = Case::new(one_way(), 2, 3, 0);
    let parameters = random(case.model.parameter_count(), 1).to_vec();
    case.model.set_flat_parameters(&parameters).unwrap();
    for (name, options) in backends() {
        let mut backprop = Backprop::new(&one_way(), options).unwrap();
        backprop.set_parameters(&parameters).unwrap();
        check_backprop(&name, &mut backprop, &case);
    }
}

#[test]
fn what_cannot_be_differentiated_is_refused() {
    let case = Case::new(one_way(), 2, 3, 0);
    for (name, options) in backends() {
        let mut backprop = Backprop::new(&case.model, options).unwrap();
        let (y, tape) = backprop.forward(case.input()).unwrap();
        let wrong = tape.backward(y.view(), Some(&State::zeros(&case.model, 3).unwrap()));
        assert!(matches!(wrong, Err(Error::Shape { .. })), "{name}");
        let wrong = backprop.parameter_gradients(case.input(), y.index_axis(Axis(1), 0));
        assert!(matches!(wrong, Err(Error::Shape { .. })), "{name}");
        assert!(matches!(backprop.set_parameters(&[0.0]), Err(Error::Shape { .. })), "{name}");
        let (empty, none) = (Array3::zeros((2, 0, 3)), ArrayD::zeros(vec![2, 0, 4]));
        let wrong = backprop.parameter_gradients(empty.view(), none.view());
        assert!(matches!(wrong, Err(Error::Invalid(_))), "{name}");
        let zero = arr0(0.0);
        let huge = backprop.forward(zero.broadcast((1 << 24, 1 << 24, 3)).unwrap()).map(drop);
        assert!(matches!(huge, Err(Error::TooLarge { .. })), "{name}");
        if backprop.backend() != Backend::Reference {
            backprop.set_memory_budget(16);
            let starved = backprop.forward(case.input()).map(drop);
            assert!(matches!(starved, Err(Error::TooLarge { limit: 16, .. })), "{name}");
        }
    }
}

#[test]
fn suspended_tapes_give_the_same_gradients_in_any_order() {
    let model = Model::builder(3).lstm(5).bidirectional(Merge::Concat).gru(4).build(0).unwrap();
    let xs = [random((2, 6, 3), 1), random((3, 4, 3), 2)];
    let inputs = [Input::features(xs[0].view()).lengths(&[6, 2]), Input::features(xs[1].view())];
    for (name, options) in backends() {
        let mut backprop = Backprop::new(&model, options).unwrap();
        let expected = inputs.map(|input| {
            let (y, tape) = backprop.forward(input).unwrap();
            (tape.backward(y.view(), None).unwrap(), y)
        });
        let ids = inputs.map(|input| backprop.forward(input).unwrap().1.suspend());
        assert_eq!(ids.map(|id| backprop.holds(id)), [false, true], "{name}");
        for index in [1, 0, 1] {
            let (gradients, y) = &expected[index];
            let tape = backprop.resume(ids[index], inputs[index]).unwrap();
            assert_eq!(&tape.backward(y.view(), None).unwrap(), gradients, "{name}");
        }

        let (gradients, y) = &expected[0];
        let tape = backprop.resume(ids[0], inputs[0]).unwrap().without_input_gradients();
        let found = tape.backward(y.view(), None).unwrap();
        assert_eq!((&found.parameters, found.input), (&gradients.parameters, None), "{name}");

        let id = backprop.forward(inputs[0]).unwrap().1.suspend();
        assert!(matches!(backprop.resume(id, inputs[1]), Err(Error::Shape { .. })), "{name}");
        let id = backprop.forward(inputs[0]).unwrap().1.suspend();
        backprop.set_parameters(&model.flat_parameters()).unwrap();
        assert!(!backprop.holds(id), "{name}");
    }
}
