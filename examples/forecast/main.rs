//! Trains a GRU to forecast the next value of a CSV column, and plots it on held-out rows.
//!
//! ```text
//! cargo run --release --example forecast -- sunspots.csv --column SUNACTIVITY
//! ```

mod column;
#[path = "../support/report.rs"]
mod report;

use std::error::Error;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use report::about;
use wgpu_rnn::ndarray::{Array1, Array2, Array3, aview1};
use wgpu_rnn::train::{Settings, Trainer};
use wgpu_rnn::{Activation, Backend, Loss, Model, Optimizer, Runner};

const BATCH: usize = 32;
const LEARNING_RATE: f32 = 0.01;

/// Learns to forecast one row ahead from the first four fifths of a column, and is tested on the
/// last fifth.
#[derive(Parser)]
struct Arguments {
    /// A UTF-8 CSV file with evenly spaced rows, oldest first; without one, two made-up cycles
    #[arg(requires = "column")]
    file: Option<PathBuf>,
    /// The heading of the column to forecast
    #[arg(long, requires = "file")]
    column: Option<String>,
    /// The decimal mark, where it is not a point
    #[arg(long, requires = "file")]
    decimal: Option<column::Decimal>,
    /// The past values that each forecast sees
    #[arg(long, default_value = "20")]
    window: NonZeroUsize,
    /// The number of updates
    #[arg(long, default_value = "300")]
    updates: NonZeroUsize,
    /// For the first weights and the order of the batches
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// auto, gpu, cpu or reference
    #[arg(long, default_value_t = Backend::Auto)]
    backend: Backend,
    /// The folder for forecast.svg
    #[arg(long, default_value = "target/forecast")]
    output: PathBuf,
}

fn two_cycles() -> Vec<f64> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let wave = |time: f64| 20.0 + 6.0 * (time / 2.0).sin() + 3.0 * (time / 7.0).sin();
    (0..500).map(|time| wave(time.into()) + random.random_range(-0.5..0.5)).collect()
}

/// Forecasts each value from `split` on, and then the one after the last, from those before it.
fn forecast(
    values: &[f64],
    split: usize,
    arguments: &Arguments,
) -> Result<Vec<f64>, Box<dyn Error>> {
    let (window, updates) = (arguments.window.get(), arguments.updates.get());
    // Even the scale comes from the training rows alone.
    let known = aview1(&values[..split]);
    let (mean, spread) = (known.sum() / split as f64, known.std(0.0));
    if !spread.is_normal() {
        return Err(format!("the first {split} values have a spread of {spread}").into());
    }
    let scaled: Vec<f32> = values.iter().map(|value| ((value - mean) / spread) as f32).collect();
    let before = |times: &[usize]| {
        let shape = (times.len(), window, 1);
        Array3::from_shape_fn(shape, |(row, step, _)| scaled[times[row] - window + step])
    };

    // The network gives the change from the last value, which also suits a series with a trend.
    let model =
        Model::builder(1).gru(16).last().dense(1, Activation::Linear).build(arguments.seed)?;
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adamw(LEARNING_RATE, 0.01));
    let mut trainer = Trainer::new(&model, settings.clip_norm(1.0), arguments.backend)?;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(arguments.seed);
    let bar = report::progress_bar(updates);
    for update in 0..updates {
        let times = [(); BATCH].map(|()| random.random_range(window..split));
        let change = |(row, _): (usize, _)| scaled[times[row]] - scaled[times[row] - 1];
        let changes = Array2::from_shape_fn((BATCH, 1), change);
        trainer.set_learning_rate(LEARNING_RATE * (1.0 - update as f32 / updates as f32))?;
        let loss = trainer.step(before(&times).view(), changes.view())?;
        bar.set_message(format!("loss {loss:.3}"));
        bar.inc(1);
    }
    bar.finish_and_clear();

    let times: Vec<usize> = (split..=values.len()).collect();
    let changes = Runner::new(&trainer.model()?, arguments.backend)?.run(before(&times).view())?;
    let next = |(time, &change): (&usize, &f32)| values[time - 1] + spread * f64::from(change);
    Ok(times.iter().zip(&changes).map(next).collect())
}

fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let name = arguments.column.as_deref().unwrap_or("value");
    let values = match &arguments.file {
        Some(path) => {
            let text = std::fs::read_to_string(path).map_err(about(path))?;
            column::read(&text, name, arguments.decimal).map_err(about(path))?
        }
        None => two_cycles(),
    };
    let (count, split) = (values.len(), values.len() * 4 / 5);
    if split <= arguments.window.get() {
        let window = arguments.window;
        return Err(format!("{count} values are too few for a --window of {window}").into());
    }
    report::prepare_outputs(&arguments.output, &["forecast.svg"], arguments.file.as_deref())?;
    let forecasts = forecast(&values, split, &arguments)?;

    let actual = &values[split..];
    let error = |guesses: &[f64]| {
        let errors: Array1<f64> = actual.iter().zip(guesses).map(|(a, b)| a - b).collect();
        (errors.pow2().sum() / actual.len() as f64).sqrt() as f32
    };
    println!("root mean square error on the last {} of {count} values", actual.len());
    println!("  the GRU: {}", error(&forecasts));
    println!("  repeating the last value: {}", error(&values[split - 1..]));
    println!("forecast for the next row: {}", forecasts[actual.len()] as f32);

    let points = |values: &[f64]| {
        values.iter().enumerate().map(|(at, &value)| ((split + 1 + at) as f64, value)).collect()
    };
    let path = arguments.output.join("forecast.svg");
    let lines = [("actual", points(actual)), ("forecast", points(&forecasts))];
    report::plot(&path, ["row", name], &lines)?;
    println!("wrote {}", path.display());
    Ok(())
}

fn main() -> ExitCode {
    let result = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    ExitCode::from(u8::from(result.is_err()))
}
