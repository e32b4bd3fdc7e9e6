//! Arrays under the names of a model's inputs or outputs.

use std::ops::Index;

use ndarray::ArrayD;

/// Arrays by name, in the model's order. Indexing with a name that is not among them panics;
/// [`get`](Self::get) does not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamedArrays(pub Vec<(String, ArrayD<f32>)>);

impl NamedArrays {
    /// The array of this name.
    pub fn get(&self, name: &str) -> Option<&ArrayD<f32>> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, array)| array)
    }

    /// The arrays, in order.
    pub fn arrays(&self) -> impl ExactSizeIterator<Item = &ArrayD<f32>> {
        self.0.iter().map(|(_, array)| array)
    }

    pub(crate) fn views_mut(
        &mut self,
    ) -> impl ExactSizeIterator<Item = ndarray::ArrayViewMutD<'_, f32>> {
        self.0.iter_mut().map(|(_, array)| array.view_mut())
    }
}

impl Index<&str> for NamedArrays {
    type Output = ArrayD<f32>;

    fn index(&self, name: &str) -> &Self::Output {
        self.get(name).unwrap_or_else(|| panic!("there is no array named {name:?}"))
    }
}
