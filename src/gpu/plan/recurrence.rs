//! Takes a recurrent layer through time, forward or backward, a chunk of steps at a time.

use minijinja::context;

use super::cells::{Phases, Recurrence};
use super::choice::TileChoice;
use super::cooperative::MatrixTile;
use super::dispatch::{Dispatch, Launch, Work};
use super::optimizer::scalars;
use super::pieces::{CHUNK_BYTES, SEGMENT_MULTIPLIES, SEGMENT_SECONDS};
use super::small::elements;
use super::tensor::{BufferView, Extent, Positions, Slot};
use super::tiles::TilePlan;
use super::{Plan, Planner};
use crate::gpu::Kernel;
use crate::gpu::context::MOST_INDICES;
use crate::gpu::row_order::{MOST_SORTED_ROWS, ROW_SHIFT, busy_bit};
use crate::gpu::shader::BufferElement;
use crate::model::Dropout;
use crate::{Activation, Result};

/// Debian's lavapipe silently ends a shader's loops after 65,535 iterations in all.
const LOOP_ITERATIONS: usize = 50_000;
/// The steps of a dispatch of the elementwise kernel: a few milliseconds of waiting for memory.
const ELEMENTWISE_STEPS: usize = 1 << 14;
/// The expected time of redoing a chunk after a time-out: still a tenth of a watchdog's. The standby
/// is so slow on wide layers that a segment's time would cut every chunk short.
const STANDBY_SECONDS: f64 = 0.2;

/// One walk of a layer over some positions.
#[derive(Clone, Copy)]
pub(super) struct LayerWalk<'a> {
    pub layer: &'a Recurrence,
    pub positions: Positions,
    /// The rows' lines of state, or of its gradient.
    pub state: BufferView,
    /// The buffer for its sums and tape.
    pub gates: Slot,
    /// The layer's input when going forward; `None` when going backward.
    pub input: Option<BufferView>,
    /// The output to write, or its gradient to read.
    pub output: Option<BufferView>,
    /// Whether the persistent kernel may take it.
    pub may_wait: bool,
    /// As in its [`Piece`](super::Piece).
    pub is_sorted: bool,
}

/// The steps of a walk whose input is projected together, and which one bind group covers.
pub(super) struct Chunk<'a> {
    pub planner: &'a Planner,
    pub walk: &'a LayerWalk<'a>,
    pub count: usize,
    /// Each direction's first step in the order of the input.
    pub earliest: [usize; 2],
    pub sums: BufferView,
    pub tape: BufferView,
}

impl LayerWalk<'_> {
    pub fn is_backward(&self) -> bool {
        self.input.is_none()
    }

    pub fn phases(&self) -> &Phases {
        &self.layer.passes[usize::from(self.is_backward())]
    }
}

impl Planner {
    pub(super) fn recur(&self, plan: &mut Plan, walk: &LayerWalk) -> Result<()> {
        let (LayerWalk { layer, positions, .. }, backward) = (*walk, walk.is_backward());
        let question = self.question(layer, backward, positions.rows, walk.may_wait);
        let choice =
            (!walk.phases().sizes.is_empty()).then(|| self.choose(&question)).transpose()?;
        let chunk_steps = self.chunk_steps(walk, &choice);
        // A tape keeps the sums of every step; otherwise each chunk reuses the buffer.
        let kept_steps = if self.is_training() { positions.steps } else { chunk_steps };
        let all =
            BufferView::time_first(walk.gates, positions.rows, kept_steps, layer.gates_width());
        let sums = all.with_z_stride(layer.sums);
        let tape = all.starting(0, 0, layer.tape_start()).with_z_stride(layer.tape_width);

        for done in (0..positions.steps).step_by(chunk_steps) {
            let count = chunk_steps.min(positions.steps - done);
            let earliest = [layer.reverse, true].map(|reverse| {
                if reverse == backward { done } else { positions.steps - done - count }
            });
            let earliest = [earliest[0], earliest[layer.directions - 1]];
            let sums = if self.is_training() { sums } else { sums.numbered_from(earliest) };
            if let (Some(input), Some(matrix)) = (walk.input, layer.projection) {
                let flags = positions.flags.map(|flags| flags.windows(earliest));
                let window = Positions { steps: count, flags, ..positions };
                let ends = (input.windows(earliest), sums.windows(earliest));
                self.project(plan, (window, layer.directions), ends, matrix, Activation::Linear);
            }
            Chunk { planner: self, walk, count, earliest, sums, tape }.recur(plan, choice);
        }
        Ok(())
    }

    /// Puts the factors of any recurrent dropout in the rows' lines of state, or of its gradient,
    /// since the recurrent kernels have no binding to spare.
    pub(super) fn draw_masks(&self, plan: &mut Plan, scan: usize, lines: BufferView, rows: usize) {
        let (layer, index) = (&self.outline.scans[scan], self.outline.program.scans[scan].layer);
        let Some(column) = layer.mask_column else { return };
        let rate = self.model().training_options(index).recurrent_dropout;
        let (dropout, apart) =
            (Dropout { rate, seed: 0 }, layer.state[layer.directions - 1] - layer.state[0]);
        let masks = lines.starting(0, 0, layer.state[0] + column).with_step_stride(apart);
        plan.push(
            elements(
                "recurrent_mask",
                Positions { rows, steps: layer.directions, flags: None },
                layer.outputs,
            )
            .write("output", masks)
            .read_over("scalars", scalars(), Extent::matrix(1, 2))
            .number("layer", index)
            .number("threshold", dropout.threshold() as usize)
            .number("scale", dropout.scale().to_bits() as usize),
        );
    }

    pub(super) fn chunk_steps(&self, walk: &LayerWalk, choice: &Option<TileChoice>) -> usize {
        let LayerWalk { layer, positions, .. } = *walk;
        let looping = |layout: &TilePlan, seconds: f64| {
            (LOOP_ITERATIONS / layout.iterations)
                .min((seconds / layout.step_seconds(positions.rows)) as usize)
        };
        let mut most = match choice {
            None => ELEMENTWISE_STEPS,
            Some(TileChoice { layout, standby: Some(standby), .. }) => {
                looping(layout, SEGMENT_SECONDS)
                    .min(looping(standby, STANDBY_SECONDS))
                    .min(self.persistent_steps(walk))
            }
            Some(TileChoice { layout, .. }) if layout.tile.kernel == Kernel::Sequence => {
                looping(layout, SEGMENT_SECONDS)
            }
            Some(_) => MOST_INDICES,
        };
        let step_multiplies =
            (positions.rows * layer.directions * layer.sums) as f64 * layer.width as f64;
        most = most.min((SEGMENT_MULTIPLIES / step_multiplies) as usize);
        if layer.projection.is_some() && !self.is_training() {
            most = most.min(self.chunk_floats() / (positions.rows * layer.gates_width()));
        }
        // Equal chunks leave no short last one, which might want another tile.
        positions.steps.div_ceil(positions.steps.div_ceil(most.max(1)))
    }

    pub(super) fn chunk_floats(&self) -> usize {
        self.profile.binding_floats().min(CHUNK_BYTES / 4)
    }
}

impl Chunk<'_> {
    /// `None` for a cell with no exchange.
    pub fn recur(&self, plan: &mut Plan, choice: Option<TileChoice>) {
        match choice {
            None => plan.push(self.each_unit("elementwise").doing(self.elementwise_work())),
            Some(TileChoice { layout, standby: Some(standby), .. }) => {
                self.persist(plan, &layout, &standby)
            }
            Some(TileChoice { layout, .. }) if layout.tile.kernel == Kernel::Sequence => {
                plan.push(self.sequence(&layout))
            }
            Some(choice) => self.step(plan, &choice),
        }
    }

    /// A kernel with a product, and all that `parts/recurrence.wgsl` needs.
    pub fn product(&self, name: &'static str, layout: &TilePlan, weights: BufferView) -> Dispatch {
        let LayerWalk { layer, positions, .. } = *self.walk;
        let mut dispatch = self.bind_cell(Dispatch::new(name).number("rows", positions.rows));
        let has_order = self.walk.is_sorted
            && positions.flags.is_some_and(|flags| matches!(flags.slot, Slot::Flags(_)));
        let tile_rows = layout.tile.rows;
        if has_order
            && matches!(name, "step" | "sequence")
            && (2..=MOST_SORTED_ROWS).contains(&tile_rows)
        {
            let order = context! { row_shift => ROW_SHIFT, busy_bit => busy_bit(tile_rows) };
            dispatch = dispatch.constant("sorted", order);
        }
        dispatch
            .read_over("weights", weights, Extent::matrix(1, self.walk.phases().reach))
            .constant("tile", layout.value())
            .workgroups(layer.heads * layout.workgroups(positions.rows, layer.width))
    }

    pub fn sequence(&self, layout: &TilePlan) -> Dispatch {
        let phases = self.walk.phases();
        let dispatch = self.product("sequence", layout, phases.weights).number("zero", 0);
        dispatch.doing(self.work(layout, &phases.sizes, self.count))
    }

    /// The work of these phases over this many steps.
    pub fn work(&self, layout: &TilePlan, sizes: &[[usize; 3]], steps: usize) -> Work {
        let LayerWalk { layer, positions, .. } = *self.walk;
        let total = |size: fn(&[usize; 3]) -> usize| {
            (layer.directions * layer.heads) as f64 * sizes.iter().map(size).sum::<usize>() as f64
        };
        let weights = total(|size| size.iter().product());
        let values = total(|[gates, units, _]| (gates + 1) * units);
        let count = (positions.rows * steps) as f64;
        let share = sizes.len() as f64 / self.walk.phases().sizes.len() as f64;
        Work {
            multiplies: weights * count,
            bytes: weights * self.planner.precision.bytes() as f64 + 4.0 * values * count,
            seconds: share * steps as f64 * layout.step_seconds(positions.rows),
            steps: share * steps as f64,
            ..Work::default()
        }
    }

    /// A dispatch for each timestep and phase.
    fn step(&self, plan: &mut Plan, choice: &TileChoice) {
        let (LayerWalk { layer, positions, .. }, phases) = (*self.walk, self.walk.phases());
        let per_index = phases.sizes.len();
        let layout = |phase: usize| {
            choice.means.as_ref().filter(|_| phases.sizes[phase][2] == 0).unwrap_or(&choice.layout)
        };
        let matrices = |phase: usize| {
            let tile = layout(phase).tile;
            MatrixTile::of_step(&self.planner.profile, tile, phases.sizes[phase][0])
                .filter(|_| tile.kernel == Kernel::CooperativeStep)
        };
        // The vector that a turn reads. The matrix units read whole tiles of rows.
        let vector = |turn: usize| {
            let (rows, element) = match matrices(turn % per_index) {
                Some(tile) => (positions.rows.next_multiple_of(tile.down), BufferElement::Half),
                None => (positions.rows, BufferElement::Float),
            };
            let extent = Extent::matrix(rows, layer.vector_width());
            let slot = Slot::Vector(turn % 2);
            let all = BufferView::matrix(slot, rows, layer.directions * extent.width);
            (all.with_z_stride(extent.width).of(element), extent)
        };
        let publishing = |dispatch: Dispatch, name, turn| {
            let (view, extent) = vector(turn);
            dispatch.write_over(name, view, extent)
        };
        let enter = publishing(self.each_unit("enter"), "next_vector", 0);
        plan.push(publishing(enter, "other_vector", 1));

        let step =
            |turn: usize| {
                let (phase, (view, extent)) = (turn % per_index, vector(turn));
                let layout = layout(phase);
                let dispatch = match matrices(phase) {
                    Some(tile) => self
                        .product("step_cooperative", layout, phases.weights.unpacked())
                        .read_over("halves", view, extent)
                        .constant("cooperative", tile.value()),
                    None => self.product("step", layout, phases.weights).read_over(
                        "vector",
                        view.of(BufferElement::Vec4),
                        extent,
                    ),
                };
                publishing(dispatch, "next_vector", turn + 1)
                    .constant("phase", phase)
                    .doing(self.work(layout, &phases.sizes[phase..=phase], 1))
            };
        // The buffers swap at every dispatch, so an odd number of phases comes round after two steps.
        let cycle = (0..per_index << (per_index % 2)).map(step).collect();
        plan.push(Launch { count: self.count * per_index, per_index, cycle });
    }

    /// A kernel with a thread for each unit of each row.
    fn each_unit(&self, name: &'static str) -> Dispatch {
        let LayerWalk { layer, positions, .. } = *self.walk;
        self.bind_cell(elements(
            name,
            Positions { steps: 1, flags: None, ..positions },
            layer.heads * layer.width,
        ))
    }

    fn elementwise_work(&self) -> Work {
        let LayerWalk { layer, positions, .. } = *self.walk;
        let floats = layer.gates_width() + layer.directions * layer.outputs;
        Work {
            bytes: 4.0 * (positions.rows * self.count) as f64 * floats as f64,
            ..Work::default()
        }
    }

    fn bind_cell(&self, dispatch: Dispatch) -> Dispatch {
        let (LayerWalk { layer, positions, input, .. }, training) =
            (*self.walk, self.planner.is_training());
        let window = |width| Extent {
            rows: positions.rows,
            steps: self.count,
            first_steps: self.earliest,
            width,
        };
        let dispatch = match layer.projection {
            Some(_) if training => dispatch.write_over("gates", self.sums, window(layer.sums)),
            Some(_) => dispatch.read_over("gates", self.sums, window(layer.sums)),
            None => dispatch.read_over("input", input, window(layer.inputs)),
        };
        let output = self.walk.output.map(|output| output.with_z_stride(layer.outputs));
        let dispatch = if self.walk.is_backward() {
            dispatch.read_over("gradient", output, window(layer.outputs))
        } else {
            dispatch.write_over("output", output, window(layer.outputs))
        };
        let state = Extent::matrix(positions.rows, layer.state_width);
        dispatch
            .view("tape", self.tape, window(layer.tape_width))
            .read_over("flags", positions.flags, window(1))
            .read_over(
                "constants",
                layer.constants,
                Extent::matrix(layer.constant_rows, layer.heads * layer.width),
            )
            .write_over("state", layer.own_state(self.walk.state), state)
            .number("count", self.count)
            .number("earliest_0", self.earliest[0])
            .number("earliest_1", self.earliest[1])
            .constant("cell", self.walk.phases().cell.clone())
            .constant("phases", self.walk.phases().value.clone())
            .constant("backward", self.walk.is_backward())
            .constant("layered", layer.is_layered)
            .z_count(layer.directions)
    }
}
