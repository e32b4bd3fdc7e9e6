//! Follows the graph's input from node to node, and notes each step that changes its content.

mod cuts;
mod layers;
mod moves;
mod outputs;

use std::collections::HashMap;

use super::constants::Constants;
use super::graph::{OnnxGraph, OnnxNode, Producer, TensorId};
use super::growth::Growth;
use super::layout::{AxisRole, Layout};
use crate::formats::bounds;
use crate::{Error, InputLayout, Merge, Result, Selector};

/// Something that the graph does to the data. The numbers are indices of nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// A node with weights of its own.
    Layer(usize),
    /// An Add of a constant after a dense layer.
    Bias(usize),
    /// An activation, or arithmetic with one number.
    Pointwise(usize),
    /// Keeps this direction alone of the bidirectional layer before it.
    Direction(usize),
    /// Joins that layer's directions otherwise than by concatenation.
    Merge(Merge),
    Select(Selector),
    /// Keeps the first step, which only a reverse direction can turn into a selector.
    First,
    Flip,
}

/// The graph's input after some steps.
#[derive(Clone, Debug, PartialEq)]
struct Flow {
    /// The last step, as an index into [`Tracer::stages`]; 0 before any.
    stage: usize,
    layout: Layout,
    /// It holds this direction alone, which may yet be joined with the other.
    part: Option<usize>,
    /// What the steps are; `None` before the first recurrent node.
    time: Option<Time>,
    /// The rows are sorted by length, as PyTorch packs them.
    is_sorted: bool,
    /// Known from the first recurrent node on.
    input_layout: InputLayout,
    /// Until then, for each outer axis, a node that keeps all of it only at the traced size. That
    /// is harmless if the axis turns out to be the batch.
    example_cuts: [Option<usize>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Time {
    /// This axis of the graph's input.
    Outer(usize),
    /// The same, as far as a reversal of that axis shows before any recurrent node.
    Expected(usize),
    /// The graph takes one step a call, and has no axis for time.
    Frame,
    /// A selector has removed it.
    Gone,
}

#[derive(Clone)]
enum Traced {
    One(Flow),
    /// Flows joined along an axis, such as the final states of a stack. One may be picked again.
    Joined(usize, Vec<Flow>),
    /// Something that a chain cannot express, as an index into [`Tracer::reasons`]. It only
    /// matters if the output depends on it.
    Refused(usize),
}

pub(super) struct Tracer<'a> {
    pub constants: Constants<'a>,
    input: TensorId,
    takes_tokens: bool,
    /// How many of the input's axes are not its features.
    outer_axes: usize,
    /// The input does not declare its number of features, so a probe stands in.
    has_open_features: bool,
    traced: HashMap<TensorId, Traced>,
    /// Each step with the stage before it, and the stages that come after it.
    stages: Vec<(usize, Step, Vec<usize>)>,
    reasons: Vec<String>,
    /// Some node takes its lengths from an input.
    has_lengths: bool,
}

impl<'a> Tracer<'a> {
    /// `probes` stand in for the sizes that the input leaves open. With `is_scalar` the input has
    /// one number at each step, and no axis for features.
    pub fn new(graph: &'a OnnxGraph, probes: [usize; 3], is_scalar: bool) -> Result<Self> {
        let start =
            graph.nodes.iter().find(|node| node.is_recurrent()).and_then(|node| node.optional(0));
        let (input, takes_tokens) =
            start.and_then(|id| source(graph, id)).unwrap_or((TensorId::MAX, false));
        let mut tracer = Self {
            constants: Constants::new(graph),
            input,
            takes_tokens,
            outer_axes: 0,
            has_open_features: false,
            traced: HashMap::new(),
            stages: vec![(0, Step::Flip, Vec::new())],
            reasons: Vec::new(),
            has_lengths: false,
        };
        for (id, value) in graph.values.iter().enumerate().filter(|(_, value)| value.is_dynamic) {
            let traced = match &value.origin {
                Producer::Input(_, shape) if id == input => tracer
                    .first_flow(shape.as_deref(), takes_tokens || is_scalar, probes)
                    .map(Traced::One),
                &Producer::Output(index, slot) => tracer.visit(index, slot),
                _ => continue,
            };
            tracer.record(id, traced)?;
        }
        Ok(tracer)
    }

    fn record(&mut self, id: TensorId, traced: Result<Traced>) -> Result<()> {
        let traced = match traced {
            Err(Error::Unsupported(reason)) => {
                self.reasons.push(reason);
                Traced::Refused(self.reasons.len() - 1)
            }
            other => other?,
        };
        self.constants.shapes.extend(self.sizes(&traced).map(|shape| (id, shape)));
        self.traced.insert(id, traced);
        Ok(())
    }

    fn first_flow(
        &mut self,
        shape: Option<&[Option<usize>]>,
        is_scalar: bool,
        probes: [usize; 3],
    ) -> Result<Flow> {
        let shape = shape.unwrap_or(&[None; 3][usize::from(is_scalar)..]);
        let outer = shape.len().saturating_sub(usize::from(!is_scalar));
        if !(1..=2).contains(&outer) {
            let rank = shape.len();
            return Err(Error::Unsupported(format!(
                "the graph's input has {rank} axes, and is not a batch of sequences"
            )));
        }
        self.outer_axes = outer;
        self.has_open_features = shape.get(outer) == Some(&None);
        let role = |axis| if axis < outer { AxisRole::Outer(axis) } else { AxisRole::Feature };
        let axes = shape
            .iter()
            .enumerate()
            .map(|(axis, size)| vec![(role(axis), size.unwrap_or(probes[axis]))]);
        Ok(Flow {
            stage: 0,
            layout: Layout(axes.collect()),
            part: None,
            time: None,
            is_sorted: false,
            input_layout: InputLayout::BatchFirst,
            example_cuts: [None; 2],
        })
    }

    /// The traced size of each axis, and how it grows with the input.
    fn sizes(&self, traced: &Traced) -> Option<Vec<(usize, Growth)>> {
        let growth = |axis: usize| match traced {
            Traced::Joined(along, flows) if *along == axis => {
                flows.iter().fold(Growth::FIXED, |sum, flow| sum.plus(self.growth(flow, axis)))
            }
            Traced::Joined(_, flows) => self.growth(&flows[0], axis),
            Traced::One(flow) => self.growth(flow, axis),
            Traced::Refused(_) => Growth::IRREGULAR,
        };
        Some(traced.shape()?.into_iter().zip((0..).map(growth)).collect())
    }

    fn growth(&self, flow: &Flow, axis: usize) -> Growth {
        let mut steps = self.history(flow.stage).take(bounds::DEPTH);
        let is_open = self.has_open_features && !steps.any(|step| matches!(step, Step::Layer(_)));
        let multiply = |product: (i64, Growth), &(role, size): &(AxisRole, usize)| {
            let growth = match role {
                AxisRole::Outer(outer) => Growth(Some([0, 1].map(|axis| i64::from(axis == outer)))),
                AxisRole::Feature if is_open => Growth::IRREGULAR,
                _ => Growth::FIXED,
            };
            (product.0.saturating_mul(size as i64), Growth::product(product, (size as i64, growth)))
        };
        flow.layout.0[axis].iter().fold((1, Growth::FIXED), multiply).1
    }

    /// The steps that lead to a stage, last first.
    fn history(&self, mut stage: usize) -> impl Iterator<Item = Step> {
        std::iter::from_fn(move || {
            let &(before, step, _) = self.stages.get(stage).filter(|_| stage > 0)?;
            stage = before;
            Some(step)
        })
    }

    /// Equal steps give equal stages, which is how two directions are known to belong together.
    fn advance(&mut self, flow: Flow, step: Step) -> Flow {
        let mut known = self.stages[flow.stage].2.iter().copied().rev().take(bounds::DEPTH);
        let stage = known.find(|&stage| self.stages[stage].1 == step).unwrap_or(self.stages.len());
        if stage == self.stages.len() {
            self.stages[flow.stage].2.push(stage);
            self.stages.push((flow.stage, step, Vec::new()));
        }
        Flow { stage, ..flow }
    }

    /// Gives up on joining a lone direction with the other.
    fn settle(&mut self, flow: Flow) -> Flow {
        match flow.part {
            Some(part) => self.advance(Flow { part: None, ..flow }, Step::Direction(part)),
            None => flow,
        }
    }

    fn get(&self, node: &OnnxNode, id: TensorId) -> Result<Traced> {
        self.traced.get(&id).cloned().ok_or_else(|| {
            node.refuse("takes a second input of the graph, or a constant, as its data")
        })
    }

    fn flow(&self, node: &OnnxNode, id: TensorId) -> Result<Flow> {
        match self.get(node, id)? {
            Traced::One(flow) => Ok(flow),
            _ => Err(node.refuse("takes the joined results of several layers")),
        }
    }

    fn visit(&mut self, index: usize, slot: usize) -> Result<Traced> {
        let graph = self.constants.graph;
        let node = &graph.nodes[index];
        // The first obstacle on the way is the one to report. Only a node's data counts here.
        let data = if node.is_recurrent() || node.operator == "Gather" { 1 } else { usize::MAX };
        let mut operands =
            node.inputs().filter(|&id| graph.is_dynamic(id)).take(data.min(bounds::DEPTH));
        if let Some(refused) = operands.find_map(|id| {
            self.traced.get(&id).filter(|traced| matches!(traced, Traced::Refused(_)))
        }) {
            return Ok(refused.clone());
        }
        node.check_known()?;
        match &*node.operator {
            "If" => match self.constants.branch(node, slot) {
                Err(Error::Unsupported(_)) => {
                    Err(node.refuse("has a condition that is not known at load"))
                }
                Ok(_)
                    if self.constants.varying.has_values(node.input(0)?)
                        && !only_squeezes(graph, node, slot) =>
                {
                    Err(node.follows_size())
                }
                taken => self.get(node, taken?),
            },
            "Identity" => self.get(node, node.input(0)?),
            "Gather" if !graph.is_dynamic(node.input(0)?) => self.embed(index).map(Traced::One),
            "Gather" | "Slice" | "Split" => self.pick(index, slot),
            "Concat" => self.concatenate(node),
            "Transpose" | "Squeeze" | "Unsqueeze" | "Reshape" | "Flatten" => self.rearrange(node),
            _ => self.compute(index, slot).map(Traced::One),
        }
    }
}

impl Traced {
    fn flows_mut(&mut self) -> &mut [Flow] {
        match self {
            Self::One(flow) => std::slice::from_mut(flow),
            Self::Joined(_, flows) => flows,
            Self::Refused(_) => &mut [],
        }
    }

    fn shape(&self) -> Option<Vec<usize>> {
        match self {
            Self::One(flow) => Some(flow.layout.shape()),
            Self::Joined(axis, flows) => {
                let mut shape = flows[0].layout.shape();
                shape[*axis] = flows
                    .iter()
                    .fold(0, |sum: usize, flow| sum.saturating_add(flow.layout.shape()[*axis]));
                Some(shape)
            }
            Self::Refused(_) => None,
        }
    }
}

/// Whether an If gives the same values in either branch, as PyTorch's `squeeze` of an open axis does.
fn only_squeezes(graph: &OnnxGraph, node: &OnnxNode, slot: usize) -> bool {
    let before = |&id: &TensorId| {
        let (node, _) = graph.producer(id)?;
        node.optional(0).filter(|_| matches!(&*node.operator, "Squeeze" | "Unsqueeze" | "Identity"))
    };
    let origin = |outputs: &Vec<TensorId>| {
        std::iter::successors(outputs.get(slot).copied(), before).take(bounds::DEPTH).last()
    };
    let origins: Vec<_> = node.branches.values().map(origin).collect();
    origins.windows(2).all(|pair| pair[0] == pair[1])
}

/// The graph input behind a value, and whether it is looked up in a table on the way.
fn source(graph: &OnnxGraph, mut id: TensorId) -> Option<(TensorId, bool)> {
    let mut takes_tokens = false;
    while let Some((node, _)) = graph.producer(id) {
        takes_tokens |= node.operator == "Gather" && !graph.is_dynamic(node.optional(0)?);
        id = node
            .inputs()
            .chain(node.branches.get("then_branch").into_iter().flatten().copied())
            .find(|&id| graph.is_dynamic(id))?;
    }
    graph.is_dynamic(id).then_some((id, takes_tokens))
}
