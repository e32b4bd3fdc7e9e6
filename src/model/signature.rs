//! What each layer takes and gives: its checks, its width, and what it does to time.

use ndarray::Array1;

use super::time::Length;
use super::{Layer, Operation, Selector, Window, limits};
use crate::{Error, Result};

/// How a layer's timeline follows from those of the values that it reads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TimeRule {
    /// That of all of them, with or without steps.
    Joined,
    /// The first has steps, and any other has none.
    Steps(Length),
    /// The one value has steps, and the result has none.
    Summary,
    /// The one value is a recurrent layer.
    FinalState,
    /// The one value has no steps, and the result has this many.
    Fixed(usize),
    /// The first has no steps, and the result has those of the second.
    OfSecond,
    /// The one value is masked, and the result has all of its steps.
    Unmask,
    /// The other way round.
    Mask,
}

impl Layer {
    /// The features that the layer's weights take, if they fix them.
    pub(crate) fn inputs(&self) -> Option<usize> {
        match self {
            Self::Embedding(_) => Some(1),
            Self::Dense(layer) => Some(layer.weights.ncols()),
            Self::Recurrent(layer) => Some(layer.cells[0].inputs()),
            Self::Convolution(layer) => Some(layer.weights.dim().1.saturating_mul(layer.groups)),
            Self::Norm(layer) => layer.scale.as_ref().or(layer.shift.as_ref()).map(Array1::len),
            Self::Rescale(layer) => Some(layer.scale.len()),
            Self::Prelu(layer) => Some(layer.slopes.len()).filter(|&slopes| slopes != 1),
            _ => None,
        }
    }

    /// Checks the layer against the widths of the values that it reads, and gives its own. A final
    /// cell state is given the width of that state.
    pub(crate) fn check(&self, name: &str, widths: &[usize]) -> Result<usize> {
        let sources = match self {
            Self::Constant(_) => 0..=0,
            Self::Recurrent(layer) => 1..=2 + usize::from(layer.cells[0].has_cell_state()),
            Self::Operation(Operation::Arithmetic(_) | Operation::RepeatLike) => 2..=2,
            Self::Operation(Operation::Where) => 3..=3,
            Self::Operation(Operation::Concat) => 1..=limits::LAYERS,
            _ => 1..=1,
        };
        if !sources.contains(&widths.len()) {
            let (fewest, most) = sources.into_inner();
            let count =
                if fewest < most { format!("{fewest} to {most}") } else { most.to_string() };
            return Err(invalid(name, format!("it reads {count} values, not {}", widths.len())));
        }
        let shape = |what: &str, expected: usize, actual: Option<usize>| {
            let what = format_args!("{what} of `{name}`");
            Error::check_shape(what, &[expected], &[actual.unwrap_or(expected)])
        };
        let inputs = widths.first().copied().unwrap_or_default();
        if let Self::Recurrent(layer) = self {
            layer.validate(name)?;
        }
        shape("input features", inputs, self.inputs())?;
        self.window().map_or(Ok(()), |window| window.check(name, inputs))?;
        Ok(match self {
            Self::Embedding(layer) => {
                let (vocabulary, features) = layer.table.dim();
                let what = format_args!("the table of `{name}`");
                Error::check_shape(what, &[vocabulary.max(1), features], layer.table.shape())?;
                let what = format_args!("the vocabulary of `{name}`");
                limits::check(what, limits::VOCABULARY, vocabulary)?;
                features
            }
            Self::Dense(layer) => {
                shape("bias", layer.weights.nrows(), layer.bias.as_ref().map(Array1::len))?;
                layer.activation.validate()?;
                layer.weights.nrows()
            }
            Self::Recurrent(layer) => {
                let (directions, cell) = (layer.cells.len(), &layer.cells[0]);
                shape("the initial h", directions * cell.outputs(), widths.get(1).copied())?;
                shape("the initial c", directions * cell.cell_width(), widths.get(2).copied())?;
                layer.outputs()
            }
            Self::Convolution(layer) => {
                let (outputs, per_group, size) = layer.weights.dim();
                check_groups(name, [inputs, outputs], layer.groups)?;
                shape("the kernel", layer.window.size, Some(size))?;
                shape("bias", outputs, layer.bias.as_ref().map(Array1::len))?;
                if per_group > 1 || outputs > layer.groups {
                    let what = format_args!("the groups of `{name}`, which is not depthwise,");
                    limits::check(what, limits::GROUPS, layer.groups)?;
                }
                layer.activation.validate()?;
                outputs
            }
            Self::Norm(layer) => {
                shape("the shift", inputs, layer.shift.as_ref().map(Array1::len))?;
                if !(layer.epsilon.is_normal() && layer.epsilon > 0.0) {
                    return Err(invalid(name, "epsilon must be finite and above zero"));
                }
                inputs
            }
            Self::Rescale(layer) => {
                shape("the shift", inputs, Some(layer.shift.len()))?;
                inputs
            }
            Self::Constant(layer) => layer.values.len(),
            Self::Activation(activation) => activation.validate().map(|()| inputs)?,
            Self::Dropout(rate) => {
                super::trainable::check_dropout_rate(name, *rate).map(|()| inputs)?
            }
            Self::Select(Selector::Step(index)) => check_steps(name, *index).map(|()| inputs)?,
            Self::Prelu(_) | Self::Select(_) => inputs,
            Self::Operation(operation) => operation.check(name, widths)?,
        })
    }

    /// Comes after [`check`](Self::check).
    pub(crate) fn time_rule(&self) -> TimeRule {
        if let Some(window) = self.window() {
            return TimeRule::Steps(window.length());
        }
        match *self {
            Self::Recurrent(_) => TimeRule::Steps(Length::SAME),
            Self::Select(Selector::Final | Selector::FinalCell) => TimeRule::FinalState,
            Self::Select(_) => TimeRule::Summary,
            Self::Operation(operation) => match operation {
                Operation::Steps { start, end, stride } => {
                    TimeRule::Steps(slice_length(start, end, stride))
                }
                Operation::Reverse | Operation::SoftmaxOverTime => TimeRule::Steps(Length::SAME),
                Operation::Flatten(_) => TimeRule::Summary,
                Operation::Repeat(steps) | Operation::Unflatten(steps) => TimeRule::Fixed(steps),
                Operation::RepeatLike => TimeRule::OfSecond,
                Operation::Pad(_, [before, after]) => {
                    TimeRule::Steps(Length::new((before + after) as isize, 1, None))
                }
                Operation::Unmask | Operation::Hold => TimeRule::Unmask,
                Operation::Mask => TimeRule::Mask,
                _ => TimeRule::Joined,
            },
            _ => TimeRule::Joined,
        }
    }
}

impl Operation {
    fn check(self, name: &str, widths: &[usize]) -> Result<usize> {
        let inputs = widths[0];
        let require = |holds: bool, reason: std::fmt::Arguments| match holds {
            true => Ok(()),
            false => Err(invalid(name, reason)),
        };
        if let Self::Repeat(steps) | Self::Flatten(steps) | Self::Unflatten(steps) = self {
            require(steps > 0, format_args!("it needs at least one step"))?;
            limits::check(format_args!("the steps of `{name}`"), limits::STEPS, steps)?;
        }
        Ok(match self {
            Self::Arithmetic(_) | Self::Where => {
                let widest = widths.iter().copied().find(|&width| width != 1).unwrap_or(1);
                for &width in widths.iter().filter(|&&width| width != 1) {
                    let what = format_args!("features of a later value of `{name}`");
                    Error::check_shape(what, &[widest], &[width])?;
                }
                widest
            }
            Self::Pad(_, [before, after]) => {
                require(before.max(after) > 0, format_args!("it adds no step"))?;
                let what = format_args!("the padding of `{name}`, in steps,");
                limits::check(what, limits::WINDOW, before.max(after))?;
                inputs
            }
            Self::Concat => widths.iter().sum(),
            Self::Features { start, end } => {
                let reason = format_args!("{start}..{end} is no part of {inputs} features");
                require(start < end && end <= inputs, reason)?;
                end - start
            }
            Self::SumFeatures => 1,
            Self::Pool(_, window) => {
                let fits = window.padding.iter().all(|&steps| steps <= window.reach());
                require(fits, format_args!("its padding would fill a whole window"))?;
                inputs
            }
            Self::Steps { start, end, stride } => {
                check_steps(name, start)?;
                check_steps(name, end.unwrap_or_default())?;
                limits::check(format_args!("the stride of `{name}`"), limits::WINDOW, stride)?;
                let ascends = end.is_none_or(|end| match (start < 0, end < 0) {
                    (true, false) => false,
                    (false, true) => true,
                    _ => start < end,
                });
                let reason = "a slice needs a stride of at least 1 and an end after its start; a \
                              start from the end needs an end from the end";
                require(stride > 0 && ascends, format_args!("{reason}"))?;
                inputs
            }
            Self::Flatten(steps) => inputs.saturating_mul(steps),
            Self::Unflatten(steps) => {
                let reason = format_args!("{inputs} features do not divide into {steps} steps");
                require(inputs.is_multiple_of(steps), reason)?;
                inputs / steps
            }
            _ => inputs,
        })
    }
}

impl Window {
    pub(super) fn check(self, name: &str, inputs: usize) -> Result<()> {
        if [self.size, self.stride, self.dilation].contains(&0) {
            return Err(invalid(name, "a window's size, stride and dilation must be at least 1"));
        }
        let [before, after] = self.padding;
        let longest = [self.stride, self.dilation, before, after];
        let longest = longest.into_iter().fold(self.reach().saturating_add(1), usize::max);
        limits::check(format_args!("the window of `{name}`, in steps,"), limits::WINDOW, longest)?;
        let values = inputs.saturating_mul(self.size.max(before));
        limits::check(format_args!("the values in a window of `{name}`"), limits::FEATURES, values)
    }
}

pub(super) fn check_groups(name: &str, [inputs, outputs]: [usize; 2], groups: usize) -> Result<()> {
    if groups > 0 && inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups) {
        return Ok(());
    }
    let sizes = format!("{inputs} inputs and {outputs} outputs");
    Err(invalid(name, format!("{sizes} do not divide into {groups} groups")))
}

pub(super) fn check_features(name: &str, features: usize) -> Result<()> {
    if features == 0 {
        return Err(Error::Invalid(format!("layer `{name}` needs at least one feature")));
    }
    limits::check(format_args!("the width of `{name}`"), limits::FEATURES, features)
}

pub(super) fn invalid(name: &str, reason: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("layer `{name}`: {reason}"))
}

fn check_steps(name: &str, index: isize) -> Result<()> {
    limits::check(format_args!("a step of `{name}`"), limits::STEPS / 2, index.unsigned_abs())
}

fn slice_length(start: isize, end: Option<isize>, stride: usize) -> Length {
    let dropped = start.max(0) - end.unwrap_or(0).min(0);
    let most = match end {
        Some(end) if (start < 0) == (end < 0) => Some(end.abs_diff(start)),
        None if start < 0 => Some(start.unsigned_abs()),
        _ => None,
    };
    Length::new(stride as isize - 1 - dropped, stride, most.map(|most| most.div_ceil(stride)))
}
