//! State that is carried from call to call, on every backend.

use ndarray::{Array3, Axis, s};
use wgpu_rnn::{Error, Input, Runner, State};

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
