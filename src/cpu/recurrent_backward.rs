//! Takes gradients back through one cell.

use super::buffer::{self, Buffer, Rows};
use super::cell::PackedCell;
use super::gradient::{self, Drain, SumsGradient, WeightGradient};
use super::kernels::{FrameGradients, Tile};
use super::matrix::{Layout, Product, share};
use super::plan;
use super::pool::Threads;
use super::recurrent::Scan;
use super::schedule::INITIAL_STATE;
use crate::{Result, Role};

/// The gradients of one cell's values and weights.
pub(super) struct CellGradients {
    /// Of `h`, for each slot. Those of positions start as what the layer above gives.
    pub hidden: Buffer,
    /// Of what the first of two phases gives, for each position.
    pub inner: Buffer,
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

    pub fn drain(&self, cell: &PackedCell, drain: &Drain) {
        for (phase, (input, recurrent)) in cell.phases.iter().zip(&self.phases) {
            let order = |column: usize| phase.order[column];
            let biases = [Role::InputBias, Role::RecurrentBias];
            let (with_input, with_state) =
                biases.split_at(if phase.keeps_sums_apart() { 1 } else { 2 });
            recurrent.drain(drain, order, phase.recurrent_role(), with_state);
            input
                .iter()
                .for_each(|input| input.drain(drain, order, Role::InputWeights, with_input));
        }
    }
}

impl Scan<'_> {
    /// Walks the tape backwards and replaces its sums with their gradients. From `first_row` on,
    /// `carry` has the gradient of the final state, and is left with that of the first.
    pub fn backward(
        &self,
        threads: &Threads,
        gradients: &CellGradients,
        carry: &[Buffer; 2],
        first_row: usize,
    ) {
        let (slots, first_slot) = (gradients.hidden.rows(), self.schedule.first_position_slot());
        let [hidden, cell] = carry.each_ref().map(|carried| carried.rows().skip(first_row));
        buffer::zero(&slots.values[..first_slot * slots.stride]);
        for (row, &slot) in self.links().last.iter().enumerate() {
            self.kernels.add_rows(
                hidden,
                row..row + 1,
                self.cell.outputs,
                slots.row(slot as usize),
            );
            if slot as usize == INITIAL_STATE {
                buffer::zero(cell.row(row));
            }
        }
        self.backward_steps(threads, gradients, cell);
        let rows = self.schedule.rows;
        buffer::copy(&slots.skip(1).values[..rows * slots.stride], hidden.values);
    }

    fn backward_steps(&self, threads: &Threads, gradients: &CellGradients, cell_gradient: Rows) {
        let Self { kernels, cell, schedule, .. } = *self;
        let (steps, last) = (schedule.busy_steps(), cell.phases.len() - 1);
        let (slots, inner) = (gradients.hidden.rows(), gradients.inner.rows());
        let hidden = slots.skip(schedule.first_position_slot());
        let frames = [0, last].map(|phase| self.frame(phase, 0..schedule.positions.len()));
        let frame_gradients = [0, last].map(|phase| FrameGradients {
            positions: &schedule.positions,
            reverse: cell.reverse,
            output: if phase == last { hidden } else { inner },
            hidden,
            old_hidden: slots,
            cell: cell_gradient,
        });
        let parts = plan::unit_parts(cell, schedule.rows, threads.count());
        // Each phase is a rule and then a product, which needs the sums of every part.
        threads.run((2 * steps) << last, parts, |turn, part| {
            let (order, index) = ((turn / 2) >> last, last - ((turn / 2) & last));
            let (phase, frame) = (&cell.phases[index], &frames[index]);
            let step = if cell.reverse { order } else { steps - 1 - order };
            let positions = schedule.positions_of(step..step + 1);
            if turn % 2 == 0 {
                return kernels.update_backward(
                    frame,
                    &frame_gradients[index],
                    positions,
                    phase.part(part, parts).1,
                );
            }
            let sums = if phase.keeps_sums_apart() { frame.other_sums } else { frame.sums };
            let (target, layout) = match index {
                0 => (slots, Layout::Scattered(&frame.previous[positions.clone()])),
                _ => (inner.skip(positions.start), Layout::Plain),
            };
            let weights = phase.recurrent.transposed();
            kernels.multiply(&Product {
                layout,
                panels: share(weights.panels.len(), part, parts),
                accumulate: index == 0,
                sequential: true,
                backwards: order % 2 == 1,
                ..weights.product(sums.skip(positions.start), positions.len(), target)
            });
        });
    }

    /// After [`backward`](Self::backward), adds to the weights' gradients if `weights` is given, and
    /// gives the input's if there is a target for it, which a second direction adds to.
    pub fn distribute(
        &self,
        threads: &Threads,
        weights: Option<&CellGradients>,
        input: Rows,
        input_gradient: Option<(Rows, bool)>,
    ) {
        let (kernels, all) = (self.kernels, 0..self.schedule.positions.len());
        for (index, phase) in self.cell.phases.iter().enumerate() {
            let frame = self.frame(index, all.clone());
            let (state, slots) = match index {
                0 => (frame.old_hidden, Some(frame.previous)),
                _ => (self.values.inner.rows(), None),
            };
            for positions in gradient::blocks(all.len()) {
                let mut sums = SumsGradient { kernels, threads, values: frame.sums, positions };
                let weights = weights.map(|gradients| &gradients.phases[index]);
                if let Some((Some(gradient), _)) = weights {
                    sums.add_to_bias(gradient);
                    sums.add_to_weights(gradient, input, None);
                }
                if let (Some(weights), Some((target, accumulate))) = (&phase.input, input_gradient)
                {
                    sums.pass_on(weights.transposed(), target, accumulate || index > 0);
                }
                let Some((_, gradient)) = weights else { continue };
                if phase.keeps_sums_apart() {
                    sums.values = frame.other_sums;
                    sums.add_to_bias(gradient);
                }
                sums.add_to_weights(gradient, state, slots);
            }
        }
    }
}
