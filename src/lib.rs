//! Runs and trains recurrent networks (Elman RNN, LSTM, GRU) on the GPU through wgpu, and on the
//! CPU with SIMD.
//!
//! A [`Model`] is plain data: built with seeded weights as a [chain](Model::builder) or a [`Graph`],
//! made from [arrays](Cell), or [loaded](Model::load) from a file. A [`Runner`] prepares it on a [`Backend`]
//! and runs an [`Input`], whole or as a [`Stream`]. [`train`] has gradients and a trainer, and
//! [`gpu`] records into an application's own wgpu encoder.
//!
//! ```
//! use wgpu_rnn::ndarray::Array3;
//! use wgpu_rnn::{Activation, Backend, Model, Runner};
//!
//! let model = Model::builder(3).lstm(64).last().dense(2, Activation::Softmax).build(7)?;
//! let y = Runner::new(&model, Backend::Auto)?.run(Array3::ones((4, 10, 3)).view())?;
//! assert_eq!(y.shape(), [4, 2]);
//! # Ok::<(), wgpu_rnn::Error>(())
//! ```
//!
//! | feature | adds |
//! |---|---|
//! | `pytorch`, `onnx`, `keras`, `numpy` | that file format; safetensors is always read |
//! | `cli` | the `wgpu-rnn` command, and every format |

// The shared layers have some parts that only the GPU backend calls.
#![cfg_attr(not(feature = "gpu"), allow(dead_code, unused_imports, unused_variables))]

#[cfg(feature = "gpu")]
pub mod check;

mod cpu;

mod error;

mod formats;

#[cfg(feature = "gpu")]
pub mod gpu;

mod lower;

mod model;

mod reference;

mod runner;

pub mod train;

#[cfg(all(feature = "gpu", not(target_family = "wasm")))]
pub mod tune;

pub use ndarray;
#[cfg(feature = "gpu")]
pub use wgpu;

pub use cpu::InstructionSet;

pub use error::{Error, Result};

pub use formats::{AtomicFile, Selection, Weights};

#[cfg(doctest)]
#[doc = include_str!("../docs/importing.md")]
#[doc = include_str!("../docs/named-arrays.md")]
struct ImportingPages;

pub use model::{
    Activation, Arithmetic, Biases, Builder, Cell, Constant, Convolution, Dense, Direction,
    Embedding, Equations, Generated, Graph, GruReset, Input, Layer, LayerState, Loss, Merge, Model,
    NamedArrays, Norm, NormKind, Operation, Optimizer, PadMode, Padding, Parameter, Pooling, Port,
    PortAxis, Precision, Prelu, Recurrent, Rescale, Role, Rule, Sampling, Selector, Shape, State,
    Term, Timestep, Value, Window, limits, step,
};

pub use runner::{Backend, Feed, Options, Runner, Session, Stream};

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/graphs.md")]
#[doc = include_str!("../docs/cells.md")]
#[doc = include_str!("../docs/generation.md")]
#[doc = include_str!("../docs/precision.md")]
#[doc = include_str!("../docs/losses.md")]
struct Manual;
