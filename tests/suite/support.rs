//! Comparisons, random data and the list of backends that the tests share.

use std::ops::Range;

use ndarray::{Array, ArrayRef, Dimension, ShapeBuilder};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgpu_rnn::{Backend, InstructionSet, Model, Options};

use crate::gpu::devices;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// What every f32 kernel must meet, relative to the largest expected magnitude or 1.
pub const TOLERANCE: f32 = 1e-5;

/// Seeded values within ±1.
pub fn random<D: Dimension>(shape: impl ShapeBuilder<Dim = D>, seed: u64) -> Array<f32, D> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    Array::from_shape_simple_fn(shape, || random.random_range(-1.0..1.0))
}

/// With exact weights, so that it does not depend on a random generator.
pub fn fixed(model: wgpu_rnn::Result<Model>) -> Model {
    let mut model = model.unwrap();
    let weights = (0..model.parameter_count()).map(|index| (index * 7 % 17) as f32 / 16.0 - 0.5);
    model.set_flat_parameters(&Vec::from_iter(weights)).unwrap();
    model
}

/// Fails on a different shape, on NaN or infinity on either side, and on any value further off
/// than `tolerance × max(1, largest expected magnitude)`.
#[track_caller]
pub fn assert_close<D: Dimension, E: Dimension>(
    what: &str,
    actual: &ArrayRef<f32, D>,
    expected: &ArrayRef<f32, E>,
    tolerance: f32,
) {
    assert_eq!(actual.shape(), expected.shape(), "{what}: shape");
    let epsilon = tolerance * expected.fold(1f32, |largest, value| largest.max(value.abs()));
    for ((index, actual), expected) in actual.indexed_iter().zip(expected.iter()) {
        assert!(
            expected.is_finite() && approx::abs_diff_eq!(actual, expected, epsilon = epsilon),
            "{what}: {actual} at {index:?}, expected {expected} within {epsilon}"
        );
    }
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
