//! Plans for a whole call whose arrays are already on the device.

use super::backward::Flow;
use super::dispatch::Dispatch;
use super::forward::Piece;
use super::pieces::parts;
use super::small::THREADS;
use super::tensor::{Positions, Slot, Tensor};
use super::{Plan, Planner};
use crate::gpu::shader::Element;
use crate::model::limits;
use crate::{Error, Result};

/// The shape of a call whose arrays lie whole in their buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub rows: usize,
    pub steps: usize,
    pub time_first: bool,
    /// The buffer of its step flags.
    pub flags: Option<Slot>,
    /// Whether the persistent kernel may run. Its time-outs must reach a host that then stops
    /// asking for it.
    pub may_wait: bool,
}

impl Frame {
    /// A batch-first call that an executor submits.
    pub fn new(rows: usize, steps: usize, flags: bool, may_wait: bool) -> Self {
        Self { rows, steps, time_first: false, flags: flags.then_some(Slot::Flags), may_wait }
    }

    fn tensor(self, slot: Slot, width: usize) -> Tensor {
        let layout = if self.time_first { Tensor::time_first } else { Tensor::batch_first };
        layout(slot, self.rows, self.steps, width)
    }
}

impl Planner {
    /// The dispatches for a batch from its initial state: the forward pass, and for training the
    /// backward pass after it. `masked` says whether the batch has step flags.
    pub fn plan(&self, rows: usize, steps: usize, masked: bool) -> Result<Plan> {
        self.whole_call(Frame::new(rows, steps, masked, true))
    }

    pub(crate) fn whole_call(&self, frame: Frame) -> Result<Plan> {
        let mut plan = Plan::default();
        self.forward_call(&mut plan, frame, true)?;
        if self.training {
            self.backward_call(&mut plan, frame, false)?;
        }
        Ok(plan)
    }

    /// Adds to a caller's flags the bits that follow from them, if the model reads those.
    pub(crate) fn complete_flags(&self, plan: &mut Plan, frame: Frame) -> Frame {
        let [_, reverse] = self.outline.state.halves();
        if frame.flags.is_none() || (reverse.is_empty() && self.outline.kept().is_none()) {
            return frame;
        }
        let completed = Frame { flags: Some(Slot::DerivedFlags), ..frame };
        let lanes = frame.steps.div_ceil(4).min(THREADS).next_power_of_two();
        plan.push(
            Dispatch::new("flags")
                .over(self.piece(frame).positions, 1)
                .write("output", self.piece(completed).positions.flags)
                .number("lanes", lanes)
                .constant("threads", THREADS)
                .workgroups(frame.rows.div_ceil(THREADS / lanes) * frame.steps.min(1)),
        );
        completed
    }

    /// A whole call, cut into pieces that read and write their part of its buffers.
    pub(crate) fn forward_call(&self, plan: &mut Plan, frame: Frame, restart: bool) -> Result<()> {
        let whole = self.whole_piece(frame)?;
        if restart {
            self.restart(plan, whole.state, frame.rows);
        }
        if self.training {
            return self.forward(plan, &whole);
        }
        let cut = self.cut(frame.rows, frame.steps)?;
        for rows in parts(frame.rows, cut.rows).filter(|rows| !rows.is_empty()) {
            for steps in parts(frame.steps, cut.steps) {
                let part = |tensor: Tensor| tensor.starting(rows.start, steps.start, 0);
                let own_rows = |tensor: Tensor| tensor.starting(rows.start, 0, 0);
                let piece = Piece {
                    positions: Positions {
                        rows: rows.len(),
                        steps: steps.len(),
                        flags: whole.positions.flags.map(part),
                    },
                    input: part(whole.input),
                    output: if self.outline.has_head() {
                        own_rows(whole.output)
                    } else {
                        part(whole.output)
                    },
                    state: own_rows(whole.state),
                    first_step: steps.start,
                    ..whole
                };
                self.forward(plan, &piece)?;
            }
        }
        Ok(())
    }

    pub(crate) fn backward_call(
        &self,
        plan: &mut Plan,
        frame: Frame,
        input_gradient: bool,
    ) -> Result<()> {
        let piece = self.whole_piece(frame)?;
        let flow = Flow::of(&piece, input_gradient, true);
        self.backward_head(plan, &piece, &flow)?;
        self.backward_body(plan, &piece, &flow)
    }

    /// A piece that fills the usual buffers, with its output in the order of its input.
    pub(crate) fn piece(&self, frame: Frame) -> Piece {
        let input = frame.tensor(Slot::Input, self.model.inputs());
        let flags = frame.flags.map(|slot| frame.tensor(slot, 1).of(Element::U32));
        let steps = if self.outline.has_head() { 1 } else { frame.steps };
        Piece {
            positions: Positions { rows: frame.rows, steps: frame.steps, flags },
            input: if self.model.vocabulary().is_some() { input.of(Element::U32) } else { input },
            output: Frame { steps, ..frame }.tensor(Slot::Output, self.model.outputs()),
            state: self.outline.state.tensor(Slot::State(0), frame.rows),
            first_step: 0,
            call_steps: frame.steps,
            dropout: None,
            may_wait: frame.may_wait,
        }
    }

    fn whole_piece(&self, frame: Frame) -> Result<Piece> {
        limits::check("the batch size", limits::BATCH, frame.rows)?;
        limits::check("the number of steps", limits::STEPS, frame.steps)?;
        let mut piece = self.piece(frame);
        for (what, tensor) in
            [("the input", piece.input), ("the output", piece.output), ("the state", piece.state)]
        {
            self.check_binding(what, tensor.bytes / 4)?;
        }
        if self.training {
            if frame.rows == 0 || frame.steps == 0 {
                return Err(Error::Invalid("a tape needs at least one row and one step".into()));
            }
            let most = self.tape_steps(frame.rows, frame.steps, u64::MAX)?;
            limits::check("the number of steps on one tape", most, frame.steps)?;
        }
        if self.model.has_reversed_output() {
            piece.output = piece.output.reversed(frame.steps);
        }
        Ok(piece)
    }
}
