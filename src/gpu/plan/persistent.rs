//! The persistent kernel, between the dispatches that make its time-outs harmless.
//!
//! The host hears of a time-out only at its next read-back, by when a trainer may have queued
//! several updates. So the device mends it: what the kernel changes in place is copied first, and
//! after it come dispatches that do nothing unless the flag is set, and then put the copies back
//! and redo the chunk with the sequence kernel. Once the host has seen the flag, it plans the step
//! kernel instead.

use super::dispatch::{Launch, Work};
use super::recurrence::{Chunk, LayerWalk};
use super::small::{clear, copy};
use super::tensor::{BufferView, Extent, Positions, Slot};
use super::tiles::TilePlan;
use super::{Plan, Planner};
use crate::gpu::context::MOST_INDICES;
use crate::gpu::shader::BufferElement;

/// `[submissions finished, whether the persistent kernel has timed out]`
pub(crate) fn fence_counter() -> BufferView {
    BufferView::matrix(Slot::FenceCounter, 1, 2).of(BufferElement::U32)
}

impl Planner {
    /// The most steps whose exchanges, and whose copy of the tape, fit a chunk's buffers.
    pub(super) fn persistent_steps(&self, walk: &LayerWalk) -> usize {
        let (layer, phases) = (walk.layer, walk.phases().sizes.len());
        let exchanged = phases * layer.directions * layer.heads * walk.phases().longest_vector();
        let floats = walk.positions.rows * exchanged.max(layer.gates_width());
        (self.chunk_floats() / floats).min((MOST_INDICES - 1) / phases)
    }
}

impl Chunk<'_> {
    pub fn persist(&self, plan: &mut Plan, layout: &TilePlan, standby: &TilePlan) {
        let (LayerWalk { layer, positions, .. }, phases) = (*self.walk, self.walk.phases());
        let (profile, directions) = (&self.planner.profile, layer.directions);
        let (flag, one) = (fence_counter().starting(0, 0, 1), Extent::matrix(1, 1));

        let window = |tensor: BufferView, width| (tensor.windows(self.earliest), self.count, width);
        let overwritten = [
            Some((layer.own_state(self.walk.state), 1, layer.state_width)),
            self.planner.is_training().then(|| window(self.sums, layer.sums)),
            self.walk.is_backward().then(|| window(self.tape, layer.tape_width)),
        ];
        let mut restores = Vec::new();
        for (index, (tensor, steps, width)) in overwritten.into_iter().flatten().enumerate() {
            let positions = Positions { steps, flags: None, ..positions };
            let backup =
                positions.tensor(Slot::Backup(index), directions * width).with_z_stride(width);
            plan.push(copy(positions, width, tensor, backup).z_count(directions));
            restores.push(
                copy(positions, width, backup, tensor).z_count(directions).doing(Work::default()),
            );
        }

        let (slots, k) = (self.count * phases.sizes.len(), layer.heads * phases.longest_vector());
        let exchange =
            BufferView::time_first(Slot::Exchange, positions.rows, slots, directions * k);
        plan.push(clear(Slot::Exchange, exchange.bytes as usize / 4));
        let turns = if profile.coresident { 1 + slots } else { 1 };
        let (dispatches, work) =
            ((1 + slots) / turns, self.work(layout, &phases.sizes, self.count));
        let dispatch = self
            .product("persistent", layout, phases.weights)
            .write_over(
                "exchange",
                exchange.with_z_stride(k).of(BufferElement::Atomic),
                Extent { steps: slots, ..Extent::matrix(positions.rows, k) },
            )
            .write_over("timed_out", flag.of(BufferElement::Atomic), one)
            .constant("head_exchange", phases.longest_vector())
            .number("turns", turns)
            .number("patience", profile.patience)
            .number("zero", 0)
            .doing(work.scaled(1.0 / dispatches as f64));
        plan.push(Launch { count: dispatches, per_index: 1, cycle: vec![dispatch] });

        let redo = self.sequence(standby);
        let reserve = Work { standby_seconds: redo.work.seconds, ..Work::default() };
        for dispatch in restores.into_iter().chain([redo.doing(reserve)]) {
            plan.push(dispatch.read_over("condition", flag, one));
        }
    }
}
