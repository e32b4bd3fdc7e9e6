//! The SIMD activations on a caller's slices, for the trainer's losses.

use std::cell::Cell;

use super::Settings;
use super::buffer::{self, Buffer};
use crate::{Activation, Result};

/// A function that writes the activation of one vector of this width into another.
pub(crate) fn activator(
    settings: Settings,
    width: usize,
) -> Result<impl Fn(Activation, &[f32], &mut [f32]) + Send + use<>> {
    let (kernels, padded) = (settings.kernels()?, Buffer::zeros(2, width)?);
    Ok(move |function, sums: &[f32], results: &mut [f32]| {
        let (from, to) = (padded.rows(), padded.rows().skip(1));
        buffer::write(sums, from.row(0));
        kernels.activate(function, width, 0..1, from, to);
        buffer::copy(to.row(0), Cell::from_mut(results).as_slice_of_cells());
    })
}
