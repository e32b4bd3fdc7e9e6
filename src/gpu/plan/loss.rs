//! The loss of an output, and its gradient.

use super::dispatch::Dispatch;
use super::optimizer::{FIRST_LOSS_SCALE, scalars, totals};
use super::piece::Piece;
use super::small::{Total, add_column_sums, elements, vectors};
use super::tensor::{BufferView, Extent, Positions, Slot};
use super::{BackwardScope, Plan, Planner};
use crate::Loss;
use crate::gpu::shader::BufferElement;
use crate::lower::Home;
use crate::model::{Objective, TargetView};

const LATTICE_THREADS: usize = 64;
/// Those that one dispatch of the lattice takes; lavapipe's loops end at 2¹⁶.
const LATTICE_ITERATIONS: usize = 1 << 14;

/// Where the arrays of an [`Objective`] lie for a piece, each batch-first in its own buffer.
pub(crate) struct TargetBuffers {
    pub targets: BufferView,
    pub weights: Option<BufferView>,
    pub class_weights: Option<BufferView>,
}

impl Planner {
    fn output_positions(&self, piece: &Piece, output: usize) -> Positions {
        piece.positions[self.model().timeline_of(&self.model().output_ports()[output])]
    }

    pub(crate) fn targets(
        &self,
        piece: &Piece,
        output: usize,
        objective: &Objective,
    ) -> TargetBuffers {
        let Positions { rows, steps, .. } = self.output_positions(piece, output);
        let (slot, features) =
            (Slot::Targets(output), self.model().output_ports()[output].features);
        let targets = match &objective.targets {
            TargetView::Values(_) => BufferView::batch_first(slot, rows, steps, features),
            TargetView::Classes(_) => {
                BufferView::batch_first(slot, rows, steps, 1).of(BufferElement::U32)
            }
            TargetView::Labels(table) => {
                BufferView::matrix(slot, rows, table.ncols()).of(BufferElement::U32)
            }
        };
        let weights = BufferView::batch_first(Slot::StepWeights(output), rows, steps, 1);
        let class_weights = BufferView::matrix(Slot::ClassWeights(output), 1, features);
        TargetBuffers {
            targets,
            weights: objective.weights.as_ref().map(|_| weights),
            class_weights: objective.class_weights.map(|_| class_weights),
        }
    }

    /// Sets an output's gradient, and if it is `counted` adds its loss to the total.
    pub(crate) fn score(
        &self,
        plan: &mut Plan,
        piece: &Piece,
        (output, objective): (usize, &Objective),
        counted: bool,
        flow: BackwardScope,
    ) {
        let (positions, width) =
            (self.output_positions(piece, output), self.model().output_ports()[output].features);
        let TargetBuffers { targets, weights, class_weights } =
            self.targets(piece, output, objective);
        let (logits, losses) = (piece.outputs[output], positions.tensor(Slot::Losses, 1));
        let scoring = |dispatch: Dispatch| {
            let gradient = logits.in_slot(Slot::Value(Home::OutputGradient(output)));
            dispatch
                .read_over("input", logits, positions.extent(width))
                .write_over("output", gradient, positions.extent(width))
                .write_over("losses", losses, positions.extent(1))
                .read_over("step_weights", weights, positions.extent(1))
                .read_over("scalars", scalars(), Extent::matrix(1, FIRST_LOSS_SCALE + output + 1))
                .number("scale_index", FIRST_LOSS_SCALE + output)
        };
        let each_step =
            |name: &'static str| scoring(vectors("loss", positions, width)).constant("loss", name);
        let of_values = |name| {
            let dispatch = each_step(name).read("targets", targets);
            dispatch.read_over("class_weights", class_weights, Extent::matrix(1, width))
        };
        match (objective.loss, &objective.targets) {
            (Loss::Ctc { blank, .. }, TargetView::Labels(table)) => {
                plan.push(each_step("ctc"));
                let most_states = 2 * table.ncols() - 1;
                let lattice = (
                    positions.tensor(Slot::Lattice, 4 * most_states),
                    positions.extent(4 * most_states),
                );
                let labelled = |dispatch: Dispatch| {
                    dispatch
                        .read_over("labels", targets, Extent::matrix(positions.rows, table.ncols()))
                        .number("blank", blank as usize)
                        .number("most_states", most_states)
                };
                let span = LATTICE_ITERATIONS / (2 + most_states / LATTICE_THREADS);
                for first in (0..positions.steps).step_by(span) {
                    plan.push(
                        labelled(Dispatch::new("ctc_lattice").over(positions, width))
                            .read("input", logits)
                            .read_over("losses", losses, positions.extent(1))
                            .write_over("lattice", lattice.0, lattice.1)
                            .number("first", first)
                            .number("end", positions.steps.min(first + span))
                            .constant("threads", LATTICE_THREADS)
                            .workgroups(positions.rows)
                            .z_count(2),
                    );
                }
                let gradient = labelled(scoring(elements("ctc_gradient", positions, 1)));
                let gradient = gradient.number("infinity_bits", f32::INFINITY.to_bits() as usize);
                plan.push(gradient.read_over("lattice", lattice.0, lattice.1));
            }
            (Loss::Ctc { .. }, _) => unreachable!("CTC has labels"),
            (_, TargetView::Classes(_)) => {
                plan.push(each_step("cross_entropy").read_over(
                    "targets",
                    targets,
                    positions.extent(1),
                ));
            }
            (Loss::CrossEntropy, _) => plan.push(of_values("soft_cross_entropy")),
            (Loss::BinaryCrossEntropy, _) => plan.push(of_values("binary_cross_entropy")),
            (Loss::MeanSquaredError, _) => plan.push(of_values("squared_error")),
            (Loss::MeanAbsoluteError, _) => plan.push(of_values("absolute_error")),
            (Loss::Huber { delta }, _) => plan.push(of_values("huber").real("delta", delta)),
        }
        if counted {
            let lost = flow.compensated.then(|| self.compensation(self.gradient_layout().length));
            let total = Total { sums: totals(), lost, stride: 1 };
            add_column_sums(plan, (positions, 1), losses, total, false);
        }
    }
}
