//! Which of a Keras layer's weights are frozen, and the ties between its calls.

use serde_json::Value;

use super::config::items;
use crate::Layer;
use crate::model::LayerTraining;

/// Describes the training of the layers that one call of a Keras layer becomes, in their order.
pub(super) struct CallTraining<'a> {
    /// For each of its cells, or once for the whole layer.
    frozen: &'a [bool],
    cells: usize,
    /// Each call counts its arrays from the same number, which ties them.
    next_tie: u64,
}

impl<'a> CallTraining<'a> {
    pub fn new(part: usize, frozen: &'a [bool]) -> Self {
        Self { frozen, cells: 0, next_tie: (part as u64) << 32 }
    }

    pub fn next(&mut self, layer: &Layer) -> LayerTraining {
        let first = self.cells;
        self.cells += layer.as_recurrent().map_or(0, |layer| layer.cells().len());
        LayerTraining::of(layer, |cell, _| {
            let is_frozen = self.frozen.get(first + cell).or(self.frozen.last()) == Some(&true);
            self.next_tie += 1;
            (if is_frozen { 0.0 } else { 1.0 }, Some(self.next_tie))
        })
    }
}

pub(super) fn is_frozen(layer: &Value) -> bool {
    layer["config"]["trainable"] == false
}

/// Whether each innermost layer or cell is frozen, by itself or by what is around it. The recursion
/// is bounded by the JSON parser's limit on nesting.
pub(super) fn frozen_cells(layer: &Value, is_within_frozen: bool) -> Vec<bool> {
    let (config, is_frozen) = (&layer["config"], is_within_frozen || is_frozen(layer));
    let inner = ["layer", "backward_layer", "cell"].map(|key| &config[key]).into_iter();
    let inner = inner.chain(items(&config["cells"]).into_iter().flatten());
    let inner = inner.filter(|it| it.is_object()).flat_map(|it| frozen_cells(it, is_frozen));
    Some(Vec::from_iter(inner)).filter(|all| !all.is_empty()).unwrap_or(vec![is_frozen])
}
