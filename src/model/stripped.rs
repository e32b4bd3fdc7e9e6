//! A model that leaves its matrices to a backend, so that a runner holds them only once.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use ndarray::{Array, Dimension};

use super::parameters::ParameterPlace;
use super::{CompactMatrix, Layer, Model};
use crate::Result;

/// Holds the matrices that were stripped from a model.
pub(crate) trait MatrixSource: Send + Sync {
    /// Writes the matrix that starts at this offset of the flat parameters.
    fn restore(&self, offset: usize, target: &mut [f32]);
}

/// A model's layers. Reading them restores any matrices that were stripped, once for all clones.
#[derive(Clone)]
pub(super) struct LayerList {
    held: Arc<[Layer]>,
    restorer: Option<Arc<Restorer>>,
}

struct Restorer {
    source: Arc<dyn MatrixSource>,
    places: Vec<ParameterPlace>,
    whole: OnceLock<Arc<[Layer]>>,
}

impl LayerList {
    pub fn new(layers: Arc<[Layer]>) -> Self {
        Self { held: layers, restorer: None }
    }

    /// Copies them first, unless they are this list's alone.
    pub fn make_mut(&mut self) -> Result<&mut [Layer]> {
        if self.restorer.is_some() || Arc::get_mut(&mut self.held).is_none() {
            let copy = |layer: &Layer| layer.with_matrices(|_, _| false);
            *self = Self::new(self.iter().map(copy).collect::<Result<_>>()?);
        }
        Ok(Arc::make_mut(&mut self.held))
    }
}

impl Deref for LayerList {
    type Target = [Layer];

    #[inline]
    fn deref(&self) -> &[Layer] {
        match &self.restorer {
            None => &self.held,
            Some(restorer) => restorer.whole.get_or_init(|| restorer.restore(&self.held)),
        }
    }
}

impl PartialEq for LayerList {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for LayerList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(formatter)
    }
}

impl Restorer {
    #[cold]
    fn restore(&self, stripped: &[Layer]) -> Arc<[Layer]> {
        let mut layers = stripped.to_vec();
        for place in &self.places {
            let mut values = vec![0.0; place.range.len()];
            self.source.restore(place.range.start, &mut values);
            layers[place.layer].set_matrix(place, values);
        }
        layers.into()
    }
}

/// Gives an array that was stripped its values again.
pub(super) fn refill<D: Dimension>(array: &mut Array<f32, D>, values: Vec<f32>) {
    let mut shape = array.raw_dim();
    shape[1] = 1;
    shape[1] = values.len() / shape.size();
    *array = Array::from_shape_vec(shape, values).expect("they are the values that it had");
}

/// An array with the same rows, and no values.
pub(super) fn strip<D: Dimension>(array: &Array<f32, D>) -> Array<f32, D> {
    let mut shape = array.raw_dim();
    shape[1] = 0;
    Array::zeros(shape)
}

impl Model {
    /// The layers, of whose matrices only the number of rows may be read. A runner's model has
    /// these at hand, so it is what a call reads.
    #[inline]
    pub(crate) fn outlines(&self) -> &[Layer] {
        &self.layers.held
    }

    /// Without the matrices that start at the offsets of the flat parameters which `is_held` accepts.
    /// Until it is [given a source](Self::restored_by), only its outlines may be read.
    pub(crate) fn stripped(&self, is_held: impl Fn(usize) -> bool) -> Result<Self> {
        let strip = |(index, layer): (usize, &Layer)| {
            layer.with_matrices(|cell, role| {
                self.range(index, cell, role).is_some_and(|range| is_held(range.start))
            })
        };
        let layers = self.layers.iter().enumerate().map(strip).collect::<Result<_>>()?;
        Ok(Self { layers: LayerList::new(layers), structure: self.structure.clone() })
    }

    /// A stripped model that gets its matrices back from `source` if they are ever read.
    pub(crate) fn restored_by(&self, source: Arc<dyn MatrixSource>) -> Self {
        let places = self.structure.parameters.iter();
        let places = places.filter(|place| self.array(place).is_empty()).cloned().collect();
        let restorer = Some(Arc::new(Restorer { source, places, whole: OnceLock::new() }));
        let layers = LayerList { held: self.layers.held.clone(), restorer };
        Self { layers, structure: self.structure.clone() }
    }

    /// A clone that restores matrices for itself alone, so that they go when it does.
    pub(crate) fn detached(&self) -> Self {
        let Some(restorer) = &self.layers.restorer else { return self.clone() };
        let whole =
            restorer.whole.get().cloned().unwrap_or_else(|| restorer.restore(&self.layers.held));
        Self { layers: LayerList::new(whole), structure: self.structure.clone() }
    }

    /// The same model with its matrices held in its precision, and not as f32.
    pub(crate) fn compacted(&self) -> Result<Self> {
        let mut matrices = Vec::new();
        for place in &self.structure.parameters {
            if let Some(format) = place.format(self.precision()) {
                let offset = place.range.start;
                matrices.push((offset, CompactMatrix::new(format, self.flat_from(offset))?));
            }
        }
        Ok(self.stripped(|_| true)?.restored_by(Arc::new(matrices)))
    }
}

/// In the order of their offsets.
impl MatrixSource for Vec<(usize, CompactMatrix)> {
    fn restore(&self, offset: usize, target: &mut [f32]) {
        self[self.partition_point(|it| it.0 < offset)].1.decode(target);
    }
}
