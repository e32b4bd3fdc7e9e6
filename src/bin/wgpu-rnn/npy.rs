//! NumPy arrays of any float or integer type and byte order, in C or Fortran order, alone or in a
//! `.npz` archive.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use half::f16;
use ndarray_npy::{WriteNpyError, WriteNpyExt};
use wgpu_rnn::NamedArrays;
use wgpu_rnn::ndarray::{ArrayD, IxDyn, ShapeBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::Result;
use crate::npy_header::NpyHeader;

/// A file whose data fits its header.
pub struct Npy {
    header: NpyHeader,
    bytes: Vec<u8>,
}

impl Npy {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || Self::parse(std::fs::read(path)?);
        parse().map_err(|error| format!("{}: {error}", path.display()).into())
    }

    /// The arrays of a `.npz` file, by name.
    pub fn read_archive(path: &Path) -> Result<Vec<(String, Self)>> {
        let parse = || Self::parse_archive(std::fs::read(path)?);
        parse().map_err(|error| format!("{}: {error}", path.display()).into())
    }

    fn parse(bytes: Vec<u8>) -> Result<Self> {
        if !bytes.starts_with(b"\x93NUMPY") {
            return Err(other_kind(&bytes).into());
        }
        let header = NpyHeader::parse(&bytes)?;
        // A mask must not pass for lengths or tokens.
        if header.number_size().is_none() || header.kind == "b1" {
            let types = "save float16, float32, float64 or integers";
            return Err(format!("the type is {}; {types}", header.kind.escape_debug()).into());
        }
        Ok(Self { header, bytes })
    }

    fn parse_archive(bytes: Vec<u8>) -> Result<Vec<(String, Self)>> {
        let advice = "not a whole .npz file; write the arrays by name with numpy.savez";
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|_| advice)?;
        let count = archive.len();
        let array = |index| {
            let (mut entry, mut bytes) = (archive.by_index(index)?, Vec::new());
            let name = entry.name()?.strip_suffix(".npy").ok_or(advice)?.to_string();
            let read = entry.read_to_end(&mut bytes).map_err(Into::into);
            let array = read.and_then(|_| Self::parse(bytes));
            let array = array.map_err(|error| format!("{name:?}: {error}"))?;
            Ok((name, array))
        };
        (0..count).map(array).collect()
    }

    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    pub fn has_floats(&self) -> bool {
        self.header.kind.starts_with('f')
    }

    /// Every value passes through an f64, which holds any float, token or length exactly.
    pub fn values<T>(self, convert: impl Fn(f64) -> T) -> Result<ArrayD<T>> {
        macro_rules! decode {
            ($kind:ty) => {
                self.decode(|bytes| convert(<$kind>::from_le_bytes(bytes) as f64))
            };
        }
        let values = match &*self.header.kind {
            "f2" => self.decode(|bytes| convert(f16::from_le_bytes(bytes).into())),
            "f4" => decode!(f32),
            "f8" => self.decode(|bytes| convert(f64::from_le_bytes(bytes))),
            "i1" => decode!(i8),
            "i2" => decode!(i16),
            "i4" => decode!(i32),
            "i8" => decode!(i64),
            "u1" => decode!(u8),
            "u2" => decode!(u16),
            "u4" => decode!(u32),
            _ => decode!(u64),
        };
        let shape = IxDyn(self.shape()).set_f(self.header.is_fortran);
        Ok(ArrayD::from_shape_vec(shape, values)?)
    }

    fn decode<const N: usize, T>(&self, from_le_bytes: impl Fn([u8; N]) -> T) -> Vec<T> {
        let value = |&(mut bytes): &[u8; N]| {
            if self.header.is_big_endian {
                bytes.reverse();
            }
            from_le_bytes(bytes)
        };
        self.bytes[self.header.data_start..].as_chunks().0.iter().map(value).collect()
    }
}

pub fn write(
    array: &ArrayD<impl ndarray_npy::WritableElement>,
    file: &mut dyn Write,
) -> io::Result<()> {
    array.write_npy(file).map_err(|error| match error {
        WriteNpyError::Io(error) => error,
        other => io::Error::other(other),
    })
}

/// Writes what `numpy.savez` does.
pub fn write_archive(arrays: &NamedArrays, file: &mut dyn Write) -> io::Result<()> {
    let mut archive = ZipWriter::new_stream(file);
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, array) in &arrays.0 {
        archive.start_file(format!("{name}.npy"), stored.large_file(true))?;
        write(array, &mut archive)?;
    }
    Ok(archive.finish().map(drop)?)
}

/// What a file is that is not a `.npy` file, and how to make one of it.
fn other_kind(bytes: &[u8]) -> &'static str {
    let is_text = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    match bytes {
        [] => "the file is empty",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', ..] => {
            "a WAV file, not a .npy file; read its samples as floats, as with soundfile.read, and \
             write them as [time, channels] with numpy.save"
        }
        [b'P', b'K', 3, 4, ..] => {
            "a zip archive such as .npz or .pt, not a .npy file; write one array with numpy.save, or \
             for named arrays end the names of the input and the output in .npz"
        }
        // The two marks are UTF-16's.
        _ if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
            || bytes.iter().take(1024).all(is_text) =>
        {
            "text such as CSV, not a .npy file; read it with numpy.loadtxt or pandas, and write \
             the array with numpy.save"
        }
        _ => "not a .npy file; write one array with numpy.save",
    }
}
