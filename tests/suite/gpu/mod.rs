//! The GPU backend.

pub mod devices;

#[cfg(feature = "cli")]
mod command;
mod faults;
mod kernels;
mod planner;
mod precision;
mod recording;
