//! ONNX graphs. This is no general runtime: a graph loads whole if it amounts to sequence layers,
//! and otherwise offers its nodes with weights to a layer list.

mod arithmetic;
mod constants;
mod export;
mod graph;
mod growth;
mod offers;
mod operators;
mod proto;
mod recurrent;
mod shapes;
mod states;
mod stored;
mod trace;
mod weights;
mod window;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::Bytes;
use ndarray::ArrayD;

use super::catalog::TensorInfo;
use super::offer::Offer;
use super::tensor::not_floats;
use super::{Chain, ParsedFile, Selection, Stated, bounds, names};
use crate::{Error, Layer, Model, Result};
use constants::Constants;
use graph::{OnnxGraph, OnnxNode, Producer, TensorId};
use stored::Literal;
use trace::Survey;

/// A graph with no recurrent node that multiplies by one matrix this often, in turn, has unrolled
/// its steps.
const UNROLLED_PRODUCTS: usize = 3;

struct OnnxFile {
    graph: OnnxGraph,
    /// Made when a layer list first needs it.
    survey: OnceLock<Survey>,
}

pub(super) fn open(bytes: Bytes, path: Option<&Path>) -> Result<Box<dyn ParsedFile>> {
    Ok(Box::new(OnnxFile { graph: OnnxGraph::parse(bytes, path)?, survey: OnceLock::new() }))
}

impl OnnxFile {
    fn survey(&self) -> &Survey {
        self.survey.get_or_init(|| trace::survey(&self.graph))
    }

    /// Weights may depend on shapes, so even a layer list needs what tracing finds.
    fn constants(&self) -> Constants<'_> {
        let mut constants = Constants::new(&self.graph);
        constants.shapes = self.survey().shapes.clone();
        constants
    }

    /// The recurrent layer that a Loop or Scan is.
    fn cell_of(&self, node: &OnnxNode) -> Result<&Layer> {
        let reason = "it is no cell on one sequence, or what comes before it does not load";
        self.survey().cells.get(&node.name).ok_or_else(|| Error::Unsupported(reason.into()))
    }
}

impl OnnxGraph {
    /// The outputs, inner values or nodes of these names; all outputs if there are none.
    fn select(&self, names: &[String]) -> Result<Vec<(String, TensorId)>> {
        let find = |name: &String| {
            let id = match self.names.get(name) {
                Some(&id) => Some(id),
                None => names::find(name, &self.nodes, |node| &node.name, |_| true)?
                    .map(|node| &self.nodes[node])
                    .map(|node| {
                        self.bias_after(node).filter(|_| node.operator == "MatMul").unwrap_or(node)
                    })
                    .and_then(|node| node.outputs.first().copied()),
            };
            id.map(|id| (name.clone(), id)).ok_or_else(|| {
                let known = Vec::from_iter(self.outputs.iter().map(|output| &output.0));
                Error::Invalid(format!(
                    "no value or node is named {name:?}; the outputs are {known:?}"
                ))
            })
        };
        if names.is_empty() { Ok(self.outputs.clone()) } else { names.iter().map(find).collect() }
    }

    /// Such a graph would take one length only, and run far slower than its cell.
    fn check_not_unrolled(&self) -> Result<()> {
        if self.nodes.iter().any(|node| node.is_recurrent() || node.is_loop()) {
            return Ok(());
        }
        let stored = |id| {
            let copy =
                |&id: &TensorId| self.producer(id).filter(|it| it.0.keeps_values())?.0.optional(0);
            std::iter::successors(Some(id), copy).take(bounds::DEPTH).last()
        };
        let mut uses = BTreeMap::<_, Vec<_>>::new();
        for node in self.nodes.iter().filter(|node| matches!(&*node.operator, "MatMul" | "Gemm")) {
            let matrix = node.optional(1).filter(|&id| !self.is_dynamic(id)).and_then(stored);
            matrix.into_iter().for_each(|matrix| uses.entry(matrix).or_default().push(node));
        }
        // A dense layer that is written out for each step feeds none of its own products.
        let recurs = |products: &Vec<&OnnxNode>| {
            let results =
                HashSet::<_>::from_iter(products.iter().flat_map(|it| it.outputs.first()));
            let (mut pending, mut seen) =
                (Vec::from_iter(products.iter().flat_map(|it| it.optional(0))), HashSet::new());
            while let Some(id) = pending.pop() {
                if results.contains(&id) {
                    return true;
                }
                pending.extend(
                    self.producer(id)
                        .filter(|_| seen.insert(id))
                        .into_iter()
                        .flat_map(|it| it.0.inputs()),
                );
            }
            false
        };
        let repeated = uses.values().filter(|products| products.len() >= UNROLLED_PRODUCTS);
        if !repeated.take(bounds::DEPTH).any(recurs) {
            return Ok(());
        }
        // PyTorch's default exporter names every node so, and the one of `dynamo=False` none.
        let cause = match self.nodes.iter().any(|node| node.name.starts_with("node_")) {
            true => {
                "PyTorch's default exporter does so with an nn.RNN; export that with dynamo=False. "
            }
            false => "",
        };
        Err(Error::Unsupported(format!(
            "the graph has no RNN, GRU, LSTM or Loop node, as its exporter wrote out each step. \
             {cause}For a loop over a Cell module, load the state_dict() with a layer list. From \
             Keras, load the .keras file itself."
        )))
    }
}

impl ParsedFile for OnnxFile {
    fn offers(&self) -> Vec<Offer> {
        self.node_offers()
    }

    fn append(&self, index: usize, stated: Stated, chain: &mut Chain) -> Result<()> {
        let (node, mut constants) = (&self.graph.nodes[index], self.constants());
        let mut layer =
            if node.is_loop() { self.cell_of(node)?.clone() } else { constants.layer(node)? };
        if let (Layer::Dense(dense), Some(add)) = (&mut layer, self.graph.bias_after(node)) {
            add.check_known()?;
            weights::add_bias(dense, add, &constants.other_operand(add)?)?;
        }
        chain.push(&node.name, stated.reconcile(layer, &node.name)?)
    }

    fn network(&self, selection: &Selection) -> Result<Model> {
        self.graph.check_not_unrolled()?;
        trace::model(&self.graph, &self.graph.select(&selection.outputs)?, selection)
    }

    fn ports(&self) -> [Vec<String>; 2] {
        let inputs = self.graph.inputs.iter().map(|input| input.name.clone());
        [inputs.collect(), self.graph.outputs.iter().map(|output| output.0.clone()).collect()]
    }

    fn switches(&self) -> Vec<String> {
        let switches = self.graph.inputs.iter().filter(|input| input.is_switch);
        switches.map(|input| input.name.clone()).collect()
    }

    fn tensors(&self) -> Vec<TensorInfo> {
        let info = |index| {
            let (name, stored) = self.graph.stored_at(index);
            TensorInfo { name: name.into(), shape: stored.float_shape() }
        };
        (0..self.graph.stored.len()).map(info).collect()
    }

    fn tensor(&self, index: usize) -> Result<ArrayD<f32>> {
        let (name, stored) = self.graph.stored_at(index);
        let mut budget = bounds::Budget::for_unpacking(self.graph.file_size);
        match stored.read(self.graph.path.as_deref(), &mut budget)? {
            Literal::Floats(values) => Ok(values.into_owned()),
            Literal::Integers(_) => Err(Error::Unsupported(not_floats(name, "integer"))),
        }
    }

    fn external_files(&self) -> Vec<PathBuf> {
        let files = self.graph.values.iter().filter_map(|value| match &value.origin {
            Producer::Stored(stored) => stored.external_file(self.graph.path.as_deref()?),
            _ => None,
        });
        Vec::from_iter(files.collect::<BTreeSet<_>>())
    }
}
