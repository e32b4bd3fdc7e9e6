//! Nodes that rearrange the data or join it.

use super::{Flow, Traced, Tracer};
use crate::formats::onnx::graph::OnnxNode;
use crate::formats::onnx::layout::{AxisRole, Layout};
use crate::{Result, limits};

impl Tracer<'_> {
    pub(super) fn rearrange(&mut self, node: &OnnxNode) -> Result<Traced> {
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

    pub(super) fn concatenate(&mut self, node: &OnnxNode) -> Result<Traced> {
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

/// The parts that lie one after the other along an axis.
pub(super) fn pieces(traced: Traced, axis: usize) -> Option<Vec<Flow>> {
    match traced {
        Traced::Joined(along, flows) => (along == axis).then_some(flows),
        Traced::One(flow) if axis >= flow.layout.0.len() => None,
        Traced::One(flow) if flow.layout.roles(axis).first() == Some(&AxisRole::Direction) => {
            let layout = flow.layout.clone().without(AxisRole::Direction);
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
pub(super) fn join(axis: usize, mut flows: Vec<Flow>) -> Option<Traced> {
    match &flows[..] {
        [] => None,
        [_] => flows.pop().map(Traced::One),
        [forward, reverse] if forward.pairs_with(reverse) => {
            let mut flow = Flow { part: None, ..flows.pop()? };
            flow.layout.0[axis].insert(0, (AxisRole::Direction, 2));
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
