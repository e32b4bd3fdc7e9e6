//! A model lowered to stages, each the work of one kind of kernel.

use std::sync::Arc;

use super::cells::Recurrence;
use super::matmul::Matrix;
use super::packing::{Packed, Packing, Transfer};
use super::state::StateLayout;
use super::tensor::Tensor;
use crate::gpu::Precision;
use crate::model::Dropout;
use crate::{
    Activation, Dense, Direction, Layer, Merge, Model, Recurrent, Result, Role, Selector, State,
};

#[derive(Debug)]
pub(crate) struct Outline {
    /// The stages that run at every step, and those after a selector, which run once.
    pub(super) body: Vec<Stage>,
    pub(super) head: Vec<Stage>,
    pub packed: Vec<Packed>,
    pub state: StateLayout,
    /// One line of state, read by every row.
    pub initial_state: Tensor,
    pub parameters: usize,
    /// Whether the weights are padded for the matrix units.
    pub(super) padded: bool,
}

#[derive(Debug)]
pub(super) struct Stage {
    pub operation: Operation,
    pub inputs: usize,
    /// Zero for a recurrent layer of which only the final state is used.
    pub outputs: usize,
}

/// Offsets are into the flat parameters.
#[derive(Debug)]
pub(super) enum Operation {
    Gather {
        table: Matrix,
        offset: usize,
    },
    Linear {
        matrix: Matrix,
        activation: Activation,
        offset: usize,
        bias_offset: Option<usize>,
    },
    Activate(Activation),
    /// Writes its directions side by side.
    Recur(Arc<Recurrence>),
    Merge(Merge),
    Dropout {
        layer: usize,
    },
    Last,
    /// Reads the final `h` of each direction, side by side.
    Final(Arc<Recurrence>),
    Copy,
}

struct Lowering<'a> {
    model: &'a Model,
    training: bool,
    packing: Packing<'a>,
    stages: Vec<Stage>,
    head_start: Option<usize>,
}

impl Outline {
    pub fn new(
        model: &Model,
        precision: Precision,
        training: bool,
        matrix_units: bool,
    ) -> Result<Self> {
        let padded = matrix_units && precision == Precision::F16;
        let state = StateLayout::new(model);
        let mut packing =
            Packing { parameters: model.parameters(), precision, padded, buffers: Vec::new() };
        let first = state.pack(&State::first(model, 1)?, 0..1);
        let initial_state =
            packing.floats(1, state.width(), Vec::new(), vec![(0, first)]).with_row_stride(0);

        let mut lowering =
            Lowering { model, training, packing, stages: Vec::new(), head_start: None };
        let mut offsets = state.offsets().iter().cloned();
        for (index, layer) in model.layers().iter().enumerate() {
            let (inputs, outputs) = (model.widths()[index], model.widths()[index + 1]);
            if training && Dropout::applies_before(model, index) {
                lowering.push(Operation::Dropout { layer: index }, inputs);
            }
            match layer {
                Layer::Embedding(embedding) => {
                    let table = lowering.packing.table(embedding.table.nrows(), outputs);
                    lowering.push(Operation::Gather { table, offset: 0 }, outputs);
                }
                Layer::Dense(dense) => lowering.dense(index, dense),
                Layer::Recurrent(layer) => {
                    lowering.recurrent(index, layer, offsets.next().unwrap_or_default())
                }
                Layer::Activation(activation) => {
                    lowering.push(Operation::Activate(*activation), outputs)
                }
                Layer::Select(Selector::Last) => {
                    lowering.push(Operation::Last, outputs);
                    lowering.head_start = Some(lowering.stages.len());
                    if index + 1 == model.layers().len() {
                        lowering.push(Operation::Copy, outputs);
                    }
                }
                Layer::Select(Selector::Final) => {}
            }
        }
        let Lowering { packing, stages: mut body, head_start, .. } = lowering;
        let head = body.split_off(head_start.unwrap_or(body.len()));
        let (packed, parameters) = (packing.buffers, model.parameter_count());
        Ok(Self { body, head, packed, state, initial_state, parameters, padded })
    }

    pub(super) fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.body.iter().chain(&self.head)
    }

    pub(super) fn recurrences(&self) -> impl Iterator<Item = &Recurrence> {
        self.body.iter().filter_map(|stage| match &stage.operation {
            Operation::Recur(recurrence) => Some(&**recurrence),
            _ => None,
        })
    }

    /// The width of what `@last` keeps, if the model has it.
    pub(super) fn kept(&self) -> Option<usize> {
        self.body
            .last()
            .filter(|stage| matches!(stage.operation, Operation::Last))
            .map(|stage| stage.outputs)
    }

    pub fn has_head(&self) -> bool {
        !self.head.is_empty()
    }
}

impl Lowering<'_> {
    fn push(&mut self, operation: Operation, outputs: usize) {
        let inputs = self.stages.last().map_or(self.model.inputs(), |stage| stage.outputs);
        self.stages.push(Stage { operation, inputs, outputs });
    }

    fn dense(&mut self, index: usize, dense: &Dense) {
        let (outputs, inputs) = dense.weights.dim();
        let offset =
            self.packing.offset(index, 0, Role::Weights).expect("a dense layer has weights");
        let bias_offset = self.packing.offset(index, 0, Role::Bias);
        let transfers = bias_offset.map(|source| vec![Transfer::block(source, 1, outputs, 0, 0)]);
        let bias =
            transfers.map(|transfers| self.packing.floats(1, outputs, transfers, Vec::new()));
        let matrix = Matrix { bias, ..self.packing.matrix(&[offset], outputs, inputs) };
        // The backward pass needs the sums from before the activation.
        let fused = dense.activation.is_pointwise() && !self.training;
        let activation = if fused { dense.activation } else { Activation::Linear };
        self.push(Operation::Linear { matrix, activation, offset, bias_offset }, outputs);
        if activation != dense.activation {
            self.push(Operation::Activate(dense.activation), outputs);
        }
    }

    fn recurrent(&mut self, index: usize, layer: &Recurrent, state: Vec<usize>) {
        let recurrence =
            Arc::new(Recurrence::new(layer, index, state, self.training, &mut self.packing));
        let both = recurrence.directions * recurrence.outputs;
        if self.model.selector() == Some((index + 1, Selector::Final)) {
            self.push(Operation::Recur(recurrence.clone()), 0);
            self.head_start = Some(self.stages.len());
            self.push(Operation::Final(recurrence), both);
        } else {
            self.push(Operation::Recur(recurrence), both);
        }
        if let Direction::Both(merge) = layer.direction()
            && merge != Merge::Concat
        {
            self.push(Operation::Merge(merge), layer.outputs());
        }
    }
}
