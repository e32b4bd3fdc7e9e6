//! The devices and forced kernels that GPU tests run on.

use std::sync::LazyLock;

use wgpu_rnn::gpu::{Context, Kernel, Tuning};
use wgpu_rnn::{Backend, Options, wgpu};

pub static ADAPTER: LazyLock<wgpu::Adapter> = LazyLock::new(|| {
    pollster::block_on(Context::adapter(None)).unwrap_or_else(|error| panic!("{error}"))
});

/// All of the adapter's limits, and its subgroups.
pub static FULL: LazyLock<Context> =
    LazyLock::new(|| pollster::block_on(Context::on_adapter(&ADAPTER)).unwrap());

/// WebGPU's default limits and no features, as an application's device often has.
pub static DEFAULT: LazyLock<Context> = LazyLock::new(|| open(wgpu::Limits::default()));

/// A device of its own, with no features.
pub fn open(required_limits: wgpu::Limits) -> Context {
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = pollster::block_on(ADAPTER.request_device(&descriptor)).unwrap();
    Context::from_device(device, queue).unwrap()
}

pub fn options(context: &Context, tuning: Tuning) -> Options {
    Options::new(Backend::Gpu).context(context).tuning(tuning)
}

fn forced(kernel: Kernel, subgroups: bool) -> (String, Options) {
    // The variants without subgroups also run under the default limits, with wgpu's checks on.
    let (context, name) = if subgroups { (&*FULL, "with") } else { (&*DEFAULT, "without") };
    let mut profile = context.profile().clone();
    if kernel == Kernel::Persistent {
        // With a dispatch for each exchange, any number of workgroups will do.
        (profile.multiprocessors, profile.coresident) = (128, false);
    }
    let tuning = Tuning { kernel: Some(kernel), checks: !subgroups, ..Tuning::default() };
    (format!("gpu {kernel:?} {name} subgroups"), options(&context.with_profile(profile), tuning))
}

/// Each recurrent kernel once, some with subgroups and some without.
pub fn each_kernel() -> [(String, Options); 3] {
    [forced(Kernel::Step, false), forced(Kernel::Sequence, true), forced(Kernel::Persistent, true)]
}

/// Each recurrent kernel, with and without subgroups.
pub fn each_variant() -> impl Iterator<Item = (String, Options)> {
    let others = [(Kernel::Step, true), (Kernel::Sequence, false), (Kernel::Persistent, false)];
    each_kernel().into_iter().chain(others.map(|(kernel, subgroups)| forced(kernel, subgroups)))
}
