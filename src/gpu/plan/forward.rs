//! The dispatches of a program's forward ops over one piece.

use super::dispatch::Dispatch;
use super::piece::Piece;
use super::recurrence::LayerWalk;
use super::small::{copy, elements, fill, vectors};
use super::tensor::{BufferView, Positions, Slot};
use super::{Plan, Planner};
use crate::lower::{Op, OpKind, Region, StatePart, VectorFunction, Visit};
use crate::{Activation, Result};

impl Planner {
    /// Sets the rows to the model's initial state.
    pub(crate) fn restart(&self, plan: &mut Plan, state: BufferView, rows: usize) {
        let (width, initial) = (self.outline.state.width(), self.outline.initial_state);
        plan.push(copy(Positions::rows(rows), width, initial, state));
    }

    /// The whole model on a piece. The pieces of a row come in the order of their steps.
    pub(crate) fn forward(&self, plan: &mut Plan, piece: &Piece) -> Result<()> {
        let (main, fresh) = (self.model().main_timeline(), piece.first_step == 0);
        if fresh {
            self.forward_region(plan, piece, Visit::once(Region::Prologue))?;
        }
        self.forward_region(plan, piece, Visit { fresh, ..Visit::once(Region::Steps) })?;
        if piece.first_step + piece.positions[main].steps == piece.call_steps[main] {
            self.forward_region(plan, piece, Visit::once(Region::Epilogue))?;
        }
        Ok(())
    }

    pub(crate) fn forward_region(
        &self,
        plan: &mut Plan,
        piece: &Piece,
        visit: Visit,
    ) -> Result<()> {
        let program = &self.outline.program;
        if visit.region == Region::Steps {
            self.prepare_timelines(plan, piece)?;
        }
        let mut ops = program.forward_range(visit.region);
        while let Some(index) = ops.next() {
            match self.outline.stacks.iter().find(|stack| stack.ops.start == index) {
                Some(stack) if self.wavefront(plan, piece, stack) => ops.start = stack.ops.end,
                _ => self.execute(plan, piece, &program.forward[index], visit)?,
            }
        }
        Ok(())
    }

    /// Plans an op that has no gradients of parameters.
    pub(super) fn execute(
        &self,
        plan: &mut Plan,
        piece: &Piece,
        op: &Op,
        visit: Visit,
    ) -> Result<()> {
        let (outline, positions) = (&self.outline, piece.positions[op.timeline]);
        let input = |index: usize| self.tensor(piece, op.inputs[index]);
        let output = || self.tensor(piece, op.outputs[0]);
        let width = |value: usize| outline.program.values[value].width;
        let through =
            |dispatch: Dispatch| dispatch.read("input", input(0)).write("output", output());
        let gradient_of_state = piece.state.in_slot(Slot::StateGradient);
        match &op.kind {
            &OpKind::Embed(table) => {
                let table = &outline.tables[table];
                plan.push(
                    elements("embed", positions, table.inputs)
                        .read_over("input", input(0), positions.extent(1))
                        .write("output", output())
                        .read_over("weights", table.weights, table.extent())
                        .number("vocabulary", table.outputs)
                        .number("nan_bits", f32::NAN.to_bits() as usize),
                );
            }
            &OpKind::Linear(linear, activation) => {
                self.project(
                    plan,
                    (positions, 1),
                    (input(0), output()),
                    outline.linears[linear],
                    activation,
                );
            }
            &OpKind::Scan(scan) if positions.steps > 0 => {
                let walk = LayerWalk {
                    layer: &outline.scans[scan],
                    positions,
                    state: piece.state,
                    gates: Slot::Gates(if self.is_training() { scan } else { 0 }),
                    input: Some(input(0)),
                    output: outline.program.scans[scan].is_read.then(output),
                    may_wait: piece.may_wait,
                    is_sorted: piece.is_sorted,
                };
                self.draw_masks(plan, scan, piece.state, positions.rows);
                self.recur(plan, &walk)?;
            }
            OpKind::Scan(_) => {}
            OpKind::Pointwise(expression) => plan.push(self.pointwise(piece, op, expression)),
            &OpKind::Vector(function) => {
                plan.push(through(vector_function(function, positions, width(op.inputs[0]))));
            }
            &OpKind::VectorBackward(function) => {
                let dispatch = vector_function(function, positions, width(op.inputs[0]));
                plan.push(through(dispatch).read("gradient", input(2)));
            }
            OpKind::SumFeatures => plan.push(
                vectors("sum_features", positions, width(op.inputs[0]))
                    .read("input", input(0))
                    .write_over("output", output(), positions.extent(1)),
            ),
            OpKind::Gather(gather) => plan.push(self.gather(piece, op, gather)),
            OpKind::Scatter(gather) => self.scatter(plan, piece, op, gather),
            &OpKind::Remask(remask) => self.remask(plan, piece, op, remask)?,
            &OpKind::Reduce(reduction) if visit.counted => {
                self.reduce(plan, piece, op, reduction, visit)
            }
            OpKind::Reduce(_) => {}
            &OpKind::ReduceBackward(reduction) => {
                plan.push(self.reduce_backward(piece, op, reduction))
            }
            OpKind::LoadState(part) => {
                let (positions, width, state, value) =
                    self.state_part(piece.state, piece.rows, part, output());
                plan.push(copy(positions, width, state, value));
            }
            OpKind::StoreState(part) => {
                let (positions, width, state, value) =
                    self.state_part(piece.state, piece.rows, part, input(0));
                plan.push(copy(positions, width, value, state));
            }
            OpKind::LoadStateBackward(part) => {
                let (positions, width, state, value) =
                    self.state_part(gradient_of_state, piece.rows, part, input(0));
                plan.push(fill(positions, width, state, 1, true).read("input", value));
            }
            OpKind::StoreStateBackward(part) => {
                let (positions, width, state, value) =
                    self.state_part(gradient_of_state, piece.rows, part, output());
                plan.push(copy(positions, width, state, value));
                plan.push(fill(positions, width, state, 1, false));
            }
            other => unreachable!("{other:?} needs a tape"),
        }
        Ok(())
    }

    /// A part of the rows' lines of state and the value that goes with it, as arrays of these
    /// positions and this width. Their steps are the directions, or the steps of a history.
    fn state_part(
        &self,
        lines: BufferView,
        rows: usize,
        part: &StatePart,
        value: BufferView,
    ) -> (Positions, usize, BufferView, BufferView) {
        let (entry, offsets) =
            (self.model().states()[part.entry], &self.outline.state.offsets()[part.entry]);
        let first = offsets[0] + part.array * entry.widths[0] + part.columns.start;
        let apart = offsets.get(1).map_or(0, |second| second - offsets[0]);
        let (state, width) =
            (lines.starting(0, 0, first).with_step_stride(apart), part.columns.len());
        (
            Positions { rows, steps: entry.count, flags: None },
            width,
            state,
            value.with_step_stride(width),
        )
    }
}

/// Still without its tensors.
fn vector_function(function: VectorFunction, positions: Positions, width: usize) -> Dispatch {
    match function {
        VectorFunction::Softmax(kind) => vectors("softmax", positions, width)
            .constant("logarithm", kind == Activation::LogSoftmax),
        VectorFunction::Normalize { centered, epsilon } => vectors("normalize", positions, width)
            .constant("centered", centered)
            .real("epsilon", epsilon)
            .number("zero", 0),
    }
}
