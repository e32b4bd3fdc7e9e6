//! Sums of f32 arrays whose error does not grow with the number of addends.

use crate::{Error, Result};

/// The additions that f32 takes in a row. Each loses at most 6e-8 of the sum so far.
const RUN: usize = 128;

/// Watches over an f32 array that is added to many times, and moves its values to f64 totals
/// after each run of additions. A short sum costs neither time nor memory.
#[derive(Default)]
pub(crate) struct LongSum {
    /// Empty in a short sum.
    totals: Vec<f64>,
    additions_left: usize,
}

impl LongSum {
    /// Starts a sum of this many arrays of this length.
    pub fn begin(&mut self, additions: usize, length: usize) -> Result<()> {
        self.additions_left = additions;
        self.totals.clear();
        if additions > RUN {
            let room = self.totals.try_reserve_exact(length);
            room.map_err(|error| Error::OutOfMemory(error.to_string()))?;
            self.totals.resize(length, 0.0);
        }
        Ok(())
    }

    /// Comes after each addition to `sums`. After the last, they hold the whole sum.
    pub fn added_to(&mut self, sums: &mut [f32]) {
        self.additions_left -= 1;
        let pairs = self.totals.iter_mut().zip(sums);
        if self.additions_left == 0 {
            pairs.for_each(|(total, sum)| *sum = (*total + f64::from(*sum)) as f32);
        } else if self.additions_left.is_multiple_of(RUN) {
            pairs.for_each(|(total, sum)| *total += f64::from(std::mem::take(sum)));
        }
    }
}

/// The sum of a function of each value. Short f32 sums run in vector registers, and adding them up
/// in f64 keeps the error small.
#[inline(always)]
pub(super) fn sum_of(values: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    const LANES: usize = 16;
    let (vectors, rest) = values.as_chunks::<LANES>();
    let mut total = rest.iter().map(|&value| f64::from(term(value))).sum();
    for run in vectors.chunks(RUN) {
        let mut sums = [0.0; LANES];
        for vector in run {
            (0..LANES).for_each(|lane| sums[lane] += term(vector[lane]));
        }
        total += f64::from(sums.iter().sum::<f32>());
    }
    total
}
