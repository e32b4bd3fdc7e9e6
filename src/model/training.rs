//! The plain data that training shares with the backends.

use serde::{Deserialize, Serialize};

use super::{Layer, Model, Value};

/// What training makes small. Masked steps are left out of the mean.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Loss {
    /// The mean of `(y - target)²` over all values.
    MeanSquaredError,
    /// The mean of `|y - target|` over all values.
    MeanAbsoluteError,
    /// The mean over all values of `error² / 2`, which goes on as a straight line from `±delta`.
    Huber {
        /// Above zero.
        delta: f32,
    },
    /// The mean over steps of `-ln softmax(logits)[class]`, in nats, or of its sum over the classes
    /// with their target probabilities.
    CrossEntropy,
    /// The mean over all values of the cross-entropy of `sigmoid(logit)` with a target in 0 to 1.
    BinaryCrossEntropy,
    /// Connectionist temporal classification, for labels that are not aligned with the steps: the
    /// mean over rows of `-ln p(labels)` over the number of labels, as in PyTorch.
    Ctc {
        /// The class that stands for no label.
        blank: u32,
        /// Whether a row with too few steps for its labels counts as zero. Otherwise it is refused.
        zero_infinity: bool,
    },
}

impl Loss {
    /// Whether it applies a softmax or a sigmoid by itself.
    pub(crate) fn reads_logits(self) -> bool {
        matches!(self, Self::CrossEntropy | Self::BinaryCrossEntropy | Self::Ctc { .. })
    }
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
    /// Whether a trainer's own rate applies to what a layer reads: it is dense, convolutional or
    /// recurrent, and does not read an input of the model.
    pub fn applies_before(model: &Model, layer: usize) -> bool {
        matches!(
            model.outlines()[layer],
            Layer::Dense(_) | Layer::Convolution(_) | Layer::Recurrent(_)
        ) && matches!(model.sources()[layer][0], Value::Layer(_))
    }

    /// That of what a layer reads.
    pub fn before(self, model: &Model, layer: usize) -> Self {
        match model.outlines()[layer] {
            Layer::Dropout(rate) => Self { rate, ..self },
            _ if Self::applies_before(model, layer) => self,
            _ => Self { rate: 0.0, ..self },
        }
    }

    /// That of what a layer's recurrent weights multiply, and its key for one direction of a row.
    pub fn recurrent(
        self,
        model: &Model,
        layer: usize,
        row: usize,
        direction: usize,
    ) -> (Self, u32) {
        let rate = model.training_options(layer).recurrent_dropout;
        // No pass has so many steps.
        (Self { rate, ..self }, self.key(layer, row, !direction))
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
