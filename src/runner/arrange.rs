//! Between arrays in a port's own layout and the batch-first ones that a model runs on.

use arrayvec::ArrayVec;
use ndarray::{
    ArrayD, ArrayView, ArrayViewD, ArrayViewMutD, Axis, Dimension, Ix3, IxDyn, ShapeBuilder,
};

use super::Feed;
use crate::model::limits;
use crate::{Error, Input, Layer, Model, Port, PortAxis, Result};

/// Where the values of a port's array lie in a row-major `[rows, steps, features]`.
pub(super) struct Arrangement {
    /// The array's shape.
    pub merged: IxDyn,
    /// The same, with an axis each for the rows and the steps where they share one.
    shape: IxDyn,
    strides: IxDyn,
}

impl Arrangement {
    pub fn new(port: &Port, (rows, steps): (usize, usize)) -> Self {
        let (batch, time) = ((rows, steps.saturating_mul(port.features)), (steps, port.features));
        let [mut merged, mut shape, mut strides] =
            [(); 3].map(|()| ArrayVec::<usize, { limits::AXES + 1 }>::new());
        for axis in &port.layout {
            let parts: &[_] = match *axis {
                PortAxis::Batch => &[batch],
                PortAxis::Time => &[time],
                PortAxis::BatchTime => &[batch, time],
                PortAxis::TimeBatch => &[time, batch],
                PortAxis::Features { size, stride } => &[(size, stride)],
            };
            merged.push(parts.iter().fold(1usize, |size, part| size.saturating_mul(part.0)));
            shape.extend(parts.iter().map(|part| part.0));
            strides.extend(parts.iter().map(|&(size, stride)| if size > 1 { stride } else { 0 }));
        }
        Self { merged: IxDyn(&merged), shape: IxDyn(&shape), strides: IxDyn(&strides) }
    }

    pub fn len(&self) -> usize {
        self.merged.slice().iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// Whether the array, if row-major, has its values in the model's order.
    pub fn is_batch_first(&self) -> bool {
        self.strides.slice().iter().filter(|&&stride| stride > 0).is_sorted_by(|a, b| a >= b)
    }

    /// Fills the port's array from the model's, which is not empty.
    pub fn restore(&self, values: &[f32], array: &mut ArrayD<f32>) {
        let source =
            ArrayViewD::from_shape(self.shape.clone().strides(self.strides.clone()), values);
        let target = array.view_mut().into_shape_with_order(self.shape.clone());
        copy(source.expect("the layout was checked"), target.expect("it is row-major"), |it| it);
    }

    /// Fills the model's array from the port's.
    fn gather<T: Copy, U: Copy + Default>(
        &self,
        array: &ArrayViewD<T>,
        values: &mut Vec<U>,
        convert: impl Fn(T) -> U,
    ) -> Result<()> {
        let values = resize(values, array.len())?;
        if !values.is_empty() {
            let shape = self.shape.clone().strides(self.strides.clone());
            let target = ArrayViewMutD::from_shape(shape, values).expect("it was checked");
            copy(array.view(), target, convert);
        }
        Ok(())
    }
}

/// The inner loop runs along the longest of the last two axes, as a state's last may have two values.
fn copy<T: Copy, U>(
    mut source: ArrayViewD<T>,
    mut target: ArrayViewMutD<U>,
    convert: impl Fn(T) -> U,
) {
    if let [.., outer, inner] = *source.shape()
        && inner < outer.min(16)
    {
        let last = source.ndim() - 1;
        source.swap_axes(last - 1, last);
        target.swap_axes(last - 1, last);
    }
    target.zip_mut_with(&source, |target, &value| *target = convert(value));
}

pub(super) fn resize<T: Copy + Default>(values: &mut Vec<T>, count: usize) -> Result<&mut [T]> {
    let more = count.saturating_sub(values.len());
    values.try_reserve(more).map_err(|error| Error::OutOfMemory(error.to_string()))?;
    values.resize(count, T::default());
    Ok(values)
}

/// One input of a call, batch-first. It keeps its memory between calls.
#[derive(Default)]
pub(super) struct Staged {
    /// `None` if one row stands for all.
    pub rows: Option<usize>,
    pub steps: usize,
    /// Whether the caller's array serves as it is.
    is_borrowed: bool,
    features: Vec<f32>,
    tokens: Vec<u32>,
    lengths: Vec<usize>,
    /// What a negative token counts back from; zero if its tables differ in size.
    table_end: i64,
}

impl Staged {
    pub fn new(model: &Model, port: &Port) -> Self {
        let is_smallest = |(layer, sources): (&Layer, &Vec<_>)| match layer {
            Layer::Embedding(layer) if *sources == [port.value] => {
                Some(layer.table.nrows()) == port.vocabulary
            }
            _ => true,
        };
        let is_one_size = model.outlines().iter().zip(model.sources()).all(is_smallest);
        let table_end = port.vocabulary.filter(|_| is_one_size).unwrap_or(0) as i64;
        Self { table_end, ..Self::default() }
    }

    /// [`input`](Self::input) must be given the same array.
    pub fn take(&mut self, port: &Port, feed: &Feed) -> Result<()> {
        let arrangement = self.measure(port, feed)?;
        self.is_borrowed = port.vocabulary.is_none()
            && arrangement.is_batch_first()
            && matches!(feed, Feed::Floats(values) if values.is_standard_layout());
        if self.is_borrowed { Ok(()) } else { self.gather(port, &arrangement, feed) }
    }

    pub fn copy(&mut self, port: &Port, feed: &Feed) -> Result<()> {
        let arrangement = self.measure(port, feed)?;
        self.is_borrowed = false;
        self.gather(port, &arrangement, feed)
    }

    pub fn zero(&mut self, port: &Port) -> Result<()> {
        if port.layout.contains(&PortAxis::Time) {
            let reason = "has a time axis, so the first call must give it";
            return Err(Error::Invalid(format!("`{}` {reason}", port.name)));
        }
        (self.rows, self.steps, self.is_borrowed) = (None, 1, false);
        resize(&mut self.features, port.features)?.fill(0.0);
        resize(&mut self.tokens, 1)?.fill(0);
        Ok(())
    }

    fn measure(&mut self, port: &Port, feed: &Feed) -> Result<Arrangement> {
        let shape = match feed {
            Feed::Floats(values) => values.shape(),
            Feed::Integers(values) => values.shape(),
        };
        let size = |axis| shape.get(port.layout.iter().position(|&it| it == axis)?).copied();
        (self.rows, self.steps) = (size(PortAxis::Batch), size(PortAxis::Time).unwrap_or(1));
        let size = (self.rows.unwrap_or(1), self.steps);
        let arrangement = Arrangement::new(port, size);
        if arrangement.merged.slice() != shape {
            let (name, layout) = (&port.name, port.layout_text());
            return Err(Error::Invalid(format!("`{name}` is {shape:?}; the model takes {layout}")));
        }
        limits::check("the number of steps", limits::STEPS, self.steps)?;
        limits::check_values("the input", &[size.0, size.1, port.features])?;
        Ok(arrangement)
    }

    fn gather(&mut self, port: &Port, arrangement: &Arrangement, feed: &Feed) -> Result<()> {
        // What is no token is fine as padding, and is otherwise outside every table.
        let token = |token: Option<i64>| {
            let token = token.map(|token| if token < 0 { token + self.table_end } else { token });
            token.and_then(|token| u32::try_from(token).ok()).unwrap_or(u32::MAX)
        };
        match (feed, port.vocabulary) {
            (Feed::Floats(x), None) => arrangement.gather(x, &mut self.features, |it| it),
            (Feed::Integers(x), None) => arrangement.gather(x, &mut self.features, |it| it as f32),
            (Feed::Floats(x), _) => arrangement.gather(x, &mut self.tokens, |it| token(whole(it))),
            (Feed::Integers(x), _) => arrangement.gather(x, &mut self.tokens, |it| token(Some(it))),
        }
    }

    pub fn take_lengths(&mut self, name: &str, feed: &Feed) -> Result<()> {
        self.lengths.clear();
        let mut push = |length: Option<i64>| {
            let row = self.lengths.len();
            limits::check("the batch size", limits::BATCH, row)?;
            let length = length.and_then(|length| usize::try_from(length).ok());
            let fault = || Error::Invalid(format!("`{name}` holds no length at row {row}"));
            self.lengths.push(length.ok_or_else(fault)?);
            Ok(())
        };
        match feed {
            Feed::Floats(values) => values.iter().try_for_each(|&length| push(whole(length))),
            Feed::Integers(values) => values.iter().try_for_each(|&length| push(Some(length))),
        }
    }

    /// `all_rows` are those of the call.
    pub fn input<'a>(
        &'a self,
        port: &Port,
        feed: Option<&'a Feed>,
        all_rows: usize,
    ) -> Result<Input<'a>> {
        let features = match feed {
            Some(Feed::Floats(values)) if self.is_borrowed => values.as_slice(),
            _ => None,
        };
        let features = features.unwrap_or(&self.features);
        let input = match (port.vocabulary, port.has_time) {
            (None, true) => Input::features(self.view(port, features, all_rows)?),
            (None, false) => {
                Input::vectors(self.view(port, features, all_rows)?.remove_axis(Axis(1)))
            }
            (Some(_), has_time) => {
                let tokens = self.view(port, &self.tokens, all_rows)?.remove_axis(Axis(2));
                if has_time {
                    Input::tokens(tokens)
                } else {
                    Input::ids(tokens.remove_axis(Axis(1)))
                }
            }
        };
        Ok(if port.lengths.is_some() { input.lengths(&self.lengths) } else { input })
    }

    fn view<'a, T>(
        &self,
        port: &Port,
        values: &'a [T],
        all_rows: usize,
    ) -> Result<ArrayView<'a, T, Ix3>> {
        let shape = Ix3(self.rows.unwrap_or(all_rows), self.steps, port.features);
        limits::check_values("the input", shape.slice())?;
        let view = match self.rows {
            None if !values.is_empty() => {
                ArrayView::from_shape(shape.strides(Ix3(0, port.features, 1)), values)
            }
            _ => ArrayView::from_shape(shape, values),
        };
        view.map_err(|error| Error::Invalid(format!("`{}`: {error}", port.name)))
    }
}

fn whole(value: f32) -> Option<i64> {
    (value.fract() == 0.0).then_some(value as i64)
}
