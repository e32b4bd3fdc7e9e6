//! The layers that are defined one output value at a time. Each value comes with its derivatives,
//! so one definition serves both passes.

use std::borrow::Cow;

use super::cell::RowState;
use super::{Features, Sequence};
use crate::model::step;
use crate::{Arithmetic, Layer, Model, Operation, PadMode, Pooling, Role, Selector, Value, Window};

/// Something that a layer reads.
#[derive(Clone, Copy)]
pub(super) enum Read {
    /// The source's index, the step and the feature.
    Source(usize, usize, usize),
    /// The step and the feature.
    History(usize, usize),
    /// The array, and the index in it.
    Parameter(Role, usize),
}

/// A number, and its derivative by each thing that it was computed from.
#[derive(Default)]
pub(super) struct Dual {
    pub value: f64,
    pub partials: Vec<(Read, f64)>,
}

/// One layer on one row.
pub(super) struct Elements<'a> {
    layer: &'a Layer,
    width: usize,
    sources: &'a [Cow<'a, Sequence>],
    source_widths: Vec<usize>,
    /// For each source, whether it has no time axis.
    repeated: Vec<bool>,
    history: &'a [RowState],
    /// The first source's valid steps in each episode. Only the first episode has a history.
    episodes: Vec<Vec<usize>>,
    /// For each step of the result: if it is valid, its episode and its place in that.
    places: Vec<Option<(usize, usize)>>,
}

impl Dual {
    fn read(read: Read, value: f64) -> Self {
        Self { value, partials: vec![(read, 1.0)] }
    }

    fn fixed(value: f32) -> Self {
        Self { value: value.into(), partials: Vec::new() }
    }

    /// A function of some terms, from its value and its derivative by each.
    fn of(value: f64, terms: impl IntoIterator<Item = (Self, f64)>) -> Self {
        let scaled = |(term, outer): (Self, f64)| {
            term.partials.into_iter().map(move |(read, inner)| (read, outer * inner))
        };
        Self { value, partials: terms.into_iter().flat_map(scaled).collect() }
    }

    fn sum(terms: impl Iterator<Item = Self>, divisor: usize) -> Self {
        let (terms, factor) = (Vec::from_iter(terms), 1.0 / divisor.max(1) as f64);
        let value = terms.iter().map(|term| term.value).sum::<f64>() * factor;
        Self::of(value, terms.into_iter().map(|term| (term, factor)))
    }

    /// The first of the largest, or a NaN if there is one.
    fn max(terms: impl Iterator<Item = Self>) -> Self {
        let wins = |next: &Self, best: &Self| next.value > best.value || next.value.is_nan();
        terms.reduce(|best, next| if wins(&next, &best) { next } else { best }).unwrap_or_default()
    }

    fn apply(self, how: Arithmetic, other: Self) -> Self {
        let (value, da, db) = arithmetic(how, self.value, other.value);
        Self::of(value, [(self, da), (other, db)])
    }
}

/// The result, and its derivatives by `a` and by `b`. At a tie, each side of a choice has half.
#[inline]
pub(super) fn arithmetic(how: Arithmetic, a: f64, b: f64) -> (f64, f64, f64) {
    let choose = |first: bool| match (a == b, first || a.is_nan()) {
        (true, _) => (a, 0.5, 0.5),
        (_, true) => (a, 1.0, 0.0),
        _ => (b, 0.0, 1.0),
    };
    match how {
        Arithmetic::Add => (a + b, 1.0, 1.0),
        Arithmetic::Subtract => (a - b, 1.0, -1.0),
        Arithmetic::Multiply => (a * b, b, a),
        Arithmetic::Divide => (a / b, 1.0 / b, -a / (b * b)),
        Arithmetic::Maximum => choose(a > b),
        Arithmetic::Minimum => choose(a < b),
    }
}

impl<'a> Elements<'a> {
    /// `flags` are those of the first source.
    pub fn new(
        model: &'a Model,
        index: usize,
        sources: &'a [Cow<'a, Sequence>],
        flags: &[u8],
        history: &'a [RowState],
    ) -> Self {
        let (layer, own) = (&model.layers()[index], model.type_of(Value::Layer(index)));
        let types = model.sources()[index].iter().map(|&source| model.type_of(source));
        let alike = types.clone().position(|source| source.timeline == own.timeline);
        let mut episodes = vec![Vec::new()];
        let mut places = Vec::new();
        for (at, flags) in flags.iter().enumerate() {
            if flags & step::RESET_FORWARD != 0 && alike.is_some() {
                episodes.push(Vec::new());
            }
            let (episode, valid) = (episodes.len() - 1, flags & step::VALID != 0);
            places.push(valid.then_some((episode, episodes[episode].len())));
            episodes[episode].extend(valid.then_some(at));
        }
        let count = episodes[0].len();
        let leading = |steps: usize| (0..steps).map(|at| Some((0, at))).collect();
        let places = match (layer, layer.window()) {
            _ if !model.timelines()[own.timeline].has_steps() => leading(1),
            _ if alike == Some(0) => places,
            (_, Some(Window { stride, padding: [before, after], size, dilation })) => {
                let starts = (count + before + after).saturating_sub((size - 1) * dilation);
                leading(if count == 0 { 0 } else { starts.div_ceil(stride) })
            }
            (&Layer::Operation(Operation::Steps { start, end, stride }), _) => {
                leading(slice(start, end, count).step_by(stride).len())
            }
            (&Layer::Operation(Operation::Pad(_, [before, after])), _) => {
                leading(if count == 0 { 0 } else { before + count + after })
            }
            (&Layer::Operation(Operation::Repeat(steps) | Operation::Unflatten(steps)), _) => {
                leading(steps)
            }
            _ => {
                let steps = sources[alike.expect("it joins a sequence")].iter();
                steps.map(|step| step.as_ref().map(|_| (0, 0))).collect()
            }
        };
        let (source_widths, repeated) =
            types.map(|it| (it.width, !model.timelines()[it.timeline].has_steps())).unzip();
        Self {
            layer,
            width: own.width,
            sources,
            source_widths,
            repeated,
            history,
            episodes,
            places,
        }
    }

    pub fn valid_steps(&self) -> impl Iterator<Item = bool> {
        self.places.iter().map(Option::is_some)
    }

    /// The result at a valid step, before any activation.
    pub fn vector(&self, step: usize) -> Features {
        Features::from_shape_fn(self.width, |feature| self.at(step, feature).value)
    }

    pub fn at(&self, step: usize, feature: usize) -> Dual {
        let (episode, place) = self.places[step].expect("the step is valid");
        let (count, width) = (self.episodes[episode].len(), self.source_width(0));
        let here = |source: usize, feature: usize| self.source(source, step, feature);
        let nth =
            |index: isize, feature: usize| self.nth(episode, index, feature).unwrap_or_default();
        let all = || (0..count).map(|index| nth(index as isize, feature));
        let tap = |window: Window, tap: usize, feature: usize| {
            let ahead = (place * window.stride + tap * window.dilation) as isize;
            self.nth(episode, ahead - window.padding[0] as isize, feature)
        };
        let parameter =
            |role, index, value: f32| Dual::read(Read::Parameter(role, index), value.into());
        match self.layer {
            Layer::Convolution(layer) => {
                let (outputs, inputs, size) = layer.weights.dim();
                let first = feature / (outputs / layer.groups) * inputs;
                let products = ndarray::indices((inputs, size)).into_iter().map(|(input, at)| {
                    let index = (feature * inputs + input) * size + at;
                    let x = tap(layer.window, at, first + input).unwrap_or_default();
                    parameter(Role::Weights, index, layer.weights[[feature, input, at]])
                        .apply(Arithmetic::Multiply, x)
                });
                let bias =
                    layer.bias.iter().map(|bias| parameter(Role::Bias, feature, bias[feature]));
                Dual::sum(products.chain(bias), 1)
            }
            Layer::Rescale(layer) => here(0, feature)
                .apply(Arithmetic::Multiply, Dual::fixed(layer.scale[feature]))
                .apply(Arithmetic::Add, Dual::fixed(layer.shift[feature])),
            Layer::Prelu(layer) => {
                let (x, index) = (here(0, feature), feature % layer.slopes.len());
                match x.value > 0.0 {
                    true => x,
                    false => x.apply(
                        Arithmetic::Multiply,
                        parameter(Role::Weights, index, layer.slopes[index]),
                    ),
                }
            }
            Layer::Dropout(_) => here(0, feature),
            Layer::Constant(layer) if layer.trainable => {
                parameter(Role::Weights, feature, layer.values[feature])
            }
            Layer::Constant(layer) => Dual::fixed(layer.values[feature]),
            Layer::Select(Selector::Last) => nth(count as isize - 1, feature),
            Layer::Select(Selector::Step(index @ ..0)) => nth(count as isize + index, feature),
            Layer::Select(Selector::Step(index)) => nth(*index, feature),
            Layer::Select(Selector::Sum) => Dual::sum(all(), 1),
            Layer::Select(Selector::Mean) => Dual::sum(all(), count),
            Layer::Select(Selector::Max) => Dual::max(all()),
            Layer::Operation(operation) => match *operation {
                Operation::Arithmetic(arithmetic) => {
                    let [a, b] =
                        [0, 1].map(|source| here(source, feature % self.source_width(source)));
                    a.apply(arithmetic, b)
                }
                Operation::Where => {
                    let read = |source| here(source, feature % self.source_width(source));
                    read(if read(0).value > 0.0 { 1 } else { 2 })
                }
                Operation::Pad(mode, [before, _]) => {
                    let (index, last) = (place as isize - before as isize, count as isize - 1);
                    match mode {
                        PadMode::Reflect if index < 0 => nth(-index, feature),
                        PadMode::Reflect if index > last => nth(last - (index - last), feature),
                        PadMode::Edge => nth(index.clamp(0, last), feature),
                        _ => nth(index, feature),
                    }
                }
                Operation::Concat => {
                    let (mut source, mut feature) = (0, feature);
                    while feature >= self.source_width(source) {
                        (source, feature) = (source + 1, feature - self.source_width(source));
                    }
                    here(source, feature)
                }
                Operation::Features { start, .. } => here(0, start + feature),
                Operation::SumFeatures => Dual::sum((0..width).map(|feature| here(0, feature)), 1),
                Operation::Pool(pooling, window) => {
                    let taps = (0..window.size).map(|at| tap(window, at, feature));
                    match pooling {
                        Pooling::Max => Dual::max(taps.map(|x| x.unwrap_or(Dual::fixed(f32::MIN)))),
                        Pooling::Mean => Dual::sum(taps.flatten(), window.size),
                        Pooling::MeanInside => {
                            Dual::sum(taps.clone().flatten(), taps.flatten().count())
                        }
                    }
                }
                Operation::Steps { start, end, stride } => {
                    nth((slice(start, end, count).start + place * stride) as isize, feature)
                }
                Operation::Reverse => nth((count - 1 - place) as isize, feature),
                Operation::Repeat(_) | Operation::RepeatLike => here(0, feature),
                Operation::Flatten(_) => nth((feature / width) as isize, feature % width),
                Operation::Unflatten(_) => here(0, step * self.width + feature),
                Operation::SoftmaxOverTime
                | Operation::Mask
                | Operation::Unmask
                | Operation::Hold => unreachable!("it is defined on whole rows"),
            },
            _ => unreachable!("{} is defined on whole vectors", self.layer.kind()),
        }
    }

    /// One value of the history that a window leaves.
    pub fn history(&self, step: usize, feature: usize) -> Dual {
        let episode = self.episodes.len() - 1;
        let index = (self.episodes[episode].len() + step) as isize - self.history.len() as isize;
        self.nth(episode, index, feature).unwrap_or(Dual::fixed(self.layer.padding_value()))
    }

    /// From the first source, at an episode's valid step of this index; `None` in the padding.
    fn nth(&self, episode: usize, index: isize, feature: usize) -> Option<Dual> {
        if let Ok(index) = usize::try_from(index) {
            return Some(self.source(0, *self.episodes[episode].get(index)?, feature));
        }
        let step = self.history.len().checked_add_signed(index).filter(|_| episode == 0)?;
        Some(Dual::read(Read::History(step, feature), self.history[step].hidden[feature]))
    }

    fn source(&self, source: usize, step: usize, feature: usize) -> Dual {
        let step = if self.repeated[source] { 0 } else { step };
        let vector = self.sources[source][step].as_ref().expect("joined values have one mask");
        Dual::read(Read::Source(source, step, feature), vector[feature])
    }

    fn source_width(&self, source: usize) -> usize {
        self.source_widths.get(source).copied().unwrap_or_default()
    }
}

/// Python's slice of a list of `count`.
fn slice(start: isize, end: Option<isize>, count: usize) -> std::ops::Range<usize> {
    let place = |index: isize| match usize::try_from(index) {
        Ok(index) => index.min(count),
        Err(_) => count.saturating_add_signed(index),
    };
    place(start)..end.map_or(count, place)
}
