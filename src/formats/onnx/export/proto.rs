//! The messages of `onnx.proto` as they are written. The importer's lack the types and names that a
//! runtime needs, and would leave out an attribute whose value is zero.

use prost::Message;

pub(super) use crate::formats::onnx::proto::{OperatorSet, TensorProto, data_type};

#[derive(Message)]
pub(super) struct ModelMessage {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(string, tag = "2")]
    pub producer_name: String,
    #[prost(string, tag = "3")]
    pub producer_version: String,
    #[prost(message, required, tag = "7")]
    pub graph: GraphMessage,
    #[prost(message, required, tag = "8")]
    pub opset_import: OperatorSet,
}

#[derive(Message)]
pub(super) struct GraphMessage {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeMessage>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<ValueInfo>,
}

#[derive(Message)]
pub(super) struct NodeMessage {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<Attribute>,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(float, optional, tag = "2")]
    float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    integer: Option<i64>,
    #[prost(string, optional, tag = "4")]
    text: Option<String>,
    #[prost(float, repeated, tag = "7")]
    floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    integers: Vec<i64>,
    #[prost(string, repeated, tag = "9")]
    texts: Vec<String>,
    /// An `AttributeType`.
    #[prost(int32, tag = "20")]
    kind: i32,
}

#[derive(Message)]
pub(super) struct ValueInfo {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    kind: Type,
}

#[derive(Message)]
struct Type {
    #[prost(message, required, tag = "1")]
    tensor: TensorType,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    elem_type: i32,
    #[prost(message, required, tag = "2")]
    shape: ShapeMessage,
}

#[derive(Message)]
struct ShapeMessage {
    #[prost(message, repeated, tag = "1")]
    dim: Vec<Dimension>,
}

#[derive(Message)]
pub(super) struct Dimension {
    #[prost(int64, optional, tag = "1")]
    dim_value: Option<i64>,
    #[prost(string, optional, tag = "2")]
    dim_param: Option<String>,
}

impl ValueInfo {
    pub fn new(name: &str, elem_type: i32, dim: Vec<Dimension>) -> Self {
        let tensor = TensorType { elem_type, shape: ShapeMessage { dim } };
        Self { name: name.into(), kind: Type { tensor } }
    }
}

impl Dimension {
    pub fn fixed(size: usize) -> Self {
        Self { dim_value: Some(size as i64), dim_param: None }
    }

    pub fn free(name: impl Into<String>) -> Self {
        Self { dim_value: None, dim_param: Some(name.into()) }
    }
}

fn attribute(name: &str, kind: i32) -> Attribute {
    Attribute { name: name.into(), kind, ..Attribute::default() }
}

pub(super) fn float(name: &str, value: f32) -> Attribute {
    Attribute { float: Some(value), ..attribute(name, 1) }
}

pub(super) fn integer(name: &str, value: i64) -> Attribute {
    Attribute { integer: Some(value), ..attribute(name, 2) }
}

pub(super) fn text(name: &str, value: &str) -> Attribute {
    Attribute { text: Some(value.into()), ..attribute(name, 3) }
}

pub(super) fn floats(name: &str, floats: Vec<f32>) -> Attribute {
    Attribute { floats, ..attribute(name, 6) }
}

pub(super) fn integers(name: &str, values: &[i64]) -> Attribute {
    Attribute { integers: values.into(), ..attribute(name, 7) }
}

pub(super) fn texts(name: &str, texts: Vec<String>) -> Attribute {
    Attribute { texts, ..attribute(name, 8) }
}
