//! Makes an axis what a node needs it to be: time, the batch, or the only features.

use ndarray::{ArrayD, Axis};

use super::Tracer;
use super::layers::natural_order;
use super::tensor::{
    AxisRole, Column, OnnxTensor, Steps, StepsOrigin, collapse, columns_of, is_uniform,
};
use crate::formats::onnx::graph::OnnxNode;
use crate::{Layer, Operation, Result, Value, limits};

impl OnnxNode {
    pub(super) fn mixes_rows(&self) -> crate::Error {
        self.refuse("works across the rows of the batch, or mixes them with time or the features")
    }
}

impl Tracer<'_> {
    /// Puts the steps in the graph's order.
    pub fn in_order(&mut self, node: &OnnxNode, x: OnnxTensor) -> Result<OnnxTensor> {
        if !x.is_flipped {
            return Ok(x);
        }
        let x = OnnxTensor { is_flipped: false, ..x };
        Ok(self.each_feature(node, x, |this, x| this.assist(node, Operation::Reverse, &[x]))?.0)
    }

    /// Turns time into features, which ties the model to one length: `count`, or else the example's.
    pub fn pin(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        count: Option<usize>,
    ) -> Result<OnnxTensor> {
        let Some(steps) = x.steps else { return Ok(x) };
        let Some(count) =
            count.filter(|_| steps.is_open).or((!steps.is_open).then_some(steps.example))
        else {
            return Err(node.refuse(
                "treats the steps as features, which needs their number; export with a fixed length, or \
                 give an example: `Selection::example`, or a .npz input",
            ));
        };
        let axis = match x.time_axis() {
            Some(axis) if x.roles[axis] == AxisRole::Time || self.rows == 1 => Some(axis),
            _ if count == 1 => None,
            _ => return Err(node.mixes_rows()),
        };
        if count == 0 || count.saturating_mul(x.columns.len()) > limits::FEATURES {
            return Err(node.refuse("makes too many features of its steps, or none"));
        }
        self.conversions += usize::from(steps.origin != StepsOrigin::Fixed);
        let x = self.in_order(node, x)?;
        let varies =
            |column: &Column| column.value().is_some_and(|it| self.layers.facts(it).has_steps);
        let (mut x, width) = match x.columns.iter().any(varies) {
            true => {
                let width = x.columns.len();
                (self.each_feature(node, x, |this, x| this.flatten(node, x, count))?.0, width)
            }
            false => (x, 0),
        };
        if let Some(axis) = axis {
            let mut shape = x.columns.shape().to_vec();
            shape[axis] = count;
            let at_step = |mut index: ndarray::IxDyn| {
                let step = std::mem::take(&mut index[axis]);
                match x.columns[index] {
                    Column::Of(value, feature) => Column::Of(value, step * width + feature),
                    number => number,
                }
            };
            self.constants.charge::<Column>(&shape)?;
            x.columns = ArrayD::from_shape_fn(shape, at_step).into();
            x.roles[axis] = AxisRole::Features;
        }
        Ok(x.timeless())
    }

    /// Ties a sequence to the example's length, so that it can be joined with any other of that.
    pub fn tie(&mut self, node: &OnnxNode, x: OnnxTensor) -> Result<OnnxTensor> {
        match x.roles.iter().position(|&role| role == AxisRole::Time) {
            Some(axis) if x.steps.is_some_and(|steps| steps.origin != StepsOrigin::Fixed) => {
                let x = self.pin(node, x, None)?;
                self.as_time(node, x, axis)
            }
            _ => Ok(x),
        }
    }

    fn flatten(&mut self, node: &OnnxNode, x: Value, count: usize) -> Result<Value> {
        match self.layers.draft.layer(x) {
            Some((&Layer::Operation(Operation::Unflatten(_)), from)) => Ok(from[0]),
            _ => self.assist(node, Operation::Flatten(count), &[x]),
        }
    }

    pub fn as_time(
        &mut self,
        node: &OnnxNode,
        mut x: OnnxTensor,
        axis: usize,
    ) -> Result<OnnxTensor> {
        match x.roles[axis] {
            AxisRole::Time => return Ok(x),
            AxisRole::Features => {}
            role if self.rows > 1 || role == AxisRole::Batch && !self.has_one_row => {
                self.conversions += 1;
                return Err(node.refuse("does not run along the input's time axis"));
            }
            AxisRole::Batch => self.conversions += 1,
            _ => {
                x.roles[axis] = AxisRole::Time;
                return Ok(x);
            }
        }
        let count = x.extent(axis);
        if x.steps.is_some_and(|steps| steps.example > 1 || count > 1) {
            x = self.pin(node, x, None)?;
        } else if x.time_axis().is_some() {
            self.conversions += 1;
            x = OnnxTensor { steps: x.steps, is_flipped: x.is_flipped, ..x.timeless() };
        }
        if !is_uniform(&x.columns, axis) {
            self.conversions += 1;
            let first = Vec::from_iter(x.columns.index_axis(Axis(axis), 0).iter().copied());
            let order = natural_order(&first);
            let step = |step: ndarray::ArrayViewD<Column>| {
                let step = Vec::from_iter(step.iter().copied());
                Vec::from_iter(order.iter().map(|&index| step[index]))
            };
            let all = Vec::from_iter(x.columns.axis_iter(Axis(axis)).flat_map(step));
            let all = self.value(node, &all)?;
            let steps = self.assist(node, Operation::Unflatten(count), &[all])?;
            let mut list = first;
            order
                .iter()
                .enumerate()
                .for_each(|(feature, &it)| list[it] = Column::Of(steps, feature));
            collapse(&mut x.columns, axis);
            x = x.with_list(list);
        }
        collapse(&mut x.columns, axis);
        x.roles[axis] = AxisRole::Time;
        Ok(OnnxTensor { steps: x.steps.or(Some(Steps::fixed(count))), ..x })
    }

    pub fn as_batch(
        &mut self,
        node: &OnnxNode,
        mut x: OnnxTensor,
        axis: usize,
    ) -> Result<OnnxTensor> {
        let elsewhere = x.roles.iter().position(|role| role.has_batch());
        match (x.roles[axis], elsewhere) {
            (AxisRole::Batch, _) => return Ok(x),
            (AxisRole::Features, None)
                if is_uniform(&x.columns, axis)
                    && (x.is_constant() || [1, self.rows].contains(&x.extent(axis))) => {}
            _ if self.rows > 1 || self.sizes(&x)[axis].0 > 1 => return Err(node.mixes_rows()),
            _ => self.conversions += 1,
        }
        if let Some(elsewhere) = elsewhere {
            x.roles[elsewhere] =
                if x.roles[elsewhere].has_time() { AxisRole::Time } else { AxisRole::Features };
        }
        collapse(&mut x.columns, axis);
        x.roles[axis] = AxisRole::Batch;
        Ok(x)
    }

    /// `count` is how many the node expects, for a length that is open.
    pub fn as_features(
        &mut self,
        node: &OnnxNode,
        mut x: OnnxTensor,
        axis: usize,
        count: Option<usize>,
    ) -> Result<OnnxTensor> {
        match x.roles[axis] {
            AxisRole::Features => Ok(x),
            AxisRole::Batch if !self.has_one_row => Err(node.mixes_rows()),
            _ if self.sizes(&x)[axis].0 == 1 => {
                self.conversions += 1;
                x.roles[axis] = AxisRole::Features;
                Ok(x)
            }
            role if role.has_batch() && self.rows > 1 => Err(node.mixes_rows()),
            _ => self.pin(node, x, count),
        }
    }

    /// Applies a function of vectors along an axis. With other axes of features, it is applied to
    /// each vector as a step of its own.
    pub fn along(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        (axis, count): (usize, Option<usize>),
        function: impl FnOnce(&mut Self, &[Column]) -> Result<Value>,
    ) -> Result<OnnxTensor> {
        let last = x.rank() - 1;
        let mut x = self.as_features(node, x, axis, count)?.swapped(axis, last);
        let mut shape = x.columns.shape().to_vec();
        for axis in 0..last {
            if is_uniform(&x.columns, axis) {
                collapse(&mut x.columns, axis);
            }
        }
        if x.columns.len() > x.extent(last) {
            let time = x.time_axis();
            x = self.pin(node, x, None)?;
            time.into_iter().for_each(|axis| shape[axis] = x.extent(axis));
        }
        let (width, mut own) = (x.extent(last), x.columns.shape().to_vec());
        let vectors = x.columns.len() / width;
        let result = if vectors == 1 {
            function(self, &x.list())?
        } else {
            let all = self.value(node, &x.list())?;
            let steps = self.assist(node, Operation::Unflatten(vectors), &[all])?;
            let results = function(self, &Vec::from_iter(columns_of(steps, 0, &[width])))?;
            self.flatten(node, results, vectors)?
        };
        own[last] = self.layers.width(result) / vectors;
        shape[last] = own[last];
        x.columns = self.constants.spread(node, columns_of(result, 0, &own), &shape)?;
        Ok(x.swapped(axis, last))
    }
}
