//! A range of a model's layers, packed for one instruction set.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::buffer::{self, Buffer};
use super::cell::PackedCell;
use super::kernels::Kernels;
use super::matrix::Packed;
use super::team::Team;
use crate::model::Dropout;
use crate::{Activation, Direction, Layer, Merge, Model, Result, Role};

/// Finds an array of one layer or cell, in row-major order.
pub(super) type Source<'a> = dyn Fn(Role) -> Option<&'a [f32]> + 'a;

pub(super) struct Weights {
    pub kernels: Arc<dyn Kernels>,
    /// The embedding, if the range starts with it.
    pub table: Option<Buffer>,
    pub stages: Vec<Stage>,
    /// The features that enter the first stage, after any embedding.
    pub inputs: usize,
    pub outputs: usize,
    /// The multiplications for each item.
    pub work: u64,
    /// Whether chunks of time go last to first; `None` if cells run both ways, and so need the
    /// whole sequence at once.
    pub reverse: Option<bool>,
}

/// A layer, or half of a dense one.
pub(super) struct Stage {
    /// Its index in the model.
    pub layer: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub operation: Operation,
    /// Whether dropout works on its input.
    pub takes_dropout: bool,
}

impl Stage {
    pub fn cells(&self) -> &[PackedCell] {
        match &self.operation {
            Operation::Recurrent { cells, .. } => cells,
            _ => &[],
        }
    }

    /// The width of its output, or zero where its one cell's `h` is the output.
    pub fn own_outputs(&self) -> usize {
        if self.cells().len() == 1 { 0 } else { self.outputs }
    }
}

pub(super) enum Operation {
    Linear(Packed),
    Activation(Activation),
    Recurrent {
        cells: Vec<PackedCell>,
        merge: Option<Merge>,
        /// Its index in a `State`.
        state: usize,
    },
}

impl Weights {
    /// Packs layers that hold no selector.
    pub fn new(
        model: &Model,
        layers: Range<usize>,
        kernels: Arc<dyn Kernels>,
        trained: bool,
    ) -> Result<Self> {
        let (tile, widths) = (kernels.tile(), model.widths());
        let (mut table, mut stages, mut work) = (None, Vec::new(), 0);
        for layer in layers.clone() {
            let (inputs, outputs) = (widths[layer], widths[layer + 1]);
            let mut push = |inputs, operation| {
                let has_weights = !matches!(operation, Operation::Activation(_));
                let takes_dropout = has_weights && Dropout::applies_before(model, layer);
                stages.push(Stage { layer, inputs, outputs, operation, takes_dropout });
            };
            match &model.layers()[layer] {
                Layer::Embedding(embedding) => {
                    table = Some(Buffer::zeros(embedding.table.nrows(), outputs)?);
                }
                Layer::Dense(dense) => {
                    work += dense.weights.len() as u64;
                    push(inputs, Operation::Linear(Packed::new(inputs, outputs, tile, trained)?));
                    if dense.activation != Activation::Linear {
                        push(outputs, Operation::Activation(dense.activation));
                    }
                }
                Layer::Activation(function) => push(inputs, Operation::Activation(*function)),
                Layer::Recurrent(recurrent) => {
                    let mut cells = Vec::new();
                    for (index, cell) in recurrent.cells().iter().enumerate() {
                        let packed =
                            PackedCell::new(cell, recurrent.is_reverse(index), tile, trained)?;
                        work += (packed.input_weights() + packed.recurrent_weights()) as u64;
                        cells.push(packed);
                    }
                    let merge = match recurrent.direction() {
                        Direction::Both(merge) => Some(merge),
                        Direction::Forward | Direction::Reverse => None,
                    };
                    let state =
                        model.layers()[..layer].iter().filter_map(Layer::as_recurrent).count();
                    push(inputs, Operation::Recurrent { cells, merge, state });
                }
                Layer::Select(_) => unreachable!("callers cut the model at its selector"),
            }
        }
        let inputs = widths[layers.start + usize::from(table.is_some())];
        let cells = stages.iter().flat_map(Stage::cells);
        let reverse =
            [false, true].into_iter().find(|&way| cells.clone().all(|cell| cell.reverse == way));
        let mut weights =
            Self { kernels, table, stages, inputs, outputs: widths[layers.end], work, reverse };
        let arrays: HashMap<_, _> = (model.parameters().into_iter())
            .map(|array| ((array.layer, array.cell, array.role), array.values.to_slice()))
            .collect();
        weights.load(&Team::SOLO, &|layer, cell, role| *arrays.get(&(layer, cell, role))?);
        Ok(weights)
    }

    /// Replaces the trainable values with those that `source(layer, cell, role)` finds.
    pub fn load<'a>(
        &mut self,
        team: &Team,
        source: &'a dyn Fn(usize, usize, Role) -> Option<&'a [f32]>,
    ) {
        let weights = |layer| source(layer, 0, Role::Weights).expect("the layer has weights");
        if let Some(table) = &self.table {
            for (token, values) in weights(0).chunks(self.inputs).enumerate() {
                buffer::write(values, table.rows().row(token));
            }
        }
        for &mut Stage { layer, ref mut operation, .. } in &mut self.stages {
            match operation {
                Operation::Linear(matrix) => {
                    let (weights, bias) = (weights(layer), source(layer, 0, Role::Bias));
                    matrix.load(team, weights, &|column| column);
                    matrix.forward.set_bias(&|column| bias.map_or(0.0, |bias| bias[column]));
                }
                Operation::Recurrent { cells, .. } => {
                    for (index, cell) in cells.iter_mut().enumerate() {
                        cell.load(team, &move |role| source(layer, index, role));
                    }
                }
                Operation::Activation(_) => {}
            }
        }
    }

    /// Every cell, with the index of its layer in a `State` and its own index in that layer.
    pub fn cells(&self) -> impl Iterator<Item = (usize, usize, &PackedCell)> {
        self.stages.iter().flat_map(|stage| {
            let (cells, state) = match &stage.operation {
                Operation::Recurrent { cells, state, .. } => (cells.as_slice(), *state),
                _ => (&[][..], 0),
            };
            cells.iter().enumerate().map(move |(index, cell)| (state, index, cell))
        })
    }
}
