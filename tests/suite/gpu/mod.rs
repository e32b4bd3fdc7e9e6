//! The GPU backend.

pub mod devices;
