//! The GPU backend, and the layer under [`Runner`](crate::Runner) that only records.
//!
//! An application that owns its wgpu device uses it in three stages:
//!
//! 1. Upload: [`Context::from_device`], then [`Network::new`].
//! 2. Allocate and bind: [`Network::stream`], then [`Stream::prepare`] for each [`Call`].
//! 3. Record: [`Program::record`], as often as it likes.
//!
//! None of them submits, polls or blocks. [`Tape`] does the same for the backward pass.
//!
//! ```
//! use wgpu_rnn::gpu::{Call, Context, Network};
//! use wgpu_rnn::{Model, wgpu};
//!
//! let context = pollster::block_on(Context::new())?;
//! let floats = |count: u64| {
//!     context.device().create_buffer(&wgpu::BufferDescriptor {
//!         label: None,
//!         size: 4 * count,
//!         usage: wgpu::BufferUsages::STORAGE,
//!         mapped_at_creation: false,
//!     })
//! };
//! let (input, output) = (floats(100 * 8), floats(100 * 16));
//!
//! let network = Network::new(&context, &Model::builder(8).gru(16).build(0)?)?;
//! let mut stream = network.stream(100)?;
//! let one_step = stream.prepare(&Call::new(1, input.slice(..), output.slice(..)))?;
//!
//! let mut encoder = context.device().create_command_encoder(&Default::default());
//! one_step.record(&mut encoder);
//! context.queue().submit([encoder.finish()]);
//! # Ok::<(), wgpu_rnn::Error>(())
//! ```

mod call;
mod chips;
mod context;
mod executor;
mod network;
mod pipeline;
pub(crate) mod plan;
mod probe;
mod profile;
mod program;
mod resident;
mod row_order;
mod session;
pub(crate) mod shader;
mod stream;
mod tape;
mod timer;
mod transfer;
#[cfg(test)]
mod translation;
mod tuning;
mod workspace;

pub use call::{Call, NamedBuffer};
pub use context::Context;
pub(crate) use executor::Executor;
pub use network::Network;
pub use plan::{Cost, Plan, Planner, StateLayout};
pub use profile::Profile;
pub use program::{Program, Segment};
pub use resident::Resident;
pub(crate) use session::GpuSession;
pub use stream::Stream;
pub use tape::{CallGradients, Tape};
pub use tuning::{Kernel, MatmulTile, Problem, Tile, Tuning};

pub use crate::Precision;
