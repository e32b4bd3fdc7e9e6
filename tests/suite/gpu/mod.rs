//! The GPU backend.

pub mod devices;

pub mod activations;
mod chips;
#[cfg(feature = "cli")]
mod command;
mod faults;
pub mod kernels;
mod persistent;
mod planner;
pub mod precision;
pub mod recording;
mod wavefront;
