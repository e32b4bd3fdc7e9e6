//! The SIMD activations on a caller's slices, for the trainer's losses.

use super::Settings;
use super::buffer::{self, Buffer};
use crate::{Activation, Result};

/// A function that writes the activation of one vector of this width into another.
pub(crate) fn activator(
    settings: Settings,
    width: usize,
) -> Result<impl FnMut(Activation, &[f32], &mut [f32]) + Send + use<>> {
    let (kernels, mut from, mut to) =
        (settings.kernels()?, Buffer::zeros(1, width)?, Buffer::zeros(1, width)?);
    Ok(move |function, sums: &[f32], results: &mut [f32]| {
        buffer::copy(sums, from.values_mut());
        kernels.activate(function, width, from.rows(), to.rows_mut());
        buffer::copy(to.values(), results);
    })
}
