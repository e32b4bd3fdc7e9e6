//! Devices that are missing, lost or too small, and the manners of a guest.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wgpu_rnn::gpu::{Context, Network, Tuning};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{Activation, Backend, Error, Model, Options, Runner, wgpu};

use super::devices::{DEFAULT, open, options};
use crate::case::{Case, check_against_reference, check_runner};

fn small() -> Case {
    Case::new(Model::builder(1).rnn(2).build(0).unwrap(), 1, 2, 1)
}

#[test]
fn an_adapter_name_that_matches_nothing_lists_the_adapters() {
    let error = pollster::block_on(Context::adapter(Some("no such card"))).unwrap_err();
    let name = &DEFAULT.adapter_info().name;
    assert!(matches!(&error, Error::NoAdapter(text) if text.contains(name)), "{error}");
    assert_eq!(
        &pollster::block_on(Context::adapter(Some(&name.to_uppercase()))).unwrap().get_info().name,
        name
    );
}

#[test]
fn a_destroyed_device_is_an_error_and_the_model_runs_elsewhere() {
    let (context, case) = (open(Default::default()), small());
    let gpu = options(&context, Tuning::default());
    let runner = Runner::new(&case.model, gpu.clone()).unwrap();
    let mut stream = runner.stream(1).unwrap();
    let mut backprop = Backprop::new(&case.model, gpu.clone()).unwrap();
    check_runner("before", &runner, &case);

    context.device().destroy();
    let errors = [
        runner.run(case.input()).err(),
        runner.run(case.input()).err(),
        stream.run(case.input()).err(),
        stream.state().err(),
        backprop.forward(case.input()).err(),
        Runner::new(&case.model, gpu).err(),
    ];
    assert!(errors.iter().all(|error| matches!(error, Some(Error::DeviceLost(_)))), "{errors:#?}");
    check_against_reference("after", &Backend::Cpu.into(), &case);
}

#[test]
fn what_the_device_cannot_hold_is_refused() {
    let context =
        open(wgpu::Limits { max_storage_buffer_binding_size: 4096, ..Default::default() });
    let model = Model::builder(33).dense(32, Activation::Linear).build(0).unwrap();
    let error = Network::new(&context, &model).unwrap_err();
    assert!(matches!(error, Error::TooLarge { limit: 4096, actual: 4608, .. }), "{error}");
    let error = Network::new(&context, &small().model).unwrap().stream(1000).unwrap_err();
    assert!(matches!(error, Error::TooLarge { limit: 4096, actual: 8000, .. }), "{error}");
}

#[test]
fn the_applications_error_handler_stays_and_hears_nothing_of_ours() {
    let (context, heard) = (open(Default::default()), Arc::new(AtomicUsize::new(0)));
    let (device, counter) = (context.device(), heard.clone());
    device.on_uncaptured_error(Arc::new(move |_| _ = counter.fetch_add(1, Ordering::Relaxed)));
    let guest = Context::from_device(device.clone(), context.queue().clone()).unwrap();
    check_against_reference("guest", &options(&guest, Tuning::default()), &small());
    assert_eq!(heard.load(Ordering::Relaxed), 0);

    let usage = wgpu::BufferUsages::STORAGE;
    let _ = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 1 << 40,
        usage,
        mapped_at_creation: false,
    });
    assert_eq!(heard.load(Ordering::Relaxed), 1);
}

#[test]
fn what_is_dropped_unused_gives_its_memory_back() {
    let (context, model) =
        (open(Default::default()), Model::builder(500).rnn(500).build(0).unwrap());
    let gpu = options(&context, Tuning::default());
    let held = || {
        context.device().poll(wgpu::PollType::wait_indefinitely()).unwrap();
        let report = context.device().generate_allocator_report();
        report.expect("Vulkan and Direct3D 12 have one").total_allocated_bytes
    };
    let runner = Runner::new(&model, gpu.clone()).unwrap();
    let state = wgpu_rnn::State::zeros(&model, 500).unwrap();
    let makers: [&dyn Fn(); 3] = [
        &|| drop(Runner::new(&model, gpu.clone()).unwrap()),
        &|| drop(Backprop::new(&model, gpu.clone()).unwrap()),
        &|| runner.stream(500).unwrap().set_state(&state).unwrap(),
    ];
    for (index, make) in makers.iter().enumerate() {
        let before = held();
        (0..5).for_each(|_| make());
        assert!(held() < before + 500_000, "maker {index}: from {before} to {} bytes", held());
    }
}

#[test]
fn auto_takes_a_gpu_only_if_it_is_hardware() {
    let model = Model::builder(512).lstm(512).build(0).unwrap();
    let runner =
        Runner::new(&model, Options::default().context(&DEFAULT).threads(1).hint(256, 100))
            .unwrap();
    let software = DEFAULT.adapter_info().device_type == wgpu::DeviceType::Cpu;
    assert_eq!(runner.backend(), if software { Backend::Cpu } else { Backend::Gpu });
}
