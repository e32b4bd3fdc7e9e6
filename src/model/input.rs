//! What a caller passes to a run, and the checked form that backends take.

use std::ops::Range;

use ndarray::{
    Array2, ArrayBase, ArrayD, ArrayView2, ArrayView3, ArrayViewD, ArrayViewMut2, Axis, Dimension,
    Ix3, IxDyn, RawData, Zip, s,
};

use super::{Model, Padding, State, limits, step};
use crate::{Error, Result};

/// A batch of sequences, and what is known about its rows. Views may have any strides.
///
/// A step counts only if the lengths, the mask and the model's [`Padding`] all allow it. Any other
/// step may hold anything, NaN included: it carries the state over and outputs zero.
///
/// ```
/// use wgpu_rnn::ndarray::array;
/// use wgpu_rnn::{Backend, Input, Model, Runner};
///
/// let model = Model::token_builder(10, 4).gru(8).build(0)?;
/// let tokens = array![[3, 1, 4], [1, 0, 0]];
/// let y = Runner::new(&model, Backend::Reference)?.run(Input::tokens(tokens.view()).lengths(&[3, 1]))?;
/// assert_eq!(y.shape(), [2, 3, 8]);
/// assert_eq!(y[[1, 2, 0]], 0.0);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Input<'a> {
    values: Values<'a>,
    time_first: bool,
    lengths: Option<&'a [usize]>,
    mask: Option<ArrayView2<'a, bool>>,
    resets: Option<ArrayView2<'a, bool>>,
    state: Option<&'a State>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Values<'a> {
    Features(ArrayView3<'a, f32>),
    Tokens(ArrayView2<'a, u32>),
}

/// An [`Input`] that fits its model, batch-first. Tokens at valid steps lie within the table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch<'a> {
    pub values: Values<'a>,
    /// The [`step`] words, `[batch, time]`; `None` when every step is valid and none resets.
    pub words: Option<ArrayView2<'a, u8>>,
}

impl<'a> From<ArrayView3<'a, f32>> for Input<'a> {
    fn from(features: ArrayView3<'a, f32>) -> Self {
        Self::features(features)
    }
}

impl<'a> Input<'a> {
    /// Vectors, `[batch, time, features]`.
    pub fn features(features: ArrayView3<'a, f32>) -> Self {
        Self::new(Values::Features(features))
    }

    /// Rows of the embedding table, `[batch, time]`.
    pub fn tokens(tokens: ArrayView2<'a, u32>) -> Self {
        Self::new(Values::Tokens(tokens))
    }

    fn new(values: Values<'a>) -> Self {
        Self { values, time_first: false, lengths: None, mask: None, resets: None, state: None }
    }

    /// Swaps the batch and time axes of the values, the mask, the resets and the output.
    pub fn time_first(self) -> Self {
        Self { time_first: true, ..self }
    }

    /// The number of leading steps that count in each row, in any order. Zero is allowed.
    pub fn lengths(self, lengths: &'a [usize]) -> Self {
        Self { lengths: Some(lengths), ..self }
    }

    /// `[batch, time]`, true at the steps that count.
    pub fn mask(self, mask: ArrayView2<'a, bool>) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// `[batch, time]`, true where a new episode starts. No state crosses from the step before,
    /// in either direction: the row goes on from the model's [first state](State::first).
    pub fn resets(self, resets: ArrayView2<'a, bool>) -> Self {
        Self { resets: Some(resets), ..self }
    }

    /// The state to start from. In a stream it replaces the state that was carried.
    pub fn state(self, state: &'a State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// The number of rows and of steps.
    pub fn size(&self) -> (usize, usize) {
        let (first, second) = self.values.size();
        if self.time_first { (second, first) } else { (first, second) }
    }

    /// The [`step`] words of this input, always `[batch, time]`, for a
    /// caller that records GPU work itself. `None` means that the batch needs no words.
    pub fn step_words(&self, model: &Model) -> Result<Option<Array2<u32>>> {
        Ok(self.check(model, &mut Vec::new())?.words.map(|words| words.mapv(u32::from)))
    }

    pub(crate) fn given_state(&self) -> Option<&'a State> {
        self.state
    }

    pub(crate) fn is_time_first(&self) -> bool {
        self.time_first
    }

    /// Checks the input against the model. Allocates only to grow `words`.
    pub(crate) fn check<'b>(&self, model: &Model, words: &'b mut Vec<u8>) -> Result<Batch<'b>>
    where
        'a: 'b,
    {
        self.check_shapes(model)?;
        let values = match self.values {
            Values::Features(mut view) => {
                view.swap_axes(0, usize::from(self.time_first));
                Values::Features(view.reborrow())
            }
            Values::Tokens(view) => Values::Tokens(self.batch_first(view).reborrow()),
        };
        let batch = Batch { values, words: self.write_words(model, values, words)? };
        batch.check_tokens(model)?;
        Ok(batch)
    }

    /// Zeros in the shape of the output.
    pub(crate) fn new_output(&self, model: &Model) -> Result<ArrayD<f32>> {
        self.check_shapes(model)?;
        self.with_output_shape(model, |shape| limits::zeros("the output", shape))
    }

    /// The caller's output, or an array of its shape, as backends take it: `[batch, time,
    /// features]` in the order of the input's steps, with a time axis of 1 after a selector.
    pub(crate) fn arrange_output<S: RawData>(
        &self,
        model: &Model,
        what: &str,
        output: ArrayBase<S, IxDyn>,
    ) -> Result<ArrayBase<S, Ix3>> {
        self.with_output_shape(model, |shape| Error::check_shape(what, shape, output.shape()))?;
        Ok(self.orient(model, output))
    }

    /// The same for an array with one value for each of the output's vectors.
    pub(crate) fn arrange_classes<'b>(
        &self,
        model: &Model,
        classes: ArrayViewD<'b, u32>,
    ) -> Result<ArrayView2<'b, u32>> {
        self.with_output_shape(model, |shape| {
            Error::check_shape("target classes", &shape[..shape.len() - 1], classes.shape())
        })?;
        Ok(self.orient(model, classes))
    }

    fn orient<S: RawData, D: Dimension>(
        &self,
        model: &Model,
        mut array: ArrayBase<S, IxDyn>,
    ) -> ArrayBase<S, D> {
        if model.selector().is_some() {
            array.insert_axis_inplace(Axis(1));
        } else if self.time_first {
            array.swap_axes(0, 1);
        }
        if model.has_reversed_output() {
            array.invert_axis(Axis(1));
        }
        array.into_dimensionality().expect("the shape was checked")
    }

    fn with_output_shape<T>(&self, model: &Model, action: impl FnOnce(&[usize]) -> T) -> T {
        let (first, second) = self.values.size();
        match model.selector() {
            Some(_) => action(&[self.size().0, model.outputs()]),
            None => action(&[first, second, model.outputs()]),
        }
    }

    fn check_shapes(&self, model: &Model) -> Result<()> {
        let ((rows, steps), (first, second)) = (self.size(), self.values.size());
        limits::check("the batch size", limits::BATCH, rows)?;
        limits::check("the number of steps", limits::STEPS, steps)?;
        limits::check_values("the input", &[rows, steps, model.inputs()])?;
        match (self.values, model.vocabulary()) {
            (Values::Features(view), None) => {
                Error::check_shape("input", &[first, second, model.inputs()], view.shape())?;
            }
            (Values::Tokens(_), Some(_)) => {}
            (Values::Features(_), Some(_)) => {
                let reason = "the model starts with an embedding, so it takes integer tokens";
                return Err(Error::Invalid(format!("{reason}, not features")));
            }
            (Values::Tokens(_), None) => {
                let reason = "the model has no embedding, so it takes float features";
                return Err(Error::Invalid(format!("{reason}, not tokens")));
            }
        }
        for (what, flags) in [("mask", self.mask), ("resets", self.resets)] {
            flags
                .map_or(Ok(()), |view| Error::check_shape(what, &[first, second], view.shape()))?;
        }
        if let Some(lengths) = self.lengths {
            Error::check_shape("lengths", &[rows], &[lengths.len()])?;
            if let Some(row) = lengths.iter().position(|&length| length > steps) {
                return Err(Error::Length { row, length: lengths[row], steps });
            }
        }
        self.state.map_or(Ok(()), |state| state.check(model, rows))
    }

    fn batch_first<T>(&self, view: ArrayView2<'a, T>) -> ArrayView2<'a, T> {
        if self.time_first { view.reversed_axes() } else { view }
    }

    fn write_words<'b>(
        &self,
        model: &Model,
        values: Values,
        storage: &'b mut Vec<u8>,
    ) -> Result<Option<ArrayView2<'b, u8>>> {
        let (rows, steps) = self.size();
        let flagged = self.mask.or(self.resets).is_some();
        if !(flagged || self.lengths.is_some() || model.padding().is_some()) || rows * steps == 0 {
            return Ok(None);
        }
        storage.clear();
        storage.try_reserve(rows * steps).map_err(|error| Error::OutOfMemory(error.to_string()))?;
        storage.resize(rows * steps, step::VALID);
        let mut words = ArrayViewMut2::from_shape((rows, steps), storage).expect("just sized");

        for (mut row, &length) in words.outer_iter_mut().zip(self.lengths.unwrap_or_default()) {
            row.slice_mut(s![length..]).fill(0);
        }
        if let Some(mask) = self.mask {
            words.zip_mut_with(&self.batch_first(mask), |word, &valid| *word &= u8::from(valid));
        }
        match (values, model.padding()) {
            (Values::Tokens(tokens), Some(Padding::Token(padding))) => {
                words.zip_mut_with(&tokens, |word, &token| *word &= u8::from(token != padding));
            }
            (Values::Features(features), Some(Padding::Value(padding))) => {
                Zip::from(&mut words).and(features.lanes(Axis(2))).for_each(|word, lane| {
                    *word &= u8::from(lane.iter().any(|&value| value != padding));
                });
            }
            _ => {}
        }
        if let Some(resets) = self.resets.map(|resets| self.batch_first(resets)) {
            let mark = |bit: u8| move |word: &mut u8, &reset: &bool| *word |= bit * u8::from(reset);
            words.zip_mut_with(&resets, mark(step::RESET_FORWARD));
            let mut earlier = words.slice_mut(s![.., ..-1]);
            earlier.zip_mut_with(&resets.slice(s![.., 1..]), mark(step::RESET_REVERSE));
        }
        if words.iter().all(|&word| word == step::VALID) {
            return Ok(None);
        }
        for row in storage.chunks_mut(steps) {
            if let Some(word) = row.iter_mut().rfind(|word| **word & step::VALID != 0) {
                *word |= step::LAST;
            }
        }
        Ok(Some(ArrayView2::from_shape((rows, steps), storage).expect("just sized")))
    }
}

impl Values<'_> {
    /// The lengths of the first two axes.
    fn size(&self) -> (usize, usize) {
        match self {
            Self::Features(view) => (view.dim().0, view.dim().1),
            Self::Tokens(view) => view.dim(),
        }
    }
}

impl Batch<'_> {
    /// The number of rows and of steps.
    pub fn size(&self) -> (usize, usize) {
        self.values.size()
    }

    /// The word of one row and step. A plain batch has no [`step::LAST`] bit.
    pub fn word(&self, row: usize, step: usize) -> u8 {
        self.words.map_or(step::VALID, |words| words[[row, step]])
    }

    /// Some of the rows and steps.
    pub fn slice(self, rows: Range<usize>, steps: Range<usize>) -> Self {
        let part = s![rows.clone(), steps.clone()];
        let values = match self.values {
            Values::Features(view) => Values::Features(view.slice_move(s![rows, steps, ..])),
            Values::Tokens(view) => Values::Tokens(view.slice_move(part)),
        };
        Self { values, words: self.words.map(|words| words.slice_move(part)) }
    }

    fn check_tokens(&self, model: &Model) -> Result<()> {
        let (Values::Tokens(tokens), Some(vocabulary)) = (self.values, model.vocabulary()) else {
            return Ok(());
        };
        let stray = tokens.indexed_iter().find(|&((row, step), &token)| {
            token as usize >= vocabulary && self.word(row, step) & step::VALID != 0
        });
        stray.map_or(Ok(()), |((row, step), &token)| {
            Err(Error::Token { row, step, token, vocabulary })
        })
    }
}
