//! Arithmetic on constants.

use ndarray::{Array1, Axis, Zip, arr0};

use super::constants::{Constants, Repeated, common_shape};
use super::graph::OnnxNode;
use super::stored::{Literal, LiteralValues};
use crate::Result;

/// A function of up to three numbers.
type ScalarRule = fn(f64, f64, f64) -> f64;

impl OnnxNode {
    /// What it does to each number, if it is such an operator. Truth values are 0 and 1.
    pub fn scalar_rule(&self) -> Option<ScalarRule> {
        Some(match &*self.operator {
            "Add" => |a, b, _| a + b,
            "Sub" => |a, b, _| a - b,
            "Mul" | "And" => |a, b, _| a * b,
            "Div" => |a, b, _| a / b,
            "Pow" => |a, b, _| a.powf(b),
            "Max" | "Or" if self.input_slots() <= 3 => |a, b, c| a.max(b).max(c),
            "Min" if self.input_slots() <= 3 => |a, b, c| a.min(b).min(c),
            "Equal" => |a, b, _| f64::from(a == b),
            "Less" => |a, b, _| f64::from(a < b),
            "Greater" => |a, b, _| f64::from(a > b),
            "LessOrEqual" => |a, b, _| f64::from(a <= b),
            "GreaterOrEqual" => |a, b, _| f64::from(a >= b),
            "Not" => |a, _, _| f64::from(a == 0.0),
            "Neg" => |a, _, _| -a,
            "Abs" => |a, _, _| a.abs(),
            "Floor" => |a, _, _| a.floor(),
            "Ceil" => |a, _, _| a.ceil(),
            "Sqrt" => |a, _, _| a.sqrt(),
            "Reciprocal" => |a, _, _| a.recip(),
            "Exp" => |a, _, _| a.exp(),
            "Where" => |test, a, b| if test != 0.0 { a } else { b },
            _ => return None,
        })
    }

    pub fn compares(&self) -> bool {
        matches!(&*self.operator, "Equal" | "Less" | "Greater" | "LessOrEqual" | "GreaterOrEqual")
    }
}

impl Constants<'_> {
    pub(super) fn arithmetic(&mut self, node: &OnnxNode) -> Result<Literal> {
        let rule = node.scalar_rule().ok_or_else(|| node.unsupported())?;
        let (mut operands, mut is_integer) = (Vec::new(), true);
        for id in node.inputs().take(3) {
            let operand = self.get(node, id)?;
            self.charge::<f64>(operand.shape())?;
            is_integer &= matches!(operand, Literal::Integers(_));
            operands.push(operand.wide());
        }
        let result = self.elementwise(node, &operands, rule)?;
        Ok(match is_integer || node.compares() {
            true => Literal::Integers(result.mapv(|value| value as i64).into()),
            false => Literal::Floats(result.mapv(|value| value as f32).into()),
        })
    }

    pub(super) fn range(&mut self, node: &OnnxNode) -> Result<Literal> {
        let mut numbers = [0.0; 3];
        for (slot, number) in numbers.iter_mut().enumerate() {
            *number = self.get(node, node.input(slot)?)?.single().ok_or_else(|| node.misfit())?;
        }
        let [start, end, step] = numbers;
        let count = ((end - start) / step).ceil() as usize;
        self.charge::<Repeated>(&[count])?;
        let values = Array1::from_shape_fn(count, |index| start + index as f64 * step).into_dyn();
        Ok(match self.get(node, node.input(0)?)? {
            Literal::Integers(_) => Literal::Integers(values.mapv(|value| value as i64).into()),
            Literal::Floats(_) => Literal::Floats(values.mapv(|value| value as f32).into()),
        })
    }

    /// A ReduceProd of a vector of sizes.
    pub(super) fn product(&mut self, node: &OnnxNode) -> Result<LiteralValues<i64>> {
        let sizes = self.integers(node, node.input(0)?)?;
        let has_axes = node.attribute("axes").is_some() || node.optional(1).is_some();
        if !has_axes && node.integer("noop_with_empty_axes", 0) != 0 {
            return Ok(sizes);
        }
        let mut product =
            arr0(sizes.fold(1i64, |product, &it| product.wrapping_mul(it))).into_dyn();
        if node.integer("keepdims", 1) != 0 {
            product.insert_axis_inplace(Axis(0));
        }
        (sizes.ndim() == 1).then(|| product.into()).ok_or_else(|| node.misfit())
    }

    /// Applies a rule to up to three broadcast operands. The first stands in for any that is missing.
    pub fn elementwise<T: Copy, U>(
        &mut self,
        node: &OnnxNode,
        operands: &[LiteralValues<T>],
        rule: fn(T, T, T) -> U,
    ) -> Result<LiteralValues<U>> {
        let shape = operands
            .iter()
            .fold(Vec::new(), |shape, operand| common_shape(&shape, operand.shape()));
        if operands.iter().all(|operand| operand.shape() != shape) {
            self.charge::<Repeated>(&shape)?;
        }
        let view = |at: usize| {
            let operand = operands.get(at).or(operands.first());
            operand.and_then(|operand| operand.broadcast(&*shape)).ok_or_else(|| node.misfit())
        };
        Ok(Zip::from(view(0)?)
            .and(view(1)?)
            .and(view(2)?)
            .map_collect(|&a, &b, &c| rule(a, b, c))
            .into())
    }
}
