//! Activations, by name or as layers.

use serde_json::Value;

use super::config::{axis, class, number};
use super::known::unsupported;
use super::plan::{Dialect, Planned};
use crate::Activation;
use crate::formats::shown;

const RELU6: Activation = Activation::Clip { min: 0.0, max: 6.0 };

/// The settings of a `ReLU` layer.
#[derive(Clone, Copy)]
pub(super) struct Relu {
    pub max: Option<f32>,
    pub slope: f32,
    pub threshold: f32,
}

impl Relu {
    pub fn of(config: &Value) -> Self {
        Self {
            max: number(&config["max_value"]).filter(|&max| max != f32::INFINITY),
            slope: number(&config["negative_slope"]).unwrap_or(0.0),
            threshold: number(&config["threshold"]).unwrap_or(0.0),
        }
    }

    /// The one activation that does the same, if there is one.
    pub fn single(self) -> Option<Activation> {
        match (self.max, self.slope, self.threshold) {
            (None, 0.0, 0.0) => Some(Activation::Relu),
            (None, alpha, 0.0) => Some(Activation::LeakyRelu { alpha }),
            (None, 0.0, alpha) => Some(Activation::ThresholdedRelu { alpha }),
            (Some(max), 0.0, 0.0) => Some(Activation::Clip { min: 0.0, max }),
            _ => None,
        }
    }
}

impl Dialect {
    /// A name, a serialised function, or a layer.
    pub fn activation(self, activation: &Value) -> Planned<Activation> {
        let name = match activation {
            Value::Null => "linear",
            Value::String(name) => name,
            function if function["config"].is_string() => {
                return self.activation(&function["config"]);
            }
            layer => return self.activation_layer(layer),
        };
        match (name, self.0) {
            ("hard_sigmoid", Some((..3, _))) => Ok(Activation::HARD_SIGMOID_KERAS2),
            ("hard_sigmoid", Some(_)) => Ok(Activation::HARD_SIGMOID),
            ("hard_sigmoid", None) => {
                Err("hard_sigmoid depends on the Keras version, which the file lacks".into())
            }
            ("leaky_relu", _) => Ok(Activation::LeakyRelu { alpha: 0.2 }),
            ("softmax_v2", _) => Ok(Activation::Softmax),
            ("exponential", _) => Ok(Activation::Exp),
            ("relu6", _) => Ok(RELU6),
            _ => {
                name.parse().map_err(|_| format!("the activation {} is not supported", shown(name)))
            }
        }
    }

    pub fn activation_layer(self, layer: &Value) -> Planned<Activation> {
        let (class, config) = (class(layer), &layer["config"]);
        let slope = number(&config["negative_slope"]).or(number(&config["alpha"]));
        let needed = |value: Option<f32>| value.ok_or("its parameter is not a number");
        Ok(match &*class {
            "Activation" => self.activation(&config["activation"])?,
            "Softmax" if config["axis"].is_null() || axis(config) == Ok(-1) => Activation::Softmax,
            "Softmax" => return Err("a softmax within a layer must have axis=-1".into()),
            "LeakyReLU" => Activation::LeakyRelu { alpha: needed(slope)? },
            "ELU" => Activation::Elu { alpha: needed(slope)? },
            "ThresholdedReLU" => {
                Activation::ThresholdedRelu { alpha: needed(number(&config["theta"]))? }
            }
            "ReLU" => Relu::of(config).single().ok_or(
                "a ReLU within a layer may set only one of max_value, negative_slope and threshold",
            )?,
            "ops.Tanh" => Activation::Tanh,
            "ops.Sigmoid" => Activation::Sigmoid,
            "ops.Relu" => Activation::Relu,
            "ops.Softplus" => Activation::Softplus,
            "ops.Silu" => Activation::Silu,
            "ops.Exp" => Activation::Exp,
            "ops.Log" => Activation::Log,
            "ops.Sqrt" => Activation::Sqrt,
            "ops.Square" => Activation::Square,
            "ops.Abs" | "ops.Absolute" => Activation::Abs,
            "ops.Negative" => Activation::Affine { alpha: -1.0, beta: 0.0 },
            _ => return Err(unsupported(&class)),
        })
    }
}
