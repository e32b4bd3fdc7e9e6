//! A tensor's values, from wherever the file keeps them.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use half::{bf16, f16};
use ndarray::{ArcArray, ArrayD, IxDyn};

use super::proto::{self, data_type};
use crate::formats::tensor::{DataType, StoredTensor};
use crate::formats::{bounds, damaged, shown};
use crate::{Error, Result};

pub(super) type LiteralValues<T> = ArcArray<T, IxDyn>;

/// Booleans count as integers.
#[derive(Clone, Debug)]
pub(super) enum Literal {
    Floats(LiteralValues<f32>),
    Integers(LiteralValues<i64>),
}

pub(super) enum Stored {
    Ready(Literal),
    /// In another file, and read only when it is needed.
    External(Box<proto::TensorProto>),
    /// Of a type that no supported operator takes.
    Unreadable(i32),
}

impl Stored {
    pub fn new(tensor: proto::TensorProto) -> Result<Self> {
        Ok(match (tensor.data_location, element_size(tensor.data_type)) {
            (_, None) => Self::Unreadable(tensor.data_type),
            (1, _) => Self::External(tensor.into()),
            _ => Self::Ready(decode(tensor)?),
        })
    }

    /// `None` unless it holds floats. No external data is read.
    pub fn float_shape(&self) -> Option<Vec<usize>> {
        match self {
            Self::Ready(Literal::Floats(values)) => Some(values.shape().to_vec()),
            Self::External(tensor) if data_type::is_float(tensor.data_type.into()) => {
                Some(extent(tensor).ok()?.0)
            }
            _ => None,
        }
    }

    /// The file that holds it, for a model at this path.
    pub fn external_file(&self, model: &Path) -> Option<PathBuf> {
        let Self::External(tensor) = self else { return None };
        Some(model.with_file_name(entry(tensor, "location")?))
    }

    /// `model` is the path of the model's file.
    pub fn read(&self, model: Option<&Path>, budget: &mut bounds::Budget) -> Result<Literal> {
        match self {
            Self::Ready(constant) => Ok(constant.clone()),
            Self::External(tensor) => decode(proto::TensorProto {
                name: tensor.name.clone(),
                dims: tensor.dims.clone(),
                data_type: tensor.data_type,
                raw_data: read_external(tensor, model, budget)?,
                ..Default::default()
            }),
            Self::Unreadable(code) => Err(Error::Unsupported(format!(
                "a constant holds {} values; export the model with float weights, not quantised",
                data_type::name((*code).into())
            ))),
        }
    }
}

fn element_size(code: i32) -> Option<usize> {
    match code {
        data_type::BOOL => Some(1),
        data_type::FLOAT16 | data_type::BFLOAT16 => Some(2),
        data_type::FLOAT | data_type::INT32 => Some(4),
        data_type::DOUBLE | data_type::INT64 => Some(8),
        _ => None,
    }
}

fn misfit(name: &str) -> Error {
    damaged("ONNX", format_args!("the data of tensor `{name}` does not fit its shape"))
}

/// The shape, and the bytes that it takes in `raw_data`.
fn extent(tensor: &proto::TensorProto) -> Result<(Vec<usize>, usize)> {
    let measure = || {
        let axes = Some(&tensor.dims).filter(|dims| dims.len() <= bounds::AXES)?.iter();
        let shape: Vec<usize> = axes.map(|&size| size.try_into().ok()).collect::<Option<_>>()?;
        let bytes = shape
            .iter()
            .try_fold(element_size(tensor.data_type)?, |bytes, &size| bytes.checked_mul(size))?;
        Some((shape, bytes))
    };
    measure().ok_or_else(|| misfit(&tensor.name))
}

fn decode(tensor: proto::TensorProto) -> Result<Literal> {
    let (shape, bytes) = extent(&tensor)?;
    let (name, raw, words) = (&tensor.name, &tensor.raw_data, &tensor.int32_data);
    let floats =
        |values| ArrayD::from_shape_vec(&*shape, values).map(|array| Literal::Floats(array.into()));
    let integers = |values| {
        ArrayD::from_shape_vec(&*shape, values).map(|array| Literal::Integers(array.into()))
    };
    let from_raw = |element| {
        Ok(Literal::Floats(
            StoredTensor::row_major(element, shape.clone(), raw.clone())
                .read::<IxDyn>(name)?
                .into(),
        ))
    };
    let constant = match (tensor.data_type, raw.is_empty()) {
        (_, false) if raw.len() != bytes => return Err(misfit(name)),
        (data_type::FLOAT, false) => return from_raw(DataType::F32),
        (data_type::DOUBLE, false) => return from_raw(DataType::F64),
        (data_type::FLOAT16, false) => return from_raw(DataType::F16),
        (data_type::BFLOAT16, false) => return from_raw(DataType::Bf16),
        (data_type::INT64, false) => {
            integers(raw.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)).collect())
        }
        (data_type::INT32, false) => integers(
            raw.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes).into()).collect(),
        ),
        (_, false) => integers(raw.iter().map(|&flag| flag.into()).collect()),
        (data_type::FLOAT, true) => floats(tensor.float_data),
        (data_type::DOUBLE, true) => {
            floats(tensor.double_data.iter().map(|&value| value as f32).collect())
        }
        (data_type::FLOAT16, true) => {
            floats(words.iter().map(|&bits| f16::from_bits(bits as u16).into()).collect())
        }
        (data_type::BFLOAT16, true) => {
            floats(words.iter().map(|&bits| bf16::from_bits(bits as u16).into()).collect())
        }
        (data_type::INT64, true) => integers(tensor.int64_data),
        (_, true) => integers(words.iter().map(|&word| word.into()).collect()),
    };
    constant.map_err(|_| misfit(name))
}

fn entry<'a>(tensor: &'a proto::TensorProto, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
}

fn read_external(
    tensor: &proto::TensorProto,
    model: Option<&Path>,
    budget: &mut bounds::Budget,
) -> Result<Bytes> {
    let entry = |key| entry(tensor, key);
    let location = entry("location").unwrap_or_default();
    let refuse = |reason: &str| {
        let (name, location) = (shown(&tensor.name), shown(location));
        Error::Format(format!("tensor `{name}` lies in the file `{location}`, which {reason}"))
    };
    let model =
        model.ok_or_else(|| refuse("cannot be found from bytes; open the model by its path"))?;
    let outside = || refuse("is outside the model's folder");
    if !Path::new(location)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return Err(outside());
    }
    let unreadable = |error: std::io::Error| refuse(&format!("must be beside the model: {error}"));
    let folder =
        Path::new(".").join(model.with_file_name("")).canonicalize().map_err(unreadable)?;
    // Resolving links first keeps one from leading out of the folder.
    let path = folder.join(location).canonicalize().map_err(unreadable)?;
    // In a model hub's cache both files are links into one other folder.
    let is_beside_model =
        || model.canonicalize().is_ok_and(|model| model.parent() == path.parent());
    if !path.starts_with(&folder) && !is_beside_model() {
        return Err(outside());
    }
    let metadata = path.metadata().map_err(unreadable)?;
    let length = extent(tensor)?.1 as u64;
    let number = |key, default| entry(key).map_or(Some(default), |text| text.parse::<u64>().ok());
    let offset = number("offset", 0).filter(|_| number("length", length) == Some(length));
    let offset = offset.ok_or_else(|| misfit(&tensor.name))?;
    if !metadata.is_file() || offset.saturating_add(length) > metadata.len() {
        return Err(refuse("is cut short, or is not the one that was saved with the model"));
    }
    budget.cover(metadata.len());
    budget.spend(length)?;
    let read = || {
        let (mut file, mut data) = (File::open(&path)?, Vec::new());
        data.try_reserve_exact(length as usize)?;
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut data).map(|_| data.into())
    };
    read().map_err(unreadable)
}
