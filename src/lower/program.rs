//! A lowered model: its ops, its values, and the tables that they name.

use std::ops::Range;

use super::emit::OpEmitter;
use super::{FeatureVector, Linear, Op, OpKind, Region, ValueId, differentiate, fuse};
use crate::model::{GradientLayout, TimelineId};
use crate::{Model, Result};

/// What a program is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Inference,
    /// Every gradient that a caller may ask for, those of the parameters in their flat order.
    Gradients,
    /// A trainer's steps: only the gradients that its optimiser needs, and the model's dropout.
    /// `dropout` is whether the trainer has a rate of its own too.
    Training {
        dropout: bool,
    },
}

/// How a call may be cut in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeCut {
    /// Pieces run first to last.
    Forward,
    /// Pieces run last to first.
    Reverse,
    /// States flow both ways. Pieces are right only after several sweeps to and fro.
    Sweeps,
    /// Some step reads what only a whole row gives. Every op is in [`Region::Steps`].
    Never,
}

/// Where a value lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Home {
    /// In the array of the input or output of this index, or of its gradient.
    Input(usize),
    Output(usize),
    InputGradient(usize),
    OutputGradient(usize),
    /// In a buffer that it shares with values that live at other times.
    Shared(usize),
    /// In one of its own, because it passes from one region to another.
    Kept(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct OpValue {
    pub width: usize,
    pub timeline: TimelineId,
    /// `None` if nothing computes it.
    pub home: Option<Home>,
    /// Whether it is a gradient that only those of the inputs need.
    pub for_inputs: bool,
}

/// An embedding's table, `[vocabulary, width]` from this offset in the flat parameters.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Table {
    pub offset: usize,
    pub vocabulary: usize,
    pub width: usize,
    /// The token whose row gets no gradient.
    pub padding_index: Option<u32>,
}

/// A recurrent layer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scan {
    pub layer: usize,
    /// Its entry in the state.
    pub entry: usize,
    /// Whether any forward op or output reads its steps.
    pub is_read: bool,
}

/// What a backward pass is to give, beside the gradient of the initial state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wanted {
    /// Whether its results are final, so that it adds to all sums over time.
    pub counted: bool,
    pub inputs: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct OpProgram {
    pub model: Model,
    pub purpose: Purpose,
    pub cut: TimeCut,
    pub gradients: GradientLayout,
    pub values: Vec<OpValue>,
    pub tables: Vec<Table>,
    pub linears: Vec<Linear>,
    pub scans: Vec<Scan>,
    pub vectors: Vec<FeatureVector>,
    /// In the order of their regions.
    pub forward: Vec<Op>,
    /// In the reverse order of their regions; none for inference.
    pub backward: Vec<Op>,
    /// The value of each of the model's inputs and outputs, and of its gradient if it has one.
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub input_gradients: Vec<Option<ValueId>>,
    pub output_gradients: Vec<ValueId>,
}

impl Purpose {
    pub fn is_trainer(self) -> bool {
        matches!(self, Self::Training { .. })
    }
}

impl OpProgram {
    pub fn new(model: &Model, purpose: Purpose) -> Result<Self> {
        let mut emitter = OpEmitter::new(model, purpose);
        emitter.lower_layers();
        emitter.settle_regions();
        let OpEmitter { mut program, ops, constants, .. } = emitter;
        program.forward = fuse::fuse(&program, ops, fuse::FORWARD_INPUTS);
        if !program.is_training() {
            fuse::fuse_activations(&mut program);
        }
        let read = fuse::readers(program.values.len(), &program.forward);
        for op in &program.forward {
            if let OpKind::Scan(scan) = op.kind {
                let output = op.outputs[0];
                program.scans[scan].is_read =
                    read[output] > 0 || program.values[output].home.is_some();
            }
        }
        if program.is_training() {
            let ops = differentiate::backward(&mut program, &constants);
            let ops = fuse::fuse(&program, ops, fuse::BACKWARD_INPUTS);
            program.backward = fuse::join_neighbours(&program.values, ops);
        }
        program.forward =
            fuse::join_neighbours(&program.values, std::mem::take(&mut program.forward));
        program.assign_buffers();
        Ok(program)
    }

    pub fn is_training(&self) -> bool {
        self.purpose != Purpose::Inference
    }

    /// Whether a recurrent layer has its recurrent dropout.
    pub fn masks_operands(&self, layer: usize) -> bool {
        self.purpose.is_trainer() && self.model.training_options(layer).recurrent_dropout > 0.0
    }

    pub fn has_steps(&self, value: ValueId) -> bool {
        self.model.timelines()[self.values[value].timeline].has_steps()
    }

    /// The indices of a region's forward ops.
    pub fn forward_range(&self, region: Region) -> Range<usize> {
        let start = self.forward.partition_point(|op| op.region < region);
        start..self.forward.partition_point(|op| op.region <= region)
    }

    /// The backward ops of a region that a pass needs.
    pub fn backward_ops(&self, region: Region, wanted: Wanted) -> impl Iterator<Item = &Op> {
        self.backward.iter().filter(move |op| {
            op.region == region
                && (wanted.counted || !matches!(op.kind, OpKind::Reduce(_)))
                && (op.kind.changes_state()
                    || (wanted.counted && op.kind.has_parameter_gradients())
                    || op.outputs.iter().any(|&output| self.is_wanted(output, wanted)))
        })
    }

    pub fn is_wanted(&self, gradient: ValueId, wanted: Wanted) -> bool {
        wanted.inputs || !self.values[gradient].for_inputs
    }

    /// Whether a region has no op, and no input or output.
    pub fn is_idle(&self, region: Region) -> bool {
        self.forward.iter().chain(&self.backward).all(|op| op.region != region)
            && self.inputs_of(region).chain(self.outputs_of(region)).next().is_none()
    }

    /// The indices of the inputs that a region reads in.
    pub fn inputs_of(&self, region: Region) -> impl Iterator<Item = usize> {
        (0..self.inputs.len()).filter(move |&input| self.input_region(input) == region)
    }

    /// Those of the outputs that it gives.
    pub fn outputs_of(&self, region: Region) -> impl Iterator<Item = usize> {
        (0..self.outputs.len()).filter(move |&output| self.output_region(output) == region)
    }

    /// The region before which an input is needed, and after which its gradient is known.
    pub(super) fn input_region(&self, input: usize) -> Region {
        if self.has_steps(self.inputs[input]) { Region::Steps } else { Region::Prologue }
    }

    /// The region after which an output is known, and before which its gradient is needed.
    fn output_region(&self, output: usize) -> Region {
        if self.has_steps(self.outputs[output]) { Region::Steps } else { Region::Epilogue }
    }
}
