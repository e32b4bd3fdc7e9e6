//! Each rule's timestep, as its paper writes it. The built-in ones take nothing from `Equations`,
//! or a mistake there would pass on every backend.

use std::ops::Range;

use super::autodiff::{Head, TapedVector};
use crate::Activation::{self, Exp, Sigmoid, Softplus, Sqrt, Square, Tanh};
use crate::model::{Definition, Formula};
use crate::{Arithmetic, GruReset, Role, Rule};

/// The states after a step, from the input and the states before it. The first is `h`.
pub(super) fn step<'a>(
    head: &'a Head,
    x: TapedVector<'a>,
    states: &[TapedVector<'a>],
) -> Vec<TapedVector<'a>> {
    let (cell, h) = (head.cell, states[0]);
    let wx = |blocks| head.product(Role::InputWeights, blocks, x);
    let wh = |blocks, h| head.product(Role::RecurrentWeights, blocks, h);
    let clipped = |sum: TapedVector<'a>| {
        cell.clip.map_or(sum, |max| sum.activate(Activation::Clip { min: -max, max }))
    };
    // A LayerNorm with these vectors as its scale, and no shift.
    let norm = |z: TapedVector<'a>, scale: Range<usize>, epsilon: f32| {
        let centered = z - z.mean();
        let deviation = (f64::from(epsilon) + centered.activate(Square).mean()).activate(Sqrt);
        centered / deviation * head.vectors(scale)
    };
    match cell.rule {
        Rule::Elman { activation } => vec![clipped(wx(0..1) + wh(0..1, h)).activate(activation)],
        Rule::Gru { gate, candidate, reset } => {
            let [r, z] = clipped(wx(0..2) + wh(0..2, h)).activate(gate).split();
            let recalled = match reset {
                GruReset::Before => wh(2..3, r * h),
                GruReset::After => r * wh(2..3, h),
            };
            let n = clipped(wx(2..3) + recalled).activate(candidate);
            vec![(1.0 - z) * n + z * h]
        }
        Rule::Lstm { gate, candidate, output, coupled } => {
            let gate = |sum, peephole: usize, c| {
                let peeped = |_| sum + head.vectors(peephole..peephole + 1) * c;
                clipped(cell.peepholes.as_ref().map_or(sum, peeped)).activate(gate)
            };
            let (c, [i, f, g, o]) = (states[1], (wx(0..4) + wh(0..4, h)).split());
            let i = gate(i, 0, c);
            let f = if coupled { 1.0 - i } else { gate(f, 1, c) };
            let c = f * c + i * clipped(g).activate(candidate);
            let m = gate(o, 2, c) * c.activate(output);
            vec![cell.projection.as_ref().map_or(m, |_| head.product(Role::Projection, 0..1, m)), c]
        }
        // Ba, Kiros and Hinton (2016). The shifts of two norms that are added are one vector.
        Rule::LayerNormLstm { epsilon } => {
            let sums = norm(wx(0..4), 0..4, epsilon) + norm(wh(0..4, h), 4..8, epsilon);
            let [i, f, g, o] = (sums + head.vectors(8..12)).split();
            let c = f.activate(Sigmoid) * states[1] + i.activate(Sigmoid) * g.activate(Tanh);
            let normal = norm(c, 12..13, epsilon) + head.vectors(13..14);
            vec![o.activate(Sigmoid) * normal.activate(Tanh), c]
        }
        Rule::LayerNormGru { epsilon } => {
            let sums = norm(wx(0..2), 0..2, epsilon) + norm(wh(0..2, h), 2..4, epsilon);
            let [r, z] = (sums + head.vectors(4..6)).activate(Sigmoid).split();
            let from_input = norm(wx(2..3), 6..7, epsilon) + head.vectors(8..9);
            let from_state = norm(wh(2..3, h), 7..8, epsilon) + head.vectors(9..10);
            vec![(1.0 - z) * h + z * (from_input + r * from_state).activate(Tanh)]
        }
        // Beck and others (2024), with the stabiliser `m`.
        Rule::SLstm => {
            let (c, n, m) = (states[1], states[2], states[3]);
            let [log_i, f, z, o] = (wx(0..4) + wh(0..4, h)).split();
            let log_f = 0.0 - (0.0 - f).activate(Softplus);
            // Until `n` is positive there is nothing to forget, and `m` starts from the input gate.
            let log_kept = n.if_positive(log_f + m, log_i);
            let m = log_kept.combine(Arithmetic::Maximum, log_i);
            let (i, f) = ((log_i - m).activate(Exp), (log_kept - m).activate(Exp));
            let (c, n) = (f * c + i * z.activate(Tanh), f * n + i);
            vec![o.activate(Sigmoid) * (c / n), c, n, m]
        }
        // Feng and others (2024).
        Rule::MinGru => {
            let z = wx(0..1).activate(Sigmoid);
            vec![(1.0 - z) * h + z * wx(1..2)]
        }
        // Li and others (2018).
        Rule::IndRnn { activation } => {
            vec![(wx(0..1) + head.vectors(0..1) * h).activate(activation)]
        }
        Rule::Custom { .. } => evaluate(&cell.equations().0, head, x, states),
    }
}

/// A user's cell, formula by formula.
fn evaluate<'a>(
    definition: &Definition,
    head: &'a Head,
    x: TapedVector<'a>,
    states: &[TapedVector<'a>],
) -> Vec<TapedVector<'a>> {
    let mut values: Vec<TapedVector> = Vec::new();
    for formula in &definition.formulas {
        values.push(match *formula {
            Formula::Input(block) => head.product(Role::InputWeights, block..block + 1, x),
            Formula::Product(block, v) => {
                head.product(Role::RecurrentWeights, block..block + 1, values[v])
            }
            Formula::Projection(_) => unreachable!("only the built-in LSTM has one"),
            Formula::State(state) => states[state],
            Formula::Vector(row) => head.vectors(row..row + 1),
            Formula::Number(number) => states[0].filled(number.into()),
            Formula::Activate(function, v) => values[v].activate(function),
            Formula::Arithmetic(how, [a, b]) => values[a].combine(how, values[b]),
            Formula::Select([condition, a, b]) => {
                values[condition].if_positive(values[a], values[b])
            }
            Formula::Mean(v) => values[v].mean(),
        });
    }
    definition.updates.iter().map(|&update| values[update]).collect()
}
