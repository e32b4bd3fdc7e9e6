//! A call that stays on the device, to time.

use super::plan::{Flow, Frame, Plan};
use super::{Executor, Network};
use crate::{Input, Result};

/// An input that is uploaded once, for timing a network with no transfer in the way.
pub struct Resident {
    executor: Executor,
    plan: Plan,
}

impl Resident {
    /// Uploads the input, which must fit one binding, as must the output. Every run starts from the
    /// model's first state. For a [`Tape`](super::Tape)'s network, a run is the forward pass and
    /// all weight gradients of the sum of the outputs.
    pub fn new(network: &Network, input: Input) -> Result<Self> {
        let (planner, mut words) = (&network.planner, Vec::new());
        if input.given_state().is_some() {
            return Err(crate::Error::Unsupported("a resident call takes no given state".into()));
        }
        let batch = input.check(&planner.model, &mut words)?;
        let (rows, steps) = batch.size();
        let plan = planner.plan(rows, steps, batch.words.is_some())?;
        let piece =
            planner.piece(Frame { rows, steps, time_first: false, words: batch.words.is_some() });
        let mut executor = Executor::new(network);
        executor.write_batch(&piece, batch, std::slice::from_ref(&(0..steps)))?;
        if planner.training {
            let gradient = Flow::of(&piece, false, true).output;
            executor.write(gradient, 0, &vec![1f32; gradient.bytes as usize / 4])?;
        }
        Ok(Self { executor, plan })
    }

    /// Records and submits the call, and waits for the device to finish it.
    pub async fn run(&mut self) -> Result<()> {
        self.executor.run(&self.plan)?;
        self.executor.read(&[], |_| ()).await
    }
}
