//! NumPy arrays of any float or integer type and byte order, in C or Fortran order.

use std::io::{self, Write};
use std::path::Path;

use half::f16;
use ndarray_npy::npy::header::Header;
use ndarray_npy::{WriteNpyError, WriteNpyExt};
use wgpu_rnn::ndarray::{ArrayD, IxDyn, ShapeBuilder};

use crate::Result;

/// NumPy's own limit.
const LONGEST_HEADER: usize = 10_000;
const TYPES: &str = "save float16, float32, float64 or integers";

/// A file whose data fits its header.
pub struct Npy {
    header: Header,
    /// Such as `f4`.
    kind: String,
    is_big_endian: bool,
    bytes: Vec<u8>,
    data_start: usize,
}

impl Npy {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || Self::parse(std::fs::read(path)?);
        parse().map_err(|error| format!("{}: {error}", path.display()).into())
    }

    fn parse(bytes: Vec<u8>) -> Result<Self> {
        let data_start = header_end(&bytes)?;
        let header = Header::from_reader(&mut &bytes[..data_start]).map_err(|_| DAMAGED)?;
        let descriptor = header.type_descriptor.as_string().map_or("", String::as_str);
        let kind = descriptor.trim_start_matches(['<', '>', '|', '=']).to_string();
        let size = match kind.as_bytes() {
            [b'f', size @ (b'2' | b'4' | b'8')]
            | [b'i' | b'u', size @ (b'1' | b'2' | b'4' | b'8')] => usize::from(size - b'0'),
            _ => return Err(format!("the type is {}; {TYPES}", header.type_descriptor).into()),
        };
        let needed = header.shape.iter().fold(size, |size, &axis| size.saturating_mul(axis));
        if needed != bytes.len() - data_start {
            let fault = if needed > bytes.len() - data_start { "short" } else { "long" };
            return Err(format!("the file is too {fault} for one array {:?}", header.shape).into());
        }
        Ok(Self { is_big_endian: descriptor.starts_with('>'), header, kind, bytes, data_start })
    }

    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    pub fn has_floats(&self) -> bool {
        self.kind.starts_with('f')
    }

    /// Every value passes through an f64, which holds any float, token or length exactly.
    pub fn values<T>(self, convert: impl Fn(f64) -> T) -> Result<ArrayD<T>> {
        macro_rules! decode {
            ($kind:ty) => {
                self.decode(|bytes| convert(<$kind>::from_le_bytes(bytes) as f64))
            };
        }
        let values = match &*self.kind {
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
        let shape = IxDyn(self.shape()).set_f(self.header.layout.is_fortran());
        Ok(ArrayD::from_shape_vec(shape, values)?)
    }

    fn decode<const N: usize, T>(&self, from_le_bytes: impl Fn([u8; N]) -> T) -> Vec<T> {
        let value = |&(mut bytes): &[u8; N]| {
            if self.is_big_endian {
                bytes.reverse();
            }
            from_le_bytes(bytes)
        };
        self.bytes[self.data_start..].as_chunks().0.iter().map(value).collect()
    }
}

pub fn write(array: &ArrayD<f32>, file: &mut dyn Write) -> io::Result<()> {
    array.write_npy(file).map_err(|error| match error {
        WriteNpyError::Io(error) => error,
        other => io::Error::other(other),
    })
}

const DAMAGED: &str = "the .npy file is cut short or damaged";

/// Where the data starts. It also bounds the header, as the parser allocates the declared length
/// and takes time exponential in the nesting of brackets.
fn header_end(bytes: &[u8]) -> Result<usize> {
    let (start, length) =
        match *bytes.strip_prefix(b"\x93NUMPY").ok_or_else(|| other_kind(bytes))? {
            [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
            [_, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            _ => return Err(DAMAGED.into()),
        };
    let text = bytes[start..].get(..length).filter(|_| length <= LONGEST_HEADER).ok_or(DAMAGED)?;
    // An array of numbers has a brace for its dictionary and a parenthesis for its shape.
    if text.iter().filter(|byte| b"{[(".contains(byte)).count() > 2 {
        return Err(format!("the array has a structured or nested type; {TYPES}").into());
    }
    Ok(start + length)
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
            "a zip archive such as .npz or .pt, not a .npy file; write one array with numpy.save"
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
