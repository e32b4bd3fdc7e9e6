//! Each instruction set's integer products, against a scalar model of the same rounding.

use ndarray::{Array1, Array2, Axis, s};
use wgpu_rnn::{Dense, Model};

use super::scalar_model::{check, check_every_tile, layer, product, run, runners};
use crate::numbers::{assert_close, random};

#[test]
fn every_tile_matches_the_scalar_model() {
    check_every_tile();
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
