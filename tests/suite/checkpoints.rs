//! Saving and resuming a trainer.

use wgpu_rnn::train::{Settings, Trainer};
use wgpu_rnn::{Backend, Error, Model};

use crate::case::one_way;
use crate::support::backends;
use crate::trainer::{adam, train};

/// Written after three steps with [`settings`] on [`one_way`]. It is never written again: every
/// later version must open it.
const COMMITTED: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/checkpoint-1.safetensors");

fn settings() -> Settings {
    adam().dropout(0.2, u64::MAX).clip_norm(0.3).carry_state()
}

#[test]
fn a_resumed_run_equals_an_unbroken_one() {
    let (model, folder) = (one_way(), tempfile::tempdir().unwrap());
    let path = folder.path().join("checkpoint");
    for (name, options) in backends() {
        for stop in [0, 3] {
            let mut unbroken = Trainer::new(&model, settings(), options.clone()).unwrap();
            train(&mut unbroken, &model, 0..stop);
            unbroken.set_learning_rate(0.003).unwrap();
            unbroken.save(&path).unwrap();
            assert_eq!(Model::load(&path).unwrap(), unbroken.model().unwrap(), "{name}");

            let mut resumed = Trainer::resume(&path, options.clone()).unwrap();
            assert_eq!(resumed.steps(), stop);
            let rest = |trainer| train(trainer, &model, stop..6);
            assert_eq!(rest(&mut resumed), rest(&mut unbroken), "{name}");
            assert_eq!(resumed.model().unwrap(), unbroken.model().unwrap(), "{name}");
        }
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn the_committed_checkpoint_opens_and_goes_on() {
    let model = one_way();
    let mut unbroken = Trainer::new(&model, settings(), Backend::Reference).unwrap();
    train(&mut unbroken, &model, 0..3);
    let expected = train(&mut unbroken, &model, 3..6);
    for (name, options) in backends() {
        let losses = train(&mut Trainer::resume(COMMITTED, options).unwrap(), &model, 3..6);
        let agree = losses.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5);
        assert!(agree, "{name}: {losses:?}, expected {expected:?}");
    }
}

#[test]
fn a_file_that_is_no_whole_checkpoint_is_refused_with_the_reason() {
    let whole = std::fs::read(COMMITTED).unwrap();
    let edited = |from: &str, to: &str| {
        let at = whole.windows(from.len()).position(|text| text == from.as_bytes()).expect(from);
        [&whole[..at], to.as_bytes(), &whole[at + from.len()..]].concat()
    };
    let files = [
        (one_way().to_bytes().unwrap(), "a model and no checkpoint"),
        (whole[..whole.len() - 9].to_vec(), "cut short"),
        (edited("second_moment", "second_movent"), "second_moment"),
        (edited(r#"carried_rows\":3"#, r#"carried_rows\":4"#), "carried"),
        (edited("cross_entropy", "gross_entropy"), "damaged"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for (bytes, reason) in files {
        std::fs::write(file.path(), bytes).unwrap();
        let error = Trainer::resume(file.path(), Backend::Reference).expect_err(reason);
        assert!(matches!(&error, Error::Format(text) if text.contains(reason)), "{error}");
    }
}
