//! The arrays of one call.

use std::ops::Range;

use wgpu_rnn::ndarray::{ArrayView, ArrayViewMutD};
use wgpu_rnn::{Error, Input, Model, Result};

use crate::pointers::{checked, required};

/// A batch of sequences. Exactly one of `features` and `tokens` is not null.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct WgpuRnnInput {
    /// [batch, steps, inputs].
    pub features: *const f32,
    /// [batch, steps].
    pub tokens: *const u32,
    /// The number of values in that array.
    pub count: usize,
    /// The number of rows.
    pub batch: usize,
    /// The number of steps in each row.
    pub steps: usize,
    /// [batch]: the leading steps that count in each row. Null if all do.
    pub lengths: *const usize,
}

/// Views the caller's arrays, with no allocation.
///
/// # Safety
///
/// Each pointer follows the header's rule for arrays, for `'a`.
pub(crate) unsafe fn view_arrays<'a>(
    model: &Model,
    input: Option<&WgpuRnnInput>,
    (output, output_count): (*mut f32, usize),
) -> Result<(Input<'a>, ArrayViewMutD<'a, f32>)> {
    let WgpuRnnInput { features, tokens, count, batch, steps, lengths } =
        *required("input", input)?;
    let output = checked("output", output, output_count)?;
    let written = addresses(output);
    // SAFETY: the caller's promise, and nothing that is read overlaps what is written.
    unsafe {
        let input = match (features.is_null(), tokens.is_null()) {
            (false, true) => {
                let (shape, values) =
                    ([batch, steps, model.inputs()], read("features", features, count, &written)?);
                check_count("features", &shape, count)?;
                Input::features(ArrayView::from_shape(shape, values).map_err(too_large)?)
            }
            (true, false) => {
                let (shape, values) = ([batch, steps], read("tokens", tokens, count, &written)?);
                check_count("tokens", &shape, count)?;
                Input::tokens(ArrayView::from_shape(shape, values).map_err(too_large)?)
            }
            _ => {
                let reason = "exactly one of `features` and `tokens` must be null";
                return Err(Error::Invalid(reason.into()));
            }
        };
        let input = match lengths.is_null() {
            true => input,
            false => input.lengths(read("lengths", lengths, batch, &written)?),
        };
        Ok((input, shape_output(model, (batch, steps), &mut *output)?))
    }
}

/// The same for plain features.
///
/// # Safety
///
/// Each pointer follows the header's rule for arrays, for `'a`.
pub(crate) unsafe fn slices<'a>(
    (features, count): (*const f32, usize),
    (output, output_count): (*mut f32, usize),
) -> Result<(&'a [f32], &'a mut [f32])> {
    let output = checked("output", output, output_count)?;
    // SAFETY: the caller's promise, and what is read does not overlap what is written.
    unsafe { Ok((read("features", features, count, &addresses(output))?, &mut *output)) }
}

/// # Safety
///
/// The array follows the header's rule, for `'a`.
unsafe fn read<'a, T>(
    name: &str,
    start: *const T,
    count: usize,
    written: &Range<usize>,
) -> Result<&'a [T]> {
    let array = checked(name, start, count)?;
    let own = addresses(array);
    if own.start.max(written.start) < own.end.min(written.end) {
        return Err(Error::Invalid(format!("`output` overlaps `{name}`")));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { &*array })
}

fn addresses<T>(array: *mut [T]) -> Range<usize> {
    array.addr()..array.addr().saturating_add(array.len() * size_of::<T>())
}

/// A layer may change the number of steps, so that is taken from the count, and the run checks it.
fn shape_output<'a>(
    model: &Model,
    (batch, steps): (usize, usize),
    values: &'a mut [f32],
) -> Result<ArrayViewMutD<'a, f32>> {
    let (count, width) = (values.len(), model.outputs());
    let each_step = batch.saturating_mul(width);
    let steps = if each_step > 0 && count % each_step == 0 { count / each_step } else { steps };
    let shape: &[usize] =
        if model.output_ports()[0].has_time { &[batch, steps, width] } else { &[batch, width] };
    check_count("output", shape, count)?;
    ArrayViewMutD::from_shape(shape, values).map_err(too_large)
}

fn check_count(name: &str, shape: &[usize], count: usize) -> Result<()> {
    if shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size)) == Some(count) {
        return Ok(());
    }
    Err(Error::Shape { what: format!("`{name}`"), expected: shape.to_vec(), actual: vec![count] })
}

/// An empty array can still have an axis that no view can hold.
fn too_large(error: wgpu_rnn::ndarray::ShapeError) -> Error {
    Error::Invalid(format!("`batch` or `steps` is too large: {error}"))
}
