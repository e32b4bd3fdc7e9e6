//! The GPU backend.

pub mod devices;

pub mod activations;
mod chips;
#[cfg(feature = "cli")]
mod command;
mod faults;
mod kernels;
mod persistent;
mod planner;
mod precision;
pub mod recording;
