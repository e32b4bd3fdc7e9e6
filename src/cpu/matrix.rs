//! The right-hand side of a product, packed for the micro-kernel.

use std::ops::Range;

use super::buffer::{self, Buffer, Rows, RowsMut};
use super::kernels::{Kernels, RegisterTile};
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
struct PanelMut<'a> {
    column: usize,
    width: usize,
    values: &'a mut [f32],
}

/// `[k, columns]` values in panels, and a bias for each column. Columns are padded with zeros
/// to a whole vector.
pub(super) struct PanelMatrix {
    values: Buffer,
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
}

impl PanelMatrix {
    /// All zeros.
    pub fn new(k: usize, columns: usize, tile: RegisterTile) -> Result<Self> {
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
        let values = Buffer::zeros(1, k.saturating_mul(total * lanes))?;
        Ok(Self { values, bias: Buffer::zeros(1, columns)?, panels, k, columns, lanes })
    }

    /// `[k, vectors·lanes]`.
    #[inline(always)]
    pub fn panel(&self, panel: Panel) -> &[f32] {
        &self.values.values()[panel.column * self.k..][..panel.vectors * self.lanes * self.k]
    }

    /// Where a row of a panel starts.
    #[inline(always)]
    pub fn address(&self, panel: Panel, row: usize) -> *const f32 {
        let index = panel.column * self.k + row * panel.vectors * self.lanes;
        self.values.values().as_ptr().wrapping_add(index)
    }

    #[inline]
    fn panels_mut(&mut self) -> impl Iterator<Item = PanelMut<'_>> {
        let (mut rest, lanes, k) = (self.values.values_mut(), self.lanes, self.k);
        self.panels.iter().map(move |&Panel { column, vectors }| {
            let values = rest.split_off_mut(..vectors * lanes * k).expect("the panels fill it");
            PanelMut { column, width: vectors * lanes, values }
        })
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
        target: RowsMut,
        accumulate: bool,
    ) {
        let (rows, count) = (target.count(), self.panels.len());
        let multiply = |panels: Range<usize>, target: Cells| {
            let product = self.product(left.into(), rows, target);
            kernels.multiply(&Product { panels, accumulate, ..product });
        };
        match plan::parts(Sharing::Product, rows, self.k * self.columns, threads.count().min(count))
        {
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
    fn set_row(&mut self, row: usize, values: &[f32]) {
        buffer::copy(&values[self.column..], &mut self.values[row * self.width..][..self.width]);
    }

    /// Fills each column from a slice that has a value for every row.
    fn set_columns<'a>(&mut self, column: &dyn Fn(usize) -> &'a [f32]) {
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
    fn split_off(&mut self, rows: usize) -> Self {
        let values = self.values.split_off_mut(..rows * self.width).expect("it has that many rows");
        Self { values, ..*self }
    }
}

/// One of a model's matrices, packed for `x·Wᵀ`, and for training also for `gradient·W`.
pub(super) struct PackedMatrix {
    pub forward: PanelMatrix,
    transposed: Option<PanelMatrix>,
}

impl PackedMatrix {
    /// All zeros.
    pub fn new(inputs: usize, outputs: usize, tile: RegisterTile, trained: bool) -> Result<Self> {
        let transposed = trained.then(|| PanelMatrix::new(outputs, inputs, tile)).transpose()?;
        Ok(Self { forward: PanelMatrix::new(inputs, outputs, tile)?, transposed })
    }

    /// Gives each output the row of `weights` that `order` names.
    pub fn load(
        &mut self,
        threads: &Threads,
        weights: &[f32],
        order: &(dyn Fn(usize) -> usize + Sync),
    ) {
        let (k, columns, count) = (self.forward.k, self.forward.columns, self.forward.panels.len());
        let zeros = vec![0.0; k];
        let row =
            |output| if output < columns { &weights[order(output) * k..][..k] } else { &zeros };
        let outputs = |panel: &PanelMut| panel.column..columns.min(panel.column + panel.width);

        // A part has some forward panels, and their outputs' rows of every transposed panel.
        let parts = plan::parts(Sharing::Packing, columns, k * plan::COPY_WORK, threads.count());
        let mut forward = self.forward.panels_mut();
        let mut transposed =
            Vec::from_iter(self.transposed.iter_mut().flat_map(PanelMatrix::panels_mut));
        let pieces = shares(count, parts).map(|panels| {
            let forward = Vec::from_iter(forward.by_ref().take(panels.len()));
            let rows = forward.iter().map(|panel| outputs(panel).len()).sum();
            (forward, Vec::from_iter(transposed.iter_mut().map(|panel| panel.split_off(rows))))
        });
        threads.for_each(pieces, |(forward, mut transposed)| {
            let first = forward.first().map_or(0, |panel| panel.column);
            for mut panel in forward {
                panel.set_columns(&row);
                for (output, values) in outputs(&panel).map(|output| (output, row(output))) {
                    transposed.iter_mut().for_each(|panel| panel.set_row(output - first, values));
                }
            }
        });
    }

    /// Takes a [`Linear`](crate::lower::Linear)'s weights.
    pub fn load_taps(&mut self, threads: &Threads, weights: &[f32], taps: usize) {
        let (k, columns) = (self.forward.k, self.forward.columns);
        if taps == 1 {
            return self.load(threads, weights, &|column| column);
        }
        let mut ordered = Vec::with_capacity(k * columns);
        for row in weights.chunks(k).take(columns) {
            (0..taps).for_each(|tap| ordered.extend(row[tap..].iter().step_by(taps)));
        }
        self.load(threads, &ordered, &|column| column);
    }

    pub fn transposed(&self) -> &PanelMatrix {
        self.transposed.as_ref().expect("weights that are trained are packed both ways")
    }
}
