//! A model on a backend.

use std::collections::BTreeMap;

use pyo3::prelude::*;

use crate::arrays::{self, Object};
use crate::call::{Call, Keywords};
use crate::error::Result;
use crate::model::Model;
use crate::process::{self, ForkGuard};
use crate::session::Session;
use crate::stream::Stream;

/// A model whose weights are packed for one backend. Any number of threads may call it.
#[pyclass(frozen, module = "wgpu_rnn")]
pub struct Runner(ForkGuard<wgpu_rnn::Runner>);

#[pymethods]
impl Runner {
    #[new]
    #[pyo3(signature = (model, backend="auto", *, threads=None, precision=None, hint=None))]
    fn new(
        py: Python,
        model: &Model,
        backend: &str,
        threads: Option<usize>,
        precision: Option<&str>,
        hint: Option<(usize, usize)>,
    ) -> Result<Self> {
        py.detach(|| {
            let mut options = process::options(backend, threads)?;
            if let Some(precision) = precision {
                options = options.precision(precision.parse()?);
            }
            if let Some((batch, steps)) = hint {
                options = options.hint(batch, steps);
            }
            let runner = wgpu_rnn::Runner::new(&model.0, options)?;
            let backend = runner.backend();
            Ok(Self(ForkGuard::new(runner, backend)))
        })
    }

    /// The backend in use; never "auto".
    #[getter]
    fn backend(&self) -> String {
        self.0.backend.to_string()
    }

    /// Runs whole sequences.
    #[pyo3(signature = (x, *, out=None, **keywords))]
    fn run<'py>(
        &self,
        x: &Object<'py>,
        out: Option<Object<'py>>,
        keywords: Option<&Keywords<'py>>,
    ) -> Result<Object<'py>> {
        let (py, runner) = (x.py(), self.0.get()?);
        let call = Call::new(runner.model(), x, keywords)?;
        match out {
            Some(out) => call.run_into(out, |input, out| Ok(runner.run_into(input, out)?)),
            None => arrays::outputs(py, call.run(py, |input| Ok(runner.run_all(input)?))?),
        }
    }

    /// Runs whole sequences, and gives the final state too.
    #[pyo3(signature = (x, **keywords))]
    fn run_with_state<'py>(
        &self,
        x: &Object<'py>,
        keywords: Option<&Keywords<'py>>,
    ) -> Result<(Object<'py>, Vec<Object<'py>>)> {
        let (py, runner) = (x.py(), self.0.get()?);
        let call = Call::new(runner.model(), x, keywords)?;
        let (outputs, state) = call.run(py, |input| Ok(runner.run_all_with_state(input)?))?;
        Ok((arrays::outputs(py, outputs)?, arrays::state_list(py, state)))
    }

    /// Opens a stream of this many rows.
    #[pyo3(signature = (batch=1))]
    fn stream(&self, py: Python, batch: usize) -> Result<Stream> {
        py.detach(|| Stream::new(self.0.get()?, batch))
    }

    /// Opens a session. `keep` maps an input to the output that the next call takes for it.
    #[pyo3(signature = (keep=None))]
    fn session(&self, keep: Option<BTreeMap<String, String>>) -> Result<Session> {
        Session::new(self.0.get()?, keep.unwrap_or_default())
    }
}
