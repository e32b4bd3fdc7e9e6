//! What training asks of a backend in one run of a region.

use ndarray::{ArrayView3, ArrayViewMut3};

use super::Region;
use crate::model::Objective;

/// One run of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Visit {
    pub region: Region,
    /// Whether its results are final. Only then does it add to what is summed over time:
    /// reductions, the loss, and the parameters' gradients.
    pub counted: bool,
    /// Whether it is the first to do so, and so starts the reductions.
    pub fresh: bool,
    /// Going forward, whether a backward run follows.
    pub taped: bool,
}

/// Where a forward run puts the outputs that its region gives.
pub(crate) enum Sink<'a, 'b> {
    Nowhere,
    /// One array for each output, over the whole input.
    Arrays(&'a mut [ArrayViewMut3<'b, f32>]),
    /// One for each output.
    Loss(&'a [Objective<'b>]),
}

/// Where a backward run takes those outputs' gradients from.
#[derive(Clone, Copy)]
pub(crate) enum Seed<'a, 'b> {
    /// Values at masked steps are ignored, even NaN.
    Arrays(&'a [ArrayView3<'b, f32>]),
    Loss(&'a [Objective<'b>]),
}

/// An array over the whole input for each input that has a gradient, or none if they are not wanted.
pub(crate) type InputGradients<'a, 'b> = &'a mut [Option<ArrayViewMut3<'b, f32>>];

impl Visit {
    /// The only run of a region.
    pub fn once(region: Region) -> Self {
        Self { region, counted: true, fresh: true, taped: true }
    }
}

impl<'b> Sink<'_, 'b> {
    pub fn reborrow(&mut self) -> Sink<'_, 'b> {
        match self {
            Self::Nowhere => Sink::Nowhere,
            Self::Arrays(arrays) => Sink::Arrays(arrays),
            Self::Loss(objectives) => Sink::Loss(objectives),
        }
    }
}
