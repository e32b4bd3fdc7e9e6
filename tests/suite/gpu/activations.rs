//! The GPU's activations and their derivatives, value by value.

use wgpu_rnn::gpu::Tuning;
use wgpu_rnn::ndarray::{Array1, Array3};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{Activation, Backend, Layer, Model, Options};

use super::devices::{DEFAULT, options};
use crate::strategy::POINTWISE;

/// The activation of each value, and its derivative there.
pub fn sweep(activation: Activation, x: &Array3<f32>, options: Options) -> [Vec<f32>; 2] {
    let model = Model::builder(1).dense(1, Activation::Linear).build(0).unwrap();
    let mut model = Model::new([model.layers()[0].clone(), Layer::Activation(activation)]).unwrap();
    model.set_flat_parameters(&[1.0, 0.0]).unwrap();
    let mut backprop = Backprop::new(&model, options).unwrap();
    let (y, tape) = backprop.forward(x.view()).unwrap();
    let derivatives = tape.backward(Array3::ones(x.dim()).view(), None).unwrap().input.unwrap();
    [y.into_iter().collect(), derivatives.into_iter().collect()]
}

pub fn column(values: impl Iterator<Item = f32>) -> Array3<f32> {
    let values = Array1::from_iter(values);
    values.to_shape((values.len(), 1, 1)).unwrap().to_owned()
}

#[test]
fn activations_and_derivatives_keep_the_cpus_error_bound() {
    // The offset keeps the even values off the corners, where rounding picks the side.
    let even = (-12_000..=12_000).map(|step| step as f32 * 1e-3 + 3e-4);
    let x = column(
        even.chain((-150..=60).map(|step| 1.25f32.powi(step)).flat_map(|x| [1.01 * x, -1.01 * x])),
    );
    for activation in POINTWISE {
        let expected = sweep(activation, &x, Backend::Reference.into());
        let actual = sweep(activation, &x, options(&DEFAULT, Tuning::default()));
        for (what, (actual, expected)) in
            ["value", "derivative"].iter().zip(actual.iter().zip(&expected))
        {
            for ((y, expected), x) in actual.iter().zip(expected).zip(&x) {
                let close = (y - expected).abs() <= 5e-7 * expected.abs().max(1.0);
                assert!(close, "{what} of {activation} at {x} is {y}, not {expected}");
            }
        }
    }
}

/// WGSL's `exp` is good to `3 + 2|x|` units in the last place, and no better is asked here.
#[test]
fn small_results_keep_their_digits() {
    let tails = (1..=160).map(|step| step as f32 * -0.5);
    let x = column(tails.chain((-100..0).map(|step| -1.25f32.powi(step))));
    let exact = |activation, x: f64| match activation {
        Activation::Softplus => [x.exp().ln_1p(), 1.0 / (1.0 + (-x).exp())],
        Activation::Sigmoid => [1.0 / (1.0 + (-x).exp()), 0.25 / (x / 2.0).cosh().powi(2)],
        Activation::Elu { .. } => [x.exp_m1(), x.exp()],
        _ => [(x / 2.0).tanh(), 0.5 / (x / 2.0).cosh().powi(2)],
    };
    let half_tanh = Activation::ScaledTanh { alpha: 1.0, beta: 0.5 };
    for activation in
        [Activation::Softplus, Activation::Sigmoid, Activation::Elu { alpha: 1.0 }, half_tanh]
    {
        let actual = sweep(activation, &x, options(&DEFAULT, Tuning::default()));
        for (index, &x) in x.iter().enumerate() {
            for (actual, exact) in actual.iter().zip(exact(activation, x.into())) {
                let (y, bound) = (actual[index], (16.0 + 2.0 * x.abs()) * f32::EPSILON);
                assert!(
                    (f64::from(y) / exact - 1.0).abs() <= bound.into(),
                    "{activation} at {x}: {y}, not {exact}"
                );
            }
        }
    }
}
