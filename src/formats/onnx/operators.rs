//! Every operator that the importer knows, with all that a node of it may have. Anything else is
//! refused by name. The entries follow ONNX's operator schemas from opset 7 on.

use super::graph::OnnxNode;
use super::proto::AttributeProto;
use crate::Result;
use crate::formats::shown;

struct Operator {
    names: &'static [&'static str],
    most_inputs: usize,
    /// The attributes that the importer reads.
    used: &'static [&'static str],
    /// Those that cannot change a result.
    harmless: &'static [&'static str],
}

const fn operator(
    names: &'static [&'static str],
    most_inputs: usize,
    used: &'static [&'static str],
) -> Operator {
    Operator { names, most_inputs, used, harmless: &[] }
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

const OPERATORS: &[Operator] = &[
    operator(&["RNN"], 6, &[]),
    operator(&["GRU"], 6, &["linear_before_reset"]),
    operator(&["LSTM"], 8, &["input_forget"]),
    operator(&["Loop"], usize::MAX, &["body"]),
    operator(
        &["Scan"],
        usize::MAX,
        &[
            "body",
            "num_scan_inputs",
            "scan_input_axes",
            "scan_input_directions",
            "scan_output_axes",
            "scan_output_directions",
        ],
    ),
    operator(&["If"], 1, &["then_branch", "else_branch"]),
    operator(&["MatMul", "Add", "Sub", "Mul", "Div", "Pow", "PRelu", "And", "Or"], 2, &[]),
    operator(&["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"], 2, &[]),
    operator(&["Max", "Min", "Sum", "Mean"], usize::MAX, &[]),
    operator(&["Where", "Range"], 3, &[]),
    operator(&["Gemm"], 3, &["alpha", "beta", "transA", "transB"]),
    operator(&["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", "Mish", "HardSwish"], 1, &[]),
    operator(&["Exp", "Log", "Sqrt", "Abs", "Reciprocal", "Neg", "Not", "Erf"], 1, &[]),
    operator(&["Floor", "Ceil", "Identity", "Size"], 1, &[]),
    operator(&["Elu", "Celu", "LeakyRelu", "ThresholdedRelu", "Swish"], 1, &["alpha"]),
    operator(&["HardSigmoid", "Affine", "ScaledTanh"], 1, &["alpha", "beta"]),
    operator(&["Selu"], 1, &["alpha", "gamma"]),
    operator(&["Gelu"], 1, &["approximate"]),
    operator(&["Clip"], 3, &["min", "max"]),
    operator(&["Softmax", "LogSoftmax", "Flatten"], 1, &["axis"]),
    operator(&["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"], 2, REDUCTION),
    operator(&["ReduceSumSquare", "ReduceL1", "ReduceL2"], 2, REDUCTION),
    operator(&["GlobalAveragePool", "GlobalMaxPool"], 1, &[]),
    Operator {
        harmless: &["stash_type"],
        ..operator(&["LayerNormalization", "RMSNormalization"], 3, &["axis", "epsilon"])
    },
    Operator {
        harmless: &["momentum"],
        ..operator(&["BatchNormalization"], 5, &["epsilon", "spatial", "training_mode"])
    },
    operator(&["InstanceNormalization"], 3, &["epsilon"]),
    operator(&["Conv"], 3, &["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"]),
    // The order is that of the indices, which are refused.
    Operator {
        harmless: &["storage_order"],
        ..operator(
            &["MaxPool", "AveragePool"],
            1,
            &[
                "auto_pad",
                "ceil_mode",
                "count_include_pad",
                "dilations",
                "kernel_shape",
                "pads",
                "strides",
            ],
        )
    },
    operator(&["Pad"], 4, &["mode", "pads", "value"]),
    operator(&["Gather", "GatherElements"], 2, &["axis"]),
    operator(&["GatherND"], 2, &["batch_dims"]),
    operator(&["Slice"], 5, &["axes", "ends", "starts"]),
    // The node's outputs give the same number.
    Operator { harmless: &["num_outputs"], ..operator(&["Split"], 2, &["axis", "split"]) },
    operator(&["SplitToSequence"], 2, &["axis", "keepdims"]),
    operator(&["SequenceAt"], 2, &[]),
    operator(&["Concat"], usize::MAX, &["axis"]),
    operator(&["ReverseSequence"], 2, &["batch_axis", "time_axis"]),
    // Both are for 8-bit floats, which are refused.
    Operator { harmless: &["saturate", "round_mode"], ..operator(&["Cast"], 1, &["to"]) },
    Operator { harmless: &["ratio", "seed"], ..operator(&["Dropout"], 3, &[]) },
    operator(&["Transpose"], 1, &["perm"]),
    operator(&["Squeeze", "Unsqueeze"], 2, &["axes"]),
    operator(&["Reshape"], 2, &["allowzero"]),
    operator(&["Shape"], 1, &["start", "end"]),
    operator(&["ConstantOfShape"], 1, &["value"]),
    operator(&["Expand", "Tile"], 2, &[]),
    // These sort the rows by their lengths, a vector, and back. The order does not matter.
    Operator { harmless: &["axis", "largest", "sorted"], ..operator(&["TopK"], 2, &["k"]) },
    Operator {
        harmless: &["axis"],
        ..operator(&["Scatter", "ScatterElements"], 3, &["reduction"])
    },
];

const REDUCTION: &[&str] = &["axes", "keepdims", "noop_with_empty_axes"];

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
        matches!(
            &*self.operator,
            "Identity"
                | "Cast"
                | "Dropout"
                | "Transpose"
                | "Squeeze"
                | "Unsqueeze"
                | "Reshape"
                | "Flatten"
        )
    }

    /// Whether its results are constants where its inputs are.
    pub fn is_foldable(&self) -> bool {
        self.rearranges()
            || self.reads_shape()
            || self.scalar_rule().is_some()
            || matches!(
                &*self.operator,
                "Identity" | "If" | "Cast" | "Concat" | "ConstantOfShape" | "Range" | "ReduceProd"
            )
    }

    pub fn unsupported(&self) -> crate::Error {
        if QUANTISED.iter().any(|part| self.operator.contains(part)) {
            return self
                .refuse("is part of a quantised model; load the float one that it was made from");
        }
        self.refuse("is not a supported operator")
    }
}
