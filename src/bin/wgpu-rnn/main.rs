//! The `wgpu-rnn` command: a thin user of the library's public interface.

mod bench;
mod check;
mod convert;
mod device;
mod generate;
mod model_file;
mod named;
mod npy;
#[path = "../../formats/numpy/header.rs"]
mod npy_header;
mod output;
mod pieces;
mod run;
mod sequences;
mod summary;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use model_file::ModelFile;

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
    /// Run a model on NumPy arrays
    Run(run::Arguments),
    /// Continue prompts of tokens with a language model
    Generate(generate::Arguments),
    /// Write a model as ONNX or safetensors
    Convert(convert::Arguments),
    /// Check and time models on the GPU and the CPU
    Bench(Box<bench::Arguments>),
    /// Run every GPU kernel against the reference on this adapter
    Check,
}

fn main() -> ExitCode {
    let result = match CommandLine::parse().command {
        Command::Summary(file) => summary::summary(&file),
        Command::Run(arguments) => run::run(&arguments),
        Command::Generate(arguments) => generate::generate(&arguments),
        Command::Convert(arguments) => convert::convert(&arguments),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Check => check::check(),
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
