//! A recurrent layer as the kernels see it: its phases, its tape, and its weights.

use minijinja::Value;

use super::cell_packing::{CellPacker, UnitConstant};
use super::cell_text::Text;
use super::matmul::WeightMatrix;
use super::packing::Packing;
use super::stages::{self, Field, StagePlace, Stages};
use super::tensor::BufferView;
use crate::{Cell, Direction, Recurrent};

/// Up to this many input features are cheaper to multiply inside the recurrent kernel than to
/// send through memory as a sum for each gate.
const NARROW_INPUTS: usize = 4;

/// A recurrent layer, laid out for the device. The direction is its dispatches' z index.
#[derive(Clone, Debug)]
pub(super) struct Recurrence {
    pub directions: usize,
    /// Whether those are really layers of a [wavefront](super::wavefront), which all run forward.
    pub is_layered: bool,
    pub heads: usize,
    pub inputs: usize,
    /// The larger of `H` and `P`, for one head.
    pub width: usize,
    /// `P`
    pub outputs: usize,
    /// `G·H`
    pub sums: usize,
    /// The values that a direction tapes for each row and step, beside its sums.
    pub tape_width: usize,
    /// Whether direction 0 runs from the last step to the first.
    pub reverse: bool,
    /// Where each direction's state starts in a row of the state.
    pub state: Vec<usize>,
    /// The floats of one direction's state.
    pub state_width: usize,
    /// Where that has the factors of any recurrent dropout.
    pub mask_column: Option<usize>,
    /// `None` where the input is narrow.
    pub projection: Option<WeightMatrix>,
    pub constants: BufferView,
    pub constant_rows: usize,
    /// The forward pass, and in training the backward one.
    pub passes: Vec<Phases>,
    /// For each direction, the blocks of its parameters' gradients.
    pub gradients: Vec<Vec<GradientBlock>>,
}

/// The exchanges of one timestep.
#[derive(Clone, Debug)]
pub(super) struct Phases {
    /// The gates, units and K of each, for one head. Means have no K.
    pub sizes: Vec<[usize; 3]>,
    pub weights: BufferView,
    /// The longest vector with its padding.
    pub stride: usize,
    /// The weights that kernels may read from a direction's first.
    pub reach: usize,
    /// The `phases` and the `cell` that the shaders see.
    pub value: Value,
    pub cell: Value,
    /// The registers that a thread spends on each entry whose rule it applies: the state, the
    /// addresses, and what it has read for this step and for the next.
    pub entry_registers: usize,
}

/// The floats that a phase of this size reads. Each mean's are whole vec4s.
pub(super) fn vector_length([gates, units, k]: [usize; 3]) -> usize {
    if k > 0 { k } else { gates * units.next_multiple_of(4) }
}

impl Phases {
    pub fn longest_vector(&self) -> usize {
        self.sizes.iter().copied().map(vector_length).max().unwrap_or(1)
    }
}

/// Where one side of a weight gradient's outer product starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FactorStart {
    Input,
    Gates(usize),
    Tape(usize),
}

/// Each side comes with its width, and the offsets are in the flat parameters.
#[derive(Clone, Debug)]
pub(super) struct GradientBlock {
    pub left: (FactorStart, usize),
    /// What it multiplied, and the weights.
    pub right: Option<(FactorStart, usize, usize)>,
    /// What gets its plain sum over the positions: a bias, or vectors.
    pub sum: Option<usize>,
}

/// The floats of one direction's state in a row: `h`, the other states, any mask, and the values
/// that pass between the dispatches of one timestep.
pub(super) fn state_width(cell: &Cell, stages: &[Stages]) -> usize {
    let carried = stages.iter().map(|it| it.carried).max().unwrap_or(0);
    let scratch = usize::from(stages[0].has_mask()) + carried;
    cell.outputs() + cell.cell_width() + scratch * cell.units().max(cell.outputs())
}

/// Where each field lies in a direction's tape.
#[derive(Default)]
pub(super) struct TapeLayout {
    offsets: Vec<(Field, usize)>,
    /// The means of one head. They lie side by side.
    pub means: usize,
    pub width: usize,
}

impl TapeLayout {
    fn new(cell: &Cell, backward: &Stages) -> Self {
        let (mut this, step) = (Self::default(), &backward.step);
        let loaded =
            Vec::from_iter(backward.loads().filter_map(|it| {
                if let StagePlace::Tape(field) = it { Some(field) } else { None }
            }));
        let operands = (0..step.products.len()).map(|product| stages::operand(step, product));
        for field in
            operands.chain(loaded.iter().copied().filter(|it| matches!(it, Field::State(_))))
        {
            this.add([field], if field == Field::State(0) { cell.outputs() } else { cell.units() });
        }
        for (index, product) in step.products.iter().enumerate() {
            let apart = (0..product.blocks.len()).filter(|&at| product.blocks[at].merged.is_none());
            this.add(
                apart.map(|at| Field::Block(index, at)),
                if product.is_projection { cell.outputs() } else { cell.units() },
            );
        }
        this.add((0..step.gradients[2].len()).map(Field::VectorGradient), cell.units());
        let means = Vec::from_iter(loaded.into_iter().filter(|it| matches!(it, Field::Mean(_))));
        this.means = means.len();
        let end = this.width + (cell.heads * this.means).next_multiple_of(4);
        this.add(means, 1);
        Self { width: end, ..this }
    }

    /// Adds fields with no gap between them, unless they are there. The next starts a vec4.
    fn add(&mut self, fields: impl IntoIterator<Item = Field>, width: usize) {
        for field in fields {
            if self.offsets.iter().all(|it| it.0 != field) {
                self.offsets.push((field, self.width));
                self.width += width;
            }
        }
        self.width = self.width.next_multiple_of(4);
    }

    pub fn offset(&self, field: Field) -> usize {
        self.offsets.iter().find(|it| it.0 == field).expect("the tape has it").1
    }
}

impl Recurrence {
    pub fn new(
        layer: &Recurrent,
        index: usize,
        stages: &[Stages],
        state: Vec<usize>,
        packing: &mut Packing,
    ) -> Self {
        let (cells, cell) = (layer.cells(), &layer.cells()[0]);
        let tape =
            stages.get(1).map(|backward| TapeLayout::new(cell, backward)).unwrap_or_default();
        // Training has no binding to spare for the input.
        let narrow_inputs =
            if cell.inputs() <= NARROW_INPUTS && stages.len() == 1 { cell.inputs() } else { 0 };
        let mut packer = CellPacker { cells, step: &stages[0].step, layer: index, packing };
        let constants = UnitConstant::all(&stages[0], cell.rule.gates(), narrow_inputs);
        let passes = stages.iter().enumerate().map(|(way, stages)| {
            let text = Text {
                layer,
                stages,
                tape: &tape,
                constants: &constants,
                narrow_inputs,
                is_backward: way == 1,
            };
            packer.phases(&text)
        });
        Self {
            directions: cells.len(),
            is_layered: false,
            heads: cell.heads,
            inputs: cell.inputs(),
            width: cell.units().max(cell.outputs()) / cell.heads,
            outputs: cell.outputs(),
            sums: cell.input_weights.nrows(),
            tape_width: tape.width,
            reverse: layer.direction() == Direction::Reverse,
            state,
            state_width: state_width(cell, stages),
            mask_column: stages[0].has_mask().then(|| cell.outputs() + cell.cell_width()),
            passes: passes.collect(),
            projection: (narrow_inputs == 0).then(|| packer.projection()),
            constants: packer.constants(&constants),
            constant_rows: constants.len(),
            gradients: (0..cells.len())
                .filter(|_| stages.len() > 1)
                .map(|it| packer.gradients(it, &tape))
                .collect(),
        }
    }

    /// The floats for each row and step: every direction's sums, then every direction's tape.
    pub fn gates_width(&self) -> usize {
        self.tape_start() + self.directions * self.tape_width
    }

    pub fn tape_start(&self) -> usize {
        (self.directions * self.sums).next_multiple_of(4)
    }

    /// The floats of one direction's vectors in the step kernel, at most.
    pub fn vector_width(&self) -> usize {
        self.heads * self.passes.iter().map(|pass| pass.stride).max().unwrap_or(4)
    }

    /// The layer's own part of the rows' lines of state.
    pub fn own_state(&self, lines: BufferView) -> BufferView {
        let apart = self.state.get(1).map_or(0, |second| second - self.state[0]);
        lines.starting(0, 0, self.state[0]).with_z_stride(apart)
    }
}
