//! The character model that `scripts/train_shakespeare.py` trained in PyTorch: an embedding, two
//! Elman layers and an output layer.

use wgpu_rnn::ndarray::{Array1, Array2, Axis};
use wgpu_rnn::{Error, Model, Result, Weights};

/// The model, which gives the probability of each next token at each step.
pub fn model() -> Result<Model> {
    // A state dict records neither the order of its layers nor their activations.
    Weights::from_bytes(include_bytes!("weights.safetensors"))?.model("embed,rnn:tanh,head:softmax")
}

/// The character of each token.
pub fn alphabet() -> Vec<char> {
    std::iter::once('\n').chain(' '..='~').collect()
}

/// The tokens of a prompt, `[1, time]`. An empty prompt stands for the start of a line.
pub fn encode(prompt: &str) -> Result<Array2<u32>> {
    let alphabet = alphabet();
    let token = |character: char| match alphabet.binary_search(&character) {
        Ok(token) => Ok(token as u32),
        Err(_) => Err(Error::Invalid(format!(
            "the model knows printable ASCII and line breaks, but the prompt holds {character:?}"
        ))),
    };
    let prompt = if prompt.is_empty() { "\n" } else { prompt };
    let tokens: Array1<u32> = prompt.chars().map(token).collect::<Result<_>>()?;
    Ok(tokens.insert_axis(Axis(0)))
}
