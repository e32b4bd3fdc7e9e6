//! Takes gradients back through one cell.

use std::ops::Range;

use super::buffer::{self, Buffer, Rows, RowsMut};
use super::carry::CellState;
use super::cell::{BAND, CELL, HIDDEN, MatrixRows, PackedCell, SUMS, SumArray};
use super::gradient::{self, Destination, SumsGradient, WeightGradient};
use super::kernels::{Frame, RegisterTile};
use super::matrix::{Product, RowAddressing};
use super::plan;
use super::pool::{Threads, share};
use super::recurrent::{CellScan, CellValues, Own};
use super::schedule::{INITIAL_STATE, Schedule};
use super::view::{Access, Cells, Operand, split};
use crate::{Result, Role};

/// The gradients of one cell's values and weights.
pub(super) struct CellGradients {
    /// Those of `h`, of the operands and of the vectors, under the indices of the cell's arrays.
    /// That of `h` has a row for each slot, and those of positions start as what the layer above
    /// gives.
    pub arrays: Vec<Buffer>,
    /// For each array of sums, of its input weights and of its recurrent ones.
    matrices: Vec<[Option<WeightGradient>; 2]>,
    /// The rows of the vectors' gradients that are in use.
    bands: usize,
}

impl SumArray {
    /// Whether one sum over the positions is the gradient of both biases.
    fn shares_biases(&self) -> bool {
        self.input.as_ref().zip(self.recurrent.as_ref()).is_some_and(|(a, b)| a.order == b.order)
    }
}

impl CellGradients {
    /// `find` gives the place of an array's gradient, if it has one.
    pub fn new(
        cell: &PackedCell,
        tile: RegisterTile,
        find: &dyn Fn(Role) -> Option<usize>,
    ) -> Result<Self> {
        let gradient = |part: &Option<MatrixRows>| {
            part.as_ref()
                .map(|it| WeightGradient::new(&it.matrix.forward, tile, find(it.role).is_some()))
                .transpose()
        };
        let matrices =
            cell.sums.iter().map(|sums| Ok([gradient(&sums.input)?, gradient(&sums.recurrent)?]));
        Ok(Self {
            arrays: CellValues::new(cell).arrays,
            matrices: matrices.collect::<Result<_>>()?,
            bands: 0,
        })
    }

    /// Makes room for the schedule, and starts the weights' gradients afresh. Unless it has its
    /// `own_hidden`, it is lent that buffer.
    pub fn begin(
        &mut self,
        cell: &PackedCell,
        schedule: &Schedule,
        own_hidden: bool,
    ) -> Result<()> {
        if own_hidden {
            self.arrays[HIDDEN].reserve(schedule.first_position_slot() + schedule.capacity())?;
        }
        let mut operands = cell.sums.iter().filter_map(|sums| sums.operand);
        operands.try_for_each(|array| self.arrays[array].reserve(schedule.capacity()))?;
        self.bands = schedule.positions.len().div_ceil(BAND);
        if let Some(bands) = self.arrays.get_mut(cell.arrays.vector_gradients()) {
            bands.reserve(schedule.capacity().div_ceil(BAND))?;
            bands.rows_mut().leading(self.bands).fill(0.0);
        }
        let mut matrices = self.matrices.iter_mut().flatten().flatten();
        matrices.try_for_each(|gradient| gradient.begin(schedule.positions.len()))
    }

    /// The gradient of [`CellValues::output`].
    pub fn output(&mut self, schedule: &Schedule) -> RowsMut<'_> {
        self.arrays[HIDDEN].rows_mut().skip(schedule.first_position_slot())
    }

    /// The gradient of each matrix, and where it belongs.
    pub fn of_weights<'a>(
        &'a self,
        cell: &'a PackedCell,
        find: &dyn Fn(Role) -> Option<usize>,
    ) -> Vec<(&'a WeightGradient, Destination<'a>)> {
        let mut all = Vec::new();
        for (sums, gradients) in cell.sums.iter().zip(&self.matrices) {
            let parts = [&sums.input, &sums.recurrent];
            let [input, recurrent] = parts.map(|part| part.as_ref()?.bias().and_then(find));
            let biases = if sums.shares_biases() {
                [[input, recurrent], [None; 2]]
            } else {
                [[input, None], [recurrent, None]]
            };
            for ((part, gradient), biases) in parts.into_iter().zip(gradients).zip(biases) {
                all.extend(part.as_ref().zip(gradient.as_ref()).map(|(part, gradient)| {
                    let weights = find(part.role);
                    (gradient, Destination { weights, biases, order: Some(&part.order), taps: 1 })
                }));
            }
        }
        all
    }

    /// Adds the groups' gradients of a cell's vectors to those of the model's array.
    pub fn add_vectors(groups: &[&Self], cell: &PackedCell, lanes: usize, array: &mut [f32]) {
        let ((first, stride), index) = (cell.vector_columns, cell.arrays.vector_gradients());
        let count = array.len() / stride;
        let mut totals = vec![0.0; cell.widths[index]];
        for band in
            groups.iter().flat_map(|it| (0..it.bands).map(|band| it.arrays[index].row(band)))
        {
            totals.iter_mut().zip(band).for_each(|(total, &sum)| *total += f64::from(sum));
        }
        for (vector, row) in array.chunks_mut(stride).enumerate() {
            for (unit, target) in row[first..][..cell.units].iter_mut().enumerate() {
                *target += totals[(unit / lanes * count + vector) * lanes + unit % lanes] as f32;
            }
        }
    }
}

impl<'a> CellScan<'a> {
    /// Walks the tape backwards and replaces its sums with their gradients. `state` has the
    /// gradient of the final state, and is left with that of the initial one.
    pub fn backward(
        &self,
        threads: &Threads,
        values: &mut CellValues,
        gradients: &mut CellGradients,
        [mut hidden, mut cell]: CellState,
    ) {
        let (mut slots, rows) = (gradients.arrays[HIDDEN].rows_mut(), self.schedule.rows);
        slots.leading(self.schedule.first_position_slot()).fill(0.0);
        for (row, &slot) in self.links().last.iter().enumerate() {
            let total = slots.row(slot as usize);
            self.kernels.add_rows(hidden.as_rows(), row..row + 1, self.cell.outputs, total);
            if slot as usize == INITIAL_STATE {
                cell.row(row).fill(0.0);
            }
        }
        self.backward_steps(threads, values, gradients, cell);
        buffer::copy(
            gradients.arrays[HIDDEN].rows_mut().skip(1).leading(rows),
            hidden.leading(rows),
        );
    }

    /// A product needs the sums of every part, and passes need all of its result. So threads meet
    /// before each.
    fn backward_steps(
        &self,
        threads: &Threads,
        values: &mut CellValues,
        gradients: &mut CellGradients,
        mut cell_gradient: RowsMut,
    ) {
        let Self { kernels, cell, schedule, .. } = *self;
        let (steps, timestep) =
            (schedule.busy_steps(), cell.backward.as_ref().expect("it is trained"));
        let ([hidden, states, taped @ ..], [dhidden, _, others @ ..]) =
            (&mut values.arrays[..], &mut gradients.arrays[..])
        else {
            unreachable!("every cell has sums")
        };
        let tape = [hidden.rows(), states.rows(), cell.vectors.rows()];
        let rest = (SUMS..).zip(taped.iter_mut().zip(others)).map(|(index, (value, gradient))| {
            let is_operand = cell.sums.iter().any(|sums| sums.operand == Some(index));
            (if is_operand || index == cell.arrays.vector_gradients() { gradient } else { value })
                .rows_mut()
        });
        let arrays = [dhidden.rows_mut(), cell_gradient.reborrow()].into_iter().chain(rest);
        let positions = |order: usize| {
            let step = if cell.reverse { order } else { steps - 1 - order };
            schedule.positions_of(step..step + 1)
        };

        let parts = plan::unit_parts(cell, schedule.rows, threads.count());
        if parts == 1 {
            let own = Own::from_iter(arrays.map(Cells::from));
            let frame = self.backward_frame(&own, tape, 0);
            for order in 0..steps {
                for turn in &timestep.turns {
                    if let Some(product) = turn.product {
                        self.backward_product(
                            product,
                            order,
                            (0, 1),
                            (own[SUMS + product].into(), &own),
                            positions(order),
                        );
                    }
                    if !turn.passes.is_empty() {
                        kernels.run_passes(
                            &turn.passes,
                            &frame,
                            cell.sums[turn.units_of].units,
                            positions(order),
                        );
                    }
                }
            }
            return;
        }

        let unit_starts = cell.unit_starts(parts);
        let products = cell.sums.iter().filter_map(|sums| sums.recurrent.as_ref());
        let column_starts =
            Vec::from_iter(products.map(|it| it.matrix.transposed().column_starts(parts)));
        let (mut phases, mut cycle) = (Vec::new(), Vec::new());
        for turn in &timestep.turns {
            if let Some(product) = turn.product {
                let mut access = vec![Access::Read; cell.widths.len()];
                access[cell.sums[product].operand.unwrap_or(HIDDEN)] =
                    Access::columns(&column_starts[product], 1);
                phases.push((turn, turn.product));
                cycle.push(access);
            }
            if !turn.passes.is_empty() {
                phases.push((turn, None));
                cycle.push(self.divide_units(timestep, &unit_starts[turn.units_of]));
            }
        }
        split(threads, arrays, &cycle, steps, parts, |order, phase, part, pieces| {
            let own = Own::from_iter(pieces.iter().map(|piece| piece.own));
            match phases[phase] {
                (_, Some(product)) => {
                    self.backward_product(
                        product,
                        order,
                        (part, parts),
                        (pieces[SUMS + product].shared, &own),
                        positions(order),
                    );
                }
                (turn, None) => {
                    let units = cell.sums[turn.units_of].part(part, parts).1;
                    kernels.run_passes(
                        &turn.passes,
                        &self.backward_frame(&own, tape, units.start),
                        units.len(),
                        positions(order),
                    );
                }
            }
        });
    }

    /// The view from one unit on. `tape` has `h`, the other states and the vectors.
    #[inline(always)]
    fn backward_frame<'b>(
        &self,
        own: &'b [Cells<'b>],
        tape: [Rows<'b>; 3],
        first_unit: usize,
    ) -> Frame<'b>
    where
        'a: 'b,
    {
        let blocks = |array: usize| if array == CELL { self.cell.arrays.others } else { 1 };
        Frame {
            own,
            read: std::array::from_fn(|array| {
                Operand::from(tape[array]).skip_columns(first_unit * blocks(array))
            }),
            previous: &self.links().previous,
            positions: &self.schedule.positions,
            first_slot: self.schedule.first_position_slot(),
            reverse: self.cell.reverse,
        }
    }

    /// Takes the gradient of one step's sums to one part of the vector that they multiplied.
    #[inline(always)]
    fn backward_product(
        &self,
        index: usize,
        order: usize,
        (part, parts): (usize, usize),
        (sums, own): (Operand, &[Cells]),
        positions: Range<usize>,
    ) {
        let (operand, weights) =
            (self.cell.sums[index].operand, self.cell.sums[index].matrix().transposed());
        let (target, layout) = match operand {
            None => {
                (own[HIDDEN], RowAddressing::Scattered(&self.links().previous[positions.clone()]))
            }
            Some(array) => (own[array].skip(positions.start), RowAddressing::Plain),
        };
        self.kernels.multiply(&Product {
            layout,
            panels: share(weights.panels.len(), part, parts),
            accumulate: operand.is_none(),
            sequential: true,
            backwards: order % 2 == 1,
            ..weights.product(sums.skip(positions.start), positions.len(), target)
        });
    }

    /// After [`backward`](Self::backward), sums the weights' gradients if `weights` is given, and
    /// gives the input's if there is a target for it, or adds to it if that says so.
    pub fn backward_projections(
        &self,
        threads: &Threads,
        values: &CellValues,
        mut weights: Option<&mut CellGradients>,
        input: Rows,
        mut input_gradient: Option<(RowsMut, bool)>,
    ) {
        for (index, own) in self.cell.sums.iter().enumerate() {
            let operand = values.arrays[own.operand.unwrap_or(HIDDEN)].rows();
            let slots = own.operand.is_none().then_some(self.links().previous.as_slice());
            let mut weights = weights.as_mut().map(|gradients| &mut gradients.matrices[index]);
            let (kernels, values, shares_biases) =
                (self.kernels, values.arrays[SUMS + index].rows(), own.shares_biases());
            for positions in gradient::blocks(self.schedule.positions.len()) {
                let sums = SumsGradient { kernels, threads, values, positions };
                if let Some([Some(gradient), _]) = weights.as_deref_mut() {
                    sums.add_to_bias(gradient);
                    sums.add_to_weights(gradient, input, None);
                }
                if let (Some(part), Some((dx, accumulate))) = (&own.input, &mut input_gradient) {
                    sums.to_operand(part.matrix.transposed(), dx.reborrow(), *accumulate);
                }
                if let Some([_, Some(gradient)]) = weights.as_deref_mut() {
                    if !shares_biases {
                        sums.add_to_bias(gradient);
                    }
                    sums.add_to_weights(gradient, operand, slots);
                }
            }
            input_gradient
                .iter_mut()
                .for_each(|(_, accumulate)| *accumulate |= own.input.is_some());
        }
    }
}
