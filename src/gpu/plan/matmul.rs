//! Dispatches of the matrix product, in its three forms.

use super::cooperative::{COLUMNS, K_TILE, MatrixTile};
use super::dispatch::{Dispatch, Work};
use super::small::{add_column_sums, elements};
use super::tensor::{Extent, Sites, Slot, Tensor};
use super::{Flow, Plan, Planner};
use crate::Activation;
use crate::gpu::MatmulTile;
use crate::gpu::shader::{Element, activation_value};

/// Lavapipe ends a shader's loops after 65,535 iterations, so a longer sum than this takes each
/// K-tile in one.
const LONG_SUM: usize = 1 << 15;
/// Positions that one workgroup sums for a weight gradient. The least pays for its partial tile,
/// and the most keeps a running sum of equal terms within 5e-5.
const SPANS: std::ops::RangeInclusive<usize> = 128..=2048;
/// What the large tile takes of a thread's registers, at most.
const LARGE_REGISTERS: usize = 224;

/// A layer's weights, `[outputs, inputs]` with rows padded to `stride`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrix {
    pub weights: Tensor,
    pub bias: Option<Tensor>,
    pub inputs: usize,
    pub outputs: usize,
    pub stride: usize,
}

/// A block of parameters whose gradient is the sum over sites of `left ⊗ right`.
pub(super) struct Outer {
    pub left: Tensor,
    pub height: usize,
    pub right: Tensor,
    pub width: usize,
    /// Where the weights, and any bias that `left` is the gradient of, lie in the flat parameters.
    pub weights: usize,
    pub bias: Option<usize>,
}

impl Matrix {
    pub fn extent(&self) -> Extent {
        Extent::matrix(self.outputs, self.inputs.next_multiple_of(4))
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
    /// `output = activation(input·weightsᵀ + bias)` in each plane; zero at masked steps.
    pub(super) fn project(
        &self,
        plan: &mut Plan,
        (sites, planes): (Sites, usize),
        (input, output): (Tensor, Tensor),
        matrix: Matrix,
        activation: Activation,
    ) {
        let size = [sites.count(), matrix.outputs, matrix.inputs];
        let dispatch = match self.matrix_tile(size[0], planes, &matrix) {
            Some(tile) => {
                let (rows, stride) = (size[0].next_multiple_of(tile.down), matrix.stride);
                let halves = Tensor::matrix(Slot::Halves, planes * rows, stride)
                    .of(Element::Half)
                    .with_plane_stride(rows * stride);
                plan.push(
                    elements("halve", Sites { words: None, ..sites }, stride)
                        .read_over("input", input, sites.extent(matrix.inputs))
                        .write("output", halves.with_step_stride(sites.rows * stride))
                        .number("depth", matrix.inputs)
                        .planes(planes),
                );
                let lines = Extent::matrix(matrix.outputs.next_multiple_of(COLUMNS), stride);
                self.product(
                    "matmul_cooperative",
                    "forward",
                    sites,
                    [size[0], size[1], stride],
                    planes,
                )
                .read_over("halves", halves, Extent::matrix(rows, stride))
                .read_over("weights", matrix.weights.unpacked(), lines)
                .constant("cooperative", tile.value())
                .workgroups(rows / tile.down * size[1].div_ceil(tile.across))
            }
            None => {
                let tile = self.matmul_tile(size[0], size[1], planes);
                self.matmul("forward", tile, sites, size, (planes, size[2]))
                    .read_over("input", input.widened(size[2]), sites.extent(size[2]))
                    .read_over("weights", matrix.weights, matrix.extent())
            }
        };
        plan.push(
            dispatch
                .read_over("bias", matrix.bias, Extent::matrix(1, size[1]))
                .write_over("output", output.widened(size[1]), sites.extent(size[1]))
                .constant("activation", [activation_value(activation, None)]),
        );
    }

    /// `output = gradient·weights`; zero at masked steps.
    pub(super) fn project_back(
        &self,
        sites: Sites,
        gradient: Tensor,
        matrix: Matrix,
        output: Tensor,
    ) -> Dispatch {
        let size = [sites.count(), matrix.inputs, matrix.outputs];
        let tile = self.matmul_tile(size[0], size[1], 1);
        self.matmul("input_gradient", tile, sites, size, (1, size[2]))
            .read_over("input", gradient.widened(size[2]), sites.extent(size[2]))
            .read_over("weights", matrix.weights, matrix.extent())
            .write_over("output", output.widened(size[1]), sites.extent(size[1]))
            .constant("activation", [activation_value(Activation::Linear, None)])
    }

    /// Adds to the parameters' gradients with one product over all sites. The sum is split until
    /// the chip is full, since the result alone is often only a few tiles.
    pub(super) fn add_outer(&self, plan: &mut Plan, sites: Sites, outer: &Outer, flow: &Flow) {
        let Outer { left, height, right, width, weights, bias } = *outer;
        let depth = sites.count();
        let tile = self.matmul_tile(height, width, depth.div_ceil(4 * SPANS.start()));
        let wanted = (2 * self.profile.multiprocessors / tile.count(height, width)).max(1);
        let span = depth.div_ceil(wanted).clamp(*SPANS.start(), *SPANS.end());
        let most_parts = (self.profile.binding_floats() / (height * width)).max(1);
        let span = depth.div_ceil(depth.div_ceil(span).min(most_parts)).next_multiple_of(32);
        let parts = depth.div_ceil(span);

        let partials = Tensor::matrix(Slot::Partials(0), parts, height * width);
        let output = partials.with_row_stride(width).with_plane_stride(height * width);
        plan.push(
            self.matmul("weight_gradient", tile, sites, [height, width, depth], (parts, span))
                .read_over("input", left.widened(height), sites.extent(height))
                .read_over("other", right.widened(width), sites.extent(width))
                .write_over("output", output.widened(width), Extent::matrix(height, width))
                .constant("activation", [activation_value(Activation::Linear, None)]),
        );
        let into = |offset| {
            let lost = flow.compensated.then(|| self.compensation(offset));
            (self.flat(Slot::Gradients).starting(0, 0, offset), lost)
        };
        add_column_sums(plan, (Sites::rows(parts), height * width), partials, into(weights), false);
        if let Some(bias) = bias {
            add_column_sums(plan, (sites, height), left, into(bias), false);
        }
    }

    /// The tile on the matrix units, if the weights are padded for them and they are worth the
    /// dispatch that rounds the input.
    fn matrix_tile(&self, height: usize, planes: usize, matrix: &Matrix) -> Option<MatrixTile> {
        let tile = MatrixTile::of_matmul(&self.profile)?;
        let halves = planes * height.next_multiple_of(tile.down) * matrix.stride;
        let suits = self.outline.padded
            && matrix.stride.is_multiple_of(K_TILE)
            && height >= 32
            && halves / 2 <= self.profile.binding_floats();
        (suits && self.tuning.matmul.is_none()).then_some(tile)
    }

    /// The largest tile that fits the registers, is mostly used, and still gives most
    /// multiprocessors work.
    fn matmul_tile(&self, height: usize, width: usize, planes: usize) -> MatmulTile {
        let suits = |tile: &MatmulTile| {
            (*tile != MatmulTile::Large || self.profile.thread_registers >= LARGE_REGISTERS)
                && 2 * height.min(width) > tile.side()
                && 4 * tile.count(height, width) * planes >= 3 * self.profile.multiprocessors
        };
        let best = || [MatmulTile::Large, MatmulTile::Medium].into_iter().find(suits);
        self.tuning.matmul.or_else(best).unwrap_or(MatmulTile::Small)
    }

    fn matmul(
        &self,
        form: &'static str,
        tile: MatmulTile,
        sites: Sites,
        [height, width, depth]: [usize; 3],
        (planes, span): (usize, usize),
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
        let share = span.min(depth) as f64 / depth as f64;
        let dispatch = self.product("matmul", form, sites, [height, width, depth], planes);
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
        sites: Sites,
        [height, width, depth]: [usize; 3],
        planes: usize,
    ) -> Dispatch {
        let [m, n, k, copies] = [height, width, depth, planes].map(|size| size as f64);
        let bytes = copies * (4.0 * m * (k + n) + self.precision.bytes() as f64 * n * k);
        Dispatch::new(name)
            .over(sites, width)
            .number("height", height)
            .number("depth", depth)
            .constant("form", form)
            .planes(planes)
            .doing(Work { multiplies: copies * m * n * k, bytes, ..Work::default() })
    }
}
