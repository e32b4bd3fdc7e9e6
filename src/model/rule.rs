//! The pointwise rules that tell one kind of cell from another.

use serde::{Deserialize, Serialize};

use super::Activation;

/// What a [`Cell`](super::Cell) does with its sums.
///
/// Below, `a` is one gate's block of `Wx·x + bx`, and `u` the same block of `Wh·h + bh`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
#[non_exhaustive]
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
    /// The LSTM of Ba, Kiros and Hinton (2016): the gates are `LN(a) + LN(u)`, each norm over all
    /// four blocks, and `h' = o·tanh(LN(c'))`. Its [vectors](super::Equations::vectors) are the
    /// norms' scales and shifts.
    LayerNormLstm {
        /// Added to each variance.
        epsilon: f32,
    },
    /// Their GRU, with blocks `r`, `z`, `n`: the two gates are `LN(a) + LN(u)` over both blocks,
    /// `n = tanh(LN(a) + r·LN(u))` and `h' = (1 - z)·h + z·n`.
    LayerNormGru {
        /// Added to each variance.
        epsilon: f32,
    },
    /// The sLSTM of Beck and others (2024), with blocks `i`, `f`, `z`, `o`, an exponential input
    /// gate and a sigmoid forget gate. Beside `h` its states are `c`, the normaliser `n` and the
    /// stabiliser `m`.
    #[serde(rename = "slstm")]
    SLstm,
    /// The minGRU of Feng and others (2024), with blocks `z`, `n` and no recurrent weights:
    /// `h' = (1 - z)·h + z·n`, where only `z` has a sigmoid.
    MinGru,
    /// The IndRNN of Li and others (2018): `h' = activation(a + u·h)`, where `u` is a vector.
    IndRnn {
        /// Usually ReLU.
        activation: Activation,
    },
    /// A cell that has [`Equations`](super::Equations) of its own.
    #[non_exhaustive]
    Custom {
        /// Its products with the input.
        gates: usize,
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

    /// The LayerNorm LSTM with an epsilon of 1e-5.
    pub const LAYER_NORM_LSTM: Self = Self::LayerNormLstm { epsilon: 1e-5 };
    /// The LayerNorm GRU with an epsilon of 1e-5.
    pub const LAYER_NORM_GRU: Self = Self::LayerNormGru { epsilon: 1e-5 };
    /// The IndRNN with ReLU.
    pub const IND_RNN: Self = Self::IndRnn { activation: Activation::Relu };

    /// Each kind with its usual settings.
    pub(crate) const USUAL: [Self; 8] = [
        Self::ELMAN,
        Self::GRU,
        Self::LSTM,
        Self::LAYER_NORM_LSTM,
        Self::LAYER_NORM_GRU,
        Self::SLstm,
        Self::MinGru,
        Self::IND_RNN,
    ];

    /// The number of row blocks in the input weights.
    pub fn gates(self) -> usize {
        match self {
            Self::Elman { .. } | Self::IndRnn { .. } => 1,
            Self::MinGru => 2,
            Self::Gru { .. } | Self::LayerNormGru { .. } => 3,
            Self::Lstm { .. } | Self::LayerNormLstm { .. } | Self::SLstm => 4,
            Self::Custom { gates } => gates.max(1),
        }
    }

    /// `rnn`, `gru`, `lstm`, `lnlstm`, `lngru`, `slstm`, `mingru`, `indrnn` or `cell`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Elman { .. } => "rnn",
            Self::Gru { .. } => "gru",
            Self::Lstm { .. } => "lstm",
            Self::LayerNormLstm { .. } => "lnlstm",
            Self::LayerNormGru { .. } => "lngru",
            Self::SLstm => "slstm",
            Self::MinGru => "mingru",
            Self::IndRnn { .. } => "indrnn",
            Self::Custom { .. } => "cell",
        }
    }

    /// The activations in ONNX's order: gate, candidate, output, as far as the rule lets them be
    /// chosen.
    pub(crate) fn activations(self) -> Vec<Activation> {
        match self {
            Self::Elman { activation } | Self::IndRnn { activation } => vec![activation],
            Self::Gru { gate, candidate, .. } => vec![gate, candidate],
            Self::Lstm { gate, candidate, output, .. } => vec![gate, candidate, output],
            _ => Vec::new(),
        }
    }

    /// Whether two rules differ in their activations at most.
    pub(crate) fn has_form_of(self, other: Self) -> bool {
        match (self, other) {
            (Self::Elman { .. }, Self::Elman { .. })
            | (Self::IndRnn { .. }, Self::IndRnn { .. }) => true,
            (Self::Gru { reset: ours, .. }, Self::Gru { reset: theirs, .. }) => ours == theirs,
            (Self::Lstm { coupled: ours, .. }, Self::Lstm { coupled: theirs, .. }) => {
                ours == theirs
            }
            _ => self == other,
        }
    }
}
