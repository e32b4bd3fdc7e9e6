//! Each mistake in a cell's equations or arrays is an error that names it.

use std::fmt::Debug;
use std::ops::Add;

use ndarray::{Array1, Array2};
use wgpu_rnn::{
    Activation, Builder, Cell, Equations, Error, Merge, Model, Recurrent, Result, Rule, Term,
    Timestep, limits,
};

use super::{coupled_lstm, minimal_gated_unit};

#[track_caller]
fn assert_invalid<T: Debug>(result: Result<T>, reason: &str) {
    assert!(matches!(&result, Err(Error::Invalid(text)) if text.contains(reason)), "{result:?}");
}

/// A cell with one state and one input, which `next` gets in that order.
fn define(next: impl for<'a> FnOnce(&'a Timestep, [Term<'a>; 2]) -> Term<'a>) -> Result<Equations> {
    Equations::new("mine", |step| [next(step, [step.state("h"), step.input("x")])])
}

#[test]
fn unsound_equations_are_refused() {
    let backwards = Activation::Clip { min: 1.0, max: 0.0 };
    let refused = [
        (Equations::new("mine", |_| []), "cell `mine`: it needs a state"),
        (Equations::new("mine", |step| [step.state("h")]), "it needs a product with the input"),
        (define(|step, [_, x]| x + step.state("c")), r#"the states ["h", "c"], and gives 1"#),
        (define(|step, [_, x]| x + step.state("h")), "two states are named `h`"),
        (define(|step, [_, x]| x + step.input("x")), "two inputs are named `x`"),
        (
            define(|step, [h, x]| step.product("u", h) + step.product("u", x)),
            "two products are named `u`",
        ),
        (
            define(|step, [_, x]| x * step.vector("v", 0.0..=1.0) + step.vector("v", 0.0..=1.0)),
            "two vectors are named `v`",
        ),
        (define(|_, [h, _]| h), "input `x` changes no state"),
        (define(|step, [h, x]| [x, step.product("u", h)][0]), "product `u` changes no state"),
        (define(|step, [_, x]| [x, step.vector("v", 0.0..=1.0)][0]), "vector `v` changes no state"),
        (define(|step, [_, x]| x * step.vector("v", 1.0..=0.0)), "`v` are no finite range"),
        (
            define(|step, [_, x]| x * step.vector("v", f32::MIN..=f32::MAX)),
            "`v` are no finite range",
        ),
        (define(|_, [_, x]| x * f32::NAN), "`NaN` is not finite"),
        (
            define(|_, [h, x]| (x + h).activate(Activation::Softmax)),
            "`softmax(add(input(x), h))` is not pointwise",
        ),
        (define(|_, [_, x]| x.activate(backwards)), "(input(x))` is unsound"),
    ];
    refused.into_iter().for_each(|(result, reason)| assert_invalid(result, reason));
}

#[test]
fn a_term_of_another_cell_is_refused() {
    let outer = define(|_, [h, x]| {
        let inner = define(|step, [_, x]| x + step.product("u", h));
        assert_invalid(inner, "it uses a term of another cell");
        x
    });
    outer.unwrap();
}

#[test]
fn each_limit_is_taken_and_one_more_is_refused() {
    type Extra = for<'a> fn(&'a Timestep, Term<'a>, usize) -> Term<'a>;
    // What is counted, its limit, how many a cell has anyway, and one more of them.
    let kinds: [(&str, usize, usize, Extra); 5] = [
        ("inputs", limits::CELL_BLOCKS, 1, |step, _, at| step.input(&at.to_string())),
        ("products", limits::CELL_BLOCKS, 0, |step, h, at| step.product(&at.to_string(), h)),
        ("vectors", limits::CELL_VECTORS, 0, |step, _, at| step.vector(&at.to_string(), 0.0..=1.0)),
        ("means", limits::CELL_MEANS, 0, |_, h, at| (h * at as f32).mean()),
        ("vectors that are multiplied", limits::CELL_OPERANDS, 0, |step, h, at| {
            step.product(&at.to_string(), h * at as f32)
        }),
    ];
    let check = |kind: &str, limit: usize, [at_limit, above]: [Result<Equations>; 2]| {
        at_limit.unwrap();
        let Err(Error::TooLarge { what, actual, .. }) = above else { panic!("{kind}: {above:?}") };
        assert_eq!(
            (what, actual),
            (format!("the number of {kind} in cell `mine`"), limit as u64 + 1)
        );
    };
    for (kind, limit, first, extra) in kinds {
        let with = |count| {
            define(|step, [h, x]| (first..count).map(|at| extra(step, h, at)).fold(x, Add::add))
        };
        check(kind, limit, [limit, limit + 1].map(with));
    }
    let chain = |count| define(|_, [_, x]| (2..count).fold(x, |x, _| x.tanh()));
    check("terms", limits::CELL_TERMS, [limits::CELL_TERMS, limits::CELL_TERMS + 1].map(chain));

    fn states<const N: usize>() -> Result<Equations> {
        Equations::new::<N>("mine", |step| {
            let x = step.input("x");
            std::array::from_fn(|at| step.state(&at.to_string()) + x)
        })
    }
    const MOST: usize = limits::CELL_STATES;
    check("states", MOST, [states::<MOST>(), states::<{ MOST + 1 }>()]);
}

fn layer(rule: Rule) -> Builder {
    Model::builder(2).recurrent(rule, 6)
}

fn cell(layer: Builder) -> Cell {
    layer.build(0).unwrap().layers()[0].as_recurrent().unwrap().cells()[0].clone()
}

fn changed(layer: Builder, change: impl FnOnce(&mut Cell)) -> Result<Model> {
    let mut cell = cell(layer);
    change(&mut cell);
    Model::new([cell.into()])
}

#[test]
fn options_that_a_cell_lacks_are_refused() {
    let custom = |equations: &Equations| Model::builder(2).cell(equations, 6);
    let mgu = || custom(&minimal_gated_unit());
    let both = |forward, reverse| {
        Model::new([Recurrent::bidirectional(cell(forward), cell(reverse), Merge::Sum).into()])
    };
    let built = [
        (layer(Rule::GRU).heads(4), "do not divide into 4 heads"),
        (layer(Rule::GRU).heads(0), "do not divide into 0 heads"),
        (layer(Rule::LSTM).projection(3).heads(2), "do not divide into 2 heads"),
        (layer(Rule::GRU).last().heads(2), "`heads` must follow a recurrent layer"),
        (layer(Rule::SLstm).peepholes(), "only an LSTM has peepholes"),
        (layer(Rule::LAYER_NORM_LSTM).projection(3), "a projection"),
        (layer(Rule::MinGru).clip(1.0), "only an Elman, GRU or LSTM rule has a clip"),
        (mgu().clip(1.0), "only an Elman, GRU or LSTM rule has a clip"),
        (layer(Rule::LayerNormLstm { epsilon: 0.0 }), "epsilon must be finite and above zero"),
        (layer(Rule::LayerNormGru { epsilon: f32::NAN }), "epsilon must be finite and above zero"),
        (layer(cell(mgu()).rule), "a custom rule needs its equations"),
        (
            custom(&cell(layer(Rule::LSTM).projection(3)).equations()),
            "only the built-in LSTM has a projection",
        ),
        (custom(&cell(layer(coupled_lstm())).equations()), "input `f` changes no state"),
    ];
    built.into_iter().for_each(|(layer, reason)| assert_invalid(layer.build(0), reason));
    let biased = changed(layer(Rule::MinGru), |cell| cell.recurrent_bias = Some(Array1::zeros(0)));
    assert_invalid(biased, "no recurrent weights, so no recurrent bias");
    let other = custom(&cell(layer(Rule::MinGru)).equations());
    for model in [both(mgu(), other), both(layer(Rule::GRU), layer(Rule::GRU).heads(2))] {
        assert_invalid(model, "its two directions must be the same kind of cell");
    }
    let many = Model::builder(1).rnn(limits::HEADS + 1).heads(limits::HEADS + 1).build(0);
    assert!(
        matches!(&many, Err(Error::TooLarge { what, .. }) if what.contains("heads")),
        "{many:?}"
    );
}

#[test]
fn an_array_of_the_wrong_shape_is_named() {
    let ones = || Some(Array2::ones((2, 6)));
    let refused: [(_, _, &[usize]); 7] = [
        (changed(layer(Rule::GRU), |it| it.heads = 2), "recurrent weights", &[18, 3]),
        (
            changed(layer(Rule::MinGru), |it| it.recurrent_weights = Array2::ones((12, 6))),
            "recurrent weights",
            &[0, 6],
        ),
        (
            changed(layer(Rule::LSTM).projection(2).heads(2), |it| it.projection = ones()),
            "projection",
            &[2, 3],
        ),
        (changed(layer(Rule::LAYER_NORM_LSTM), |it| it.vectors = None), "vectors", &[14, 6]),
        (changed(layer(Rule::IND_RNN), |it| it.vectors = ones()), "vectors", &[1, 6]),
        (changed(layer(Rule::LSTM), |it| it.vectors = ones()), "vectors", &[]),
        (
            changed(layer(Rule::SLstm), |it| it.first_cell = Some(Array1::ones(6))),
            "first cell state",
            &[18],
        ),
    ];
    for (result, name, shape) in refused {
        let Err(Error::Shape { what, expected, .. }) = result else { panic!("{name}: {result:?}") };
        assert!(what.starts_with(name) && expected == shape, "{what}: {expected:?}");
    }
}
