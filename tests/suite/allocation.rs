//! What the CPU backend allocates, seen through the global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ndarray::{Array2, Array3, s};
use tempfile::NamedTempFile;
use wgpu_rnn::train::{Backprop, Settings, Trainer};
use wgpu_rnn::{
    Activation, Backend, Direction, Error, Input, Loss, Model, Optimizer, Options, Padding, Result,
    Runner, State,
};

use crate::graphs::draw::{Need, for_each_graph};
use crate::support::random;

thread_local! {
    /// The bytes that this thread has asked for, so that other tests do not disturb the count.
    static REQUESTED: Cell<usize> = const { Cell::new(0) };
    /// What it has asked for less what it has freed, and the most that has been.
    static HELD: Cell<[isize; 2]> = const { Cell::new([0; 2]) };
    /// The large requests that are granted before one is refused.
    static GRANTS: Cell<Option<usize>> = const { Cell::new(None) };
}

/// More than any vector of the models here takes, and less than any of their matrices.
const LARGE: usize = 30_000;

fn refuses(layout: Layout) -> bool {
    let Some(left) = GRANTS.get().filter(|_| layout.size() >= LARGE) else { return false };
    GRANTS.set(left.checked_sub(1));
    left == 0
}

fn count(change: isize) {
    REQUESTED.set(REQUESTED.get().wrapping_add(change.max(0) as usize));
    let [held, peak] = HELD.get();
    HELD.set([held + change, peak.max(held + change)]);
}

struct Counting;

// SAFETY: every request goes to the system's allocator unchanged, or is refused.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if refuses(layout) {
            return std::ptr::null_mut();
        }
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if refuses(layout) {
            return std::ptr::null_mut();
        }
        count(layout.size() as isize);
        // SAFETY: likewise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes that `work` asks for on this thread, whether or not it frees them.
pub fn requested_by(work: impl FnOnce()) -> usize {
    let before = REQUESTED.get();
    work();
    REQUESTED.get().wrapping_sub(before)
}

/// The most bytes that `work` holds at one time, if it stays on this thread.
pub fn peak_of(work: impl FnOnce()) -> usize {
    HELD.set([0; 2]);
    work();
    HELD.get()[1] as usize
}

/// What it still holds when it ends.
pub fn held_by(work: impl FnOnce()) -> usize {
    peak_of(work);
    HELD.get()[0] as usize
}

fn one_thread(model: &Model) -> Runner {
    Runner::new(model, Options::new(Backend::Cpu).threads(1)).unwrap()
}

#[test]
fn a_warm_stream_allocates_nothing() {
    let model = Model::builder(3).lstm(40).projection(9).gru(24).dense(2, Activation::Sigmoid);
    let mut stream = one_thread(&model.build(0).unwrap()).stream(2).unwrap();
    for steps in [1, 64, 500] {
        let (x, mut y) = (random((2, steps, 6), 1), Array3::zeros((steps, 2, 2)));
        let mut call = |lengths: &[usize]| {
            let input = Input::features(x.slice(s![.., .., ..;2])).lengths(lengths);
            stream.run_into(input, y.view_mut().permuted_axes([1, 0, 2])).unwrap();
            stream.reset_rows(&[1]).unwrap();
        };
        assert!(requested_by(|| call(&[0, 1])) > 0, "a first call of a size should be counted");
        assert_eq!(requested_by(|| call(&[steps, steps])), 0, "{steps} steps");
        assert_eq!(requested_by(|| call(&[steps, 0])), 0, "{steps} steps");
    }
}

#[test]
fn a_stream_that_was_warmed_on_a_block_allocates_nothing_for_single_samples() {
    for activation in [Activation::Linear, Activation::Tanh] {
        let model = Model::builder(1).lstm(16).dense(1, activation).build(0).unwrap();
        let mut stream = one_thread(&model).stream(1).unwrap();
        stream.run(random((1, 64, 1), 1).view()).unwrap();
        let samples = || (0..3).for_each(|_| stream.step(&[0.5], &mut [0.0]).unwrap());
        assert_eq!(requested_by(samples), 0, "{model}");
    }
}

#[test]
fn a_stream_that_was_warmed_on_plain_steps_allocates_nothing_for_any_flags() {
    let body = Model::builder(3).lstm(8).gru(5);
    let padded = body.build(0).unwrap().with_padding(Padding::Value(0.0)).unwrap();
    let models =
        [body.build(0), body.clone().last().build(0), body.final_state().build(0), Ok(padded)];
    // The last size is cut into chunks of time, and into parts of its rows.
    for (model, (rows, steps)) in
        models.iter().flatten().flat_map(|model| [(model, (2, 1)), (model, (100, 9))])
    {
        let (x, zeros) = (random((rows, steps, 3), 1), Array3::zeros((rows, steps, 3)));
        let flags = Array2::from_shape_fn((rows, steps), |(row, step)| (row + step) % 2 == 0);
        let (lengths, state) = (vec![steps - 1; rows], State::zeros(model, rows).unwrap());
        let plain = Input::features(x.view());
        let inputs = [
            ("resets", plain.resets(flags.view())),
            ("a mask", plain.mask(flags.view())),
            ("lengths", plain.lengths(&lengths)),
            ("padding", Input::features(zeros.view())),
            ("a state", plain.state(&state)),
        ];
        for (what, input) in inputs {
            let mut stream = one_thread(model).stream(rows).unwrap();
            let mut y = stream.run(plain).unwrap();
            let requested = requested_by(|| stream.run_into(input, y.view_mut()).unwrap());
            assert_eq!(requested, 0, "{what} on {rows} rows\n{model}");
        }
    }
}

#[test]
fn a_warm_stream_of_tokens_with_a_selector_allocates_nothing() {
    let model = Model::token_builder(9, 4).rnn(20).last().dense(9, Activation::Softmax);
    let mut stream = one_thread(&model.build(0).unwrap()).stream(1).unwrap();
    let (tokens, mut y) = (Array2::from_elem((1, 1), 3), Array2::zeros((1, 9)));
    let mut call = || stream.run_into(Input::tokens(tokens.view()), y.view_mut()).unwrap();
    call();
    assert_eq!(requested_by(call), 0);
}

#[test]
fn a_warm_stream_of_any_graph_allocates_nothing() {
    for_each_graph(0..100, Need::Streaming, |case| {
        let mut stream = one_thread(&case.model).stream(case.size().0).unwrap();
        case.with_input(|input| {
            let mut outputs = stream.run_all(input).unwrap();
            let mut views = Vec::from_iter(outputs.0.iter_mut().map(|(_, array)| array.view_mut()));
            assert_eq!(requested_by(|| stream.run_all_into(input, &mut views).unwrap()), 0);
        });
    });
}

#[test]
fn the_working_memory_of_a_one_direction_stack_does_not_grow_with_the_steps() {
    for direction in [Direction::Forward, Direction::Reverse] {
        let model = Model::builder(2).lstm(8).direction(direction).gru(4).direction(direction);
        let [usual, long] = [1000, 10_000].map(|steps| {
            let runner = one_thread(&model.build(0).unwrap());
            let (x, mut y) = (random((2, steps, 2), 0), Array3::zeros((2, steps, 4)));
            requested_by(|| runner.run_into(x.view(), y.view_mut()).unwrap())
        });
        assert!(usual > 0 && long <= usual, "{direction:?}: {usual} and {long} bytes");
    }
}

fn text_model() -> Model {
    Model::token_builder(100, 100)
        .lstm(100)
        .last()
        .dense(100, Activation::Softmax)
        .build(0)
        .unwrap()
}

fn cpu_trainer(model: &Model, settings: Settings) -> Result<Trainer> {
    Trainer::new(model, settings, Options::new(Backend::Cpu).threads(1))
}

/// Refuses each large request of `work` in turn, which must then give the error for that.
fn survives_refusals<T>(what: &str, mut work: impl FnMut() -> Result<T>) {
    for granted in 0.. {
        GRANTS.set(Some(granted));
        let result = work().map(drop);
        if GRANTS.take().is_some() {
            return assert!(granted > 0 && result.is_ok(), "{what}: {result:?}");
        }
        assert!(matches!(result, Err(Error::OutOfMemory(_))), "{what}: {result:?}");
    }
}

#[test]
fn a_refused_allocation_in_training_is_an_error() {
    let (model, settings) = (text_model(), Settings::new(Loss::CrossEntropy, Optimizer::adam(0.1)));
    survives_refusals("new", || cpu_trainer(&model, settings));
    survives_refusals("new reference", || Trainer::new(&model, settings, Backend::Reference));
    let (tokens, classes) = (Array2::ones((2, 40)), ndarray::array![1u32, 2]);
    let step = |trainer: &mut Trainer| trainer.step(Input::tokens(tokens.view()), classes.view());
    let mut trainer = cpu_trainer(&model, settings).unwrap();
    survives_refusals("step", || step(&mut cpu_trainer(&model, settings)?));
    survives_refusals("model", || trainer.model());
}

#[test]
fn saving_a_checkpoint_copies_no_weights() {
    let model = Model::builder(300).lstm(400).dense(500, Activation::Linear).build(0).unwrap();
    let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adam(0.1));
    let (mut trainer, file) =
        (cpu_trainer(&model, settings).unwrap(), NamedTempFile::new().unwrap());
    trainer.step(random((1, 2, 300), 0).view(), random((1, 2, 500), 1).view()).unwrap();
    let peak = peak_of(|| trainer.save(&file).unwrap());
    assert!(peak < LARGE, "{peak} bytes");
    assert_eq!(Trainer::resume(&file, Backend::Cpu).unwrap().steps(), 1);
}

#[test]
fn a_reset_and_new_parameters_copy_no_weights() {
    let (model, settings) = (text_model(), Settings::new(Loss::CrossEntropy, Optimizer::adam(0.1)));
    let mut trainer = cpu_trainer(&model, settings.carry_state()).unwrap();
    assert_eq!(requested_by(|| trainer.reset_state().unwrap()), 0);

    let mut backprop = Backprop::new(&model, Options::new(Backend::Cpu).threads(1)).unwrap();
    let parameters = model.flat_parameters();
    let peak = peak_of(|| backprop.set_parameters(&parameters).unwrap());
    assert!(peak < LARGE, "{peak} bytes");
}

#[test]
fn a_smaller_budget_never_takes_more_memory() {
    let model = Model::builder(1).lstm(16).dense(1, Activation::Linear).build(0).unwrap();
    let x = random((32, 3000, 1), 0);
    let peaks = [8192, 2048, 512, 128].map(|kibibytes| {
        let settings = Settings::new(Loss::MeanSquaredError, Optimizer::adam(0.1));
        let mut trainer = cpu_trainer(&model, settings.memory_budget(kibibytes << 10)).unwrap();
        peak_of(|| _ = trainer.step(x.view(), x.view()).unwrap())
    });
    assert!(peaks.is_sorted_by(|a, b| a >= b) && peaks[3] < peaks[0] / 3, "{peaks:?}");
}
