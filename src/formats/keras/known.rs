//! Every class that the importer knows, with every key of its configuration and every argument of
//! its call. Anything else is refused by name. The entries follow Keras 2.0 to 3.16.

use serde_json::Value;

use super::config::{class, flag};
use super::plan::Planned;
use crate::formats::shown;

pub(super) const MODELS: [&str; 3] = ["Sequential", "Functional", "Model"];

/// Layers that hand their input on as it is, outside training.
pub(super) const NO_EFFECT: [&str; 8] = [
    "InputLayer",
    "Identity",
    "Dropout",
    "SpatialDropout1D",
    "AlphaDropout",
    "GaussianDropout",
    "GaussianNoise",
    "ActivityRegularization",
];

const OPERATIONS: [&str; 30] = [
    "ops.Add",
    "ops.Subtract",
    "ops.Multiply",
    "ops.Divide",
    "ops.TrueDivide",
    "ops.Maximum",
    "ops.Minimum",
    "ops.Concatenate",
    "ops.Softmax",
    "ops.Sum",
    "ops.Mean",
    "ops.Max",
    "ops.Amax",
    "ops.GetItem",
    "ops.Reshape",
    "ops.ExpandDims",
    "ops.Squeeze",
    "ops.Transpose",
    "ops.Tanh",
    "ops.Sigmoid",
    "ops.Relu",
    "ops.Softplus",
    "ops.Silu",
    "ops.Exp",
    "ops.Log",
    "ops.Sqrt",
    "ops.Square",
    "ops.Abs",
    "ops.Absolute",
    "ops.Negative",
];

struct LayerClass {
    names: &'static [&'static str],
    /// The keys that the importer reads.
    used: &'static [&'static str],
    /// Those that cannot change a result outside training, or that the weights' shapes repeat.
    harmless: &'static [&'static str],
    /// What its call may be given after the input, in order.
    arguments: &'static [&'static str],
}

const PLAIN: LayerClass =
    LayerClass { names: &[], used: &[], harmless: &[], arguments: &["training"] };
const RECURRENT_ARGUMENTS: &[&str] = &["initial_state", "mask", "training"];

const CLASSES: &[LayerClass] = &[
    LayerClass {
        names: &MODELS,
        used: &["layers", "input_layers", "output_layers"],
        harmless: &["build_input_shape"],
        arguments: &["training", "mask"],
    },
    LayerClass {
        names: &NO_EFFECT,
        harmless: &[
            "rate",
            "stddev",
            "noise_shape",
            "l1",
            "l2",
            "shape",
            "sparse",
            "ragged",
            "optional",
        ],
        ..PLAIN
    },
    LayerClass { names: &["Flatten"], used: &["data_format"], ..PLAIN },
    LayerClass {
        names: &["Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum"],
        ..PLAIN
    },
    LayerClass { names: &["Concatenate"], used: &["axis"], ..PLAIN },
    LayerClass { names: &["Dot"], used: &["axes"], ..PLAIN },
    LayerClass {
        names: &["BatchNormalization"],
        used: &["axis", "epsilon", "center", "scale"],
        harmless: &["momentum", "synchronized", "renorm_clipping", "renorm_momentum"],
        arguments: &["training", "mask"],
    },
    LayerClass {
        names: &["LayerNormalization", "RMSNormalization"],
        used: &["axis", "epsilon", "center", "scale"],
        ..PLAIN
    },
    LayerClass {
        names: &["Normalization"],
        used: &["axis", "mean", "variance", "invert"],
        ..PLAIN
    },
    LayerClass { names: &["Rescaling"], used: &["scale", "offset"], ..PLAIN },
    LayerClass { names: &["PReLU"], harmless: &["shared_axes"], ..PLAIN },
    LayerClass {
        names: &["Conv1D", "DepthwiseConv1D", "SeparableConv1D"],
        used: &[
            "kernel_size",
            "strides",
            "padding",
            "dilation_rate",
            "groups",
            "activation",
            "use_bias",
        ],
        harmless: &["filters", "depth_multiplier", "lora_rank", "lora_alpha"],
        ..PLAIN
    },
    LayerClass {
        names: &["MaxPooling1D", "AveragePooling1D"],
        used: &["pool_size", "strides", "padding"],
        ..PLAIN
    },
    LayerClass {
        names: &["GlobalMaxPooling1D", "GlobalAveragePooling1D"],
        used: &["keepdims"],
        harmless: &[],
        arguments: &["mask", "training"],
    },
    LayerClass {
        names: &["ZeroPadding1D", "Cropping1D", "RepeatVector", "Reshape", "Permute"],
        used: &["padding", "cropping", "n", "target_shape", "dims"],
        ..PLAIN
    },
    LayerClass {
        names: &OPERATIONS,
        used: &["axis", "keepdims", "newshape", "axes"],
        harmless: &[],
        arguments: &[],
    },
    LayerClass { names: &["Masking"], used: &["mask_value"], ..PLAIN },
    // Keras adds a LoRA update into the weights when it saves them.
    LayerClass {
        names: &["Embedding"],
        used: &["mask_zero"],
        harmless: &[
            "input_dim",
            "output_dim",
            "input_length",
            "sparse",
            "use_one_hot_matmul",
            "lora_rank",
            "lora_alpha",
        ],
        ..PLAIN
    },
    LayerClass {
        names: &["Dense"],
        used: &["activation", "use_bias"],
        harmless: &["units", "input_dim", "lora_rank", "lora_alpha"],
        ..PLAIN
    },
    LayerClass { names: &["Activation"], used: &["activation"], ..PLAIN },
    LayerClass { names: &["LeakyReLU", "ELU"], used: &["alpha", "negative_slope"], ..PLAIN },
    LayerClass { names: &["ThresholdedReLU"], used: &["theta"], ..PLAIN },
    LayerClass { names: &["ReLU"], used: &["max_value", "negative_slope", "threshold"], ..PLAIN },
    // Its mask would lie over the features, so it takes none here.
    LayerClass {
        names: &["Softmax"],
        used: &["axis"],
        harmless: &["robust_masking"],
        arguments: &[],
    },
    LayerClass {
        names: &["TimeDistributed"],
        used: &["layer"],
        harmless: &[],
        arguments: &["training", "mask"],
    },
    LayerClass {
        names: &["Bidirectional"],
        used: &["layer", "backward_layer", "merge_mode"],
        harmless: &[],
        arguments: RECURRENT_ARGUMENTS,
    },
    LayerClass {
        names: &[
            "SimpleRNN",
            "GRU",
            "LSTM",
            "CuDNNGRU",
            "CuDNNLSTM",
            "RNN",
            "SimpleRNNCell",
            "GRUCell",
            "LSTMCell",
            "StackedRNNCells",
        ],
        used: &[
            "cell",
            "cells",
            "units",
            "activation",
            "recurrent_activation",
            "use_bias",
            "reset_after",
            "return_sequences",
            "return_state",
            "go_backwards",
            "stateful",
            "zero_output_for_mask",
        ],
        harmless: &[
            "dropout",
            "recurrent_dropout",
            "unit_forget_bias",
            "unroll",
            "implementation",
            "use_cudnn",
            "enable_caching_device",
            "input_dim",
            "input_length",
        ],
        arguments: RECURRENT_ARGUMENTS,
    },
];

/// Keys that any class may have.
const HARMLESS: [&str; 8] = [
    "name",
    "trainable",
    "seed",
    "dynamic",
    "autocast",
    "batch_shape",
    "batch_input_shape",
    "input_shape",
];
const HARMLESS_ENDINGS: [&str; 3] = ["_initializer", "_regularizer", "_constraint"];

pub(super) const QUANTISED: &str = "it is quantised; save the model as it was before";

/// Keys that are only taken while they are off, and the reason to give otherwise.
const ONLY_OFF: [(&str, &str); 5] = [
    ("renorm", "renorm is not supported"),
    ("rms_scaling", "rms_scaling is not supported; RMSNormalization is"),
    ("normalize", "normalize is not supported"),
    ("time_major", "time_major is not supported; save the same weights without it"),
    ("quantization_config", QUANTISED),
];

/// Keys that hold further layers or cells.
const NESTED: [&str; 6] =
    ["layer", "backward_layer", "cell", "cells", "activation", "recurrent_activation"];

fn entry(layer: &Value) -> Planned<&'static LayerClass> {
    let class = class(layer);
    CLASSES.iter().find(|entry| entry.names.contains(&&*class)).ok_or_else(|| unsupported(&class))
}

pub(super) fn unsupported(class: &str) -> String {
    format!("{} layers are not supported", shown(class))
}

pub(super) fn arguments(layer: &Value) -> Planned<&'static [&'static str]> {
    Ok(entry(layer)?.arguments)
}

/// Checks a layer and those that it wraps. The JSON parser has bounded their nesting.
pub(super) fn check_keys(layer: &Value) -> Planned<()> {
    let entry = entry(layer)?;
    for (key, value) in layer["config"].as_object().into_iter().flatten() {
        let is_in = |keys: &[&str]| keys.contains(&&**key);
        if let Some((_, reason)) = ONLY_OFF.iter().find(|(off, _)| off == key) {
            if flag(value) {
                return Err((*reason).into());
            }
        } else if key == "initial" {
            if !value.is_null() {
                return Err("an initial value is not supported".into());
            }
        } else if key == "data_format" && !is_in(entry.used) {
            if value == "channels_first" {
                return Err("channels_first is not supported".into());
            }
        } else if key == "dtype" {
            // A float type only changes the rounding. A quantised one is like `int8_from_float32`.
            let policy = value.as_str().or(value["config"]["name"].as_str()).unwrap_or_default();
            if policy.contains("_from_") || !value["config"]["mode"].is_null() {
                return Err(QUANTISED.into());
            }
        } else if !([entry.used, entry.harmless, &HARMLESS].into_iter().any(is_in)
            || HARMLESS_ENDINGS.iter().any(|ending| key.ends_with(ending)))
        {
            return Err(format!("its setting `{}` is not supported", shown(key)));
        } else if is_in(&NESTED) {
            let inner = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            inner.iter().filter(|inner| inner["config"].is_object()).try_for_each(check_keys)?;
        }
    }
    Ok(())
}
