//! A device, and the pipelines compiled for it.

use std::collections::HashMap;
use std::fmt;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use wgpu::{Adapter, AdapterInfo, Buffer, BufferUsages, Device, Features, Queue};

use super::pipeline::KernelPipeline;
use super::profile::Profile;
use super::shader::Shader;
use super::{chips, probe};
use crate::{Error, Result};

/// Far more than one model needs. Past it the pipeline that was used longest ago is dropped.
const MOST_PIPELINES: usize = 256;
/// The largest uniform offset alignment that WebGPU allows a device to ask for.
pub(super) const UNIFORM_STRIDE: usize = 256;
/// The timesteps that one bind group of the step kernel can count.
pub(super) const MOST_INDICES: usize = 1024;

/// What the kernels on a device's matrix units need.
const MATRIX_FEATURES: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16).union(Features::SUBGROUP);

/// What is used where an adapter has it.
const OPTIONAL_FEATURES: Features = Features::SUBGROUP.union(Features::TIMESTAMP_QUERY);

/// A wgpu device and queue, with a cache of pipelines. Clones share them.
#[derive(Clone)]
pub struct Context {
    shared: Arc<ContextShared>,
    profile: Profile,
    timed_out: Arc<AtomicBool>,
}

struct ContextShared {
    device: Device,
    queue: Queue,
    adapter: AdapterInfo,
    /// The numbers from 0, one every [`UNIFORM_STRIDE`] bytes, for a dynamic offset to choose from.
    indices: Buffer,
    pipelines: Mutex<Pipelines>,
}

#[derive(Default)]
struct Pipelines {
    /// Each pipeline, keyed with whether it is checked, and when it was last used.
    entries: HashMap<(Shader, bool), (KernelPipeline, u64)>,
    uses: u64,
}

impl Context {
    /// Opens the fastest adapter, with all its limits. A software adapter is accepted.
    ///
    /// wgpu's `WGPU_ADAPTER_NAME`, `WGPU_BACKEND` and `WGPU_POWER_PREF` variables are obeyed.
    pub async fn new() -> Result<Self> {
        Self::on_adapter(&Self::adapter(None).await?).await
    }

    /// Finds the adapter whose name contains `name`, in any case, or with `None` the one that
    /// [`new`](Self::new) would open.
    pub async fn adapter(name: Option<&str>) -> Result<Adapter> {
        let instance = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let instance = wgpu::Instance::new(instance);
        // wgpu's own helper for this variable panics when nothing matches.
        let Some(name) = name.map(String::from).or_else(|| std::env::var("WGPU_ADAPTER_NAME").ok())
        else {
            let preference = wgpu::PowerPreference::from_env();
            let power_preference = preference.unwrap_or(wgpu::PowerPreference::HighPerformance);
            let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
            return instance.request_adapter(&options).await.map_err(|_| {
                Error::NoAdapter(
                    "no GPU adapter was found; install a Vulkan, Metal or Direct3D 12 driver \
                     (Debian's mesa-vulkan-drivers has a software one)"
                        .into(),
                )
            });
        };
        let mut adapters = instance.enumerate_adapters(wgpu::Backends::all()).await;
        let names: Vec<String> = adapters.iter().map(|adapter| adapter.get_info().name).collect();
        match names.iter().position(|found| found.to_lowercase().contains(&name.to_lowercase())) {
            Some(index) => Ok(adapters.swap_remove(index)),
            None => {
                Err(Error::NoAdapter(format!("no GPU adapter is named {name:?}; found {names:?}")))
            }
        }
    }

    /// Opens a device on this adapter, with all its limits, its timestamps and its
    /// [probed](Self::probe) subgroups.
    pub async fn on_adapter(adapter: &Adapter) -> Result<Self> {
        Self::request(adapter, OPTIONAL_FEATURES, Default::default()).await
    }

    /// [`on_adapter`](Self::on_adapter), with wgpu's experimental cooperative matrices turned on
    /// and in use; see [`with_matrices`](Self::with_matrices).
    pub async fn on_adapter_with_matrices(adapter: &Adapter) -> Result<Self> {
        // SAFETY: the token acknowledges that wgpu may not yet validate every use of the feature.
        // Only `parts/cooperative.wgsl` uses it: in uniform control flow, and on arrays whose
        // padding `Dispatch::check_views` has found to hold every matrix.
        let experimental = unsafe { wgpu::ExperimentalFeatures::enabled() };
        Self::request(adapter, OPTIONAL_FEATURES | MATRIX_FEATURES, experimental)
            .await?
            .with_matrices(adapter)
    }

    async fn request(
        adapter: &Adapter,
        wanted: Features,
        experimental_features: wgpu::ExperimentalFeatures,
    ) -> Result<Self> {
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("wgpu-rnn"),
            required_features: adapter.features() & wanted,
            required_limits: adapter.limits(),
            experimental_features,
            ..Default::default()
        };
        let opened = adapter.request_device(&descriptor).await;
        let (device, queue) = opened.map_err(|error| Error::Gpu(error.to_string()))?;
        Self::from_device(device, queue)?.probe().await
    }

    /// Works on an application's device, within the limits and features it was opened with.
    /// WebGPU's default limits are enough. No handler or callback is installed on it.
    ///
    /// Nothing is submitted, so subgroups are used only on NVIDIA's and Apple's chips, which have
    /// one size, until the context is [probed](Self::probe).
    pub fn from_device(device: Device, queue: Queue) -> Result<Self> {
        let (adapter, limits) = (device.adapter_info(), device.limits());
        let profile = Profile::of_device(&adapter, &limits, device.features());
        profile.validate()?;
        let storage_buffers = limits.max_storage_buffers_per_shader_stage.into();
        Error::check_limit(
            "the number of storage buffers that the kernels need",
            storage_buffers,
            8,
        )?;
        let mut counts = vec![0u32; MOST_INDICES * UNIFORM_STRIDE / 4];
        counts
            .iter_mut()
            .step_by(UNIFORM_STRIDE / 4)
            .zip(0..)
            .for_each(|(slot, count)| *slot = count);
        let indices = filled_buffer(&device, bytemuck::cast_slice(&counts), BufferUsages::UNIFORM)?;
        let pipelines = Mutex::default();
        // In a browser wgpu's handles are not `Send`, and there is only one thread.
        #[cfg_attr(target_family = "wasm", allow(clippy::arc_with_non_send_sync))]
        let shared = Arc::new(ContextShared { device, queue, adapter, indices, pipelines });
        Ok(Self { shared, profile, timed_out: Arc::default() })
    }

    /// Runs a small kernel to see the device's subgroups, and uses them from then on if their
    /// threads are numbered as the kernels expect. It submits, and waits for the result.
    pub async fn probe(mut self) -> Result<Self> {
        if self.device().features().contains(Features::SUBGROUP) {
            let adapter = self.adapter_info();
            let reported = [adapter.subgroup_min_size, adapter.subgroup_max_size];
            let reported = reported.map(|lanes| (lanes as usize).next_power_of_two().min(128));
            let expected = chips::fixed_subgroups(adapter).unwrap_or(reported.into());
            self.profile.subgroup_sizes = probe::subgroup_sizes(&self, expected).await?;
        }
        Ok(self)
    }

    /// Lets networks with f16 weights use the matrix units of the device's adapter. Their inputs
    /// and hidden vectors are then rounded to f16 as they are multiplied, so they must stay within
    /// ±65,504. The device needs `EXPERIMENTAL_COOPERATIVE_MATRIX`, `SHADER_F16` and `SUBGROUP`.
    pub fn with_matrices(mut self, adapter: &Adapter) -> Result<Self> {
        use wgpu::CooperativeScalarType::{F16, F32};
        let offered = adapter.cooperative_matrix_properties();
        let is_offered = |&size: &u32| {
            offered.iter().any(|kind| {
                [kind.m_size, kind.n_size, kind.k_size] == [size; 3]
                    && (kind.ab_type, kind.cr_type) == (F16, F32)
            })
        };
        let size = [16, 8]
            .into_iter()
            .find(is_offered)
            .filter(|_| self.device().features().contains(MATRIX_FEATURES));
        let reason = "has no cooperative matrices with f16 operands and f32 sums turned on";
        let size = size
            .ok_or_else(|| Error::Unsupported(format!("{} {reason}", self.adapter_info().name)))?;
        self.profile.matrix_size = Some(size as usize);
        if self.profile.subgroup_sizes.is_none() {
            self.profile.wave = self.adapter_info().subgroup_max_size as usize;
        }
        Ok(self)
    }

    /// The same device, planned for as `profile` says. No limit or feature is raised by this.
    /// The new context has not [timed out](Self::has_timed_out).
    pub fn with_profile(&self, profile: Profile) -> Self {
        let profile = profile.within(&self.profile);
        Self { shared: self.shared.clone(), profile, timed_out: Arc::default() }
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.shared.device
    }

    /// Its queue.
    pub fn queue(&self) -> &Queue {
        &self.shared.queue
    }

    /// The adapter's name, kind and driver.
    pub fn adapter_info(&self) -> &AdapterInfo {
        &self.shared.adapter
    }

    /// What the planner takes the device to be.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The pipelines in the cache; never more than 256.
    pub fn cached_pipelines(&self) -> usize {
        self.pipelines().entries.len()
    }

    /// Whether workgroups of the [persistent kernel](super::Kernel::Persistent) have waited for
    /// one another in vain. The results were right all the same, but slow to come, so from then
    /// on this context and its clones take the step kernel in its place.
    pub fn has_timed_out(&self) -> bool {
        self.timed_out.load(Ordering::Relaxed)
    }

    pub(super) fn note_time_out(&self) {
        self.timed_out.store(true, Ordering::Relaxed);
    }

    /// Lets wgpu finish uploads and free what has been dropped. It holds every new buffer until a
    /// submission has filled it, so one that is never used would otherwise never be freed.
    pub(crate) fn settle(&self) -> Result<()> {
        guard(self.device(), || self.queue().submit([])).map(drop)
    }

    pub(super) fn indices(&self) -> &Buffer {
        &self.shared.indices
    }

    pub(super) fn pipeline(&self, shader: &Shader, checks: bool) -> Result<KernelPipeline> {
        let key = (shader.clone(), checks);
        let cached = self.pipelines().entries.get(&key).map(|(pipeline, _)| pipeline.clone());
        // The lock is not held while the driver compiles, so other threads' calls go on.
        let pipeline =
            cached.map_or_else(|| KernelPipeline::compile(self.device(), shader, checks), Ok)?;
        let Pipelines { entries, uses } = &mut *self.pipelines();
        *uses += 1;
        entries.insert(key, (pipeline.clone(), *uses));
        if entries.len() > MOST_PIPELINES {
            let oldest = entries.values().map(|&(_, used)| used).min();
            entries.retain(|_, (_, used)| Some(*used) != oldest);
        }
        Ok(pipeline)
    }

    fn pipelines(&self) -> MutexGuard<'_, Pipelines> {
        self.shared.pipelines.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Context").field(&self.shared.adapter.name).finish()
    }
}

/// Runs wgpu calls and returns their first error, which would otherwise reach the device's
/// handler and by default panic. A browser reports errors too late for this; there they show as
/// dropped work when a result is read.
pub(super) fn guard<T>(device: &Device, calls: impl FnOnce() -> T) -> Result<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let scopes = [Validation, Internal, OutOfMemory].map(|filter| device.push_error_scope(filter));
    let result = calls();
    let mut first = None;
    for scope in scopes.into_iter().rev() {
        let polled = pin!(scope.pop()).poll(&mut std::task::Context::from_waker(Waker::noop()));
        if let Poll::Ready(error) = polled {
            first = first.or(error);
        }
    }
    match first {
        None => Ok(result),
        Some(wgpu::Error::OutOfMemory { source }) => Err(Error::OutOfMemory(source.to_string())),
        Some(_) if is_lost(device) => Err(lost()),
        Some(error) => Err(Error::Gpu(error.to_string())),
    }
}

/// A lost device raises no error of its own, but the buffers that it makes cannot be mapped. The
/// callback that would say so is the application's to set.
fn is_lost(device: &Device) -> bool {
    let _unheard = device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
    let descriptor = wgpu::BufferDescriptor {
        label: None,
        size: 16,
        usage: BufferUsages::COPY_SRC,
        mapped_at_creation: true,
    };
    device.create_buffer(&descriptor).get_mapped_range(..).is_err()
}

fn lost() -> Error {
    Error::DeviceLost("it can no longer make buffers".into())
}

pub(super) fn buffer(
    device: &Device,
    size: u64,
    usage: BufferUsages,
    mapped: bool,
) -> Result<Buffer> {
    let label = Some("wgpu-rnn");
    let descriptor = wgpu::BufferDescriptor { label, size, usage, mapped_at_creation: mapped };
    guard(device, || device.create_buffer(&descriptor))
}

/// A buffer that starts with these bytes. It takes no queue, so it can be made while recording.
pub(super) fn filled_buffer(device: &Device, bytes: &[u8], usage: BufferUsages) -> Result<Buffer> {
    joined_buffer(device, &[bytes], usage)
}

/// The same with several parts, one after the other.
pub(super) fn joined_buffer(
    device: &Device,
    parts: &[&[u8]],
    usage: BufferUsages,
) -> Result<Buffer> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let buffer = buffer(device, length.max(1).next_multiple_of(16) as u64, usage, true)?;
    let (mut view, mut start) = (buffer.get_mapped_range_mut(..).map_err(|_| lost())?, 0);
    for part in parts {
        view.slice(start..start + part.len()).copy_from_slice(part);
        start += part.len();
    }
    drop(view);
    guard(device, || buffer.unmap())?;
    Ok(buffer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pipeline_cache_drops_what_was_used_longest_ago() {
        let context = pollster::block_on(Context::new()).unwrap();
        let fence = crate::gpu::executor::fence().launches.remove(0).cycle.remove(0).shader;
        let variant =
            |number: usize| Shader { constants: vec![("unused", number.into())], ..fence.clone() };
        for number in 0..MOST_PIPELINES + 2 {
            context.pipeline(&variant(0), false).unwrap();
            context.pipeline(&variant(number), false).unwrap();
        }
        assert_eq!(context.cached_pipelines(), MOST_PIPELINES);
        let is_kept = |number| context.pipelines().entries.contains_key(&(variant(number), false));
        assert_eq!([0, 1, 2, 3].map(is_kept), [true, false, false, true]);
    }
}
