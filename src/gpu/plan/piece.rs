//! Some rows and steps of a call, and where each value lies for them.

use super::Planner;
use super::tensor::{BufferView, Positions, Slot};
use crate::gpu::shader::BufferElement;
use crate::lower::{Home, ValueId};
use crate::model::{Batch, Port, Timeline, TimelineId};

/// The shape of a call whose arrays lie whole in their buffers.
#[derive(Clone, Debug)]
pub(crate) struct CallShape {
    pub rows: usize,
    /// Of each timeline.
    pub steps: Vec<usize>,
    /// The buffer of step flags for each timeline of an input that has them.
    pub flags: Vec<Option<Slot>>,
    pub time_first: bool,
    /// Whether the persistent kernel may run. Its time-outs must reach a host that then stops
    /// asking for it.
    pub may_wait: bool,
    /// Whether the given step flags have the [order of the rows](crate::gpu::row_order) in them.
    pub is_sorted: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub rows: usize,
    /// Of each timeline.
    pub positions: Vec<Positions>,
    /// These rows' and steps' part of each input and output. Their gradients lie alike.
    pub inputs: Vec<BufferView>,
    pub outputs: Vec<BufferView>,
    /// These rows' lines of state.
    pub state: BufferView,
    /// Where it lies in the call: its first step, and the steps of the call's timelines.
    pub first_step: usize,
    pub call_steps: Vec<usize>,
    /// As in its [`CallShape`].
    pub may_wait: bool,
    pub is_sorted: bool,
}

impl CallShape {
    /// A batch-first call that an executor submits.
    pub fn of(batch: &Batch, may_wait: bool) -> Self {
        let timelines = batch.model.timelines().iter().enumerate();
        let (steps, flags) = timelines
            .map(|(timeline, kind)| {
                let is_given =
                    matches!(kind, Timeline::Input(_)) && batch.flags(timeline).is_some();
                (batch.steps(timeline), is_given.then_some(Slot::Flags(timeline)))
            })
            .unzip();
        Self { rows: batch.rows(), steps, flags, time_first: false, may_wait, is_sorted: true }
    }

    pub(super) fn tensor(&self, slot: Slot, timeline: TimelineId, width: usize) -> BufferView {
        let layout = if self.time_first { BufferView::time_first } else { BufferView::batch_first };
        layout(slot, self.rows, self.steps[timeline], width)
    }
}

impl Planner {
    /// The frame of a batch-first call whose inputs all have these steps.
    pub(crate) fn frame(&self, rows: usize, steps: usize, masked: bool) -> CallShape {
        let flags = self.model().timelines().iter().enumerate().map(|(timeline, kind)| {
            (masked && matches!(kind, Timeline::Input(_))).then_some(Slot::Flags(timeline))
        });
        let steps = self.model().steps_for(steps);
        CallShape {
            rows,
            steps,
            flags: flags.collect(),
            time_first: false,
            may_wait: true,
            is_sorted: true,
        }
    }

    /// A piece that fills the usual buffers, with its outputs in the order of its inputs.
    pub(crate) fn piece(&self, frame: &CallShape) -> Piece {
        let (model, rows) = (self.model(), frame.rows);
        let mut positions: Vec<Positions> = Vec::new();
        for (timeline, kind) in model.timelines().iter().enumerate() {
            let steps = frame.steps[timeline];
            let flags = match kind.origin().map(|(origin, _)| positions[origin]) {
                Some(origin) => (origin.flags.is_some() || origin.steps == 0)
                    .then(|| BufferView::time_first(Slot::DerivedFlags(timeline), rows, steps, 1)),
                None => frame.flags[timeline].map(|slot| frame.tensor(slot, timeline, 1)),
            };
            positions.push(Positions {
                rows,
                steps,
                flags: flags.map(|it| it.of(BufferElement::U32)),
            });
        }
        let tensors = |ports: &[Port], home: fn(usize) -> Home| {
            Vec::from_iter(ports.iter().enumerate().map(|(index, port)| {
                let tensor =
                    frame.tensor(Slot::Value(home(index)), model.timeline_of(port), port.features);
                if port.vocabulary.is_some() { tensor.of(BufferElement::U32) } else { tensor }
            }))
        };
        Piece {
            rows,
            positions,
            inputs: tensors(model.input_ports(), Home::Input),
            outputs: tensors(model.output_ports(), Home::Output),
            state: self.outline.state.tensor(Slot::State(0), rows),
            first_step: 0,
            call_steps: frame.steps.clone(),
            may_wait: frame.may_wait,
            is_sorted: frame.is_sorted,
        }
    }

    /// Where a value lies. One with no time axis is the same at every step.
    pub(crate) fn tensor(&self, piece: &Piece, value: ValueId) -> BufferView {
        let (program, own) = (&self.outline.program, self.outline.program.values[value]);
        let home = own.home.expect("the value is computed");
        let positions = piece.positions[own.timeline];
        let tensor = match home {
            Home::Input(index) | Home::InputGradient(index) => piece.inputs[index],
            Home::Output(index) | Home::OutputGradient(index) => piece.outputs[index],
            Home::Kept(_) => positions.tensor(Slot::Value(home), own.width),
            // A buffer that grew for a wider value would lose the tape in it.
            Home::Shared(buffer) => {
                let room = positions.tensor(Slot::Value(home), self.outline.buffer_widths[buffer]);
                positions.tensor(room.slot, own.width).within(room)
            }
        };
        let tensor = tensor.in_slot(Slot::Value(home));
        if program.has_steps(value) { tensor } else { tensor.with_step_stride(0) }
    }
}
