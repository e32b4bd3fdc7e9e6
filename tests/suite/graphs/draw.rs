//! Seeded random graphs. Layers are proposed blindly, and one stays if the model still builds and
//! takes the input, so the crate's own rules decide what is a graph.

use ndarray::Array2;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use wgpu_rnn::{
    Activation, Arithmetic, Builder, Constant, Direction, Graph, Layer, Merge, Norm, NormKind,
    Operation, PadMode, Pooling, Prelu, Rescale, Rule, Selector, State, Value, Window,
};

use super::case::{GraphCase, InputArrays};
use crate::gradient_check::add;
use crate::support::random;

/// What a graph must allow, beside running.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    /// It streams in pieces of any length.
    Streaming,
    OneOutput,
}

/// A value of the graph so far.
#[derive(Clone, Copy)]
struct Known {
    value: Value,
    width: usize,
    steps: Option<usize>,
}

struct Draw {
    random: Xoshiro256PlusPlus,
    need: Need,
    graph: Graph,
    feeds: Vec<InputArrays>,
    known: Vec<Known>,
}

/// Runs `check` on the graph of each seed, and names those that it fails on.
pub fn for_each_graph(seeds: std::ops::Range<u64>, need: Need, mut check: impl FnMut(&GraphCase)) {
    let mut failed = Vec::new();
    for seed in seeds {
        let case = (0..).find_map(|attempt| Draw::case(seed + (attempt << 32), need)).unwrap();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&case)));
        if outcome.is_err() {
            println!("seed {seed}\n{case}");
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?}");
}

impl Draw {
    fn case(seed: u64, need: Need) -> Option<GraphCase> {
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut this =
            Self { random, need, graph: Graph::new(), feeds: Vec::new(), known: Vec::new() };
        this.add_inputs();
        let wanted = this.known.len() + this.upto(9);
        while this.known.len() < wanted {
            let before = this.graph.clone();
            let value = this.propose();
            match this.examine(value) {
                Some(known) => this.known.push(known),
                None => this.graph = before,
            }
        }
        let mut outputs = vec![this.known[wanted - 1].value];
        while need != Need::OneOutput && this.chance(0.45) {
            outputs.push(this.any().value);
        }
        this.finish(&outputs)
    }

    fn add_inputs(&mut self) {
        let (rows, steps, resets) = (self.upto(4), self.upto(12), self.chance(0.3));
        let mut mask = self.mask((rows, steps));
        for index in 0..self.pick(&[1, 1, 2, 3]) {
            let (name, width) = (format!("input_{index}"), self.width());
            let (has_time, is_tokens) = (self.chance([0.95, 0.5, 0.5][index]), self.chance(0.2));
            let has_time = has_time || (index == 0 && self.need == Need::Streaming);
            let is_apart =
                index > 0 && has_time && self.need != Need::Streaming && self.chance(0.4);
            let own = if is_apart {
                self.upto(7)
            } else if has_time {
                steps
            } else {
                1
            };
            if is_apart {
                mask = None;
            }
            let own_mask =
                if is_apart { self.mask((rows, own)) } else { mask.clone().filter(|_| has_time) };
            let mut feed = InputArrays::new((rows, own, width), own_mask, self.seed());
            feed.resets =
                (resets && has_time).then(|| random((rows, own), self.seed()).mapv(|x| x > 0.6));
            self.feeds.push(feed);
            let mut value = match (has_time, is_tokens) {
                (true, false) => self.graph.sequence(&name, width),
                (true, true) => self.graph.tokens(&name),
                (false, false) => self.graph.vectors(&name, width),
                (false, true) => self.graph.ids(&name),
            };
            if is_tokens {
                value = self.graph.chain(value, |x| x.embedding(5, width));
            }
            self.known.push(Known { value, width, steps: has_time.then_some(own) });
        }
    }

    /// None, lengths from zero on, or gaps anywhere.
    fn mask(&mut self, (rows, steps): (usize, usize)) -> Option<Array2<bool>> {
        let lengths = Vec::from_iter((0..rows).map(|_| self.upto(steps + 2) - 1));
        match self.upto(3) {
            1 => None,
            2 => Some(Array2::from_shape_fn((rows, steps), |(row, step)| step < lengths[row])),
            _ => Some(random((rows, steps), self.seed()).mapv(|x| x < 0.5)),
        }
    }

    fn propose(&mut self) -> Value {
        let x = if self.chance(0.6) { self.known[self.known.len() - 1] } else { self.any() };
        let (other, width, activation) = (self.any(), self.width(), self.activation());
        let (window, seed) = (self.window(), self.seed());
        let layer: Layer = match self.upto(28) {
            1..=4 => return self.recurrent(x),
            5 | 6 => return self.graph.chain(x.value, |x| x.dense(width, activation)),
            7 | 8 => {
                let (groups, each) = (self.pick(&[1, 1, 2, 3, x.width]), self.upto(3));
                let outputs = if groups == 1 { width } else { groups * each };
                return self
                    .graph
                    .chain(x.value, |x| x.conv(outputs, window, activation).groups(groups));
            }
            9..=11 => return self.arithmetic(x, other),
            12 => {
                let parts = Vec::from_iter((0..self.upto(6)).map(|_| self.any().value));
                return self.graph.concat([&parts[..], &[x.value]].concat());
            }
            13 => return self.graph.apply(Operation::RepeatLike, [x.value, other.value]),
            14 => {
                let constant =
                    Constant { values: random(width, seed), trainable: self.chance(0.5) };
                return self.graph.apply(constant, []);
            }
            15 => {
                let mut norm = Norm::new(self.pick(&[NormKind::Layer, NormKind::Rms]));
                // A few nearly equal features would be all rounding under a small epsilon.
                norm.epsilon = 0.05;
                norm.scale = self.chance(0.7).then(|| random(x.width, seed));
                norm.shift = self.chance(0.7).then(|| random(x.width, seed + 1));
                norm.into()
            }
            16 if self.chance(0.5) => {
                Prelu { slopes: random(self.pick(&[1, x.width]), seed) }.into()
            }
            16 => Rescale { scale: random(x.width, seed), shift: random(x.width, seed + 1) }.into(),
            17 => activation.into(),
            18 => Operation::Pool(
                self.pick(&[Pooling::Max, Pooling::Mean, Pooling::MeanInside]),
                window,
            )
            .into(),
            19..=21 => self.selector().into(),
            22 => {
                let test =
                    self.graph.chain(other.value, |it| it.dense(x.width, Activation::Linear));
                let otherwise = self.any().value;
                return self.graph.apply(Operation::Where, [test, x.value, otherwise]);
            }
            23 => Operation::Unmask.into(),
            24 => {
                let steps = self.recurrent(x);
                return self.graph.apply(Operation::Hold, steps);
            }
            25 => Operation::Mask.into(),
            _ => self.operation(x).into(),
        };
        self.graph.apply(layer, x.value)
    }

    fn recurrent(&mut self, x: Known) -> Value {
        let (rule, units) = (self.pick(&[Rule::ELMAN, Rule::GRU, Rule::LSTM]), self.pick(&[3, 18]));
        let [concat, sum] = [Merge::Concat, Merge::Sum].map(Direction::Both);
        let direction =
            self.pick(&[Direction::Forward, Direction::Forward, Direction::Reverse, concat, sum]);
        let states = units * if matches!(direction, Direction::Both(_)) { 2 } else { 1 };
        let mut sources = vec![x.value];
        for _ in 0..self.pick(&[0, 0, 0, 1, 2]) {
            let from = self.any();
            let summary = |it: Builder| if from.steps.is_some() { it.last() } else { it };
            sources.push(
                self.graph.chain(from.value, |it| summary(it).dense(states, Activation::Tanh)),
            );
        }
        self.graph.chain(sources, |x| x.recurrent(rule, units).direction(direction))
    }

    fn arithmetic(&mut self, x: Known, other: Known) -> Value {
        use Arithmetic::{Add, Divide, Maximum, Minimum, Multiply, Subtract};
        let (how, width) = (
            self.pick(&[Add, Add, Subtract, Multiply, Divide, Maximum, Minimum]),
            self.pick(&[1, x.width]),
        );
        let other = self.graph.chain(other.value, |it| match how {
            Divide => it.dense(width, Activation::Tanh).activation(Activation::Exp),
            _ if other.width == x.width || other.width == 1 => it,
            _ => it.dense(width, Activation::Linear),
        });
        let is_swapped = how != Divide && self.chance(0.5);
        self.graph.apply(how, if is_swapped { [other, x.value] } else { [x.value, other] })
    }

    fn selector(&mut self) -> Selector {
        use Selector::{Final, FinalCell, Last, Max, Mean, Step, Sum};
        let index = self.upto(7) as isize - 4;
        self.pick(&[Last, Final, Final, FinalCell, FinalCell, Step(index), Sum, Mean, Max])
    }

    fn operation(&mut self, x: Known) -> Operation {
        let [start, end] = [(); 2].map(|()| self.upto(9) as isize - 5);
        let (end, stride, first) =
            (self.chance(0.5).then_some(end), self.stride(), self.upto(x.width));
        let (count, after) = (self.upto(4), first - 1 + self.upto(x.width + 1 - first));
        let mode = self.pick(&[PadMode::Zeros, PadMode::Reflect, PadMode::Edge]);
        let padding = [(); 2].map(|()| self.upto(4) - 1);
        self.pick(&[
            Operation::Pad(mode, padding),
            Operation::Features { start: first - 1, end: after },
            Operation::SumFeatures,
            Operation::Steps { start, end, stride },
            Operation::Reverse,
            Operation::SoftmaxOverTime,
            Operation::Repeat(count),
            Operation::Flatten(x.steps.unwrap_or(1)),
            Operation::Unflatten(count),
        ])
    }

    fn window(&mut self) -> Window {
        let window = Window::new(self.pick(&[1, 2, 3, 3, 10]))
            .stride(self.stride())
            .dilation(self.pick(&[1, 1, 2]));
        let padded = window.padding(self.upto(3) - 1, self.upto(3) - 1);
        let padded =
            if padded.padding.iter().all(|&steps| steps < window.size) { padded } else { window };
        self.pick(&[window.causal(), window.causal(), window.same(), padded])
    }

    fn stride(&mut self) -> usize {
        if self.need == Need::Streaming { 1 } else { self.pick(&[1, 1, 2, 3]) }
    }

    fn activation(&mut self) -> Activation {
        use Activation::{Gelu, Linear, LogSoftmax, Mish, Sigmoid, Silu, Softmax, Tanh};
        self.pick(&[Linear, Linear, Tanh, Sigmoid, Gelu, Silu, Mish, Softmax, LogSoftmax])
    }

    /// The value's shape, if the graph up to it is sound.
    fn examine(&self, value: Value) -> Option<Known> {
        let case = self.build(&[value])?;
        case.with_input(|input| input.step_words(&case.model)).ok()?;
        if self.need == Need::Streaming {
            case.model.check_streamable().ok()?;
        }
        let shape = case.with_input(|input| input.output_shapes(&case.model)).ok()?.remove(0);
        let (width, steps) = (case.model.outputs(), (shape.len() == 3).then(|| shape[1]));
        (width <= 80).then_some(Known { value, width, steps })
    }

    fn build(&self, outputs: &[Value]) -> Option<GraphCase> {
        let mut graph = self.graph.clone();
        (0..)
            .zip(outputs)
            .for_each(|(index, &value)| graph.output(&format!("output_{index}"), value));
        let model = graph.build(1).ok()?;
        Some(GraphCase { model, feeds: self.feeds.clone(), state: None, upstream: Vec::new() })
    }

    fn finish(mut self, outputs: &[Value]) -> Option<GraphCase> {
        let mut case = self.build(outputs)?;
        let (mut weights, seed) = (case.model.flat_parameters(), self.seed());
        let changes = random(weights.len(), seed) / 8.0;
        add(&mut weights, &changes.to_vec());
        case.model.set_flat_parameters(&weights).unwrap();
        case.state =
            self.chance(0.6).then(|| State::random(&case.model, case.size().0, 0.5, seed).unwrap());
        let (results, state) = case.expected().unwrap();
        let is_tame =
            results.arrays().flatten().chain(state.arrays().flatten()).all(|x| x.abs() < 12.0);

        // Outputs of ones show where the real ones are masked.
        let one = Activation::Affine { alpha: 0.0, beta: 1.0 };
        let ones = Vec::from_iter(outputs.iter().map(|&value| self.graph.apply(one, value)));
        for (seed, ones) in (seed..).zip(self.build(&ones)?.expected().unwrap().0.arrays()) {
            let masked = ones.mapv(|one| if one == 1.0 { 1.0 } else { f32::NAN });
            case.upstream.push(masked * random(ones.shape(), seed));
        }
        is_tame.then_some(case)
    }

    fn any(&mut self) -> Known {
        *self.known.choose(&mut self.random).unwrap()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    /// Few, so that values often fit each other; one is past a vector of 16.
    fn width(&mut self) -> usize {
        self.pick(&[1, 3, 6, 6, 18])
    }

    fn upto(&mut self, most: usize) -> usize {
        self.random.random_range(1..=most)
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    fn seed(&mut self) -> u64 {
        self.random.random_range(0..1 << 20)
    }
}
