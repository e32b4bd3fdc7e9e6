//! The activations of the form `x·gate(x)`, each with its derivative.
//!
//! Values and derivatives are within 5e-7 of the true ones, times the larger of 1 and those. Where
//! they decay as `exp(-u)`, they are within `16 + 2u` units in the last place, and on the CPU zero
//! from `u = 80` on.

use super::formula::ActivationFormula;

/// `|x|`, up to where every gate has reached its limit. This keeps its powers finite.
fn magnitude(x: ActivationFormula) -> ActivationFormula {
    x.abs().min(100.0)
}

/// The offset is lost in the next sum, and keeps the CPU out of slow subnormal arithmetic.
fn square(a: ActivationFormula) -> ActivationFormula {
    ActivationFormula::by_backend(a * a + 1e-20, a * a)
}

/// For a gate with `gate(x) = 1 - gate(-x)`, from the gate and the activation's derivative at
/// `-magnitude(x)`. They are small there, so they keep their digits.
fn reflect<'a>(
    x: ActivationFormula<'a>,
    gate: ActivationFormula<'a>,
    derivative: ActivationFormula<'a>,
) -> [ActivationFormula<'a>; 2] {
    [x.max(0.0) - magnitude(x) * gate, x.below(0.0).select(derivative, 1.0 - derivative)]
}

pub(super) fn gelu(x: ActivationFormula) -> [ActivationFormula; 2] {
    /// A minimax fit of `Φ(-a)·exp(a²/2) / t` in `t = 3 / (3 + a)`, for `a` up to 14, with a
    /// relative error of 5e-8 before rounding.
    const TAIL: [f32; 9] = [
        0.132_954_88,
        0.133_575_19,
        0.112_417_55,
        0.119_918,
        -0.053_376_18,
        0.218_961_97,
        -0.271_284_8,
        0.129_598_2,
        -0.022_764_763,
    ];
    const PEAK_DENSITY: f32 = 0.398_942_3;
    let a = magnitude(x);
    let t = 3.0 / (3.0 + a);
    let tail = TAIL[..8].iter().rfold(TAIL[8] * t, |sum, &coefficient| (sum + coefficient) * t);
    let bell = (-0.5 * square(a)).exp();
    reflect(x, bell * tail, bell * (tail - PEAK_DENSITY * a))
}

/// The gate `(1 + tanh(u)) / 2` is `sigmoid(2u)`.
pub(super) fn gelu_tanh(x: ActivationFormula) -> [ActivationFormula; 2] {
    /// `2·√(2/π)`, and 0.044715 times that.
    const LOGIT: [f32; 2] = [1.595_769_2, 0.071_354_814];
    let a = magnitude(x);
    let logit = a * (LOGIT[0] + LOGIT[1] * square(a));
    sigmoid_gated(x, logit, a * (LOGIT[0] + 3.0 * LOGIT[1] * square(a)))
}

pub(super) fn silu(x: ActivationFormula) -> [ActivationFormula; 2] {
    sigmoid_gated(x, magnitude(x), magnitude(x))
}

/// `x·sigmoid(f(x))` for an odd `f`, from `f(a)` and `a·f'(a)` at the magnitude `a`.
fn sigmoid_gated<'a>(
    x: ActivationFormula<'a>,
    logit: ActivationFormula<'a>,
    growth: ActivationFormula<'a>,
) -> [ActivationFormula<'a>; 2] {
    let small = (-logit).exp();
    let gate = small / (1.0 + small);
    reflect(x, gate, gate * (1.0 - growth * (1.0 - gate)))
}

/// With `e = exp(x)` and `n = e·(e + 2)`, the gate `tanh(softplus(x))` is `n / (n + 2)`.
pub(super) fn mish(x: ActivationFormula) -> [ActivationFormula; 2] {
    // From 20 on the gate is 1, and `e⁴` would soon overflow.
    let bounded = x.clamp(-100.0, 20.0);
    let e = bounded.exp();
    let n = e * (e + 2.0);
    let gate = n / (n + 2.0);
    let gate_derivative = e * (4.0 * e + 4.0) / ((n + 2.0) * (n + 2.0));
    [x.above(20.0).select(x, bounded * gate), gate + bounded * gate_derivative]
}
