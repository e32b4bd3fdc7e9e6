//! Sums of very many terms, against values that are known exactly. One running f32 sum would be
//! off by more than 1e-4 in each test.

use ndarray::{Array1, Array2, Array3, array};
use wgpu_rnn::train::{Backprop, Settings, Trainer};
use wgpu_rnn::{Activation, Cell, Dense, Embedding, Input, Layer, Loss, Model, Optimizer, Rule};

use crate::case::Case;
use crate::gradient_check::{GRADIENT_TOLERANCE, cut_into};
use crate::support::backends;

/// Just under half the distance from 1 to the next f32, so that adding it to 1 changes nothing.
const LOST: f32 = 5.9e-8;
/// The most outputs that a layer may have.
const WIDE: usize = wgpu_rnn::limits::FEATURES;

#[track_caller]
fn assert_exact(what: &str, actual: f32, expected: f64) {
    let error = (f64::from(actual) - expected).abs();
    assert!(error <= GRADIENT_TOLERANCE * expected.abs(), "{what}: {actual}, expected {expected}");
}

fn total<'a>(values: impl IntoIterator<Item = &'a f32>) -> f64 {
    values.into_iter().map(|&value| f64::from(value)).sum()
}

fn dense(weights: Array2<f32>, activation: Activation) -> Layer {
    Dense { bias: Some(Array1::zeros(weights.nrows())), weights, activation }.into()
}

/// One token, and layers that pass its value 1 on. So each parameter's gradient is the sum of the
/// output's, apart from a recurrent weight's, which lacks the first step.
fn ones(recurrent: bool) -> Model {
    let rule = Rule::Elman { activation: Activation::Linear };
    let cell = Cell::new(rule, array![[1.0]], array![[0.0]]).with_bias(array![0.0]);
    let layers =
        [Embedding { table: array![[1.0]] }.into(), dense(array![[1.0]], Activation::Linear)];
    Model::new(layers.into_iter().chain(recurrent.then(|| cell.into()))).unwrap()
}

fn check_ones(name: &str, model: &Model, backprop: &mut Backprop, dy: &Array3<f32>) {
    let tokens = Array2::zeros((dy.dim().0, dy.dim().1));
    let found = backprop.parameter_gradients(Input::tokens(tokens.view()), dy.view()).unwrap();
    for parameter in model.parameters() {
        let first_step = usize::from(parameter.role == wgpu_rnn::Role::RecurrentWeights);
        let expected = total(dy.slice(ndarray::s![.., first_step.., ..]));
        let what = format!("{name}: {:?} of layer {}", parameter.role, parameter.layer);
        assert_exact(&what, found[parameter.range.start], expected);
    }
}

#[test]
fn a_token_that_fills_the_batch_has_its_gradient() {
    let (model, dy) = (ones(false), Array3::from_elem((1000, 1000, 1), 1e-6));
    for (name, options) in backends() {
        check_ones(&name, &model, &mut Backprop::new(&model, options).unwrap(), &dy);
    }
}

#[test]
fn small_gradients_count_after_a_large_one() {
    // A hundred of the small ones are still lost, so summing in blocks is not enough.
    let (model, mut dy) = (ones(true), Array3::from_elem((4096, 96, 1), LOST / 100.0));
    dy[[0, 1, 0]] = 1.0;
    for (name, options) in backends() {
        check_ones(&name, &model, &mut Backprop::new(&model, options.threads(1)).unwrap(), &dy);
    }
}

#[test]
fn small_gradients_count_across_thousands_of_segments() {
    let (model, steps) = (ones(false), 3000);
    let mut dy = Array3::from_elem((1, steps, 1), LOST);
    // The backward pass starts at the end.
    dy[[0, steps - 1, 0]] = 1.0;
    for (name, options) in backends() {
        let mut backprop = Backprop::new(&model, options).unwrap();
        cut_into(&mut backprop, &Case::new(model.clone(), 1, steps, 0), steps);
        check_ones(&name, &model, &mut backprop, &dy);
    }
}

#[test]
fn a_wide_log_softmax_sums_its_gradient() {
    // Output 0 has all the probability, so it takes the gradient of all the others.
    let mut weights = Array2::zeros((WIDE, 1));
    weights[[0, 0]] = 100.0;
    let model = Model::new([dense(weights, Activation::LogSoftmax)]).unwrap();
    let (x, dy) = (Array3::ones((1, 1, 1)), Array3::from_elem((1, 1, WIDE), 0.1));
    for (name, options) in backends() {
        let mut backprop = Backprop::new(&model, options).unwrap();
        let found = backprop.parameter_gradients(x.view(), dy.view()).unwrap();
        assert_exact(&name, found[0], -total(dy.iter().skip(1)));
    }
}

#[test]
fn the_loss_and_the_norm_hold_over_many_steps_or_features() {
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::sgd(1.0, 0.0)).clip_norm(0.05);
    for (rows, steps, features) in [(512, 256, 1), (1, 1, WIDE)] {
        let model = Model::new([dense(Array2::zeros((features, 1)), Activation::Linear)]).unwrap();
        let x = Array3::ones((rows, steps, 1));
        let targets = Array3::from_elem((rows, steps, features), 110f32);
        for (name, options) in backends() {
            let name = format!("{name}, {features} features");
            let mut trainer = Trainer::new(&model, settings, options).unwrap();
            assert_exact(&name, trainer.step(x.view(), targets.view()).unwrap(), 12_100.0);
            // All gradients are equal, and their norm is well above the clip.
            let expected = 0.05 / (2.0 * features as f64).sqrt();
            let trained = trainer.model().unwrap().flat_parameters();
            trained.into_iter().for_each(|weight| assert_exact(&name, weight, expected));
        }
    }
}
