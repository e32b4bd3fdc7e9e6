//! The training loop over arrays.

use std::cell::RefCell;

use ndarray::{Array1, Array2, Array3, Axis, array, s};
use wgpu_rnn::train::{Fit, Settings, Targets, Trainer};
use wgpu_rnn::{Activation, Backend, Error, Graph, Input, Loss, Model, Optimizer};

use crate::case::one_way;
use crate::losses::each_backend;
use crate::support::{TOLERANCE, assert_close, random};
use crate::trainer::{adam, weights};

fn classes(rows: usize, steps: usize) -> Array2<u32> {
    random((rows, steps), 2).mapv(|x| (x.abs() * 3.99) as u32)
}

/// At a rate of zero with one row in each batch, the losses say which rows came.
#[test]
fn each_epoch_has_every_row_once_with_all_that_belongs_to_it() {
    let mut graph = Graph::new();
    let (x, knob) = (graph.sequence("x", 2), graph.vectors("knob", 1));
    let joined = graph.concat([x, knob]);
    let tags = graph.chain(joined, |it| it.gru(4));
    let level = graph.chain(tags, |it| it.last().dense(1, Activation::Linear));
    graph.output("tags", tags);
    graph.output("level", level);
    let losses = [(Loss::CrossEntropy, 1.0), (Loss::MeanAbsoluteError, 2.0)];
    let settings = Settings::for_outputs(&losses, Optimizer::sgd(0.0, 0.0));
    let mut trainer = Trainer::new(&graph.build(0).unwrap(), settings, Backend::Cpu).unwrap();

    let (x, knob, level) = (random((5, 7, 2), 0), random((7, 1), 1), random((7, 1), 3));
    let (tags, step_weights, lengths) =
        (classes(5, 7), random((5, 7), 4).abs(), [5, 2, 3, 5, 1, 4, 2]);
    let resets = random((5, 7), 5).mapv(|x| x > 0.5);
    let mut with_rows = |rows: std::ops::Range<usize>, fit: Option<usize>| {
        let own = s![.., rows.clone()];
        let sequence = Input::features(x.slice(s![.., rows.clone(), ..])).resets(resets.slice(own));
        let parts = [
            ("x", sequence.time_first()),
            ("knob", Input::vectors(knob.slice(s![rows.clone(), ..]))),
        ];
        let input = Input::named(&parts).lengths(&lengths[rows.clone()]);
        let tags = Targets::classes(tags.slice(own)).weights(step_weights.slice(own));
        let targets = Targets::named([("tags", tags), ("level", level.slice(s![rows, ..]).into())]);
        let Some(batch) = fit else {
            return (vec![trainer.evaluate(input, targets).unwrap()], 0.0);
        };
        let fit = Fit::epochs(2).batch(batch).validation(input, targets.clone());
        let history = trainer.fit(input, targets, fit).unwrap();
        (history.training.iter().map(|it| it.1).collect(), history.validation[1].1)
    };
    let sorted = |losses: &[f32]| {
        let mut losses = losses.to_vec();
        losses.sort_by(f32::total_cmp);
        Array1::from(losses)
    };
    let alone = Vec::from_iter((0..7).map(|row| with_rows(row..row + 1, None).0[0]));
    let (losses, _) = with_rows(0..7, Some(1));
    losses
        .chunks(7)
        .for_each(|epoch| assert_close("an epoch", &sorted(epoch), &sorted(&alone), TOLERANCE));
    assert!(losses.len() == 14 && losses[..7] != losses[7..] && losses[..7] != alone[..]);

    let ((losses, validation), (whole, _)) = (with_rows(0..7, Some(3)), with_rows(0..7, None));
    assert_eq!(losses.len(), 6);
    assert_close(
        "validation in uneven batches",
        &array![validation],
        &Array1::from(whole),
        TOLERANCE,
    );
}

#[test]
fn a_carried_state_takes_windows_in_order_and_starts_each_epoch_afresh() {
    let (model, x, tags) = (one_way(), random((3, 10, 3), 0), classes(3, 10));
    let new = || Trainer::new(&model, adam().carry_state(), Backend::Cpu).unwrap();
    let (mut fitted, mut by_hand) = (new(), new());
    let fit = Fit::updates(5).batch(4).schedule(|done| 0.1 * (1.0 - done));
    let history =
        fitted.fit(Input::features(x.view()).lengths(&[10, 6, 3]), tags.view(), fit).unwrap();
    let windows = [(0..4, [4, 4, 3]), (4..8, [4, 2, 0]), (8..10, [2, 0, 0])];
    for (done, (steps, lengths)) in windows.iter().cycle().take(5).enumerate() {
        if steps.start == 0 {
            by_hand.reset_state().unwrap();
        }
        by_hand.set_learning_rate(0.1 * (1.0 - done as f32 / 5.0)).unwrap();
        let input = Input::features(x.slice(s![.., steps.clone(), ..])).lengths(lengths);
        let loss = by_hand.step(input, tags.slice(s![.., steps.clone()])).unwrap();
        assert_eq!(history.training[done], (done + 1, loss));
    }
    assert_eq!(weights(&mut fitted), weights(&mut by_hand));

    let refusal = fitted.fit(x.view(), tags.view(), Fit::epochs(1).seed(1)).unwrap_err();
    assert!(refusal.to_string().contains("would do nothing"), "{refusal}");
}

#[test]
fn a_carried_state_goes_through_windows_that_have_no_loss() {
    let (model, x, tags) = (one_way(), random((2, 12, 3), 0), classes(2, 12));
    let weights = Array2::from_shape_fn((2, 12), |(_, step)| f32::from(step >= 8));
    let targets = Targets::classes(tags.view()).weights(weights.view());
    let settings = Settings::new(Loss::CrossEntropy, Optimizer::sgd(0.0, 0.0)).carry_state();
    for (name, options) in each_backend() {
        let mut trainer = Trainer::new(&model, settings, options).unwrap();
        let expected = trainer.evaluate(x.view(), targets.clone()).unwrap();
        let history = trainer.fit(x.view(), targets.clone(), Fit::epochs(2).batch(4)).unwrap();
        let (updates, losses): (Vec<_>, Vec<_>) = history.training.into_iter().unzip();
        assert_eq!((&updates[..], history.done, trainer.steps()), (&[3, 6][..], 6, 6));
        assert_close(&name, &Array1::from(losses), &array![expected, expected], TOLERANCE);
    }
}

#[test]
fn a_value_that_is_not_finite_is_refused_by_its_place_unless_nothing_reads_it() {
    let model = Model::builder(2).gru(3).build(0).unwrap();
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adam(0.1));
    let mut trainer = Trainer::new(&model, settings, Backend::Cpu).unwrap();
    let (mut x, mut y) = (random((4, 5, 2), 0), random((4, 5, 3), 1));
    (x[[3, 4, 1]], y[[2, 4, 0]]) = (f32::INFINITY, f32::NAN);
    let mut fit = |lengths: &[usize]| {
        let input = Input::features(x.view()).lengths(lengths);
        trainer.fit(input, y.view(), Fit::epochs(1).batch(1)).map_err(|error| error.to_string())
    };
    assert!(fit(&[5, 5, 4, 5]).unwrap_err().contains("has inf at row 3, step 4"));
    assert!(fit(&[5, 5, 5, 4]).unwrap_err().contains("has NaN at row 2, step 4"));
    fit(&[5, 5, 4, 4]).unwrap();
    assert_eq!(trainer.steps(), 4);
}

#[test]
fn early_stopping_leaves_the_best_weights() {
    let model = Model::builder(1).dense(1, Activation::Linear).build(0).unwrap();
    let x: Array3<f32> = random((8, 2, 1), 0);
    // On its way to the training targets, the model passes those of validation.
    let (far, near) = (&x + 6.0, &x + 3.0);
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::sgd(0.05, 0.0));
    for (name, options) in each_backend() {
        let mut trainer = Trainer::new(&model, settings, options).unwrap();
        let fit = Fit::epochs(100).batch(4).validation(x.view(), near.view()).patience(2);
        let history = trainer.fit(x.view(), far.view(), fit).unwrap();
        let (update, loss) = history.best().unwrap();
        assert!(update > 2 && history.training.len() == update + 4, "{name}: {history:?}");
        let left = trainer.evaluate(x.view(), near.view()).unwrap();
        assert_close(&name, &array![left], &array![loss], TOLERANCE);
    }
}

#[test]
fn a_fit_that_resumes_from_its_callbacks_checkpoint_gives_the_same_bits() {
    let (model, x, tags) = (one_way(), random((7, 4, 3), 0), classes(7, 4));
    let (file, seen) = (tempfile::NamedTempFile::new().unwrap(), RefCell::new(Vec::new()));
    let fit = || Fit::epochs(3).batch(3).seed(5).schedule(|done| 0.1 * (1.0 - done));
    let mut unbroken = Trainer::new(&model, adam().dropout(0.2, 1), Backend::Cpu).unwrap();
    let saving = fit().progress(|trainer, history| {
        seen.borrow_mut().push((history.training.len(), history.planned));
        if trainer.steps() == 4 { trainer.save(&file) } else { Ok(()) }
    });
    let whole = unbroken.fit(x.view(), tags.view(), saving).unwrap();
    assert_eq!(*seen.borrow(), Vec::from_iter((1..=9).map(|update| (update, 9))));

    let mut resumed = Trainer::resume(&file, Backend::Cpu).unwrap();
    let rest = resumed.fit(x.view(), tags.view(), fit().resuming_after(4)).unwrap();
    assert_eq!(
        (&rest.training[..], weights(&mut resumed)),
        (&whole.training[4..], weights(&mut unbroken))
    );
}

#[test]
fn bad_data_is_refused_before_any_update_and_an_empty_batch_is_passed_over() {
    let (model, x, mut tags) = (one_way(), random((4, 2, 3), 0), classes(4, 2));
    let mut trainer = Trainer::new(&model, adam(), Backend::Cpu).unwrap();
    tags.index_axis_mut(Axis(0), 3).fill(9);
    let mut fit = |targets: Targets, fit| trainer.fit(x.view(), targets, fit);
    let ignoring = Targets::classes(tags.view()).ignoring(9);
    let refusals = [
        (fit(tags.view().into(), Fit::epochs(1).batch(1)), "row 3, step 0 is class 9"),
        (fit(tags.slice(s![..3, ..]).into(), Fit::epochs(1)), "expected shape [4, 2]"),
        (fit(ignoring.clone(), Fit::epochs(1).validation(x.view(), tags.view())), "class 9"),
        (fit(ignoring.clone(), Fit::epochs(1).batch(0)), "at least 1"),
        (fit(ignoring.clone(), Fit::epochs(1).patience(3)), "need data for `validation`"),
        (fit(ignoring.clone(), Fit::updates(2).resuming_after(3)), "has none numbered 3"),
    ];
    for (result, reason) in refusals {
        let message = result.expect_err(reason).to_string();
        assert!(message.contains(reason), "{message}");
    }
    assert_eq!(fit(ignoring.clone(), Fit::epochs(1).batch(1)).unwrap().training.len(), 3);
    let stopped = fit(ignoring, Fit::epochs(9).progress(|_, _| Err(Error::NotFinite)));
    assert!(matches!(stopped, Err(Error::NotFinite)) && trainer.steps() == 5);
}
