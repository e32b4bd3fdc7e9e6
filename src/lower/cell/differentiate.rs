//! The backward timestep, from the forward one.

use super::{Leaf, StagedTimestep};
use crate::Arithmetic::Add;
use crate::lower::ExpressionTerm;
use crate::model::Definition;

impl StagedTimestep {
    /// Its forward terms are computed again from a tape of the sums, the states and the means.
    ///
    /// If the backend `adds_to_hidden`, a transposed product whose operand is `h` adds to that
    /// state's gradient by itself.
    pub fn backward(mut self, definition: &Definition, adds_to_hidden: bool) -> Self {
        self.taped = self.terms().len();
        let (uniform, mut gradients) = (self.uniform(), vec![None; self.taped]);
        for (state, next) in self.next_states.clone().into_iter().enumerate() {
            let gradient = self.leaf(Leaf::Gradient(state));
            self.add(&mut gradients[next], gradient);
        }
        let (zero, mut roots) = (self.expression.push(ExpressionTerm::Number(0.0)), Vec::new());
        for term in (0..self.taped).rev() {
            // All units share such a term, so what is left of its derivative is done once for all.
            if uniform[term]
                && let Some(dy) = gradients[term].filter(|&dy| !self.uniform()[dy])
            {
                gradients[term] = Some(self.leaf(Leaf::Mean(dy)));
            }
            let found = match (self.leaf_at(term), gradients[term]) {
                // A product's blocks are neighbours, so the first is the last to get its gradient.
                (Some(Leaf::Product(index, 0)), _) => {
                    let blocks = &mut self.products[index].blocks;
                    blocks
                        .iter_mut()
                        .for_each(|it| it.gradient = gradients[it.sums].unwrap_or(zero));
                    let (operand, transposed) =
                        (self.products[index].operand, self.leaf(Leaf::Transposed(index)));
                    roots.push(transposed);
                    let is_added = adds_to_hidden && self.leaf_at(operand) == Some(Leaf::State(0));
                    Vec::from_iter((!is_added).then_some((operand, transposed)))
                }
                (Some(Leaf::Mean(of)), Some(dy)) => vec![(of, dy)],
                (None, Some(dy)) => self.expression.backward(term, dy, true),
                _ => Vec::new(),
            };
            found.into_iter().for_each(|(argument, dy)| self.add(&mut gradients[argument], dy));
        }

        let of_each = |leaf: fn(usize) -> Leaf, count: usize| {
            let gradient = |index| {
                (0..self.taped)
                    .find(|&it| self.leaf_at(it) == Some(leaf(index)))
                    .and_then(|it| gradients[it])
            };
            Vec::from_iter((0..count).map(|index| gradient(index).unwrap_or(zero)))
        };
        self.gradients = [
            of_each(Leaf::State, definition.states.len()),
            of_each(Leaf::Input, definition.inputs.len()),
            of_each(Leaf::Vector, definition.vectors.len()),
        ];
        roots.extend(self.gradients.iter().flatten());
        self.order(&roots);
        self
    }

    fn add(&mut self, total: &mut Option<usize>, term: usize) {
        *total = Some(total.map_or(term, |before| self.expression.apply(Add, before, term)));
    }
}
