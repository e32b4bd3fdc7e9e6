//! Training: forward with a tape, and backward.

use std::cell::Cell;
use std::ops::Range;

use ndarray::{ArrayView3, ArrayViewMut3, Axis};

use super::Settings;
use super::buffer::Rows;
use super::carry::Carry;
use super::groups::Groups;
use super::plan::{self, Plan};
use super::pool::ThreadPool;
use super::tape::{GroupTape, Places, Wanted};
use super::weights::Weights;
use crate::model::{Batch, Dropout, Values};
use crate::{Error, Model, Result, Role, State};

/// The forward and backward pass of a range of layers that holds no selector.
///
/// Callers check every shape first. A `State` is the whole model's, and only the layers in the
/// range are read or written. The same call with the same number of threads gives the same bits.
pub(crate) struct Backprop {
    weights: Weights,
    threads: Option<usize>,
    places: Places,
    /// For work on the weights alone.
    pool: ThreadPool,
    /// The state going forward, and its gradient going back.
    carry: Carry,
    groups: Groups<GroupTape>,
    /// The rows and steps on the tape, if there is one.
    taped: Option<(usize, usize)>,
}

impl Backprop {
    pub fn new(model: &Model, layers: Range<usize>, settings: Settings) -> Result<Self> {
        model.check_trainable()?;
        let weights = Weights::new(model, layers, settings.kernels()?, true)?;
        let places = (model.parameters().into_iter())
            .map(|array| ((array.layer, array.cell, array.role), array.range))
            .collect();
        let carry = Carry::new(&weights);
        Ok(Self {
            weights,
            threads: settings.threads,
            places,
            pool: ThreadPool::default(),
            carry,
            groups: Groups::new(),
            taped: None,
        })
    }

    /// Takes the range's parameters from the whole model's flat list.
    pub fn repack(&mut self, flat: &[f32]) {
        let threads = self.pool.start(plan::weight_threads(&self.weights, self.threads));
        let places = &self.places;
        self.weights.load(&threads, &|layer, cell, role| {
            Some(&flat[places.get(&(layer, cell, role))?.clone()])
        });
    }

    /// The memory for the values of such a batch and their gradients, initial states included.
    pub fn tape_bytes(&self, rows: usize, steps: usize) -> u64 {
        let positions = (rows as u64).saturating_mul(steps as u64 + 1);
        GroupTape::position_bytes(&self.weights).saturating_mul(positions)
    }

    /// Takes `state` from the initial state to the final one, and writes every value of `output`.
    /// Any call ends the tape before it. `first_step` is the batch's place in the dropout's pass.
    pub fn forward(
        &mut self,
        batch: Batch,
        state: &mut State,
        dropout: Option<Dropout>,
        first_step: usize,
        taped: bool,
        output: ArrayViewMut3<f32>,
    ) -> Result<()> {
        let (weights, (rows, steps)) = (&self.weights, batch.size());
        self.taped = None;
        self.carry.reserve(rows)?;
        self.carry.import(weights, 0..rows, state);
        // An untaped call has the same plan, so that it rounds as the taped one will.
        self.groups.assign(Plan::new(weights, batch, self.threads, 3), batch, || {
            GroupTape::new(weights)
        })?;
        let (carry, dropout) = (&self.carry, dropout.map(|dropout| (dropout, first_step)));
        self.groups.run(Some(output), |tape, threads, rows, output| {
            let batch = batch.slice(rows.clone(), 0..steps);
            tape.layers.taped = taped;
            tape.forward(weights, threads, batch, (carry, rows.start), dropout)?;
            let output = output.expect("it was passed in");
            tape.layers.schedule.export(threads, tape.layers.output(), output);
            Ok(())
        })?;
        self.carry.export(weights, state);
        self.taped = taped.then_some((rows, steps));
        Ok(())
    }

    /// Uses up the tape of `batch`. Takes `state_gradient` from that of the final state to that of
    /// the first, adds to `gradients`, which is the whole model's flat list, and writes every value
    /// of `input_gradient`. `output_gradient` is not read at masked steps.
    pub fn backward(
        &mut self,
        batch: Batch,
        output_gradient: ArrayView3<f32>,
        state_gradient: &mut State,
        gradients: Option<&mut [f32]>,
        input_gradient: Option<ArrayViewMut3<f32>>,
    ) -> Result<()> {
        let (weights, (rows, steps)) = (&self.weights, batch.size());
        if self.taped.take() != Some((rows, steps)) {
            return Err(Error::Invalid("a backward pass needs the tape of its batch".into()));
        }
        self.groups.workers().try_for_each(|(tape, _)| tape.reserve_gradients())?;
        self.carry.import(weights, 0..rows, state_gradient);
        let embeds = gradients.is_some() && weights.table.is_some();
        let wanted =
            Wanted { weights: gradients.is_some(), input: embeds || input_gradient.is_some() };
        let carry = &self.carry;
        self.groups.run(input_gradient, |tape, threads, rows, input_gradient| {
            let output_gradient = output_gradient.slice_axis(Axis(0), rows.clone().into());
            tape.backward(weights, threads, output_gradient, (carry, rows.start), wanted);
            if let Some(target) = input_gradient {
                tape.layers.schedule.export(threads, tape.input_gradient.rows(), target);
            }
            Ok(())
        })?;
        self.carry.export(weights, state_gradient);

        if let Some(flat) = gradients {
            self.drain(batch, flat);
        }
        Ok(())
    }

    /// Adds the groups' gradients to the model's, always in the same order.
    fn drain(&mut self, batch: Batch, flat: &mut [f32]) {
        let (weights, places) = (&self.weights, &self.places);
        let tapes = Vec::from_iter(self.groups.workers().map(|(tape, rows)| (&*tape, rows)));
        let threads = self.pool.start(plan::weight_threads(weights, self.threads));
        let shared = Rows { values: Cell::from_mut(&mut *flat).as_slice_of_cells(), stride: 0 };
        threads.run(1, threads.count(), |_, part| {
            tapes
                .iter()
                .for_each(|(tape, _)| tape.drain(weights, places, shared, part, threads.count()));
        });
        drop(threads);

        let (Values::Tokens(tokens), Some(table)) =
            (batch.values, places.get(&(0, 0, Role::Weights)))
        else {
            return;
        };
        for (tape, rows) in tapes {
            for (index, position) in tape.layers.schedule.positions.iter().enumerate() {
                let token =
                    tokens[[rows.start + position.row as usize, position.step as usize]] as usize;
                let target = &mut flat[table.start + token * weights.inputs..][..weights.inputs];
                let gradient = tape.input_gradient.rows().row(index);
                target.iter_mut().zip(gradient).for_each(|(target, value)| *target += value.get());
            }
        }
    }
}
