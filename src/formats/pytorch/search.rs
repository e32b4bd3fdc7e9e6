//! Finds the tensors in a pickle, and names each by the keys that lead to it.

use std::collections::HashMap;

use bytes::Bytes;

use super::pickle::{Origin, Pickle, Value};
use crate::formats::state_dict::{Activations, Tensors};
use crate::formats::tensor::{Element, Tensor};
use crate::formats::{bounds, damaged};
use crate::{Activation, Result, limits};

/// One container may lie under several keys. Past this many it is not searched again, which keeps
/// the search linear.
const MOST_VISITS: u8 = 8;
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
        (0..pickle.objects.len()).filter_map(|index| Self::new(pickle, Value::Object(index)))
    }

    /// From `("storage", class, key, device, count[, view])`. The device does not matter.
    fn new(pickle: &Pickle<'a>, value: Value) -> Option<Self> {
        let Origin::Persistent(reference) = pickle.object(value)?.origin else { return None };
        let &[Value::Text(b"storage"), class, Value::Text(key), _, _, ref view @ ..] =
            pickle.items(reference)
        else {
            return None;
        };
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

    fn element(&self) -> Element {
        match self.class.strip_suffix(b"Storage").unwrap_or(self.class) {
            b"Half" => Element::F16,
            b"BFloat16" => Element::Bf16,
            b"Float" => Element::F32,
            b"Double" => Element::F64,
            other => Element::Other(String::from_utf8_lossy(&other[..other.len().min(32)]).into()),
        }
    }
}

fn size(value: &Value) -> Option<usize> {
    match *value {
        Value::Integer(size) => size.try_into().ok(),
        _ => None,
    }
}

/// The tensors, and what pickled modules record about their activations.
pub(super) fn search(
    pickle: &Pickle,
    storages: &HashMap<&[u8], Bytes>,
) -> Result<(Tensors, Activations)> {
    let visits = vec![0; pickle.objects.len()];
    let mut search =
        Search { pickle, storages, visits, parents: Vec::new(), found: Default::default() };
    search.visit(pickle.root, "")?;
    Ok(search.found)
}

struct Search<'a> {
    pickle: &'a Pickle<'a>,
    storages: &'a HashMap<&'a [u8], Bytes>,
    visits: Vec<u8>,
    parents: Vec<usize>,
    found: (Tensors, Activations),
}

impl<'a> Search<'a> {
    fn visit(&mut self, value: Value<'a>, path: &str) -> Result<()> {
        let Value::Object(index) = value else { return Ok(()) };
        if let Some(tensor) = self.tensor(value, path)? {
            self.found.0.extend((!path.is_empty()).then(|| (path.into(), tensor)));
            return limits::check("the number of tensors", bounds::PARTS, self.found.0.len());
        }
        let is_spent = self.visits[index] == MOST_VISITS || self.parents.len() == bounds::DEPTH;
        if is_spent || self.parents.contains(&index) {
            return Ok(());
        }
        self.visits[index] += 1;
        self.parents.push(index);
        self.visit_children(value, index, path)?;
        self.parents.pop();
        Ok(())
    }

    fn visit_children(&mut self, value: Value<'a>, index: usize, path: &str) -> Result<()> {
        let (pickle, object) = (self.pickle, &self.pickle.objects[index]);
        let call = pickle.call(value);
        if pickle.get(object.state, "_parameters").is_some() {
            return self.visit_module(call.map(|call| call.0), object.state, path);
        }
        // Python 2 wrote an ordered dictionary as a call on a list of pairs.
        let pairs = match call {
            Some((b"OrderedDict", &[pairs])) => pickle.items(pairs),
            _ => &[],
        };
        let pairs = pairs.iter().filter_map(|&pair| match *pickle.items(pair) {
            [key, value] => Some((key, value)),
            _ => None,
        });
        let items = (0..).map(Value::Integer).zip(object.items.iter().copied());
        for (key, child) in object.entries.iter().copied().chain(pairs).chain(items) {
            let key = match (key, child) {
                (Value::Text(key), Value::Object(_)) if key.len() < LONGEST_NAME => {
                    String::from_utf8_lossy(key)
                }
                (Value::Integer(key), Value::Object(_)) => key.to_string().into(),
                _ => continue,
            };
            let path = if path.is_empty() { key.into() } else { format!("{path}.{key}") };
            if path.len() <= LONGEST_NAME {
                self.visit(child, &path)?;
            }
        }
        self.visit(object.state, path)
    }

    /// Names the tensors of a whole `nn.Module` as its `state_dict()` would.
    fn visit_module(&mut self, class: Option<&[u8]>, state: Value<'a>, path: &str) -> Result<()> {
        let activation = match (class, self.pickle.get(state, "nonlinearity")) {
            (Some(b"Linear"), _) => Some(Activation::Linear),
            (Some(b"RNN" | b"RNNCell"), Some(Value::Text(b"tanh"))) => Some(Activation::Tanh),
            (Some(b"RNN" | b"RNNCell"), Some(Value::Text(b"relu"))) => Some(Activation::Relu),
            _ => None,
        };
        self.found.1.extend(activation.map(|activation| (path.into(), activation)));
        for key in ["_parameters", "_buffers", "_modules"] {
            self.visit(self.pickle.get(state, key).unwrap_or_default(), path)?;
        }
        Ok(())
    }

    fn tensor(&self, value: Value<'a>, path: &str) -> Result<Option<Tensor>> {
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
            let other = Element::Other("sparse, quantised or meta".into());
            let is_tensor = name.starts_with(b"_rebuild_");
            return Ok(is_tensor.then(|| Tensor::row_major(other, Vec::new(), Bytes::new())));
        }
        let sizes = |tuple: Value| {
            let items = Some(pickle.items(tuple)).filter(|items| items.len() <= bounds::AXES)?;
            items.iter().map(size).collect::<Option<Vec<_>>>()
        };
        let rebuild = || {
            let &[storage, offset, shape, strides, ..] = arguments else { return None };
            let storage = Storage::new(pickle, storage)?;
            Some(Tensor {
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
