//! The chain rule through one timestep of one row. A name that starts with `d` is the gradient of
//! what follows the `d`.

use ndarray::{Axis, concatenate};

use super::activation::{activate, activate_backward};
use super::backward::Sums;
use super::cell::{Carry, block};
use super::{Vector, affine};
use crate::{Cell, GruReset, Role, Rule};

/// The gradients of `x` and of the state before the step, from that of the state after it.
pub(super) fn step(
    cell: &Cell,
    x: &Vector,
    before: &Carry,
    after: &Carry,
    totals: &mut Sums,
) -> (Vector, Carry) {
    let block = |sums: &Vector, gate: usize| block(cell, sums, gate);
    let recur = |h: &Vector| affine(&cell.recurrent_weights, h, &cell.recurrent_bias);
    let recur_backward = |totals: &mut Sums, h: &Vector, gradient: &Vector| {
        totals.add_bias(Role::RecurrentBias, gradient);
        totals.product_backward(Role::RecurrentWeights, &cell.recurrent_weights, h, gradient)
    };

    let (h, dh) = (&before.hidden, &after.hidden);
    let from_input = affine(&cell.input_weights, x, &cell.input_bias);
    let from_state = recur(h);
    let sums = &from_input + &from_state;
    let zero = Vector::zeros(cell.units());
    let (dfrom_input, dbefore) = match cell.rule {
        Rule::Elman { activation } => {
            let dsums = activate_backward(activation, &sums, dh);
            let hidden = recur_backward(totals, h, &dsums);
            (dsums, Carry { hidden, cell: zero })
        }
        Rule::Gru { gate, candidate, reset } => {
            let [r, z] = [0, 1].map(|index| activate(gate, &block(&sums, index)));
            let n_sums = block(&from_input, 2)
                + match reset {
                    GruReset::Before => block(&recur(&(&r * h)), 2),
                    GruReset::After => &r * block(&from_state, 2),
                };
            let dn_sums = activate_backward(candidate, &n_sums, &(dh * (1.0 - &z)));
            let (dr, dh_through_n) = match reset {
                GruReset::Before => {
                    let only_n = concatenate![Axis(0), zero, zero, dn_sums];
                    let dreset_h = recur_backward(totals, &(&r * h), &only_n);
                    (&dreset_h * h, dreset_h * &r)
                }
                GruReset::After => {
                    let only_n = concatenate![Axis(0), zero, zero, &dn_sums * &r];
                    (&dn_sums * block(&from_state, 2), recur_backward(totals, h, &only_n))
                }
            };
            let dr_sums = activate_backward(gate, &block(&sums, 0), &dr);
            let dz = dh * (h - activate(candidate, &n_sums));
            let dz_sums = activate_backward(gate, &block(&sums, 1), &dz);
            let only_gates = concatenate![Axis(0), dr_sums, dz_sums, zero];
            let hidden = dh * z + dh_through_n + recur_backward(totals, h, &only_gates);
            (concatenate![Axis(0), dr_sums, dz_sums, dn_sums], Carry { hidden, cell: zero })
        }
        Rule::Lstm { gate, candidate, output, .. } => {
            let activations = [gate, gate, candidate, gate];
            let [i, f, g, o] = [0, 1, 2, 3].map(|k| activate(activations[k], &block(&sums, k)));
            let c = &f * &before.cell + &i * &g;
            let output_of_c = activate(output, &c);
            let dm = match &cell.projection {
                Some(weights) => {
                    totals.product_backward(Role::Projection, weights, &(&o * &output_of_c), dh)
                }
                None => dh.clone(),
            };
            let dc = &after.cell + activate_backward(output, &c, &(&dm * o));
            let dgates = [&dc * g, &dc * &before.cell, &dc * i, dm * output_of_c];
            let dsums: Vector = (0..4)
                .flat_map(|k| activate_backward(activations[k], &block(&sums, k), &dgates[k]))
                .collect();
            let hidden = recur_backward(totals, h, &dsums);
            (dsums, Carry { hidden, cell: dc * f })
        }
    };
    totals.add_bias(Role::InputBias, &dfrom_input);
    (totals.product_backward(Role::InputWeights, &cell.input_weights, x, &dfrom_input), dbefore)
}
