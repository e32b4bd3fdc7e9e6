//! The backward pass over a piece whose forward pass was taped.

use super::cells::{Field, Recurrence};
use super::dispatch::Dispatch;
use super::forward::{Chain, Link, Piece, merging};
use super::matmul::{Matrix, Outer};
use super::outline::Operation;
use super::recurrence::Walk;
use super::small::{activate, clear, copy, elements, fill};
use super::tensor::{Extent, Positions, Slot, Tensor};
use super::{Plan, Planner};
use crate::Result;

const SCATTER_THREADS: usize = 64;
/// The tokens that one dispatch of the scatter kernel looks through; lavapipe's loops end at 2¹⁶.
const SCATTER_POSITIONS: usize = 1 << 15;

/// Where a piece's gradients lie.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flow {
    pub output: Tensor,
    /// That of the final state, which becomes that of the first.
    pub state: Tensor,
    pub input: Option<Tensor>,
    /// Whether to add to the parameters' gradients.
    pub counted: bool,
    /// Whether so many pieces add to them, and to the loss, that those sums must be compensated.
    pub compensated: bool,
}

impl Flow {
    /// Gradients in the shapes of the piece's own arrays.
    pub fn of(piece: &Piece, input: bool, counted: bool) -> Self {
        Self {
            output: piece.output.in_slot(Slot::OutputGradient),
            state: piece.state.in_slot(Slot::StateGradient),
            input: input.then(|| piece.input.in_slot(Slot::InputGradient)),
            counted,
            compensated: false,
        }
    }
}

impl Planner {
    /// Starts a backward pass, from zero gradients or from those that are there.
    pub(crate) fn begin_gradients(&self, plan: &mut Plan, accumulate: bool, compensated: bool) {
        let parameters = self.outline.parameters;
        if !accumulate {
            plan.push(clear(Slot::Gradients, parameters));
        }
        // An embedding's sums are always compensated. Its table comes first in the parameters.
        let table = self.model.vocabulary().map_or(0, |tokens| tokens * self.model.widths()[1]);
        plan.push(clear(Slot::Compensation, if compensated { parameters + 1 } else { table }));
    }

    pub(super) fn compensation(&self, offset: usize) -> Tensor {
        Tensor::matrix(Slot::Compensation, 1, self.outline.parameters + 1).starting(0, 0, offset)
    }

    pub(crate) fn backward_head(&self, plan: &mut Plan, piece: &Piece, flow: &Flow) -> Result<()> {
        let flow = Flow { input: Some(self.kept(Slot::KeptGradient, piece)), ..*flow };
        self.backward_chain(plan, &self.head(piece), &flow)
    }

    pub(crate) fn backward_body(&self, plan: &mut Plan, piece: &Piece, flow: &Flow) -> Result<()> {
        let output = if self.outline.has_head() {
            self.kept(Slot::KeptGradient, piece)
        } else {
            flow.output
        };
        self.backward_chain(plan, &self.body(piece), &Flow { output, ..*flow })
    }

    fn backward_chain(&self, plan: &mut Plan, chain: &Chain, flow: &Flow) -> Result<()> {
        let (positions, mut gradient) = (chain.positions, flow.output);
        let between =
            |index: usize, width| positions.tensor(Slot::BetweenGradient(index % 2), width);
        for (index, link) in chain.links.iter().enumerate().rev() {
            let Link { stage, input, gates, .. } = *link;
            let below = if index == 0 { flow.input } else { Some(between(index, stage.inputs)) };
            let dispatch = match &stage.operation {
                Operation::Gather { table, offset } => {
                    if flow.counted {
                        self.scatter(plan, positions, (input, gradient), table, *offset);
                    }
                    None
                }
                &Operation::Linear { matrix, offset, bias_offset, .. } => {
                    // Only the caller's own gradient can hold something at a masked step.
                    if index + 1 == chain.links.len() && positions.flags.is_some() {
                        let masked = between(index + 1, stage.outputs);
                        plan.push(copy(positions, stage.outputs, gradient, masked));
                        gradient = masked;
                    }
                    if flow.counted {
                        let (height, width) = (stage.outputs, stage.inputs);
                        let outer = Outer {
                            left: gradient,
                            height,
                            right: input,
                            width,
                            weights: offset,
                            bias: bias_offset,
                        };
                        self.add_outer(plan, positions, &outer, flow);
                    }
                    below.map(|below| self.project_backward(positions, gradient, matrix, below))
                }
                Operation::Activate(activation) => below.map(|below| {
                    activate(*activation, positions, stage.outputs)
                        .read("input", input)
                        .read("gradient", gradient)
                        .write("output", below)
                }),
                Operation::Recur(layer) => {
                    let output = (stage.outputs > 0).then_some(gradient);
                    let (state, may_wait) = (flow.state, chain.piece.may_wait);
                    let walk =
                        Walk { layer, positions, state, gates, input: None, output, may_wait };
                    self.recur(plan, &walk)?;
                    let tape = positions.tensor(gates, layer.gates_width());
                    if flow.counted {
                        self.add_cell_gradients(plan, positions, layer, (input, tape), flow);
                    }
                    // The directions' sums lie side by side, and so do their weights' rows.
                    let both = layer
                        .projection
                        .map(|one| Matrix { outputs: layer.directions * layer.sums, ..one });
                    below
                        .zip(both)
                        .map(|(below, both)| self.project_backward(positions, tape, both, below))
                }
                Operation::Merge(merge) => below.map(|below| {
                    merging(*merge, positions, stage.outputs, input)
                        .read("gradient", gradient)
                        .write_over("output", below, positions.extent(stage.inputs))
                }),
                Operation::Dropout { layer } => below.map(|below| {
                    chain
                        .dropout(*layer, stage.outputs)
                        .read("input", gradient)
                        .write("output", below)
                }),
                Operation::Last => below.map(|below| {
                    elements("select", positions, stage.outputs)
                        .read_over(
                            "gradient",
                            gradient,
                            Extent::matrix(positions.rows, stage.outputs),
                        )
                        .write("output", below)
                        .number("last_step", chain.piece.last_step())
                }),
                Operation::Final(layer) => {
                    let add = fill(positions, layer.outputs, layer.own_state(flow.state), 1, true);
                    Some(
                        add.read("input", gradient.with_z_stride(layer.outputs))
                            .z_count(layer.directions),
                    )
                }
                Operation::Copy => {
                    below.map(|below| copy(positions, stage.outputs, gradient, below))
                }
            };
            dispatch.into_iter().for_each(|dispatch| plan.push(dispatch));
            gradient = below.unwrap_or(gradient);
        }
        Ok(())
    }

    fn add_cell_gradients(
        &self,
        plan: &mut Plan,
        positions: Positions,
        layer: &Recurrence,
        (input, tape): (Tensor, Tensor),
        flow: &Flow,
    ) {
        for (direction, blocks) in layer.gradients.iter().enumerate() {
            let place = |field| match field {
                Field::Input => input,
                Field::Gates(column) => tape.starting(0, 0, direction * layer.sums + column),
                Field::Tape(column) => {
                    tape.starting(0, 0, layer.tape_start() + direction * layer.tape_width + column)
                }
            };
            for block in blocks {
                let ((left, height), (right, width)) = (block.left, block.right);
                let (left, right) = (place(left), place(right));
                self.add_outer(
                    plan,
                    positions,
                    &Outer { left, height, right, width, weights: block.weights, bias: block.bias },
                    flow,
                );
            }
        }
    }

    fn scatter(
        &self,
        plan: &mut Plan,
        positions: Positions,
        (tokens, gradient): (Tensor, Tensor),
        table: &Matrix,
        offset: usize,
    ) {
        let whole = Extent::matrix(1, table.outputs * table.inputs);
        let owners = table.outputs.next_power_of_two().min(256);
        for first in (0..positions.count()).step_by(SCATTER_POSITIONS) {
            plan.push(
                Dispatch::new("scatter")
                    .over(positions, table.inputs)
                    .read_over("input", tokens, positions.extent(1))
                    .read("gradient", gradient)
                    .write_over("output", self.flat(Slot::Gradients).starting(0, 0, offset), whole)
                    .write_over("lost", Tensor::matrix(Slot::Compensation, 1, whole.width), whole)
                    .number("zero", 0)
                    .number("vocabulary", table.outputs)
                    .number("owners", owners)
                    .number("first_position", first)
                    .number("end_position", positions.count().min(first + SCATTER_POSITIONS))
                    .constant("threads", SCATTER_THREADS)
                    .workgroups(owners * table.inputs.div_ceil(SCATTER_THREADS)),
            );
        }
    }
}
