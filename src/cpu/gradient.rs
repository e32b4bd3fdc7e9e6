//! The backward pass of a product: what its sums' gradient gives its weights and its operand.

use std::ops::Range;

use super::buffer::{self, Buffer, Rows, RowsMut};
use super::kernels::{Kernels, RegisterTile};
use super::long_sum::LongSum;
use super::matrix::{PanelMatrix, Product, RowAddressing};
use super::plan;
use super::pool::{Threads, shares};
use super::sharing::Sharing;
use super::view::Operand;
use crate::Result;

/// The positions whose outer products are summed in registers at once.
const BLOCK_POSITIONS: usize = 96;

/// One group's sums for the gradient of a matrix and its bias, in one backward call.
pub(super) struct WeightGradient {
    /// `[columns, k]`, which is the model's layout but for the order of the rows. It has no rows if
    /// the matrix is frozen.
    weights: Buffer,
    bias: Buffer,
    /// Of those two, over the blocks.
    long_sums: [LongSum; 2],
    columns: usize,
    /// A block of the operand, packed.
    operand: PanelMatrix,
}

/// Where a [`WeightGradient`] belongs in the list of gradients; nowhere if it is frozen.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub weights: Option<usize>,
    pub biases: [Option<usize>; 2],
    /// As in a [`Linear`](crate::lower::Linear).
    pub taps: usize,
    /// The model's row for each column, where that is not the column itself.
    pub order: Option<&'a [usize]>,
}

/// The gradient of a product's sums, with a row for each position, and the threads to use on it.
pub(super) struct SumsGradient<'a> {
    pub kernels: &'a dyn Kernels,
    pub threads: &'a Threads<'a>,
    pub values: Rows<'a>,
    /// One of [`blocks`], which come in order.
    pub positions: Range<usize>,
}

/// Cuts positions into blocks of nearly equal size.
pub(super) fn blocks(positions: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    shares(positions, positions.div_ceil(BLOCK_POSITIONS))
}

impl WeightGradient {
    pub fn new(forward: &PanelMatrix, tile: RegisterTile, is_trained: bool) -> Result<Self> {
        let (columns, k) = (forward.columns, forward.k);
        Ok(Self {
            weights: Buffer::zeros(if is_trained { columns } else { 0 }, k)?,
            bias: Buffer::zeros(1, columns)?,
            long_sums: Default::default(),
            columns,
            operand: PanelMatrix::new(BLOCK_POSITIONS, k, tile, None)?,
        })
    }

    /// Starts the sums over this many positions.
    pub fn begin(&mut self, positions: usize) -> Result<()> {
        self.bias.values_mut().fill(0.0);
        // Otherwise the first block overwrites them.
        if positions == 0 {
            self.weights.values_mut().fill(0.0);
        }
        (self.long_sums.iter_mut().zip([&self.weights, &self.bias]))
            .try_for_each(|(sum, array)| sum.begin(blocks(positions).len(), array.values().len()))
    }

    /// Sums the gradients that the groups have for one matrix, in order, and adds the result to the
    /// model's flat list.
    pub fn reduce(groups: &[&Self], threads: &Threads, to: Destination, flat: &mut [f32]) {
        let (columns, k) = (groups[0].columns, groups[0].operand.columns);
        let row_of = |column: usize| to.order.map_or(column, |order| order[column]);
        for bias in to.biases.into_iter().flatten() {
            for column in 0..columns {
                let sums = groups.iter().map(|group| group.bias.values()[column]);
                flat[bias + row_of(column)] += sums.sum::<f32>();
            }
        }

        let Some(weights) = to.weights.map(|offset| &mut flat[offset..]) else { return };
        let parts = plan::parts(Sharing::Reduction, columns, k * plan::COPY_WORK, threads.count());
        if parts == 1 {
            let mut scratch = Vec::new();
            for column in 0..columns {
                let target = &mut weights[row_of(column) * k..][..k];
                Self::add_column(groups, (column, to.taps), &mut scratch, target);
            }
            return;
        }
        // A thread takes the columns that it summed, which are still in its cache.
        let last = (0..columns).map(row_of).max().unwrap_or(0);
        let mut rows = Vec::from_iter(weights.chunks_mut(k).take(last + 1));
        let mut targets =
            Vec::from_iter((0..columns).map(|column| std::mem::take(&mut rows[row_of(column)])));
        let mut rest = targets.as_mut_slice();
        let pieces = shares(columns, parts).map(|columns| {
            (rest.split_off_mut(..columns.len()).expect("each column has a target"), columns)
        });
        threads.for_each(pieces, |(targets, columns)| {
            let mut scratch = Vec::new();
            for (column, target) in columns.zip(targets) {
                Self::add_column(groups, (column, to.taps), &mut scratch, target);
            }
        });
    }

    /// Adds the groups' total for one column to `target`, with one addition.
    #[inline]
    fn add_column(
        groups: &[&Self],
        (column, taps): (usize, usize),
        scratch: &mut Vec<f32>,
        target: &mut [f32],
    ) {
        let mut first = groups[0].weights.row(column);
        if taps > 1 {
            first.clone_into(scratch);
            groups[1..].iter().for_each(|group| buffer::add(group.weights.row(column), scratch));
            for (tap, sums) in scratch.chunks(target.len() / taps).take(taps).enumerate() {
                target[tap..].iter_mut().step_by(taps).zip(sums).for_each(|(to, sum)| *to += sum);
            }
            return;
        }
        let [_, middle @ .., last] = groups else { return buffer::add(first, target) };
        if !middle.is_empty() {
            first.clone_into(scratch);
            middle.iter().for_each(|group| buffer::add(group.weights.row(column), scratch));
            first = scratch;
        }
        let addends = first.iter().zip(last.weights.row(column));
        target.iter_mut().zip(addends).for_each(|(target, (a, b))| *target += a + b);
    }
}

impl SumsGradient<'_> {
    /// Reads the block row by row, so doing this first also brings it into the cache.
    pub fn add_to_bias(&self, gradient: &mut WeightGradient) {
        let total = gradient.bias.values_mut();
        self.kernels.add_rows(self.values, self.positions.clone(), gradient.columns, total);
        gradient.long_sums[1].added_to(total);
    }

    /// `slots` has the operand's row for each position, where that is not the position itself.
    pub fn add_to_weights(
        &self,
        gradient: &mut WeightGradient,
        operand: Rows,
        slots: Option<&[u32]>,
    ) {
        let WeightGradient { weights, columns, operand: packed, long_sums, .. } = gradient;
        let Self { kernels, threads, values, ref positions } = *self;
        if weights.rows_mut().count() == 0 {
            return;
        }
        for (index, position) in positions.clone().enumerate() {
            let row = slots.map_or(position, |slots| slots[position] as usize);
            packed.set_row(index, operand.row(row));
        }
        let (packed, work) = (&*packed, *columns * packed.columns);
        let parts = plan::parts(Sharing::WeightGradient, positions.len(), work, threads.count());
        let mut rest = weights.rows_mut();
        let pieces =
            shares(*columns, parts).map(|columns| (rest.split_off(columns.len()), columns));
        threads.for_each(pieces, |(target, columns)| {
            let left = Operand::from(values.skip(positions.start)).skip_columns(columns.start);
            kernels.multiply(&Product {
                layout: RowAddressing::Transposed,
                k: positions.len(),
                accumulate: positions.start > 0,
                ..packed.product(left, columns.len(), target.into())
            });
        });
        long_sums[0].added_to(weights.values_mut());
    }

    /// Gives the operand's gradient `dx`, or adds to it.
    pub fn to_operand(&self, transposed: &PanelMatrix, dx: RowsMut, accumulate: bool) {
        let left = self.values.skip(self.positions.start);
        let target = dx.skip(self.positions.start).split_off(self.positions.len());
        transposed.multiply(self.kernels, self.threads, left, target, accumulate);
    }
}
