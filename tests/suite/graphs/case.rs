//! A graph with an array for each input, and the checks of a backend against the reference on it.

use std::fmt;
use std::ops::Range;

use ndarray::{Array2, Array3, ArrayD, Axis, Slice, s};
use wgpu_rnn::train::{Backprop, Gradients};
use wgpu_rnn::{Backend, Input, Model, NamedArrays, Options, Port, Runner, State};

use crate::case::assert_states_close;
use crate::gradient_check::assert_gradients_near;
use crate::support::{TOLERANCE, assert_close, random};

/// One input's arrays, batch-first. With no time axis they have one step.
#[derive(Clone)]
pub struct InputArrays {
    pub features: Array3<f32>,
    pub tokens: Array2<u32>,
    pub mask: Option<Array2<bool>>,
    pub resets: Option<Array2<bool>>,
}

#[derive(Clone)]
pub struct GraphCase {
    pub model: Model,
    /// One for each input.
    pub feeds: Vec<InputArrays>,
    pub state: Option<State>,
    /// For each output, a seeded gradient that is NaN wherever the output is masked.
    pub upstream: Vec<ArrayD<f32>>,
}

impl InputArrays {
    /// Masked steps hold NaN, and a token past any table.
    pub fn new(shape: (usize, usize, usize), mask: Option<Array2<bool>>, seed: u64) -> Self {
        let mut features = random(shape, seed);
        let mut tokens = features.index_axis(Axis(2), 0).mapv(|x| (x.abs() * 4.999) as u32);
        for ((row, step), _) in mask.iter().flat_map(|it| it.indexed_iter()).filter(|it| !it.1) {
            features.slice_mut(s![row, step, ..]).fill(f32::NAN);
            tokens[[row, step]] = u32::MAX;
        }
        Self { features, tokens, mask, resets: None }
    }

    fn input(&self, port: &Port, steps: Slice) -> Input<'_> {
        let (features, tokens) = (self.features.view(), self.tokens.view());
        let mut input = match (port.has_time, port.vocabulary) {
            (false, None) => return Input::vectors(features.index_axis_move(Axis(1), 0)),
            (false, Some(_)) => return Input::ids(tokens.index_axis_move(Axis(1), 0)),
            (true, None) => Input::features(features.slice_axis_move(Axis(1), steps)),
            (true, Some(_)) => Input::tokens(tokens.slice_axis_move(Axis(1), steps)),
        };
        input = self.mask.iter().fold(input, |input, it| input.mask(it.slice_axis(Axis(1), steps)));
        self.resets.iter().fold(input, |input, it| input.resets(it.slice_axis(Axis(1), steps)))
    }
}

impl GraphCase {
    /// The rows and the steps of the first input.
    pub fn size(&self) -> (usize, usize) {
        self.feeds[0].tokens.dim()
    }

    pub fn with_input<T>(&self, call: impl FnOnce(Input) -> T) -> T {
        let parts = self.parts((..).into());
        call(self.state.iter().fold(Input::named(&parts), Input::state))
    }

    fn parts(&self, steps: Slice) -> Vec<(&str, Input<'_>)> {
        let ports = self.model.input_ports().iter().zip(&self.feeds);
        ports.map(|(port, feed)| (&*port.name, feed.input(port, steps))).collect()
    }

    /// The outputs and the final state of the reference.
    pub fn expected(&self) -> wgpu_rnn::Result<(NamedArrays, State)> {
        let reference = Runner::new(&self.model, Backend::Reference)?;
        self.with_input(|input| reference.run_all_with_state(input))
    }

    pub fn state_gradient(&self) -> State {
        State::random(&self.model, self.size().0, 1.0, 11).unwrap()
    }

    /// The outputs and the final state of a taped pass, and the gradients that follow.
    pub fn gradients(&self, backprop: &mut Backprop) -> ((NamedArrays, State), Gradients) {
        let upstream = Vec::from_iter(self.upstream.iter().map(|gradient| gradient.view()));
        self.with_input(|input| {
            let (outputs, mut tape) = backprop.forward_all(input).unwrap();
            let state = tape.final_state().unwrap();
            ((outputs, state), tape.backward_all(&upstream, Some(&self.state_gradient())).unwrap())
        })
    }

    /// The outputs, written over NaN, and the final state must match the reference's.
    pub fn check_forward(&self, name: &str, runner: &Runner) {
        let expected = self.expected().unwrap();
        let mut outputs = expected.0.clone();
        let mut views = Vec::from_iter(outputs.0.iter_mut().map(|(_, array)| array.view_mut()));
        views.iter_mut().for_each(|view| view.fill(f32::NAN));
        self.with_input(|input| runner.run_all_into(input, &mut views)).unwrap();
        assert_outputs_close(name, &outputs, &expected.0);
        let again = self.with_input(|input| runner.run_all_with_state(input)).unwrap();
        assert_results_close(&format!("{name}, again"), &again, &expected);
    }

    pub fn check_backward(&self, name: &str, backprop: &mut Backprop) {
        let (results, actual) = self.gradients(backprop);
        assert_results_close(&format!("{name}, taped"), &results, &self.expected().unwrap());
        let (_, expected) =
            self.gradients(&mut Backprop::new(&self.model, Backend::Reference).unwrap());
        let state = self.state_gradient();
        let upstream = self.upstream.iter().flatten().chain(state.arrays().flatten());
        assert_gradients_near(name, &self.model, [&actual, &expected], upstream);
    }

    /// Streams these pieces of time, and gives each call's outputs and the final state.
    pub fn stream(&self, options: Options, pieces: &[Range<usize>]) -> (Vec<NamedArrays>, State) {
        let mut stream = Runner::new(&self.model, options).unwrap().stream(self.size().0).unwrap();
        self.state.iter().for_each(|state| stream.set_state(state).unwrap());
        let run = |steps: &Range<usize>| {
            stream.run_all(Input::named(&self.parts(steps.clone().into()))).unwrap()
        };
        (pieces.iter().map(run).collect(), stream.state().unwrap())
    }
}

#[track_caller]
pub fn assert_outputs_close(name: &str, actual: &NamedArrays, expected: &NamedArrays) {
    assert_eq!(actual.0.len(), expected.0.len(), "{name}");
    for (output, expected) in &expected.0 {
        assert_close(&format!("{name}: {output}"), &actual[output], expected, TOLERANCE);
    }
}

#[track_caller]
fn assert_results_close(
    name: &str,
    actual: &(NamedArrays, State),
    expected: &(NamedArrays, State),
) {
    assert_outputs_close(name, &actual.0, &expected.0);
    assert_states_close(name, &actual.1, &expected.1);
}

impl fmt::Display for GraphCase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}given state: {}", self.model, self.state.is_some())?;
        for InputArrays { tokens, mask, resets, .. } in &self.feeds {
            writeln!(formatter, "rows and steps: {:?}", tokens.dim())?;
            for (what, flags) in [("mask", mask), ("resets", resets)] {
                flags
                    .iter()
                    .try_for_each(|it| writeln!(formatter, "{what}:\n{}", it.mapv(u8::from)))?;
            }
        }
        Ok(())
    }
}
