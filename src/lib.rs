//! Runs and trains recurrent networks (Elman RNN, LSTM, GRU) on any GPU through wgpu, and on the
//! CPU with SIMD.

mod cpu;

mod error;

mod formats;

pub mod gpu;

mod model;

mod reference;

mod runner;

pub mod train;

#[cfg(not(target_family = "wasm"))]
pub mod tune;

pub use ndarray;
pub use wgpu;

pub use cpu::InstructionSet;

pub use error::{Error, Result};

pub use formats::Weights;

#[cfg(doctest)]
#[doc = include_str!("../docs/importing.md")]
struct ImportingPage;

pub use model::{
    Activation, Biases, Builder, Cell, Dense, Direction, Embedding, GruReset, Input, Layer,
    LayerState, Loss, Merge, Model, Optimizer, Padding, Parameter, Recurrent, Role, Rule, Selector,
    Shape, State, limits, step,
};

pub use runner::{Backend, Options, Runner, Stream};
