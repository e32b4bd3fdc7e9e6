//! The host's time to encode one dispatch of the step kernel, which bounds a timestep from below.
//!
//! Run with `cargo bench --bench encoding`. Criterion's throughput is in dispatches. Nothing is
//! submitted, so the figure holds for wgpu's own work on a software adapter too.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use wgpu_rnn::gpu::{Call, Context, Kernel, Network, Precision, Tuning};
use wgpu_rnn::{Model, wgpu};

const STEPS: usize = 1000;
const WIDTH: usize = 64;

fn encoding(criterion: &mut Criterion) {
    let context = pollster::block_on(Context::new()).unwrap();
    let model = Model::builder(WIDTH).lstm(WIDTH).build(0).unwrap();
    let tuning = Tuning { kernel: Some(Kernel::Step), ..Tuning::default() };
    let network = Network::with_tuning(&context, &model, Precision::F32, tuning).unwrap();
    let [input, output] = [(); 2].map(|()| {
        context.device().create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: (4 * STEPS * WIDTH) as u64,
            usage: wgpu::BufferUsages::STORAGE,
            mapped_at_creation: false,
        })
    });
    let (mut stream, call) =
        (network.stream(1).unwrap(), Call::new(STEPS, input.slice(..), output.slice(..)));
    let program = stream.prepare(&call).unwrap();

    let mut group = criterion.benchmark_group("encoding");
    let dispatches: usize = program.segments().map(|segment| segment.dispatches()).sum();
    group.throughput(Throughput::Elements(dispatches as u64));
    group.bench_function("record and finish", |bencher| {
        bencher.iter(|| {
            let mut encoder = context.device().create_command_encoder(&Default::default());
            program.record(&mut encoder);
            encoder.finish()
        });
    });
    group.bench_function("prepare", |bencher| bencher.iter(|| stream.prepare(&call).unwrap()));
}

criterion_group!(benches, encoding);
criterion_main!(benches);
