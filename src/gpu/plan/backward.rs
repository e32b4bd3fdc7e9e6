//! The dispatches of a program's backward ops, over a piece whose forward pass was taped.

use super::cells::{FactorStart, GradientBlock, Recurrence};
use super::dispatch::Dispatch;
use super::matmul::{Outer, WeightMatrix};
use super::piece::Piece;
use super::recurrence::LayerWalk;
use super::small::{Total, add_column_sums, clear, copy};
use super::tensor::{BufferView, Extent, Positions, Slot};
use super::{Plan, Planner};
use crate::Result;
use crate::lower::{Home, Linear, Op, OpKind, Table, VectorSource, Visit, Wanted};

const EMBED_THREADS: usize = 64;
/// The tokens that one dispatch of an embedding's gradient looks through; lavapipe's loops end at 2¹⁶.
const EMBED_POSITIONS: usize = 1 << 15;

/// What a whole backward pass does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BackwardScope {
    /// Whether it gives the gradients of the inputs.
    pub inputs: bool,
    /// Whether so many pieces add to the parameters' gradients, and to the loss, that those sums
    /// must be compensated.
    pub compensated: bool,
}

impl Planner {
    /// Starts a backward pass, from zero gradients or from those that are there.
    pub(crate) fn begin_gradients(&self, plan: &mut Plan, accumulate: bool, compensated: bool) {
        let (layout, parameters) = (self.gradient_layout(), self.gradient_layout().length);
        if !accumulate {
            plan.push(clear(Slot::Gradients, parameters));
        }
        // An embedding's sums are always compensated.
        let tables = self
            .outline
            .program
            .tables
            .iter()
            .filter_map(|it| Some(layout.of(it.offset)? + it.vocabulary * it.width));
        let length = if compensated { parameters + 1 } else { tables.max().unwrap_or(0) };
        plan.push(clear(Slot::Compensation, length));
    }

    pub(super) fn compensation(&self, offset: usize) -> BufferView {
        BufferView::matrix(Slot::Compensation, 1, self.gradient_layout().length + 1)
            .starting(0, 0, offset)
    }

    /// The gradients of the flat parameters from this offset on, as the target of a sum, unless
    /// they are frozen.
    pub(super) fn gradient_total(&self, offset: usize, flow: BackwardScope) -> Option<Total> {
        let offset = self.gradient_layout().of(offset)?;
        let lost = flow.compensated.then(|| self.compensation(offset));
        Some(Total { sums: self.flat(Slot::Gradients).starting(0, 0, offset), lost, stride: 1 })
    }

    pub(crate) fn backward_region(
        &self,
        plan: &mut Plan,
        piece: &Piece,
        visit: Visit,
        flow: BackwardScope,
    ) -> Result<()> {
        let (outline, program) = (&self.outline, &self.outline.program);
        let wanted = Wanted { counted: visit.counted, inputs: visit.counted && flow.inputs };
        for op in program.backward_ops(visit.region, wanted) {
            let positions = piece.positions[op.timeline];
            let input = |index: usize| self.tensor(piece, op.inputs[index]);
            let dx = op.outputs.first().filter(|&&dx| program.is_wanted(dx, wanted));
            let dx = dx.map(|&dx| self.tensor(piece, dx));
            match op.kind {
                OpKind::EmbedBackward(table) => {
                    self.embed_backward(
                        plan,
                        positions,
                        (input(0), input(1)),
                        program.tables[table],
                    );
                }
                OpKind::LinearBackward(index) => {
                    let Linear { weights, bias, inputs: width, outputs: height, taps } =
                        program.linears[index];
                    let dy = self.masked_gradient(plan, piece, op);
                    if visit.counted {
                        let outer =
                            Outer { left: dy, height, right: input(0), width, weights, bias, taps };
                        self.add_outer(plan, positions, &outer, flow);
                    }
                    if let Some(dx) = dx {
                        plan.push(self.project_backward(positions, dy, outline.linears[index], dx));
                    }
                }
                OpKind::ScanBackward(scan) => {
                    let (layer, gates) = (&outline.scans[scan], Slot::Gates(scan));
                    let (state, may_wait) =
                        (piece.state.in_slot(Slot::StateGradient), piece.may_wait);
                    self.draw_masks(plan, scan, state, positions.rows);
                    let output = (op.inputs.len() > 2).then(|| input(2));
                    self.recur(
                        plan,
                        &LayerWalk {
                            layer,
                            positions,
                            state,
                            gates,
                            input: None,
                            output,
                            may_wait,
                            is_sorted: piece.is_sorted,
                        },
                    )?;
                    let tape = positions.tensor(gates, layer.gates_width());
                    if visit.counted {
                        self.add_cell_gradients(plan, positions, layer, (input(0), tape), flow);
                    }
                    if let Some((dx, one)) = dx.zip(layer.projection) {
                        // The directions' sums lie side by side, and so do their weights' rows.
                        let both = WeightMatrix { outputs: layer.directions * layer.sums, ..one };
                        plan.push(self.project_backward(positions, tape, both, dx));
                    }
                }
                OpKind::VectorGradient(vector, column) => {
                    let VectorSource::Parameters { offset, stride } =
                        program.vectors[vector].source
                    else {
                        unreachable!("a fixed vector has no gradient")
                    };
                    let total = self.gradient_total(offset + column * stride, flow);
                    let total = Total { stride, ..total.expect("nor has a frozen one") };
                    let width = program.values[op.inputs[0]].width;
                    add_column_sums(plan, (positions, width), input(0), total, false);
                }
                _ => self.execute(plan, piece, op, visit)?,
            }
        }
        Ok(())
    }

    /// The gradient of a product's sums. Only the caller's own can hold something at a masked step.
    fn masked_gradient(&self, plan: &mut Plan, piece: &Piece, op: &Op) -> BufferView {
        let (dy, positions) =
            (self.outline.program.values[op.inputs[1]], piece.positions[op.timeline]);
        let given = self.tensor(piece, op.inputs[1]);
        if positions.flags.is_none() || !matches!(dy.home, Some(Home::OutputGradient(_))) {
            return given;
        }
        let masked = positions.tensor(Slot::Masked, dy.width);
        plan.push(copy(positions, dy.width, given, masked));
        masked
    }

    fn add_cell_gradients(
        &self,
        plan: &mut Plan,
        positions: Positions,
        layer: &Recurrence,
        (input, tape): (BufferView, BufferView),
        flow: BackwardScope,
    ) {
        for (direction, blocks) in layer.gradients.iter().enumerate() {
            let place = |field| match field {
                FactorStart::Input => input,
                FactorStart::Gates(column) => tape.starting(0, 0, direction * layer.sums + column),
                FactorStart::Tape(column) => {
                    tape.starting(0, 0, layer.tape_start() + direction * layer.tape_width + column)
                }
            };
            for &GradientBlock { left: (left, height), right, sum } in blocks {
                let left = place(left);
                if let Some((right, width, weights)) = right {
                    let outer = Outer {
                        left,
                        height,
                        right: place(right),
                        width,
                        weights,
                        bias: sum,
                        taps: 1,
                    };
                    self.add_outer(plan, positions, &outer, flow);
                } else if let Some(total) = sum.and_then(|it| self.gradient_total(it, flow)) {
                    add_column_sums(plan, (positions, height), left, total, false);
                }
            }
        }
    }

    fn embed_backward(
        &self,
        plan: &mut Plan,
        positions: Positions,
        (tokens, gradient): (BufferView, BufferView),
        Table { offset, vocabulary, width, padding_index }: Table,
    ) {
        let offset = self.gradient_layout().of(offset).expect("a frozen table has no backward op");
        let whole = Extent::matrix(1, vocabulary * width);
        let owners = vocabulary.next_power_of_two().min(256);
        for first in (0..positions.count()).step_by(EMBED_POSITIONS) {
            plan.push(
                Dispatch::new("embed_backward")
                    .over(positions, width)
                    .read_over("input", tokens, positions.extent(1))
                    .read("gradient", gradient)
                    .write_over("output", self.flat(Slot::Gradients).starting(0, 0, offset), whole)
                    .write_over(
                        "lost",
                        BufferView::matrix(Slot::Compensation, 1, offset + whole.width)
                            .starting(0, 0, offset),
                        whole,
                    )
                    .number("zero", 0)
                    .number("vocabulary", vocabulary)
                    .number("padding_index", padding_index.map_or(vocabulary, |it| it as usize))
                    .number("owners", owners)
                    .number("first_position", first)
                    .number("end_position", positions.count().min(first + EMBED_POSITIONS))
                    .constant("threads", EMBED_THREADS)
                    .workgroups(owners * width.div_ceil(EMBED_THREADS)),
            );
        }
    }
}
