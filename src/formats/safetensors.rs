//! The safetensors container, which holds either our own format or a PyTorch state dict.

use std::collections::HashMap;

use bytes::Bytes;
use safetensors::{Dtype, SafeTensors};

use super::state_dict::{Entry, StateDict, Tensors};
use super::tensor::{Element, Tensor};
use super::{Source, damaged, native};
use crate::Result;

pub(super) fn open(bytes: Bytes) -> Result<Box<dyn Source>> {
    let (mut tensors, metadata) = parse(bytes)?;
    if let Some(header) = metadata.get(native::KEY) {
        return Ok(Box::new(native::Saved(native::read(header, &tensors)?.0)));
    }
    // `save_model` writes tied weights once, and maps each dropped name to the kept one.
    let by_name: HashMap<_, _> = tensors.iter().map(|(name, tensor)| (name, tensor)).collect();
    let tie = |(dropped, kept): (String, String)| {
        let tensor = by_name.get(&kept).filter(|_| !by_name.contains_key(&dropped))?;
        Some((dropped, (*tensor).clone()))
    };
    let mut tied: Tensors = metadata.into_iter().filter_map(tie).collect();
    tied.sort_by(|left, right| left.0.cmp(&right.0));
    tensors.extend(tied);
    let entries = tensors.into_iter().map(|(name, tensor)| (name, Entry::Tensor(tensor)));
    Ok(Box::new(StateDict::new(entries)))
}

/// The tensors in the file's order, and the metadata.
pub(super) fn parse(bytes: Bytes) -> Result<(Tensors, HashMap<String, String>)> {
    let (length, header) =
        SafeTensors::read_metadata(&bytes).map_err(|error| damaged("safetensors", error))?;
    let data = bytes.slice(size_of::<u64>() + length..);
    let mut entries: Vec<_> = header.tensors().into_iter().collect();
    entries.sort_by(|left, right| {
        (left.1.data_offsets, &left.0).cmp(&(right.1.data_offsets, &right.0))
    });
    let tensors = entries.into_iter().map(|(name, entry)| {
        let element = match entry.dtype {
            Dtype::F16 => Element::F16,
            Dtype::BF16 => Element::Bf16,
            Dtype::F32 => Element::F32,
            Dtype::F64 => Element::F64,
            other => Element::Other(other.to_string()),
        };
        let (start, end) = entry.data_offsets;
        (name, Tensor::row_major(element, entry.shape.clone(), data.slice(start..end)))
    });
    Ok((tensors.collect(), header.metadata().clone().unwrap_or_default()))
}
