//! The safetensors container, which holds either our own format or a PyTorch state dict.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use ndarray::ArrayD;
use safetensors::{Dtype, SafeTensors};

use super::catalog::TensorInfo;
use super::offer::Offer;
use super::state_dict::{DictEntries, DictEntry, StateDict};
use super::tensor::{DataType, StoredTensor};
use super::{Chain, ParsedFile, Selection, Stated, damaged, native};
use crate::{Model, Port, Precision, Result};

pub(super) fn open(bytes: Bytes) -> Result<Box<dyn ParsedFile>> {
    let (mut tensors, mut metadata) = parse(bytes)?;
    if let Some(header) = metadata.remove(native::KEY) {
        return Ok(Box::new(NativeFile::new(header, native::join_int8(tensors)?)?));
    }
    // `save_model` writes tied weights once, and maps each dropped name to the kept one.
    let by_name: HashMap<_, _> = tensors.iter().map(|(name, tensor)| (name, tensor)).collect();
    let tie = |(dropped, kept): (String, String)| {
        let tensor = by_name.get(&kept).filter(|_| !by_name.contains_key(&dropped))?;
        Some((dropped, (*tensor).clone()))
    };
    let mut tied: DictEntries = metadata.into_iter().filter_map(tie).collect();
    tied.sort_by(|left, right| left.0.cmp(&right.0));
    tensors.extend(tied);
    let entries = tensors.into_iter().map(|(name, tensor)| (name, DictEntry::Tensor(tensor)));
    Ok(Box::new(StateDict::new(entries)))
}

/// A file of our own format, with its tensors as they are stored.
struct NativeFile {
    header: String,
    tensors: DictEntries,
    inputs: Vec<String>,
    offers: Vec<Offer>,
    precision: Precision,
    /// The tensors keep the file in memory, so a clone of the model would be a third copy of the
    /// weights. It is given away instead, and read again if it is needed again.
    saved: Mutex<Option<native::Saved>>,
}

impl NativeFile {
    fn new(header: String, tensors: DictEntries) -> Result<Self> {
        let saved = native::Saved(native::read(&header, &tensors)?.0);
        let names = |port: &Port| [Some(port.name.clone()), port.lengths.clone()];
        let inputs = saved.0.input_ports().iter().flat_map(names).flatten().collect();
        let (offers, precision) = (saved.offers(), saved.0.precision());
        Ok(Self { header, tensors, inputs, offers, precision, saved: Mutex::new(Some(saved)) })
    }

    fn slot(&self) -> MutexGuard<'_, Option<native::Saved>> {
        self.saved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Result<native::Saved> {
        let kept = self.slot().take();
        kept.map_or_else(|| Ok(native::Saved(native::read(&self.header, &self.tensors)?.0)), Ok)
    }
}

impl ParsedFile for NativeFile {
    fn offers(&self) -> Vec<Offer> {
        self.offers.clone()
    }

    fn append(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        let saved = self.take()?;
        self.slot().insert(saved).append(index, stated, chain)
    }

    fn network(&self, selection: &Selection) -> Result<Model> {
        let model = self.take()?.0;
        if selection.outputs.is_empty() { Ok(model) } else { model.pruned_to(&selection.outputs) }
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn ports(&self) -> [Vec<String>; 2] {
        [self.inputs.clone(), Vec::new()]
    }

    fn tensors(&self) -> Vec<TensorInfo> {
        self.tensors.iter().map(TensorInfo::of).collect()
    }

    fn tensor(&self, index: usize) -> Result<ArrayD<f32>> {
        let (name, tensor) = &self.tensors[index];
        tensor.read(name)
    }
}

/// The tensors in the file's order, and the metadata.
pub(super) fn parse(bytes: Bytes) -> Result<(DictEntries, HashMap<String, String>)> {
    let (length, header) =
        SafeTensors::read_metadata(&bytes).map_err(|error| damaged("safetensors", error))?;
    let data = bytes.slice(size_of::<u64>() + length..);
    let mut entries: Vec<_> = header.tensors().into_iter().collect();
    entries.sort_by(|left, right| {
        (left.1.data_offsets, &left.0).cmp(&(right.1.data_offsets, &right.0))
    });
    let tensors = entries.into_iter().map(|(name, entry)| {
        let element = match entry.dtype {
            Dtype::F16 => DataType::F16,
            Dtype::BF16 => DataType::Bf16,
            Dtype::F32 => DataType::F32,
            Dtype::F64 => DataType::F64,
            other => DataType::Other(other.to_string()),
        };
        let (start, end) = entry.data_offsets;
        (name, StoredTensor::row_major(element, entry.shape.clone(), data.slice(start..end)))
    });
    Ok((tensors.collect(), header.metadata().clone().unwrap_or_default()))
}
