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
#[path = "../../support/sampler.rs"]
mod sampler;
#[path = "../../shakespeare/mod.rs"]
mod shakespeare;

use sampler::Sampler;
use wasm_bindgen::prelude::*;
use wgpu_rnn::ndarray::{Array2, array};
use wgpu_rnn::{Backend, Error, Input, Runner, Stream};

/// The Shakespeare model, ready on one backend.
#[wasm_bindgen]
pub struct Writer(Runner);

#[wasm_bindgen]
impl Writer {
    /// Takes the named backend. With no name it takes WebGPU, or the CPU where there is none.
    pub async fn open(backend: Option<String>) -> Result<Writer, JsError> {
        let model = shakespeare::model()?;
        Ok(Self(match backend {
            Some(name) => Runner::new_async(&model, name.parse::<Backend>()?).await?,
            None => match Runner::new_async(&model, Backend::Gpu).await {
                Err(Error::NoAdapter(_)) => Runner::new_async(&model, Backend::Cpu).await?,
                other => other?,
            },
        }))
    }

    /// `gpu`, `cpu` or `reference`.
    #[wasm_bindgen(getter)]
    pub fn backend(&self) -> String {
        self.0.backend().to_string()
    }

    /// The probability of each token after each character of the prompt, step by step.
    pub async fn probabilities(&self, prompt: String) -> Result<Vec<f32>, JsError> {
        let tokens = shakespeare::encode(&prompt)?;
        Ok(self.0.run_async(Input::tokens(tokens.view())).await?.into_iter().collect())
    }

    /// Starts to continue a prompt.
    pub fn start(&self, prompt: &str, temperature: f32, seed: u32) -> Result<Text, JsError> {
        let sampler = Sampler::new(temperature, seed.into())?;
        Ok(Text { stream: self.0.stream(1)?, sampler, unread: shakespeare::encode(prompt)? })
    }
}

/// A text that is being written. Its state stays on the backend.
#[wasm_bindgen]
pub struct Text {
    stream: Stream,
    sampler: Sampler,
    unread: Array2<u32>,
}

#[wasm_bindgen]
impl Text {
    /// Draws the next character.
    pub async fn next(&mut self) -> Result<String, JsError> {
        let probabilities = self.stream.run_async(Input::tokens(self.unread.view())).await?;
        let token = self.sampler.draw(&probabilities)?;
        self.unread = array![[token]];
        Ok(shakespeare::alphabet()[token as usize].into())
    }
}
