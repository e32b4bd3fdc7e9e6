//! Trains a character-level LSTM on a text, plots its loss, saves it, and writes a sample.
//!
//! ```text
//! cargo run --release --example train_text -- book.txt
//! ```

#[path = "support/report.rs"]
mod report;
#[path = "support/text.rs"]
mod text;

use std::collections::BTreeSet;
use std::error::Error;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use report::about;
use wgpu_rnn::ndarray::{ArrayView2, s};
use wgpu_rnn::train::{Fit, Settings, Trainer};
use wgpu_rnn::{Activation, AtomicFile, Backend, Input, Loss, Model, Optimizer, Runner, Sampling};

/// The text is cut into this many parts, which are read side by side.
const ROWS: usize = 32;
/// The characters of each row that one update takes. No gradient flows further back.
const WINDOW: usize = 64;
const LEARNING_RATE: f32 = 0.01;

/// Trains a character-level LSTM on the first nine tenths of a text, and tests it on the rest.
#[derive(Parser)]
struct Arguments {
    /// A UTF-8 text; without one, a multiplication table
    text: Option<PathBuf>,
    /// The number of updates
    #[arg(long, default_value = "500")]
    updates: NonZeroUsize,
    /// The width of the LSTM
    #[arg(long, default_value_t = 128)]
    units: usize,
    /// For the first weights and the sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// auto, gpu, cpu or reference
    #[arg(long, default_value_t = Backend::Auto)]
    backend: Backend,
    /// The folder for model.safetensors, alphabet.txt, loss.svg, and initial.safetensors with the
    /// weights before training
    #[arg(long, default_value = "target/train_text")]
    output: PathBuf,
}

fn multiplication_table() -> String {
    let factors = (0..3000).map(|line| (line * 7 % 9 + 1, line * line % 101 % 9 + 1));
    factors.map(|(a, b)| format!("{a} times {b} is {}.\n", a * b)).collect()
}

/// `[ROWS, time]`, each row a stretch of the tokens, and the token after each.
fn rows(tokens: &[u32]) -> (Input<'_>, ArrayView2<'_, u32>) {
    let rows =
        ArrayView2::from_shape((ROWS, tokens.len() / ROWS), tokens).expect("the rest is left off");
    (Input::tokens(rows.slice_move(s![.., ..-1])), rows.slice_move(s![.., 1..]))
}

fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let Arguments { updates, units, seed, backend, ref output, .. } = arguments;
    let text = match &arguments.text {
        Some(path) => std::fs::read_to_string(path).map_err(about(path))?,
        None => multiplication_table(),
    };
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let alphabet = Vec::from_iter(BTreeSet::from_iter(text.chars()));
    let token = |character| alphabet.partition_point(|&other| other < character) as u32;
    let tokens: Vec<u32> = text.chars().map(token).collect();
    if tokens.len() < 20 * ROWS {
        let (has, needs) = (tokens.len(), 20 * ROWS);
        return Err(format!("the text has {has} characters, and training needs {needs}").into());
    }
    let (training, validation) = tokens.split_at(tokens.len() - tokens.len() / 10);
    let files = ["model.safetensors", "alphabet.txt", "loss.svg"];
    report::prepare_outputs(output, &files, arguments.text.as_deref())?;

    let model = Model::token_builder(alphabet.len(), 32)
        .lstm(units)
        .dense(alphabet.len(), Activation::Softmax)
        .build(seed)?;
    model.save(output.join("initial.safetensors"))?;
    let settings = Settings::new(Loss::CrossEntropy, Optimizer::adam(LEARNING_RATE));
    let mut trainer = Trainer::new(&model, settings.clip_norm(1.0).carry_state(), backend)?;
    println!("{model}\nbackend: {}", trainer.backend());
    let ((input, next), (held_out, held_out_next)) = (rows(training), rows(validation));
    let fit = Fit::updates(updates.get())
        .batch(WINDOW)
        .schedule(|done| LEARNING_RATE * (1.0 - done))
        .validation(held_out, held_out_next)
        .validate_every(updates.get().div_ceil(10));
    let history = trainer.fit(input, next, report::with_progress_bar(fit))?;
    let (_, loss) = history.validation[history.validation.len() - 1];
    println!("validation loss: {loss:.4} nats a character");

    let model = trainer.model()?;
    model.save(output.join("model.safetensors"))?;
    AtomicFile::create(output.join("alphabet.txt"))?
        .write(|file| file.write_all(String::from_iter(&alphabet).as_bytes()))?;
    let points = |losses: &[(usize, f32)]| {
        losses.iter().map(|&(update, loss)| (update as f64, loss.into())).collect()
    };
    let lines =
        vec![("training", points(&history.training)), ("validation", points(&history.validation))];
    report::plot(
        &output.join("loss.svg"),
        ("update", &|it| it.to_string()),
        &[("nats a character", lines)],
    )?;
    println!("wrote the models, alphabet.txt and loss.svg to {}\n", output.display());
    let (prompt, sampling) = (text::encode("", &alphabet)?, Sampling::new(seed).temperature(0.7));
    let sample =
        Runner::new(&model, backend)?.generate(Input::tokens(prompt.view()), 300, &sampling)?;
    println!("{}", text::decode(&sample.tokens, &alphabet));
    Ok(())
}

fn main() -> ExitCode {
    let result = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    ExitCode::from(u8::from(result.is_err()))
}
