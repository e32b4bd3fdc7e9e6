//! What a caller passes to a run.

use ndarray::{Array2, ArrayBase, ArrayView1, ArrayView2, ArrayView3, Axis, Ix2, Ix3, ViewRepr};

use super::{Model, Port, State, StepFlags};
use crate::{Error, Result};

/// ndarray's own aliases are invariant in their lifetime, and this one is not.
pub(super) type View<'a, T, D> = ArrayBase<ViewRepr<&'a T>, D, T>;

/// A batch of sequences, and what is known about its rows. Views may have any strides.
///
/// A step counts only if the lengths, the mask and the model's [`Padding`](super::Padding) all
/// allow it. Any other step may hold anything, NaN included: it carries the state over and outputs
/// zero. The exceptions are an input that [reads its padding](Port::reads_padding), and the layers
/// after an [`Unmask`](super::Operation::Unmask) or a [`Hold`](super::Operation::Hold).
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
    pub(super) content: InputContent<'a>,
    pub(super) time_first: bool,
    pub(super) lengths: Option<&'a [usize]>,
    pub(super) mask: Option<View<'a, bool, Ix2>>,
    pub(super) resets: Option<View<'a, bool, Ix2>>,
    pub(super) state: Option<&'a State>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum InputContent<'a> {
    Sequence(InputValues<'a>),
    /// Has a time axis of one step, after the batch axis.
    Once(InputValues<'a>),
    Named(&'a [(&'a str, Input<'a>)]),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum InputValues<'a> {
    Features(View<'a, f32, Ix3>),
    Tokens(View<'a, u32, Ix2>),
}

impl<'a> From<ArrayView3<'a, f32>> for Input<'a> {
    #[inline]
    fn from(features: ArrayView3<'a, f32>) -> Self {
        Self::features(features)
    }
}

impl<'a> Input<'a> {
    /// Vectors, `[batch, time, features]`.
    #[inline]
    pub fn features(features: ArrayView3<'a, f32>) -> Self {
        Self::new(InputContent::Sequence(InputValues::Features(features)))
    }

    /// Rows of the embedding table, `[batch, time]`.
    pub fn tokens(tokens: ArrayView2<'a, u32>) -> Self {
        Self::new(InputContent::Sequence(InputValues::Tokens(tokens)))
    }

    /// One vector for each row, `[batch, features]`, for an input with no time axis.
    pub fn vectors(vectors: ArrayView2<'a, f32>) -> Self {
        Self::new(InputContent::Once(InputValues::Features(vectors.insert_axis(Axis(1)))))
    }

    /// One token for each row, `[batch]`, for an input with no time axis.
    pub fn ids(ids: ArrayView1<'a, u32>) -> Self {
        Self::new(InputContent::Once(InputValues::Tokens(ids.insert_axis(Axis(1)))))
    }

    /// Each input of a model under its name, in any order.
    ///
    /// Lengths, a mask, resets or `time_first` on one of them hold for that sequence, and on the
    /// result for all. A state goes on the result.
    pub fn named(inputs: &'a [(&'a str, Input<'a>)]) -> Self {
        Self::new(InputContent::Named(inputs))
    }

    #[inline]
    fn new(content: InputContent<'a>) -> Self {
        Self { content, time_first: false, lengths: None, mask: None, resets: None, state: None }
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
    /// in either direction: the row goes on from the model's [initial state](State::first).
    ///
    /// They are refused for a sequence whose length a layer changes, and for a recurrent layer that
    /// starts from a value.
    pub fn resets(self, resets: ArrayView2<'a, bool>) -> Self {
        Self { resets: Some(resets), ..self }
    }

    /// The state to start from. In a stream it replaces the state that was carried.
    pub fn state(self, state: &'a State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// The number of rows and of steps; of the first sequence, if there are several.
    pub fn size(&self) -> (usize, usize) {
        let size = |part: &Input| Some(part.values(self.time_first)?.size());
        let sequences =
            self.parts().filter(|part| matches!(part.content, InputContent::Sequence(_)));
        sequences.chain(self.parts()).next().and_then(size).unwrap_or_default()
    }

    /// The [`step`](super::step) flags of the model's first sequence, always `[batch, time]`, for a
    /// caller that records GPU work itself. `None` means that the batch needs none.
    pub fn step_words(&self, model: &Model) -> Result<Option<Array2<u32>>> {
        let mut flags = StepFlags::default();
        let flags = self.check(model, &mut flags)?.flags(model.main_timeline());
        Ok(flags.map(|flags| flags.mapv(u32::from)))
    }

    /// The features, if it is one step of one row, with nothing else said about it.
    #[inline]
    pub(crate) fn single_position(&self) -> Option<&'a [f32]> {
        let InputContent::Sequence(values @ InputValues::Features(view)) = self.content else {
            return None;
        };
        let is_plain = values.size() == (1, 1) && !self.has_flags() && self.state.is_none();
        is_plain.then(|| view.to_slice())?
    }

    pub(crate) fn given_state(&self) -> Option<&'a State> {
        self.state
    }

    /// The inputs that it holds, or itself.
    #[inline]
    fn parts(&self) -> impl Iterator<Item = &Input<'a>> {
        let (own, named) = match self.content {
            InputContent::Named(named) => (None, named),
            _ => (Some(self), &[][..]),
        };
        own.into_iter().chain(named.iter().map(|(_, part)| part))
    }

    /// The part for one of the model's inputs.
    #[inline]
    pub(super) fn part(&self, port: &Port) -> Option<&Input<'a>> {
        match self.content {
            InputContent::Named(named) => named.iter().find(|it| it.0 == port.name).map(|it| &it.1),
            _ => Some(self),
        }
    }

    /// A part's own array, batch-first.
    #[inline]
    pub(super) fn values(&self, all_time_first: bool) -> Option<InputValues<'a>> {
        match self.content {
            InputContent::Sequence(values) if self.time_first || all_time_first => {
                Some(match values {
                    InputValues::Features(view) => {
                        InputValues::Features(view.permuted_axes([1, 0, 2]))
                    }
                    InputValues::Tokens(view) => InputValues::Tokens(view.reversed_axes()),
                })
            }
            InputContent::Sequence(values) | InputContent::Once(values) => Some(values),
            InputContent::Named(_) => None,
        }
    }

    #[inline]
    pub(super) fn has_flags(&self) -> bool {
        self.lengths.is_some() || self.mask.is_some() || self.resets.is_some()
    }

    /// Checks that there is one part for each of the model's inputs, and nothing else.
    #[inline]
    pub(super) fn check_names(&self, model: &Model) -> Result<()> {
        let ports = model.input_ports();
        let fits = match self.content {
            InputContent::Named(named) => {
                named.len() == ports.len() && ports.iter().all(|port| self.part(port).is_some())
            }
            _ => ports.len() == 1,
        };
        if !fits {
            let names = Vec::from_iter(ports.iter().map(|port| &port.name));
            let given = match self.content {
                InputContent::Named(named) => {
                    format!("{:?}", Vec::from_iter(named.iter().map(|it| it.0)))
                }
                _ => "one array; use `Input::named`".into(),
            };
            return Err(Error::Invalid(format!("the model takes {names:?}, and got {given}")));
        }
        let InputContent::Named(named) = self.content else { return Ok(()) };
        let is_whole = |part: &Input| part.state.is_some() || part.values(false).is_none();
        named.iter().find(|(_, part)| is_whole(part)).map_or(Ok(()), |(name, _)| {
            let reason = "a state and further names go on the whole input";
            Err(Error::Invalid(format!("input {name:?} must be one array; {reason}")))
        })
    }
}

impl InputValues<'_> {
    /// The lengths of the first two axes.
    #[inline]
    pub(super) fn size(&self) -> (usize, usize) {
        match self {
            Self::Features(view) => (view.dim().0, view.dim().1),
            Self::Tokens(view) => view.dim(),
        }
    }
}
