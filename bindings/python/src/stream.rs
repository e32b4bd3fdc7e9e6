//! Rows whose state is carried from call to call.

use std::sync::Mutex;

use numpy::IntoPyArray;
use pyo3::prelude::*;
use wgpu_rnn::{Model, Runner, Sampling};

use crate::arrays::{self, Object};
use crate::call::{Call, Keywords};
use crate::error::Result;
use crate::process::ForkGuard;

/// A fixed number of rows whose state is carried from call to call. One thread at a time may use it.
#[pyclass(frozen, module = "wgpu_rnn")]
pub struct Stream {
    model: Model,
    stream: ForkGuard<Mutex<wgpu_rnn::Stream>>,
}

impl Stream {
    pub fn new(runner: &Runner, batch: usize) -> Result<Self> {
        let stream = ForkGuard::new(runner.stream(batch)?.into(), runner.backend());
        Ok(Self { model: runner.model().clone(), stream })
    }
}

#[pymethods]
impl Stream {
    /// Runs the next steps of every row.
    #[pyo3(signature = (x, *, out=None, **keywords))]
    fn run<'py>(
        &self,
        x: &Object<'py>,
        out: Option<Object<'py>>,
        keywords: Option<&Keywords<'py>>,
    ) -> Result<Object<'py>> {
        let (py, call) = (x.py(), Call::new(&self.model, x, keywords)?);
        let stream = &mut *self.stream.exclusive()?;
        match out {
            Some(out) => call.run_into(out, |input, out| Ok(stream.run_into(input, out)?)),
            None => arrays::outputs(py, call.run(py, |input| Ok(stream.run_all(input)?))?),
        }
    }

    /// Reads the prompts and draws tokens. Gives them, and each row's count up to its stop token.
    #[pyo3(signature = (
        prompts, steps, *, seed=0, temperature=1.0, top_k=None, top_p=None, stop=None, **keywords
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn generate<'py>(
        &self,
        prompts: &Object<'py>,
        steps: usize,
        seed: u64,
        temperature: f32,
        top_k: Option<usize>,
        top_p: Option<f32>,
        stop: Option<u32>,
        keywords: Option<&Keywords<'py>>,
    ) -> Result<(Object<'py>, Vec<usize>)> {
        let sampling = Sampling::new(seed).temperature(temperature);
        let sampling = top_k.map_or(sampling, |count| sampling.top_k(count));
        let sampling = top_p.map_or(sampling, |probability| sampling.top_p(probability));
        let sampling = stop.map_or(sampling, |token| sampling.stop(token));
        let (py, call) = (prompts.py(), Call::new(&self.model, prompts, keywords)?);
        let stream = &mut *self.stream.exclusive()?;
        let text = call.run(py, |input| Ok(stream.generate(input, steps, &sampling)?))?;
        Ok((text.tokens.into_pyarray(py).into_any(), text.lengths))
    }

    /// Reads the history, and then feeds the model its own output.
    #[pyo3(signature = (history, steps, **keywords))]
    fn forecast<'py>(
        &self,
        history: &Object<'py>,
        steps: usize,
        keywords: Option<&Keywords<'py>>,
    ) -> Result<Object<'py>> {
        let (py, call) = (history.py(), Call::new(&self.model, history, keywords)?);
        let stream = &mut *self.stream.exclusive()?;
        let results = call.run(py, |input| Ok(stream.forecast(input, steps)?))?;
        Ok(results.into_pyarray(py).into_any())
    }

    /// A copy of the state.
    fn state<'py>(&self, py: Python<'py>) -> Result<Vec<Object<'py>>> {
        let stream = &mut *self.stream.exclusive()?;
        Ok(arrays::state_list(py, py.detach(|| stream.state())?))
    }

    /// Returns these rows, or all, to the model's initial state.
    #[pyo3(signature = (rows=None))]
    fn reset(&self, py: Python, rows: Option<Vec<usize>>) -> Result<()> {
        let stream = &mut *self.stream.exclusive()?;
        Ok(py.detach(|| match rows {
            Some(rows) => stream.reset_rows(&rows),
            None => stream.reset(),
        })?)
    }
}
