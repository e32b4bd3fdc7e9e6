//! The architecture as a file holds it, in each version of the format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Definition, LayerTraining};
use crate::{
    Activation, Direction, NormKind, Operation, Padding, PortAxis, Precision, Rule, Selector,
    Value, Window,
};

pub(super) const VERSION: u64 = 2;

#[derive(Deserialize)]
pub(super) struct Versioned {
    pub format_version: u64,
}

/// A graph.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GraphHeader {
    pub format_version: u64,
    pub inputs: Vec<InputRecord>,
    /// Each layer's name, what it is, and the values that it reads.
    pub layers: Vec<(String, Record, Vec<Value>)>,
    pub outputs: Vec<(String, Value)>,
    /// For each layer that does not train as usual, its index and how it does.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub training: BTreeMap<usize, LayerTraining>,
    /// The layout of each output; `None` for the batch-first one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output_layouts: Vec<Option<Vec<PortAxis>>>,
    pub reversed_output: bool,
    /// `None` for f32.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precision: Option<Precision>,
    pub extra: serde_json::Value,
}

/// Version 1: a chain.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ChainHeader {
    #[serde(rename = "format_version")]
    _format_version: u64,
    pub layers: Vec<(String, Record)>,
    pub padding: Option<PaddingRecord>,
    pub reversed_output: bool,
    pub extra: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct InputRecord {
    pub name: String,
    /// `None` for tokens.
    pub features: Option<usize>,
    pub has_time: bool,
    pub padding: Option<PaddingRecord>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reads_padding: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Vec<PortAxis>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lengths: Option<String>,
}

/// JSON has no infinite numbers, so those get names.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum PaddingRecord {
    Token(u32),
    Value(f32),
    Infinity,
    NegativeInfinity,
}

impl From<Padding> for PaddingRecord {
    fn from(padding: Padding) -> Self {
        match padding {
            Padding::Token(token) => Self::Token(token),
            Padding::Value(f32::INFINITY) => Self::Infinity,
            Padding::Value(f32::NEG_INFINITY) => Self::NegativeInfinity,
            Padding::Value(value) => Self::Value(value),
        }
    }
}

impl From<PaddingRecord> for Padding {
    fn from(record: PaddingRecord) -> Self {
        match record {
            PaddingRecord::Token(token) => Self::Token(token),
            PaddingRecord::Value(value) => Self::Value(value),
            PaddingRecord::Infinity => Self::Value(f32::INFINITY),
            PaddingRecord::NegativeInfinity => Self::Value(f32::NEG_INFINITY),
        }
    }
}

/// A layer, with the name of a tensor in place of each array.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Record {
    Embedding {
        table: String,
    },
    Dense {
        weights: String,
        bias: Option<String>,
        activation: Activation,
    },
    Recurrent {
        direction: Direction,
        cells: Vec<CellRecord>,
    },
    Activation(Activation),
    Dropout(f32),
    Select(Selector),
    Convolution {
        weights: String,
        bias: Option<String>,
        window: Window,
        groups: usize,
        activation: Activation,
    },
    Norm {
        kind: NormKind,
        epsilon: f32,
        scale: Option<String>,
        shift: Option<String>,
    },
    Rescale {
        scale: String,
        shift: String,
    },
    Prelu {
        slopes: String,
    },
    Constant {
        values: String,
        trainable: bool,
    },
    Operation(Operation),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CellRecord {
    pub rule: Rule,
    pub clip: Option<f32>,
    pub input_weights: String,
    pub recurrent_weights: Option<String>,
    pub input_bias: Option<String>,
    pub recurrent_bias: Option<String>,
    pub projection: Option<String>,
    pub peepholes: Option<String>,
    pub first_hidden: Option<String>,
    pub first_cell: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vectors: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heads: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub equations: Option<Definition>,
}
