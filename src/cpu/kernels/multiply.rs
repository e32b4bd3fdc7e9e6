//! The micro-kernel that serves every product, forward and backward.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::RegisterTile;
use super::math::{Vector, load, splat, store};

use crate::cpu::matrix::{Panel, Product, RowAddressing};
use crate::cpu::memory::{LINE, prefetch};
use crate::cpu::view::{Operand, Row, Sources};

/// Rows of a panel that are used for all tiles before the next are, so that they stay in cache.
const K_TILE: usize = 1024;
/// Values of the left side that are taken through all panels before the next are.
const LEFT_VALUES: usize = 1 << 16;
/// The fewest rows that they are, however deep the product.
const LEFT_ROWS: usize = 192;

/// The part of a product that one call of the micro-kernel does.
struct MicroTile<'a> {
    product: &'a Product<'a>,
    panel: Panel,
    /// Where the panel's columns start in the target.
    column: usize,
    /// A whole number of tiles.
    rows: Range<usize>,
    k: Range<usize>,
    /// The weights that the next block reads. Tiles fetch them, this many values for each row of
    /// their own, so that a matrix too large for the cache arrives while sums are computed.
    ahead: Cell<*const f32>,
    ahead_step: usize,
}

pub(super) fn multiply<S: Simd>(simd: S, product: &Product) {
    let RegisterTile { lanes, rows: tallest, .. } = RegisterTile::of::<S>();
    let (panels, Range { start: low, end: high }) = (&product.right.panels, product.panels.clone());
    // One past the range is the panel that this thread's next part is likely to start with.
    let panel_at = |index: usize| match product.backwards {
        true => panels[(high - 1).saturating_sub(index)],
        false => panels[(low + index).min(panels.len() - 1)],
    };
    let (mut first, first_column) = (0, panels[low].column);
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
            ahead_step = (RegisterTile::of::<S>().vectors * lanes).div_ceil(tiles).min(LINE);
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
                let (rows, column) = (first..first + tall, panel.column - first_column);
                let mut block = MicroTile { product, panel, column, rows, k, ahead, ahead_step };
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
fn select<S: Simd>(simd: S, block: &MicroTile, height: usize) {
    macro_rules! sizes {
        ($($rows:literal: [$($vectors:literal / $chains:literal),*])*) => {
            match (height, block.panel.vectors) {
                $($(($rows, $vectors) => {
                    if const { $rows <= RegisterTile::of::<S>().rows && $vectors <= RegisterTile::of::<S>().vectors } {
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
    block: &MicroTile,
) {
    simd.vectorize(
        #[inline(always)]
        || each_tile::<S, ROWS, VECTORS, CHAINS>(simd, block),
    );
}

#[inline(always)]
fn each_tile<S: Simd, const ROWS: usize, const VECTORS: usize, const CHAINS: usize>(
    simd: S,
    block: &MicroTile,
) {
    let MicroTile { product, panel, column, k: Range { start, end }, ahead_step, .. } = *block;
    let Product { left, layout, right, target, sequential, .. } = *product;
    let width = VECTORS * Vector::<S>::LEN;
    let weights = &right.panel(panel)[start * width..end * width];
    let bias = (!product.accumulate && start == 0)
        .then(|| Row::from(right.bias.values()).window(panel.column, width));
    let left = match layout {
        RowAddressing::Transposed => left.columns_from(start),
        _ => left.rows_from(start),
    };
    let targets = target.columns(column, width);

    let (mut first, last, mut ahead) = (block.rows.start, block.rows.end, block.ahead.get());
    while first < last {
        let plain: [usize; ROWS] = std::array::from_fn(|row| first + row);
        let look_up = |indices: &[u32]| {
            let indices = &indices[first..][..ROWS];
            std::array::from_fn(|row| indices[row] as usize)
        };
        let rows =
            if let RowAddressing::Gathered(indices) = layout { look_up(indices) } else { plain };
        let sources = left.pick(rows);
        let rows =
            if let RowAddressing::Scattered(indices) = layout { look_up(indices) } else { plain };
        // A tape or a large gradient is in no cache, and a step's sums have just been written.
        if ROWS >= 3 && !sequential {
            for row in rows {
                for line in (0..width).step_by(LINE) {
                    prefetch(Operand::from(targets).address(row).wrapping_add(line));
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
            let target = targets.row(rows[row]);
            finish(simd, sums[row], bias.unwrap_or(target.into()), target);
        }
        first += ROWS;
    }
    block.ahead.set(ahead);
}

/// The product of some rows with a panel of at least one row, summed in `CHAINS` interleaved parts.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
pub(super) fn tile<S: Simd, const ROWS: usize, const VECTORS: usize, const CHAINS: usize>(
    simd: S,
    sources: Sources<ROWS>,
    weights: &[f32],
    mut meanwhile: impl FnMut(),
) -> [[Vector<S>; VECTORS]; ROWS] {
    let count = weights.len() / (VECTORS * Vector::<S>::LEN);
    assert!(count <= sources.length());
    let mut sums = [[[splat(simd, 0.0); VECTORS]; ROWS]; CHAINS];
    for round in 0..count / CHAINS {
        meanwhile();
        for chain in 0..CHAINS {
            let index = round * CHAINS + chain;
            // SAFETY: the index is below `count`, which the weights and the sources have.
            unsafe { accumulate(simd, &mut sums[chain], &sources, weights, index) };
        }
    }
    for chain in 0..CHAINS - 1 {
        let index = count / CHAINS * CHAINS + chain;
        if index < count {
            // SAFETY: likewise.
            unsafe { accumulate(simd, &mut sums[chain], &sources, weights, index) };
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
    addend: Row,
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
/// `weights` has a row `index` of `VECTORS` vectors, and each source a value `index`.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn accumulate<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    sums: &mut [[Vector<S>; VECTORS]; ROWS],
    sources: &Sources<ROWS>,
    weights: &[f32],
    index: usize,
) {
    // SAFETY: the caller promises that row, and a vector is just its lanes.
    let weights =
        unsafe { weights.as_ptr().cast::<[Vector<S>; VECTORS]>().add(index).read_unaligned() };
    for row in 0..ROWS {
        // SAFETY: the caller promises that value.
        let value = splat(simd, unsafe { sources.get_unchecked(row, index) });
        for vector in 0..VECTORS {
            sums[row][vector] = value.mul_add(weights[vector], sums[row][vector]);
        }
    }
}
