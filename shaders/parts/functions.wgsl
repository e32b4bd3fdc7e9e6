{# The primitives, and the activations that are printed over them. A kernel keeps only those that
   it uses, so each is a paragraph of its own, after those that it calls. #}

// exp(-|x|), which cannot overflow.
fn decay(x: f32) -> f32 {
    return exp(max(-abs(x), -100.0));
}

// The built-in tanh overflows to NaN on some drivers, and is good to only 1e-5 on others.
fn safe_tanh(x: f32) -> f32 {
    let e = decay(2.0 * x);
    let far = (1.0 - e) / (1.0 + e);
    // Near zero `1 - e` cancels; the series is within 1e-8 of tanh, relatively, below 0.2.
    let s = x * x;
    let near = x + x * s * (-0.33333334 + s * (0.13333334 + s * (-0.053968254 + s * 0.021869488)));
    return select(select(far, -far, x < 0.0), near, abs(x) < 0.2);
}

// exp(x) - 1 for x ≤ 0. Near zero the difference would cancel.
fn expm1(x: f32) -> f32 {
    let series = x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * (1.0 + x / 5.0 * (1.0 + x / 6.0)))));
    return select(decay(x) - 1.0, series, x > -0.2);
}

// log(1 + x) for x from -0.5 to 1, as 2·atanh(x / (2 + x)). The sum would round a small x away.
fn log1p(x: f32) -> f32 {
    let ratio = x / (2.0 + x);
    let s = ratio * ratio;
    return ratio * ({% for term in range(6) %}2.0 / {{ 2 * term + 1 }}.0 + s * ({% endfor %}2.0 / 13.0{{ ")" * 7 }};
}

{% include "parts/maths.wgsl" %}
{% include "parts/printed_activations.wgsl" %}
