//! Dispatches of the matrix product, in its three forms.

use super::cooperative::{COLUMNS, K_TILE, MatrixTile};
use super::dispatch::{Dispatch, Work};
use super::small::{add_column_sums, elements, fill};
use super::tensor::{BufferView, Extent, Positions, Slot};
use super::{BackwardScope, Plan, Planner};
use crate::Activation;
use crate::gpu::MatmulTile;
use crate::gpu::shader::{BufferElement, activation_value};

/// Lavapipe ends a shader's loops after 65,535 iterations, so a longer sum than this takes each
/// K-tile in one.
const LONG_SUM: usize = 1 << 15;
/// Positions that one workgroup sums for a weight gradient. The least pays for its partial tile,
/// and the most keeps a running sum of equal terms within 5e-5.
const SPANS: std::ops::RangeInclusive<usize> = 128..=2048;
/// What the large tile takes of a thread's registers, at most.
const LARGE_REGISTERS: usize = 224;

/// The most rows of one step that the matrix-vector kernel takes, and its workgroup's threads and
/// rows. None was timed.
const MATVEC_ROWS: usize = 8;
const MATVEC_THREADS: usize = 64;
const MATVEC_LINES: usize = 4;

/// A layer's weights, `[outputs, inputs]` with rows padded to `stride`.
#[derive(Clone, Copy, Debug)]
pub(super) struct WeightMatrix {
    pub weights: BufferView,
    pub bias: Option<BufferView>,
    pub inputs: usize,
    pub outputs: usize,
    pub stride: usize,
    /// One for each output, and any for the scales of the inputs.
    pub lines: usize,
}

/// A block of parameters whose gradient is the sum over positions of `left ⊗ right`.
pub(super) struct Outer {
    pub left: BufferView,
    pub height: usize,
    pub right: BufferView,
    pub width: usize,
    /// Where the weights, and any bias that `left` is the gradient of, lie in the flat parameters.
    pub weights: usize,
    pub bias: Option<usize>,
    /// As in a [`Linear`](crate::lower::Linear).
    pub taps: usize,
}

impl WeightMatrix {
    pub fn extent(&self) -> Extent {
        Extent::matrix(self.lines, self.stride)
    }
}

impl MatmulTile {
    fn side(self) -> usize {
        match self {
            Self::Small => 32,
            Self::Medium => 64,
            Self::Large => 128,
        }
    }

    fn count(self, height: usize, width: usize) -> usize {
        height.div_ceil(self.side()) * width.div_ceil(self.side())
    }
}

impl Planner {
    /// `output = activation(input·weightsᵀ + bias)` for each direction; zero at masked steps.
    pub(super) fn project(
        &self,
        plan: &mut Plan,
        (positions, directions): (Positions, usize),
        (input, output): (BufferView, BufferView),
        matrix: WeightMatrix,
        activation: Activation,
    ) {
        let size = [positions.count(), matrix.outputs, matrix.inputs];
        let dispatch = match self.matrix_tile(size[0], directions, &matrix) {
            Some(tile) => {
                let (rows, stride) = (size[0].next_multiple_of(tile.down), matrix.stride);
                let halves = BufferView::matrix(Slot::Halves, directions * rows, stride)
                    .of(BufferElement::Half)
                    .with_z_stride(rows * stride);
                plan.push(
                    elements("halve", Positions { flags: None, ..positions }, stride)
                        .read_over("input", input, positions.extent(matrix.inputs))
                        .write("output", halves.with_step_stride(positions.rows * stride))
                        .number("k", matrix.inputs)
                        .z_count(directions),
                );
                let lines = Extent::matrix(matrix.outputs.next_multiple_of(COLUMNS), stride);
                self.product(
                    "matmul_cooperative",
                    "forward",
                    positions,
                    [size[0], size[1], stride],
                    directions,
                )
                .read_over("halves", halves, Extent::matrix(rows, stride))
                .read_over("weights", matrix.weights.unpacked(), lines)
                .constant("cooperative", tile.value())
                .workgroups(rows / tile.down * size[1].div_ceil(tile.across))
            }
            None => {
                let is_few = positions.steps == 1 && positions.rows <= MATVEC_ROWS;
                let product = if is_few && self.tuning.matmul.is_none() {
                    self.product("matvec", "forward", positions, size, directions)
                        .constant("threads", MATVEC_THREADS)
                        .constant("lines", MATVEC_LINES)
                        .workgroups(size[0].div_ceil(MATVEC_LINES) * size[1].div_ceil(4))
                } else {
                    let tile = self.matmul_tile(size[0], size[1], directions);
                    self.matmul("forward", tile, positions, size, (directions, size[2]))
                };
                product
                    .read_over("input", input.widened(size[2]), positions.extent(size[2]))
                    .read_over("weights", matrix.weights, matrix.extent())
            }
        };
        plan.push(
            dispatch
                .read_over("bias", matrix.bias, Extent::matrix(1, size[1]))
                .write_over("output", output.widened(size[1]), positions.extent(size[1]))
                .constant("activation", [activation_value(activation)]),
        );
    }

    /// `output = gradient·weights`; zero at masked steps.
    pub(super) fn project_backward(
        &self,
        positions: Positions,
        gradient: BufferView,
        matrix: WeightMatrix,
        output: BufferView,
    ) -> Dispatch {
        let size = [positions.count(), matrix.inputs, matrix.outputs];
        let tile = self.matmul_tile(size[0], size[1], 1);
        self.matmul("input_gradient", tile, positions, size, (1, size[2]))
            .read_over("input", gradient.widened(size[2]), positions.extent(size[2]))
            .read_over("weights", matrix.weights, matrix.extent())
            .write_over("output", output.widened(size[1]), positions.extent(size[1]))
            .constant("activation", [activation_value(Activation::Linear)])
    }

    /// Adds to the parameters' gradients with one product over all positions. The sum is split
    /// until the chip is full, since the result alone is often only a few tiles.
    pub(super) fn add_outer(
        &self,
        plan: &mut Plan,
        positions: Positions,
        outer: &Outer,
        flow: BackwardScope,
    ) {
        let Outer { left, height, right, width, weights, bias, taps } = *outer;
        if let Some(total) = bias.and_then(|bias| self.gradient_total(bias, flow)) {
            add_column_sums(plan, (positions, height), left, total, false);
        }
        let Some(total) = self.gradient_total(weights, flow) else { return };
        let k = positions.count();
        let tile = self.matmul_tile(height, width, k.div_ceil(4 * SPANS.start()));
        let wanted = (2 * self.profile.multiprocessors / tile.count(height, width)).max(1);
        let span = k.div_ceil(wanted).clamp(*SPANS.start(), *SPANS.end());
        let most_splits = (self.profile.binding_floats() / (height * width)).max(1);
        let span = k.div_ceil(k.div_ceil(span).min(most_splits)).next_multiple_of(32);
        let splits = k.div_ceil(span);

        let mut partials = BufferView::matrix(Slot::Partials(0), splits, height * width);
        let output = partials.with_row_stride(width).with_z_stride(height * width);
        plan.push(
            self.matmul("weight_gradient", tile, positions, [height, width, k], (splits, span))
                .read_over("input", left.widened(height), positions.extent(height))
                .read_over("other", right.widened(width), positions.extent(width))
                .write_over("output", output.widened(width), Extent::matrix(height, width))
                .constant("activation", [activation_value(Activation::Linear)]),
        );
        if taps > 1 {
            let (channels, ordered) = (width / taps, partials.in_slot(Slot::Reordered));
            let lines = Positions { rows: splits * height, steps: channels, flags: None };
            let [from, to] = [(partials, 1), (ordered, taps)]
                .map(|(tensor, apart)| tensor.with_row_stride(width).with_step_stride(apart));
            let reach = lines.extent((taps - 1) * channels + 1);
            plan.push(fill(lines, taps, to, channels, false).read_over("input", from, reach));
            partials = ordered;
        }
        add_column_sums(plan, (Positions::rows(splits), height * width), partials, total, false);
    }

    /// The tile on the matrix units, if the weights are padded for them and they are worth the
    /// dispatch that rounds the input.
    fn matrix_tile(
        &self,
        height: usize,
        directions: usize,
        matrix: &WeightMatrix,
    ) -> Option<MatrixTile> {
        let tile = MatrixTile::of_matmul(&self.profile)?;
        let halves = directions * height.next_multiple_of(tile.down) * matrix.stride;
        let suits = self.outline.padded
            && matrix.stride.is_multiple_of(K_TILE)
            && height >= 32
            && halves / 2 <= self.profile.binding_floats();
        (suits && self.tuning.matmul.is_none()).then_some(tile)
    }

    /// The largest tile that fits the registers, is mostly used, and still gives most
    /// multiprocessors work.
    fn matmul_tile(&self, height: usize, width: usize, z_count: usize) -> MatmulTile {
        let suits = |tile: &MatmulTile| {
            (*tile != MatmulTile::Large || self.profile.thread_registers >= LARGE_REGISTERS)
                && 2 * height.min(width) > tile.side()
                && 4 * tile.count(height, width) * z_count >= 3 * self.profile.multiprocessors
        };
        let best = || [MatmulTile::Large, MatmulTile::Medium].into_iter().find(suits);
        self.tuning.matmul.or_else(best).unwrap_or(MatmulTile::Small)
    }

    fn matmul(
        &self,
        form: &'static str,
        tile: MatmulTile,
        positions: Positions,
        [height, width, k]: [usize; 3],
        (z_count, span): (usize, usize),
    ) -> Dispatch {
        let long = span > if form == "weight_gradient" { *SPANS.end() } else { LONG_SUM };
        // A long sum needs twice the registers for its sums.
        let tile = if long && tile == MatmulTile::Large { MatmulTile::Medium } else { tile };
        // With their padding, the deeper tiles are just past the 16 KiB that WebGPU gives by default.
        let roomy = self.profile.workgroup_bytes >= 20 << 10;
        let (k_tile, blocks) = match tile {
            MatmulTile::Small => (32, 1),
            MatmulTile::Medium => (if roomy { 32 } else { 16 }, 1),
            // At 8 the gradients fit 128 registers, so two workgroups share a multiprocessor.
            MatmulTile::Large => (if roomy && form == "forward" { 16 } else { 8 }, 2),
        };
        let unroll = if long || self.profile.unroll > 1 { k_tile / 4 } else { 1 };
        let share = span.min(k) as f64 / k as f64;
        let dispatch = self.product("matmul", form, positions, [height, width, k], z_count);
        let work = dispatch.work.scaled(share);
        dispatch
            .number("span", span)
            .constant("side", tile.side())
            .constant("k_tile", k_tile)
            .constant("blocks", blocks)
            .constant("long", long)
            .constant("unroll", unroll)
            .workgroups(tile.count(height, width))
            .doing(work)
    }

    /// What `parts/epilogue.wgsl` needs of the sizes.
    fn product(
        &self,
        name: &'static str,
        form: &'static str,
        positions: Positions,
        [height, width, k]: [usize; 3],
        z_count: usize,
    ) -> Dispatch {
        let dispatch = Dispatch::new(name)
            .over(positions, width)
            .number("height", height)
            .number("k", k)
            .constant("form", form)
            .z_count(z_count);
        let [m, n, k, copies] = [height, width, k, z_count].map(|size| size as f64);
        let bytes = copies * (4.0 * m * (k + n) + self.precision.bytes() as f64 * n * k);
        dispatch.doing(Work { multiplies: copies * m * n * k, bytes, ..Work::default() })
    }
}
