//! Takes some rows through all of time, a chunk at a time, and then through the model's head.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut3, Axis};

use super::buffer::{self, Buffer};
use super::carry::CarryRows;
use super::layers::LayerValues;
use super::plan::{self, Pipeline};
use super::pool::Threads;
use super::session::Network;
use super::weights::OpKind;
use super::{merge, pipeline};
use crate::model::{Batch, step};
use crate::{Result, Selector};

/// The scratch of one group of rows.
pub(super) struct Inference {
    /// One for each chunk that is under way at the same time.
    bodies: Vec<LayerValues>,
    head: Option<LayerValues>,
    selected: Selected,
}

/// The vector that the selector keeps of each row, and step flags that say whether there is one.
struct Selected {
    vectors: Buffer,
    flags: Vec<u8>,
}

/// Some rows of a call.
pub(super) struct Call<'a, 'b> {
    pub network: &'a Network,
    /// All rows.
    pub batch: Batch<'b>,
    pub rows: Range<usize>,
}

/// Some steps of those rows.
pub(super) struct Chunk<'a> {
    pub steps: Range<usize>,
    pub batch: Batch<'a>,
}

impl<'b> Call<'_, 'b> {
    fn selector(&self) -> Option<Selector> {
        self.network.head.as_ref().map(|(selector, _)| *selector)
    }

    /// The chunk at this place in the order of running.
    #[inline]
    pub fn chunk(&self, length: usize, order: usize) -> Chunk<'b> {
        let (rows, total) = self.batch.size();
        let reverse = self.network.body.reverse == Some(true);
        let start = length * if reverse { total.div_ceil(length) - 1 - order } else { order };
        let steps = start..total.min(start + length);
        let batch = match (self.rows.len(), steps.len()) == (rows, total) {
            true => self.batch,
            false => self.batch.slice(self.rows.clone(), steps.clone()),
        };
        Chunk { steps, batch }
    }
}

impl Inference {
    pub fn new(network: &Network) -> Self {
        Self {
            bodies: vec![LayerValues::new(&network.body)],
            head: network.head.as_ref().map(|(_, weights)| LayerValues::new(weights)),
            selected: Selected { vectors: Buffer::new(network.body.outputs), flags: Vec::new() },
        }
    }

    /// `output` has the rows of `call` alone.
    pub fn run(
        &mut self,
        call: &Call,
        threads: &Threads,
        carry: &mut CarryRows,
        mut output: ArrayViewMut3<f32>,
    ) -> Result<()> {
        let (body, rows, steps) = (&call.network.body, call.rows.len(), call.batch.size().1);
        let selected = &mut self.selected;
        if call.selector().is_some() {
            selected.vectors.reserve(rows)?;
            selected.flags.clear();
            selected.flags.resize(rows, 0);
        }
        let mut deliver = |threads: &Threads, values: &LayerValues, chunk: &Chunk| {
            match call.selector() {
                None => {
                    let output = output.slice_axis_mut(Axis(1), chunk.steps.clone().into());
                    values.schedule.export(threads, values.output(), output);
                }
                Some(Selector::Last) => {
                    selected.keep_last(values, chunk.batch, chunk.steps.end == steps);
                }
                Some(Selector::Final) => {}
            };
        };
        if let Some(plan) = Pipeline::choose(body, rows, steps, threads.count()) {
            pipeline::run(&plan, threads, call, carry, &mut self.bodies, deliver)?;
        } else {
            let length =
                body.reverse.map_or(steps.max(1), |_| plan::chunk_steps(body, rows, steps));
            let values = &mut self.bodies[0];
            for order in 0..steps.div_ceil(length) {
                let chunk = call.chunk(length, order);
                values.read(body, threads, chunk.batch)?;
                values.run(body, threads, 0..body.ops.len(), carry.cells(call.rows.start));
                deliver(threads, values, &chunk);
            }
        }

        let (Some((selector, weights)), Some(head)) = (&call.network.head, &mut self.head) else {
            return Ok(());
        };
        if *selector == Selector::Final {
            selected.keep_final(call, carry);
        }
        let flags = ArrayView2::from_shape((rows, 1), &selected.flags);
        head.schedule.build(rows, 1, Some(flags.expect("each row has flags")))?;
        head.reserve(weights)?;
        for (index, position) in head.schedule.positions.iter().enumerate() {
            buffer::copy(selected.vectors.row(position.row as usize), head.input.row_mut(index));
        }
        head.run(weights, threads, 0..weights.ops.len(), std::iter::empty());
        head.schedule.export(threads, head.output(), output);
        Ok(())
    }
}

impl Selected {
    /// Keeps the output of each row whose last valid step is in the chunk that has just run.
    fn keep_last(&mut self, values: &LayerValues, chunk: Batch, ends_call: bool) {
        for (index, position) in values.schedule.positions.iter().enumerate() {
            let (row, at) = (position.row as usize, position.step as usize);
            let is_last = match chunk.words {
                Some(flags) => flags[[row, at]] & step::LAST != 0,
                None => ends_call && at + 1 == values.schedule.steps,
            };
            if is_last {
                buffer::copy(values.output().row(index), self.vectors.row_mut(row));
                self.flags[row] = step::VALID;
            }
        }
    }

    /// Keeps the final `h` of the body's last layer.
    fn keep_final(&mut self, call: &Call, carry: &mut CarryRows) {
        let last = call.network.body.ops.last().map(|op| &op.kind);
        let Some(OpKind::Recurrent { cells, merge, .. }) = last else {
            unreachable!("`@final` comes straight after a recurrent layer")
        };
        let mut states = carry.cells(call.rows.start).map(|[hidden, _]| hidden);
        let mut top = || states.next_back().expect("each cell has a state");
        let (mut hidden, mut merged) = (top(), merge.map(|merge| (merge, top())));
        for row in 0..call.rows.len() {
            let target = self.vectors.row_mut(row);
            match &mut merged {
                Some((merge, forward)) => {
                    let directions = [&*forward.row(row), hidden.row(row)];
                    merge::forward(*merge, cells[0].outputs, directions, target);
                }
                None => buffer::copy(hidden.row(row), target),
            }
        }
        self.flags.fill(step::VALID);
    }
}
