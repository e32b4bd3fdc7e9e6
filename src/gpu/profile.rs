//! What the planner knows about a device.

use wgpu::{AdapterInfo, DeviceType, Features, Limits};

use super::chips;
use crate::model::limits;
use crate::{Error, Result};

/// A device's limits, its chip's sizes, and rough figures for its speed.
///
/// The planner reads nothing else about a device, so a [`Planner`](super::Planner) can be asked
/// about one that is not at hand. Nothing here is timed, so a device always gets the same plan.
/// The speeds only rank tiles and size submissions.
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
    /// The least and the most lanes in a subgroup, if subgroups are turned on.
    pub subgroup_sizes: Option<(usize, usize)>,
    /// Whether shuffles go through workgroup memory. That is slow, but lets the tests run the
    /// tiles for any `subgroup_sizes` on any device.
    pub(crate) emulates_subgroups: bool,
    /// The side of the cooperative matrices with f16 operands and f32 sums, if they are turned on.
    pub matrix_size: Option<usize>,
    /// The side that such a chip's drivers offer, for planning as if they were turned on.
    pub usual_matrix_size: Option<usize>,
    /// The threads that execute together, at most. Workgroups are made of whole waves.
    pub wave: usize,
    /// NVIDIA's SMs, AMD's compute units, Apple's cores or Intel's Xe-cores.
    pub multiprocessors: usize,
    /// The f32 multiply-adds that one of them does in a cycle.
    pub multiplies_per_cycle: usize,
    /// Cycles a second.
    pub hertz: f64,
    /// The 32-bit registers that one workgroup can hold.
    pub workgroup_registers: usize,
    /// The 32-bit registers that one thread can hold.
    pub thread_registers: usize,
    /// The time that one more dependent dispatch takes.
    pub dispatch_seconds: f64,
    /// The most iterations of an inner loop to write out. Software drivers compile long shaders
    /// slowly.
    pub unroll: usize,
    /// Whether a workgroup for each multiprocessor can be expected to run at the same time. If
    /// not, the persistent kernel ends its dispatch at every exchange, so that nothing waits.
    pub coresident: bool,
    /// The polls that a thread of the persistent kernel may waste in one dispatch before it times
    /// out.
    pub patience: usize,
    /// Whether the planner may choose the persistent kernel unasked. It is for chips on which that
    /// kernel was measured faster, and so far it has been timed on none.
    pub prefers_persistent: bool,
}

impl Profile {
    /// A small GPU under WebGPU's default limits. It also stands for a chip of an unknown vendor.
    pub fn portable() -> Self {
        Self {
            binding_bytes: 128 << 20,
            workgroup_bytes: 16 << 10,
            workgroup_threads: 256,
            workgroups_per_axis: 65_535,
            subgroup_sizes: None,
            emulates_subgroups: false,
            matrix_size: None,
            usual_matrix_size: None,
            wave: 32,
            multiprocessors: 8,
            multiplies_per_cycle: 128,
            hertz: 1e9,
            workgroup_registers: 32 << 10,
            thread_registers: 128,
            dispatch_seconds: 5e-6,
            unroll: 16,
            coresident: true,
            // About 50 ms of loads from the last cache.
            patience: 100_000,
            prefers_persistent: false,
        }
    }

    /// An H100 under Vulkan, with all its limits asked for: the most that a GPU is hoped to be.
    pub fn large_nvidia() -> Self {
        chips::named("h100").expect("the table has it")
    }

    /// A chip by a name such as `h100`, `rtx3060`, `rx7900`, `m1`, `m3max` or `irisxe`, with all
    /// its limits asked for. `web` is [`portable`](Self::portable). The error lists every name.
    pub fn of_chip(name: &str) -> Result<Self> {
        let found = if name == "web" { Some(Self::portable()) } else { chips::named(name) };
        found.ok_or_else(|| {
            let known = chips::names().collect::<Vec<_>>().join(", ");
            Error::Invalid(format!("unknown chip {name:?}; use web, {known}"))
        })
    }

    /// Subgroups are on only where the vendor settles their size; elsewhere that takes a probe.
    pub(super) fn of_device(adapter: &AdapterInfo, limits: &Limits, features: Features) -> Self {
        let chip = chips::identify(adapter).unwrap_or_else(|| match adapter.device_type {
            // Lavapipe 22 counts polls toward the 65,535 iterations after which it ends all loops.
            DeviceType::Cpu => {
                Self { unroll: 1, coresident: false, patience: 1000, ..Self::portable() }
            }
            _ => Self::portable(),
        });
        let has_subgroups = features.contains(Features::SUBGROUP);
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
            subgroup_sizes: chips::fixed_subgroups(adapter).filter(|_| has_subgroups),
            ..chip
        }
    }

    /// This profile's chip, with no limit or feature beyond those of `device`.
    pub(super) fn within(self, device: &Self) -> Self {
        let own_subgroups = device.subgroup_sizes.filter(|_| !device.emulates_subgroups);
        Self {
            binding_bytes: self.binding_bytes.min(device.binding_bytes) & !15,
            workgroup_bytes: self.workgroup_bytes.min(device.workgroup_bytes),
            workgroup_threads: self.workgroup_threads.min(device.workgroup_threads),
            workgroups_per_axis: self.workgroups_per_axis.min(device.workgroups_per_axis),
            subgroup_sizes: self
                .subgroup_sizes
                .and_then(|sizes| self.emulates_subgroups.then_some(sizes).or(own_subgroups)),
            matrix_size: self
                .matrix_size
                .and(device.matrix_size)
                .filter(|_| !self.emulates_subgroups),
            wave: if self.matrix_size.is_some() { device.wave } else { self.wave },
            patience: self.patience.min(device.patience),
            ..self
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let least = Self::portable();
        let needs = [
            ("threads in a workgroup", least.workgroup_threads, self.workgroup_threads),
            ("bytes of workgroup memory", least.workgroup_bytes, self.workgroup_bytes),
            ("workgroups along an axis", 1, self.workgroups_per_axis),
            ("unrolled iterations", 1, self.unroll),
            ("multiprocessors", 1, self.multiprocessors),
            ("multiply-adds a cycle", 1, self.multiplies_per_cycle),
        ];
        for (what, needed, limit) in needs {
            limits::check(
                format_args!("the number of {what} that the kernels need"),
                limit,
                needed,
            )?;
        }
        let (least, most) = self.subgroup_sizes.unwrap_or((1, 1));
        let is_size = |lanes: usize| lanes.is_power_of_two() && lanes <= 128;
        if least <= most && [least, most, self.wave].into_iter().all(is_size) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "waves of {} and subgroups of {least} to {most} lanes are not powers of two up to 128",
            self.wave
        )))
    }

    /// The side of the cooperative matrices and the most lanes in a subgroup, if kernels may use
    /// the matrix units.
    pub(super) fn matrix_units(&self) -> Option<(usize, usize)> {
        let size = self.matrix_size.filter(|size| matches!(size, 8 | 16))?;
        Some((size, self.subgroup_sizes.map_or(self.wave, |(_, most)| most)))
    }

    /// The floats in the largest storage binding.
    pub(super) fn binding_floats(&self) -> usize {
        (self.binding_bytes / 4) as usize
    }

    /// Multiply-adds a second, over the whole chip.
    pub(super) fn multiply_rate(&self) -> f64 {
        self.multiplies_per_cycle as f64 * self.multiprocessors as f64 * self.hertz
    }

    /// Bytes a second from the last cache, over the whole chip.
    pub(super) fn cache_rate(&self) -> f64 {
        CACHE_BYTES_PER_CYCLE * self.multiprocessors as f64 * self.hertz
    }
}

/// What one multiprocessor draws from the last cache while all the others do too.
pub(super) const CACHE_BYTES_PER_CYCLE: f64 = 24.0;
