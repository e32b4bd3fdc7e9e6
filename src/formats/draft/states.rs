//! Leaves the states that a file passes in and out to the model's own state.

use std::collections::HashSet;

use super::{Draft, Drafted};
use crate::{Layer, Operation, Value};

impl Draft {
    /// Drops the inputs that are only the initial states of recurrent layers, and then the outputs
    /// that only return states. Unless `always`, the file must do both.
    pub fn fold_states(&mut self, always: bool) {
        self.prune();
        let results = self.outputs.iter().filter(|output| !output.is_state).count();
        if results == self.outputs.len() && !always {
            return;
        }
        let fed = self.fed_layers();
        fed.iter().for_each(|&layer| self.nodes[layer].sources.truncate(1));
        if (results > 0 && !fed.is_empty()) || (results == 1 && always) {
            self.outputs.retain(|output| !output.is_state);
        } else if results == 0 && always {
            self.outputs.truncate(1);
        }
    }

    /// The recurrent layers whose states come from inputs that nothing else reads.
    fn fed_layers(&self) -> Vec<usize> {
        let moves = |layer: &Drafted| {
            use Operation::{Concat, Features};
            matches!(layer, Drafted::Layer(Layer::Operation(Concat | Features { .. })))
        };
        // The values that are parts of inputs with no time axis.
        let inputs = (0..self.inputs.len()).filter(|&input| !self.inputs[input].has_time);
        let mut parts = HashSet::<Value>::from_iter(inputs.map(Value::Input));
        let mut layers = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let is_fed = |sources: &[Value]| {
                !sources.is_empty() && sources.iter().all(|source| parts.contains(source))
            };
            match &node.layer {
                Drafted::Layer(Layer::Recurrent(_)) if is_fed(&node.sources[1..]) => {
                    layers.push(index)
                }
                layer if moves(layer) && is_fed(&node.sources) => {
                    parts.insert(Value::Layer(index));
                }
                _ => {}
            }
        }
        // What is read as a state, and what is read in any other way.
        let mut states = HashSet::<Value>::new();
        let results = self.outputs.iter().filter(|output| !output.is_state);
        let mut others = HashSet::<Value>::from_iter(results.map(|output| output.value));
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let own = Value::Layer(index);
            if layers.contains(&index) {
                states.extend(&node.sources[1..]);
                others.insert(node.sources[0]);
                continue;
            }
            if states.contains(&own) {
                states.extend(&node.sources);
            }
            if others.contains(&own) || !parts.contains(&own) {
                others.extend(&node.sources);
            }
        }
        if states.is_disjoint(&others) { layers } else { Vec::new() }
    }
}
