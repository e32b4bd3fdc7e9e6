//! The pointwise rules that tell one kind of cell from another.

use serde::{Deserialize, Serialize};

use super::Activation;

/// What a [`Cell`](super::Cell) does with its sums.
///
/// Below, `a` is one gate's block of `Wx·x + bx`, and `u` the same block of `Wh·h + bh`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Rule {
    /// One block: `h' = activation(a + u)`.
    Elman {
        /// Usually tanh or ReLU.
        activation: Activation,
    },
    /// Three blocks, in the order reset `r`, update `z`, candidate `n`: `h' = (1 - z)·n + z·h`.
    Gru {
        /// For `r` and `z`; usually the sigmoid.
        gate: Activation,
        /// For `n`; usually tanh.
        candidate: Activation,
        /// Where `r` applies.
        reset: GruReset,
    },
    /// Four blocks, in the order input `i`, forget `f`, candidate `g`, output `o`:
    /// `c' = f·c + i·g` and `h' = o·output(c')`.
    Lstm {
        /// For `i`, `f` and `o`; usually the sigmoid.
        gate: Activation,
        /// For `g`; usually tanh.
        candidate: Activation,
        /// For the cell state; usually tanh.
        output: Activation,
        /// Takes `f = 1 - i`, which leaves the forget block unused (ONNX's `input_forget`).
        coupled: bool,
    },
}

/// Where a GRU applies its reset gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GruReset {
    /// `n = candidate(a + Wh·(r·h) + bh)`: ONNX's default, and Keras' `reset_after=False`.
    Before,
    /// `n = candidate(a + r·u)`: PyTorch, cuDNN, and Keras' `reset_after=True`.
    After,
}

impl Rule {
    /// The Elman rule with tanh.
    pub const ELMAN: Self = Self::Elman { activation: Activation::Tanh };
    /// PyTorch's GRU.
    pub const GRU: Self = Self::Gru {
        gate: Activation::Sigmoid,
        candidate: Activation::Tanh,
        reset: GruReset::After,
    };
    /// The usual LSTM.
    pub const LSTM: Self = Self::Lstm {
        gate: Activation::Sigmoid,
        candidate: Activation::Tanh,
        output: Activation::Tanh,
        coupled: false,
    };

    /// The number of row blocks in the weights: 1, 3 or 4.
    pub fn gates(self) -> usize {
        match self {
            Self::Elman { .. } => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// `rnn`, `gru` or `lstm`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Elman { .. } => "rnn",
            Self::Gru { .. } => "gru",
            Self::Lstm { .. } => "lstm",
        }
    }

    /// The activations in ONNX's order: gate, candidate, output, as far as the rule has them.
    pub(crate) fn activations(self) -> Vec<Activation> {
        match self {
            Self::Elman { activation } => vec![activation],
            Self::Gru { gate, candidate, .. } => vec![gate, candidate],
            Self::Lstm { gate, candidate, output, .. } => vec![gate, candidate, output],
        }
    }

    /// Whether two rules differ in their activations at most.
    pub(crate) fn has_form_of(self, other: Self) -> bool {
        match (self, other) {
            (Self::Elman { .. }, Self::Elman { .. }) => true,
            (Self::Gru { reset: ours, .. }, Self::Gru { reset: theirs, .. }) => ours == theirs,
            (Self::Lstm { coupled: ours, .. }, Self::Lstm { coupled: theirs, .. }) => {
                ours == theirs
            }
            _ => false,
        }
    }
}
