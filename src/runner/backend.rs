//! The one place that tells the backends apart.

use ndarray::{ArrayViewMut3, Axis};

use super::{Backend, Options};
use crate::model::Batch;
use crate::{Error, Model, Result, State, reference};

/// A model's weights, in the form that one backend reads. All its streams share them.
pub(super) enum Network {
    Reference(Model),
}

/// The state and scratch of one stream. Callers check every argument against the model first.
pub(super) enum Session {
    Reference(Model, State),
}

impl Network {
    pub async fn new(model: &Model, options: &Options) -> Result<Self> {
        match options.backend {
            Backend::Auto | Backend::Reference => Ok(Self::Reference(model.clone())),
            other => Err(Error::Unsupported(format!("the {other} backend is not built yet"))),
        }
    }

    pub fn backend(&self) -> Backend {
        match self {
            Self::Reference(_) => Backend::Reference,
        }
    }

    /// A session with no rows.
    pub fn session(&self) -> Session {
        match self {
            Self::Reference(model) => {
                Session::Reference(model.clone(), State { layers: Vec::new() })
            }
        }
    }
}

impl Session {
    /// Goes to the model's first state with this many rows, and keeps the scratch.
    pub fn restart(&mut self, rows: usize) -> Result<()> {
        match self {
            Self::Reference(model, state) => *state = State::first(model, rows)?,
        }
        Ok(())
    }

    /// Writes every value of `output`, which is `[batch, time or 1, features]`.
    pub async fn run(&mut self, batch: Batch<'_>, output: ArrayViewMut3<'_, f32>) -> Result<()> {
        match self {
            Self::Reference(model, state) => reference::run(model, batch, state, output),
        }
        Ok(())
    }

    pub async fn state(&mut self) -> Result<State> {
        match self {
            Self::Reference(_, state) => Ok(state.clone()),
        }
    }

    pub fn set_state(&mut self, given: &State) -> Result<()> {
        match self {
            Self::Reference(_, state) => state.clone_from(given),
        }
        Ok(())
    }

    /// Gives each of `rows` the matching row of `given`, or with `None` the model's first state.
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
        }
        Ok(())
    }
}
