//! The device's own clock, from the start of one compute pass to the end of a later one.

use wgpu::{Buffer, BufferUsages, CommandEncoder, ComputePassTimestampWrites, Features, QuerySet};

use super::Context;
use super::context::{buffer, guard};
use crate::Result;

pub(super) const TIMESTAMP_BYTES: u64 = 2 * wgpu::QUERY_SIZE as u64;

#[derive(Debug)]
pub(super) struct Timer {
    queries: QuerySet,
    resolved: Buffer,
    tick_seconds: f64,
    running: bool,
}

impl Timer {
    /// `None` if the device has no timestamp queries.
    pub fn new(context: &Context) -> Result<Option<Self>> {
        let device = context.device();
        if !device.features().contains(Features::TIMESTAMP_QUERY) {
            return Ok(None);
        }
        let descriptor =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        Ok(Some(Self {
            queries: guard(device, || device.create_query_set(&descriptor))?,
            resolved: buffer(device, TIMESTAMP_BYTES, usage, false)?,
            tick_seconds: 1e-9 * f64::from(context.queue().get_timestamp_period()),
            running: false,
        }))
    }

    /// The writes of the next pass. Which pass is the last is not known yet, so each writes the end.
    pub fn next_pass(&mut self) -> ComputePassTimestampWrites<'_> {
        let starts = !std::mem::replace(&mut self.running, true);
        ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: starts.then_some(0),
            end_of_pass_write_index: Some(1),
        }
    }

    /// Copies both timestamps to `target`.
    pub fn stop(&mut self, encoder: &mut CommandEncoder, target: &Buffer, offset: u64) {
        encoder.resolve_query_set(&self.queries, 0..2, &self.resolved, 0);
        encoder.copy_buffer_to_buffer(&self.resolved, 0, target, offset, TIMESTAMP_BYTES);
        self.running = false;
    }

    /// The time between the timestamps that [`stop`](Self::stop) copied. WebGPU lets a clock stand
    /// still or be reset, which gives `None`.
    pub fn seconds(&self, copied: &[u8]) -> Option<f64> {
        let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(copied);
        (end > start).then(|| (end - start) as f64 * self.tick_seconds)
    }
}
