//! The code that is compiled once for each instruction set, behind one trait object.

/// Evaluates the call with the instruction set of `$simd`.
macro_rules! vectorized {
    ($simd:ident, $call:expr) => {
        $simd.vectorize(
            #[inline(always)]
            move || $call,
        )
    };
}

mod activation;
mod dot;
pub(super) mod integer;
mod math;
mod multiply;
mod pass;
#[cfg(test)]
mod print;
#[rustfmt::skip]
mod printed;
#[rustfmt::skip]
mod printed_activations;
mod quantize;
mod rows;
mod single_row;
mod update;

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::prelude::*;

use super::buffer::{Buffer, Rows, RowsMut};
use super::carry::CellState;
use super::cell::{CellPass, PackedCell};
use super::integers::IntegerKernel;
use super::matrix::{PanelMatrix, Product};
use super::schedule::Position;
use super::view::cells;
use crate::model::Dropout;
use crate::{Activation, Arithmetic};
pub(super) use activation::Normaliser;
pub(super) use dot::{FLOATS_SUMMED, PAIRS_SUMMED};
use integer::IntegerInstructions;
pub(super) use pass::Frame;
pub(super) use quantize::PAIR_LEVELS;
pub(super) use update::UpdateRule;

/// The largest block of a product that the registers hold.
#[derive(Clone, Copy)]
pub(super) struct RegisterTile {
    /// Values in a vector.
    pub lanes: usize,
    pub rows: usize,
    pub vectors: usize,
}

impl RegisterTile {
    /// For weights that only [`Kernels::recur_single_row`] reads.
    pub const fn of_single_row(self) -> Self {
        Self { rows: 1, vectors: single_row::VECTORS, ..self }
    }

    /// Sums, one row of weights and a broadcast value fill 29 of 32 registers, or all of 16.
    const fn of<S: Simd>() -> Self {
        let lanes = S::f32s::LEN;
        let roomy = lanes == 16 || cfg!(target_arch = "aarch64");
        if roomy {
            Self { lanes, rows: 6, vectors: 4 }
        } else {
            Self { lanes, rows: 4, vectors: 3 }
        }
    }
}

/// The products of 16-bit and of 8-bit integers.
pub(super) fn pair_kernel(instructions: impl IntegerInstructions) -> Arc<dyn IntegerKernel> {
    Arc::new(dot::Pairs(instructions))
}

pub(super) fn quad_kernel(instructions: impl IntegerInstructions) -> Arc<dyn IntegerKernel> {
    Arc::new(dot::Quads(instructions))
}

pub(super) trait Kernels: Send + Sync {
    fn tile(&self) -> RegisterTile;

    fn multiply(&self, product: &Product);

    /// The plain product of one row with f32 weights of at most [`FLOATS_SUMMED`] inputs.
    fn multiply_row(&self, weights: &PanelMatrix, left: &[f32], target: &mut [f32]);

    /// Takes some units at the positions of one step through a cell's passes.
    fn run_passes(&self, passes: &[CellPass], frame: &Frame, units: usize, positions: Range<usize>);

    /// Takes a cell whose one product is with `h` through all positions of a frame, which are the
    /// steps of one row. `weights` come with whether they add to the input's sums.
    fn recur_single_row(
        &self,
        frame: &Frame,
        passes: &[CellPass],
        weights: (&PanelMatrix, bool),
        units: usize,
    );

    /// Takes the first row of the state through one step of a cell that [allows
    /// it](PackedCell::steps_in_place), with no schedule and no copy.
    fn step_single_row(
        &self,
        cell: &PackedCell,
        input: &[f32],
        sums: &mut [Buffer],
        state: &mut CellState,
    );

    /// Applies an activation to the first `width` values of a row, for every row of `y`.
    fn activate(&self, function: Activation, width: usize, x: Rows, y: RowsMut);

    /// The backward pass of [`activate`](Self::activate), from `x`, `y` and `dy`.
    fn activate_backward(&self, function: Activation, width: usize, from: [Rows; 3], dx: RowsMut);

    /// Writes the softmax of the first `width` values of a row, times `scale`.
    fn scaled_softmax(&self, width: usize, x: &[f32], scale: f32, y: &mut [f32]) -> Normaliser;

    fn sum_of_squares(&self, values: &[f32]) -> f64;

    /// Takes the parameters, two moments and the gradients.
    fn update(&self, rule: UpdateRule, scale: f32, lists: [&mut [f32]; 4]);

    /// Adds the first `width` values of some rows to `total`.
    fn add_rows(&self, from: Rows, rows: Range<usize>, width: usize, total: &mut [f32]);

    // The rest are the functions of `rows`.
    fn arithmetic(&self, how: Arithmetic, width: usize, from: [Rows; 2], y: RowsMut);
    fn select(&self, width: usize, from: [Rows; 3], y: RowsMut);
    fn sum_features(&self, width: usize, x: Rows, y: RowsMut);
    fn normalize(&self, kind: (bool, f32), width: usize, x: Rows, dy: Option<Rows>, y: RowsMut);
    fn sum_steps(&self, width: usize, x: (Rows, &[Position]), totals: RowsMut, lost: RowsMut);
    fn max_steps(&self, width: usize, x: (Rows, &[Position]), first: u32, y: RowsMut, at: RowsMut);
    fn keep_larger(&self, x: &[f32], best: &mut [f32], chosen: Option<&mut [f32]>, choice: u32);
    fn dropout(&self, dropout: Dropout, key: u32, first_feature: usize, factors: &mut [f32]);
}

impl<S: Simd> Kernels for S {
    fn tile(&self) -> RegisterTile {
        RegisterTile::of::<S>()
    }

    fn multiply(&self, product: &Product) {
        match &product.right.integers {
            Some(integers) => integers.kernel.multiply(product),
            None => multiply::multiply(dot::Floats(*self), product, 0..product.k),
        }
    }

    fn multiply_row(&self, weights: &PanelMatrix, left: &[f32], target: &mut [f32]) {
        vectorized!(self, single_row::multiply(*self, weights, left, target));
    }

    fn run_passes(
        &self,
        passes: &[CellPass],
        frame: &Frame,
        units: usize,
        positions: Range<usize>,
    ) {
        passes.iter().for_each(|pass| pass::run(*self, pass, frame, units, positions.clone()));
    }

    fn recur_single_row(
        &self,
        frame: &Frame,
        passes: &[CellPass],
        weights: (&PanelMatrix, bool),
        units: usize,
    ) {
        vectorized!(self, single_row::recur(*self, frame, passes, weights, units));
    }

    fn step_single_row(
        &self,
        cell: &PackedCell,
        input: &[f32],
        sums: &mut [Buffer],
        state: &mut CellState,
    ) {
        vectorized!(self, single_row::step(*self, cell, input, sums, state));
    }

    fn activate(&self, function: Activation, width: usize, x: Rows, mut y: RowsMut) {
        self.vectorize(
            #[inline(always)]
            move || {
                for row in 0..y.count() {
                    activation::activate_row(*self, function, width, x.row(row), cells(y.row(row)));
                }
            },
        );
    }

    fn activate_backward(
        &self,
        function: Activation,
        width: usize,
        [x, y, dy]: [Rows; 3],
        mut dx: RowsMut,
    ) {
        self.vectorize(
            #[inline(always)]
            move || {
                for row in 0..dx.count() {
                    let (from, dx) = ([x.row(row), y.row(row), dy.row(row)], cells(dx.row(row)));
                    activation::activate_row_backward(*self, function, width, from, dx);
                }
            },
        );
    }

    fn scaled_softmax(&self, width: usize, x: &[f32], scale: f32, y: &mut [f32]) -> Normaliser {
        vectorized!(self, activation::scaled_softmax(*self, width, x, scale, cells(y)))
    }

    fn sum_of_squares(&self, values: &[f32]) -> f64 {
        vectorized!(self, super::long_sum::sum_of(values, |value| value * value))
    }

    fn update(&self, rule: UpdateRule, scale: f32, lists: [&mut [f32]; 4]) {
        vectorized!(self, rule.apply(scale, lists));
    }

    fn add_rows(&self, from: Rows, rows: Range<usize>, width: usize, total: &mut [f32]) {
        let ((values, _, stride), total) = (from.into_parts(), cells(total));
        self.vectorize(
            #[inline(always)]
            || {
                // Summing a band before it meets the total keeps rounding errors from piling up.
                for band in rows.clone().step_by(16) {
                    for column in (0..width).step_by(S::f32s::LEN) {
                        let mut sum = math::splat(*self, 0.0);
                        for row in band..rows.end.min(band + 16) {
                            sum += math::load(*self, values, row * stride + column);
                        }
                        math::store::<S>(sum + math::load(*self, total, column), total, column);
                    }
                }
            },
        );
    }

    fn arithmetic(&self, how: Arithmetic, width: usize, from: [Rows; 2], y: RowsMut) {
        vectorized!(self, rows::arithmetic(*self, how, width, from, y));
    }

    fn select(&self, width: usize, from: [Rows; 3], y: RowsMut) {
        vectorized!(self, rows::select(*self, width, from, y));
    }

    fn sum_features(&self, width: usize, x: Rows, y: RowsMut) {
        vectorized!(self, rows::sum_features(*self, width, x, y));
    }

    fn normalize(&self, kind: (bool, f32), width: usize, x: Rows, dy: Option<Rows>, y: RowsMut) {
        vectorized!(self, rows::normalize(*self, kind, width, (x, dy), y));
    }

    fn sum_steps(&self, width: usize, x: (Rows, &[Position]), totals: RowsMut, lost: RowsMut) {
        vectorized!(self, rows::sum_steps(*self, width, x, totals, lost));
    }

    fn max_steps(&self, width: usize, x: (Rows, &[Position]), first: u32, y: RowsMut, at: RowsMut) {
        vectorized!(self, rows::max_steps(width, x, first, y, at));
    }

    fn keep_larger(&self, x: &[f32], best: &mut [f32], chosen: Option<&mut [f32]>, choice: u32) {
        vectorized!(self, rows::keep_larger(x, best, chosen, choice));
    }

    fn dropout(&self, dropout: Dropout, key: u32, first_feature: usize, factors: &mut [f32]) {
        vectorized!(self, rows::dropout(dropout, key, first_feature, factors));
    }
}
