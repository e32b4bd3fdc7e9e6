//! One row through a recurrent layer, forward and backward.

use ndarray::{Axis, s};

use super::backward::GradientSums;
use super::cell::{self, RowState};
use super::{Features, Sequence};
use crate::model::step;
use crate::{Direction, Merge, Recurrent};

/// A layer as one row sees it.
pub(super) struct MaskedLayer<'a> {
    pub layer: &'a Recurrent,
    /// For each direction, the factors of any recurrent dropout.
    pub masks: [Option<Features>; 2],
}

/// The layer's outputs. Takes each cell's state from the initial to the final one.
pub(super) fn forward(
    masked @ MaskedLayer { layer, .. }: &MaskedLayer,
    inputs: &Sequence,
    flags: &[u8],
    states: &mut [RowState],
) -> Sequence {
    let mut outputs = vec![Vec::new(); inputs.len()];
    for (index, state) in states.iter_mut().enumerate() {
        *state = walk(masked, index, inputs, flags, state.clone(), |step, _, after| {
            outputs[step].push(after.hidden.clone());
        });
    }
    let merged =
        |parts: &Vec<Features>| (!parts.is_empty()).then(|| merge(layer.direction(), parts));
    outputs.iter().map(merged).collect()
}

/// Gives the inputs' gradient, and takes each cell's state gradient back to the initial state.
pub(super) fn backward(
    masked @ MaskedLayer { layer, .. }: &MaskedLayer,
    (inputs, flags, initial): (&Sequence, &[u8], &[RowState]),
    gradients: &Sequence,
    carries: &mut [RowState],
    sums: &mut GradientSums,
) -> Sequence {
    // For each step and cell, the state before and the `h` after.
    let (mut before, mut after) = (vec![Vec::new(); inputs.len()], vec![Vec::new(); inputs.len()]);
    for (index, initial) in initial.iter().enumerate() {
        walk(masked, index, inputs, flags, initial.clone(), |step, old, new| {
            before[step].push(old);
            after[step].push(new.hidden.clone());
        });
    }
    let mut result = super::zeros_like(inputs);
    for (index, (cell, carry)) in layer.cells().iter().zip(carries).enumerate() {
        let reverse = layer.is_reverse(index);
        sums.cell = index;
        for step in order(inputs.len(), !reverse) {
            if let (Some(x), Some(dy), Some(sum)) =
                (&inputs[step], &gradients[step], &mut result[step])
            {
                carry.hidden += &merge_backward(layer.direction(), &after[step], index, dy);
                let (dx, dbefore) = cell::step_backward(
                    (cell, masked.masks[index].as_ref()),
                    x,
                    &before[step][index],
                    carry,
                    sums,
                );
                *sum += &dx;
                *carry = dbefore;
            }
            if flags[step] & step::reset_bit(reverse) != 0 {
                carry.hidden.fill(0.0);
                carry.cell.fill(0.0);
            }
        }
    }
    result
}

/// Takes one cell through time, and shows `visit` the state before and after each valid step.
fn walk(
    masked @ MaskedLayer { layer, .. }: &MaskedLayer,
    index: usize,
    inputs: &Sequence,
    flags: &[u8],
    mut carry: RowState,
    mut visit: impl FnMut(usize, RowState, &RowState),
) -> RowState {
    let (cell, reverse) = (&layer.cells()[index], layer.is_reverse(index));
    for step in order(inputs.len(), reverse) {
        if flags[step] & step::reset_bit(reverse) != 0 {
            carry.reset(cell);
        }
        if let Some(x) = &inputs[step] {
            let after = cell::step((cell, masked.masks[index].as_ref()), x, &carry);
            visit(step, carry, &after);
            carry = after;
        }
    }
    carry
}

fn order(steps: usize, reverse: bool) -> impl Iterator<Item = usize> {
    (0..steps).map(move |position| if reverse { steps - 1 - position } else { position })
}

pub(super) fn merge(direction: Direction, parts: &[Features]) -> Features {
    match direction {
        Direction::Forward | Direction::Reverse => parts[0].clone(),
        Direction::Both(Merge::Concat) => ndarray::concatenate![Axis(0), parts[0], parts[1]],
        Direction::Both(Merge::Sum) => &parts[0] + &parts[1],
        Direction::Both(Merge::Product) => &parts[0] * &parts[1],
        Direction::Both(Merge::Mean) => (&parts[0] + &parts[1]) / 2.0,
    }
}

/// One cell's share of the gradient of the merged `parts`.
pub(super) fn merge_backward(
    direction: Direction,
    parts: &[Features],
    cell: usize,
    dy: &Features,
) -> Features {
    let half = dy.len() / 2;
    match direction {
        Direction::Forward | Direction::Reverse | Direction::Both(Merge::Sum) => dy.clone(),
        Direction::Both(Merge::Concat) => dy.slice(s![cell * half..(cell + 1) * half]).to_owned(),
        Direction::Both(Merge::Product) => dy * &parts[1 - cell],
        Direction::Both(Merge::Mean) => dy / 2.0,
    }
}
