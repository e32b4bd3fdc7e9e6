//! Submits plans, and moves data between the host and a workspace.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_channel::oneshot;
use wgpu::util::StagingBelt;
use wgpu::{Buffer, BufferSize, BufferUsages, CommandBuffer, WriteOnly};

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
/// The smallest staging buffer, which many small uploads share.
const STAGING_BYTES: u64 = 64 << 10;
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
    staging: StagingBelt,
    /// Those that no read is using.
    readbacks: Vec<Buffer>,
    /// For each wait, the submissions that had been made after the one that it was for.
    #[cfg(test)]
    pub waits: Vec<u32>,
    timer: Option<Timer>,
    /// The device's time for the work between the last two read-backs, if it is timed.
    pub timestamp_seconds: Option<f64>,
}

#[derive(Debug)]
struct Pending {
    encoder: wgpu::CommandEncoder,
    /// An upload ends it.
    pass: Option<wgpu::ComputePass<'static>>,
    dispatches: usize,
    seconds: f64,
}

/// A read-back that has been submitted. Its buffer is out of the executor, so dropping it leaves no
/// trace.
pub(crate) struct PendingRead {
    buffer: Buffer,
    bytes: u64,
    submission: wgpu::SubmissionIndex,
    /// What the fence counter must say.
    submissions: u32,
    mapped: oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>,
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
            staging: StagingBelt::new(network.context.device().clone(), STAGING_BYTES),
            readbacks: Vec::new(),
            #[cfg(test)]
            waits: Vec::new(),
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

    #[cfg(test)]
    pub fn submissions(&self) -> u32 {
        self.submissions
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
        let bytes: &[u8] = bytemuck::cast_slice(values);
        self.upload(tensor, 4 * start as u64, bytes.len() as u64, |mut to| {
            to.copy_from_slice(bytes)
        })
    }

    /// The same for bytes that `fill` puts straight into a staging buffer. They go out with the next
    /// submission.
    pub(super) fn upload(
        &mut self,
        tensor: BufferView,
        offset: u64,
        bytes: u64,
        fill: impl FnOnce(WriteOnly<[u8]>),
    ) -> Result<()> {
        let (target, device) =
            (self.workspace.reserve(tensor)?, self.network().context.device().clone());
        // The belt keeps every buffer that it makes, so it is asked for few sizes.
        let room = bytes.next_power_of_two().min(self.network().planner.profile.binding_bytes);
        let Some(room) = BufferSize::new(room.max(bytes)).filter(|_| bytes > 0) else {
            return Ok(());
        };
        let (source, start) = guard(&device, || {
            let slice = self.staging.allocate(room, BufferSize::MIN);
            (slice.buffer().clone(), slice.offset())
        })?;
        let view = source.get_mapped_range_mut(start..start + bytes);
        fill(view.map_err(|_| lost("an upload could not be staged"))?.slice(..));
        let pending = self.pending();
        pending.pass = None;
        pending.encoder.copy_buffer_to_buffer(&source, start, &target, offset, bytes);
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
            segment.record_in(self.pass());
            let pending = self.pending();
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
        let read = self.start_read(tensors)?;
        self.finish_read(read, visit).await
    }

    /// The first half of [`read`](Self::read). More work may be submitted before the second.
    pub(super) fn start_read(&mut self, tensors: &[BufferView]) -> Result<PendingRead> {
        self.start_parts(&Vec::from_iter(tensors.iter().map(|&it| (it, 0..it.bytes))))
    }

    /// [`read`](Self::read) for some bytes of each tensor.
    pub async fn read_parts<T>(
        &mut self,
        parts: &[(BufferView, Range<u64>)],
        visit: impl FnOnce(&[f32]) -> T,
    ) -> Result<T> {
        let read = self.start_parts(parts)?;
        self.finish_read(read, visit).await
    }

    fn start_parts(&mut self, parts: &[(BufferView, Range<u64>)]) -> Result<PendingRead> {
        let bytes = HEADER_BYTES + parts.iter().map(|(_, part)| part.end - part.start).sum::<u64>();
        let device = self.network().context.device().clone();
        let readback = match self.readbacks.pop().filter(|readback| readback.size() >= bytes) {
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
        let submission = self.submit(commands)?;
        let (sender, mapped) = oneshot::channel();
        guard(&device, || {
            readback.map_async(wgpu::MapMode::Read, ..bytes, |result| drop(sender.send(result)))
        })?;
        Ok(PendingRead {
            buffer: readback,
            bytes,
            submission,
            submissions: self.submissions,
            mapped,
        })
    }

    pub(super) async fn finish_read<T>(
        &mut self,
        read: PendingRead,
        visit: impl FnOnce(&[f32]) -> T,
    ) -> Result<T> {
        let PendingRead { buffer: readback, bytes, submission, submissions, mapped } = read;
        let (device, submission_index) =
            (self.network().context.device().clone(), Some(submission));
        #[cfg(test)]
        self.waits.push(self.submissions - submissions);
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
            if finished != submissions {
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
        self.readbacks.push(readback);
        Ok(result)
    }

    fn pending(&mut self) -> &mut Pending {
        self.pending.get_or_insert_with(|| {
            let device = self.workspace.network.context.device();
            let encoder = device.create_command_encoder(&Default::default());
            Pending { encoder, pass: None, dispatches: 0, seconds: 0.0 }
        })
    }

    fn pass(&mut self) -> &mut wgpu::ComputePass<'static> {
        self.pending();
        let Pending { encoder, pass, .. } = self.pending.as_mut().expect("it was just made");
        pass.get_or_insert_with(|| {
            let timestamp_writes = self.timer.as_mut().map(Timer::next_pass);
            let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
            encoder.begin_compute_pass(&descriptor).forget_lifetime()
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
        fence.segments().for_each(|segment| segment.record_in(self.pass()));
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
        let context = &self.workspace.network.context;
        guard(context.device(), || {
            self.staging.finish();
            let submission = context.queue().submit([commands]);
            self.staging.recall();
            submission
        })
    }
}

fn lost(reason: &str) -> Error {
    Error::DeviceLost(reason.into())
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
