//! The check of a backend's gradients against the reference's.

use ndarray::{Array3, ArrayD, Axis, s};
use wgpu_rnn::train::{Backprop, Gradients};
use wgpu_rnn::{Backend, Options, State};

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
    // An array whose gradient all but cancels is held to the rounding of the terms that it sums.
    let floor = 1e-3 * norm(output.iter().filter(|value| !value.is_nan()).map(|&x| x.into()));
    for parameter in case.model.parameters() {
        let (layer, cell, role, range) =
            (parameter.layer, parameter.cell, parameter.role, parameter.range);
        let what = format!("{name}: gradient of {role:?} in layer {layer}, cell {cell}");
        assert_near(&what, &actual.parameters[range.clone()], &expected.parameters[range], floor);
    }
    assert_eq!(actual.input.is_some(), expected.input.is_some(), "{name}");
    let arrays =
        |all: &Gradients| -> Vec<_> { all.state.arrays().chain(&all.input).cloned().collect() };
    for (index, (actual, expected)) in arrays(&actual).iter().zip(&arrays(&expected)).enumerate() {
        assert_eq!(actual.shape(), expected.shape(), "{name}");
        let what = format!("{name}: gradient of array {index} of the first state and the input");
        assert_near(&what, actual, expected, floor);
    }
}

/// Lowers the memory budget until the case is cut into at least this many segments, or into
/// single steps, and gives that budget.
pub fn cut_into(backprop: &mut Backprop, case: &Case, segments: usize) -> u64 {
    let (rows, steps) = case.size();
    let (mut enough, mut too_few) = (0, 1 << 32);
    while enough + 1 < too_few {
        let budget = u64::midpoint(enough, too_few);
        backprop.set_memory_budget(budget);
        let count = backprop.segments(rows, steps).unwrap_or(usize::MAX);
        *(if count >= segments.min(steps) { &mut enough } else { &mut too_few }) = budget;
    }
    backprop.set_memory_budget(enough);
    assert!(backprop.segments(rows, steps).unwrap() >= segments.min(steps));
    enough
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
