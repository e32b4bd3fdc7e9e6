//! `wgpu-rnn generate`: a model and prompts in, the tokens that follow them out.

use std::path::PathBuf;

use wgpu_rnn::{Backend, Sampling, Selection, Weights};

use crate::device::{DeviceFlags, report_backend};
use crate::npy::{self, Npy};
use crate::output::OutputFile;
use crate::pieces::spinner;
use crate::sequences::{Axes, Layout, Sequences, check_one_sequence, read_lengths};
use crate::{ModelFile, Result};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ModelFile,
    /// A .npy array of tokens (batch, time); the batch axis may be left out
    prompts: PathBuf,
    /// Where to write the new tokens, int64 (batch, STEPS)
    #[arg(short, long, value_name = "OUTPUT.npy")]
    output: PathBuf,
    /// How many tokens to add to each prompt
    #[arg(long)]
    steps: usize,
    /// Whole numbers (batch): the leading tokens that count in each prompt
    #[arg(long, value_name = "LENGTHS.npy")]
    lengths: Option<PathBuf>,
    /// 1 follows the model, and 0 takes the likeliest token
    #[arg(long, default_value_t = 1.0, value_name = "T", allow_negative_numbers = true)]
    temperature: f32,
    /// Draw among this many of the likeliest tokens
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw among the fewest of the likeliest tokens that have this probability
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// A row that draws this token repeats it to the end
    #[arg(long, value_name = "TOKEN")]
    stop: Option<u32>,
    /// The same seed gives the same tokens
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// auto, gpu, cpu or reference
    #[arg(long, default_value = "auto")]
    backend: Backend,
    #[command(flatten)]
    device: DeviceFlags,
}

pub fn generate(arguments: &Arguments) -> Result<()> {
    let Arguments { file, prompts, output, steps, lengths, device, .. } = arguments;
    let weights = Weights::open(&file.model)?;
    let external = weights.external_files();
    let inputs = [&file.model, prompts].into_iter().chain(lengths).chain(&external);
    let output = OutputFile::check(output, "npy", inputs.chain(&device.tuning))?;
    let model = &file.take(&weights, Selection::default(), &[])?;
    drop(weights);
    check_one_sequence(model)?;
    if model.vocabulary().is_none() {
        return Err("the model does not start with an embedding, so it takes no tokens".into());
    }

    let lengths = lengths.as_deref().map(read_lengths).transpose()?;
    let array = Npy::read(prompts)?;
    let about_prompts = |error| format!("{}: {error}", prompts.display());
    let axes = Axes::of(&array, model, Some(Layout::BatchFirst)).map_err(about_prompts)?;
    let prompts = Sequences::new(array, axes, lengths, model).map_err(about_prompts)?;
    let (rows, length) = prompts.size();

    let mut sampling = Sampling::new(arguments.seed).temperature(arguments.temperature);
    sampling = arguments.top_k.into_iter().fold(sampling, Sampling::top_k);
    sampling = arguments.top_p.into_iter().fold(sampling, Sampling::top_p);
    sampling = arguments.stop.into_iter().fold(sampling, Sampling::stop);
    // A token takes the dispatches of a whole call, so `auto` weighs calls of one step.
    let runner = device.runner((&file.model, model), arguments.backend, (rows, 1))?;
    let spinner = spinner()?;
    let input = prompts.input(0..rows, 0..length, prompts.lengths.as_deref());
    let tokens = runner.generate(input, *steps, &sampling)?.tokens.mapv(i64::from);
    drop(spinner);
    output.write(|file| npy::write(&axes.restore(tokens.into_dyn()), file))?;
    report_backend(arguments.backend, &runner);
    Ok(())
}
