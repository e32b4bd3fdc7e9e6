//! NumPy's `.npz`: a zip archive of arrays, read as a state dict.

mod header;

use bytes::Bytes;

use super::archive::Archive;
use super::state_dict::{DictEntry, StateDict};
use super::tensor::{DataType, StoredTensor};
use super::{ParsedFile, bounds, damaged};
use crate::{Error, Result, limits};
use header::NpyHeader;

pub(super) fn open(mut archive: Archive) -> Result<Box<dyn ParsedFile>> {
    let files = Vec::from_iter(archive.names());
    limits::check("the number of arrays", bounds::PARTS, files.len())?;
    let entry = |file: &String| {
        let broken = |reason| damaged("NumPy", format_args!("{file}: {reason}"));
        let bytes = archive.read(file)?;
        let header = NpyHeader::parse(&bytes).map_err(broken)?;
        limits::check("the axes of an array", bounds::AXES, header.shape.len())?;
        let name = file.strip_suffix(".npy").unwrap_or(file).to_string();
        Ok::<_, Error>((name, DictEntry::Tensor(tensor(header, &bytes))))
    };
    Ok(Box::new(StateDict::new(files.iter().map(entry).collect::<Result<Vec<_>>>()?)))
}

fn tensor(header: NpyHeader, file: &Bytes) -> StoredTensor {
    let (element, size) = match &*header.kind {
        "f2" => (DataType::F16, 2),
        "f4" => (DataType::F32, 4),
        "f8" => (DataType::F64, 8),
        "O" => return StoredTensor::unreadable("pickled"),
        other => {
            return StoredTensor::row_major(
                DataType::Other(other.into()),
                header.shape,
                Bytes::new(),
            );
        }
    };
    let mut storage = file.slice(header.data_start..);
    if header.is_big_endian {
        storage = storage.chunks(size).flat_map(|value| value.iter().rev()).copied().collect();
    }
    let column_major = header.shape.iter().scan(1, |stride: &mut usize, &axis| {
        Some(std::mem::replace(stride, stride.saturating_mul(axis)))
    });
    let strides = header.is_fortran.then(|| column_major.collect());
    StoredTensor { element, shape: header.shape, strides, offset: 0, storage }
}
