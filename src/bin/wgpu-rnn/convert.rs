//! `wgpu-rnn convert`: a model in another format.

use std::path::PathBuf;

use wgpu_rnn::{Precision, Selection, Weights};

use crate::output::OutputFile;
use crate::{ModelFile, Result};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ModelFile,
    /// Where to write it; the ending, .onnx or .safetensors, chooses the format
    output: PathBuf,
    /// How a .safetensors file stores the weights: f32, f16, bf16 or int8 [default: as the model was saved, or f32]
    #[arg(long)]
    precision: Option<Precision>,
}

pub fn convert(Arguments { file, output: path, precision }: &Arguments) -> Result<()> {
    let is_ending =
        |ending: &&str| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(ending));
    let Some(ending) = ["onnx", "safetensors"].into_iter().find(is_ending) else {
        return Err(
            format!("{}: the name must end in .onnx or .safetensors", path.display()).into()
        );
    };
    if let Some(precision) = precision.filter(|&it| ending == "onnx" && it != Precision::F32) {
        return Err(
            format!("--precision {precision} is for .safetensors; ONNX is written in f32").into()
        );
    }
    let weights = Weights::open(&file.model)?;
    let external = weights.external_files();
    let output = OutputFile::check(path, ending, external.iter().chain([&file.model]))?;
    let model = file.take(&weights, Selection::as_declared(), &[])?;
    drop(weights);
    let model = model.with_precision(precision.unwrap_or(model.precision()))?;
    let bytes = if ending == "onnx" { model.to_onnx()? } else { model.to_bytes()? };
    output.write(|file| file.write_all(&bytes))
}
