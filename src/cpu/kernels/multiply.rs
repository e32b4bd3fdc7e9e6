//! The micro-kernel that serves every product, forward and backward.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::Tile;
use super::math::{Vector, load, splat, store};
use crate::cpu::buffer::window;
use crate::cpu::matrix::{Layout, Panel, Product};
use crate::cpu::memory::{LINE, prefetch};

/// Rows of a panel that are used for all tiles before the next are, so that they stay in cache.
const K_TILE: usize = 1024;
/// Values of the left side that are taken through all panels before the next are.
const LEFT_VALUES: usize = 1 << 16;
/// The fewest rows that they are, however deep the product.
const LEFT_ROWS: usize = 192;

/// The part of a product that one call of the micro-kernel does.
struct Block<'a> {
    product: &'a Product<'a>,
    panel: Panel,
    /// A whole number of tiles.
    rows: Range<usize>,
    k: Range<usize>,
    /// The weights that the next block reads. Tiles fetch them, this many values for each row of
    /// their own, so that a matrix too large for the cache arrives while sums are computed.
    ahead: Cell<*const Cell<f32>>,
    ahead_step: usize,
}

pub(super) fn multiply<S: Simd>(simd: S, product: &Product) {
    let Tile { lanes, rows: tallest, .. } = Tile::of::<S>();
    let (panels, Range { start: low, end: high }) = (&product.right.panels, product.panels.clone());
    // One past the range is the panel that this thread's next part is likely to start with.
    let panel_at = |index: usize| match product.backwards {
        true => panels[(high - 1).saturating_sub(index)],
        false => panels[(low + index).min(panels.len() - 1)],
    };
    let mut first = 0;
    while first < product.rows {
        let mut count = product.rows - first;
        let (mut height, mut tall, mut ahead_step) = (count, 0, LINE);
        if count > tallest {
            if count * product.k > LEFT_VALUES {
                count = count.div_ceil(count.div_ceil((LEFT_VALUES / product.k).max(LEFT_ROWS)));
            }
            // Tiles differ by one row at most, as a very low one would be slow.
            let tiles = count.div_ceil(tallest);
            (height, tall) = (count / tiles, count % tiles * (count / tiles + 1));
            ahead_step = (Tile::of::<S>().vectors * lanes).div_ceil(tiles).min(LINE);
        }
        for index in 0..high - low {
            let (panel, mut start) = (panel_at(index), 0);
            while start < product.k {
                let k = start..product.k.min(start + K_TILE);
                start = k.end;
                let (next, row) = match start < product.k {
                    true => (panel, start),
                    false => (panel_at(index + 1), 0),
                };
                let ahead = Cell::new(product.right.address(next, row));
                let rows = first..first + tall;
                let mut block = Block { product, panel, rows, k, ahead, ahead_step };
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
#[inline(always)]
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
        || each_tile::<S, ROWS, VECTORS, CHAINS>(simd, block),
    );
}

#[inline(always)]
fn each_tile<S: Simd, const ROWS: usize, const VECTORS: usize, const CHAINS: usize>(
    simd: S,
    block: &Block,
) {
    let Block { product, panel, k: Range { start, end }, ahead_step, .. } = *block;
    let Product { left, layout, right, target, sequential, .. } = *product;
    let width = VECTORS * Vector::<S>::LEN;
    let weights = &right.panel(panel)[start * width..end * width];
    let bias = (!product.accumulate && start == 0)
        .then(|| window(right.bias.rows().values, panel.column, width));
    let (row_step, step) =
        if let Layout::Transposed = layout { (1, left.stride) } else { (left.stride, 1) };
    let (left, targets) = (&left.values[start * step..], &target.values[panel.column..]);

    let (mut first, last, mut ahead) = (block.rows.start, block.rows.end, block.ahead.get());
    while first < last {
        let plain: [usize; ROWS] = std::array::from_fn(|row| first + row);
        let look_up = |indices: &[u32]| {
            let indices = &indices[first..][..ROWS];
            std::array::from_fn(|row| indices[row] as usize)
        };
        let rows = if let Layout::Gathered(indices) = layout { look_up(indices) } else { plain };
        let sources = Sources { values: left, starts: rows.map(|row| row * row_step), step };
        let rows = if let Layout::Scattered(indices) = layout { look_up(indices) } else { plain };
        // A tape or a large gradient is in no cache, and a step's sums have just been written.
        if ROWS >= 3 && !sequential {
            for row in rows {
                for line in (0..width).step_by(LINE) {
                    prefetch(targets.as_ptr().wrapping_add(row * target.stride + line));
                }
            }
        }
        let sums = tile::<S, ROWS, VECTORS, CHAINS>(simd, sources, weights, || {
            // Lower tiles already read weights as fast as any cache gives them.
            if ROWS >= 3 {
                prefetch(ahead);
                ahead = ahead.wrapping_add(ahead_step);
            }
        });
        for row in 0..ROWS {
            let target = window(targets, rows[row] * target.stride, width);
            finish(simd, sums[row], bias.unwrap_or(target), target);
        }
        first += ROWS;
    }
    block.ahead.set(ahead);
}

/// The left side of a tile: value `index` of a row is `values[starts[row] + index·step]`.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a, const ROWS: usize> {
    pub values: &'a [Cell<f32>],
    pub starts: [usize; ROWS],
    pub step: usize,
}

/// The product of some rows with a panel of at least one row, summed in `CHAINS` interleaved parts.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
pub(super) fn tile<S: Simd, const ROWS: usize, const VECTORS: usize, const CHAINS: usize>(
    simd: S,
    Sources { values, starts, step }: Sources<ROWS>,
    weights: &[Cell<f32>],
    mut meanwhile: impl FnMut(),
) -> [[Vector<S>; VECTORS]; ROWS] {
    let count = weights.len() / (VECTORS * Vector::<S>::LEN);
    let mut sources = [values; ROWS];
    for row in 0..ROWS {
        sources[row] = window(values, starts[row], count.saturating_sub(1) * step + 1);
    }
    let mut sums = [[[splat(simd, 0.0); VECTORS]; ROWS]; CHAINS];
    for round in 0..count / CHAINS {
        meanwhile();
        for chain in 0..CHAINS {
            let index = round * CHAINS + chain;
            // SAFETY: the index is below `count`, for which the sources were cut.
            unsafe { accumulate(simd, &mut sums[chain], &sources, weights, index, step) };
        }
    }
    for chain in 0..CHAINS - 1 {
        let index = count / CHAINS * CHAINS + chain;
        if index < count {
            // SAFETY: likewise.
            unsafe { accumulate(simd, &mut sums[chain], &sources, weights, index, step) };
        }
    }
    for chain in (1..CHAINS).rev() {
        let addends = sums[chain];
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                sums[chain & (chain - 1)][row][vector] += addends[row][vector];
            }
        }
    }
    sums[0]
}

/// Stores the sums of one row plus an addend.
#[inline(always)]
pub(super) fn finish<S: Simd, const VECTORS: usize>(
    simd: S,
    sums: [Vector<S>; VECTORS],
    addend: &[Cell<f32>],
    target: &[Cell<f32>],
) {
    for (vector, &sum) in sums.iter().enumerate() {
        let column = vector * Vector::<S>::LEN;
        store::<S>(sum + load(simd, addend, column), target, column);
    }
}

/// Adds the outer product of one value of each source and one row of the weights.
///
/// # Safety
/// `weights` has a row `index` of `VECTORS` vectors, and each source a value `index·step`.
#[inline(always)]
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
