//! The `wgpu-rnn` command: a thin user of the library's public interface.

mod bench;
mod device;
mod npy;
mod run;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use wgpu_rnn::{Error, Model, Weights};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// Runs Elman RNNs, LSTMs and GRUs from PyTorch, ONNX and Keras files on the GPU or the CPU.
#[derive(Parser)]
#[command(version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a model's layers, or the layers that can be taken from a file
    Summary(ModelFile),
    /// Run a model on a NumPy array
    Run(run::Arguments),
    /// Check and time models on the GPU and the CPU
    Bench(bench::Arguments),
}

#[derive(Args)]
struct ModelFile {
    /// A safetensors, PyTorch, ONNX or Keras file
    model: PathBuf,
    /// The layers to take, separated by commas: NAME, NAME:ACTIVATION, NAME:ACTIVATION:GATE, @last
    /// or @final
    #[arg(long, value_name = "LIST")]
    layers: Option<String>,
}

impl ModelFile {
    fn load(&self) -> wgpu_rnn::Result<Model> {
        self.take(&Weights::open(&self.model)?)
    }

    fn take(&self, weights: &Weights) -> wgpu_rnn::Result<Model> {
        self.layers.as_ref().map_or_else(|| weights.network(), |list| weights.model(list))
    }
}

fn summary(file: &ModelFile) -> Result<()> {
    let text = match file.take(&Weights::open(&file.model)?) {
        Ok(model) => model.to_string(),
        Err(Error::Unsupported(listing)) if file.layers.is_none() => {
            format!("Not loaded whole: {listing}\n")
        }
        Err(error) => return Err(error.into()),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn main() -> ExitCode {
    let result = match CommandLine::parse().command {
        Command::Summary(file) => summary(&file),
        Command::Run(arguments) => run::run(&arguments),
        Command::Bench(arguments) => bench::bench(&arguments),
    };
    let reader_left = |error: &std::io::Error| error.kind() == ErrorKind::BrokenPipe;
    match result {
        Err(error) if !error.downcast_ref().is_some_and(reader_left) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
