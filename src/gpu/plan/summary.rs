//! A list of dispatches, and what it costs.

use super::dispatch::{Dispatch, Launch};
use super::pieces::{SEGMENT_MULTIPLIES, SEGMENT_SECONDS};
use crate::Result;
use crate::gpu::Profile;

/// The dispatches of one call, in order. Making one touches no device.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub(crate) launches: Vec<Launch>,
}

/// The work in a [`Plan`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Cost {
    /// Dispatches of every kernel.
    pub dispatches: usize,
    /// The timesteps of recurrent kernels that each wait for the one before.
    pub dependent_steps: f64,
    /// The workgroups in the smallest dispatch of a recurrent kernel; 0 if there is none.
    pub recurrent_workgroups: usize,
    /// Floating-point operations in matrix products.
    pub operations: f64,
    /// Bytes that must pass through the last cache if each dispatch reads its operands once.
    pub bytes: f64,
    /// The largest buffer.
    pub largest_buffer_bytes: u64,
    /// For each dispatch the most of its fixed cost, its operations at the peak of the
    /// multiprocessors it occupies, and its bytes at the cache's; summed.
    /// No device of that profile is faster on this plan.
    pub floor_seconds: f64,
    /// The time that the planner's model of the chip expects. It is not a measurement.
    pub expected_seconds: f64,
}

impl Plan {
    /// Adds work, unless it is empty.
    pub(crate) fn push(&mut self, launch: impl Into<Launch>) {
        let launch = launch.into();
        if launch.cycle[0].workgroups > 0 {
            self.launches.push(launch);
        }
    }

    /// The dispatches of one kernel, by the name of its file in `shaders/`, such as `step`.
    pub fn dispatches_of(&self, kernel: &str) -> usize {
        self.counted()
            .filter(|(dispatch, _)| dispatch.shader.name == kernel)
            .map(|(_, count)| count)
            .sum()
    }

    /// Whether any layers of a stack share their dispatches.
    pub fn has_wavefront(&self) -> bool {
        let mut tensors = self.counted().flat_map(|(dispatch, _)| &dispatch.tensors);
        tensors.any(|tensor| tensor.slot == super::Slot::Stacked)
    }

    /// The name and the WGSL of each distinct shader.
    pub fn sources(&self) -> Result<Vec<(&'static str, String)>> {
        let mut shaders = Vec::new();
        for (dispatch, _) in self.counted() {
            if !shaders.contains(&&dispatch.shader) {
                shaders.push(&dispatch.shader);
            }
        }
        shaders.into_iter().map(|shader| Ok((shader.name, shader.source()?))).collect()
    }

    /// Adds up the work, for a device of this profile.
    pub fn cost(&self, profile: &Profile) -> Cost {
        let mut cost = Cost::default();
        for (dispatch, count) in self.counted() {
            let times = count as f64;
            cost.dispatches += count;
            cost.dependent_steps += times * dispatch.work.steps;
            cost.operations += 2.0 * times * dispatch.work.multiplies;
            cost.bytes += times * dispatch.work.bytes;
            cost.floor_seconds +=
                times * dispatch.busy_seconds(profile).max(profile.dispatch_seconds);
            cost.expected_seconds += times * dispatch.seconds(profile);
            let sizes = dispatch.tensors.iter().map(|tensor| tensor.bytes);
            cost.largest_buffer_bytes = sizes.fold(cost.largest_buffer_bytes, u64::max);
        }
        let recurrent = self.counted().filter(|(dispatch, _)| dispatch.work.seconds > 0.0);
        let workgroups = recurrent.map(|(dispatch, _)| dispatch.workgroups * dispatch.z_count);
        Cost { recurrent_workgroups: workgroups.min().unwrap_or(0), ..cost }
    }

    /// Each distinct dispatch, and how often it runs.
    fn counted(&self) -> impl Iterator<Item = (&Dispatch, usize)> {
        self.launches.iter().flat_map(|Launch { count, cycle, .. }| {
            let turns = move |index: usize| (count + cycle.len() - 1 - index) / cycle.len();
            cycle.iter().enumerate().map(move |(index, dispatch)| (dispatch, turns(index)))
        })
    }
}

impl Dispatch {
    /// The expected time. Work without a model of its own is taken to reach half the peak.
    fn seconds(&self, profile: &Profile) -> f64 {
        if self.work.seconds > 0.0 {
            return self.work.seconds.max(profile.dispatch_seconds);
        }
        profile.dispatch_seconds + 2.0 * self.busy_seconds(profile)
    }

    /// The part of a segment's time that it uses up.
    pub(crate) fn charged_seconds(&self, profile: &Profile) -> f64 {
        let by_work = SEGMENT_SECONDS * self.work.multiplies / SEGMENT_MULTIPLIES;
        self.seconds(profile).max(by_work).max(self.work.standby_seconds)
    }

    fn busy_seconds(&self, profile: &Profile) -> f64 {
        let used = (self.workgroups * self.z_count) as f64 / profile.multiprocessors as f64;
        (self.work.multiplies / (used.min(1.0) * profile.multiply_rate()))
            .max(self.work.bytes / profile.cache_rate())
    }
}
