//! The built-in losses, their weights, and the caller's own loss.

use ndarray::{Array1, Array2, Array3, ArrayD, Axis, Ix1, Ix2, Ix3, IxDyn, array, aview1, s};
use wgpu_rnn::train::{Settings, Targets, Trainer, decode_ctc};
use wgpu_rnn::{
    Activation, Backend, Embedding, Error, Input, Loss, Model, Optimizer, Options, Runner, Window,
};

use crate::case::one_way;
use crate::fixture::{Fixture, load};
use crate::gradient_check::assert_near;
use crate::support::{TOLERANCE, assert_close, backends, random};
use crate::trainer::{batch, weights};

const CTC: Loss = Loss::Ctc { blank: 0, zero_infinity: false };

fn counts(fixture: &Fixture, name: &str) -> Vec<usize> {
    fixture.tensor::<Ix1>(name).into_iter().flatten().map(|&count| count as usize).collect()
}

/// The reference, the CPU and one GPU entry, for what no recurrent kernel has a part in.
pub fn each_backend() -> impl Iterator<Item = (String, Options)> {
    backends().into_iter().take(3)
}

/// A table with a row for each position gives the outputs, so one step of SGD shows their gradient.
#[test]
fn each_loss_and_its_gradient_match_pytorch() {
    const RATE: f32 = 64.0;
    for fixture in load("losses") {
        let (y, loss) = (fixture.tensor::<Ix3>("y").unwrap(), fixture.field::<Loss>("loss"));
        let (rows, steps, width) = y.dim();
        let table = y.to_shape((rows * steps, width)).unwrap().to_owned();
        let model = Model::new([Embedding { table }.into()]).unwrap();
        let tokens = Array2::from_shape_fn((rows, steps), |(row, at)| (row * steps + at) as u32);
        let (lengths, label_counts) =
            (counts(&fixture, "lengths"), counts(&fixture, "label_counts"));
        let values = fixture.tensor::<IxDyn>("targets").unwrap();
        let (classes, class_weights) =
            (values.mapv(|it| it as u32), fixture.tensor::<Ix1>("class_weights"));

        for ((name, options), time_first) in
            each_backend().flat_map(|it| [(it.clone(), false), (it, true)])
        {
            fn turned<T>(
                mut array: ndarray::ArrayViewD<T>,
                time_first: bool,
            ) -> ndarray::ArrayViewD<T> {
                array.swap_axes(0, usize::from(time_first && array.ndim() > 1));
                array
            }
            let mut targets = match loss {
                Loss::Ctc { .. } => Targets::labels(
                    classes.view().into_dimensionality::<Ix2>().unwrap(),
                    &label_counts,
                ),
                _ if values.ndim() == 2 => turned(classes.view(), time_first).into(),
                _ => turned(values.view(), time_first).into(),
            };
            let given = fixture.tensor::<IxDyn>("weights").map(|it| turned(it, time_first));
            targets = given.into_iter().fold(targets, Targets::weights);
            targets = class_weights
                .and_then(|it| it.to_slice())
                .into_iter()
                .fold(targets, Targets::class_weights);
            targets = fixture
                .field::<Option<u32>>("ignored")
                .into_iter()
                .fold(targets, Targets::ignoring);
            let input = match time_first {
                true => Input::tokens(tokens.t()).time_first().lengths(&lengths),
                false => Input::tokens(tokens.view()).lengths(&lengths),
            };

            let name = format!("{name}, {}, time first: {time_first}", fixture.name);
            let settings = Settings::new(loss, Optimizer::sgd(RATE, 0.0));
            let mut trainer = Trainer::new(&model, settings, options).unwrap();
            let found = [trainer.evaluate(input, targets.clone()), trainer.step(input, targets)];
            let expected = fixture.tensor::<IxDyn>("loss").unwrap().sum();
            assert_close(
                &name,
                &aview1(&found.map(Result::unwrap)),
                &array![expected, expected],
                TOLERANCE,
            );
            let gradient =
                (Array1::from(model.flat_parameters()) - aview1(&weights(&mut trainer))) / RATE;
            assert_near(&name, &gradient, fixture.tensor::<Ix3>("gradient").unwrap(), 0.0);
        }
    }
}

/// Holes in the mask, a stride, and steps that come last to first.
#[test]
fn ctc_takes_the_valid_steps_of_the_output_in_its_order() {
    let model = Model::builder(3).conv(4, Window::new(1).stride(2), Activation::LogSoftmax);
    let (x, labels, counts) = (random((2, 12, 3), 1), array![[1, 2, 2], [3, 1, 9]], [3, 2]);
    let holes = Array2::from_shape_fn((2, 12), |(row, step)| (row + step) % 6 != 2);
    let loss = |model: &Model, input: Input, labels: &Array2<u32>, options: &Options| {
        let settings = Settings::new(CTC, Optimizer::sgd(0.1, 0.0));
        let mut trainer = Trainer::new(model, settings, options.clone()).unwrap();
        let mut step = || trainer.step(input, Targets::labels(labels.view(), &counts)).unwrap();
        array![step(), step()]
    };
    let plain = Model::builder(3).dense(4, Activation::Softmax).build(0).unwrap();
    let closed = Array3::from_shape_fn((2, 10, 3), |(row, step, at)| {
        x[[row, (0..12).filter(|&it| holes[[row, it]]).nth(step).unwrap(), at]]
    });
    let (reference, masked) =
        (Backend::Reference.into(), Input::features(x.view()).mask(holes.view()));
    for (name, options) in each_backend() {
        for model in [&plain, &model.build(0).unwrap()] {
            let expected = loss(model, closed.view().into(), &labels, &reference);
            assert_close(&name, &loss(model, masked, &labels, &options), &expected, TOLERANCE);
        }
        let reversed = plain.clone().with_reversed_output().unwrap();
        let expected = loss(&plain, masked, &array![[2, 2, 1], [1, 3, 9]], &reference);
        assert_close(&name, &loss(&reversed, masked, &labels, &options), &expected, TOLERANCE);
    }
}

#[test]
fn a_nan_in_any_loss_skips_the_step() {
    let model = Model::builder(2).dense(3, Activation::Linear).build(0).unwrap();
    let (mut x, values, labels) =
        (random((1, 4, 2), 0), Array3::from_elem((1, 4, 3), 0.3), array![[1]]);
    x[[0, 1, 0]] = f32::NAN;
    for loss in [Loss::MeanAbsoluteError, Loss::Huber { delta: 1.0 }, Loss::CrossEntropy, CTC] {
        let targets =
            if loss == CTC { Targets::labels(labels.view(), &[1]) } else { values.view().into() };
        for (name, options) in each_backend() {
            let mut trainer =
                Trainer::new(&model, Settings::new(loss, Optimizer::adam(0.1)), options).unwrap();
            for result in [
                trainer.evaluate(x.view(), targets.clone()),
                trainer.step(x.view(), targets.clone()),
            ] {
                assert!(matches!(result, Err(Error::NotFinite)), "{name}, {loss:?}: {result:?}");
            }
            assert_eq!(trainer.model().unwrap(), model);
        }
    }
}

#[test]
fn a_network_learns_to_spell_with_ctc() {
    let words = array![[1u32, 1, 2], [2, 3, 0], [3, 1, 3]];
    let (lengths, counts) = ([9, 6, 9], [3, 2, 3]);
    let x = Array3::from_shape_fn((3, 9, 4), |(row, step, class)| {
        f32::from(step % 3 < 2 && words[[row, step / 3]] as usize == class)
    });
    let model = Model::builder(4).gru(12).dense(4, Activation::Softmax).build(0).unwrap();
    let mut trainer =
        Trainer::new(&model, Settings::new(CTC, Optimizer::adam(0.05)), Backend::Cpu).unwrap();
    let input = Input::features(x.view()).lengths(&lengths);
    for _ in 0..150 {
        trainer.step(input, Targets::labels(words.view(), &counts)).unwrap();
    }
    let output = Runner::new(&trainer.model().unwrap(), Backend::Cpu).unwrap().run(input).unwrap();
    assert_eq!(
        decode_ctc(output.view(), &lengths, 0).unwrap(),
        [&[1, 1, 2][..], &[2, 3], &[3, 1, 3]]
    );

    assert!(matches!(decode_ctc(output.view(), &[9, 6, 10], 0), Err(Error::Shape { .. })));
    assert!(matches!(decode_ctc(output.index_axis(Axis(0), 0), &[9], 0), Err(Error::Shape { .. })));
    let error = decode_ctc((output * f32::NAN).view(), &lengths, 0).unwrap_err();
    assert!(error.to_string().contains("row 0 of the output holds NaN"), "{error}");
}

#[test]
fn the_callers_own_loss_takes_the_same_steps_as_the_built_in_one() {
    let (model, optimizer) = (one_way(), Optimizer::adam(0.01));
    let with = |settings: Settings| settings.clip_norm(0.05).dropout(0.2, 3).carry_state();
    let goal: ArrayD<f32> = random((3, 6, 4), 9).into_dyn();
    let file = tempfile::NamedTempFile::new().unwrap();
    for (name, options) in each_backend() {
        let new = |settings| Trainer::new(&model, with(settings), options.clone()).unwrap();
        let mut built_in = new(Settings::new(Loss::MeanSquaredError, optimizer));
        let mut own = new(Settings::for_own_loss(optimizer));
        for seed in 0..3 {
            let (case, _) = batch(&model, seed);
            let loss = own.step_with(case.input(), |y, mut dy| {
                let mut errors = &y - &goal;
                errors.slice_mut(s![1, 2.., ..]).fill(0.0);
                errors.slice_mut(s![2, 5.., ..]).fill(0.0);
                dy.assign(&(&errors * 2.0 / 52.0));
                dy.slice_mut(s![1, 2.., ..]).fill(f32::NAN);
                errors.pow2().sum() / 52.0
            });
            let expected = built_in.step(case.input(), goal.view()).unwrap();
            assert_close(&name, &array![loss.unwrap()], &array![expected], TOLERANCE);
            own.save(&file).unwrap();
            own = Trainer::resume(&file, options.clone()).unwrap();
        }
        let before = weights(&mut own);
        assert_near(&name, &before, &weights(&mut built_in), 0.0);
        let skipped = own.step_with(batch(&model, 0).0.input(), |_, _| f32::INFINITY);
        assert!(matches!(skipped, Err(Error::NotFinite)) && weights(&mut own) == before, "{name}");
    }
}

#[test]
fn a_loss_that_does_not_fit_its_targets_is_refused_with_the_reason() {
    let (model, optimizer) =
        (Model::builder(2).dense(3, Activation::Linear).build(0).unwrap(), Optimizer::adam(0.1));
    let (x, values, classes) =
        (random((2, 3, 2), 0), random((2, 3, 3), 1), array![[1u32, 1, 2], [0, 1, 2]]);
    let step = |loss, targets: Targets| {
        Trainer::new(&model, Settings::new(loss, optimizer), Backend::Cpu)?.step(x.view(), targets)
    };
    let (of_classes, labels) =
        (|| Targets::classes(classes.view()), |counts| Targets::labels(classes.view(), counts));
    let mut own = Trainer::new(&model, Settings::for_own_loss(optimizer), Backend::Cpu).unwrap();
    let mut tight =
        Trainer::new(&model, Settings::new(CTC, optimizer).memory_budget(500), Backend::Cpu)
            .unwrap();
    let two = Settings::for_outputs(&[(CTC, 1.0); 2], optimizer);
    let refusals = [
        (step(CTC, labels(&[3, 0])).err(), "row 0 has 3 steps, and its labels need 4"),
        (step(CTC, labels(&[1, 1])).err(), "row 1 has the label 0"),
        (step(CTC, labels(&[4, 0])).err(), "expected shape [2, 4], got [2, 3]"),
        (step(CTC, of_classes()).err(), "CTC takes `Targets::labels`"),
        (step(CTC, labels(&[1, 0]).weights(values.view())).err(), "the weights"),
        (
            step(Loss::Ctc { blank: 3, zero_infinity: true }, labels(&[1, 0])).err(),
            "only 3 classes",
        ),
        (tight.step(x.view(), labels(&[1, 0])).err(), "for CTC, which is not cut in time"),
        (step(Loss::Huber { delta: 0.0 }, values.view().into()).err(), "delta must be"),
        (step(Loss::CrossEntropy, of_classes().class_weights(&[1.0; 2])).err(), "class weights"),
        (
            step(Loss::CrossEntropy, of_classes().class_weights(&[1.0, -1.0, 1.0])).err(),
            "at least 0",
        ),
        (step(Loss::CrossEntropy, of_classes().class_weights(&[0.0; 3])).err(), "no valid step"),
        (
            step(Loss::CrossEntropy, of_classes().weights(aview1(&[1.0, f32::NAN]))).err(),
            "row 1, step 0 is NaN",
        ),
        (
            step(Loss::MeanAbsoluteError, Targets::values(values.view()).ignoring(1)).err(),
            "only a u32 class",
        ),
        (
            step(Loss::MeanSquaredError, Targets::values(values.view()).class_weights(&[1.0; 3]))
                .err(),
            "only a cross-entropy",
        ),
        (
            step(Loss::CrossEntropy, Targets::named([("y", of_classes())])).err(),
            "[\"output\"] each need",
        ),
        (own.step(x.view(), values.view()).err(), "use `step_with`"),
        (tight.step_with(x.view(), |_, _| 0.0).err(), "has a loss already"),
        (Trainer::new(&model, two, Backend::Cpu).err(), "have a loss for 2"),
    ];
    for (error, reason) in refusals {
        let message = error.expect(reason).to_string();
        assert!(message.contains(reason), "{message}");
    }
}
