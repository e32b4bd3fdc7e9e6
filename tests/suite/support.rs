//! The helpers and the list of backends that the tests share.

use std::ops::Range;

use wgpu_rnn::{Backend, InstructionSet, Model, Options};

use crate::gpu::devices;
pub use crate::numbers::{assert_close, random};

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// What every f32 kernel must meet, relative to the largest expected magnitude or 1.
pub const TOLERANCE: f32 = 1e-5;

/// With exact weights, so that it does not depend on a random generator.
pub fn fixed(model: wgpu_rnn::Result<Model>) -> Model {
    let mut model = model.unwrap();
    let weights = (0..model.parameter_count()).map(|index| (index * 7 % 17) as f32 / 16.0 - 0.5);
    model.set_flat_parameters(&Vec::from_iter(weights)).unwrap();
    model
}

/// The reference, the CPU, and each GPU kernel, by name. Names of GPU entries start with `gpu`.
pub fn backends() -> Vec<(String, Options)> {
    let host =
        [Backend::Reference, Backend::Cpu].map(|backend| (backend.to_string(), backend.into()));
    host.into_iter().chain(devices::each_kernel()).collect()
}

/// Each instruction set and each GPU kernel, with seeds of its own.
pub fn fast_backends(cpu_cases: u64, gpu_cases: u64) -> Vec<(String, Options, Range<u64>)> {
    let sets = Vec::from_iter(InstructionSet::available());
    let each = cpu_cases.div_ceil(sets.len() as u64);
    let cpu = sets
        .into_iter()
        .map(|set| ((set.to_string(), Options::new(Backend::Cpu).instructions(set)), each));
    let gpu = devices::each_kernel().map(|kernel| (kernel, gpu_cases.div_ceil(3)));
    let seeded = |(first, ((name, options), count))| (name, options, first..first + count);
    (0..).step_by(100_000).zip(gpu.into_iter().chain(cpu)).map(seeded).collect()
}
