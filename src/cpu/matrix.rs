//! The right-hand side of a product, packed for the micro-kernel.

use std::cell::Cell;
use std::ops::Range;

use super::buffer::{self, Buffer, Rows};
use super::kernels::{Kernels, Tile};
use super::plan;
use super::pool::Threads;
use crate::Result;

/// A few vectors of columns whose rows lie one after the other.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub column: usize,
    pub vectors: usize,
}

/// `[k, columns]` values in panels, and a bias for each column. Columns are padded with zeros
/// to a whole vector.
pub(super) struct Matrix {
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
    pub left: Rows<'a>,
    pub layout: Layout<'a>,
    pub right: &'a Matrix,
    /// The leading rows of `right` that count.
    pub k: usize,
    /// The columns to compute.
    pub panels: Range<usize>,
    pub target: Rows<'a>,
    pub accumulate: bool,
    /// Whether this is one step of a recurrence. If so, few rows may sum in several chains, which
    /// is faster but rounds in a way that depends on the number of rows.
    pub sequential: bool,
    /// Starts with the last panel, which a product just before this one left in the cache.
    pub backwards: bool,
}

/// Where the rows of a [`Product`] are.
#[derive(Clone, Copy)]
pub(super) enum Layout<'a> {
    Plain,
    /// Row `i` reads row `indices[i]` of `left`.
    Gathered(&'a [u32]),
    /// Row `i` writes row `indices[i]` of `target`.
    Scattered(&'a [u32]),
    /// Row `i` reads column `i` of `left`.
    Transposed,
}

impl Matrix {
    /// All zeros.
    pub fn new(k: usize, columns: usize, tile: Tile) -> Result<Self> {
        let Tile { lanes, vectors: widest, .. } = tile;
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
    pub fn panel(&self, panel: Panel) -> &[Cell<f32>] {
        let values = self.values.rows().values;
        &values[panel.column * self.k..][..panel.vectors * self.lanes * self.k]
    }

    /// Where a row of a panel starts.
    #[inline(always)]
    pub fn address(&self, panel: Panel, row: usize) -> *const Cell<f32> {
        let index = panel.column * self.k + row * panel.vectors * self.lanes;
        self.values.rows().values.as_ptr().wrapping_add(index)
    }

    /// Fills each column of a panel from a slice of `k` values.
    fn set_columns<'a>(&self, panel: Panel, column: &dyn Fn(usize) -> &'a [f32]) {
        /// Columns that are written as one vector.
        const SIDE: usize = 4;
        /// Rows that are filled together, so that the scattered writes stay in the nearest cache.
        const BAND: usize = 64;
        let width = panel.vectors * self.lanes;
        let zeros = vec![0.0; self.k];
        let source = |index| if index < self.columns { column(index) } else { &zeros };
        let sources = Vec::from_iter((panel.column..panel.column + width).map(source));
        for (band, values) in self.panel(panel).chunks(BAND * width).enumerate() {
            let rows = values.len() / width;
            for (offset, sources) in (0..).step_by(SIDE).zip(sources.as_chunks::<SIDE>().0) {
                let sources = sources.map(|source| &source[band * BAND..][..rows]);
                for row in 0..rows {
                    buffer::write(
                        &sources.map(|source| source[row]),
                        buffer::window(values, row * width + offset, SIDE),
                    );
                }
            }
        }
    }

    pub fn set_bias(&mut self, bias: &dyn Fn(usize) -> f32) {
        let columns = self.bias.rows().row(0)[..self.columns].iter().enumerate();
        columns.for_each(|(column, target)| target.set(bias(column)));
    }

    /// One row's part of each panel, with the column that it starts at.
    #[inline]
    pub fn pieces(&self, row: usize) -> impl Iterator<Item = (usize, &[Cell<f32>])> {
        self.panels.iter().map(move |&panel| {
            let width = panel.vectors * self.lanes;
            (panel.column, &self.panel(panel)[row * width..][..width])
        })
    }

    /// The plain product of `rows` rows with all of this matrix.
    #[inline]
    pub fn product<'a>(&'a self, left: Rows<'a>, rows: usize, target: Rows<'a>) -> Product<'a> {
        Product {
            rows,
            left,
            layout: Layout::Plain,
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

impl Product<'_> {
    /// Computes it on as many of the threads as it repays.
    #[inline]
    pub fn share(&self, kernels: &dyn Kernels, threads: &Threads) {
        let (panels, work) = (self.right.panels.len(), self.k * self.right.columns);
        let parts = plan::parts(self.rows, work, threads.count()).min(panels);
        threads.run(1, parts, |_, part| {
            kernels.multiply(&Product { panels: share(panels, part, parts), ..*self });
        });
    }
}

/// One of a model's matrices, packed for `x·Wᵀ`, and for training also for `gradient·W`.
pub(super) struct Packed {
    pub forward: Matrix,
    transposed: Option<Matrix>,
}

impl Packed {
    /// All zeros.
    pub fn new(inputs: usize, outputs: usize, tile: Tile, trained: bool) -> Result<Self> {
        let transposed = trained.then(|| Matrix::new(outputs, inputs, tile)).transpose()?;
        Ok(Self { forward: Matrix::new(inputs, outputs, tile)?, transposed })
    }

    /// Gives each output the row of `weights` that `order` names.
    pub fn load(
        &mut self,
        threads: &Threads,
        weights: &[f32],
        order: &(dyn Fn(usize) -> usize + Sync),
    ) {
        let Self { forward, transposed } = &*self;
        let row = |output| &weights[order(output) * forward.k..][..forward.k];
        let parts = plan::parts(forward.columns, forward.k * plan::COPY_WORK, threads.count());
        threads.run(1, parts, |_, part| {
            for &panel in &forward.panels[share(forward.panels.len(), part, parts)] {
                forward.set_columns(panel, &row);
                let Some(transposed) = transposed else { continue };
                for output in
                    panel.column..forward.columns.min(panel.column + panel.vectors * forward.lanes)
                {
                    let row = row(output);
                    transposed
                        .pieces(output)
                        .for_each(|(column, piece)| buffer::write(&row[column..], piece));
                }
            }
        });
    }

    pub fn transposed(&self) -> &Matrix {
        self.transposed.as_ref().expect("weights that are trained are packed both ways")
    }
}

/// One of `parts` nearly equal pieces of `0..count`.
#[inline]
pub(super) fn share(count: usize, part: usize, parts: usize) -> Range<usize> {
    let edge = |part: usize| (count as u64 * part as u64 / parts as u64) as usize;
    if parts == 1 { 0..count } else { edge(part)..edge(part + 1) }
}
