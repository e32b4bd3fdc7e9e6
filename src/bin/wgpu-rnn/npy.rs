//! NumPy arrays of any float or integer type, in C or Fortran order.

use std::path::Path;

use ndarray_npy::npy::header::Header;
use ndarray_npy::{ReadNpyError, ReadNpyExt, ReadableElement};
use wgpu_rnn::ndarray::ArrayD;

use crate::Result;

pub enum Numbers {
    Floats(ArrayD<f32>),
    /// An unsigned value past `i64::MAX` becomes that, which is as far out of every range.
    Integers(ArrayD<i64>),
}

pub fn read(path: &Path) -> Result<Numbers> {
    let parse_file = || parse(&std::fs::read(path)?);
    parse_file().map_err(|error| format!("{}: {error}", path.display()).into())
}

fn parse(bytes: &[u8]) -> Result<Numbers> {
    let mut data = bytes;
    let header = Header::from_reader(&mut data)
        .map_err(|_| "not a .npy file, or a damaged one; write one array with numpy.save")?;
    let descriptor = header.type_descriptor.as_string().map_or("", String::as_str);
    let kind = descriptor.trim_start_matches(['<', '>', '|', '=']);

    // The reader allocates what the header declares before it looks at the data.
    let size = kind.get(1..).and_then(|size| size.parse().ok()).unwrap_or(0usize);
    if header.shape.iter().fold(size, |size, &axis| size.saturating_mul(axis)) > data.len() {
        return Err(format!("the file is too short for its shape {:?}", header.shape).into());
    }
    Ok(match kind {
        "f4" => Numbers::Floats(ArrayD::read_npy(bytes)?),
        "f8" => Numbers::Floats(ArrayD::<f64>::read_npy(bytes)?.mapv(|value| value as f32)),
        "i1" => integers::<i8>(bytes)?,
        "i2" => integers::<i16>(bytes)?,
        "i4" => integers::<i32>(bytes)?,
        "i8" => integers::<i64>(bytes)?,
        "u1" => integers::<u8>(bytes)?,
        "u2" => integers::<u16>(bytes)?,
        "u4" => integers::<u32>(bytes)?,
        "u8" => integers::<u64>(bytes)?,
        _ => {
            let found = header.type_descriptor;
            return Err(format!("the type is {found}; save float32, float64 or integers").into());
        }
    })
}

fn integers<T: ReadableElement + Copy + TryInto<i64>>(
    bytes: &[u8],
) -> Result<Numbers, ReadNpyError> {
    let values = ArrayD::<T>::read_npy(bytes)?;
    Ok(Numbers::Integers(values.mapv(|value| value.try_into().unwrap_or(i64::MAX))))
}
