//! An HDF5 file, read into plain maps so that the file itself can be dropped.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use half::{bf16, f16};
use hdf5_pure::{Dataset, Datatype, DatatypeByteOrder, File, FormatError, Group};
use ndarray::{ArcArray, IxDyn};

use crate::formats::{bounds, damaged};
use crate::{Result, limits};

/// Paths have no leading slash; the root's is empty.
#[derive(Default)]
pub(super) struct Tree {
    /// The text attributes of each group.
    attributes: HashMap<String, HashMap<String, Vec<String>>>,
    /// `None` for a dataset that does not hold floats.
    pub datasets: BTreeMap<String, Option<ArcArray<f32, IxDyn>>>,
}

/// Datasets are read in pieces of about this many values, as each piece is held twice.
const PIECE: usize = 1 << 20;

/// Lets the reader work on part of a zip archive without a copy.
struct SharedBytes(Bytes);

impl hdf5_pure::Source for SharedBytes {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, offset: u64, target: &mut [u8]) -> Result<(), FormatError> {
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        let end = start.saturating_add(target.len());
        let past_end = || FormatError::UnexpectedEof { expected: end, available: self.0.len() };
        target.copy_from_slice(self.0.get(start..end).ok_or_else(past_end)?);
        Ok(())
    }
}

fn broken(error: hdf5_pure::Error) -> crate::Error {
    damaged("HDF5", error)
}

impl Tree {
    pub fn read(bytes: Bytes) -> Result<Self> {
        let mut budget = bounds::Budget::for_unpacking(bytes.len());
        let file = File::from_source(SharedBytes(bytes)).map_err(broken)?;
        let mut tree = Self::default();
        tree.add(&file.root(), "", 0, &mut budget)?;
        Ok(tree)
    }

    pub fn has_group(&self, path: &str) -> bool {
        self.attributes.contains_key(path)
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.attributes.keys().map(String::as_str)
    }

    pub fn text(&self, group: &str, name: &str) -> Option<&str> {
        Some(self.attributes.get(group)?.get(name)?.first()?)
    }

    /// A list of names, which Keras splits into `name0`, `name1` and so on when it is long.
    pub fn names(&self, group: &str, name: &str) -> Vec<&str> {
        let get = |name: &str| self.attributes.get(group)?.get(name);
        let pieces = (0..).map_while(|index| get(&format!("{name}{index}")));
        get(name).into_iter().chain(pieces).flatten().map(String::as_str).collect()
    }

    fn add(
        &mut self,
        group: &Group,
        path: &str,
        depth: usize,
        budget: &mut bounds::Budget,
    ) -> Result<()> {
        limits::check("the nesting of HDF5 groups", bounds::DEPTH, depth)?;
        let mut attributes = HashMap::new();
        for (name, value) in group.attrs().map_err(broken)? {
            let texts = value.as_strings().unwrap_or_default();
            budget.spend(texts.iter().map(|text| text.len() as u64).sum())?;
            attributes.insert(name, texts.to_vec());
        }
        self.attributes.insert(path.into(), attributes);

        // A link may lead back to its own group, so each object counts as a large one.
        let child = |name: &str, budget: &mut bounds::Budget| {
            budget.spend((8 << 10) + (path.len() + name.len()) as u64)?;
            // Some releases joined paths with backslashes on Windows, or named the list otherwise.
            let name = name.replace('\\', "/").replace("_layer_checkpoint_dependencies", "layers");
            Ok::<_, crate::Error>(join(path, &name))
        };
        for (name, dataset) in group.iter_datasets().map_err(broken)? {
            self.datasets.insert(child(&name, budget)?, read_floats(&dataset, budget)?);
        }
        for (name, group) in group.iter_groups().map_err(broken)? {
            if depth > 0 || !matches!(&*name, "optimizer" | "optimizer_weights") {
                self.add(&group, &child(&name, budget)?, depth + 1, budget)?;
            }
        }
        Ok(())
    }
}

pub(super) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

fn read_floats(
    dataset: &Dataset,
    budget: &mut bounds::Budget,
) -> Result<Option<ArcArray<f32, IxDyn>>> {
    let is_brain_float = || {
        dataset
            .attrs()
            .is_ok_and(|all| all.get("dtype").and_then(|name| name.as_str()) == Some("bfloat16"))
    };
    let size = dataset.element_size().map_err(broken)?;
    // The reader converts f32 and f64, and leaves the two-byte types to us.
    let half: Option<fn([u8; 2]) -> f32> = match (dataset.datatype().map_err(broken)?, size) {
        (Datatype::FloatingPoint(_), 4 | 8) => None,
        (Datatype::FloatingPoint(kind), 2)
            if (kind.byte_order(), kind.layout().exponent_size())
                == (DatatypeByteOrder::LittleEndian, 5) =>
        {
            Some(|bytes| f16::from_le_bytes(bytes).into())
        }
        (Datatype::Opaque { .. }, 2) if is_brain_float() => {
            Some(|bytes| bf16::from_le_bytes(bytes).into())
        }
        _ => return Ok(None),
    };
    let shape = dataset.shape().map_err(broken)?;
    if shape.contains(&0) {
        return Ok(None);
    }
    budget.spend(shape.iter().fold(size.max(4), |bytes, &axis| bytes.saturating_mul(axis)))?;
    let shape: Vec<_> = shape.into_iter().map(|axis| axis as usize).collect();
    let mut values = limits::zeros("a dataset", shape)?;
    // The reader takes a scalar as one row.
    let width = values.len() / values.shape().first().unwrap_or(&1);
    let rows = PIECE.div_ceil(width);
    let flat = values.as_slice_mut().expect("new arrays are row-major");
    for (index, target) in flat.chunks_mut(rows * width).enumerate() {
        let (first, count) = ((index * rows) as u64, (target.len() / width) as u64);
        let piece = match half {
            Some(decode) => dataset
                .read_raw_rows(first, count)
                .map_err(broken)?
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| decode(bytes))
                .collect(),
            None => dataset.read_f32_rows(first, count).map_err(broken)?,
        };
        if piece.len() != target.len() {
            return Err(damaged("HDF5", "a dataset does not fill its shape"));
        }
        target.copy_from_slice(&piece);
    }
    Ok(Some(values.into()))
}
