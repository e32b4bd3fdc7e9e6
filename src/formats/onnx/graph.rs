//! The graph as one list of nodes, branches included, with every name resolved to its value.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ndarray::{arr0, arr1};
use prost::Message;

use super::proto::{self, AttributeProto, Nesting};
use super::stored::{Literal, Stored};
use crate::formats::{bounds, damaged, shown, unique};
use crate::{Error, Result, limits};

const MOST_FIELDS: usize = 1 << 22;
const OLDEST_OPSET: i64 = 7;

/// An index into [`OnnxGraph::values`]. A node's inputs come before its outputs.
pub(super) type TensorId = usize;

#[derive(Default)]
pub(super) struct OnnxGraph {
    pub nodes: Vec<OnnxNode>,
    pub values: Vec<OnnxValue>,
    pub outputs: Vec<(String, TensorId)>,
    /// The initialisers and the outputs of Constant nodes.
    pub stored: Vec<(String, TensorId)>,
    pub producer: String,
    pub opset: i64,
    pub has_functions: bool,
    /// Of the model's file, beside which its external data lies.
    pub path: Option<PathBuf>,
    pub file_size: usize,
}

pub(super) struct OnnxValue {
    pub origin: Producer,
    /// Whether it depends on the content of a graph input, and not only on its shape.
    pub is_dynamic: bool,
    /// The nodes that take it.
    pub users: Vec<usize>,
}

pub(super) enum Producer {
    /// A name, and the declared size of each axis that has one.
    Input(String, Option<Vec<Option<usize>>>),
    Stored(Stored),
    /// A node, and which of its outputs.
    Output(usize, usize),
}

pub(super) struct OnnxNode {
    pub name: String,
    /// With its domain in front, if that is not the standard one.
    pub operator: String,
    inputs: Vec<Option<TensorId>>,
    pub outputs: Vec<TensorId>,
    pub attributes: Vec<AttributeProto>,
    /// The outputs of each subgraph, by the attribute that holds it.
    pub branches: HashMap<String, Vec<TensorId>>,
}

impl OnnxGraph {
    pub fn parse(bytes: Bytes, path: Option<&Path>) -> Result<Self> {
        limits::check(
            "the number of fields in the ONNX file",
            MOST_FIELDS,
            Nesting::Model.count(&bytes, 0),
        )?;
        let file_size = bytes.len();
        let model = proto::ModelProto::decode(bytes).map_err(|error| {
            // The reason comes after a path of fields, which can be very long.
            damaged("ONNX", error.to_string().rsplit(": ").next().unwrap_or_default())
        })?;
        let opset =
            model.opset_import.iter().find(|set| is_standard(&set.domain)).map(|set| set.version);
        let (Some(main), Some(opset)) = (model.graph, opset) else {
            return Err(damaged("ONNX", "it has no graph or no opset"));
        };
        if opset < OLDEST_OPSET {
            return Err(Error::Unsupported(format!(
                "ONNX opset {opset} is not supported; convert the file to opset 9 or later with onnx.version_converter"
            )));
        }
        let (has_functions, path) = (!model.functions.is_empty(), path.map(Path::to_path_buf));
        let producer = String::from_utf8_lossy(&model.producer_name).into();
        let mut graph = Self { producer, opset, has_functions, path, file_size, ..Self::default() };
        let names: Vec<_> = main.output.iter().map(|output| output.name.clone()).collect();
        let outputs = graph.add(main, &mut Vec::new(), &mut HashSet::new())?;
        graph.outputs = names.into_iter().zip(outputs).collect();
        Ok(graph)
    }

    /// Adds a graph or subgraph and returns its outputs. The decoder has bounded the nesting.
    fn add(
        &mut self,
        graph: proto::GraphProto,
        scopes: &mut Vec<HashMap<String, TensorId>>,
        taken: &mut HashSet<String>,
    ) -> Result<Vec<TensorId>> {
        let mut scope = HashMap::new();
        for tensor in graph.initializer {
            let name = tensor.name.clone();
            let id = self.push_stored(Some(&name), Stored::new(tensor)?);
            scope.insert(name, id);
        }
        for proto::ValueInfoProto { name, kind } in graph.input {
            let size = |axis: &proto::DimensionProto| {
                usize::try_from(axis.dim_value).ok().filter(|&size| size > 0)
            };
            let shape = kind
                .and_then(|kind| kind.tensor?.shape)
                .map(|shape| shape.dim.iter().map(size).collect());
            scope
                .entry(name.clone())
                .or_insert_with(|| self.push(Producer::Input(name, shape), true));
        }
        scopes.push(scope);
        for mut node in graph.node {
            limits::check("the number of ONNX nodes", bounds::PARTS, self.nodes.len())?;
            let names = std::mem::take(&mut node.output);
            let value = node.attribute.first_mut().filter(|_| node.op_type == "Constant");
            let outputs = match value.and_then(literal) {
                Some(stored) => vec![self.push_stored(names.first(), stored?)],
                None => self.add_node(node, names.len(), scopes, taken)?,
            };
            scopes.last_mut().expect("just pushed").extend(names.into_iter().zip(outputs));
        }
        let outputs = graph.output.iter().map(|output| resolve(scopes, &output.name)).collect();
        scopes.pop();
        outputs
    }

    fn add_node(
        &mut self,
        mut node: proto::NodeProto,
        outputs: usize,
        scopes: &mut Vec<HashMap<String, TensorId>>,
        taken: &mut HashSet<String>,
    ) -> Result<Vec<TensorId>> {
        let mut branches = HashMap::new();
        for attribute in &mut node.attribute {
            if let Some(branch) = attribute.graph.take() {
                branches.insert(attribute.name.clone(), self.add(*branch, scopes, taken)?);
            }
        }
        let inputs = node
            .input
            .iter()
            .map(|name| (!name.is_empty()).then(|| resolve(scopes, name)).transpose());
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        let operator = if is_standard(&node.domain) {
            node.op_type
        } else {
            format!("{}.{}", node.domain, node.op_type)
        };
        let index = self.nodes.len();
        let mut sources = inputs.iter().flatten().chain(branches.values().flatten());
        let is_dynamic = operator != "Shape" && sources.any(|&id| self.values[id].is_dynamic);
        inputs.iter().flatten().for_each(|&id| self.values[id].users.push(index));
        let outputs: Vec<_> =
            (0..outputs).map(|slot| self.push(Producer::Output(index, slot), is_dynamic)).collect();
        let name = if node.name.is_empty() { format!("{operator}_{index}") } else { node.name };
        let name = unique(&name, taken);
        self.nodes.push(OnnxNode {
            name,
            operator,
            inputs,
            outputs: outputs.clone(),
            attributes: node.attribute,
            branches,
        });
        Ok(outputs)
    }

    fn push(&mut self, origin: Producer, is_dynamic: bool) -> TensorId {
        self.values.push(OnnxValue { origin, is_dynamic, users: Vec::new() });
        self.values.len() - 1
    }

    fn push_stored(&mut self, name: Option<&String>, stored: Stored) -> TensorId {
        let id = self.push(Producer::Stored(stored), false);
        self.stored.extend(name.map(|name| (name.clone(), id)));
        id
    }

    /// The name and content of the tensor at this index of [`stored`](Self::stored).
    pub fn stored_at(&self, index: usize) -> (&str, &Stored) {
        let (name, id) = &self.stored[index];
        let Producer::Stored(stored) = &self.values[*id].origin else {
            unreachable!("only `push_stored` adds to the list")
        };
        (name, stored)
    }

    /// The node that computes a value, and which of its outputs that is.
    pub fn producer(&self, id: TensorId) -> Option<(&OnnxNode, usize)> {
        match self.values[id].origin {
            Producer::Output(node, slot) => Some((&self.nodes[node], slot)),
            _ => None,
        }
    }

    /// [`producer`](Self::producer), looking through a few changes of type.
    pub fn past_casts(&self, id: TensorId) -> Option<(&OnnxNode, usize)> {
        let producers =
            std::iter::successors(self.producer(id), |(node, _)| self.producer(node.optional(0)?));
        producers.take(8).find(|(node, _)| !matches!(&*node.operator, "Cast" | "Identity"))
    }

    pub fn is_dynamic(&self, id: TensorId) -> bool {
        self.values[id].is_dynamic
    }
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn resolve(scopes: &[HashMap<String, TensorId>], name: &str) -> Result<TensorId> {
    let found = scopes.iter().rev().find_map(|scope| scope.get(name).copied());
    found.ok_or_else(|| damaged("ONNX", format_args!("`{name}` is used before any node makes it")))
}

/// The value of a Constant node.
fn literal(attribute: &mut AttributeProto) -> Option<Result<Stored>> {
    Some(Ok(Stored::Ready(match &*attribute.name {
        "value" => return attribute.tensor.take().map(|tensor| Stored::new(*tensor)),
        "value_float" => Literal::Floats(arr0(attribute.float).into_dyn().into()),
        "value_floats" => Literal::Floats(arr1(&attribute.floats).into_dyn().into()),
        "value_int" => Literal::Integers(arr0(attribute.integer).into_dyn().into()),
        "value_ints" => Literal::Integers(arr1(&attribute.integers).into_dyn().into()),
        _ => return None,
    })))
}

impl OnnxNode {
    pub fn is_recurrent(&self) -> bool {
        matches!(&*self.operator, "RNN" | "GRU" | "LSTM")
    }

    pub fn inputs(&self) -> impl Iterator<Item = TensorId> {
        self.inputs.iter().flatten().copied()
    }

    /// How many inputs it lists, with those that it leaves empty.
    pub fn input_slots(&self) -> usize {
        self.inputs.len()
    }

    pub fn optional(&self, slot: usize) -> Option<TensorId> {
        *self.inputs.get(slot)?
    }

    pub fn input(&self, slot: usize) -> Result<TensorId> {
        self.optional(slot).ok_or_else(|| self.refuse("lacks an input"))
    }

    pub fn attribute(&self, name: &str) -> Option<&AttributeProto> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.integer)
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.float)
    }

    /// `reason` continues a sentence about the node.
    pub fn refuse(&self, reason: &str) -> Error {
        Error::Unsupported(format!(
            "{} node `{}` {reason}",
            shown(&self.operator),
            shown(&self.name)
        ))
    }
}
