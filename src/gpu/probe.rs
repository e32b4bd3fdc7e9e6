//! Finds out whether a device's subgroups are what the kernels take them to be.
//!
//! Kernels number their threads `subgroup_id × size + lane`. Vulkan promises that this names each
//! thread once only from SPIR-V 1.6 on, and Direct3D's reported sizes are unreliable.

use super::plan::{BufferView, Dispatch, Extent, Plan, Slot};
use super::shader::BufferElement;
use super::{Context, Executor, Network};
use crate::lower::Home;
use crate::{Model, Result};

/// What one thread of `shaders/probe.wgsl` saw: its subgroup's size, its own number, and whether
/// its shuffles were right.
type Sighting = [u32; 3];

fn sightings(threads: usize) -> BufferView {
    BufferView::matrix(Slot::Value(Home::Output(0)), threads, 3).of(BufferElement::U32)
}

pub(super) fn plan(threads: usize) -> Plan {
    let mut plan = Plan::default();
    let probe = Dispatch::new("probe").constant("threads", threads);
    plan.push(probe.write_over("output", sightings(threads), Extent::matrix(threads, 3)));
    plan
}

/// The least and the most lanes to plan for, or `None` if subgroups are not to be used.
///
/// A driver may choose another size for each pipeline, so the probe can widen the range that was
/// expected, but never narrow it.
pub(super) async fn subgroup_sizes(
    context: &Context,
    (mut least, mut most): (usize, usize),
) -> Result<Option<(usize, usize)>> {
    let mut executor = Executor::new(&Network::new(context, &Model::builder(1).rnn(1).build(0)?)?);
    let largest = context.profile().workgroup_threads / 128 * 128;
    for threads in [most, 384.min(largest), largest] {
        executor.run(&plan(threads))?;
        let parse = |values: &[f32]| lanes(bytemuck::cast_slice(values));
        let Some(lanes) = executor.read(&[sightings(threads)], parse).await? else {
            return Ok(None);
        };
        (least, most) = (least.min(lanes), most.max(lanes));
    }
    Ok(Some((least, most)))
}

/// The size of a workgroup's subgroups, if they are whole, alike, and number each thread once.
fn lanes(threads: &[Sighting]) -> Option<usize> {
    let size = threads[0][0];
    let mut numbers: Vec<u32> = threads.iter().map(|&[_, number, _]| number).collect();
    numbers.sort_unstable();
    let sound = size.is_power_of_two()
        && size <= 128
        && threads.len().is_multiple_of(size as usize)
        && threads.iter().all(|&[lanes, _, shuffles]| (lanes, shuffles) == (size, 1))
        && numbers.into_iter().eq(0..threads.len() as u32);
    sound.then_some(size as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sound_numbering_is_trusted() {
        let workgroup =
            |sighting: fn(u32) -> Sighting| lanes(&Vec::from_iter((0..64).map(sighting)));
        assert_eq!(workgroup(|thread| [32, thread, 1]), Some(32));
        assert_eq!(workgroup(|thread| [16, thread % 4 * 16 + thread / 4, 1]), Some(16));
        // Half-full subgroups, a number twice, one too large, two sizes, and a shuffle astray.
        assert_eq!(workgroup(|thread| [32, thread / 16 * 32 + thread % 16, 1]), None);
        assert_eq!(workgroup(|thread| [32, thread.max(1), 1]), None);
        assert_eq!(workgroup(|thread| [128, thread, 1]), None);
        assert_eq!(workgroup(|thread| [16 << (thread / 32), thread, 1]), None);
        assert_eq!(workgroup(|thread| [32, thread, u32::from(thread != 9)]), None);
    }
}
