//! The initial states and lengths of recurrent nodes: where they come from, and their values.

use std::collections::HashSet;

use ndarray::Array1;

use super::constants::{Constants, fill_value};
use super::graph::{DeclaredSize, OnnxGraph, OnnxNode, Producer, TensorId};
use super::stored::{Literal, LiteralValues, Stored};
use crate::Result;

/// The positions of a recurrent node's optional inputs.
pub(super) const LENGTHS: usize = 4;
pub(super) const STATES: [usize; 2] = [5, 6];

/// The most values that are followed back from a state.
const LONGEST_TRACE: usize = 1024;

/// Whether all that the node gives are values of its first input.
pub(super) fn moves_values(node: &OnnxNode) -> bool {
    matches!(
        &*node.operator,
        "Identity"
            | "Cast"
            | "Slice"
            | "Split"
            | "Gather"
            | "Squeeze"
            | "Unsqueeze"
            | "Reshape"
            | "Transpose"
            | "Expand"
            | "Tile"
    ) && node.check_known().is_ok()
}

impl OnnxGraph {
    /// Whether a constant is all zeros, as far as that shows without making it.
    fn is_zero(&self, id: TensorId) -> bool {
        let is_zero = |constant: &Literal| matches!(constant, Literal::Floats(values) if values.iter().all(|&value| value == 0.0));
        self.is_made_of(id, |origin| match *origin {
            Producer::Stored(Stored::Ready(ref constant)) => is_zero(constant),
            Producer::Output(node, _) if self.nodes[node].operator == "ConstantOfShape" => {
                fill_value(&self.nodes[node]).is_ok_and(|value| is_zero(&value))
            }
            _ => false,
        })
    }

    /// Whether an output only hands back final states or lengths, which a caller has in other ways.
    pub fn is_state(&self, id: TensorId) -> bool {
        self.is_made_of(id, |origin| match *origin {
            Producer::Input(_) => true,
            Producer::Output(node, slot) => match &self.nodes[node] {
                node if node.is_recurrent() => slot > 0,
                node => node.operator == "TopK",
            },
            _ => false,
        })
    }

    /// Whether a value comes from such ones alone, through nodes that only move or join values.
    fn is_made_of(&self, id: TensorId, counts: impl Fn(&Producer) -> bool) -> bool {
        let (mut pending, mut seen) = (vec![id], HashSet::new());
        while let Some(id) = pending.pop() {
            if !seen.insert(id) || counts(&self.values[id].origin) {
                continue;
            }
            match self.producer(id).filter(|_| seen.len() < LONGEST_TRACE) {
                Some((node, _)) if node.operator == "Concat" => pending.extend(node.inputs()),
                Some((node, slot)) if node.operator == "If" => {
                    pending.extend(node.branches.values().filter_map(|outputs| outputs.get(slot)));
                }
                Some((node, _)) if moves_values(node) && node.optional(0).is_some() => {
                    pending.extend(node.optional(0));
                }
                _ => return false,
            }
        }
        true
    }
}

impl Constants<'_> {
    /// Refuses an initial state of another width than the cell's, even one that is zero or fed.
    /// It is the only trace of the projection that PyTorch's exporter drops from an LSTM.
    pub fn check_state_widths(&mut self, node: &OnnxNode, units: usize) -> Result<()> {
        for slot in STATES {
            let width = node.optional(slot).and_then(|id| self.state_width(id));
            width.map_or(Ok(()), |width| check_width(node, slot, width, units))?;
        }
        Ok(())
    }

    /// The size of the last of a state's three axes, where that shows without making the state.
    fn state_width(&mut self, mut id: TensorId) -> Option<usize> {
        let graph = self.graph;
        for _ in 0..LONGEST_TRACE {
            let node = match &graph.values[id].origin {
                &Producer::Input(input) => match graph.inputs[input].shape.as_ref()?.last()? {
                    &DeclaredSize::Fixed(width) => return Some(width),
                    DeclaredSize::Open(_) => return None,
                },
                Producer::Stored(Stored::Ready(constant)) => {
                    return constant.shape().last().copied();
                }
                Producer::Stored(_) | Producer::Carried => return None,
                &Producer::Output(node, _) => &graph.nodes[node],
            };
            match &*node.operator {
                "ConstantOfShape" => return self.sizes(node, 0).ok()?.pop(),
                "Expand" => return self.sizes(node, 1).ok()?.pop().filter(|&width| width > 1),
                "Slice" if self.cuts(node, 3).ok()?.iter().all(|cut| cut.axis < 2) => {}
                "Identity" | "Cast" => {}
                _ => return None,
            }
            id = node.optional(0)?;
        }
        None
    }

    /// The stored state of each direction; empty where it is zero or comes at run time.
    pub fn first_state(
        &mut self,
        node: &OnnxNode,
        slot: usize,
        directions: usize,
        units: usize,
    ) -> Result<Vec<Array1<f32>>> {
        let stored =
            node.optional(slot).filter(|&id| !self.graph.is_dynamic(id) && !self.graph.is_zero(id));
        let Some(id) = stored else { return Ok(Vec::new()) };
        let mut state: LiteralValues<f32> = self.floats(node, id)?;
        // One value may stand for all, where the shape that it is expanded to is not known.
        let width = state.shape().last().copied().filter(|&width| width > 1);
        width.map_or(Ok(()), |width| check_width(node, slot, width, units))?;
        if state.iter().all(|&value| value == 0.0) {
            return Ok(Vec::new());
        }
        if node.integer("layout", 0) != 0 && state.ndim() == 3 {
            state.swap_axes(0, 1);
        }
        let rows = if state.ndim() == 3 { state.shape()[1] } else { 1 };
        let state = state
            .broadcast((directions, rows, units))
            .ok_or_else(|| node.refuse("has a first state of the wrong shape"))?;
        let first_row = |rows: ndarray::ArrayView2<f32>| {
            let is_shared = rows.outer_iter().all(|row| row == rows.row(0));
            is_shared.then(|| rows.row(0).to_owned()).ok_or_else(|| {
                node.refuse("stores another first state for each batch row; export it with the state as an input")
            })
        };
        state.outer_iter().map(first_row).collect()
    }
}

fn check_width(node: &OnnxNode, slot: usize, width: usize, units: usize) -> Result<()> {
    if width == units {
        return Ok(());
    }
    let name = if slot == STATES[0] { "initial_h" } else { "initial_c" };
    Err(node.refuse(&format!(
        "has {units} units, but its {name} is {width} wide; PyTorch's exporter drops the \
         projection of an LSTM with proj_size, so load the state_dict()"
    )))
}
