//! Long runs: many calls of changing shapes from several threads, and one very long sequence.
//!
//! The full forms read the memory of the whole process, so run them alone:
//! `cargo test --test suite soak -- --ignored --test-threads 1 --nocapture`

use ndarray::{Array3, ArrayD, arr0, s};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgpu_rnn::train::{Backprop, Settings, Trainer};
use wgpu_rnn::{Activation, Backend, Input, Loss, Model, Optimizer, Options, Runner};

use crate::allocation::peak_of;
use crate::case::{Case, one_way, two_way};
use crate::support::{TOLERANCE, assert_close, backends, random};

const THREADS: u64 = 8;
const ROWS: usize = 33;
const STEPS: usize = 17;
const MEBIBYTE: u64 = 1 << 20;

/// A runner, and the reference's answer to any part of one input.
struct Subject {
    runner: Runner,
    input: Array3<f32>,
    /// The output when every row has the length of the index.
    expected: Vec<ArrayD<f32>>,
}

impl Subject {
    fn new(model: Model, options: &Options) -> Self {
        let case = Case { state: None, ..Case::new(model, ROWS, STEPS, 0) };
        let at_length = |length| case.clone().with_lengths(&[length; ROWS]).expected().0;
        Self {
            runner: Runner::new(&case.model, options.clone()).unwrap(),
            expected: (0..=STEPS).map(at_length).collect(),
            input: case.features,
        }
    }

    /// Runs some rows and steps, whole or in a new stream, with or without lengths.
    fn call(&self, name: &str, random: &mut Xoshiro256PlusPlus) {
        let (first, steps) = (random.random_range(0..ROWS), random.random_range(1..=STEPS));
        let shortest = if random.random() { steps } else { 0 };
        let lengths: Vec<_> =
            (first..ROWS).map(|_| random.random_range(shortest..=steps)).collect();
        let input = Input::features(self.input.slice(s![first.., ..steps, ..])).lengths(&lengths);
        let output = match self.runner.model().check_streamable().is_ok() && random.random() {
            true => self.runner.stream(lengths.len()).unwrap().run(input).unwrap(),
            false => self.runner.run(input).unwrap(),
        };
        for (row, &length) in lengths.iter().enumerate() {
            let expected = self.expected[length].slice(s![first + row, ..steps, ..]);
            assert_close(name, &output.slice(s![row, .., ..]), &expected, TOLERANCE);
        }
    }
}

/// Makes `rounds` times `calls` checked calls, and gives what `measure` says after each round.
fn soak<T>(
    name: &str,
    options: &Options,
    rounds: u64,
    calls: u64,
    measure: impl Fn() -> T,
) -> Vec<T> {
    let subjects = &[one_way(), two_way()].map(|model| Subject::new(model, options));
    let work = |seed| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        for _ in 0..calls / THREADS {
            subjects[random.random_range(0..subjects.len())].call(name, &mut random);
        }
    };
    let round = |round| {
        std::thread::scope(|scope| {
            for thread in 0..THREADS {
                scope.spawn(move || work(round * THREADS + thread));
            }
        });
        measure()
    };
    (0..rounds).map(round).collect()
}

#[test]
fn calls_of_changing_shapes_from_eight_threads_are_right() {
    for (name, options) in backends() {
        soak(&name, &options, 1, 160, || ());
    }
}

/// This counts a software driver's buffers and pipelines too.
#[cfg(target_os = "linux")]
fn resident_kibibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "takes minutes"]
fn a_hundred_thousand_calls_are_right_in_flat_memory() {
    let context = &*crate::gpu::devices::FULL;
    for backend in [Backend::Cpu, Backend::Gpu] {
        let name = backend.to_string();
        let measure = || (resident_kibibytes(), context.cached_pipelines());
        let rounds = soak(&name, &Options::new(backend).context(context), 10, 10_000, measure);
        println!("{name}: resident KiB and pipelines after each 10,000 calls: {rounds:?}");
        // A leak of 64 bytes a call would be more than this.
        assert!(rounds[9].0 < rounds[1].0 + 4096, "{name}: memory grows");
        assert_eq!(rounds[9].1, rounds[0].1, "{name}: pipelines are still being made");
    }
}

/// Takes two steps on one long batch, and checks the most memory that the first holds.
fn train_within(budget: u64, steps: usize) {
    let model = Model::builder(8).lstm(128).dense(1, Activation::Linear).build(0).unwrap();
    let (x, half) = (random((8, steps, 8), 0), arr0(0.5f32));
    let targets = half.broadcast((8, steps, 1)).unwrap();
    let options = Options::new(Backend::Cpu).threads(1);
    let mut backprop = Backprop::new(&model, options.clone()).unwrap();
    backprop.set_memory_budget(budget);
    let segments = backprop.segments(8, steps).unwrap();

    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adam(1e-3));
    let mut trainer = Trainer::new(&model, settings.memory_budget(budget), options).unwrap();
    let mut step = || trainer.step(x.view(), targets).unwrap();
    let mut first = f32::NAN;
    let peak = peak_of(|| first = step()) as u64;
    println!("{steps} steps in {segments} segments held {peak} bytes at most");
    // The weights' gradients and the states at the boundaries are no part of the tape.
    assert!(segments > 4 && peak <= budget + MEBIBYTE, "{peak} bytes");
    assert!(step() < first);
}

#[test]
fn a_tape_stays_within_its_budget() {
    train_within(8 * MEBIBYTE, 1500);
}

#[test]
#[ignore = "takes a quarter of a minute"]
fn a_hundred_thousand_steps_train_within_256_mebibytes() {
    train_within(256 * MEBIBYTE, 100_000);
}
