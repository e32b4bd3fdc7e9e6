//! NumPy's arrays as ndarray's, and back, with no copy.

use numpy::prelude::*;
use numpy::{Element, PyArray, PyReadonlyArray, PyReadwriteArray, PyUntypedArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use wgpu_rnn::ndarray::{ArrayD, Dimension, IxDyn};
use wgpu_rnn::{Model, NamedArrays, State};

use crate::error::{Result, invalid};

pub type Object<'py> = Bound<'py, PyAny>;

/// The most axes that the `numpy` crate can view.
const AXES: usize = 32;

pub fn read<'py, T: Element, D: Dimension>(
    name: &str,
    object: &Object<'py>,
) -> Result<PyReadonlyArray<'py, T, D>> {
    let borrowed = typed(name, object)?.try_readonly();
    borrowed.or_else(|_| invalid(format!("`{name}` is being written by another call")))
}

pub fn write<'py>(name: &str, object: &Object<'py>) -> Result<PyReadwriteArray<'py, f32, IxDyn>> {
    let array = typed::<f32, IxDyn>(name, object)?;
    let repeats = |(&size, &stride)| size > 1 && stride == 0;
    if !array.is_empty() && array.shape().iter().zip(array.strides()).any(repeats) {
        return invalid(format!("`{name}` is a broadcast view"));
    }
    let borrowed = array.try_readwrite();
    borrowed.or_else(|_| invalid(format!("`{name}` is read-only, or overlaps an array in use")))
}

pub fn has_type<T: Element>(object: &Object) -> bool {
    object.cast::<PyArray<T, IxDyn>>().is_ok()
}

/// The error for an object that is not an array of the `expected` types.
pub fn wrong_type<T>(name: &str, expected: &str, object: &Object) -> Result<T> {
    let found = match object.cast::<PyUntypedArray>() {
        Ok(array) => array.dtype().to_string(),
        Err(_) => object.get_type().name()?.to_string(),
    };
    let message = format!("`{name}` must be a NumPy array of {expected}, not {found}");
    Err(PyTypeError::new_err(message).into())
}

fn typed<'a, 'py, T: Element, D: Dimension>(
    name: &str,
    object: &'a Object<'py>,
) -> Result<&'a Bound<'py, PyArray<T, D>>> {
    match object.cast::<PyArray<T, D>>() {
        Ok(array) if array.ndim() > AXES => invalid(format!("`{name}` has over {AXES} axes")),
        Ok(array) if !array.is_aligned() => invalid(format!("`{name}` is not aligned; copy it")),
        Ok(array) => Ok(array),
        Err(_) => match (object.cast::<PyArray<T, IxDyn>>(), D::NDIM) {
            (Ok(array), Some(axes)) => {
                invalid(format!("`{name}` must have {axes} axes; its shape is {:?}", array.shape()))
            }
            _ => wrong_type(name, &T::get_dtype(object.py()).to_string(), object),
        },
    }
}

pub fn dictionary<'py>(
    py: Python<'py>,
    arrays: impl IntoIterator<Item = (String, ArrayD<f32>)>,
) -> Result<Object<'py>> {
    let dictionary = PyDict::new(py);
    for (name, array) in arrays {
        dictionary.set_item(name, array.into_pyarray(py))?;
    }
    Ok(dictionary.into_any())
}

/// A model's only output, or else all of them by name.
pub fn outputs(py: Python<'_>, NamedArrays(mut arrays): NamedArrays) -> Result<Object<'_>> {
    match arrays.len() {
        1 => Ok(arrays.remove(0).1.into_pyarray(py).into_any()),
        _ => dictionary(py, arrays),
    }
}

/// In Python a state is the list of [`State::arrays`].
pub fn state_list<'py>(py: Python<'py>, mut state: State) -> Vec<Object<'py>> {
    state.arrays_mut().map(|array| std::mem::take(array).into_pyarray(py).into_any()).collect()
}

/// The call that takes the state checks its shapes.
pub fn read_state(model: &Model, list: &Object) -> Result<State> {
    let (mut state, arrays) = (State::zeros(model, 0)?, list.extract::<Vec<Object>>()?);
    let (expected, found) = (state.arrays().count(), arrays.len());
    if expected != found {
        return invalid(format!("the model's state has {expected} arrays, and got {found}"));
    }
    for (target, array) in state.arrays_mut().zip(&arrays) {
        *target = read("state", array)?.to_owned_array();
    }
    Ok(state)
}
