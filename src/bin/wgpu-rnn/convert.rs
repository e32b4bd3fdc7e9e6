//! `wgpu-rnn convert`: a model in another format.

use std::path::PathBuf;

use wgpu_rnn::{InputLayout, Weights};

use crate::output::OutputFile;
use crate::{ModelFile, Result};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ModelFile,
    /// Where to write it; the ending, .onnx or .safetensors, chooses the format
    output: PathBuf,
}

pub fn convert(Arguments { file, output: path }: &Arguments) -> Result<()> {
    let is_ending =
        |ending: &&str| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(ending));
    let Some(ending) = ["onnx", "safetensors"].into_iter().find(is_ending) else {
        return Err(
            format!("{}: the name must end in .onnx or .safetensors", path.display()).into()
        );
    };
    let weights = Weights::open(&file.model)?;
    let external = weights.external_files();
    let output = OutputFile::check(path, ending, external.iter().chain([&file.model]))?;
    let (model, layout) = file.take_as_declared(&weights)?;
    drop(weights);
    let bytes = match (ending, layout) {
        ("onnx", _) => model.to_onnx_with_layout(layout)?,
        (_, InputLayout::BatchFirst) => model.to_bytes()?,
        _ => {
            let name = &model.input_ports()[0].name;
            return Err(format!(
                "input {name:?} is time-first, which safetensors cannot record; write .onnx, or \
                 take the layers batch-first with --layers"
            )
            .into());
        }
    };
    output.write(|file| file.write_all(&bytes))
}
