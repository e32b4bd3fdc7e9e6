//! Cells that are defined by equations: the built-in ones, heads, and a user's own.

mod built_in;
mod draw;
mod fixtures;
mod random;
mod refusals;
mod rendered;
mod saved;

use wgpu_rnn::{Equations, Rule};

/// The built-in rules that PyTorch, ONNX and Keras lack.
const RULES: [Rule; 5] =
    [Rule::LAYER_NORM_LSTM, Rule::LAYER_NORM_GRU, Rule::SLstm, Rule::MinGru, Rule::IND_RNN];

fn coupled_lstm() -> Rule {
    let Rule::Lstm { gate, candidate, output, .. } = Rule::LSTM else { unreachable!() };
    Rule::Lstm { gate, candidate, output, coupled: true }
}

fn minimal_gated_unit() -> Equations {
    let equations = Equations::new("mgu", |step| {
        let h = step.state("h");
        let f = (step.input("f") + step.product("f", h)).sigmoid();
        let n = (step.input("n") + step.product("n", f * h)).tanh();
        [(1.0 - f) * h + f * n]
    });
    equations.unwrap()
}
