//! `wgpu-rnn run`: a model, input arrays, output arrays.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use wgpu_rnn::{Backend, InputLayout, Model, Runner, Weights};

use crate::device::{DeviceFlags, report_time_out};
use crate::named::NamedInputs;
use crate::npy::{self, Npy};
use crate::output::OutputFile;
use crate::pieces::{Pieces, check_chunks, spinner};
use crate::sequences::{Axes, Layout, Sequences, check_one_sequence, read_lengths};
use crate::{ModelFile, Result};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ModelFile,
    /// A .npy array: floats (batch, time, features), or tokens (batch, time) before an embedding;
    /// the batch axis may be left out. Or a .npz file with an array for each input, under its name
    input: PathBuf,
    /// Where to write the float32 result: a .npy file, or for a .npz input a .npz file
    #[arg(short, long)]
    output: PathBuf,
    /// The outputs or inner layers to give; inputs that they do not need may be left out
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    outputs: Vec<String>,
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
    let Arguments { file, input, output, lengths, outputs, .. } = arguments;
    let weights = Weights::open(&file.model)?;
    let external = weights.external_files();
    let inputs = [&file.model, input].into_iter().chain(lengths).chain(&external);
    let inputs = inputs.chain(&arguments.device.tuning);
    let is_named = is_archive(input);
    let output = OutputFile::check(output, if is_named { "npz" } else { "npy" }, inputs)?;
    let take = if is_named { ModelFile::take_as_declared } else { ModelFile::take_with_layout };
    let (whole, graph_layout) = take(file, &weights)?;
    drop(weights);
    let all_inputs = Vec::from_iter(whole.input_ports().iter().map(|port| port.name.clone()));
    let model = if outputs.is_empty() { whole } else { { whole }.pruned_to(outputs)? };

    let runner = match is_named {
        true => run_named(arguments, (&model, graph_layout), &all_inputs, output)?,
        false => run_sequences(arguments, (&model, graph_layout), output)?,
    };
    runner.gpu_context().map(report_time_out);
    if arguments.backend == Backend::Auto {
        eprintln!("used the {} backend", runner.backend());
    }
    Ok(())
}

fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("npz"))
}

fn run_sequences(
    arguments: &Arguments,
    (model, graph_layout): (&Model, InputLayout),
    output: OutputFile,
) -> Result<Runner> {
    let Arguments { input, lengths, chunk, layout, .. } = arguments;
    check_one_sequence(model).map_err(|error| format!("{error}; give and ask for .npz files"))?;
    if chunk.is_some() {
        check_chunks(model)?;
    }
    let lengths = lengths.as_deref().map(read_lengths).transpose()?;
    let array = Npy::read(input)?;
    let about_input = |error| format!("{}: {error}", input.display());
    let axes = Axes::of(&array, model, graph_layout, *layout).map_err(about_input)?;
    let sequences = Sequences::new(array, axes, lengths, model).map_err(about_input)?;

    let pieces = match chunk {
        Some(steps) => Pieces::Steps(steps.get()),
        None => Pieces::choose(model, sequences.size()),
    };
    let runner = runner(arguments, model, pieces.size(sequences.size()))?;
    let result = axes.restore(pieces.run(&runner, &sequences)?);
    output.write(|file| npy::write(&result, file))?;
    Ok(runner)
}

fn run_named(
    arguments: &Arguments,
    (model, graph_layout): (&Model, InputLayout),
    all_inputs: &[String],
    output: OutputFile,
) -> Result<Runner> {
    let Arguments { input, lengths, chunk, layout, .. } = arguments;
    if chunk.is_some() || layout.is_some() {
        let reason = "--chunk and --layout are for a .npy input; a .npz has the file's own layout";
        return Err(reason.into());
    }
    let lengths = lengths.as_deref().map(read_lengths).transpose()?;
    let about_input = |error| format!("{}: {error}", input.display());
    let inputs = NamedInputs::new(Npy::read_archive(input)?, model, all_inputs);
    let is_time_first = graph_layout == InputLayout::TimeFirst;
    inputs.map_err(about_input)?.with(lengths.as_deref(), is_time_first, |input| {
        let runner = runner(arguments, model, input.size())?;
        let results = spinner().and_then(|_spinner| Ok(runner.run_all(input)?))?;
        output.write(|file| npy::write_archive(&results, file))?;
        Ok(runner)
    })
}

fn runner(arguments: &Arguments, model: &Model, (rows, steps): (usize, usize)) -> Result<Runner> {
    let options = arguments.device.options(arguments.backend, None)?.hint(rows, steps);
    let runner = Runner::new(model, options)?;
    if let Some(context) = runner.gpu_context() {
        let name = arguments.file.model.display().to_string();
        arguments.device.report_unused_tuning((&name, model), context.profile(), rows, false)?;
    }
    Ok(runner)
}
