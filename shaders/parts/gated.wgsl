// The activations of the form x·gate(x). Each gives its value and its derivative, within 5e-7 of
// the true ones, times the larger of 1 and those. Where they decay as exp(-u), they are within
// 16 + 2u units in the last place. `src/cpu/kernels/gated.rs` has the same formulas.

struct Gated { value: f32, derivative: f32 }

// |x|, up to where every gate has reached its limit. This keeps its powers finite.
fn gate_magnitude(x: f32) -> f32 {
    return min(abs(x), 100.0);
}

// For a gate with gate(x) = 1 - gate(-x), from the gate and the activation's derivative at
// -magnitude. They are small there, so they keep their digits.
fn reflect_gated(x: f32, magnitude: f32, gate: f32, derivative: f32) -> Gated {
    return Gated(max(x, 0.0) - magnitude * gate, select(1.0 - derivative, derivative, x < 0.0));
}

fn gelu(x: f32) -> Gated {
    let a = gate_magnitude(x);
    let t = 3.0 / (3.0 + a);
    // A minimax fit of Φ(-a)·exp(a²/2) for a up to 14, within 5e-8 relative to it before rounding.
    let tail = t * (0.13295488 + t * (0.13357519 + t * (0.11241755 + t * (0.119918 + t * (-0.05337618
        + t * (0.21896197 + t * (-0.2712848 + t * (0.1295982 + t * -0.022764763))))))));
    let bell = decay(0.5 * a * a);
    return reflect_gated(x, a, bell * tail, bell * (tail - 0.3989423 * a));
}

// x·sigmoid(f(x)) for an odd f, from the magnitude a, f(a) and a·f'(a).
fn sigmoid_gated(x: f32, a: f32, logit: f32, growth: f32) -> Gated {
    let small = decay(logit);
    let gate = small / (1.0 + small);
    return reflect_gated(x, a, gate, gate * (1.0 - growth * (1.0 - gate)));
}

// The gate (1 + tanh(u)) / 2 is sigmoid(2u).
fn gelu_tanh(x: f32) -> Gated {
    let a = gate_magnitude(x);
    let cubic = 0.071354814 * a * a;
    return sigmoid_gated(x, a, a * (1.5957692 + cubic), a * (1.5957692 + 3.0 * cubic));
}

fn silu(x: f32) -> Gated {
    let a = gate_magnitude(x);
    return sigmoid_gated(x, a, a, a);
}

// With e = exp(x) and n = e·(e + 2), the gate tanh(softplus(x)) is n / (n + 2).
fn mish(x: f32) -> Gated {
    // From 20 on the gate is 1, and e⁴ would soon overflow.
    let bounded = clamp(x, -100.0, 20.0);
    let e = exp(bounded);
    let n = e * (e + 2.0);
    let gate = n / (n + 2.0);
    let gate_derivative = 4.0 * e * (e + 1.0) / square(n + 2.0);
    return Gated(select(bounded * gate, x, x > 20.0), gate + bounded * gate_derivative);
}
