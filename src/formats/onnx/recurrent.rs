//! RNN, GRU and LSTM nodes.

use std::collections::HashSet;

use ndarray::{Array1, Axis, Ix2, Ix3};

use super::constants::{Constants, fill_value};
use super::graph::{Graph, Id, Node, Origin};
use super::stored::{Constant, Stored, Values};
use crate::formats::shown;
use crate::formats::tensor::with_rank;
use crate::{Activation, Cell, Direction, GruReset, Merge, Recurrent, Result, Rule};

/// The positions of a node's optional inputs.
const BIAS: usize = 3;
pub(super) const LENGTHS: usize = 4;
pub(super) const STATES: [usize; 2] = [5, 6];
const PEEPHOLES: usize = 7;

const ATTRIBUTES: [&str; 9] = [
    "activation_alpha",
    "activation_beta",
    "activations",
    "clip",
    "direction",
    "hidden_size",
    "input_forget",
    "layout",
    "linear_before_reset",
];

/// The most nodes that are followed back from a state or from lengths.
const LONGEST_TRACE: usize = 256;

/// Where a node's first state or lengths come from, past the nodes that only move values.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Provenance {
    Zero,
    /// A graph input, which the caller replaces with a state or lengths of this crate.
    Fed(Id),
    Constant,
    Computed,
}

/// Whether all that the node gives are values of its first input.
pub(super) fn moves_values(node: &Node) -> bool {
    matches!(
        &*node.operator,
        "Identity"
            | "Cast"
            | "Slice"
            | "Split"
            | "Gather"
            | "Squeeze"
            | "Unsqueeze"
            | "Reshape"
            | "Transpose"
            | "Expand"
            | "Tile"
    )
}

impl Graph {
    pub fn provenance(&self, id: Id) -> Provenance {
        let (mut pending, mut seen) = (vec![id], HashSet::new());
        let mut result = Provenance::Zero;
        let is_zero = |constant: &Constant| matches!(constant, Constant::Floats(values) if values.iter().all(|&value| value == 0.0));
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
                continue;
            }
            let other =
                if self.is_dynamic(id) { Provenance::Computed } else { Provenance::Constant };
            let found = match &self.values[id].origin {
                Origin::Input(..) => Provenance::Fed(id),
                Origin::Stored(Stored::Ready(constant)) if is_zero(constant) => Provenance::Zero,
                &Origin::Output(node, _) if seen.len() < LONGEST_TRACE => {
                    let node = &self.nodes[node];
                    match &*node.operator {
                        "ConstantOfShape"
                            if fill_value(node).is_ok_and(|value| is_zero(&value)) =>
                        {
                            Provenance::Zero
                        }
                        "Concat" => {
                            pending.extend(node.inputs());
                            continue;
                        }
                        _ if moves_values(node)
                            && node.optional(0).is_some_and(|data| {
                                self.is_dynamic(data) == self.is_dynamic(id)
                            }) =>
                        {
                            pending.extend(node.optional(0));
                            continue;
                        }
                        _ => other,
                    }
                }
                _ => other,
            };
            result = result.max(found);
        }
        result
    }
}

impl Node {
    pub fn direction(&self) -> Result<Direction> {
        match self.attribute("direction").map(|attribute| &*attribute.text) {
            None | Some(b"forward") => Ok(Direction::Forward),
            Some(b"reverse") => Ok(Direction::Reverse),
            Some(b"bidirectional") => Ok(Direction::Both(Merge::Concat)),
            Some(_) => Err(self.refuse("has an unknown direction")),
        }
    }

    /// The rule of each direction.
    pub fn rules(&self) -> Result<Vec<Rule>> {
        if let Some(other) =
            self.attributes.iter().find(|attribute| !ATTRIBUTES.contains(&&*attribute.name))
        {
            return Err(self.refuse(&format!("has the unknown attribute `{}`", shown(&other.name))));
        }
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
        (0..directions).map(rule).collect()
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
    pub fn units(&mut self, node: &Node) -> Result<usize> {
        let units = match node.attribute("hidden_size") {
            Some(attribute) => attribute.integer.try_into().ok(),
            None => self.floats(node, node.input(2)?)?.shape().last().copied(),
        };
        units.filter(|&units| units > 0).ok_or_else(|| node.refuse("has no units"))
    }

    pub fn recurrent(&mut self, node: &Node) -> Result<Recurrent> {
        let (rules, units) = (node.rules()?, self.units(node)?);
        let mut get = |id: Id| {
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

    /// The stored state of each direction; empty where it is zero or comes at run time.
    fn first_state(
        &mut self,
        node: &Node,
        slot: usize,
        directions: usize,
        units: usize,
    ) -> Result<Vec<Array1<f32>>> {
        let stored = node.optional(slot).filter(|&id| {
            !self.graph.is_dynamic(id) && self.graph.provenance(id) == Provenance::Constant
        });
        let Some(id) = stored else { return Ok(Vec::new()) };
        let mut state: Values<f32> = self.floats(node, id)?;
        if state.iter().all(|&value| value == 0.0) {
            return Ok(Vec::new());
        }
        if node.integer("layout", 0) != 0 && state.ndim() == 3 {
            state.swap_axes(0, 1);
        }
        let rows = if state.ndim() == 3 { state.shape()[1] } else { 1 };
        let state = state
            .broadcast((directions, rows, units))
            .ok_or_else(|| node.refuse("has a first state of the wrong shape"))?;
        let first_row = |rows: ndarray::ArrayView2<f32>| {
            let is_shared = rows.outer_iter().all(|row| row == rows.row(0));
            is_shared.then(|| rows.row(0).to_owned()).ok_or_else(|| {
                node.refuse("stores another first state for each batch row; export it with the state as an input")
            })
        };
        state.outer_iter().map(first_row).collect()
    }
}
