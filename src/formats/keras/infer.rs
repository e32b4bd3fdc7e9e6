//! The layers of a file with no configuration, from the names and shapes of their variables.

use super::cell::CellVariables;
use super::known::QUANTISED;
use super::plan::{LayerPlan, Planned, RecurrentPlan, dense};
use super::store::Variable;
use crate::{Merge, Rule};

pub(super) fn infer(variables: &[Variable]) -> Planned<LayerPlan> {
    let mut rest = variables;
    let cells: Vec<_> = std::iter::from_fn(|| CellVariables::take(&mut rest)).collect();
    let is_bidirectional =
        cells.len() == 2 && variables.iter().any(|variable| variable.path.contains("backward"));
    if !cells.is_empty() && rest.is_empty() {
        if cells.iter().any(|cell| cell.rule == Rule::GRU && !cell.has_bias()) {
            return Err(
                "without a bias, nothing tells a GRU's reset_after; save the whole model".into()
            );
        }
        let cells = cells
            .into_iter()
            .map(|cell| (cell.clone(), cell.is_cudnn.then_some(cell.rule)))
            .collect();
        let merge = is_bidirectional.then_some(Merge::Concat);
        return Ok(LayerPlan::Recurrent(RecurrentPlan {
            cells,
            merge,
            is_inferred: true,
            ..RecurrentPlan::default()
        }));
    }
    match variables {
        [] => Err("it has no weights, and the file does not say what it does".into()),
        // An integer kernel or table, and at least its scale.
        [first, _, ..] if first.values.is_none() && first.path.ends_with("vars/0") => {
            Err(QUANTISED.into())
        }
        [matrix] if matrix.shape().len() == 2 => match matrix.class() {
            None => Ok(LayerPlan::Matrix(matrix.clone())),
            Some("embedding") => {
                Ok(LayerPlan::Embedding { table: matrix.clone(), mask_zero: false })
            }
            Some("dense") => dense(variables, None),
            Some(_) => unknown(),
        },
        [kernel, _] if kernel.may_be("kernel") => dense(variables, None),
        _ => unknown(),
    }
}

fn unknown() -> Planned<LayerPlan> {
    Err("its weights are not those of an embedding, a dense or a recurrent layer".into())
}
