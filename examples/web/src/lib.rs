//! The Rust half of a page that continues a prompt, on WebGPU or else on the CPU, and that checks
//! and times the visitor's GPU.
//!
//! A browser cannot wait for its GPU, so every call into the crate is one of the `_async` ones.

mod device;
#[cfg(feature = "check")]
mod every_cell;
#[cfg(feature = "check")]
#[path = "../../../tests/suite/numbers.rs"]
mod numbers;
#[cfg(feature = "check")]
#[path = "../../../tests/suite/precision/scalar_model.rs"]
mod scalar_model;
#[path = "../../shakespeare/mod.rs"]
mod shakespeare;
#[path = "../../support/text.rs"]
mod text;

use wasm_bindgen::prelude::*;
use wgpu_rnn::ndarray::{Array2, s};
use wgpu_rnn::{Backend, Input, Runner, Sampling, Stream};

/// The tokens of a prompt that are read in one go: some tens of milliseconds on a CPU.
const PROMPT_PIECE: usize = 500;

/// The Shakespeare model, ready on one backend.
#[wasm_bindgen]
pub struct Writer(Runner);

#[wasm_bindgen]
impl Writer {
    /// Takes the named backend.
    pub async fn open(backend: String) -> Result<Writer, JsError> {
        Ok(Self(Runner::new_async(&shakespeare::model()?, backend.parse::<Backend>()?).await?))
    }

    /// `gpu`, `cpu` or `reference`.
    #[wasm_bindgen(getter)]
    pub fn backend(&self) -> String {
        self.0.backend().to_string()
    }

    /// The probability of each token after each character of the prompt, step by step.
    pub async fn probabilities(&self, prompt: String) -> Result<Vec<f32>, JsError> {
        let tokens = text::encode(&prompt, &shakespeare::alphabet())?;
        Ok(self.0.run_async(Input::tokens(tokens.view())).await?.into_iter().collect())
    }

    /// Fails if the model cannot read this prompt.
    pub fn check(prompt: &str) -> Result<(), JsError> {
        Ok(text::encode(prompt, &shakespeare::alphabet()).map(drop)?)
    }

    /// Starts to continue a prompt.
    pub fn start(&self, prompt: &str, temperature: f32, seed: u32) -> Result<Text, JsError> {
        Ok(Text {
            stream: self.0.stream(1)?,
            sampling: Sampling::new(seed.into()).temperature(temperature),
            unread: text::encode(prompt, &shakespeare::alphabet())?,
        })
    }
}

/// A text that is being written. Its state stays on the backend.
#[wasm_bindgen]
pub struct Text {
    stream: Stream,
    sampling: Sampling,
    unread: Array2<u32>,
}

#[wasm_bindgen]
impl Text {
    /// Draws this many characters; or none, while it reads a piece of a long prompt.
    pub async fn next(&mut self, count: usize) -> Result<String, JsError> {
        if self.unread.len() > PROMPT_PIECE {
            self.stream.run_async(Input::tokens(self.unread.slice(s![.., ..PROMPT_PIECE]))).await?;
            self.unread.slice_collapse(s![.., PROMPT_PIECE..]);
            return Ok(String::new());
        }
        let prompt = Input::tokens(self.unread.view());
        let tokens = self.stream.generate_async(prompt, count.max(1), &self.sampling).await?.tokens;
        self.unread = tokens.slice(s![.., -1..]).to_owned();
        Ok(text::decode(&tokens, &shakespeare::alphabet()))
    }
}
