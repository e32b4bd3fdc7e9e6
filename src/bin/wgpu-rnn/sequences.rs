//! The input of `run`: an array and its lengths, checked against the model and made batch-first.

use std::ops::Range;
use std::path::Path;

use wgpu_rnn::ndarray::{Array2, Array3, ArrayD, Axis, s};
use wgpu_rnn::{Error, Input, Layer, Model, PortAxis};

use crate::Result;
use crate::npy::Npy;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Layout {
    BatchFirst,
    TimeFirst,
}

pub enum Values {
    Features(Array3<f32>),
    Tokens(Array2<u32>),
}

pub struct Sequences {
    pub values: Values,
    pub lengths: Option<Vec<usize>>,
}

/// How the user's arrays are arranged: by a layout, or `None` with no batch axis.
#[derive(Clone, Copy)]
pub struct Axes(Option<Layout>);

impl Axes {
    /// `stated` is what `--layout` says.
    pub fn of(array: &Npy, model: &Model, stated: Option<Layout>) -> Result<Self> {
        let (shape, takes_tokens) = (array.shape(), model.vocabulary().is_some());
        let outer = shape.len().saturating_sub(usize::from(!takes_tokens));
        let has_width = takes_tokens || shape.last() == Some(&model.inputs());
        if !((1..=2).contains(&outer) && has_width && (takes_tokens || array.has_floats())) {
            return Err(misfit(array, model, stated).into());
        }
        let layout = &model.input_ports()[0].layout;
        let [batch, time] =
            [PortAxis::Batch, PortAxis::Time].map(|axis| layout.iter().position(|&it| it == axis));
        let is_time_first = time.is_some() && time < batch;
        let is_time_last = !takes_tokens && layout.len() == 3 && time == Some(2);
        match (outer, stated) {
            (1, _) if time.is_none() && shape[0] != 1 => Err(format!(
                "the graph takes one step of a batch, so the first axis of {shape:?} could be the \
                 batch or time; give the array both, as with x[:, None] for one step"
            )
            .into()),
            (1, _) => Ok(Self(None)),
            (_, None) if is_time_first => Err(format!(
                "the graph takes time first, so {shape:?} could be either way round; pass \
                 --layout time-first for [time, batch, ...] or --layout batch-first"
            )
            .into()),
            (_, None) if is_time_last && shape[1] == shape[2] && shape[1] > 1 => Err(format!(
                "the graph takes channels first, so {shape:?} could be either way round; pass \
                 --layout batch-first for [batch, time, features], or give a .npz file"
            )
            .into()),
            _ => Ok(Self(stated.or(Some(Layout::BatchFirst)))),
        }
    }

    fn batch_first<T>(self, mut array: ArrayD<T>) -> ArrayD<T> {
        match self.0 {
            None => array.insert_axis_inplace(Axis(0)),
            Some(Layout::TimeFirst) => array.swap_axes(0, 1),
            Some(Layout::BatchFirst) => {}
        }
        array
    }

    /// A model's output, arranged as the input was.
    pub fn restore<T>(self, mut output: ArrayD<T>) -> ArrayD<T> {
        match self.0 {
            None => output.index_axis_inplace(Axis(0), 0),
            Some(Layout::TimeFirst) if output.ndim() == 3 => output.swap_axes(0, 1),
            Some(_) => {}
        }
        output
    }
}

/// Fails unless the model takes one sequence and gives one array.
pub fn check_one_sequence(model: &Model) -> Result<()> {
    if matches!((model.input_ports(), model.output_ports()), ([input], [_]) if input.has_time) {
        return Ok(());
    }
    let [inputs, outputs] = [model.input_ports(), model.output_ports()]
        .map(|ports| Vec::from_iter(ports.iter().map(|port| &port.name)));
    let found = format!("the model takes {inputs:?} and gives {outputs:?}");
    Err(format!("{found}; this needs one sequence in and one array out").into())
}

fn misfit(array: &Npy, model: &Model, stated: Option<Layout>) -> String {
    let (shape, inputs) = (array.shape(), model.inputs());
    let found = if array.has_floats() { "floats" } else { "integers" };
    let outer = if stated == Some(Layout::TimeFirst) { "time, batch" } else { "batch, time" };
    let start = format!("it holds {found} {shape:?}; the model takes");
    if model.vocabulary().is_some() {
        let embedding = model.layers().iter().position(|it| matches!(it, Layer::Embedding(_)));
        let name = model.names()[embedding.unwrap_or(0)].escape_debug();
        return format!("{start} tokens [{outer}] or [time], as `{name}` is an embedding");
    }
    let advice = match shape.iter().rposition(|&size| size == inputs) {
        _ if !array.has_floats() => String::new(),
        _ if inputs == 1 && shape.len() < 3 && shape.first() != Some(&1) => {
            "; add an axis for the one feature with x[..., None]".into()
        }
        Some(axis) if axis + 1 < shape.len() && shape.len() <= 3 => format!(
            "; if axis {axis} is the features, the axes are swapped: use numpy.moveaxis(x, {axis}, -1)"
        ),
        _ => String::new(),
    };
    format!("{start} floats [{outer}, {inputs}] or [time, {inputs}]{advice}")
}

/// A number that counts something, whatever type it was stored in.
pub fn whole(value: f64) -> Option<u32> {
    Some(value as u32).filter(|&count| f64::from(count) == value)
}

pub fn read_lengths(path: &Path) -> Result<Vec<usize>> {
    let wrong = |reason: String| format!("{}: {reason}", path.display());
    let array = Npy::read(path)?;
    if array.shape().len() > 1 {
        return Err(
            wrong(format!("lengths have the shape [batch], not {:?}", array.shape())).into()
        );
    }
    let convert = |(row, length): (usize, f64)| {
        let count = whole(length).ok_or_else(|| wrong(format!("row {row} has length {length}")))?;
        Ok(count as usize)
    };
    array.values(|length| length)?.into_iter().enumerate().map(convert).collect()
}

impl Sequences {
    /// Checks all of the input before any step runs.
    pub fn new(array: Npy, axes: Axes, lengths: Option<Vec<usize>>, model: &Model) -> Result<Self> {
        let (values, stored_tokens) = if model.vocabulary().is_some() {
            let stored = axes.batch_first(array.values(|token| token)?);
            // What is no token, such as -1 or NaN, is still fine as padding.
            let tokens = stored.mapv(|token| whole(token).unwrap_or(u32::MAX));
            (Values::Tokens(tokens.into_dimensionality()?), Some(stored))
        } else {
            let features = axes.batch_first(array.values(|feature| feature as f32)?);
            (Values::Features(features.into_dimensionality()?), None)
        };
        let sequences = Self { values, lengths };
        let (rows, steps) = sequences.size();
        let count = sequences.lengths.as_ref().map_or(rows, Vec::len);
        if count != rows {
            let is_swapped = count == steps && axes.0.is_some();
            let advice =
                if is_swapped { "; if batch and time are swapped, see --layout" } else { "" };
            return Err(format!(
                "it has {rows} rows of {steps} steps, but {count} lengths{advice}"
            )
            .into());
        }
        let input = sequences.input(0..rows, 0..steps, sequences.lengths.as_deref());
        match (input.step_words(model), stored_tokens) {
            (Err(Error::Token { row, step, vocabulary, .. }), Some(tokens)) => {
                let token = tokens[[row, step]];
                let fault = match token.fract() {
                    0.0 => format!("is outside the table of {vocabulary} tokens"),
                    _ => "is not a whole number, and the model starts with an embedding".into(),
                };
                Err(format!("token {token} at row {row}, step {step} {fault}").into())
            }
            (checked, _) => Ok(checked.map(|_| sequences)?),
        }
    }

    /// The number of rows and of steps.
    pub fn size(&self) -> (usize, usize) {
        match &self.values {
            Values::Features(array) => (array.dim().0, array.dim().1),
            Values::Tokens(array) => array.dim(),
        }
    }

    /// Part of the input. `lengths` are those of the part.
    pub fn input<'a>(
        &'a self,
        rows: Range<usize>,
        steps: Range<usize>,
        lengths: Option<&'a [usize]>,
    ) -> Input<'a> {
        let input = match &self.values {
            Values::Features(array) => Input::features(array.slice(s![rows, steps, ..])),
            Values::Tokens(array) => Input::tokens(array.slice(s![rows, steps])),
        };
        lengths.map_or(input, |lengths| input.lengths(lengths))
    }
}
