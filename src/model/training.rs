//! The plain data that training shares with the backends.

use serde::{Deserialize, Serialize};

use super::{Layer, Model, Value};

/// What training makes small. Masked steps are left out of the mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Loss {
    /// The mean of `(y - target)²` over all values.
    MeanSquaredError,
    /// The mean over steps of `-ln softmax(logits)[class]`, in nats.
    CrossEntropy,
    /// The mean over all values of the cross-entropy of `sigmoid(logit)` with a target in 0 to 1.
    BinaryCrossEntropy,
}

/// How a gradient changes the weights. Each follows PyTorch's optimiser of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Optimizer {
    /// `v = momentum·v + gradient`, then `w -= learning_rate·v`.
    Sgd {
        /// The step size.
        learning_rate: f32,
        /// Zero for plain SGD.
        momentum: f32,
    },
    /// Adam, which is AdamW when the weight decay is above zero.
    Adam {
        /// The step size.
        learning_rate: f32,
        /// The decay of the gradient's running mean.
        beta1: f32,
        /// The decay of its running mean square.
        beta2: f32,
        /// Added to the root of the mean square.
        epsilon: f32,
        /// Each step first shrinks the weights by `learning_rate·weight_decay` of themselves.
        weight_decay: f32,
    },
}

/// Dropout for one pass. It is a hash and has no state, so every backend draws the same values,
/// and so does a segment that is computed again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Dropout {
    pub rate: f32,
    pub seed: u32,
}

impl Dropout {
    /// Dropout works on what each dense, convolutional or recurrent layer reads, unless that is an
    /// input of the model.
    pub fn applies_before(model: &Model, layer: usize) -> bool {
        matches!(
            model.layers()[layer],
            Layer::Dense(_) | Layer::Convolution(_) | Layer::Recurrent(_)
        ) && matches!(model.sources()[layer][0], Value::Layer(_))
    }

    /// The key of one vector. `step` counts from the start of the pass, and is 0 with no time axis.
    pub fn key(self, layer: usize, row: usize, step: usize) -> u32 {
        [layer, row, step].iter().fold(self.seed, |key, &part| absorb(key, part as u32))
    }

    /// A value is dropped when its hash is below this.
    #[inline(always)]
    pub fn threshold(self) -> u32 {
        (f64::from(self.rate) * 2f64.powi(32)) as u32
    }

    /// What multiplies the values that are kept.
    #[inline(always)]
    pub fn scale(self) -> f32 {
        1.0 / (1.0 - self.rate)
    }

    /// Zero or the scale, for one feature of the vector with this key.
    #[inline(always)]
    pub fn factor(self, key: u32, feature: usize) -> f32 {
        if absorb(key, feature as u32) < self.threshold() { 0.0 } else { self.scale() }
    }
}

/// Hashes one more number into a key. `shaders/parts/hash.wgsl` has the same function.
#[inline(always)]
pub(super) fn absorb(key: u32, part: u32) -> u32 {
    mix(mix(key) ^ part)
}

/// MurmurHash3's finaliser after an odd offset, which keeps zero from being a fixed point.
#[inline(always)]
fn mix(value: u32) -> u32 {
    let value = value.wrapping_add(0x9e37_79b9);
    let value = (value ^ (value >> 16)).wrapping_mul(0x85eb_ca6b);
    let value = (value ^ (value >> 13)).wrapping_mul(0xc2b2_ae35);
    value ^ (value >> 16)
}
