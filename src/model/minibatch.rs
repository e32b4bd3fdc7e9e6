//! A copy of some rows or some steps of a data set's input and targets.

use std::ops::Range;

use ndarray::{Array, Array2, Array3, ArrayD, ArrayView, Axis, RemoveAxis, Slice};

use super::input::InputContent;
use super::targets::TargetContent;
use super::{Batch, Input, InputValues, Port, Targets};
use crate::{Error, Result};

/// The part of a data set that makes one batch.
pub(crate) enum Portion<'a> {
    Rows(&'a [usize]),
    Steps(Range<usize>),
}

/// An input's own arrays, and those of its named parts.
struct OwnedInput<'a> {
    original: Input<'a>,
    features: Option<Array3<f32>>,
    tokens: Option<Array2<u32>>,
    lengths: Option<Vec<usize>>,
    /// The mask and the resets.
    flags: [Option<Array2<bool>>; 2],
    parts: Vec<(&'a str, OwnedInput<'a>)>,
}

struct OwnedTargets<'a> {
    original: &'a Targets<'a>,
    content: OwnedContent,
    weights: Option<ArrayD<f32>>,
}

enum OwnedContent {
    Values(ArrayD<f32>),
    Classes(ArrayD<u32>),
    Labels(Array2<u32>, Vec<usize>),
}

impl Portion<'_> {
    /// Shows `visit` this portion. The input and the targets have passed their checks as `whole`.
    pub fn of<T>(
        &self,
        (input, targets, whole): (Input, &Targets, Batch),
        visit: impl FnOnce(Input, Targets) -> Result<T>,
    ) -> Result<T> {
        let (input, ports) = (self.of_input(input, false), whole.model.output_ports());
        let parts = Vec::from_iter(input.parts.iter().map(|(name, it)| (*name, it.view(&[]))));
        let each = ports.iter().zip(targets.by_output(ports)?);
        let targets = each.map(|(port, targets)| self.of_targets(targets, whole, port));
        let targets = targets.collect::<Result<Vec<_>>>()?;
        let named = ports.iter().zip(&targets).map(|(port, it)| (&*port.name, it.view()));
        visit(input.view(&parts), Targets::named(named))
    }

    /// `time_first` is `None` for an array with no time axis.
    fn of_array<T: Clone + Default, D: RemoveAxis>(
        &self,
        array: ArrayView<T, D>,
        time_first: Option<bool>,
    ) -> Array<T, D> {
        match (self, time_first) {
            (Self::Steps(_), None) => array.to_owned(),
            (Self::Steps(steps), Some(first)) => {
                array.slice_axis(Axis(usize::from(!first)), Slice::from(steps.clone())).to_owned()
            }
            (Self::Rows(rows), _) => {
                let (axis, mut shape) = (usize::from(time_first == Some(true)), array.raw_dim());
                shape[axis] = rows.len();
                let mut part = Array::default(shape);
                for (mut target, &row) in part.axis_iter_mut(Axis(axis)).zip(*rows) {
                    target.assign(&array.index_axis(Axis(axis), row));
                }
                part
            }
        }
    }

    fn of_lengths(&self, lengths: &[usize]) -> Vec<usize> {
        match self {
            Self::Rows(rows) => rows.iter().map(|&row| lengths[row]).collect(),
            Self::Steps(Range { start, end }) => {
                lengths.iter().map(|length| length.clamp(start, end) - start).collect()
            }
        }
    }

    fn of_input<'a>(&self, input: Input<'a>, all_time_first: bool) -> OwnedInput<'a> {
        let time_first = input.time_first || all_time_first;
        let (values, layout, parts) = match input.content {
            InputContent::Sequence(values) => (Some(values), Some(time_first), &[][..]),
            InputContent::Once(values) => (Some(values), None, &[][..]),
            InputContent::Named(parts) => (None, None, parts),
        };
        let (features, tokens) = match values {
            Some(InputValues::Features(array)) => (Some(self.of_array(array, layout)), None),
            Some(InputValues::Tokens(array)) => (None, Some(self.of_array(array, layout))),
            None => (None, None),
        };
        OwnedInput {
            original: input,
            features,
            tokens,
            lengths: input.lengths.map(|lengths| self.of_lengths(lengths)),
            flags: [input.mask, input.resets].map(|it| Some(self.of_array(it?, Some(time_first)))),
            parts: parts.iter().map(|&(name, it)| (name, self.of_input(it, time_first))).collect(),
        }
    }

    fn of_targets<'a>(
        &self,
        targets: &'a Targets<'a>,
        whole: Batch,
        port: &Port,
    ) -> Result<OwnedTargets<'a>> {
        let layout = port.has_time.then(|| whole.is_time_first(port));
        let follows_input = port.has_time
            && whole.steps(whole.model.timeline_of(port)) == whole.size().1
            && !matches!(targets.content, TargetContent::Labels(..));
        if matches!(self, Self::Steps(_)) && !follows_input {
            let reason = "a carried state cuts the data in time, so each step of the input needs an \
                          output and a target";
            return Err(Error::Unsupported(reason.into()));
        }
        let content = match targets.content.clone() {
            TargetContent::Values(array) => OwnedContent::Values(self.of_array(array, layout)),
            TargetContent::Classes(array) => OwnedContent::Classes(self.of_array(array, layout)),
            TargetContent::Labels(array, lengths) => {
                OwnedContent::Labels(self.of_array(array, None), self.of_lengths(lengths))
            }
            TargetContent::Named(_) => unreachable!("the targets were checked"),
        };
        let weights = targets.weights.clone().map(|weights| {
            let layout = layout.filter(|_| weights.ndim() > 1);
            self.of_array(weights, layout)
        });
        Ok(OwnedTargets { original: targets, content, weights })
    }
}

impl OwnedInput<'_> {
    fn view<'a>(&'a self, parts: &'a [(&'a str, Input<'a>)]) -> Input<'a> {
        let features = self.features.as_ref().map(|it| InputValues::Features(it.view()));
        let values = features.or(self.tokens.as_ref().map(|it| InputValues::Tokens(it.view())));
        let content = match (values, self.original.content) {
            (Some(values), InputContent::Once(_)) => InputContent::Once(values),
            (Some(values), _) => InputContent::Sequence(values),
            (None, _) => InputContent::Named(parts),
        };
        let [mask, resets] = self.flags.each_ref().map(|flags| Some(flags.as_ref()?.view()));
        Input { content, lengths: self.lengths.as_deref(), mask, resets, ..self.original }
    }
}

impl OwnedTargets<'_> {
    fn view(&self) -> Targets<'_> {
        let content = match &self.content {
            OwnedContent::Values(values) => TargetContent::Values(values.view()),
            OwnedContent::Classes(classes) => TargetContent::Classes(classes.view()),
            OwnedContent::Labels(labels, lengths) => TargetContent::Labels(labels.view(), lengths),
        };
        let Targets { class_weights, ignored, .. } = *self.original;
        Targets {
            content,
            weights: self.weights.as_ref().map(|it| it.view()),
            class_weights,
            ignored,
        }
    }
}
