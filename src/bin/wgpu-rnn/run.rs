//! `wgpu-rnn run`: a model, input arrays, output arrays.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use wgpu_rnn::{Backend, Model, Runner, Selection, Weights};

use crate::device::{DeviceFlags, report_backend};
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
    let Arguments { file, input, output, lengths, .. } = arguments;
    let weights = Weights::open(&file.model)?;
    let external = weights.external_files();
    let inputs = [&file.model, input].into_iter().chain(lengths).chain(&external);
    let inputs = inputs.chain(&arguments.device.tuning);
    let is_named = is_archive(input);
    let output = OutputFile::check(output, if is_named { "npz" } else { "npy" }, inputs)?;
    let runner = if is_named { run_named } else { run_sequences }(arguments, weights, output)?;
    report_backend(arguments.backend, &runner);
    Ok(())
}

fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("npz"))
}

fn run_sequences(arguments: &Arguments, weights: Weights, output: OutputFile) -> Result<Runner> {
    let Arguments { file, input, outputs, lengths, chunk, layout, .. } = arguments;
    let model = &file.take(&weights, Selection::default(), outputs)?;
    drop(weights);
    check_one_sequence(model).map_err(|error| format!("{error}; give and ask for .npz files"))?;
    if chunk.is_some() {
        check_chunks(model)?;
    }
    let lengths = lengths.as_deref().map(read_lengths).transpose()?;
    let array = Npy::read(input)?;
    let about_input = |error| format!("{}: {error}", input.display());
    let axes = Axes::of(&array, model, *layout).map_err(about_input)?;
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

fn run_named(arguments: &Arguments, weights: Weights, output: OutputFile) -> Result<Runner> {
    let Arguments { file, input, outputs, lengths, chunk, layout, .. } = arguments;
    if chunk.is_some() || layout.is_some() {
        let reason = "--chunk and --layout are for a .npy input; a .npz has the file's own layout";
        return Err(reason.into());
    }
    let lengths = lengths.as_deref().map(read_lengths).transpose()?;
    let about_input = |error: &dyn Display| format!("{}: {error}", input.display());
    let inputs = NamedInputs::read(input)?;
    let selection = inputs.selection(&weights.switches(), &file.fix);
    let model = file.take(&weights, selection.map_err(|error| about_input(&error))?, outputs)?;
    let declared = if file.layers.is_none() { weights.inputs() } else { Vec::new() };
    drop(weights);

    let runner = runner(arguments, &model, inputs.size(&model))?;
    let (mut session, feeds, spinner) =
        (runner.session(), inputs.feeds(&model, &declared), spinner()?);
    let results = match &lengths {
        Some(lengths) => session.run_with_lengths(&feeds, lengths),
        None => session.run(&feeds),
    };
    drop(spinner);
    let results = results.map_err(|error| about_input(&error))?;
    output.write(|file| npy::write_archive(results, file))?;
    Ok(runner)
}

fn runner(arguments: &Arguments, model: &Model, size: (usize, usize)) -> Result<Runner> {
    arguments.device.runner((&arguments.file.model, model), arguments.backend, size)
}
