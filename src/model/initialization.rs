//! The ways in which a builder draws weights.

use ndarray::{Array, Array1, Array2, ArrayViewMut2, Axis, Dimension, IntoDimension, s};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::{Cell, Rule, limits};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Initialization {
    /// PyTorch's default.
    #[default]
    Uniform,
    Glorot,
    Orthogonal,
}

impl Initialization {
    /// Draws some blocks of `[rows, columns]`, one under the other. `taps` columns belong
    /// to each input, and `bound` is PyTorch's.
    pub fn weights(
        self,
        (blocks, rows, columns): (usize, usize, usize),
        taps: usize,
        bound: f32,
        random: &mut Xoshiro256PlusPlus,
    ) -> Result<Array2<f32>> {
        let shape = (blocks * rows, columns);
        match self {
            Self::Uniform => uniform(shape, bound, random),
            Self::Glorot => {
                uniform(shape, (6.0 / (shape.0 * taps + columns) as f32).sqrt(), random)
            }
            Self::Orthogonal => {
                let mut weights = limits::zeros("a random array", shape)?;
                for block in weights.axis_chunks_iter_mut(Axis(0), rows.max(1)) {
                    fill_orthogonal(block, random)?;
                }
                Ok(weights)
            }
        }
    }

    pub fn bias(
        self,
        rows: usize,
        bound: f32,
        random: &mut Xoshiro256PlusPlus,
    ) -> Result<Array1<f32>> {
        if self == Self::Uniform { uniform(rows, bound, random) } else { Ok(Array1::zeros(rows)) }
    }
}

/// Values drawn evenly from within `±bound`.
pub(super) fn uniform<D: Dimension>(
    shape: impl IntoDimension<Dim = D>,
    bound: f32,
    random: &mut Xoshiro256PlusPlus,
) -> Result<Array<f32, D>> {
    let mut values = limits::zeros("a random array", shape)?;
    values.mapv_inplace(|_| (2.0 * random.random::<f32>() - 1.0) * bound);
    Ok(values)
}

/// Makes the rows or the columns, whichever are fewer, orthonormal: Gram–Schmidt on normal vectors.
/// A library's QR would round differently from one processor to the next.
fn fill_orthogonal(block: ArrayViewMut2<f32>, random: &mut Xoshiro256PlusPlus) -> Result<()> {
    let mut block = if block.nrows() > block.ncols() { block.reversed_axes() } else { block };
    let mut basis = Array::from_shape_vec(block.dim(), limits::zeroed("a basis", block.len())?)
        .expect("it has the block's size");
    basis.mapv_inplace(|_: f64| {
        let radius = (-2.0 * libm::log(1.0 - random.random::<f64>())).sqrt();
        radius * libm::cos(std::f64::consts::TAU * random.random::<f64>())
    });
    for index in 0..basis.nrows() {
        let (earlier, mut own) = basis.multi_slice_mut((s![..index, ..], s![index, ..]));
        for other in earlier.outer_iter() {
            let overlap = own.dot(&other);
            own.scaled_add(-overlap, &other);
        }
        own /= own.dot(&own).sqrt();
    }
    block.zip_mut_with(&basis, |weight, &value| *weight = value as f32);
    Ok(())
}

impl Cell {
    /// Makes the biases of the forget gate, which is named `f`, add up to this.
    pub(super) fn set_forget_bias(&mut self, bias: f32) -> Result<()> {
        let (equations, units) = (self.equations(), self.units());
        let block = |names: &[String]| {
            names.iter().position(|name| name == "f").map(|at| s![at * units..(at + 1) * units])
        };
        if let Some((all, own)) = self.recurrent_bias.as_mut().zip(block(equations.products())) {
            all.slice_mut(own).fill(0.0);
        }
        let shift = equations.vectors().position(|name| name == "shift_f");
        let is_coupled = matches!(self.rule, Rule::Lstm { coupled: true, .. });
        match (
            self.vectors.as_mut().zip(shift),
            self.input_bias.as_mut().zip(block(equations.inputs())),
        ) {
            (Some((vectors, row)), _) if bias.is_finite() => vectors.row_mut(row).fill(bias),
            (_, Some((all, own))) if bias.is_finite() && !is_coupled => {
                all.slice_mut(own).fill(bias)
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "a forget bias must be finite, on a cell whose forget gate has a bias; got \
                     {bias} for `{}`",
                    equations.name()
                )));
            }
        }
        Ok(())
    }
}
