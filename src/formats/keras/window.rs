//! Convolutions, and the windows that they share with pooling layers.

use serde_json::Value;

use super::config::integers;
use super::plan::{Planned, misfit};
use super::store::Variable;
use crate::{Activation, Convolution, Window, limits};

#[derive(Clone, Copy)]
pub(super) struct WindowPlan {
    window: Window,
    /// `padding="same"`, which may depend on the length.
    is_same: bool,
}

impl WindowPlan {
    pub fn of(config: &Value, size_key: &str) -> Planned<Self> {
        let get = |key: &str, default: usize| match integers(&config[key]).as_deref() {
            _ if config[key].is_null() => Ok(default),
            Some(&[value]) if (1..=limits::WINDOW as isize).contains(&value) => Ok(value as usize),
            _ => Err(format!("its {key} is not one number from 1 to {}", limits::WINDOW)),
        };
        let size = get(size_key, 1)?;
        let stride = get("strides", if size_key == "pool_size" { size } else { 1 })?;
        let window = Window::new(size).stride(stride).dilation(get("dilation_rate", 1)?);
        match config["padding"].as_str() {
            Some("valid") => Ok(Self { window, is_same: false }),
            Some("same") => Ok(Self { window, is_same: true }),
            Some("causal") => Ok(Self { window: window.causal(), is_same: false }),
            _ => Err("its padding is not valid, same or causal".into()),
        }
    }

    /// The window over this many steps, or over any number.
    pub fn at(self, steps: Option<usize>) -> Planned<Window> {
        if !self.is_same {
            return Ok(self.window);
        }
        let reason = "with this stride, padding=\"same\" depends on the length, which the model's \
                      input leaves open";
        self.window.same_at(steps, false).ok_or(reason.into())
    }
}

/// A `Conv1D`, a `DepthwiseConv1D`, or a `SeparableConv1D`, which is one of each.
pub(super) struct ConvolutionPlan {
    pub window: WindowPlan,
    /// Each `[size, inputs / groups, outputs]`, or if depthwise `[size, inputs, multiplier]`.
    kernels: Vec<Variable>,
    bias: Option<Variable>,
    /// Of the first kernel; `None` if it is depthwise.
    groups: Option<usize>,
    activation: Activation,
}

impl ConvolutionPlan {
    pub fn of(
        class: &str,
        config: &Value,
        mut kernels: Vec<Variable>,
        activation: Activation,
    ) -> Planned<Self> {
        let has_bias = config["use_bias"] != false;
        let count = 1 + usize::from(class == "SeparableConv1D") + usize::from(has_bias);
        if kernels.len() != count {
            return misfit();
        }
        let bias = kernels.pop_if(|_| has_bias);
        let is_kernel = |kernel: &Variable| kernel.shape().len() == 3 && kernel.bytes() > 0;
        if !kernels.iter().all(is_kernel) || bias.iter().any(|bias| bias.shape().len() != 1) {
            return misfit();
        }
        let groups = config["groups"].as_u64().map_or(1, |groups| groups as usize);
        let groups = (class == "Conv1D").then_some(groups);
        let window = WindowPlan::of(config, "kernel_size")?;
        Ok(Self { window, kernels, bias, groups, activation })
    }

    /// The features before and after it.
    pub fn widths(&self) -> (usize, usize) {
        let inputs = self.kernels[0].shape()[1].saturating_mul(self.groups.unwrap_or(1));
        let outputs = self.kernels[self.kernels.len() - 1].shape()[2];
        let is_depthwise = self.groups.is_none() && self.kernels.len() == 1;
        (inputs, if is_depthwise { inputs * outputs } else { outputs })
    }

    /// The layers, each with its name.
    pub fn build(&self, name: &str, window: Window) -> Vec<(String, Convolution)> {
        let layer = |(index, kernel): (usize, &Variable)| {
            let [size, inputs, outputs] = [0, 1, 2].map(|axis| kernel.shape()[axis]);
            let (shape, groups, window) = match (index, self.groups) {
                (0, None) => ((size, 1, inputs * outputs), inputs, window),
                (0, Some(groups)) => ((size, inputs, outputs), groups, window),
                _ => ((size, inputs, outputs), 1, Window::new(1)),
            };
            let weights = kernel.flat().into_shape_with_order(shape).expect("the count is kept");
            let layer = Convolution { groups, ..Convolution::new(weights.reversed_axes(), window) };
            if index + 1 < self.kernels.len() {
                return (format!("{name}/depthwise"), layer);
            }
            let bias = self.bias.as_ref().map(Variable::flat);
            (name.into(), Convolution { bias, activation: self.activation, ..layer })
        };
        self.kernels.iter().enumerate().map(layer).collect()
    }
}
