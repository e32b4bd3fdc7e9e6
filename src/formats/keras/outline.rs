//! How a summary shows each part of a Keras file.

use super::Part;
use super::append::{ONLY_WHOLE, usual_activations};
use super::plan::{Plan, Planned};
use crate::formats::offer::{Kind, Outline};
use crate::{Activation, Layer};

pub(super) fn outline(part: &Part) -> Planned<Outline> {
    match part {
        Part::Model(_) => Ok(Outline::weightless(Kind::Other("nested model"))),
        Part::Layer(plan) => of_layer(plan),
    }
}

fn of_layer(plan: &Plan) -> Planned<Outline> {
    Ok(match plan {
        Plan::EachStep(plan) => of_layer(plan)?,
        Plan::Weightless(_) => return Err(ONLY_WHOLE.into()),
        Plan::Featurewise(plan) => Outline::weightless(Kind::Other(plan.kind())),
        Plan::Convolution(plan) => {
            let (inputs, outputs) = plan.widths();
            Outline::new(Kind::Other("conv"), inputs, outputs)
        }
        Plan::Nothing => Outline::no_effect(),
        Plan::Flatten { .. } => Outline::weightless(Kind::Other("flatten, of the final step only")),
        Plan::Matrix(matrix) => {
            let widths = (matrix.shape()[0], matrix.shape()[1]);
            Outline::matrix(widths, widths)
        }
        Plan::Masking(_) => Outline::weightless(Kind::Other("masking")),
        Plan::Activation(activation) => Outline::of(&Layer::Activation(*activation)),
        Plan::Embedding { table, mask_zero } => Outline {
            notes: Vec::from_iter(mask_zero.then(|| "masks token 0".into())),
            ..Outline::new(Kind::Embedding, table.shape()[0], table.shape()[1])
        },
        Plan::Dense { kernel, activation, .. } => Outline {
            notes: activation.iter().map(Activation::to_string).collect(),
            to_state: if activation.is_none() { ":linear" } else { "" },
            ..Outline::new(Kind::Dense, kernel.shape()[0], kernel.shape()[1])
        },
        Plan::Recurrent(plan) => {
            let ((first, recorded), last) = (&plan.cells[0], &plan.cells[plan.cells.len() - 1].0);
            let directions = 1 + usize::from(plan.merge.is_some());
            let copies = if plan.merge == Some(crate::Merge::Concat) { 2 } else { 1 };
            let widths = (first.inputs, last.units * copies);
            let mut outline =
                Outline::recurrent(first.rule, widths, plan.cells.len() / directions, directions);
            outline.notes.extend(plan.final_only.then(|| "final state only".into()));
            outline.notes.extend(plan.is_stateful.then(|| "stateful".into()));
            outline.to_state = if recorded.is_none() { usual_activations(first.rule) } else { "" };
            outline
        }
    })
}
