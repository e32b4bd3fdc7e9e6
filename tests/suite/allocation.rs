//! What the CPU backend allocates, seen through the global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ndarray::{Array2, Array3, s};
use wgpu_rnn::{Activation, Backend, Direction, Input, Model, Options, Runner};

use crate::support::random;

thread_local! {
    /// The bytes that this thread has asked for, so that other tests do not disturb the count.
    static REQUESTED: Cell<usize> = const { Cell::new(0) };
    /// What it has asked for less what it has freed, and the most that has been.
    static HELD: Cell<[isize; 2]> = const { Cell::new([0; 2]) };
}

fn count(change: isize) {
    REQUESTED.set(REQUESTED.get().wrapping_add(change.max(0) as usize));
    let [held, peak] = HELD.get();
    HELD.set([held + change, peak.max(held + change)]);
}

struct Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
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
fn a_warm_stream_of_tokens_with_a_selector_allocates_nothing() {
    let model = Model::token_builder(9, 4).rnn(20).last().dense(9, Activation::Softmax);
    let mut stream = one_thread(&model.build(0).unwrap()).stream(1).unwrap();
    let (tokens, mut y) = (Array2::from_elem((1, 1), 3), Array2::zeros((1, 9)));
    let mut call = || stream.run_into(Input::tokens(tokens.view()), y.view_mut()).unwrap();
    call();
    assert_eq!(requested_by(call), 0);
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
