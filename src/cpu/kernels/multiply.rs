//! The micro-kernel that serves every product, forward and backward.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::RegisterTile;
use super::dot::{Dot, Words};
use super::math::{Vector, load, splat, store};
use crate::cpu::matrix::{Panel, Product, QuantizedRow, RowAddressing};
use crate::cpu::memory::{LINE, prefetch};
use crate::cpu::view::{Operand, Row, Sources};

/// Values of the left side that are taken through all panels before the next are.
const LEFT_VALUES: usize = 1 << 16;
/// The fewest rows that they are, however deep the product.
const LEFT_ROWS: usize = 192;
/// The rounds whose weights stay in the nearest cache between their first part and their second.
const PART_ROUNDS: usize = 64;

/// The part of a product that one call of the micro-kernel does.
struct MicroTile<'a> {
    product: &'a Product<'a>,
    panel: Panel,
    /// Where the panel's columns start in the target.
    column: usize,
    /// A whole number of tiles.
    rows: Range<usize>,
    k: Range<usize>,
    /// The row of the panel that the first column of the left side goes with.
    first_k: usize,
    /// The weights that the next block reads. Tiles fetch them, this many values for each row of
    /// their own, so that a matrix too large for the cache arrives while sums are computed.
    ahead: Cell<*const f32>,
    ahead_step: usize,
}

/// Multiplies with these rows of each panel.
pub(super) fn multiply<D: Dot>(dot: D, product: &Product, all_k: Range<usize>) {
    let (RegisterTile { lanes, vectors, .. }, tallest) = (RegisterTile::of::<D::Simd>(), D::ROWS);
    let (panels, Range { start: low, end: high }) = (&product.right.panels, product.panels.clone());
    // One past the range is the panel that this thread's next part is likely to start with.
    let panel_at = |index: usize| match product.backwards {
        true => panels[(high - 1).saturating_sub(index)],
        false => panels[(low + index).min(panels.len() - 1)],
    };
    let (mut first, first_column, first_k) = (0, panels[low].column, all_k.start);
    while first < product.rows {
        let mut count = product.rows - first;
        let (mut height, mut tall, mut ahead_step) = (count, 0, LINE);
        if count > tallest {
            if count * all_k.len() > LEFT_VALUES {
                count = count.div_ceil(count.div_ceil((LEFT_VALUES / all_k.len()).max(LEFT_ROWS)));
            }
            // Tiles differ by one row at most, as a very low one would be slow.
            let tiles = count.div_ceil(tallest);
            (height, tall) = (count / tiles, count % tiles * (count / tiles + 1));
            ahead_step = (vectors * lanes).div_ceil(tiles).min(LINE);
        }
        for index in 0..high - low {
            let (panel, mut start) = (panel_at(index), first_k);
            while start < all_k.end {
                let k = start..all_k.end.min(start + D::K_TILE);
                start = k.end;
                let (next, row) = match start < all_k.end {
                    true => (panel, start),
                    false => (panel_at(index + 1), first_k),
                };
                let ahead = Cell::new(product.right.address(next, row));
                let (rows, column) = (first..first + tall, panel.column - first_column);
                let mut block =
                    MicroTile { product, panel, column, rows, k, first_k, ahead, ahead_step };
                if tall > 0 {
                    select(dot, &block, height + 1);
                }
                block.rows = first + tall..first + count;
                select(dot, &block, height);
            }
        }
        first += count;
    }
}

/// Calls the micro-kernel that has this tile's size as constants.
#[inline(always)]
fn select<D: Dot>(dot: D, block: &MicroTile, height: usize) {
    macro_rules! sizes {
        ($($rows:literal: [$($vectors:literal / $chains:literal),*])*) => {
            match (height, block.panel.vectors) {
                $($(($rows, $vectors) => {
                    if const { $rows <= D::ROWS && $vectors <= RegisterTile::of::<D::Simd>().vectors } {
                        // Sums of integers are the same in any order.
                        if const { D::WEIGHTS > 1 } {
                            tiles::<D, $rows, $vectors, $chains>(dot, block)
                        } else if block.product.sequential {
                            tiles::<D, $rows, $vectors, $chains>(dot, block)
                        } else {
                            tiles::<D, $rows, $vectors, 1>(dot, block)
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
fn tiles<D: Dot, const ROWS: usize, const VECTORS: usize, const CHAINS: usize>(
    dot: D,
    block: &MicroTile,
) {
    dot.vectorize(
        #[inline(always)]
        || each_tile::<D, ROWS, VECTORS, CHAINS>(dot, block),
    );
}

#[inline(always)]
fn each_tile<D: Dot, const ROWS: usize, const VECTORS: usize, const CHAINS: usize>(
    dot: D,
    block: &MicroTile,
) {
    let MicroTile { product, panel, column, k: Range { start, end }, first_k, ahead_step, .. } =
        *block;
    let Product { left, layout, right, target, sequential, .. } = *product;
    let (simd, width) = (dot.simd(), VECTORS * Words::<D>::LEN);
    let weights = &right.panel(panel)[start * width..end * width];
    let bias = (!product.accumulate && start == 0)
        .then(|| Row::from(right.bias.values()).window(panel.column, width));
    let left = match layout {
        RowAddressing::Transposed if D::WEIGHTS == 1 => left.columns_from(start),
        _ => left.rows_from((start - first_k) * D::PARTS),
    };
    let targets = target.columns(column, width);
    let scales = match D::WEIGHTS {
        1 => Row::from(&[][..] as &[f32]),
        _ => Row::from(right.integers().output_scales.values()).window(panel.column, width),
    };

    let (mut first, last, mut ahead) = (block.rows.start, block.rows.end, block.ahead.get());
    while first < last {
        let plain: [usize; ROWS] = std::array::from_fn(|row| first + row);
        let look_up = |indices: &[u32]| {
            let indices = &indices[first..][..ROWS];
            std::array::from_fn(|row| indices[row] as usize)
        };
        let quantized = match layout {
            _ if D::WEIGHTS == 1 => None,
            RowAddressing::Quantized(rows) => Some(&rows[first..][..ROWS]),
            _ => unreachable!("integer weights are multiplied with codes"),
        };
        let (read, rows) = match (quantized, layout) {
            (Some(rows), _) => (plain, std::array::from_fn(|row| rows[row].target as usize)),
            (_, RowAddressing::Gathered(indices)) => (look_up(indices), plain),
            (_, RowAddressing::Scattered(indices)) => (plain, look_up(indices)),
            _ => (plain, plain),
        };
        let sources = left.pick(read);
        // A tape or a large gradient is in no cache, and a step's sums have just been written.
        if ROWS >= 3 && !sequential {
            for row in rows {
                for line in (0..width).step_by(LINE) {
                    prefetch(Operand::from(targets).address(row).wrapping_add(line));
                }
            }
        }
        let initial = match quantized.filter(|_| D::OFFSET > 0) {
            Some(rows) => std::array::from_fn(|row| f32::from_bits(rows[row].initial_sum)),
            None => [0.0; ROWS],
        };
        let sums = tile::<D, ROWS, VECTORS, CHAINS>(dot, (sources, initial), weights, || {
            // Lower tiles already read weights as fast as any cache gives them.
            if ROWS >= 3 {
                prefetch(ahead);
                ahead = ahead.wrapping_add(ahead_step);
            }
        });
        for row in 0..ROWS {
            let target = targets.row(rows[row]);
            let Some(QuantizedRow { scale, is_remainder, .. }) = quantized.map(|rows| rows[row])
            else {
                finish(simd, sums[row], bias.unwrap_or(target.into()), target);
                continue;
            };
            let addend = bias.filter(|_| !is_remainder).unwrap_or(target.into());
            finish_integers(simd, sums[row], (scale, scales), addend, target);
        }
        first += ROWS;
    }
    block.ahead.set(ahead);
}

/// The product of some rows with a panel of at least one row, added to an `initial` word for each
/// and summed in `CHAINS` interleaved parts.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
pub(super) fn tile<D: Dot, const ROWS: usize, const VECTORS: usize, const CHAINS: usize>(
    dot: D,
    (sources, initial): (Sources<ROWS>, [f32; ROWS]),
    weights: &[f32],
    mut meanwhile: impl FnMut(),
) -> [[Words<D>; VECTORS]; ROWS] {
    let count = weights.len() / (VECTORS * Words::<D>::LEN);
    assert!(count * D::PARTS <= sources.length());
    let mut sums = [[[splat(dot.simd(), 0.0); VECTORS]; ROWS]; CHAINS];
    for row in 0..ROWS {
        sums[0][row] = [splat(dot.simd(), initial[row]); VECTORS];
    }
    let rounds = count / CHAINS;
    macro_rules! take {
        ($rounds:expr, $parts:expr) => {
            for round in $rounds {
                if $parts.start == 0 {
                    meanwhile();
                }
                for chain in 0..CHAINS {
                    let index = round * CHAINS + chain;
                    // SAFETY: the index is below `count`, which the weights and the sources have.
                    unsafe {
                        accumulate(dot, &mut sums[chain], &sources, weights, (index, $parts))
                    };
                }
            }
        };
    }
    if const { D::PARTS == 1 || ROWS == 1 } {
        take!(0..rounds, 0..D::PARTS);
    } else {
        // Both halves of the weights at once would not leave the sums their registers.
        for first in (0..rounds).step_by(PART_ROUNDS) {
            take!(first..rounds.min(first + PART_ROUNDS), 0..1);
            take!(first..rounds.min(first + PART_ROUNDS), 1..2);
        }
    }
    for chain in 0..CHAINS - 1 {
        let index = count / CHAINS * CHAINS + chain;
        if index < count {
            // SAFETY: likewise.
            unsafe { accumulate(dot, &mut sums[chain], &sources, weights, (index, 0..D::PARTS)) };
        }
    }
    for chain in (1..CHAINS).rev() {
        let addends = sums[chain];
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                let sum = &mut sums[chain & (chain - 1)][row][vector];
                *sum = D::add(*sum, addends[row][vector]);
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

/// The same for sums of codes, which are first multiplied by the scales of the row and the columns.
#[inline(always)]
fn finish_integers<S: Simd, const VECTORS: usize>(
    simd: S,
    sums: [Vector<S>; VECTORS],
    (scale, scales): (f32, Row),
    addend: Row,
    target: &[Cell<f32>],
) {
    for (vector, &sum) in sums.iter().enumerate() {
        let column = vector * Vector::<S>::LEN;
        let sum = Vector::<S>::float_from(sum.bitcast::<S::i32s>()) * load(simd, scales, column);
        store::<S>(sum.mul_add(scale, load(simd, addend, column)), target, column);
    }
}

/// Adds the outer product of one word of each source and one row of the weights.
///
/// # Safety
/// `weights` has a row `index` of `VECTORS` vectors, and each source the parts that go with it.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn accumulate<D: Dot, const ROWS: usize, const VECTORS: usize>(
    dot: D,
    sums: &mut [[Words<D>; VECTORS]; ROWS],
    sources: &Sources<ROWS>,
    weights: &[f32],
    (index, parts): (usize, Range<usize>),
) {
    // SAFETY: the caller promises that row, and a vector is just its lanes.
    let weights =
        unsafe { weights.as_ptr().cast::<[Words<D>; VECTORS]>().add(index).read_unaligned() };
    for part in parts {
        for row in 0..ROWS {
            // SAFETY: the caller promises that word.
            let word = unsafe { sources.get_unchecked(row, index * D::PARTS + part) };
            let values = splat(dot.simd(), word);
            for vector in 0..VECTORS {
                let weights = dot.unpack(weights[vector], part);
                sums[row][vector] = dot.multiply_add(values, weights, sums[row][vector]);
            }
        }
    }
}
