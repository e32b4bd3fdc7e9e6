//! Every integration test, in one binary so that it links once.

mod case;
mod strategy;
mod support;

mod properties;

mod allocation;
#[cfg(feature = "cli")]
mod bench;
mod cpu;

mod textbook;
