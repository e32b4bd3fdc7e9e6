//! Continues a prompt with a small Elman network that PyTorch trained on Shakespeare.
//!
//! ```text
//! cargo run --release --example generate -- "ROMEO:"
//! cargo run --release --example generate -- --model target/train_text "7 times"
//! ```

mod shakespeare;
#[path = "support/text.rs"]
mod text;

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use wgpu_rnn::{Backend, Input, Model, Runner, Sampling};

/// Continues a prompt with a small Elman network that was trained on Shakespeare.
#[derive(Parser)]
struct Arguments {
    /// The text to continue
    #[arg(default_value = "ROMEO:")]
    prompt: String,
    /// A folder that the train_text example wrote, in place of the Shakespeare model
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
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

fn load(folder: &Path) -> Result<(Model, Vec<char>), Box<dyn Error>> {
    let (model, path) =
        (Model::load(folder.join("model.safetensors"))?, folder.join("alphabet.txt"));
    let alphabet = std::fs::read_to_string(&path);
    let alphabet =
        Vec::from_iter(alphabet.map_err(|error| format!("{}: {error}", path.display()))?.chars());
    if model.vocabulary() != Some(alphabet.len()) {
        return Err(format!("{} does not have a character for each token", path.display()).into());
    }
    Ok((model, alphabet))
}

fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let (model, alphabet) = match &arguments.model {
        Some(folder) => load(folder)?,
        None => (shakespeare::model()?, shakespeare::alphabet()),
    };
    let prompt = text::encode(&arguments.prompt, &alphabet)?;
    let runner = Runner::new(&model, arguments.backend)?;
    eprintln!("backend: {}", runner.backend());

    let sampling = Sampling::new(arguments.seed).temperature(arguments.temperature);
    let generated = runner.generate(Input::tokens(prompt.view()), arguments.length, &sampling)?;
    let continuation = text::decode(&generated.tokens, &alphabet);
    Ok(writeln!(std::io::stdout(), "{}{continuation}", arguments.prompt)?)
}

fn main() -> ExitCode {
    let result = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    ExitCode::from(u8::from(result.is_err()))
}
