{# The pointwise activations, printed from `src/lower/activation`. Do not edit;
   run `UPDATE_PRINTED=1 cargo test --lib printed`. #}

fn value_of_linear(x: f32) -> f32 {
    return x;
}

fn derivative_of_linear(x: f32) -> f32 {
    return 1.0;
}

fn value_of_tanh(x: f32) -> f32 {
    return safe_tanh(x);
}

fn derivative_of_tanh(x: f32) -> f32 {
    let t0 = 2.0 * x;
    let t1 = abs(t0);
    let t2 = -t1;
    let t3 = exp(max(t2, -100.0));
    let t4 = 1.0 + t3;
    let t5 = t4 * t4;
    let t6 = t3 / t5;
    return 4.0 * t6;
}

fn value_of_relu(x: f32) -> f32 {
    return max(x, 0.0);
}

fn derivative_of_relu(x: f32) -> f32 {
    let t0 = x <= 0.0;
    return select(1.0, 0.0, t0);
}

fn value_of_sigmoid(x: f32) -> f32 {
    let t0 = x < 0.0;
    let t1 = abs(x);
    let t2 = -t1;
    let t3 = exp(max(t2, -100.0));
    let t4 = select(1.0, t3, t0);
    let t5 = 1.0 + t3;
    return t4 / t5;
}

fn derivative_of_sigmoid(x: f32) -> f32 {
    let t0 = abs(x);
    let t1 = -t0;
    let t2 = exp(max(t1, -100.0));
    let t3 = 1.0 + t2;
    let t4 = t3 * t3;
    return t2 / t4;
}

fn value_of_affine(x: f32, alpha: f32, beta: f32) -> f32 {
    let t0 = alpha * x;
    return t0 + beta;
}

fn derivative_of_affine(x: f32, alpha: f32, beta: f32) -> f32 {
    return alpha;
}

fn value_of_leaky_relu(x: f32, alpha: f32) -> f32 {
    let t0 = x <= 0.0;
    let t1 = alpha * x;
    return select(x, t1, t0);
}

fn derivative_of_leaky_relu(x: f32, alpha: f32) -> f32 {
    let t0 = x <= 0.0;
    return select(1.0, alpha, t0);
}

fn value_of_thresholded_relu(x: f32, alpha: f32) -> f32 {
    let t0 = x <= alpha;
    return select(x, 0.0, t0);
}

fn derivative_of_thresholded_relu(x: f32, alpha: f32) -> f32 {
    let t0 = x <= alpha;
    return select(1.0, 0.0, t0);
}

fn value_of_scaled_tanh(x: f32, alpha: f32, beta: f32) -> f32 {
    let t0 = beta * x;
    let t1 = safe_tanh(t0);
    return alpha * t1;
}

fn derivative_of_scaled_tanh(x: f32, alpha: f32, beta: f32) -> f32 {
    let t0 = beta * x;
    let t1 = 2.0 * t0;
    let t2 = abs(t1);
    let t3 = -t2;
    let t4 = exp(max(t3, -100.0));
    let t5 = 1.0 + t4;
    let t6 = t5 * t5;
    let t7 = t4 / t6;
    let t8 = 4.0 * t7;
    let t9 = alpha * beta;
    return t8 * t9;
}

fn value_of_hard_sigmoid(x: f32, alpha: f32, beta: f32) -> f32 {
    let t0 = alpha * x;
    let t1 = t0 + beta;
    return clamp(t1, 0.0, 1.0);
}

fn derivative_of_hard_sigmoid(x: f32, alpha: f32, beta: f32) -> f32 {
    let t0 = alpha * x;
    let t1 = t0 + beta;
    let t2 = clamp(t1, 0.0, 1.0);
    let t3 = t2 <= 0.0;
    let t4 = 1.0 <= t2;
    let t5 = t3 || t4;
    return select(alpha, 0.0, t5);
}

fn value_of_elu(x: f32, alpha: f32) -> f32 {
    let t0 = x <= 0.0;
    let t1 = expm1(x);
    let t2 = alpha * t1;
    return select(x, t2, t0);
}

fn derivative_of_elu(x: f32, alpha: f32) -> f32 {
    let t0 = x <= 0.0;
    let t1 = exp(max(x, -100.0));
    let t2 = t1 * alpha;
    return select(1.0, t2, t0);
}

fn value_of_softsign(x: f32) -> f32 {
    let t0 = abs(x);
    let t1 = 1.0 + t0;
    return x / t1;
}

fn derivative_of_softsign(x: f32) -> f32 {
    let t0 = abs(x);
    let t1 = 1.0 + t0;
    let t2 = t1 * t1;
    return 1.0 / t2;
}

fn value_of_softplus(x: f32) -> f32 {
    let t0 = max(x, 0.0);
    let t1 = abs(x);
    let t2 = -t1;
    let t3 = exp(max(t2, -100.0));
    let t4 = log1p(t3);
    return t0 + t4;
}

fn derivative_of_softplus(x: f32) -> f32 {
    let t0 = x < 0.0;
    let t1 = abs(x);
    let t2 = -t1;
    let t3 = exp(max(t2, -100.0));
    let t4 = select(1.0, t3, t0);
    let t5 = 1.0 + t3;
    return t4 / t5;
}

fn value_of_gelu(x: f32) -> f32 {
    let t0 = max(x, 0.0);
    let t1 = abs(x);
    let t2 = min(t1, 100.0);
    let t3 = t2 * t2;
    let t4 = -0.5 * t3;
    let t5 = exp(max(t4, -100.0));
    let t6 = 3.0 + t2;
    let t7 = 3.0 / t6;
    let t8 = -0.022764763 * t7;
    let t9 = t8 + 0.1295982;
    let t10 = t9 * t7;
    let t11 = t10 + -0.2712848;
    let t12 = t11 * t7;
    let t13 = t12 + 0.21896197;
    let t14 = t13 * t7;
    let t15 = t14 + -0.05337618;
    let t16 = t15 * t7;
    let t17 = t16 + 0.119918;
    let t18 = t17 * t7;
    let t19 = t18 + 0.11241755;
    let t20 = t19 * t7;
    let t21 = t20 + 0.13357519;
    let t22 = t21 * t7;
    let t23 = t22 + 0.13295488;
    let t24 = t23 * t7;
    let t25 = t5 * t24;
    let t26 = t2 * t25;
    return t0 - t26;
}

fn derivative_of_gelu(x: f32) -> f32 {
    let t0 = x < 0.0;
    let t1 = abs(x);
    let t2 = min(t1, 100.0);
    let t3 = t2 * t2;
    let t4 = -0.5 * t3;
    let t5 = exp(max(t4, -100.0));
    let t6 = 3.0 + t2;
    let t7 = 3.0 / t6;
    let t8 = -0.022764763 * t7;
    let t9 = t8 + 0.1295982;
    let t10 = t9 * t7;
    let t11 = t10 + -0.2712848;
    let t12 = t11 * t7;
    let t13 = t12 + 0.21896197;
    let t14 = t13 * t7;
    let t15 = t14 + -0.05337618;
    let t16 = t15 * t7;
    let t17 = t16 + 0.119918;
    let t18 = t17 * t7;
    let t19 = t18 + 0.11241755;
    let t20 = t19 * t7;
    let t21 = t20 + 0.13357519;
    let t22 = t21 * t7;
    let t23 = t22 + 0.13295488;
    let t24 = t23 * t7;
    let t25 = 0.3989423 * t2;
    let t26 = t24 - t25;
    let t27 = t5 * t26;
    let t28 = 1.0 - t27;
    return select(t28, t27, t0);
}

fn value_of_gelu_tanh(x: f32) -> f32 {
    let t0 = max(x, 0.0);
    let t1 = abs(x);
    let t2 = min(t1, 100.0);
    let t3 = t2 * t2;
    let t4 = 0.071354814 * t3;
    let t5 = 1.5957692 + t4;
    let t6 = t2 * t5;
    let t7 = -t6;
    let t8 = exp(max(t7, -100.0));
    let t9 = 1.0 + t8;
    let t10 = t8 / t9;
    let t11 = t2 * t10;
    return t0 - t11;
}

fn derivative_of_gelu_tanh(x: f32) -> f32 {
    let t0 = x < 0.0;
    let t1 = abs(x);
    let t2 = min(t1, 100.0);
    let t3 = t2 * t2;
    let t4 = 0.071354814 * t3;
    let t5 = 1.5957692 + t4;
    let t6 = t2 * t5;
    let t7 = -t6;
    let t8 = exp(max(t7, -100.0));
    let t9 = 1.0 + t8;
    let t10 = t8 / t9;
    let t11 = 0.21406445 * t3;
    let t12 = 1.5957692 + t11;
    let t13 = t2 * t12;
    let t14 = 1.0 - t10;
    let t15 = t13 * t14;
    let t16 = 1.0 - t15;
    let t17 = t10 * t16;
    let t18 = 1.0 - t17;
    return select(t18, t17, t0);
}

fn value_of_silu(x: f32) -> f32 {
    let t0 = max(x, 0.0);
    let t1 = abs(x);
    let t2 = min(t1, 100.0);
    let t3 = -t2;
    let t4 = exp(max(t3, -100.0));
    let t5 = 1.0 + t4;
    let t6 = t4 / t5;
    let t7 = t2 * t6;
    return t0 - t7;
}

fn derivative_of_silu(x: f32) -> f32 {
    let t0 = x < 0.0;
    let t1 = abs(x);
    let t2 = min(t1, 100.0);
    let t3 = -t2;
    let t4 = exp(max(t3, -100.0));
    let t5 = 1.0 + t4;
    let t6 = t4 / t5;
    let t7 = 1.0 - t6;
    let t8 = t2 * t7;
    let t9 = 1.0 - t8;
    let t10 = t6 * t9;
    let t11 = 1.0 - t10;
    return select(t11, t10, t0);
}

fn value_of_selu(x: f32) -> f32 {
    let t0 = 0.0 < x;
    let t1 = 1.050701 * x;
    let t2 = expm1(x);
    let t3 = 1.7580993 * t2;
    return select(t3, t1, t0);
}

fn derivative_of_selu(x: f32) -> f32 {
    let t0 = 0.0 < x;
    let t1 = exp(max(x, -100.0));
    let t2 = t1 * 1.7580993;
    return select(t2, 1.050701, t0);
}

fn value_of_mish(x: f32) -> f32 {
    let t0 = 20.0 < x;
    let t1 = clamp(x, -100.0, 20.0);
    let t2 = exp(max(t1, -100.0));
    let t3 = t2 + 2.0;
    let t4 = t2 * t3;
    let t5 = t4 + 2.0;
    let t6 = t4 / t5;
    let t7 = t1 * t6;
    return select(t7, x, t0);
}

fn derivative_of_mish(x: f32) -> f32 {
    let t0 = clamp(x, -100.0, 20.0);
    let t1 = exp(max(t0, -100.0));
    let t2 = t1 + 2.0;
    let t3 = t1 * t2;
    let t4 = t3 + 2.0;
    let t5 = t3 / t4;
    let t6 = 4.0 * t1;
    let t7 = t6 + 4.0;
    let t8 = t1 * t7;
    let t9 = t4 * t4;
    let t10 = t8 / t9;
    let t11 = t0 * t10;
    return t5 + t11;
}

fn value_of_clip(x: f32, min: f32, max: f32) -> f32 {
    return clamp(x, min, max);
}

fn derivative_of_clip(x: f32, min: f32, max: f32) -> f32 {
    let t0 = x <= min;
    let t1 = max <= x;
    let t2 = t0 || t1;
    return select(1.0, 0.0, t2);
}

fn value_of_exp(x: f32) -> f32 {
    return exp_full_range(x);
}

fn derivative_of_exp(x: f32) -> f32 {
    return exp_full_range(x);
}

fn value_of_log(x: f32) -> f32 {
    return log_full_range(x);
}

fn derivative_of_log(x: f32) -> f32 {
    return divide_full_range(1.0, x);
}

fn value_of_sqrt(x: f32) -> f32 {
    return sqrt_full_range(x);
}

fn derivative_of_sqrt(x: f32) -> f32 {
    let t0 = sqrt_full_range(x);
    return divide_full_range(0.5, t0);
}

fn value_of_abs(x: f32) -> f32 {
    return abs(x);
}

fn derivative_of_abs(x: f32) -> f32 {
    return sign(x);
}

fn value_of_square(x: f32) -> f32 {
    return x * x;
}

fn derivative_of_square(x: f32) -> f32 {
    return x + x;
}

fn value_of_reciprocal(x: f32) -> f32 {
    return divide_full_range(1.0, x);
}

fn derivative_of_reciprocal(x: f32) -> f32 {
    let t0 = divide_full_range(1.0, x);
    let t1 = -t0;
    return t1 * t0;
}
