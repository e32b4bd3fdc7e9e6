//! The layers that a model is a graph of.

use ndarray::{Array1, Array2, Array3};
use serde::{Deserialize, Serialize};

use super::{Activation, Cell, Operation, Recurrent, Selector, Window};

/// One node of a [`Model`](super::Model). It reads one value, unless it says otherwise, and gives
/// one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Layer {
    /// Looks each token of an input up in a table.
    Embedding(Embedding),
    /// `y = activation(W·x + b)` at each step.
    Dense(Dense),
    /// An Elman, GRU or LSTM layer. A second value is its initial `h`, and a third an LSTM's
    /// initial `c`; they have no time axis, and hold the directions side by side.
    Recurrent(Recurrent),
    /// A convolution over time.
    Convolution(Convolution),
    /// LayerNorm or RMSNorm, over the features of each step.
    Norm(Norm),
    /// A fixed scale and shift for each feature.
    Rescale(Rescale),
    /// A leaky ReLU whose slopes are trained.
    Prelu(Prelu),
    /// A vector that is the same for every row. It reads no value.
    Constant(Constant),
    /// A function on its own.
    Activation(Activation),
    /// In a [`Trainer`](crate::train::Trainer)'s steps, zeroes this share of the values and scales
    /// the rest up. Anywhere else it changes nothing.
    Dropout(f32),
    /// Makes one vector of each row's steps, so that the result is `[batch, features]`.
    Select(Selector),
    /// Any other layer without weights.
    Operation(Operation),
}

/// A table with a row for each token.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedding {
    /// `[vocabulary, features]`.
    pub table: Array2<f32>,
}

/// A fully connected layer.
#[derive(Clone, Debug, PartialEq)]
pub struct Dense {
    /// `[outputs, inputs]`, as in PyTorch; Keras' kernel is its transpose.
    pub weights: Array2<f32>,
    /// `[outputs]`.
    pub bias: Option<Array1<f32>>,
    /// Applied to the sums.
    pub activation: Activation,
}

/// PyTorch's `Conv1d`, with the features as its channels.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Convolution {
    /// `[outputs, inputs / groups, window.size]`, as in PyTorch.
    pub weights: Array3<f32>,
    /// `[outputs]`.
    pub bias: Option<Array1<f32>>,
    /// The steps that each output reads. Padding is zero.
    pub window: Window,
    /// Each group of outputs reads only its own share of the inputs.
    pub groups: usize,
    /// Applied to the sums.
    pub activation: Activation,
}

/// What a [`Norm`] divides by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NormKind {
    /// `(x - mean) / √(variance + epsilon)`
    Layer,
    /// `x / √(mean of x² + epsilon)`
    Rms,
}

/// Normalises each vector, and then applies a trained scale and shift.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Norm {
    /// LayerNorm or RMSNorm.
    pub kind: NormKind,
    /// Above zero.
    pub epsilon: f32,
    /// `[features]`; PyTorch's `weight`.
    pub scale: Option<Array1<f32>>,
    /// `[features]`; PyTorch's `bias`.
    pub shift: Option<Array1<f32>>,
}

/// `y = scale·x + shift`. It is not trained.
#[derive(Clone, Debug, PartialEq)]
pub struct Rescale {
    /// `[features]`.
    pub scale: Array1<f32>,
    /// `[features]`.
    pub shift: Array1<f32>,
}

/// `x` above zero, otherwise `slope·x`.
#[derive(Clone, Debug, PartialEq)]
pub struct Prelu {
    /// `[features]`, or `[1]` for one that all features share.
    pub slopes: Array1<f32>,
}

/// A value with no time axis, such as a learned initial state or query.
#[derive(Clone, Debug, PartialEq)]
pub struct Constant {
    /// `[features]`.
    pub values: Array1<f32>,
    /// Whether it is one of the model's parameters.
    pub trainable: bool,
}

impl Convolution {
    /// One with a single group, no bias and no activation.
    pub fn new(weights: Array3<f32>, window: Window) -> Self {
        Self { weights, bias: None, window, groups: 1, activation: Activation::Linear }
    }
}

impl Norm {
    /// One with no scale or shift, and an epsilon of 1e-5.
    pub fn new(kind: NormKind) -> Self {
        Self { kind, epsilon: 1e-5, scale: None, shift: None }
    }
}

impl Rescale {
    /// What a BatchNorm does outside training, from PyTorch's `weight`, `bias`, `running_mean` and
    /// `running_var`.
    pub fn from_batch_norm(
        [weight, bias, mean, variance]: [Array1<f32>; 4],
        epsilon: f32,
    ) -> crate::Result<Self> {
        for (what, array) in [("bias", &bias), ("mean", &mean), ("variance", &variance)] {
            let what = format_args!("the {what} of a BatchNorm");
            crate::Error::check_shape(what, weight.shape(), array.shape())?;
        }
        let scale = weight / (variance + epsilon).sqrt();
        Ok(Self { shift: bias - mean * &scale, scale })
    }
}

impl Layer {
    /// The layer, if it is recurrent.
    pub fn as_recurrent(&self) -> Option<&Recurrent> {
        match self {
            Self::Recurrent(layer) => Some(layer),
            _ => None,
        }
    }

    /// A word for the layer's kind, such as `dense` or `lstm`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Embedding(_) => "embedding",
            Self::Dense(_) => "dense",
            Self::Recurrent(layer) => layer.cells[0].rule.name(),
            Self::Convolution(_) => "conv",
            Self::Norm(Norm { kind: NormKind::Layer, .. }) => "layer_norm",
            Self::Norm(_) => "rms_norm",
            Self::Rescale(_) => "rescale",
            Self::Prelu(_) => "prelu",
            Self::Constant(_) => "constant",
            Self::Activation(_) => "activation",
            Self::Dropout(_) => "dropout",
            Self::Select(selector) => selector.name(),
            Self::Operation(operation) => operation.name(),
        }
    }

    /// The steps that it reads for each of its own, if it is a convolution or pools.
    pub(crate) fn window(&self) -> Option<Window> {
        match self {
            Self::Convolution(layer) => Some(layer.window),
            Self::Operation(Operation::Pool(_, window)) => Some(*window),
            _ => None,
        }
    }
}

macro_rules! into_layer {
    ($($variant:ident($kind:ty)),*) => {$(
        impl From<$kind> for Layer {
            fn from(layer: $kind) -> Self {
                Self::$variant(layer)
            }
        }
    )*};
}

into_layer!(
    Embedding(Embedding),
    Dense(Dense),
    Recurrent(Recurrent),
    Convolution(Convolution),
    Norm(Norm),
    Rescale(Rescale),
    Prelu(Prelu),
    Constant(Constant),
    Activation(Activation),
    Select(Selector),
    Operation(Operation)
);

impl From<Cell> for Layer {
    fn from(cell: Cell) -> Self {
        Recurrent::forward(cell).into()
    }
}
