//! Loading, describing and saving a model.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use wgpu_rnn::{Selection, Weights};

use crate::arrays::{self, Object};
use crate::error::{Result, invalid};

/// A network and its weights, as plain data. `str` gives its summary.
#[pyclass(frozen, module = "wgpu_rnn")]
pub struct Model(pub wgpu_rnn::Model);

/// One of a model's inputs or outputs.
#[pyclass(frozen, get_all, module = "wgpu_rnn")]
#[derive(Debug)]
pub struct Port {
    name: String,
    features: usize,
    has_time: bool,
    vocabulary: Option<usize>,
}

/// Reads a safetensors, PyTorch, ONNX or Keras file, from its path or its bytes.
#[pyfunction]
#[pyo3(signature = (source, layers=None, *, outputs=None, fix=None, as_declared=false))]
pub fn load(
    source: &Object,
    layers: Option<&str>,
    outputs: Option<Vec<String>>,
    fix: Option<BTreeMap<String, i64>>,
    as_declared: bool,
) -> Result<Model> {
    if layers.is_some() && (outputs.is_some() || fix.is_some() || as_declared) {
        return invalid("`layers` cannot go with `outputs`, `fix` or `as_declared`".into());
    }
    let mut selection = if as_declared { Selection::as_declared() } else { Selection::default() };
    if let Some(outputs) = outputs {
        selection = selection.outputs(outputs);
    }
    for (input, value) in fix.unwrap_or_default() {
        selection = selection.fix(&input, value);
    }
    let model = |weights: Weights| match layers {
        Some(layers) => weights.model(layers),
        None => weights.network_with(&selection),
    };
    let model = if let Ok(bytes) = source.cast::<PyBytes>() {
        let bytes = bytes.as_bytes();
        source.py().detach(|| model(Weights::from_bytes(bytes)?))
    } else {
        let path: PathBuf = source.extract()?;
        source.py().detach(|| model(Weights::open(path)?))
    };
    Ok(Model(model?))
}

#[pymethods]
impl Model {
    #[getter]
    fn inputs(&self) -> Vec<Port> {
        self.0.input_ports().iter().map(Port::new).collect()
    }

    #[getter]
    fn outputs(&self) -> Vec<Port> {
        self.0.output_ports().iter().map(Port::new).collect()
    }

    /// A copy of each trainable array, by name.
    fn parameters<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        let copies = self.0.parameters().into_iter().map(|it| (it.name, it.values.to_owned()));
        arrays::dictionary(py, copies)
    }

    /// Writes the model as safetensors, with its architecture.
    fn save(&self, py: Python, path: PathBuf) -> Result<()> {
        Ok(py.detach(|| self.0.save(path))?)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<(Object<'py>, (Vec<u8>,))> {
        Ok((py.import("wgpu_rnn")?.getattr("load")?, (py.detach(|| self.0.to_bytes())?,)))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

impl Port {
    fn new(port: &wgpu_rnn::Port) -> Self {
        let wgpu_rnn::Port { features, has_time, vocabulary, .. } = *port;
        Self { name: port.name.clone(), features, has_time, vocabulary }
    }
}

#[pymethods]
impl Port {
    fn __repr__(&self) -> String {
        format!("{self:?}")
    }
}
