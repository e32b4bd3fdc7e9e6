//! One of a model's matrices, packed into panels and read back out of them.

use std::borrow::Cow;

use super::instructions::CpuKernels;
use super::integers::IntegerScales;
use super::kernels::RegisterTile;
use super::matrix::{PanelMatrix, PanelMut};
use super::plan;
use super::pool::{Threads, shares};
use super::sharing::Sharing;
use crate::model::MatrixFormat;
use crate::{Precision, Result};

/// Packed for `x·Wᵀ`, and for training also for `gradient·W`.
pub(super) struct PackedMatrix {
    pub forward: PanelMatrix,
    transposed: Option<PanelMatrix>,
}

/// What a model's matrices are packed for.
#[derive(Clone, Copy)]
pub(super) struct Packing<'a> {
    pub kernels: &'a CpuKernels,
    pub tile: RegisterTile,
    pub trained: bool,
}

impl PackedMatrix {
    /// All zeros.
    pub fn new(format: MatrixFormat, outputs: usize, packing: Packing) -> Result<Self> {
        let (Packing { kernels, tile, trained }, inputs) = (packing, format.inputs);
        let kernel = match format.precision {
            _ if !plan::repays_integers(inputs, outputs) => None,
            Precision::F32 => None,
            Precision::F16 | Precision::Bf16 => Some(&kernels.pairs),
            Precision::Int8 => Some(&kernels.quads),
        };
        let integers =
            kernel.map(|it| IntegerScales::new(it.clone(), format, outputs)).transpose()?;
        let transposed =
            trained.then(|| PanelMatrix::new(outputs, inputs, tile, None)).transpose()?;
        Ok(Self { forward: PanelMatrix::new(inputs, outputs, tile, integers)?, transposed })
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

        if let Some(mut integers) = self.forward.integers.take() {
            integers.scale_inputs(weights);
            for mut panel in self.forward.panels_mut() {
                let words = Vec::from_iter(
                    outputs(&panel).map(|output| integers.encode(output, row(output))),
                );
                let first = panel.column;
                panel.set_columns(&|output| words.get(output - first).unwrap_or(&zeros));
            }
            self.forward.integers = Some(integers);
            return;
        }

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

    /// The inverse of [`load`](Self::load).
    pub fn unload(&self, weights: &mut [f32], order: &dyn Fn(usize) -> usize) {
        let matrix = &self.forward;
        matrix.each_column(|output, words| {
            let row = &mut weights[order(output) * matrix.k..][..matrix.k];
            match &matrix.integers {
                Some(integers) => integers.decode(output, words, row),
                None => row.copy_from_slice(words),
            }
        });
    }

    /// Takes a [`Linear`](crate::lower::Linear)'s weights.
    pub fn load_taps(&mut self, threads: &Threads, weights: &[f32], taps: usize) {
        let (k, columns) = (self.forward.k, self.forward.columns);
        self.load(threads, &transpose_rows(&weights[..k * columns], k, taps), &|column| column);
    }

    pub fn unload_taps(&self, weights: &mut [f32], taps: usize) {
        let (k, columns) = (self.forward.k, self.forward.columns);
        let mut ordered = vec![0.0; k * columns];
        self.unload(&mut ordered, &|column| column);
        weights[..k * columns].copy_from_slice(&transpose_rows(&ordered, k, k / taps));
    }

    pub fn transposed(&self) -> &PanelMatrix {
        self.transposed.as_ref().expect("weights that are trained are packed both ways")
    }
}

/// Transposes each row of `k` values, as a matrix of this width.
fn transpose_rows(weights: &[f32], k: usize, width: usize) -> Cow<'_, [f32]> {
    if width == 1 || width == k {
        return weights.into();
    }
    let mut ordered = Vec::with_capacity(weights.len());
    for row in weights.chunks(k) {
        (0..width).for_each(|first| ordered.extend(row[first..].iter().step_by(width)));
    }
    ordered.into()
}
