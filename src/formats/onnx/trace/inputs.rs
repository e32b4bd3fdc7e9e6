//! The ways to read a graph's inputs: which axis is the batch, which is time, and which hold features.

use std::collections::{HashMap, HashSet};

use ndarray::ArrayD;

use super::layers::ValueFacts;
use super::tensor::{AxisRole, Column, OnnxTensor, Steps, StepsOrigin};
use super::{Traced, Tracer};
use crate::formats::onnx::constants::Constants;
use crate::formats::onnx::graph::{DeclaredSize, OnnxGraph, OnnxNode, TensorId};
use crate::formats::onnx::growth::Growth;
use crate::formats::onnx::shapes::count;
use crate::formats::onnx::states::{STATES, moves_values};
use crate::formats::{bounds, shown};
use crate::model::Declared;
use crate::{Error, PortAxis, Result, Value, limits};

/// The example of an open batch size, and those of open lengths. No layer is likely to be as wide.
pub(super) const OPEN_ROWS: usize = 11;
const OPEN_STEPS: [usize; 4] = [211, 223, 227, 229];

/// What the graph's nodes show about its inputs, however their axes are read.
pub(super) struct InputFacts {
    /// The shape of each input. One that declares none is taken as a batch of sequences.
    pub shapes: Vec<Vec<DeclaredSize>>,
    /// For each input of tokens, the output of an embedding that reads it.
    pub embeddings: HashMap<usize, TensorId>,
    /// The input that the first recurrent node reads, or else the first.
    pub lead: usize,
    has_recurrence: bool,
    states: HashSet<usize>,
}

/// One way to read an input.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Reading {
    pub batch: Option<usize>,
    pub time: TimeAxis,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TimeAxis {
    None,
    At(usize),
    /// The graph takes one step a call, and has no axis for it.
    Implied,
}

impl InputFacts {
    pub fn of(graph: &OnnxGraph) -> Self {
        let mut embeddings = HashMap::new();
        let is_table = |it: &&OnnxNode| {
            it.operator == "Gather" && it.optional(0).is_some_and(|id| !graph.is_dynamic(id))
        };
        let lookups = graph
            .nodes
            .iter()
            .filter(is_table)
            .filter(|it| it.optional(1).is_some_and(|id| graph.is_dynamic(id)));
        for node in lookups.take(limits::LAYERS) {
            for input in graph.inputs_behind(node.optional(1).into_iter(), OnnxNode::is_foldable) {
                embeddings
                    .entry(input)
                    .or_insert(node.outputs.first().copied().unwrap_or_default());
            }
        }
        let recurrent = || graph.nodes.iter().filter(|node| node.is_recurrent());
        let states = recurrent().flat_map(|node| STATES.map(|slot| node.optional(slot))).flatten();
        let carried = graph
            .nodes
            .iter()
            .filter(|node| node.operator == "Loop")
            .flat_map(|node| node.inputs());
        let moves =
            |node: &OnnxNode| moves_values(node) || matches!(&*node.operator, "Concat" | "If");
        let mut states = HashSet::from_iter(graph.inputs_behind(states.chain(carried), moves));
        // A cell that is written out takes its states from one array, by their index.
        let is_stack = |&input: &usize| {
            let id = graph.inputs[input].id;
            let picks = |node: &OnnxNode| {
                node.operator == "Gather"
                    && node.optional(0) == Some(id)
                    && node.integer("axis", 0) == 0
            };
            let users = &graph.values[id].users;
            users.len() > 1 && users.iter().all(|&user| picks(&graph.nodes[user]))
        };
        states.extend((0..graph.inputs.len()).filter(is_stack));
        let data = recurrent().next().and_then(|node| node.optional(0));
        let is_data = |&input: &usize| !graph.inputs[input].is_switch && !states.contains(&input);
        let rank = |&input: &usize| {
            graph.inputs[input].shape.as_ref().map_or(3, Vec::len)
                + usize::from(embeddings.contains_key(&input))
        };
        let mut leads = graph.inputs_behind(data.into_iter(), |_| true);
        leads.retain(is_data);
        leads.sort_unstable();
        let leads = if leads.is_empty() {
            (0..graph.inputs.len()).filter(is_data).collect()
        } else {
            leads
        };
        let shape = |(index, input): (usize, &crate::formats::onnx::graph::GraphInput)| {
            let open = vec![
                DeclaredSize::Open(Default::default());
                3 - usize::from(embeddings.contains_key(&index))
            ];
            input.shape.clone().unwrap_or(open)
        };
        Self {
            shapes: graph.inputs.iter().enumerate().map(shape).collect(),
            lead: leads.iter().rev().copied().max_by_key(rank).unwrap_or(0),
            has_recurrence: data.is_some(),
            embeddings,
            states,
        }
    }

    /// Gives open axes their sizes in these examples, and tells whether there were any.
    pub fn fix_shapes(&mut self, graph: &OnnxGraph, examples: &[(String, Vec<usize>)]) -> bool {
        let mut is_changed = false;
        for (input, shape) in graph.inputs.iter().zip(&mut self.shapes) {
            let example =
                examples.iter().rfind(|it| it.0 == input.name && it.1.len() == shape.len());
            for (size, &given) in shape.iter_mut().zip(example.iter().flat_map(|it| &it.1)) {
                if matches!(size, DeclaredSize::Open(_)) && given > 0 {
                    *size = DeclaredSize::Fixed(given);
                    is_changed = true;
                }
            }
        }
        is_changed
    }

    /// Whether the input is likely to be a sequence.
    pub fn seems_sequence(&self, input: usize) -> bool {
        !self.states.contains(&input)
            && self.shapes[input].len() + usize::from(self.embeddings.contains_key(&input)) >= 3
    }

    /// The likeliest first. `rows` is the batch size, if another input has settled it.
    pub fn readings(&self, input: usize, rows: Option<usize>) -> Vec<Reading> {
        let shape = &self.shapes[input];
        let is_open = |axis: usize| matches!(shape[axis], DeclaredSize::Open(_));
        let is_state = self.states.contains(&input);
        let mut batches = Vec::from_iter((0..shape.len()).map(Some).chain([None]));
        // PyTorch's states have their layers first.
        if is_state && shape.len() == 3 {
            batches.swap(0, 1);
        }
        batches.retain(|&batch| {
            batch.zip(rows).is_none_or(|(axis, rows)| {
                is_open(axis) || shape[axis] == DeclaredSize::Fixed(rows)
            })
        });
        let mut times = Vec::from_iter((0..shape.len()).map(TimeAxis::At));
        times.insert(if self.seems_sequence(input) { times.len() } else { 0 }, TimeAxis::None);
        if input == self.lead && self.has_recurrence && !self.seems_sequence(input) {
            times.insert(0, TimeAxis::Implied);
        }
        let all = batches
            .iter()
            .flat_map(|&batch| times.iter().map(move |&time| Reading { batch, time }));
        let is_sound = |reading: &Reading| {
            let is_outer = |axis| reading.batch == Some(axis) || reading.time == TimeAxis::At(axis);
            // The weights that read an open last axis show its size.
            reading.batch.is_none_or(|axis| reading.time != TimeAxis::At(axis))
                && (0..shape.len())
                    .all(|axis| !is_open(axis) || is_outer(axis) || axis + 1 == shape.len())
        };
        all.filter(is_sound).collect()
    }
}

impl OnnxGraph {
    /// The size of the last axis that the next weights expect of a value.
    pub(super) fn width_for_weights(
        &self,
        mut id: TensorId,
        constants: &mut Constants,
    ) -> Option<usize> {
        for _ in 0..bounds::DEPTH {
            let mut users = self.values[id].users.iter().map(|&user| &self.nodes[user]);
            let node = users.find(|node| !node.reads_shape() && node.optional(0) == Some(id))?;
            match &*node.operator {
                "MatMul" | "Gemm" => return Some(constants.matrix(node).ok()?.ncols()),
                _ if node.is_recurrent() => {
                    return constants.get(node, node.optional(1)?).ok()?.shape().last().copied();
                }
                _ => id = *node.outputs.first()?,
            }
        }
        None
    }
}

impl Tracer<'_> {
    /// Adds an input to the draft. One that cannot be read so is refused only if it is needed.
    pub fn declare(&mut self, index: usize, reading: Option<Reading>) -> Result<()> {
        let input = &self.graph.inputs[index];
        self.layers.draft.inputs.push(Declared { name: input.name.clone(), ..Declared::default() });
        if input.is_switch {
            return Ok(());
        }
        let traced = match reading.and_then(|reading| self.read(index, reading)) {
            Some(tensor) => {
                self.constants.charge::<Column>(tensor.columns.shape())?;
                Traced::Tensor(tensor)
            }
            None => self.refused(Error::Unsupported(format!(
                "the input `{}` is not a batch of vectors or of sequences, with the batch size of the others",
                shown(&input.name)
            )))?,
        };
        self.bind(input.id, traced);
        Ok(())
    }

    fn read(&mut self, index: usize, Reading { batch, time }: Reading) -> Option<OnnxTensor> {
        let (input, shape) = (&self.graph.inputs[index], &self.facts.shapes[index]);
        let role = |axis| match (batch == Some(axis), time == TimeAxis::At(axis)) {
            (true, _) => AxisRole::Batch,
            (_, true) => AxisRole::Time,
            _ => AxisRole::Features,
        };
        let roles = Vec::from_iter((0..shape.len()).map(role));
        let extent = |(role, size): (&AxisRole, &DeclaredSize)| match (role, size) {
            (AxisRole::Features, &DeclaredSize::Fixed(size)) => Some(size),
            (AxisRole::Features, _) => self.graph.width_for_weights(input.id, &mut self.constants),
            _ => Some(1),
        };
        let extents = roles.iter().zip(shape).map(extent).collect::<Option<Vec<_>>>()?;
        let is_open_width = |it: &(&AxisRole, &DeclaredSize)| {
            matches!(it, (AxisRole::Features, DeclaredSize::Open(_)))
        };
        self.conversions += roles.iter().zip(shape).filter(is_open_width).count();
        let features = count(&extents).filter(|count| {
            (1..=limits::FEATURES).contains(count) && shape.len() <= bounds::AXES
        })?;
        let steps = match time {
            TimeAxis::None => None,
            TimeAxis::At(axis) => Some(self.steps_of(index, &shape[axis])?),
            TimeAxis::Implied => Some(self.steps_of(index, &DeclaredSize::Fixed(1))?),
        };

        // A state is cut into its long vectors, so those are kept in one piece.
        let mut order = Vec::from_iter(0..shape.len());
        if index != self.facts.lead && steps.is_none() {
            order.sort_by_key(|&axis| Some(&extents[axis]) == extents.iter().max());
        }
        let strides = strides(&extents, &order);
        let layout = Vec::from_iter(
            (0..shape.len()).map(|axis| port_axis(roles[axis], extents[axis], strides[axis])),
        );
        let is_tokens = self.facts.embeddings.contains_key(&index);
        let declared = &mut self.layers.draft.inputs[index];
        (declared.features, declared.has_time, declared.layout) =
            ((!is_tokens).then_some(features), steps.is_some(), Some(layout));
        let value = self.layers.note(
            Value::Input(index),
            ValueFacts { width: features, has_steps: steps.is_some(), is_carried: false },
        );
        let column = |at: ndarray::IxDyn| {
            Column::Of(value, (0..shape.len()).map(|axis| at[axis] * strides[axis]).sum())
        };
        let columns = ArrayD::from_shape_fn(&*extents, column).into();
        Some(OnnxTensor {
            roles,
            steps,
            is_integer: input.is_integer,
            ..OnnxTensor::plain(columns)
        })
    }

    /// Whether these are the steps of an input that has no axis for them.
    pub fn is_frame(&self, steps: Steps) -> bool {
        let StepsOrigin::Input(input) = steps.origin else { return false };
        let layout = self.layers.draft.inputs[input].layout.as_ref();
        layout.is_some_and(|layout| !layout.contains(&PortAxis::Time))
    }

    fn steps_of(&mut self, input: usize, size: &DeclaredSize) -> Option<Steps> {
        let origin = StepsOrigin::Input(input);
        let is_named_alike = |steps: &&Steps| match (steps.origin, size) {
            (StepsOrigin::Input(other), DeclaredSize::Open(name)) => {
                steps.is_open && !name.is_empty() && self.facts.shapes[other].contains(size)
            }
            _ => false,
        };
        let growth = Growth::of(self.timelines.len() + 1);
        let steps = match (self.timelines.iter().find(is_named_alike), size) {
            (Some(&alike), _) => Steps { origin, ..alike },
            (_, &DeclaredSize::Fixed(example @ ..=limits::STEPS)) => {
                Steps { origin, example, growth, is_open: false }
            }
            (_, DeclaredSize::Fixed(_)) => return None,
            _ => Steps {
                origin,
                example: OPEN_STEPS[self.timelines.len() % OPEN_STEPS.len()],
                growth,
                is_open: true,
            },
        };
        self.timelines.push(steps);
        Some(steps)
    }
}

/// The stride of each axis, if the axes lie in this order with the last one innermost.
pub(super) fn strides(extents: &[usize], order: &[usize]) -> Vec<usize> {
    let (mut strides, mut stride) = (vec![1; extents.len()], 1);
    for &axis in order.iter().rev().filter(|&&axis| extents[axis] > 1) {
        strides[axis] = stride;
        stride *= extents[axis];
    }
    strides
}

pub(super) fn port_axis(role: AxisRole, size: usize, stride: usize) -> PortAxis {
    match role {
        AxisRole::Batch => PortAxis::Batch,
        AxisRole::Time => PortAxis::Time,
        AxisRole::BatchTime => PortAxis::BatchTime,
        AxisRole::TimeBatch => PortAxis::TimeBatch,
        AxisRole::Features => PortAxis::Features { size, stride },
    }
}
