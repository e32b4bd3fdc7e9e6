//! How a summary shows each part of a Keras file.

use super::FilePart;
use super::append::{ONLY_WHOLE, usual_activations};
use super::plan::{LayerPlan, Planned};
use crate::formats::offer::{OfferKind, OfferOutline};
use crate::{Activation, Layer};

pub(super) fn outline(part: &FilePart) -> Planned<OfferOutline> {
    match part {
        FilePart::Model(_) => Ok(OfferOutline::weightless(OfferKind::Other("nested model"))),
        FilePart::Layer(plan) => of_layer(plan),
    }
}

fn of_layer(plan: &LayerPlan) -> Planned<OfferOutline> {
    Ok(match plan {
        LayerPlan::EachStep(plan) => of_layer(plan)?,
        LayerPlan::Weightless(_) => return Err(ONLY_WHOLE.into()),
        LayerPlan::Featurewise(plan) => OfferOutline::weightless(OfferKind::Other(plan.kind())),
        LayerPlan::Convolution(plan) => {
            let (inputs, outputs) = plan.widths();
            OfferOutline::new(OfferKind::Other("conv"), inputs, outputs)
        }
        LayerPlan::Nothing => OfferOutline::no_effect(),
        LayerPlan::Flatten { .. } => {
            OfferOutline::weightless(OfferKind::Other("flatten, of the final step only"))
        }
        LayerPlan::Matrix(matrix) => {
            let widths = (matrix.shape()[0], matrix.shape()[1]);
            OfferOutline::matrix(widths, widths)
        }
        LayerPlan::Masking(_) => OfferOutline::weightless(OfferKind::Other("masking")),
        LayerPlan::Activation(activation) => OfferOutline::of(&Layer::Activation(*activation)),
        LayerPlan::Embedding { table, mask_zero } => OfferOutline {
            notes: Vec::from_iter(mask_zero.then(|| "masks token 0".into())),
            ..OfferOutline::new(OfferKind::Embedding, table.shape()[0], table.shape()[1])
        },
        LayerPlan::Dense { kernel, activation, .. } => OfferOutline {
            notes: activation.iter().map(Activation::to_string).collect(),
            to_state: if activation.is_none() { ":linear" } else { "" },
            ..OfferOutline::new(OfferKind::Dense, kernel.shape()[0], kernel.shape()[1])
        },
        LayerPlan::Recurrent(plan) => {
            let ((first, recorded), last) = (&plan.cells[0], &plan.cells[plan.cells.len() - 1].0);
            let directions = 1 + usize::from(plan.merge.is_some());
            let copies = if plan.merge == Some(crate::Merge::Concat) { 2 } else { 1 };
            let widths = (first.inputs, last.units * copies);
            let mut outline = OfferOutline::recurrent(
                first.rule,
                widths,
                plan.cells.len() / directions,
                directions,
            );
            outline.notes.extend(plan.final_only.then(|| "final state only".into()));
            outline.notes.extend(plan.is_stateful.then(|| "stateful".into()));
            outline.to_state = if recorded.is_none() { usual_activations(first.rule) } else { "" };
            outline
        }
    })
}
