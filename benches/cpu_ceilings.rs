//! What one core can do at best: multiply-adds from registers, and reads from each cache.
//!
//! Run with `cargo bench --bench cpu_ceilings`. The CPU floors in the manual come from these.

use std::hint::black_box;
use std::time::Instant;

use fearless_simd::{Level, dispatch, prelude::*};

/// Enough independent sums to fill the pipelines, and few enough for sixteen registers.
const SUMS: usize = 12;

/// The best and the median of many short rounds, in billions a second.
fn rates(count: usize, mut round: impl FnMut()) -> [f64; 2] {
    let mut rates = [0.0; 101].map(|_| {
        let start = Instant::now();
        round();
        count as f64 / start.elapsed().as_secs_f64() / 1e9
    });
    rates.sort_by(f64::total_cmp);
    [rates[100], rates[50]]
}

#[inline(always)]
fn multiply_add<S: Simd>(simd: S, rounds: usize) {
    let splat = |value| S::f32s::splat(simd, value);
    let (mut sums, factor, addend) = black_box(([splat(1.0); SUMS], splat(0.999), splat(0.01)));
    for _ in 0..rounds {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, addend);
        }
    }
    black_box(sums);
}

#[inline(always)]
fn read<S: Simd>(simd: S, values: &[S::f32s], passes: usize) {
    let mut sums = [S::f32s::splat(simd, 0.0); SUMS];
    for _ in 0..passes {
        for chunk in black_box(values).as_chunks::<SUMS>().0 {
            for (sum, &value) in sums.iter_mut().zip(chunk) {
                *sum += value;
            }
        }
    }
    black_box(sums);
}

fn report<S: Simd>(simd: S) {
    const ROUNDS: usize = 1 << 20;
    let [best, median] = rates(2 * ROUNDS * SUMS * S::f32s::LEN, || {
        simd.vectorize(
            #[inline(always)]
            || multiply_add(simd, ROUNDS),
        );
    });
    println!("multiply-add: best {best:.0}, median {median:.0} GFLOP/s");
    for kibibytes in [24, 96, 384, 1536, 6144] {
        let (bytes, passes) = (kibibytes << 10, (192 << 10) / kibibytes);
        let values = vec![S::f32s::splat(simd, 1.0); bytes / size_of::<S::f32s>()];
        let [best, median] = rates(bytes * passes, || {
            simd.vectorize(
                #[inline(always)]
                || read(simd, &values, passes),
            );
        });
        println!("reading {kibibytes} KiB: best {best:.0}, median {median:.0} GB/s");
    }
}

fn main() {
    dispatch!(Level::new(), simd => report(simd));
}
