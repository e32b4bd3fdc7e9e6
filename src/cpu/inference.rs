//! Takes some rows through all of time, a chunk at a time, and then through the model's head.

use std::ops::Range;
use std::sync::Mutex;

use ndarray::{ArrayView2, ArrayViewMut3, Axis};

use super::buffer::{self, Buffer};
use super::carry::Carry;
use super::layers::LayerValues;
use super::plan::{self, Pipeline};
use super::pool::{Threads, lock};
use super::recurrent;
use super::session::Network;
use super::weights::OpKind;
use crate::model::{Batch, step};
use crate::{Result, Selector};

/// The scratch of one group of rows.
pub(super) struct Inference {
    /// One for each chunk that is under way at the same time.
    bodies: Vec<LayerValues>,
    head: Option<LayerValues>,
    selected: Selected,
}

/// The vector that the selector keeps of each row, and a step word that says whether there is one.
struct Selected {
    vectors: Buffer,
    words: Vec<u8>,
}

/// Some rows of a call.
pub(super) struct Job<'a, 'b> {
    pub network: &'a Network,
    pub carry: &'a Carry,
    /// All rows.
    pub batch: Batch<'b>,
    pub rows: Range<usize>,
}

impl<'b> Job<'_, 'b> {
    fn selector(&self) -> Option<Selector> {
        self.network.head.as_ref().map(|(selector, _)| *selector)
    }

    /// The steps of the chunk at this place in the order of running, and the job's part of them.
    fn chunk(&self, length: usize, order: usize) -> (Range<usize>, Batch<'b>) {
        let (rows, steps) = self.batch.size();
        let reverse = self.network.body.reverse == Some(true);
        let start = length * if reverse { steps.div_ceil(length) - 1 - order } else { order };
        let chunk = start..steps.min(start + length);
        let whole = (self.rows.len(), chunk.len()) == (rows, steps);
        (chunk.clone(), if whole { self.batch } else { self.batch.slice(self.rows.clone(), chunk) })
    }
}

impl Inference {
    pub fn new(network: &Network) -> Self {
        Self {
            bodies: vec![LayerValues::new(&network.body)],
            head: network.head.as_ref().map(|(_, weights)| LayerValues::new(weights)),
            selected: Selected { vectors: Buffer::new(network.body.outputs), words: Vec::new() },
        }
    }

    /// `output` has the job's rows alone.
    pub fn run(
        &mut self,
        job: &Job,
        threads: &Threads,
        mut output: ArrayViewMut3<f32>,
    ) -> Result<()> {
        let (body, rows, steps) = (&job.network.body, job.rows.len(), job.batch.size().1);
        let selected = &mut self.selected;
        if job.selector().is_some() {
            selected.vectors.reserve(rows)?;
            selected.words.clear();
            selected.words.resize(rows, 0);
        }
        let mut deliver = |threads: &Threads,
                           layers: &LayerValues,
                           chunk: Range<usize>,
                           batch: Batch| match job.selector() {
            None => layers.schedule.export(
                threads,
                layers.output(),
                output.slice_axis_mut(Axis(1), chunk.into()),
            ),
            Some(Selector::Last) => selected.keep_last(layers, batch, chunk.end == steps),
            Some(Selector::Final) => {}
        };
        if let Some(pipeline) = Pipeline::new(body, rows, steps, threads.count()) {
            run_pipeline(&mut self.bodies, job, threads, &pipeline, deliver)?;
        } else {
            let length =
                body.reverse.map_or(steps.max(1), |_| plan::chunk_steps(body, rows, steps));
            let layers = &mut self.bodies[0];
            for (chunk, batch) in (0..steps.div_ceil(length)).map(|order| job.chunk(length, order))
            {
                layers.read(body, threads, batch)?;
                layers.run(body, threads, 0..body.ops.len(), job.carry, job.rows.start);
                deliver(threads, layers, chunk, batch);
            }
        }

        let (Some((selector, weights)), Some(head)) = (&job.network.head, &mut self.head) else {
            return Ok(());
        };
        if *selector == Selector::Final {
            selected.keep_final(job);
        }
        let words = ArrayView2::from_shape((rows, 1), &selected.words);
        head.schedule.build(rows, 1, Some(words.expect("there is a word for each row")))?;
        head.reserve(weights)?;
        for (index, position) in head.schedule.positions.iter().enumerate() {
            buffer::copy(
                selected.vectors.rows().row(position.row as usize),
                head.input.rows().row(index),
            );
        }
        head.run(weights, threads, 0..weights.ops.len(), job.carry, job.rows.start);
        head.schedule.export(threads, head.output(), output);
        Ok(())
    }
}

/// In each round, every thread takes its ops of the chunk that the one before it has just left.
fn run_pipeline(
    chunks_under_way: &mut Vec<LayerValues>,
    job: &Job,
    threads: &Threads,
    pipeline: &Pipeline,
    deliver: impl FnMut(&Threads, &LayerValues, Range<usize>, Batch) + Send,
) -> Result<()> {
    let (body, stages, length) = (&job.network.body, pipeline.cuts.len() - 1, pipeline.chunk_steps);
    chunks_under_way.resize_with(stages.max(chunks_under_way.len()), || LayerValues::new(body));
    for layers in &mut chunks_under_way[..stages] {
        layers.schedule.build(job.rows.len(), length, None)?;
        layers.reserve(body)?;
    }
    let (chunks_under_way, deliver) =
        (Vec::from_iter(chunks_under_way.iter_mut().map(Mutex::new)), Mutex::new(deliver));
    let chunks = job.batch.size().1.div_ceil(length);
    threads.run(chunks + stages - 1, stages, |round, stage| {
        let Some(order) = round.checked_sub(stage).filter(|&order| order < chunks) else {
            return;
        };
        let (mut layers, (chunk, batch)) =
            (lock(&chunks_under_way[order % stages]), job.chunk(length, order));
        if stage == 0 {
            layers.read(body, &Threads::ONE, batch).expect("there is room for any chunk");
        }
        layers.run(
            body,
            &Threads::ONE,
            pipeline.cuts[stage]..pipeline.cuts[stage + 1],
            job.carry,
            job.rows.start,
        );
        if stage == stages - 1 {
            lock(&deliver)(&Threads::ONE, &layers, chunk, batch);
        }
    });
    Ok(())
}

impl Selected {
    /// Keeps the output of each row whose last valid step is in the chunk that has just run.
    fn keep_last(&mut self, layers: &LayerValues, chunk: Batch, ends_call: bool) {
        for (index, position) in layers.schedule.positions.iter().enumerate() {
            let (row, at) = (position.row as usize, position.step as usize);
            let is_last = match chunk.words {
                Some(words) => words[[row, at]] & step::LAST != 0,
                None => ends_call && at + 1 == layers.schedule.steps,
            };
            if is_last {
                buffer::copy(layers.output().row(index), self.vectors.rows().row(row));
                self.words[row] = step::VALID;
            }
        }
    }

    /// Keeps the final `h` of the body's last layer.
    fn keep_final(&mut self, job: &Job) {
        let last = job.network.body.ops.last().map(|op| &op.kind);
        let Some(OpKind::Recurrent { cells, merge, .. }) = last else {
            unreachable!("`@final` comes straight after a recurrent layer")
        };
        let states = &job.carry.cells[job.carry.cells.len() - cells.len()..];
        for (index, row) in job.rows.clone().enumerate() {
            let hidden = |cell: usize| states[cell][0].rows().row(row);
            let target = self.vectors.rows().row(index);
            match *merge {
                Some(merge) => {
                    recurrent::merge(merge, cells[0].outputs, [0, 1].map(hidden), target)
                }
                None => buffer::copy(hidden(0), target),
            }
        }
        self.words.fill(step::VALID);
    }
}
