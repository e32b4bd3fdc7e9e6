//! The header of a `.npy` file. The command includes this file too, so it names nothing else of the
//! crate.

use ndarray_npy::npy::header;

/// NumPy's own limit.
const LONGEST_HEADER: usize = 10_000;
const DAMAGED: &str = "the .npy file is cut short or damaged";

pub struct NpyHeader {
    pub shape: Vec<usize>,
    pub is_fortran: bool,
    /// Such as `f4`.
    pub kind: String,
    pub is_big_endian: bool,
    pub data_start: usize,
}

impl NpyHeader {
    /// Reads the start of a file. If its values are numbers, they are checked to fill the rest.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let (start, length) = match *bytes.strip_prefix(b"\x93NUMPY").ok_or(DAMAGED)? {
            [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
            [_, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            _ => return Err(DAMAGED.into()),
        };
        // The parser allocates the declared length, and takes time exponential in the nesting.
        let text = bytes[start..].get(..length).filter(|_| length <= LONGEST_HEADER);
        let brackets = text.ok_or(DAMAGED)?.iter().filter(|byte| b"{[(".contains(byte)).count();
        let data_start = start + length;
        // An array of numbers has a brace for its dictionary and a parenthesis for its shape.
        if brackets > 2 {
            let (shape, kind) = (Vec::new(), "structured or nested".into());
            return Ok(Self { shape, is_fortran: false, kind, is_big_endian: false, data_start });
        }
        let parsed = header::Header::from_reader(&mut &bytes[..data_start]).map_err(|_| DAMAGED)?;
        let descriptor = parsed.type_descriptor.as_string().map_or("", String::as_str);
        let header = Self {
            is_fortran: parsed.layout.is_fortran(),
            kind: descriptor.trim_start_matches(['<', '>', '|', '=']).into(),
            is_big_endian: descriptor.starts_with('>'),
            shape: parsed.shape,
            data_start,
        };
        if let Some(size) = header.number_size() {
            let needed = header.shape.iter().fold(size, |size, &axis| size.saturating_mul(axis));
            if needed != bytes.len() - data_start {
                let fault = if needed > bytes.len() - data_start { "short" } else { "long" };
                return Err(format!("the file is too {fault} for one array {:?}", header.shape));
            }
        }
        Ok(header)
    }

    /// The bytes of one value, if it is a float, an integer or a truth value.
    pub fn number_size(&self) -> Option<usize> {
        match self.kind.as_bytes() {
            [b'f', size @ (b'2' | b'4' | b'8')]
            | [b'i' | b'u', size @ (b'1' | b'2' | b'4' | b'8')]
            | [b'b', size @ b'1'] => Some(usize::from(size - b'0')),
            _ => None,
        }
    }
}
