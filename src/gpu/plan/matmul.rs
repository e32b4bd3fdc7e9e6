//! Dispatches of the matrix product, in its three forms.

use super::cooperative::MatrixTile;
use super::dispatch::{Dispatch, Work};
use super::small::add_column_sums;
use super::tensor::{Sites, Slot, Tensor};
use super::{Plan, Planner};
use crate::Activation;
use crate::gpu::shader::activation_value;
use crate::gpu::{MatmulTile, Precision};

/// Lavapipe ends a shader's loops after 65,535 trips, so a longer sum than this takes each slab
/// in one trip.
const LONG_SUM: usize = 1 << 15;
/// Sites that one workgroup sums for a weight gradient; the least pays for its partial tile.
const SPANS: std::ops::RangeInclusive<usize> = 128..=LONG_SUM;

/// A layer's weights, `[outputs, inputs]` with rows padded to whole quads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrix {
    pub weights: Tensor,
    pub bias: Option<Tensor>,
    pub inputs: usize,
    pub outputs: usize,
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

impl MatmulTile {
    /// The tile's side, the depth of a slab, and a thread's 4 × 4 blocks along each side.
    fn sizes(self) -> (usize, usize, usize) {
        match self {
            Self::Small => (32, 32, 1),
            Self::Medium => (64, 32, 1),
            Self::Large => (128, 16, 2),
        }
    }

    fn count(self, height: usize, width: usize) -> usize {
        let (side, ..) = self.sizes();
        height.div_ceil(side) * width.div_ceil(side)
    }
}

impl Planner {
    /// `output = activation(input·weightsᵀ + bias)` in each plane; zero at masked steps.
    pub(super) fn project(
        &self,
        sites: Sites,
        planes: usize,
        (input, output): (Tensor, Tensor),
        matrix: Matrix,
        activation: Activation,
    ) -> Dispatch {
        let size = [sites.count(), matrix.outputs, matrix.inputs];
        let tile = self.matmul_tile(size[0], size[1], planes);
        let mut dispatch = self.matmul("forward", tile, sites, size, (planes, size[2]), activation);
        let wanted =
            self.precision == Precision::F16 && self.tuning.matmul.is_none() && size[0] >= 32;
        if let Some(matrices) = MatrixTile::new(&self.profile, 64, 64).filter(|_| wanted) {
            dispatch.shader.name = "matmul_cooperative";
            let workgroups = size[0].div_ceil(matrices.down) * size[1].div_ceil(matrices.across);
            dispatch = dispatch.constant("cooperative", matrices.value()).workgroups(workgroups);
        }
        dispatch
            .read("input", input.widened(matrix.inputs))
            .read("weights", matrix.weights)
            .read("bias", matrix.bias)
            .write("output", output.widened(matrix.outputs))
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
        self.matmul("input_gradient", tile, sites, size, (1, size[2]), Activation::Linear)
            .read("input", gradient.widened(matrix.outputs))
            .read("weights", matrix.weights)
            .write("output", output.widened(matrix.inputs))
    }

    /// Adds to the parameters' gradients with one product over all sites. The sum is split until
    /// the chip is full, since the result alone is often only a few tiles.
    pub(super) fn add_outer(&self, plan: &mut Plan, sites: Sites, outer: &Outer) {
        let Outer { left, height, right, width, weights, bias } = *outer;
        let depth = sites.count();
        let tile = self.matmul_tile(height, width, depth.div_ceil(4 * SPANS.start()));
        let wanted = (2 * self.profile.multiprocessors / tile.count(height, width))
            .min(self.profile.binding_floats() / (height * width))
            .max(1);
        let span = depth.div_ceil(wanted).next_multiple_of(32).clamp(*SPANS.start(), *SPANS.end());
        let parts = depth.div_ceil(span);

        let partials = Tensor::matrix(Slot::Partials(0), parts, height * width);
        let output = partials.with_row_stride(width).with_plane_stride(height * width);
        plan.push(
            self.matmul(
                "weight_gradient",
                tile,
                sites,
                [height, width, depth],
                (parts, span),
                Activation::Linear,
            )
            .read("input", left.widened(height))
            .read("other", right.widened(width))
            .write("output", output.widened(width)),
        );
        let into = |offset| self.flat(Slot::Gradients).starting(0, 0, offset);
        add_column_sums(plan, (Sites::rows(parts), height * width), partials, into(weights), false);
        if let Some(bias) = bias {
            add_column_sums(plan, (sites, height), left, into(bias), false);
        }
    }

    /// The largest tile that is mostly used and still gives most multiprocessors work.
    fn matmul_tile(&self, height: usize, width: usize, planes: usize) -> MatmulTile {
        let suits = |tile: &MatmulTile| {
            2 * height.min(width) > tile.sizes().0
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
        activation: Activation,
    ) -> Dispatch {
        let (side, slab, blocks) = tile.sizes();
        let [m, n, k, copies] = [height, width, span.min(depth), planes].map(|size| size as f64);
        let bytes = copies * (4.0 * m * (k + n) + self.precision.bytes() as f64 * n * k);
        Dispatch::new("matmul")
            .over(sites)
            .number("height", height)
            .number("width", width)
            .number("depth", depth)
            .number("span", span)
            .constant("form", form)
            .constant("side", side)
            .constant("depth", slab)
            .constant("blocks", blocks)
            .constant("long", span > LONG_SUM)
            .constant(
                "unroll",
                if span > LONG_SUM { slab } else { 1 << self.profile.unroll.min(slab).ilog2() },
            )
            .constant("activation", [activation_value(activation, None)])
            .workgroups(tile.count(height, width))
            .planes(planes)
            .doing(Work { multiplies: copies * m * n * k, bytes, seconds: 0.0 })
    }
}
