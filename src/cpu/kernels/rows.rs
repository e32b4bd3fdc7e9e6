//! Arithmetic, norms and reductions on whole rows.

use fearless_simd::prelude::*;

use super::activation::{SPAN, load_within, within};
use super::math::{self, Vector, load, splat, store};
use crate::Arithmetic;
use crate::cpu::buffer::{Rows, RowsMut};
use crate::cpu::schedule::Position;
use crate::cpu::view::cells;
use crate::model::Dropout;

/// Sets each vector of each row of `$y` from the same vector of each of the named rows.
macro_rules! each_vector {
    ($simd:ident, $width:ident, $y:ident, |$($x:ident),*| $result:expr) => {
        for row in 0..$y.count() {
            let ($($x,)* y) = ($($x.row(row),)* cells($y.row(row)));
            for column in (0..$width).step_by(Vector::<S>::LEN) {
                $(let $x = load($simd, $x, column);)*
                store::<S>($result, y, column);
            }
        }
    };
}

/// The sum of a term over the vectors of a row. Its lanes past the width must be zero.
macro_rules! total {
    ($simd:ident, $width:ident, |$column:ident| $term:expr) => {{
        let mut total = 0.0;
        for start in (0..$width).step_by(SPAN) {
            let mut sum = splat($simd, 0.0);
            for $column in (start..$width.min(start + SPAN)).step_by(Vector::<S>::LEN) {
                sum += $term;
            }
            total += f64::from(sum.reduce_sum());
        }
        total as f32
    }};
}

#[inline(always)]
pub(super) fn arithmetic<S: Simd>(
    simd: S,
    how: Arithmetic,
    width: usize,
    [a, b]: [Rows; 2],
    mut y: RowsMut,
) {
    /// A loop for each, with no branch inside.
    macro_rules! each {
        ($($how:ident),*) => {
            match how {
                $(Arithmetic::$how => each_vector!(simd, width, y, |a, b| math::arithmetic::<S>(Arithmetic::$how, a, b)),)*
            }
        };
    }
    each!(Add, Subtract, Multiply, Divide, Maximum, Minimum);
}

#[inline(always)]
pub(super) fn select<S: Simd>(simd: S, width: usize, [test, a, b]: [Rows; 3], mut y: RowsMut) {
    each_vector!(simd, width, y, |test, a, b| test.simd_gt(0.0).select(a, b));
}

#[inline(always)]
pub(super) fn sum_features<S: Simd>(simd: S, width: usize, x: Rows, mut y: RowsMut) {
    for row in 0..y.count() {
        y.row(row)[0] = total!(simd, width, |at| load_within(simd, x.row(row), at, width, 0.0));
    }
}

/// Normalises each row, or with `dy` gives the gradient of `x`.
#[inline(always)]
pub(super) fn normalize<S: Simd>(
    simd: S,
    (centered, epsilon): (bool, f32),
    width: usize,
    (x, dy): (Rows, Option<Rows>),
    mut y: RowsMut,
) {
    let share = (width as f32).recip();
    for row in 0..y.count() {
        let (x, y) = (x.row(row), cells(y.row(row)));
        // Counting from the first value keeps the digits of a row that lies far from zero.
        let origin = if centered { x[0] } else { 0.0 };
        let mean = match centered {
            true => {
                share * total!(simd, width, |at| load_within(simd, x, at, width, origin) - origin)
            }
            false => 0.0,
        };
        let squares = total!(simd, width, |at| {
            let deviation = within(simd, (load(simd, x, at) - origin) - mean, at, width, 0.0);
            store::<S>(deviation, y, at);
            deviation * deviation
        });
        let scale = (share * squares + epsilon).sqrt().recip();
        let Some(dy) = dy.map(|dy| dy.row(row)) else {
            for at in (0..width).step_by(Vector::<S>::LEN) {
                store::<S>(load(simd, y, at) * scale, y, at);
            }
            continue;
        };
        let shift = match centered {
            true => share * total!(simd, width, |at| load_within(simd, dy, at, width, 0.0)),
            false => 0.0,
        };
        let along =
            total!(simd, width, |at| load_within(simd, dy, at, width, 0.0) * load(simd, y, at));
        let along = share * along * scale * scale;
        for at in (0..width).step_by(Vector::<S>::LEN) {
            let dx = (load(simd, dy, at) - shift - load(simd, y, at) * along) * scale;
            store::<S>(math::flush(simd, dx, math::TINY_GRADIENT), y, at);
        }
    }
}

/// Adds each position to its row's total. The sum is Kahan's, and `lost` is what rounding took.
#[inline(always)]
pub(super) fn sum_steps<S: Simd>(
    simd: S,
    width: usize,
    (x, positions): (Rows, &[Position]),
    mut totals: RowsMut,
    mut lost: RowsMut,
) {
    for (index, position) in positions.iter().enumerate() {
        let row = position.row as usize;
        let (x, total, lost) = (x.row(index), cells(totals.row(row)), cells(lost.row(row)));
        for column in (0..width).step_by(Vector::<S>::LEN) {
            let before = load(simd, total, column);
            let addend = load(simd, x, column) + load(simd, lost, column);
            let after = before + addend;
            // An infinite sum has lost nothing, where the difference would be NaN.
            let (error, is_finite) =
                (addend - (after - before), after.abs().simd_lt(f32::INFINITY));
            store::<S>(is_finite.select(error, splat(simd, 0.0)), lost, column);
            store::<S>(after, total, column);
        }
    }
}

/// Keeps each row's largest values, and in `steps` the bits of the earliest step that has each.
/// Steps count from `first_step`, and 0 stands for none.
#[inline(always)]
pub(super) fn max_steps(
    width: usize,
    (x, positions): (Rows, &[Position]),
    first_step: u32,
    mut largest: RowsMut,
    mut steps: RowsMut,
) {
    for (index, position) in positions.iter().enumerate() {
        let (row, step) = (position.row as usize, first_step + position.step);
        let kept = largest.row(row).iter_mut().zip(steps.row(row));
        for (&x, (best, chosen)) in x.row(index)[..width].iter().zip(kept) {
            let before = chosen.to_bits();
            let wins = (before == 0) | (x > *best) | x.is_nan() | ((x == *best) & (step < before));
            *best = if wins { x } else { *best };
            *chosen = f32::from_bits(if wins { step } else { before });
        }
    }
}

/// Where `x` is larger than `best` or is NaN, takes it, and notes the bits of `choice`.
#[inline(always)]
pub(super) fn keep_larger(x: &[f32], best: &mut [f32], chosen: Option<&mut [f32]>, choice: u32) {
    let wins = |x: f32, best: f32| (x > best) | x.is_nan();
    if let Some(chosen) = chosen {
        for ((&x, &best), chosen) in x.iter().zip(&*best).zip(chosen) {
            *chosen = if wins(x, best) { f32::from_bits(choice) } else { *chosen };
        }
    }
    for (&x, best) in x.iter().zip(best) {
        *best = if wins(x, *best) { x } else { *best };
    }
}

/// The factors of the vector with this key, from one feature on.
#[inline(always)]
pub(super) fn dropout(dropout: Dropout, key: u32, first_feature: usize, factors: &mut [f32]) {
    for (index, factor) in factors.iter_mut().enumerate() {
        *factor = dropout.factor(key, first_feature + index);
    }
}
