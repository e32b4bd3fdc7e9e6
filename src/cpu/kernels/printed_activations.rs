//! The pointwise activations, printed from `src/lower/activation`. Do not edit;
//! run `UPDATE_PRINTED=1 cargo test --lib printed`.

#![allow(unused_variables)]

use std::cell::Cell;

use fearless_simd::prelude::*;

use super::activation::store_gradient;
use super::math::{self, Vector, load, splat, store};
use crate::Activation::{self, *};

/// Each function has a loop of its own, with no branch or call inside.
#[inline(always)]
pub(super) fn row<S: Simd>(simd: S, function: Activation, width: usize, x: &[f32], y: &[Cell<f32>]) {
    let columns = (0..width).step_by(Vector::<S>::LEN);
    match function {
        Linear => for column in columns { store::<S>(linear(simd, load(simd, x, column)), y, column) },
        Tanh => for column in columns { store::<S>(tanh(simd, load(simd, x, column)), y, column) },
        Relu => for column in columns { store::<S>(relu(simd, load(simd, x, column)), y, column) },
        Sigmoid => for column in columns { store::<S>(sigmoid(simd, load(simd, x, column)), y, column) },
        Affine { alpha, beta } => for column in columns { store::<S>(affine(simd, load(simd, x, column), alpha, beta), y, column) },
        LeakyRelu { alpha } => for column in columns { store::<S>(leaky_relu(simd, load(simd, x, column), alpha), y, column) },
        ThresholdedRelu { alpha } => for column in columns { store::<S>(thresholded_relu(simd, load(simd, x, column), alpha), y, column) },
        ScaledTanh { alpha, beta } => for column in columns { store::<S>(scaled_tanh(simd, load(simd, x, column), alpha, beta), y, column) },
        HardSigmoid { alpha, beta } => for column in columns { store::<S>(hard_sigmoid(simd, load(simd, x, column), alpha, beta), y, column) },
        Elu { alpha } => for column in columns { store::<S>(elu(simd, load(simd, x, column), alpha), y, column) },
        Softsign => for column in columns { store::<S>(softsign(simd, load(simd, x, column)), y, column) },
        Softplus => for column in columns { store::<S>(softplus(simd, load(simd, x, column)), y, column) },
        Gelu => for column in columns { store::<S>(gelu(simd, load(simd, x, column)), y, column) },
        GeluTanh => for column in columns { store::<S>(gelu_tanh(simd, load(simd, x, column)), y, column) },
        Silu => for column in columns { store::<S>(silu(simd, load(simd, x, column)), y, column) },
        Selu => for column in columns { store::<S>(selu(simd, load(simd, x, column)), y, column) },
        Mish => for column in columns { store::<S>(mish(simd, load(simd, x, column)), y, column) },
        Clip { min, max } => for column in columns { store::<S>(clip(simd, load(simd, x, column), min, max), y, column) },
        Exp => for column in columns { store::<S>(exp(simd, load(simd, x, column)), y, column) },
        Log => for column in columns { store::<S>(log(simd, load(simd, x, column)), y, column) },
        Sqrt => for column in columns { store::<S>(sqrt(simd, load(simd, x, column)), y, column) },
        Abs => for column in columns { store::<S>(abs(simd, load(simd, x, column)), y, column) },
        Square => for column in columns { store::<S>(square(simd, load(simd, x, column)), y, column) },
        Reciprocal => for column in columns { store::<S>(reciprocal(simd, load(simd, x, column)), y, column) },
        _ => unreachable!("{function} is not pointwise"),
    }
}

/// Each function has a loop of its own, with no branch or call inside.
#[inline(always)]
pub(super) fn row_backward<S: Simd>(simd: S, function: Activation, width: usize, [x, y, dy]: [&[f32]; 3], dx: &[Cell<f32>]) {
    let columns = (0..width).step_by(Vector::<S>::LEN);
    match function {
        Linear => for column in columns { store_gradient(simd, linear_derivative(simd), dy, dx, column) },
        Tanh => for column in columns { store_gradient(simd, tanh_derivative(simd, load(simd, y, column)), dy, dx, column) },
        Relu => for column in columns { store_gradient(simd, relu_derivative(simd, load(simd, x, column)), dy, dx, column) },
        Sigmoid => for column in columns { store_gradient(simd, sigmoid_derivative(simd, load(simd, y, column)), dy, dx, column) },
        Affine { alpha, beta } => for column in columns { store_gradient(simd, affine_derivative(simd, alpha), dy, dx, column) },
        LeakyRelu { alpha } => for column in columns { store_gradient(simd, leaky_relu_derivative(simd, load(simd, x, column), alpha), dy, dx, column) },
        ThresholdedRelu { alpha } => for column in columns { store_gradient(simd, thresholded_relu_derivative(simd, load(simd, x, column), alpha), dy, dx, column) },
        ScaledTanh { alpha, beta } => for column in columns { store_gradient(simd, scaled_tanh_derivative(simd, load(simd, x, column), alpha, beta), dy, dx, column) },
        HardSigmoid { alpha, beta } => for column in columns { store_gradient(simd, hard_sigmoid_derivative(simd, load(simd, y, column), alpha), dy, dx, column) },
        Elu { alpha } => for column in columns { store_gradient(simd, elu_derivative(simd, load(simd, x, column), alpha), dy, dx, column) },
        Softsign => for column in columns { store_gradient(simd, softsign_derivative(simd, load(simd, x, column)), dy, dx, column) },
        Softplus => for column in columns { store_gradient(simd, softplus_derivative(simd, load(simd, x, column)), dy, dx, column) },
        Gelu => for column in columns { store_gradient(simd, gelu_derivative(simd, load(simd, x, column)), dy, dx, column) },
        GeluTanh => for column in columns { store_gradient(simd, gelu_tanh_derivative(simd, load(simd, x, column)), dy, dx, column) },
        Silu => for column in columns { store_gradient(simd, silu_derivative(simd, load(simd, x, column)), dy, dx, column) },
        Selu => for column in columns { store_gradient(simd, selu_derivative(simd, load(simd, x, column)), dy, dx, column) },
        Mish => for column in columns { store_gradient(simd, mish_derivative(simd, load(simd, x, column)), dy, dx, column) },
        Clip { min, max } => for column in columns { store_gradient(simd, clip_derivative(simd, load(simd, x, column), min, max), dy, dx, column) },
        Exp => for column in columns { store_gradient(simd, exp_derivative(simd, load(simd, y, column)), dy, dx, column) },
        Log => for column in columns { store_gradient(simd, log_derivative(simd, load(simd, x, column)), dy, dx, column) },
        Sqrt => for column in columns { store_gradient(simd, sqrt_derivative(simd, load(simd, y, column)), dy, dx, column) },
        Abs => for column in columns { store_gradient(simd, abs_derivative(simd, load(simd, x, column)), dy, dx, column) },
        Square => for column in columns { store_gradient(simd, square_derivative(simd, load(simd, x, column)), dy, dx, column) },
        Reciprocal => for column in columns { store_gradient(simd, reciprocal_derivative(simd, load(simd, y, column)), dy, dx, column) },
        _ => unreachable!("{function} is not pointwise"),
    }
}

#[inline(always)]
pub(super) fn linear<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x
}

#[inline(always)]
pub(super) fn linear_derivative<S: Simd>(simd: S) -> Vector<S> {
    splat(simd, 1.0)
}

#[inline(always)]
pub(super) fn tanh<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    math::tanh(simd, x)
}

#[inline(always)]
pub(super) fn tanh_derivative<S: Simd>(simd: S, y: Vector<S>) -> Vector<S> {
    (-y).mul_add(y, splat(simd, 1.0))
}

#[inline(always)]
pub(super) fn relu<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.simd_le(splat(simd, 0.0)).select(splat(simd, 0.0), x)
}

#[inline(always)]
pub(super) fn relu_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.simd_le(splat(simd, 0.0));
    t0.select(splat(simd, 0.0), splat(simd, 1.0))
}

#[inline(always)]
pub(super) fn sigmoid<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.simd_lt(splat(simd, 0.0));
    let t1 = x.abs();
    let t2 = -t1;
    let t3 = math::exp(simd, t2);
    let t4 = t0.select(t3, splat(simd, 1.0));
    let t5 = splat(simd, 1.0) + t3;
    t4 / t5
}

#[inline(always)]
pub(super) fn sigmoid_derivative<S: Simd>(simd: S, y: Vector<S>) -> Vector<S> {
    let t0 = splat(simd, 1.0) - y;
    y * t0
}

#[inline(always)]
pub(super) fn affine<S: Simd>(simd: S, x: Vector<S>, alpha: f32, beta: f32) -> Vector<S> {
    splat(simd, alpha).mul_add(x, splat(simd, beta))
}

#[inline(always)]
pub(super) fn affine_derivative<S: Simd>(simd: S, alpha: f32) -> Vector<S> {
    splat(simd, alpha)
}

#[inline(always)]
pub(super) fn leaky_relu<S: Simd>(simd: S, x: Vector<S>, alpha: f32) -> Vector<S> {
    let t0 = x.simd_le(splat(simd, 0.0));
    let t1 = splat(simd, alpha) * x;
    t0.select(t1, x)
}

#[inline(always)]
pub(super) fn leaky_relu_derivative<S: Simd>(simd: S, x: Vector<S>, alpha: f32) -> Vector<S> {
    let t0 = x.simd_le(splat(simd, 0.0));
    t0.select(splat(simd, alpha), splat(simd, 1.0))
}

#[inline(always)]
pub(super) fn thresholded_relu<S: Simd>(simd: S, x: Vector<S>, alpha: f32) -> Vector<S> {
    let t0 = x.simd_le(splat(simd, alpha));
    t0.select(splat(simd, 0.0), x)
}

#[inline(always)]
pub(super) fn thresholded_relu_derivative<S: Simd>(simd: S, x: Vector<S>, alpha: f32) -> Vector<S> {
    let t0 = x.simd_le(splat(simd, alpha));
    t0.select(splat(simd, 0.0), splat(simd, 1.0))
}

#[inline(always)]
pub(super) fn scaled_tanh<S: Simd>(simd: S, x: Vector<S>, alpha: f32, beta: f32) -> Vector<S> {
    let t0 = splat(simd, beta) * x;
    let t1 = math::tanh(simd, t0);
    splat(simd, alpha) * t1
}

#[inline(always)]
pub(super) fn scaled_tanh_derivative<S: Simd>(simd: S, x: Vector<S>, alpha: f32, beta: f32) -> Vector<S> {
    let t0 = splat(simd, beta) * x;
    let t1 = math::tanh(simd, t0);
    let t2 = (-t1).mul_add(t1, splat(simd, 1.0));
    let t3 = splat(simd, alpha) * splat(simd, beta);
    t2 * t3
}

#[inline(always)]
pub(super) fn hard_sigmoid<S: Simd>(simd: S, x: Vector<S>, alpha: f32, beta: f32) -> Vector<S> {
    let t0 = splat(simd, alpha).mul_add(x, splat(simd, beta));
    math::clamp(simd, t0, splat(simd, 0.0), splat(simd, 1.0))
}

#[inline(always)]
pub(super) fn hard_sigmoid_derivative<S: Simd>(simd: S, y: Vector<S>, alpha: f32) -> Vector<S> {
    let t0 = y.simd_le(splat(simd, 0.0));
    let t1 = splat(simd, 1.0).simd_le(y);
    let t2 = t0 | t1;
    t2.select(splat(simd, 0.0), splat(simd, alpha))
}

#[inline(always)]
pub(super) fn elu<S: Simd>(simd: S, x: Vector<S>, alpha: f32) -> Vector<S> {
    let t0 = x.simd_le(splat(simd, 0.0));
    let t1 = math::exp_m1(simd, x);
    let t2 = splat(simd, alpha) * t1;
    t0.select(t2, x)
}

#[inline(always)]
pub(super) fn elu_derivative<S: Simd>(simd: S, x: Vector<S>, alpha: f32) -> Vector<S> {
    let t0 = x.simd_le(splat(simd, 0.0));
    let t1 = math::exp(simd, x);
    let t2 = t1 * splat(simd, alpha);
    t0.select(t2, splat(simd, 1.0))
}

#[inline(always)]
pub(super) fn softsign<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.abs();
    let t1 = splat(simd, 1.0) + t0;
    x / t1
}

#[inline(always)]
pub(super) fn softsign_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.abs();
    let t1 = splat(simd, 1.0) + t0;
    let t2 = t1 * t1;
    splat(simd, 1.0) / t2
}

#[inline(always)]
pub(super) fn softplus<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.simd_le(splat(simd, 0.0)).select(splat(simd, 0.0), x);
    let t1 = x.abs();
    let t2 = -t1;
    let t3 = math::exp(simd, t2);
    let t4 = math::ln_1p(simd, t3);
    t0 + t4
}

#[inline(always)]
pub(super) fn softplus_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.simd_lt(splat(simd, 0.0));
    let t1 = x.abs();
    let t2 = -t1;
    let t3 = math::exp(simd, t2);
    let t4 = t0.select(t3, splat(simd, 1.0));
    let t5 = splat(simd, 1.0) + t3;
    t4 / t5
}

#[inline(always)]
pub(super) fn gelu<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.abs();
    let t1 = math::min::<S>(t0, splat(simd, 100.0));
    let t2 = t1.mul_add(t1, splat(simd, 1e-20));
    let t3 = splat(simd, -0.5) * t2;
    let t4 = math::exp(simd, t3);
    let t5 = splat(simd, 3.0) + t1;
    let t6 = splat(simd, 3.0) / t5;
    let t7 = splat(simd, -0.022764763).mul_add(t6, splat(simd, 0.1295982));
    let t8 = t7.mul_add(t6, splat(simd, -0.2712848));
    let t9 = t8.mul_add(t6, splat(simd, 0.21896197));
    let t10 = t9.mul_add(t6, splat(simd, -0.05337618));
    let t11 = t10.mul_add(t6, splat(simd, 0.119918));
    let t12 = t11.mul_add(t6, splat(simd, 0.11241755));
    let t13 = t12.mul_add(t6, splat(simd, 0.13357519));
    let t14 = t13.mul_add(t6, splat(simd, 0.13295488));
    let t15 = t14 * t6;
    let t16 = t4 * t15;
    let t17 = x.simd_le(splat(simd, 0.0)).select(splat(simd, 0.0), x);
    (-t1).mul_add(t16, t17)
}

#[inline(always)]
pub(super) fn gelu_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.simd_lt(splat(simd, 0.0));
    let t1 = x.abs();
    let t2 = math::min::<S>(t1, splat(simd, 100.0));
    let t3 = t2.mul_add(t2, splat(simd, 1e-20));
    let t4 = splat(simd, -0.5) * t3;
    let t5 = math::exp(simd, t4);
    let t6 = splat(simd, 3.0) + t2;
    let t7 = splat(simd, 3.0) / t6;
    let t8 = splat(simd, -0.022764763).mul_add(t7, splat(simd, 0.1295982));
    let t9 = t8.mul_add(t7, splat(simd, -0.2712848));
    let t10 = t9.mul_add(t7, splat(simd, 0.21896197));
    let t11 = t10.mul_add(t7, splat(simd, -0.05337618));
    let t12 = t11.mul_add(t7, splat(simd, 0.119918));
    let t13 = t12.mul_add(t7, splat(simd, 0.11241755));
    let t14 = t13.mul_add(t7, splat(simd, 0.13357519));
    let t15 = t14.mul_add(t7, splat(simd, 0.13295488));
    let t16 = t15 * t7;
    let t17 = (-splat(simd, 0.3989423)).mul_add(t2, t16);
    let t18 = t5 * t17;
    let t19 = (-t5).mul_add(t17, splat(simd, 1.0));
    t0.select(t18, t19)
}

#[inline(always)]
pub(super) fn gelu_tanh<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.abs();
    let t1 = math::min::<S>(t0, splat(simd, 100.0));
    let t2 = t1.mul_add(t1, splat(simd, 1e-20));
    let t3 = splat(simd, 0.071354814).mul_add(t2, splat(simd, 1.5957692));
    let t4 = t1 * t3;
    let t5 = -t4;
    let t6 = math::exp(simd, t5);
    let t7 = splat(simd, 1.0) + t6;
    let t8 = t6 / t7;
    let t9 = x.simd_le(splat(simd, 0.0)).select(splat(simd, 0.0), x);
    (-t1).mul_add(t8, t9)
}

#[inline(always)]
pub(super) fn gelu_tanh_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.simd_lt(splat(simd, 0.0));
    let t1 = x.abs();
    let t2 = math::min::<S>(t1, splat(simd, 100.0));
    let t3 = t2.mul_add(t2, splat(simd, 1e-20));
    let t4 = splat(simd, 0.071354814).mul_add(t3, splat(simd, 1.5957692));
    let t5 = t2 * t4;
    let t6 = -t5;
    let t7 = math::exp(simd, t6);
    let t8 = splat(simd, 1.0) + t7;
    let t9 = t7 / t8;
    let t10 = splat(simd, 0.21406445).mul_add(t3, splat(simd, 1.5957692));
    let t11 = t2 * t10;
    let t12 = splat(simd, 1.0) - t9;
    let t13 = (-t11).mul_add(t12, splat(simd, 1.0));
    let t14 = t9 * t13;
    let t15 = (-t9).mul_add(t13, splat(simd, 1.0));
    t0.select(t14, t15)
}

#[inline(always)]
pub(super) fn silu<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.abs();
    let t1 = math::min::<S>(t0, splat(simd, 100.0));
    let t2 = -t1;
    let t3 = math::exp(simd, t2);
    let t4 = splat(simd, 1.0) + t3;
    let t5 = t3 / t4;
    let t6 = x.simd_le(splat(simd, 0.0)).select(splat(simd, 0.0), x);
    (-t1).mul_add(t5, t6)
}

#[inline(always)]
pub(super) fn silu_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = x.simd_lt(splat(simd, 0.0));
    let t1 = x.abs();
    let t2 = math::min::<S>(t1, splat(simd, 100.0));
    let t3 = -t2;
    let t4 = math::exp(simd, t3);
    let t5 = splat(simd, 1.0) + t4;
    let t6 = t4 / t5;
    let t7 = splat(simd, 1.0) - t6;
    let t8 = (-t2).mul_add(t7, splat(simd, 1.0));
    let t9 = t6 * t8;
    let t10 = (-t6).mul_add(t8, splat(simd, 1.0));
    t0.select(t9, t10)
}

#[inline(always)]
pub(super) fn selu<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = splat(simd, 0.0).simd_lt(x);
    let t1 = splat(simd, 1.050701) * x;
    let t2 = math::exp_m1(simd, x);
    let t3 = splat(simd, 1.7580993) * t2;
    t0.select(t1, t3)
}

#[inline(always)]
pub(super) fn selu_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = splat(simd, 0.0).simd_lt(x);
    let t1 = math::exp(simd, x);
    let t2 = t1 * splat(simd, 1.7580993);
    t0.select(splat(simd, 1.050701), t2)
}

#[inline(always)]
pub(super) fn mish<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = splat(simd, 20.0).simd_lt(x);
    let t1 = math::clamp(simd, x, splat(simd, -100.0), splat(simd, 20.0));
    let t2 = math::exp(simd, t1);
    let t3 = t2 + splat(simd, 2.0);
    let t4 = t2 * t3;
    let t5 = t2.mul_add(t3, splat(simd, 2.0));
    let t6 = t4 / t5;
    let t7 = t1 * t6;
    t0.select(x, t7)
}

#[inline(always)]
pub(super) fn mish_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    let t0 = math::clamp(simd, x, splat(simd, -100.0), splat(simd, 20.0));
    let t1 = math::exp(simd, t0);
    let t2 = splat(simd, 4.0).mul_add(t1, splat(simd, 4.0));
    let t3 = t1 * t2;
    let t4 = t1 + splat(simd, 2.0);
    let t5 = t1.mul_add(t4, splat(simd, 2.0));
    let t6 = t5 * t5;
    let t7 = t3 / t6;
    let t8 = t1 * t4;
    let t9 = t8 / t5;
    t0.mul_add(t7, t9)
}

#[inline(always)]
pub(super) fn clip<S: Simd>(simd: S, x: Vector<S>, min: f32, max: f32) -> Vector<S> {
    math::clamp(simd, x, splat(simd, min), splat(simd, max))
}

#[inline(always)]
pub(super) fn clip_derivative<S: Simd>(simd: S, x: Vector<S>, min: f32, max: f32) -> Vector<S> {
    let t0 = x.simd_le(splat(simd, min));
    let t1 = splat(simd, max).simd_le(x);
    let t2 = t0 | t1;
    let t3 = t2.select(splat(simd, 0.0), splat(simd, 1.0));
    x.is_nan().select(x, t3)
}

#[inline(always)]
pub(super) fn exp<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    math::exp_full_range(simd, x)
}

#[inline(always)]
pub(super) fn exp_derivative<S: Simd>(simd: S, y: Vector<S>) -> Vector<S> {
    y
}

#[inline(always)]
pub(super) fn log<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    math::ln(simd, x)
}

#[inline(always)]
pub(super) fn log_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    splat(simd, 1.0) / x
}

#[inline(always)]
pub(super) fn sqrt<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.sqrt()
}

#[inline(always)]
pub(super) fn sqrt_derivative<S: Simd>(simd: S, y: Vector<S>) -> Vector<S> {
    splat(simd, 0.5) / y
}

#[inline(always)]
pub(super) fn abs<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x.abs()
}

#[inline(always)]
pub(super) fn abs_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    math::sign(simd, x)
}

#[inline(always)]
pub(super) fn square<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x * x
}

#[inline(always)]
pub(super) fn square_derivative<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    x + x
}

#[inline(always)]
pub(super) fn reciprocal<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    splat(simd, 1.0) / x
}

#[inline(always)]
pub(super) fn reciprocal_derivative<S: Simd>(simd: S, y: Vector<S>) -> Vector<S> {
    let t0 = -y;
    t0 * y
}
