//! Where the two generations of Keras files keep each layer's variables.

use std::collections::{BTreeMap, HashMap};

use ndarray::{ArcArray, Array1, IxDyn};

use super::hdf5::{Tree, join};
use crate::Result;
use crate::formats::{bounds, damaged};
use crate::limits;

/// One array of a layer.
#[derive(Clone)]
pub(super) struct Variable {
    /// Such as `lstm/lstm_cell/kernel:0`, or in newer files `cell/vars/0`.
    pub path: String,
    /// `None` unless it holds floats.
    pub values: Option<ArcArray<f32, IxDyn>>,
}

impl Variable {
    pub fn shape(&self) -> &[usize] {
        self.values.as_ref().map_or(&[], |values| values.shape())
    }

    /// Its values in row-major order.
    pub fn flat(&self) -> Array1<f32> {
        self.values.iter().flatten().copied().collect()
    }

    pub fn bytes(&self) -> usize {
        self.values.as_ref().map_or(0, |values| 4 * values.len())
    }

    /// Whether the file calls it this, or, as newer files do, only numbers it.
    pub fn may_be(&self, name: &str) -> bool {
        let leaf = self.path.rsplit('/').next().unwrap_or_default();
        leaf.starts_with(name) || leaf.parse::<usize>().is_ok()
    }

    /// The class of the layer whose only variable this is, in snake case. Newer files only have it
    /// in a model's list of layers, and keep a subclassed model's under its attributes' names.
    pub fn class(&self) -> Option<&str> {
        let parts: Vec<_> = self.path.rsplit('/').take(4).collect();
        match parts[..] {
            [leaf, ..] if leaf.starts_with("embeddings") => Some("embedding"),
            [leaf, ..] if leaf.starts_with("kernel") => Some("dense"),
            [_, "vars", key, "layers"] => {
                Some(key.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '_'))
            }
            [_, "vars", ..] => None,
            _ => parts.first().copied(),
        }
    }
}

/// The variables of a model or of a layer, in the order that Keras builds them.
#[derive(Clone)]
pub(super) enum VariableStore<'a> {
    /// `.keras` and `.weights.h5`: a group for each layer, called after its class and position.
    Positional(&'a Tree, String),
    /// The top of an older `.h5` file: a group for each layer's name, which lists its variables.
    Named(&'a Tree, &'a str),
    /// One such list. A nested model's layers share it.
    Listed(Vec<Variable>),
}

impl<'a> VariableStore<'a> {
    pub fn of(tree: &'a Tree) -> Self {
        match ["model_weights", ""]
            .into_iter()
            .find(|top| !tree.names(top, "layer_names").is_empty())
        {
            Some(top) => Self::Named(tree, top),
            None => Self::Positional(tree, String::new()),
        }
    }

    /// Of a layer of this model. `counts` has the layers of each class that came before it.
    pub fn child(
        &self,
        name: &str,
        class: &str,
        counts: &mut HashMap<String, usize>,
    ) -> Result<Self> {
        Ok(match self {
            Self::Positional(tree, path) => {
                let key = snake_case(class);
                let count = counts.entry(key.clone()).and_modify(|count| *count += 1).or_default();
                let key = if *count == 0 { key } else { format!("{key}_{count}") };
                Self::Positional(tree, join(path, &format!("layers/{key}")))
            }
            Self::Named(tree, top) => {
                let group = join(top, name);
                let variable = |path: &str| {
                    let values = tree.datasets.get(&join(&group, path)).cloned();
                    let missing = || damaged("Keras", format_args!("`{path}` is missing"));
                    Ok(Variable { path: path.into(), values: values.ok_or_else(missing)? })
                };
                Self::Listed(
                    tree.names(&group, "weight_names")
                        .into_iter()
                        .map(variable)
                        .collect::<Result<_>>()?,
                )
            }
            Self::Listed(variables) => {
                let belongs = |variable: &&Variable| {
                    variable.path.split('/').rev().skip(1).any(|part| part == name)
                };
                Self::Listed(variables.iter().filter(belongs).cloned().collect())
            }
        })
    }

    pub fn variables(&self) -> Vec<Variable> {
        let mut variables = match self {
            Self::Positional(tree, path) => {
                let prefix = format!("{path}/");
                let inside = tree.datasets.range(prefix.clone()..).map_while(|(path, values)| {
                    Some(Variable {
                        path: path.strip_prefix(&prefix)?.into(),
                        values: values.clone(),
                    })
                });
                let mut variables: Vec<_> = inside.collect();
                variables.sort_by_key(|variable| variable.path.contains("backward_layer/"));
                variables
            }
            Self::Named(..) => Vec::new(),
            Self::Listed(variables) => variables.clone(),
        };
        variables.retain(|variable| !variable.path.contains("seed_generator"));
        variables
    }

    /// Of one of the cells that an `RNN` layer stacks, given the class of each.
    pub fn stacked_cells(&self, classes: &[&str]) -> Vec<Variable> {
        let (mut variables, mut counts) = (self.variables(), HashMap::new());
        if let Self::Positional(tree, _) = self {
            let top = Self::Positional(tree, String::new());
            let mut key = |class: &&str| match top.child("", class, &mut counts) {
                Ok(Self::Positional(_, path)) => path.replace("layers/", "cells/") + "/",
                _ => String::new(),
            };
            let keys: Vec<_> = classes.iter().map(&mut key).collect();
            variables.sort_by_cached_key(|variable| {
                keys.iter().position(|key| variable.path.contains(key))
            });
        }
        variables
    }

    /// Every layer and its variables, by name, for a file with no configuration.
    pub fn layers(&self) -> Result<Vec<(String, Vec<Variable>)>> {
        let mut layers = Vec::new();
        match self {
            Self::Named(tree, top) => {
                let names = tree.names(top, "layer_names");
                limits::check("the number of layers in the file", bounds::PARTS, names.len())?;
                for name in names {
                    let variables = self.child(name, "", &mut HashMap::new())?.variables();
                    layers.extend(split_nested(name, variables));
                }
            }
            Self::Positional(tree, _) => {
                let mut owners = BTreeMap::new();
                // A group with no variables is a layer too, unless it is a model around others.
                let is_leaf = |path: &&str| !tree.has_group(&format!("{path}/layers"));
                let groups = tree.groups().filter_map(|group| group.strip_suffix("/vars"));
                let paths = tree.datasets.keys().filter_map(|path| owner(path));
                for path in paths.chain(groups.map(past_wrappers).filter(is_leaf)).filter(is_layer)
                {
                    owners.entry(path).or_insert_with(|| given_name(tree, path));
                }
                for (path, name) in owners {
                    let mut variables = Self::Positional(tree, path.into()).variables();
                    for variable in &mut variables {
                        variable.path = join(path, &variable.path);
                    }
                    variables.retain(|variable| owner(&variable.path) == Some(path));
                    layers.push((name, variables));
                }
            }
            Self::Listed(_) => {}
        }
        Ok(layers)
    }
}

/// The group of the layer that a dataset belongs to, past any wrappers and cells.
fn owner(dataset: &str) -> Option<&str> {
    Some(past_wrappers(dataset.rsplit_once("/vars/")?.0))
}

/// Keras saves the state of metrics and of random generators as it saves layers.
pub(super) fn is_layer(path: &&str) -> bool {
    !path.split('/').any(|part| part.ends_with("metrics") || part.ends_with("seed_generator"))
}

fn past_wrappers(mut path: &str) -> &str {
    while let Some((parent, "cell" | "layer" | "forward_layer" | "backward_layer")) =
        path.rsplit_once('/')
    {
        path = parent;
    }
    path
}

/// The names that the user gave a layer and the models around it, where the file has them.
fn given_name(tree: &Tree, path: &str) -> String {
    let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
    let names = ends.filter_map(|end| {
        let key = path[..end].rsplit('/').next().filter(|&key| key != "layers")?;
        Some(tree.text(&format!("{}/vars", &path[..end]), "name").unwrap_or(key))
    });
    names.collect::<Vec<_>>().join("/")
}

/// A nested model's list holds the variables of several layers, each under its own name.
fn split_nested(name: &str, variables: Vec<Variable>) -> Vec<(String, Vec<Variable>)> {
    let layer =
        |variable: &Variable| variable.path.split('/').next().unwrap_or_default().to_string();
    let groups: Vec<_> = variables.chunk_by(|left, right| layer(left) == layer(right)).collect();
    let is_one_layer = |variable: &Variable| {
        !variable.path.contains('/') || variable.path.starts_with("backward_")
    };
    if groups.len() <= 1 || variables.iter().any(is_one_layer) {
        return vec![(name.into(), variables)];
    }
    groups.into_iter().map(|group| (join(name, &layer(&group[0])), group.to_vec())).collect()
}

/// As Keras does it: `SimpleRNN` gives `simple_rnn`, and `LSTMCell` gives `lstm_cell`.
fn snake_case(class: &str) -> String {
    let letters: Vec<char> = class.chars().collect();
    let mut result = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let is_lower = |at: usize| letters.get(at).is_some_and(char::is_ascii_lowercase);
        if index > 0 && letter.is_ascii_uppercase() && (is_lower(index - 1) || is_lower(index + 1))
        {
            result.push('_');
        }
        result.push(letter.to_ascii_lowercase());
    }
    result
}
