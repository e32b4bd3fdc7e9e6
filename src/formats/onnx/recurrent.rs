//! RNN, GRU and LSTM nodes.

use ndarray::{Axis, Ix2, Ix3};

use super::constants::Constants;
use super::graph::{OnnxNode, TensorId};
use super::states::STATES;
use crate::formats::shown;
use crate::formats::tensor::with_rank;
use crate::{Activation, Cell, Direction, GruReset, Merge, Recurrent, Result, Rule};

/// The positions of a node's optional weights.
const BIAS: usize = 3;
const PEEPHOLES: usize = 7;

impl OnnxNode {
    pub fn direction(&self) -> Result<Direction> {
        match self.text("direction") {
            None | Some(b"forward") => Ok(Direction::Forward),
            Some(b"reverse") => Ok(Direction::Reverse),
            Some(b"bidirectional") => Ok(Direction::Both(Merge::Concat)),
            Some(_) => Err(self.refuse("has an unknown direction")),
        }
    }

    /// The rule of each direction.
    pub fn rules(&self) -> Result<Vec<Rule>> {
        let directions = 1 + usize::from(matches!(self.direction()?, Direction::Both(_)));
        // Each activation that has a parameter takes the next one from the list.
        let list = |name| {
            self.attribute(name).into_iter().flat_map(|attribute| attribute.floats.iter().copied())
        };
        let (mut alphas, mut betas) = (list("activation_alpha"), list("activation_beta"));
        let mut names = self.attribute("activations").map(|attribute| attribute.texts.iter());
        let mut next = |usual| {
            let Some(names) = &mut names else { return Ok(usual) };
            let name = String::from_utf8_lossy(
                names.next().ok_or_else(|| self.refuse("lists too few activations"))?,
            );
            activation(&name, || alphas.next(), || betas.next()).ok_or_else(|| {
                self.refuse(&format!("has the unknown or incomplete activation {}", shown(&name)))
            })
        };
        let (sigmoid, tanh) = (Activation::Sigmoid, Activation::Tanh);
        let reset = if self.integer("linear_before_reset", 0) == 0 {
            GruReset::Before
        } else {
            GruReset::After
        };
        let coupled = self.integer("input_forget", 0) != 0;
        let rule = |_| {
            Ok(match &*self.operator {
                "RNN" => Rule::Elman { activation: next(tanh)? },
                "GRU" => Rule::Gru { gate: next(sigmoid)?, candidate: next(tanh)?, reset },
                _ => Rule::Lstm {
                    gate: next(sigmoid)?,
                    candidate: next(tanh)?,
                    output: next(tanh)?,
                    coupled,
                },
            })
        };
        let rules = (0..directions).map(rule).collect::<Result<_>>()?;
        // The specification's default for an RNN lists two, whatever its directions.
        let spare = usize::from(self.operator == "RNN" && directions == 1);
        if names.is_some_and(|rest| rest.len() > spare) {
            return Err(self.refuse("lists more activations than it has places for"));
        }
        Ok(rules)
    }
}

/// A pointwise function by its operator's name, with that operator's defaults.
pub(super) fn activation(
    name: &str,
    mut alpha: impl FnMut() -> Option<f32>,
    mut beta: impl FnMut() -> Option<f32>,
) -> Option<Activation> {
    Some(match &*name.to_ascii_lowercase() {
        "relu" => Activation::Relu,
        "tanh" => Activation::Tanh,
        "sigmoid" => Activation::Sigmoid,
        "softsign" => Activation::Softsign,
        "softplus" => Activation::Softplus,
        "elu" => Activation::Elu { alpha: alpha().unwrap_or(1.0) },
        "leakyrelu" => Activation::LeakyRelu { alpha: alpha().unwrap_or(0.01) },
        "thresholdedrelu" => Activation::ThresholdedRelu { alpha: alpha().unwrap_or(1.0) },
        "affine" => {
            Activation::Affine { alpha: alpha().unwrap_or(1.0), beta: beta().unwrap_or(0.0) }
        }
        "hardsigmoid" => {
            Activation::HardSigmoid { alpha: alpha().unwrap_or(0.2), beta: beta().unwrap_or(0.5) }
        }
        "scaledtanh" => Activation::ScaledTanh { alpha: alpha()?, beta: beta()? },
        _ => return None,
    })
}

impl Constants<'_> {
    pub fn units(&mut self, node: &OnnxNode) -> Result<usize> {
        let units = match node.attribute("hidden_size") {
            Some(attribute) => attribute.integer.try_into().ok(),
            None => self.floats(node, node.input(2)?)?.shape().last().copied(),
        };
        units.filter(|&units| units > 0).ok_or_else(|| node.refuse("has no units"))
    }

    pub fn recurrent(&mut self, node: &OnnxNode) -> Result<Recurrent> {
        let (rules, units) = (node.rules()?, self.units(node)?);
        let mut get = |id: TensorId| {
            let values = self.floats(node, id)?;
            self.charge::<f32>(values.shape())?;
            (values.shape().first() == Some(&rules.len()))
                .then_some(values)
                .ok_or_else(|| node.refuse("has weights for another number of directions"))
        };
        let (w, r) = (
            with_rank::<_, Ix3>(get(node.input(1)?)?, "W")?,
            with_rank::<_, Ix3>(get(node.input(2)?)?, "R")?,
        );
        let mut optional = |slot, name| {
            node.optional(slot).map(|id| with_rank::<_, Ix2>(get(id)?, name)).transpose()
        };
        let (b, p) = (optional(BIAS, "B")?, optional(PEEPHOLES, "P")?);
        if r.dim().2 != units {
            return Err(node.refuse("has a hidden_size that is not that of its weights"));
        }
        self.check_state_widths(node, units)?;
        let [hidden, memory] = STATES.map(|slot| self.first_state(node, slot, rules.len(), units));
        let (hidden, memory) = (hidden?, memory?);
        let cell = |(index, &rule): (usize, &Rule)| {
            let (w, r) = (w.index_axis(Axis(0), index), r.index_axis(Axis(0), index));
            let mut cell = Cell::from_onnx(
                rule,
                w,
                r,
                b.as_ref().map(|b| b.row(index)),
                p.as_ref().map(|p| p.row(index)),
            )?;
            cell.clip =
                node.attribute("clip").map(|clip| clip.float).filter(|&clip| clip < f32::MAX);
            (cell.first_hidden, cell.first_cell) =
                (hidden.get(index).cloned(), memory.get(index).cloned());
            Ok(cell)
        };
        Recurrent::from_cells(
            node.direction()?,
            rules.iter().enumerate().map(cell).collect::<Result<_>>()?,
        )
    }
}
