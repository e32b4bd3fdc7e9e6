//! A scalar model of how the CPU rounds a product with integer weights. The browser's test has it too.

use ndarray::{Array1, Array2, ArrayView1, Axis, Ix2};
use wgpu_rnn::{
    Activation, Backend, Dense, InstructionSet, Layer, Model, Options, Precision, Runner,
};

use crate::numbers::{assert_close, random};

/// The values of a row that share a scale.
const SPAN: usize = 2048;

/// One dense layer on each instruction set, in each precision that is multiplied as integers.
pub fn runners(weights: &Array2<f32>) -> Vec<(String, Runner)> {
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

pub fn run(runner: &Runner, x: &Array2<f32>) -> Array2<f32> {
    let y = runner.run(x.view().insert_axis(Axis(0))).unwrap();
    y.remove_axis(Axis(0)).into_dimensionality::<Ix2>().unwrap()
}

/// The layer with the weights that the runner holds.
pub fn layer(runner: &Runner) -> &Dense {
    let Layer::Dense(dense) = &runner.model().layers()[0] else { panic!("it is one dense layer") };
    dense
}

/// In f64.
pub fn product(dense: &Dense, x: &Array2<f64>) -> Array2<f32> {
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
pub fn check(name: &str, runner: &Runner, x: &Array2<f32>) {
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

pub fn check_every_tile() {
    // Every width of panel, words that are not full, and several K-tiles and spans.
    for (inputs, outputs) in [(259, 33), (130, 71), (67, 128), (33, 250), (600, 44), (2101, 37)] {
        for (name, runner) in runners(&random((outputs, inputs), 1)) {
            for rows in [1, 2, 3, 4, 5, 6, 13] {
                check(&name, &runner, &random((rows, inputs), rows as u64));
            }
        }
    }
}
