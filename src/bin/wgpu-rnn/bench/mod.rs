//! `wgpu-rnn bench`: checks each backend against the reference, and then times it.

mod check;
mod measure;
mod problem;
mod report;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;
use indicatif::{ProgressBar, ProgressStyle};
use wgpu_rnn::{Backend, Error, InstructionSet, Options, Shape};

use crate::{ModelFile, Result};
use problem::Problem;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("problems").args(["models", "shapes"]).required(true).multiple(true)))]
pub struct Arguments {
    /// Safetensors, PyTorch, ONNX or Keras files, timed on random input
    #[arg(value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// A stack with random weights, CELL:INPUTS,HIDDEN,LAYERS,BATCH,STEPS with `:bi` after it for
    /// both directions; CELL is rnn, gru or lstm
    #[arg(long = "shape", value_name = "SHAPE")]
    shapes: Vec<Shape>,
    /// The layers to take from each MODEL, as for `run`
    #[arg(long, value_name = "LIST", requires = "models")]
    layers: Option<String>,
    /// The rows of each MODEL's input
    #[arg(long, default_value = "1", requires = "models")]
    batch: NonZeroUsize,
    /// The steps of each MODEL's input
    #[arg(long, default_value = "256", requires = "models")]
    steps: NonZeroUsize,
    /// Time only this one of auto, gpu, cpu and reference [default: gpu and cpu]
    #[arg(long)]
    backend: Option<Backend>,
    /// The most threads that the CPU may use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The CPU's SIMD instructions: avx512, avx2 or baseline [default: the widest it has]
    #[arg(long, value_name = "SET")]
    instructions: Option<InstructionSet>,
    /// Time the forward pass and all weight gradients of the sum of the outputs
    #[arg(long)]
    train: bool,
    /// Draw each row's length uniformly from 1 to the number of steps
    #[arg(long)]
    unequal: bool,
    /// How long to time each problem on each backend
    #[arg(long, default_value = "0.5", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print a line of JSON for each problem and backend, in place of the table
    #[arg(long)]
    json: bool,
}

fn parse_seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Arguments {
    /// Each is built when its turn comes, so that only one is in memory.
    fn problems(&self) -> impl Iterator<Item = Result<Problem>> {
        let files = self.models.iter().map(|path| {
            let model = ModelFile { model: path.clone(), layers: self.layers.clone() }.load()?;
            let size = (self.batch.get(), self.steps.get());
            Problem::new(path.display().to_string(), model, size, self.unequal)
        });
        files.chain(self.shapes.iter().map(|shape| {
            Problem::new(
                shape.to_string(),
                shape.model(0)?,
                (shape.batch, shape.steps),
                self.unequal,
            )
        }))
    }

    fn options(&self, backend: Backend) -> Options {
        let options =
            self.instructions.into_iter().fold(Options::new(backend), Options::instructions);
        self.threads.map(NonZeroUsize::get).into_iter().fold(options, Options::threads)
    }
}

pub fn bench(arguments: &Arguments) -> Result<()> {
    let mut backends = arguments.backend.map_or(vec![Backend::Gpu, Backend::Cpu], |one| vec![one]);
    let count = arguments.models.len() + arguments.shapes.len();
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}")?;
    let progress = ProgressBar::new(count as u64).with_style(style);
    let mut measurements = Vec::new();
    for problem in arguments.problems() {
        let problem = problem?;
        for backend in backends.clone() {
            progress.set_message(format!("{} on {backend}", problem.name.escape_debug()));
            let measurement =
                match measure::measure(&problem, arguments.options(backend), arguments) {
                    Err(error)
                        if arguments.backend.is_none()
                            && matches!(error.downcast_ref(), Some(Error::NoAdapter(_))) =>
                    {
                        progress.suspend(|| eprintln!("timing the CPU alone: {error}"));
                        backends.retain(|&other| other != backend);
                        continue;
                    }
                    result => result?,
                };
            if arguments.json {
                let line = serde_json::to_string(&measurement)?;
                progress.suspend(|| writeln!(std::io::stdout(), "{line}"))?;
            }
            measurements.push(measurement);
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    if !arguments.json {
        std::io::stdout().write_all(report::table(&measurements, backends.len()).as_bytes())?;
    }
    Ok(())
}
