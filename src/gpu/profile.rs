//! What the planner knows about a device.

use wgpu::{AdapterInfo, DeviceType, Features, Limits};

use crate::Result;
use crate::model::limits;

/// A device's limits, and rough figures for its speed.
///
/// The planner reads nothing else about a device, so a [`Planner`](super::Planner) can be asked
/// about one that is not at hand. The speeds are round estimates, not
/// measurements; they only rank tiles and size submissions.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Profile {
    /// The bytes of the largest storage binding.
    pub binding_bytes: u64,
    /// The bytes of workgroup memory.
    pub workgroup_bytes: usize,
    /// The threads in a workgroup.
    pub workgroup_threads: usize,
    /// The workgroups along one axis of a dispatch.
    pub workgroups_per_axis: usize,
    /// The least and the most lanes in a subgroup, if the device has subgroups turned on.
    pub subgroup_sizes: Option<(usize, usize)>,
    /// The side of the cooperative matrices with f16 operands and f32 sums, if they are turned on.
    pub matrix_size: Option<usize>,
    /// Multiprocessors, each taken to do 128 multiply-adds a cycle.
    pub multiprocessors: usize,
    /// Cycles a second.
    pub hertz: f64,
    /// The 32-bit registers that one workgroup can hold.
    pub workgroup_registers: usize,
    /// The 32-bit registers that one thread can hold.
    pub thread_registers: usize,
    /// The time that one more dependent dispatch takes.
    pub dispatch_seconds: f64,
    /// The most trips of an inner loop to write out. Software drivers compile long shaders slowly.
    pub unroll: usize,
}

const NVIDIA: u32 = 0x10de;

impl Profile {
    /// A small GPU under WebGPU's default limits.
    pub fn portable() -> Self {
        Self {
            binding_bytes: 128 << 20,
            workgroup_bytes: 16 << 10,
            workgroup_threads: 256,
            workgroups_per_axis: 65_535,
            subgroup_sizes: None,
            matrix_size: None,
            multiprocessors: 8,
            hertz: 1e9,
            workgroup_registers: 32 << 10,
            thread_registers: 128,
            dispatch_seconds: 5e-6,
            unroll: 16,
        }
    }

    /// A large NVIDIA card under Vulkan, with all its limits asked for.
    pub fn large_nvidia() -> Self {
        Self {
            binding_bytes: 1 << 31,
            workgroup_bytes: 48 << 10,
            workgroup_threads: 1024,
            subgroup_sizes: Some((32, 32)),
            multiprocessors: 130,
            hertz: 1.7e9,
            workgroup_registers: 64 << 10,
            thread_registers: 224,
            dispatch_seconds: 2.5e-6,
            ..Self::portable()
        }
    }

    pub(super) fn of_device(adapter: &AdapterInfo, limits: &Limits, features: Features) -> Self {
        let speeds = match (adapter.vendor, adapter.device_type) {
            (NVIDIA, DeviceType::DiscreteGpu) => Self::large_nvidia(),
            (_, DeviceType::DiscreteGpu) => {
                Self { multiprocessors: 40, hertz: 2e9, ..Self::portable() }
            }
            (_, DeviceType::Cpu) => Self { unroll: 1, ..Self::portable() },
            _ => Self::portable(),
        };
        let sizes = (adapter.subgroup_min_size as usize, adapter.subgroup_max_size as usize);
        let threads =
            limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        Self {
            // The cap keeps every index within 32 bits, f16 weights included.
            binding_bytes: limits
                .max_storage_buffer_binding_size
                .min(limits.max_buffer_size)
                .min(1 << 31)
                & !15,
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            workgroup_threads: threads as usize,
            workgroups_per_axis: limits.max_compute_workgroups_per_dimension as usize,
            subgroup_sizes: features.contains(Features::SUBGROUP).then_some(sizes),
            ..speeds
        }
    }

    /// This profile's speeds, with no limit or feature beyond those of `device`.
    pub(super) fn within(self, device: &Self) -> Self {
        Self {
            binding_bytes: self.binding_bytes.min(device.binding_bytes) & !15,
            workgroup_bytes: self.workgroup_bytes.min(device.workgroup_bytes),
            workgroup_threads: self.workgroup_threads.min(device.workgroup_threads),
            workgroups_per_axis: self.workgroups_per_axis.min(device.workgroups_per_axis),
            subgroup_sizes: self.subgroup_sizes.and(device.subgroup_sizes),
            matrix_size: self.matrix_size.and(device.matrix_size),
            ..self
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let least = Self::portable();
        let needs = [
            ("threads in a workgroup", least.workgroup_threads, self.workgroup_threads),
            ("bytes of workgroup memory", least.workgroup_bytes, self.workgroup_bytes),
            ("workgroups along an axis", 1, self.workgroups_per_axis),
            ("unrolled trips", 1, self.unroll),
            ("multiprocessors", 1, self.multiprocessors),
            (
                "lanes in a subgroup",
                1,
                self.subgroup_sizes.map_or(1, |(least, most)| least.min(most)),
            ),
        ];
        needs.into_iter().try_for_each(|(what, needed, limit)| {
            limits::check(format_args!("the number of {what} that the kernels need"), limit, needed)
        })
    }

    /// The floats in the largest storage binding.
    pub(super) fn binding_floats(&self) -> usize {
        (self.binding_bytes / 4) as usize
    }

    /// Multiply-adds a second, over the whole chip.
    pub(super) fn multiply_rate(&self) -> f64 {
        128.0 * self.multiprocessors as f64 * self.hertz
    }

    /// Bytes a second from the last cache, over the whole chip.
    pub(super) fn cache_rate(&self) -> f64 {
        CACHE_BYTES_PER_CYCLE * self.multiprocessors as f64 * self.hertz
    }
}

/// What one multiprocessor draws from the last cache while all the others do too.
pub(super) const CACHE_BYTES_PER_CYCLE: f64 = 24.0;
