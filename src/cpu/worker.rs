//! Takes some rows through all of time, a chunk at a time, and then through the model's head.

use std::ops::Range;
use std::sync::Mutex;

use ndarray::{ArrayView2, ArrayViewMut3, Axis};

use super::buffer::{self, Buffer};
use super::carry::Carry;
use super::chain::Chain;
use super::plan::{self, Relay};
use super::recurrent;
use super::session::Network;
use super::team::{Team, lock};
use super::weights::Operation;
use crate::model::{Batch, step};
use crate::{Result, Selector};

/// The scratch of one group of rows.
pub(super) struct Worker {
    /// One for each chunk that is under way at the same time.
    bodies: Vec<Chain>,
    head: Option<Chain>,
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
    fn chunk(&self, length: usize, position: usize) -> (Range<usize>, Batch<'b>) {
        let (rows, steps) = self.batch.size();
        let reverse = self.network.body.reverse == Some(true);
        let start = length * if reverse { steps.div_ceil(length) - 1 - position } else { position };
        let chunk = start..steps.min(start + length);
        let whole = (self.rows.len(), chunk.len()) == (rows, steps);
        (chunk.clone(), if whole { self.batch } else { self.batch.slice(self.rows.clone(), chunk) })
    }
}

impl Worker {
    pub fn new(network: &Network) -> Self {
        Self {
            bodies: vec![Chain::new(&network.body)],
            head: network.head.as_ref().map(|(_, weights)| Chain::new(weights)),
            selected: Selected { vectors: Buffer::new(network.body.outputs), words: Vec::new() },
        }
    }

    /// `output` has the job's rows alone.
    pub fn run(&mut self, job: &Job, team: &Team, mut output: ArrayViewMut3<f32>) -> Result<()> {
        let (body, rows, steps) = (&job.network.body, job.rows.len(), job.batch.size().1);
        let selected = &mut self.selected;
        if job.selector().is_some() {
            selected.vectors.reserve(rows)?;
            selected.words.clear();
            selected.words.resize(rows, 0);
        }
        let mut deliver =
            |team: &Team, chain: &Chain, chunk: Range<usize>, batch: Batch| match job.selector() {
                None => chain.schedule.export(
                    team,
                    chain.output(),
                    output.slice_axis_mut(Axis(1), chunk.into()),
                ),
                Some(Selector::Last) => selected.keep_last(chain, batch, chunk.end == steps),
                Some(Selector::Final) => {}
            };
        if let Some(relay) = Relay::new(body, rows, steps, team.size()) {
            run_relay(&mut self.bodies, job, team, &relay, deliver)?;
        } else {
            let length =
                body.reverse.map_or(steps.max(1), |_| plan::chunk_steps(body, rows, steps));
            let chain = &mut self.bodies[0];
            for (chunk, batch) in
                (0..steps.div_ceil(length)).map(|position| job.chunk(length, position))
            {
                chain.read(body, team, batch)?;
                chain.run(body, team, 0..body.stages.len(), job.carry, job.rows.start);
                deliver(team, chain, chunk, batch);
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
        for (index, item) in head.schedule.items.iter().enumerate() {
            buffer::copy(
                selected.vectors.rows().row(item.row as usize),
                head.input.rows().row(index),
            );
        }
        head.run(weights, team, 0..weights.stages.len(), job.carry, job.rows.start);
        head.schedule.export(team, head.output(), output);
        Ok(())
    }
}

/// In each round, every thread takes its stages of the chunk that the one before it has just left.
fn run_relay(
    chains: &mut Vec<Chain>,
    job: &Job,
    team: &Team,
    relay: &Relay,
    deliver: impl FnMut(&Team, &Chain, Range<usize>, Batch) + Send,
) -> Result<()> {
    let (body, legs, length) = (&job.network.body, relay.cuts.len() - 1, relay.chunk_steps);
    chains.resize_with(legs.max(chains.len()), || Chain::new(body));
    for chain in &mut chains[..legs] {
        chain.schedule.build(job.rows.len(), length, None)?;
        chain.reserve(body)?;
    }
    let (chains, deliver) =
        (Vec::from_iter(chains.iter_mut().map(Mutex::new)), Mutex::new(deliver));
    let chunks = job.batch.size().1.div_ceil(length);
    team.run(chunks + legs - 1, legs, |round, leg| {
        let Some(position) = round.checked_sub(leg).filter(|&position| position < chunks) else {
            return;
        };
        let (mut chain, (chunk, batch)) =
            (lock(&chains[position % legs]), job.chunk(length, position));
        if leg == 0 {
            chain.read(body, &Team::SOLO, batch).expect("there is room for any chunk");
        }
        chain.run(
            body,
            &Team::SOLO,
            relay.cuts[leg]..relay.cuts[leg + 1],
            job.carry,
            job.rows.start,
        );
        if leg == legs - 1 {
            lock(&deliver)(&Team::SOLO, &chain, chunk, batch);
        }
    });
    Ok(())
}

impl Selected {
    /// Keeps the output of each row whose last valid step is in the chunk that has just run.
    fn keep_last(&mut self, chain: &Chain, chunk: Batch, ends_call: bool) {
        for (index, item) in chain.schedule.items.iter().enumerate() {
            let (row, at) = (item.row as usize, item.step as usize);
            let is_last = match chunk.words {
                Some(words) => words[[row, at]] & step::LAST != 0,
                None => ends_call && at + 1 == chain.schedule.steps,
            };
            if is_last {
                buffer::copy(chain.output().row(index), self.vectors.rows().row(row));
                self.words[row] = step::VALID;
            }
        }
    }

    /// Keeps the final `h` of the body's last layer.
    fn keep_final(&mut self, job: &Job) {
        let last = job.network.body.stages.last().map(|stage| &stage.operation);
        let Some(Operation::Recurrent { cells, merge, .. }) = last else {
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
