//! The buffers of one stream, by name.

use std::collections::HashMap;

use wgpu::{Buffer, BufferUsages};

use super::Network;
use super::context::{buffer, filled_buffer};
use super::plan::{BufferView, Slot};
use crate::Result;

pub(super) const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

#[derive(Debug)]
pub(super) struct GpuWorkspace {
    pub network: Network,
    own: HashMap<Slot, Buffer>,
    /// How many buffers have been replaced. Bind groups from before then hold the old ones.
    pub replacements: u64,
}

impl GpuWorkspace {
    pub fn new(network: &Network) -> Self {
        Self { network: network.clone(), own: HashMap::new(), replacements: 0 }
    }

    /// The tensor's buffer. One that is missing or too small is replaced by one full of zeros.
    pub fn reserve(&mut self, tensor: BufferView) -> Result<Buffer> {
        let found = self.network.buffers.get(&tensor.slot).or_else(|| self.own.get(&tensor.slot));
        let old_bytes = match found {
            Some(buffer) if buffer.size() >= tensor.bytes => return Ok(buffer.clone()),
            found => found.map_or(0, Buffer::size),
        };
        let planner = &self.network.planner;
        planner.check_binding("a call's scratch", tensor.bytes / 4)?;
        // Growing by a quarter at least keeps slowly growing calls from reallocating each time.
        let roomy = (old_bytes + old_bytes / 4).min(planner.profile.binding_bytes);
        let bytes = tensor.bytes.max(roomy).max(1).next_multiple_of(16);
        let buffer = buffer(self.network.context.device(), bytes, STORAGE, false)?;
        self.replacements += u64::from(self.own.insert(tensor.slot, buffer.clone()).is_some());
        Ok(buffer)
    }

    /// Makes a slot's first buffer, with these values in it.
    pub fn fill(&mut self, slot: Slot, values: &[f32]) -> Result<Buffer> {
        let buffer =
            filled_buffer(self.network.context.device(), bytemuck::cast_slice(values), STORAGE)?;
        self.own.insert(slot, buffer.clone());
        Ok(buffer)
    }

    pub fn owns(&self, buffer: &Buffer) -> bool {
        self.own.values().chain(self.network.buffers.values()).any(|own| own == buffer)
    }

    pub fn bytes(&self) -> u64 {
        self.own.values().map(Buffer::size).sum()
    }
}
