//! A growing list of nodes and initialisers, in which no two names are the same.

use std::cell::RefCell;
use std::collections::HashSet;

use ndarray::{ArrayRef, Dimension, arr0};

use super::proto::{self, Attribute, TensorProto, data_type, integer, integers};
use crate::formats::unique;

/// One of the graph's values, as an index into its names.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Edge(usize);

/// An optional input that is left out. Its name is empty.
pub(super) const ABSENT: Edge = Edge(0);

/// Its methods take `&self`, so that calls nest as the formula does.
pub(super) struct NodeWriter(RefCell<Parts>);

#[derive(Default)]
struct Parts {
    graph: proto::GraphMessage,
    names: Vec<String>,
    value_names: HashSet<String>,
    node_names: HashSet<String>,
    /// The layer or port that new names start with.
    scope: String,
}

impl NodeWriter {
    /// No name that it makes up is among `ports`.
    pub fn new(ports: impl Iterator<Item = String>) -> Self {
        let (names, value_names) = (vec![String::new()], ports.collect());
        Self(RefCell::new(Parts { names, value_names, ..Parts::default() }))
    }

    pub fn enter(&self, scope: &str) {
        self.0.borrow_mut().scope = scope.into();
    }

    /// The value of exactly this name.
    pub fn named(&self, name: &str) -> Edge {
        let names = &mut self.0.borrow_mut().names;
        names.push(name.into());
        Edge(names.len() - 1)
    }

    fn fresh(&self, what: &str) -> Edge {
        let name = {
            let Parts { scope, value_names, .. } = &mut *self.0.borrow_mut();
            unique(&format!("{scope}/{what}"), value_names)
        };
        self.named(&name)
    }

    pub fn push(
        &self,
        operator: &str,
        inputs: &[Edge],
        outputs: &[Edge],
        attribute: Vec<Attribute>,
    ) {
        let Parts { graph, names, node_names, scope, .. } = &mut *self.0.borrow_mut();
        // The node with a layer's weights has that layer's name, for layer lists.
        let name = match operator {
            "RNN" | "GRU" | "LSTM" | "MatMul" | "Conv" => scope.clone(),
            "Gather" if attribute.is_empty() => scope.clone(),
            _ => format!("{scope}/{operator}"),
        };
        let given = inputs.iter().rposition(|&id| id != ABSENT).map_or(0, |last| last + 1);
        let [input, output] = [&inputs[..given], outputs]
            .map(|ids| ids.iter().map(|id| names[id.0].clone()).collect());
        let (name, op_type) = (unique(&name, node_names), operator.into());
        graph.node.push(proto::NodeMessage { input, output, name, op_type, attribute });
    }

    /// A node with an output for each of these words.
    pub fn several(
        &self,
        operator: &str,
        inputs: &[Edge],
        outputs: &[&str],
        attributes: Vec<Attribute>,
    ) -> Vec<Edge> {
        let outputs = Vec::from_iter(outputs.iter().map(|what| self.fresh(what)));
        self.push(operator, inputs, &outputs, attributes);
        outputs
    }

    pub fn with(
        &self,
        operator: &str,
        inputs: &[Edge],
        attributes: impl Into<Vec<Attribute>>,
    ) -> Edge {
        self.several(operator, inputs, &[operator], attributes.into())[0]
    }

    pub fn apply(&self, operator: &str, inputs: &[Edge]) -> Edge {
        self.with(operator, inputs, [])
    }

    fn store(&self, what: &str, data_type: i32, shape: &[usize], bytes: Vec<u8>) -> Edge {
        let id = self.fresh(what);
        let Parts { graph, names, .. } = &mut *self.0.borrow_mut();
        let (name, dims) = (names[id.0].clone(), shape.iter().map(|&size| size as i64).collect());
        let raw_data = bytes.into();
        graph.initializer.push(TensorProto {
            name,
            dims,
            data_type,
            raw_data,
            ..TensorProto::default()
        });
        id
    }

    /// An initialiser of this shape, from values in row-major order.
    pub fn floats(&self, what: &str, shape: &[usize], values: impl Iterator<Item = f32>) -> Edge {
        let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * size_of::<f32>());
        values.for_each(|value| bytes.extend(value.to_le_bytes()));
        self.store(what, data_type::FLOAT, shape, bytes)
    }

    pub fn array<D: Dimension>(&self, what: &str, array: &ArrayRef<f32, D>) -> Edge {
        self.floats(what, array.shape(), array.iter().copied())
    }

    pub fn number(&self, value: f32) -> Edge {
        self.array("number", &arr0(value))
    }

    pub fn list(&self, values: &[i64]) -> Edge {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.store("list", data_type::INT64, &[values.len()], bytes)
    }

    pub fn transpose(&self, x: Edge, order: &[i64]) -> Edge {
        self.with("Transpose", &[x], [integers("perm", order)])
    }

    /// A size of 0 keeps that axis as it is.
    pub fn reshape(&self, x: Edge, shape: &[usize]) -> Edge {
        let shape = Vec::from_iter(shape.iter().map(|&size| size as i64));
        self.apply("Reshape", &[x, self.list(&shape)])
    }

    pub fn concat(&self, parts: &[Edge], axis: i64) -> Edge {
        match parts {
            [only] => *only,
            _ => self.with("Concat", parts, [integer("axis", axis)]),
        }
    }

    pub fn slice(&self, x: Edge, axis: i64, [start, end, stride]: [i64; 3]) -> Edge {
        let [start, end, axis, stride] = [start, end, axis, stride].map(|it| self.list(&[it]));
        self.apply("Slice", &[x, start, end, axis, stride])
    }

    /// One index of an axis, which goes.
    pub fn pick(&self, x: Edge, axis: i64, index: i64) -> Edge {
        self.with("Gather", &[x, self.index(index)], [integer("axis", axis)])
    }

    pub fn index(&self, index: i64) -> Edge {
        self.store("index", data_type::INT64, &[], index.to_le_bytes().into())
    }

    pub fn reduce(&self, operator: &str, x: Edge, axis: i64, keeps_axis: bool) -> Edge {
        let keeps = integer("keepdims", keeps_axis.into());
        // In opset 17 only the sum takes its axes as an input.
        match operator {
            "ReduceSum" => self.with(operator, &[x, self.list(&[axis])], [keeps]),
            _ => self.with(operator, &[x], [integers("axes", &[axis]), keeps]),
        }
    }

    /// `[size, 1, ...]` with this many ones, for an Expand to the size of an axis of `x`.
    pub fn size_of_axis(&self, x: Edge, axis: i64, ones: usize) -> Edge {
        let size = self.with("Shape", &[x], [integer("start", axis), integer("end", axis + 1)]);
        if ones == 0 { size } else { self.concat(&[size, self.list(&vec![1; ones])], 0) }
    }

    /// The nodes and initialisers that these values need.
    pub fn finish(self, outputs: impl Iterator<Item = String>) -> proto::GraphMessage {
        let (mut graph, mut needed) = (self.0.into_inner().graph, HashSet::<_>::from_iter(outputs));
        graph.node.reverse();
        graph.node.retain(|node| {
            let is_needed = node.output.iter().any(|name| needed.contains(name));
            if is_needed {
                needed.extend(node.input.iter().cloned());
            }
            is_needed
        });
        graph.node.reverse();
        graph.initializer.retain(|tensor| needed.contains(&tensor.name));
        graph
    }
}
