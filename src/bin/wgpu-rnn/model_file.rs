//! The arguments that name a model.

use std::path::PathBuf;

use wgpu_rnn::{InputLayout, Model, Weights};

#[derive(clap::Args)]
pub struct ModelFile {
    /// A safetensors, PyTorch, ONNX or Keras file
    pub model: PathBuf,
    /// The layers to take, separated by commas: NAME, NAME:ACTIVATION, NAME:ACTIVATION:GATE, @last
    /// or @final
    #[arg(long, value_name = "LIST")]
    pub layers: Option<String>,
}

impl ModelFile {
    pub fn load(&self) -> wgpu_rnn::Result<Model> {
        Ok(self.take_with_layout(&Weights::open(&self.model)?)?.0)
    }

    /// The model, and how its graph takes its input. A layer list is always batch-first.
    pub fn take_with_layout(&self, weights: &Weights) -> wgpu_rnn::Result<(Model, InputLayout)> {
        match &self.layers {
            Some(list) => Ok((weights.model(list)?, InputLayout::BatchFirst)),
            None => weights.network_with_layout(),
        }
    }
}
