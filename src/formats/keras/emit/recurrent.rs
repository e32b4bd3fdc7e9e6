//! Recurrent layers, with their initial and final states.

use super::LayerEmitter;
use super::tensor::{FLIPPED, KerasTensor};
use crate::formats::Stated;
use crate::formats::keras::append::{STATEFUL, ZEROES_FINAL, cells};
use crate::formats::keras::plan::RecurrentPlan;
use crate::{Arithmetic, Cell, Direction, Merge, Operation, Recurrent, Result, Selector};

impl LayerEmitter<'_> {
    /// Gives the output and then any final states. Keras lists states cell by cell, `h` before `c`.
    pub(super) fn recurrent(
        &mut self,
        plan: &RecurrentPlan,
        x: KerasTensor,
        initial: &[KerasTensor],
    ) -> Result<Vec<KerasTensor>> {
        self.check_recurrent(plan, x, !initial.is_empty())?;
        let mut x = self.sequence(x)?;
        let cells = cells(self.name, plan, Stated::default())?;
        if ![0, cells.iter().map(state_count).sum()].contains(&initial.len()) {
            return self.refuse("it is not given one initial value for each of its states");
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
        Ok([self.output(plan, x)?].into_iter().chain(states).collect())
    }

    fn check_recurrent(
        &self,
        plan: &RecurrentPlan,
        x: KerasTensor,
        has_initial: bool,
    ) -> Result<()> {
        self.refuse(match x.padded_by {
            _ if plan.is_stateful => STATEFUL,
            None => return Ok(()),
            _ if x.is_flipped => FLIPPED,
            _ if !x.has_mask => {
                "it does not get the mask, which Keras drops at some layers, and from 3.16 at a \
                 recurrent or TimeDistributed one; a layer list masks every layer"
            }
            _ if plan.final_only && plan.zeroes_masked => ZEROES_FINAL,
            _ if plan.final_only && has_initial => {
                "a row that is all padding outputs zero, and not its initial state, which is not \
                 supported"
            }
            _ => return Ok(()),
        })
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
        let states = (0..2).flat_map(|direction| states.iter().map(move |it| it[direction]));
        Ok([output].into_iter().chain(states).collect())
    }

    fn scan(&mut self, layer: Recurrent, sources: &[KerasTensor]) -> Result<KerasTensor> {
        let (mut sources, width) = (sources.to_vec(), layer.outputs());
        for state in &mut sources[1..] {
            *state = self.features_last(*state)?;
        }
        let value = self.push(self.name.into(), layer.into(), &sources, width)?;
        Ok(KerasTensor { value, width, ..sources[0] })
    }

    fn output(&mut self, plan: &RecurrentPlan, steps: KerasTensor) -> Result<KerasTensor> {
        if plan.final_only { self.assist(steps, Selector::Final) } else { Ok(steps) }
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
