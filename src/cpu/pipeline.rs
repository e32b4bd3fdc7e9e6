//! Runs the stages of a stack side by side, each on a different chunk of time.

use std::sync::Mutex;

use super::carry::{self, CarryRows};
use super::inference::{Call, Chunk};
use super::layers::LayerValues;
use super::plan::Pipeline;
use super::pool::{Threads, lock};
use crate::Result;

/// In each round, every stage takes the chunk that the stage before it has just left. `values` is
/// the scratch of the chunks that are under way, and `deliver` is given each as it leaves the last.
pub(super) fn run(
    pipeline: &Pipeline,
    threads: &Threads,
    call: &Call,
    carry: &mut CarryRows,
    values: &mut Vec<LayerValues>,
    deliver: impl FnMut(&Threads, &LayerValues, &Chunk) + Send,
) -> Result<()> {
    let (body, stages, length) =
        (&call.network.body, pipeline.cuts.len() - 1, pipeline.chunk_steps);
    values.resize_with(stages.max(values.len()), || LayerValues::new(body));
    for values in &mut values[..stages] {
        values.schedule.build(call.rows.len(), length, None)?;
        values.reserve(body)?;
    }
    let ops = |stage: usize| pipeline.cuts[stage]..pipeline.cuts[stage + 1];

    // No two stages want one of these locks in the same round.
    let mut cells = carry.cells(call.rows.start);
    let states = Vec::from_iter((0..stages).map(|stage| {
        let count = body.ops[ops(stage)].iter().map(|op| op.cells().len()).sum();
        Mutex::new(Vec::from_iter(cells.by_ref().take(count)))
    }));
    let (values, deliver) =
        (Vec::from_iter(values.iter_mut().map(Mutex::new)), Mutex::new(deliver));

    let chunks = call.batch.size().1.div_ceil(length);
    threads.run(chunks + stages - 1, stages, |round, stage| {
        let Some(order) = round.checked_sub(stage).filter(|&order| order < chunks) else {
            return;
        };
        let (mut values, chunk) = (lock(&values[order % stages]), call.chunk(length, order));
        if stage == 0 {
            values.read(body, &Threads::ONE, chunk.batch).expect("there is room for any chunk");
        }
        let mut states = lock(&states[stage]);
        values.run(body, &Threads::ONE, ops(stage), states.iter_mut().map(carry::reborrow));
        if stage == stages - 1 {
            lock(&deliver)(&Threads::ONE, &values, &chunk);
        }
    });
    Ok(())
}
