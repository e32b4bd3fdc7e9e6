//! `wgpu-rnn summary`: what a file holds.

use std::io::Write;

use wgpu_rnn::{Error, InputLayout, Weights};

use crate::{ModelFile, Result};

pub fn summary(file: &ModelFile) -> Result<()> {
    let text = match file.take_with_layout(&Weights::open(&file.model)?) {
        Ok((model, InputLayout::TimeFirst)) => {
            format!("{model}The graph itself takes time first, so `run` needs --layout.\n")
        }
        Ok((model, _)) => model.to_string(),
        Err(Error::Unsupported(listing)) if file.layers.is_none() => {
            format!("Not loaded whole: {listing}\n")
        }
        Err(error) => return Err(error.into()),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
