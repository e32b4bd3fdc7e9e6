//! The check of a backend's gradients against the reference's.

use ndarray::{Array3, ArrayD, Axis, aview1, s};
use wgpu_rnn::train::{Backprop, Gradients};
use wgpu_rnn::{Backend, Model, Options, State};

use crate::case::{Case, assert_states_close};
use crate::support::{TOLERANCE, assert_close, random};

/// What a gradient must meet, as the norm of its error over its own norm.
pub const GRADIENT_TOLERANCE: f64 = 1e-4;

/// Seeded gradients of the output, with NaN at masked steps, and of the final state.
pub fn upstream(case: &Case) -> (ArrayD<f32>, State) {
    let ((rows, steps), outputs) = (case.size(), case.model.outputs());
    let state = State::random(&case.model, rows, 1.0, 11).unwrap();
    if case.model.selector().is_some() {
        return (random((rows, outputs), 12).into_dyn(), state);
    }
    let mut output: Array3<f32> = random((rows, steps, outputs), 12);
    for (row, step) in ndarray::indices(case.size()) {
        if !case.is_valid(row, step) {
            output.slice_mut(s![row, step, ..]).fill(f32::NAN);
        }
    }
    if case.model.has_reversed_output() {
        output.invert_axis(Axis(1));
    }
    (output.into_dyn(), state)
}

/// The gradients that follow from [`upstream`].
pub fn gradients(backprop: &mut Backprop, case: &Case) -> Gradients {
    let (output, state) = upstream(case);
    backprop.forward(case.input()).unwrap().1.backward(output.view(), Some(&state)).unwrap()
}

/// Fails unless the taped forward pass and every gradient match the reference's.
#[track_caller]
pub fn check_gradients(name: &str, options: &Options, case: &Case) {
    check_backprop(name, &mut Backprop::new(&case.model, options.clone()).unwrap(), case);
}

/// [`check_gradients`] with the case's model already prepared.
#[track_caller]
pub fn check_backprop(name: &str, backprop: &mut Backprop, case: &Case) {
    let (expected, expected_state) = case.expected();
    let (output, mut tape) = backprop.forward(case.input()).unwrap();
    assert_close(&format!("{name}: taped output"), &output, &expected, TOLERANCE);
    assert_states_close(name, &tape.final_state().unwrap(), &expected_state);

    let (output, state) = upstream(case);
    let actual = tape.backward(output.view(), Some(&state)).unwrap();
    let expected = gradients(&mut Backprop::new(&case.model, Backend::Reference).unwrap(), case);
    assert_gradients_near(name, &case.model, [&actual, &expected], &output);
}

/// Compares each array of two sets of gradients, which followed from those in `upstream`.
#[track_caller]
pub fn assert_gradients_near<'a>(
    name: &str,
    model: &Model,
    [actual, expected]: [&Gradients; 2],
    upstream: impl IntoIterator<Item = &'a f32>,
) {
    // An array whose gradient all but cancels is held to the rounding of the terms that it sums.
    let floor = 1e-3 * norm(upstream.into_iter().filter(|it| !it.is_nan()).map(|&x| x.into()));
    for parameter in model.parameters() {
        let (layer, cell, role, range) =
            (parameter.layer, parameter.cell, parameter.role, parameter.range);
        let what = format!("{name}: gradient of {role:?} in layer {layer}, cell {cell}");
        assert_near(&what, &actual.parameters[range.clone()], &expected.parameters[range], floor);
    }
    assert_eq!(actual.input.is_some(), expected.input.is_some(), "{name}");
    let arrays = |all: &Gradients| -> Vec<_> {
        let first = all.state.arrays().chain(&all.input).map(|array| array.clone().into_dyn());
        first.chain(all.other_inputs.arrays().cloned()).collect()
    };
    assert_eq!(arrays(actual).len(), arrays(expected).len(), "{name}");
    for (index, (actual, expected)) in arrays(actual).iter().zip(&arrays(expected)).enumerate() {
        assert_eq!(actual.shape(), expected.shape(), "{name}");
        let what = format!("{name}: gradient of array {index} of the initial state and the inputs");
        assert_near(&what, actual, expected, floor);
    }
}

/// Lowers the memory budget until the case is cut into at least this many segments, or into
/// single steps, and gives that budget. The reference is never cut.
pub fn cut_into(backprop: &mut Backprop, case: &Case, segments: usize) -> u64 {
    let ((rows, steps), budget) = (case.size(), lower_budget(backprop, case.size(), segments));
    let is_cut = backprop.segments(rows, steps).unwrap() >= segments.min(steps);
    assert!(is_cut || backprop.backend() == Backend::Reference);
    budget
}

/// Sets the largest budget that gives this many segments, or else the smallest that works.
pub fn lower_budget(
    backprop: &mut Backprop,
    (rows, steps): (usize, usize),
    segments: usize,
) -> u64 {
    let mut count = |budget| {
        backprop.set_memory_budget(budget);
        backprop.segments(rows, steps).ok()
    };
    let (mut enough, mut too_few) = (0, 1 << 32);
    while enough + 1 < too_few {
        let budget = u64::midpoint(enough, too_few);
        let is_enough = count(budget).is_none_or(|count| count >= segments.min(steps));
        *(if is_enough { &mut enough } else { &mut too_few }) = budget;
    }
    [enough, too_few].into_iter().find(|&budget| count(budget).is_some()).unwrap()
}

/// The sum whose gradient [`gradients`] finds, from the forward pass alone.
fn objective(case: &Case) -> f64 {
    let ((y, state), (dy, dstate)) = (case.expected(), upstream(case));
    let values = y.iter().chain(state.arrays().flatten());
    let weights = dy.iter().chain(dstate.arrays().flatten());
    let terms = values.zip(weights).filter(|(_, weight)| !weight.is_nan());
    terms.map(|(&value, &weight)| f64::from(value) * f64::from(weight)).sum()
}

/// Holds each of the reference's gradients against its own forward pass.
pub fn check_finite_differences(case: &Case) {
    let state = State::random(&case.model, case.size().0, 0.5, 3).ok();
    let case = &Case { state, ..case.clone() };
    let found = gradients(&mut Backprop::new(&case.model, Backend::Reference).unwrap(), case);
    for parameter in case.model.parameters() {
        let what = format!("{:?} of layer {}", parameter.role, parameter.layer);
        check_derivative(
            &what,
            (case, objective),
            &found.parameters[parameter.range.clone()],
            |case, by| {
                let mut flat = case.model.flat_parameters();
                add(&mut flat[parameter.range.clone()], by);
                case.model.set_flat_parameters(&flat).unwrap();
            },
        );
    }
    let state: Vec<f32> = found.state.arrays().flatten().copied().collect();
    check_derivative("state", (case, objective), &state, |case, by| {
        add(case.state.as_mut().unwrap().arrays_mut().flatten(), by);
    });
    if let Some(input) = found.input {
        check_derivative("input", (case, objective), &input.flatten().to_vec(), |case, by| {
            add(&mut case.features, by);
        });
    }
}

/// Compares a gradient with an objective's derivative along a random direction. `shift` adds to the
/// values that it is the gradient of. A ReLU's corner may lie close by on one side, and short steps
/// drown in rounding, so it is enough that one side or length agrees.
pub fn check_derivative<C: Clone>(
    what: &str,
    (case, objective): (&C, fn(&C) -> f64),
    gradient: &[f32],
    shift: impl Fn(&mut C, &[f32]),
) {
    let direction = random(gradient.len(), 5);
    let claimed = f64::from(direction.dot(&aview1(gradient)));
    let at = |distance: f32| {
        let mut moved = case.clone();
        shift(&mut moved, &(&direction * distance).to_vec());
        objective(&moved)
    };
    let differences = [4e-3, -4e-3, 5e-4, -5e-4]
        .map(|step| (4.0 * at(step) - at(2.0 * step) - 3.0 * at(0.0)) / f64::from(2.0 * step));
    let agrees = |found: &f64| (found - claimed).abs() < 1e-3 * claimed.abs().max(1.0);
    assert!(
        differences.iter().any(agrees),
        "{what}: {claimed}, but differences give {differences:?}"
    );
}

pub fn add<'a>(values: impl IntoIterator<Item = &'a mut f32>, changes: &[f32]) {
    values.into_iter().zip(changes).for_each(|(value, change)| *value += change);
}

/// Fails on NaN, and unless the error's norm is within [`GRADIENT_TOLERANCE`] of the expected
/// norm, or of `floor` if that is larger.
#[track_caller]
pub fn assert_near<'a>(
    what: &str,
    actual: impl IntoIterator<Item = &'a f32>,
    expected: impl IntoIterator<Item = &'a f32>,
    floor: f64,
) {
    let actual: Vec<f64> = actual.into_iter().map(|&value| value.into()).collect();
    let expected: Vec<f64> = expected.into_iter().map(|&value| value.into()).collect();
    assert_eq!(actual.len(), expected.len(), "{what}");
    let error = norm(actual.iter().zip(&expected).map(|(actual, expected)| actual - expected));
    let size = norm(expected.into_iter());
    let limit = GRADIENT_TOLERANCE * size.max(floor);
    assert!(size.is_finite() && error <= limit, "{what}: off by {error:e} in a norm of {size:e}");
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}
