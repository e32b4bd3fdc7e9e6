//! The layer that only records: calls on the caller's buffers, into the caller's encoder.

use wgpu::{Buffer, BufferSlice};

use super::plan::{Feedback, Plan, Slot};
use super::program::Lent;
use super::workspace::GpuWorkspace;
use super::{Call, Network, Program};
use crate::lower::Home;
use crate::model::{TokenDraw, limits};
use crate::{Error, Result, Sampling, State};

/// The state and scratch of a fixed number of rows on the device.
///
/// Nothing here submits, polls or blocks. A model that [cannot stream](crate::Model::check_streamable)
/// needs each sequence whole in one call, so its calls normally [`restart`](Call::restart).
#[derive(Debug)]
pub struct Stream {
    pub(super) workspace: GpuWorkspace,
    pub(super) rows: usize,
    state: Buffer,
}

impl Network {
    /// Opens a stream of `batch` rows at the model's initial state.
    pub fn stream(&self, batch: usize) -> Result<Stream> {
        let (model, layout) = (self.planner.model(), self.state_layout());
        State::check_size(model, batch)?;
        self.planner.check_binding("the state", batch as u64 * layout.width() as u64)?;
        let mut workspace = GpuWorkspace::new(self);
        let lines = layout.pack(&State::first(model, 1)?, 0..1).repeat(batch);
        let state = workspace.fill(Slot::State(0), &lines)?;
        Ok(Stream { workspace, rows: batch, state })
    }

    /// The floats that a state buffer holds for this state.
    pub fn pack_state(&self, state: &State) -> Result<Vec<f32>> {
        let rows = state.layers.first().map_or(0, |layer| layer.hidden.dim().1);
        state.check(self.planner.model(), rows)?;
        Ok(self.state_layout().pack(state, 0..rows))
    }

    /// The state of `batch` rows, from the floats of a state buffer.
    pub fn unpack_state(&self, values: &[f32], batch: usize) -> Result<State> {
        let mut state = State::zeros(self.planner.model(), batch)?;
        let length = batch * self.state_layout().width();
        Error::check_shape("the state's floats", &[length], &[values.len().min(length)])?;
        self.state_layout().unpack(&values[..length], &mut state, 0..batch);
        Ok(state)
    }
}

impl Stream {
    /// Checks a call, and makes all that it needs: pipelines, scratch and bind groups.
    pub fn prepare(&mut self, call: &Call) -> Result<Program> {
        let network = &self.workspace.network;
        let mut plan = Plan::default();
        let (_, lent) = call.forward(&mut plan, &network.planner, self.rows)?;
        Program::new(&plan, &mut self.workspace, &lent)
    }

    /// Prepares `steps` of [generation](crate::Stream::generate), with no read-back between them.
    ///
    /// `tokens` is u32 `[batch]`: each row's last token, which has not been fed, and afterwards the
    /// last that it drew. So running the program again goes on, with new random numbers, in every
    /// row. `drawn` is u32 `[batch, steps]`, and has `u32::MAX` where the scores give no distribution.
    pub fn prepare_generation(
        &mut self,
        steps: usize,
        sampling: &Sampling,
        tokens: BufferSlice,
        drawn: BufferSlice,
    ) -> Result<Program> {
        let draw = sampling.check(self.workspace.network.planner.model())?;
        self.prepare_feedback(steps, Some(draw), [("tokens", tokens), ("drawn", drawn)])
    }

    /// The same for a [forecast](crate::Stream::forecast). `last` is f32 `[batch, features]`, and
    /// `results` is f32 `[batch, steps, features]`.
    pub fn prepare_forecast(
        &mut self,
        steps: usize,
        last: BufferSlice,
        results: BufferSlice,
    ) -> Result<Program> {
        self.workspace.network.planner.model().check_forecast()?;
        self.prepare_feedback(steps, None, [("last", last), ("results", results)])
    }

    fn prepare_feedback(
        &mut self,
        steps: usize,
        draw: Option<TokenDraw>,
        [input, results]: [(&str, BufferSlice); 2],
    ) -> Result<Program> {
        let (planner, rows) = (&self.workspace.network.planner, self.rows);
        limits::check("the number of steps", limits::STEPS, steps)?;
        limits::check("the batch size on this device", planner.bank_rows()?, rows)?;
        let state = planner.outline.state.tensor(Slot::State(0), rows);
        let plan = planner.feed_back(&Feedback {
            rows,
            steps,
            first_row: 0,
            state,
            draw,
            starts: true,
        })?;
        let lent = [(input, Slot::Value(Home::Input(0))), (results, Slot::Generated)]
            .map(|((name, slice), slot)| Lent { name: name.into(), slot, slice, writable: true });
        Program::new(&plan, &mut self.workspace, &lent)
    }

    /// The state: f32 `[batch, width]` as [`Network::state_layout`] describes. The caller may copy
    /// from it, copy to it and bind it between calls.
    pub fn state_buffer(&self) -> &Buffer {
        &self.state
    }

    /// The device memory that the stream holds, beside the weights.
    pub fn bytes(&self) -> u64 {
        self.workspace.bytes()
    }
}
