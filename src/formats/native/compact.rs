//! The tensors of a matrix that is saved below f32.
//!
//! An int8 matrix `NAME` is three: `NAME.codes`, `NAME.output_scales` and `NAME.input_scales`. None
//! has the matrix' own name, so that no other program takes the codes for weights.

use std::collections::HashMap;

use safetensors::Dtype;

use crate::Result;
use crate::formats::state_dict::DictEntries;
use crate::formats::tensor::{DataType, StoredTensor};
use crate::formats::{damaged, shown};
use crate::model::CompactValues;

const CODES: &str = ".codes";
const SCALES: [&str; 2] = [".output_scales", ".input_scales"];

/// A tensor with its values as a file has them.
pub(super) struct EncodedTensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

pub(super) fn encode(name: &str, shape: &[usize], values: CompactValues) -> Vec<EncodedTensor> {
    fn bytes<T, const N: usize>(values: Vec<T>, encode: impl Fn(T) -> [u8; N]) -> Vec<u8> {
        values.into_iter().flat_map(encode).collect()
    }
    let tensor = |ending: &str, dtype, shape: &[usize], bytes| EncodedTensor {
        name: format!("{name}{ending}"),
        dtype,
        shape: shape.to_vec(),
        bytes,
    };
    let floats = |ending, shape: &[usize], it| {
        tensor(ending, Dtype::F32, shape, bytes(it, f32::to_le_bytes))
    };
    match values {
        CompactValues::F32(it) => vec![floats("", shape, it)],
        CompactValues::F16(it) => {
            vec![tensor("", Dtype::F16, shape, bytes(it, half::f16::to_le_bytes))]
        }
        CompactValues::Bf16(it) => {
            vec![tensor("", Dtype::BF16, shape, bytes(it, half::bf16::to_le_bytes))]
        }
        CompactValues::Int8 { codes, output_scales, input_scales } => vec![
            tensor(CODES, Dtype::I8, shape, bytemuck::cast_vec(codes)),
            floats(SCALES[0], &shape[..1], output_scales),
            floats(SCALES[1], &shape[1..], input_scales),
        ],
    }
}

/// Makes one tensor of each int8 matrix' three.
pub(in crate::formats) fn join_int8(tensors: DictEntries) -> Result<DictEntries> {
    let is_scales = |name: &str| SCALES.iter().any(|ending| name.ends_with(ending));
    let (scales, others): (DictEntries, DictEntries) =
        tensors.into_iter().partition(|it| is_scales(&it.0));
    let mut scales: HashMap<_, _> = scales.into_iter().collect();
    let join = |(name, codes): (String, StoredTensor)| {
        let Some(matrix) = name.strip_suffix(CODES) else { return Ok((name, codes)) };
        let is_codes =
            codes.element == DataType::Other(Dtype::I8.to_string()) && codes.shape.len() == 2;
        let [outputs, inputs] = [0, 1].map(|axis| {
            let found = scales.remove(&format!("{matrix}{}", SCALES[axis]))?;
            let fits =
                is_codes && found.element == DataType::F32 && found.shape == [codes.shape[axis]];
            fits.then_some(found.storage)
        });
        let Some(scales) = outputs.zip(inputs) else {
            let reason = format_args!("the codes and the scales of `{}` do not fit", shown(matrix));
            return Err(damaged("wgpu-rnn", reason));
        };
        Ok((matrix.into(), StoredTensor { element: DataType::Int8(scales.into()), ..codes }))
    };
    others.into_iter().map(join).collect()
}
