//! Training: forward with a tape, and backward.

use std::collections::HashMap;
use std::ops::Range;

use ndarray::{ArrayView3, ArrayViewMut3, Axis};

use super::Settings;
use super::carry::Carry;
use super::embedding_gradient::EmbeddingGradient;
use super::gradient::WeightGradient;
use super::groups::{Group, Groups};
use super::plan::{self, Plan};
use super::pool::ThreadPool;
use super::tape::{GroupDropout, GroupTape, Wanted};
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
    /// Where the array of each layer, cell and role lies in the model's flat list.
    places: HashMap<(usize, usize, Role), Range<usize>>,
    /// For work on the weights alone.
    pool: ThreadPool,
    /// The state going forward, and its gradient going back.
    carry: Carry,
    groups: Groups<GroupTape>,
    embedding: EmbeddingGradient,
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
            embedding: EmbeddingGradient::default(),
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
        self.groups.assign(Plan::new(weights, batch.size(), self.threads, 3), batch, || {
            GroupTape::new(weights)
        })?;
        self.groups.run(&mut self.carry, Some(output), |tape, threads, group| {
            let Group { rows, mut carry, output } = group;
            let (batch, first_row) = (batch.slice(rows.clone(), 0..steps), rows.start);
            let dropout = dropout.map(|dropout| GroupDropout { dropout, first_row, first_step });
            tape.layers.taped = taped;
            tape.forward(weights, threads, batch, carry.cells(first_row), dropout)?;
            let output = output.expect("it was passed in");
            tape.layers.schedule.export(threads, tape.layers.output(), output);
            Ok(())
        })?;
        self.carry.export(weights, state);
        self.taped = taped.then_some((rows, steps));
        Ok(())
    }

    /// Uses up the tape of `batch`. Takes `state_gradient` from that of the final state to that of
    /// the initial one, adds once to each of `gradients`, which is the whole model's flat list, and
    /// writes every value of `input_gradient`. `output_gradient` is not read at masked steps.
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

        self.carry.import(weights, 0..rows, state_gradient);
        let embeds = gradients.is_some() && weights.table.is_some();
        let wanted =
            Wanted { weights: gradients.is_some(), input: embeds || input_gradient.is_some() };
        self.groups.run(&mut self.carry, input_gradient, |tape, threads, group| {
            let Group { rows, mut carry, output: input_gradient } = group;
            let output_gradient = output_gradient.slice_axis(Axis(0), rows.clone().into());
            tape.backward(weights, threads, output_gradient, carry.cells(rows.start), wanted)?;
            if let Some(target) = input_gradient {
                tape.layers.schedule.export(threads, tape.input_gradient.rows(), target);
            }
            Ok(())
        })?;
        self.carry.export(weights, state_gradient);

        gradients.map_or(Ok(()), |flat| self.reduce(batch, flat))
    }

    /// Adds the groups' gradients to the model's, always in the same order.
    fn reduce(&mut self, batch: Batch, flat: &mut [f32]) -> Result<()> {
        let (weights, places) = (&self.weights, &self.places);
        let lists =
            Vec::from_iter(self.groups.iter().map(|(tape, _)| tape.weight_gradients(weights)));
        let threads = self.pool.start(plan::weight_threads(weights, self.threads));
        for (index, &(_, (layer, cell), destination)) in lists[0].iter().enumerate() {
            let groups = Vec::from_iter(lists.iter().map(|list| list[index].0));
            let find = |role| places.get(&(layer, cell, role)).cloned();
            WeightGradient::reduce(&groups, &threads, destination, find, flat);
        }
        drop(threads);

        let (Values::Tokens(tokens), Some(table)) =
            (batch.values, places.get(&(0, 0, Role::Weights)))
        else {
            return Ok(());
        };
        let positions = self.groups.iter().flat_map(|(tape, rows)| {
            tape.layers.schedule.positions.iter().enumerate().map(move |(index, position)| {
                let token = tokens[[rows.start + position.row as usize, position.step as usize]];
                (token, tape.input_gradient.row(index))
            })
        });
        self.embedding.scatter(positions, weights.inputs, &mut flat[table.clone()])
    }
}
