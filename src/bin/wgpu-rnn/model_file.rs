//! The arguments that name a model.

use std::path::PathBuf;

use wgpu_rnn::{Model, Weights};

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
        self.take(&Weights::open(&self.model)?)
    }

    pub fn take(&self, weights: &Weights) -> wgpu_rnn::Result<Model> {
        self.layers.as_ref().map_or_else(|| weights.network(), |list| weights.model(list))
    }
}
