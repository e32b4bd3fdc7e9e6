//! `wgpu-rnn run`: a model, an input array, an output array.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use wgpu_rnn::{Backend, Runner, Weights};

use crate::device::{DeviceFlags, report_time_out};
use crate::npy::{self, Npy};
use crate::output::OutputFile;
use crate::pieces::{Pieces, check_chunks};
use crate::sequences::{Axes, Layout, Sequences, check_one_sequence, read_lengths};
use crate::{ModelFile, Result};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ModelFile,
    /// A .npy array: floats (batch, time, features), or tokens (batch, time) before an embedding;
    /// the batch axis may be left out
    input: PathBuf,
    /// Where to write the float32 result
    #[arg(short, long, value_name = "OUTPUT.npy")]
    output: PathBuf,
    /// The order of the first two axes, in the input and the output; needed for a time-first
    /// graph, and otherwise batch-first
    #[arg(long)]
    layout: Option<Layout>,
    /// auto, gpu, cpu or reference
    #[arg(long, default_value = "auto")]
    backend: Backend,
    /// Whole numbers (batch): the leading steps that count in each row
    #[arg(long, value_name = "LENGTHS.npy")]
    lengths: Option<PathBuf>,
    /// Stream this many steps at a time; the output is the same
    #[arg(long, value_name = "STEPS")]
    chunk: Option<NonZeroUsize>,
    #[command(flatten)]
    device: DeviceFlags,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { file, input, output, lengths, chunk, .. } = arguments;
    let weights = Weights::open(&file.model)?;
    let external = weights.external_files();
    let inputs = [&file.model, input].into_iter().chain(lengths).chain(&external);
    let inputs = inputs.chain(&arguments.device.tuning);
    let output = OutputFile::check(output, "npy", inputs)?;
    let (model, graph_layout) = file.take_with_layout(&weights)?;
    drop(weights);
    check_one_sequence(&model)?;
    if chunk.is_some() {
        check_chunks(&model)?;
    }

    let lengths = lengths.as_deref().map(read_lengths).transpose()?;
    let array = Npy::read(input)?;
    let about_input = |error| format!("{}: {error}", input.display());
    let axes = Axes::of(&array, &model, graph_layout, arguments.layout).map_err(about_input)?;
    let sequences = Sequences::new(array, axes, lengths, &model).map_err(about_input)?;

    let pieces = match chunk {
        Some(steps) => Pieces::Steps(steps.get()),
        None => Pieces::choose(&model, sequences.size()),
    };
    let (rows, steps) = pieces.size(sequences.size());
    let options = arguments.device.options(arguments.backend, None)?.hint(rows, steps);
    let runner = Runner::new(&model, options)?;
    if let Some(context) = runner.gpu_context() {
        let name = file.model.display().to_string();
        arguments.device.report_unused_tuning((&name, &model), context.profile(), rows, false)?;
    }
    let result = axes.restore(pieces.run(&runner, &sequences)?);
    runner.gpu_context().map(report_time_out);
    output.write(|file| npy::write(&result, file))?;
    if arguments.backend == Backend::Auto {
        eprintln!("used the {} backend", runner.backend());
    }
    Ok(())
}
