//! Every integration test, in one binary so that it links once.

mod case;
mod fixture;
mod gradient_check;
mod numbers;
mod strategy;
mod support;

mod activations;
mod cells;
mod checkpoints;
mod edge_cases;
mod examples;
mod fit;
mod frameworks;
mod generation;
mod gradients;
mod graphs;
mod long_sums;
mod losses;
mod precision;
mod properties;
mod refusals;
mod soak;
mod streams;
mod trainable;
mod trainer;

mod allocation;
#[cfg(feature = "cli")]
mod bench;
mod cpu;
mod gpu;

#[cfg(feature = "cli")]
mod files;

mod textbook;
