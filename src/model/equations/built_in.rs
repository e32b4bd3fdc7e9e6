//! The equations of each [`Rule`], in the terms that a user's cell is written in.

use std::sync::Arc;

use super::{Equations, Term, Timestep};
use crate::{Activation, GruReset, Rule};

/// What a [`Cell`](crate::Cell) adds to the Elman, GRU and LSTM rules.
#[derive(Clone, Copy, Default)]
pub(in crate::model) struct CellOptions {
    pub clip: Option<f32>,
    pub peepholes: bool,
    pub projection: bool,
}

impl Rule {
    pub(in crate::model) fn equations(self, extras: CellOptions) -> Equations {
        let definition = Timestep::record(self.name(), |step| match self {
            Self::Elman { activation } => {
                let h = step.state("h");
                vec![extras.clipped(sum(step, "h", h)).activate(activation)]
            }
            Self::Gru { gate, candidate, reset } => gru(step, [gate, candidate], reset, extras),
            Self::Lstm { gate, candidate, output, coupled } => {
                lstm(step, [gate, candidate, output], coupled, extras)
            }
            Self::LayerNormLstm { epsilon } => layer_norm_lstm(step, epsilon),
            Self::LayerNormGru { epsilon } => layer_norm_gru(step, epsilon),
            Self::SLstm => slstm(step),
            Self::MinGru => {
                let (h, z) = (step.state("h"), step.input("z").sigmoid());
                vec![(1.0 - z) * h + z * step.input("n")]
            }
            Self::IndRnn { activation } => {
                let (h, u) = (step.state("h"), step.vector("u", 0.0..=1.0));
                vec![(step.input("h") + u * h).activate(activation)]
            }
            // The cell has the equations, or its check says that it lacks them.
            Self::Custom { .. } => vec![step.state("h")],
        });
        Equations(Arc::new(definition.expect("it has terms of one cell").in_canonical_order()))
    }
}

impl CellOptions {
    fn clipped(self, sum: Term) -> Term {
        self.clip.map_or(sum, |max| sum.activate(Activation::Clip { min: -max, max }))
    }
}

fn sum<'a>(step: &'a Timestep, name: &str, operand: Term<'a>) -> Term<'a> {
    step.input(name) + step.product(name, operand)
}

fn gru(
    step: &Timestep,
    [gate, candidate]: [Activation; 2],
    reset: GruReset,
    extras: CellOptions,
) -> Vec<Term<'_>> {
    let h = step.state("h");
    let [r, z] = ["r", "z"].map(|name| extras.clipped(sum(step, name, h)).activate(gate));
    let n = match reset {
        GruReset::Before => sum(step, "n", r * h),
        GruReset::After => step.input("n") + r * step.product("n", h),
    };
    // This form keeps `h` exactly when `z` is 1.
    vec![(1.0 - z) * extras.clipped(n).activate(candidate) + z * h]
}

fn lstm(
    step: &Timestep,
    [gate, candidate, output]: [Activation; 3],
    coupled: bool,
    extras: CellOptions,
) -> Vec<Term<'_>> {
    let [h, c] = ["h", "c"].map(|name| step.state(name));
    let [i, f, g, o] = ["i", "f", "g", "o"].map(|name| sum(step, name, h));
    let peepholes =
        extras.peepholes.then(|| ["i", "f", "o"].map(|name| step.vector(name, 0.0..=0.0)));
    let gate = |row: usize, sum, c| {
        extras.clipped(peepholes.map_or(sum, |weights| sum + weights[row] * c)).activate(gate)
    };
    let i = gate(0, i, c);
    let f = if coupled { 1.0 - i } else { gate(1, f, c) };
    let c = f * c + i * extras.clipped(g).activate(candidate);
    let h = gate(2, o, c) * c.activate(output);
    vec![if extras.projection { step.projection(h) } else { h }, c]
}

/// A norm over these blocks together, with a scale for each.
fn scaled<'a, const N: usize>(
    step: &'a Timestep,
    (side, names): (&str, [&str; N]),
    block: impl Fn(&str) -> Term<'a>,
    epsilon: f32,
) -> [Term<'a>; N] {
    let normal = step.normalize(names.map(block), epsilon);
    std::array::from_fn(|at| {
        normal[at] * step.vector(&format!("{side}_scale_{}", names[at]), 1.0..=1.0)
    })
}

/// `LN(Wx·x) + LN(Wh·h)` for some gates. The two norms share one shift.
fn normalized_sums<'a, const N: usize>(
    step: &'a Timestep,
    names: [&str; N],
    h: Term<'a>,
    epsilon: f32,
) -> [Term<'a>; N] {
    let from_input = scaled(step, ("input", names), |name| step.input(name), epsilon);
    let from_state = scaled(step, ("recurrent", names), |name| step.product(name, h), epsilon);
    std::array::from_fn(|at| from_input[at] + (from_state[at] + shift(step, names[at])))
}

fn shift<'a>(step: &'a Timestep, name: &str) -> Term<'a> {
    step.vector(&format!("shift_{name}"), 0.0..=0.0)
}

fn layer_norm_lstm(step: &Timestep, epsilon: f32) -> Vec<Term<'_>> {
    let [h, c] = ["h", "c"].map(|name| step.state(name));
    let [i, f, g, o] = normalized_sums(step, ["i", "f", "g", "o"], h, epsilon);
    let c = f.sigmoid() * c + i.sigmoid() * g.tanh();
    let [normal] = scaled(step, ("cell", ["c"]), |_| c, epsilon);
    vec![o.sigmoid() * (normal + shift(step, "c")).tanh(), c]
}

fn layer_norm_gru(step: &Timestep, epsilon: f32) -> Vec<Term<'_>> {
    let h = step.state("h");
    let [r, z] = normalized_sums(step, ["r", "z"], h, epsilon).map(Term::sigmoid);
    let [from_input] = scaled(step, ("input", ["n"]), |name| step.input(name), epsilon);
    let [from_state] = scaled(step, ("recurrent", ["n"]), |name| step.product(name, h), epsilon);
    let n = (from_input + shift(step, "n") + r * (from_state + shift(step, "recurrent_n"))).tanh();
    vec![(1.0 - z) * h + z * n]
}

fn slstm(step: &Timestep) -> Vec<Term<'_>> {
    let [h, c, n, m] = ["h", "c", "n", "m"].map(|name| step.state(name));
    let [i, f, z, o] = ["i", "f", "z", "o"].map(|name| sum(step, name, h));
    let kept = m - (-f).activate(Activation::Softplus);
    // Both gates are scaled so that the larger is 1, so from zero `n` stays at least 1. With nothing
    // kept yet, the larger is the input gate.
    let kept = n.if_positive(kept, i);
    let m = kept.max(i);
    let (f, i) = ((kept - m).exp(), (i - m).exp());
    let (c, n) = (f * c + i * z.tanh(), f * n + i);
    vec![o.sigmoid() * c / n, c, n, m]
}
