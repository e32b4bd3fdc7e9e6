//! The character model that `scripts/train_shakespeare.py` trained in PyTorch: an embedding, two
//! Elman layers and an output layer.

use wgpu_rnn::{Model, Result, Weights};

/// The model, which gives the probability of each next token at each step.
pub fn model() -> Result<Model> {
    // A state dict records neither the order of its layers nor their activations.
    Weights::from_bytes(include_bytes!("weights.safetensors"))?.model("embed,rnn:tanh,head:softmax")
}

/// The character of each token.
pub fn alphabet() -> Vec<char> {
    std::iter::once('\n').chain(' '..='~').collect()
}
