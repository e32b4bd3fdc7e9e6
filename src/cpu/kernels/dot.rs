//! The arithmetic of the micro-kernel, for each kind of 32-bit word that a panel may hold.
//!
//! Words travel as floats whatever they hold, so panels, rows and registers have one type.

use fearless_simd::prelude::*;

use super::RegisterTile;
use super::integer::{IntegerInstructions, QuadProduct};
use super::math::Vector;

/// The f32 weights of a column that are summed in registers.
pub(in crate::cpu) const FLOATS_SUMMED: usize = 1024;

pub(super) type Words<D> = Vector<<D as Dot>::Simd>;

pub(super) trait Dot: Copy {
    type Simd: Simd;
    /// The weights in a word.
    const WEIGHTS: usize;
    /// The words of the left side that one word of weights is multiplied with.
    const PARTS: usize = 1;
    /// Added to each weight, where the instruction takes them unsigned.
    const OFFSET: u8 = 0;
    /// The tallest tile.
    const ROWS: usize;
    /// The rows of a panel that are summed in registers. They are used for all tiles before the next
    /// are, so that they stay in cache.
    const K_TILE: usize;

    fn simd(self) -> Self::Simd;

    /// Evaluates the task with all the instructions that it needs.
    fn vectorize(self, task: impl FnOnce());

    /// The weights of a word that go with one part of the left side.
    #[inline(always)]
    fn unpack(self, weights: Words<Self>, _part: usize) -> Words<Self> {
        weights
    }

    fn multiply_add(
        self,
        values: Words<Self>,
        weights: Words<Self>,
        sums: Words<Self>,
    ) -> Words<Self>;

    #[inline(always)]
    fn add(a: Words<Self>, b: Words<Self>) -> Words<Self> {
        match Self::WEIGHTS {
            1 => a + b,
            _ => (a.to_bits() + b.to_bits()).bitcast(),
        }
    }
}

/// One f32.
#[derive(Clone, Copy)]
pub(super) struct Floats<S>(pub S);

/// Two 16-bit integers.
#[derive(Clone, Copy)]
pub(super) struct Pairs<I>(pub I);

/// Four 8-bit integers. With no instruction for those they are multiplied as two pairs: x86's
/// `pmaddubsw` would be no faster, and saturates.
#[derive(Clone, Copy)]
pub(super) struct Quads<I>(pub I);

/// The 16-bit weights that are summed in 32 bits. Fewer leave each more of those bits.
pub(in crate::cpu) const PAIRS_SUMMED: usize = 256;

impl<S: Simd> Dot for Floats<S> {
    type Simd = S;
    const WEIGHTS: usize = 1;
    const ROWS: usize = RegisterTile::of::<S>().rows;
    const K_TILE: usize = FLOATS_SUMMED;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn vectorize(self, task: impl FnOnce()) {
        self.0.vectorize(task);
    }

    #[inline(always)]
    fn multiply_add(self, values: Vector<S>, weights: Vector<S>, sums: Vector<S>) -> Vector<S> {
        values.mul_add(weights, sums)
    }
}

impl<I: IntegerInstructions> Dot for Pairs<I> {
    type Simd = I::Simd;
    const WEIGHTS: usize = 2;
    const ROWS: usize = RegisterTile::of::<I::Simd>().rows - I::NEEDS_REGISTER as usize;
    const K_TILE: usize = PAIRS_SUMMED / 2;

    #[inline(always)]
    fn simd(self) -> I::Simd {
        self.0.simd()
    }

    #[inline(always)]
    fn vectorize(self, task: impl FnOnce()) {
        self.0.vectorize(task);
    }

    #[inline(always)]
    fn multiply_add(
        self,
        values: Words<Self>,
        weights: Words<Self>,
        sums: Words<Self>,
    ) -> Words<Self> {
        self.0.add_pairs(values.bitcast(), weights.bitcast(), sums.bitcast()).bitcast()
    }
}

impl<I: IntegerInstructions> Dot for Quads<I> {
    type Simd = I::Simd;
    const WEIGHTS: usize = 4;
    const PARTS: usize = if matches!(I::QUADS, QuadProduct::None) { 2 } else { 1 };
    const OFFSET: u8 = if matches!(I::QUADS, QuadProduct::Signed) { 0 } else { 128 };
    const ROWS: usize = Pairs::<I>::ROWS;
    const K_TILE: usize = super::quantize::SPAN / 4;

    #[inline(always)]
    fn simd(self) -> I::Simd {
        self.0.simd()
    }

    #[inline(always)]
    fn vectorize(self, task: impl FnOnce()) {
        self.0.vectorize(task);
    }

    #[inline(always)]
    fn unpack(self, weights: Words<Self>, part: usize) -> Words<Self> {
        let pairs: <I::Simd as Simd>::u16s = weights.bitcast();
        match (Self::PARTS, part) {
            (1, _) => weights,
            (_, 0) => (pairs & 0xff).bitcast(),
            _ => (pairs >> 8).bitcast(),
        }
    }

    #[inline(always)]
    fn multiply_add(
        self,
        values: Words<Self>,
        weights: Words<Self>,
        sums: Words<Self>,
    ) -> Words<Self> {
        match Self::PARTS {
            1 => self.0.add_quads(values.bitcast(), weights.bitcast(), sums.bitcast()).bitcast(),
            _ => Pairs(self.0).multiply_add(values, weights, sums),
        }
    }
}
