//! State that is carried from call to call, on every backend.

use ndarray::{Array3, ArrayD, Axis, s};
use wgpu_rnn::{
    Activation, Backend, Error, Input, InstructionSet, Model, Options, Padding, Runner, Shape,
    State,
};

use crate::case::{Case, check_stream, one_way, two_way};
use crate::strategy::with_stored_state;
use crate::support::{TOLERANCE, assert_close, backends, random};

#[test]
fn chunks_of_any_size_equal_one_call() {
    let case = Case::new(one_way(), 3, 70, 0).with_random_mask(1).with_random_resets(2);
    for (name, options) in backends() {
        check_stream(&name, &Runner::new(&case.model, options).unwrap(), &case, &[1, 7, 64]);
    }
}

#[test]
fn state_is_read_set_and_reset_by_row() {
    let model = with_stored_state(&one_way(), 0);
    let first = State::first(&model, 4).unwrap();
    let given = State::random(&model, 2, 0.5, 1).unwrap();
    let mut case = Case::new(model, 4, 3, 0);
    for (name, options) in backends() {
        let mut stream = Runner::new(&case.model, options).unwrap().stream(4).unwrap();
        assert_eq!(stream.state().unwrap(), first, "{name}");
        stream.run(case.features.view()).unwrap();
        let mut expected = stream.state().unwrap();
        assert_ne!(expected, first, "{name}");

        stream.set_rows(&[3, 0], &given).unwrap();
        stream.reset_rows(&[2]).unwrap();
        for ((array, given), first) in expected.arrays_mut().zip(given.arrays()).zip(first.arrays())
        {
            for (row, source, from) in [(3, given, 0), (0, given, 1), (2, first, 0)] {
                array.index_axis_mut(Axis(1), row).assign(&source.index_axis(Axis(1), from));
            }
        }
        assert_eq!(stream.state().unwrap(), expected, "{name}");
        case.state = Some(expected);
        let y = stream.run(case.features.view()).unwrap();
        assert_close(&name, &y, &case.expected().0, TOLERANCE);

        stream.reset().unwrap();
        assert_eq!(stream.state().unwrap(), first, "{name}");
    }
}

#[test]
fn streams_on_several_threads_share_a_runner_and_keep_their_own_state() {
    for (name, options) in backends() {
        let runner = Runner::new(&one_way(), options).unwrap();
        let follow = |rows: usize| {
            let case = Case { state: None, ..Case::new(one_way(), rows, 6, rows as u64) };
            let (expected, _) = case.expected();
            let mut stream = runner.stream(rows).unwrap();
            for step in 0..6 {
                let now = s![.., step..=step, ..];
                let y = stream.run(case.features.slice(now)).unwrap();
                assert_close(&name, &y, &expected.slice(now), TOLERANCE);
            }
        };
        std::thread::scope(|scope| {
            for rows in 1..=3 {
                scope.spawn(move || follow(rows));
            }
        });
    }
}

#[test]
fn a_refused_call_leaves_the_state_as_it_was() {
    let (model, x) = (one_way(), random((2, 3, 3), 0));
    let other = State::random(&model, 2, 0.5, 1).unwrap();
    let too_tall = State::zeros(&model, 3).unwrap();
    for (name, options) in backends() {
        let mut stream = Runner::new(&model, options).unwrap().stream(2).unwrap();
        stream.run(x.view()).unwrap();
        let before = stream.state().unwrap();

        let input = Input::features(x.view()).state(&other);
        let long = stream.run(input.lengths(&[1, 4]));
        assert!(matches!(long, Err(Error::Length { row: 1, length: 4, steps: 3 })), "{name}");
        let shapes = [
            stream.run(input.state(&too_tall)).map(drop),
            stream.run(x.slice(s![..1, .., ..])).map(drop),
            stream.run_into(input, Array3::zeros((2, 3, 1)).view_mut()),
            stream.set_state(&too_tall),
            stream.set_rows(&[0], &other),
        ];
        assert!(shapes.iter().all(|result| matches!(result, Err(Error::Shape { .. }))), "{name}");
        assert!(matches!(stream.set_rows(&[0, 2], &other), Err(Error::Invalid(_))), "{name}");
        assert!(matches!(stream.reset_rows(&[0, 2]), Err(Error::Invalid(_))), "{name}");
        assert_eq!(stream.state().unwrap(), before, "{name}");
    }
}

#[test]
fn a_bidirectional_layer_cannot_stream() {
    for (name, options) in backends() {
        let refused = Runner::new(&two_way(), options).unwrap().stream(1);
        assert!(
            matches!(refused, Err(Error::NotStreamable { layer }) if layer == "lstm_0"),
            "{name}"
        );
    }
}

/// A warm call of one sample skips its checks and its planning, and updates the state in place.
#[test]
fn one_sample_a_call_equals_a_block() {
    let mut models = vec![
        one_way(),
        Model::builder(1).gru(8).dense(1, Activation::Linear).build(0).unwrap(),
        Model::builder(2).lstm(40).rnn(70).dense(3, Activation::Tanh).build(0).unwrap(),
        Model::builder(1100).rnn(3).build(0).unwrap(),
        (Model::builder(2).dense(5, Activation::Linear).lstm(9).gru(20))
            .dense(40, Activation::Linear)
            .dense(2, Activation::Linear)
            .build(0)
            .unwrap(),
    ];
    for cell in ["lnlstm", "lngru", "slstm", "mingru", "indrnn"] {
        models.push(format!("{cell}:3,19,1,1,1").parse::<Shape>().unwrap().model(0).unwrap());
    }
    for (model, set) in models
        .iter()
        .flat_map(|it| InstructionSet::available().into_iter().map(move |set| (it, set)))
    {
        let x = random((1, 12, model.inputs()), 1);
        let runner = Runner::new(model, Options::new(Backend::Cpu).instructions(set)).unwrap();
        let (expected, state) = runner.run_with_state(x.view()).unwrap();
        let mut stream = runner.stream(1).unwrap();
        for slices in [false, true] {
            let mut y = Array3::from_elem((1, 12, model.outputs()), f32::NAN);
            for steps in [0..1, 1..2, 2..3, 3..7, 7..8, 8..9, 9..10, 10..11, 11..12] {
                let part = s![.., steps, ..];
                let (x, y) = (x.slice(part), y.slice_mut(part));
                match slices && x.dim().1 == 1 {
                    true => stream.step(x.to_slice().unwrap(), y.into_slice().unwrap()).unwrap(),
                    false => stream.run_into(x, y).unwrap(),
                }
            }
            assert_eq!(y.into_dyn(), expected, "{set}: {model}");
            assert_eq!(stream.state().unwrap(), state, "{set}: {model}");
            stream.reset().unwrap();
        }
    }
}

#[test]
fn a_step_on_slices_takes_each_row_in_turn_and_refuses_other_sizes() {
    let layers = || Model::builder(2).gru(4);
    for model in [layers().build(0).unwrap(), layers().last().build(0).unwrap()] {
        for (backend, rows) in [(Backend::Cpu, 1), (Backend::Cpu, 3), (Backend::Reference, 3)] {
            let runner = Runner::new(&model, backend).unwrap();
            let [mut stream, mut arrays] = [rows; 2].map(|rows| runner.stream(rows).unwrap());
            for seed in 0..3 {
                let (x, mut y) = (random((rows, 1, 2), seed), vec![f32::NAN; rows * 4]);
                let flat = x.as_slice().unwrap();
                for (inputs, outputs) in [(1, 0), (0, 1)] {
                    let error = stream.step(&flat[inputs..], &mut y[outputs..]);
                    assert!(matches!(error, Err(Error::Shape { .. })), "{error:?}");
                }
                stream.step(flat, &mut y).unwrap();
                assert_eq!(y, arrays.run(x.view()).unwrap().as_slice().unwrap());
            }
        }
    }
}

#[test]
fn a_warm_call_of_one_sample_still_obeys_flags_and_refuses_other_shapes() {
    let model = Model::builder(2).gru(4).build(0).unwrap();
    let mut stream = Runner::new(&model, Backend::Cpu).unwrap().stream(1).unwrap();
    let (x, mut y) = (random((1, 1, 2), 1), Array3::zeros((1, 1, 4)));
    for (inputs, outputs) in [(3, &[1, 1, 4][..]), (2, &[1, 4]), (2, &[1, 4, 1]), (2, &[1, 2, 4])] {
        stream.run_into(x.view(), y.view_mut()).unwrap();
        let (before, mut wrong) = (stream.state().unwrap(), ArrayD::zeros(outputs));
        let error = stream.run_into(random((1, 1, inputs), 2).view(), wrong.view_mut());
        assert!(matches!(error, Err(Error::Shape { .. })), "{inputs} to {outputs:?}: {error:?}");
        assert_eq!(stream.state().unwrap(), before);
    }
    stream.run_into(x.view(), y.view_mut()).unwrap();
    stream.run_into(Input::features(x.view()).lengths(&[0]), y.view_mut()).unwrap();
    assert_eq!(y, Array3::<f32>::zeros((1, 1, 4)));

    let padded = model.with_padding(Padding::Value(0.0)).unwrap();
    let mut stream = Runner::new(&padded, Backend::Cpu).unwrap().stream(1).unwrap();
    stream.run_into(x.view(), y.view_mut()).unwrap();
    stream.run_into(Array3::zeros((1, 1, 2)).view(), y.view_mut()).unwrap();
    assert_eq!(y, Array3::<f32>::zeros((1, 1, 4)));
}
