//! `wgpu-rnn run`: a model, an input array, an output array.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};

use wgpu_rnn::ndarray::{Array2, Array3, ArrayD, Axis, Slice, s};
use wgpu_rnn::{Backend, Error, Input, Model, Runner, Selector, step};

use crate::device::DeviceFlags;
use crate::npy::{self, Numbers};
use crate::{ModelFile, Result};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ModelFile,
    /// A .npy array, batch first: floats (batch, time, features), or integers (batch, time) before
    /// an embedding
    input: PathBuf,
    /// Where to write the float32 result
    #[arg(short, long, value_name = "OUTPUT.npy")]
    output: PathBuf,
    /// auto, gpu, cpu or reference
    #[arg(long, default_value = "auto")]
    backend: Backend,
    /// Integers (batch): the leading steps that count in each row
    #[arg(long, value_name = "LENGTHS.npy")]
    lengths: Option<PathBuf>,
    /// Stream this many steps at a time; the output is the same
    #[arg(long, value_name = "STEPS")]
    chunk: Option<NonZeroUsize>,
    #[command(flatten)]
    device: DeviceFlags,
}

enum Values {
    Features(Array3<f32>),
    Tokens(Array2<u32>),
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let model = arguments.file.load()?;
    if arguments.chunk.is_some() {
        model.check_streamable()?;
    }
    let lengths = arguments.lengths.as_deref().map(read_lengths).transpose()?;
    let lengths = lengths.as_deref();
    let values = Values::read(&arguments.input, &model, lengths)?;

    let (rows, steps) = values.size();
    let call_steps = arguments.chunk.map_or(steps, |chunk| steps.min(chunk.get()));
    let options = arguments.device.options(arguments.backend, None)?.hint(rows, call_steps);
    let runner = Runner::new(&model, options)?;
    let output = match arguments.chunk {
        Some(chunk) => stream(&runner, &values, lengths, chunk.get())?,
        None => runner.run(values.input(0..steps, lengths))?,
    };
    ndarray_npy::write_npy(&arguments.output, &output)
        .map_err(|error| format!("{}: {error}", arguments.output.display()))?;
    if arguments.backend == Backend::Auto {
        eprintln!("used the {} backend", runner.backend());
    }
    Ok(())
}

fn read_lengths(path: &Path) -> Result<Vec<usize>> {
    let wrong = |reason: String| format!("{}: {reason}", path.display());
    match npy::read(path)? {
        Numbers::Integers(lengths) if lengths.ndim() == 1 => {
            let convert = |(row, &length): (usize, &i64)| {
                usize::try_from(length).map_err(|_| wrong(format!("row {row} has length {length}")))
            };
            Ok(lengths.iter().enumerate().map(convert).collect::<Result<_, _>>()?)
        }
        _ => Err(wrong("lengths must be integers of shape [batch]".into()).into()),
    }
}

impl Values {
    /// Reads the input, and checks all of it before any step runs.
    fn read(path: &Path, model: &Model, lengths: Option<&[usize]>) -> Result<Self> {
        let numbers = npy::read(path)?;
        let (found, shape) = match &numbers {
            Numbers::Floats(array) => ("floats", array.shape().to_vec()),
            Numbers::Integers(array) => ("integers", array.shape().to_vec()),
        };
        let (values, stored_tokens) = match (numbers, model.vocabulary(), shape.len()) {
            (Numbers::Floats(array), None, 3) => {
                (Self::Features(array.into_dimensionality()?), None)
            }
            (Numbers::Integers(array), Some(_), 2) => {
                // A token that does not fit, such as -1, is still fine as padding.
                let tokens = array.mapv(|token| u32::try_from(token).unwrap_or(u32::MAX));
                (Self::Tokens(tokens.into_dimensionality()?), Some(array))
            }
            (_, vocabulary, _) => {
                let needed = match vocabulary {
                    Some(_) => {
                        let name = model.names()[0].escape_debug();
                        format!("integers [batch, time], as `{name}` is an embedding")
                    }
                    None => format!("floats [batch, time, {}]", model.inputs()),
                };
                let path = path.display();
                return Err(
                    format!("{path} holds {found} {shape:?}; the model takes {needed}").into()
                );
            }
        };
        match (values.input(0..values.size().1, lengths).step_words(model), stored_tokens) {
            (Err(Error::Token { row, step, vocabulary, .. }), Some(tokens)) => Err(format!(
                "token {} at row {row}, step {step} is outside the table of {vocabulary} tokens",
                tokens[[row, step]]
            )
            .into()),
            (checked, _) => Ok(checked.map(|_| values)?),
        }
    }

    fn size(&self) -> (usize, usize) {
        match self {
            Self::Features(array) => (array.dim().0, array.dim().1),
            Self::Tokens(array) => array.dim(),
        }
    }

    fn input<'a>(&'a self, steps: Range<usize>, lengths: Option<&'a [usize]>) -> Input<'a> {
        let input = match self {
            Self::Features(array) => Input::features(array.slice(s![.., steps, ..])),
            Self::Tokens(array) => Input::tokens(array.slice(s![.., steps])),
        };
        lengths.map_or(input, |lengths| input.lengths(lengths))
    }
}

fn stream(
    runner: &Runner,
    values: &Values,
    lengths: Option<&[usize]>,
    chunk: usize,
) -> Result<ArrayD<f32>> {
    let (model, (rows, steps)) = (runner.model(), values.size());
    if rows == 0 || steps <= chunk {
        return Ok(runner.run(values.input(0..steps, lengths))?);
    }
    let mut stream = runner.stream(rows)?;
    let selector = model.selector().map(|(_, selector)| selector);
    let shape = match selector {
        Some(_) => vec![rows, model.outputs()],
        None => vec![rows, steps, model.outputs()],
    };
    let mut zeros = Vec::new();
    let count = shape.iter().fold(1, |count: usize, &axis| count.saturating_mul(axis));
    zeros.try_reserve_exact(count).map_err(|_| format!("no memory for an output of {shape:?}"))?;
    zeros.resize(count, 0.0);
    let mut output = ArrayD::from_shape_vec(shape, zeros)?;

    for start in (0..steps).step_by(chunk) {
        let end = steps.min(start + chunk);
        let within = |length: &usize| length.clamp(&start, &end) - start;
        let lengths: Option<Vec<_>> = lengths.map(|lengths| lengths.iter().map(within).collect());
        let input = values.input(start..end, lengths.as_deref());
        match selector {
            None => {
                stream.run_into(input, output.slice_axis_mut(Axis(1), Slice::from(start..end)))?
            }
            Some(Selector::Final) => stream.run_into(input, output.view_mut())?,
            // A row keeps what it got from the last chunk in which it had a valid step.
            Some(Selector::Last) => {
                let (words, result) = (input.step_words(model)?, stream.run(input)?);
                let is_valid = |&word: &u32| word & u32::from(step::VALID) != 0;
                for (row, mut kept) in output.outer_iter_mut().enumerate() {
                    if words.as_ref().is_none_or(|words| words.row(row).iter().any(is_valid)) {
                        kept.assign(&result.index_axis(Axis(0), row));
                    }
                }
            }
        }
    }
    Ok(output)
}
