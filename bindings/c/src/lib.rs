//! The C interface. cbindgen writes `include/wgpu_rnn.h` from these files, and `cbindgen.toml`
//! has the rules for pointers that every function's safety depends on.

#![expect(clippy::missing_safety_doc, reason = "the header states the rules once")]

mod input;
mod model;
mod pointers;
mod runner;
mod status;
mod stream;

pub use {input::*, model::*, runner::*, status::*, stream::*};
