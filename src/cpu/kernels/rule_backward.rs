//! The derivatives of the cells' equations. The tape holds sums, so activations are computed again.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::activation::derivative;
use super::math::{TINY_GRADIENT, Vector, flush, load, splat, store};
use super::rule::{Functions, Lanes, Pointwise, Update};
use crate::Activation;
use crate::cpu::memory::{LINE, prefetch};
use crate::cpu::schedule::{INITIAL_STATE, Position};
use crate::cpu::view::{Cells, Operand};

/// The tape of a [`Frame`](super::Frame), under the same names, and the gradients of its values.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct BackwardFrame<'a> {
    pub pointwise: &'a Pointwise,
    pub usual: bool,
    pub units: usize,
    /// Whether the cell ran in reverse, so that this pass goes on to later positions.
    pub reverse: bool,
    pub positions: &'a [Position],
    pub previous: &'a [u32],
    pub old_hidden: Operand<'a>,
    pub old_cell: Operand<'a>,
    pub output: Operand<'a>,
    pub cell: Operand<'a>,
    /// The gradients of the sums replace the sums.
    pub sums: Cells<'a>,
    pub other_sums: Cells<'a>,
    /// Of the phase's output, for each position.
    pub doutput: Cells<'a>,
    /// Of `h`, for each position. `Blend` leaves that of `z` here, for `Reset`.
    pub dhidden: Cells<'a>,
    /// Of `h`, for each slot. A GRU adds what passes by its product.
    pub dold_hidden: Cells<'a>,
    /// Of `c`, for each batch row: that of the new value going in, and of the old coming out.
    pub dcell: Cells<'a>,
}

pub(super) fn update_backward<S: Simd>(simd: S, frame: &BackwardFrame, positions: Range<usize>) {
    if frame.usual {
        simd.vectorize(
            #[inline(always)]
            || each_position::<S, true>(simd, frame, positions),
        );
    } else {
        simd.vectorize(
            #[inline(always)]
            || each_position::<S, false>(simd, frame, positions),
        );
    }
}

#[inline(always)]
fn each_position<S: Simd, const USUAL: bool>(
    simd: S,
    frame: &BackwardFrame,
    positions: Range<usize>,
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
    let ahead = if frame.reverse { positions.len() } else { positions.len().wrapping_neg() };
    for position in positions {
        fetch_tape(frame, position.wrapping_add(ahead));
        let (sums, doutput) = (frame.sums.row(position), frame.doutput.row(position));
        let previous = frame.previous[position] as usize;
        let (hidden, dold_hidden) =
            (frame.old_hidden.row(previous), frame.dold_hidden.row(previous));
        let vectors =
            (0..frame.units).step_by(Vector::<S>::LEN).map(|at| Lanes::at::<S>(at, frame.units));
        macro_rules! pass_by {
            ($lanes:ident, $gradient:expr) => {
                let total = load(simd, dold_hidden, $lanes.unit) + $gradient;
                store::<S>(flush(simd, total, TINY_GRADIENT), dold_hidden, $lanes.unit);
            };
        }
        match options.update {
            Update::Elman => {
                let outputs = frame.output.row(position);
                for lanes in vectors {
                    let (x, y) = (load(simd, sums, lanes.unit), load(simd, outputs, lanes.unit));
                    let dy = load(simd, doutput, lanes.unit);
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
                    let (h, dh) = (load(simd, hidden, lanes.unit), load(simd, doutput, lanes.unit));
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
                    let (h, dh) = (load(simd, hidden, lanes.unit), load(simd, doutput, lanes.unit));
                    lanes.store_gradients(
                        simd,
                        [through!(candidate: n_sum, n, dh * (one - z))],
                        sums,
                    );
                    store::<S>(through!(gate: z_sum, z, dh * (h - n)), doutput, lanes.unit);
                    pass_by!(lanes, dh * z);
                }
            }
            Update::Reset => {
                let left_by_blend = frame.dhidden.row(position);
                for lanes in vectors {
                    let [r_sum, _] = lanes.load(simd, sums);
                    let r = functions.gate(r_sum);
                    let (h, dy) = (load(simd, hidden, lanes.unit), load(simd, doutput, lanes.unit));
                    let dz = load(simd, left_by_blend, lanes.unit);
                    lanes.store_gradients(simd, [through!(gate: r_sum, r, dy * h), dz], sums);
                    pass_by!(lanes, dy * r);
                }
            }
            Update::Lstm => {
                let (old_cell, cell) = (frame.old_cell.row(previous), frame.cell.row(position));
                let carried = frame.dcell.row(frame.positions[position].row as usize);
                for lanes in vectors {
                    let [i_sum, f_sum, g_sum, o_sum] = lanes.load(simd, sums);
                    let (old, c) = (load(simd, old_cell, lanes.unit), load(simd, cell, lanes.unit));
                    let (o, activated) = (functions.gate(o_sum), functions.output(c));
                    let dy = load(simd, doutput, lanes.unit);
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

/// Asks for a position of the next step, which the processor does not see coming. It need not
/// exist.
#[inline(always)]
fn fetch_tape(frame: &BackwardFrame, position: usize) {
    let gates = frame.pointwise.update.gates();
    let (sums, other_sums) = (frame.sums.into(), frame.other_sums.into());
    for (array, blocks) in
        [(sums, gates), (other_sums, gates), (frame.cell, 1), (frame.doutput.into(), 1)]
    {
        let row = array.address(position);
        for column in (0..array.width().min(frame.units * blocks)).step_by(LINE) {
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
