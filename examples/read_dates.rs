//! Trains an encoder and a decoder to turn dates such as `3 March 2021` into `2021-03-03`.
//!
//! ```text
//! cargo run --release --example read_dates -- "Oct 9, 1987"
//! ```

#[path = "support/text.rs"]
mod text;

use std::collections::BTreeSet;

use clap::Parser;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgpu_rnn::ndarray::{Array2, s};
use wgpu_rnn::train::{Fit, Settings, Trainer};
use wgpu_rnn::{
    Activation, Backend, Graph, Input, Loss, Model, Optimizer, Result, Runner, Sampling, Selector,
};

const MONTHS: &str =
    "January February March April May June July August September October November December";
/// Each answer follows this character.
const START: char = '^';

#[derive(Parser)]
struct Arguments {
    /// A date from 1950 to 2049 to read after training
    #[arg(default_value = "3 March 2021")]
    date: String,
    /// The number of updates
    #[arg(long, default_value_t = 1500)]
    updates: usize,
    /// auto, gpu, cpu or reference
    #[arg(long, default_value_t = Backend::Auto)]
    backend: Backend,
}

/// A date in one of three styles, and its answer.
fn random_date(random: &mut Xoshiro256PlusPlus) -> (String, String) {
    let [year, month, day] = [1950..2050, 1..13, 1..32].map(|range| random.random_range(range));
    let name = MONTHS.split(' ').nth(month - 1).unwrap_or_default();
    let written = match random.random_range(0..3) {
        0 => format!("{day} {name} {year}"),
        1 => format!("{name:.3} {day}, {year}"),
        _ => format!("{day}.{month}.{year}"),
    };
    (written, format!("{START}{year}-{month:02}-{day:02}"))
}

/// `[rows, longest]`, and each row's length.
fn encode(texts: &[String], alphabet: &[char]) -> Result<(Array2<u32>, Vec<usize>)> {
    let rows = texts.iter().map(|it| text::encode(it, alphabet)).collect::<Result<Vec<_>>>()?;
    let lengths = Vec::from_iter(rows.iter().map(|row| row.len()));
    let shape = (rows.len(), lengths.iter().copied().max().unwrap_or(0));
    Ok((Array2::from_shape_fn(shape, |(row, at)| *rows[row].get((0, at)).unwrap_or(&0)), lengths))
}

/// In training the decoder reads the right answer so far, from the encoder's final state.
fn encoder_and_decoder(classes: usize) -> Result<Model> {
    let mut graph = Graph::new();
    let (written, so_far) = (graph.tokens("written"), graph.tokens("so_far"));
    let encoded = graph.chain(written, |x| x.embedding(classes, 16).gru(96).orthogonal());
    let state = graph.apply(Selector::Final, encoded);
    let next = graph.chain([so_far, state], |x| {
        x.embedding(classes, 16).gru(96).orthogonal().dense(classes, Activation::Softmax)
    });
    graph.output("next", next);
    graph.build(0)
}

fn run(Arguments { date, updates, backend }: Arguments) -> Result<()> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let (mut dates, answers): (Vec<_>, Vec<_>) =
        (0..20_500).map(|_| random_date(&mut random)).unzip();
    let characters = dates.iter().chain(&answers).flat_map(|text| text.chars());
    let alphabet = Vec::from_iter(BTreeSet::from_iter(characters));
    dates.push(date);
    let ((written, lengths), (right, _)) =
        (encode(&dates, &alphabet)?, encode(&answers, &alphabet)?);

    let (known, settings) = (20_000, Settings::new(Loss::CrossEntropy, Optimizer::adam(0.01)));
    let model = encoder_and_decoder(alphabet.len())?;
    let mut trainer = Trainer::new(&model, settings.clip_norm(1.0), backend)?;
    let inputs = [
        ("written", Input::tokens(written.slice(s![..known, ..])).lengths(&lengths[..known])),
        ("so_far", Input::tokens(right.slice(s![..known, ..-1]))),
    ];
    let fit = Fit::updates(updates).schedule(|done| 0.01 * (1.0 - done));
    trainer.fit(Input::named(&inputs), right.slice(s![..known, 1..]), fit)?;

    // To write, the two halves run on their own, and the decoder is fed its own output.
    let model = trainer.model()?;
    let half = |layers: &[_]| Runner::new(&Model::new(layers.to_vec())?, backend);
    let (encoder, decoder) = (half(&model.layers()[..2])?, half(&model.layers()[3..])?);
    let held_out = Input::tokens(written.slice(s![known.., ..])).lengths(&lengths[known..]);
    let (_, state) = encoder.run_with_state(held_out)?;
    let starts = Array2::from_elem((dates.len() - known, 1), right[[0, 0]]);
    let prompts = Input::tokens(starts.view()).state(&state);
    let found = decoder.generate(prompts, right.ncols() - 1, &Sampling::greedy())?.tokens;

    let pairs = found.outer_iter().zip(right.slice(s![known.., 1..]).into_outer_iter());
    println!(
        "read right: {} of 500 new dates",
        pairs.filter(|(found, right)| found == right).count()
    );
    println!("{}", text::decode(&found.slice(s![-1.., ..]).to_owned(), &alphabet));
    Ok(())
}

fn main() -> std::process::ExitCode {
    let result = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    u8::from(result.is_err()).into()
}
