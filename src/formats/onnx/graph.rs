//! The graph as one list of nodes, branches included, with every name resolved to its value.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ndarray::{arr0, arr1};
use prost::Message;

use super::proto::{self, AttributeProto, Nesting, data_type};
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
    pub inputs: Vec<GraphInput>,
    pub outputs: Vec<(String, TensorId)>,
    /// The values of the main graph, by name.
    pub names: HashMap<String, TensorId>,
    /// The initialisers and the outputs of Constant nodes.
    pub stored: Vec<(String, TensorId)>,
    pub opset: i64,
    pub has_functions: bool,
    /// Of the model's file, beside which its external data lies.
    pub path: Option<PathBuf>,
    pub file_size: usize,
}

pub(super) struct OnnxValue {
    pub origin: Producer,
    /// Whether it is computed at run time. All else follows from weights, shapes and switches.
    pub is_dynamic: bool,
    /// The nodes that take it.
    pub users: Vec<usize>,
}

pub(super) enum Producer {
    /// An index into [`OnnxGraph::inputs`].
    Input(usize),
    /// An input of the body of a Loop or Scan.
    Carried,
    Stored(Stored),
    /// A node, and which of its outputs.
    Output(usize, usize),
}

pub(super) struct GraphInput {
    pub name: String,
    pub id: TensorId,
    /// `None` if it does not even declare its number of axes.
    pub shape: Option<Vec<DeclaredSize>>,
    pub is_integer: bool,
    /// Whether it is one integer that picks a branch, and so is fixed at load.
    pub is_switch: bool,
}

#[derive(Clone, PartialEq)]
pub(super) enum DeclaredSize {
    Fixed(usize),
    /// With its name, which may be empty.
    Open(Bytes),
}

#[derive(Default)]
pub(super) struct OnnxNode {
    pub name: String,
    /// With its domain in front, if that is not the standard one.
    pub operator: String,
    inputs: Vec<Option<TensorId>>,
    pub outputs: Vec<TensorId>,
    pub attributes: Vec<AttributeProto>,
    /// The outputs of each subgraph, by the attribute that holds it.
    pub branches: HashMap<String, Vec<TensorId>>,
    /// The inputs of its body. One that the body only hands on is the value from outside.
    pub body_inputs: Vec<TensorId>,
    /// The nodes of its subgraphs.
    pub inner: Range<usize>,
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
        let mut graph = Self { opset, has_functions, path, file_size, ..Self::default() };
        let names: Vec<_> = main.output.iter().map(|output| output.name.clone()).collect();
        let mut scopes = Vec::new();
        let (_, outputs) = graph.add(main, &[], &mut scopes, &mut HashSet::new())?;
        graph.names = scopes.pop().unwrap_or_default();
        graph.outputs = names.into_iter().zip(outputs).collect();
        graph.mark_switches();
        graph.mark_dynamic();
        Ok(graph)
    }

    /// Adds a graph or subgraph, whose scope it leaves open, and returns its inputs and outputs.
    /// `outer` are the values that some of its inputs stand for. The decoder has bounded the nesting.
    fn add(
        &mut self,
        graph: proto::GraphProto,
        outer: &[Option<TensorId>],
        scopes: &mut Vec<HashMap<String, TensorId>>,
        taken: &mut HashSet<String>,
    ) -> Result<(Vec<TensorId>, Vec<TensorId>)> {
        let (mut scope, mut inputs) = (HashMap::new(), Vec::new());
        for tensor in graph.initializer {
            let name = tensor.name.clone();
            let id = self.push_stored(Some(&name), Stored::new(tensor)?);
            scope.insert(name, id);
        }
        for (slot, input) in graph.input.into_iter().enumerate() {
            inputs.push(*scope.entry(input.name.clone()).or_insert_with(
                || match outer.get(slot) {
                    _ if scopes.is_empty() => self.push_input(input),
                    Some(&Some(id)) => id,
                    _ => self.push(Producer::Carried),
                },
            ));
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
        let outputs = graph.output.iter().map(|output| resolve(scopes, &output.name));
        Ok((inputs, outputs.collect::<Result<_>>()?))
    }

    fn add_node(
        &mut self,
        mut node: proto::NodeProto,
        outputs: usize,
        scopes: &mut Vec<HashMap<String, TensorId>>,
        taken: &mut HashSet<String>,
    ) -> Result<Vec<TensorId>> {
        let inputs = node
            .input
            .iter()
            .map(|name| (!name.is_empty()).then(|| resolve(scopes, name)).transpose());
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        let (mut branches, mut body_inputs, first_inner) =
            (HashMap::new(), Vec::new(), self.nodes.len());
        for attribute in &mut node.attribute {
            let Some(branch) = attribute.graph.take() else { continue };
            let outer =
                if node.op_type == "Loop" { invariants(&branch, &inputs) } else { Vec::new() };
            let (own_inputs, outputs) = self.add(*branch, &outer, scopes, taken)?;
            scopes.pop();
            branches.insert(attribute.name.clone(), outputs);
            body_inputs = own_inputs;
        }
        let operator = if is_standard(&node.domain) {
            node.op_type
        } else {
            format!("{}.{}", node.domain, node.op_type)
        };
        let index = self.nodes.len();
        inputs.iter().flatten().for_each(|&id| self.values[id].users.push(index));
        let outputs: Vec<_> =
            (0..outputs).map(|slot| self.push(Producer::Output(index, slot))).collect();
        let name = if node.name.is_empty() { format!("{operator}_{index}") } else { node.name };
        let name = unique(&name, taken);
        self.nodes.push(OnnxNode {
            name,
            operator,
            inputs,
            outputs: outputs.clone(),
            attributes: node.attribute,
            branches,
            body_inputs,
            inner: first_inner..index,
        });
        Ok(outputs)
    }

    fn push_input(
        &mut self,
        proto::ValueInfoProto { name, kind }: proto::ValueInfoProto,
    ) -> TensorId {
        let size = |axis: proto::DimensionProto| match usize::try_from(axis.dim_value) {
            Ok(size @ 1..) => DeclaredSize::Fixed(size),
            _ => DeclaredSize::Open(axis.dim_param),
        };
        let tensor = kind.and_then(|kind| kind.tensor).unwrap_or_default();
        let id = self.push(Producer::Input(self.inputs.len()));
        self.inputs.push(GraphInput {
            name,
            id,
            shape: tensor.shape.map(|shape| shape.dim.into_iter().map(size).collect()),
            is_integer: tensor.elem_type != 0 && !data_type::is_float(tensor.elem_type.into()),
            is_switch: false,
        });
        id
    }

    fn mark_switches(&mut self) {
        let conditions = self.nodes.iter().filter(|node| node.operator == "If");
        let conditions = conditions.filter_map(|node| node.optional(0));
        for input in self.inputs_behind(conditions, OnnxNode::is_foldable) {
            let input = &mut self.inputs[input];
            let is_one = |shape: &Vec<_>| shape.iter().all(|size| *size == DeclaredSize::Fixed(1));
            input.is_switch = input.is_integer && input.shape.as_ref().is_some_and(is_one);
        }
    }

    fn mark_dynamic(&mut self) {
        for id in 0..self.values.len() {
            self.values[id].is_dynamic = match self.values[id].origin {
                Producer::Input(input) => !self.inputs[input].is_switch,
                Producer::Carried => true,
                Producer::Stored(_) => false,
                Producer::Output(node, 0) => {
                    let node = &self.nodes[node];
                    let mut sources =
                        node.inputs().chain(node.branches.values().flatten().copied());
                    !node.reads_shape()
                        && (!node.is_foldable() || sources.any(|it| self.is_dynamic(it)))
                }
                Producer::Output(..) => self.is_dynamic(id - 1),
            };
        }
    }

    /// The inputs whose content reaches these values through such nodes alone.
    pub fn inputs_behind(
        &self,
        values: impl Iterator<Item = TensorId>,
        passes: impl Fn(&OnnxNode) -> bool,
    ) -> Vec<usize> {
        let (mut pending, mut seen, mut found) =
            (Vec::from_iter(values), HashSet::new(), Vec::new());
        while let Some(id) = pending.pop() {
            match self.values[id].origin {
                Producer::Input(input) => found.push(input),
                Producer::Output(index, _) if seen.insert(index) => {
                    let node = &self.nodes[index];
                    if passes(node) && !node.reads_shape() {
                        pending
                            .extend(node.inputs().chain(node.branches.values().flatten().copied()));
                    }
                }
                _ => {}
            }
        }
        found
    }

    fn push(&mut self, origin: Producer) -> TensorId {
        self.values.push(OnnxValue { origin, is_dynamic: false, users: Vec::new() });
        self.values.len() - 1
    }

    fn push_stored(&mut self, name: Option<&String>, stored: Stored) -> TensorId {
        let id = self.push(Producer::Stored(stored));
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

    pub fn is_dynamic(&self, id: TensorId) -> bool {
        self.values[id].is_dynamic
    }
}

/// For each input of a Loop's body, the value from outside if the body hands it on unchanged.
fn invariants(body: &proto::GraphProto, outer: &[Option<TensorId>]) -> Vec<Option<TensorId>> {
    let copies = body.node.iter().filter(|node| node.op_type == "Identity");
    let copies =
        HashMap::<_, _>::from_iter(copies.filter_map(|it| it.output.first().zip(it.input.first())));
    let carried = body.input.iter().zip(outer).skip(2).zip(body.output.iter().skip(1));
    let carried = carried.map(|((input, &outer), output)| {
        outer
            .filter(|_| output.name == input.name || copies.get(&output.name) == Some(&&input.name))
    });
    [None, None].into_iter().chain(carried).collect()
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
    /// What stands for an output of the graph where a node would be blamed.
    pub fn of_output(name: &str) -> Self {
        Self { name: name.into(), operator: "Output".into(), ..Self::default() }
    }

    pub fn is_recurrent(&self) -> bool {
        matches!(&*self.operator, "RNN" | "GRU" | "LSTM")
    }

    pub fn is_loop(&self) -> bool {
        matches!(&*self.operator, "Loop" | "Scan")
    }

    pub fn reads_shape(&self) -> bool {
        matches!(&*self.operator, "Shape" | "Size")
    }

    pub fn text(&self, name: &str) -> Option<&[u8]> {
        self.attribute(name).map(|attribute| &*attribute.text)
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
