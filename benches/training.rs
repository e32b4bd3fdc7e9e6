//! Times whole training steps on the CPU, loss and optimiser included. `benches/training.py` runs it
//! beside PyTorch.
//!
//! ```text
//! cargo bench --bench training -- ctc
//! ```

use std::time::{Duration, Instant};

use wgpu_rnn::ndarray::{Array2, Array3};
use wgpu_rnn::train::{Settings, Targets, Trainer};
use wgpu_rnn::{Activation, Backend, Builder, Input, Loss, Merge, Model, Optimizer, Result};

fn tokens(shape: (usize, usize), classes: usize, first: usize) -> Array2<u32> {
    Array2::from_shape_fn(shape, |(row, step)| {
        (first + (row * 7919 + step * step * 31) % classes) as u32
    })
}

fn features(shape: (usize, usize, usize)) -> Array3<f32> {
    Array3::from_shape_fn(shape, |(row, step, at)| ((row + 3 * step + 7 * at) as f32).sin())
}

/// Spread evenly from `shortest` to `longest`.
fn lengths(rows: usize, shortest: usize, longest: usize) -> Vec<usize> {
    (0..rows).map(|row| shortest + row * 7 % rows * (longest - shortest) / (rows - 1)).collect()
}

/// The median seconds of a step.
fn time<'a>(
    model: Builder,
    loss: Loss,
    input: Input,
    targets: impl Into<Targets<'a>>,
) -> Result<f64> {
    let (settings, targets) =
        (Settings::new(loss, Optimizer::adam(1e-3)).clip_norm(1.0), targets.into());
    let mut trainer = Trainer::new(&model.build(0)?, settings, Backend::Cpu)?;
    let (mut times, begun) = (Vec::new(), Instant::now());
    while times.len() < 5 || begun.elapsed() < Duration::from_secs(1) {
        let start = Instant::now();
        trainer.step(input, targets.clone())?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}

fn task(name: &str) -> Result<f64> {
    match name {
        "tiny" => {
            let (model, x) =
                (Model::builder(1).gru(8).dense(1, Activation::Linear), features((8, 16, 1)));
            time(model, Loss::MeanSquaredError, x.view().into(), x.cos().view())
        }
        "vocabulary" => {
            let model =
                Model::token_builder(50_000, 128).lstm(128).dense(50_000, Activation::Softmax);
            let (x, next) = (tokens((16, 32), 50_000, 0), tokens((16, 32), 49_999, 1));
            time(model, Loss::CrossEntropy, Input::tokens(x.view()), next.view())
        }
        "classifier" | "recurrent-dropout" => {
            let model = Model::token_builder(5000, 64).lstm(128).bidirectional(Merge::Concat);
            let model = model.recurrent_dropout(if name == "classifier" { 0.0 } else { 0.2 });
            let (x, lengths, classes) =
                (tokens((32, 100), 5000, 0), lengths(32, 10, 100), tokens((32, 1), 5, 0));
            let targets =
                Targets::classes(classes.column(0)).class_weights(&[1.0, 2.0, 0.5, 4.0, 1.0]);
            let model = model.final_state().dense(5, Activation::Softmax);
            time(model, Loss::CrossEntropy, Input::tokens(x.view()).lengths(&lengths), targets)
        }
        "ctc" => {
            let model = Model::builder(40)
                .lstm(128)
                .bidirectional(Merge::Concat)
                .dense(30, Activation::Softmax);
            let (x, labels) = (features((16, 200, 40)), tokens((16, 30), 29, 1));
            let (steps, counts) = (lengths(16, 100, 200), lengths(16, 10, 30));
            let (loss, targets) = (
                Loss::Ctc { blank: 0, zero_infinity: false },
                Targets::labels(labels.view(), &counts),
            );
            time(model, loss, Input::features(x.view()).lengths(&steps), targets)
        }
        _ => Err(wgpu_rnn::Error::Invalid(format!("there is no task {name:?}"))),
    }
}

fn main() -> Result<()> {
    let mut names = std::env::args().skip(1).filter(|argument| !argument.starts_with('-'));
    names.try_for_each(|name| task(&name).map(|seconds| println!("{seconds}")))
}
