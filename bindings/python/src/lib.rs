//! The native half of the Python package `wgpu_rnn`. Its types are stated in `_native.pyi`.

#![expect(missing_debug_implementations, reason = "no Rust code can use this library")]

mod arrays;
mod call;
mod error;
mod model;
mod openmp;
mod process;
mod runner;
mod session;
mod stack;
mod stream;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        model::{Model, Port, load},
        process::after_fork,
        runner::Runner,
        session::Session,
        stack::{Stack, TapeId, stack_model},
        stream::Stream,
    };
}
