//! Seeded random models and inputs, over every option.

use proptest::collection::vec;
use proptest::option::weighted as maybe;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use wgpu_rnn::{
    Activation, Biases, Builder, Direction, GruReset, Layer, Merge, Model, Rule, Selector,
};

use crate::case::Case;
use crate::support::random;

/// The activations of random models. `activations.rs` tests the other pointwise ones.
pub const POINTWISE: [Activation; 13] = [
    Activation::Tanh,
    Activation::Sigmoid,
    Activation::Relu,
    Activation::Linear,
    Activation::Affine { alpha: 0.5, beta: 0.25 },
    Activation::LeakyRelu { alpha: 0.2 },
    Activation::ThresholdedRelu { alpha: 0.1 },
    Activation::ScaledTanh { alpha: 0.8, beta: 1.5 },
    Activation::HARD_SIGMOID,
    Activation::HardSigmoid { alpha: 0.9, beta: 0.4 },
    Activation::Elu { alpha: 0.7 },
    Activation::Softsign,
    Activation::Softplus,
];

/// The largest sizes that a strategy draws.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// Of the input and of every layer.
    pub width: usize,
    /// Recurrent layers.
    pub layers: usize,
    pub rows: usize,
    pub steps: usize,
}

impl Space {
    pub const SMALL: Self = Self { width: 21, layers: 2, rows: 6, steps: 9 };
}

/// Runs `check` on `count` cases, the same ones every time, and shrinks the first that panics.
#[track_caller]
pub fn for_each_case(space: Space, count: u32, seed: u64, check: impl Fn(&Case)) {
    let config = Config {
        cases: count,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 64,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&cases(space), |case| {
        check(&case);
        Ok(())
    });
    if let Err(error) = result {
        panic!("{error}");
    }
}

/// Models with inputs whose masked steps hold NaN.
pub fn cases(space: Space) -> impl Strategy<Value = Case> {
    let size = (1..=space.rows, 1..=space.steps);
    let lengths = maybe(0.4, vec(0..=space.steps, space.rows));
    let flags = [0.3, 0.3, 0.7].map(proptest::bool::weighted);
    (models(space), size, lengths, flags, 0..1000u64)
        .prop_map(|(model, (rows, steps), lengths, [mask, resets, state], seed)| {
            let mut case = Case::new(model, rows, steps, seed);
            case.lengths = lengths.map(|all| all[..rows].iter().map(|n| n % (steps + 1)).collect());
            case.state = case.state.filter(|_| state);
            case = if mask { case.with_random_mask(seed + 2) } else { case };
            case = if resets { case.with_random_resets(seed + 3) } else { case };
            case.with_padding(f32::NAN)
        })
        // Gates with no bound can make the state explode, and rounding errors with it.
        .prop_filter("the state explodes", |case| {
            let (output, state) = case.expected();
            output.iter().chain(state.arrays().flatten()).all(|value| value.abs() < 12.0)
        })
}

#[derive(Clone, Debug)]
struct Block {
    /// A dense layer before the recurrent one.
    dense: Option<(usize, Activation)>,
    rule: Rule,
    units: usize,
    direction: Direction,
    biases: Biases,
    projection: Option<usize>,
    peepholes: bool,
    clip: bool,
}

fn models(space: Space) -> impl Strategy<Value = Model> {
    let width = 1..=space.width;
    let head = prop_oneof![
        select(&[Activation::Linear, Activation::Softmax, Activation::LogSoftmax]),
        select(&POINTWISE)
    ];
    let source = (width.clone(), maybe(0.25, 1..30usize));
    let selector = maybe(0.35, select(&[Selector::Last, Selector::Final]));
    let tail = (maybe(0.2, head.clone()), selector, maybe(0.5, (width, head)));
    let stored_state = proptest::bool::weighted(0.25);
    (source, vec(blocks(space), 1..=space.layers), tail, stored_state, 0..1000u64).prop_map(
        move |((inputs, vocabulary), blocks, (activation, selector, dense), stored_state, seed)| {
            let mut builder = vocabulary
                .map_or(Model::builder(inputs), |tokens| Model::token_builder(tokens, inputs));
            builder = blocks.iter().fold(builder, |builder, block| block.add_to(builder));
            builder =
                if selector == Some(Selector::Final) { builder.final_state() } else { builder };
            builder = activation.into_iter().fold(builder, Builder::activation);
            builder = if selector == Some(Selector::Last) { builder.last() } else { builder };
            let model = add_dense(builder, dense).build(seed).unwrap();
            if stored_state { with_stored_state(&model, seed) } else { model }
        },
    )
}

fn blocks(space: Space) -> impl Strategy<Value = Block> {
    let width = 1..=space.width;
    let direction = prop_oneof![
        3 => Just(Direction::Forward),
        1 => Just(Direction::Reverse),
        2 => select(&[Merge::Concat, Merge::Sum, Merge::Product, Merge::Mean])
            .prop_map(Direction::Both),
    ];
    let biases = select(&[Biases::Two, Biases::One, Biases::None]);
    let dense = maybe(0.2, (width.clone(), select(&POINTWISE)));
    let flags = [0.3, 0.2].map(proptest::bool::weighted);
    (dense, rules(), width.clone(), direction, biases, maybe(0.3, width), flags).prop_map(
        |(dense, rule, units, direction, biases, projection, [peepholes, clip])| Block {
            dense,
            rule,
            units,
            direction,
            biases,
            projection,
            peepholes,
            clip,
        },
    )
}

fn rules() -> impl Strategy<Value = Rule> {
    let mostly = |usual| prop_oneof![2 => Just(usual), 1 => select(&POINTWISE)];
    let (gate, squash) = (|| mostly(Activation::Sigmoid), || mostly(Activation::Tanh));
    let reset = select(&[GruReset::After, GruReset::Before]);
    prop_oneof![
        1 => squash().prop_map(|activation| Rule::Elman { activation }),
        2 => (gate(), squash(), reset)
            .prop_map(|(gate, candidate, reset)| Rule::Gru { gate, candidate, reset }),
        2 => (gate(), squash(), squash(), proptest::bool::weighted(0.2)).prop_map(
            |(gate, candidate, output, coupled)| {
                Rule::Lstm { gate, candidate, output, coupled }
            }
        ),
    ]
}

impl Block {
    fn add_to(&self, builder: Builder) -> Builder {
        let lstm = matches!(self.rule, Rule::Lstm { .. });
        let mut builder = add_dense(builder, self.dense)
            .recurrent(self.rule, self.units)
            .direction(self.direction)
            .biases(self.biases);
        builder = self.projection.filter(|_| lstm).into_iter().fold(builder, Builder::projection);
        if self.peepholes && lstm {
            builder = builder.peepholes();
        }
        if self.clip { builder.clip(0.4) } else { builder }
    }
}

fn add_dense(builder: Builder, dense: Option<(usize, Activation)>) -> Builder {
    dense.into_iter().fold(builder, |builder, (width, activation)| builder.dense(width, activation))
}

/// The model with a seeded first state stored in each cell, which resets go back to.
pub fn with_stored_state(model: &Model, seed: u64) -> Model {
    let mut layers = model.layers().to_vec();
    let cells = layers.iter_mut().flat_map(|layer| match layer {
        Layer::Recurrent(layer) => layer.cells_mut(),
        _ => &mut [],
    });
    for (cell, seed) in cells.zip((seed..).step_by(2)) {
        cell.first_hidden = Some(random(cell.outputs(), seed) / 2.0);
        let others = (cell.equations().states().len() - 1) * cell.units();
        cell.first_cell = (others > 0).then(|| random(others, seed + 1) / 2.0);
    }
    Model::new(layers).unwrap()
}
