//! The crate's errors as Python's own exceptions.

use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyNotImplementedError, PyRuntimeError, PyValueError};
use wgpu_rnn::Error;

pub type Result<T> = std::result::Result<T, Exception>;

/// Lets `?` take the errors of both sides.
pub struct Exception(PyErr);

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        exception.0
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        Self(match error {
            Error::Shape { .. }
            | Error::Length { .. }
            | Error::Token { .. }
            | Error::TooLarge { .. }
            | Error::Invalid(_)
            | Error::NotStreamable { .. }
            | Error::Format(_) => PyValueError::new_err(message),
            Error::Unsupported(_) => PyNotImplementedError::new_err(message),
            Error::Io { source, .. } => std::io::Error::new(source.kind(), message).into(),
            Error::OutOfMemory(_) => PyMemoryError::new_err(message),
            _ => PyRuntimeError::new_err(message),
        })
    }
}

pub fn invalid<T>(message: String) -> Result<T> {
    Err(Error::Invalid(message).into())
}
