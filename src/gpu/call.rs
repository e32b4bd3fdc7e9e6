//! The caller's buffers for one recorded call.

use wgpu::BufferSlice;

use super::plan::{CallShape, Plan, Planner, Slot};
use super::program::Lent;
use crate::lower::Home;
use crate::model::{ONCE, Port, Timeline};
use crate::{Error, Model, Result};

/// The buffers of one call. Each needs the `STORAGE` usage, starts at a multiple of the device's
/// storage offset alignment, and fits one binding. They may be ranges of one buffer, if what is
/// written overlaps no other. None is the stream's own state buffer.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Call<'a> {
    steps: usize,
    input: BufferSlice<'a>,
    output: BufferSlice<'a>,
    words: Option<BufferSlice<'a>>,
    time_first: bool,
    restart: bool,
    others: &'a [NamedBuffer<'a>],
}

/// The buffer of one more input or output of a [`Call`], under the same rules.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct NamedBuffer<'a> {
    name: &'a str,
    is_input: bool,
    values: BufferSlice<'a>,
    steps: Option<usize>,
    flags: Option<BufferSlice<'a>>,
    gradient: Option<BufferSlice<'a>>,
}

impl<'a> NamedBuffer<'a> {
    /// The input of this name.
    pub fn input(name: &'a str, values: BufferSlice<'a>) -> Self {
        Self { name, is_input: true, values, steps: None, flags: None, gradient: None }
    }

    /// The output of this name.
    pub fn output(name: &'a str, values: BufferSlice<'a>) -> Self {
        Self { is_input: false, ..Self::input(name, values) }
    }

    /// The steps of an input that is not joined with the first sequence, if they are not the call's.
    pub fn steps(self, steps: usize) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// Such an input's step flags, as in [`Call::words`].
    pub fn flags(self, flags: BufferSlice<'a>) -> Self {
        Self { flags: Some(flags), ..self }
    }

    /// For a [`Tape`](super::Tape): where an output's gradient is, or where an input's goes.
    pub fn gradient(self, gradient: BufferSlice<'a>) -> Self {
        Self { gradient: Some(gradient), ..self }
    }
}

impl<'a> Call<'a> {
    /// A call that goes on from the stream's state.
    ///
    /// `input` is f32 `[batch, steps, features]`, or u32 `[batch, steps]` before an embedding,
    /// where a token past the table gives NaN. `output` is f32 `[batch, steps, features]`, or
    /// `[batch, features]` if it has no time axis. They are the model's first input and output.
    pub fn new(steps: usize, input: BufferSlice<'a>, output: BufferSlice<'a>) -> Self {
        Self { steps, input, output, words: None, time_first: false, restart: false, others: &[] }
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

    /// The model's other inputs and outputs.
    pub fn with(self, others: &'a [NamedBuffer<'a>]) -> Self {
        Self { others, ..self }
    }

    /// Plans the forward pass. Gives the frame that a backward pass goes back over, and the buffers.
    pub(super) fn forward(
        &self,
        plan: &mut Plan,
        planner: &Planner,
        rows: usize,
    ) -> Result<(CallShape, Vec<Lent<'a>>)> {
        let model = planner.model();
        let ([inputs, outputs], mut lent) = (self.buffers(model)?, Vec::new());
        let mut frame = planner.frame(rows, 0, false);
        (frame.time_first, frame.may_wait, frame.is_sorted) = (self.time_first, false, false);
        let leads =
            |index: usize| model.timelines().iter().position(|&it| it == Timeline::Input(index));
        let main = model.main_timeline();
        model.count_steps(|input| inputs[input].steps.unwrap_or(self.steps), &mut frame.steps);
        let mut flags = vec![(main, self.words)];
        for (index, input) in inputs.iter().enumerate() {
            match leads(index).filter(|&timeline| timeline != main) {
                Some(timeline) => flags.push((timeline, input.flags)),
                None => input.check_plain()?,
            }
            lent.push(lend(input.name, "", Home::Input(index), input.values));
        }
        for (index, output) in outputs.iter().enumerate() {
            output.check_plain()?;
            lent.push(lend(output.name, "", Home::Output(index), output.values));
        }
        for (timeline, slice) in flags.into_iter().filter_map(|(it, slice)| Some((it, slice?))) {
            if timeline == ONCE {
                return Err(Error::Invalid("the model takes no sequence, so no step flags".into()));
            }
            let slot = *frame.flags[timeline].insert(Slot::Flags(timeline));
            lent.push(Lent { name: "words".into(), slot, slice, writable: false });
        }
        let is_bare = |port: &Port| {
            port.padding.is_some() && frame.flags[model.masked_timeline_of(port)].is_none()
        };
        if model.input_ports().iter().any(is_bare) {
            let reason = "the model masks padded steps, so a recorded call needs step flags";
            return Err(Error::Invalid(format!("{reason}; `Input::step_words` makes them")));
        }
        planner.complete_flags(plan, &mut frame);
        planner.forward_call(plan, &frame, self.restart)?;
        Ok((frame, lent))
    }

    /// The buffers of gradients, with those of the first input and output given here.
    pub(super) fn gradients(
        &self,
        model: &Model,
        first_input: Option<BufferSlice<'a>>,
        first_output: BufferSlice<'a>,
    ) -> Result<Vec<Lent<'a>>> {
        let ([mut inputs, mut outputs], mut lent) = (self.buffers(model)?, Vec::new());
        (inputs[0].gradient, outputs[0].gradient) = (first_input, Some(first_output));
        for (index, (input, port)) in inputs.iter().zip(model.input_ports()).enumerate() {
            if input.gradient.is_some() && port.vocabulary.is_some() {
                return Err(Error::Invalid("tokens have no gradient".into()));
            }
            lent.extend(
                input
                    .gradient
                    .map(|it| lend(input.name, " gradient", Home::InputGradient(index), it)),
            );
        }
        for (index, NamedBuffer { name, gradient, .. }) in outputs.into_iter().enumerate() {
            let missing = || Error::Invalid(format!("output `{name}` needs its gradient"));
            lent.push(lend(
                name,
                " gradient",
                Home::OutputGradient(index),
                gradient.ok_or_else(missing)?,
            ));
        }
        Ok(lent)
    }

    /// Those of the model's inputs and of its outputs, in its order.
    fn buffers(&self, model: &Model) -> Result<[Vec<NamedBuffer<'a>>; 2]> {
        let all = [
            (NamedBuffer::input("input", self.input), model.input_ports()),
            (NamedBuffer::output("output", self.output), model.output_ports()),
        ];
        let [inputs, outputs] = all.map(|(first, ports)| {
            let find = |port: &Port| {
                let is_own =
                    |it: &&NamedBuffer| it.is_input == first.is_input && it.name == port.name;
                self.others.iter().find(is_own).copied()
            };
            [Some(first)].into_iter().chain(ports[1..].iter().map(find)).collect::<Option<Vec<_>>>()
        });
        match inputs.zip(outputs) {
            Some((inputs, outputs)) if inputs.len() + outputs.len() == self.others.len() + 2 => {
                Ok([inputs, outputs])
            }
            _ => {
                let [inputs, outputs] =
                    all.map(|(_, ports)| Vec::from_iter(ports[1..].iter().map(|it| &it.name)));
                Err(Error::Invalid(format!(
                    "`Call::with` must give the inputs {inputs:?} and the outputs {outputs:?}, and no others"
                )))
            }
        }
    }
}

impl NamedBuffer<'_> {
    fn check_plain(&self) -> Result<()> {
        if self.steps.is_none() && self.flags.is_none() {
            return Ok(());
        }
        Err(Error::Invalid(format!("`{}` has no steps or step flags of its own to set", self.name)))
    }
}

fn lend<'a>(name: &str, suffix: &str, home: Home, slice: BufferSlice<'a>) -> Lent<'a> {
    let writable = matches!(home, Home::Output(_) | Home::InputGradient(_));
    Lent { name: format!("{name}{suffix}"), slot: Slot::Value(home), slice, writable }
}
