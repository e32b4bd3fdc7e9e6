//! A plan with its pipelines and bind groups made, ready to record.

use std::borrow::Cow;
use std::ops::Range;

use wgpu::{
    BindGroup, BufferBinding, BufferSlice, BufferUsages, CommandEncoder, ComputePass,
    ComputePipeline,
};

use super::Context;
use super::context::{UNIFORM_STRIDE, filled_buffer, guard};
use super::plan::{Dispatch, Plan, SEGMENT_SECONDS, Slot};
use super::workspace::GpuWorkspace;
use crate::{Error, Result};

/// Dispatches in a call's first segment. It is short so that the device starts early; each later
/// one is twice as long, since the host encodes faster than the device runs, up to eight times this.
pub(super) const FIRST_DISPATCHES: usize = 32;

/// One call, checked and bound to its buffers. It can be recorded any number of times.
///
/// It owns its arguments, so several programs can go into one encoder. It reads its buffers and
/// its stream's state when the device runs it, not when it is recorded.
#[derive(Debug)]
pub struct Program {
    launches: Vec<BoundLaunch>,
    segments: Vec<Span>,
}

/// A part of a [`Program`] that is short enough to submit on its own.
#[derive(Clone, Copy, Debug)]
pub struct Segment<'a> {
    launches: &'a [BoundLaunch],
    span: &'a Span,
}

#[derive(Debug, Default)]
struct Span {
    /// Each is a launch's index and some of its turns.
    parts: Vec<(usize, Range<usize>)>,
    dispatches: usize,
    capacity: usize,
    seconds: f64,
}

#[derive(Debug)]
struct BoundLaunch {
    cycle: Vec<BoundDispatch>,
    per_index: usize,
}

#[derive(Debug)]
struct BoundDispatch {
    pipeline: ComputePipeline,
    group: BindGroup,
    workgroups: [u32; 3],
}

/// A buffer of the caller's, and the slot that it stands in.
#[derive(Clone, Debug)]
pub(super) struct Lent<'a> {
    pub name: String,
    pub slot: Slot,
    pub slice: BufferSlice<'a>,
    pub writable: bool,
}

impl Program {
    pub(super) fn new(plan: &Plan, workspace: &mut GpuWorkspace, lent: &[Lent]) -> Result<Self> {
        let (context, checks) =
            (workspace.network.context.clone(), workspace.network.planner.tuning.checks);
        check_lent(workspace, lent)?;
        let dispatches = || plan.launches.iter().flat_map(|launch| &launch.cycle);
        dispatches().try_for_each(Dispatch::check_views)?;
        // Every buffer reaches its full size before any is bound.
        for &tensor in dispatches().flat_map(|dispatch| &dispatch.tensors) {
            match lent.iter().find(|lent| lent.slot == tensor.slot) {
                Some(lent) if lent.slice.size() < tensor.bytes => {
                    let sizes = [tensor.bytes, lent.slice.size()].map(|bytes| bytes as usize);
                    Error::check_shape(
                        format_args!("the bytes of the {} buffer", lent.name),
                        &sizes[..1],
                        &sizes[1..],
                    )?;
                }
                Some(_) => {}
                None => drop(workspace.reserve(tensor)?),
            }
        }

        let mut arguments: Vec<u32> = Vec::new();
        for dispatch in dispatches() {
            arguments.extend(dispatch.views.iter().flat_map(|(tensor, _)| tensor.view()));
            arguments.extend(&dispatch.arguments);
            arguments.resize(arguments.len().next_multiple_of(UNIFORM_STRIDE / 4), 0);
        }
        let arguments = filled_buffer(
            context.device(),
            bytemuck::cast_slice(&arguments),
            BufferUsages::UNIFORM,
        )?;

        let mut offsets = (0..).step_by(UNIFORM_STRIDE);
        let mut bind = |dispatch: &Dispatch| {
            let uniform = UNIFORM_STRIDE as u64;
            let mut ranges = vec![
                (arguments.clone(), offsets.next().unwrap_or_default(), uniform),
                (context.indices().clone(), 0, uniform),
            ];
            for &tensor in &dispatch.tensors {
                let (buffer, offset) = match lent.iter().find(|lent| lent.slot == tensor.slot) {
                    Some(lent) => (lent.slice.buffer().clone(), lent.slice.offset()),
                    None => (workspace.reserve(tensor)?, 0),
                };
                ranges.push((buffer, offset, tensor.bytes));
            }
            BoundDispatch::new(&context, &sharing_buffers(dispatch, &ranges[2..]), &ranges, checks)
        };
        let mut launches = Vec::new();
        for launch in &plan.launches {
            let cycle = launch.cycle.iter().map(&mut bind).collect::<Result<_>>()?;
            launches.push(BoundLaunch { cycle, per_index: launch.per_index });
        }
        Ok(Self { launches, segments: spans(plan, &context) })
    }

    /// Records the whole call as one compute pass.
    pub fn record(&self, encoder: &mut CommandEncoder) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        self.segments().for_each(|segment| segment.record_in(&mut pass));
    }

    /// The call in parts, to record and submit in order. Each is expected to take about 50 ms at
    /// most, far below the two seconds after which a driver may reset the device.
    pub fn segments(&self) -> impl ExactSizeIterator<Item = Segment<'_>> {
        self.segments.iter().map(|span| Segment { launches: &self.launches, span })
    }
}

impl Segment<'_> {
    /// Records this part as one compute pass.
    pub fn record(&self, encoder: &mut CommandEncoder) {
        self.record_in(&mut encoder.begin_compute_pass(&Default::default()));
    }

    /// Records this part into a pass of the caller's. It changes the pipeline and bind group 0.
    pub fn record_in(&self, pass: &mut ComputePass) {
        for (launch, turns) in &self.span.parts {
            let BoundLaunch { cycle, per_index } = &self.launches[*launch];
            let one_pipeline = cycle.iter().all(|bound| bound.pipeline == cycle[0].pipeline);
            for turn in turns.clone() {
                let BoundDispatch { pipeline, group, workgroups: [x, y, z] } =
                    &cycle[turn % cycle.len()];
                if turn == turns.start || !one_pipeline {
                    pass.set_pipeline(pipeline);
                }
                pass.set_bind_group(0, group, &[(turn / per_index * UNIFORM_STRIDE) as u32]);
                pass.dispatch_workgroups(*x, *y, *z);
            }
        }
    }

    /// The dispatches in it.
    pub fn dispatches(&self) -> usize {
        self.span.dispatches
    }

    /// The time that the planner allows the device for it.
    pub fn expected_seconds(&self) -> f64 {
        self.span.seconds
    }
}

impl BoundDispatch {
    fn new(
        context: &Context,
        dispatch: &Dispatch,
        ranges: &[(wgpu::Buffer, u64, u64)],
        checks: bool,
    ) -> Result<Self> {
        let most = context.profile().workgroups_per_axis;
        let down = dispatch.workgroups.div_ceil(most);
        Error::check_limit(
            "the workgroups along an axis",
            most as u64,
            down.max(dispatch.z_count) as u64,
        )?;
        let workgroups =
            [dispatch.workgroups.div_ceil(down), down, dispatch.z_count].map(|count| count as u32);

        let compiled = context.pipeline(&dispatch.shader, checks)?;
        let entry = |(binding, (buffer, offset, size))| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(BufferBinding {
                buffer,
                offset,
                size: wgpu::BufferSize::new(size),
            }),
        };
        let entries: Vec<_> = (0..)
            .zip(ranges.iter().map(|(buffer, offset, size)| (buffer, *offset, *size)))
            .map(entry)
            .collect();
        let descriptor = wgpu::BindGroupDescriptor {
            label: Some(dispatch.shader.name),
            layout: &compiled.layout,
            entries: &entries,
        };
        let group = guard(context.device(), || context.device().create_bind_group(&descriptor))?;
        Ok(Self { pipeline: compiled.pipeline, group, workgroups })
    }
}

/// wgpu tracks whole buffers, so a range that is only read must be bound as writable where the same
/// dispatch writes another range of its buffer.
fn sharing_buffers<'a>(
    dispatch: &'a Dispatch,
    ranges: &[(wgpu::Buffer, u64, u64)],
) -> Cow<'a, Dispatch> {
    let (mut result, bound) =
        (Cow::Borrowed(dispatch), || dispatch.shader.bindings.iter().zip(ranges));
    for (index, (binding, (buffer, ..))) in bound().enumerate() {
        if !binding.writable && bound().any(|(other, range)| other.writable && range.0 == *buffer) {
            result.to_mut().shader.bindings[index].writable = true;
        }
    }
    result
}

/// Finds what wgpu would report only when the caller's encoder is finished.
fn check_lent(workspace: &GpuWorkspace, all: &[Lent]) -> Result<()> {
    let context = &workspace.network.context;
    for lent in all {
        let alignment = context.device().limits().min_storage_buffer_offset_alignment;
        let end = |it: &Lent| it.slice.offset() + it.slice.size();
        let overlaps = |other: &Lent| {
            (other.slot != lent.slot && other.slice.buffer() == lent.slice.buffer())
                && other.slice.offset().max(lent.slice.offset()) < end(other).min(end(lent))
        };
        let fault = if !lent.slice.buffer().usage().contains(BufferUsages::STORAGE) {
            "needs the STORAGE usage".into()
        } else if !lent.slice.offset().is_multiple_of(alignment.into()) {
            format!("must start at a multiple of {alignment} bytes, not at {}", lent.slice.offset())
        } else if lent.writable && all.iter().any(overlaps) {
            "is written, so no other array of the call may overlap it".into()
        } else if workspace.owns(lent.slice.buffer()) {
            "is one that the call keeps its own values in; copy them to another".into()
        } else {
            continue;
        };
        return Err(Error::Invalid(format!("the {} buffer {fault}", lent.name)));
    }
    Ok(())
}

fn spans(plan: &Plan, context: &Context) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for (index, launch) in plan.launches.iter().enumerate() {
        let seconds = launch
            .cycle
            .iter()
            .map(|dispatch| dispatch.charged_seconds(context.profile()))
            .fold(0.0, f64::max);
        let room = |span: &Span| {
            (((SEGMENT_SECONDS - span.seconds) / seconds) as usize)
                .min(span.capacity - span.dispatches)
        };
        let mut turn = 0;
        while turn < launch.count {
            let next = Span { capacity: FIRST_DISPATCHES << spans.len().min(3), ..Span::default() };
            let mut span = spans.pop_if(|span| room(span) > 0).unwrap_or(next);
            let taken = room(&span).clamp(1, launch.count - turn);
            span.parts.push((index, turn..turn + taken));
            span.dispatches += taken;
            span.seconds += taken as f64 * seconds;
            spans.push(span);
            turn += taken;
        }
    }
    spans
}
