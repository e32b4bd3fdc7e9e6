//! What a backend must be able to execute.

use std::ops::Range;

use super::Expression;
use crate::model::TimelineId;
use crate::{Activation, PadMode};

/// An index into a program's values.
pub(crate) type ValueId = usize;

#[derive(Clone, Debug)]
pub(crate) struct Op {
    pub kind: OpKind,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// The positions that it covers. It writes zeros at masked ones, or nothing on a backend that
    /// does not store them.
    pub timeline: TimelineId,
    pub region: Region,
    /// The layer that it came from.
    pub layer: usize,
}

/// When an op runs, if a call is cut in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Region {
    /// Once, before any step.
    Prologue,
    /// For each piece of time.
    Steps,
    /// Once, after the last step.
    Epilogue,
}

/// Each comment gives the inputs, and after the arrow the outputs. An index is into the program's
/// table of that kind. `dy` is the gradient of the forward op's `y`, and so on.
#[derive(Clone, Debug)]
pub(crate) enum OpKind {
    /// `tokens → y`
    Embed(usize),
    /// `tokens, dy →` the table's gradient
    EmbedBackward(usize),
    /// `x → activation(x·weightsᵀ + bias)`. In training the activation is an op of its own.
    Linear(usize, Activation),
    /// `x, dy → dx`, and the gradients of the weights and the bias
    LinearBackward(usize),
    /// `x → y`, with the directions side by side. Takes its state from the initial to the final one.
    Scan(usize),
    /// `x, y, dy if there is one → dx`, and the weights' gradients. Takes the state's gradient from
    /// the final state's to the initial one's.
    ScanBackward(usize),
    /// Any values `→` some columns of any others
    Pointwise(Expression),
    /// `x → y`
    Vector(VectorFunction),
    /// `x, y, dy → dx`
    VectorBackward(VectorFunction),
    /// `x → y`, which has one feature
    SumFeatures,
    /// `x, history if there is one → y, choices if it keeps them`
    Gather(Gather),
    /// `dy, choices if they were kept → dx, dhistory if there is one`. The op's timeline is that of
    /// `dx`.
    Scatter(Gather),
    /// `x, the initial state if it holds that → y`, or the other way `dy → dx, dinitial`
    Remask(Remask),
    /// `x → y, extra`. Both have no time axis, and go on from the pieces before. The extra value
    /// is a sum's rounding error, or the step of a maximum, counted from 1.
    Reduce(Reduction),
    /// `dy, extra → dx`
    ReduceBackward(Reduction),
    /// `→` a part of the state
    LoadState(StatePart),
    /// `x →` a part of the state
    StoreState(StatePart),
    /// `dy →` is added to the state's gradient
    LoadStateBackward(StatePart),
    /// `→ dx`, which is taken out of the state's gradient
    StoreStateBackward(StatePart),
    /// `dy →` its sum over all positions is added to the gradient of this vector, from this
    /// column on
    VectorGradient(usize, usize),
}

/// A matrix among the flat parameters, `[outputs, inputs / taps, taps]`. What it multiplies is
/// `[taps, inputs / taps]`, so a backend packs it in that order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Linear {
    pub weights: usize,
    pub bias: Option<usize>,
    pub inputs: usize,
    pub outputs: usize,
    pub taps: usize,
}

/// Values that an expression reads, one for each feature.
#[derive(Clone, Debug)]
pub(crate) struct FeatureVector {
    pub width: usize,
    pub source: VectorSource,
}

#[derive(Clone, Debug)]
pub(crate) enum VectorSource {
    /// In the flat parameters.
    Parameters {
        offset: usize,
        stride: usize,
    },
    Fixed(Vec<f32>),
}

/// A function of all features of a position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum VectorFunction {
    /// The softmax or its logarithm.
    Softmax(Activation),
    /// `(x - mean) / √(mean square + epsilon)`, where the mean is zero unless it is centered.
    Normalize { centered: bool, epsilon: f32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Last,
    Sum,
    Max,
}

/// Reads other steps of a row. Steps are counted among the valid ones, and within an episode if
/// the result keeps the timeline.
///
/// Tap `k` of result `j` is step `anchor + j·stride + k·dilation`. Before the first step lies the
/// history, in a row's first episode. Any other step outside the episode is mapped into it by
/// `outside`, or else holds `padding`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gather {
    pub anchor: Anchor,
    pub stride: isize,
    pub taps: usize,
    pub dilation: usize,
    pub combine: Combine,
    pub padding: f32,
    pub outside: PadMode,
    /// The steps in the history.
    pub history: usize,
    /// Whether a result with no time axis is taken from the row's last episode, and not from all
    /// of it.
    pub last_episode: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Anchor {
    /// This many steps after the first.
    Start(isize),
    /// This many steps before the end.
    End(usize),
    /// The same, but not before the first.
    ClampedEnd(usize),
}

/// Moves values between a timeline and its padded twin. Each way is the other's backward op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remask {
    pub to_padded: bool,
    /// Whether a masked step has the state of a recurrent layer, and not zeros.
    pub holds: bool,
    /// Whether that layer runs from the last step to the first.
    pub reverse: bool,
}

/// What becomes of the taps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Combine {
    /// They lie side by side.
    Stack,
    Sum,
    /// The first of the largest wins. Its index is the choice.
    Max,
}

/// Some columns of one array of the state. As a value, those of each direction or step of history
/// lie side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StatePart {
    pub entry: usize,
    /// 0 for `hidden` and 1 for `cell`.
    pub array: usize,
    pub columns: Range<usize>,
}

impl Gather {
    /// One tap for each result, one step apart.
    pub const fn at(anchor: Anchor) -> Self {
        Self {
            anchor,
            stride: 1,
            taps: 1,
            dilation: 1,
            combine: Combine::Stack,
            padding: 0.0,
            outside: PadMode::Zeros,
            history: 0,
            last_episode: false,
        }
    }
}

impl Anchor {
    /// In an episode of this many steps.
    #[inline]
    pub fn step(self, count: usize) -> isize {
        match self {
            Self::Start(offset) => offset,
            Self::End(back) => count as isize - back as isize,
            Self::ClampedEnd(back) => count.saturating_sub(back) as isize,
        }
    }
}

impl OpKind {
    /// Whether it changes the state or its gradient, and so must run even if nothing reads it.
    pub fn changes_state(&self) -> bool {
        matches!(
            self,
            Self::Scan(_)
                | Self::ScanBackward(_)
                | Self::StoreState(_)
                | Self::LoadStateBackward(_)
                | Self::StoreStateBackward(_)
        )
    }

    /// Whether it adds to the gradients of parameters.
    pub fn has_parameter_gradients(&self) -> bool {
        matches!(
            self,
            Self::EmbedBackward(_)
                | Self::LinearBackward(_)
                | Self::ScanBackward(_)
                | Self::VectorGradient(..)
        )
    }
}
