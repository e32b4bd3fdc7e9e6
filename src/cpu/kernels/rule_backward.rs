//! The derivatives of the cells' equations. The tape holds sums, so activations are computed again.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::activation::derivative;
use super::math::{TINY_GRADIENT, Vector, flush, load, splat, store};
use super::rule::{Frame, Functions, Lanes, Update};
use crate::Activation;
use crate::cpu::buffer::Rows;
use crate::cpu::memory::{LINE, prefetch};
use crate::cpu::schedule::{INITIAL_STATE, Position};

/// The gradients of a [`Frame`]'s values. Those of its sums replace the sums.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct FrameGradients<'a> {
    pub positions: &'a [Position],
    /// Whether the cell ran in reverse, so that this pass goes on to later positions.
    pub reverse: bool,
    /// Of the phase's output, for each position.
    pub output: Rows<'a>,
    /// Of `h`, for each position. `Blend` leaves that of `z` here, for `Reset`.
    pub hidden: Rows<'a>,
    /// Of `h`, for each slot. A GRU adds what passes by its product.
    pub old_hidden: Rows<'a>,
    /// Of `c`, for each batch row: that of the new value going in, and of the old coming out.
    pub cell: Rows<'a>,
}

pub(super) fn update_backward<S: Simd>(
    simd: S,
    frame: &Frame,
    gradients: &FrameGradients,
    positions: Range<usize>,
    units: Range<usize>,
) {
    if frame.usual {
        simd.vectorize(
            #[inline(always)]
            || each_position::<S, true>(simd, frame, gradients, positions, units),
        );
    } else {
        simd.vectorize(
            #[inline(always)]
            || each_position::<S, false>(simd, frame, gradients, positions, units),
        );
    }
}

#[inline(always)]
fn each_position<S: Simd, const USUAL: bool>(
    simd: S,
    frame: &Frame,
    gradients: &FrameGradients,
    positions: Range<usize>,
    units: Range<usize>,
) {
    let options = *frame.pointwise;
    let functions = Functions::<S, USUAL> { simd, options };
    let one = splat(simd, 1.0);
    /// The gradient of `$x`, from that of `$y`, which is one of the three functions of it.
    macro_rules! through {
        (gate: $($rest:tt)*) => { through!(Activation::Sigmoid, gate, $($rest)*) };
        ($function:ident: $($rest:tt)*) => { through!(Activation::Tanh, $function, $($rest)*) };
        ($usual:expr, $function:ident, $x:expr, $y:expr, $gradient:expr) => {
            $gradient * derivative(simd, if USUAL { $usual } else { options.$function }, $x, $y)
        };
    }
    let ahead = if gradients.reverse { positions.len() } else { positions.len().wrapping_neg() };
    for position in positions {
        fetch_tape(frame, gradients, position.wrapping_add(ahead), &units);
        let (sums, output) = (frame.sums.row(position), gradients.output.row(position));
        let previous = frame.previous[position] as usize;
        let (hidden, hidden_gradient) =
            (frame.old_hidden.row(previous), gradients.old_hidden.row(previous));
        let vectors =
            units.clone().step_by(Vector::<S>::LEN).map(|at| Lanes::at::<S>(at, frame.units));
        macro_rules! pass_by {
            ($lanes:ident, $gradient:expr) => {
                let total = load(simd, hidden_gradient, $lanes.unit) + $gradient;
                store::<S>(flush(simd, total, TINY_GRADIENT), hidden_gradient, $lanes.unit);
            };
        }
        match options.update {
            Update::Elman => {
                let outputs = frame.output.row(position);
                for lanes in vectors {
                    let (x, y) = (load(simd, sums, lanes.unit), load(simd, outputs, lanes.unit));
                    let dy = load(simd, output, lanes.unit);
                    lanes.store_gradients(simd, [through!(candidate: x, y, dy)], sums);
                }
            }
            Update::Gru => {
                let recurrent = frame.other_sums.row(position);
                for lanes in vectors {
                    let [r_sum, z_sum, n_sum] = lanes.load(simd, sums);
                    let [recurrent_r, recurrent_z, recurrent_n] = lanes.load(simd, recurrent);
                    let (r_sum, z_sum) = (r_sum + recurrent_r, z_sum + recurrent_z);
                    let (r, z) = (functions.gate(r_sum), functions.gate(z_sum));
                    let n_sum = r.mul_add(recurrent_n, n_sum);
                    let n = functions.candidate(n_sum);
                    let (h, dh) = (load(simd, hidden, lanes.unit), load(simd, output, lanes.unit));
                    let dn = through!(candidate: n_sum, n, dh * (one - z));
                    let dr = through!(gate: r_sum, r, dn * recurrent_n);
                    let dz = through!(gate: z_sum, z, dh * (h - n));
                    lanes.store_gradients(simd, [dr, dz, dn], sums);
                    lanes.store_gradients(simd, [dr, dz, dn * r], recurrent);
                    pass_by!(lanes, dh * z);
                }
            }
            Update::Blend => {
                let gates = frame.other_sums.row(position);
                for lanes in vectors {
                    let ([_, z_sum], n_sum) =
                        (lanes.load(simd, gates), load(simd, sums, lanes.unit));
                    let (z, n) = (functions.gate(z_sum), functions.candidate(n_sum));
                    let (h, dh) = (load(simd, hidden, lanes.unit), load(simd, output, lanes.unit));
                    lanes.store_gradients(
                        simd,
                        [through!(candidate: n_sum, n, dh * (one - z))],
                        sums,
                    );
                    store::<S>(through!(gate: z_sum, z, dh * (h - n)), output, lanes.unit);
                    pass_by!(lanes, dh * z);
                }
            }
            Update::Reset => {
                let left_by_blend = gradients.hidden.row(position);
                for lanes in vectors {
                    let [r_sum, _] = lanes.load(simd, sums);
                    let r = functions.gate(r_sum);
                    let (h, dy) = (load(simd, hidden, lanes.unit), load(simd, output, lanes.unit));
                    let dz = load(simd, left_by_blend, lanes.unit);
                    lanes.store_gradients(simd, [through!(gate: r_sum, r, dy * h), dz], sums);
                    pass_by!(lanes, dy * r);
                }
            }
            Update::Lstm => {
                let (old_cell, cell) = (frame.old_cell.row(previous), frame.cell.row(position));
                let carried = gradients.cell.row(gradients.positions[position].row as usize);
                for lanes in vectors {
                    let [i_sum, f_sum, g_sum, o_sum] = lanes.load(simd, sums);
                    let (old, c) = (load(simd, old_cell, lanes.unit), load(simd, cell, lanes.unit));
                    let (o, activated) = (functions.gate(o_sum), functions.output(c));
                    let dy = load(simd, output, lanes.unit);
                    let dc =
                        through!(output: c, activated, dy * o) + load(simd, carried, lanes.unit);
                    let (i, f) = (functions.gate(i_sum), functions.gate(f_sum));
                    let g = functions.candidate(g_sum);
                    let gates = [
                        through!(gate: i_sum, i, dc * g),
                        through!(gate: f_sum, f, dc * old),
                        through!(candidate: g_sum, g, dc * i),
                        through!(gate: o_sum, o, dy * activated),
                    ];
                    lanes.store_gradients(simd, gates, sums);
                    let kept = if previous == INITIAL_STATE { splat(simd, 0.0) } else { dc * f };
                    store::<S>(flush(simd, kept, TINY_GRADIENT), carried, lanes.unit);
                }
            }
        }
    }
}

/// Asks for a position of the next step, which the processor does not see coming. It need not exist.
#[inline(always)]
fn fetch_tape(frame: &Frame, gradients: &FrameGradients, position: usize, units: &Range<usize>) {
    let gates = frame.pointwise.update.gates();
    let arrays =
        [(frame.sums, gates), (frame.other_sums, gates), (frame.cell, 1), (gradients.output, 1)];
    for (array, blocks) in arrays {
        let row = array.values.as_ptr().wrapping_add(position.wrapping_mul(array.stride));
        for column in (units.start * blocks..array.stride.min(units.end * blocks)).step_by(LINE) {
            prefetch(row.wrapping_add(column));
        }
    }
}

impl Lanes {
    /// The inverse of [`load`](Self::load). Each gate overwrites the spare lanes of the one before.
    #[inline(always)]
    fn store_gradients<S: Simd, const GATES: usize>(
        self,
        simd: S,
        gates: [Vector<S>; GATES],
        sums: &[std::cell::Cell<f32>],
    ) {
        for (gate, &values) in gates.iter().enumerate() {
            let column = self.unit * GATES + gate * self.count;
            store::<S>(flush(simd, values, TINY_GRADIENT), sums, column);
        }
    }
}
