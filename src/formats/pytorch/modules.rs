//! What a pickled `nn.Module` records beyond its tensors. Every attribute is used or is harmless,
//! and any other is refused by name.

use super::pickle::{Pickle, Pickled};
use crate::Activation;
use crate::formats::shown;
use crate::formats::state_dict::Recorded;

struct ModuleClass {
    names: &'static [&'static str],
    recorded: Recorded,
    /// The attributes that are read below.
    used: &'static [&'static str],
    /// Those that cannot change a result outside training, or that the tensors' shapes repeat.
    harmless: &'static [&'static str],
}

const CLASSES: &[ModuleClass] = &[
    ModuleClass {
        names: &["Linear", "NonDynamicallyQuantizableLinear"],
        recorded: Recorded::Linear,
        used: &[],
        harmless: &["in_features", "out_features"],
    },
    ModuleClass {
        names: &["Embedding"],
        recorded: Recorded::Embedding(None),
        used: &["max_norm", "padding_idx"],
        harmless: &["num_embeddings", "embedding_dim", "norm_type", "scale_grad_by_freq", "sparse"],
    },
    // `batch_first` only orders the axes of the input, which is the caller's to give.
    ModuleClass {
        names: &["RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell"],
        recorded: Recorded::Recurrent(None),
        used: &["nonlinearity", "mode"],
        harmless: &[
            "input_size",
            "hidden_size",
            "num_layers",
            "bias",
            "batch_first",
            "dropout",
            "dropout_state",
            "bidirectional",
            "proj_size",
            "_all_weights",
            "_flat_weights",
            "_flat_weights_names",
            "_flat_weight_refs",
            "_data_ptrs",
            "_param_buf_size",
            "backend",
        ],
    },
    ModuleClass {
        names: &["Identity", "Dropout", "Dropout1d", "Dropout2d", "AlphaDropout"],
        recorded: Recorded::NoEffect,
        used: &[],
        harmless: &["p", "inplace"],
    },
];

/// Where the Python package has its subclasses of `RNN`, `GRU` and `LSTM`, which add a `backend`.
const DROP_IN: &[u8] = b"wgpu_rnn.torch._drop_in";

/// A list takes these from a state dict only, as their pickled settings are not read.
const FROM_STATE_DICT: [&str; 5] = ["Conv1d", "LayerNorm", "RMSNorm", "BatchNorm1d", "PReLU"];

/// Where any module keeps its tensors and its children.
pub(super) const CONTENTS: [&str; 3] = ["_parameters", "_buffers", "_modules"];

/// A hook in one of these can change what any module computes.
const FORWARD_HOOKS: [&str; 2] = ["_forward_hooks", "_forward_pre_hooks"];

/// What else any module may have. The last two are left by quantisation's first step, and by
/// Hugging Face's models.
const HARMLESS: [&str; 17] = [
    "training",
    "_backend",
    "_compiled_call_impl",
    "_non_persistent_buffers_set",
    "_backward_hooks",
    "_backward_pre_hooks",
    "_is_full_backward_hook",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
    "_version",
    "qconfig",
    "_is_hf_initialized",
];

/// `state` holds the module's attributes. The result is `None` for one that only holds others.
pub(super) fn inspect(pickle: &Pickle, module: Pickled, state: Pickled) -> Option<Recorded> {
    let (package, name) = pickle.class(module).unwrap_or_default();
    if package.windows(9).take(32).any(|part| part == b"quantized") {
        return Some(Recorded::Quantised);
    }
    let is_class = |class: &&ModuleClass| class.names.iter().any(|known| known.as_bytes() == name);
    let is_pytorchs = package.starts_with(b"torch.nn.") || package == DROP_IN;
    let Some(class) = CLASSES.iter().find(is_class).filter(|_| is_pytorchs) else {
        let [parameters, buffers, children] = CONTENTS
            .map(|key| pickle.pairs(pickle.get(state, key).unwrap_or_default()).next().is_some());
        let reason = if is_pytorchs && FROM_STATE_DICT.contains(&&*text(name)) {
            format!(
                "the settings of a pickled nn.{} are not read; save the state_dict()",
                text(name)
            )
        } else if is_pytorchs && !parameters && !buffers {
            format!("a list has no nn.{} layer by name; an @ entry may stand for it", text(name))
        } else if is_pytorchs {
            format!("a list has no nn.{} layer", text(name))
        } else {
            format!("only its own code says what {}.{} computes", text(package), text(name))
        };
        return (parameters || buffers || !children).then_some(Recorded::Refused(reason));
    };
    let mut recorded = class.recorded.clone();
    for &(key, value) in pickle.entries(state) {
        let Pickled::Text(key) = key else { continue };
        let is_in = |keys: &[&str]| keys.iter().any(|known| known.as_bytes() == key);
        let is_off = value == Pickled::None
            || (is_in(&FORWARD_HOOKS) && pickle.pairs(value).next().is_none());
        let activation = match (key, value) {
            _ if [&CONTENTS[..], &HARMLESS, class.harmless].into_iter().any(is_in) => continue,
            _ if is_off && (is_in(class.used) || is_in(&FORWARD_HOOKS)) => continue,
            (b"padding_idx", Pickled::Integer(token @ 0..=0xffff_ffff)) if is_in(class.used) => {
                recorded = Recorded::Embedding(Some(token as u32));
                continue;
            }
            // Old versions marked the lack of one so.
            (b"padding_idx", Pickled::Integer(..0)) if is_in(class.used) => continue,
            (b"mode", Pickled::Text(b"GRU" | b"LSTM")) if is_in(class.used) => continue,
            (_, Pickled::Text(b"tanh" | b"RNN_TANH")) if is_in(class.used) => Activation::Tanh,
            (_, Pickled::Text(b"relu" | b"RNN_RELU")) if is_in(class.used) => Activation::Relu,
            _ => {
                return Some(Recorded::Refused(format!(
                    "its `{}` is not supported; if that does not change the result, save the \
                     state_dict()",
                    text(key)
                )));
            }
        };
        recorded = Recorded::Recurrent(Some(activation));
    }
    Some(recorded)
}

fn text(bytes: &[u8]) -> String {
    shown(&String::from_utf8_lossy(&bytes[..bytes.len().min(100)]))
}
