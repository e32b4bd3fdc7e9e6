//! A shader that is mostly template cannot be read alone, so a few are kept as they are compiled.

use wgpu_rnn::gpu::{Kernel, Planner, Precision, Profile, Tuning};
use wgpu_rnn::{Model, Rule};

#[test]
fn the_rendered_shaders_are_current() {
    let kept = [
        ("1-elman-step", Rule::ELMAN, Some(Kernel::Step), "step"),
        ("2-lstm-sequence", Rule::LSTM, Some(Kernel::Sequence), "sequence"),
        ("3-min-gru", Rule::MinGru, None, "elementwise"),
    ];
    for (file, rule, kernel, name) in kept {
        let model = Model::builder(8).recurrent(rule, 16).build(0).unwrap();
        let tuning = Tuning { kernel, ..Tuning::default() };
        let planner = Planner::new(&model, Profile::portable(), Precision::F32, tuning).unwrap();
        let sources = planner.plan(1, 10, false).unwrap().sources().unwrap();
        let (_, source) = sources.into_iter().find(|(kernel, _)| *kernel == name).unwrap();

        let path = format!("{}/shaders/rendered/{file}.wgsl", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("UPDATE_PRINTED").is_some() {
            std::fs::write(&path, &source).unwrap();
        }
        let is_current = std::fs::read_to_string(&path).unwrap().lines().eq(source.lines());
        assert!(is_current, "{file}: run `UPDATE_PRINTED=1 cargo test rendered`");
    }
}
