//! Recurrent layers, with their initial and final states.

use ndarray::Array1;

use super::LayerEmitter;
use super::tensor::KerasTensor;
use crate::formats::Stated;
use crate::formats::keras::append::{STATEFUL, cells};
use crate::formats::keras::plan::RecurrentPlan;
use crate::{Arithmetic, Cell, Direction, Merge, Operation, Recurrent, Result, Selector};

impl LayerEmitter<'_> {
    /// Gives the output and then any final states. Keras lists states cell by cell, `h` before `c`.
    pub(super) fn recurrent(
        &mut self,
        plan: &RecurrentPlan,
        x: KerasTensor,
        (initial, constants): (&[KerasTensor], &[Array1<f32>]),
    ) -> Result<Vec<KerasTensor>> {
        if plan.is_stateful {
            return self.refuse(STATEFUL);
        }
        let x = self.sequence(x)?;
        let (mut x, mut cells) = (self.masked(x)?, cells(self.name, plan, Stated::default())?);
        if ![0, cells.iter().map(state_count).sum()].contains(&(initial.len() + constants.len())) {
            return self.refuse("it is not given one initial value for each of its states");
        }
        let mut constants = constants.iter().cloned();
        for cell in &mut cells {
            cell.first_hidden = constants.next();
            cell.first_cell = cell.has_cell_state().then(|| constants.next()).flatten();
        }
        if let Some(merge) = plan.merge {
            return self.bidirectional(plan, merge, cells, x, initial);
        }
        // Reversed steps stay in the input's order, and the layer runs the other way instead.
        x.is_flipped ^= plan.backwards;
        let (mut initial, mut states) = (initial.iter().copied(), Vec::new());
        for cell in cells {
            let count = state_count(&cell);
            let sources = Vec::from_iter([x].into_iter().chain(initial.by_ref().take(count)));
            let layer =
                if x.is_flipped { Recurrent::reverse(cell) } else { Recurrent::forward(cell) };
            x = self.scan(layer, &sources)?;
            states.extend(self.final_states(x, if plan.returns_states { count } else { 0 })?);
        }
        self.states.extend(states.iter().map(|state| state.value));
        Ok([self.output(plan, x)?].into_iter().chain(states).collect())
    }

    fn bidirectional(
        &mut self,
        plan: &RecurrentPlan,
        merge: Merge,
        cells: Vec<Cell>,
        x: KerasTensor,
        initial: &[KerasTensor],
    ) -> Result<Vec<KerasTensor>> {
        let (count, mut sources) = (state_count(&cells[0]), vec![self.in_order(x)?]);
        let (forward, backward) = initial.split_at(initial.len() / 2);
        for (&forward, &backward) in forward.iter().zip(backward) {
            sources.push(self.join(Operation::Concat, &[forward, backward])?);
        }
        // A final `h` is merged as the outputs are, so only a concatenation keeps both.
        let inner = if plan.returns_states { Merge::Concat } else { merge };
        let both = self.scan(Recurrent::from_cells(Direction::Both(inner), cells)?, &sources)?;
        let states = self.final_states(both, if plan.returns_states { count } else { 0 })?;
        let mut output = self.output(plan, both)?;
        if inner != merge {
            let halves = self.halves(output)?;
            output = match merge {
                Merge::Product => self.merge(Arithmetic::Multiply, &halves)?,
                Merge::Mean => self.average(&halves)?,
                _ => self.merge(Arithmetic::Add, &halves)?,
            };
        }
        let states = states.into_iter().map(|it| self.halves(it)).collect::<Result<Vec<_>>>()?;
        self.states.extend(states.iter().flatten().map(|state| state.value));
        let states = (0..2).flat_map(|direction| states.iter().map(move |it| it[direction]));
        Ok([output].into_iter().chain(states).collect())
    }

    fn scan(&mut self, layer: Recurrent, sources: &[KerasTensor]) -> Result<KerasTensor> {
        let (mut sources, width) = (sources.to_vec(), layer.outputs());
        for state in &mut sources[1..] {
            *state = self.features_last(*state)?;
        }
        let value = self.push(self.name, layer, &sources, width)?;
        Ok(KerasTensor { value, width, ..sources[0] })
    }

    fn output(&mut self, plan: &RecurrentPlan, steps: KerasTensor) -> Result<KerasTensor> {
        let is_masked = steps.mask.is_some();
        match (plan.final_only, is_masked && plan.zeroes_masked) {
            (true, false) => self.assist(steps, Selector::Final),
            (true, true) => {
                let steps = self.assist(steps, Operation::Unmask)?;
                self.assist(steps, if steps.is_flipped { Selector::FIRST } else { Selector::Last })
            }
            (false, true) => self.assist(steps, Operation::Unmask),
            (false, false) if is_masked => self.assist(steps, Operation::Hold),
            (false, false) => Ok(steps),
        }
    }

    fn final_states(&mut self, steps: KerasTensor, count: usize) -> Result<Vec<KerasTensor>> {
        let selectors = [Selector::Final, Selector::FinalCell].into_iter().take(count);
        selectors.map(|selector| self.assist(steps, selector)).collect()
    }

    fn halves(&mut self, x: KerasTensor) -> Result<[KerasTensor; 2]> {
        let mut part = |start, end| self.assist(x, Operation::Features { start, end });
        Ok([part(0, x.width / 2)?, part(x.width / 2, x.width)?])
    }
}

fn state_count(cell: &Cell) -> usize {
    1 + usize::from(cell.has_cell_state())
}
