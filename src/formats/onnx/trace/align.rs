//! Brings tensors to the same axes, as broadcasting does, and applies a layer to them feature by
//! feature.

use super::Tracer;
use super::layers::natural_order;
use super::tensor::{AxisRole, Column, OnnxTensor, StepsOrigin, collapse, is_uniform};
use crate::formats::onnx::constants::common_shape;
use crate::formats::onnx::graph::OnnxNode;
use crate::{Result, Value};

impl Tracer<'_> {
    /// Gives the tensors one rank, one role for each axis and the same steps. Their features stay
    /// as they are, and along `joined` so does all else.
    pub fn align(
        &mut self,
        node: &OnnxNode,
        tensors: Vec<OnnxTensor>,
        joined: Option<usize>,
    ) -> Result<Vec<OnnxTensor>> {
        let rank = tensors.iter().map(OnnxTensor::rank).max().unwrap_or(0);
        let tensors = tensors.into_iter().map(|tensor| tensor.with_rank(rank)).collect();
        let mut tensors = self.share_steps(node, tensors)?;
        let mut roles = vec![AxisRole::Features; rank];
        for axis in (0..rank).filter(|&axis| Some(axis) != joined) {
            let role = self.common_role(node, &tensors, axis)?;
            // An axis of size 1 may lie elsewhere in each operand.
            let is_taken = |it: &AxisRole| {
                it.has_time() && role.has_time() || it.has_batch() && role.has_batch()
            };
            if role != AxisRole::Features {
                tensors.iter_mut().for_each(|tensor| collapse(&mut tensor.columns, axis));
            }
            let size = tensors.iter().map(|tensor| self.sizes(tensor)[axis].0).max();
            match roles.iter().position(is_taken) {
                Some(_) if size > Some(1) => return Err(node.mixes_rows()),
                Some(_) => self.conversions += 1,
                None => roles[axis] = role,
            }
        }
        let mut sorted = tensors.iter().filter(|it| !it.is_constant()).map(|it| it.is_sorted);
        let is_sorted = sorted.next().unwrap_or(false);
        if sorted.any(|other| other != is_sorted) {
            return Err(node.refuse("joins rows that are sorted by length with rows that are not"));
        }
        let lead = tensors.iter().filter(|it| it.steps.is_some()).min_by_key(|it| it.is_constant());
        let (steps, is_flipped) = lead.map_or((None, false), |it| (it.steps, it.is_flipped));
        let like = |it: OnnxTensor| OnnxTensor {
            roles: roles.clone(),
            steps,
            is_flipped,
            is_sorted,
            ..it
        };
        Ok(tensors.into_iter().map(like).collect())
    }

    /// Pins the sequences that cannot be joined step by step, and unflips some if not all are flipped.
    fn share_steps(
        &mut self,
        node: &OnnxNode,
        mut tensors: Vec<OnnxTensor>,
    ) -> Result<Vec<OnnxTensor>> {
        let is_fixed = |it: &OnnxTensor| it.steps.is_some_and(|it| it.origin == StepsOrigin::Fixed);
        let is_single = |it: &OnnxTensor| it.steps.is_some_and(|it| it.example == 1);
        let fixed =
            tensors.iter().find(|it| is_fixed(it) && !is_single(it)).map(|it| it.step_count());
        let is_alike =
            |it: &OnnxTensor| it.steps.is_some_and(|it| !it.is_open && Some(it.example) == fixed);
        let tie = |it: OnnxTensor| if is_alike(&it) { self.tie(node, it) } else { Ok(it) };
        tensors = tensors.into_iter().map(tie).collect::<Result<_>>()?;
        let pins: [&dyn Fn(&OnnxTensor) -> bool; 4] =
            [&|it| is_fixed(it) && is_single(it), &is_single, &is_fixed, &|_| true];
        for pins in pins {
            if self.have_same_steps(&tensors) {
                break;
            }
            let pin = |it: OnnxTensor| if pins(&it) { self.pin(node, it, None) } else { Ok(it) };
            tensors = tensors.into_iter().map(pin).collect::<Result<_>>()?;
        }
        if tensors.iter().any(|it| it.steps.is_some() && !it.is_flipped && !it.is_constant()) {
            return tensors.into_iter().map(|it| self.in_order(node, it)).collect();
        }
        Ok(tensors)
    }

    fn have_same_steps(&self, tensors: &[OnnxTensor]) -> bool {
        let mut sequences = tensors.iter().filter_map(|it| Some((it.steps?, it.time_axis())));
        let Some((steps, _)) = sequences.clone().next() else { return true };
        let axis = sequences.clone().find_map(|(_, axis)| axis).filter(|_| steps.example > 1);
        let is_repeated = |it: &OnnxTensor| {
            axis.is_none_or(|axis| {
                let fits = steps.is_open || [1, steps.example].contains(&it.extent(axis));
                it.roles[axis] != AxisRole::Features || fits && is_uniform(&it.columns, axis)
            })
        };
        tensors.iter().all(is_repeated)
            && sequences.all(|(other, own_axis)| {
                (other.origin == StepsOrigin::Fixed) == (steps.origin == StepsOrigin::Fixed)
                    && (other.example == steps.example
                        || (other.is_open || steps.is_open) && other.example.min(steps.example) > 1)
                    && (axis.is_none() || own_axis == axis)
            })
    }

    fn common_role(
        &mut self,
        node: &OnnxNode,
        tensors: &[OnnxTensor],
        axis: usize,
    ) -> Result<AxisRole> {
        let outer = tensors.iter().filter(|it| it.roles[axis] != AxisRole::Features);
        let outer = outer.map(|it| (it.roles[axis], self.sizes(it)[axis].0, it.is_constant()));
        let outer = Vec::from_iter(outer);
        let Some(&(role, size, _)) =
            outer.iter().max_by_key(|&&(_, size, is_constant)| (size > 1, !is_constant))
        else {
            return Ok(AxisRole::Features);
        };
        if size == 1 && tensors.iter().any(|it| it.extent(axis) > 1) {
            self.conversions += 1;
            return Ok(AxisRole::Features);
        }
        let is_repeated = |it: &OnnxTensor| {
            let fits = role.has_time() || it.is_constant() || [1, size].contains(&it.extent(axis));
            fits && is_uniform(&it.columns, axis)
        };
        let is_same = |&(other, own, is_constant): &(_, usize, bool)| {
            other == role || own == 1 || own == size && (is_constant || self.rows == 1)
        };
        match outer.iter().all(is_same) && tensors.iter().all(is_repeated) {
            true => Ok(role),
            false => Err(node.mixes_rows()),
        }
    }

    /// Applies a function to the operands, feature by feature. It gets a list of columns for each,
    /// all in one order, or one column where all are the same; it gives as many as the longest.
    pub fn elementwise<const N: usize>(
        &mut self,
        node: &OnnxNode,
        operands: [OnnxTensor; N],
        function: impl FnOnce(&mut Self, [Vec<Column>; N]) -> Result<Vec<Column>>,
    ) -> Result<OnnxTensor> {
        let mut operands = self.align(node, operands.into(), None)?;
        let common = |operands: &[OnnxTensor]| {
            operands.iter().fold(Vec::new(), |shape, it| common_shape(&shape, it.columns.shape()))
        };
        let whole = common(&operands);
        if operands.iter().any(|it| it.columns.broadcast(&*whole).is_none()) {
            return Err(node.misfit());
        }
        // What is repeated is computed once. Numbers alone keep their places, such as a bias.
        for axis in 0..whole.len() {
            if operands.iter().all(|it| is_uniform(&it.columns, axis)) {
                operands.iter_mut().for_each(|it| collapse(&mut it.columns, axis));
            }
        }
        let shape = common(&operands);
        self.constants.charge::<[Column; N]>(&shape)?;
        let mut lists: [Vec<Column>; N] = std::array::from_fn(|at| {
            let columns = &operands[at].columns;
            match columns.iter().all(|column| Some(column) == columns.first()) {
                true => Vec::from_iter(columns.first().copied()),
                false => columns.broadcast(&*shape).into_iter().flatten().copied().collect(),
            }
        });
        let count = shape.iter().product();
        let is_lead =
            |at: &usize| operands[*at].columns.len() == count && !operands[*at].is_constant();
        let lead = (0..N).filter(is_lead).map(|at| &lists[at]).find(|list| list.len() == count);
        let order = lead.map_or_else(|| (0..count).collect(), |list| natural_order(list));
        for list in lists.iter_mut().filter(|list| list.len() == count) {
            *list = order.iter().map(|&index| list[index]).collect();
        }
        let results = function(self, lists)?;
        let mut list = vec![Column::Number(0.0); count];
        order.iter().zip(results.iter().cycle()).for_each(|(&index, &it)| list[index] = it);
        let columns = ndarray::ArrayD::from_shape_vec(shape, list).expect("they were counted");
        let is_integer = operands.iter().all(|operand| operand.is_integer);
        let columns = self.constants.spread(node, columns.into(), &whole)?;
        Ok(OnnxTensor { columns, is_integer, ..operands.swap_remove(0) })
    }

    /// All features of a value.
    pub fn columns(&self, value: Value) -> Vec<Column> {
        (0..self.layers.width(value)).map(|feature| Column::Of(value, feature)).collect()
    }
}
