//! Inference: shared weights, and the state and scratch of one stream.

use std::sync::Arc;

use ndarray::{ArrayViewMut3, Axis};

use super::Settings;
use super::carry::Carry;
use super::groups::{Group, Groups};
use super::inference::{Call, Inference};

use super::plan::{self, Plan};
use super::pool::shares;
use super::weights::Weights;
use crate::model::Batch;
use crate::{Model, Result, Selector, State};

/// A model's packed weights.
pub(crate) struct Network {
    model: Model,
    threads: Option<usize>,
    /// The layers before the selector, or all of them.
    pub(super) body: Weights,
    pub(super) head: Option<(Selector, Weights)>,
}

pub(crate) struct Session {
    network: Arc<Network>,
    rows: usize,
    carry: Carry,
    groups: Groups<Inference>,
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
        Ok(Arc::new(Self { model: model.clone(), threads: settings.threads, body, head }))
    }
}

impl Session {
    /// A session with no rows.
    pub fn new(network: &Arc<Network>) -> Self {
        let carry = Carry::new(&network.body);
        Self { network: network.clone(), rows: 0, carry, groups: Groups::new() }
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
        let network = &*self.network;
        let plan = Plan::new(&network.body, batch.size(), network.threads, 1);
        self.groups.assign(plan, batch, || Ok(Inference::new(network)))?;
        self.groups.run(&mut self.carry, Some(output), |inference, threads, group| {
            let Group { rows, mut carry, output } = group;
            let mut output = output.expect("it was passed in");
            shares(rows.len(), rows.len().div_ceil(plan::ROWS_TOGETHER)).try_for_each(|part| {
                let output = output.slice_axis_mut(Axis(0), part.clone().into());
                let rows = rows.start + part.start..rows.start + part.end;
                inference.run(&Call { network, batch, rows }, threads, &mut carry, output)
            })
        })
    }
}
