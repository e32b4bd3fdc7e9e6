//! The recurrence of a single row, as one loop around the same tile and passes.
//!
//! A step of a small layer takes about a hundred cycles, so the calls and the set-up of a general
//! product would cost as much again.

use fearless_simd::prelude::*;

use super::dot::Floats;
use super::math::Vector;
use super::multiply::{finish, tile};
use super::pass::Frame;
use super::printed;
use crate::cpu::cell::{CellPass, HIDDEN, SUMS};
use crate::cpu::matrix::PanelMatrix;
use crate::cpu::view::{Row, window};

/// The widest panel. A single row keeps no weights in registers, which leaves them all for sums.
pub(super) const VECTORS: usize = 12;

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
            macro_rules! widths {
                ($($vectors:literal / $chains:literal),*) => {
                    match panel.vectors {
                        $($vectors => {
                            let weights = weights.panel(panel);
                            let [sums] = tile::<_, 1, $vectors, $chains>(Floats(simd), (hidden, [0.0]), weights, || {});
                            let (column, width) = (panel.column, $vectors * Vector::<S>::LEN);
                            let target = window(target, column, width);
                            finish(simd, sums, addend.window(column, width), target);
                        })*
                        _ => unreachable!("no panel is that wide"),
                    }
                };
            }
            widths!(
                1 / 4,
                2 / 4,
                3 / 4,
                4 / 2,
                5 / 2,
                6 / 2,
                7 / 1,
                8 / 1,
                9 / 1,
                10 / 1,
                11 / 1,
                12 / 1
            );
        }
        for pass in passes {
            printed::run_inlined(simd, original, pass, frame, units, position..position + 1);
        }
    }
}
