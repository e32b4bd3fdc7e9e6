//! Arrays as large as a model, for which a refused allocation is an error and not an abort.

use ndarray::Array2;

use crate::{Cell, Dense, Embedding, Error, Layer, Model, Recurrent, Result, limits};

pub(super) fn zeros(length: usize) -> Result<Vec<f32>> {
    Ok(limits::zeros("a list of the parameters", length)?.into_raw_vec_and_offset().0)
}

pub(super) fn copy(values: &[f32]) -> Result<Vec<f32>> {
    concat(&[values])
}

/// [`Model::flat_parameters`].
pub(super) fn flat_parameters(model: &Model) -> Result<Vec<f32>> {
    let arrays = model.parameters().into_iter().map(|array| array.values.to_slice());
    concat(&arrays.collect::<Option<Vec<_>>>().expect("a model's arrays are row-major"))
}

fn concat(slices: &[&[f32]]) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    let room = values.try_reserve_exact(slices.iter().map(|slice| slice.len()).sum());
    room.map_err(|error| Error::OutOfMemory(error.to_string()))?;
    slices.iter().for_each(|slice| values.extend_from_slice(slice));
    Ok(values)
}

/// A model that shares no weights with this one, so that changing them allocates nothing. `edit`
/// may change its layers.
pub(super) fn copy_model(model: &Model, edit: impl FnOnce(&mut [Layer])) -> Result<Model> {
    let mut layers = model.layers().iter().map(copy_layer).collect::<Result<Vec<_>>>()?;
    edit(&mut layers);
    let copy = Model::named(model.names().iter().cloned().zip(layers))?;
    let copy = model.padding().into_iter().try_fold(copy, Model::with_padding)?;
    if model.has_reversed_output() { copy.with_reversed_output() } else { Ok(copy) }
}

/// Only the matrices can be large.
fn copy_layer(layer: &Layer) -> Result<Layer> {
    let matrix = |values: &Array2<f32>| -> Result<_> {
        let mut copy = limits::zeros("a copy of the weights", values.dim())?;
        copy.assign(values);
        Ok(copy)
    };
    let cell = |cell: &Cell| {
        Ok(Cell {
            input_weights: matrix(&cell.input_weights)?,
            recurrent_weights: matrix(&cell.recurrent_weights)?,
            projection: cell.projection.as_ref().map(matrix).transpose()?,
            input_bias: cell.input_bias.clone(),
            recurrent_bias: cell.recurrent_bias.clone(),
            peepholes: cell.peepholes.clone(),
            first_hidden: cell.first_hidden.clone(),
            first_cell: cell.first_cell.clone(),
            ..*cell
        })
    };
    Ok(match layer {
        Layer::Embedding(layer) => Embedding { table: matrix(&layer.table)? }.into(),
        Layer::Dense(layer) => {
            Dense { weights: matrix(&layer.weights)?, bias: layer.bias.clone(), ..*layer }.into()
        }
        Layer::Recurrent(layer) => {
            let cells = layer.cells().iter().map(cell).collect::<Result<_>>()?;
            Recurrent::from_cells(layer.direction(), cells)?.into()
        }
        Layer::Activation(_) | Layer::Select(_) => layer.clone(),
    })
}
