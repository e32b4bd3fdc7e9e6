//! A range of a model's layers, packed for one instruction set.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::buffer::{self, Buffer};
use super::cell::PackedCell;
use super::kernels::Kernels;
use super::matrix::Packed;
use super::pool::Threads;
use crate::model::Dropout;
use crate::{Activation, Direction, Layer, Merge, Model, Result, Role};

/// Finds an array of one layer or cell, in row-major order.
pub(super) type Source<'a> = dyn Fn(Role) -> Option<&'a [f32]> + 'a;

pub(super) struct Weights {
    pub kernels: Arc<dyn Kernels>,
    /// The embedding, if the range starts with it.
    pub table: Option<Buffer>,
    pub ops: Vec<Op>,
    /// The features that enter the first op, after any embedding.
    pub inputs: usize,
    pub outputs: usize,
    /// The multiplications for each position.
    pub work: u64,
    /// Whether chunks of time go last to first; `None` if cells run both ways, and so need the
    /// whole sequence at once.
    pub reverse: Option<bool>,
}

/// A layer, or half of a dense one.
pub(super) struct Op {
    /// Its index in the model.
    pub layer: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub kind: OpKind,
    /// Whether dropout works on its input.
    pub takes_dropout: bool,
}

impl Op {
    pub fn cells(&self) -> &[PackedCell] {
        match &self.kind {
            OpKind::Recurrent { cells, .. } => cells,
            _ => &[],
        }
    }

    /// The width of its output, or zero where its one cell's `h` is the output.
    pub fn own_outputs(&self) -> usize {
        if self.cells().len() == 1 { 0 } else { self.outputs }
    }
}

pub(super) enum OpKind {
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
        let mut weights = Self::zeros(model, layers, kernels, trained)?;
        let arrays: HashMap<_, _> = (model.parameters().into_iter())
            .map(|array| ((array.layer, array.cell, array.role), array.values.to_slice()))
            .collect();
        weights.load(&Threads::ONE, &|layer, cell, role| *arrays.get(&(layer, cell, role))?);
        Ok(weights)
    }

    /// The same with every trainable value zero.
    pub fn zeros(
        model: &Model,
        layers: Range<usize>,
        kernels: Arc<dyn Kernels>,
        trained: bool,
    ) -> Result<Self> {
        let (tile, widths) = (kernels.tile(), model.widths());
        let (mut table, mut ops, mut work) = (None, Vec::new(), 0);
        for layer in layers.clone() {
            let (inputs, outputs) = (widths[layer], widths[layer + 1]);
            let mut push = |inputs, kind| {
                let has_weights = !matches!(kind, OpKind::Activation(_));
                let takes_dropout = has_weights && Dropout::applies_before(model, layer);
                ops.push(Op { layer, inputs, outputs, kind, takes_dropout });
            };
            match &model.layers()[layer] {
                Layer::Embedding(embedding) => {
                    table = Some(Buffer::zeros(embedding.table.nrows(), outputs)?);
                }
                Layer::Dense(dense) => {
                    work += dense.weights.len() as u64;
                    push(inputs, OpKind::Linear(Packed::new(inputs, outputs, tile, trained)?));
                    if dense.activation != Activation::Linear {
                        push(outputs, OpKind::Activation(dense.activation));
                    }
                }
                Layer::Activation(function) => push(inputs, OpKind::Activation(*function)),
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
                    push(inputs, OpKind::Recurrent { cells, merge, state });
                }
                Layer::Select(_) => unreachable!("callers cut the model at its selector"),
            }
        }
        let inputs = widths[layers.start + usize::from(table.is_some())];
        let cells = ops.iter().flat_map(Op::cells);
        let reverse =
            [false, true].into_iter().find(|&way| cells.clone().all(|cell| cell.reverse == way));
        Ok(Self { kernels, table, ops, inputs, outputs: widths[layers.end], work, reverse })
    }

    /// Replaces the trainable values with those that `source(layer, cell, role)` finds.
    pub fn load<'a>(
        &mut self,
        threads: &Threads,
        source: &'a dyn Fn(usize, usize, Role) -> Option<&'a [f32]>,
    ) {
        let weights = |layer| source(layer, 0, Role::Weights).expect("the layer has weights");
        if let Some(table) = &mut self.table {
            for (token, values) in weights(0).chunks(self.inputs).enumerate() {
                buffer::copy(values, table.row_mut(token));
            }
        }
        for &mut Op { layer, ref mut kind, .. } in &mut self.ops {
            match kind {
                OpKind::Linear(matrix) => {
                    let (weights, bias) = (weights(layer), source(layer, 0, Role::Bias));
                    matrix.load(threads, weights, &|column| column);
                    matrix.forward.set_bias(&|column| bias.map_or(0.0, |bias| bias[column]));
                }
                OpKind::Recurrent { cells, .. } => {
                    for (index, cell) in cells.iter_mut().enumerate() {
                        cell.load(threads, &move |role| source(layer, index, role));
                    }
                }
                OpKind::Activation(_) => {}
            }
        }
    }

    /// Every cell, with the index of its layer in a `State` and its own index in that layer.
    pub fn cells(&self) -> impl Iterator<Item = (usize, usize, &PackedCell)> {
        self.ops.iter().flat_map(|op| {
            let (cells, state) = match &op.kind {
                OpKind::Recurrent { cells, state, .. } => (cells.as_slice(), *state),
                _ => (&[][..], 0),
            };
            cells.iter().enumerate().map(move |(index, cell)| (state, index, cell))
        })
    }
}
