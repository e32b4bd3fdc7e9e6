//! The GPU against the CPU, host to host: forward, training, each way in, and a user's cells.
//!
//! Run with `cargo bench --bench backends -- FILTER`. With no GPU adapter only the CPU is timed.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgpu_rnn::ndarray::{Array2, Array3, Axis, s};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{
    Activation, Backend, Equations, Error, Input, InstructionSet, Model, Options, Rule, Runner,
    Shape,
};

const SHAPES: [&str; 6] = [
    "lstm:1,40,1,1,2048",
    "rnn:64,128,2,32,128",
    "gru:256,256,1,4,100",
    "lstm:128,128,1,8,200:bi",
    "gru:32,64,1,4096,64",
    "lstm:512,512,2,64,50",
];

fn backends() -> Vec<Backend> {
    let model = Model::builder(1).rnn(1).build(0).unwrap();
    match Runner::new(&model, Backend::Gpu) {
        Err(Error::NoAdapter(_)) => vec![Backend::Cpu],
        _ => vec![Backend::Gpu, Backend::Cpu],
    }
}

fn noise(shape: (usize, usize, usize)) -> Array3<f32> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    Array3::from_shape_simple_fn(shape, || random.random_range(-1.0..1.0))
}

fn shapes(criterion: &mut Criterion) {
    let backends = backends();
    for shape in SHAPES.map(|text| text.parse::<Shape>().unwrap()) {
        let (model, x) = (shape.model(0).unwrap(), noise((shape.batch, shape.steps, shape.inputs)));
        let mut y = Array3::ones((shape.batch, shape.steps, model.outputs()));
        let mut group = criterion.benchmark_group(shape.to_string());
        group.sample_size(10).throughput(Throughput::Elements((shape.batch * shape.steps) as u64));
        for &backend in &backends {
            let runner = Runner::new(&model, backend).unwrap();
            group.bench_function(BenchmarkId::new("forward", backend), |bencher| {
                bencher.iter(|| runner.run_into(x.view(), y.view_mut()).unwrap());
            });
            group.bench_function(BenchmarkId::new("train", backend), |bencher| {
                let mut backprop = Backprop::new(&model, backend).unwrap();
                bencher.iter(|| backprop.parameter_gradients(x.view(), y.view()).unwrap());
            });
        }
    }
}

/// One LSTM behind each kind of call. The throughput is in valid steps.
fn ways_in(criterion: &mut Criterion) {
    const STEPS: usize = 200;
    const WIDTH: usize = 96;
    let model = Model::builder(WIDTH).lstm(WIDTH).build(0).unwrap();
    let text = Model::token_builder(65, WIDTH).lstm(WIDTH).dense(65, Activation::Softmax);
    let mut choices: Vec<_> =
        backends().into_iter().map(|one| (one.to_string(), Options::new(one))).collect();
    let narrower = InstructionSet::available().into_iter().skip(1);
    choices.extend(
        narrower.map(|set| (set.to_string(), Options::new(Backend::Cpu).instructions(set))),
    );

    for ((name, options), rows) in choices.iter().flat_map(|choice| [(choice, 1), (choice, 20)]) {
        let mut group = criterion.benchmark_group(format!("ways in/{name}/batch {rows}"));
        let mut time = |way: &str, steps: usize, call: &mut dyn FnMut() -> wgpu_rnn::Result<()>| {
            group.sample_size(10).throughput(Throughput::Elements(steps as u64));
            group.bench_function(way, |bencher| bencher.iter(|| call().unwrap()));
        };
        let (runner, all) = (Runner::new(&model, options.clone()).unwrap(), rows * STEPS);
        let (x, mut y) = (noise((rows, STEPS, WIDTH)), Array3::zeros((rows, STEPS, WIDTH)));
        time("whole", all, &mut || runner.run_into(x.view(), y.view_mut()));

        let mut stream = runner.stream(rows).unwrap();
        time("one-step stream", all, &mut || {
            let mut frames = (0..STEPS).map(|step| s![.., step..=step, ..]);
            frames.try_for_each(|frame| stream.run_into(x.slice(frame), y.slice_mut(frame)))
        });

        let lengths: Vec<usize> = (0..rows).map(|row| 1 + (row + 1) * 113 % STEPS).collect();
        let unequal = Input::features(x.view()).lengths(&lengths);
        time("unequal lengths", lengths.iter().sum(), &mut || {
            runner.run_into(unequal, y.view_mut())
        });

        // Column-major, so that no two features of a step are next to each other.
        let (x, mut y) = (noise((WIDTH, STEPS, rows)), Array3::zeros((WIDTH, STEPS, rows)));
        time("strided", all, &mut || runner.run_into(x.t(), y.view_mut().reversed_axes()));

        let runner = Runner::new(&text.build(0).unwrap(), options.clone()).unwrap();
        let tokens =
            Array2::from_shape_fn((rows, STEPS), |(row, step)| ((row + step * 7) % 65) as u32);
        let mut y = Array3::zeros((rows, STEPS, 65));
        time("tokens", all, &mut || runner.run_into(Input::tokens(tokens.view()), y.view_mut()));
    }
}

/// Small audio models, in calls of one sample and of blocks. The throughput is in samples.
fn samples(criterion: &mut Criterion) {
    const SAMPLES: usize = 2048;
    let (x, mut y) = (noise((1, SAMPLES, 1)), Array3::zeros((1, SAMPLES, 1)));
    for (rule, units) in [(Rule::GRU, 8), (Rule::LSTM, 16), (Rule::LSTM, 40), (Rule::LSTM, 64)] {
        let model = Model::builder(1).recurrent(rule, units).dense(1, Activation::Linear);
        let runner = Runner::new(&model.build(0).unwrap(), Options::new(Backend::Cpu).threads(1));
        let mut stream = runner.unwrap().stream(1).unwrap();
        let mut group = criterion.benchmark_group(format!("samples/{units} units"));
        group.sample_size(10).throughput(Throughput::Elements(SAMPLES as u64));
        group.bench_function("step", |bencher| {
            let (x, y) = (x.as_slice().unwrap(), y.as_slice_mut().unwrap());
            bencher
                .iter(|| x.chunks(1).zip(y.chunks_mut(1)).try_for_each(|(x, y)| stream.step(x, y)));
        });
        for block in [1, 64, SAMPLES] {
            group.bench_function(BenchmarkId::from_parameter(block), |bencher| {
                bencher.iter(|| {
                    let outputs = y.axis_chunks_iter_mut(Axis(1), block);
                    for (x, y) in x.axis_chunks_iter(Axis(1), block).zip(outputs) {
                        stream.run_into(x, y).unwrap();
                    }
                });
            });
        }
    }
}

/// An LSTM as a user writes it. With a number added to its forget gate it is no built-in cell, so
/// the CPU interprets it.
fn users_lstm(forget_bias: Option<f32>) -> Equations {
    let equations = Equations::new("mine", |step| {
        let (h, c) = (step.state("h"), step.state("c"));
        let [i, f, g, o] =
            ["i", "f", "g", "o"].map(|name| step.input(name) + step.product(name, h));
        let c = forget_bias.map_or(f, |bias| f + bias).sigmoid() * c + i.sigmoid() * g.tanh();
        [o.sigmoid() * c.tanh(), c]
    });
    equations.unwrap()
}

fn users_cells(criterion: &mut Criterion) {
    const WIDTH: usize = 150;
    let (x, mut y) = (noise((12, 90, WIDTH)), Array3::ones((12, 90, WIDTH)));
    let mut group = criterion.benchmark_group("cells");
    for (name, layers) in [
        ("built-in", Model::builder(WIDTH).lstm(WIDTH)),
        ("the same equations", Model::builder(WIDTH).cell(&users_lstm(None), WIDTH)),
        ("interpreted", Model::builder(WIDTH).cell(&users_lstm(Some(1.0)), WIDTH)),
    ] {
        let model = layers.build(0).unwrap();
        let runner = Runner::new(&model, Backend::Cpu).unwrap();
        group.bench_function(BenchmarkId::new("forward", name), |bencher| {
            bencher.iter(|| runner.run_into(x.view(), y.view_mut()).unwrap());
        });
        let mut backprop = Backprop::new(&model, Backend::Cpu).unwrap();
        group.bench_function(BenchmarkId::new("train", name), |bencher| {
            bencher.iter(|| backprop.parameter_gradients(x.view(), y.view()).unwrap());
        });
    }
}

criterion_group!(benches, shapes, ways_in, samples, users_cells);
criterion_main!(benches);
