//! Reductions over time, which go on from one chunk to the next, and their backward pass.

use super::buffer;
use super::forward::Run;
use super::schedule::Position;
use super::values::ValueTable;
use crate::lower::{Op, Reduction};
use crate::model::{TimelineId, step};

pub(super) fn forward(run: &Run, op: &Op, reduction: Reduction, values: &mut ValueTable) {
    let (weights, width) = (run.weights, run.weights.program.values[op.inputs[0]].width);
    let mut output = values.take(weights, op.outputs[0]);
    let mut extra = op.outputs.get(1).map(|&extra| values.take(weights, extra));
    let (mut y, mut more) = (output.rows(), extra.as_mut().map(|it| it.rows()));
    if run.fresh {
        more.iter_mut().chain([&mut y]).for_each(|rows| rows.leading(rows.count()).fill(0.0));
    }
    let (x, positions) =
        (values.rows(weights, op.inputs[0]), &values.schedules[op.timeline].positions);
    match (reduction, more) {
        (Reduction::Sum, Some(lost)) => weights.kernels.sum_steps(width, (x, positions), y, lost),
        (Reduction::Max, Some(steps)) => {
            weights.kernels.max_steps(width, (x, positions), first_step(run), y, steps);
        }
        _ => {
            let is_last = is_last(run, op.timeline);
            for (index, position) in positions.iter().enumerate().filter(|(_, it)| is_last(it)) {
                buffer::copy(x.row(index), y.row(position.row as usize));
            }
        }
    }
    [Some(output), extra].into_iter().flatten().for_each(|target| values.put(target));
}

pub(super) fn backward(run: &Run, op: &Op, reduction: Reduction, values: &mut ValueTable) {
    let (weights, is_last) = (run.weights, is_last(run, op.timeline));
    values.write(weights, op.outputs[0], |values, mut dx| {
        for (index, position) in values.schedules[op.timeline].positions.iter().enumerate() {
            let of_row =
                |input: usize| values.rows(weights, op.inputs[input]).row(position.row as usize);
            let dx = dx.row(index);
            match reduction {
                Reduction::Last if !is_last(position) => dx.fill(0.0),
                Reduction::Last | Reduction::Sum => buffer::copy(of_row(0), dx),
                Reduction::Max => {
                    let step = first_step(run) + position.step;
                    for ((dx, dy), chosen) in dx.iter_mut().zip(of_row(0)).zip(of_row(1)) {
                        *dx = if chosen.to_bits() == step { *dy } else { 0.0 };
                    }
                }
            }
        }
    });
}

/// The number of the batch's first step, counted from 1.
fn first_step(run: &Run) -> u32 {
    run.batch.origin().1 as u32 + 1
}

/// Whether a position is its row's last in the whole input.
fn is_last<'a>(run: &Run<'a>, timeline: TimelineId) -> impl Fn(&Position) -> bool + use<'a> {
    let (flags, batch) = (run.batch.flags(timeline), run.batch);
    let end = batch.all_steps()[timeline] - batch.origin().1;
    move |&Position { row, step }| match flags {
        Some(flags) => flags[[row as usize, step as usize]] & step::LAST != 0,
        None => step as usize + 1 == end,
    }
}
