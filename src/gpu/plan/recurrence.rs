//! Takes a recurrent layer through time, forward or backward, with either kernel.

use super::cells::Recurrence;
use super::dispatch::{Dispatch, Launch, Work};
use super::pieces::{CHUNK_BYTES, SEGMENT_MULTIPLIES, SEGMENT_SECONDS};
use super::small::elements;
use super::tensor::{Sites, Slot, Tensor};
use super::tiles::Layout;
use super::{Plan, Planner};
use crate::gpu::Kernel;
use crate::gpu::context::MOST_POSITIONS;
use crate::gpu::shader::Element;
use crate::{Activation, Result};

/// Debian's lavapipe silently ends a shader's loops after 65,535 trips in all.
const LOOP_TRIPS: usize = 50_000;

/// One walk of a layer over some sites.
pub(super) struct Walk<'a> {
    pub layer: &'a Recurrence,
    pub sites: Sites,
    /// The rows' lines of state, or of its gradient.
    pub state: Tensor,
    /// The buffer for its sums and tape.
    pub gates: Slot,
    /// The layer's input when going forward; `None` when going backward.
    pub input: Option<Tensor>,
    /// The output to write, or its gradient to read.
    pub output: Option<Tensor>,
}

impl Planner {
    pub(super) fn recur(&self, plan: &mut Plan, walk: &Walk) -> Result<()> {
        let Walk { layer, sites, .. } = *walk;
        let backward = walk.input.is_none();
        let layout = self.layout(&self.problem(layer, backward, sites.rows))?;
        let chunk = self.chunk_steps(walk, &layout);
        // A tape keeps the sums of every step; otherwise each chunk reuses the buffer.
        let kept_steps = if self.training { sites.steps } else { chunk };
        let all = Tensor::time_first(walk.gates, sites.rows, kept_steps, layer.gates_width());
        let sums = all.with_plane_stride(layer.sums);

        for done in (0..sites.steps).step_by(chunk) {
            let count = chunk.min(sites.steps - done);
            let earliest = [layer.reverse, true]
                .map(|reverse| if reverse == backward { done } else { sites.steps - done - count });
            let earliest = [earliest[0], earliest[layer.directions - 1]];
            let gates = if self.training { sums } else { sums.numbered_from(earliest) };
            if let (Some(input), Some(matrix)) = (walk.input, layer.projection) {
                let window = Sites {
                    steps: count,
                    words: sites.words.map(|words| words.windows(earliest)),
                    ..sites
                };
                let ends = (input.windows(earliest), gates.windows(earliest));
                plan.push(self.project(window, layer.directions, ends, matrix, Activation::Linear));
            }

            let output = walk.output.map(|output| output.with_plane_stride(layer.outputs));
            let with_cell = |dispatch: Dispatch| {
                let dispatch = match layer.projection {
                    Some(_) if self.training => dispatch.write("gates", gates),
                    Some(_) => dispatch.read("gates", gates),
                    None => dispatch.read("input", walk.input),
                };
                let dispatch = if backward {
                    dispatch.read("gradient", output)
                } else {
                    dispatch.write("output", output)
                };
                dispatch
                    .view(
                        "tape",
                        all.starting(0, 0, layer.tape_start()).with_plane_stride(layer.tape_width),
                    )
                    .read("constants", layer.constants)
                    .write("state", layer.own_state(walk.state))
                    .number("count", count)
                    .number("earliest_0", earliest[0])
                    .number("earliest_1", earliest[1])
                    .constant("cell", layer.value.clone())
                    .constant("phases", layer.passes[usize::from(backward)].value.clone())
                    .constant("backward", backward)
                    .constant("taped", self.training)
                    .planes(layer.directions)
            };
            self.drive(plan, walk, &layout, count, &with_cell);
        }
        Ok(())
    }

    /// The dispatches of one chunk of `count` steps.
    fn drive(
        &self,
        plan: &mut Plan,
        walk: &Walk,
        layout: &Layout,
        count: usize,
        with_cell: &dyn Fn(Dispatch) -> Dispatch,
    ) {
        let (layer, rows, tile) = (walk.layer, walk.sites.rows, layout.tile);
        let phases = &layer.passes[usize::from(walk.input.is_none())];
        let product = |name| {
            let dispatch = with_cell(Dispatch::new(name).over(walk.sites));
            dispatch.read("weights", phases.weights).constant("tile", layout.value())
        };
        let work = |sizes: &[[usize; 3]], steps: usize| {
            let total = |size: fn(&[usize; 3]) -> usize| {
                layer.directions as f64 * sizes.iter().map(size).sum::<usize>() as f64
            };
            let (weights, values) = (
                total(|size| size.iter().product()),
                total(|[gates, units, _]| (gates + 1) * units),
            );
            let (sites, share) =
                ((rows * steps) as f64, sizes.len() as f64 / phases.sizes.len() as f64);
            Work {
                multiplies: weights * sites,
                bytes: weights * self.precision.bytes() as f64 + 4.0 * values * sites,
                seconds: share * steps as f64 * layout.step_seconds(rows),
            }
        };
        if tile.kernel == Kernel::Sequence {
            let sequence = product("sequence").workgroups(rows.div_ceil(tile.rows));
            return plan.push(sequence.doing(work(&phases.sizes, count)));
        }

        let vector = |side: usize| {
            let all =
                Tensor::matrix(Slot::Vector(side), rows, layer.directions * layer.vector_width());
            all.with_plane_stride(layer.vector_width())
        };
        let enter = elements("enter", Sites { steps: 1, ..walk.sites }, layer.width);
        plan.push(with_cell(enter).write("next_vector", vector(0)));
        let workgroups = rows.div_ceil(tile.rows * tile.row_lanes)
            * layer.width.div_ceil(tile.units * tile.unit_lanes);
        let per_position = phases.sizes.len();
        let step = |side: usize| {
            let phase = side % per_position;
            layout
                .matrices
                .map_or_else(
                    || product("step"),
                    |matrices| {
                        product("step_cooperative").constant("cooperative", matrices.value())
                    },
                )
                .read("vector", vector(side).of(Element::Quad))
                .write("next_vector", vector(1 - side))
                .constant("phase", phase)
                .workgroups(workgroups)
                .doing(work(&phases.sizes[phase..=phase], 1))
        };
        plan.push(Launch {
            count: count * per_position,
            per_position,
            cycle: vec![step(0), step(1)],
        });
    }

    /// The steps whose input is projected together, and which one bind group then covers.
    fn chunk_steps(&self, walk: &Walk, layout: &Layout) -> usize {
        let Walk { layer, sites, .. } = *walk;
        let mut most = match layout.tile.kernel {
            Kernel::Step | Kernel::CooperativeStep => MOST_POSITIONS,
            Kernel::Sequence => (LOOP_TRIPS / layout.trips)
                .min((SEGMENT_SECONDS / layout.step_seconds(sites.rows)) as usize),
        };
        let step_multiplies =
            (sites.rows * layer.directions * layer.sums) as f64 * layer.width as f64;
        most = most.min((SEGMENT_MULTIPLIES / step_multiplies) as usize);
        if layer.projection.is_some() && !self.training {
            let floats = self.profile.binding_floats().min(CHUNK_BYTES / 4);
            most = most.min(floats / (sites.rows * layer.gates_width()));
        }
        // Equal chunks leave no short last one, which might want another tile.
        sites.steps.div_ceil(sites.steps.div_ceil(most.max(1)))
    }
}
