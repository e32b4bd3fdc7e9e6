//! The largest sizes that the crate takes. A larger one is an [`Error::TooLarge`], returned
//! before anything is allocated for it.

use ndarray::{Array, Dimension, IntoDimension};

use crate::{Error, Result};

/// Units in one direction of a recurrent layer.
pub const UNITS: usize = 1 << 14;
/// Features that a layer takes or gives at each step.
pub const FEATURES: usize = 1 << 19;
/// Rows in an embedding table.
pub const VOCABULARY: usize = 1 << 24;
/// Layers in a model.
pub const LAYERS: usize = 1 << 10;
/// Inputs of a model, and its outputs.
pub const PORTS: usize = 32;
/// Axes of an array in a file, or in the layout of an input or output.
pub const AXES: usize = 16;
/// Steps that a window spans, and its stride and padding.
pub const WINDOW: usize = 1 << 14;
/// Groups of a convolution that is not depthwise.
pub const GROUPS: usize = 256;
/// Terms in a cell's [equations](crate::Equations), as they are written.
pub const CELL_TERMS: usize = 256;
/// A cell's states.
pub const CELL_STATES: usize = 8;
/// A cell's products with the input, and its recurrent ones.
pub const CELL_BLOCKS: usize = 8;
/// The different vectors that a cell's recurrent weights multiply.
pub const CELL_OPERANDS: usize = 4;
/// A cell's trained vectors.
pub const CELL_VECTORS: usize = 32;
/// The means in a cell.
pub const CELL_MEANS: usize = 16;
/// Heads of a recurrent layer.
pub const HEADS: usize = 256;
/// Parameters in a model.
pub const PARAMETERS: usize = 1 << 31;
/// Rows in a batch.
pub const BATCH: usize = 1 << 24;
/// Timesteps in one call. A stream may take any number of calls.
pub const STEPS: usize = 1 << 30;
/// The labels of one row, for CTC.
pub const LABELS: usize = 1 << 14;
/// Values in one input, output or state.
pub const VALUES: u64 = 1 << 33;

pub(crate) fn check(what: impl std::fmt::Display, limit: usize, actual: usize) -> Result<()> {
    Error::check_limit(what, limit as u64, actual as u64)
}

/// Checks the number of values in an array of this shape.
pub(crate) fn check_values(what: &str, shape: &[usize]) -> Result<u64> {
    let count = shape.iter().fold(1u64, |count, &size| count.saturating_mul(size as u64));
    Error::check_limit(format_args!("the number of values in {what}"), VALUES, count)?;
    Ok(count)
}

/// An array of zeros whose size a caller chose, so a refused allocation must not abort.
pub(crate) fn zeros<D: Dimension>(
    what: &str,
    shape: impl IntoDimension<Dim = D>,
) -> Result<Array<f32, D>> {
    let shape = shape.into_dimension();
    let count = check_values(what, shape.slice())?;
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    Array::from_shape_vec(shape, zeroed(what, count)?)
        .map_err(|error| Error::OutOfMemory(format!("{what}: {error}")))
}

/// The same as a list.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(what: &str, count: usize) -> Result<Vec<T>> {
    let bytes = (count as u64).saturating_mul(size_of::<T>() as u64);
    bytemuck::try_zeroed_vec(count)
        .map_err(|()| Error::OutOfMemory(format!("{what} takes {bytes} bytes")))
}
