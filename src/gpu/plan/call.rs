//! Plans for a whole call whose arrays are already on the device.

use std::ops::Range;

use super::backward::BackwardScope;
use super::dispatch::Dispatch;
use super::piece::{CallShape, Piece};
use super::pieces::parts;
use super::small::THREADS;
use super::tensor::{BufferView, Positions, Slot};
use super::{Plan, Planner};
use crate::gpu::shader::BufferElement;
use crate::lower::{OpKind, Reduction, Region, Visit};
use crate::model::limits;
use crate::{Error, Result};

impl Planner {
    /// The dispatches for a batch from its initial state: the forward pass, and for training the
    /// backward pass after it. Every input that is a sequence has these steps, and `masked` says
    /// whether they have step flags.
    pub fn plan(&self, rows: usize, steps: usize, masked: bool) -> Result<Plan> {
        self.whole_call(&self.frame(rows, steps, masked))
    }

    pub(crate) fn whole_call(&self, frame: &CallShape) -> Result<Plan> {
        let mut plan = Plan::default();
        self.forward_call(&mut plan, frame, true)?;
        if self.is_training() {
            self.backward_call(&mut plan, frame, false)?;
        }
        Ok(plan)
    }

    /// Adds to a caller's flags the bits that follow from them, if the model reads those.
    pub(crate) fn complete_flags(&self, plan: &mut Plan, frame: &mut CallShape) {
        let takes_last = |kind: &OpKind| matches!(kind, OpKind::Reduce(Reduction::Last));
        let [_, reverse] = self.outline.state.halves();
        if reverse.is_empty() && !self.outline.program.forward.iter().any(|op| takes_last(&op.kind))
        {
            return;
        }
        for (timeline, given) in self.piece(frame).positions.into_iter().enumerate() {
            if frame.flags[timeline].is_none() {
                continue;
            }
            let slot = *frame.flags[timeline].insert(Slot::DerivedFlags(timeline));
            let lanes = given.steps.div_ceil(4).min(THREADS).next_power_of_two();
            plan.push(
                Dispatch::new("flags")
                    .over(given, 1)
                    .write("output", frame.tensor(slot, timeline, 1).of(BufferElement::U32))
                    .number("lanes", lanes)
                    .constant("threads", THREADS)
                    .workgroups(frame.rows.div_ceil(THREADS / lanes) * given.steps.min(1)),
            );
        }
    }

    /// A whole call, cut into pieces that read and write their part of its buffers.
    pub(crate) fn forward_call(
        &self,
        plan: &mut Plan,
        frame: &CallShape,
        restart: bool,
    ) -> Result<()> {
        let whole = self.whole_piece(frame)?;
        if restart {
            self.restart(plan, whole.state, frame.rows);
        }
        if self.is_training() {
            return self.forward(plan, &whole);
        }
        let (size, steps) =
            (self.piece_size(frame.rows, &frame.steps)?, frame.steps[self.model().main_timeline()]);
        for rows in parts(frame.rows, size.rows).filter(|rows| !rows.is_empty()) {
            for steps in parts(steps, size.steps) {
                self.forward(plan, &self.part(&whole, &rows, steps))?;
            }
        }
        Ok(())
    }

    /// Some rows of a whole call, and some steps of its main timeline.
    fn part(&self, whole: &Piece, rows: &Range<usize>, steps: Range<usize>) -> Piece {
        let (model, mut piece) = (self.model(), whole.clone());
        let main = Some(model.main_timeline()).filter(|&main| model.timelines()[main].has_steps());
        let narrow = |tensor: &mut BufferView, timeline| {
            *tensor = tensor.starting(
                rows.start,
                if Some(timeline) == main { steps.start } else { 0 },
                0,
            );
        };
        for (timeline, positions) in piece.positions.iter_mut().enumerate() {
            let steps = if Some(timeline) == main { steps.len() } else { positions.steps };
            *positions = Positions { rows: rows.len(), steps, ..*positions };
            positions.flags.iter_mut().for_each(|flags| narrow(flags, timeline));
        }
        let ports = model.input_ports().iter().chain(model.output_ports());
        for (port, tensor) in ports.zip(piece.inputs.iter_mut().chain(&mut piece.outputs)) {
            narrow(tensor, model.timeline_of(port));
        }
        let state = whole.state.starting(rows.start, 0, 0);
        let is_sorted = whole.is_sorted && rows.len() == whole.rows;
        Piece { rows: rows.len(), is_sorted, state, first_step: steps.start, ..piece }
    }

    pub(crate) fn backward_call(
        &self,
        plan: &mut Plan,
        frame: &CallShape,
        inputs: bool,
    ) -> Result<()> {
        self.backward(plan, &self.whole_piece(frame)?, BackwardScope { inputs, compensated: false })
    }

    /// The backward pass of a piece that is all of its call.
    pub(crate) fn backward(
        &self,
        plan: &mut Plan,
        piece: &Piece,
        flow: BackwardScope,
    ) -> Result<()> {
        [Region::Epilogue, Region::Steps, Region::Prologue]
            .into_iter()
            .try_for_each(|region| self.backward_region(plan, piece, Visit::once(region), flow))
    }

    fn whole_piece(&self, frame: &CallShape) -> Result<Piece> {
        let model = self.model();
        limits::check("the batch size", limits::BATCH, frame.rows)?;
        for &steps in &frame.steps {
            limits::check("the number of steps", limits::STEPS, steps)?;
        }
        model.check_steps(&frame.steps)?;
        let mut piece = self.piece(frame);
        let arrays = [
            ("the input", &piece.inputs[..]),
            ("the output", &piece.outputs),
            ("the state", &[piece.state]),
        ];
        for (what, tensors) in arrays {
            tensors.iter().try_for_each(|tensor| self.check_binding(what, tensor.bytes / 4))?;
        }
        if self.is_training() {
            if frame.rows == 0 || frame.steps.contains(&0) {
                return Err(Error::Invalid("a tape needs at least one row and one step".into()));
            }
            let most = self.tape_steps(frame.rows, &frame.steps)?;
            limits::check(
                "the number of steps on one tape",
                most,
                frame.steps[model.main_timeline()],
            )?;
        }
        for (port, output) in model.output_ports().iter().zip(&mut piece.outputs) {
            if model.has_reversed_output() {
                *output = output.reversed(frame.steps[model.timeline_of(port)]);
            }
        }
        Ok(piece)
    }
}
