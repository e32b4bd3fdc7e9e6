//! Convolutions and pools, which ONNX runs on `[batch, features, time]`.

use std::iter::repeat_n;

use super::nodes::{ABSENT, Edge, NodeWriter};
use super::proto::{Attribute, integer, integers};
use crate::{Convolution, Pooling, Window};

fn attributes(window: Window, more: impl IntoIterator<Item = Attribute>) -> Vec<Attribute> {
    let mut attributes = vec![
        integers("kernel_shape", &[window.size as i64]),
        integers("strides", &[window.stride as i64]),
        integers("pads", &window.padding.map(|steps| steps as i64)),
    ];
    let dilations = integers("dilations", &[window.dilation as i64]);
    attributes.extend((window.dilation > 1).then_some(dilations).into_iter().chain(more));
    attributes
}

impl NodeWriter {
    fn with_time_last(&self, x: Edge, apply: impl FnOnce(Edge) -> Edge) -> Edge {
        self.transpose(apply(self.transpose(x, &[1, 2, 0])), &[2, 0, 1])
    }

    fn conv(&self, inputs: &[Edge], window: Window, groups: usize) -> Edge {
        self.with("Conv", inputs, attributes(window, [integer("group", groups as i64)]))
    }

    pub fn convolution(&self, layer: &Convolution, x: Edge) -> Edge {
        let weights = self.array("weights", &layer.weights);
        let bias = layer.bias.as_ref().map_or(ABSENT, |bias| self.array("bias", bias));
        let y =
            self.with_time_last(x, |x| self.conv(&[x, weights, bias], layer.window, layer.groups));
        self.activate(layer.activation, y)
    }

    pub fn pool(&self, pooling: Pooling, window: Window, width: usize, x: Edge) -> Edge {
        self.with_time_last(x, |x| match (pooling, window.dilation) {
            (Pooling::Max, 1) => self.with("MaxPool", &[x], attributes(window, [])),
            (_, 1) => {
                let counts = integer("count_include_pad", (pooling == Pooling::Mean).into());
                self.with("AveragePool", &[x], attributes(window, [counts]))
            }
            // ONNX Runtime takes no padding as long as the kernel, which a dilated window may have.
            (Pooling::Max, _) => {
                let [before, after] = window.padding.map(|steps| steps as i64);
                let pads = self.list(&[0, 0, before, 0, 0, after]);
                let padded = self.apply("Pad", &[x, pads, self.number(f32::MIN)]);
                self.with("MaxPool", &[padded], attributes(window.padding(0, 0), []))
            }
            _ => self.dilated_mean(pooling, window, width, x),
        })
    }

    /// AveragePool has no dilation before opset 19, so a depthwise convolution sums each window.
    fn dilated_mean(&self, pooling: Pooling, window: Window, width: usize, x: Edge) -> Edge {
        let sum = |x, width| {
            let ones = repeat_n(1.0, width * window.size);
            self.conv(&[x, self.floats("ones", &[width, 1, window.size], ones)], window, width)
        };
        let count = if pooling == Pooling::Mean {
            self.number(window.size as f32)
        } else {
            let shape = self.concat(&[self.list(&[1, 1]), self.size_of_axis(x, 2, 0)], 0);
            let inside = sum(self.apply("Expand", &[self.number(1.0), shape]), 1);
            // A window can miss every step of a short row.
            self.apply("Max", &[inside, self.number(1.0)])
        };
        self.apply("Div", &[sum(x, width), count])
    }
}
