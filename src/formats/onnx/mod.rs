//! ONNX graphs. This is no general runtime: a graph loads whole if it amounts to a chain of
//! supported layers, and otherwise offers its nodes with weights to a layer list.

mod constants;
mod flow;
mod graph;
mod layout;
mod proto;
mod recurrent;
mod shapes;
mod stored;
mod weights;

use std::path::Path;

use bytes::Bytes;

use super::offer::{Kind, Offer, Outline};
use super::{Chain, Source, Stated};
use crate::{Activation, Direction, Error, Layer, Model, Recurrent, Result};
use constants::Constants;
use flow::{Step, Tracer};
use graph::{Graph, Node};

/// Sizes to try for the input's open axes. A graph must do the same at both, or it has a size
/// built in.
const PROBES: [[usize; 3]; 2] = [[11, 13, 23], [17, 19, 23]];

pub(super) fn open(bytes: Bytes, folder: Option<&Path>) -> Result<Box<dyn Source>> {
    Ok(Box::new(Graph::parse(bytes, folder)?))
}

impl Graph {
    /// Weights may depend on shapes, so even a layer list needs what tracing finds.
    fn constants(&self) -> Constants<'_> {
        Tracer::new(self, PROBES[0], false)
            .map_or_else(|_| Constants::new(self), |tracer| tracer.constants)
    }

    fn outline(&self, node: &Node, constants: &mut Constants) -> Result<Outline> {
        let is_data = |slot| node.optional(slot).is_some_and(|id| self.is_dynamic(id));
        match &*node.operator {
            "RNN" | "GRU" | "LSTM" => {
                let (rules, units) = (node.rules()?, constants.units(node)?);
                let inputs =
                    constants.floats(node, node.input(1)?)?.shape().last().copied().unwrap_or(0);
                Ok(Outline::recurrent(
                    rules[0],
                    (inputs, units.saturating_mul(rules.len())),
                    1,
                    rules.len(),
                ))
            }
            "MatMul" | "Gemm" if is_data(0) => {
                let (outputs, inputs) = constants.matrix(node)?.dim();
                Ok(Outline::new(Kind::Dense, inputs, outputs))
            }
            "Gather" if is_data(1) => {
                let (vocabulary, features) = constants.table(node)?.dim();
                Ok(Outline::new(Kind::Embedding, vocabulary, features))
            }
            _ if node.activation().is_some()
                && (!node.operator.ends_with("Softmax") || self.softmax_axis(node) == -1) =>
            {
                Ok(Outline::weightless(Kind::Unlisted))
            }
            _ => Err(node.refuse("is not a layer")),
        }
    }

    fn without_recurrent_node(&self) -> Error {
        let is_foreign =
            |node: &&Node| ["LSTM", "GRU", "RNN"].iter().any(|cell| node.operator.contains(cell));
        if let Some(node) = self.nodes.iter().find(is_foreign) {
            return node.refuse("is not a standard operator; load the model as it was before it was quantised or optimised");
        }
        let functions = if self.has_functions {
            " If the node lies in a function, run onnx.inliner on the file first."
        } else {
            ""
        };
        Error::Unsupported(format!(
            "the graph has no RNN, GRU or LSTM node; its exporter may have unrolled the steps or \
             written a loop. From PyTorch, export with dynamo=False, or load the state_dict() with \
             a layer list. From Keras, load the .keras file itself.{functions}"
        ))
    }

    /// The layers that the steps stand for, with `None` where time is flipped.
    fn layers(
        &self,
        steps: &[Step],
        constants: &mut Constants,
    ) -> Result<Vec<(&str, Option<Layer>)>> {
        let mut layers: Vec<(&str, Option<Layer>)> = Vec::new();
        for &step in steps {
            let previous = layers.last_mut().and_then(|last| last.1.as_mut());
            match (step, previous) {
                (Step::Layer(node), _) => {
                    layers.push((&self.nodes[node].name, Some(constants.layer(&self.nodes[node])?)))
                }
                (Step::Bias(node), Some(Layer::Dense(dense))) => {
                    weights::add_bias(
                        dense,
                        &self.nodes[node],
                        &constants.other_operand(&self.nodes[node])?,
                    )?;
                }
                (Step::Bias(_), _) => {
                    unreachable!("a bias is only traced straight after a dense layer")
                }
                (Step::Pointwise(node), previous) => {
                    let node = &self.nodes[node];
                    let activation =
                        node.activation().map_or_else(|| constants.scaling(node), Ok)?;
                    match previous {
                        Some(Layer::Dense(dense)) if dense.activation == Activation::Linear => {
                            dense.activation = activation
                        }
                        _ => layers.push((&node.name, Some(activation.into()))),
                    }
                }
                (Step::Direction(_) | Step::Merge(_), _) => {
                    let is_recurrent =
                        |layer: &&mut Option<Layer>| matches!(layer, Some(Layer::Recurrent(_)));
                    let slot = layers.iter_mut().rev().map(|layer| &mut layer.1).find(is_recurrent);
                    let slot = slot.expect("only a recurrent node makes directions");
                    if let Some(Layer::Recurrent(layer)) = slot.take() {
                        *slot = Some(redirect(layer, step)?.into());
                    }
                }
                (Step::Select(selector), _) => {
                    layers.push((super::chain::name(selector), Some(selector.into())))
                }
                (Step::First, _) => unreachable!("the tracer refuses a first step"),
                (Step::Flip, _) => layers.push(("", None)),
            }
        }
        Ok(layers)
    }
}

/// A bidirectional layer with another merge, or one of its directions.
fn redirect(layer: Recurrent, step: Step) -> Result<Recurrent> {
    let mut cells = layer.into_cells();
    let direction = match step {
        Step::Merge(merge) => Direction::Both(merge),
        Step::Direction(part) => {
            cells = cells.into_iter().skip(part).take(1).collect();
            [Direction::Forward, Direction::Reverse][part]
        }
        _ => unreachable!("no other step changes directions"),
    };
    Recurrent::from_cells(direction, cells)
}

impl Source for Graph {
    fn offers(&self) -> Vec<Offer> {
        let mut constants = self.constants();
        let offer = |node: &Node| Offer {
            name: node.name.clone(),
            outline: self.outline(node, &mut constants).map_err(|error| error.to_string()),
        };
        self.nodes.iter().map(offer).collect()
    }

    fn append(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        let (node, mut constants) = (&self.nodes[index], self.constants());
        let mut layer = node
            .activation()
            .map_or_else(|| constants.layer(node), |activation| Ok(activation.into()))?;
        if let (Layer::Dense(dense), Some(add)) = (&mut layer, self.bias_after(node)) {
            weights::add_bias(dense, add, &constants.other_operand(add)?)?;
        }
        chain.push(&node.name, stated.reconcile(layer, &node.name)?)
    }

    fn network(&self) -> Result<Model> {
        if !self.nodes.iter().any(Node::is_recurrent) {
            return Err(self.without_recurrent_node());
        }
        let trace = |is_scalar| Ok((Tracer::new(self, PROBES[0], is_scalar)?.steps()?, is_scalar));
        let (first, is_scalar) =
            trace(false).or_else(|error: Error| trace(true).map_err(|_| error))?;
        let mut tracer = Tracer::new(self, PROBES[1], is_scalar)?;
        if tracer.steps()? != first {
            return Err(Error::Unsupported(
                "what the graph does depends on the size of its input".into(),
            ));
        }
        let mut chain = Chain::default();
        for (name, layer) in self.layers(&first, &mut tracer.constants)? {
            match layer {
                Some(layer) => chain.push(name, layer)?,
                None => chain.flip(),
            }
        }
        chain.finish()
    }
}
