//! A model with an input, and the check of a backend against the reference on it.

use std::fmt;

use ndarray::{Array2, Array3, ArrayD, Axis, s};
use wgpu_rnn::{Activation, Backend, Input, Merge, Model, Options, Runner, State};

use crate::support::{TOLERANCE, assert_close, random};

/// A small model that can stream. Tests share it so that a GPU compiles few pipelines.
pub fn one_way() -> Model {
    Model::builder(3).lstm(5).gru(6).dense(4, Activation::Softmax).build(1).unwrap()
}

/// A small model whose layers run both ways, shared for the same reason.
pub fn two_way() -> Model {
    let lower = Model::builder(3).lstm(5).bidirectional(Merge::Concat);
    lower.gru(6).bidirectional(Merge::Mean).dense(4, Activation::Linear).build(2).unwrap()
}

/// A model and everything that an [`Input`] borrows, batch-first.
#[derive(Clone)]
pub struct Case {
    pub model: Model,
    /// Unused if the model takes tokens.
    pub features: Array3<f32>,
    /// Unused unless the model takes tokens.
    pub tokens: Array2<u32>,
    pub lengths: Option<Vec<usize>>,
    pub mask: Option<Array2<bool>>,
    pub resets: Option<Array2<bool>>,
    pub state: Option<State>,
}

impl Case {
    /// Seeded input and a seeded non-zero state; every step is valid.
    pub fn new(model: Model, rows: usize, steps: usize, seed: u64) -> Self {
        let vocabulary = model.vocabulary().unwrap_or(1) as f32;
        Self {
            features: random((rows, steps, model.inputs()), seed),
            tokens: random((rows, steps), seed).mapv(|x| (x.abs() * 0.999 * vocabulary) as u32),
            lengths: None,
            mask: None,
            resets: None,
            state: Some(State::random(&model, rows, 0.5, seed + 1).unwrap()),
            model,
        }
    }

    pub fn with_lengths(self, lengths: &[usize]) -> Self {
        Self { lengths: Some(lengths.to_vec()), ..self }
    }

    /// Masks about a quarter of the steps.
    pub fn with_random_mask(self, seed: u64) -> Self {
        Self { mask: Some(random(self.size(), seed).mapv(|x| x < 0.5)), ..self }
    }

    /// Resets at about a fifth of the steps.
    pub fn with_random_resets(self, seed: u64) -> Self {
        Self { resets: Some(random(self.size(), seed).mapv(|x| x > 0.6)), ..self }
    }

    /// Puts `value`, and a token past the table, at every step that does not count.
    pub fn with_padding(mut self, value: f32) -> Self {
        for (row, step) in ndarray::indices(self.size()) {
            if !self.is_valid(row, step) {
                self.features.slice_mut(s![row, step, ..]).fill(value);
                self.tokens[[row, step]] = u32::MAX;
            }
        }
        self
    }

    /// One row on its own.
    pub fn row(&self, row: usize) -> Self {
        let mut case = self.clone();
        case.features.collapse_axis(Axis(0), row);
        case.tokens.collapse_axis(Axis(0), row);
        case.lengths = self.lengths.as_ref().map(|lengths| vec![lengths[row]]);
        for flags in case.mask.iter_mut().chain(&mut case.resets) {
            flags.collapse_axis(Axis(0), row);
        }
        for array in case.state.iter_mut().flat_map(State::arrays_mut) {
            array.collapse_axis(Axis(1), row);
        }
        case
    }

    /// The number of rows and of steps.
    pub fn size(&self) -> (usize, usize) {
        self.tokens.dim()
    }

    pub fn is_valid(&self, row: usize, step: usize) -> bool {
        self.lengths.as_ref().is_none_or(|lengths| step < lengths[row])
            && self.mask.as_ref().is_none_or(|mask| mask[[row, step]])
    }

    pub fn input(&self) -> Input<'_> {
        let mut input = match self.model.vocabulary() {
            Some(_) => Input::tokens(self.tokens.view()),
            None => Input::features(self.features.view()),
        };
        input = self.lengths.iter().fold(input, |input, lengths| input.lengths(lengths));
        input = self.mask.iter().fold(input, |input, mask| input.mask(mask.view()));
        input = self.resets.iter().fold(input, |input, resets| input.resets(resets.view()));
        self.state.iter().fold(input, Input::state)
    }

    /// The output and final state of the reference.
    pub fn expected(&self) -> (ArrayD<f32>, State) {
        Runner::new(&self.model, Backend::Reference).unwrap().run_with_state(self.input()).unwrap()
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = |flags: &Option<Array2<bool>>| {
            flags.as_ref().map_or("none".into(), |flags| format!("\n{}", flags.mapv(u8::from)))
        };
        writeln!(formatter, "\n{}rows and steps: {:?}", self.model, self.size())?;
        writeln!(formatter, "given state: {}, lengths: {:?}", self.state.is_some(), self.lengths)?;
        writeln!(formatter, "mask: {}\nresets: {}", flags(&self.mask), flags(&self.resets))
    }
}

/// Fails unless the backend's output, written over NaN, and its final state match the reference.
#[track_caller]
pub fn check_against_reference(name: &str, options: &Options, case: &Case) {
    let runner = Runner::new(&case.model, options.clone()).unwrap();
    check_runner(name, &runner, case);
}

/// [`check_against_reference`] on a runner of the case's model that is already prepared.
#[track_caller]
pub fn check_runner(name: &str, runner: &Runner, case: &Case) {
    let (expected, expected_state) = case.expected();
    let mut output = ArrayD::from_elem(expected.shape(), f32::NAN);
    runner.run_into(case.input(), output.view_mut()).unwrap();
    assert_close(&format!("{name}: output"), &output, &expected, TOLERANCE);
    let (again, state) = runner.run_with_state(case.input()).unwrap();
    assert_close(&format!("{name}: output of a second run"), &again, &expected, TOLERANCE);
    assert_states_close(name, &state, &expected_state);
}

/// Streams a case of features with no lengths in chunks of each size, against one call of the
/// reference.
#[track_caller]
pub fn check_stream(name: &str, runner: &Runner, case: &Case, chunks: &[usize]) {
    let ((rows, steps), (expected, expected_state)) = (case.size(), case.expected());
    let mut stream = runner.stream(rows).unwrap();
    for &chunk in chunks {
        match &case.state {
            Some(state) => stream.set_state(state).unwrap(),
            None => stream.reset().unwrap(),
        }
        let mut y = Array3::from_elem((rows, steps, case.model.outputs()), f32::NAN);
        for start in (0..steps).step_by(chunk) {
            let now = start..steps.min(start + chunk);
            let (flags, values) = (s![.., now.clone()], s![.., now, ..]);
            let mut input = Input::features(case.features.slice(values));
            input = case.mask.iter().fold(input, |input, it| input.mask(it.slice(flags)));
            input = case.resets.iter().fold(input, |input, it| input.resets(it.slice(flags)));
            stream.run_into(input, y.slice_mut(values)).unwrap();
        }
        let what = format!("{name} in chunks of {chunk}");
        assert_close(&what, &y, &expected, TOLERANCE);
        assert_states_close(&what, &stream.state().unwrap(), &expected_state);
    }
}

#[track_caller]
pub fn assert_states_close(name: &str, actual: &State, expected: &State) {
    assert_eq!(actual.arrays().count(), expected.arrays().count(), "{name}: arrays of the state");
    for (index, (actual, expected)) in actual.arrays().zip(expected.arrays()).enumerate() {
        assert_close(&format!("{name}: state array {index}"), actual, expected, TOLERANCE);
    }
}
