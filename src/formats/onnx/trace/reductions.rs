//! Sums, means, maxima and the softmax, over time or over features.

use ndarray::{Axis, Slice};

use super::Tracer;
use super::pointwise::affine;
use super::tensor::{AxisRole, Column, OnnxTensor, StepsOrigin, collapse};
use super::truth::Truth;
use crate::formats::onnx::graph::OnnxNode;
use crate::{Activation, Arithmetic, Operation, Result, Selector};

impl Tracer<'_> {
    pub fn reduce(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let x = self.input(node, 0)?;
        let mut axes = match self.constants.list(node, "axes", 1)? {
            _ if node.operator.starts_with("Global") => Vec::from_iter(2..x.rank()),
            Some(axes) if !axes.is_empty() => {
                axes.iter().map(|&axis| node.axis(axis, x.rank())).collect::<Result<_>>()?
            }
            _ if node.integer("noop_with_empty_axes", 0) != 0 => Vec::new(),
            _ => Vec::from_iter(0..x.rank()),
        };
        axes.sort_unstable();
        axes.dedup();
        let negative = Some(affine(-1.0, 0.0));
        let (before, selector, after) = match &*node.operator {
            "ReduceSum" => (None, Selector::Sum, None),
            "ReduceMean" | "GlobalAveragePool" => (None, Selector::Mean, None),
            "ReduceMax" | "GlobalMaxPool" => (None, Selector::Max, None),
            "ReduceMin" => (negative, Selector::Max, negative),
            "ReduceSumSquare" => (Some(Activation::Square), Selector::Sum, None),
            "ReduceL2" => (Some(Activation::Square), Selector::Sum, Some(Activation::Sqrt)),
            "ReduceL1" => (Some(Activation::Abs), Selector::Sum, None),
            _ => return Err(node.unsupported()),
        };
        let x = self.activate(node, x, before.as_slice())?;
        let y = self.reduce_axes(node, x, &axes, selector)?;
        let y = self.activate(node, y, after.as_slice())?;
        let dropped = axes.into_iter().rev().filter(|_| node.integer("keepdims", 1) == 0);
        Ok(dropped.fold(y, OnnxTensor::without_axis))
    }

    /// The axes stay, with size 1.
    pub fn reduce_axes(
        &mut self,
        node: &OnnxNode,
        mut x: OnnxTensor,
        axes: &[usize],
        selector: Selector,
    ) -> Result<OnnxTensor> {
        let (time, features): (Vec<usize>, Vec<_>) =
            axes.iter().partition(|&&it| x.roles[it] == AxisRole::Time);
        for &axis in &features {
            x = self.as_features(node, x, axis, None)?;
        }
        let count: usize = features.iter().map(|&axis| x.extent(axis)).product();
        if count > 1
            && count == x.columns.len()
            && (selector != Selector::Max || self.mask_of_features(&x).is_some())
        {
            x = self.sum_features(node, x, selector)?;
        }
        for axis in features {
            x = self.reduce_features(node, x, axis, selector)?;
        }
        if time.is_empty() {
            return Ok(x);
        }
        if x.steps.is_some_and(|steps| steps.origin == StepsOrigin::Fixed && steps.example == 1) {
            return self.pin(node, x, None);
        }
        Ok(self.each_feature(node, x, |this, x| this.layer(node, selector, &[x]))?.0.timeless())
    }

    /// The mask that some feature of the tensor marks as valid, if it compares an input with padding.
    fn mask_of_features(&self, x: &OnnxTensor) -> Option<crate::formats::draft::MaskSource> {
        let value = x.value().filter(|&value| self.layers.width(value) == x.columns.len())?;
        if let Some((Truth::Differs(mask), false)) = self.truth_of(value) {
            Some(mask)
        } else {
            None
        }
    }

    /// Over all features.
    fn sum_features(
        &mut self,
        node: &OnnxNode,
        mut x: OnnxTensor,
        selector: Selector,
    ) -> Result<OnnxTensor> {
        let (mask, count) = (self.mask_of_features(&x), x.columns.len());
        let y = match (mask, x.steps, selector) {
            (Some(mask), Some(steps), Selector::Max) => self.valid(node, mask, steps)?,
            _ => {
                let columns = self.operand(node, &x.list(), [])?;
                let all = self.value(node, &columns)?;
                self.layer(node, Operation::SumFeatures, &[all])?
            }
        };
        if let (Some(mask), Selector::Sum) = (mask, selector) {
            self.layers.truths.insert(y, Truth::Count(mask));
        }
        (0..x.rank()).for_each(|axis| collapse(&mut x.columns, axis));
        let share = if selector == Selector::Mean { (count as f32).recip() } else { 1.0 };
        self.activate(node, x.with_list(vec![Column::Of(y, 0)]), &[affine(share, 0.0)])
    }

    /// Over one axis, as steps of their own if the tensor has none, and otherwise by halves.
    fn reduce_features(
        &mut self,
        node: &OnnxNode,
        mut x: OnnxTensor,
        axis: usize,
        selector: Selector,
    ) -> Result<OnnxTensor> {
        let count = x.extent(axis);
        if count > 2 && x.steps.is_none() {
            let x = self.as_time(node, x, axis)?;
            return self.reduce_axes(node, x, &[axis], selector);
        }
        let how = if selector == Selector::Max { Arithmetic::Maximum } else { Arithmetic::Add };
        let mut odd = Vec::new();
        while x.extent(axis) > 1 {
            let half = x.extent(axis) / 2;
            let part = |range| OnnxTensor {
                columns: x.columns.clone().slice_axis_move(Axis(axis), Slice::from(range)),
                ..x.clone()
            };
            odd.extend((x.extent(axis) % 2 == 1).then(|| part(2 * half..2 * half + 1)));
            x = self.arithmetic(node, how, [part(0..half), part(half..2 * half)])?;
        }
        let y = odd.into_iter().try_fold(x, |y, rest| self.arithmetic(node, how, [y, rest]))?;
        let share = if selector == Selector::Mean { (count as f32).recip() } else { 1.0 };
        self.activate(node, y, &[affine(share, 0.0)])
    }

    pub fn softmax(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let x = self.input(node, 0)?;
        let (shape, mut axis) =
            (self.shape(&x), node.axis(self.graph.softmax_axis(node), x.rank())?);
        // Before opset 13 a softmax ran over every axis from its own onwards.
        if self.graph.opset < 13 {
            let mut long = (axis..x.rank()).filter(|&axis| shape[axis] > 1);
            axis = long.next().unwrap_or(x.rank() - 1);
            if long.next().is_some() {
                return Err(node.refuse("runs over several axes"));
            }
        }
        let function = node.activation().expect("a softmax is one");
        if x.roles[axis] != AxisRole::Time {
            return self.along(node, x, (axis, None), |this, columns| {
                let x = this.value(node, columns)?;
                this.layer(node, function, &[x])
            });
        }
        if function == Activation::Softmax {
            return Ok(self
                .each_feature(node, x, |this, x| {
                    this.layer(node, Operation::SoftmaxOverTime, &[x])
                })?
                .0);
        }
        let largest = self.reduce_axes(node, x.clone(), &[axis], Selector::Max)?;
        let shifted = self.arithmetic(node, Arithmetic::Subtract, [x, largest])?;
        let powers = self.activate(node, shifted.clone(), &[Activation::Exp])?;
        let total = self.reduce_axes(node, powers, &[axis], Selector::Sum)?;
        let logarithm = self.activate(node, total, &[Activation::Log])?;
        self.arithmetic(node, Arithmetic::Subtract, [shifted, logarithm])
    }
}
