//! Activations, as nodes of their own and as attributes of a recurrent node.

use std::f32::consts::{FRAC_2_PI, SQRT_2};

use super::nodes::{Edge, NodeWriter};
use super::proto::{float, integer};
use crate::Activation;

/// The name, alpha and beta under which a recurrent node takes an activation, if it does.
pub(super) fn in_cell(activation: Activation) -> Option<(&'static str, Option<f32>, Option<f32>)> {
    let name = match activation {
        Activation::Linear => return Some(("Affine", Some(1.0), Some(0.0))),
        Activation::Tanh => "Tanh",
        Activation::Relu => "Relu",
        Activation::Sigmoid => "Sigmoid",
        Activation::Affine { .. } => "Affine",
        Activation::LeakyRelu { .. } => "LeakyRelu",
        Activation::ThresholdedRelu { .. } => "ThresholdedRelu",
        Activation::ScaledTanh { .. } => "ScaledTanh",
        Activation::HardSigmoid { .. } => "HardSigmoid",
        Activation::Elu { .. } => "Elu",
        Activation::Softsign => "Softsign",
        Activation::Softplus => "Softplus",
        _ => return None,
    };
    let (_, alpha, beta) = activation.parts();
    Some((name, alpha, beta))
}

impl NodeWriter {
    /// The features are the last axis.
    pub fn activate(&self, activation: Activation, x: Edge) -> Edge {
        let of = |operator, x| self.apply(operator, &[x]);
        let product = |a, b| self.apply("Mul", &[a, b]);
        let times = |x, factor| product(x, self.number(factor));
        let plus = |x, term| self.apply("Add", &[x, self.number(term)]);
        let gelu = |odd| times(product(x, plus(odd, 1.0)), 0.5);
        match activation {
            Activation::Linear => x,
            Activation::Affine { alpha, beta } => plus(times(x, alpha), beta),
            Activation::ScaledTanh { alpha, beta } => times(of("Tanh", times(x, beta)), alpha),
            Activation::Gelu => gelu(of("Erf", self.apply("Div", &[x, self.number(SQRT_2)]))),
            Activation::GeluTanh => {
                let cubic = product(x, plus(times(product(x, x), 0.044715), 1.0));
                gelu(of("Tanh", times(cubic, FRAC_2_PI.sqrt())))
            }
            Activation::Silu => product(x, of("Sigmoid", x)),
            Activation::Mish => product(x, of("Tanh", of("Softplus", x))),
            Activation::Clip { min, max } => {
                self.apply("Clip", &[x, self.number(min), self.number(max)])
            }
            Activation::Square => product(x, x),
            Activation::Selu => of("Selu", x),
            Activation::Exp => of("Exp", x),
            Activation::Log => of("Log", x),
            Activation::Sqrt => of("Sqrt", x),
            Activation::Abs => of("Abs", x),
            Activation::Reciprocal => of("Reciprocal", x),
            Activation::Softmax => self.with("Softmax", &[x], [integer("axis", -1)]),
            Activation::LogSoftmax => self.with("LogSoftmax", &[x], [integer("axis", -1)]),
            Activation::Tanh
            | Activation::Relu
            | Activation::Sigmoid
            | Activation::LeakyRelu { .. }
            | Activation::ThresholdedRelu { .. }
            | Activation::HardSigmoid { .. }
            | Activation::Elu { .. }
            | Activation::Softsign
            | Activation::Softplus => {
                let (operator, alpha, beta) = in_cell(activation).expect("cells take these too");
                let given = [alpha.map(|it| float("alpha", it)), beta.map(|it| float("beta", it))];
                self.with(operator, &[x], Vec::from_iter(given.into_iter().flatten()))
            }
        }
    }
}
