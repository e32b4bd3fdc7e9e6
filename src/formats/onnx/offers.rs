//! The nodes that a layer list can name, and the others that a summary must show beside them.

use std::collections::HashSet;

use super::OnnxFile;
use super::constants::Constants;
use super::graph::OnnxNode;
use crate::formats::offer::{Offer, OfferKind, OfferOutline};
use crate::formats::shown;
use crate::{Error, Result};

impl OnnxFile {
    /// One for each node. Listed is whatever changes the data, so that no gap between two layers
    /// is hidden.
    pub fn node_offers(&self) -> Vec<Offer> {
        let (graph, mut constants) = (&self.graph, self.constants());
        let mut biases = HashSet::new();
        let offer = |node: &OnnxNode| {
            let outline = self.outline(node, &mut constants).map_err(|error| error.to_string());
            if matches!(outline, Ok(OfferOutline { kind: OfferKind::Dense, .. })) {
                biases.extend(graph.bias_after(node).map(|add| add.name.clone()));
            }
            let has_data = node.outputs.iter().any(|&id| graph.is_dynamic(id));
            let is_listed = node.is_recurrent()
                || (has_data && !node.keeps_values() && !biases.contains(&node.name));
            Offer { name: node.name.clone(), outline, is_listed }
        };
        let mut offers = Vec::from_iter(graph.nodes.iter().map(offer));
        // A loop's nodes are no layers by themselves.
        let mut listed_until = offers.len();
        for (index, node) in graph.nodes.iter().enumerate().rev() {
            offers[index].is_listed &= index < listed_until;
            if node.is_loop() {
                listed_until = listed_until.min(node.inner.start);
            }
        }
        offers
    }

    fn outline(&self, node: &OnnxNode, constants: &mut Constants) -> Result<OfferOutline> {
        let is_data = |slot| node.optional(slot).is_some_and(|id| self.graph.is_dynamic(id));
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
            "Softmax" | "LogSoftmax" if self.graph.softmax_axis(node) != -1 => {
                Err(Error::Unsupported("a list only has a softmax with axis -1".into()))
            }
            "Loop" | "Scan" => Ok(OfferOutline::of(self.cell_of(node)?)),
            "MatMul" | "Gemm" | "Gather" => Err(no_layer()),
            _ => Ok(OfferOutline::of(&constants.layer(node)?)),
        }
    }
}
