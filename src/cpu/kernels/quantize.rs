//! A product with integer weights: rounds each row of the left side on a scale of its own, and hands
//! the codes to the micro-kernel. So a row's result depends on no other row.

use std::mem::MaybeUninit;
use std::ops::Range;

use arrayvec::ArrayVec;
use fearless_simd::prelude::*;

use super::activation::within;
use super::dot::{Dot, Words};
use super::math::{load, splat};
use super::multiply::multiply;
use crate::cpu::buffer::Rows;
use crate::cpu::integers::{IntegerKernel, WordLayout};
use crate::cpu::matrix::{Product, QuantizedRow, RowAddressing};
use crate::cpu::view::Row;

/// The most values of a row that share a scale.
pub(super) const SPAN: usize = 2048;
/// The largest code of a value that goes with 16-bit weights, and with 8-bit ones.
pub(in crate::cpu) const PAIR_LEVELS: u32 = 4095;
const QUAD_LEVELS: u32 = 127;
/// The rows, and the words of them, that go through all panels together. They lie on the stack, of
/// which a small product touches less.
const MOST_ROWS: usize = 192;
const MANY_WORDS: usize = 1 << 14;
const FEW_WORDS: usize = 1 << 10;
/// Adding this rounds to an integer, and leaves that in the low bits.
const ROUND: f32 = 12_582_912.0;
/// A row whose values are all smaller is taken as zero, which keeps its scale normal.
const SMALLEST: f32 = 1e-30;

impl<D: Dot + Send + Sync> IntegerKernel for D {
    fn layout(&self) -> WordLayout {
        let order = if D::PARTS == 2 { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
        WordLayout { weights: D::WEIGHTS, offset: D::OFFSET, order }
    }

    fn multiply(&self, product: &Product) {
        #[inline(never)]
        fn with_room<D: Dot, const WORDS: usize>(dot: D, product: &Product) {
            multiply_in(dot, product, &mut [MaybeUninit::uninit(); WORDS]);
        }
        // Each has room for one row more.
        match product.rows * stride::<D>(product.k) <= FEW_WORDS {
            true => with_room::<D, { 2 * FEW_WORDS }>(*self, product),
            false => with_room::<D, { MANY_WORDS + SPAN / 2 }>(*self, product),
        }
    }
}

/// The codes in a word of the left side.
const fn codes_in_word<D: Dot>() -> usize {
    D::WEIGHTS / D::PARTS
}

/// The words that hold the codes of this many values.
fn stride<D: Dot>(values: usize) -> usize {
    values.div_ceil(codes_in_word::<D>()).next_multiple_of(Words::<D>::LEN)
}

#[inline(never)]
fn multiply_in<D: Dot>(dot: D, product: &Product, room: &mut [MaybeUninit<f32>]) {
    for start in (0..product.k).step_by(SPAN) {
        let span = start..product.k.min(start + SPAN);
        let (stride, mut rows) = (stride::<D>(span.len()), 0..product.rows);
        while !rows.is_empty() {
            let mut block = CodeBlock { dot, room, stride, rows: ArrayVec::new() };
            let mut count = rows.len();
            if count * stride > MANY_WORDS || count > MOST_ROWS {
                count = count.div_ceil(count.div_ceil((MANY_WORDS / stride).min(MOST_ROWS)));
            }
            dot.vectorize(
                #[inline(always)]
                || block.fill(product, &span, (&mut rows, count)),
            );
            let left = Rows::new(block.codes(), block.rows.len(), stride).into();
            let layout = RowAddressing::Quantized(&block.rows);
            let quantized = Product { rows: block.rows.len(), left, layout, ..product.clone() };
            multiply(dot, &quantized, start / D::WEIGHTS..span.end.div_ceil(D::WEIGHTS));
        }
    }
}

/// The codes of some rows. The first `stride` words of `room` are written for each of `rows`.
struct CodeBlock<'a, D> {
    dot: D,
    room: &'a mut [MaybeUninit<f32>],
    stride: usize,
    rows: ArrayVec<QuantizedRow, { MOST_ROWS + 1 }>,
}

/// Some values of one row, each times its input's scale.
#[derive(Clone, Copy)]
struct ScaledRow<'a> {
    values: Row<'a>,
    scales: Row<'a>,
    count: usize,
    /// The step that its values were rounded to. If there is one, it stands for what that left.
    rounded: Option<Step>,
}

/// What a code of 1 stands for, and the inverse of that.
#[derive(Clone, Copy)]
struct Step {
    size: f32,
    inverse: f32,
}

impl<D: Dot> CodeBlock<'_, D> {
    const LEVELS: f32 = if D::WEIGHTS == 2 { PAIR_LEVELS } else { QUAD_LEVELS } as f32;
    /// A value is coarsely rounded if it is smaller than this part of the largest.
    const COARSE: f32 = if D::WEIGHTS == 2 { 1.0 / 64.0 } else { 1.0 / 16.0 };

    fn codes(&self) -> &[f32] {
        // SAFETY: `push` adds a row only once it has written all of its words.
        unsafe { self.room[..self.rows.len() * self.stride].assume_init_ref() }
    }

    /// Takes at most `count` of the product's rows.
    ///
    /// In a row with values beyond ±1, what the rounding lost may become a second row with the same
    /// target: where a few large values would leave most others coarse, and in a recurrence, where
    /// an unbounded state would add up its errors.
    #[inline(always)]
    fn fill(
        &mut self,
        product: &Product,
        span: &Range<usize>,
        (rows, count): (&mut Range<usize>, usize),
    ) {
        let (simd, width) = (self.dot.simd(), span.len().next_multiple_of(Words::<D>::LEN));
        let scales =
            Row::from(product.right.integers().input_scales.values()).window(span.start, width);
        for index in rows.take(count) {
            let source = match product.layout {
                RowAddressing::Gathered(indices) => indices[index] as usize,
                RowAddressing::Plain => index,
                _ => unreachable!("only a forward pass has integer weights"),
            };
            let values = product.left.row(source).window(span.start, width);
            let row = ScaledRow { values, scales, count: span.len(), rounded: None };
            let largest = row.largest(simd);
            let step = self.push(row, index, largest);
            if largest > 1.0
                && (product.sequential || row.is_mostly_below(simd, largest * Self::COARSE))
            {
                let rest = ScaledRow { rounded: Some(step), ..row };
                self.push(rest, index, rest.largest(simd));
            }
            if self.rows.remaining_capacity() < 2
                || (self.rows.len() + 2) * self.stride > self.room.len()
            {
                break;
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, row: ScaledRow, target: usize, largest: f32) -> Step {
        let step = match largest < SMALLEST {
            true => Step { size: 0.0, inverse: 0.0 },
            false => Step { size: largest * Self::LEVELS.recip(), inverse: Self::LEVELS / largest },
        };
        let (simd, lanes) = (self.dot.simd(), Words::<D>::LEN);
        let (zero, mut total) = (splat(simd, ROUND).to_bits(), splat(simd, 0.0).to_bits());
        let words = &mut self.room[self.rows.len() * self.stride..][..self.stride];
        for (index, words) in words.chunks_exact_mut(lanes).enumerate() {
            let mut codes = [zero; 4];
            for (offset, codes) in codes.iter_mut().enumerate().take(codes_in_word::<D>()) {
                let column = (index * codes_in_word::<D>() + offset) * lanes;
                if column < row.count {
                    *codes = (row.load(simd, column) * step.inverse + ROUND).to_bits();
                    total += *codes - zero;
                }
            }
            let packed: Words<D> = match codes_in_word::<D>() {
                2 => codes[0].narrow(codes[1]).bitcast(),
                _ => codes[0].narrow(codes[1]).narrow(codes[2].narrow(codes[3])).bitcast(),
            };
            words.write_copy_of_slice(packed.as_slice());
        }
        self.rows.push(QuantizedRow {
            target: target as u32,
            scale: step.size,
            initial_sum: total.reduce_sum().wrapping_mul(D::OFFSET.into()).wrapping_neg(),
            is_remainder: row.rounded.is_some(),
        });
        step
    }
}

impl ScaledRow<'_> {
    /// Zero past the end.
    #[inline(always)]
    fn load<S: Simd>(self, simd: S, column: usize) -> S::f32s {
        let values = within(simd, load(simd, self.values, column), column, self.count, 0.0);
        let scaled = values * load(simd, self.scales, column);
        match self.rounded {
            Some(Step { size, inverse }) => scaled - (scaled * inverse + ROUND - ROUND) * size,
            None => scaled,
        }
    }

    /// The largest magnitude, or NaN if any is not finite.
    #[inline(always)]
    fn largest<S: Simd>(self, simd: S) -> f32 {
        let mut largest = S::i32s::splat(simd, 0);
        for column in (0..self.count).step_by(S::f32s::LEN) {
            largest = largest.max(self.load(simd, column).abs().bitcast::<S::i32s>());
        }
        let largest = f32::from_bits(largest.reduce_max().cast_unsigned());
        if largest.is_finite() { largest } else { f32::NAN }
    }

    /// Whether most of the values that are not zero have a smaller magnitude.
    #[inline(always)]
    fn is_mostly_below<S: Simd>(self, simd: S, bound: f32) -> bool {
        let [zero, one] = [0.0, 1.0].map(
            #[inline(always)]
            |value| splat(simd, value),
        );
        let mut lead = zero;
        for column in (0..self.count).step_by(S::f32s::LEN) {
            let size = self.load(simd, column).abs();
            lead += size.simd_lt(bound).select(size.simd_eq(0.0).select(zero, one), -one);
        }
        lead.reduce_sum() > 0.0
    }
}
