//! Inference: shared weights, and the state and scratch of one stream.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{ArrayView2, ArrayViewMut3, Axis};

use super::Settings;
use super::buffer::{self, Buffer};
use super::carry::Carry;
use super::chain::Chain;
use super::crew::Crew;
use super::matrix::share;
use super::plan::{self, Plan};
use super::recurrent;
use super::team::Team;
use super::weights::{Operation, Weights};
use crate::model::{Batch, step};
use crate::{Model, Result, Selector, State};

/// A model's packed weights.
pub(crate) struct Network {
    model: Model,
    threads: Option<usize>,
    /// The layers before the selector, or all of them.
    body: Weights,
    head: Option<(Selector, Weights)>,
    /// Whether chunks of time go last to first; `None` if layers run both ways, and so need the
    /// whole sequence at once.
    reverse: Option<bool>,
}

pub(crate) struct Session {
    network: Arc<Network>,
    rows: usize,
    carry: Carry,
    crew: Crew<Worker>,
}

struct Worker {
    body: Chain,
    head: Option<Chain>,
    /// For each row, the vector that the selector keeps.
    last: Buffer,
    /// The step word of each row in the head.
    head_words: Vec<u8>,
}

impl Network {
    pub fn new(model: &Model, settings: Settings) -> Result<Arc<Self>> {
        let kernels = settings.kernels()?;
        let (count, selector) = (model.layers().len(), model.selector());
        let body =
            Weights::new(model, 0..selector.map_or(count, |(at, _)| at), kernels.clone(), false)?;
        let head = match selector {
            Some((at, selector)) => {
                Some((selector, Weights::new(model, at + 1..count, kernels, false)?))
            }
            None => None,
        };
        let all = |reverse: &bool| body.cells().all(|(.., cell)| cell.reverse == *reverse);
        let reverse = [false, true].into_iter().find(all);
        Ok(Arc::new(Self { model: model.clone(), threads: settings.threads, body, head, reverse }))
    }
}

impl Session {
    /// A session with no rows.
    pub fn new(network: &Arc<Network>) -> Self {
        let carry = Carry::new(&network.body);
        Self { network: network.clone(), rows: 0, carry, crew: Crew::new() }
    }

    pub fn restart(&mut self, rows: usize) -> Result<()> {
        self.carry.reserve(rows)?;
        self.carry.reset(&self.network.body, 0..rows);
        self.rows = rows;
        Ok(())
    }

    pub fn state(&self) -> Result<State> {
        let mut state = State::zeros(&self.network.model, self.rows)?;
        self.carry.export(&self.network.body, &mut state);
        Ok(state)
    }

    pub fn set_state(&mut self, given: &State) {
        self.carry.import(&self.network.body, 0..self.rows, given);
    }

    pub fn set_rows(&mut self, rows: &[usize], given: Option<&State>) {
        match given {
            Some(given) => self.carry.import(&self.network.body, rows.iter().copied(), given),
            None => self.carry.reset(&self.network.body, rows.iter().copied()),
        }
    }

    pub fn run(&mut self, batch: Batch, output: ArrayViewMut3<f32>) -> Result<()> {
        let (network, carry) = (&*self.network, &self.carry);
        let plan = Plan::new(&network.body, batch, network.threads, 1);
        self.crew.assign(plan, batch, || Ok(Worker::new(network)))?;
        self.crew.run(Some(output), |worker, team, rows, output| {
            let mut output = output.expect("it was passed in");
            let count = rows.len().div_ceil(plan::ROWS_TOGETHER);
            (0..count).map(|part| share(rows.len(), part, count)).try_for_each(|part| {
                let output = output.slice_axis_mut(Axis(0), part.clone().into());
                let rows = rows.start + part.start..rows.start + part.end;
                worker.run(network, team, carry, batch, rows, output)
            })
        })
    }
}

impl Worker {
    fn new(network: &Network) -> Self {
        Self {
            body: Chain::new(&network.body),
            head: network.head.as_ref().map(|(_, weights)| Chain::new(weights)),
            last: Buffer::new(network.body.outputs),
            head_words: Vec::new(),
        }
    }

    /// Takes some rows of the batch through all of time. `output` has those rows alone.
    fn run(
        &mut self,
        network: &Network,
        team: &Team,
        carry: &Carry,
        batch: Batch,
        rows: Range<usize>,
        mut output: ArrayViewMut3<f32>,
    ) -> Result<()> {
        let (steps, selector) = (batch.size().1, network.head.as_ref().map(|head| head.0));
        if selector.is_some() {
            self.last.reserve(rows.len())?;
            self.head_words.clear();
            self.head_words.resize(rows.len(), 0);
        }
        let length =
            network.reverse.map_or(steps.max(1), |_| plan::chunk_steps(&network.body, rows.len()));
        let chunks = steps.div_ceil(length);
        for index in 0..chunks {
            let index = if network.reverse == Some(true) { chunks - 1 - index } else { index };
            let chunk = index * length..steps.min((index + 1) * length);
            let whole = (rows.len(), chunk.len()) == batch.size();
            let batch = if whole { batch } else { batch.slice(rows.clone(), chunk.clone()) };
            self.body.read(&network.body, batch)?;
            self.body.run(&network.body, team, carry, rows.start);
            match selector {
                None => {
                    let output = output.slice_axis_mut(Axis(1), chunk.into());
                    self.body.schedule.export(self.body.output(), batch.words, output);
                }
                Some(Selector::Last) => self.keep_last(batch, chunk.end == steps),
                Some(Selector::Final) => {}
            }
        }
        if selector == Some(Selector::Final) {
            self.keep_final(&network.body, carry, rows.clone());
        }

        let (Some((_, weights)), Some(head)) = (&network.head, &mut self.head) else {
            return Ok(());
        };
        let words = ArrayView2::from_shape((rows.len(), 1), &self.head_words);
        let words = Some(words.expect("there is a word for each row"));
        head.schedule.build(rows.len(), 1, words)?;
        head.reserve(weights)?;
        for (index, item) in head.schedule.items.iter().enumerate() {
            buffer::copy(self.last.rows().row(item.row as usize), head.input.rows().row(index));
        }
        head.run(weights, team, carry, rows.start);
        head.schedule.export(head.output(), words, output);
        Ok(())
    }

    /// Keeps the output of each row whose last valid step is in the chunk that has just run.
    fn keep_last(&mut self, chunk: Batch, is_last_chunk: bool) {
        let schedule = &self.body.schedule;
        for (index, item) in schedule.items.iter().enumerate() {
            let (row, at) = (item.row as usize, item.step as usize);
            let is_last = match chunk.words {
                Some(words) => words[[row, at]] & step::LAST != 0,
                None => is_last_chunk && at + 1 == schedule.steps,
            };
            if is_last {
                buffer::copy(self.body.output().row(index), self.last.rows().row(row));
                self.head_words[row] = step::VALID;
            }
        }
    }

    /// Keeps the final `h` of the body's last layer.
    fn keep_final(&mut self, body: &Weights, carry: &Carry, rows: Range<usize>) {
        let Some(Operation::Recurrent { cells, merge, .. }) =
            body.stages.last().map(|last| &last.operation)
        else {
            unreachable!("`@final` comes straight after a recurrent layer")
        };
        let states = &carry.cells[carry.cells.len() - cells.len()..];
        for (index, row) in rows.enumerate() {
            let (hidden, target) =
                (|cell: usize| states[cell][0].rows().row(row), self.last.rows().row(index));
            match *merge {
                Some(merge) => {
                    recurrent::merge(merge, cells[0].outputs, [0, 1].map(hidden), target)
                }
                None => buffer::copy(hidden(0), target),
            }
        }
        self.head_words.fill(step::VALID);
    }
}
