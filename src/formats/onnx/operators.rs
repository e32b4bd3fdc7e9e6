//! Every operator that the importer knows, with all that a node of it may have. Anything else is
//! refused by name. The entries follow ONNX's operator schemas from opset 7 on.

use super::graph::{OnnxGraph, OnnxNode};
use super::proto::AttributeProto;
use super::states::moves_values;
use crate::formats::shown;
use crate::{Direction, Result};

/// What an operator may work on.
#[derive(Clone, Copy, PartialEq)]
enum Operands {
    /// The model's data, whose values it changes or picks from.
    Data,
    /// The model's data, which keeps all its values.
    Unchanged,
    /// Only weights, shapes, states or lengths.
    Other,
}

struct Operator {
    names: &'static [&'static str],
    operands: Operands,
    most_inputs: usize,
    /// The attributes that the importer reads.
    used: &'static [&'static str],
    /// Those that cannot change a result.
    harmless: &'static [&'static str],
}

const fn operator(
    names: &'static [&'static str],
    operands: Operands,
    most_inputs: usize,
    used: &'static [&'static str],
) -> Operator {
    Operator { names, operands, most_inputs, used, harmless: &[] }
}

/// RNN, GRU and LSTM have these as well as their own.
const RECURRENT: [&str; 7] = [
    "activation_alpha",
    "activation_beta",
    "activations",
    "clip",
    "direction",
    "hidden_size",
    "layout",
];

const OPERATORS: &[Operator] = {
    use Operands::{Data, Other, Unchanged};
    &[
        operator(&["RNN"], Data, 6, &[]),
        operator(&["GRU"], Data, 6, &["linear_before_reset"]),
        operator(&["LSTM"], Data, 8, &["input_forget"]),
        operator(&["MatMul", "Add", "Sub", "Mul", "Div"], Data, 2, &[]),
        operator(&["Gemm"], Data, 3, &["alpha", "beta", "transA", "transB"]),
        operator(&["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], Data, 1, &[]),
        operator(&["Elu", "LeakyRelu", "ThresholdedRelu"], Data, 1, &["alpha"]),
        operator(&["HardSigmoid", "Affine", "ScaledTanh"], Data, 1, &["alpha", "beta"]),
        operator(&["Softmax", "LogSoftmax"], Data, 1, &["axis"]),
        // The data is only reduced over one named axis.
        Operator {
            harmless: &["noop_with_empty_axes"],
            ..operator(&["ReduceSum", "ReduceMean"], Data, 2, &["axes", "keepdims"])
        },
        operator(&["Gather"], Data, 2, &["axis"]),
        operator(&["Slice"], Data, 5, &["axes", "ends", "starts"]),
        // The node's outputs give the same number.
        Operator {
            harmless: &["num_outputs"],
            ..operator(&["Split"], Data, 2, &["axis", "split"])
        },
        operator(&["Concat"], Data, usize::MAX, &["axis"]),
        operator(&["If"], Data, 1, &["then_branch", "else_branch"]),
        operator(&["Identity"], Unchanged, 1, &[]),
        // Both are for 8-bit floats, which are refused.
        Operator {
            harmless: &["saturate", "round_mode"],
            ..operator(&["Cast"], Unchanged, 1, &["to"])
        },
        Operator { harmless: &["ratio", "seed"], ..operator(&["Dropout"], Unchanged, 3, &[]) },
        operator(&["Transpose"], Unchanged, 1, &["perm"]),
        operator(&["Squeeze", "Unsqueeze"], Unchanged, 2, &["axes"]),
        operator(&["Reshape"], Unchanged, 2, &["allowzero"]),
        operator(&["Flatten"], Unchanged, 1, &["axis"]),
        operator(&["Shape"], Other, 1, &["start", "end"]),
        operator(&["ConstantOfShape"], Other, 1, &["value"]),
        operator(&["Expand", "Tile", "Equal"], Other, 2, &[]),
        operator(&["Where"], Other, 3, &[]),
        operator(&["Not", "Neg"], Other, 1, &[]),
        // It is only taken of a vector, which has one axis.
        Operator {
            harmless: &["axes"],
            ..operator(&["ReduceProd"], Other, 2, &["keepdims", "noop_with_empty_axes"])
        },
        // These sort the rows by their lengths, a vector, and back. The order does not matter.
        Operator {
            harmless: &["axis", "largest", "sorted"],
            ..operator(&["TopK"], Other, 2, &["k"])
        },
        Operator {
            harmless: &["axis"],
            ..operator(&["Scatter", "ScatterElements"], Other, 3, &["reduction"])
        },
    ]
};

/// Parts of the names of the operators that quantisation puts in.
const QUANTISED: [&str; 3] = ["uantize", "QLinear", "Integer"];

impl OnnxNode {
    fn entry(&self) -> Option<&'static Operator> {
        OPERATORS.iter().find(|operator| operator.names.contains(&&*self.operator))
    }

    pub fn has_known_operator(&self) -> bool {
        self.entry().is_some()
    }

    /// Refuses an operator, an attribute or an input that the table lacks.
    pub fn check_known(&self) -> Result<()> {
        let operator = self.entry().ok_or_else(|| self.unsupported())?;
        let shared = if self.is_recurrent() { &RECURRENT[..] } else { &[] };
        let is_known = |name: &str| {
            [operator.used, operator.harmless, shared].iter().any(|names| names.contains(&name))
        };
        for (index, AttributeProto { name, .. }) in self.attributes.iter().enumerate() {
            let is_repeated = self.attributes[..index].iter().any(|other| other.name == *name);
            if is_repeated || !is_known(name) {
                let kind = if is_repeated { "a second" } else { "the unknown" };
                return Err(self.refuse(&format!("has {kind} attribute `{}`", shown(name))));
            }
        }
        if self.input_slots() > operator.most_inputs {
            let most = operator.most_inputs;
            return Err(self.refuse(&format!("has more than the {most} inputs of its operator")));
        }
        Ok(())
    }

    /// Whether its output has all the values of its data, and no others.
    pub fn keeps_values(&self) -> bool {
        self.entry().is_some_and(|operator| operator.operands == Operands::Unchanged)
    }

    pub fn unsupported(&self) -> crate::Error {
        if QUANTISED.iter().any(|part| self.operator.contains(part)) {
            return self
                .refuse("is part of a quantised model; load the float one that it was made from");
        }
        self.refuse("is not a supported operator")
    }

    pub fn joins_paths(&self) -> crate::Error {
        self.refuse("combines two paths, so the graph is not a chain")
    }
}

impl OnnxGraph {
    /// What is wrong with a node on the data's path whatever reaches it. The tracer stops at the
    /// first obstacle, and this finds those behind it. `directions` is from [`Self::directions`].
    pub fn check_alone(&self, node: &OnnxNode, directions: &[bool]) -> Result<()> {
        node.check_known()?;
        let operands = || node.inputs().filter(|&id| self.is_dynamic(id));
        let (has_two_paths, has_directions) =
            (operands().count() > 1, operands().all(|id| directions[id]));
        match &*node.operator {
            _ if node.entry().is_some_and(|operator| operator.operands == Operands::Other) => {
                Err(node.unsupported())
            }
            // Any of these may be what merges the two directions of a layer.
            "Add" | "Mul" | "ReduceSum" | "ReduceMean" if has_directions => Ok(()),
            "ReduceSum" | "ReduceMean" => Err(node.unsupported()),
            "Add" | "Sub" | "Mul" | "Div" | "MatMul" | "Gemm" if has_two_paths => {
                Err(node.joins_paths())
            }
            _ => Ok(()),
        }
    }

    /// For each value, whether it is a bidirectional node's result or a part of one.
    pub fn directions(&self) -> Vec<bool> {
        let mut directions = vec![false; self.values.len()];
        for node in &self.nodes {
            let is_both = node.is_recurrent() && matches!(node.direction(), Ok(Direction::Both(_)));
            let is_part = (moves_values(node) || node.operator == "Concat")
                && node.optional(0).is_some_and(|id| directions[id]);
            node.outputs.iter().for_each(|&id| directions[id] = is_both || is_part);
        }
        directions
    }
}
