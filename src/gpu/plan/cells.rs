//! Each kind of cell as the recurrent kernels see it: its phases, its tape, and its weights.

use minijinja::{Value, context};

use super::cell_packing::{
    BIAS, CellPacker, INITIAL_CELL, INITIAL_HIDDEN, INPUT_WEIGHTS, PEEPHOLES,
};
use super::matmul::Matrix;
use super::packing::Packing;
use super::tensor::Tensor;
use crate::gpu::shader::activation_value;
use crate::{Cell, Direction, GruReset, Recurrent, Role, Rule};

/// Up to this many input features are cheaper to multiply inside the recurrent kernel than to
/// send through memory as a sum for each gate.
const NARROW_INPUTS: usize = 4;

/// A recurrent layer, laid out for the device. The direction is its dispatches' z index.
#[derive(Debug)]
pub(super) struct Recurrence {
    pub directions: usize,
    pub inputs: usize,
    /// The larger of `H` and `P`.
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
    /// `None` where the input is narrow.
    pub projection: Option<Matrix>,
    pub constants: Tensor,
    pub constant_rows: usize,
    gates: usize,
    /// The values of `constants` that a lane keeps, beside its initial state.
    kept_constants: usize,
    /// The forward pass, and in training the backward one.
    pub passes: Vec<Phases>,
    /// For each direction, the blocks of its parameters' gradients.
    pub gradients: Vec<Vec<GradientBlock>>,
    /// The `cell` that the shaders see.
    pub value: Value,
}

/// The products of one timestep.
#[derive(Debug)]
pub(super) struct Phases {
    /// The gates, units and K of each.
    pub sizes: Vec<[usize; 3]>,
    pub weights: Tensor,
    /// The longest sum with its padding.
    pub stride: usize,
    /// The weights that kernels may read from a direction's first.
    pub reach: usize,
    pub value: Value,
}

impl Phases {
    /// The longest sum.
    pub fn k(&self) -> usize {
        self.sizes.iter().map(|&[.., k]| k).max().unwrap_or(1)
    }
}

/// Where one side of a weight gradient's outer product lies.
#[derive(Clone, Copy, Debug)]
pub(super) enum Field {
    Input,
    Gates(usize),
    Tape(usize),
}

#[derive(Debug)]
pub(super) struct GradientBlock {
    pub left: (Field, usize),
    pub right: (Field, usize),
    /// Offsets in the flat parameters.
    pub weights: usize,
    pub bias: Option<usize>,
}

/// One phase's weights: `gates·units` rows of a parameter array, from `first_row` on.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub role: Role,
    pub first_row: usize,
    pub size: [usize; 3],
    /// For its gradient: where the gradient of its sums lies, and the vector that it multiplied.
    pub gradient: Field,
    pub vector: usize,
}

/// The floats of one direction's state in a row: `h`, then `Lane::cell_state` if the cell uses it.
pub(super) fn state_width(cell: &Cell) -> usize {
    cell.outputs() + if uses_cell_state(cell) { cell.units() } else { 0 }
}

fn uses_cell_state(cell: &Cell) -> bool {
    cell.has_cell_state() || matches!(cell.rule, Rule::Gru { reset: GruReset::Before, .. })
}

pub(super) fn resets_after(cell: &Cell) -> bool {
    matches!(cell.rule, Rule::Gru { reset: GruReset::After, .. })
}

/// Offsets in a direction's tape, which starts with the old `h`. Each field is whole vec4s.
struct TapeLayout {
    saved: usize,
    unprojected: usize,
    hidden_gradient: usize,
    width: usize,
}

impl TapeLayout {
    fn new(cell: &Cell) -> Self {
        let [units, outputs] = [cell.units(), cell.outputs()].map(|size| size.next_multiple_of(4));
        let (saved, unprojected, hidden_gradient) = (outputs, outputs + units, outputs + 2 * units);
        let width = match cell.rule {
            Rule::Elman { .. } => saved,
            _ if cell.projection.is_some() => hidden_gradient + outputs,
            _ => unprojected,
        };
        Self { saved, unprojected, hidden_gradient, width }
    }
}

/// The blocks of recurrent weights whose gradients are one outer product each. They are the
/// phases too, except that a GRU with the reset after takes both of its blocks in one.
fn blocks(cell: &Cell, tape: &TapeLayout) -> Vec<Block> {
    let (units, outputs) = (cell.units(), cell.outputs());
    let block = |first_gate: usize, gates| Block {
        role: Role::RecurrentWeights,
        first_row: first_gate * units,
        size: [gates, units, outputs],
        gradient: Field::Gates(first_gate * units),
        vector: 0,
    };
    match cell.rule {
        Rule::Gru { reset: GruReset::After, .. } => {
            vec![block(0, 2), Block { gradient: Field::Tape(tape.saved), ..block(2, 1) }]
        }
        Rule::Gru { .. } => vec![block(0, 2), Block { vector: tape.saved, ..block(2, 1) }],
        Rule::Lstm { .. } if cell.projection.is_some() => {
            let projection = Block {
                role: Role::Projection,
                first_row: 0,
                size: [1, outputs, units],
                gradient: Field::Tape(tape.hidden_gradient),
                vector: tape.unprojected,
            };
            vec![block(0, 4), projection]
        }
        rule => vec![block(0, rule.gates())],
    }
}

impl Recurrence {
    pub fn new(
        layer: &Recurrent,
        index: usize,
        state: Vec<usize>,
        training: bool,
        packing: &mut Packing,
    ) -> Self {
        let (cells, cell) = (layer.cells(), &layer.cells()[0]);
        let (gates, tape) = (cell.rule.gates(), TapeLayout::new(cell));
        let blocks = blocks(cell, &tape);
        let phases = if resets_after(cell) {
            vec![Block { size: [3, cell.units(), cell.units()], ..blocks[0] }]
        } else {
            blocks.clone()
        };
        // Training has no binding to spare for the input.
        let narrow_inputs =
            if cell.inputs() <= NARROW_INPUTS && !training { cell.inputs() } else { 0 };
        let mut packer = CellPacker { cells, layer: index, packing };
        let passes = [false, true].into_iter().filter(|&backward| training || !backward);
        Self {
            directions: cells.len(),
            inputs: cell.inputs(),
            width: cell.units().max(cell.outputs()),
            outputs: cell.outputs(),
            sums: cell.input_weights.nrows(),
            tape_width: if training { tape.width } else { 0 },
            reverse: layer.direction() == Direction::Reverse,
            state,
            state_width: state_width(cell),
            projection: (narrow_inputs == 0).then(|| packer.projection()),
            constants: packer.constants(narrow_inputs),
            constant_rows: INPUT_WEIGHTS + 4 * narrow_inputs,
            gates,
            kept_constants: gates * (narrow_inputs + usize::from(narrow_inputs > 0))
                + 3 * usize::from(cells.iter().any(|cell| cell.peepholes.is_some())),
            passes: passes.map(|backward| packer.phases(&phases, backward)).collect(),
            gradients: (0..cells.len())
                .map(|direction| packer.gradients(direction, &blocks))
                .collect(),
            value: describe(layer, &tape, narrow_inputs),
        }
    }

    /// The floats for each row and step: every direction's sums, then every direction's tape.
    pub fn gates_width(&self) -> usize {
        self.tape_start() + self.directions * self.tape_width
    }

    pub fn tape_start(&self) -> usize {
        (self.directions * self.sums).next_multiple_of(4)
    }

    /// The floats of one direction's vector in the step kernel, at most.
    pub fn vector_width(&self) -> usize {
        self.passes.iter().map(|pass| pass.stride).max().unwrap_or(4)
    }

    /// The registers that a thread spends on each entry whose rule it applies: the state, the
    /// addresses, and what it has read for this step and for the next.
    pub fn entry_registers(&self, backward: bool) -> usize {
        let each_step = 1 + self.gates + if backward { 3 } else { 0 };
        12 + self.kept_constants + 2 * each_step + if self.tape_width > 0 { 4 } else { 0 }
    }

    /// The layer's own part of the rows' lines of state.
    pub fn own_state(&self, lines: Tensor) -> Tensor {
        let apart = self.state[self.directions - 1] - self.state[0];
        lines.starting(0, 0, self.state[0]).with_z_stride(apart)
    }
}

fn describe(layer: &Recurrent, tape: &TapeLayout, narrow_inputs: usize) -> Value {
    let (cells, cell) = (layer.cells(), &layer.cells()[0]);
    let names: &[&str] = match cell.rule {
        Rule::Elman { .. } => &["activate"],
        Rule::Gru { .. } => &["gate", "candidate"],
        Rule::Lstm { .. } => &["gate", "candidate", "cell_activation"],
    };
    let activations = names.iter().enumerate().map(|(index, &name)| {
        // ONNX clips the sums of the gates and the candidate, but not the cell state.
        let variant = |cell: &Cell| {
            activation_value(cell.rule.activations()[index], cell.clip.filter(|_| index < 2))
        };
        let mut variants: Vec<Value> = cells.iter().map(variant).collect();
        variants.dedup();
        (name, variants)
    });
    let TapeLayout { saved, unprojected, hidden_gradient, .. } = *tape;
    context! {
        name => cell.rule.name(),
        gates => cell.rule.gates(),
        units => cell.units(),
        outputs => cell.outputs(),
        reverse => layer.direction() == Direction::Reverse,
        uses_cell_state => uses_cell_state(cell),
        peepholes => cells.iter().any(|cell| cell.peepholes.is_some()),
        coupled => matches!(cell.rule, Rule::Lstm { coupled: true, .. }),
        narrow_inputs,
        activations => Value::from_pairs(activations),
        tape => if tape.width > saved { context! { saved, unprojected, hidden_gradient } } else { context! {} },
        constants => context! {
            bias => BIAS, peepholes => PEEPHOLES, initial_hidden => INITIAL_HIDDEN,
            initial_cell => INITIAL_CELL, input_weights => INPUT_WEIGHTS,
        },
    }
}
