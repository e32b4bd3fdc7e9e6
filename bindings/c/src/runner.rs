//! A model on a backend.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use wgpu_rnn::{Options, Runner};

use crate::input::{WgpuRnnInput, view_arrays};
use crate::model::WgpuRnnModel;
use crate::pointers::{create, free, required, text};
use crate::status::{WgpuRnnStatus, guard};

/// A model whose weights are packed for one backend. Any number of threads may use it.
#[derive(Debug)]
pub struct WgpuRnnRunner(pub(crate) Runner);

/// Where and how a model runs. All zeros are the defaults.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct WgpuRnnOptions {
    /// "auto", "cpu", "gpu" or "reference". Null is "auto".
    pub backend: *const c_char,
    /// "f32", "f16", "bf16" or "int8". Null is the model's own.
    pub precision: *const c_char,
    /// The most threads that one call may use, the caller's included. 0 is one for each core.
    pub threads: usize,
}

/// Prepares a model. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgpu_rnn_runner_new(
    model: Option<&WgpuRnnModel>,
    options: Option<&WgpuRnnOptions>,
    runner: Option<&mut MaybeUninit<Option<Box<WgpuRnnRunner>>>>,
) -> WgpuRnnStatus {
    create("runner", runner, || {
        let WgpuRnnOptions { backend, precision, threads } = options.copied().unwrap_or_default();
        // SAFETY: the header's rule for strings.
        let (backend, precision) =
            unsafe { (text("backend", backend)?, text("precision", precision)?) };
        let mut options = Options::new(backend.unwrap_or("auto").parse()?);
        if let Some(precision) = precision {
            options = options.precision(precision.parse()?);
        }
        if threads > 0 {
            options = options.threads(threads);
        }
        Runner::new(&required("model", model)?.0, options).map(WgpuRnnRunner)
    })
}

/// Runs whole sequences from the model's initial state. `output_count` must be the output's exact
/// number of values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgpu_rnn_runner_run(
    runner: Option<&WgpuRnnRunner>,
    input: Option<&WgpuRnnInput>,
    output: *mut f32,
    output_count: usize,
) -> WgpuRnnStatus {
    guard(|| {
        let runner = &required("runner", runner)?.0;
        // SAFETY: the header's rule for arrays.
        let (input, output) =
            unsafe { view_arrays(runner.model(), input, (output, output_count))? };
        runner.run_into(input, output)
    })
}

/// Frees a runner, or does nothing with null. Its streams stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn wgpu_rnn_runner_free(runner: Option<Box<WgpuRnnRunner>>) {
    free(runner);
}
