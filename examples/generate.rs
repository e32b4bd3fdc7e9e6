//! Continues a prompt with a small Elman network that PyTorch trained on Shakespeare.
//!
//! ```text
//! cargo run --release --example generate -- "ROMEO:"
//! ```

#[path = "support/sampler.rs"]
mod sampler;
mod shakespeare;

use std::error::Error;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use sampler::Sampler;
use wgpu_rnn::ndarray::array;
use wgpu_rnn::{Backend, Input, Runner};

/// Continues a prompt with a small Elman network that was trained on Shakespeare.
#[derive(Parser)]
struct Arguments {
    /// The text to continue
    #[arg(default_value = "ROMEO:")]
    prompt: String,
    /// How many characters to add
    #[arg(long, default_value_t = 400)]
    length: usize,
    /// 1 follows the model; 0 always takes the likeliest character
    #[arg(long, default_value_t = 0.7)]
    temperature: f32,
    /// The same seed gives the same text
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// auto, gpu, cpu or reference
    #[arg(long, default_value_t = Backend::Auto)]
    backend: Backend,
}

fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let mut sampler = Sampler::new(arguments.temperature, arguments.seed)?;
    let mut tokens = shakespeare::encode(&arguments.prompt)?;
    let alphabet = shakespeare::alphabet();
    let runner = Runner::new(&shakespeare::model()?, arguments.backend)?;
    eprintln!("backend: {}", runner.backend());

    // The stream carries the state, so after the prompt each call takes one new token.
    let mut stream = runner.stream(1)?;
    let mut output = std::io::stdout().lock();
    write!(output, "{}", arguments.prompt)?;
    for _ in 0..arguments.length {
        let token = sampler.draw(&stream.run(Input::tokens(tokens.view()))?)?;
        write!(output, "{}", alphabet[token as usize])?;
        tokens = array![[token]];
    }
    Ok(writeln!(output)?)
}

fn main() -> ExitCode {
    let result = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    ExitCode::from(u8::from(result.is_err()))
}
