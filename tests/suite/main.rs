//! Every integration test, in one binary so that it links once.

mod case;
mod fixture;
mod strategy;
mod support;

mod edge_cases;
mod frameworks;
mod properties;
mod refusals;
mod streams;

mod allocation;
#[cfg(feature = "cli")]
mod bench;
mod cpu;

mod textbook;
