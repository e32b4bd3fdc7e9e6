//! One module of a state dict, told from the names and shapes of its tensors.

use std::collections::BTreeMap;

use ndarray::{Array, Dimension};

use super::feedforward::{BATCH_COUNT, Feedforward, STATISTICS};
use super::{CELL_TENSORS, QUANTISED, Recorded};
use crate::formats::offer::{OfferKind, OfferOutline};
use crate::formats::shown;
use crate::formats::tensor::{DataType, StoredTensor, not_floats};
use crate::model::LayerTraining;
use crate::{Activation, Cell, Error, Layer, Result, Role, Rule};

/// The tensors whose names differ only after the last dot.
pub(super) struct Module {
    pub path: String,
    pub tensors: BTreeMap<String, StoredTensor>,
    /// `None` unless the module itself was pickled.
    pub recorded: Option<Recorded>,
}

pub(super) enum Form {
    NoEffect,
    /// A `weight` with no `bias` is an embedding or a linear layer; nothing tells which.
    Matrix,
    Linear,
    Feedforward(Feedforward),
    /// For each layer and direction, the ending of its tensors' names, such as `_l0_reverse`.
    Stack(Rule, Vec<Vec<String>>),
}

/// Why a module cannot be taken.
pub(super) enum Obstacle {
    Quantised(String),
    Other(String),
}

impl Obstacle {
    pub fn reason(self) -> String {
        let (Self::Quantised(reason) | Self::Other(reason)) = self;
        reason
    }
}

/// Parts of the names of a quantised module's tensors.
const QUANTISED_MARKS: [&str; 4] =
    ["_packed_params", "_all_weight_values", "zero_point", "weight_scale"];

/// Parts of tensors' names that tell what else a module is, if it is none of ours.
const MARKS: [(&[&str], &str); 2] = [
    (&["in_proj_weight", "q_proj_weight"], "it is an attention layer, which is not supported"),
    (
        &["parametrizations.", "weight_g", "_orig", "_l0_g"],
        "it is under weight norm, pruning or another parametrisation; remove that before saving",
    ),
];

/// The types of quantised weights, as PyTorch and safetensors name them.
const QUANTISED_TYPES: [&str; 7] = ["quantised", "Char", "Byte", "I8", "U8", "F8_E4M3", "F8_E5M2"];

impl Module {
    /// The state dict of a bare module has no path, so its kind stands in.
    pub fn name(&self) -> String {
        if !self.path.is_empty() {
            return self.path.clone();
        }
        match self.form() {
            Ok(Form::Stack(rule, _)) => rule.name().into(),
            _ => "root".into(),
        }
    }

    /// What a pickled `nn.RNN` records.
    pub fn activation(&self) -> Option<Activation> {
        match self.recorded {
            Some(Recorded::Recurrent(activation)) => activation,
            _ => None,
        }
    }

    /// An optimiser keeps a dictionary for each parameter, by its number, under `state`.
    pub fn is_optimiser_state(&self) -> bool {
        let mut parts = self.path.rsplit('.');
        parts.next().is_some_and(|number| number.parse::<u64>().is_ok())
            && parts.next() == Some("state")
            && self.form().is_err()
    }

    pub fn has(&self, leaf: &str) -> bool {
        self.tensors.contains_key(leaf)
    }

    fn matrix(&self, leaf: &str) -> Option<(usize, usize)> {
        match self.tensors.get(leaf)?.shape[..] {
            [rows, columns] if rows > 0 && columns > 0 => Some((rows, columns)),
            _ => None,
        }
    }

    pub fn form(&self) -> Result<Form, Obstacle> {
        match &self.recorded {
            Some(Recorded::Refused(reason)) => return Err(Obstacle::Other(reason.clone())),
            Some(Recorded::Quantised) => {
                return Err(Obstacle::Quantised(format!("it {QUANTISED}")));
            }
            Some(Recorded::NoEffect) => return Ok(Form::NoEffect),
            _ => {}
        }
        let has = |leaf: &str| self.has(leaf);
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
        let is_batch_norm = layers.is_empty() && STATISTICS.into_iter().all(has);
        if is_batch_norm {
            strays.retain(|leaf, _| !STATISTICS.contains(&leaf.as_str()) && *leaf != BATCH_COUNT);
        }
        if let Some(stray) = strays.keys().next() {
            let find = |marks: &[&str]| {
                strays.keys().find(|leaf| marks.iter().any(|mark| leaf.contains(mark)))
            };
            let sign = |leaf: &str| format!("it has `{}`", shown(leaf));
            if let Some(leaf) = find(&QUANTISED_MARKS) {
                return Err(Obstacle::Quantised(format!("it {QUANTISED} ({})", sign(leaf))));
            }
            let marked = MARKS.iter().find_map(|(marks, reason)| Some((find(marks)?, *reason)));
            let other = "it is no module that a list can take";
            let (leaf, reason) = marked.unwrap_or((stray, other));
            return Err(Obstacle::Other(format!("{reason} ({})", sign(leaf))));
        }
        let other_type = self.tensors.iter().find_map(|(leaf, tensor)| match &tensor.element {
            DataType::Other(kind) if leaf != BATCH_COUNT => Some((leaf, kind)),
            _ => None,
        });
        if let Some((leaf, kind)) = other_type {
            return Err(if QUANTISED_TYPES.contains(&&**kind) {
                Obstacle::Quantised(format!("it is quantised: {}", not_floats(leaf, kind)))
            } else {
                Obstacle::Other(not_floats(leaf, kind))
            });
        }
        match layers.first() {
            Some(endings) => {
                Ok(Form::Stack(self.rule(&endings[0]).map_err(Obstacle::Other)?, layers))
            }
            None if is_batch_norm || self.matrix("weight").is_none() => {
                Feedforward::of(self).map(Form::Feedforward).map_err(Obstacle::Other)
            }
            None if has("bias") || self.recorded == Some(Recorded::Linear) => Ok(Form::Linear),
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

    pub fn outline(&self) -> Result<OfferOutline, Obstacle> {
        let size = |leaf: &str| self.matrix(leaf).unwrap_or_default();
        let (rows, columns) = size("weight");
        Ok(match self.form()? {
            Form::Linear => OfferOutline::new(OfferKind::Dense, columns, rows),
            Form::Feedforward(form) => form.outline(self),
            Form::NoEffect => OfferOutline::no_effect(),
            Form::Matrix if self.recorded.is_some() => {
                OfferOutline::new(OfferKind::Embedding, rows, columns)
            }
            Form::Matrix => OfferOutline::matrix((rows, columns), (columns, rows)),
            Form::Stack(rule, layers) => {
                let (ending, directions) = (&layers[0][0], layers[0].len());
                let inputs = size(&format!("weight_ih{ending}")).1;
                let outputs = size(&format!("weight_hh{ending}")).1.saturating_mul(directions);
                let to_state =
                    if rule == Rule::ELMAN && self.activation().is_none() { ":tanh" } else { "" };
                OfferOutline {
                    to_state,
                    ..OfferOutline::recurrent(rule, (inputs, outputs), layers.len(), directions)
                }
            }
        })
    }

    pub fn cell(&self, rule: Rule, ending: &str) -> Result<Cell> {
        let [input, recurrent, input_bias, recurrent_bias, projection] =
            CELL_TENSORS.map(|start| format!("{start}{ending}"));
        let mut cell = Cell::new(rule, self.read(&input)?, self.read(&recurrent)?);
        if self.has(&input_bias) || self.has(&recurrent_bias) {
            cell = cell.with_biases(self.read(&input_bias)?, self.read(&recurrent_bias)?);
        }
        cell.projection = self.read_optional(&projection)?;
        Ok(cell)
    }

    /// The ties and the padding of a layer that was made from it. A recurrent one has the tensors
    /// with one of `endings` for each cell.
    pub fn training(&self, layer: &Layer, endings: &[String]) -> LayerTraining {
        let mut training = LayerTraining::of(layer, |cell, role| {
            let leaf = match Role::OF_CELL.iter().zip(CELL_TENSORS).find(|it| *it.0 == role) {
                Some((_, start)) => format!("{start}{}", endings[cell]),
                None => (if role == Role::Bias { "bias" } else { "weight" }).into(),
            };
            (1.0, self.tensors.get(&leaf).map(StoredTensor::identity))
        });
        if let (Some(Recorded::Embedding(token)), Layer::Embedding(_)) = (&self.recorded, layer) {
            training.options.padding_index = *token;
        }
        training
    }

    pub fn read<D: Dimension>(&self, leaf: &str) -> Result<Array<f32, D>> {
        self.read_optional(leaf)?.ok_or_else(|| {
            Error::Format(format!("`{}` has no tensor `{leaf}`", shown(&self.name())))
        })
    }

    pub fn read_optional<D: Dimension>(&self, leaf: &str) -> Result<Option<Array<f32, D>>> {
        let name = format!("{}.{leaf}", self.path);
        self.tensors.get(leaf).map(|tensor| tensor.read(name.trim_start_matches('.'))).transpose()
    }
}
