//! The order in which the recurrent kernels take a batch's rows: longest first, so that the rows
//! of a register tile end at about the same step, after which it multiplies nothing.
//!
//! A kernel has no binding left for a table, so the order rides in the upper bits of the step flags.
//! The word at `[slot, step]` has the flags of row `slot`, and describes that slot of the order.
//! `shaders/parts/recurrence.wgsl` reads it. No array moves.

use std::cmp::Reverse;

use ndarray::{Array2, Axis};

use crate::model::step;

/// The most rows of a register tile that the words describe.
pub(super) const MOST_SORTED_ROWS: usize = 8;
/// From this bit on, a word has its slot's row, exclusive-or the slot.
pub(super) const ROW_SHIFT: u32 = 8;

/// The bit that says whether any row is valid in the tile of 2, 4 or 8 slots that starts here.
pub(super) fn busy_bit(tile_rows: usize) -> u32 {
    u32::from(step::LAST) * tile_rows as u32
}

/// Adds the order to `[rows, steps]` step flags.
pub(super) fn add_order(words: &mut Array2<u32>) {
    let valid = words.mapv(|flags| flags & u32::from(step::VALID) != 0);
    let mut order = Vec::from_iter(0..words.nrows());
    order.sort_by_cached_key(|&row| Reverse(valid.row(row).iter().filter(|&&it| it).count()));
    for (slot, &row) in order.iter().enumerate() {
        words.row_mut(slot).mapv_inplace(|word| word | ((row ^ slot) as u32) << ROW_SHIFT);
        for tile_rows in (1..=MOST_SORTED_ROWS.ilog2()).map(|power| 1 << power) {
            let mut first = words.index_axis_mut(Axis(0), slot / tile_rows * tile_rows);
            first.zip_mut_with(&valid.row(row), |word, &is_valid| {
                *word |= u32::from(is_valid) * busy_bit(tile_rows);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_of_uniform_lengths_multiply_little_more_than_half_of_the_padded_batch() {
        let (rows, steps) = (64, 128);
        let is_valid = |(row, step)| u32::from(step < 1 + row * 37 % rows * 2);
        let mut words = Array2::from_shape_fn((rows, steps), is_valid);
        add_order(&mut words);
        for tile_rows in [2, 4, 8] {
            let busy = words.iter().filter(|&word| word & busy_bit(tile_rows) != 0).count();
            let share = (busy * tile_rows) as f64 / (rows * steps) as f64;
            assert!((0.5..0.6).contains(&share), "{tile_rows}: {share}");
        }
    }
}
