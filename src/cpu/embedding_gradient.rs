//! The gradient of an embedding's table.

use crate::{Error, Result};

const UNSEEN: u32 = u32::MAX;

/// Sums in f64, since one token may fill a whole batch. Only tokens that occur get a row.
#[derive(Default)]
pub(super) struct EmbeddingGradient {
    /// For each token, its row of `totals`.
    rows: Vec<u32>,
    totals: Vec<f64>,
}

impl EmbeddingGradient {
    /// Sums the gradients that the positions give for their tokens.
    pub fn sum<'a>(
        &mut self,
        positions: impl Iterator<Item = (u32, &'a [f32])>,
        vocabulary: usize,
        width: usize,
    ) -> Result<()> {
        let refused =
            |error: std::collections::TryReserveError| Error::OutOfMemory(error.to_string());
        let Self { rows, totals } = self;
        totals.clear();
        rows.clear();
        rows.try_reserve_exact(vocabulary).map_err(refused)?;
        rows.resize(vocabulary, UNSEEN);
        for (token, gradient) in positions {
            let row = &mut rows[token as usize];
            if *row == UNSEEN {
                *row = (totals.len() / width) as u32;
                totals.try_reserve(width).map_err(refused)?;
                totals.resize(totals.len() + width, 0.0);
            }
            let total = &mut totals[*row as usize * width..][..width];
            total.iter_mut().zip(gradient).for_each(|(total, &value)| *total += f64::from(value));
        }
        Ok(())
    }

    /// Adds each sum to its token's row of `table`.
    pub fn add_to(&self, width: usize, table: &mut [f32]) {
        let Self { rows, totals } = self;
        for (token, &row) in rows.iter().enumerate().filter(|(_, row)| **row != UNSEEN) {
            let pairs =
                table[token * width..][..width].iter_mut().zip(&totals[row as usize * width..]);
            pairs.for_each(|(target, &total)| *target += total as f32);
        }
    }
}
