// Each exponential has an argument of at most zero. The built-in tanh overflows to NaN on some
// drivers, and is good to only 1e-5 on others.

fn decay(x: f32) -> f32 {
    return exp(max(-abs(x), -100.0));
}

fn logistic(x: f32) -> f32 {
    let e = decay(x);
    return select(1.0, e, x < 0.0) / (1.0 + e);
}

fn safe_tanh(x: f32) -> f32 {
    let e = decay(2.0 * x);
    let far = (1.0 - e) / (1.0 + e);
    // Near zero `1 - e` cancels; the series is within 1e-8 of tanh, relatively, below 0.2.
    let s = x * x;
    let near = x + x * s * (-0.33333334 + s * (0.13333334 + s * (-0.053968254 + s * 0.021869488)));
    return select(select(far, -far, x < 0.0), near, abs(x) < 0.2);
}

fn softplus(x: f32) -> f32 {
    return max(x, 0.0) + log(1.0 + decay(x));
}

fn square(x: f32) -> f32 {
    return x * x;
}
