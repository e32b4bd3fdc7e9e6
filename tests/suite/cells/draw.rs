//! Seeded random cells, and layers and inputs around any cell.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use wgpu_rnn::{
    Activation, Biases, Builder, Direction, Equations, Merge, Model, Role, Term, Timestep,
};

use crate::case::Case;
use crate::gradient_check::add;
use crate::strategy::with_stored_state;
use crate::support::random;

/// None is much steeper than 1, so rounding errors do not grow from step to step.
const ACTIVATIONS: [Activation; 11] = [
    Activation::Tanh,
    Activation::Sigmoid,
    Activation::Relu,
    Activation::LeakyRelu { alpha: 0.2 },
    Activation::HARD_SIGMOID,
    Activation::Elu { alpha: 0.7 },
    Activation::Softsign,
    Activation::Softplus,
    Activation::Silu,
    Activation::Gelu,
    Activation::Clip { min: -0.3, max: 0.4 },
];

/// The widths of a layer, and its heads.
pub const WIDE: &[(usize, usize)] =
    &[(1, 1), (5, 1), (5, 5), (16, 1), (19, 1), (21, 3), (38, 2), (40, 1), (40, 8), (64, 4)];
/// So few values that finite differences seldom step over a corner.
pub const NARROW: &[(usize, usize)] = &[(3, 1), (4, 2)];

/// A cell that is being written. Every term stays of the order of 1.
struct Draft<'a, 'b> {
    step: &'a Timestep,
    random: &'b mut Xoshiro256PlusPlus,
    /// Conditions come from these, which no rounding can leave just beside zero at every step.
    parameters: Vec<Term<'a>>,
    terms: Vec<Term<'a>>,
    /// Those that nothing reads yet. A cell with an idle parameter is refused.
    unread: Vec<Term<'a>>,
}

impl<'a> Draft<'a, '_> {
    fn add(&mut self, term: Term<'a>) {
        self.terms.push(term);
        self.unread.push(term);
    }

    fn add_parameters(&mut self, count: usize, declare: impl Fn(&str) -> Term<'a>) {
        for _ in 0..count {
            let term = declare(&self.parameters.len().to_string());
            self.parameters.push(term);
            self.add(term);
        }
    }

    fn take(&mut self) -> Term<'a> {
        if self.unread.is_empty() || self.random.random_bool(0.3) {
            return *self.terms.choose(self.random).unwrap();
        }
        self.unread.swap_remove(self.random.random_range(0..self.unread.len()))
    }

    fn combine(&mut self) {
        let (a, b) = (self.take(), self.take());
        let term = match self.random.random_range(0..12) {
            0 => (a + b) * 0.6,
            1 => 0.25 - a * b.tanh(),
            2 => a / (1.0 + b * b),
            3 => a.max(b),
            4 => a.min(-b),
            5 => self.parameters.choose(self.random).unwrap().if_positive(a, b),
            6 => a * b.mean().sigmoid(),
            7 => (a * b.tanh()).mean(),
            8 => {
                let [a, b] = self.step.normalize([a, b], 0.5);
                self.add(a);
                b
            }
            9 => (-(a * a)).exp() - (b * b + 1.0).sqrt(),
            _ => (a - b * 0.5).activate(*ACTIVATIONS.choose(self.random).unwrap()),
        };
        self.add(term);
    }

    /// The next value of a state. `h` reads all that is left.
    fn update(&mut self, state: usize, states: &[Term<'a>]) -> Term<'a> {
        let mut term = self.take();
        if state == 0 {
            let scale = ((self.unread.len() + 1) as f32).sqrt().recip();
            term = self.unread.drain(..).fold(term, |sum, it| sum + it) * scale;
        }
        let update = match self.random.random_range(0..6) {
            // A plain delay, or a state that never changes.
            0 if state > 0 => {
                self.unread.push(term);
                *states.choose(self.random).unwrap()
            }
            0..3 => term.tanh(),
            _ => {
                let gate = self.terms.choose(self.random).unwrap().sigmoid();
                gate * states[state] + (1.0 - gate) * term.tanh()
            }
        };
        self.terms.push(update);
        update
    }
}

fn equations<const STATES: usize>(random: &mut Xoshiro256PlusPlus) -> Equations {
    let equations = Equations::new("drawn", |step| {
        let states: [_; STATES] = std::array::from_fn(|at| step.state(&at.to_string()));
        let [inputs, vectors, operands] = [1..4, 0..3, 0..4].map(|it| random.random_range(it));
        let (terms, unread) = (states.to_vec(), states.to_vec());
        let mut draft = Draft { step, random, parameters: Vec::new(), terms, unread };
        draft.add_parameters(inputs, |name| step.input(name));
        draft.add_parameters(vectors, |name| step.vector(name, -1.0..=1.0));
        for _ in 0..operands {
            (0..draft.random.random_range(0..2)).for_each(|_| draft.combine());
            let operand = if draft.random.random_bool(0.3) { states[0] } else { draft.take() };
            let products = draft.random.random_range(1..3);
            draft.add_parameters(products, |name| step.product(name, operand));
        }
        (0..draft.random.random_range(1..5)).for_each(|_| draft.combine());
        let mut updates = states;
        for state in (0..STATES).rev() {
            updates[state] = draft.update(state, &states);
        }
        updates
    });
    equations.unwrap()
}

/// Runs `check` on a random cell for each seed, with one of these sizes.
#[track_caller]
pub fn for_each_cell(seeds: Range<u64>, sizes: &[(usize, usize)], mut check: impl FnMut(&Case)) {
    for seed in seeds {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let draw = [equations::<1>, equations::<2>, equations::<3>, equations::<4>];
        let (equations, &(units, heads)) =
            (draw[seed as usize % 4](random), sizes.choose(random).unwrap());
        let inputs = *[1, 3, 7, 18].choose(random).unwrap();
        let case = around(Model::builder(inputs).cell(&equations, units).heads(heads), seed);
        let passed = catch_unwind(AssertUnwindSafe(|| check(&case))).is_ok();
        assert!(passed, "seed {seed}: {equations:?}{case:?}");
    }
}

/// Gives a recurrent layer random options and an irregular input.
pub fn around(layer: Builder, seed: u64) -> Case {
    use Direction::{Both, Forward, Reverse};
    let draw = &mut Xoshiro256PlusPlus::seed_from_u64(!seed);
    let directions = [Forward, Forward, Forward, Reverse, Both(Merge::Concat), Both(Merge::Sum)];
    let layer = layer
        .direction(*directions.choose(draw).unwrap())
        .biases(*[Biases::Two, Biases::Two, Biases::One, Biases::None].choose(draw).unwrap());
    let mut model = with_uneven_vectors(layer.build(seed).unwrap());
    let [stored, mask, resets, state] = [0.3, 0.5, 0.5, 0.7].map(|it| draw.random_bool(it));
    model = if stored { with_stored_state(&model, seed) } else { model };
    let mut case =
        Case::new(model, *[1, 2, 3, 7].choose(draw).unwrap(), draw.random_range(2..8), seed);
    case.state = case.state.filter(|_| state);
    case = if mask { case.with_random_mask(seed + 2) } else { case };
    case = if resets { case.with_random_resets(seed + 3) } else { case };
    case.with_padding(f32::NAN)
}

/// Scales of one and shifts of zero would hide a mix-up of their rows.
pub fn with_uneven_vectors(mut model: Model) -> Model {
    let mut flat = model.flat_parameters();
    for vectors in model.parameters().into_iter().filter(|it| it.role == Role::Vectors) {
        let changes = random(vectors.range.len(), vectors.range.start as u64) / 4.0;
        add(&mut flat[vectors.range], &changes.to_vec());
    }
    model.set_flat_parameters(&flat).unwrap();
    model
}
