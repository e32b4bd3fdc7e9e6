//! The initial states and lengths of recurrent nodes: where they come from, and their values.

use std::collections::HashSet;

use ndarray::Array1;

use super::constants::{Constants, fill_value};
use super::graph::{OnnxGraph, OnnxNode, Producer, TensorId};
use super::stored::{Literal, LiteralValues, Stored};
use crate::Result;

/// The positions of a recurrent node's optional inputs.
pub(super) const LENGTHS: usize = 4;
pub(super) const STATES: [usize; 2] = [5, 6];

/// The most nodes that are followed back from a state or from lengths.
const LONGEST_TRACE: usize = 256;

/// Where a node's first state or lengths come from, past the nodes that only move values.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Provenance {
    Zero,
    /// A graph input, which the caller replaces with a state or lengths of this crate.
    Fed(TensorId),
    Constant,
    Computed,
}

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
    pub fn provenance(&self, id: TensorId) -> Provenance {
        let (mut pending, mut seen) = (vec![id], HashSet::new());
        let mut result = Provenance::Zero;
        let is_zero = |constant: &Literal| matches!(constant, Literal::Floats(values) if values.iter().all(|&value| value == 0.0));
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
                continue;
            }
            let other =
                if self.is_dynamic(id) { Provenance::Computed } else { Provenance::Constant };
            let found = match &self.values[id].origin {
                Producer::Input(..) => Provenance::Fed(id),
                Producer::Stored(Stored::Ready(constant)) if is_zero(constant) => Provenance::Zero,
                &Producer::Output(node, _) if seen.len() < LONGEST_TRACE => {
                    let node = &self.nodes[node];
                    match &*node.operator {
                        "ConstantOfShape"
                            if fill_value(node).is_ok_and(|value| is_zero(&value)) =>
                        {
                            Provenance::Zero
                        }
                        "Concat" => {
                            pending.extend(node.inputs());
                            continue;
                        }
                        _ if moves_values(node)
                            && node.optional(0).is_some_and(|data| {
                                self.is_dynamic(data) == self.is_dynamic(id)
                            }) =>
                        {
                            pending.extend(node.optional(0));
                            continue;
                        }
                        _ => other,
                    }
                }
                _ => other,
            };
            result = result.max(found);
        }
        result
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
                Producer::Input(_, shape) => return *shape.as_ref()?.last()?,
                Producer::Stored(Stored::Ready(constant)) => {
                    return constant.shape().last().copied();
                }
                Producer::Stored(_) => return None,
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
        let stored = node.optional(slot).filter(|&id| {
            !self.graph.is_dynamic(id) && self.graph.provenance(id) == Provenance::Constant
        });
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
