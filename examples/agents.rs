//! An application that owns its wgpu device, with default limits, and steps 10,000 agents.
//!
//! Each frame is one encoder: the application's pass writes what the agents sense, the network
//! takes a step, and the application's next pass moves them. Nothing is read back until the end,
//! when some of the agents are replayed on the f64 reference to check the whole loop.

use std::error::Error;

use wgpu_rnn::gpu::{Call, Context, Network};
use wgpu_rnn::ndarray::{Array2, ArrayView2, Axis, concatenate, s};
use wgpu_rnn::wgpu::util::DeviceExt;
use wgpu_rnn::wgpu::{self, BufferUsages};
use wgpu_rnn::{Activation, Backend, Model, Runner};

const AGENTS: usize = 10_000;
const FRAMES: usize = 30;
const SPEED: f32 = 0.05;

const WORLD: &str = "
@group(0) @binding(0) var<storage, read_write> positions: array<vec2f>;
@group(0) @binding(1) var<storage, read_write> senses: array<vec4f>;
@group(0) @binding(2) var<storage, read> actions: array<vec2f>;
override speed: f32;

@compute @workgroup_size(64)
fn sense(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&positions) {
        let position = positions[id.x];
        senses[id.x] = vec4f(position, position * position);
    }
}

@compute @workgroup_size(64)
fn act(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&positions) {
        positions[id.x] += speed * actions[id.x];
    }
}";

fn main() -> Result<(), Box<dyn Error>> {
    let adapter = pollster::block_on(Context::adapter(None))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let buffer = |values: &[f32], usage| {
        let contents = bytemuck::cast_slice(values);
        device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents,
            usage,
        })
    };
    let start =
        Array2::from_shape_fn((AGENTS, 2), |(agent, axis)| ((agent * (axis + 3)) as f32).sin());
    let positions = buffer(
        &start.iter().copied().collect::<Vec<_>>(),
        BufferUsages::STORAGE | BufferUsages::COPY_SRC,
    );
    let senses = buffer(&vec![0.0; AGENTS * 4], BufferUsages::STORAGE);
    let actions = buffer(&vec![0.0; AGENTS * 2], BufferUsages::STORAGE);
    let sense = WorldPass::new(&device, "sense", [(0, &positions), (1, &senses)]);
    let act = WorldPass::new(&device, "act", [(0, &positions), (2, &actions)]);

    // All that the crate needs: upload the weights, open a stream, bind one step to the buffers.
    let model = Model::builder(4).gru(32).dense(2, Activation::Tanh).build(7)?;
    let network = Network::new(&Context::from_device(device.clone(), queue.clone())?, &model)?;
    let think =
        network.stream(AGENTS)?.prepare(&Call::new(1, senses.slice(..), actions.slice(..)))?;

    for _ in 0..FRAMES {
        let mut encoder = device.create_command_encoder(&Default::default());
        sense.record(&mut encoder);
        think.record(&mut encoder);
        act.record(&mut encoder);
        queue.submit([encoder.finish()]);
    }

    let (sender, receiver) = std::sync::mpsc::channel();
    wgpu::util::DownloadBuffer::read_buffer(&device, &queue, &positions.slice(..), move |bytes| {
        drop(sender.send(bytes.map(|bytes| bytemuck::pod_collect_to_vec::<u8, f32>(&bytes))));
    });
    device.poll(wgpu::PollType::wait_indefinitely())?;
    let end = Array2::from_shape_vec((AGENTS, 2), receiver.recv()??)?;

    let some = s![..;101, ..];
    let error = (&end.slice(some) - replay(&model, start.slice(some))?)
        .abs()
        .into_iter()
        .max_by(f32::total_cmp);
    let error =
        error.filter(|&error| error < 1e-5).ok_or("the agents left the reference's paths")?;
    let name = adapter.get_info().name;
    println!("{AGENTS} agents took {FRAMES} steps on {name}, within {error:.1e} of the reference");
    Ok(())
}

fn replay(model: &Model, start: ArrayView2<f32>) -> wgpu_rnn::Result<Array2<f32>> {
    let mut stream = Runner::new(model, Backend::Reference)?.stream(start.nrows())?;
    let mut positions = start.to_owned();
    for _ in 0..FRAMES {
        let senses = concatenate![Axis(1), positions, positions.pow2()].insert_axis(Axis(1));
        positions.scaled_add(SPEED, &stream.run(senses.view())?.slice(s![.., 0, ..]));
    }
    Ok(positions)
}

/// One of the application's own compute passes.
struct WorldPass {
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
}

impl WorldPass {
    fn new(device: &wgpu::Device, entry: &str, buffers: [(u32, &wgpu::Buffer); 2]) -> Self {
        let source = wgpu::ShaderSource::Wgsl(WORLD.into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(entry),
            layout: None,
            module: &device
                .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: Some(entry),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[("speed", SPEED.into())],
                ..Default::default()
            },
            cache: None,
        });
        let entries = &buffers.map(|(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        });
        let layout = &pipeline.get_bind_group_layout(0);
        let group =
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
        Self { pipeline, group }
    }

    fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.dispatch_workgroups(AGENTS.div_ceil(64) as u32, 1, 1);
    }
}

#[test]
fn the_agents_follow_the_reference() {
    main().unwrap();
}
