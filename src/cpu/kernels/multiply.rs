//! The micro-kernel that serves every product, forward and backward.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::Tile;
use super::math::{Vector, load, splat, store};
use crate::cpu::matrix::{Layout, Panel, Product};

/// Rows of a panel that are used for all tiles before the next are, so that they stay in cache.
const DEPTH_BLOCK: usize = 1024;
/// Values of the left side that are taken through all panels before the next are.
const LEFT_VALUES: usize = 1 << 16;

/// The part of a product that one call of the micro-kernel does.
struct Block<'a> {
    product: &'a Product<'a>,
    panel: Panel,
    /// A whole number of tiles.
    rows: Range<usize>,
    depth: Range<usize>,
}

pub(super) fn multiply<S: Simd>(simd: S, product: &Product) {
    let tallest = Tile::of::<S>().rows;
    let panels = &product.right.panels[product.panels.clone()];
    let mut first = 0;
    while first < product.rows {
        let (mut count, mut height, mut tall) = (product.rows - first, product.rows - first, 0);
        if count > tallest {
            if count * product.depth > LEFT_VALUES {
                count = count.div_ceil(count.div_ceil((LEFT_VALUES / product.depth).max(96)));
            }
            // Tiles differ by one row at most, as a very low one would be slow.
            let tiles = count.div_ceil(tallest);
            height = count / tiles;
            tall = count % tiles * (height + 1);
        }
        for index in 0..panels.len() {
            let panel = panels[if product.backwards { panels.len() - 1 - index } else { index }];
            for start in (0..product.depth).step_by(DEPTH_BLOCK) {
                let depth = start..product.depth.min(start + DEPTH_BLOCK);
                let mut block = Block { product, panel, rows: first..first + tall, depth };
                if tall > 0 {
                    select(simd, &block, height + 1);
                }
                block.rows = first + tall..first + count;
                select(simd, &block, height);
            }
        }
        first += count;
    }
}

/// Calls the micro-kernel that has this tile's size as constants.
#[inline]
fn select<S: Simd>(simd: S, block: &Block, height: usize) {
    macro_rules! sizes {
        ($($rows:literal: [$($vectors:literal / $chains:literal),*])*) => {
            match (height, block.panel.vectors) {
                $($(($rows, $vectors) => {
                    if const { $rows <= Tile::of::<S>().rows && $vectors <= Tile::of::<S>().vectors } {
                        if block.product.sequential {
                            tiles::<S, $rows, $vectors, $chains>(simd, block)
                        } else {
                            tiles::<S, $rows, $vectors, 1>(simd, block)
                        }
                    }
                })*)*
                _ => unreachable!("no tile is that large"),
            }
        };
    }
    // Rows: [vectors / chains]. It takes eight independent sums to keep two pipelines full.
    sizes! {
        1: [1 / 4, 2 / 4, 3 / 4, 4 / 2]
        2: [1 / 4, 2 / 2, 3 / 2, 4 / 1]
        3: [1 / 2, 2 / 2, 3 / 1, 4 / 1]
        4: [1 / 2, 2 / 1, 3 / 1, 4 / 1]
        5: [1 / 1, 2 / 1, 3 / 1, 4 / 1]
        6: [1 / 1, 2 / 1, 3 / 1, 4 / 1]
    }
}

#[inline(never)]
fn tiles<S: Simd, const ROWS: usize, const VECTORS: usize, const CHAINS: usize>(
    simd: S,
    block: &Block,
) {
    simd.vectorize(
        #[inline(always)]
        || {
            let mut first = block.rows.start;
            while first < block.rows.end {
                tile::<S, ROWS, VECTORS, CHAINS>(simd, block, first);
                first += ROWS;
            }
        },
    );
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
fn tile<S: Simd, const ROWS: usize, const VECTORS: usize, const CHAINS: usize>(
    simd: S,
    block: &Block,
    first: usize,
) {
    let Block { product, panel, ref depth, .. } = *block;
    let Product { left, layout, right, target, .. } = *product;
    let (lanes, count) = (Vector::<S>::LEN, depth.end - depth.start);
    let width = VECTORS * lanes;
    let weights = &right.panel(panel)[depth.start * width..depth.end * width];
    let (row_step, step) =
        if let Layout::Transposed = layout { (1, left.stride) } else { (left.stride, 1) };
    let mut sources: [&[Cell<f32>]; ROWS] = [&[]; ROWS];
    for (row, source) in (first..).zip(&mut sources) {
        let row = if let Layout::Gathered(indices) = layout { indices[row] as usize } else { row };
        *source = &left.values[row * row_step + depth.start * step..][..(count - 1) * step + 1];
    }

    let mut sums = [[[splat(simd, 0.0); VECTORS]; ROWS]; CHAINS];
    let mut index = 0;
    while index + CHAINS <= count {
        for chain in 0..CHAINS {
            // SAFETY: the index is below `count`, for which the slices were cut above.
            unsafe { accumulate(simd, &mut sums[chain], &sources, weights, index + chain, step) };
        }
        index += CHAINS;
    }
    while CHAINS > 1 && index < count {
        // SAFETY: likewise.
        unsafe { accumulate(simd, &mut sums[0], &sources, weights, index, step) };
        index += 1;
    }

    let bias = &right.bias.rows().values[panel.column..][..width];
    for row in 0..ROWS {
        let at = first + row;
        let at = if let Layout::Scattered(indices) = layout { indices[at] as usize } else { at };
        let target = &target.values[at * target.stride + panel.column..][..width];
        let addend = if product.accumulate || depth.start > 0 { target } else { bias };
        for vector in 0..VECTORS {
            let mut sum = load(simd, addend, vector * lanes);
            for chain in 0..CHAINS {
                sum += sums[chain][row][vector];
            }
            store::<S>(sum, target, vector * lanes);
        }
    }
}

/// Adds the outer product of one value of each source and one row of the weights.
///
/// # Safety
/// `weights` has a row `index` of `VECTORS` vectors, and each source a value `index·step`.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn accumulate<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    sums: &mut [[Vector<S>; VECTORS]; ROWS],
    sources: &[&[Cell<f32>]; ROWS],
    weights: &[Cell<f32>],
    index: usize,
    step: usize,
) {
    // SAFETY: the caller promises that row, and a vector is just its lanes.
    let weights =
        unsafe { weights.as_ptr().cast::<[Vector<S>; VECTORS]>().add(index).read_unaligned() };
    for row in 0..ROWS {
        // SAFETY: the caller promises that value.
        let value = splat(simd, unsafe { sources[row].get_unchecked(index * step) }.get());
        for vector in 0..VECTORS {
            sums[row][vector] = value.mul_add(weights[vector], sums[row][vector]);
        }
    }
}
