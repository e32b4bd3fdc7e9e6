//! Follows the graph from its inputs at one example size, and drafts a layer for each node that
//! computes something.

mod align;
mod axes;
mod cell;
mod cuts;
mod finish;
mod frames;
mod inputs;
mod layers;
mod lengths;
mod loops;
mod moves;
mod pointwise;
mod products;
mod recurrent;
mod reductions;
mod reshape;
mod search;
mod tensor;
mod terms;
mod truth;
mod windows;

use std::collections::{HashMap, HashSet};

use super::constants::Constants;
use super::graph::{OnnxGraph, OnnxNode, Producer, TensorId};
use super::growth::Growth;
use super::stored::Literal;
use crate::formats::bounds;
use crate::{Error, Result};
use inputs::InputFacts;
use layers::DraftLayers;
pub(super) use search::{Survey, model, survey};
use tensor::{AxisRole, Column, OnnxTensor, Steps, collapse, is_uniform};

/// The growth of the batch size. Time axes have the symbols after it.
const ROWS: Growth = Growth::of(0);

#[derive(Clone)]
enum Traced {
    Tensor(OnnxTensor),
    /// The indices that sort the rows by length, or those that undo it.
    RowOrder {
        sorts: bool,
    },
    /// For each row its index, and that of its last step by the lengths in this input.
    LastSteps(usize),
    /// The number of the iteration of a loop, plus this.
    Counter(i64),
    /// A loop's condition, which ends it after the least of these numbers of iterations.
    Iterations(Vec<(i64, Growth)>),
    /// A result that has no values, or that the layer which its node became does not give.
    Empty,
    /// An index into [`Tracer::reasons`]. It only matters if an output depends on it.
    Refused(usize),
}

struct Tracer<'a> {
    graph: &'a OnnxGraph,
    facts: &'a InputFacts,
    constants: Constants<'a>,
    layers: DraftLayers,
    traced: HashMap<TensorId, Traced>,
    visited: HashSet<usize>,
    reasons: Vec<String>,
    /// The example's batch size, and whether it is made up.
    rows: usize,
    has_open_rows: bool,
    /// Whether the file takes one row and no more. Only then may a node work across the batch.
    has_one_row: bool,
    /// Every time axis so far.
    timelines: Vec<Steps>,
    /// Whether a squeeze that depends on an open length finds that length to be 1.
    assumes_one_step: bool,
    /// Whether that has been asked.
    doubts_length: bool,
    /// How often an axis had to become something else. The right reading of the inputs needs least.
    conversions: usize,
}

impl Tracer<'_> {
    /// Visits the nodes that a value needs. A stack stands in for recursion, as a path can be long.
    fn trace(&mut self, last: TensorId) -> Result<()> {
        let graph = self.graph;
        let mut pending = vec![(last, false)];
        while let Some((id, is_ready)) = pending.pop() {
            let Producer::Output(index, _) = graph.values[id].origin else { continue };
            let node = &graph.nodes[index];
            if is_ready {
                self.record(node)?;
            } else if self.visited.insert(index) {
                pending.push((id, true));
                // Of a branch that computes, only the one that is taken is traced.
                let branches = node.branches.values().flatten().filter(|_| !graph.is_dynamic(id));
                let needs = Vec::from_iter(node.inputs().chain(branches.copied()));
                pending.extend(needs.into_iter().rev().map(|id| (id, false)));
            }
        }
        Ok(())
    }

    fn record(&mut self, node: &OnnxNode) -> Result<()> {
        let refused =
            |id| Some(self.traced.get(&id)?).filter(|it| matches!(it, Traced::Refused(_)));
        let earlier = node.inputs().find_map(refused).cloned();
        let is_dynamic = self.graph.is_dynamic(node.outputs[0]);
        // What the operator lacks is named even behind another obstacle.
        let results = match (node.check_known(), earlier) {
            (Err(error), _) if is_dynamic => Err(error),
            (_, Some(earlier)) => Ok(vec![earlier; node.outputs.len()]),
            _ if is_dynamic => self.visit(node),
            _ => return Ok(()),
        };
        let results = match results {
            Ok(results) => results,
            Err(error) => vec![self.refused(error)?; node.outputs.len()],
        };
        node.outputs.iter().zip(results).for_each(|(&id, traced)| self.bind(id, traced));
        Ok(())
    }

    /// Keeps a refusal for later, and hands any other error on.
    fn refused(&mut self, error: Error) -> Result<Traced> {
        let Error::Unsupported(reason) = error else { return Err(error) };
        self.reasons.push(reason);
        Ok(Traced::Refused(self.reasons.len() - 1))
    }

    fn bind(&mut self, id: TensorId, traced: Traced) {
        let sizes = match &traced {
            Traced::Tensor(tensor) => Some(self.sizes(tensor)),
            Traced::RowOrder { .. } | Traced::LastSteps(_) => Some(vec![(self.rows, ROWS)]),
            _ => None,
        };
        self.constants.shapes.extend(sizes.map(|sizes| (id, sizes)));
        self.traced.insert(id, traced);
    }

    /// Gives the node's leading outputs.
    fn visit(&mut self, node: &OnnxNode) -> Result<Vec<Traced>> {
        if let Some(traced) =
            self.count(node)?.map_or_else(|| self.use_lengths(node), |it| Ok(Some(it)))?
        {
            return Ok(traced);
        }
        let tensors = match &*node.operator {
            "If" => return self.branch(node),
            "Loop" | "Scan" => return self.iterate(node),
            "RNN" | "GRU" | "LSTM" => self.recur(node)?,
            "SplitToSequence" => return Ok(vec![Traced::Empty]),
            "Split" => return (0..node.outputs.len()).map(|slot| self.split(node, slot)).collect(),
            _ => vec![self.compute(node)?],
        };
        Ok(tensors.into_iter().map(Traced::Tensor).collect())
    }

    fn compute(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        match &*node.operator {
            "Gather" if !self.graph.is_dynamic(node.input(0)?) => self.embed(node),
            "Gather" => self.gather(node),
            "SequenceAt" => self.part_of_split(node),
            "Slice" => self.slice(node),
            "Concat" => self.concatenate(node),
            "Identity" | "Dropout" | "Transpose" | "Squeeze" | "Unsqueeze" => self.rearrange(node),
            "Reshape" | "Flatten" => self.reshape(node),
            "Expand" | "Tile" => self.repeat(node),
            "ReverseSequence" => self.reverse_sequence(node),
            "MatMul" | "Gemm" => self.multiply(node),
            "Conv" | "MaxPool" | "AveragePool" => self.slide(node),
            "Pad" => self.pad(node),
            "Softmax" | "LogSoftmax" => self.softmax(node),
            "Cast" => self.cast(node),
            "Where" | "Not" | "And" | "Or" => self.logic(node),
            _ if node.compares() => self.compare(node),
            name if name.ends_with("Normalization") => self.normalize(node),
            name if name.starts_with("Reduce") || name.starts_with("Global") => self.reduce(node),
            _ => self.pointwise(node),
        }
    }

    fn branch(&mut self, node: &OnnxNode) -> Result<Vec<Traced>> {
        let condition = node.input(0)?;
        if self.graph.is_dynamic(condition) {
            return self.both_branches(node);
        }
        let mut results = Vec::new();
        for slot in 0..node.outputs.len() {
            let mut taken = self.constants.branch(node, slot)?;
            if self.constants.varying.has_values(condition) {
                taken = self.optional_squeeze(node, slot, taken)?;
            }
            self.trace(taken)?;
            results.push(match self.traced.get(&taken) {
                Some(traced) => traced.clone(),
                None => Traced::Tensor(self.tensor(node, taken)?),
            });
        }
        Ok(results)
    }

    /// An If on the one row's own values, as a choice between both of its results.
    fn both_branches(&mut self, node: &OnnxNode) -> Result<Vec<Traced>> {
        let refusal = || node.refuse("has a condition that is not known at load");
        let condition = self.input(node, 0)?;
        let (&[test], None, true) = (&condition.list()[..], condition.steps, self.has_one_row)
        else {
            return Err(refusal());
        };
        let test = OnnxTensor::plain(ndarray::arr0(test).into_dyn().into());
        let choose = |slot: usize| {
            let [then, otherwise] = ["then_branch", "else_branch"].map(|name| {
                let id =
                    *node.branches.get(name).and_then(|it| it.get(slot)).ok_or_else(refusal)?;
                self.trace(id).and_then(|()| self.tensor(node, id))
            });
            let (then, otherwise) = (then?, otherwise?);
            if self.shape(&then) != self.shape(&otherwise) {
                return Err(refusal());
            }
            self.choose(node, [test.clone(), then, otherwise]).map(Traced::Tensor)
        };
        (0..node.outputs.len()).map(choose).collect()
    }

    /// PyTorch writes a `squeeze` of an open axis as an If whose branches have the same values. A
    /// graph for frames may only work where that axis is time and has one step left.
    fn optional_squeeze(
        &mut self,
        node: &OnnxNode,
        slot: usize,
        taken: TensorId,
    ) -> Result<TensorId> {
        let graph = self.graph;
        let before = |&id: &TensorId| {
            let (node, _) = graph.producer(id)?;
            node.optional(0)
                .filter(|_| matches!(&*node.operator, "Squeeze" | "Unsqueeze" | "Identity"))
        };
        let origin = |id| std::iter::successors(Some(id), before).take(bounds::DEPTH).last();
        let mut outputs = node.branches.values().filter_map(|outputs| outputs.get(slot).copied());
        if !outputs.clone().all(|id| origin(id) == origin(taken)) {
            return Err(node.follows_size());
        }
        let squeezed =
            outputs.find(|&id| graph.producer(id).is_some_and(|it| it.0.operator == "Squeeze"));
        if let Some((id, (squeeze, _))) = squeezed.and_then(|id| Some((id, graph.producer(id)?))) {
            self.trace(squeeze.input(0)?)?;
            let x = self.input(squeeze, 0)?;
            if self.squeezes_open_time(squeeze, &x)? {
                self.doubts_length = true;
                return Ok(if self.assumes_one_step { id } else { taken });
            }
        }
        Ok(taken)
    }

    fn input(&mut self, node: &OnnxNode, slot: usize) -> Result<OnnxTensor> {
        self.tensor(node, node.input(slot)?)
    }

    fn tensor(&mut self, user: &OnnxNode, id: TensorId) -> Result<OnnxTensor> {
        match self.traced.get(&id) {
            Some(Traced::Tensor(tensor)) => Ok(tensor.clone()),
            Some(&Traced::Refused(reason)) => Err(Error::Unsupported(self.reasons[reason].clone())),
            None if !self.graph.is_dynamic(id) => self.lift(user, id),
            _ => Err(user.refuse("computes on indices, or on a result that is not supported")),
        }
    }

    /// A constant as a tensor. Where its shape follows the input's, so do its axes.
    fn lift(&mut self, user: &OnnxNode, id: TensorId) -> Result<OnnxTensor> {
        let literal = self.constants.get(user, id)?;
        self.constants.check_fixed(user, id)?;
        self.constants.charge::<Column>(literal.shape())?;
        if literal.shape().contains(&0) {
            return Err(user.refuse("takes an empty constant"));
        }
        let columns = literal.wide().mapv(|number| Column::Number(number as f32)).into();
        let is_integer = matches!(literal, Literal::Integers(_));
        let mut tensor = OnnxTensor { is_integer, ..OnnxTensor::plain(columns) };
        for axis in (0..tensor.rank()).filter(|_| self.constants.varying.has_shape(id)) {
            let Some((role, steps)) = self.role_of_size(tensor.extent(axis), Growth::Irregular)
            else {
                continue;
            };
            let is_taken = |it: &AxisRole| {
                it.has_time() && role.has_time() || it.has_batch() && role.has_batch()
            };
            if !is_uniform(&tensor.columns, axis) || tensor.roles.iter().any(is_taken) {
                return Err(user.follows_size());
            }
            collapse(&mut tensor.columns, axis);
            (tensor.roles[axis], tensor.steps) = (role, tensor.steps.or(steps));
        }
        Ok(tensor)
    }

    /// What an axis is that has a size which the graph computed. A made-up size is known by its
    /// value even if its growth is not.
    fn role_of_size(&self, size: usize, growth: Growth) -> Option<(AxisRole, Option<Steps>)> {
        let fits = |example, own, is_open| {
            example == size && size > 1 && (growth == own || growth == Growth::Irregular && is_open)
        };
        if growth == Growth::Fixed {
            return None;
        }
        if fits(self.rows, ROWS, self.has_open_rows) {
            return Some((AxisRole::Batch, None));
        }
        self.timelines.iter().rev().find_map(|&steps| {
            let is_open = steps.is_open || self.has_open_rows;
            let is_merged = fits(steps.example.saturating_mul(self.rows), Growth::Fixed, is_open);
            match fits(steps.example, steps.growth, steps.is_open) {
                true => Some((AxisRole::Time, Some(steps))),
                false => is_merged.then_some((AxisRole::BatchTime, Some(steps))),
            }
        })
    }

    /// The traced size of each axis, and how it grows with the input.
    fn sizes(&self, tensor: &OnnxTensor) -> Vec<(usize, Growth)> {
        let steps = tensor.steps.map_or((1, Growth::Fixed), |steps| (steps.example, steps.growth));
        let size = |(axis, role): (usize, &AxisRole)| match role {
            AxisRole::Batch => (self.rows, ROWS),
            AxisRole::Time => steps,
            AxisRole::BatchTime | AxisRole::TimeBatch => {
                (self.rows.saturating_mul(steps.0), Growth::Irregular)
            }
            AxisRole::Features => (tensor.extent(axis), Growth::Fixed),
        };
        tensor.roles.iter().enumerate().map(size).collect()
    }

    fn shape(&self, tensor: &OnnxTensor) -> Vec<usize> {
        self.sizes(tensor).into_iter().map(|(size, _)| size).collect()
    }
}
