//! Nodes that compute something from the data.

use super::cuts::tied_to_example;
use super::{Flow, Step, Time, Tracer};
use crate::formats::onnx::graph::OnnxNode;
use crate::formats::onnx::growth::Growth;
use crate::formats::onnx::layout::{AxisRole, Layout};
use crate::formats::onnx::proto::data_type;
use crate::formats::onnx::states::{LENGTHS, Provenance, STATES};
use crate::{InputLayout, Merge, Result, Selector};

impl Tracer<'_> {
    pub(super) fn embed(&mut self, index: usize) -> Result<Flow> {
        let node = &self.constants.graph.nodes[index];
        let mut flow = self.flow(node, node.input(1)?)?;
        if flow.stage != 0 || !self.takes_tokens {
            return Err(node.refuse("looks up something other than the graph's input"));
        }
        flow.layout.0.push(vec![(AxisRole::Feature, self.constants.table(node)?.ncols())]);
        Ok(self.advance(flow, Step::Layer(index)))
    }

    pub(super) fn compute(&mut self, index: usize, slot: usize) -> Result<Flow> {
        let graph = self.constants.graph;
        let node = &graph.nodes[index];
        let data = |tracer: &Self| tracer.flow(node, node.input(0)?);
        match &*node.operator {
            "RNN" | "GRU" | "LSTM" => self.recur(index, slot),
            "Cast" => {
                let flow = data(self)?;
                let target = node.integer("to", 0);
                let (what, is_harmless) = if self.takes_tokens && flow.stage == 0 {
                    ("tokens", data_type::holds_tokens(target))
                } else {
                    ("data", data_type::is_float(target))
                };
                is_harmless.then_some(flow).ok_or_else(|| {
                    node.refuse(&format!("casts the {what} to {}", data_type::name(target)))
                })
            }
            "Dropout" if slot == 0 => {
                let is_training = match node.optional(2) {
                    Some(id) => self.constants.integers(node, id)?.iter().any(|&flag| flag != 0),
                    None => false,
                };
                if is_training {
                    Err(node.refuse("is in training mode; export after model.eval()"))
                } else {
                    data(self)
                }
            }
            "MatMul" | "Gemm" => {
                if node.inputs().filter(|&id| graph.is_dynamic(id)).count() > 1 {
                    return Err(node.joins_paths());
                }
                let outputs = self.constants.matrix(node)?.nrows();
                let flow = self.on_features(node, data(self)?, -1, -1)?;
                let layout = flow.layout.clone().with_features(flow.layout.0.len() - 1, outputs);
                Ok(self.advance(Flow { layout, ..flow }, Step::Layer(index)))
            }
            "Softmax" | "LogSoftmax" => {
                // Before opset 13 a softmax ran over every axis from its own onwards.
                let axis = graph.softmax_axis(node);
                let flow = self.on_features(
                    node,
                    data(self)?,
                    axis,
                    if graph.opset < 13 { -1 } else { axis },
                )?;
                Ok(self.advance(flow, Step::Pointwise(index)))
            }
            "Add" | "Sub" | "Mul" | "Div" => self.combine(index),
            "ReduceSum" | "ReduceMean" => {
                let mut flow = data(self)?;
                let axis = match self.constants.list(node, "axes", 1)?.as_deref() {
                    Some(&[axis]) => Some(node.axis(axis, flow.layout.0.len())?),
                    _ => None,
                };
                let axis = axis
                    .filter(|&axis| flow.layout.roles(axis) == [AxisRole::Direction])
                    .ok_or_else(|| node.unsupported())?;
                flow.layout = flow.layout.without(AxisRole::Direction);
                if node.integer("keepdims", 1) == 0 {
                    flow.layout.0.remove(axis);
                }
                Ok(self.advance(
                    flow,
                    Step::Merge(if node.operator == "ReduceSum" {
                        Merge::Sum
                    } else {
                        Merge::Mean
                    }),
                ))
            }
            _ if node.activation().is_some() => {
                let flow = self.pointwise(node, data(self)?)?;
                Ok(self.advance(flow, Step::Pointwise(index)))
            }
            _ => Err(node.unsupported()),
        }
    }

    /// The flow with its directions made plain features, which must fill exactly these axes.
    fn on_features(&mut self, node: &OnnxNode, flow: Flow, first: i64, last: i64) -> Result<Flow> {
        let (flow, rank) = (self.settle(flow.clone()), flow.layout.0.len());
        let (first, last) = (node.axis(first, rank)?, node.axis(last, rank)?);
        let features = flow.layout.features_in(first, last).ok_or_else(|| {
            node.refuse("works across the steps or the rows, or on part of the features")
        })?;
        let axis = (first..=last)
            .find(|&axis| flow.layout.shape()[axis] == features)
            .ok_or_else(|| node.misfit())?;
        Ok(Flow { layout: flow.layout.with_features(axis, features), ..flow })
    }

    /// The same for a node that does not mind where the features lie.
    fn pointwise(&mut self, node: &OnnxNode, flow: Flow) -> Result<Flow> {
        match flow
            .layout
            .0
            .iter()
            .position(|axis| axis.iter().any(|factor| factor.0 == AxisRole::Direction))
        {
            Some(axis) => self.on_features(node, flow, axis as i64, axis as i64),
            None => Ok(self.settle(flow)),
        }
    }

    fn combine(&mut self, index: usize) -> Result<Flow> {
        let graph = self.constants.graph;
        let node = &graph.nodes[index];
        let (left, right) = (node.input(0)?, node.input(1)?);
        if graph.is_dynamic(left) && graph.is_dynamic(right) {
            let (left, right) = (self.flow(node, left)?, self.flow(node, right)?);
            let merge = match &*node.operator {
                _ if !left.pairs_with(&right) && !right.pairs_with(&left) => None,
                "Add" => Some(Merge::Sum),
                "Mul" => Some(Merge::Product),
                _ => None,
            };
            let merge = merge.ok_or_else(|| node.joins_paths())?;
            return Ok(self.advance(Flow { part: None, ..left }, Step::Merge(merge)));
        }
        let flow = self.flow(node, if graph.is_dynamic(left) { left } else { right })?;
        let constant = self.constants.other_operand(node)?;
        if constant.ndim() > flow.layout.0.len() {
            return Err(node.misfit());
        }
        let is_dense = |step| matches!(step, Step::Layer(node) if matches!(&*graph.nodes[node].operator, "MatMul" | "Gemm"));
        if node.operator == "Add"
            && self.history(flow.stage).next().is_some_and(is_dense)
            && constant.shape().last() == Some(&constant.len())
            && flow.layout.features() == Some(constant.len())
        {
            let flow = self.on_features(node, flow, -1, -1)?;
            return Ok(self.advance(flow, Step::Bias(index)));
        }
        self.constants.scaling(node)?;
        let flow = self.pointwise(node, flow)?;
        Ok(self.advance(flow, Step::Pointwise(index)))
    }

    fn recur(&mut self, index: usize, slot: usize) -> Result<Flow> {
        let node = &self.constants.graph.nodes[index];
        if slot > 1 {
            return Err(
                node.refuse("passes on its cell state, which only the final state of a run holds")
            );
        }
        let (directions, units) = (node.rules()?.len(), self.constants.units(node)?);
        let flow = self.on_features(node, self.flow(node, node.input(0)?)?, -1, -1)?;
        let is_batch_first = node.integer("layout", 0) != 0;
        let [steps, rows] = match &flow.layout.0[..] {
            [steps, rows, _] if !is_batch_first => [steps.clone(), rows.clone()],
            [rows, steps, _] => [steps.clone(), rows.clone()],
            _ => return Err(node.misfit()),
        };
        let time = self
            .time_of(&flow, usize::from(is_batch_first))
            .ok_or_else(|| node.refuse("does not run along the input's time axis"))?;
        self.check_extra_inputs(node, &flow, usize::from(is_batch_first))?;
        let flow = match flow.time {
            None | Some(Time::Expected(_)) => {
                self.fix_axes(flow, time, usize::from(!is_batch_first))?
            }
            _ => flow,
        };

        let both = if directions == 2 { vec![(AxisRole::Direction, 2)] } else { Vec::new() };
        let features = vec![(AxisRole::Feature, units)];
        let layout = Layout(match (slot, is_batch_first) {
            (0, false) => vec![steps, both, rows, features],
            (0, true) => vec![rows, steps, both, features],
            (_, false) => vec![both, rows, features],
            (_, true) => vec![rows, both, features],
        });
        let flow = self.advance(Flow { layout, time: Some(time), ..flow }, Step::Layer(index));
        // Where each call is one step, the final state is that step's output.
        if slot == 0 || time == Time::Frame {
            return Ok(flow);
        }
        Ok(self.advance(Flow { time: Some(Time::Gone), ..flow }, Step::Select(Selector::Final)))
    }

    /// The first recurrent node shows what the input's axes are. It has the batch at `batch_axis`.
    fn fix_axes(&self, flow: Flow, time: Time, batch_axis: usize) -> Result<Flow> {
        let batch = match time {
            Time::Outer(time) => (self.outer_axes == 2).then(|| 1 - time),
            _ => flow.layout.outer(batch_axis),
        };
        let mut cuts = (0..).zip(flow.example_cuts).filter(|&(outer, _)| Some(outer) != batch);
        if let Some(node) = cuts.find_map(|(_, node)| node) {
            return Err(tied_to_example(&self.constants.graph.nodes[node]));
        }
        let input_layout = match (self.outer_axes, batch) {
            (1, Some(_)) => InputLayout::OneStep,
            (_, Some(1)) => InputLayout::TimeFirst,
            _ => InputLayout::BatchFirst,
        };
        Ok(Flow { input_layout, example_cuts: [None; 2], ..flow })
    }

    /// What a recurrent node takes for time, if that agrees with the nodes before it.
    fn time_of(&self, flow: &Flow, axis: usize) -> Option<Time> {
        let layout = &flow.layout;
        let size = |outer| {
            layout
                .factors()
                .find(|factor| factor.0 == AxisRole::Outer(outer))
                .map_or(1, |factor| factor.1)
        };
        let is_single = layout.shape()[axis] == 1;
        let found = layout.outer(axis).map(Time::Outer).or(is_single.then_some(Time::Frame))?;
        match flow.time {
            None => Some(found),
            Some(Time::Outer(outer) | Time::Expected(outer))
                if found == Time::Outer(outer) || (is_single && size(outer) == 1) =>
            {
                Some(Time::Outer(outer))
            }
            Some(Time::Frame) if is_single => Some(Time::Frame),
            _ => None,
        }
    }

    /// First states and lengths must be stored, or be inputs that the caller can supply.
    fn check_extra_inputs(&mut self, node: &OnnxNode, flow: &Flow, time_axis: usize) -> Result<()> {
        let graph = self.constants.graph;
        let is_fed =
            |id| matches!(graph.provenance(id), Provenance::Fed(input) if input != self.input);
        if STATES
            .iter()
            .filter_map(|&slot| node.optional(slot))
            .any(|id| graph.is_dynamic(id) && !is_fed(id))
        {
            return Err(node.refuse("takes its first state from another node"));
        }
        let Some(lengths) = node.optional(LENGTHS) else { return Ok(()) };
        let fits = match graph.past_casts(lengths) {
            _ if !graph.is_dynamic(lengths) => {
                let steps = flow.layout.shape()[time_axis] as i64;
                let whole = [Growth::FIXED, self.growth(flow, time_axis)];
                self.constants.integers(node, lengths)?.iter().all(|&length| length == steps)
                    && self
                        .constants
                        .growth_of(node, lengths)?
                        .iter()
                        .all(|growth| whole.contains(growth))
            }
            Some((sort, 0)) if sort.operator == "TopK" => flow.is_sorted && is_fed(sort.input(0)?),
            _ => !flow.is_sorted && is_fed(lengths),
        };
        self.has_lengths |= graph.is_dynamic(lengths);
        fits.then_some(()).ok_or_else(|| {
            node.refuse("has sequence_lens that are neither a graph input nor the whole length")
        })
    }
}
