//! Convolutions within each step, as when a graph takes a sequence of frames of samples.

use std::collections::HashMap;

use ndarray::{Array1, Array2, Array3, ArrayView2, s};

use super::Tracer;
use super::tensor::{Column, OnnxTensor};
use crate::formats::onnx::graph::OnnxNode;
use crate::{Activation, Convolution, Dense, Result, Window};

/// Each becomes a dense layer with a copy of the weights.
const MOST_WINDOWS: usize = 64;

impl Tracer<'_> {
    /// `x` is `[steps, channels, positions]`.
    pub fn convolve_frames(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        layer: &Convolution,
    ) -> Result<OnnxTensor> {
        let (outputs, channels, _) = layer.weights.dim();
        let count = layer.window.length().of(x.extent(2));
        if layer.groups > 1 || channels != x.extent(1) || !(1..=MOST_WINDOWS).contains(&count) {
            return Err(node.refuse("slides within each step, and not along time"));
        }
        let mut columns = Array3::from_elem((1, outputs, count), Column::Number(0.0));
        for index in 0..count {
            self.constants.charge::<f32>(layer.weights.shape())?;
            let (inputs, dense) = window_as_dense(x.columns.slice(s![0, .., ..]), layer, index);
            let y = self.dense(node, &inputs, dense)?;
            columns.slice_mut(s![0, .., index]).assign(&Array1::from(self.columns(y)));
        }
        Ok(OnnxTensor { columns: columns.into_dyn().into(), is_integer: false, ..x })
    }
}

/// The distinct columns that one window reads, and its weights for them.
fn window_as_dense(
    frame: ArrayView2<Column>,
    layer: &Convolution,
    index: usize,
) -> (Vec<Column>, Dense) {
    let Window { stride, dilation, padding: [before, _], .. } = layer.window;
    let (outputs, channels, taps) = layer.weights.dim();
    let mut bias = layer.bias.clone().unwrap_or_else(|| Array1::zeros(outputs));
    let mut weights = Array2::zeros((outputs, channels * taps));
    let (mut inputs, mut places) = (Vec::new(), HashMap::new());
    for (tap, channel) in ndarray::indices((taps, channels)) {
        let position = (index * stride + tap * dilation).checked_sub(before);
        let own = layer.weights.slice(s![.., channel, tap]);
        match position.and_then(|position| frame.get([channel, position])) {
            Some(&column @ Column::Of(value, feature)) => {
                let place = *places.entry((value, feature)).or_insert_with(|| {
                    inputs.push(column);
                    inputs.len() - 1
                });
                weights.column_mut(place).scaled_add(1.0, &own);
            }
            Some(&Column::Number(number)) => bias.scaled_add(number, &own),
            None => {}
        }
    }
    let weights = weights.slice(s![.., ..inputs.len()]).to_owned();
    (inputs, Dense { weights, bias: Some(bias), activation: Activation::Linear })
}
