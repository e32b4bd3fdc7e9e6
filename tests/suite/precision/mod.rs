//! Weights below f32, on every backend and in files.

mod files;
mod models;
mod products;
mod scalar_model;

use wgpu_rnn::Precision;

pub const REDUCED: [Precision; 3] = [Precision::F16, Precision::Bf16, Precision::Int8];
