//! The product and the recurrence of a single row, straight on the same tile and passes.
//!
//! A step of a small layer takes about a hundred cycles, so the calls and the set-up of a general
//! product would cost as much again.

use std::cell::Cell;

use fearless_simd::prelude::*;

use super::dot::Floats;
use super::math::Vector;
use super::multiply::{finish, tile};
use super::pass::Frame;
use super::printed;
use crate::cpu::buffer::{Buffer, Rows};
use crate::cpu::carry::CellState;
use crate::cpu::cell::{CellPass, HIDDEN, PackedCell, SUMS};
use crate::cpu::matrix::{Panel, PanelMatrix};
use crate::cpu::view::{Cells, Operand, Row, Sources, cells, window};

/// The widest panel. A single row keeps no weights in registers, which leaves them all for sums.
pub(super) const VECTORS: usize = 12;

/// Calls [`multiply_panel`] with the panel's vectors as a constant, and the chains that go with it.
macro_rules! by_width {
    ($simd:ident, $panel:ident, $operands:ident; $($vectors:literal / $chains:literal)*) => {
        match $panel.vectors {
            $($vectors => multiply_panel::<_, $vectors, $chains>($simd, $panel, $operands),)*
            _ => unreachable!("no panel is that wide"),
        }
    };
}

/// `target = addend + left·weights`, in the columns of one panel.
#[inline(always)]
fn multiply_panel<S: Simd, const VECTORS: usize, const CHAINS: usize>(
    simd: S,
    panel: Panel,
    (left, weights, addend, target): (Sources<1>, &PanelMatrix, Row, &[Cell<f32>]),
) {
    let [sums] =
        tile::<_, 1, VECTORS, CHAINS>(Floats(simd), (left, [0.0]), weights.panel(panel), || {});
    let (column, width) = (panel.column, VECTORS * Vector::<S>::LEN);
    finish(simd, sums, addend.window(column, width), window(target, column, width));
}

/// It sums in one chain, so a row has the same bits as among others.
#[inline(always)]
pub(super) fn multiply<S: Simd>(simd: S, weights: &PanelMatrix, left: &[f32], target: &mut [f32]) {
    let left = Operand::from(Rows::new(left, 1, left.len())).rows_from(0).pick([0]);
    let operands = (left, weights, Row::from(weights.bias.values()), cells(target));
    for &panel in &weights.panels {
        by_width!(simd, panel, operands; 1/1 2/1 3/1 4/1);
    }
}

/// The input's products and one step of [`recur`], whose loop and look-ups then fold away.
#[inline(always)]
pub(super) fn step<S: Simd>(
    simd: S,
    cell: &PackedCell,
    input: &[f32],
    sums: &mut [Buffer],
    [hidden, others]: &mut CellState,
) {
    let (passes, weights) = cell.single_row().expect("it steps in place");
    for (array, sums) in cell.sums.iter().zip(&mut *sums) {
        if let Some(part) = &array.input {
            multiply(simd, &part.matrix.forward, input, sums.values_mut());
        }
    }
    let [hidden, others] = [hidden, others].map(|rows| Cells::from(rows.reborrow()));
    let mut sums = sums.iter_mut().map(|sums| Cells::from(sums.rows_mut()));
    let frame = Frame {
        own: &[hidden, others, sums.next().unwrap_or(others), sums.next().unwrap_or(others)],
        read: [hidden.into(), hidden.into(), cell.vectors.rows().into()],
        previous: &[0],
        positions: &[],
        first_slot: 0,
        reverse: false,
    };
    recur(simd, &frame, passes, weights, cell.units);
}

#[inline(always)]
pub(super) fn recur<S: Simd>(
    simd: S,
    original: &Frame,
    passes: &[CellPass],
    (weights, accumulate): (&PanelMatrix, bool),
    units: usize,
) {
    // A copy is known not to change when values are stored. The inlined passes have four arrays.
    let own: [_; 4] = std::array::from_fn(|array| original.own[array.min(original.own.len() - 1)]);
    let frame = &Frame { own: &own, ..*original };
    let (positions, panels) = (frame.previous.len(), weights.panels.as_slice());
    let (targets, states) = (frame.own[SUMS], frame.read[HIDDEN].rows_from(0));
    let bias = Row::from(weights.bias.values());
    for order in 0..positions {
        let position = if frame.reverse { positions - 1 - order } else { order };
        let hidden = states.pick([frame.previous[position] as usize]);
        let target = targets.row(position);
        let addend = if accumulate { target.into() } else { bias };
        for index in 0..panels.len() {
            let panel = panels[if order % 2 == 1 { panels.len() - 1 - index } else { index }];
            let operands = (hidden, weights, addend, target);
            by_width!(simd, panel, operands; 1/4 2/4 3/4 4/2 5/2 6/2 7/1 8/1 9/1 10/1 11/1 12/1);
        }
        for pass in passes {
            printed::run_inlined(simd, original, pass, frame, units, position..position + 1);
        }
    }
}
