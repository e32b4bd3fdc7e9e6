//! The activations of the form `x·gate(x)`, on vectors.
//!
//! Values and derivatives are within 5e-7 of the true ones, times the larger of 1 and those. Where
//! they decay as `exp(-u)`, they are within `16 + 2u` units in the last place, and zero from
//! `u = 80` on. `shaders/parts/gated.wgsl` has the same formulas.

use fearless_simd::prelude::*;

use super::math::{Vector, clamp, exp, polynomial, splat, square};

/// Both results. The functions are inlined, so the one that is not read costs nothing.
pub(super) struct Gated<S: Simd> {
    pub value: Vector<S>,
    pub derivative: Vector<S>,
}

/// `|x|`, up to where every gate has reached its limit. This keeps its powers finite.
#[inline(always)]
fn magnitude<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    clamp(simd, x.abs(), 0.0, 100.0)
}

/// For a gate with `gate(x) = 1 - gate(-x)`, from the gate and the activation's derivative at
/// `-magnitude`. They are small there, so they keep their digits.
#[inline(always)]
fn reflect<S: Simd>(
    simd: S,
    x: Vector<S>,
    [magnitude, gate, derivative]: [Vector<S>; 3],
) -> Gated<S> {
    let negative = x.simd_lt(0.0);
    Gated {
        value: (-magnitude).mul_add(gate, negative.select(splat(simd, 0.0), x)),
        derivative: negative.select(derivative, splat(simd, 1.0) - derivative),
    }
}

#[inline(always)]
pub(super) fn gelu<S: Simd>(simd: S, x: Vector<S>) -> Gated<S> {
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
    let a = magnitude(simd, x);
    let t = splat(simd, 3.0) / (a + 3.0);
    let (tail, bell) = (t * polynomial(simd, t, TAIL), exp(simd, square::<S>(a) * -0.5));
    reflect(simd, x, [a, bell * tail, bell * a.mul_add(-PEAK_DENSITY, tail)])
}

/// The gate `(1 + tanh(u)) / 2` is `sigmoid(2u)`.
#[inline(always)]
pub(super) fn gelu_tanh<S: Simd>(simd: S, x: Vector<S>) -> Gated<S> {
    /// `2·√(2/π)`, and 0.044715 times that.
    const LOGIT: [f32; 2] = [1.595_769_2, 0.071_354_814];
    let a = magnitude(simd, x);
    let logit = a * square::<S>(a).mul_add(LOGIT[1], LOGIT[0]);
    let growth = a * square::<S>(a).mul_add(3.0 * LOGIT[1], LOGIT[0]);
    sigmoid_gated(simd, x, [a, logit, growth])
}

#[inline(always)]
pub(super) fn silu<S: Simd>(simd: S, x: Vector<S>) -> Gated<S> {
    sigmoid_gated(simd, x, [magnitude(simd, x); 3])
}

/// `x·sigmoid(f(x))` for an odd `f`, from the magnitude `a`, `f(a)` and `a·f'(a)`.
#[inline(always)]
fn sigmoid_gated<S: Simd>(simd: S, x: Vector<S>, [a, logit, growth]: [Vector<S>; 3]) -> Gated<S> {
    let small = exp(simd, -logit);
    let gate = small / (small + 1.0);
    reflect(simd, x, [a, gate, gate * growth.mul_add(gate - 1.0, 1.0)])
}

/// With `e = exp(x)` and `n = e·(e + 2)`, the gate `tanh(softplus(x))` is `n / (n + 2)`.
#[inline(always)]
pub(super) fn mish<S: Simd>(simd: S, x: Vector<S>) -> Gated<S> {
    // From 20 on the gate is 1, and `e⁴` would soon overflow.
    let bounded = clamp(simd, x, -100.0, 20.0);
    let e = exp(simd, bounded);
    let n = e * (e + 2.0);
    let gate = n / (n + 2.0);
    let gate_derivative = e * e.mul_add(4.0, 4.0) / ((n + 2.0) * (n + 2.0));
    Gated {
        value: x.simd_gt(20.0).select(x, bounded * gate),
        derivative: bounded.mul_add(gate_derivative, gate),
    }
}
