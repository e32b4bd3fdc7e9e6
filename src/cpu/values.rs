//! The values of a program for some rows and steps, and their way to and from the caller's arrays.

use ndarray::{ArrayView3, ArrayViewMut3};

use super::buffer::{Buffer, Rows, RowsMut};
use super::layout::ValuePlace;
use super::pool::Threads;
use super::schedule::Schedule;
use super::weights::PackedWeights;
use crate::lower::{Region, ValueId};
use crate::model::{Batch, InputValues, ONCE, TimelineId, step};
use crate::{Error, Result};

/// Each value is a matrix with a row for each position of its timeline's schedule.
pub(super) struct ValueTable {
    /// One for each timeline. Values with no time axis all use the first.
    pub schedules: Vec<Schedule>,
    buffers: Vec<Buffer>,
    /// For each input of tokens, the token at each position.
    pub tokens: Vec<Vec<u32>>,
}

impl ValueTable {
    pub fn new(weights: &PackedWeights) -> Self {
        let program = &weights.program;
        Self {
            schedules: program.model.timelines().iter().map(|_| Schedule::default()).collect(),
            buffers: (0..weights.layout.buffers).map(|_| Buffer::default()).collect(),
            tokens: vec![Vec::new(); program.inputs.len()],
        }
    }

    /// Schedules every timeline of a batch, and says whether any size has changed.
    #[inline]
    pub fn schedule(&mut self, batch: &Batch) -> Result<bool> {
        let mut resized = false;
        for (timeline, kind) in batch.model.timelines().iter().enumerate() {
            if timeline == ONCE || kind.has_steps() {
                let (schedule, size) =
                    (&mut self.schedules[timeline], (batch.rows(), batch.steps(timeline)));
                resized |= (schedule.rows, schedule.steps) != size;
                schedule.build(size.0, size.1, batch.flags(timeline))?;
            }
        }
        Ok(resized)
    }

    /// Makes room for any batch of the scheduled size. A buffer that grows loses its value.
    pub fn reserve(&mut self, weights: &PackedWeights) -> Result<()> {
        for place in weights.layout.places.iter().filter(|place| place.is_stored) {
            let rows = self.capacity(place) + 1;
            self.buffers[place.buffer].reserve_values(rows.saturating_mul(place.stride))?;
        }
        for (tokens, &input) in self.tokens.iter_mut().zip(&weights.program.inputs) {
            let place = &weights.layout.places[input];
            let count = if place.is_stored { 0 } else { self.schedules[place.schedule].capacity() };
            let more = count.saturating_sub(tokens.len());
            tokens.try_reserve(more).map_err(|error| Error::OutOfMemory(error.to_string()))?;
        }
        Ok(())
    }

    #[inline]
    fn first_row(&self, place: &ValuePlace) -> usize {
        if place.has_slots { self.schedules[place.schedule].first_position_slot() } else { 0 }
    }

    #[inline]
    fn capacity(&self, place: &ValuePlace) -> usize {
        self.first_row(place) + self.schedules[place.schedule].capacity()
    }

    #[inline]
    pub fn schedule_of(&self, weights: &PackedWeights, value: ValueId) -> &Schedule {
        &self.schedules[weights.layout.places[value].schedule]
    }

    #[inline]
    pub fn rows(&self, weights: &PackedWeights, value: ValueId) -> Rows<'_> {
        self.rows_from(weights, value, 0)
    }

    /// The same without the first features.
    #[inline]
    pub fn rows_from(&self, weights: &PackedWeights, value: ValueId, column: usize) -> Rows<'_> {
        let place = &weights.layout.places[value];
        self.buffers[place.buffer].rows_from(column).skip(self.first_row(place))
    }

    /// Takes a value's buffer out to write it, while other values are read.
    #[inline]
    pub fn take(&mut self, weights: &PackedWeights, value: ValueId) -> Target {
        let place = &weights.layout.places[value];
        let mut buffer = std::mem::take(&mut self.buffers[place.buffer]);
        buffer.reshape(self.capacity(place), place.stride);
        let positions = self.schedules[place.schedule].positions.len();
        Target { buffer, index: place.buffer, first_row: self.first_row(place), positions }
    }

    /// The row of a value that has one position.
    #[inline(always)]
    pub fn single_row(&self, weights: &PackedWeights, value: ValueId) -> &[f32] {
        let place = &weights.layout.places[value];
        &self.buffers[place.buffer].values()[place.single_row()]
    }

    /// The same to write to.
    #[inline(always)]
    pub fn single_row_mut(&mut self, weights: &PackedWeights, value: ValueId) -> &mut [f32] {
        let place = &weights.layout.places[value];
        Self::shaped_row(&mut self.buffers[place.buffer], place)
    }

    /// Both, for an op's input and its output.
    #[inline(always)]
    pub fn single_rows(
        &mut self,
        weights: &PackedWeights,
        [x, y]: [ValueId; 2],
    ) -> (&[f32], &mut [f32]) {
        let (x, y) = (&weights.layout.places[x], &weights.layout.places[y]);
        let [read, written] =
            self.buffers.get_disjoint_mut([x.buffer, y.buffer]).expect("no op works in place");
        (&read.values()[x.single_row()], Self::shaped_row(written, y))
    }

    #[inline(always)]
    fn shaped_row<'a>(buffer: &'a mut Buffer, place: &ValuePlace) -> &'a mut [f32] {
        buffer.reshape(1 + place.single_slot(), place.stride);
        &mut buffer.values_mut()[place.single_row()]
    }

    #[inline]
    pub fn put(&mut self, target: Target) {
        self.buffers[target.index] = target.buffer;
    }

    /// Lets `write` fill a value.
    #[inline]
    pub fn write(
        &mut self,
        weights: &PackedWeights,
        value: ValueId,
        write: impl FnOnce(&Self, RowsMut),
    ) {
        let mut target = self.take(weights, value);
        write(self, target.rows());
        self.put(target);
    }

    /// Exchanges a value with that of another table.
    pub fn swap(&mut self, weights: &PackedWeights, value: ValueId, other: &mut Self) {
        let buffer = weights.layout.places[value].buffer;
        std::mem::swap(&mut self.buffers[buffer], &mut other.buffers[buffer]);
    }

    /// Copies in the valid steps of the inputs that a region reads. Padding is never read.
    #[inline]
    pub fn read_inputs(
        &mut self,
        weights: &PackedWeights,
        threads: &Threads,
        batch: &Batch,
        region: Region,
    ) {
        for &index in &weights.layout.inputs[region as usize] {
            let input = weights.program.inputs[index];
            match batch.values(index) {
                InputValues::Features(features) => self.import(weights, threads, input, features),
                InputValues::Tokens(given) => {
                    let schedule = &self.schedules[weights.layout.places[input].schedule];
                    let at =
                        schedule.positions.iter().map(|it| [it.row as usize, it.step as usize]);
                    self.tokens[index].clear();
                    self.tokens[index].extend(at.map(|at| given[at]));
                }
            }
        }
    }

    #[inline]
    pub fn import(
        &mut self,
        weights: &PackedWeights,
        threads: &Threads,
        value: ValueId,
        from: ArrayView3<f32>,
    ) {
        self.write(weights, value, |table, rows| {
            table.schedule_of(weights, value).import(threads, from, rows);
        });
    }

    /// Writes the batch's steps of `target`, which has the batch's rows alone.
    #[inline]
    pub fn export(
        &self,
        (weights, threads, batch): (&PackedWeights, &Threads, &Batch),
        value: ValueId,
        target: ArrayViewMut3<f32>,
    ) {
        let timeline = weights.program.values[value].timeline;
        let mut target = batch.cut_steps(timeline, target);
        self.schedule_of(weights, value).export(
            threads,
            self.rows(weights, value),
            target.view_mut(),
        );
        if weights.layout.places[value].schedule != timeline {
            absent_rows(batch, timeline)
                .for_each(|row| target.index_axis_mut(ndarray::Axis(0), row).fill(0.0));
        }
    }
}

/// A value that is being written.
pub(super) struct Target {
    pub buffer: Buffer,
    index: usize,
    first_row: usize,
    positions: usize,
}

impl Target {
    /// One row for each position.
    #[inline]
    pub fn rows(&mut self) -> RowsMut<'_> {
        self.buffer.rows_mut().skip(self.first_row).split_off(self.positions)
    }
}

/// The rows that an output with no time axis masks.
pub(super) fn absent_rows<'a>(
    batch: &Batch<'a>,
    timeline: TimelineId,
) -> impl Iterator<Item = usize> + use<'a> {
    let flags = batch.flags(timeline).filter(|_| !batch.model.timelines()[timeline].has_steps());
    let rows = flags.into_iter().flatten().enumerate();
    rows.filter(|(_, flags)| **flags & step::VALID == 0).map(|(row, _)| row)
}
