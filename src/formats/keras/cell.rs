//! One Keras cell's variables, in the plain layout or in cuDNN's.

use ndarray::{Array2, ArrayView2, Axis, Ix2};

use super::store::Variable;
use crate::formats::tensor::with_rank;
use crate::{Cell, GruReset, Result, Rule};

/// Variables whose shapes fit a cell.
#[derive(Clone)]
pub(super) struct CellVariables {
    /// The usual rule for these shapes.
    pub rule: Rule,
    pub inputs: usize,
    pub units: usize,
    /// cuDNN's layout, which implies the usual activations.
    pub is_cudnn: bool,
    variables: Vec<Variable>,
}

impl CellVariables {
    /// Takes a kernel, a recurrent kernel and any bias off the front of the list.
    pub fn take(list: &mut &[Variable]) -> Option<Self> {
        let (&[inputs, columns], &[units, same]) = (list.first()?.shape(), list.get(1)?.shape())
        else {
            return None;
        };
        let fits = |rule: &Rule| rule.gates() * units == columns && columns == same;
        let mut rule = [Rule::ELMAN, Rule::GRU, Rule::LSTM].into_iter().find(fits)?;
        // The next cell's kernel can have the shape of a GRU's two biases.
        let is_bias = |next: &&Variable| next.may_be("bias") && !next.path.ends_with("/0");
        let bias = list.get(2).filter(is_bias).map(Variable::shape);
        let is_cudnn = rule != Rule::ELMAN && bias == Some(&[2 * columns]);
        match (&mut rule, bias) {
            (Rule::Gru { reset, .. }, Some(&[length])) if length == columns => {
                *reset = GruReset::Before
            }
            (Rule::Gru { .. }, Some(&[2, length])) | (_, Some(&[length])) if length == columns => {}
            (_, None) => {}
            _ if is_cudnn => {}
            _ => return None,
        }
        let variables = list.split_off(..2 + usize::from(bias.is_some()))?.to_vec();
        variables[1].may_be("recurrent_kernel").then_some(Self {
            rule,
            inputs,
            units,
            is_cudnn,
            variables,
        })
    }

    pub fn has_bias(&self) -> bool {
        self.variables.len() == 3
    }

    pub fn build(&self, rule: Rule) -> Result<Cell> {
        let (kernel, recurrent) = (matrix(&self.variables[0])?, matrix(&self.variables[1])?);
        let bias = self.variables.get(2).and_then(|bias| bias.values.as_ref()).map(|bias| {
            let shape = (bias.len() / kernel.ncols(), kernel.ncols());
            bias.view().into_shape_with_order(shape).expect("the shape was checked")
        });
        let mut cell = Cell::from_keras(rule, kernel, recurrent, bias)?;
        if self.is_cudnn {
            untangle(&mut cell.input_weights, self.units);
            untangle(&mut cell.recurrent_weights, self.units);
        }
        Ok(cell)
    }
}

/// A cuDNN layer stores each gate's `[units, inputs]` matrix row by row under Keras' shape, so the
/// transposition that suits a plain layer is undone.
fn untangle(weights: &mut Array2<f32>, units: usize) {
    for mut block in weights.axis_chunks_iter_mut(Axis(0), units) {
        let stored: Vec<f32> = block.t().iter().copied().collect();
        block.iter_mut().zip(stored).for_each(|(target, value)| *target = value);
    }
}

pub(super) fn matrix(variable: &Variable) -> Result<ArrayView2<'_, f32>> {
    let values = variable.values.as_ref().expect("only variables with a shape are planned");
    with_rank::<_, Ix2>(values.view(), &variable.path)
}
