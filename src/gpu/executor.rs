//! Submits plans, and moves data between the host and a workspace.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use wgpu::{Buffer, BufferUsages, CommandBuffer};

use super::context::{buffer, guard};
use super::plan::{BufferView, CallShape, Dispatch, Extent, Plan, SEGMENT_SECONDS, fence_counter};
use super::program::FIRST_DISPATCHES;
use super::timer::{TIMESTAMP_BYTES, Timer};
use super::workspace::GpuWorkspace;
use super::{Network, Program};
use crate::model::Batch;
use crate::{Error, Result};

/// Programs kept for plans that come again; a training step has under ten.
const KEPT_PROGRAMS: usize = 24;
/// A read-back starts with the fence counter, and then has room for the timestamps.
const FENCE_BYTES: u64 = 8;
const HEADER_BYTES: u64 = FENCE_BYTES + TIMESTAMP_BYTES;

#[derive(Debug)]
pub(crate) struct Executor {
    workspace: GpuWorkspace,
    /// Most recently used last, and all bound since the last buffer was replaced.
    programs: Vec<(Plan, Program)>,
    replacements: u64,
    /// Recorded and not yet submitted.
    pending: Option<Pending>,
    fence: Option<Program>,
    /// The submissions made, which the device counts too.
    submissions: u32,
    readback: Option<Buffer>,
    /// Whether the queue holds uploads that no submission has taken along.
    unsent_writes: bool,
    timer: Option<Timer>,
    /// The device's time for the work between the last two read-backs, if it is timed.
    pub timestamp_seconds: Option<f64>,
}

#[derive(Debug)]
struct Pending {
    encoder: wgpu::CommandEncoder,
    pass: wgpu::ComputePass<'static>,
    dispatches: usize,
    seconds: f64,
}

pub(super) fn fence() -> Plan {
    let (mut plan, one) = (Plan::default(), Extent::matrix(1, 1));
    plan.push(Dispatch::new("fence").write_over("fence_counter", fence_counter(), one));
    plan
}

impl Executor {
    pub fn new(network: &Network) -> Self {
        let workspace = GpuWorkspace::new(network);
        Self {
            workspace,
            programs: Vec::new(),
            replacements: 0,
            pending: None,
            fence: None,
            submissions: 0,
            readback: None,
            unsent_writes: false,
            timer: None,
            timestamp_seconds: None,
        }
    }

    /// An executor that takes timestamps, if the device has them.
    pub fn timed(network: &Network) -> Result<Self> {
        let mut executor = Self::new(network);
        executor.timer = Timer::new(&network.context)?;
        Ok(executor)
    }

    /// The frame for a batch that it is to run.
    pub fn frame(&self, batch: &Batch) -> CallShape {
        CallShape::of(batch, !self.network().context.has_timed_out())
    }

    /// The plans that it has bound, and keeps.
    #[cfg(test)]
    pub fn prepared(&self) -> Vec<Plan> {
        self.programs.iter().map(|(plan, _)| plan.clone()).collect()
    }

    pub fn network(&self) -> &Network {
        &self.workspace.network
    }

    /// Makes sure of a buffer's size before something is put in it that must last.
    pub fn reserve(&mut self, tensor: BufferView) -> Result<()> {
        self.workspace.reserve(tensor).map(drop)
    }

    /// Writes values from the `start`th on, after all that has been run.
    pub fn write<T: bytemuck::Pod>(
        &mut self,
        tensor: BufferView,
        start: usize,
        values: &[T],
    ) -> Result<()> {
        self.flush()?;
        let buffer = self.workspace.reserve(tensor)?;
        let context = &self.network().context;
        guard(context.device(), || {
            context.queue().write_buffer(&buffer, 4 * start as u64, bytemuck::cast_slice(values))
        })?;
        self.unsent_writes = true;
        Ok(())
    }

    /// Records a plan. It is submitted as it goes, apart from a short end, which waits for later work.
    pub fn run(&mut self, plan: &Plan) -> Result<()> {
        if self.replacements != self.workspace.replacements {
            self.programs.clear();
        }
        self.replacements = self.workspace.replacements;
        let (plan, program) = match self.programs.iter().rposition(|(kept, _)| kept == plan) {
            Some(index) => self.programs.remove(index),
            None => (plan.clone(), Program::new(plan, &mut self.workspace, &[])?),
        };
        for segment in program.segments() {
            let pending = self.pending();
            segment.record_in(&mut pending.pass);
            pending.dispatches += segment.dispatches();
            pending.seconds += segment.expected_seconds();
            if pending.dispatches >= FIRST_DISPATCHES || pending.seconds >= SEGMENT_SECONDS / 2.0 {
                self.flush()?;
            }
        }
        if self.programs.len() == KEPT_PROGRAMS {
            self.programs.remove(0);
        }
        self.programs.push((plan, program));
        Ok(())
    }

    /// Submits what has been recorded.
    pub fn flush(&mut self) -> Result<()> {
        if self.pending.is_some() {
            let commands = self.finish(|_, _| {})?;
            self.submit(commands)?;
        }
        Ok(())
    }

    /// Waits for all work, and shows `visit` the tensors' whole values, one after another.
    pub async fn read<T>(
        &mut self,
        tensors: &[BufferView],
        visit: impl FnOnce(&[f32]) -> T,
    ) -> Result<T> {
        self.read_parts(&Vec::from_iter(tensors.iter().map(|&it| (it, 0..it.bytes))), visit).await
    }

    /// The same for some bytes of each.
    pub async fn read_parts<T>(
        &mut self,
        parts: &[(BufferView, Range<u64>)],
        visit: impl FnOnce(&[f32]) -> T,
    ) -> Result<T> {
        let bytes = HEADER_BYTES + parts.iter().map(|(_, part)| part.end - part.start).sum::<u64>();
        let device = self.network().context.device().clone();
        // The buffer is out of `self` while it is mapped, so a dropped future leaves no trace.
        let readback = match self.readback.take().filter(|readback| readback.size() >= bytes) {
            Some(readback) => readback,
            None => buffer(&device, bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST, false)?,
        };
        let mut sources = vec![(self.workspace.reserve(fence_counter())?, 0..FENCE_BYTES, 0)];
        let mut offset = HEADER_BYTES;
        for (tensor, part) in parts {
            sources.push((self.workspace.reserve(*tensor)?, part.clone(), offset));
            offset += part.end - part.start;
        }
        let commands = self.finish(|encoder, timer| {
            for (source, Range { start, end }, offset) in &sources {
                encoder.copy_buffer_to_buffer(source, *start, &readback, *offset, end - start);
            }
            timer.into_iter().for_each(|timer| timer.stop(encoder, &readback, FENCE_BYTES));
        })?;
        let submission_index = Some(self.submit(commands)?);

        let lost = |reason: &str| Error::DeviceLost(reason.into());
        let (sender, mapped) = futures_channel::oneshot::channel();
        guard(&device, || {
            readback.map_async(wgpu::MapMode::Read, ..bytes, |result| drop(sender.send(result)))
        })?;
        // wgpu has no error for a device that is lost during the wait; it panics.
        let wait = || device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        let Ok(Ok(_)) = catch_unwind(AssertUnwindSafe(wait)) else {
            return Err(lost("waiting for it failed"));
        };
        let Ok(Ok(())) = mapped.await else { return Err(lost("a result could not be read")) };

        let result = {
            let view =
                readback.get_mapped_range(..bytes).map_err(|error| lost(&error.to_string()))?;
            let (header, values) = view.split_at(HEADER_BYTES as usize);
            let (fence_counter, timestamps) = header.split_at(FENCE_BYTES as usize);
            let [finished, timed_out]: [u32; 2] = bytemuck::pod_read_unaligned(fence_counter);
            if finished != self.submissions {
                return Err(lost("its driver dropped submitted work without reporting an error"));
            }
            if timed_out != 0 {
                self.network().context.note_time_out();
            }
            self.timestamp_seconds =
                self.timer.as_ref().and_then(|timer| timer.seconds(timestamps));
            visit(bytemuck::cast_slice(values))
        };
        guard(&device, || readback.unmap())?;
        self.readback = Some(readback);
        Ok(result)
    }

    fn pending(&mut self) -> &mut Pending {
        self.pending.get_or_insert_with(|| {
            let mut encoder =
                self.workspace.network.context.device().create_command_encoder(&Default::default());
            let timestamp_writes = self.timer.as_mut().map(Timer::next_pass);
            let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
            let pass = encoder.begin_compute_pass(&descriptor).forget_lifetime();
            Pending { encoder, pass, dispatches: 0, seconds: 0.0 }
        })
    }

    /// Ends the recording with a fence, and then whatever `append` adds.
    fn finish(
        &mut self,
        append: impl FnOnce(&mut wgpu::CommandEncoder, Option<&mut Timer>),
    ) -> Result<CommandBuffer> {
        let fence = match self.fence.take() {
            Some(fence) => fence,
            None => Program::new(&fence(), &mut self.workspace, &[])?,
        };
        fence.segments().for_each(|segment| segment.record_in(&mut self.pending().pass));
        self.fence = Some(fence);
        self.submissions = self.submissions.wrapping_add(1);
        let Pending { mut encoder, pass, .. } =
            self.pending.take().expect("the fence was just recorded");
        guard(self.workspace.network.context.device(), || {
            drop(pass);
            append(&mut encoder, self.timer.as_mut());
            encoder.finish()
        })
    }

    fn submit(&mut self, commands: CommandBuffer) -> Result<wgpu::SubmissionIndex> {
        self.unsent_writes = false;
        let context = &self.network().context;
        guard(context.device(), || context.queue().submit([commands]))
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        if self.unsent_writes {
            // A lost device has nothing left to free.
            self.network().context.settle().ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Model;
    use crate::gpu::Context;

    #[test]
    fn work_that_never_ran_is_an_error_and_not_a_result() {
        let context = pollster::block_on(Context::new()).unwrap();
        let model = Model::builder(1).rnn(1).build(0).unwrap();
        let mut executor = Executor::new(&Network::new(&context, &model).unwrap());
        pollster::block_on(executor.read(&[], |_| ())).unwrap();

        drop(executor.finish(|_, _| {}).unwrap());
        let error = pollster::block_on(executor.read(&[], |_| ())).unwrap_err();
        assert!(
            matches!(&error, Error::DeviceLost(reason) if reason.contains("dropped")),
            "{error}"
        );
    }
}
