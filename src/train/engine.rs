//! What training asks of a backend.

use std::ops::Range;

use crate::lower::{InputGradients, OpProgram, Seed, Sink, Visit};
use crate::model::{Batch, Dropout, GradientLayout, Objective};
use crate::{Optimizer, Result, State};

// In a browser wgpu's handles are not `Send`.
cfg_select! {
    feature = "gpu" => { use wgpu::WasmNotSend as MaybeSend; }
    _ => { use Send as MaybeSend; }
}

/// The state that a pass starts from.
#[derive(Clone, Copy)]
pub(super) enum Start<'a> {
    /// The model's initial state.
    Initial,
    Given(&'a State),
    /// The final state of the last pass that no update skipped, or the model's initial state if
    /// there was none. Only for models that stream, and with the same number of rows.
    Carried,
}

/// What holds for one forward and backward pass over a batch.
#[derive(Clone, Copy)]
pub(super) struct BatchPass<'a> {
    pub start: Start<'a>,
    pub dropout: Option<Dropout>,
    /// The built-in losses, and the optimiser of the update that follows, if there are any.
    pub objectives: &'a [Objective<'a>],
    pub optimizer: Option<Optimizer>,
}

/// The two things that pass through time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flowing {
    State,
    Gradient,
}

/// A boundary between segments for what flows forward in time, and one for the reverse cells.
pub(super) type Ends = [usize; 2];

/// The lists that an engine keeps, the first in the model's flat order, and the others in its
/// [layout](Engine::layout).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum List {
    Parameters,
    /// SGD's velocity, or Adam's running mean.
    FirstMoment,
    /// Adam's running mean square.
    SecondMoment,
    Gradients,
}

/// What the updates since the last report did.
#[derive(Clone, Copy, Debug)]
pub(super) struct Report {
    /// The loss of the latest pass.
    pub loss: f32,
    /// Whether any update was skipped because its loss or gradient was not finite.
    pub skipped: bool,
}

/// What an engine keeps between steps, beside its lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Carryover {
    /// The updates that were not skipped.
    pub updates: u32,
    /// What [`Start::Carried`] would start from.
    pub carried: Option<State>,
}

/// A model's parameters, tape and optimiser state on one backend.
///
/// It runs a program's regions on a working state, and backward on a working gradient of that. It
/// can also keep either at each boundary between segments; boundaries that were never saved hold
/// anything. Only the methods that return host data wait for a device.
pub(super) trait Engine: MaybeSend {
    /// `None` for the reference, which takes whole rows through the graph in its one run of
    /// [`Region::Steps`](crate::lower::Region::Steps).
    fn program(&self) -> Option<&OpProgram>;

    fn layout(&self) -> &GradientLayout;

    /// The memory of a tape, for timelines of these steps.
    fn tape_bytes(&self, rows: usize, steps: &[usize]) -> u64;

    /// The most steps of the main timeline that the device takes on one tape, if it has a limit.
    fn most_steps(&self, _rows: usize, _steps: &[usize]) -> Result<usize> {
        Ok(usize::MAX)
    }

    /// The device, if the engine runs on one.
    #[cfg(feature = "gpu")]
    fn gpu_context(&self) -> Option<&crate::gpu::Context> {
        None
    }

    /// Sets the working state, and zeroes the loss and all gradients. `segment` is the longest.
    fn begin(
        &mut self,
        pass: BatchPass,
        batch: &Batch,
        segment: &Batch,
        segments: usize,
    ) -> Result<()>;

    fn save(&mut self, what: Flowing, ends: Ends) -> Result<()>;

    fn load(&mut self, what: Flowing, ends: Ends) -> Result<()>;

    /// Runs a region on a segment. A loss in the sink is added to the pass's.
    fn forward(&mut self, visit: Visit, segment: &Batch, sink: Sink) -> Result<()>;

    /// Takes the gradients through a region, whose tape it uses up. A counted visit adds any loss
    /// in the seed to the pass's, and gives the gradients of the region's inputs.
    fn backward(
        &mut self,
        visit: Visit,
        segment: &Batch,
        seed: Seed,
        inputs: InputGradients,
    ) -> Result<()>;

    /// The working state, or its gradient.
    fn state(&mut self, what: Flowing) -> Result<State>;

    fn set_state_gradient(&mut self, gradient: &State) -> Result<()>;

    /// Gives the pass a loss that the caller has computed.
    fn set_loss(&mut self, loss: f32) -> Result<()>;

    /// Scales the gradients by `min(1, clip / (norm + 1e-6))`, and updates and repacks the
    /// parameters. If it `carries`, it keeps the working state for [`Start::Carried`]. Does none of
    /// it if the loss or the gradients' norm is not finite.
    fn update(&mut self, optimizer: Optimizer, clip: Option<f32>, carries: bool) -> Result<()>;

    /// Keeps the working state for [`Start::Carried`], with no update.
    fn carry(&mut self) -> Result<()>;

    fn report(&mut self) -> Result<Report>;

    /// Shows `visit` part of a list, piece after piece, with no copy of the whole.
    fn read(
        &mut self,
        list: List,
        part: Range<usize>,
        visit: &mut dyn FnMut(&[f32]) -> Result<()>,
    ) -> Result<()>;

    /// Replaces a list. The parameters are repacked.
    fn write(&mut self, list: List, values: &[f32]) -> Result<()>;

    fn carryover(&mut self) -> Result<Carryover>;

    fn restore(&mut self, carryover: &Carryover) -> Result<()>;

    /// Makes [`Start::Carried`] the model's initial state again, for any number of rows.
    fn forget_carried(&mut self);
}

impl dyn Engine + '_ {
    /// A copy of the first values of a list.
    pub fn list(&mut self, list: List, length: usize) -> Result<Vec<f32>> {
        let mut values = room(length)?;
        self.read(list, 0..length, &mut |piece| {
            values.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(values)
    }
}

/// An empty list for as many values as a model has, for which a refusal is an error.
pub(super) fn room(length: usize) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    let reserved = values.try_reserve_exact(length);
    reserved.map(|()| values).map_err(|error| crate::Error::OutOfMemory(error.to_string()))
}
