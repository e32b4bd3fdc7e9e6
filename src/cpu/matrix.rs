//! The right-hand side of a product, packed for the micro-kernel.

use std::ops::Range;

use super::buffer::{self, Buffer, Rows, RowsMut};
use super::integers::IntegerScales;
use super::kernels::{FLOATS_SUMMED, Kernels, RegisterTile};
use super::plan;
use super::pool::{Threads, share, shares};
use super::sharing::Sharing;
use super::view::{Access, Cells, Operand, cells, split, window};
use crate::Result;

/// A few vectors of columns whose rows lie one after the other.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub column: usize,
    pub vectors: usize,
}

/// Some rows of a panel, to be filled.
pub(super) struct PanelMut<'a> {
    pub column: usize,
    pub width: usize,
    values: &'a mut [f32],
}

/// `[k, columns]` values in panels, and a bias for each column. Columns are padded with zeros
/// to a whole vector.
pub(super) struct PanelMatrix {
    /// A word is one f32, or with `integers` several consecutive values of a column.
    words: Buffer,
    pub integers: Option<IntegerScales>,
    /// The words of a column.
    depth: usize,
    pub bias: Buffer,
    pub panels: Vec<Panel>,
    pub k: usize,
    pub columns: usize,
    lanes: usize,
}

/// `target[row] = left[row]·right + bias`, or `target[row] += left[row]·right`, for some rows.
#[derive(Clone)]
pub(super) struct Product<'a> {
    pub rows: usize,
    pub left: Operand<'a>,
    pub layout: RowAddressing<'a>,
    pub right: &'a PanelMatrix,
    /// The leading rows of `right` that count.
    pub k: usize,
    /// The columns to compute.
    pub panels: Range<usize>,
    /// Starts at the first of those columns.
    pub target: Cells<'a>,
    pub accumulate: bool,
    /// Whether this is one step of a recurrence. If so, few rows may sum in several chains, which
    /// is faster but rounds in a way that depends on the number of rows.
    pub sequential: bool,
    /// Starts with the last panel, which a product just before this one left in the cache.
    pub backwards: bool,
}

/// Where the rows of a [`Product`] are.
#[derive(Clone, Copy)]
pub(super) enum RowAddressing<'a> {
    Plain,
    /// Row `i` reads row `indices[i]` of `left`.
    Gathered(&'a [u32]),
    /// Row `i` writes row `indices[i]` of `target`.
    Scattered(&'a [u32]),
    /// Row `i` reads column `i` of `left`.
    Transposed,
    /// `left` holds codes, and this says what each row of them stands for.
    Quantized(&'a [QuantizedRow]),
}

#[derive(Clone, Copy)]
pub(super) struct QuantizedRow {
    pub target: u32,
    pub scale: f32,
    /// Makes up for the offset of the weights.
    pub initial_sum: u32,
    /// Whether it is what the rounding of the row before it left, and so adds to that one's result.
    pub is_remainder: bool,
}

impl PanelMatrix {
    /// All zeros.
    pub fn new(
        k: usize,
        columns: usize,
        tile: RegisterTile,
        integers: Option<IntegerScales>,
    ) -> Result<Self> {
        let RegisterTile { lanes, vectors: widest, .. } = tile;
        let total = columns.div_ceil(lanes);
        let (mut panels, mut done) = (Vec::new(), 0);
        while done < total {
            // The last two panels share what is left, as a very narrow one would be slow.
            let left = total - done;
            let vectors =
                if left < 2 * widest { left.div_ceil(left.div_ceil(widest)) } else { widest };
            panels.push(Panel { column: done * lanes, vectors });
            done += vectors;
        }
        let depth = integers.as_ref().map_or(k, IntegerScales::words);
        let (words, bias) =
            (Buffer::zeros(1, depth.saturating_mul(total * lanes))?, Buffer::zeros(1, columns)?);
        Ok(Self { words, integers, depth, bias, panels, k, columns, lanes })
    }

    /// What a row of the left side costs, in multiplications of f32 values, and in their bytes.
    #[inline]
    pub fn work(&self) -> usize {
        self.depth * self.columns
    }

    #[inline(always)]
    pub fn integers(&self) -> &IntegerScales {
        self.integers.as_ref().expect("its kernel is that of its words")
    }

    /// `[words, vectors·lanes]`.
    #[inline(always)]
    pub fn panel(&self, panel: Panel) -> &[f32] {
        &self.words.values()[panel.column * self.depth..][..panel.vectors * self.lanes * self.depth]
    }

    /// Where a row of a panel starts.
    #[inline(always)]
    pub fn address(&self, panel: Panel, row: usize) -> *const f32 {
        let index = panel.column * self.depth + row * panel.vectors * self.lanes;
        self.words.values().as_ptr().wrapping_add(index)
    }

    #[inline]
    pub fn panels_mut(&mut self) -> impl Iterator<Item = PanelMut<'_>> {
        let (mut rest, lanes, depth) = (self.words.values_mut(), self.lanes, self.depth);
        self.panels.iter().map(move |&Panel { column, vectors }| {
            let values = rest.split_off_mut(..vectors * lanes * depth).expect("the panels fill it");
            PanelMut { column, width: vectors * lanes, values }
        })
    }

    /// Shows `visit` the words of each column.
    pub fn each_column(&self, mut visit: impl FnMut(usize, &[f32])) {
        for &panel in &self.panels {
            let width = panel.vectors * self.lanes;
            for (offset, column) in (panel.column..self.columns).take(width).enumerate() {
                visit(
                    column,
                    &Vec::from_iter(self.panel(panel)[offset..].iter().step_by(width).copied()),
                );
            }
        }
    }

    #[inline]
    pub fn set_row(&mut self, row: usize, values: &[f32]) {
        self.panels_mut().for_each(|mut panel| panel.set_row(row, values));
    }

    pub fn set_bias(&mut self, bias: &dyn Fn(usize) -> f32) {
        let columns = self.bias.values_mut()[..self.columns].iter_mut().enumerate();
        columns.for_each(|(column, target)| *target = bias(column));
    }

    /// The first column of each of several even shares of the panels.
    pub fn column_starts(&self, parts: usize) -> Vec<usize> {
        shares(self.panels.len(), parts).map(|panels| self.panels[panels.start].column).collect()
    }

    /// Computes the plain product for every row of `target`, on as many threads as it repays.
    #[inline]
    pub fn multiply(
        &self,
        kernels: &dyn Kernels,
        threads: &Threads,
        left: Rows,
        mut target: RowsMut,
        accumulate: bool,
    ) {
        if (target.count(), threads.count()) == (1, 1) && !accumulate && self.suits_single_row() {
            return kernels.multiply_row(self, left.row(0), target.row(0));
        }
        self.multiply_rows(kernels, threads, left, target, accumulate);
    }

    /// Whether [`Kernels::multiply_row`] takes it.
    #[inline]
    pub fn suits_single_row(&self) -> bool {
        self.integers.is_none() && self.k <= FLOATS_SUMMED
    }

    fn multiply_rows(
        &self,
        kernels: &dyn Kernels,
        threads: &Threads,
        left: Rows,
        target: RowsMut,
        accumulate: bool,
    ) {
        let (rows, count) = (target.count(), self.panels.len());
        let multiply = |panels: Range<usize>, target: Cells| {
            let product = self.product(left.into(), rows, target);
            kernels.multiply(&Product { panels, accumulate, ..product });
        };
        match plan::parts(Sharing::Product, rows, self.work(), threads.count().min(count)) {
            1 => multiply(0..count, target.into()),
            parts => {
                let starts = self.column_starts(parts);
                let cycle = [[Access::columns(&starts, 1)]];
                split(threads, [target], &cycle, 1, parts, |_, _, part, pieces| {
                    multiply(share(count, part, parts), pieces[0].own);
                });
            }
        }
    }

    /// The plain product of `rows` rows with all of this matrix.
    #[inline]
    pub fn product<'a>(&'a self, left: Operand<'a>, rows: usize, target: Cells<'a>) -> Product<'a> {
        Product {
            rows,
            left,
            layout: RowAddressing::Plain,
            right: self,
            k: self.k,
            panels: 0..self.panels.len(),
            target,
            accumulate: false,
            sequential: false,
            backwards: false,
        }
    }
}

impl PanelMut<'_> {
    /// Fills a row with the panel's columns of a whole row of the matrix.
    #[inline]
    pub fn set_row(&mut self, row: usize, values: &[f32]) {
        buffer::copy(&values[self.column..], &mut self.values[row * self.width..][..self.width]);
    }

    /// Fills each column from a slice that has a value for every row.
    pub fn set_columns<'a>(&mut self, column: &dyn Fn(usize) -> &'a [f32]) {
        /// Columns that are written as one vector.
        const SIDE: usize = 4;
        /// Rows that are filled together, so that the scattered writes stay in the nearest cache.
        const BAND: usize = 64;
        let width = self.width;
        let sources = Vec::from_iter((self.column..self.column + width).map(column));
        for (band, values) in self.values.chunks_mut(BAND * width).enumerate() {
            let (rows, values) = (values.len() / width, cells(values));
            for (offset, sources) in (0..).step_by(SIDE).zip(sources.as_chunks::<SIDE>().0) {
                let sources = sources.map(|source| &source[band * BAND..][..rows]);
                for row in 0..rows {
                    let targets = window(values, row * width + offset, SIDE).iter();
                    let values = sources.map(|source| source[row]);
                    targets.zip(values).for_each(|(target, value)| target.set(value));
                }
            }
        }
    }

    /// Takes the first rows away, and gives them.
    pub fn split_off(&mut self, rows: usize) -> Self {
        let values = self.values.split_off_mut(..rows * self.width).expect("it has that many rows");
        Self { values, ..*self }
    }
}
