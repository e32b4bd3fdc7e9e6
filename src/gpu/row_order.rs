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
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::Shape;
    use crate::gpu::plan::Dispatch;
    use crate::gpu::{Planner, Profile, Tuning};

    /// The share of its positions that a dispatch multiplies, by the rule that its shader has.
    fn multiplied_share(dispatch: &Dispatch, words: &Array2<u32>) -> f64 {
        let constant = |name| Some(&dispatch.shader.constants.iter().find(|it| it.0 == name)?.1);
        let number = |value: &minijinja::Value| value.as_usize().unwrap();
        let count = |bit: u32| words.iter().filter(|&word| word & bit != 0).count();
        let by_step = Vec::from_iter(words.t().iter().map(|word| (word & 1) as usize));
        let valid_in_runs = |run: usize, unit: usize| {
            by_step.chunks(run).map(|run| run.iter().sum::<usize>().next_multiple_of(unit)).sum()
        };
        let tile_rows = constant("tile").map(|tile| number(&tile.get_attr("rows").unwrap()));
        let positions = match (dispatch.shader.name, tile_rows) {
            ("matmul", _) if constant("form") == Some(&"weight_gradient".into()) => {
                valid_in_runs(256, number(constant("k_tile").unwrap()))
            }
            ("matmul", _) => constant("side").map(number).map_or(0, |it| valid_in_runs(8 * it, it)),
            ("step" | "sequence", Some(1)) => count(step::VALID.into()),
            (_, Some(rows)) if constant("sorted").is_some() => rows * count(busy_bit(rows)),
            _ => words.len(),
        };
        positions as f64 / words.len() as f64
    }

    #[test]
    fn a_call_of_uniform_lengths_multiplies_at_most_three_fifths_of_the_padded_batch() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let shapes = ["lstm:64,64,2,64,128", "lstm:512,512,2,64,50", "gru:256,256,1,64,150:bi"];
        for shape in shapes.map(|shape| shape.parse::<Shape>().unwrap()) {
            let (model, rows, steps) = (shape.model(0).unwrap(), shape.batch, shape.steps);
            let mut lengths =
                Vec::from_iter((0..rows).map(|row| 1 + row * (steps - 1) / (rows - 1)));
            (0..rows).for_each(|row| lengths.swap(row, random.random_range(row..rows)));
            let mut words =
                Array2::from_shape_fn((rows, steps), |(row, at)| u32::from(at < lengths[row]));
            add_order(&mut words);
            let (profile, tuning) = (Profile::of_chip("h100").unwrap(), Tuning::default());
            let running = Planner::new(&model, profile.clone(), model.precision(), tuning.clone());
            for planner in [running, Planner::for_training(&model, profile, tuning)] {
                let plan = planner.unwrap().plan(rows, steps, true).unwrap();
                let all = || plan.launches.iter().flat_map(|launch| launch.dispatches());
                let padded: f64 = all().map(|it| it.work.multiplies).sum();
                let done: f64 =
                    all().map(|it| it.work.multiplies * multiplied_share(it, &words)).sum();
                assert!((0.5..=0.6).contains(&(done / padded)), "{shape:?}: {}", done / padded);
            }
        }
    }
}
