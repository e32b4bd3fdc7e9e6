//! The checked form of an input that backends take, and the caller's arrays in that form.

use std::ops::Range;

use arrayvec::ArrayVec;
use ndarray::{ArrayBase, ArrayView2, Axis, Dimension, Ix3, IxDyn, RawData, Slice};

use super::time::TimelineId;
use super::{Input, InputValues, Model, NamedArrays, Port, State, StepFlags, Value, limits};
use crate::{Error, Result};

/// One item for each of a model's inputs or outputs, with no allocation.
pub(crate) type Ports<T> = ArrayVec<T, { limits::PORTS }>;

/// Some rows and steps of an [`Input`] that fits its model, batch-first. Tokens at valid steps lie
/// within their tables.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch<'a> {
    pub model: &'a Model,
    input: &'a Input<'a>,
    flags: &'a StepFlags,
    /// The first row, and how many.
    rows: (usize, usize),
    /// The same for the steps, if they are cut. The model then has one time axis.
    window: Option<(usize, usize)>,
}

impl<'a> Batch<'a> {
    /// `flags` is what the check of this input left.
    #[inline]
    pub fn new(model: &'a Model, input: &'a Input<'a>, flags: &'a StepFlags) -> Self {
        Self { model, input, flags, rows: (0, flags.rows), window: None }
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows.1
    }

    /// Where its rows and its steps start in the whole input.
    #[inline]
    pub fn origin(&self) -> (usize, usize) {
        (self.rows.0, self.window.map_or(0, |(first, _)| first))
    }

    /// The state that the input says to start from.
    pub fn given_state(&self) -> Option<&'a State> {
        self.input.given_state()
    }

    /// The steps of each timeline in the whole input.
    #[inline]
    pub fn all_steps(&self) -> &'a [usize] {
        &self.flags.steps
    }

    #[inline]
    pub fn steps(&self, timeline: TimelineId) -> usize {
        self.window_on(timeline).map_or(self.flags.steps[timeline], |(_, count)| count)
    }

    /// The number of rows, and of steps on the main timeline.
    #[inline]
    pub fn size(&self) -> (usize, usize) {
        (self.rows(), self.steps(self.model.main_timeline()))
    }

    /// The [`step`](super::step) flags, `[rows, steps]`; `None` when every step is valid and none
    /// resets.
    #[inline]
    pub fn flags(&self, timeline: TimelineId) -> Option<ArrayView2<'a, u8>> {
        Some(self.cut(timeline, self.flags.of(timeline)?))
    }

    /// The array of one input. With no time axis, it has one step.
    #[inline]
    pub fn values(&self, input: usize) -> InputValues<'a> {
        let port = &self.model.input_ports()[input];
        match self.input.values_of(port) {
            InputValues::Features(view) => {
                InputValues::Features(self.cut(self.model.timeline_of(port), view))
            }
            InputValues::Tokens(view) => {
                InputValues::Tokens(self.cut(self.model.timeline_of(port), view))
            }
        }
    }

    #[inline]
    pub fn with_rows(self, rows: Range<usize>) -> Self {
        Self { rows: (self.rows.0 + rows.start, rows.len()), ..self }
    }

    /// For a model that differs from its own in its weights or a final activation alone.
    pub fn with_weights(self, model: &'a Model) -> Self {
        Self { model, ..self }
    }

    /// Some steps of the whole input.
    #[inline]
    pub fn during(self, steps: Range<usize>) -> Self {
        let is_all = steps.len() == self.flags.steps[self.model.main_timeline()];
        Self { window: (!is_all).then_some((steps.start, steps.len())), ..self }
    }

    /// Its part of an array `[rows, steps, ..]` that covers the whole input.
    #[inline]
    pub fn cut<S: RawData, D: Dimension>(
        &self,
        timeline: TimelineId,
        mut array: ArrayBase<S, D>,
    ) -> ArrayBase<S, D> {
        if self.rows.1 < self.flags.rows {
            array.slice_axis_inplace(Axis(0), Slice::from(self.rows.0..self.rows.0 + self.rows.1));
        }
        self.cut_steps(timeline, array)
    }

    /// The same for an array that has its rows alone.
    #[inline]
    pub fn cut_steps<S: RawData, D: Dimension>(
        &self,
        timeline: TimelineId,
        mut array: ArrayBase<S, D>,
    ) -> ArrayBase<S, D> {
        if let Some((first, count)) = self.window_on(timeline) {
            array.slice_axis_inplace(Axis(1), Slice::from(first..first + count));
        }
        array
    }

    #[inline]
    fn window_on(&self, timeline: TimelineId) -> Option<(usize, usize)> {
        self.window.filter(|_| self.model.timelines()[timeline].has_steps())
    }

    /// Outputs are time-first if the first sequence is.
    #[inline]
    pub(super) fn is_time_first(&self, port: &Port) -> bool {
        let inputs = self.model.input_ports();
        let input = inputs.iter().find(|input| std::ptr::eq(*input, port));
        let input = input.or_else(|| inputs.iter().find(|input| input.has_time));
        let part = input.and_then(|input| self.input.part(input));
        self.input.time_first || part.is_some_and(|part| part.time_first)
    }

    /// The shape of the caller's array for an input or an output.
    #[inline]
    pub fn shape(&self, port: &Port) -> ArrayVec<usize, 3> {
        let (rows, steps) = (self.flags.rows, self.flags.steps[self.model.timeline_of(port)]);
        match port.has_time {
            true if self.is_time_first(port) => [steps, rows, port.features].into(),
            true => [rows, steps, port.features].into(),
            false => [rows, port.features].into_iter().collect(),
        }
    }

    /// Zeros in the shapes of the caller's arrays for these ports.
    pub fn zeros<'b>(&self, ports: impl IntoIterator<Item = &'b Port>) -> Result<NamedArrays> {
        let zeros = |port: &Port| {
            let what =
                if matches!(port.value, Value::Input(_)) { "an array" } else { "the output" };
            Ok((port.name.clone(), limits::zeros(what, &*self.shape(port))?))
        };
        ports.into_iter().map(zeros).collect::<Result<_>>().map(NamedArrays)
    }

    /// Adds the caller's arrays for the outputs to `arranged`, as backends take them.
    #[inline]
    pub fn arrange_outputs<S: RawData>(
        &self,
        what: &str,
        arrays: impl ExactSizeIterator<Item = ArrayBase<S, IxDyn>>,
        arranged: &mut Ports<ArrayBase<S, Ix3>>,
    ) -> Result<()> {
        let ports = self.model.output_ports();
        self.model.check_output_count(arrays.len())?;
        for (port, array) in ports.iter().zip(arrays) {
            match ports.len() {
                1 => Error::check_shape(what, &self.shape(port), array.shape())?,
                _ => {
                    let what = format_args!("{what} `{}`", port.name);
                    Error::check_shape(what, &self.shape(port), array.shape())?;
                }
            }
            arranged.push(self.orient(port, self.model.has_reversed_output(), array));
        }
        Ok(())
    }

    /// An array in a port's shape, with or without its features, as `[batch, time, ..]` in the
    /// order of the input's steps.
    #[inline]
    pub fn orient<S: RawData, D: Dimension>(
        &self,
        port: &Port,
        reversed: bool,
        mut array: ArrayBase<S, IxDyn>,
    ) -> ArrayBase<S, D> {
        if !port.has_time {
            array.insert_axis_inplace(Axis(1));
        } else if self.is_time_first(port) {
            array.swap_axes(0, 1);
        }
        if reversed {
            array.invert_axis(Axis(1));
        }
        array.into_dimensionality().expect("the shape was checked")
    }
}

impl Model {
    /// Fails unless the model has this many outputs.
    #[inline]
    pub(crate) fn check_output_count(&self, count: usize) -> Result<()> {
        if count == self.output_ports().len() {
            return Ok(());
        }
        let names = Vec::from_iter(self.output_ports().iter().map(|port| &port.name));
        Err(Error::Invalid(format!(
            "the model has the outputs {names:?}, and this call is for {count}; use a method with \
             `all` in its name, or choose with `Model::with_outputs`"
        )))
    }
}
