//! From what was traced to the steps behind one output, or to all that is in their way.

use std::collections::HashSet;

use super::cuts::sorting;
use super::{Step, Time, Traced, Tracer};
use crate::formats::onnx::graph::{OnnxGraph, OnnxNode, TensorId};
use crate::formats::onnx::states::{Provenance, moves_values};
use crate::{Error, InputLayout, Result, limits};

impl Tracer<'_> {
    /// The steps from the input to an output.
    pub fn steps(&mut self, output: TensorId) -> Result<(Vec<Step>, InputLayout)> {
        let refuse = |reason: &str| Err(Error::Unsupported(format!("the graph's output {reason}")));
        let flow = match self.traced.get(&output).cloned() {
            Some(Traced::One(flow)) => self.settle(flow),
            Some(Traced::Refused(reason)) => {
                return Err(Error::Unsupported(self.reasons[reason].clone()));
            }
            Some(Traced::Joined(..)) => return refuse("joins the results of several layers"),
            None => return refuse("does not come from the input of its recurrent nodes"),
        };
        if matches!(flow.time, None | Some(Time::Expected(_)))
            || flow.is_sorted
            || flow.layout.features().is_none()
        {
            return refuse(
                "passes no recurrent node, or has its rows or features in another order",
            );
        }
        let mut steps = self.history(flow.stage).take(4 * limits::LAYERS + 1).collect::<Vec<_>>();
        limits::check("the number of nodes on the graph's path", 4 * limits::LAYERS, steps.len())?;
        if steps.contains(&Step::First) {
            return refuse(
                "comes from a Gather or Slice of the first step; only the last can be kept",
            );
        }
        if self.has_lengths && steps.contains(&Step::Flip) {
            return refuse("reverses time and has sequence_lens too, which is not supported");
        }
        steps.reverse();
        Ok((steps, flow.input_layout))
    }

    /// Why nodes on the data's way to these outputs are refused, in the graph's order.
    pub fn obstacles(&mut self, outputs: impl Iterator<Item = TensorId>) -> Vec<String> {
        let graph = self.constants.graph;
        let directions = graph.directions();
        let (mut pending, mut seen): (Vec<_>, _) = (outputs.collect(), HashSet::new());
        let (mut found, mut followed) = (Vec::new(), HashSet::new());
        let mut reported = HashSet::new();
        while let Some(id) = pending.pop() {
            let Some(&Traced::Refused(reason)) = self.traced.get(&id) else { continue };
            let Some((node, slot)) = graph.producer(id).filter(|_| seen.insert(id)) else {
                continue;
            };
            found.push((id, reason, node));
            if node.operator == "If" {
                match self.constants.branch(node, slot) {
                    Ok(taken) => pending.push(taken),
                    Err(_) => {
                        pending.extend(node.branches.values().filter_map(|ids| ids.get(slot)))
                    }
                }
            } else if followed.insert(node.outputs[0]) {
                // States, lengths and the order of the rows are not the data.
                let is_data = |&id: &TensorId| sorting(graph, id).is_none();
                let count = if node.is_recurrent() { 1 } else { usize::MAX };
                pending.extend(node.inputs().take(count).filter(is_data));
            }
        }
        found.sort_by_key(|&(id, ..)| id);
        // A refusal is handed on from node to node, so the first to have it is its cause.
        let reason = |(id, reason, node): (TensorId, usize, &OnnxNode)| {
            if reported.insert(reason) {
                return Some(self.reasons[reason].clone());
            }
            let checked = (id == node.outputs[0]).then(|| graph.check_alone(node, &directions));
            checked?.err().map(|error| error.to_string())
        };
        found.into_iter().filter_map(reason).collect()
    }
}

impl OnnxGraph {
    /// The outputs that are not states, or if all are states the first.
    pub fn results(&self) -> Vec<(&str, TensorId)> {
        let outputs = || self.outputs.iter().map(|(name, id)| (&**name, *id));
        let results: Vec<_> = outputs().filter(|&(_, id)| !is_state(self, id)).collect();
        if results.is_empty() { outputs().take(1).collect() } else { results }
    }
}

/// Whether an output only hands back final states or lengths, which a caller has in other ways.
fn is_state(graph: &OnnxGraph, id: TensorId) -> bool {
    let (mut pending, mut visits) = (vec![id], 0);
    while let Some(id) = pending.pop() {
        visits += 1;
        match graph.producer(id).filter(|_| visits < 4 * limits::LAYERS) {
            Some((node, slot)) if node.is_recurrent() && slot > 0 => {}
            Some((node, _)) if node.operator == "Concat" => pending.extend(node.inputs()),
            Some((node, _)) if moves_values(node) => pending.extend(node.optional(0)),
            Some((node, 0)) if node.operator == "TopK" => pending.extend(node.optional(0)),
            _ if matches!(graph.provenance(id), Provenance::Fed(_)) => {}
            _ => return false,
        }
    }
    true
}
