//! Rows whose state is carried from call to call.

use std::mem::MaybeUninit;

use wgpu_rnn::{Model, Stream};

use crate::input::{WgpuRnnInput, slices, view_arrays};
use crate::pointers::{create, free, required};
use crate::runner::WgpuRnnRunner;
use crate::status::{WgpuRnnStatus, guard};

/// A fixed number of rows whose state is carried from call to call. One thread at a time may use it.
#[derive(Debug)]
pub struct WgpuRnnStream {
    model: Model,
    stream: Stream,
}

/// Opens a stream of `batch` rows at the model's initial state. The model must be causal.
#[unsafe(no_mangle)]
pub extern "C" fn wgpu_rnn_stream_new(
    runner: Option<&WgpuRnnRunner>,
    batch: usize,
    stream: Option<&mut MaybeUninit<Option<Box<WgpuRnnStream>>>>,
) -> WgpuRnnStatus {
    create("stream", stream, || {
        let runner = &required("runner", runner)?.0;
        Ok(WgpuRnnStream { model: runner.model().clone(), stream: runner.stream(batch)? })
    })
}

/// Runs the next steps of every row. A call that is refused leaves the state as it was. On the CPU
/// with one thread it allocates nothing and takes no lock, once a call of that size has been made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgpu_rnn_stream_run(
    stream: Option<&mut WgpuRnnStream>,
    input: Option<&WgpuRnnInput>,
    output: *mut f32,
    output_count: usize,
) -> WgpuRnnStatus {
    guard(|| {
        let WgpuRnnStream { model, stream } = required("stream", stream)?;
        // SAFETY: the header's rule for arrays.
        let (input, output) = unsafe { view_arrays(model, input, (output, output_count))? };
        stream.run_into(input, output)
    })
}

/// The same for one step, with `[batch, inputs]` features and no lengths. It is the cheapest call for
/// a single audio sample.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgpu_rnn_stream_step(
    stream: Option<&mut WgpuRnnStream>,
    features: *const f32,
    count: usize,
    output: *mut f32,
    output_count: usize,
) -> WgpuRnnStatus {
    guard(|| {
        let stream = &mut required("stream", stream)?.stream;
        // SAFETY: the header's rule for arrays.
        let (input, output) = unsafe { slices((features, count), (output, output_count))? };
        stream.step(input, output)
    })
}

/// Returns every row to the model's initial state.
#[unsafe(no_mangle)]
pub extern "C" fn wgpu_rnn_stream_reset(stream: Option<&mut WgpuRnnStream>) -> WgpuRnnStatus {
    guard(|| required("stream", stream)?.stream.reset())
}

/// Returns one row to the model's initial state.
#[unsafe(no_mangle)]
pub extern "C" fn wgpu_rnn_stream_reset_row(
    stream: Option<&mut WgpuRnnStream>,
    row: usize,
) -> WgpuRnnStatus {
    guard(|| required("stream", stream)?.stream.reset_rows(&[row]))
}

/// Frees a stream, or does nothing with null.
#[unsafe(no_mangle)]
pub extern "C" fn wgpu_rnn_stream_free(stream: Option<Box<WgpuRnnStream>>) {
    free(stream);
}
