//! Loading a model.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use wgpu_rnn::{Model, Result, Weights};

use crate::pointers::{checked, create, free, required, text};
use crate::status::{WgpuRnnStatus, guard};

/// A network and its weights. Any number of threads may use it.
#[derive(Debug)]
pub struct WgpuRnnModel(pub(crate) Model);

/// The sizes of a model's input and output.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct WgpuRnnModelInfo {
    /// The values of one step of the input; 1 for tokens.
    pub inputs: usize,
    /// The values of one step of the output.
    pub outputs: usize,
    /// The number of different tokens, or 0 if the model takes features.
    pub vocabulary: usize,
    /// Whether the output is [batch, steps, outputs], and not [batch, outputs].
    pub output_has_time: bool,
}

/// Reads a model's file. `layers` is a layer list such as "lstm,fc", or null for the whole network
/// that the file describes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgpu_rnn_model_load(
    path: *const c_char,
    layers: *const c_char,
    model: Option<&mut MaybeUninit<Option<Box<WgpuRnnModel>>>>,
) -> WgpuRnnStatus {
    create("model", model, || {
        // SAFETY: the header's rule for strings.
        let (path, layers) = unsafe { (text("path", path)?, text("layers", layers)?) };
        assemble(&Weights::open(required("path", path)?)?, layers)
    })
}

/// `wgpu_rnn_model_load` from a file's content, which is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgpu_rnn_model_from_bytes(
    bytes: *const u8,
    count: usize,
    layers: *const c_char,
    model: Option<&mut MaybeUninit<Option<Box<WgpuRnnModel>>>>,
) -> WgpuRnnStatus {
    create("model", model, || {
        // SAFETY: the header's rules for arrays and strings.
        let (bytes, layers) =
            unsafe { (&*checked("bytes", bytes, count)?, text("layers", layers)?) };
        assemble(&Weights::from_bytes(bytes)?, layers)
    })
}

fn assemble(weights: &Weights, layers: Option<&str>) -> Result<WgpuRnnModel> {
    let model = layers.map_or_else(|| weights.network(), |layers| weights.model(layers))?;
    match (model.input_ports(), model.output_ports()) {
        ([input], [_]) if input.has_time => Ok(WgpuRnnModel(model)),
        (inputs, outputs) => {
            let [inputs, outputs] =
                [inputs, outputs].map(|ports| Vec::from_iter(ports.iter().map(|port| &port.name)));
            Err(wgpu_rnn::Error::Unsupported(format!(
                "the C library runs models with one input, a sequence, and one output; this one \
                 takes {inputs:?} and gives {outputs:?}"
            )))
        }
    }
}

/// Fills `info`.
#[unsafe(no_mangle)]
pub extern "C" fn wgpu_rnn_model_info(
    model: Option<&WgpuRnnModel>,
    info: Option<&mut MaybeUninit<WgpuRnnModelInfo>>,
) -> WgpuRnnStatus {
    guard(|| {
        let model = &required("model", model)?.0;
        let (input, output) = (&model.input_ports()[0], &model.output_ports()[0]);
        required("info", info)?.write(WgpuRnnModelInfo {
            inputs: input.features,
            outputs: output.features,
            vocabulary: input.vocabulary.unwrap_or(0),
            output_has_time: output.has_time,
        });
        Ok(())
    })
}

/// Frees a model, or does nothing with null. Its runners stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn wgpu_rnn_model_free(model: Option<Box<WgpuRnnModel>>) {
    free(model);
}
