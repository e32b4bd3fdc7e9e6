//! One timestep of one row, in which each head is a cell of its own.

use ndarray::{Array3, s};

use super::autodiff::{Head, TapedVector};
use super::backward::GradientSums;
use super::{Features, narrow, rules};
use crate::{Cell, LayerState};

/// `h`, and the other states side by side. Also their gradients, and one step of a window's history.
#[derive(Clone)]
pub(super) struct RowState {
    pub hidden: Features,
    pub cell: Features,
}

/// A cell, and the factors of any recurrent dropout.
type MaskedCell<'a> = (&'a Cell, Option<&'a Features>);

impl RowState {
    /// Goes back to the cell's initial state.
    pub fn reset(&mut self, cell: &Cell) {
        for (part, stored) in [&cell.first_hidden, &cell.first_cell].into_iter().enumerate() {
            self.part(part).fill(0.0);
            stored.iter().for_each(|values| *self.part(part) = values.mapv(f64::from));
        }
    }

    /// `h` or `c`.
    pub fn part(&mut self, index: usize) -> &mut Features {
        if index == 0 { &mut self.hidden } else { &mut self.cell }
    }

    pub fn load(state: &LayerState, cell: usize, row: usize) -> Self {
        let load = |array: &Array3<f32>| array.slice(s![cell, row, ..]).mapv(f64::from);
        Self {
            hidden: load(&state.hidden),
            cell: state.cell.as_ref().map(load).unwrap_or_default(),
        }
    }

    pub fn store(&self, state: &mut LayerState, cell: usize, row: usize) {
        state.hidden.slice_mut(s![cell, row, ..]).assign(&narrow(&self.hidden));
        if let Some(cells) = &mut state.cell {
            cells.slice_mut(s![cell, row, ..]).assign(&narrow(&self.cell));
        }
    }

    fn states<'a>(&self, head: &'a Head) -> Vec<TapedVector<'a>> {
        let others = self.cell.len() / head.cell.units();
        (0..=others).map(|state| head.given(self.get(head, state))).collect()
    }

    fn get(&self, head: &Head, state: usize) -> Features {
        let part = if state == 0 { &self.hidden } else { &self.cell };
        indices(head, state).map(|at| part[at]).collect()
    }

    fn set(&mut self, head: &Head, state: usize, values: &Features) {
        indices(head, state).zip(values).for_each(|(at, &value)| self.part(state)[at] = value);
    }
}

pub(super) fn step(cell: MaskedCell, x: &Features, before: &RowState) -> RowState {
    let mut after = before.clone();
    for head in heads(cell) {
        let next = rules::step(&head, head.given(x.clone()), &before.states(&head));
        next.iter().enumerate().for_each(|(state, it)| after.set(&head, state, &it.value()));
    }
    after
}

/// The gradients of `x` and of the state before the step, from that of the state after it.
pub(super) fn step_backward(
    cell: MaskedCell,
    x: &Features,
    before: &RowState,
    dafter: &RowState,
    sums: &mut GradientSums,
) -> (Features, RowState) {
    let (mut dx, mut dbefore) = (Features::zeros(x.len()), dafter.clone());
    for head in heads(cell) {
        let (x, states) = (head.given(x.clone()), before.states(&head));
        let next = rules::step(&head, x, &states);
        let given = next.iter().enumerate().map(|(state, it)| (it.node, dafter.get(&head, state)));
        let gradients = head.backward(given, sums);
        dx += &gradients[x.node];
        for (state, variable) in states.iter().enumerate() {
            dbefore.set(&head, state, &gradients[variable.node]);
        }
    }
    (dx, dbefore)
}

fn heads((cell, mask): MaskedCell<'_>) -> impl Iterator<Item = Head<'_>> {
    (0..cell.heads).map(move |index| Head::new(cell, index, mask))
}

/// Where a head has a state: in `hidden` for state 0, and otherwise in `cell`.
fn indices(head: &Head, state: usize) -> impl Iterator<Item = usize> {
    match state {
        0 => head.share(0..1, head.cell.outputs()),
        _ => head.share(state - 1..state, head.cell.units()),
    }
}
