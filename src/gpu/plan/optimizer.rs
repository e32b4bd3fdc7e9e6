//! The update of a training step, and the numbers that change from one step to the next.

use super::dispatch::Dispatch;
use super::small::{Total, add_column_sums, copy, elements};
use super::tensor::{BufferView, Extent, Positions, Slot};
use super::{Plan, Planner};
use crate::gpu::shader::BufferElement;
use crate::model::{Dropout, Objective};
use crate::{Optimizer, limits};

/// The index in [`scalars`] of the first output's [scale](Objective::scale).
pub(super) const FIRST_LOSS_SCALE: usize = 6;

/// What changes from one training step to the next. It lies in a buffer, so plans stay the same.
pub(crate) fn scalars() -> BufferView {
    BufferView::matrix(Slot::Scalars, 1, FIRST_LOSS_SCALE + limits::PORTS).of(BufferElement::U32)
}

/// The content of [`scalars`]: the seed, whether anything is dropped, the threshold and the scale of
/// the trainer's own dropout, the learning rate, that times the weight decay, and each loss's scale.
pub(crate) fn scalar_bits(
    dropout: Option<Dropout>,
    objectives: &[Objective],
    optimizer: Option<Optimizer>,
) -> Vec<u32> {
    let (rate, decay) = match optimizer {
        Some(Optimizer::Sgd { learning_rate, .. }) => (learning_rate, 0.0),
        Some(Optimizer::Adam { learning_rate, weight_decay, .. }) => (learning_rate, weight_decay),
        None => (0.0, 0.0),
    };
    let (drops, dropout) = (dropout.is_some(), dropout.unwrap_or_default());
    let reals = [dropout.scale(), rate, rate * decay].into_iter();
    let reals = reals.chain(objectives.iter().map(|objective| objective.scale)).map(f32::to_bits);
    [dropout.seed, drops.into(), dropout.threshold()].into_iter().chain(reals).collect()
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
    /// Checks the gradients, updates the parameters if they are sound, and repacks those.
    pub(crate) fn update(&self, plan: &mut Plan, optimizer: Optimizer, clip: Option<f32>) {
        let (layout, gradients) = (self.gradient_layout(), self.flat(Slot::Gradients));
        let norm = Total { sums: totals().starting(0, 0, 1), lost: None, stride: 1 };
        let each = (Positions::rows(layout.length), 1);
        add_column_sums(plan, each, gradients.with_row_stride(1), norm, true);
        let [two, three] = [2, 3].map(|width| Extent::matrix(1, width));
        let check = Dispatch::new("finite_check").read_over("totals", totals(), two);
        plan.push(check.write_over("finite_check", finite_check(), three));

        for run in &layout.runs {
            let own = |slot| self.flat(slot).starting(0, 0, run.gradients);
            let parameters = self.flat(Slot::Parameters).starting(0, 0, run.parameters.start);
            let update = elements("update", Positions::rows(1), run.parameters.len())
                .read_over("totals", totals(), two)
                .read_over("finite_check", finite_check(), three)
                .read_over("scalars", scalars(), Extent::matrix(1, FIRST_LOSS_SCALE))
                .read("gradient", own(Slot::Gradients))
                .write("parameters", parameters)
                .write("first_moment", own(Slot::Moment(0)))
                .constant("clipped", clip.is_some())
                .real("clip", clip.unwrap_or_default())
                .real("rate_factor", run.rate_factor);
            let logarithm = |beta: f32| f64::from(beta).ln().max(-100.0) as f32;
            plan.push(match optimizer {
                Optimizer::Sgd { momentum, .. } => update.real("momentum", momentum),
                Optimizer::Adam { beta1, beta2, epsilon, .. } => update
                    .write("second_moment", own(Slot::Moment(1)))
                    .real("beta1", beta1)
                    .real("beta2", beta2)
                    .real("log_beta1", logarithm(beta1))
                    .real("log_beta2", logarithm(beta2))
                    .real("epsilon", epsilon),
            });
        }
        self.spread_ties(plan, Slot::Parameters);
        self.repack(plan, |offset| layout.of(offset).is_some());
    }

    /// Copies the first array of each tie over the others, in a list of the flat order. One buffer
    /// cannot be bound to be read and to be written, so each goes by way of another.
    pub(crate) fn spread_ties(&self, plan: &mut Plan, slot: Slot) {
        for (from, to) in &self.gradient_layout().copies {
            let (one, length) = (Positions::rows(1), from.len());
            let [from, to] = [from.start, *to].map(|at| self.flat(slot).starting(0, 0, at));
            let between = BufferView::matrix(Slot::Partials(0), 1, length);
            plan.push(copy(one, length, from, between));
            plan.push(copy(one, length, between, to));
        }
    }
}
