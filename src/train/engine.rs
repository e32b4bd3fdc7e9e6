//! What training asks of a backend.

use ndarray::{ArrayView3, ArrayViewMut3};

use crate::model::{Batch, Pass, TargetView};
use crate::{Loss, Optimizer, Result, State};

/// The state that a pass starts from.
#[derive(Clone, Copy)]
pub(super) enum Start<'a> {
    /// The model's first state.
    First,
    Given(&'a State),
    /// The final state of the last pass that no update skipped, or the model's first state if
    /// there was none. Only for forward models, and with the same number of rows.
    Carried,
}

/// What the updates since the last report did.
#[derive(Clone, Copy, Debug)]
pub(super) struct Report {
    /// The loss of the latest pass.
    pub loss: f32,
    /// Whether any update was skipped because its loss or gradient was not finite.
    pub skipped: bool,
}

/// All that an engine keeps between steps. The lists are in the model's flat parameter order.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Snapshot {
    pub parameters: Vec<f32>,
    /// SGD's velocity, or Adam's running mean.
    pub first_moment: Vec<f32>,
    /// Adam's running mean square.
    pub second_moment: Vec<f32>,
    /// The updates that were not skipped.
    pub updates: u32,
    /// What [`Start::Carried`] would start from.
    pub carried: Option<State>,
}

/// A model's parameters, tape and optimiser state on one backend.
///
/// The *body* is the layers before the selector, or all of them, and runs a segment at a time. The
/// *head* is the selector and what follows it, and runs once.
///
/// An engine keeps a state, and a state gradient, at each boundary between segments. Segment `k`
/// takes its forward cells from boundary `k` to `k + 1`, and its reverse cells from `k + 1` to
/// `k`; `backward` takes the gradients the other way. Any call may be repeated, and overwrites
/// what it wrote before, so sweeping to and fro settles a stack whose layers run both ways.
/// Boundaries that no call has written hold finite values.
///
/// Only the methods that return host data wait for a device.
pub(super) trait Engine: wgpu::WasmNotSend {
    /// The most steps, up to `steps`, whose tape fits `budget` bytes and the backend's limits, or
    /// more where so short a segment would take more memory. Fails with `TooLarge` if not even one
    /// step fits.
    fn segment_steps(&self, rows: usize, steps: usize, budget: u64) -> Result<usize>;

    /// The device, if the engine runs on one.
    fn gpu_context(&self) -> Option<&crate::gpu::Context> {
        None
    }

    /// Sets the outer boundaries, and zeroes the loss and all gradients.
    fn begin(&mut self, pass: Pass, start: Start) -> Result<()>;

    /// Runs the body on a segment; `batch` holds that segment's steps alone. `@last` takes its
    /// vector from the segment that has the row's last valid step. A `taped` call replaces the tape.
    fn forward(&mut self, segment: usize, batch: Batch, taped: bool) -> Result<()>;

    /// Runs the head, once every segment has been run from settled boundaries.
    fn forward_head(&mut self) -> Result<()>;

    /// The model's output: the head's if there is one, otherwise that of the latest `forward`.
    fn read_output(&mut self, output: ArrayViewMut3<f32>) -> Result<()>;

    /// Sets the gradient of that same output. Values at masked steps are ignored, even NaN.
    fn set_output_gradient(&mut self, gradient: ArrayView3<f32>) -> Result<()>;

    /// Sets that gradient from `scale` times the sum of the loss over the valid steps, reading the
    /// output as logits for both cross-entropies. If `counted`, adds the same to the pass's loss.
    fn apply_loss(
        &mut self,
        loss: Loss,
        targets: TargetView,
        scale: f32,
        counted: bool,
    ) -> Result<()>;

    /// Sets the gradient of the final state. It comes before `backward_head`.
    fn set_final_gradient(&mut self, gradient: &State) -> Result<()>;

    /// Takes the output's gradient through the head. Called once a pass.
    fn backward_head(&mut self) -> Result<()>;

    /// Takes the gradients through the segment that was just taped, and uses the tape up. Only a
    /// `counted` call adds to the parameters' gradients and gives the input's.
    fn backward(&mut self, segment: usize, batch: Batch, counted: bool) -> Result<()>;

    /// The input's gradient from the latest counted `backward`.
    fn read_input_gradient(&mut self, gradient: ArrayViewMut3<f32>) -> Result<()>;

    fn final_state(&mut self) -> Result<State>;

    /// The gradient of the state that the pass started from.
    fn first_gradient(&mut self) -> Result<State>;

    /// The parameters' gradients, in flat order.
    fn gradients(&mut self) -> Result<Vec<f32>>;

    /// Scales the gradients by `min(1, clip / (norm + 1e-6))`, updates and repacks the parameters,
    /// and keeps the final state for [`Start::Carried`]. Does none of it if the loss or the
    /// gradients' norm is not finite.
    fn update(&mut self, optimizer: Optimizer, clip: Option<f32>) -> Result<()>;

    fn report(&mut self) -> Result<Report>;

    /// The parameters, in flat order.
    fn parameters(&mut self) -> Result<Vec<f32>>;

    /// Replaces and repacks them, and leaves the optimiser's state alone.
    fn set_parameters(&mut self, parameters: &[f32]) -> Result<()>;

    /// Makes [`Start::Carried`] the model's first state again, for any number of rows.
    fn forget_carried(&mut self);

    fn snapshot(&mut self) -> Result<Snapshot>;

    fn restore(&mut self, snapshot: &Snapshot) -> Result<()>;
}
