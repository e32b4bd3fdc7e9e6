//! The fields of `onnx.proto` that the importer reads, under the specification's tags.

use bytes::Bytes;
use prost::Message;

#[derive(Message)]
pub(super) struct ModelProto {
    #[prost(bytes = "bytes", tag = "2")]
    pub producer_name: Bytes,
    #[prost(message, optional, tag = "7")]
    pub graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "8")]
    pub opset_import: Vec<OperatorSet>,
    #[prost(bytes = "bytes", repeated, tag = "25")]
    pub functions: Vec<Bytes>,
}

#[derive(Message)]
pub(super) struct OperatorSet {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
pub(super) struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeProto>,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<ValueInfoProto>,
}

#[derive(Message)]
pub(super) struct NodeProto {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<AttributeProto>,
    #[prost(string, tag = "7")]
    pub domain: String,
}

#[derive(Message)]
pub(super) struct AttributeProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, tag = "2")]
    pub float: f32,
    #[prost(int64, tag = "3")]
    pub integer: i64,
    #[prost(bytes = "vec", tag = "4")]
    pub text: Vec<u8>,
    #[prost(message, optional, boxed, tag = "5")]
    pub tensor: Option<Box<TensorProto>>,
    #[prost(message, optional, boxed, tag = "6")]
    pub graph: Option<Box<GraphProto>>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub integers: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "9")]
    pub texts: Vec<Vec<u8>>,
}

#[derive(Clone, Message)]
pub(super) struct TensorProto {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(float, repeated, tag = "4")]
    pub float_data: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    pub int64_data: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub raw_data: Bytes,
    #[prost(double, repeated, tag = "10")]
    pub double_data: Vec<f64>,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<EntryProto>,
    #[prost(int32, tag = "14")]
    pub data_location: i32,
}

#[derive(Clone, Message)]
pub(super) struct EntryProto {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub(super) struct ValueInfoProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub kind: Option<TypeProto>,
}

#[derive(Message)]
pub(super) struct TypeProto {
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorTypeProto>,
}

#[derive(Message)]
pub(super) struct TensorTypeProto {
    #[prost(int32, tag = "1")]
    pub elem_type: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<ShapeProto>,
}

#[derive(Message)]
pub(super) struct ShapeProto {
    #[prost(message, repeated, tag = "1")]
    pub dim: Vec<DimensionProto>,
}

#[derive(Message)]
pub(super) struct DimensionProto {
    /// Zero or negative for a size that is not fixed.
    #[prost(int64, tag = "1")]
    pub dim_value: i64,
    #[prost(bytes = "bytes", tag = "2")]
    pub dim_param: Bytes,
}

/// Values of `TensorProto.DataType`.
pub(super) mod data_type {
    pub const FLOAT: i32 = 1;
    pub const INT32: i32 = 6;
    pub const INT64: i32 = 7;
    pub const BOOL: i32 = 9;
    pub const FLOAT16: i32 = 10;
    pub const DOUBLE: i32 = 11;
    pub const UINT32: i32 = 12;
    pub const UINT64: i32 = 13;
    pub const BFLOAT16: i32 = 16;

    /// Whether the type keeps every token of the largest vocabulary as it is.
    pub fn holds_tokens(code: i64) -> bool {
        [INT32, INT64, UINT32, UINT64, FLOAT, DOUBLE].map(i64::from).contains(&code)
    }

    pub fn name(code: i64) -> String {
        const NAMES: [&str; 17] = [
            "undefined",
            "float32",
            "uint8",
            "int8",
            "uint16",
            "int16",
            "int32",
            "int64",
            "string",
            "bool",
            "float16",
            "float64",
            "uint32",
            "uint64",
            "complex64",
            "complex128",
            "bfloat16",
        ];
        let name = usize::try_from(code).ok().and_then(|code| NAMES.get(code));
        name.map_or_else(|| format!("data type {code}"), |&name| name.into())
    }

    pub fn is_float(code: i64) -> bool {
        [FLOAT, FLOAT16, DOUBLE, BFLOAT16].map(i64::from).contains(&code)
    }
}

/// Which field of a message holds which other message, as far as the structs above nest.
#[derive(Clone, Copy)]
pub(super) enum Nesting {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    /// So many levels of a [`ValueInfoProto`] still lie below.
    Below(u8),
}

impl Nesting {
    /// The messages and strings that decoding would allocate. Two bytes of a file can stand for a
    /// struct of hundreds, so they are counted first. It stops at damage, which decoding reports.
    pub fn count(self, mut bytes: &[u8], depth: usize) -> usize {
        use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
        let mut count = 1;
        while let Ok((tag, wire)) = decode_key(&mut bytes) {
            if wire != WireType::LengthDelimited {
                match skip_field(wire, tag, &mut bytes, DecodeContext::default()) {
                    Ok(()) => continue,
                    Err(_) => break,
                }
            }
            let length =
                decode_varint(&mut bytes).ok().and_then(|length| usize::try_from(length).ok());
            let Some(field) = length.and_then(|length| bytes.split_off(..length)) else { break };
            let inner = match (self, tag) {
                (Self::Model, 7) | (Self::Attribute, 6) => Some(Self::Graph),
                (Self::Graph, 1) => Some(Self::Node),
                (Self::Node, 5) => Some(Self::Attribute),
                (Self::Graph | Self::Attribute, 5) => Some(Self::Tensor),
                (Self::Graph, 11 | 12) => Some(Self::Below(3)),
                (Self::Below(levels @ 1..), 1 | 2) => Some(Self::Below(levels - 1)),
                _ => None,
            };
            // Decoding refuses anything nested deeper than 100.
            count += inner.filter(|_| depth < 100).map_or(1, |inner| inner.count(field, depth + 1));
        }
        count
    }
}
