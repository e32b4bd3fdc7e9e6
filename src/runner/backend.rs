//! The one place that tells the backends apart.

use std::sync::Arc;

use ndarray::{ArrayViewMut3, Axis};

use super::{Backend, ChosenBackend, Options};
#[cfg(feature = "gpu")]
use crate::gpu;
use crate::model::Batch;
use crate::{Model, Result, State, cpu, reference};

/// A model's weights, in the form that one backend reads. All its streams share them.
pub(super) enum BackendNetwork {
    Reference(Model),
    Cpu(Arc<cpu::CpuNetwork>),
    #[cfg(feature = "gpu")]
    Gpu(Box<gpu::Network>),
}

/// The state and scratch of one stream. Callers check every argument against the model first.
pub(super) enum BackendSession {
    Reference(Model, State),
    Cpu(cpu::CpuSession),
    #[cfg(feature = "gpu")]
    Gpu(Box<gpu::GpuSession>),
}

impl BackendNetwork {
    /// Also gives the model in its precision. Where it can, that leaves the matrices to the backend.
    pub async fn new(model: &Model, options: &Options) -> Result<(Self, Model)> {
        let model = model.with_precision(options.precision_of(model))?;
        Ok(match options.choose(&model, false).await? {
            ChosenBackend::Reference => (Self::Reference(model.clone()), model),
            ChosenBackend::Cpu => {
                let (network, model) = cpu::CpuNetwork::new(&model, options.cpu)?;
                (Self::Cpu(network), model)
            }
            #[cfg(feature = "gpu")]
            ChosenBackend::Gpu(context) => {
                let tuning = options.tuning.clone();
                let network =
                    gpu::Network::with_tuning(&context, &model, model.precision(), tuning);
                context.settle()?;
                let network = network?;
                let model = network.planner.model().clone();
                (Self::Gpu(Box::new(network)), model)
            }
        })
    }

    pub fn backend(&self) -> Backend {
        match self {
            Self::Reference(_) => Backend::Reference,
            Self::Cpu(_) => Backend::Cpu,
            #[cfg(feature = "gpu")]
            Self::Gpu(_) => Backend::Gpu,
        }
    }

    /// A session with no rows.
    pub fn session(&self) -> BackendSession {
        match self {
            Self::Reference(model) => {
                BackendSession::Reference(model.clone(), State { layers: Vec::new() })
            }
            Self::Cpu(network) => BackendSession::Cpu(cpu::CpuSession::new(network)),
            #[cfg(feature = "gpu")]
            Self::Gpu(network) => BackendSession::Gpu(Box::new(gpu::GpuSession::new(network))),
        }
    }
}

impl BackendSession {
    /// Goes to the model's initial state with this many rows, and keeps the scratch.
    pub fn restart(&mut self, rows: usize) -> Result<()> {
        match self {
            Self::Reference(model, state) => *state = State::first(model, rows)?,
            Self::Cpu(session) => session.restart(rows)?,
            #[cfg(feature = "gpu")]
            Self::Gpu(session) => session.restart(rows)?,
        }
        Ok(())
    }

    /// For work that the host does between calls.
    pub fn settings(&self) -> cpu::CpuSettings {
        match self {
            Self::Cpu(session) => session.settings(),
            _ => cpu::CpuSettings::default(),
        }
    }

    /// Writes every value of the outputs, each of which is `[batch, time or 1, features]`. With none,
    /// it only carries the state on.
    pub async fn run(
        &mut self,
        batch: &Batch<'_>,
        outputs: &mut [ArrayViewMut3<'_, f32>],
    ) -> Result<()> {
        match self {
            Self::Reference(_, state) => reference::run(*batch, None, state, outputs),
            Self::Cpu(session) => session.run(batch, outputs)?,
            #[cfg(feature = "gpu")]
            Self::Gpu(session) => session.run(batch, outputs).await?,
        }
        Ok(())
    }

    /// Runs one plain step of one row, as its last run was, if the backend has a shorter way to.
    #[inline]
    pub fn repeat_step(&mut self, batch: &Batch, input: &[f32], output: &mut [f32]) -> bool {
        match self {
            Self::Cpu(session) => session.repeat_step(batch, input, output),
            _ => false,
        }
    }

    /// The same for the models that need not even see the batch.
    #[inline]
    pub fn step_chain(&mut self, input: &[f32], output: &mut [f32]) -> bool {
        match self {
            Self::Cpu(session) => session.step_chain(input, output),
            _ => false,
        }
    }

    pub async fn state(&mut self) -> Result<State> {
        match self {
            Self::Reference(_, state) => Ok(state.clone()),
            Self::Cpu(session) => session.state(),
            #[cfg(feature = "gpu")]
            Self::Gpu(session) => session.state().await,
        }
    }

    pub fn set_state(&mut self, given: &State) -> Result<()> {
        match self {
            Self::Reference(_, state) => state.clone_from(given),
            Self::Cpu(session) => session.set_state(given),
            #[cfg(feature = "gpu")]
            Self::Gpu(session) => session.set_state(given)?,
        }
        Ok(())
    }

    /// Gives each of `rows` the matching row of `given`, or with `None` the model's initial state.
    pub fn set_rows(&mut self, rows: &[usize], given: Option<&State>) -> Result<()> {
        match self {
            Self::Reference(model, state) => {
                let first = State::first(model, rows.len())?;
                for (target, source) in state.arrays_mut().zip(given.unwrap_or(&first).arrays()) {
                    for (&row, values) in rows.iter().zip(source.axis_iter(Axis(1))) {
                        target.index_axis_mut(Axis(1), row).assign(&values);
                    }
                }
            }
            Self::Cpu(session) => session.set_rows(rows, given),
            #[cfg(feature = "gpu")]
            Self::Gpu(session) => session.set_rows(rows, given)?,
        }
        Ok(())
    }
}
