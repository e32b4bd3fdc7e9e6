//! Takes gradients back through one cell.

use std::ops::Range;

use super::buffer::{self, Buffer, Rows, RowsMut};
use super::carry::CellState;
use super::cell::PackedCell;
use super::gradient::{self, Destination, SumsGradient, WeightGradient};
use super::kernels::{BackwardFrame, Tile};
use super::matrix::{Layout, Product};
use super::plan;
use super::pool::{Threads, share};
use super::recurrent::{CELL, CellValues, HIDDEN, INNER, Pieces, SUMS, Scan};
use super::schedule::{INITIAL_STATE, Schedule};
use super::view::{Access, Operand, Piece, split};
use crate::{Result, Role};

/// The gradients of one cell's values and weights.
pub(super) struct CellGradients {
    /// Of `h`, for each slot. Those of positions start as what the layer above gives.
    pub hidden: Buffer,
    /// Of what the first of two phases gives, for each position.
    inner: Buffer,
    /// For each phase, of its input weights and of its recurrent ones.
    phases: Vec<(Option<WeightGradient>, WeightGradient)>,
}

impl CellGradients {
    pub fn new(cell: &PackedCell, tile: Tile) -> Result<Self> {
        let phases = cell.phases.iter().map(|phase| {
            let input = phase.input.as_ref().map(|input| WeightGradient::new(&input.forward, tile));
            Ok((input.transpose()?, WeightGradient::new(&phase.recurrent.forward, tile)?))
        });
        let phases = phases.collect::<Result<_>>()?;
        Ok(Self {
            hidden: Buffer::new(cell.outputs),
            inner: Buffer::new(cell.inner_width()),
            phases,
        })
    }

    /// Makes room for the schedule, and starts the weights' gradients afresh. Unless it has its
    /// `own_hidden`, it is lent that buffer.
    pub fn begin(&mut self, schedule: &Schedule, own_hidden: bool) -> Result<()> {
        if own_hidden {
            self.hidden.reserve(schedule.first_position_slot() + schedule.capacity())?;
        }
        self.inner.reserve(schedule.capacity())?;
        (self.phases.iter_mut())
            .flat_map(|(input, recurrent)| input.iter_mut().chain([recurrent]))
            .try_for_each(|gradient| gradient.begin(schedule.positions.len()))
    }

    /// The gradient of [`CellValues::output`].
    pub fn output(&mut self, schedule: &Schedule) -> RowsMut<'_> {
        self.hidden.rows_mut().skip(schedule.first_position_slot())
    }

    /// The gradient of each matrix, and where it belongs. `find` gives an array's offset.
    pub fn of_weights<'a>(
        &'a self,
        cell: &'a PackedCell,
        find: &dyn Fn(Role) -> Option<usize>,
    ) -> Vec<(&'a WeightGradient, Destination<'a>)> {
        let [input_bias, recurrent_bias] = [Role::InputBias, Role::RecurrentBias].map(find);
        let mut all = Vec::new();
        for (phase, (input, recurrent)) in cell.phases.iter().zip(&self.phases) {
            let (with_input, with_state) = match phase.keeps_sums_apart() {
                true => ([input_bias, None], [recurrent_bias, None]),
                false => ([input_bias, recurrent_bias], [None; 2]),
            };
            let to = |role, biases| {
                let weights = find(role).expect("the cell has these weights");
                Destination { weights, biases, order: Some(&phase.order), taps: 1 }
            };
            all.extend(input.iter().map(|input| (input, to(Role::InputWeights, with_input))));
            all.push((recurrent, to(phase.recurrent_role(), with_state)));
        }
        all
    }
}

impl<'a> Scan<'a> {
    /// Walks the tape backwards and replaces its sums with their gradients. `state` has the
    /// gradient of the final state, and is left with that of the initial one.
    pub fn backward(
        &self,
        threads: &Threads,
        values: &mut CellValues,
        gradients: &mut CellGradients,
        [mut hidden, mut cell]: CellState,
    ) {
        let (mut slots, rows) = (gradients.hidden.rows_mut(), self.schedule.rows);
        slots.leading(self.schedule.first_position_slot()).fill(0.0);
        for (row, &slot) in self.links().last.iter().enumerate() {
            let total = slots.row(slot as usize);
            self.kernels.add_rows(hidden.as_rows(), row..row + 1, self.cell.outputs, total);
            if slot as usize == INITIAL_STATE {
                cell.row(row).fill(0.0);
            }
        }
        self.backward_steps(threads, values, gradients, cell);
        buffer::copy(gradients.hidden.rows_mut().skip(1).leading(rows), hidden.leading(rows));
    }

    /// Each phase of each step is a rule and then a product, which needs the sums of every part.
    fn backward_steps(
        &self,
        threads: &Threads,
        CellValues { states: [hidden, cell_state], sums: [first, second], inner }: &mut CellValues,
        gradients: &mut CellGradients,
        cell_gradient: RowsMut,
    ) {
        let Self { kernels, cell, schedule, .. } = *self;
        let (steps, last) = (schedule.busy_steps(), cell.phases.len() - 1);
        let tape = [hidden.rows(), cell_state.rows(), inner.rows()];
        let arrays = [
            gradients.hidden.rows_mut(),
            cell_gradient,
            gradients.inner.rows_mut(),
            first.rows_mut(),
            second.rows_mut(),
        ];
        let positions = |order: usize| {
            let step = if cell.reverse { order } else { steps - 1 - order };
            schedule.positions_of(step..step + 1)
        };

        let parts = plan::unit_parts(cell, schedule.rows, threads.count());
        if parts == 1 {
            let pieces = arrays.map(Piece::whole);
            let frames = [0, last].map(|index| {
                self.backward_frame(index, 0..cell.phases[index].units, tape, &pieces)
            });
            for order in 0..steps {
                for index in (0..last + 1).rev() {
                    kernels.update_backward(&frames[index], positions(order));
                    self.backward_product(index, order, (0, 1), &pieces, positions(order));
                }
            }
            return;
        }

        let unit_starts = cell.unit_starts(parts);
        let column_starts = Vec::from_iter(
            cell.phases.iter().map(|phase| phase.recurrent.transposed().column_starts(parts)),
        );
        let cycle = Vec::from_iter((0..=last).rev().flat_map(|index| {
            let mut product = [Access::Read; 5];
            product[if index == 0 { HIDDEN } else { INNER }] =
                Access::columns(&column_starts[index], 1);
            [self.divide_units(&unit_starts[index]), product]
        }));
        split(threads, arrays, &cycle, steps, parts, |order, turn, part, pieces| {
            let index = last - turn / 2;
            if turn % 2 == 0 {
                let units = cell.phases[index].part(part, parts).1;
                let frame = self.backward_frame(index, units, tape, pieces);
                kernels.update_backward(&frame, positions(order));
            } else {
                self.backward_product(index, order, (part, parts), pieces, positions(order));
            }
        });
    }

    /// One phase's view of some units. `tape` has the values of `h`, `c` and `inner`.
    #[inline(always)]
    fn backward_frame<'b>(
        &self,
        index: usize,
        units: Range<usize>,
        tape: [Rows<'b>; 3],
        pieces: &Pieces<'b>,
    ) -> BackwardFrame<'b>
    where
        'a: 'b,
    {
        let (phase, is_last) = (&self.cell.phases[index], index + 1 == self.cell.phases.len());
        let first_slot = self.schedule.first_position_slot();
        let taped = |array: usize| Operand::from(tape[array]).skip_columns(units.start);
        let dhidden = pieces[HIDDEN].own.skip(first_slot);
        BackwardFrame {
            pointwise: &phase.pointwise,
            usual: phase.usual,
            units: units.len(),
            reverse: self.cell.reverse,
            positions: &self.schedule.positions,
            previous: &self.links().previous,
            old_hidden: taped(HIDDEN),
            old_cell: taped(CELL),
            output: if is_last { taped(HIDDEN).skip(first_slot) } else { taped(INNER) },
            cell: taped(CELL).skip(first_slot),
            sums: pieces[SUMS + index].own,
            other_sums: pieces[SUMS + 1 - index].own,
            doutput: if is_last { dhidden } else { pieces[INNER].own },
            dhidden,
            dold_hidden: pieces[HIDDEN].own,
            dcell: pieces[CELL].own,
        }
    }

    /// Takes the gradient of one step's sums to one part of the vector that the phase multiplied.
    #[inline(always)]
    fn backward_product(
        &self,
        index: usize,
        order: usize,
        (part, parts): (usize, usize),
        pieces: &Pieces,
        positions: Range<usize>,
    ) {
        let phase = &self.cell.phases[index];
        let sums = pieces[SUMS + index + usize::from(phase.keeps_sums_apart())].shared;
        let (target, layout) = match index {
            0 => (pieces[HIDDEN].own, Layout::Scattered(&self.links().previous[positions.clone()])),
            _ => (pieces[INNER].own.skip(positions.start), Layout::Plain),
        };
        let weights = phase.recurrent.transposed();
        self.kernels.multiply(&Product {
            layout,
            panels: share(weights.panels.len(), part, parts),
            accumulate: index == 0,
            sequential: true,
            backwards: order % 2 == 1,
            ..weights.product(sums.skip(positions.start), positions.len(), target)
        });
    }

    /// After [`backward`](Self::backward), sums the weights' gradients if `weights` is given, and
    /// gives the input's if there is a target for it, which a second direction adds to.
    pub fn backward_projections(
        &self,
        threads: &Threads,
        values: &CellValues,
        mut weights: Option<&mut CellGradients>,
        input: Rows,
        mut input_gradient: Option<(RowsMut, bool)>,
    ) {
        for (index, phase) in self.cell.phases.iter().enumerate() {
            let (state, slots) = match index {
                0 => (values.states[0].rows(), Some(self.links().previous.as_slice())),
                _ => (values.inner.rows(), None),
            };
            let mut weights = weights.as_mut().map(|gradients| &mut gradients.phases[index]);
            for positions in gradient::blocks(self.schedule.positions.len()) {
                let (kernels, values_of) = (self.kernels, |sums: usize| values.sums[sums].rows());
                let mut sums =
                    SumsGradient { kernels, threads, values: values_of(index), positions };
                if let Some((Some(gradient), _)) = weights.as_deref_mut() {
                    sums.add_to_bias(gradient);
                    sums.add_to_weights(gradient, input, None);
                }
                if let (Some(weights), Some((dx, accumulate))) = (&phase.input, &mut input_gradient)
                {
                    sums.to_operand(weights.transposed(), dx.reborrow(), *accumulate || index > 0);
                }
                let Some((_, gradient)) = weights.as_deref_mut() else { continue };
                if phase.keeps_sums_apart() {
                    sums.values = values_of(1);
                    sums.add_to_bias(gradient);
                }
                sums.add_to_weights(gradient, state, slots);
            }
        }
    }
}
