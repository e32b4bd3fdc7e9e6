//! PyTorch state dicts: `nn.RNN`, `nn.GRU`, `nn.LSTM`, their `Cell` forms, `nn.Linear`,
//! `nn.Embedding`, `nn.Conv1d`, norms and `nn.PReLU`, told apart by the names and shapes of their
//! tensors.

mod feedforward;
mod module;

use std::collections::{BTreeMap, HashMap};

use ndarray::ArrayD;

use super::catalog::TensorInfo;
use super::offer::Offer;
use super::tensor::StoredTensor;
use super::{Chain, ParsedFile, Selection, Stated, Weights, shown, suggest};
use crate::{
    Activation, Dense, Direction, Embedding, Error, Layer, Merge, Model, Recurrent, Result, Rule,
};
use module::{Form, Module, Obstacle};

/// Tensors by their dotted names, in the file's order.
pub(super) type DictEntries = Vec<(String, StoredTensor)>;

pub(super) const CELL_TENSORS: [&str; 5] =
    ["weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"];

const QUANTISED: &str = "is quantised; save the float model that it was made from";

/// Children that stand in for a module's weights. The module must not load without them.
const STAND_INS: [&str; 3] = ["parametrizations.", "_packed_params", "_all_weight_values"];

/// What a file has under one dotted name.
pub(super) enum DictEntry {
    Tensor(StoredTensor),
    Module(Recorded),
}

/// What a pickled module records, and its state dict would not.
#[derive(Clone, PartialEq)]
pub(super) enum Recorded {
    Linear,
    /// With its `padding_idx`.
    Embedding(Option<u32>),
    /// With the nonlinearity of an `nn.RNN`.
    Recurrent(Option<Activation>),
    /// It does nothing outside training.
    NoEffect,
    Quantised,
    Refused(String),
}

pub(super) struct StateDict {
    modules: Vec<Module>,
    /// They share their storage with the modules' tensors.
    tensors: DictEntries,
}

impl StateDict {
    pub fn new(entries: impl IntoIterator<Item = (String, DictEntry)>) -> Self {
        let (mut modules, mut tensors, mut indices) = (Vec::new(), Vec::new(), HashMap::new());
        for (name, entry) in entries {
            let stand_in = STAND_INS.iter().filter_map(|child| name.find(child)).min();
            let start = match entry {
                DictEntry::Module(_) if stand_in.is_some() => continue,
                DictEntry::Module(_) => name.len(),
                DictEntry::Tensor(_) => {
                    name[..stand_in.unwrap_or(name.len())].rfind('.').map_or(0, |dot| dot + 1)
                }
            };
            let (path, leaf) = name.split_at(start);
            let path = path.strip_suffix('.').unwrap_or(path);
            let index = *indices.entry(path.to_string()).or_insert_with(|| {
                modules.push(Module {
                    path: path.into(),
                    tensors: BTreeMap::new(),
                    recorded: None,
                });
                modules.len() - 1
            });
            match entry {
                DictEntry::Tensor(tensor) => {
                    modules[index].tensors.insert(leaf.into(), tensor.clone());
                    tensors.push((name, tensor));
                }
                DictEntry::Module(recorded) => modules[index].recorded = Some(recorded),
            }
        }
        Self { modules, tensors }
    }
}

impl ParsedFile for StateDict {
    fn offers(&self) -> Vec<Offer> {
        let offer = |module: &Module| Offer {
            name: module.name(),
            outline: module.outline().map_err(Obstacle::reason),
            is_listed: !module.is_optimiser_state(),
        };
        self.modules.iter().map(offer).collect()
    }

    fn append(&self, index: usize, mut stated: Stated, chain: &mut Chain) -> Result<()> {
        let module = &self.modules[index];
        let name = module.name();
        let push = |chain: &mut Chain, layer: Layer, endings: &[String]| {
            let training = module.training(&layer, endings);
            chain.push_trained(&name, layer, training)
        };
        match module.form().map_err(|obstacle| Error::Unsupported(obstacle.reason()))? {
            Form::NoEffect => stated.check_empty(&name),
            Form::Matrix if stated.means_embedding(chain.is_empty()) => {
                let embedding = Embedding { table: module.read("weight")? };
                push(chain, stated.reconcile(embedding.into(), &name)?, &[])
            }
            Form::Feedforward(form) => {
                let layer = form.layer(module, stated, chain.width())?;
                push(chain, layer, &[])
            }
            Form::Matrix | Form::Linear => {
                let (weights, bias) = (module.read("weight")?, module.read_optional("bias")?);
                let dense = Dense { weights, bias, activation: Activation::Linear };
                push(chain, stated.reconcile(dense.into(), &name)?, &[])
            }
            Form::Stack(Rule::Elman { .. }, _)
                if module.activation().or(stated.activation).is_none() =>
            {
                let name = shown(&name);
                Err(Error::Invalid(format!(
                    "a state dict does not record the nonlinearity of an nn.RNN; \
                     write `{name}:tanh` (PyTorch's default) or `{name}:relu`"
                )))
            }
            Form::Stack(rule, layers) => {
                let rule = match module.activation() {
                    Some(activation) => Rule::Elman { activation },
                    None => stated.rule(rule, &name)?,
                };
                let direction = stated.options.take_direction(layers[0].len(), chain);
                layers.iter().enumerate().try_for_each(|(at, endings)| {
                    let cells = endings.iter().map(|ending| module.cell(rule, ending));
                    // Within a stack, each layer reads both directions of the one before.
                    let is_inner = at + 1 < layers.len() && endings.len() == 2;
                    let direction =
                        if is_inner { Direction::Both(Merge::Concat) } else { direction };
                    let layer = Recurrent::from_cells(direction, cells.collect::<Result<_>>()?)?;
                    push(chain, stated.reconcile(layer.into(), &name)?, endings)
                })
            }
        }
    }

    fn network(&self, _: &Selection) -> Result<Model> {
        if self.modules.iter().any(|module| matches!(module.form(), Err(Obstacle::Quantised(_)))) {
            return Err(Error::Unsupported(format!("the checkpoint {QUANTISED}")));
        }
        let reason = "the file holds weights, but does not say how they are connected";
        Err(Error::Unsupported(format!("{reason}; give a layer list")))
    }

    fn tensors(&self) -> Vec<TensorInfo> {
        self.tensors.iter().map(TensorInfo::of).collect()
    }

    fn tensor(&self, index: usize) -> Result<ArrayD<f32>> {
        let (name, tensor) = &self.tensors[index];
        tensor.read(name)
    }

    fn suggestions(&self, weights: &Weights) -> Vec<String> {
        Vec::from_iter(suggest::by_widths(weights))
    }
}
