//! The functions that layers apply to their sums.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A function applied to a layer's sums: an activation, or a plain function of one number.
///
/// Each passes NaN on. On every backend, a pointwise one with parameters of ordinary size is within
/// 5e-7 of the true value, times the larger of 1 and that value.
///
/// The text form is the name in snake case, then any parameters, each after an `=`.
///
/// ```
/// use wgpu_rnn::Activation;
///
/// assert_eq!("leaky_relu=0.2".parse::<Activation>()?, Activation::LeakyRelu { alpha: 0.2 });
/// assert_eq!("hard_sigmoid_keras2".parse::<Activation>()?, Activation::HARD_SIGMOID_KERAS2);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum Activation {
    /// `x`
    Linear,
    /// `tanh(x)`
    Tanh,
    /// `max(x, 0)`
    Relu,
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    /// `alpha·x + beta`
    Affine {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    },
    /// `x` above zero, otherwise `alpha·x`
    LeakyRelu {
        /// The slope below zero.
        alpha: f32,
    },
    /// `x` above `alpha`, otherwise zero
    ThresholdedRelu {
        /// The threshold.
        alpha: f32,
    },
    /// `alpha·tanh(beta·x)`
    ScaledTanh {
        /// The scale of the result.
        alpha: f32,
        /// The scale of the argument.
        beta: f32,
    },
    /// `alpha·x + beta`, held between 0 and 1
    HardSigmoid {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    },
    /// `x` above zero, otherwise `alpha·(exp(x) - 1)`
    Elu {
        /// The depth of the negative side.
        alpha: f32,
    },
    /// `x / (1 + |x|)`
    Softsign,
    /// `ln(1 + exp(x))`
    Softplus,
    /// `x·Φ(x)`, where `Φ` is the standard normal distribution function
    Gelu,
    /// The approximate [`Gelu`](Self::Gelu): `x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³)))`
    GeluTanh,
    /// `x·sigmoid(x)`, also called swish
    Silu,
    /// `1.0507·x` above zero, otherwise `1.7581·(exp(x) - 1)`
    Selu,
    /// `x·tanh(softplus(x))`
    Mish,
    /// `x`, held between `min` and `max`. The derivative is 0 at both ends, as in PyTorch 2.16.
    Clip {
        /// The least result.
        min: f32,
        /// The greatest result, no less than `min`.
        max: f32,
    },
    /// `exp(x)`. A GPU gives zero for a subnormal result.
    Exp,
    /// `ln(x)`, which is `-∞` at zero and NaN below
    Log,
    /// `√x`, which is NaN below zero
    Sqrt,
    /// `|x|`, with a derivative of zero at zero
    Abs,
    /// `x²`
    Square,
    /// `1 / x`
    Reciprocal,
    /// `exp(x)` over its sum across the features. Not for use inside a cell.
    Softmax,
    /// The logarithm of [`Softmax`](Self::Softmax). Not for use inside a cell.
    LogSoftmax,
}

impl Activation {
    /// The hard sigmoid of PyTorch and Keras 3: `x/6 + 0.5`.
    pub const HARD_SIGMOID: Self = Self::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 };
    /// The hard sigmoid of Keras 2, and ONNX's default: `0.2·x + 0.5`.
    pub const HARD_SIGMOID_KERAS2: Self = Self::HardSigmoid { alpha: 0.2, beta: 0.5 };

    /// The factors of [`Selu`](Self::Selu) above zero, and below it.
    pub(crate) const SELU_SCALES: [f64; 2] = [1.050_700_987_355_480_5, 1.758_099_340_847_376_8];

    /// Whether each result depends on its own sum alone.
    pub fn is_pointwise(self) -> bool {
        !matches!(self, Self::Softmax | Self::LogSoftmax)
    }

    /// The name, and the parameters that it has.
    pub(crate) fn parts(self) -> (&'static str, Option<f32>, Option<f32>) {
        match self {
            Self::Linear => ("linear", None, None),
            Self::Tanh => ("tanh", None, None),
            Self::Relu => ("relu", None, None),
            Self::Sigmoid => ("sigmoid", None, None),
            Self::Affine { alpha, beta } => ("affine", Some(alpha), Some(beta)),
            Self::LeakyRelu { alpha } => ("leaky_relu", Some(alpha), None),
            Self::ThresholdedRelu { alpha } => ("thresholded_relu", Some(alpha), None),
            Self::ScaledTanh { alpha, beta } => ("scaled_tanh", Some(alpha), Some(beta)),
            Self::HardSigmoid { alpha, beta } => ("hard_sigmoid", Some(alpha), Some(beta)),
            Self::Elu { alpha } => ("elu", Some(alpha), None),
            Self::Softsign => ("softsign", None, None),
            Self::Softplus => ("softplus", None, None),
            Self::Gelu => ("gelu", None, None),
            Self::GeluTanh => ("gelu_tanh", None, None),
            Self::Silu => ("silu", None, None),
            Self::Selu => ("selu", None, None),
            Self::Mish => ("mish", None, None),
            Self::Clip { min, max } => ("clip", Some(min), Some(max)),
            Self::Exp => ("exp", None, None),
            Self::Log => ("log", None, None),
            Self::Sqrt => ("sqrt", None, None),
            Self::Abs => ("abs", None, None),
            Self::Square => ("square", None, None),
            Self::Reciprocal => ("reciprocal", None, None),
            Self::Softmax => ("softmax", None, None),
            Self::LogSoftmax => ("log_softmax", None, None),
        }
    }

    pub(crate) fn validate(self) -> Result<()> {
        let (_, alpha, beta) = self.parts();
        let rule = if !alpha.into_iter().chain(beta).all(f32::is_finite) {
            "finite"
        } else if matches!(self, Self::Clip { min, max } if min > max) {
            "in order, the minimum first"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("the parameters of activation `{self}` must be {rule}")))
    }
}

impl fmt::Display for Activation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, alpha, beta) = self.parts();
        formatter.write_str(name)?;
        match *self {
            Self::HARD_SIGMOID => Ok(()),
            Self::HARD_SIGMOID_KERAS2 => formatter.write_str("_keras2"),
            _ => alpha.into_iter().chain(beta).try_for_each(|value| write!(formatter, "={value}")),
        }
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || {
            Error::Invalid(format!(
                "unknown activation {text:?}; use linear, tanh, relu, sigmoid, hard_sigmoid, \
                 hard_sigmoid_keras2, softsign, softplus, softmax, log_softmax, gelu, gelu_tanh, \
                 silu, selu, mish, exp, log, sqrt, abs, square, reciprocal, elu, elu=A, \
                 leaky_relu=A, thresholded_relu=A, affine=A=B, scaled_tanh=A=B, hard_sigmoid=A=B \
                 or clip=A=B"
            ))
        };
        let mut parts = text.split('=').map(str::trim);
        let name = parts.next().unwrap_or_default().to_ascii_lowercase();
        let parameters: Vec<f32> =
            parts.map(str::parse).collect::<Result<_, _>>().map_err(|_| unknown())?;
        Ok(match (name.as_str(), parameters.as_slice()) {
            ("linear", []) => Self::Linear,
            ("tanh", []) => Self::Tanh,
            ("relu", []) => Self::Relu,
            ("sigmoid", []) => Self::Sigmoid,
            ("affine", &[alpha, beta]) => Self::Affine { alpha, beta },
            ("leaky_relu", &[alpha]) => Self::LeakyRelu { alpha },
            ("thresholded_relu", &[alpha]) => Self::ThresholdedRelu { alpha },
            ("scaled_tanh", &[alpha, beta]) => Self::ScaledTanh { alpha, beta },
            ("hard_sigmoid", []) => Self::HARD_SIGMOID,
            ("hard_sigmoid_keras2", []) => Self::HARD_SIGMOID_KERAS2,
            ("hard_sigmoid", &[alpha, beta]) => Self::HardSigmoid { alpha, beta },
            ("elu", []) => Self::Elu { alpha: 1.0 },
            ("elu", &[alpha]) => Self::Elu { alpha },
            ("softsign", []) => Self::Softsign,
            ("softplus", []) => Self::Softplus,
            ("gelu", []) => Self::Gelu,
            ("gelu_tanh", []) => Self::GeluTanh,
            ("silu" | "swish", []) => Self::Silu,
            ("selu", []) => Self::Selu,
            ("mish", []) => Self::Mish,
            ("clip", &[min, max]) => Self::Clip { min, max },
            ("exp", []) => Self::Exp,
            ("log", []) => Self::Log,
            ("sqrt", []) => Self::Sqrt,
            ("abs", []) => Self::Abs,
            ("square", []) => Self::Square,
            ("reciprocal", []) => Self::Reciprocal,
            ("softmax", []) => Self::Softmax,
            ("log_softmax", []) => Self::LogSoftmax,
            _ => return Err(unknown()),
        })
    }
}

impl From<Activation> for String {
    fn from(activation: Activation) -> Self {
        activation.to_string()
    }
}

impl TryFrom<String> for Activation {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
