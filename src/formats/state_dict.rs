//! PyTorch state dicts: `nn.RNN`, `nn.GRU`, `nn.LSTM`, their `Cell` forms, `nn.Linear` and
//! `nn.Embedding`, told apart by the names and shapes of their tensors.

use std::collections::{BTreeMap, HashMap};

use ndarray::{Array, Dimension};

use super::offer::{Kind, Offer, Outline};
use super::tensor::Tensor;
use super::{Chain, Source, Stated, shown};
use crate::{Activation, Cell, Dense, Embedding, Error, Merge, Model, Recurrent, Result, Rule};

/// Tensors by their dotted names, in the file's order.
pub(super) type Tensors = Vec<(String, Tensor)>;

/// What pickled modules record and their state dicts would not, by module path.
pub(super) type Activations = HashMap<String, Activation>;

pub(super) struct StateDict(Vec<Module>);

/// The tensors whose names differ only after the last dot.
struct Module {
    path: String,
    tensors: BTreeMap<String, Tensor>,
    activation: Option<Activation>,
}

enum Form {
    /// A `weight` with no `bias` is an embedding or a linear layer; nothing tells which.
    Matrix,
    Linear,
    /// For each layer and direction, the ending of its tensors' names, such as `_l0_reverse`.
    Stack(Rule, Vec<Vec<String>>),
}

pub(super) const CELL_TENSORS: [&str; 5] =
    ["weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"];

impl StateDict {
    pub fn new(tensors: Tensors, activations: Activations) -> Self {
        let (mut modules, mut indices) = (Vec::new(), HashMap::new());
        for (name, tensor) in tensors {
            // A parametrised weight belongs to its module, which must not load without it.
            let dot = name.find(".parametrizations.").or_else(|| name.rfind('.'));
            let (path, leaf) = dot.map_or(("", &*name), |dot| (&name[..dot], &name[dot + 1..]));
            let index = *indices.entry(path.to_string()).or_insert_with(|| {
                let activation = activations.get(path).copied();
                modules.push(Module { path: path.into(), tensors: BTreeMap::new(), activation });
                modules.len() - 1
            });
            modules[index].tensors.insert(leaf.into(), tensor);
        }
        Self(modules)
    }
}

impl Source for StateDict {
    fn offers(&self) -> Vec<Offer> {
        let offer = |module: &Module| Offer { name: module.name(), outline: module.outline() };
        self.0.iter().map(offer).collect()
    }

    fn append(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        let module = &self.0[index];
        let name = module.name();
        match module.form().map_err(Error::Unsupported)? {
            Form::Matrix if chain.is_empty() && stated.activation.is_none() => {
                chain.push(&name, Embedding { table: module.read("weight")? }.into())
            }
            Form::Matrix | Form::Linear => {
                let (weights, bias) = (module.read("weight")?, module.read_optional("bias")?);
                let dense = Dense { weights, bias, activation: Activation::Linear };
                chain.push(&name, stated.reconcile(dense.into(), &name)?)
            }
            Form::Stack(Rule::Elman { .. }, _)
                if module.activation.or(stated.activation).is_none() =>
            {
                let name = shown(&name);
                Err(Error::Invalid(format!(
                    "a state dict does not record the nonlinearity of an nn.RNN; \
                     write `{name}:tanh` (PyTorch's default) or `{name}:relu`"
                )))
            }
            Form::Stack(rule, layers) => {
                let rule = match module.activation {
                    Some(activation) => Rule::Elman { activation },
                    None => stated.rule(rule, &name)?,
                };
                layers.iter().try_for_each(|endings| {
                    let forward = module.cell(rule, &endings[0])?;
                    let layer = match endings.get(1) {
                        Some(ending) => Recurrent::bidirectional(
                            forward,
                            module.cell(rule, ending)?,
                            Merge::Concat,
                        ),
                        None => Recurrent::forward(forward),
                    };
                    chain.push(&name, stated.reconcile(layer.into(), &name)?)
                })
            }
        }
    }

    fn network(&self) -> Result<Model> {
        let reason = "the file holds weights, but does not say how they are connected";
        Err(Error::Unsupported(format!("{reason}; give a layer list")))
    }
}

impl Module {
    /// The state dict of a bare module has no path, so its kind stands in.
    fn name(&self) -> String {
        if !self.path.is_empty() {
            return self.path.clone();
        }
        match self.form() {
            Ok(Form::Stack(rule, _)) => rule.name().into(),
            _ => "root".into(),
        }
    }

    fn matrix(&self, leaf: &str) -> Option<(usize, usize)> {
        match self.tensors.get(leaf)?.shape[..] {
            [rows, columns] if rows > 0 && columns > 0 => Some((rows, columns)),
            _ => None,
        }
    }

    fn form(&self) -> Result<Form, String> {
        let has = |leaf: &str| self.tensors.contains_key(leaf);
        let directions = |layer: usize| {
            let endings = [format!("_l{layer}"), format!("_l{layer}_reverse")].into_iter();
            let found: Vec<_> = endings.take_while(|end| has(&format!("weight_ih{end}"))).collect();
            (!found.is_empty()).then_some(found)
        };
        let layers: Vec<Vec<String>> = if has("weight_ih") {
            vec![vec![String::new()]]
        } else {
            (0..).map_while(directions).collect()
        };

        let mut strays: BTreeMap<_, _> = self.tensors.iter().collect();
        let known = layers
            .iter()
            .flatten()
            .flat_map(|end| CELL_TENSORS.map(|start| format!("{start}{end}")));
        let plain = ["weight", "bias"].map(String::from).into_iter().filter(|_| layers.is_empty());
        for leaf in known.chain(plain) {
            strays.remove(&leaf);
        }
        let replaced = strays.keys().find(|leaf| leaf.contains("weight"));
        if let Some(stray) = replaced.or(strays.keys().next()) {
            return Err(format!(
                "its tensor `{}` is not part of a plain recurrent, linear or embedding module; \
                 remove any weight norm, pruning or quantisation before saving",
                shown(stray)
            ));
        }
        match layers.first() {
            Some(endings) => Ok(Form::Stack(self.rule(&endings[0])?, layers)),
            None if self.matrix("weight").is_none() => Err("its weight is not a matrix, so it is \
                not a linear layer or an embedding; convolutions and norms are not supported"
                .into()),
            None if has("bias") || self.activation.is_some() => Ok(Form::Linear),
            None => Ok(Form::Matrix),
        }
    }

    fn rule(&self, ending: &str) -> Result<Rule, String> {
        let units = self.matrix(&format!("weight_hr{ending}"));
        let (rows, columns) = self.matrix(&format!("weight_hh{ending}")).unwrap_or((0, 1));
        let units = units.map_or(columns, |(_, units)| units);
        let fits = |rule: &Rule| rule.gates().checked_mul(units) == Some(rows);
        [Rule::ELMAN, Rule::GRU, Rule::LSTM].into_iter().find(fits).ok_or_else(|| {
            format!("`weight_hh{ending}` is missing, or has the shape of no RNN, GRU or LSTM")
        })
    }

    fn outline(&self) -> Result<Outline, String> {
        let size = |leaf: &str| self.matrix(leaf).unwrap_or_default();
        let (rows, columns) = size("weight");
        Ok(match self.form()? {
            Form::Linear => Outline::new(Kind::Dense, columns, rows),
            Form::Matrix => Outline {
                notes: vec![format!(
                    "or dense, {columns} -> {rows}, if not first or given an activation"
                )],
                ..Outline::new(Kind::Embedding, rows, columns)
            },
            Form::Stack(rule, layers) => {
                let (ending, directions) = (&layers[0][0], layers[0].len());
                let inputs = size(&format!("weight_ih{ending}")).1;
                let outputs = size(&format!("weight_hh{ending}")).1.saturating_mul(directions);
                let to_state =
                    if rule == Rule::ELMAN && self.activation.is_none() { ":tanh" } else { "" };
                Outline {
                    to_state,
                    ..Outline::recurrent(rule, (inputs, outputs), layers.len(), directions)
                }
            }
        })
    }

    fn cell(&self, rule: Rule, ending: &str) -> Result<Cell> {
        let [input, recurrent, input_bias, recurrent_bias, projection] =
            CELL_TENSORS.map(|start| format!("{start}{ending}"));
        let mut cell = Cell::new(rule, self.read(&input)?, self.read(&recurrent)?);
        if self.tensors.contains_key(&input_bias) || self.tensors.contains_key(&recurrent_bias) {
            cell = cell.with_biases(self.read(&input_bias)?, self.read(&recurrent_bias)?);
        }
        cell.projection = self.read_optional(&projection)?;
        Ok(cell)
    }

    fn read<D: Dimension>(&self, leaf: &str) -> Result<Array<f32, D>> {
        self.read_optional(leaf)?.ok_or_else(|| {
            Error::Format(format!("`{}` has no tensor `{leaf}`", shown(&self.name())))
        })
    }

    fn read_optional<D: Dimension>(&self, leaf: &str) -> Result<Option<Array<f32, D>>> {
        let name = format!("{}.{leaf}", self.path);
        self.tensors.get(leaf).map(|tensor| tensor.read(name.trim_start_matches('.'))).transpose()
    }
}
