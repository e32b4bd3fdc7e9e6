//! The loss and the update of a training step.

use super::dispatch::Dispatch;
use super::piece::Piece;
use super::small::{Total, add_column_sums, elements, vectors};
use super::tensor::{BufferView, Extent, Positions, Slot};
use super::{BackwardScope, Plan, Planner};
use crate::gpu::shader::BufferElement;
use crate::lower::Home;
use crate::model::Dropout;
use crate::{Loss, Optimizer};

/// What changes from one training step to the next. It lies in a buffer, so plans stay the same.
pub(crate) fn scalars() -> BufferView {
    BufferView::matrix(Slot::Scalars, 1, 6).of(BufferElement::U32)
}

/// The content of [`scalars`].
pub(crate) fn scalar_bits(
    dropout: Option<Dropout>,
    loss_scale: f32,
    optimizer: Option<Optimizer>,
) -> [u32; 6] {
    let (rate, decay) = match optimizer {
        Some(Optimizer::Sgd { learning_rate, .. }) => (learning_rate, 0.0),
        Some(Optimizer::Adam { learning_rate, weight_decay, .. }) => (learning_rate, weight_decay),
        None => (0.0, 0.0),
    };
    let dropout = dropout.unwrap_or_default();
    let [scale, loss_scale, rate, retained] =
        [dropout.scale(), loss_scale, rate, 1.0 - rate * decay].map(f32::to_bits);
    [dropout.seed, dropout.threshold(), scale, loss_scale, rate, retained]
}

/// `[loss, squared norm of the gradients]`
pub(crate) fn totals() -> BufferView {
    BufferView::matrix(Slot::Totals, 1, 2)
}

/// `[the update goes ahead, updates made, updates skipped]`
pub(crate) fn finite_check() -> BufferView {
    BufferView::matrix(Slot::FiniteCheck, 1, 3).of(BufferElement::U32)
}

impl Planner {
    /// The positions of the model's one output.
    fn output_positions(&self, piece: &Piece) -> Positions {
        piece.positions[self.model().timeline_of(&self.model().output_ports()[0])]
    }

    /// Where the piece's targets lie: a class for each position, or values in the output's shape.
    pub(crate) fn targets(&self, piece: &Piece, loss: Loss) -> BufferView {
        let Positions { rows, steps, .. } = self.output_positions(piece);
        match loss {
            Loss::CrossEntropy => {
                BufferView::batch_first(Slot::Targets, rows, steps, 1).of(BufferElement::U32)
            }
            _ => piece.outputs[0].in_slot(Slot::Targets),
        }
    }

    /// Sets the output's gradient, and if it is `counted` adds the loss to the total.
    pub(crate) fn score(
        &self,
        plan: &mut Plan,
        piece: &Piece,
        loss: Loss,
        counted: bool,
        flow: BackwardScope,
    ) {
        let name = match loss {
            Loss::MeanSquaredError => "mean_squared_error",
            Loss::CrossEntropy => "cross_entropy",
            Loss::BinaryCrossEntropy => "binary_cross_entropy",
        };
        let positions = self.output_positions(piece);
        let losses = positions.tensor(Slot::Losses, 1);
        let target_width = if loss == Loss::CrossEntropy { 1 } else { self.model().outputs() };
        plan.push(
            vectors("loss", positions, self.model().outputs())
                .read("input", piece.outputs[0])
                .read_over("targets", self.targets(piece, loss), positions.extent(target_width))
                .write("output", piece.outputs[0].in_slot(Slot::Value(Home::OutputGradient(0))))
                .write_over("losses", losses, positions.extent(1))
                .read_over("scalars", scalars(), Extent::matrix(1, 6))
                .constant("loss", name),
        );
        if counted {
            let lost = flow.compensated.then(|| self.compensation(self.outline.parameters));
            add_column_sums(
                plan,
                (positions, 1),
                losses,
                Total { sums: totals(), lost, stride: 1 },
                false,
            );
        }
    }

    /// Checks the gradients, updates the parameters if they are sound, and repacks.
    pub(crate) fn update(&self, plan: &mut Plan, optimizer: Optimizer, clip: Option<f32>) {
        let (count, gradients) = (self.outline.parameters, self.flat(Slot::Gradients));
        let norm = Total { sums: totals().starting(0, 0, 1), lost: None, stride: 1 };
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
            .read_over("scalars", scalars(), Extent::matrix(1, 6))
            .read("gradient", gradients)
            .write("parameters", self.flat(Slot::Parameters))
            .write("first_moment", self.flat(Slot::Moment(0)))
            .constant("clipped", clip.is_some())
            .real("clip", clip.unwrap_or_default());
        let logarithm = |beta: f32| f64::from(beta).ln().max(-100.0) as f32;
        plan.push(match optimizer {
            Optimizer::Sgd { momentum, .. } => update.real("momentum", momentum),
            Optimizer::Adam { beta1, beta2, epsilon, .. } => update
                .write("second_moment", self.flat(Slot::Moment(1)))
                .real("beta1", beta1)
                .real("beta2", beta2)
                .real("log_beta1", logarithm(beta1))
                .real("log_beta2", logarithm(beta2))
                .real("epsilon", epsilon),
        });
        self.repack(plan);
    }
}
