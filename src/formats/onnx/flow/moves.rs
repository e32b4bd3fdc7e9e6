//! Nodes that rearrange the data, join it or pick part of it.

use super::{Flow, Step, Time, Traced, Tracer};
use crate::formats::onnx::graph::{Graph, Id, Node};
use crate::formats::onnx::layout::{Layout, Role};
use crate::formats::onnx::shapes::{Cut, position};
use crate::{Direction, Result, Selector, limits};

/// A slice that ends past this is meant to be open-ended.
const ENDLESS: i64 = 1 << 30;

impl Tracer<'_> {
    pub(super) fn rearrange(&mut self, node: &Node) -> Result<Traced> {
        let traced = self.get(node, node.input(0)?)?;
        if let (Traced::Joined(0, flows), "Reshape", Some(shape)) =
            (&traced, &*node.operator, traced.shape())
            && let Some(groups) = regroup(flows, &self.constants.reshaped(node, &shape)?)
        {
            return Ok(groups);
        }
        let flow = self.flow(node, node.input(0)?)?;
        let (axes, shape) = (&flow.layout.0, flow.layout.shape());
        let layout = match &*node.operator {
            "Transpose" => Layout(
                node.permutation(shape.len())?.into_iter().map(|axis| axes[axis].clone()).collect(),
            ),
            "Squeeze" | "Unsqueeze" => {
                let kept = self.constants.kept_axes(node, &shape)?.into_iter();
                Layout(
                    kept.map(|axis| axis.map_or(Vec::new(), |axis| axes[axis].clone())).collect(),
                )
            }
            _ => {
                let layout = flow.layout.reshaped(&self.constants.reshaped(node, &shape)?);
                layout.ok_or_else(|| node.refuse("mixes up the rows, the steps or the features"))?
            }
        };
        Ok(Traced::One(Flow { layout, ..flow }))
    }

    pub(super) fn concatenate(&mut self, node: &Node) -> Result<Traced> {
        let rank = self.get(node, node.input(0)?)?.shape().ok_or_else(|| node.misfit())?.len();
        let axis = node.axis(node.integer("axis", 0), rank)?;
        let mut flows = Vec::new();
        for id in node.inputs() {
            flows.extend(pieces(self.get(node, id)?, axis).ok_or_else(|| node.misfit())?);
            if flows.len() > 2 * limits::LAYERS {
                return Err(node.refuse("joins too many values"));
            }
        }
        join(axis, flows).ok_or_else(|| node.misfit())
    }

    /// Gather, Slice and Split.
    pub(super) fn pick(&mut self, node: &Node, slot: usize) -> Result<Traced> {
        let mut traced = self.get(node, node.input(0)?)?;
        let shape = traced.shape().ok_or_else(|| node.misfit())?;
        let cuts = match &*node.operator {
            "Slice" => self.constants.cuts(node, shape.len())?,
            "Split" => vec![self.constants.split(node, slot, &shape)?],
            _ => return self.gather(node, traced, &shape),
        };
        for cut in cuts {
            traced = self.cut(traced, &cut).ok_or_else(|| partial(node))?;
        }
        Ok(traced)
    }

    fn gather(&mut self, node: &Node, traced: Traced, shape: &[usize]) -> Result<Traced> {
        let (axis, indices) = (node.axis(node.integer("axis", 0), shape.len())?, node.input(1)?);
        if let (Some(sorts), Traced::One(flow)) = (sorting(self.constants.graph, indices), &traced)
        {
            let is_time = |time| flow.layout.roles(axis) == [Role::Outer(time)];
            let is_rows = matches!(flow.layout.roles(axis)[..], [] | [Role::Outer(_)])
                && !matches!(flow.time, Some(Time::Outer(time)) if is_time(time));
            let fits = is_rows && flow.is_sorted != sorts;
            return fits
                .then(|| Traced::One(Flow { is_sorted: sorts, ..flow.clone() }))
                .ok_or_else(|| partial(node));
        }
        let indices = self.constants.integers(node, indices)?;
        let &index = indices
            .first()
            .filter(|_| indices.len() == 1 && indices.ndim() < 2)
            .ok_or_else(|| partial(node))?;
        position(index, shape[axis]).ok_or_else(|| node.misfit())?;
        let cut = Cut {
            axis,
            start: index,
            end: if index == -1 { i64::MAX } else { index + 1 },
            step: 1,
        };
        let Some(Traced::One(mut flow)) = self.cut(traced, &cut) else { return Err(partial(node)) };
        if indices.ndim() == 0 {
            flow.layout.0.remove(axis);
        }
        Ok(Traced::One(flow))
    }

    fn cut(&mut self, traced: Traced, cut: &Cut) -> Option<Traced> {
        let size = traced.shape()?[cut.axis];
        let (first, length) = cut.within(size);
        if let Traced::One(flow) = &traced
            && let Some(outer) = flow.layout.outer(cut.axis)
        {
            // Before the first recurrent node, a reversed axis can only be meant as time.
            let is_time = flow.time.is_none_or(|time| time == Time::Outer(outer));
            if is_time
                && cut.step == -1
                && length == size
                && (cut.end < -ENDLESS || cut.end == -1 - size as i64)
            {
                let flow = Flow { time: flow.time.or(Some(Time::Expected(outer))), ..flow.clone() };
                return flow.part.is_none().then(|| Traced::One(self.advance(flow, Step::Flip)));
            }
            // In a graph exported with one step, only an index from the end shows a selection.
            if flow.time == Some(Time::Outer(outer)) && length == 1 && (size > 1 || cut.start == -1)
            {
                let is_last =
                    (first == size - 1).then_some(true).or((first == 0).then_some(false))?;
                return self.select(flow.clone(), is_last).map(Traced::One);
            }
        }
        if cut.step != 1 && size > 1 {
            return None;
        }
        if length == size {
            return (cut.end == size as i64 || cut.end > ENDLESS).then_some(traced);
        }
        let (mut kept, mut start) = (Vec::new(), 0usize);
        for piece in pieces(traced, cut.axis)? {
            let end = start.saturating_add(piece.layout.shape()[cut.axis]);
            match (start >= first && end <= first + length, end <= first || start >= first + length)
            {
                (true, _) => kept.push(piece),
                (_, true) => {}
                _ => return None,
            }
            start = end;
        }
        match join(cut.axis, kept)? {
            Traced::One(flow) => Some(Traced::One(self.as_final(flow))),
            joined => Some(joined),
        }
    }

    fn select(&mut self, flow: Flow, is_last: bool) -> Option<Flow> {
        let Some(Time::Outer(time)) = flow.time else { return None };
        let flow =
            Flow { layout: flow.layout.without(Role::Outer(time)), time: Some(Time::Gone), ..flow };
        let flow =
            self.advance(flow, if is_last { Step::Select(Selector::Last) } else { Step::First });
        Some(self.as_final(flow))
    }

    /// Where one direction ends at the step that was selected, that is its final state.
    fn as_final(&mut self, flow: Flow) -> Flow {
        let (before, selection, _) = self.stages[flow.stage];
        let direction = match self.history(before).next() {
            Some(Step::Layer(node)) => self.constants.graph.nodes[node].direction().ok(),
            _ => None,
        };
        match (selection, direction, flow.part) {
            (Step::Select(Selector::Last), Some(Direction::Both(_)), Some(0))
            | (Step::First, Some(Direction::Both(_)), Some(1))
            | (Step::First, Some(Direction::Reverse), None) => {
                self.advance(Flow { stage: before, ..flow }, Step::Select(Selector::Final))
            }
            _ => flow,
        }
    }
}

/// `h.view(layers, directions, batch, units)` on the final states of a stack.
fn regroup(flows: &[Flow], shape: &[usize]) -> Option<Traced> {
    let (&groups, rest) =
        shape.split_first().filter(|&(&groups, _)| flows.len().is_multiple_of(groups))?;
    let group = |flows: &[Flow]| {
        let Traced::One(flow) = join(0, flows.to_vec())? else { return None };
        Some(Flow { layout: flow.layout.reshaped(&[&[1], rest].concat())?, ..flow })
    };
    flows
        .chunks(flows.len() / groups)
        .map(group)
        .collect::<Option<_>>()
        .map(|flows| Traced::Joined(0, flows))
}

fn partial(node: &Node) -> crate::Error {
    node.refuse(
        "takes a part of its input that is not the last step, a direction or a layer's final state",
    )
}

/// `Some(true)` for the indices that sort rows by length, and `Some(false)` for those that undo it.
fn sorting(graph: &Graph, indices: Id) -> Option<bool> {
    match graph.past_casts(indices) {
        Some((node, 1)) if node.operator == "TopK" => Some(true),
        Some((node, _)) if node.operator.starts_with("Scatter") => {
            matches!(graph.past_casts(node.optional(1)?), Some((node, 1)) if node.operator == "TopK").then_some(false)
        }
        _ => None,
    }
}

/// The parts that lie one after the other along an axis.
fn pieces(traced: Traced, axis: usize) -> Option<Vec<Flow>> {
    match traced {
        Traced::Joined(along, flows) => (along == axis).then_some(flows),
        Traced::One(flow) if axis >= flow.layout.0.len() => None,
        Traced::One(flow) if flow.layout.roles(axis).first() == Some(&Role::Direction) => {
            let layout = flow.layout.clone().without(Role::Direction);
            Some(
                [0, 1]
                    .map(|part| Flow { part: Some(part), layout: layout.clone(), ..flow.clone() })
                    .into(),
            )
        }
        Traced::One(flow) => Some(vec![flow]),
        Traced::Refused(_) => None,
    }
}

/// The inverse of [`pieces`].
fn join(axis: usize, mut flows: Vec<Flow>) -> Option<Traced> {
    match &flows[..] {
        [] => None,
        [_] => flows.pop().map(Traced::One),
        [forward, reverse] if forward.pairs_with(reverse) => {
            let mut flow = Flow { part: None, ..flows.pop()? };
            flow.layout.0[axis].insert(0, (Role::Direction, 2));
            Some(Traced::One(flow))
        }
        [first, rest @ ..] => {
            let is_even = rest.iter().all(|flow| flow.layout.0.len() == first.layout.0.len());
            is_even.then_some(Traced::Joined(axis, flows))
        }
    }
}

impl Flow {
    /// Whether these are the forward and the reverse direction of one value.
    pub(super) fn pairs_with(&self, reverse: &Self) -> bool {
        self.part == Some(0) && *reverse == Self { part: Some(1), ..self.clone() }
    }
}
