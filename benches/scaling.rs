//! How memory and time follow the number of steps, and whether silence is as fast as noise.
//!
//! Run with `cargo bench --bench scaling`. Memory is the host's heap beside the input, the output
//! and the weights, so it leaves out a GPU's buffers.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgpu_rnn::ndarray::{Array1, Array3, s};
use wgpu_rnn::{Backend, Cell, Error, Model, Result, Runner, Shape};

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Metered;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Metered = Metered;

fn noise(shape: Shape, steps: usize) -> Array3<f32> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    Array3::from_shape_simple_fn((shape.batch, steps, shape.inputs), || {
        random.random_range(-1.0..1.0)
    })
}

/// For each input, the peak bytes of a first run, and the best seconds of alternating runs.
fn compare(model: &Model, backend: Backend, inputs: [Array3<f32>; 2]) -> Result<[(usize, f64); 2]> {
    let (mut runs, mut results) = (Vec::new(), [(0, f64::INFINITY); 2]);
    for (x, (bytes, _)) in inputs.iter().zip(&mut results) {
        let runner = Runner::new(model, backend)?;
        let mut y = Array3::zeros((x.dim().0, x.dim().1, model.outputs()));
        let before = HELD.load(Relaxed);
        PEAK.store(before, Relaxed);
        runner.run_into(x.view(), y.view_mut())?;
        *bytes = PEAK.load(Relaxed) - before;
        runs.push((runner, x, y));
    }
    let start = Instant::now();
    while start.elapsed().as_secs_f64() < 1.0 {
        for ((runner, x, y), (_, best)) in runs.iter_mut().zip(&mut results) {
            let call = Instant::now();
            runner.run_into(x.view(), y.view_mut())?;
            *best = best.min(call.elapsed().as_secs_f64());
        }
    }
    Ok(results)
}

/// Small recurrent weights, and no bias but 2 on the forget or update gate: a state that decays
/// slowly, and so spends long among the subnormal numbers.
fn decaying(shape: Shape) -> Result<Model> {
    let model = shape.model(0)?;
    let cell = &model.recurrent_layers().next().expect("a shape has a layer").cells()[0];
    let bias = |row: usize| if row / shape.hidden == 1 { 2.0 } else { 0.0 };
    let cell = Cell::new(cell.rule, cell.input_weights.clone(), &cell.recurrent_weights * 0.1)
        .with_bias(Array1::from_shape_fn(cell.input_weights.nrows(), bias));
    Model::new([cell.into()])
}

fn report(backend: Backend) -> Result<()> {
    for text in ["gru:64,64,2,1,2000", "lstm:64,64,2,16,500"] {
        let shape: Shape = text.parse()?;
        let inputs = [1, 10].map(|times| noise(shape, times * shape.steps));
        let [usual, long] = compare(&shape.model(0)?, backend, inputs)?;
        let (memory, time) = ([usual.0, long.0].map(|bytes| bytes / 1024), long.1 / usual.1);
        println!("{backend} {text}, and ten times the steps: {memory:?} KiB, {time:.1}x the time");
    }
    for text in
        ["rnn:16,64,1,1,2050", "gru:16,64,1,1,2050", "lstm:16,64,1,1,2050", "lstm:16,64,1,8,2050"]
    {
        let shape: Shape = text.parse()?;
        let mut burst = noise(shape, shape.steps);
        burst.slice_mut(s![.., 50.., ..]).fill(0.0);
        let [loud, silent] =
            compare(&decaying(shape)?, backend, [noise(shape, shape.steps), burst])?;
        println!("{backend} {text}: silence takes {:.2}x the time of noise", silent.1 / loud.1);
    }
    Ok(())
}

fn main() -> Result<()> {
    report(Backend::Cpu)?;
    match report(Backend::Gpu) {
        Err(Error::NoAdapter(reason)) => println!("gpu: {reason}"),
        result => result?,
    }
    Ok(())
}
