//! Runs the stages of a program side by side, each on a different chunk of time.

use std::sync::Mutex;

use super::buffer;
use super::carry::CarryRows;
use super::forward::{CpuWorkspace, Run};
use super::inference::chunk;
use super::plan::ThreadPipeline;
use super::pool::{Threads, lock};
use super::values::ValueTable;
use crate::Result;
use crate::lower::{OpKind, Region};

/// In each round, every stage takes the chunk that the stage before it has just left. `chunks` is
/// the scratch of those that are under way, and `deliver` is given each as it leaves the last.
/// `main` has the prologue's values, and gets the reductions.
pub(super) fn run(
    pipeline: &ThreadPipeline,
    whole: &Run,
    carry: &mut CarryRows,
    (main, chunks): (&mut CpuWorkspace, &mut Vec<CpuWorkspace>),
    deliver: impl FnMut(&Run, &ValueTable) + Send,
) -> Result<()> {
    let (Run { weights, threads, batch, .. }, length) = (*whole, pipeline.chunk_steps);
    let (ops, stages) = (weights.step_ops(), pipeline.cuts.len() - 1);
    let written = || ops.iter().flat_map(|op| &op.outputs);
    let read = ops.iter().flat_map(|op| &op.inputs).copied();
    let given =
        read.filter(|&it| !weights.program.has_steps(it) && written().all(|&other| other != it));
    let given = Vec::from_iter(given);
    chunks.resize_with(stages.max(chunks.len()), || CpuWorkspace::new(weights));
    for chunk in &mut chunks[..stages] {
        chunk.prepare(weights, &batch.during(0..length), 1)?;
        for &value in &given {
            let from = main.values.rows(weights, value);
            chunk.values.write(weights, value, |_, mut to| {
                (0..to.count()).for_each(|row| buffer::copy(from.row(row), to.row(row)));
            });
        }
    }
    let totals =
        ops.iter().filter(|op| matches!(op.kind, OpKind::Reduce(_))).flat_map(|op| &op.outputs);

    // No two stages want one of these locks in the same round.
    let states = batch.model.states();
    let edges = pipeline.cuts.iter().enumerate().map(|(stage, &cut)| match ops.get(cut) {
        _ if stage == 0 => 0,
        Some(op) => states.partition_point(|it| it.layer < op.layer),
        None => states.len(),
    });
    let edges = Vec::from_iter(edges.map(|entry| weights.layout.first_carried[entry]));
    let carries = Vec::from_iter(carry.divide(&edges).into_iter().map(Mutex::new));
    let (chunks, last) =
        (Vec::from_iter(chunks.iter_mut().map(Mutex::new)), Mutex::new((main, deliver)));

    let count = batch.size().1.div_ceil(length);
    threads.run(count + stages - 1, stages, |round, stage| {
        let Some(order) = round.checked_sub(stage).filter(|&order| order < count) else {
            return;
        };
        let (mut own, batch) =
            (lock(&chunks[order % stages]), chunk(weights, batch, length, order));
        let (alone, mut carry) = (Threads::ONE, lock(&carries[stage]));
        let run = Run::inference(weights, &alone, &batch, order == 0);
        if stage == 0 {
            own.prepare(weights, &batch, 1).expect("there is room for any chunk");
            own.values.read_inputs(weights, &alone, &batch, Region::Steps);
        }
        let ops = &ops[pipeline.cuts[stage]..pipeline.cuts[stage + 1]];
        if stage + 1 < stages {
            return own.forward(&run, ops, &mut carry);
        }
        let (main, deliver) = &mut *lock(&last);
        totals.clone().for_each(|&total| own.values.swap(weights, total, &mut main.values));
        own.forward(&run, ops, &mut carry);
        totals.clone().for_each(|&total| own.values.swap(weights, total, &mut main.values));
        deliver(&run, &own.values);
    });
    Ok(())
}
