//! Moves values between a timeline's valid steps and all of its steps.

use super::buffer::{self, RowsMut};
use super::forward::Run;
use super::schedule::Schedule;
use super::values::ValueTable;
use crate::lower::{Op, Remask};
use crate::model::{TimelineId, step};

/// What a step of the padded timeline has.
#[derive(Clone, Copy)]
enum Shown {
    /// This position of the masked timeline.
    Position(usize),
    InitialState,
    Zero,
}

pub(super) fn run(run: &Run, op: &Op, remask: Remask, values: &mut ValueTable) {
    let weights = run.weights;
    let width = weights.program.values[op.inputs[0]].width;
    let mut output = values.take(weights, op.outputs[0]);
    let mut second = op.outputs.get(1).map(|&initial| values.take(weights, initial));
    let (x, mut y) = (values.rows(weights, op.inputs[0]), output.rows());
    let ends = [op.inputs[0], op.outputs[0]].map(|it| weights.program.values[it].timeline);
    let [padded, masked] = if remask.to_padded { [ends[1], ends[0]] } else { ends };
    let schedules = [padded, masked].map(|timeline| &values.schedules[timeline]);
    if remask.to_padded {
        let initial = op.inputs.get(1).map_or(x, |&initial| values.rows(weights, initial));
        each_step(run, (masked, schedules), remask, |row, position, shown| match shown {
            Shown::Position(from) => buffer::copy(&x.row(from)[..width], y.row(position)),
            Shown::InitialState => buffer::copy(&initial.row(row)[..width], y.row(position)),
            Shown::Zero => y.row(position).fill(0.0),
        });
    } else {
        let mut initial = second.as_mut().map(|it| it.rows());
        let zero = |rows: &mut RowsMut| rows.leading(rows.count()).fill(0.0);
        initial.iter_mut().chain([&mut y]).for_each(zero);
        each_step(run, (masked, schedules), remask, |row, position, shown| {
            let target = match (shown, &mut initial) {
                (Shown::Position(to), _) => y.row(to),
                (Shown::InitialState, Some(initial)) => initial.row(row),
                _ => return,
            };
            buffer::add(&x.row(position)[..width], target);
        });
    }
    [Some(output), second].into_iter().flatten().for_each(|target| values.put(target));
}

/// Shows `visit` each position of the padded timeline, after its row.
fn each_step(
    run: &Run,
    (timeline, [padded, masked]): (TimelineId, [&Schedule; 2]),
    Remask { holds, reverse, .. }: Remask,
    mut visit: impl FnMut(usize, usize, Shown),
) {
    let flags = run.batch.flags(timeline);
    for row in 0..padded.rows {
        let mut shown = Shown::InitialState;
        for turn in 0..padded.steps {
            let at = if reverse { padded.steps - 1 - turn } else { turn };
            if !holds || flags.is_some_and(|it| it[[row, at]] & step::reset_bit(reverse) != 0) {
                shown = Shown::Zero;
            }
            shown = masked.position(row, at).map_or(shown, Shown::Position);
            visit(row, padded.position(row, at).expect("no step is masked"), shown);
        }
    }
}
