//! The trainable arrays of a model, in one canonical order.

use std::ops::Range;

use ndarray::{Array, ArrayViewD, Dimension};
use serde::{Deserialize, Serialize};

use super::stripped::{refill, strip};
use super::{
    Cell, Convolution, Dense, Embedding, Layer, MatrixFormat, Model, Precision, Recurrent, limits,
};
use crate::{Error, Result};

/// What a trainable array is to its layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A table, a layer's weights, a norm's scale, a PReLU's slopes, or a constant.
    Weights,
    /// A layer's bias, or a norm's shift.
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
    /// [`Cell::vectors`](super::Cell::vectors).
    Vectors,
}

/// One trainable array, and its place in the flat list of all parameters.
///
/// The flat list holds each array in row-major order, layer by layer, cell by cell, and within a
/// cell in the order of [`Role`]. That is the order of PyTorch's `parameters()`, except that tied
/// arrays each have a place. Gradients use it too.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parameter<'a> {
    /// Its layer's name and its role, as in `lstm_0.input_weights`; a second direction adds
    /// `_reverse`.
    pub name: String,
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
    /// What multiplies its learning rate; zero if it is [frozen](Model::frozen).
    pub rate_factor: f32,
    /// The index of an earlier parameter that it is [tied](Model::tied) to.
    pub tied_to: Option<usize>,
}

/// A [`Parameter`] without its values.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ParameterPlace {
    pub layer: usize,
    pub cell: usize,
    pub role: Role,
    pub range: Range<usize>,
    pub rate_factor: f32,
    /// The index of the first array of its tie, which may be its own.
    pub tie: Option<usize>,
    /// How an int8 model stores it, if it is a matrix.
    narrowest: Option<MatrixFormat>,
}

/// Calls `$visit!(cell, role, array)` for each trainable array, in canonical order. It is a macro
/// so that shared and mutable walks have the order from one place.
macro_rules! each_array {
    ($layer:expr, $visit:ident $(, $mutable:tt)?) => {{
        macro_rules! optional {
            ($cell:expr, $role:expr, $array:expr) => {
                if let Some(array) = & $($mutable)? $array {
                    $visit!($cell, $role, array);
                }
            };
        }
        match $layer {
            Layer::Embedding(layer) => $visit!(0, Role::Weights, & $($mutable)? layer.table),
            Layer::Dense(layer) => {
                $visit!(0, Role::Weights, & $($mutable)? layer.weights);
                optional!(0, Role::Bias, layer.bias);
            }
            Layer::Recurrent(layer) => {
                for (_index, cell) in (0usize..).zip(& $($mutable)? layer.cells) {
                    $visit!(_index, Role::InputWeights, & $($mutable)? cell.input_weights);
                    if cell.recurrent_weights.nrows() > 0 {
                        $visit!(_index, Role::RecurrentWeights, & $($mutable)? cell.recurrent_weights);
                    }
                    optional!(_index, Role::InputBias, cell.input_bias);
                    optional!(_index, Role::RecurrentBias, cell.recurrent_bias);
                    optional!(_index, Role::Projection, cell.projection);
                    optional!(_index, Role::Peepholes, cell.peepholes);
                    optional!(_index, Role::Vectors, cell.vectors);
                }
            }
            Layer::Convolution(layer) => {
                $visit!(0, Role::Weights, & $($mutable)? layer.weights);
                optional!(0, Role::Bias, layer.bias);
            }
            Layer::Norm(layer) => {
                optional!(0, Role::Weights, layer.scale);
                optional!(0, Role::Bias, layer.shift);
            }
            Layer::Prelu(layer) => $visit!(0, Role::Weights, & $($mutable)? layer.slopes),
            Layer::Constant(layer) if layer.trainable => {
                $visit!(0, Role::Weights, & $($mutable)? layer.values)
            }
            _ => {}
        }
    }};
}

impl Role {
    pub(crate) const OF_CELL: [Self; 7] = [
        Self::InputWeights,
        Self::RecurrentWeights,
        Self::InputBias,
        Self::RecurrentBias,
        Self::Projection,
        Self::Peepholes,
        Self::Vectors,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Weights => "weights",
            Self::Bias => "bias",
            Self::InputWeights => "input_weights",
            Self::RecurrentWeights => "recurrent_weights",
            Self::InputBias => "input_bias",
            Self::RecurrentBias => "recurrent_bias",
            Self::Projection => "projection",
            Self::Peepholes => "peepholes",
            Self::Vectors => "vectors",
        }
    }
}

impl ParameterPlace {
    pub fn all<'a>(layers: impl Iterator<Item = &'a Layer>) -> Result<Vec<Self>> {
        let (mut places, mut end) = (Vec::new(), 0usize);
        for (index, layer) in layers.enumerate() {
            layer.each_array(|cell, role, values| {
                let start = end;
                end = start.saturating_add(values.len());
                let kind = match (layer, role) {
                    (Layer::Dense(_), Role::Weights) | (_, Role::InputWeights) => {
                        Some((Precision::Int8, true))
                    }
                    (Layer::Embedding(_), _) | (_, Role::RecurrentWeights | Role::Projection) => {
                        Some((Precision::Int8, false))
                    }
                    // A fixed filter bank, such as a Fourier basis, leaks at 8 bits.
                    (Layer::Convolution(_), Role::Weights) => Some((Precision::F16, true)),
                    _ => None,
                };
                let narrowest = kind.map(|(precision, scales_inputs)| {
                    let inputs = values.shape()[1..].iter().product();
                    MatrixFormat { precision, inputs, scales_inputs }
                });
                let (range, rate_factor, tie) = (start..end, 1.0, None);
                places.push(Self { layer: index, cell, role, range, rate_factor, tie, narrowest });
            });
        }
        limits::check("the number of parameters", limits::PARAMETERS, end)?;
        Ok(places)
    }

    /// How a model of this precision stores it, if it is a matrix.
    pub fn format(&self, precision: Precision) -> Option<MatrixFormat> {
        let narrowest = self.narrowest?;
        Some(if precision == Precision::Int8 {
            narrowest
        } else {
            MatrixFormat { precision, ..narrowest }
        })
    }
}

impl Model {
    /// The trainable arrays, in canonical order.
    pub fn parameters(&self) -> Vec<Parameter<'_>> {
        let parameter = |(index, place): (usize, &ParameterPlace)| {
            let ParameterPlace { layer, cell, role, rate_factor, tie, .. } = *place;
            let (name, tied_to) = (self.name_of(place), tie.filter(|&first| first != index));
            let (values, range) = (self.array(place), place.range.clone());
            Parameter { name, layer, cell, role, values, range, rate_factor, tied_to }
        };
        self.structure.parameters.iter().enumerate().map(parameter).collect()
    }

    pub(super) fn name_of(&self, place: &ParameterPlace) -> String {
        let reverse = if place.cell == 1 { "_reverse" } else { "" };
        format!("{}.{}{reverse}", self.names()[place.layer], place.role.name())
    }

    /// The number of trainable values. It does not depend on the sequence length.
    pub fn parameter_count(&self) -> usize {
        self.structure.parameters.last().map_or(0, |last| last.range.end)
    }

    /// All trainable values as one flat list; see [`Parameter`].
    pub fn flat_parameters(&self) -> Vec<f32> {
        Vec::from_iter(self.parameter_slices()).concat()
    }

    /// Replaces all trainable values with those of a flat list. Clones keep their own. Arrays that
    /// are given different values are no longer [tied](Self::tied).
    pub fn set_flat_parameters(&mut self, flat: &[f32]) -> Result<()> {
        Error::check_shape("parameters", &[self.parameter_count()], &[flat.len()])?;
        self.change_parameters(|place, values| {
            values.copy_from_slice(&flat[place.range.clone()]);
            Ok(())
        })?;
        *self = self.clone().labelled(Precision::F32).without_unequal_ties(flat);
        Ok(())
    }

    /// Shows `change` each trainable array. Clones keep their own.
    pub(super) fn change_parameters(
        &mut self,
        mut change: impl FnMut(&ParameterPlace, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let mut places = self.structure.parameters.iter();
        macro_rules! show {
            ($cell:expr, $role:expr, $array:expr) => {
                change(places.next().expect(PLACED), $array.as_slice_mut().expect(ROW_MAJOR))?
            };
        }
        for layer in self.layers.make_mut()? {
            each_array!(layer, show, mut);
        }
        Ok(())
    }

    /// How the array at this offset of the flat list is stored, if it is a matrix.
    pub(crate) fn format_at(&self, offset: usize) -> Option<MatrixFormat> {
        self.place_at(offset).format(self.precision())
    }

    /// The same, if it is stored below f32.
    pub(crate) fn rounding_at(&self, offset: usize) -> Option<MatrixFormat> {
        self.format_at(offset).filter(|format| format.precision != Precision::F32)
    }

    fn place_at(&self, offset: usize) -> &ParameterPlace {
        let places = &self.structure.parameters;
        &places[places.partition_point(|place| place.range.end <= offset)]
    }

    /// The flat list, array by array.
    pub(crate) fn parameter_slices(&self) -> impl Iterator<Item = &[f32]> {
        self.structure.parameters.iter().map(|place| self.flat_from(place.range.start))
    }

    /// The flat list from an offset to the end of the array that it lies in.
    pub(crate) fn flat_from(&self, offset: usize) -> &[f32] {
        let place = self.place_at(offset);
        &self.array(place).to_slice().expect(ROW_MAJOR)[offset - place.range.start..]
    }

    /// Where an array lies in the flat list, if the layer has it.
    pub(crate) fn range(&self, layer: usize, cell: usize, role: Role) -> Option<Range<usize>> {
        let own = self.places_of(layer).find(|place| (place.cell, place.role) == (cell, role));
        own.map(|place| place.range.clone())
    }

    pub(super) fn places_of(&self, layer: usize) -> impl Iterator<Item = &ParameterPlace> {
        let places = &self.structure.parameters;
        let later = places[places.partition_point(|place| place.layer < layer)..].iter();
        later.take_while(move |place| place.layer == layer)
    }

    pub(super) fn array(&self, place: &ParameterPlace) -> ArrayViewD<'_, f32> {
        let mut found = None;
        self.layers[place.layer].each_array(|cell, role, values| {
            if (cell, role) == (place.cell, place.role) {
                found = Some(values);
            }
        });
        found.expect(PLACED)
    }
}

const PLACED: &str = "the places were taken from these layers";
const ROW_MAJOR: &str = "a model's arrays are row-major";

impl Layer {
    pub(super) fn each_array<'a>(
        &'a self,
        mut visit: impl FnMut(usize, Role, ArrayViewD<'a, f32>),
    ) {
        macro_rules! show {
            ($cell:expr, $role:expr, $array:expr) => {
                visit($cell, $role, $array.view().into_dyn())
            };
        }
        each_array!(self, show);
    }

    /// Lets backends read every array as one slice.
    pub(super) fn make_row_major(&mut self) {
        macro_rules! convert {
            ($cell:expr, $role:expr, $array:expr) => {
                make_row_major($array)
            };
        }
        each_array!(&mut *self, convert, mut);
        match self {
            Self::Recurrent(layer) => {
                for cell in &mut layer.cells {
                    let stored = cell.first_hidden.iter_mut().chain(&mut cell.first_cell);
                    stored.for_each(make_row_major);
                }
            }
            Self::Rescale(layer) => {
                [&mut layer.scale, &mut layer.shift].into_iter().for_each(make_row_major);
            }
            Self::Constant(layer) => make_row_major(&mut layer.values),
            _ => {}
        }
    }

    /// Gives a matrix that was stripped its values again.
    pub(super) fn set_matrix(&mut self, place: &ParameterPlace, mut values: Vec<f32>) {
        macro_rules! fill {
            ($cell:expr, $role:expr, $array:expr) => {
                if ($cell, $role) == (place.cell, place.role) {
                    refill($array, std::mem::take(&mut values));
                }
            };
        }
        each_array!(self, fill, mut);
    }

    /// A clone without the matrices that `is_stripped` accepts by their cell and role. A refused
    /// allocation is an error; only matrices can be large.
    pub(super) fn with_matrices(&self, is_stripped: impl Fn(usize, Role) -> bool) -> Result<Self> {
        let cell = |(index, cell): (usize, &Cell)| {
            let copy = |role, array| try_clone(array, is_stripped(index, role));
            Ok(Cell {
                input_weights: copy(Role::InputWeights, &cell.input_weights)?,
                recurrent_weights: copy(Role::RecurrentWeights, &cell.recurrent_weights)?,
                projection: cell
                    .projection
                    .as_ref()
                    .map(|it| copy(Role::Projection, it))
                    .transpose()?,
                input_bias: cell.input_bias.clone(),
                recurrent_bias: cell.recurrent_bias.clone(),
                peepholes: cell.peepholes.clone(),
                vectors: cell.vectors.clone(),
                custom: cell.custom.clone(),
                first_hidden: cell.first_hidden.clone(),
                first_cell: cell.first_cell.clone(),
                ..*cell
            })
        };
        let own = is_stripped(0, Role::Weights);
        Ok(match self {
            Self::Embedding(layer) => Embedding { table: try_clone(&layer.table, own)? }.into(),
            Self::Dense(layer) => {
                let weights = try_clone(&layer.weights, own)?;
                Dense { weights, bias: layer.bias.clone(), ..*layer }.into()
            }
            Self::Convolution(layer) => {
                let weights = try_clone(&layer.weights, own)?;
                Convolution { weights, bias: layer.bias.clone(), ..*layer }.into()
            }
            Self::Recurrent(layer) => {
                let cells = layer.cells.iter().enumerate().map(cell).collect::<Result<_>>()?;
                Recurrent { direction: layer.direction, cells }.into()
            }
            _ => self.clone(),
        })
    }
}

fn try_clone<D: Dimension>(array: &Array<f32, D>, is_stripped: bool) -> Result<Array<f32, D>> {
    if is_stripped {
        return Ok(strip(array));
    }
    let mut copy = limits::zeros("a copy of the weights", array.raw_dim())?;
    copy.assign(array);
    Ok(copy)
}

fn make_row_major<D: Dimension>(array: &mut Array<f32, D>) {
    if !array.is_standard_layout() {
        *array = array.as_standard_layout().into_owned();
    }
}
