//! Nodes that pick part of the data: a step, a direction, a layer's state, or all in another order.

use super::moves::{join, pieces};
use super::{Flow, Step, Time, Traced, Tracer};
use crate::formats::onnx::graph::{OnnxGraph, OnnxNode, TensorId};
use crate::formats::onnx::growth::Growth;
use crate::formats::onnx::layout::AxisRole;
use crate::formats::onnx::shapes::{AxisSlice, position};
use crate::{Direction, Result, Selector};

/// A bound past this is meant to be open-ended.
const ENDLESS: i64 = 1 << 30;

/// What a cut keeps of an axis at every size, and not just at the one that is traced.
#[derive(Clone, Copy, PartialEq)]
enum Kept {
    All,
    Reversed,
    First,
    Last,
}

impl Kept {
    /// A bound that equals `size` only means the end if it also grows as the axis does. A literal
    /// one is the length of the exporter's example, and `length / 2 * 2` is right by chance.
    fn of(cut: &AxisSlice, (size, growth): (usize, Growth)) -> Option<Self> {
        let size = i64::try_from(size).ok()?;
        let (start, end) = ((cut.start, cut.growth[0]), (cut.end, cut.growth[1]));
        let follows = |bound, sign: i64, offset: i64| {
            growth != Growth::IRREGULAR && bound == (sign * size + offset, growth.times(sign))
        };
        let literal = |(value, growth)| (growth == Growth::FIXED).then_some(value);
        let is_endless = |bound, sign: i64| {
            literal(bound).is_some_and(|value: i64| value.saturating_mul(sign) > ENDLESS)
        };
        let from_first =
            literal(start) == Some(0) || is_endless(start, -1) || follows(start, -1, 0);
        let from_last = literal(start) == Some(-1) || follows(start, 1, -1);
        let to_last = is_endless(end, 1) || follows(end, 1, 0);
        let to_first = is_endless(end, -1) || follows(end, -1, -1);
        match cut.step {
            1 if from_first && to_last => Some(Self::All),
            1 if from_last && to_last => Some(Self::Last),
            1 if from_first && literal(end) == Some(1) => Some(Self::First),
            -1 if (from_last || is_endless(start, 1)) && to_first => Some(Self::Reversed),
            _ => None,
        }
    }
}

impl Tracer<'_> {
    /// Gather, Slice and Split.
    pub(super) fn pick(&mut self, index: usize, slot: usize) -> Result<Traced> {
        let node = &self.constants.graph.nodes[index];
        let mut traced = self.get(node, node.input(0)?)?;
        let shape = traced.shape().ok_or_else(|| node.misfit())?;
        let cuts = match &*node.operator {
            "Slice" => self.constants.cuts(node, shape.len())?,
            "Split" => vec![self.constants.split(node, slot, &shape)?],
            _ => return self.gather(index, traced, &shape),
        };
        for cut in cuts {
            traced = self.cut(index, traced, &cut)?;
        }
        Ok(traced)
    }

    fn gather(&mut self, index: usize, traced: Traced, shape: &[usize]) -> Result<Traced> {
        let node = &self.constants.graph.nodes[index];
        let (axis, indices) = (node.axis(node.integer("axis", 0), shape.len())?, node.input(1)?);
        if let (Some(sorts), Traced::One(flow)) = (sorting(self.constants.graph, indices), &traced)
        {
            let is_time = |time| flow.layout.roles(axis) == [AxisRole::Outer(time)];
            let is_rows = matches!(flow.layout.roles(axis)[..], [] | [AxisRole::Outer(_)])
                && !matches!(flow.time, Some(Time::Outer(time)) if is_time(time));
            let fits = is_rows && flow.is_sorted != sorts;
            return fits
                .then(|| Traced::One(Flow { is_sorted: sorts, ..flow.clone() }))
                .ok_or_else(|| partial(node));
        }
        let (id, indices) = (indices, self.constants.integers(node, indices)?);
        let &start = indices
            .first()
            .filter(|_| indices.len() == 1 && indices.ndim() < 2)
            .ok_or_else(|| partial(node))?;
        position(start, shape[axis]).ok_or_else(|| node.misfit())?;
        let growth = self.constants.varying.at(Some(id), 0);
        let end = if start == -1 { (i64::MAX, Growth::FIXED) } else { (start + 1, growth) };
        let cut = AxisSlice { axis, start, end: end.0, step: 1, growth: [growth, end.1] };
        let Traced::One(mut flow) = self.cut(index, traced, &cut)? else {
            return Err(partial(node));
        };
        if indices.ndim() == 0 {
            flow.layout.0.remove(axis);
        }
        Ok(Traced::One(flow))
    }

    /// `index` is that of the node that makes the cut.
    fn cut(&mut self, index: usize, mut traced: Traced, cut: &AxisSlice) -> Result<Traced> {
        let graph = self.constants.graph;
        let node = &graph.nodes[index];
        let (size, growth) = self.sizes(&traced).ok_or_else(|| node.misfit())?[cut.axis];
        let (first, length) = cut.within(size);
        let extent = Kept::of(cut, (size, growth));
        if extent.is_none() && cut.growth != [Growth::FIXED; 2] {
            return Err(node.refuse(
                "has bounds that are computed from the input's size, and that do not mean the \
                 whole axis or the last step at every size",
            ));
        }
        if extent == Some(Kept::All) {
            return Ok(traced);
        }
        if let Traced::One(flow) = &traced
            && let Some(outer) = flow.layout.outer(cut.axis)
        {
            let is_time = flow.time == Some(Time::Outer(outer));
            match extent {
                // Before the first recurrent node, a reversed axis can only be meant as time.
                Some(Kept::Reversed) if (is_time || flow.time.is_none()) && flow.part.is_none() => {
                    let time = flow.time.or(Some(Time::Expected(outer)));
                    return Ok(Traced::One(
                        self.advance(Flow { time, ..flow.clone() }, Step::Flip),
                    ));
                }
                Some(end @ (Kept::First | Kept::Last)) if is_time => {
                    return Ok(Traced::One(self.select(flow.clone(), outer, end == Kept::Last)));
                }
                _ => {}
            }
        }
        let is_whole = length == size && (cut.step == 1 || size == 1);
        for flow in traced.flows_mut() {
            for &(role, count) in &flow.layout.0[cut.axis] {
                let AxisRole::Outer(outer) = role else { continue };
                // A factor of size 1 can lie in any axis, such as that of the directions.
                let is_refused = match flow.time == Some(Time::Outer(outer)) {
                    true => count > 1 || is_whole,
                    false => count > 1 && (cut.start, cut.end) != (0, size as i64),
                };
                if is_refused {
                    let is_last = flow.time == Some(Time::Outer(outer)) && first + 1 == size;
                    return Err(if is_whole || is_last {
                        tied_to_example(node)
                    } else {
                        partial(node)
                    });
                }
                if matches!(flow.time, None | Some(Time::Expected(_))) {
                    flow.example_cuts[outer] = Some(index);
                }
            }
        }
        if is_whole {
            return Ok(traced);
        }
        let kept = (cut.step == 1).then(|| self.keep(traced, cut.axis, first, length));
        kept.flatten().ok_or_else(|| partial(node))
    }

    /// The whole directions or joined values that fill this range of an axis.
    fn keep(&mut self, traced: Traced, axis: usize, first: usize, length: usize) -> Option<Traced> {
        let (mut kept, mut start) = (Vec::new(), 0usize);
        for piece in pieces(traced, axis)? {
            let end = start.saturating_add(piece.layout.shape()[axis]);
            match (start >= first && end <= first + length, end <= first || start >= first + length)
            {
                (true, _) => kept.push(piece),
                (_, true) => {}
                _ => return None,
            }
            start = end;
        }
        match join(axis, kept)? {
            Traced::One(flow) => Some(Traced::One(self.as_final(flow))),
            joined => Some(joined),
        }
    }

    fn select(&mut self, flow: Flow, time: usize, is_last: bool) -> Flow {
        let flow = Flow {
            layout: flow.layout.without(AxisRole::Outer(time)),
            time: Some(Time::Gone),
            ..flow
        };
        let flow =
            self.advance(flow, if is_last { Step::Select(Selector::Last) } else { Step::First });
        self.as_final(flow)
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

pub(super) fn tied_to_example(node: &OnnxNode) -> crate::Error {
    node.refuse(
        "picks steps by bounds that mean all of them, the first or the last only at the length of \
         the exported example; write `y[:, -1]` for the last step, and leave out a slice of all",
    )
}

fn partial(node: &OnnxNode) -> crate::Error {
    node.refuse(
        "takes a part of its input that is not the last step, a direction or a layer's final state",
    )
}

/// `Some(true)` for the indices that sort rows by length, and `Some(false)` for those that undo it.
pub(super) fn sorting(graph: &OnnxGraph, indices: TensorId) -> Option<bool> {
    let known = |id| graph.past_casts(id).filter(|(node, _)| node.check_known().is_ok());
    let is_order = |id| matches!(known(id), Some((node, 1)) if node.operator == "TopK");
    if is_order(indices) {
        return Some(true);
    }
    let (node, _) = known(indices).filter(|(node, _)| node.operator.starts_with("Scatter"))?;
    let overwrites = node.attribute("reduction").is_none_or(|reduction| reduction.text == b"none");
    (overwrites && is_order(node.optional(1)?)).then_some(false)
}
