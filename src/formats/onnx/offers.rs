//! The nodes that a layer list can name, and the others that a summary must show beside them.

use std::collections::HashSet;

use super::constants::Constants;
use super::graph::{OnnxGraph, OnnxNode};
use crate::formats::offer::{Offer, OfferKind, OfferOutline};
use crate::formats::shown;
use crate::{Error, Layer, Result};

impl OnnxGraph {
    /// One for each node. Listed is whatever changes the data, so that no gap between two layers
    /// is hidden.
    pub fn node_offers(&self) -> Vec<Offer> {
        let mut constants = self.constants();
        let mut biases = HashSet::new();
        let offer = |node: &OnnxNode| {
            let outline = self.outline(node, &mut constants).map_err(|error| error.to_string());
            if matches!(outline, Ok(OfferOutline { kind: OfferKind::Dense, .. })) {
                biases.extend(self.bias_after(node).map(|add| add.name.clone()));
            }
            let has_data = node.outputs.iter().any(|&id| self.is_dynamic(id));
            let is_listed = node.is_recurrent()
                || (has_data && !node.keeps_values() && !biases.contains(&node.name));
            Offer { name: node.name.clone(), outline, is_listed }
        };
        self.nodes.iter().map(offer).collect()
    }

    fn outline(&self, node: &OnnxNode, constants: &mut Constants) -> Result<OfferOutline> {
        let is_data = |slot| node.optional(slot).is_some_and(|id| self.is_dynamic(id));
        let no_layer =
            || Error::Unsupported(format!("a list has no {} layer", shown(&node.operator)));
        if !node.has_known_operator() {
            return Err(no_layer());
        }
        node.check_known()?;
        match &*node.operator {
            "RNN" | "GRU" | "LSTM" => {
                let (rules, units) = (node.rules()?, constants.units(node)?);
                constants.check_state_widths(node, units)?;
                let inputs =
                    constants.floats(node, node.input(1)?)?.shape().last().copied().unwrap_or(0);
                Ok(OfferOutline::recurrent(
                    rules[0],
                    (inputs, units.saturating_mul(rules.len())),
                    1,
                    rules.len(),
                ))
            }
            "MatMul" | "Gemm" if is_data(0) && !is_data(1) => {
                let (outputs, inputs) = constants.matrix(node)?.dim();
                Ok(OfferOutline::new(OfferKind::Dense, inputs, outputs))
            }
            "Gather" if is_data(1) && !is_data(0) => {
                let (vocabulary, features) = constants.table(node)?.dim();
                Ok(OfferOutline::new(OfferKind::Embedding, vocabulary, features))
            }
            "Softmax" | "LogSoftmax" if self.softmax_axis(node) != -1 => {
                Err(Error::Unsupported("a list only has a softmax with axis -1".into()))
            }
            _ => Ok(OfferOutline::of(&Layer::Activation(node.activation().ok_or_else(no_layer)?))),
        }
    }
}
