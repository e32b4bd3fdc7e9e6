//! Trains a GRU to forecast the next rows of some CSV columns, saves it, and plots it on held-out
//! rows.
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
use column::Column;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use report::about;
use wgpu_rnn::ndarray::{Array1, Array2, Array3, ArrayView2, Axis, Ix3, s};
use wgpu_rnn::train::{Fit, Settings, Trainer};
use wgpu_rnn::{
    Activation, Backend, Graph, Loss, Model, Operation, Optimizer, Rescale, Runner, Selector,
};

const LEARNING_RATE: f32 = 0.01;

/// Learns to forecast from the first four fifths of a file's rows, and is tested on the last fifth.
#[derive(Parser)]
struct Arguments {
    /// A UTF-8 CSV file with evenly spaced rows, oldest first; without one, two made-up cycles
    #[arg(requires = "column")]
    file: Option<PathBuf>,
    /// The heading of a column to forecast; give it once for each
    #[arg(long, requires = "file")]
    column: Vec<String>,
    /// The decimal mark, where it is not a point
    #[arg(long, requires = "file")]
    decimal: Option<column::Decimal>,
    /// The past rows that each forecast sees
    #[arg(long, default_value = "20")]
    window: NonZeroUsize,
    /// The rows ahead that it gives
    #[arg(long, default_value = "1")]
    horizon: NonZeroUsize,
    /// The number of updates
    #[arg(long, default_value = "300")]
    updates: NonZeroUsize,
    /// For the first weights and the order of the batches
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// auto, gpu, cpu or reference
    #[arg(long, default_value_t = Backend::Auto)]
    backend: Backend,
    /// The folder for forecast.svg and model.safetensors
    #[arg(long, default_value = "target/forecast")]
    output: PathBuf,
}

fn two_cycles() -> Vec<f64> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let wave = |time: f64| 20.0 + 6.0 * (time / 2.0).sin() + 3.0 * (time / 7.0).sin();
    (0..500).map(|time| wave(time.into()) + random.random_range(-0.5..0.5)).collect()
}

/// `[windows, steps, columns]`: each run of this many rows.
fn windows(rows: ArrayView2<f32>, steps: usize) -> Array3<f32> {
    let shape = (rows.nrows() + 1 - steps, steps, rows.ncols());
    Array3::from_shape_fn(shape, |(first, step, column)| rows[[first + step, column]])
}

/// A model from `[batch, window, columns]` to `[batch, horizon, columns]`, in the file's own units.
fn train(rows: ArrayView2<f32>, arguments: &Arguments) -> Result<Model, Box<dyn Error>> {
    let (window, horizon, columns) =
        (arguments.window.get(), arguments.horizon.get(), rows.ncols());
    let (mean, spread) =
        (rows.sum_axis(Axis(0)) / rows.nrows() as f32, rows.std_axis(Axis(0), 0.0));
    if let Some(at) = spread.iter().position(|spread| !spread.is_normal()) {
        let (name, spread) = (&arguments.column[at], spread[at]);
        return Err(format!(
            "the first {} values of {name:?} have a spread of {spread}",
            rows.nrows()
        )
        .into());
    }
    // The network gives the change from the last value, which also suits a series with a trend.
    let scaled = windows(((&rows - &mean) / &spread).view(), window + horizon);
    let (past, future) = scaled.view().split_at(Axis(1), window);
    let changes = &future - &past.slice(s![.., -1.., ..]);
    let network = Model::builder(columns).gru(16 * columns.min(4)).last();
    let network =
        network.dense(horizon * columns, Activation::Linear).layer(Operation::Unflatten(horizon));
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adamw(LEARNING_RATE, 0.01));
    let mut trainer =
        Trainer::new(&network.build(arguments.seed)?, settings.clip_norm(1.0), arguments.backend)?;
    let fit = Fit::updates(arguments.updates.get())
        .seed(arguments.seed)
        .schedule(|done| LEARNING_RATE * (1.0 - done));
    trainer.fit(past, changes.view(), report::with_progress_bar(fit))?;

    let mut graph = Graph::new();
    let past = graph.sequence("past", columns);
    let scaled = graph.apply(Rescale { scale: spread.recip(), shift: -mean / &spread }, past);
    let changes = graph.append(scaled, &trainer.model()?);
    let changes = graph.apply(Rescale { scale: spread, shift: Array1::zeros(columns) }, changes);
    let last = graph.apply(Selector::Last, past);
    let future = graph.add(changes, last);
    graph.output("future", future);
    Ok(graph.build(0)?)
}

fn run(mut arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let columns = match &arguments.file {
        Some(path) => {
            let text = std::fs::read_to_string(path).map_err(about(path))?;
            let read =
                |name: &String| column::read(&text, name, arguments.decimal).map_err(about(path));
            arguments.column.iter().map(read).collect::<Result<_, _>>()?
        }
        None => {
            arguments.column.push("value".into());
            vec![Column { values: two_cycles(), times: None }]
        }
    };
    let (window, horizon, count) =
        (arguments.window.get(), arguments.horizon.get(), columns[0].values.len());
    let split = count * 4 / 5;
    if columns.iter().any(|column| column.values.len() != count) {
        return Err("the headings of the columns are not on one line".into());
    }
    if split < window.saturating_add(horizon) || count < split + horizon {
        return Err(format!(
            "{count} rows are too few for a --window of {window} and a --horizon of {horizon}"
        )
        .into());
    }
    let files = ["forecast.svg", "model.safetensors"];
    report::prepare_outputs(&arguments.output, &files, arguments.file.as_deref())?;
    let rows =
        Array2::from_shape_fn((count, columns.len()), |(row, at)| columns[at].values[row] as f32);
    // Even the scale comes from the training rows alone.
    let model = train(rows.slice(s![..split, ..]), &arguments)?;
    model.save(arguments.output.join(files[1]))?;

    let (past, actual) = (
        windows(rows.slice(s![split - window.., ..]), window),
        windows(rows.slice(s![split.., ..]), horizon),
    );
    let forecasts =
        Runner::new(&model, arguments.backend)?.run(past.view())?.into_dimensionality::<Ix3>()?;
    let (tested, mut charts) = (actual.dim().0, Vec::new());
    for (at, name) in arguments.column.iter().enumerate() {
        let (actual, ours, last) = (
            actual.slice(s![.., .., at]),
            forecasts.slice(s![.., .., at]),
            past.slice(s![.., -1.., at]),
        );
        let error = |guesses: ArrayView2<f32>| {
            ((&actual - &guesses.slice(s![..tested, ..])).pow2().sum() / actual.len() as f32).sqrt()
        };
        println!("{name:?}: root mean square error on the last {} of {count} rows", count - split);
        println!("  the GRU: {}\n  repeating the last value: {}", error(ours), error(last));
        println!("  forecast for the next rows: {:?}", ours.row(tested + horizon - 1).to_vec());
        // Each line has what was said of a row from furthest before it.
        let points = |values: ArrayView2<f32>| {
            let furthest = values.slice_move(s![.., -1]).into_iter().zip(split + horizon..);
            furthest.map(|(&value, row)| (row as f64, value.into())).collect()
        };
        charts.push((
            &**name,
            vec![
                ("actual", points(actual)),
                ("forecast", points(ours)),
                ("repeating the last value", points(last)),
            ],
        ));
    }
    let times = columns[0].times.as_ref();
    let mark = |row: usize| match times {
        Some(times) => times
            .get(row.wrapping_sub(1))
            .map(|it| it.escape_debug().take(24).collect())
            .unwrap_or_default(),
        None => row.to_string(),
    };
    report::plot(
        &arguments.output.join(files[0]),
        (if times.is_some() { "time" } else { "row" }, &mark),
        &charts,
    )?;
    println!("wrote {} to {}", files.join(" and "), arguments.output.display());
    Ok(())
}

fn main() -> ExitCode {
    let result = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    ExitCode::from(u8::from(result.is_err()))
}
