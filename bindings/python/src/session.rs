//! Named arrays in the layouts of a model's file.

use std::collections::BTreeMap;
use std::sync::Mutex;

use numpy::PyReadonlyArrayDyn;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use wgpu_rnn::{Feed, Runner};

use crate::arrays::{self, Object};
use crate::error::Result;
use crate::process::ForkGuard;

/// Takes and gives arrays as ONNX Runtime or Keras would. One thread at a time may use it.
#[pyclass(frozen, module = "wgpu_rnn")]
pub struct Session(ForkGuard<Mutex<wgpu_rnn::Session>>);

enum Borrowed<'py> {
    Floats(PyReadonlyArrayDyn<'py, f32>),
    Integers(PyReadonlyArrayDyn<'py, i64>),
}

impl Session {
    pub fn new(runner: &Runner, keep: BTreeMap<String, String>) -> Result<Self> {
        let mut session = runner.session();
        for (input, output) in keep {
            session = session.keep(&input, &output)?;
        }
        Ok(Self(ForkGuard::new(session.into(), runner.backend())))
    }
}

#[pymethods]
impl Session {
    /// Gives every output by name.
    fn run<'py>(&self, inputs: &Bound<'py, PyDict>) -> Result<Object<'py>> {
        let borrow = |(name, array): (Object, Object<'py>)| {
            let name: String = name.extract()?;
            Borrowed::new(&name, &array).map(|array| (name, array))
        };
        let borrowed = inputs.iter().map(borrow).collect::<Result<Vec<_>>>()?;
        let feeds = Vec::from_iter(borrowed.iter().map(|(name, array)| (&**name, array.feed())));
        let (py, session) = (inputs.py(), &mut *self.0.exclusive()?);
        arrays::dictionary(py, py.detach(|| session.run(&feeds).cloned())?.0)
    }

    /// Returns what is kept to zero.
    fn reset(&self) -> Result<()> {
        self.0.exclusive().map(|mut session| session.reset())
    }
}

impl<'py> Borrowed<'py> {
    fn new(name: &str, array: &Object<'py>) -> Result<Self> {
        if arrays::has_type::<f32>(array) {
            arrays::read(name, array).map(Self::Floats)
        } else if arrays::has_type::<i64>(array) {
            arrays::read(name, array).map(Self::Integers)
        } else if arrays::has_type::<i32>(array) {
            // ONNX's lengths are int32.
            Self::new(name, &array.call_method1("astype", ("int64",))?)
        } else {
            arrays::wrong_type(name, "float32, int32 or int64", array)
        }
    }

    fn feed(&self) -> Feed<'_> {
        match self {
            Self::Floats(array) => array.as_array().into(),
            Self::Integers(array) => array.as_array().into(),
        }
    }
}
