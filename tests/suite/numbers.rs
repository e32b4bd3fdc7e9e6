//! Random arrays, and their comparison.

use ndarray::{Array, ArrayRef, Dimension, ShapeBuilder};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Seeded values within ±1.
pub fn random<D: Dimension>(shape: impl ShapeBuilder<Dim = D>, seed: u64) -> Array<f32, D> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    Array::from_shape_simple_fn(shape, || random.random_range(-1.0..1.0))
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
