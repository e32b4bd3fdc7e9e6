//! ONNX graphs. This is no general runtime: a graph loads whole if it amounts to a chain of
//! supported layers, and otherwise offers its nodes with weights to a layer list.

mod constants;
mod declared;
mod export;
mod flow;
mod graph;
mod growth;
mod layout;
mod offers;
mod operators;
mod proto;
mod recurrent;
mod shapes;
mod states;
mod stored;
mod weights;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ndarray::ArrayD;

use super::catalog::TensorInfo;
use super::offer::Offer;
use super::tensor::not_floats;
use super::{Chain, InputLayout, ParsedFile, Stated, Weights, bounds, obstacles, suggest};
use crate::{Activation, Direction, Error, Layer, Model, Recurrent, Result};
use constants::Constants;
use flow::{Step, Tracer};
use graph::{OnnxGraph, OnnxNode, Producer, TensorId};
use stored::Literal;

/// Sizes to try for the input's open axes. A graph must do the same at both, or it has a size
/// built in.
const PROBES: [[usize; 3]; 2] = [[11, 13, 23], [17, 19, 23]];

pub(super) fn open(bytes: Bytes, path: Option<&Path>) -> Result<Box<dyn ParsedFile>> {
    Ok(Box::new(OnnxGraph::parse(bytes, path)?))
}

impl OnnxGraph {
    /// Weights may depend on shapes, so even a layer list needs what tracing finds.
    fn constants(&self) -> Constants<'_> {
        Tracer::new(self, PROBES[0], false)
            .map_or_else(|_| Constants::new(self), |tracer| tracer.constants)
    }

    fn without_recurrent_node(&self) -> Error {
        let is_foreign = |node: &&OnnxNode| {
            ["LSTM", "GRU", "RNN"].iter().any(|cell| node.operator.contains(cell))
        };
        if let Some(node) = self.nodes.iter().find(is_foreign) {
            return node.refuse("is not a standard operator; load the model as it was before it was quantised or optimised");
        }
        let functions = if self.has_functions {
            " If the node lies in a function, run onnx.inliner on the file first."
        } else {
            ""
        };
        let state_dict = "load the state_dict() with a layer list";
        let keras = "From Keras, load the .keras file itself.";
        // PyTorch's default exporter names every node so, and the one of `dynamo=False` none.
        let is_dynamo = self.nodes.iter().any(|node| node.name.starts_with("node_"));
        let cause = match &*self.producer {
            "pytorch" if is_dynamo => format!(
                "PyTorch's default exporter unrolls an nn.RNN, so export that with dynamo=False. \
                 For a Cell module or a loop over the steps, {state_dict}. {keras}"
            ),
            "pytorch" => format!(
                "PyTorch wrote out each step, as it does for a Cell module or a loop over the \
                 steps; {state_dict}. {keras}"
            ),
            _ if self.nodes.iter().any(|node| matches!(&*node.operator, "Loop" | "Scan")) => {
                format!("its exporter wrote a Loop or Scan, which is not supported. {keras}")
            }
            _ => format!(
                "its exporter may have unrolled the steps. From PyTorch, {state_dict}. {keras}"
            ),
        };
        Error::Unsupported(format!("the graph has no RNN, GRU or LSTM node: {cause}{functions}"))
    }

    /// The chain that leads to one output.
    fn chain_to(&self, output: TensorId) -> Result<(Model, InputLayout)> {
        let trace =
            |is_scalar| Ok((Tracer::new(self, PROBES[0], is_scalar)?.steps(output)?, is_scalar));
        let (first, is_scalar) =
            trace(false).or_else(|error: Error| trace(true).map_err(|_| error))?;
        let mut tracer = Tracer::new(self, PROBES[1], is_scalar)?;
        if tracer.steps(output)? != first {
            return Err(Error::Unsupported(
                "what the graph does depends on the size of its input".into(),
            ));
        }
        let (steps, layout) = first;
        let mut chain = Chain::default();
        for (name, layer) in self.layers(&steps, &mut tracer.constants)? {
            match layer {
                Some(layer) => chain.push(&name, layer)?,
                None => chain.flip(),
            }
        }
        Ok((chain.finish()?, layout))
    }

    /// The layers that the steps stand for, with `None` where time is flipped.
    fn layers(
        &self,
        steps: &[Step],
        constants: &mut Constants,
    ) -> Result<Vec<(String, Option<Layer>)>> {
        let mut layers: Vec<(String, Option<Layer>)> = Vec::new();
        for &step in steps {
            let previous = layers.last_mut().and_then(|last| last.1.as_mut());
            match (step, previous) {
                (Step::Layer(node), _) => layers.push((
                    self.nodes[node].name.clone(),
                    Some(constants.layer(&self.nodes[node])?),
                )),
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
                        _ => layers.push((node.name.clone(), Some(activation.into()))),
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
                (Step::Flip, _) => layers.push((String::new(), None)),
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

impl ParsedFile for OnnxGraph {
    fn offers(&self) -> Vec<Offer> {
        self.node_offers()
    }

    fn append(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        let (node, mut constants) = (&self.nodes[index], self.constants());
        let mut layer = node
            .activation()
            .map_or_else(|| constants.layer(node), |activation| Ok(activation.into()))?;
        if let (Layer::Dense(dense), Some(add)) = (&mut layer, self.bias_after(node)) {
            add.check_known()?;
            weights::add_bias(dense, add, &constants.other_operand(add)?)?;
        }
        chain.push(&node.name, stated.reconcile(layer, &node.name)?)
    }

    fn network(&self) -> Result<(Model, InputLayout)> {
        if !self.nodes.iter().any(OnnxNode::is_recurrent) {
            return Err(self.without_recurrent_node());
        }
        let results = self.results();
        let reason = match results[..] {
            [(_, only)] => match self.chain_to(only) {
                Err(Error::Unsupported(reason)) => reason,
                other => return other,
            },
            _ => format!(
                "the graph has {} outputs beside its states, where a chain has one",
                results.len()
            ),
        };
        let outputs = results.iter().map(|&(_, id)| id);
        let others = Tracer::new(self, PROBES[0], false)?.obstacles(outputs);
        Err(obstacles::refusal([reason].into_iter().chain(others)))
    }

    fn as_declared(&self, model: Model, layout: InputLayout) -> Result<Model> {
        self.declare(model, layout)
    }

    fn tensors(&self) -> Vec<TensorInfo> {
        let info = |index| {
            let (name, stored) = self.stored_at(index);
            TensorInfo { name: name.into(), shape: stored.float_shape() }
        };
        (0..self.stored.len()).map(info).collect()
    }

    fn tensor(&self, index: usize) -> Result<ArrayD<f32>> {
        let (name, stored) = self.stored_at(index);
        let mut budget = bounds::Budget::for_unpacking(self.file_size);
        match stored.read(self.path.as_deref(), &mut budget)? {
            Literal::Floats(values) => Ok(values.into_owned()),
            Literal::Integers(_) => Err(Error::Unsupported(not_floats(name, "integer"))),
        }
    }

    fn suggestions(&self, weights: &Weights) -> Vec<String> {
        let results = Some(self.results()).filter(|results| results.len() > 1);
        let list = |(name, id)| suggest::for_output(weights, name, self.chain_to(id).ok()?);
        results.into_iter().flatten().take(suggest::MOST_OUTPUTS).filter_map(list).collect()
    }

    fn external_files(&self) -> Vec<PathBuf> {
        let files = self.values.iter().filter_map(|value| match &value.origin {
            Producer::Stored(stored) => stored.external_file(self.path.as_deref()?),
            _ => None,
        });
        Vec::from_iter(files.collect::<BTreeSet<_>>())
    }
}
