//! Seeded random graphs: the reference against calculus, and every backend against the reference.

use std::collections::BTreeSet;

use ndarray::{Axis, aview1, concatenate};
use wgpu_rnn::train::{Backprop, Settings, Trainer};
use wgpu_rnn::{Backend, Loss, Model, Optimizer, Options, Runner, State};

use super::case::{GraphCase, assert_outputs_close};
use super::draw::{Need, for_each_graph};
use crate::case::assert_states_close;
use crate::gpu::devices;
use crate::gpu::recording::stepping;
use crate::gradient_check::{add, check_derivative, lower_budget};
use crate::support::{TOLERANCE, assert_close, fast_backends};

#[test]
fn the_draw_has_every_kind_of_layer() {
    let mut kinds = BTreeSet::new();
    for_each_graph(0..300, Need::Nothing, |case| {
        kinds.extend(case.model.layers().iter().map(|it| it.kind()))
    });
    let expected = "activation add concat constant conv dense divide embedding features final \
        final_cell flatten gru last layer_norm lstm max max_pool maximum mean mean_pool minimum \
        multiply prelu repeat rescale reverse rms_norm rnn softmax_over_time step steps subtract sum \
        sum_features unflatten where pad unmask hold mask";
    assert_eq!(kinds, expected.split(' ').collect());
}

/// The sum whose gradient [`GraphCase::gradients`] finds, from the forward pass alone.
fn objective(case: &GraphCase) -> f64 {
    let ((outputs, state), state_gradient) = (case.expected().unwrap(), case.state_gradient());
    let values = outputs.arrays().flatten().chain(state.arrays().flatten());
    let weights = case.upstream.iter().flatten().chain(state_gradient.arrays().flatten());
    // Max pooling keeps the lowest number for steps that it has not seen, which would drown the rest.
    let terms =
        values.zip(weights).filter(|(value, weight)| !weight.is_nan() && **value != f32::MIN);
    terms.map(|(&value, &weight)| f64::from(value) * f64::from(weight)).sum()
}

#[test]
fn the_reference_matches_finite_differences() {
    for_each_graph(0..200, Need::Nothing, |case| {
        let state = State::random(&case.model, case.size().0, 0.5, 3).ok();
        let case = &GraphCase { state, ..case.clone() };
        let (_, found) =
            case.gradients(&mut Backprop::new(&case.model, Backend::Reference).unwrap());
        for parameter in case.model.parameters() {
            let (what, range) =
                (format!("{:?} of layer {}", parameter.role, parameter.layer), parameter.range);
            check_derivative(
                &what,
                (case, objective),
                &found.parameters[range.clone()],
                |case, by| {
                    let mut flat = case.model.flat_parameters();
                    add(&mut flat[range.clone()], by);
                    case.model.set_flat_parameters(&flat).unwrap();
                },
            );
        }
        let state = Vec::from_iter(found.state.arrays().flatten().copied());
        check_derivative("state", (case, objective), &state, |case, by| {
            add(case.state.as_mut().unwrap().arrays_mut().flatten(), by);
        });
        let inputs = found.input.iter().flatten().chain(found.other_inputs.arrays().flatten());
        check_derivative(
            "inputs",
            (case, objective),
            &Vec::from_iter(inputs.copied()),
            |case, by| {
                let feeds = case.feeds.iter_mut().zip(case.model.input_ports());
                add(
                    feeds.filter(|it| it.1.vocabulary.is_none()).flat_map(|it| &mut it.0.features),
                    by,
                );
            },
        );
    });
}

#[test]
fn outputs_and_gradients_match_the_reference_whole_and_in_segments() {
    for (name, options, seeds) in fast_backends(600, 36) {
        let mut cut = 0;
        for_each_graph(seeds, Need::Nothing, |case| {
            case.check_forward(&name, &Runner::new(&case.model, options.clone()).unwrap());
            let mut backprop = Backprop::new(&case.model, options.clone()).unwrap();
            case.check_backward(&name, &mut backprop);
            let (rows, steps) = case.size();
            if case.model.input_ports().iter().filter(|port| port.has_time).count() > 1
                || backprop.segments(rows, steps).is_err()
            {
                return;
            }
            lower_budget(&mut backprop, (rows, steps), 4);
            if backprop.segments(rows, steps).unwrap() > 1 {
                case.check_backward(&format!("{name} in segments"), &mut backprop);
                cut += 1;
            }
        });
        assert!(cut > 0, "{name}");
    }
}

#[test]
fn a_gpu_call_that_is_cut_in_pieces_matches_the_reference() {
    // So slow a device takes only a few rows and steps at a time.
    let mut profile = devices::DEFAULT.profile().clone();
    profile.hertz = 20.0;
    let slow = devices::options(&devices::DEFAULT.with_profile(profile), stepping());
    for (need, seeds) in [(Need::Nothing, 0..12), (Need::Streaming, 0..5)] {
        for_each_graph(seeds, need, |case| {
            case.check_forward("in pieces", &Runner::new(&case.model, slow.clone()).unwrap());
        });
    }
}

#[test]
fn streams_match_the_reference_and_the_whole_run() {
    for (name, options, seeds) in fast_backends(300, 15) {
        for_each_graph(seeds, Need::Streaming, |case| {
            let steps = case.size().1;
            let pieces = [0..1, 1..1, 1..steps.div_ceil(2), steps.div_ceil(2)..steps];
            let (calls, state) = case.stream(options.clone(), &pieces);
            for (call, expected) in
                calls.iter().zip(case.stream(Backend::Reference.into(), &pieces).0)
            {
                assert_outputs_close(&name, call, &expected);
            }
            let (whole, expected_state) = case.expected().unwrap();
            assert_states_close(&name, &state, &expected_state);
            for (output, whole) in whole.0.iter().filter(|(_, array)| array.ndim() == 3) {
                let parts = Vec::from_iter(calls.iter().map(|call| call[output].view()));
                assert_close(&name, &concatenate(Axis(1), &parts).unwrap(), whole, TOLERANCE);
            }
        });
    }
}

#[test]
fn training_steps_with_dropout_match_the_reference() {
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::sgd(0.1, 0.5)).dropout(0.3, 1);
    for (name, options, seeds) in fast_backends(150, 9) {
        for_each_graph(seeds, Need::OneOutput, |case| {
            let train = |options: Options| -> wgpu_rnn::Result<Vec<f32>> {
                // Some graphs have no layer that the rate applies to.
                let new = |settings| Trainer::new(&case.model, settings, options.clone());
                let mut trainer = new(settings).or_else(|_| new(settings.dropout(0.0, 1)))?;
                let mut step =
                    || case.with_input(|input| trainer.step(input, case.upstream[0].view()));
                let losses = [step()?, step()?];
                Ok([&losses[..], &trainer.model()?.flat_parameters()].concat())
            };
            match (train(options.clone()), train(Backend::Reference.into())) {
                (Ok(actual), Ok(expected)) => {
                    assert_close(&name, &aview1(&actual), &aview1(&expected), TOLERANCE)
                }
                (Err(error), Err(_)) => {
                    assert!(error.to_string().contains("no valid step"), "{error}")
                }
                (actual, expected) => panic!("{name}: {actual:?}, expected {expected:?}"),
            }
        });
    }
}

#[test]
fn a_saved_graph_comes_back_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.safetensors");
    for_each_graph(0..200, Need::Nothing, |case| {
        case.model.save(&path).unwrap();
        assert_eq!(Model::load(&path).unwrap(), case.model);
    });
}
