//! Writes models, a signal and Rust's results into the current folder, for `scripts/test-c`.
//!
//! It loads and runs models on the CPU, so it is also the program whose size that script checks.

use std::error::Error;
use std::fs;

use wgpu_rnn::ndarray::{Array3, array};
use wgpu_rnn::{Activation, Backend, Input, Merge, Model, Runner};

fn write<'a>(path: &str, values: impl IntoIterator<Item = &'a f32>) -> std::io::Result<()> {
    fs::write(path, Vec::from_iter(values.into_iter().flat_map(|value| value.to_ne_bytes())))
}

fn main() -> Result<(), Box<dyn Error>> {
    let amplifier = Model::builder(1).lstm(16).dense(1, Activation::Linear).build(1)?;
    amplifier.save("amplifier.safetensors")?;
    // The last block of 64 samples is a short one.
    let signal = Array3::from_shape_fn((1, 1000, 1), |(_, step, _)| (step as f32 * 0.06).sin());
    let runner = Runner::new(&Model::load("amplifier.safetensors")?, Backend::Cpu)?;
    write("signal.f32", &signal)?;
    write("amplified.f32", &runner.run(signal.view())?)?;

    let classifier = Model::token_builder(10, 4).gru(8).bidirectional(Merge::Concat).last();
    let classifier = classifier.dense(3, Activation::Softmax).build(2)?;
    classifier.save("classifier.safetensors")?;
    let tokens = array![[3, 1, 4], [9, 0, 0]];
    let input = Input::tokens(tokens.view()).lengths(&[3, 1]);
    Ok(write("classes.f32", &Runner::new(&classifier, Backend::Cpu)?.run(input)?)?)
}
