//! The layer that only records: calls on the caller's buffers, into the caller's encoder.

use wgpu::{Buffer, BufferSlice};

use super::plan::{Frame, Plan, Slot};
use super::program::Lent;
use super::workspace::Workspace;
use super::{Network, Program};
use crate::{Error, Result, State};

/// The buffers of one call. Each needs the `STORAGE` usage, starts at a multiple of the device's
/// storage offset alignment, and fits one binding. The output shares its buffer with no other,
/// and none is the stream's own state buffer.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Call<'a> {
    steps: usize,
    input: BufferSlice<'a>,
    output: BufferSlice<'a>,
    words: Option<BufferSlice<'a>>,
    time_first: bool,
    restart: bool,
}

impl<'a> Call<'a> {
    /// A call that goes on from the stream's state.
    ///
    /// `input` is f32 `[batch, steps, features]`, or u32 `[batch, steps]` before an embedding,
    /// where a token past the table gives NaN. `output` is f32 `[batch, steps, features]`, or
    /// `[batch, features]` if the model has a selector.
    pub fn new(steps: usize, input: BufferSlice<'a>, output: BufferSlice<'a>) -> Self {
        Self { steps, input, output, words: None, time_first: false, restart: false }
    }

    /// The [step flags](crate::step), u32 `[batch, steps]`, which give lengths, masks and resets.
    /// Set [`VALID`](crate::step::VALID) where a step counts, and
    /// [`RESET_FORWARD`](crate::step::RESET_FORWARD) where it starts an episode. The other bits
    /// follow from these, and are not read.
    pub fn words(self, words: BufferSlice<'a>) -> Self {
        Self { words: Some(words), ..self }
    }

    /// Swaps the batch and time axes of every array of the call.
    pub fn time_first(self) -> Self {
        Self { time_first: true, ..self }
    }

    /// Starts from the model's initial state instead, each time the call runs.
    pub fn restart(self) -> Self {
        Self { restart: true, ..self }
    }

    /// Plans the forward pass, and gives the frame for the backward pass.
    pub(super) fn forward(&self, plan: &mut Plan, network: &Network, rows: usize) -> Result<Frame> {
        if network.planner.model.padding().is_some() && self.words.is_none() {
            let reason = "the model masks padded steps, so a recorded call needs step words";
            return Err(Error::Invalid(format!("{reason}; `Input::step_words` makes them")));
        }
        let frame = Frame::new(rows, self.steps, self.words.is_some(), false);
        let frame = Frame { time_first: self.time_first, ..frame };
        let frame = network.planner.complete_flags(plan, frame);
        network.planner.forward_call(plan, frame, self.restart)?;
        Ok(frame)
    }

    pub(super) fn lent(&self) -> Vec<Lent<'a>> {
        let words = self.words.map(|slice| Lent {
            name: "words",
            slot: Slot::Flags,
            slice,
            writable: false,
        });
        let input = Lent { name: "input", slot: Slot::Input, slice: self.input, writable: false };
        let output =
            Lent { name: "output", slot: Slot::Output, slice: self.output, writable: true };
        [input, output].into_iter().chain(words).collect()
    }
}

/// The state and scratch of a fixed number of rows on the device.
///
/// Nothing here submits, polls or blocks. A model with a reverse layer needs each sequence whole
/// in one call, so its calls normally [`restart`](Call::restart).
#[derive(Debug)]
pub struct Stream {
    pub(super) workspace: Workspace,
    pub(super) rows: usize,
    state: Buffer,
}

impl Network {
    /// Opens a stream of `batch` rows at the model's initial state.
    pub fn stream(&self, batch: usize) -> Result<Stream> {
        let (model, layout) = (&self.planner.model, self.state_layout());
        State::check_size(model, batch)?;
        self.planner.check_binding("the state", batch as u64 * layout.width() as u64)?;
        let mut workspace = Workspace::new(self);
        let lines = layout.pack(&State::first(model, 1)?, 0..1).repeat(batch);
        let state = workspace.fill(Slot::State(0), &lines)?;
        Ok(Stream { workspace, rows: batch, state })
    }

    /// The floats that a state buffer holds for this state.
    pub fn pack_state(&self, state: &State) -> Result<Vec<f32>> {
        let rows = state.layers.first().map_or(0, |layer| layer.hidden.dim().1);
        state.check(&self.planner.model, rows)?;
        Ok(self.state_layout().pack(state, 0..rows))
    }

    /// The state of `batch` rows, from the floats of a state buffer.
    pub fn unpack_state(&self, values: &[f32], batch: usize) -> Result<State> {
        let mut state = State::zeros(&self.planner.model, batch)?;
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
        call.forward(&mut plan, network, self.rows)?;
        Program::new(&plan, &mut self.workspace, &call.lent())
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
