//! The names and shapes of a file's tensors, for a caller who wants them as they are stored.

use std::collections::HashSet;
use std::fmt::Write;

use super::tensor::{DataType, StoredTensor};
use super::{names, shown, unique};
use crate::{Error, Result};

/// Tensors beyond this many are counted and not listed.
const MOST_LISTED: usize = 50;

/// What is known of a tensor before its values are read.
pub(super) struct TensorInfo {
    pub name: String,
    /// `None` unless it holds floats. Any other is kept so that an error can say what it holds.
    pub shape: Option<Vec<usize>>,
}

impl TensorInfo {
    pub fn of((name, tensor): &(String, StoredTensor)) -> Self {
        let is_float = !matches!(tensor.element, DataType::Other(_));
        Self { name: name.clone(), shape: is_float.then(|| tensor.shape.clone()) }
    }
}

/// A source's tensors in its own order, each under a name that no other has.
pub(super) struct Catalog(Vec<TensorInfo>);

impl Catalog {
    pub fn new(mut tensors: Vec<TensorInfo>) -> Self {
        let mut taken = HashSet::new();
        tensors.iter_mut().for_each(|tensor| tensor.name = unique(&tensor.name, &mut taken));
        Self(tensors)
    }

    pub fn floats(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.0.iter().filter_map(|tensor| Some((&*tensor.name, tensor.shape.as_deref()?)))
    }

    /// The index of the tensor with this name, which must have this many axes if any are given.
    pub fn find(&self, name: &str, axes: Option<usize>) -> Result<usize> {
        let found =
            names::find(name, &self.0, |tensor| &tensor.name, |tensor| tensor.shape.is_some())?;
        let index = found.ok_or_else(|| {
            Error::Invalid(format!("the file has no tensor `{}`\n{}", shown(name), self.listing()))
        })?;
        match (&self.0[index], axes) {
            (TensorInfo { name, shape: Some(shape) }, Some(axes)) if shape.len() != axes => {
                Err(Error::Invalid(format!(
                    "tensor `{}` has shape {}, and a {axes}-dimensional array was asked for",
                    shown(name),
                    shown(&format!("{shape:?}"))
                )))
            }
            _ => Ok(index),
        }
    }

    fn listing(&self) -> String {
        let count = self.floats().count();
        if count == 0 {
            return "The file has no float tensors.".into();
        }
        let mut text = "The file has these float tensors:".to_string();
        for (name, shape) in self.floats().take(MOST_LISTED) {
            let _ = write!(text, "\n  {} {}", shown(name), shown(&format!("{shape:?}")));
        }
        if count > MOST_LISTED {
            let _ = write!(text, "\n  and {} more", count - MOST_LISTED);
        }
        text
    }
}
