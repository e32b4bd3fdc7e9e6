//! The layers without weights.
//!
//! Over time they keep one rule: a masked step is as if it were not there. So a row gives what it
//! would give alone, with its valid steps closed up. Only `Unmask` and `Hold` bring such steps back.

use serde::{Deserialize, Serialize};

use super::time::Length;

/// Which vector a [`Layer::Select`](super::Layer::Select) makes of a row's valid steps.
///
/// Resets do not cut a row for it. Apart from the final states, it gives zero for a row with no
/// valid step, and so does an output that depends on nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Selector {
    /// `@last`: the last valid step, PyTorch's `y[:, -1]`.
    Last,
    /// `@final`: each direction's final `h`, merged as the layer merges its outputs; Keras'
    /// `return_sequences=False`. It reads a recurrent layer.
    Final,
    /// An LSTM's final `c`, or all states of another cell but `h`, with the directions side by side.
    /// It reads that layer.
    FinalCell,
    /// The step of this index, which counts from the end if it is negative. A row that is too short
    /// gives zero.
    Step(isize),
    /// The sum over time.
    Sum,
    /// The mean over time.
    Mean,
    /// The largest value of each feature.
    Max,
}

/// A function of two values, feature by feature.
///
/// A value with no time axis is repeated over the other's steps, and one with a single feature over
/// the other's features.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Arithmetic {
    /// `a + b`
    Add,
    /// `a - b`
    Subtract,
    /// `a·b`
    Multiply,
    /// `a / b`
    Divide,
    /// The larger. Where the two are equal, each gets half of the gradient.
    Maximum,
    /// The smaller, likewise.
    Minimum,
}

/// What a pooling layer makes of each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pooling {
    /// The largest value. Padding never wins, but a dilated window that misses every step of a
    /// short row gives the lowest finite number.
    Max,
    /// The mean, with padding counted as zero, as PyTorch does.
    Mean,
    /// The mean of the steps that are not padding, as Keras does.
    MeanInside,
}

/// What [`Operation::Pad`] puts past the ends of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PadMode {
    /// Zeros.
    Zeros,
    /// The row's steps, mirrored about its first or last one, and zeros where those run out.
    Reflect,
    /// The row's first or last step.
    Edge,
}

/// A layer without weights. Each reads one value, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Operation {
    /// Reads two values.
    Arithmetic(Arithmetic),
    /// Of three values, the second where the first is above zero, and otherwise the third. They
    /// are repeated as in [`Arithmetic`].
    Where,
    /// The features of any number of values, side by side. One with no time axis is repeated.
    Concat,
    /// The features `start..end`.
    Features {
        /// The first that is kept.
        start: usize,
        /// The first after them.
        end: usize,
    },
    /// The sum of the features, as one feature.
    SumFeatures,
    /// Pools each window of steps.
    Pool(Pooling, Window),
    /// The steps `start..end`, as Python slices them: a negative index counts from the end.
    Steps {
        /// The first that is kept.
        start: isize,
        /// The first after them; `None` for the end. It is not positive if `start` is negative.
        end: Option<isize>,
        /// The distance between the steps that are kept.
        stride: usize,
    },
    /// The valid steps of each episode, last to first.
    Reverse,
    /// A softmax over each row's steps, for each feature.
    SoftmaxOverTime,
    /// A value with no time axis, at each of this many steps.
    Repeat(usize),
    /// The first of two values, which has no time axis, at each step of the second.
    RepeatLike,
    /// A sequence of this many steps as one vector, step after step. A row with fewer valid steps
    /// ends in zeros.
    Flatten(usize),
    /// A value with no time axis, cut into this many steps.
    Unflatten(usize),
    /// Adds this many steps before each row, and after it.
    Pad(PadMode, [usize; 2]),
    /// Makes the masked steps valid, with zeros, as ONNX and PyTorch do after a packed sequence.
    Unmask,
    /// Makes the masked steps of a one-way recurrent layer valid, each with the `h` that the layer
    /// carries over it, as Keras does.
    Hold,
    /// Masks again what [`Unmask`](Self::Unmask) or [`Hold`](Self::Hold) made valid.
    Mask,
}

/// The steps that a convolution or a pooling layer reads for each step that it gives.
///
/// A row of `n` valid steps gives `(n + padding - span) / stride + 1`, as in PyTorch, where the
/// span is `(size - 1)·dilation + 1`. No window crosses a reset.
///
/// ```
/// use wgpu_rnn::Window;
///
/// assert_eq!(Window::new(3).dilation(4).causal().padding, [8, 0]);
/// assert_eq!(Window::new(4).same().padding, [1, 2]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
#[non_exhaustive]
pub struct Window {
    /// The steps in it.
    pub size: usize,
    /// The distance from one window to the next.
    pub stride: usize,
    /// The distance between its steps.
    pub dilation: usize,
    /// The steps that are added before a row, and after it.
    pub padding: [usize; 2],
}

impl Window {
    /// This many neighbouring steps, moved one at a time, with no padding.
    pub fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, padding: [0; 2] }
    }

    /// Sets the stride.
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Sets the dilation. It comes before [`same`](Self::same) or [`causal`](Self::causal).
    pub fn dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// Sets the padding.
    pub fn padding(self, before: usize, after: usize) -> Self {
        Self { padding: [before, after], ..self }
    }

    /// Pads both ends, so that a stride of 1 keeps the length.
    pub fn same(self) -> Self {
        self.padding(self.reach() / 2, self.reach().div_ceil(2))
    }

    /// Pads the start, so that no output reads a later step and the layer can stream.
    pub fn causal(self) -> Self {
        self.padding(self.reach(), 0)
    }

    /// Pads as little as leaves one output for each stride, and puts half of that first; an odd step
    /// goes last unless `odd_first`. `None` if that depends on a length that is not given.
    #[cfg(any(feature = "keras", feature = "onnx"))]
    pub(crate) fn same_at(self, steps: Option<usize>, odd_first: bool) -> Option<Self> {
        let reach = self.reach();
        let before =
            |left_over: usize| (reach.saturating_sub(left_over) + usize::from(odd_first)) / 2;
        let before = match steps {
            Some(steps) => before(steps.saturating_sub(1) % self.stride),
            None => Some(before(0)).filter(|&it| it == before(self.stride - 1))?,
        };
        Some(self.padding(before, reach - before))
    }

    /// The distance from its first step to its last.
    pub(crate) fn reach(self) -> usize {
        self.size.saturating_sub(1).saturating_mul(self.dilation)
    }

    /// Whether each stride of steps gives one output, from those steps and earlier ones.
    pub(crate) fn is_causal(self) -> bool {
        let [before, after] = self.padding;
        after == 0 && before <= self.reach() && before + self.stride > self.reach()
    }

    pub(crate) fn length(self) -> Length {
        let gained = self.padding[0] + self.padding[1] + self.stride - 1;
        Length::new(gained as isize - self.reach() as isize, self.stride, None)
    }
}

impl Selector {
    /// The first valid step.
    pub const FIRST: Self = Self::Step(0);

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Last => "last",
            Self::Final => "final",
            Self::FinalCell => "final_cell",
            Self::Step(_) => "step",
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Max => "max",
        }
    }
}

impl Operation {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Arithmetic(Arithmetic::Add) => "add",
            Self::Arithmetic(Arithmetic::Subtract) => "subtract",
            Self::Arithmetic(Arithmetic::Multiply) => "multiply",
            Self::Arithmetic(Arithmetic::Divide) => "divide",
            Self::Arithmetic(Arithmetic::Maximum) => "maximum",
            Self::Arithmetic(Arithmetic::Minimum) => "minimum",
            Self::Concat => "concat",
            Self::Features { .. } => "features",
            Self::SumFeatures => "sum_features",
            Self::Pool(Pooling::Max, _) => "max_pool",
            Self::Pool(..) => "mean_pool",
            Self::Steps { .. } => "steps",
            Self::Reverse => "reverse",
            Self::SoftmaxOverTime => "softmax_over_time",
            Self::Repeat(_) | Self::RepeatLike => "repeat",
            Self::Flatten(_) => "flatten",
            Self::Unflatten(_) => "unflatten",
            Self::Where => "where",
            Self::Pad(..) => "pad",
            Self::Unmask => "unmask",
            Self::Hold => "hold",
            Self::Mask => "mask",
        }
    }
}

impl From<Arithmetic> for super::Layer {
    fn from(arithmetic: Arithmetic) -> Self {
        Operation::Arithmetic(arithmetic).into()
    }
}
