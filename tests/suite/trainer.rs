//! Whole training steps, on every backend.

use ndarray::{Array2, Array3, Ix1, IxDyn, aview1, s};
use serde::Deserialize;
use wgpu_rnn::train::{Backprop, Settings, Targets, Trainer};
use wgpu_rnn::{
    Activation, Backend, Error, Input, Loss, Model, Operation, Optimizer, Options, Parameter,
    Result,
};

use crate::case::{Case, one_way, two_way};
use crate::fixture::load;
use crate::gradient_check::{assert_near, cut_into};
use crate::support::{TOLERANCE, assert_close, backends, random};

/// A batch for a model with four outputs, with padding in its input and its classes.
pub fn batch(model: &Model, seed: u64) -> (Case, Array2<u32>) {
    let case = Case::new(model.clone(), 3, 6, seed).with_lengths(&[6, 2, 5]).with_padding(f32::NAN);
    let classes = case.tokens.indexed_iter().map(|((row, step), &token)| {
        if token == u32::MAX { token } else { ((row + step) as u64 + seed) as u32 % 4 }
    });
    let classes = Array2::from_shape_vec(case.size(), classes.collect()).unwrap();
    (Case { state: None, ..case }, classes)
}

/// Takes a step on the batch of each seed.
pub fn train(trainer: &mut Trainer, model: &Model, seeds: std::ops::Range<u64>) -> Vec<f32> {
    let step = |(case, classes): (Case, Array2<u32>)| trainer.step(case.input(), classes.view());
    seeds.map(|seed| batch(model, seed)).map(step).collect::<Result<_>>().unwrap()
}

pub fn adam() -> Settings {
    Settings::new(Loss::CrossEntropy, Optimizer::adam(0.01))
}

pub fn weights(trainer: &mut Trainer) -> Vec<f32> {
    trainer.model().unwrap().flat_parameters()
}

#[derive(Deserialize)]
struct Recipe {
    loss: Loss,
    optimizer: Optimizer,
    max_norm: Option<f32>,
    carry: bool,
}

#[test]
fn twenty_steps_follow_pytorch() {
    for fixture in load("training") {
        let (case, recipe) = (fixture.case(), fixture.field::<Recipe>("training"));
        let mut settings = Settings::new(recipe.loss, recipe.optimizer);
        settings = recipe.max_norm.into_iter().fold(settings, Settings::clip_norm);
        settings = if recipe.carry { settings.carry_state() } else { settings };
        let values = fixture.tensor::<IxDyn>("targets").unwrap();
        let classes = values.mapv(|class| class as u32);
        let targets: Targets = match recipe.loss {
            Loss::CrossEntropy => classes.view().into(),
            _ => values.view().into(),
        };
        for (name, options) in backends() {
            let name = format!("{name}, {}", fixture.name);
            let mut trainer = Trainer::new(&case.model, settings, options).unwrap();
            for expected in fixture.tensor::<Ix1>("losses").unwrap() {
                let loss = trainer.step(case.input(), targets.clone()).unwrap();
                assert!((loss - expected).abs() < 1e-4, "{name}: {loss}, expected {expected}");
            }
            let (found, expected) =
                (weights(&mut trainer), fixture.tensor::<Ix1>("trained").unwrap());
            for Parameter { layer, role, range, .. } in case.model.parameters() {
                let what = format!("{name}: {role:?} of layer {layer}");
                assert_near(&what, &found[range.clone()], expected.slice(s![range]), 0.0);
            }
        }
    }
}

#[test]
fn a_seed_gives_the_same_bits_and_the_same_dropout_everywhere() {
    let model = two_way();
    let run = |options: &Options, settings: Settings| {
        let mut trainer = Trainer::new(&model, settings, options.clone()).unwrap();
        (train(&mut trainer, &model, 0..3), weights(&mut trainer))
    };
    let sgd = Settings::new(Loss::CrossEntropy, Optimizer::sgd(0.5, 0.5));
    let (expected_losses, expected) = run(&Backend::Reference.into(), sgd.dropout(0.3, 1));
    for (name, options) in backends() {
        let first = run(&options, sgd.dropout(0.3, 1));
        assert_eq!(run(&options, sgd.dropout(0.3, 1)), first, "{name}");
        assert_ne!(run(&options, sgd.dropout(0.3, 2)).0, first.0, "{name}");

        let mut backprop = Backprop::new(&model, options.clone()).unwrap();
        let budget = cut_into(&mut backprop, &batch(&model, 0).0, 3);
        for (losses, weights) in [first, run(&options, sgd.dropout(0.3, 1).memory_budget(budget))] {
            assert_close(&name, &aview1(&losses), &aview1(&expected_losses), 1e-5);
            assert_close(&name, &aview1(&weights), &aview1(&expected), 1e-5);
        }
    }
}

/// With ones into an identity layer, the loss against zero is the mean square of the factors.
#[test]
fn dropout_drops_its_share_anew_at_each_step_and_not_in_evaluation() {
    let identity = || {
        let (weights, activation) = (Array2::eye(4), Activation::Linear);
        wgpu_rnn::Dense { weights, bias: None, activation }.into()
    };
    let model = Model::new([identity(), identity()]).unwrap();
    let (x, zeros) = (Array3::ones((50, 50, 4)), Array3::<f32>::zeros((50, 50, 4)));
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::sgd(0.0, 0.0)).dropout(0.25, 0);
    for (name, options) in backends() {
        let mut trainer = Trainer::new(&model, settings, options).unwrap();
        let losses = [(); 2].map(|()| trainer.step(x.view(), zeros.view()).unwrap());
        assert!(losses.iter().all(|loss| (loss - 1.0 / 0.75).abs() < 0.03), "{name}: {losses:?}");
        assert_ne!(losses[0], losses[1], "{name}");
        assert!((trainer.evaluate(x.view(), zeros.view()).unwrap() - 1.0).abs() < 1e-5, "{name}");

        // For a linear layer, the weights times their gradients sum to twice this loss.
        trainer.set_learning_rate(1.0).unwrap();
        let loss = trainer.step(x.view(), zeros.view()).unwrap();
        for layer in trainer.model().unwrap().parameters() {
            let trace: f32 = (0..4).map(|unit| 1.0 - layer.values[[unit, unit]]).sum();
            assert!((trace - 2.0 * loss).abs() < 1e-3, "{name}: {trace} for a loss of {loss}");
        }
    }
}

#[test]
fn a_step_that_is_not_finite_is_an_error_and_changes_nothing() {
    let model = one_way();
    let (mut bad, classes) = batch(&model, 9);
    bad.features[[0, 1, 0]] = f32::NAN;
    for (name, options) in backends() {
        let new = || Trainer::new(&model, adam().carry_state(), options.clone()).unwrap();
        let (mut clean, mut disturbed) = (new(), new());
        let expected = train(&mut clean, &model, 0..4);

        for seed in 0..2 {
            let before = weights(&mut disturbed);
            assert!(matches!(disturbed.step(bad.input(), classes.view()), Err(Error::NotFinite)));
            assert_eq!(weights(&mut disturbed), before, "{name}");
            assert_eq!(train(&mut disturbed, &model, seed..seed + 1), [expected[seed as usize]]);
        }
        let (good, good_classes) = batch(&model, 2);
        disturbed.submit(bad.input(), classes.view()).unwrap();
        disturbed.submit(good.input(), good_classes.view()).unwrap();
        disturbed.evaluate(good.input(), good_classes.view()).unwrap();
        assert!(matches!(disturbed.loss(), Err(Error::NotFinite)), "{name}");
        assert_eq!(disturbed.loss().unwrap(), expected[2], "{name}");
        assert!(matches!(disturbed.evaluate(bad.input(), classes.view()), Err(Error::NotFinite)));
        assert_eq!(train(&mut disturbed, &model, 3..4), [expected[3]], "{name}");
        assert_eq!(weights(&mut disturbed), weights(&mut clean), "{name}");
    }
}

#[test]
fn a_gradient_that_overflows_under_a_finite_loss_is_an_error() {
    let mut model = Model::builder(1).dense(1, Activation::Linear).build(0).unwrap();
    model.set_flat_parameters(&[1e-30, 0.0]).unwrap();
    let (x, target) = (Array3::from_elem((1, 1, 1), 1e38), Array3::<f32>::zeros((1, 1, 1)));
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::sgd(0.1, 0.0)).clip_norm(1.0);
    for (name, options) in backends() {
        let mut trainer = Trainer::new(&model, settings, options).unwrap();
        trainer.evaluate(x.view(), target.view()).unwrap();
        assert!(matches!(trainer.step(x.view(), target.view()), Err(Error::NotFinite)), "{name}");
        assert_eq!(trainer.model().unwrap(), model, "{name}");
    }
}

#[test]
fn losses_are_means_over_what_is_not_padding() {
    let lower = Model::builder(3).lstm(5);
    let heads = [
        (lower.clone().dense(4, Activation::Softmax).last(), [true, false, true]),
        (
            lower.final_state().dense(4, Activation::Linear).activation(Activation::Softmax),
            [true; 3],
        ),
    ];
    let classes = ndarray::array![3u32, 0, 1];
    for (builder, counted) in heads {
        let case = Case::new(builder.build(0).unwrap(), 3, 4, 0).with_lengths(&[4, 0, 2]);
        let (y, _) = case.expected();
        let rows = (0..3).filter(|&row| counted[row]);
        let losses: ndarray::Array1<f32> =
            rows.map(|row| -y[[row, classes[row] as usize]].ln()).collect();
        for (name, options) in backends() {
            let mut trainer = Trainer::new(&case.model, adam(), options).unwrap();
            let evaluated = trainer.evaluate(case.input(), classes.view()).unwrap();
            for loss in [evaluated, trainer.step(case.input(), classes.view()).unwrap()] {
                assert!((loss - losses.mean().unwrap()).abs() < 1e-5, "{name}: {loss}");
            }
        }
    }
}

#[test]
fn cross_entropies_stay_exact_on_huge_logits() {
    let x = Array3::from_elem((1, 1, 1), 1e4);
    let (class, ones) = (Array2::<u32>::ones((1, 1)), Array3::<f32>::ones((1, 1, 2)));
    let cases: [(_, _, Targets, f32); 2] = [
        (Loss::CrossEntropy, Activation::Softmax, class.view().into(), 2e4),
        (Loss::BinaryCrossEntropy, Activation::Sigmoid, ones.view().into(), 5e3),
    ];
    for (loss, activation, targets, expected) in cases {
        let mut model = Model::builder(1).dense(2, activation).build(0).unwrap();
        model.set_flat_parameters(&[1.0, -1.0, 0.0, 0.0]).unwrap();
        for (name, options) in backends() {
            let settings = Settings::new(loss, Optimizer::sgd(1e-6, 0.0));
            let mut trainer = Trainer::new(&model, settings, options).unwrap();
            assert_eq!(trainer.step(x.view(), targets.clone()).unwrap(), expected, "{name}");
            assert!(trainer.step(x.view(), targets.clone()).unwrap() < expected, "{name}");
        }
    }
}

#[test]
fn a_carried_state_fixes_the_rows_until_it_is_reset() {
    let model = one_way();
    let (case, classes) = batch(&model, 0);
    for (name, options) in backends() {
        let mut trainer = Trainer::new(&model, adam().carry_state(), options).unwrap();
        trainer.set_learning_rate(0.0).unwrap();
        let mut step = || trainer.step(case.input(), classes.view()).unwrap();
        let (fresh, carried) = (step(), step());
        assert_ne!(fresh, carried, "{name}");
        let (row, class) = (case.row(0), classes.slice(s![..1, ..]));
        assert!(matches!(trainer.step(row.input(), class), Err(Error::Shape { .. })), "{name}");
        trainer.reset_state().unwrap();
        assert_eq!(trainer.step(case.input(), classes.view()).unwrap(), fresh, "{name}");
        trainer.reset_state().unwrap();
        trainer.step(row.input(), class).unwrap();
        assert_eq!(trainer.steps(), 4);

        // A step that is skipped after a reset does not bring the old state back.
        trainer.reset_state().unwrap();
        trainer.submit(case.input(), classes.view()).unwrap();
        trainer.reset_state().unwrap();
        assert_eq!(trainer.loss().unwrap(), fresh, "{name}");
        let bad = Case { features: &case.features * f32::NAN, ..case.clone() };
        assert!(matches!(trainer.step(bad.input(), classes.view()), Err(Error::NotFinite)));
        assert_eq!(trainer.step(case.input(), classes.view()).unwrap(), fresh, "{name}");
    }
}

#[test]
fn settings_and_targets_that_do_not_fit_are_refused_with_the_reason() {
    let model = one_way();
    let new = |model: &Model, settings| Trainer::new(model, settings, Backend::Reference);
    let with = |loss| Settings::new(loss, Optimizer::adam(0.1));
    let (case, classes) = batch(&model, 0);
    let values: Array3<f32> = random((3, 6, 4), 0);
    let mut trainer = new(&model, adam()).unwrap();
    let mut binary = new(&two_way(), with(Loss::BinaryCrossEntropy)).unwrap();
    let refusals = [
        (new(&model, adam().dropout(1.0, 0)).err(), "dropout rate must be"),
        (new(&model, adam().clip_norm(0.0)).err(), "norm to clip to must be"),
        (
            new(&model, Settings::new(Loss::CrossEntropy, Optimizer::sgd(0.1, 1.0))).err(),
            "momentum",
        ),
        (new(&model, with(Loss::BinaryCrossEntropy)).err(), "ends in softmax"),
        (new(&two_way(), adam().carry_state()).err(), "cannot stream"),
        (trainer.loss().err(), "no loss before a step"),
        (trainer.set_learning_rate(f32::NAN).err(), "learning rate must be"),
        (trainer.step(case.input(), values.view()).err(), "takes 0 to 1"),
        (trainer.step(case.input(), classes.t()).err(), "expected shape [3, 6], got [6, 3]"),
        (trainer.step(case.input(), (&classes % 4 + 1).view()).err(), "row 0, step 3 is class 4"),
        (trainer.step(case.input().lengths(&[0; 3]), classes.view()).err(), "no valid step"),
        (binary.step(case.input(), values.view()).err(), "takes 0 to 1"),
    ];
    for (error, reason) in refusals {
        let message = error.expect(reason).to_string();
        assert!(message.contains(reason), "{message}");
    }
    assert_eq!((trainer.steps(), trainer.model().unwrap()), (0, model));
}

#[test]
fn a_loss_leaves_out_the_masked_steps_that_a_model_fills() {
    let model = |fill: Option<Operation>| {
        let builder = fill.into_iter().fold(Model::builder(3).gru(4), |it, fill| it.layer(fill));
        builder.build(0).unwrap()
    };
    let (x, targets) = (random((2, 5, 3), 1), random((2, 5, 4), 2));
    let losses = |model: &Model| {
        let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adam(0.01));
        let mut trainer = Trainer::new(model, settings, Backend::Cpu).unwrap();
        let input = Input::features(x.view()).lengths(&[5, 2]);
        let losses =
            ndarray::Array1::from_shape_fn(3, |_| trainer.step(input, targets.view()).unwrap());
        assert_eq!(trainer.model().unwrap().layers().len(), model.layers().len());
        losses
    };
    for fill in [Operation::Hold, Operation::Unmask] {
        assert_close("losses", &losses(&model(Some(fill))), &losses(&model(None)), TOLERANCE);
    }
}
