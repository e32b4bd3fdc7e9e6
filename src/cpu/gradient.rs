//! The backward pass of a product: what its sums' gradient gives its weights and its operand.

use std::cell::Cell;
use std::ops::Range;

use super::buffer::{self, Buffer, Rows};
use super::kernels::{Kernels, Tile};
use super::matrix::{Layout, Matrix, Product, share};
use super::plan;
use super::pool::Threads;
use crate::{Result, Role};

/// The positions whose outer products are summed in registers at once.
pub(super) const BLOCK_POSITIONS: usize = 96;

/// One group's sums for the gradient of a matrix and its bias. They are zero between passes.
pub(super) struct WeightGradient {
    /// `[columns, k]`, which is the model's layout but for the order of the rows.
    weights: Buffer,
    bias: Buffer,
    columns: usize,
    /// A block of the operand, packed.
    operand: Matrix,
}

/// The gradient of a product's sums, with a row for each position, and the threads to use on it.
#[derive(Clone)]
pub(super) struct SumsGradient<'a> {
    pub kernels: &'a dyn Kernels,
    pub threads: &'a Threads<'a>,
    pub values: Rows<'a>,
    /// At most [`BLOCK_POSITIONS`].
    pub positions: Range<usize>,
}

/// One thread's share of moving a layer's or a cell's gradients into the model's flat list.
pub(super) struct Drain<'a> {
    pub flat: Rows<'a>,
    pub find: &'a dyn Fn(Role) -> Option<Range<usize>>,
    pub part: usize,
    pub parts: usize,
}

/// Cuts positions into blocks of nearly equal size.
pub(super) fn blocks(positions: usize) -> impl Iterator<Item = Range<usize>> {
    let count = positions.div_ceil(BLOCK_POSITIONS);
    (0..count).map(move |block| share(positions, block, count))
}

impl WeightGradient {
    pub fn new(forward: &Matrix, tile: Tile) -> Result<Self> {
        let (columns, k) = (forward.columns, forward.k);
        Ok(Self {
            weights: Buffer::zeros(columns, k)?,
            bias: Buffer::zeros(1, columns)?,
            columns,
            operand: Matrix::new(BLOCK_POSITIONS, k, tile)?,
        })
    }

    /// Moves a part of the sums into the model's weights, and into any of these biases that it has.
    /// `order` gives the model's row for each column.
    pub fn drain(
        &self,
        drain: &Drain,
        order: impl Fn(usize) -> usize,
        weights: Role,
        biases: &[Role],
    ) {
        let (k, flat, bias_sums) =
            (self.operand.columns, drain.flat.values, self.bias.rows().values);
        let weights = &flat[(drain.find)(weights).expect("the layer has these weights")];
        let biases = Vec::from_iter(biases.iter().filter_map(|&role| (drain.find)(role)));
        let add = |target: &Cell<f32>, value: f32| target.set(target.get() + value);
        for column in share(self.columns, drain.part, drain.parts) {
            let (row, bias_sum) = (order(column), bias_sums[column].take());
            let sums = weights[row * k..][..k].iter().zip(self.weights.rows().row(column));
            sums.for_each(|(target, sum)| add(target, sum.take()));
            biases.iter().for_each(|bias| add(&flat[bias.start + row], bias_sum));
        }
    }
}

impl SumsGradient<'_> {
    /// Reads the block row by row, so doing this first also brings it into the cache.
    pub fn add_to_bias(&self, gradient: &WeightGradient) {
        let total = gradient.bias.rows().row(0);
        self.kernels.add_rows(self.values, self.positions.clone(), gradient.columns, total);
    }

    /// `slots` has the operand's row for each position, where that is not the position itself.
    pub fn add_to_weights(&self, gradient: &WeightGradient, operand: Rows, slots: Option<&[u32]>) {
        let WeightGradient { weights, columns, operand: packed, .. } = gradient;
        for (index, position) in self.positions.clone().enumerate() {
            let source = operand.row(slots.map_or(position, |slots| slots[position] as usize));
            packed.pieces(index).for_each(|(column, piece)| buffer::copy(&source[column..], piece));
        }
        let parts =
            plan::parts(self.positions.len(), columns * packed.columns, self.threads.count());
        self.threads.run(1, parts, |_, part| {
            let (columns, block) =
                (share(*columns, part, parts), self.values.skip(self.positions.start));
            let left = Rows { values: &block.values[columns.start..], ..block };
            self.kernels.multiply(&Product {
                layout: Layout::Transposed,
                k: self.positions.len(),
                accumulate: true,
                ..packed.product(left, columns.len(), weights.rows().skip(columns.start))
            });
        });
    }

    /// Gives the operand's gradient, or adds to it.
    pub fn pass_on(&self, transposed: &Matrix, target: Rows, accumulate: bool) {
        let (left, target) =
            (self.values.skip(self.positions.start), target.skip(self.positions.start));
        let product =
            Product { accumulate, ..transposed.product(left, self.positions.len(), target) };
        product.share(self.kernels, self.threads);
    }
}
