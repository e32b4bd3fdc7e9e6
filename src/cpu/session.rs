//! Inference: shared weights, and the state and scratch of one stream.

use std::collections::HashSet;
use std::sync::Arc;

use ndarray::ArrayViewMut3;

use super::CpuSettings;
use super::buffer;
use super::carry::CarriedState;
use super::chain::Chain;
use super::groups::{Group, Groups};
use super::inference::Inference;
use super::plan::{self, ThreadPlan};
use super::pool::shares;
use super::weights::PackedWeights;
use crate::lower::{OpProgram, Purpose};
use crate::model::{Batch, MatrixSource};
use crate::{Model, Result, State};

/// A model's program and packed weights.
pub(crate) struct CpuNetwork {
    weights: PackedWeights,
    settings: CpuSettings,
}

pub(crate) struct CpuSession {
    network: Arc<CpuNetwork>,
    rows: usize,
    carry: CarriedState,
    groups: Groups<Inference>,
    /// If the program is one, and the session has had a single row.
    chain: Option<Chain>,
}

impl CpuNetwork {
    /// Also gives the model, with no matrices but those of the network.
    pub fn new(model: &Model, settings: CpuSettings) -> Result<(Arc<Self>, Model)> {
        let mut weights =
            PackedWeights::new(OpProgram::new(model, Purpose::Inference)?, settings.kernels()?)?;
        let held: HashSet<usize> = weights.matrices().collect();
        let stripped = model.stripped(|offset| held.contains(&offset))?;
        weights.program.model = stripped.clone();
        let network = Arc::new(Self { weights, settings });
        Ok((network.clone(), stripped.restored_by(network)))
    }
}

impl MatrixSource for CpuNetwork {
    fn restore(&self, offset: usize, target: &mut [f32]) {
        self.weights.unload(offset, target);
    }
}

impl CpuSession {
    /// A session with no rows.
    pub fn new(network: &Arc<CpuNetwork>) -> Self {
        let carry = CarriedState::new(&network.weights.layout);
        Self { network: network.clone(), rows: 0, carry, groups: Groups::new(), chain: None }
    }

    pub fn settings(&self) -> CpuSettings {
        self.network.settings
    }

    pub fn restart(&mut self, rows: usize) -> Result<()> {
        if rows == 1 && self.chain.is_none() {
            self.chain = Chain::new(&self.network.weights)?;
        }
        self.carry.reserve(rows)?;
        self.carry.reset(&self.network.weights.layout, 0..rows);
        self.rows = rows;
        Ok(())
    }

    pub fn state(&self) -> Result<State> {
        let weights = &self.network.weights;
        let mut state = State::zeros(&weights.program.model, self.rows)?;
        self.carry.export(&weights.layout, &mut state);
        Ok(state)
    }

    pub fn set_state(&mut self, given: &State) {
        self.carry.import(&self.network.weights.layout, 0..self.rows, given);
    }

    pub fn set_rows(&mut self, rows: &[usize], given: Option<&State>) {
        let (layout, rows) = (&self.network.weights.layout, rows.iter().copied());
        match given {
            Some(given) => self.carry.import(layout, rows, given),
            None => self.carry.reset(layout, rows),
        }
    }

    /// [`run`](Self::run) with nothing planned anew, after a run of one plain step of one row. It
    /// does nothing if that took several threads, and says so.
    #[inline]
    pub fn repeat_step(&mut self, batch: &Batch, input: &[f32], output: &mut [f32]) -> bool {
        let Some(inference) = self.groups.only() else { return false };
        let (weights, mut carry) = (&self.network.weights, self.carry.all_rows());
        buffer::copy(inference.repeat_step(weights, batch, &mut carry, input), output);
        true
    }

    /// The same by a still shorter way, if the program is a [`Chain`].
    #[inline]
    pub fn step_chain(&mut self, input: &[f32], output: &mut [f32]) -> bool {
        let (Some(chain), Some(_)) = (&mut self.chain, self.groups.only()) else { return false };
        chain.step(&self.network.weights, &mut self.carry, input, output);
        true
    }

    pub fn run(&mut self, batch: &Batch, outputs: &mut [ArrayViewMut3<f32>]) -> Result<()> {
        let CpuNetwork { weights, settings } = &*self.network;
        let plan = ThreadPlan::new(weights, batch.size(), settings.threads, 1);
        self.groups.assign(plan, batch, || Ok(Inference::new(weights)))?;
        self.groups.run(&mut self.carry, outputs, |inference, threads, group| {
            let Group { rows, mut carry, arrays } = group;
            let together = plan::rows_together(weights, rows.len(), batch.size().1);
            shares(rows.len(), rows.len().div_ceil(together)).try_for_each(|part| {
                let batch = batch.with_rows(rows.start + part.start..rows.start + part.end);
                inference.run((weights, threads), &batch, &mut carry, (arrays, rows.start))
            })
        })
    }
}
