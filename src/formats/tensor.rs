//! Arrays as files store them, decoded only when a layer needs them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytes::Bytes;
use half::{bf16, f16};
use ndarray::{Array, ArrayView, Axis, Dimension, IxDyn, ShapeBuilder};

use super::shown;
use crate::{Error, Result, limits};

/// How one little-endian value is stored.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum DataType {
    F16,
    Bf16,
    F32,
    F64,
    /// The codes of a matrix, with the f32 scales along each of its axes.
    Int8([Bytes; 2]),
    /// A type that cannot be a weight, by the file's name for it.
    Other(String),
}

/// A strided view of stored values.
#[derive(Clone, Debug)]
pub(super) struct StoredTensor {
    pub element: DataType,
    pub shape: Vec<usize>,
    /// In elements; `None` for row-major order.
    pub strides: Option<Vec<usize>>,
    /// The elements of `storage` before the first one.
    pub offset: usize,
    pub storage: Bytes,
}

/// A view with a stride of zero repeats its storage, so the file's size does not bound its own.
const MOST_REPEATED_VALUES: usize = 1 << 20;

impl StoredTensor {
    pub fn row_major(element: DataType, shape: Vec<usize>, storage: Bytes) -> Self {
        Self { element, shape, strides: None, offset: 0, storage }
    }

    /// Stands in for a tensor whose values are of this kind, and cannot be weights.
    pub fn unreadable(kind: &str) -> Self {
        Self::row_major(DataType::Other(kind.into()), Vec::new(), Bytes::new())
    }

    /// A number that two tensors of one file share if they are the same stored values.
    pub fn identity(&self) -> u64 {
        let place = (self.storage.as_ptr(), self.offset, &self.shape, &self.strides);
        BuildHasherDefault::<DefaultHasher>::new().hash_one(place)
    }

    /// The values as f32, in row-major order. `name` is for errors.
    pub fn read<D: Dimension>(&self, name: &str) -> Result<Array<f32, D>> {
        let values = match &self.element {
            DataType::F16 => self.convert(name, |bytes| f16::from_le_bytes(bytes).to_f32()),
            DataType::Bf16 => self.convert(name, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            DataType::F32 => self.convert(name, f32::from_le_bytes),
            DataType::F64 => self.convert(name, |bytes| f64::from_le_bytes(bytes) as f32),
            DataType::Int8(scales) => {
                let [outputs, inputs] = scales.each_ref().map(|scales| {
                    Array::from_iter(scales.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)))
                });
                let codes = self.convert(name, |[code]| code.cast_signed().into())?;
                Ok(codes * outputs.insert_axis(Axis(1)) * inputs)
            }
            DataType::Other(kind) => Err(Error::Unsupported(not_floats(name, kind))),
        };
        with_rank(values?, name)
    }

    /// The values, each decoded from its `N` bytes.
    pub fn convert<const N: usize>(
        &self,
        name: &str,
        decode: impl Fn([u8; N]) -> f32,
    ) -> Result<Array<f32, IxDyn>> {
        let misfit = || {
            let (name, shape) = (shown(name), shown(&format!("{:?}", self.shape)));
            Error::Format(format!("the file is damaged: tensor `{name}` {shape} is past its data"))
        };
        let stored = self.storage.as_chunks::<N>().0.get(self.offset..).ok_or_else(misfit)?;
        let view = match &self.strides {
            Some(strides) if strides.len() != self.shape.len() => return Err(misfit()),
            Some(strides) if strides.iter().any(|&stride| stride > isize::MAX as usize) => {
                return Err(misfit());
            }
            Some(strides) => {
                ArrayView::from_shape(IxDyn(&self.shape).strides(IxDyn(strides)), stored)
            }
            None => ArrayView::from_shape(IxDyn(&self.shape), stored),
        };
        let view = view.map_err(|_| misfit())?;
        if view.len() > stored.len().max(MOST_REPEATED_VALUES) {
            return Err(misfit());
        }
        let mut values = limits::zeros(&shown(name), view.raw_dim())?;
        values.zip_mut_with(&view, |value, &bytes| *value = decode(bytes));
        Ok(values)
    }
}

pub(super) fn not_floats(name: &str, kind: &str) -> String {
    format!(
        "tensor `{}` holds {} values; save the model with f16, bf16, f32 or f64 weights",
        shown(name),
        shown(kind)
    )
}

/// The same array, if it has the number of axes that its use needs.
pub(super) fn with_rank<S: ndarray::RawData, D: Dimension>(
    values: ndarray::ArrayBase<S, IxDyn>,
    name: &str,
) -> Result<ndarray::ArrayBase<S, D>> {
    let found = values.ndim();
    values.into_dimensionality().map_err(|_| {
        let (name, needed) = (shown(name), D::NDIM.unwrap_or_default());
        Error::Format(format!("tensor `{name}` has {found} axes, where {needed} are needed"))
    })
}
