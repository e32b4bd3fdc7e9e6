//! Finds the tensors in a pickle, and names each by the keys that lead to it.

use std::collections::HashMap;

use bytes::Bytes;

use super::modules;
use super::pickle::{Pickle, PickleOrigin, Pickled};
use crate::formats::state_dict::DictEntry;
use crate::formats::tensor::{DataType, StoredTensor};
use crate::formats::{bounds, damaged};
use crate::{Result, limits};

/// One container may lie under several keys, or be the state of several objects. Past this many
/// passes over it there is no other, which keeps the search linear.
const MOST_VISITS: u8 = 16;
const LONGEST_NAME: usize = 1024;

/// A reference to the data of one or more tensors.
pub(super) struct Storage<'a> {
    pub key: &'a [u8],
    class: &'a [u8],
    /// In elements; before PyTorch 0.4 a storage could be a view of another.
    offset: usize,
}

impl<'a> Storage<'a> {
    pub fn all(pickle: &Pickle<'a>) -> impl Iterator<Item = Self> {
        (0..pickle.objects.len()).filter_map(|index| Self::new(pickle, Pickled::Object(index)))
    }

    /// From `("storage", class, key, device, count[, view])`. The device does not matter.
    fn new(pickle: &Pickle<'a>, value: Pickled) -> Option<Self> {
        let PickleOrigin::Persistent(reference) = pickle.object(value)?.origin else { return None };
        let &[Pickled::Text(b"storage"), class, Pickled::Text(key), _, _, ref view @ ..] =
            pickle.items(reference)
        else {
            return None;
        };
        // Every use of a storage hashes its key.
        let key = Some(key).filter(|key| key.len() <= LONGEST_NAME)?;
        let offset =
            view.first().and_then(|&view| pickle.items(view).get(1)).map_or(Some(0), size)?;
        Some(Self { key, class: pickle.name(class)?, offset })
    }

    pub fn element_size(&self) -> Option<usize> {
        Some(match self.class.strip_suffix(b"Storage")? {
            b"ComplexDouble" => 16,
            b"Double" | b"Long" | b"ComplexFloat" => 8,
            b"Float" | b"Int" | b"QInt32" => 4,
            b"Half" | b"BFloat16" | b"Short" => 2,
            b"Byte" | b"Char" | b"Bool" | b"QInt8" | b"QUInt8" | b"Untyped" => 1,
            _ => return None,
        })
    }

    fn element(&self) -> DataType {
        match self.class.strip_suffix(b"Storage").unwrap_or(self.class) {
            b"Half" => DataType::F16,
            b"BFloat16" => DataType::Bf16,
            b"Float" => DataType::F32,
            b"Double" => DataType::F64,
            other => DataType::Other(String::from_utf8_lossy(&other[..other.len().min(32)]).into()),
        }
    }
}

fn size(value: &Pickled) -> Option<usize> {
    match *value {
        Pickled::Integer(size) => size.try_into().ok(),
        _ => None,
    }
}

/// An unreadable tensor has no axes either, but it has no strides.
fn is_number(entry: &DictEntry) -> bool {
    matches!(entry, DictEntry::Tensor(tensor) if tensor.strides.as_ref().is_some_and(Vec::is_empty))
}

/// The tensors and the pickled modules, each by its path.
pub(super) fn search(
    pickle: &Pickle,
    storages: &HashMap<&[u8], Bytes>,
) -> Result<Vec<(String, DictEntry)>> {
    let visits = vec![0; pickle.objects.len()];
    let mut search = Search { pickle, storages, visits, parents: Vec::new(), found: Vec::new() };
    search.visit(pickle.root, "")?;
    Ok(search.found)
}

struct Search<'a> {
    pickle: &'a Pickle<'a>,
    storages: &'a HashMap<&'a [u8], Bytes>,
    visits: Vec<u8>,
    parents: Vec<usize>,
    found: Vec<(String, DictEntry)>,
}

impl<'a> Search<'a> {
    fn visit(&mut self, value: Pickled<'a>, path: &str) -> Result<()> {
        let Pickled::Object(index) = value else { return Ok(()) };
        if let Some(tensor) = self.tensor(value, path)? {
            return if path.is_empty() {
                Ok(())
            } else {
                self.add(path, DictEntry::Tensor(tensor))
            };
        }
        if self.parents.len() == bounds::DEPTH
            || self.parents.contains(&index)
            || !self.spend(value)
        {
            return Ok(());
        }
        self.parents.push(index);
        self.visit_children(value, index, path)?;
        self.parents.pop();
        Ok(())
    }

    /// Counts one pass over a container, unless it has had its last.
    fn spend(&mut self, container: Pickled) -> bool {
        let Pickled::Object(index) = container else { return true };
        self.visits[index] = self.visits[index].saturating_add(1);
        self.visits[index] <= MOST_VISITS
    }

    fn add(&mut self, path: &str, entry: DictEntry) -> Result<()> {
        self.found.push((path.into(), entry));
        limits::check("the number of tensors and modules", bounds::PARTS, self.found.len())
    }

    fn visit_children(&mut self, value: Pickled<'a>, index: usize, path: &str) -> Result<()> {
        let (pickle, object) = (self.pickle, &self.pickle.objects[index]);
        if self.spend(object.state) && pickle.get(object.state, "_parameters").is_some() {
            return self.visit_module(value, object.state, path);
        }
        let pairs = self.spend(pickle.list_of_pairs(value)).then(|| pickle.pairs(value));
        let items = (0..).map(Pickled::Integer).zip(object.items.iter().copied());
        let (start, mut own) = (self.found.len(), Vec::new());
        for (key, child) in pairs.into_iter().flatten().chain(items) {
            let key = match (key, child) {
                (Pickled::Text(key), Pickled::Object(_)) if key.len() < LONGEST_NAME => {
                    String::from_utf8_lossy(key)
                }
                (Pickled::Integer(key), Pickled::Object(_)) => key.to_string().into(),
                _ => continue,
            };
            let path = if path.is_empty() { key.into() } else { format!("{path}.{key}") };
            if path.len() <= LONGEST_NAME {
                let next = self.found.len();
                self.visit(child, &path)?;
                let found = self.found.get(next);
                own.extend(
                    matches!(found, Some((name, DictEntry::Tensor(_))) if *name == path)
                        .then_some(next),
                );
            }
        }
        // A state dict is flat. Lone numbers beside one, or in a list, are notes such as the loss.
        let is_no_state_dict = self.found.len() - start > own.len() || !object.items.is_empty();
        if is_no_state_dict && own.iter().all(|&at| is_number(&self.found[at].1)) {
            let entries = (start..).zip(self.found.split_off(start));
            let kept = entries.filter(|(at, _)| own.binary_search(at).is_err());
            self.found.extend(kept.map(|(_, entry)| entry));
        }
        self.visit(object.state, path)
    }

    /// Names the tensors of a whole `nn.Module` as its `state_dict()` would.
    fn visit_module(&mut self, module: Pickled<'a>, state: Pickled<'a>, path: &str) -> Result<()> {
        if let Some(recorded) = modules::inspect(self.pickle, module, state) {
            self.add(path, DictEntry::Module(recorded))?;
        }
        let contents = modules::CONTENTS.map(|key| self.pickle.get(state, key).unwrap_or_default());
        contents.into_iter().try_for_each(|content| self.visit(content, path))
    }

    fn tensor(&self, value: Pickled<'a>, path: &str) -> Result<Option<StoredTensor>> {
        let pickle = self.pickle;
        let call = match pickle.call(value) {
            Some((name, &[data, ..])) if name.starts_with(b"_rebuild_parameter") => {
                pickle.call(data)
            }
            Some((name, &[rebuild, _, arguments, ..]))
                if name.starts_with(b"_rebuild_from_type") =>
            {
                pickle.name(rebuild).map(|name| (name, pickle.items(arguments)))
            }
            other => other,
        };
        let Some((name, arguments)) = call else { return Ok(None) };
        if !matches!(name, b"_rebuild_tensor" | b"_rebuild_tensor_v2" | b"_rebuild_tensor_v3") {
            // It is still listed, so that its module cannot load as if it had no such tensor.
            let kind = if name == b"_rebuild_qtensor" { "quantised" } else { "sparse or meta" };
            return Ok(name.starts_with(b"_rebuild_").then(|| StoredTensor::unreadable(kind)));
        }
        let sizes = |tuple: Pickled| {
            let items = Some(pickle.items(tuple)).filter(|items| items.len() <= bounds::AXES)?;
            items.iter().map(size).collect::<Option<Vec<_>>>()
        };
        // The only metadata are PyTorch's lazy `neg` and `conj`, which the stored values lack.
        let metadata = arguments.get(6 + usize::from(name.ends_with(b"v3"))).copied();
        if !pickle.entries(metadata.unwrap_or_default()).is_empty() {
            return Ok(Some(StoredTensor::unreadable("lazily negated or conjugated")));
        }
        let rebuild = || {
            let &[storage, offset, shape, strides, ..] = arguments else { return None };
            let storage = Storage::new(pickle, storage)?;
            Some(StoredTensor {
                element: storage.element(),
                shape: sizes(shape)?,
                strides: Some(sizes(strides)?),
                offset: storage.offset.checked_add(size(&offset)?)?,
                storage: self.storages.get(storage.key)?.clone(),
            })
        };
        rebuild()
            .map(Some)
            .ok_or_else(|| damaged("PyTorch", format_args!("tensor `{path}` is ill-formed")))
    }
}
