//! The gated activations and the plain functions, value by value on every backend, and in cells.

use ndarray::{Array3, Ix1};
use wgpu_rnn::gpu::Tuning;
use wgpu_rnn::{Activation, Backend, GruReset, Model, Options, Rule};

use crate::case::{Case, check_against_reference};
use crate::cpu::levels;
use crate::fixture::load;
use crate::gpu::activations::{column, sweep};
use crate::gpu::devices::{DEFAULT, each_kernel, options};
use crate::gradient_check::check_gradients;

const GATED: [Activation; 4] =
    [Activation::Gelu, Activation::GeluTanh, Activation::Silu, Activation::Mish];
const PIECEWISE: [Activation; 3] =
    [Activation::Selu, Activation::Clip { min: -0.5, max: 2.0 }, Activation::Abs];
const PLAIN: [Activation; 5] = [
    Activation::Exp,
    Activation::Log,
    Activation::Sqrt,
    Activation::Square,
    Activation::Reciprocal,
];

/// What may be lost whole of a value and of a derivative: a GPU has no subnormals, and the CPU
/// flushes gradients below 3e-29.
const FLUSHED: [f32; 2] = [f32::MIN_POSITIVE, 3e-29];

fn all() -> impl Iterator<Item = Activation> {
    GATED.into_iter().chain(PIECEWISE).chain(PLAIN)
}

fn gpu() -> (String, Options) {
    ("gpu".into(), options(&DEFAULT, Tuning::default()))
}

/// Infinity and NaN match only themselves.
fn is_within(actual: f32, expected: f32, bound: f32) -> bool {
    if expected.is_finite() {
        (actual - expected).abs() <= bound
    } else {
        actual == expected || (actual.is_nan() && expected.is_nan())
    }
}

/// Holds every backend's values and derivatives within `bound(x, expected)` of the reference's.
fn check(activation: Activation, x: &Array3<f32>, bound: impl Fn(f32, f32) -> f32) {
    let expected = sweep(activation, x, Backend::Reference.into());
    for (name, options) in levels().into_iter().chain([gpu()]) {
        let actual = sweep(activation, x, options);
        for (order, what) in ["value", "derivative"].into_iter().enumerate() {
            for ((&y, &expected), &x) in actual[order].iter().zip(&expected[order]).zip(x) {
                assert!(
                    is_within(y, expected, bound(x, expected).max(FLUSHED[order])),
                    "{name}: {what} of {activation} at {x:e} is {y:e}, not {expected:e}"
                );
            }
        }
    }
}

/// Every normal magnitude, closely where the functions bend, and the ends of `exp`'s range.
fn whole_range() -> Array3<f32> {
    let near = (1..=12_000).map(|step| step as f32 * 1e-3);
    let far = (120..=1100).map(|step| step as f32 * 0.1);
    let powers = (-390..=397).map(|step| 1.25f64.powi(step) as f32);
    let beside_one = (1..24).flat_map(|bit| [1.0 + 0.5f32.powi(bit), 1.0 - 0.5f32.powi(bit)]);
    let ends = [0.5, 2.0, 87.3365, 87.3366, 88.72283, 88.72284, 100.0, 1e30, f32::MAX];
    let magnitudes = near.chain(far).chain(powers).chain(beside_one).chain(ends);
    let signed = magnitudes.chain([f32::INFINITY]).flat_map(|x| [x, -x]);
    column(signed.chain([0.0, f32::NAN]))
}

#[test]
fn the_reference_gives_pytorchs_values_and_derivatives() {
    let fixtures = load("activations");
    assert_eq!(fixtures.len(), all().count());
    for fixture in fixtures {
        let tensor = |name| fixture.tensor::<Ix1>(name).unwrap();
        let x = column(tensor("x").into_iter().copied());
        let actual = sweep(fixture.field("activation"), &x, Backend::Reference.into());
        for (actual, what) in actual.iter().zip(["y", "gradient.x"]) {
            for ((&y, &expected), x) in actual.iter().zip(tensor(what)).zip(&x) {
                // PyTorch's GELUs add 1 to a number near -1, which leaves an error of about 1e-16.
                let bound = f32::EPSILON * expected.abs() + if *x < -3.0 { 1e-14 } else { 0.0 };
                let name = &fixture.name;
                assert!(
                    is_within(y, expected, bound),
                    "{name}: {what} at {x} is {y}, not {expected}"
                );
            }
        }
    }
}

#[test]
fn activations_keep_their_error_bound_on_the_whole_range() {
    for activation in GATED.into_iter().chain(PIECEWISE) {
        check(activation, &whole_range(), |_, expected| 5e-7 * expected.abs().max(1.0));
    }
}

#[test]
fn plain_functions_keep_a_relative_bound_on_the_whole_range() {
    for activation in PLAIN {
        check(activation, &whole_range(), |_, expected| 5e-7 * expected.abs());
    }
}

#[test]
fn small_results_keep_their_digits() {
    for activation in GATED.into_iter().chain([Activation::Selu]) {
        // The function's lower tail decays as `exp(-exponent)`.
        let exponent = |x: f32| match activation {
            Activation::Gelu => x * x / 2.0,
            Activation::GeluTanh => 1.596 * (x + 0.044_715 * x.powi(3)).abs(),
            _ => x.abs(),
        };
        // The tail starts past the derivative's zero, where no relative bound can hold.
        let tail = (20..800).map(|step| step as f32 * -0.1).filter(|&x| exponent(x) < 79.0);
        let small = (-300..-5).map(|step| 1.25f32.powi(step)).flat_map(|x| [x, -x]);
        check(activation, &column(tail.chain(small)), |x, expected| {
            (16.0 + 2.0 * exponent(x)) * f32::EPSILON * expected.abs()
        });
    }
}

#[test]
fn every_backend_passes_nan_on() {
    let reference = ("reference".into(), Backend::Reference.into());
    for (name, options) in levels().into_iter().chain([reference, gpu()]) {
        for activation in all() {
            let results = sweep(activation, &column([f32::NAN].into_iter()), options.clone());
            assert!(results.concat().iter().all(|y| y.is_nan()), "{name}: {activation}");
        }
    }
}

#[test]
fn the_cpu_has_subnormal_exponentials_and_logarithms() {
    let tiny = column((0..23).map(|bit| f32::from_bits(1 << bit)));
    for (name, options) in levels() {
        let [logarithms, _] = sweep(Activation::Log, &tiny, options.clone());
        let [powers, _] = sweep(Activation::Exp, &column(logarithms.iter().copied()), options);
        for ((&x, logarithm), power) in tiny.iter().zip(logarithms).zip(powers) {
            assert!(is_within(logarithm, x.ln(), -5e-7 * x.ln()), "{name}: ln {x:e}");
            let expected = logarithm.exp();
            let bound = (5e-7 * expected).max(f32::from_bits(1));
            assert!(is_within(power, expected, bound), "{name}: exp {logarithm}");
        }
    }
}

/// Masked steps have sums of zero, where some of the functions and derivatives are infinite.
#[test]
fn cells_and_dense_layers_take_each_function() {
    let kernels = each_kernel();
    for (index, activation) in all().enumerate() {
        let (gate, output) = (Activation::Sigmoid, Activation::Tanh);
        let rule = [
            Rule::Elman { activation },
            Rule::Gru { gate, candidate: activation, reset: GruReset::After },
            Rule::Gru { gate, candidate: activation, reset: GruReset::Before },
            Rule::Lstm { gate, candidate: activation, output, coupled: false },
        ][index % 4];
        let mut model = Model::builder(3).recurrent(rule, 5).dense(4, activation).build(1).unwrap();
        if PLAIN.contains(&activation) {
            // Small weights under larger biases keep every sum positive, and `exp` from exploding.
            let weights = model.flat_parameters().into_iter().map(|weight| 0.05 * weight);
            let mut parameters = Vec::from_iter(weights);
            for parameter in model.parameters().into_iter().filter(|array| array.values.ndim() == 1)
            {
                parameters[parameter.range].iter_mut().for_each(|bias| *bias += 0.6);
            }
            model.set_flat_parameters(&parameters).unwrap();
        }
        let case = Case::new(model, 3, 4, 2).with_random_mask(3);
        for (name, options) in levels().iter().chain([&kernels[index % kernels.len()]]) {
            let name = format!("{name}: {activation}");
            check_against_reference(&name, options, &case);
            check_gradients(&name, options, &case);
        }
    }
}

#[test]
fn text_forms_parse_back_and_are_listed() {
    let list = "wobble".parse::<Activation>().unwrap_err().to_string();
    for activation in all() {
        let text = activation.to_string();
        assert_eq!(text.parse::<Activation>().unwrap(), activation);
        assert!(list.contains(&format!(" {}", text.split('=').next().unwrap())), "{text}");
    }
    assert_eq!("swish".parse::<Activation>().unwrap(), Activation::Silu);
}

#[test]
fn a_clip_needs_finite_bounds_in_order() {
    let build = |min, max| Model::builder(1).dense(1, Activation::Clip { min, max }).build(0);
    assert!(build(1.0, 1.0).is_ok());
    for (min, max, word) in
        [(1.0, 0.0, "order"), (0.0, f32::INFINITY, "finite"), (f32::NAN, 0.0, "finite")]
    {
        assert!(build(min, max).unwrap_err().to_string().contains(word), "{min} to {max}");
    }
}
