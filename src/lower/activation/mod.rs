//! Each pointwise activation, once, as a formula over a few primitives.
//!
//! The CPU's and the GPU's functions are printed from these. After a change, run
//! `UPDATE_PRINTED=1 cargo test --lib printed`.

mod differentiate;
mod formula;
mod gated;
#[cfg(test)]
pub(crate) mod print;

use crate::Activation;
use differentiate::derived;
use formula::{ActivationFormula, FormulaNodes};

/// Each entry gives the value and the derivative, with the variant's fields as symbols. Those are
/// listed in the order of [`Activation::parts`].
macro_rules! definitions {
    (|$x:ident| $($variant:ident $({ $($field:ident),* })? => $formulas:expr,)*) => {
        fn define(function: Activation, nodes: &FormulaNodes) -> [ActivationFormula<'_>; 2] {
            let $x = nodes.symbol("x");
            match function {
                $(Activation::$variant { .. } => {
                    $($(let $field = nodes.symbol(stringify!($field));)*)?
                    $formulas
                })*
                Activation::Softmax | Activation::LogSoftmax => {
                    unreachable!("{function} is not pointwise")
                }
            }
        }

        /// One of each variant, with its name and those of its fields.
        #[cfg(test)]
        const VARIANTS: &[(Activation, &str, &[&str])] = &[$((
            Activation::$variant $({ $($field: 0.0),* })?,
            stringify!($variant),
            &[$($(stringify!($field)),*)?],
        )),*];
    };
}

// A comparison with NaN is false, so on the CPU the second branch of a `select` passes it on.
definitions! { |x|
    Linear => derived(x),
    Tanh => derived(x.tanh()),
    Relu => derived(x.max(0.0)),
    Sigmoid => {
        let y = sigmoid(x);
        [y, ActivationFormula::by_backend(y * (1.0 - y), sigmoid_derivative(x))]
    },
    Affine { alpha, beta } => derived(alpha * x + beta),
    LeakyRelu { alpha } => derived(x.at_most(0.0).select(alpha * x, x)),
    ThresholdedRelu { alpha } => derived(x.at_most(alpha).select(0.0, x)),
    ScaledTanh { alpha, beta } => derived(alpha * (beta * x).tanh()),
    HardSigmoid { alpha, beta } => derived((alpha * x + beta).clamp(0.0, 1.0)),
    Elu { alpha } => derived(x.at_most(0.0).select(alpha * x.exp_m1(), x)),
    Softsign => {
        let divisor = 1.0 + x.abs();
        [x / divisor, 1.0 / (divisor * divisor)]
    },
    Softplus => [x.max(0.0) + (-x.abs()).exp().ln_1p(), sigmoid(x)],
    Gelu => gated::gelu(x),
    GeluTanh => gated::gelu_tanh(x),
    Silu => gated::silu(x),
    Selu => {
        let [positive, negative] = Activation::SELU_SCALES.map(|scale| scale as f32);
        derived(x.above(0.0).select(positive * x, negative * x.exp_m1()))
    },
    Mish => gated::mish(x),
    Clip { min, max } => {
        let is_held = x.at_most(min).or(max.at_most(x));
        [x.clamp(min, max), x.keep_nan(is_held.select(0.0, 1.0))]
    },
    Exp => derived(x.exp_full_range()),
    Log => derived(x.ln()),
    Sqrt => derived(x.sqrt()),
    Abs => derived(x.abs()),
    Square => derived(x * x),
    Reciprocal => {
        let y = x.reciprocal_times(1.0);
        [y, -y * y]
    },
}

/// Its small values keep their digits, as a probability's must.
fn sigmoid(x: ActivationFormula) -> ActivationFormula {
    let small = (-x.abs()).exp();
    x.below(0.0).select(small, 1.0) / (1.0 + small)
}

/// `y·(1 - y)` without the cancellation.
fn sigmoid_derivative(x: ActivationFormula) -> ActivationFormula {
    let small = (-x.abs()).exp();
    small / ((1.0 + small) * (1.0 + small))
}

impl Activation {
    /// Whether the derivative of a pointwise one is written in terms of its value.
    pub(crate) fn derivative_reads_output(self) -> bool {
        let nodes = FormulaNodes::default();
        let [value, derivative] = define(self, &nodes);
        derivative.reads(value)
    }
}
