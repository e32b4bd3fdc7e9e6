//! `wgpu-rnn summary`: what a file holds.

use std::io::Write;

use wgpu_rnn::{Error, Selection, Weights};

use crate::{ModelFile, Result};

pub fn summary(file: &ModelFile) -> Result<()> {
    let text = match file.take(&Weights::open(&file.model)?, Selection::as_declared(), &[]) {
        Ok(model) => model.to_string(),
        Err(Error::Unsupported(listing)) if file.layers.is_none() => {
            format!("Not loaded whole: {listing}\n")
        }
        Err(error) => return Err(error.into()),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
