//! The GPU backend.

pub mod devices;

mod faults;
mod kernels;
mod planner;
mod precision;
mod recording;
