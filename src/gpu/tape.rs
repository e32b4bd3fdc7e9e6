//! The forward and backward pass as an operator that only records, for another framework to use.

use wgpu::{Buffer, BufferSlice};

use super::plan::{Plan, Slot, clear};
use super::{Call, Context, Network, Program, Stream, Tuning};
use crate::lower::{Home, Purpose};
use crate::{Model, Result};

/// A model's parameters on the device, and a tape for a fixed number of rows.
///
/// Nothing here submits, polls or blocks. A call must fit one tape; [`train`](crate::train) cuts
/// longer ones and recomputes.
#[derive(Debug)]
pub struct Tape {
    stream: Stream,
    parameters: Buffer,
    gradients: Buffer,
    state_gradient: Buffer,
}

/// The gradient buffers of one call, under the same rules as a [`Call`]'s own.
#[derive(Clone, Copy, Debug)]
pub struct CallGradients<'a> {
    /// The gradient of the first output, in its shape. Masked steps may hold anything.
    pub output: BufferSlice<'a>,
    /// Where to write the gradient of the first input, in its shape. Tokens have none.
    pub input: Option<BufferSlice<'a>>,
    /// Whether the caller puts the final state's gradient in [`Tape::state_gradient_buffer`].
    /// Otherwise it is zero.
    pub from_state: bool,
    /// Whether to add to the parameters' gradients. Otherwise they are replaced.
    pub accumulate: bool,
}

impl Tape {
    /// Uploads the model, with a state of `batch` rows.
    pub fn new(context: &Context, model: &Model, batch: usize, tuning: Tuning) -> Result<Self> {
        let network = Network::for_training(context, model, tuning, Purpose::Gradients)?;
        let mut stream = network.stream(batch)?;
        let mut reserve = |tensor| stream.workspace.reserve(tensor);
        Ok(Self {
            parameters: reserve(network.planner.flat(Slot::Parameters))?,
            gradients: reserve(network.planner.flat(Slot::Gradients))?,
            state_gradient: reserve(network.state_layout().tensor(Slot::StateGradient, batch))?,
            stream,
        })
    }

    /// The forward and the backward program of one call.
    ///
    /// The backward program uses the tape up, so each run of it follows its own run of the forward
    /// one, with no other call of this tape between, and with the input and flags unchanged.
    pub fn prepare(
        &mut self,
        call: &Call,
        gradients: &CallGradients,
    ) -> Result<(Program, Program)> {
        let Stream { workspace, rows, .. } = &mut self.stream;
        let planner = workspace.network.planner.clone();
        let given = call.gradients(planner.model(), gradients.input, gradients.output)?;
        let (mut forward, mut backward) = (Plan::default(), Plan::default());
        let (frame, mut lent) = call.forward(&mut forward, &planner, *rows)?;
        if !gradients.from_state {
            backward.push(clear(Slot::StateGradient, *rows * planner.outline.state.width()));
        }
        planner.begin_gradients(&mut backward, gradients.accumulate, false);
        planner.backward_call(&mut backward, &frame, given.iter().any(|lent| lent.writable))?;
        planner.spread_ties(&mut backward, Slot::Gradients);

        // An output may double as its own gradient, which the backward program only reads.
        let forward = Program::new(&forward, workspace, &lent)?;
        lent.retain(|lent| !matches!(lent.slot, Slot::Value(Home::Output(_))));
        lent.extend(given);
        Ok((forward, Program::new(&backward, workspace, &lent)?))
    }

    /// The program that makes the kernels see what was written to
    /// [`parameter_buffer`](Self::parameter_buffer).
    pub fn prepare_repack(&mut self) -> Result<Program> {
        let mut plan = Plan::default();
        self.network().planner.repack(&mut plan, |_| true);
        Program::new(&plan, &mut self.stream.workspace, &[])
    }

    /// The weights, and the layout of the state.
    pub fn network(&self) -> &Network {
        &self.stream.workspace.network
    }

    /// The parameters: f32, in the [flat order](crate::Parameter).
    pub fn parameter_buffer(&self) -> &Buffer {
        &self.parameters
    }

    /// Their gradients, in the same order. A frozen one's is zero, and tied ones each have their sum.
    pub fn gradient_buffer(&self) -> &Buffer {
        &self.gradients
    }

    /// The state, as in [`Stream::state_buffer`].
    pub fn state_buffer(&self) -> &Buffer {
        self.stream.state_buffer()
    }

    /// The state's gradient, in the state's layout: that of the final state before the backward
    /// program, and that of the initial state after it.
    pub fn state_gradient_buffer(&self) -> &Buffer {
        &self.state_gradient
    }
}
