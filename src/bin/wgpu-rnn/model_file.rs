//! The arguments that name a model.

use std::path::PathBuf;

use wgpu_rnn::{InputLayout, Model, Weights};

#[derive(clap::Args)]
pub struct ModelFile {
    /// A safetensors, PyTorch, ONNX or Keras file
    pub model: PathBuf,
    /// The layers to take, separated by commas, as in conv:relu:padding=1,rnn,@mean,fc:softmax
    ///
    /// An entry is a NAME from the file, or one of @last, @final, @first, @step=N, @mean, @max,
    /// @sum, @reverse, @flatten=STEPS, @max_pool=SIZE, @mean_pool=SIZE, @layer_norm, @rms_norm and
    /// @ACTIVATION.
    ///
    /// These may follow, each after a colon: an ACTIVATION, and a second for the gates; stride=N,
    /// dilation=N, groups=N, and padding=N, padding=BEFORE=AFTER, same or causal; layer_norm,
    /// rms_norm, batch_norm or prelu; epsilon=X.
    #[arg(long, value_name = "LIST")]
    pub layers: Option<String>,
}

impl ModelFile {
    pub fn load(&self) -> wgpu_rnn::Result<Model> {
        Ok(self.take_with_layout(&Weights::open(&self.model)?)?.0)
    }

    /// The model with the file's own inputs and outputs unless there is a layer list.
    pub fn take_as_declared(&self, weights: &Weights) -> wgpu_rnn::Result<(Model, InputLayout)> {
        match self.layers {
            Some(_) => self.take_with_layout(weights),
            None => weights.network_as_declared(),
        }
    }

    /// The model, and how its graph takes its input. A layer list is always batch-first.
    pub fn take_with_layout(&self, weights: &Weights) -> wgpu_rnn::Result<(Model, InputLayout)> {
        match &self.layers {
            Some(list) => Ok((weights.model(list)?, InputLayout::BatchFirst)),
            None => weights.network_with_layout(),
        }
    }
}
