//! The trainable arrays of a model, in one canonical order.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array, ArrayViewD, Dimension};

use super::{Layer, Model};
use crate::{Error, Result};

/// What a trainable array is to its layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// An embedding's table or a dense layer's weights.
    Weights,
    /// A dense layer's bias.
    Bias,
    /// [`Cell::input_weights`](super::Cell::input_weights).
    InputWeights,
    /// [`Cell::recurrent_weights`](super::Cell::recurrent_weights).
    RecurrentWeights,
    /// [`Cell::input_bias`](super::Cell::input_bias).
    InputBias,
    /// [`Cell::recurrent_bias`](super::Cell::recurrent_bias).
    RecurrentBias,
    /// [`Cell::projection`](super::Cell::projection).
    Projection,
    /// [`Cell::peepholes`](super::Cell::peepholes).
    Peepholes,
}

/// One trainable array, and its place in the flat list of all parameters.
///
/// The flat list holds each array in row-major order, layer by layer, cell by cell, and within a
/// cell in the order of [`Role`]. That is the order of PyTorch's `parameters()`. Gradients and
/// optimiser state use it too.
#[derive(Clone, Debug)]
pub struct Parameter<'a> {
    /// The index of its layer.
    pub layer: usize,
    /// The index of its cell in a recurrent layer; otherwise 0.
    pub cell: usize,
    /// What it is to that layer.
    pub role: Role,
    /// Its values.
    pub values: ArrayViewD<'a, f32>,
    /// Where it lies in the flat list.
    pub range: Range<usize>,
}

/// Calls `$visit!(cell, role, array)` for each trainable array, in canonical order. It is a macro
/// so that shared and mutable walks have the order from one place.
macro_rules! each_array {
    ($layer:expr, $visit:ident $(, $mutable:tt)?) => {
        match $layer {
            Layer::Embedding(layer) => $visit!(0, Role::Weights, & $($mutable)? layer.table),
            Layer::Dense(layer) => {
                $visit!(0, Role::Weights, & $($mutable)? layer.weights);
                if let Some(array) = & $($mutable)? layer.bias {
                    $visit!(0, Role::Bias, array);
                }
            }
            Layer::Recurrent(layer) => {
                for (_index, cell) in (0usize..).zip(& $($mutable)? layer.cells) {
                    $visit!(_index, Role::InputWeights, & $($mutable)? cell.input_weights);
                    $visit!(_index, Role::RecurrentWeights, & $($mutable)? cell.recurrent_weights);
                    if let Some(array) = & $($mutable)? cell.input_bias {
                        $visit!(_index, Role::InputBias, array);
                    }
                    if let Some(array) = & $($mutable)? cell.recurrent_bias {
                        $visit!(_index, Role::RecurrentBias, array);
                    }
                    if let Some(array) = & $($mutable)? cell.projection {
                        $visit!(_index, Role::Projection, array);
                    }
                    if let Some(array) = & $($mutable)? cell.peepholes {
                        $visit!(_index, Role::Peepholes, array);
                    }
                }
            }
            Layer::Activation(_) | Layer::Select(_) => {}
        }
    };
}

impl Model {
    /// The trainable arrays, in canonical order.
    pub fn parameters(&self) -> Vec<Parameter<'_>> {
        let mut parameters: Vec<Parameter> = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            macro_rules! push {
                ($cell:expr, $role:expr, $array:expr) => {{
                    let values = $array.view().into_dyn();
                    let start = parameters.last().map_or(0, |last| last.range.end);
                    let range = start..start + values.len();
                    parameters.push(Parameter {
                        layer: index,
                        cell: $cell,
                        role: $role,
                        values,
                        range,
                    });
                }};
            }
            each_array!(layer, push);
        }
        parameters
    }

    /// The number of trainable values. It does not depend on the sequence length.
    pub fn parameter_count(&self) -> usize {
        self.parameters().last().map_or(0, |last| last.range.end)
    }

    /// All trainable values as one flat list; see [`Parameter`].
    pub fn flat_parameters(&self) -> Vec<f32> {
        let mut flat = Vec::with_capacity(self.parameter_count());
        self.parameters().iter().for_each(|parameter| flat.extend(&parameter.values));
        flat
    }

    /// Replaces all trainable values with those of a flat list. Clones keep their own.
    pub fn set_flat_parameters(&mut self, flat: &[f32]) -> Result<()> {
        Error::check_shape("parameters", &[self.parameter_count()], &[flat.len()])?;
        let mut rest = flat;
        macro_rules! fill {
            ($cell:expr, $role:expr, $array:expr) => {{
                let (values, after) = rest.split_at($array.len());
                $array.iter_mut().zip(values).for_each(|(target, value)| *target = *value);
                rest = after;
            }};
        }
        for layer in Arc::make_mut(&mut self.layers) {
            each_array!(layer, fill, mut);
        }
        Ok(())
    }
}

impl Layer {
    /// Lets backends read every array as one slice.
    pub(super) fn make_row_major(&mut self) {
        macro_rules! convert {
            ($cell:expr, $role:expr, $array:expr) => {
                make_row_major($array)
            };
        }
        each_array!(&mut *self, convert, mut);
        if let Self::Recurrent(layer) = self {
            for cell in &mut layer.cells {
                cell.first_hidden.iter_mut().chain(&mut cell.first_cell).for_each(make_row_major);
            }
        }
    }
}

fn make_row_major<D: Dimension>(array: &mut Array<f32, D>) {
    if !array.is_standard_layout() {
        *array = array.as_standard_layout().into_owned();
    }
}
