//! Wrong shapes and sizes past the limits give typed errors with both values.

use ndarray::{Array1, Array2, Array3, arr0, array};
use wgpu_rnn::{
    Activation, Cell, Error, Input, Model, Result, Rule, Runner, Selector, State, limits,
};

use crate::case::one_way;
use crate::support::backends;

#[track_caller]
fn assert_shape_error<T>(result: Result<T>, shapes: [&[usize]; 2]) {
    match result.map(drop) {
        Err(Error::Shape { expected, actual, .. }) => assert_eq!([expected, actual], shapes),
        other => panic!("expected a shape error, got {other:?}"),
    }
}

#[track_caller]
fn assert_too_large<T>(result: Result<T>, expected_limit: u64) {
    match result.map(drop) {
        Err(Error::TooLarge { limit, actual, .. }) if actual > limit => {
            assert_eq!(limit, expected_limit);
        }
        other => panic!("expected a size to be refused, got {other:?}"),
    }
}

fn elman(inputs: usize, units: usize) -> Cell {
    Cell::new(Rule::ELMAN, Array2::ones((units, inputs)), Array2::ones((units, units)))
}

#[test]
fn weights_that_do_not_fit_each_other_are_refused() {
    let mixed = Cell::new(Rule::ELMAN, Array2::ones((4, 2)), Array2::ones((3, 3)));
    assert_shape_error(Model::new([mixed.into()]), [&[4, 4], &[3, 3]]);
    assert_shape_error(Model::new([elman(2, 4).with_bias(Array1::ones(3)).into()]), [&[4], &[3]]);
    assert_shape_error(Model::new([elman(2, 4).into(), elman(5, 4).into()]), [&[4], &[5]]);
    let square = Array2::ones((4, 4));
    assert_shape_error(Cell::from_joined(Rule::ELMAN, square.view()), [&[4, 5], &[4, 4]]);
    assert_shape_error(
        Cell::from_keras(Rule::GRU, square.t(), square.t(), None),
        [&[3, 4], &[4, 4]],
    );
}

#[test]
fn layers_that_make_no_sense_are_refused_with_the_reason() {
    let softmax = Rule::Elman { activation: Activation::Softmax };
    let cases = [
        (Model::new([]), "a model needs"),
        (Model::new([Selector::Final.into(), elman(1, 1).into()]), "@final must come"),
        (Model::builder(2).rnn(3).last().rnn(3).build(0), "needs a sequence"),
        (Model::builder(2).gru(3).peepholes().build(0), "only an LSTM"),
        (Model::builder(2).recurrent(softmax, 3).build(0), "softmax cannot be used inside"),
        (Model::builder(2).rnn(3).clip(f32::NAN).build(0), "clip must be finite"),
        (Model::builder(2).projection(3).build(0), "`projection` must follow"),
        (Model::builder(2).rnn(0).build(0), "at least one feature"),
    ];
    for (result, reason) in cases {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn inputs_that_do_not_fit_the_model_are_refused() {
    let model = one_way();
    let (x, flags) = (Array3::zeros((2, 4, 3)), Array2::from_elem((4, 2), true));
    let (input, tokens) = (Input::features(x.view()), Array2::zeros((2, 4)));
    let mut no_cell = State::zeros(&model, 2).unwrap();
    no_cell.layers[0].cell = None;
    let no_layers = State { layers: vec![] };
    for (_, options) in backends() {
        let runner = Runner::new(&model, options).unwrap();
        assert_shape_error(runner.run(Array3::zeros((2, 4, 7)).view()), [&[2, 4, 3], &[2, 4, 7]]);
        assert_shape_error(runner.run(input.lengths(&[1])), [&[2], &[1]]);
        assert_shape_error(runner.run(input.mask(flags.view())), [&[2, 4], &[4, 2]]);
        assert_shape_error(runner.run(input.resets(flags.view())), [&[2, 4], &[4, 2]]);
        assert_shape_error(runner.run(input.state(&no_cell)), [&[1, 2, 5], &[]]);
        assert_shape_error(runner.run(input.state(&no_layers)), [&[2], &[0]]);
        assert_shape_error(runner.run_into(input, x.clone().view_mut()), [&[2, 4, 4], &[2, 4, 3]]);
        let long = runner.run(input.lengths(&[5, 1]));
        assert!(matches!(long, Err(Error::Length { row: 0, length: 5, steps: 4 })));
        assert!(matches!(runner.run(Input::tokens(tokens.view())), Err(Error::Invalid(_))));
    }
}

#[test]
fn a_token_past_the_table_is_refused_where_it_counts() {
    let model = Model::token_builder(10, 3).lstm(5).build(0).unwrap();
    let tokens = array![[1, 2, 3], [9, 0, 10]];
    for (name, options) in backends() {
        let runner = Runner::new(&model, options).unwrap();
        let refused = runner.run(Input::tokens(tokens.view()));
        let is_named =
            matches!(refused, Err(Error::Token { row: 1, step: 2, token: 10, vocabulary: 10 }));
        assert!(is_named, "{name}: {refused:?}");
        runner.run(Input::tokens(tokens.view()).lengths(&[3, 2])).unwrap();
    }
}

/// Allocating any of these would fail with another error, or end the process.
#[test]
fn sizes_past_the_limits_are_refused_before_anything_is_allocated() {
    let limit = |limit: usize| limit as u64;
    let wide = |layers| (0..layers).fold(Model::builder(1), |model, _| model.lstm(limits::UNITS));
    assert_too_large(Model::builder(1).lstm(usize::MAX).build(0), limit(limits::UNITS));
    assert_too_large(Model::builder(usize::MAX).rnn(1).build(0), limit(limits::FEATURES));
    assert_too_large(Model::token_builder(usize::MAX, 9).build(0), limit(limits::VOCABULARY));
    assert_too_large(wide(limits::LAYERS).build(0), limit(limits::PARAMETERS));
    assert_too_large(wide(limits::LAYERS + 1).build(0), limit(limits::LAYERS));
    assert_too_large(State::zeros(&one_way(), usize::MAX), limit(limits::BATCH));

    let zero = arr0(0.0);
    let huge = |rows: usize, steps: usize| zero.broadcast((rows, steps, 3)).unwrap();
    for (_, options) in backends() {
        let runner = Runner::new(&one_way(), options).unwrap();
        assert_too_large(runner.run(huge(limits::BATCH + 1, 1 << 20)), limit(limits::BATCH));
        assert_too_large(runner.run(huge(1 << 20, limits::STEPS + 1)), limit(limits::STEPS));
        assert_too_large(runner.run(huge(limits::BATCH, limits::STEPS)), limits::VALUES);
        assert_too_large(runner.stream(usize::MAX), limit(limits::BATCH));
    }
}
