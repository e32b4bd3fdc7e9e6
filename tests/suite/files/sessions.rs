//! Sessions: arrays in a file's layout, and the state that they keep. `recorded.rs` holds their
//! outputs to the frameworks'.

use wgpu_rnn::ndarray::{Array2, Array3, arr1, array, s};
use wgpu_rnn::{Backend, Feed, Input, Model, Options, Runner, Selection, Session, Weights};

use super::corpus::corpus;
use super::recorded::{ONNX_FOLDERS, Recording, feeds};
use super::sample;
use crate::allocation::requested_by;
use crate::support::{TOLERANCE, assert_close, random};

fn session(model: &Model) -> Session {
    Runner::new(model, Options::new(Backend::Cpu).threads(1)).unwrap().session()
}

/// Two LSTM layers that take and give their states, and a session that keeps those.
fn stateful() -> (Model, Session) {
    let weights = Weights::open(sample("onnx/states.onnx")).unwrap();
    let model = weights.network_with(&Selection::as_declared()).unwrap();
    let states = model.input_ports().iter().zip(model.output_ports()).skip(1);
    assert_eq!(states.len(), 2);
    let keep = |session: Session, (input, output): (&wgpu_rnn::Port, &wgpu_rnn::Port)| {
        session.keep(&input.name, &output.name).unwrap()
    };
    let session = states.fold(session(&model), keep);
    (model, session)
}

#[test]
fn kept_states_make_a_stream() {
    let ((model, mut session), x) = (stateful(), random((3, 6, 3), 1));
    let folded = Runner::new(&Model::load(sample("onnx/states.onnx")).unwrap(), Backend::Reference);
    let whole = folded.unwrap().run(x.view()).unwrap();
    let [input, output] = [model.input_ports(), model.output_ports()].map(|it| &*it[0].name);
    for rows in [3, 1] {
        for steps in [0..1, 1..4, 4..6] {
            let piece = x.slice(s![..rows, steps.clone(), ..]);
            let y = &session.run(&[(input, piece.into())]).unwrap()[output];
            assert_close("a piece", y, &whole.slice(s![..rows, steps, ..]).into_dyn(), TOLERANCE);
            // This is refused, and must leave the states alone.
            let error = session.run(&[(input, x.slice(s![..2, .., ..]).into())]).unwrap_err();
            assert!(error.to_string().contains(&model.input_ports()[1].name), "{error}");
        }
        session.reset();
    }
}

#[test]
fn arrays_that_do_not_fit_are_refused_by_name() {
    let (model, mut session) = stateful();
    let (name, x, flat) = (&*model.input_ports()[0].name, random((1, 2, 3), 1), random((1, 3), 1));
    let good = (name, Feed::from(x.view()));
    for (feeds, words) in [
        (vec![], "and got []"),
        (vec![good.clone(), good.clone()], "and got"),
        (vec![good.clone(), ("h0", x.view().into())], "h0"),
        (vec![(name, flat.view().into())], "is [1, 3]; the model takes [batch, time, 3]"),
    ] {
        let error = session.run(&feeds).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert!(session.keep("h0", "y").unwrap_err().to_string().contains("no input is named"));

    let model = Model::load(sample("onnx/packed.onnx")).unwrap();
    let lengths = model.input_ports()[0].lengths.as_deref().unwrap();
    for (length, words) in [(-1, "no length at row 0"), (3, "length")] {
        let given = arr1(&[length]);
        let feeds = [("x", x.view().into()), (lengths, given.view().into())];
        let error = self::session(&model).run(&feeds).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }

    let (model, x) = (Model::load(sample("onnx/only_row.onnx")).unwrap(), random((2, 2, 3), 1));
    let feeds = [(&*model.input_ports()[0].name, x.view().into())];
    let error = self::session(&model).run(&feeds).unwrap_err().to_string();
    assert!(error.contains("no axis for the 2 rows"), "{error}");
}

#[test]
fn a_negative_token_counts_from_the_end() {
    let model = Model::token_builder(7, 3).gru(2).build(0).unwrap();
    let runner = Runner::new(&model, Backend::Cpu).unwrap();
    let expected = runner.run(Input::tokens(array![[6, 0, 2]].view())).unwrap();
    let run =
        |tokens: Array2<i64>| runner.session().run(&[("input", tokens.view().into())]).cloned();
    assert_eq!(run(array![[-1, -7, 2]]).unwrap()["output"], expected);
    for token in [-8, 7, i64::MIN, i64::MAX] {
        assert!(run(array![[0, token]]).unwrap_err().to_string().contains("step 1"), "{token}");
    }
}

#[test]
fn empty_batches_and_sequences_give_empty_arrays() {
    let model = Model::load(sample("onnx/peepholes.onnx")).unwrap();
    for (steps, rows) in [(0, 2), (2, 0)] {
        let (x, lengths) = (Array3::<f32>::zeros((steps, rows, 3)), arr1(&vec![0i64; rows]));
        let feeds = [("x", x.view().into()), ("lengths", lengths.view().into())];
        assert_eq!(session(&model).run(&feeds).unwrap()["y"].shape(), [steps, 1, rows, 4]);
    }
}

fn assert_warm_call_allocates_nothing(mut recording: Recording, kept: &[[&str; 2]]) {
    let keep = |session: Session, [input, output]: &[&str; 2]| session.keep(input, output).unwrap();
    let mut session = kept.iter().fold(session(&recording.load().unwrap()), keep);
    session.run(&feeds(&recording.inputs)).unwrap();
    recording.inputs.0.retain(|(name, _)| kept.iter().all(|[input, _]| input != name));
    let feeds = feeds(&recording.inputs);
    let mut call = || requested_by(|| assert!(session.run(&feeds).is_ok()));
    call();
    assert_eq!(call(), 0, "{:?}", recording.path);
}

#[test]
fn a_warm_session_allocates_nothing() {
    for recording in Recording::all_in(&sample(ONNX_FOLDERS[0].0)) {
        assert_warm_call_allocates_nothing(recording, &[]);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn frames_of_corpus_models_allocate_nothing() {
    for (model, kept) in [
        ("models/silero-vad/silero_vad.onnx", ["state", "stateN"]),
        ("models/dtln/model_1.onnx", ["input_3", "tf_op_layer_stack_2"]),
    ] {
        assert_warm_call_allocates_nothing(Recording::of(corpus().join(model)), &[kept]);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn a_corpus_models_switch_comes_from_the_arrays_or_from_a_flag() {
    let model = corpus().join("models/silero-vad/silero_vad.onnx");
    let desk = super::desk::Desk::new(&Model::builder(1).gru(1).build(0).unwrap());
    std::fs::copy(&model, desk.path("model")).unwrap();
    assert!(desk.call("summary model").1.contains("--fix sr=N"));
    assert!(desk.call("summary model --fix sr=8000").1.contains("128 steps, stride 64"));
    assert!(desk.call("summary model --fix rate=8000").2.contains(r#"those that do are ["sr"]"#));

    let mut archive = zip::ZipWriter::new(std::fs::File::create(desk.path("x.npz")).unwrap());
    for (name, bytes) in super::recorded::unzip(&model.with_extension("io.npz")) {
        let Some(name) = name.strip_prefix("in:") else { continue };
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, &bytes).unwrap();
    }
    archive.finish().unwrap();
    let actual = super::numpy::outputs(&desk, "--outputs output").unwrap();
    assert_close("output", &actual["output"], &Recording::of(model).outputs["output"], TOLERANCE);
    assert!(super::numpy::outputs(&desk, "--fix sr=8000").unwrap_err().contains("is 16000"));
}
