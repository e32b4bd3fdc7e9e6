//! Each instruction set's integer products, against a scalar model of the same rounding.

use ndarray::{Array1, Array2, ArrayView1, Axis, Ix2, s};
use wgpu_rnn::{
    Activation, Backend, Dense, InstructionSet, Layer, Model, Options, Precision, Runner,
};

use crate::numbers::{assert_close, random};

/// The values of a row that share a scale.
const SPAN: usize = 2048;

/// One dense layer on each instruction set, in each precision that is multiplied as integers.
fn runners(weights: &Array2<f32>) -> Vec<(String, Runner)> {
    let bias = Some(random(weights.nrows(), 9));
    let dense = Dense { weights: weights.clone(), bias, activation: Activation::Linear };
    let model = Model::new([dense.into()]).unwrap();
    let mut all = Vec::new();
    for precision in [Precision::F16, Precision::Bf16, Precision::Int8] {
        for set in InstructionSet::available() {
            let options = Options::new(Backend::Cpu).instructions(set).precision(precision);
            all.push((format!("{precision} on {set}"), Runner::new(&model, options).unwrap()));
        }
    }
    all
}

fn run(runner: &Runner, x: &Array2<f32>) -> Array2<f32> {
    let y = runner.run(x.view().insert_axis(Axis(0))).unwrap();
    y.remove_axis(Axis(0)).into_dimensionality::<Ix2>().unwrap()
}

/// The layer with the weights that the runner holds.
fn layer(runner: &Runner) -> &Dense {
    let Layer::Dense(dense) = &runner.model().layers()[0] else { panic!("it is one dense layer") };
    dense
}

/// In f64.
fn product(dense: &Dense, x: &Array2<f64>) -> Array2<f32> {
    let bias = dense.bias.as_ref().unwrap().mapv(f64::from);
    (x.dot(&dense.weights.mapv(f64::from).t()) + bias).mapv(|sum| sum as f32)
}

fn largest(values: ArrayView1<f32>) -> f32 {
    values.fold(0.0, |largest, value| value.abs().max(largest))
}

/// What the codes of some values stand for.
fn rounded(values: ArrayView1<f32>, precision: Precision) -> Array1<f64> {
    let (levels, coarse) =
        if precision == Precision::Int8 { (127f32, 16.0) } else { (4095.0, 64.0) };
    let round = |values: ArrayView1<f32>| {
        let top = largest(values).max(1e-30);
        values.mapv(|value| (value * (levels / top)).round_ties_even() * (top * levels.recip()))
    };
    let (first, top) = (round(values), largest(values));
    let count = |test: &dyn Fn(f32) -> bool| values.iter().filter(|it| test(it.abs())).count();
    if top > 1.0 && count(&|it| it > 0.0 && it < top / coarse) > count(&|it| it >= top / coarse) {
        return round((&values - &first).view()).mapv(f64::from) + first.mapv(f64::from);
    }
    first.mapv(f64::from)
}

#[track_caller]
fn check(name: &str, runner: &Runner, x: &Array2<f32>) {
    let mut codes = Array2::zeros(x.dim());
    for (row, mut codes) in x.outer_iter().zip(codes.outer_iter_mut()) {
        let spans =
            row.axis_chunks_iter(Axis(0), SPAN).zip(codes.axis_chunks_iter_mut(Axis(0), SPAN));
        spans
            .for_each(|(span, mut codes)| codes.assign(&rounded(span, runner.model().precision())));
    }
    let (actual, expected) = (run(runner, x), product(layer(runner), &codes));
    for (row, (actual, expected)) in actual.outer_iter().zip(expected.outer_iter()).enumerate() {
        assert_close(&format!("{name}, row {row} of {:?}", x.dim()), &actual, &expected, 2e-6);
    }
}

#[test]
fn every_tile_matches_the_scalar_model() {
    // Every width of panel, words that are not full, and several K-tiles and spans.
    for (inputs, outputs) in [(259, 33), (130, 71), (67, 128), (33, 250), (600, 44), (2101, 37)] {
        for (name, runner) in runners(&random((outputs, inputs), 1)) {
            for rows in [1, 2, 3, 4, 5, 6, 13] {
                check(&name, &runner, &random((rows, inputs), rows as u64));
            }
        }
    }
}

#[test]
fn the_rounding_of_the_values_shows_at_that_tolerance() {
    let x = random((3, 200), 1);
    for (name, runner) in runners(&random((50, 200), 2)) {
        let exact = product(layer(&runner), &x.mapv(f64::from));
        let error = (run(&runner, &x) - &exact).abs();
        assert!(error.iter().any(|&error| error > 1e-4), "{name}");
        assert_close(&name, &run(&runner, &x), &exact, 1e-2);
    }
}

#[test]
fn rows_of_any_range_match_it_in_any_number() {
    for inputs in [100, 1100] {
        // More rows than are rounded at once, and a second row of codes for many of them.
        let mut x = random((230, inputs), 3);
        for (index, mut row) in x.outer_iter_mut().enumerate() {
            row *= [1.0, 0.0, 1e-12, 3e4, 1e20, 1.0, 1.0][index % 7];
            if index % 7 >= 5 || index > 150 {
                row[index % inputs] = 5e3;
            }
        }
        runners(&random((90, inputs), 4)).iter().for_each(|(name, runner)| check(name, runner, &x));
    }
}

#[test]
fn no_sum_saturates() {
    // The largest codes on both sides with one sign, and as many as a sum may have.
    let signs = random(4100, 5).mapv(f32::signum);
    let weights = Array2::from_shape_fn((33, 4100), |(output, input)| {
        signs[input] * if output % 2 == 0 { 1.0 + output as f32 / 32.0 } else { -1.999 }
    });
    let x = ndarray::stack![Axis(0), signs, -&signs, signs.abs()];
    for (name, runner) in runners(&weights) {
        assert_close(&name, &run(&runner, &x), &product(layer(&runner), &x.mapv(f64::from)), 2e-6);
    }
}

#[test]
fn sixteen_bit_integers_hold_the_rounded_weights_closely() {
    let weights = random((40, 700), 6);
    for (name, runner) in runners(&weights) {
        let dense = Dense { weights: weights.clone(), ..layer(&runner).clone() };
        let model = Model::new([dense.into()]).unwrap().with_precision(runner.model().precision());
        let [held, rounded] =
            [runner.model(), &model.unwrap()].map(|it| Array1::from(it.flat_parameters()));
        let tolerance = if name.starts_with("int8") { 0.0 } else { 2.5e-4 };
        assert_close(&name, &held, &rounded, tolerance);
    }
}

#[test]
fn features_in_any_units_keep_their_weight() {
    // As training leaves them: a feature in large units has small weights.
    let units = Array1::from_shape_fn(120, |input| [1.0, 1e4, 1.0, 1e-3, 300.0][input % 5]);
    let (weights, x) = (random((80, 120), 7) / &units, random((5, 120), 8) * &units);
    for (name, runner) in runners(&weights) {
        let exact = Dense { weights: weights.clone(), ..layer(&runner).clone() };
        assert_close(&name, &run(&runner, &x), &product(&exact, &x.mapv(f64::from)), 1e-2);
    }
}

#[test]
fn an_outlier_leaves_the_outputs_that_ignore_it_alone() {
    let (mut weights, mut x) = (random((80, 120), 7), random((4, 120), 8));
    weights.slice_mut(s![..40, 17]).fill(0.0);
    x.column_mut(17).fill(2e4);
    for (name, runner) in runners(&weights) {
        let (actual, exact) = (run(&runner, &x), product(layer(&runner), &x.mapv(f64::from)));
        assert_close(&name, &actual.slice(s![.., ..40]), &exact.slice(s![.., ..40]), 1e-2);
    }
}

#[test]
fn what_is_not_finite_stays_in_its_row_or_its_output() {
    let (mut weights, mut x) = (random((70, 131), 1), random((7, 131), 2));
    let clean = Vec::from_iter(runners(&weights).into_iter().map(|(_, runner)| run(&runner, &x)));
    (x[[1, 130]], x[[3, 0]], x[[4, 64]]) = (f32::NAN, -f32::NAN, f32::INFINITY);
    weights[[5, 77]] = f32::NAN;
    for ((name, runner), clean) in runners(&weights).into_iter().zip(clean) {
        for ((row, output), value) in run(&runner, &x).indexed_iter() {
            match [1, 3, 4].contains(&row) || output == 5 {
                true => assert!(value.is_nan(), "{name}: {value} at {row}, {output}"),
                false => {
                    assert!((value - clean[[row, output]]).abs() < 0.1, "{name}: {row}, {output}")
                }
            }
        }
    }
}
