//! The loss and the update of a training step.

use super::dispatch::Dispatch;
use super::forward::Piece;
use super::small::{add_column_sums, elements, vectors};
use super::tensor::{Extent, Positions, Slot, Tensor};
use super::{Flow, Plan, Planner};
use crate::gpu::shader::Element;
use crate::{Loss, Optimizer};

/// `[loss, squared norm of the gradients]`
pub(crate) fn totals() -> Tensor {
    Tensor::matrix(Slot::Totals, 1, 2)
}

/// `[the update goes ahead, updates made, updates skipped]`
pub(crate) fn finite_check() -> Tensor {
    Tensor::matrix(Slot::FiniteCheck, 1, 3).of(Element::U32)
}

impl Planner {
    /// Where the piece's targets lie: a class for each position, or values in the output's shape.
    pub(crate) fn targets(&self, piece: &Piece, loss: Loss) -> Tensor {
        let Positions { rows, steps, .. } = self.output_positions(piece);
        match loss {
            Loss::CrossEntropy => {
                Tensor::batch_first(Slot::Targets, rows, steps, 1).of(Element::U32)
            }
            _ => piece.output.in_slot(Slot::Targets),
        }
    }

    /// Sets the output's gradient, and if the flow is counted adds the loss to the total.
    pub(crate) fn score(
        &self,
        plan: &mut Plan,
        piece: &Piece,
        loss: Loss,
        scale: f32,
        flow: &Flow,
    ) {
        let name = match loss {
            Loss::MeanSquaredError => "mean_squared_error",
            Loss::CrossEntropy => "cross_entropy",
            Loss::BinaryCrossEntropy => "binary_cross_entropy",
        };
        let positions = self.output_positions(piece);
        let losses = positions.tensor(Slot::Losses, 1);
        let target_width = if loss == Loss::CrossEntropy { 1 } else { self.model.outputs() };
        plan.push(
            vectors("loss", positions, self.model.outputs())
                .read("input", piece.output)
                .read_over("targets", self.targets(piece, loss), positions.extent(target_width))
                .write("output", piece.output.in_slot(Slot::OutputGradient))
                .write_over("losses", losses, positions.extent(1))
                .real("scale", scale)
                .constant("loss", name),
        );
        if flow.counted {
            let lost = flow.compensated.then(|| self.compensation(self.outline.parameters));
            add_column_sums(plan, (positions, 1), losses, (totals(), lost), false);
        }
    }

    /// Checks the gradients, updates the parameters if they are sound, and repacks.
    pub(crate) fn update(&self, plan: &mut Plan, optimizer: Optimizer, clip: Option<f32>) {
        let (count, gradients) = (self.outline.parameters, self.flat(Slot::Gradients));
        let norm = (totals().starting(0, 0, 1), None);
        add_column_sums(
            plan,
            (Positions::rows(count), 1),
            gradients.with_row_stride(1),
            norm,
            true,
        );
        let [two, three] = [2, 3].map(|width| Extent::matrix(1, width));
        let check = Dispatch::new("finite_check").read_over("totals", totals(), two);
        plan.push(check.write_over("finite_check", finite_check(), three));

        let update = elements("update", Positions::rows(1), count)
            .read_over("totals", totals(), two)
            .read_over("finite_check", finite_check(), three)
            .read("gradient", gradients)
            .write("parameters", self.flat(Slot::Parameters))
            .write("first_moment", self.flat(Slot::Moment(0)))
            .constant("clipped", clip.is_some())
            .real("clip", clip.unwrap_or_default());
        let logarithm = |beta: f32| f64::from(beta).ln().max(-100.0) as f32;
        plan.push(match optimizer {
            Optimizer::Sgd { learning_rate, momentum } => {
                update.real("learning_rate", learning_rate).real("momentum", momentum)
            }
            Optimizer::Adam { learning_rate, beta1, beta2, epsilon, weight_decay } => update
                .write("second_moment", self.flat(Slot::Moment(1)))
                .real("learning_rate", learning_rate)
                .real("beta1", beta1)
                .real("beta2", beta2)
                .real("log_beta1", logarithm(beta1))
                .real("log_beta2", logarithm(beta2))
                .real("epsilon", epsilon)
                .real("retained", 1.0 - learning_rate * weight_decay),
        });
        self.repack(plan);
    }
}
