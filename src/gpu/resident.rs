//! A call that stays on the device, to time.

use super::plan::{CallShape, Plan};
use super::{Executor, Network};
use crate::model::StepFlags;
use crate::{Input, Result};

/// An input that is uploaded once, for timing a network with no transfer in the way.
#[derive(Debug)]
pub struct Resident {
    executor: Executor,
    frame: CallShape,
    plan: Plan,
}

impl Resident {
    /// Uploads the input, which must fit one binding, as must the output. Every run starts from the
    /// model's initial state. For a [`Tape`](super::Tape)'s network, a run is the forward pass and
    /// all weight gradients of the sum of the outputs.
    pub fn new(network: &Network, input: Input) -> Result<Self> {
        let (planner, mut flags) = (&network.planner, StepFlags::default());
        if input.given_state().is_some() {
            return Err(crate::Error::Unsupported("a resident call takes no given state".into()));
        }
        let batch = input.check(planner.model(), &mut flags)?;
        let mut executor = Executor::timed(network)?;
        let frame = executor.frame(&batch);
        let (plan, piece) = (planner.whole_call(&frame)?, planner.piece(&frame));
        executor.write_batch(&piece, &batch)?;
        for &gradient in &planner.outline.program.output_gradients {
            let gradient = planner.tensor(&piece, gradient);
            executor.write(gradient, 0, &vec![1f32; gradient.bytes as usize / 4])?;
        }
        Ok(Self { executor, frame, plan })
    }

    /// Records and submits the call, and waits for the device to finish it.
    pub async fn run(&mut self) -> Result<()> {
        if self.frame.may_wait && self.executor.network().context.has_timed_out() {
            self.frame.may_wait = false;
            self.plan = self.executor.network().planner.whole_call(&self.frame)?;
        }
        self.executor.run(&self.plan)?;
        self.executor.read(&[], |_| ()).await
    }

    /// The latest run by the device's own clock, from its first dispatch to the end of its last.
    /// That includes any wait for the host to encode, but not the submission's or the read-back's
    /// latency. `None` without the device's `TIMESTAMP_QUERY` feature.
    pub fn timestamp_seconds(&self) -> Option<f64> {
        self.executor.timestamp_seconds
    }
}
