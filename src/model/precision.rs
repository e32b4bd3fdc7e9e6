//! The precision of a model's weight matrices.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{CompactMatrix, Model};
use crate::{Error, Result};

/// How weight matrices are stored: those of cells, dense layers, convolutions and embeddings.
/// Biases, other vectors, state, inputs and outputs are always f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Precision {
    /// Not rounded.
    #[default]
    F32,
    /// Two bytes with 11 significant bits. A weight beyond ±65,504 is refused.
    F16,
    /// Two bytes with 8 significant bits, and the range of f32.
    Bf16,
    /// One byte, times a scale for each output. Convolutions take f16.
    Int8,
}

impl Precision {
    /// Every precision, widest first.
    pub const ALL: [Self; 4] = [Self::F32, Self::F16, Self::Bf16, Self::Int8];

    /// The size of one weight.
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::Int8 => 1,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::Int8 => "int8",
        })
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|known| known.to_string() == text).ok_or_else(|| {
            Error::Invalid(format!("unknown precision {text:?}; use f32, f16, bf16 or int8"))
        })
    }
}

impl Model {
    /// The precision in which it runs and is saved. It is f32 again once its weights are changed.
    pub fn precision(&self) -> Precision {
        self.structure.precision
    }

    /// The model with its matrices rounded to this precision. Its arrays still hold f32 values.
    ///
    /// ```
    /// use wgpu_rnn::{Model, Precision};
    ///
    /// let model = Model::builder(64).gru(256).build(0)?;
    /// let small = model.with_precision(Precision::Int8)?.to_bytes()?;
    /// assert!(small.len() * 3 < model.to_bytes()?.len());
    /// assert_eq!(Model::from_bytes(small)?.precision(), Precision::Int8);
    /// # Ok::<(), wgpu_rnn::Error>(())
    /// ```
    pub fn with_precision(&self, precision: Precision) -> Result<Self> {
        self.clone().into_precision(precision)
    }

    /// The same in place, unless the weights are shared.
    pub(crate) fn into_precision(mut self, precision: Precision) -> Result<Self> {
        if precision != self.precision() && precision != Precision::F32 {
            self.change_parameters(|place, values| {
                if let Some(format) = place.format(precision) {
                    CompactMatrix::new(format, values)?.decode(values);
                }
                Ok(())
            })?;
        }
        Ok(self.labelled(precision))
    }

    /// Sets the precision, and rounds nothing.
    pub(crate) fn labelled(self, precision: Precision) -> Self {
        if precision == self.precision() { self } else { self.edit(|it| it.precision = precision) }
    }
}
