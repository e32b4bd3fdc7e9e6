//! Evaluates what does not depend on the input's content: rearranged weights, first states, and
//! arithmetic on shapes.

use std::collections::HashMap;

use ndarray::{ArrayD, Axis, IxDyn, Slice, arr0, arr1};

use super::graph::{GraphInput, OnnxGraph, OnnxNode, Producer, TensorId};
use super::growth::{Growth, Varying};
use super::proto::data_type;
use super::shapes::{AxisSlice, count, position};
use super::stored::{Literal, LiteralValues, Stored};
use crate::formats::{bounds, shown};
use crate::{Error, Result, limits};

/// Results up to this size are kept. Larger ones are weights, and keeping each step of their
/// rearrangement would take several times the model's memory.
const LARGEST_KEPT: usize = 256;

/// Each evaluation is charged this many bytes, which bounds the time spent on failures too.
const STEP_COST: u64 = 256;

/// What a value is charged when it is made by repeating others. One damaged size can ask for
/// millions, and they are slower to make than copies.
pub(super) type Repeated = [u8; 128];

pub(super) struct Constants<'a> {
    pub graph: &'a OnnxGraph,
    /// The shapes of the values that the model's input becomes, as far as they are known.
    pub shapes: HashMap<TensorId, Vec<(usize, Growth)>>,
    pub varying: Varying,
    /// The value of each switch that has one, by name.
    pub fixed: &'a [(String, i64)],
    kept: HashMap<TensorId, Literal>,
    /// The external tensor that was read last, as one is often cut into several gates.
    recent: Option<(TensorId, Literal)>,
    pub budget: bounds::Budget,
    depth: usize,
}

/// Applies a generic expression to either kind of constant.
macro_rules! either {
    ($constant:expr, $values:ident => $result:expr) => {
        match $constant {
            Literal::Floats($values) => Literal::Floats($result),
            Literal::Integers($values) => Literal::Integers($result),
        }
    };
}

impl Literal {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Floats(values) => values.shape(),
            Self::Integers(values) => values.shape(),
        }
    }

    /// Its value, if it has just one.
    pub fn single(&self) -> Option<f64> {
        (count(self.shape()) == Some(1)).then(|| self.wide().sum())
    }

    pub fn wide(&self) -> LiteralValues<f64> {
        match self {
            Self::Floats(values) => values.mapv(f64::from).into(),
            Self::Integers(values) => values.mapv(|value| value as f64).into(),
        }
    }
}

impl<'a> Constants<'a> {
    pub fn new(graph: &'a OnnxGraph) -> Self {
        let (shapes, varying, kept) = Default::default();
        Self {
            graph,
            shapes,
            varying,
            fixed: &[],
            kept,
            recent: None,
            budget: bounds::Budget::for_unpacking(graph.file_size),
            depth: 0,
        }
    }

    /// Weights, biases, states and factors, which must be the same at every size of the input.
    pub fn floats(&mut self, user: &OnnxNode, id: TensorId) -> Result<LiteralValues<f32>> {
        let values = self.any_floats(user, id)?;
        self.check_fixed(user, id).map(|()| values)
    }

    /// The same for one part of a constant, whose user may yet leave that part out.
    fn any_floats(&mut self, user: &OnnxNode, id: TensorId) -> Result<LiteralValues<f32>> {
        match self.get(user, id)? {
            Literal::Floats(values) => Ok(values),
            Literal::Integers(_) => Err(user.refuse("has integers where floats are needed")),
        }
    }

    pub fn integers(&mut self, user: &OnnxNode, id: TensorId) -> Result<LiteralValues<i64>> {
        match self.get(user, id)? {
            Literal::Integers(values) => Ok(values),
            Literal::Floats(_) => Err(user.refuse("has floats where integers are needed")),
        }
    }

    /// Accounts for an array that is about to be made.
    pub fn charge<T>(&mut self, shape: &[usize]) -> Result<()> {
        let values =
            shape.iter().fold(1u64, |count, &size| count.saturating_mul(size.max(1) as u64));
        self.budget.spend(values.saturating_mul(size_of::<T>() as u64))
    }

    /// Lets go of the external tensor that was read last.
    pub fn forget(&mut self) {
        self.recent = None;
    }

    /// The value that an If gives at this output, where its condition is constant.
    pub fn branch(&mut self, node: &OnnxNode, slot: usize) -> Result<TensorId> {
        let condition = self.integers(node, node.input(0)?)?;
        let name =
            if condition.iter().any(|&flag| flag != 0) { "then_branch" } else { "else_branch" };
        node.branches
            .get(name)
            .and_then(|outputs| outputs.get(slot).copied())
            .ok_or_else(|| node.misfit())
    }

    pub fn get(&mut self, user: &OnnxNode, id: TensorId) -> Result<Literal> {
        let graph = self.graph;
        let recent = self.recent.as_ref().filter(|recent| recent.0 == id).map(|recent| &recent.1);
        if let Some(constant) = self.kept.get(&id).or(recent) {
            return Ok(constant.clone());
        }
        self.budget.spend(STEP_COST)?;
        let constant = match &graph.values[id].origin {
            Producer::Stored(stored @ Stored::External(_)) => {
                self.recent = None;
                let constant = stored.read(graph.path.as_deref(), &mut self.budget)?;
                self.recent.insert((id, constant)).1.clone()
            }
            Producer::Stored(stored) => return stored.read(None, &mut self.budget),
            &Producer::Input(input) => return self.switch(user, &graph.inputs[input]),
            &Producer::Output(node, slot) if !graph.is_dynamic(id) => {
                limits::check(
                    "the length of a chain of constant nodes",
                    bounds::DEPTH,
                    self.depth,
                )?;
                self.depth += 1;
                let node = &graph.nodes[node];
                let result = self
                    .evaluate(node, slot)
                    .and_then(|constant| self.note_growth(node, slot).map(|()| constant));
                self.depth -= 1;
                // An index that follows the size may fit no axis at the made-up one.
                let follows = node.inputs().any(|id| self.varying.has_values(id));
                result.map_err(|error| match error {
                    Error::Unsupported(_) if follows && node.operator == "Gather" => {
                        node.follows_size()
                    }
                    other => other,
                })?
            }
            _ => {
                return Err(user.refuse(
                    "takes a value that is computed at run time where a constant is needed",
                ));
            }
        };
        if count(constant.shape()).is_some_and(|count| count <= LARGEST_KEPT) {
            self.kept.insert(id, constant.clone());
        }
        Ok(constant)
    }

    fn switch(&self, user: &OnnxNode, input: &GraphInput) -> Result<Literal> {
        let name = shown(&input.name);
        match self.fixed.iter().find(|(fixed, _)| *fixed == input.name) {
            Some(&(_, value)) => {
                let shape = vec![1; input.shape.as_ref().map_or(0, Vec::len)];
                Ok(Literal::Integers(ArrayD::from_elem(shape, value).into()))
            }
            None if input.is_switch => Err(Error::Unsupported(format!(
                "the input `{name}` picks the branch of an If node; give it a value, as with \
                 --fix {name}=N"
            ))),
            None => {
                Err(user
                    .refuse(&format!("takes the graph input `{name}` where a constant is needed")))
            }
        }
    }

    /// The one number of an optional input.
    pub fn number(&mut self, node: &OnnxNode, slot: usize) -> Result<Option<f32>> {
        let Some(id) = node.optional(slot) else { return Ok(None) };
        let number = self.get(node, id)?.single().ok_or_else(|| node.misfit())?;
        self.check_fixed(node, id).map(|()| Some(number as f32))
    }

    fn operand(&mut self, node: &OnnxNode, slot: usize) -> Result<Literal> {
        self.get(node, node.input(slot)?)
    }

    fn evaluate(&mut self, node: &OnnxNode, slot: usize) -> Result<Literal> {
        node.check_known()?;
        Ok(match &*node.operator {
            "Identity" => self.operand(node, 0)?,
            "If" => self.branch(node, slot).and_then(|id| self.get(node, id))?,
            "Shape" | "Size" => self.shape(node)?,
            "Range" => self.range(node)?,
            "ReduceProd" => Literal::Integers(self.product(node)?),
            "Cast" => self.cast(node)?,
            "Concat" => match self.operand(node, 0)? {
                Literal::Floats(first) => {
                    Literal::Floats(self.concatenate(node, first, Self::any_floats)?)
                }
                Literal::Integers(first) => {
                    Literal::Integers(self.concatenate(node, first, Self::integers)?)
                }
            },
            "ConstantOfShape" => {
                let shape = self.sizes(node, 0)?;
                either!(fill_value(node)?, value => self.broadcast(node, &value, &shape)?)
            }
            _ if node.rearranges() => {
                either!(self.operand(node, 0)?, values => self.rearrange(node, slot, values)?)
            }
            _ => self.arithmetic(node)?,
        })
    }

    fn shape(&mut self, node: &OnnxNode) -> Result<Literal> {
        let id = node.input(0)?;
        let shape = match self.shapes.get(&id) {
            Some(shape) => shape.iter().map(|axis| axis.0).collect(),
            None => self.get(node, id)?.shape().to_vec(),
        };
        if node.operator == "Size" {
            let size = count(&shape).ok_or_else(|| node.misfit())?;
            return Ok(Literal::Integers(arr0(size as i64).into_dyn().into()));
        }
        Ok(Literal::Integers(node.part_of_shape(&shape).mapv(|size| size as i64).into()))
    }

    fn cast(&mut self, node: &OnnxNode) -> Result<Literal> {
        let (constant, target) = (self.operand(node, 0)?, node.integer("to", 0));
        self.charge::<i64>(constant.shape())?;
        let is_flag = node.casts_to_flag();
        if !(is_flag || data_type::is_float(target) || data_type::holds_tokens(target)) {
            return Err(node.refuse(&format!("casts a constant to {}", data_type::name(target))));
        }
        Ok(match (constant, data_type::is_float(target)) {
            (Literal::Floats(values), false) => Literal::Integers(
                values
                    .mapv(|value| if is_flag { (value != 0.0).into() } else { value as i64 })
                    .into(),
            ),
            (Literal::Integers(values), true) => {
                Literal::Floats(values.mapv(|value| value as f32).into())
            }
            (Literal::Integers(values), false) if is_flag => {
                Literal::Integers(values.mapv(|value| (value != 0).into()).into())
            }
            (same, _) => same,
        })
    }

    pub fn sizes(&mut self, node: &OnnxNode, slot: usize) -> Result<Vec<usize>> {
        let sizes = self.list(node, "shape", slot)?.unwrap_or_default();
        sizes.into_iter().map(|size| size.try_into().map_err(|_| node.misfit())).collect()
    }

    pub fn concatenate<T: Copy + Default>(
        &mut self,
        node: &OnnxNode,
        first: LiteralValues<T>,
        get: fn(&mut Self, &OnnxNode, TensorId) -> Result<LiteralValues<T>>,
    ) -> Result<LiteralValues<T>> {
        let axis = Axis(node.axis(node.integer("axis", 0), first.ndim())?);
        let mut parts = vec![first];
        for id in node.inputs().skip(1) {
            let part = get(self, node, id)?;
            self.charge::<T>(part.shape())?;
            parts.push(part);
        }
        self.charge::<T>(parts[0].shape())?;
        if parts.iter().any(|part| part.ndim() != parts[0].ndim()) {
            return Err(node.misfit());
        }
        let views: Vec<_> = parts.iter().map(|part| part.view()).collect();
        ndarray::concatenate(axis, &views).map(Into::into).map_err(|_| node.misfit())
    }

    pub fn broadcast<T: Copy>(
        &mut self,
        node: &OnnxNode,
        values: &LiteralValues<T>,
        shape: &[usize],
    ) -> Result<LiteralValues<T>> {
        self.charge::<Repeated>(shape)?;
        Ok(values.broadcast(shape).ok_or_else(|| node.misfit())?.to_owned().into())
    }

    /// [`broadcast`](Self::broadcast), which costs nothing if the shape is the same.
    pub fn spread<T: Copy>(
        &mut self,
        node: &OnnxNode,
        values: LiteralValues<T>,
        shape: &[usize],
    ) -> Result<LiteralValues<T>> {
        if values.shape() == shape { Ok(values) } else { self.broadcast(node, &values, shape) }
    }

    pub fn rearrange<T: Copy>(
        &mut self,
        node: &OnnxNode,
        slot: usize,
        mut values: LiteralValues<T>,
    ) -> Result<LiteralValues<T>> {
        let shape = values.shape().to_vec();
        match &*node.operator {
            "Transpose" => Ok(values.permuted_axes(node.permutation(shape.len())?)),
            "Slice" => Ok(self.cuts(node, shape.len())?.iter().fold(values, cut)),
            "Split" => Ok(cut(values, &self.split(node, slot, &shape)?)),
            "Squeeze" | "Unsqueeze" => {
                let kept = self.kept_axes(node, &shape)?;
                for axis in (0..shape.len()).rev().filter(|&axis| !kept.contains(&Some(axis))) {
                    values.index_axis_inplace(Axis(axis), 0);
                }
                (0..kept.len())
                    .filter(|&axis| kept[axis].is_none())
                    .for_each(|axis| values.insert_axis_inplace(Axis(axis)));
                Ok(values)
            }
            "Gather" => {
                let axis = node.axis(node.integer("axis", 0), shape.len())?;
                let indices = self.integers(node, node.input(1)?)?;
                let result = [&shape[..axis], indices.shape(), &shape[axis + 1..]].concat();
                self.charge::<T>(&result)?;
                let rows: Option<Vec<_>> =
                    indices.iter().map(|&index| position(index, shape[axis])).collect();
                let rows =
                    rows.filter(|_| result.len() <= bounds::AXES).ok_or_else(|| node.misfit())?;
                values
                    .select(Axis(axis), &rows)
                    .into_shape_clone(result)
                    .map(Into::into)
                    .map_err(|_| node.misfit())
            }
            // These spread a first state over the batch. Where the batch size is not known the one
            // row stands for all; a wrong shape for any other use is refused there.
            "Expand" | "Tile" => match self.sizes(node, 1) {
                Err(Error::Unsupported(_)) => Ok(values),
                Err(error) => Err(error),
                Ok(sizes) if node.operator == "Expand" => {
                    self.broadcast(node, &values, &common_shape(&shape, &sizes))
                }
                Ok(repeats) if repeats.len() == shape.len() => {
                    let tiled: Vec<_> = shape
                        .iter()
                        .zip(repeats)
                        .map(|(size, times)| size.saturating_mul(times))
                        .collect();
                    self.charge::<Repeated>(&tiled)?;
                    let source = |mut index: IxDyn| {
                        (0..shape.len()).for_each(|axis| index[axis] %= shape[axis]);
                        values[index]
                    };
                    Ok(ArrayD::from_shape_fn(tiled, source).into())
                }
                Ok(_) => Err(node.misfit()),
            },
            _ => {
                let target = self.reshaped(node, &shape)?;
                self.charge::<T>(&target)?;
                values.into_shape_clone(target).map_err(|_| node.misfit())
            }
        }
    }
}

impl OnnxNode {
    /// Whether [`Constants::rearrange`] evaluates it.
    pub fn rearranges(&self) -> bool {
        matches!(
            &*self.operator,
            "Slice"
                | "Split"
                | "Squeeze"
                | "Unsqueeze"
                | "Reshape"
                | "Flatten"
                | "Transpose"
                | "Gather"
                | "Expand"
                | "Tile"
        )
    }

    pub fn casts_to_flag(&self) -> bool {
        self.integer("to", 0) == i64::from(data_type::BOOL)
    }

    /// The axes that a Shape reports.
    pub fn part_of_shape<T: Clone>(&self, shape: &[T]) -> ArrayD<T> {
        let (start, end) = (self.integer("start", 0), self.integer("end", i64::MAX));
        let cut = AxisSlice { axis: 0, start, end, step: 1, growth: [Growth::Fixed; 2] };
        let (first, length) = cut.within(shape.len());
        arr1(&shape[first..][..length]).into_dyn()
    }
}

/// What a ConstantOfShape repeats.
pub(super) fn fill_value(node: &OnnxNode) -> Result<Literal> {
    let Some(tensor) = node.attribute("value").and_then(|value| value.tensor.as_deref()) else {
        return Ok(Literal::Floats(arr0(0.0).into_dyn().into()));
    };
    match Stored::new(tensor.clone())? {
        Stored::Ready(constant) => Ok(
            either!(constant, values => values.into_shape_clone(IxDyn(&[])).map_err(|_| node.misfit())?),
        ),
        _ => Err(node.misfit()),
    }
}

pub(super) fn cut<T>(mut values: LiteralValues<T>, cut: &AxisSlice) -> LiteralValues<T> {
    let (axis, size) = (Axis(cut.axis), values.len_of(Axis(cut.axis)));
    let (mut first, length) = cut.within(size);
    if cut.step < 0 && length > 0 {
        values.invert_axis(axis);
        first = size - 1 - first;
    }
    let step = if length > 1 { cut.step.unsigned_abs() as usize } else { 1 };
    let end = first + length.checked_sub(1).map_or(0, |gaps| gaps * step + 1);
    values.slice_axis_inplace(axis, Slice::from(first..end).step_by(step as isize));
    values
}

/// The shape that two broadcast to, if they do.
pub(super) fn common_shape(left: &[usize], right: &[usize]) -> Vec<usize> {
    let from_end = |shape: &[usize], back: usize| {
        shape.iter().rev().nth(back).copied().filter(|&size| size != 1)
    };
    let size = |back| from_end(left, back).or(from_end(right, back)).unwrap_or(1);
    (0..left.len().max(right.len())).rev().map(size).collect()
}
