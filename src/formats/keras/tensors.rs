//! Names each variable of a file after its layer.

use std::collections::HashSet;

use ndarray::ArrayD;

use super::hdf5::{Tree, join};
use super::store::{Variable, is_layer};
use crate::formats::catalog::TensorInfo;
use crate::formats::{bounds, shown};
use crate::{Error, Result};

/// What each variable is charged beside its name, in bytes.
const VARIABLE_COST: usize = 256;

/// Variables, each with its name in place of its path. They share their values with the plans.
pub(super) struct NamedVariables {
    variables: Vec<Variable>,
    /// A layer's name is repeated for each of its variables, so the file's size bounds nothing.
    budget: bounds::Budget,
}

impl NamedVariables {
    pub fn new() -> Self {
        Self { variables: Vec::new(), budget: bounds::Budget::for_unpacking(0) }
    }

    /// Only the parts of the paths that tell a layer's variables apart are kept, so
    /// `lstm/lstm_cell/kernel:0` becomes `lstm/kernel`, and `cell/vars/0` becomes `lstm/0`.
    pub fn add_layer(&mut self, layer: &str, variables: &[Variable]) -> Result<()> {
        let Some(first) = variables.first() else { return Ok(()) };
        let shared = |variable| {
            folders(first).zip(folders(variable)).take_while(|(left, right)| left == right).count()
        };
        let shared = variables.iter().map(shared).min().unwrap_or(0);
        variables.iter().try_for_each(|variable| {
            let parts = variable.path.split('/').skip(shared).filter(|&part| part != "vars");
            let name = join(layer, &parts.collect::<Vec<_>>().join("/"));
            self.add(Variable { path: name, values: variable.values.clone() })
        })
    }

    /// Adds the floats that no layer has, such as a subclassed model's own, under their paths.
    pub fn add_rest(&mut self, tree: &Tree) -> Result<()> {
        let address = |variable: &Variable| variable.values.as_ref().map(|values| values.as_ptr());
        let claimed: HashSet<_> = self.variables.iter().filter_map(address).collect();
        for (path, values) in tree.datasets.iter().filter(|(path, _)| is_layer(&path.as_str())) {
            if values.as_ref().is_some_and(|values| !claimed.contains(&values.as_ptr())) {
                self.add(Variable { path: path.clone(), values: values.clone() })?;
            }
        }
        Ok(())
    }

    fn add(&mut self, mut variable: Variable) -> Result<()> {
        self.budget.spend((VARIABLE_COST + variable.path.len()) as u64)?;
        // TensorFlow's number for the output of an operation.
        variable.path.truncate(variable.path.trim_end_matches(":0").len());
        self.variables.push(variable);
        Ok(())
    }

    pub fn infos(&self) -> Vec<TensorInfo> {
        let info = |variable: &Variable| TensorInfo {
            name: variable.path.clone(),
            shape: variable.values.as_ref().map(|values| values.shape().to_vec()),
        };
        self.variables.iter().map(info).collect()
    }

    pub fn read(&self, index: usize) -> Result<ArrayD<f32>> {
        let Variable { path, values } = &self.variables[index];
        let no_floats = || Error::Unsupported(format!("tensor `{}` holds no floats", shown(path)));
        Ok(values.as_ref().ok_or_else(no_floats)?.to_owned())
    }
}

/// The parts of a variable's path before the last.
fn folders(variable: &Variable) -> impl Iterator<Item = &str> {
    variable.path.rsplit_once('/').into_iter().flat_map(|(folder, _)| folder.split('/'))
}
