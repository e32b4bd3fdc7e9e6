//! Dispatches of the ops that look across a row's steps: gathers and reductions.

use super::dispatch::Dispatch;
use super::piece::Piece;
use super::small::{THREADS, elements};
use super::tensor::{BufferView, Extent, Positions, Slot};
use super::{Plan, Planner};
use crate::gpu::shader::BufferElement;
use crate::lower::{
    Anchor, Combine, Gather, Op, OpKind, Reduction, Remask, TimeCut, ValueId, Visit,
};
use crate::model::{Timeline, TimelineId, limits};
use crate::{PadMode, Result};

/// The steps that one thread goes through in a dispatch. Lavapipe's loops end at 2¹⁶ in all.
const THREAD_STEPS: usize = 1 << 14;

impl Piece {
    /// The table of `shaders/ranks.wgsl` for a timeline that has step flags.
    fn ranks(&self, timeline: TimelineId) -> Option<(BufferView, Extent)> {
        let Positions { rows, steps, flags } = self.positions[timeline];
        let table = BufferView::batch_first(Slot::Ranks(timeline), rows, steps + 2, 4)
            .of(BufferElement::U32);
        flags.map(|_| (table, Positions { rows, steps: steps + 2, flags }.extent(4)))
    }

    /// Gives a kernel what `parts/episodes.wgsl` reads about a timeline.
    fn with_episodes(&self, dispatch: Dispatch, timeline: TimelineId) -> Dispatch {
        let (table, extent) = self.ranks(timeline).unzip();
        dispatch
            .read_over("ranks", table, extent.unwrap_or_default())
            .number("source_steps", self.positions[timeline].steps)
    }
}

impl Planner {
    /// Ranks the valid steps that gathers read, and derives the flags of the timelines that layers
    /// make. If time can be cut, a reduction marks the rows that it found a step in.
    pub(super) fn prepare_timelines(&self, plan: &mut Plan, piece: &Piece) -> Result<()> {
        let (program, timelines) = (&self.outline.program, self.model().timelines());
        let is_derived = |timeline: TimelineId| {
            let is_output =
                program.outputs.iter().any(|&it| program.values[it].timeline == timeline);
            let is_needed = timelines[timeline].has_steps() || is_output;
            program.cut == TimeCut::Never && is_needed && piece.positions[timeline].flags.is_some()
        };
        for (timeline, kind) in timelines.iter().enumerate() {
            let positions = piece.positions[timeline];
            if let Some((origin, length)) = kind.origin().filter(|_| is_derived(timeline)) {
                let dispatch = elements("lengths", Positions { flags: None, ..positions }, 1)
                    .write("output", positions.flags)
                    .number("offset", length.offset as usize)
                    .number("stride", length.stride)
                    .number("most", length.most);
                plan.push(piece.with_episodes(dispatch, origin));
            }
            let is_gathered = |op: &Op| {
                matches!(op.kind, OpKind::Gather(_) | OpKind::Remask(Remask { holds: true, .. }))
                    && program.values[op.inputs[0]].timeline == timeline
            };
            let is_origin = |other: usize| {
                is_derived(other) && timelines[other].origin().is_some_and(|(it, _)| it == timeline)
            };
            if let Some((table, extent)) = piece.ranks(timeline)
                && (program.forward.iter().any(is_gathered) || (0..timelines.len()).any(is_origin))
            {
                let what = "the steps of a masked sequence under a window or a slice, on the GPU,";
                limits::check(what, THREADS * THREAD_STEPS, positions.steps)?;
                let dispatch =
                    Dispatch::new("ranks").over(positions, 1).constant("threads", THREADS);
                plan.push(dispatch.write_over("output", table, extent).workgroups(positions.rows));
            }
        }
        Ok(())
    }

    pub(super) fn gather(&self, piece: &Piece, op: &Op, gather: &Gather) -> Dispatch {
        let (values, positions) = (&self.outline.program.values, piece.positions[op.timeline]);
        let (x, y) = (values[op.inputs[0]], values[op.outputs[0]]);
        let history = op.inputs.get(1).map(|&history| self.tensor(piece, history));
        let choices = op.outputs.get(1).map(|&it| self.tensor(piece, it).of(BufferElement::U32));
        let dispatch = elements("gather", positions, y.width)
            .read_over(
                "input",
                self.tensor(piece, op.inputs[0]),
                piece.positions[x.timeline].extent(x.width),
            )
            .read_over("history", history, Extent::matrix(piece.rows, gather.history * x.width))
            .write("output", self.tensor(piece, op.outputs[0]))
            .write("choices", choices)
            .number("features", x.width)
            .number("history_steps", gather.history)
            .real("padding", gather.padding);
        self.with_window(piece, dispatch, gather, [op.inputs[0], op.outputs[0]])
    }

    pub(super) fn scatter(&self, plan: &mut Plan, piece: &Piece, op: &Op, gather: &Gather) {
        let values = &self.outline.program.values;
        let (dy, width) = (values[op.inputs[0]], values[op.outputs[0]].width);
        let (source, result) = (piece.positions[op.timeline], piece.positions[dy.timeline]);
        let choices = op.inputs.get(1).map(|&it| self.tensor(piece, it).of(BufferElement::U32));
        let history = Positions { steps: gather.history, ..Positions::rows(piece.rows) };
        for (index, (&output, positions)) in op.outputs.iter().zip([source, history]).enumerate() {
            let output = self.tensor(piece, output);
            let dispatch = elements("scatter", positions, width)
                .read_over("gradient", self.tensor(piece, op.inputs[0]), result.extent(dy.width))
                .read_over("choices", choices, result.extent(dy.width))
                .read_over(
                    "result_flags",
                    result.flags.filter(|_| dy.timeline != op.timeline),
                    result.extent(1),
                )
                .write("output", if index == 1 { output.with_step_stride(width) } else { output })
                .number("result_steps", result.steps)
                .constant("of_history", index == 1);
            plan.push(self.with_window(piece, dispatch, gather, [op.outputs[0], op.inputs[0]]));
        }
    }

    pub(super) fn remask(
        &self,
        plan: &mut Plan,
        piece: &Piece,
        op: &Op,
        remask: Remask,
    ) -> Result<()> {
        let Remask { to_padded, holds, reverse } = remask;
        let (x, y) = (op.inputs[0], op.outputs[0]);
        let masked = self.outline.program.values[if to_padded { x } else { y }];
        let (positions, row) =
            (piece.positions[masked.timeline], Extent::matrix(piece.rows, masked.width));
        let dispatch = elements("remask", positions, masked.width)
            .read("input", self.tensor(piece, x))
            .write("output", self.tensor(piece, y))
            .constant("to_padded", to_padded)
            .constant("holds", holds)
            .constant("reverse", reverse);
        match (op.inputs.get(1), op.outputs.get(1)) {
            (Some(&initial), _) => {
                let dispatch = dispatch.read_over("initial", self.tensor(piece, initial), row);
                plan.push(piece.with_episodes(dispatch, masked.timeline));
            }
            (_, Some(&initial)) => {
                let what = "the steps of a layer that holds its state, in training on the GPU,";
                limits::check(what, THREAD_STEPS, positions.steps)?;
                plan.push(dispatch.write_over("initial", self.tensor(piece, initial), row));
            }
            _ => plan.push(dispatch),
        }
        Ok(())
    }

    fn with_window(
        &self,
        piece: &Piece,
        dispatch: Dispatch,
        gather: &Gather,
        ends: [ValueId; 2],
    ) -> Dispatch {
        let [source, result] = ends.map(|value| self.outline.program.values[value].timeline);
        let (anchor, from_end, clamped) = match gather.anchor {
            Anchor::Start(offset) => (offset, 0, 0),
            Anchor::End(back) => (-(back as isize), 1, 0),
            Anchor::ClampedEnd(back) => (-(back as isize), 1, 1),
        };
        let scope = match gather.last_episode {
            true => "last",
            false if source == result => "own",
            false => "row",
        };
        let combine = match gather.combine {
            Combine::Stack => "stack",
            Combine::Sum => "sum",
            Combine::Max => "max",
        };
        let outside = match gather.outside {
            PadMode::Zeros => "padding",
            PadMode::Reflect => "reflect",
            PadMode::Edge => "edge",
        };
        piece
            .with_episodes(dispatch, source)
            .number("anchor", anchor as usize)
            .number("from_end", from_end)
            .number("clamped", clamped)
            .number("stride", gather.stride as usize)
            .number("taps", gather.taps)
            .number("dilation", gather.dilation)
            .constant("scope", scope)
            .constant("combine", combine)
            .constant("outside", outside)
    }

    pub(super) fn reduce(
        &self,
        plan: &mut Plan,
        piece: &Piece,
        op: &Op,
        reduction: Reduction,
        visit: Visit,
    ) {
        let (program, positions) = (&self.outline.program, piece.positions[op.timeline]);
        let width = program.values[op.inputs[0]].width;
        let (mut steps, mut fresh) = (0..positions.steps, visit.fresh);
        if reduction == Reduction::Last && positions.flags.is_none() && positions.steps > 0 {
            if piece.first_step + positions.steps < piece.call_steps[op.timeline] {
                return;
            }
            (steps.start, fresh) = (positions.steps - 1, true);
        }
        let first_reduction =
            program.forward.iter().find(|it| matches!(it.kind, OpKind::Reduce(_)));
        let marks =
            program.cut != TimeCut::Never && first_reduction.is_some_and(|it| std::ptr::eq(it, op));
        let summary =
            self.model().timelines().iter().position(|&it| it == Timeline::Summary(op.timeline));
        let found = summary.filter(|_| marks).and_then(|summary| piece.positions[summary].flags);

        // Narrow values leave more threads for the steps.
        let columns = width.next_power_of_two().min(if steps.len() > 8 { 32 } else { THREADS });
        let columns = if columns > 32 {
            THREADS
        } else if columns > 4 {
            32
        } else {
            4
        };
        let (span, row) = (THREAD_STEPS * THREADS / columns, Extent::matrix(piece.rows, width));
        for first in (steps.start..steps.end.max(steps.start + 1)).step_by(span) {
            let from = |tensor: BufferView| tensor.starting(0, first, 0);
            let part = Positions {
                steps: span.min(steps.end - first),
                flags: positions.flags.map(from),
                ..positions
            };
            let extra =
                op.outputs.get(1).map(|&extra| self.tensor(piece, extra).of(BufferElement::U32));
            plan.push(
                elements("reduce", part, width)
                    .read("input", from(self.tensor(piece, op.inputs[0])))
                    .write_over("output", self.tensor(piece, op.outputs[0]), row)
                    .write_over("extra", extra, row)
                    .write_over("found", found, Extent::matrix(piece.rows, 1))
                    .number("first_step", piece.first_step + first)
                    .number("fresh", usize::from(fresh && first == steps.start))
                    .number("zero", 0)
                    .constant("columns", columns)
                    .constant("reduction", name(reduction))
                    .workgroups(piece.rows * width.div_ceil(columns)),
            );
        }
    }

    pub(super) fn reduce_backward(&self, piece: &Piece, op: &Op, reduction: Reduction) -> Dispatch {
        let width = self.outline.program.values[op.inputs[0]].width;
        let (row, extra) = (Extent::matrix(piece.rows, width), op.inputs.get(1));
        elements("reduce_backward", piece.positions[op.timeline], width)
            .read_over("gradient", self.tensor(piece, op.inputs[0]), row)
            .read_over("extra", extra.map(|&it| self.tensor(piece, it).of(BufferElement::U32)), row)
            .write("output", self.tensor(piece, op.outputs[0]))
            .number("first_step", piece.first_step)
            .number("all_steps", piece.call_steps[op.timeline])
            .constant("reduction", name(reduction))
    }
}

fn name(reduction: Reduction) -> &'static str {
    match reduction {
        Reduction::Last => "last",
        Reduction::Sum => "sum",
        Reduction::Max => "max",
    }
}
