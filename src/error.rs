//! The one error type of the crate.

use std::fmt::Display;
use std::path::PathBuf;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An array has the wrong shape.
    #[error("{}: expected shape {expected:?}, got {actual:?}", printable(what))]
    Shape {
        /// The array.
        what: String,
        /// The shape that would fit.
        expected: Vec<usize>,
        /// The shape it has.
        actual: Vec<usize>,
    },
    /// A row is said to be longer than the input.
    #[error("row {row} has length {length}, but the input has {steps} steps")]
    Length {
        /// The batch row.
        row: usize,
        /// Its stated length.
        length: usize,
        /// The steps in the input.
        steps: usize,
    },
    /// A token lies past the embedding table.
    #[error("token {token} at row {row}, step {step} is past the table of {vocabulary} tokens")]
    Token {
        /// The batch row.
        row: usize,
        /// The timestep.
        step: usize,
        /// The token found there.
        token: u32,
        /// The rows in the table.
        vocabulary: usize,
    },
    /// A size is past one of the crate's [`limits`](crate::limits) or one of the device's.
    #[error("{} is {actual}, above the limit of {limit}", printable(what))]
    TooLarge {
        /// The quantity, with its unit.
        what: String,
        /// The most that is allowed.
        limit: u64,
        /// What was asked for.
        actual: u64,
    },
    /// An argument makes no sense, alone or together with another.
    #[error("{}", printable(.0))]
    Invalid(String),
    /// The request makes sense, but the crate does not implement it.
    #[error("{}", printable(.0))]
    Unsupported(String),
    /// A layer that is not causal was asked to run on part of a sequence.
    #[error(
        "layer `{}` needs the whole sequence, so it cannot stream; run it whole",
        printable(layer)
    )]
    NotStreamable {
        /// The layer's name.
        layer: String,
    },
    /// A model file is damaged, or is not a model file.
    #[error("{0}")]
    Format(String),
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The operating system's reason.
        source: std::io::Error,
    },
    /// No GPU adapter exists, or none has the name that was asked for.
    #[error("{0}")]
    NoAdapter(String),
    /// Memory for a buffer was refused.
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// The device was lost or destroyed, or its driver dropped work. State held on it is gone.
    #[error("the GPU device is lost: {0}")]
    DeviceLost(String),
    /// wgpu rejected a request.
    #[error("the GPU rejected a request: {0}")]
    Gpu(String),
    /// A training step was skipped because its loss or gradient was infinite or NaN.
    #[error("the loss or its gradient is not finite; the weights were left as they were")]
    NotFinite,
}

/// Messages quote the names of layers, which may come from a file and hold a terminal's codes.
fn printable(text: &str) -> String {
    let show = |character: char| match character.is_control() && character != '\n' {
        true => character.escape_debug().to_string(),
        false => character.into(),
    };
    text.chars().map(show).collect()
}

impl Error {
    pub(crate) fn check_shape(
        what: impl Display,
        expected: &[usize],
        actual: &[usize],
    ) -> Result<()> {
        if expected == actual {
            return Ok(());
        }
        Err(Self::Shape {
            what: what.to_string(),
            expected: expected.to_vec(),
            actual: actual.to_vec(),
        })
    }

    pub(crate) fn check_limit(what: impl Display, limit: u64, actual: u64) -> Result<()> {
        if actual <= limit {
            return Ok(());
        }
        Err(Self::TooLarge { what: what.to_string(), limit, actual })
    }
}
