//! A cell's equations as the stages of a timestep, forward or backward.
//!
//! Pointwise maths stays with each unit. Whatever needs all units is an *exchange*: a product with
//! the recurrent weights, or some means. Stage `s` follows exchange `s - 1`, and prepares exchange
//! `s`. A backend says where each value lies, and gets each stage as straight-line [`PointwisePass`]es.

mod differentiate;
mod passes;

use super::{Expression, ExpressionTerm};
use crate::model::{Definition, Formula};
use crate::{Arithmetic, limits};
pub(crate) use passes::{Placement, PointwisePass, Spot};

/// What a [`ExpressionTerm::Value`] of a timestep is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Leaf {
    /// A block of the input's sums.
    Input(usize),
    /// As the step before left it.
    State(usize),
    Vector(usize),
    /// The factor of recurrent dropout, which a row keeps for all steps.
    Mask,
    /// A product's index, and that of one of its blocks.
    Product(usize, usize),
    /// Of this term.
    Mean(usize),
    /// Of a state's next value.
    Gradient(usize),
    /// What the transposed weights of this product give its operand.
    Transposed(usize),
}

/// The rows of the recurrent weights that multiply one vector, or a projection.
#[derive(Clone, Debug)]
pub(crate) struct RecurrentProduct {
    pub operand: usize,
    pub is_projection: bool,
    pub blocks: Vec<SumBlock>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SumBlock {
    /// Its index among the blocks of its array.
    pub row: usize,
    /// The block of the input that is added to it, if nothing else reads either. The two then share
    /// a bias, a place on the tape and a gradient.
    pub merged: Option<usize>,
    /// The term of its sums, with the input's if they are merged, and going backward of their
    /// gradient.
    pub sums: usize,
    pub gradient: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Exchange {
    /// Going backward it is transposed.
    Product(usize),
    /// The term of each mean, and that of what it is the mean of.
    Means(Vec<[usize; 2]>),
}

#[derive(Clone, Debug)]
pub(crate) struct StagedTimestep {
    expression: Expression,
    leaves: Vec<Leaf>,
    /// Each reads only the results of those before it.
    pub products: Vec<RecurrentProduct>,
    pub exchanges: Vec<Exchange>,
    /// The term of each state's next value.
    pub next_states: Vec<usize>,
    /// Going backward, the gradient of each state before the step, of each block of the input, and
    /// of each vector.
    pub gradients: [Vec<usize>; 3],
    /// The terms that a tape gives, which come first. None going forward.
    taped: usize,
    /// For each term, the first stage that can compute it; `None` if nothing needs it.
    stages: Vec<Option<usize>>,
}

impl StagedTimestep {
    /// Unless `merges_singly`, a product's blocks are merged with the input's all or none.
    pub fn forward(definition: &Definition, merges_singly: bool) -> Self {
        let (expression, leaves, products, exchanges, next_states, gradients, stages) =
            Default::default();
        let mut this = Self {
            expression,
            leaves,
            products,
            exchanges,
            next_states,
            gradients,
            taped: 0,
            stages,
        };
        let mut terms = Vec::new();
        for &formula in &definition.formulas {
            terms.push(this.translate(definition, formula, &terms));
        }
        this.next_states = definition.updates.iter().map(|&formula| terms[formula]).collect();
        this.merge(merges_singly);
        this.order(&this.next_states.clone());
        this
    }

    fn translate(&mut self, definition: &Definition, formula: Formula, terms: &[usize]) -> usize {
        let term = match formula {
            Formula::Input(block) => return self.leaf(Leaf::Input(block)),
            Formula::State(state) => return self.leaf(Leaf::State(state)),
            Formula::Vector(vector) => return self.leaf(Leaf::Vector(vector)),
            Formula::Mean(x) => return self.leaf(Leaf::Mean(terms[x])),
            Formula::Projection(x) => return self.block(terms[x], true, vec![0], 0),
            Formula::Product(row, x) => {
                let shares = |&row: &usize| definition.formulas.contains(&Formula::Product(row, x));
                let rows = (0..definition.products.len()).filter(shares).collect();
                let mut operand = terms[x];
                if definition.masks_operands {
                    let mask = self.leaf(Leaf::Mask);
                    operand = self.expression.apply(Arithmetic::Multiply, operand, mask);
                }
                return self.block(operand, false, rows, row);
            }
            Formula::Number(number) => ExpressionTerm::Number(number),
            Formula::Activate(function, x) => ExpressionTerm::Activate(function, terms[x]),
            Formula::Arithmetic(how, arguments) => {
                ExpressionTerm::Arithmetic(how, arguments.map(|it| terms[it]))
            }
            Formula::Select(arguments) => ExpressionTerm::Select(arguments.map(|it| terms[it])),
        };
        self.expression.push(term)
    }

    /// One row of the product with this operand, which has these rows in all.
    fn block(
        &mut self,
        operand: usize,
        is_projection: bool,
        rows: Vec<usize>,
        row: usize,
    ) -> usize {
        let known = self
            .products
            .iter()
            .position(|it| (it.operand, it.is_projection) == (operand, is_projection));
        let product = known.unwrap_or(self.products.len());
        if known.is_none() {
            let block = |(at, &row)| SumBlock {
                row,
                merged: None,
                sums: self.leaf(Leaf::Product(product, at)),
                gradient: 0,
            };
            let blocks = rows.iter().enumerate().map(block).collect();
            self.products.push(RecurrentProduct { operand, is_projection, blocks });
        }
        self.leaf(Leaf::Product(product, rows.partition_point(|&it| it < row)))
    }

    fn merge(&mut self, singly: bool) {
        let mut readers = vec![0; self.terms().len()];
        let read = (0..readers.len()).flat_map(|term| self.arguments(term));
        read.chain(self.next_states.iter().copied()).for_each(|term| readers[term] += 1);
        let merged = |block: &SumBlock| {
            self.terms().iter().enumerate().find_map(|(sums, term)| {
                let ExpressionTerm::Arithmetic(Arithmetic::Add, pair) = *term else { return None };
                let other = pair[1 - pair.iter().position(|&it| it == block.sums)?];
                let Some(Leaf::Input(input)) = self.leaf_at(other) else { return None };
                pair.iter().all(|&it| readers[it] == 1).then_some(SumBlock {
                    merged: Some(input),
                    sums,
                    ..*block
                })
            })
        };
        let mut products = self.products.clone();
        for RecurrentProduct { blocks, .. } in &mut products {
            if singly || blocks.iter().all(|block| merged(block).is_some()) {
                blocks.iter_mut().for_each(|block| *block = merged(block).unwrap_or(*block));
            }
        }
        self.products = products;
    }

    /// Orders the exchanges that these terms need. Products go first, so that the means which are
    /// ready early can share an exchange with those that follow a product.
    fn order(&mut self, roots: &[usize]) {
        let mut is_needed = vec![false; self.terms().len()];
        roots.iter().for_each(|&root| is_needed[root] = true);
        for term in (self.taped..is_needed.len()).rev() {
            self.arguments(term).into_iter().for_each(|it| is_needed[it] |= is_needed[term]);
        }
        (self.exchanges, self.stages) = (Vec::new(), vec![None; is_needed.len()]);
        self.stages[..self.taped].fill(Some(0));
        loop {
            let (mut product, mut means) = (None, Vec::new());
            for term in (self.taped..is_needed.len()).filter(|&term| is_needed[term]) {
                let latest = self
                    .arguments(term)
                    .into_iter()
                    .try_fold(0, |most, it| Some(self.stages[it]?.max(most)));
                match self.leaf_at(term) {
                    _ if latest.is_none() || self.stages[term].is_some() => {}
                    Some(Leaf::Mean(of)) => means.push([term, of]),
                    Some(Leaf::Product(index, _) | Leaf::Transposed(index)) => {
                        let exchange =
                            self.exchanges.iter().position(|it| *it == Exchange::Product(index));
                        self.stages[term] = exchange.map(|exchange| exchange + 1);
                        product = product.or(exchange.is_none().then_some(index));
                    }
                    _ => self.stages[term] = latest,
                }
            }
            means.truncate(if product.is_some() { 0 } else { limits::CELL_BLOCKS });
            means.iter().for_each(|&[mean, _]| self.stages[mean] = Some(self.exchanges.len() + 1));
            match product {
                Some(product) => self.exchanges.push(Exchange::Product(product)),
                None if means.is_empty() => return,
                None => self.exchanges.push(Exchange::Means(means)),
            }
        }
    }

    pub fn terms(&self) -> &[ExpressionTerm] {
        &self.expression.terms
    }

    /// The first stage that can compute a term which is needed.
    pub fn stage(&self, term: usize) -> usize {
        self.stages[term].expect("the term is needed")
    }

    /// Each leaf that is needed or taped, with its term and its first stage.
    pub fn leaves(&self) -> impl Iterator<Item = (usize, Leaf, usize)> {
        (0..self.stages.len())
            .filter_map(|term| Some((term, self.leaf_at(term)?, self.stages[term]?)))
    }

    pub fn leaf_at(&self, term: usize) -> Option<Leaf> {
        let ExpressionTerm::Value(leaf, _) = self.terms()[term] else { return None };
        Some(self.leaves[leaf])
    }

    /// Whether a term needs another, or is it.
    pub fn reads(&self, term: usize, other: usize) -> bool {
        let mut is_read = vec![false; term + 1];
        is_read[term] = true;
        for term in (other..=term).rev() {
            self.arguments(term).into_iter().for_each(|it| is_read[it] |= is_read[term]);
        }
        is_read.get(other) == Some(&true)
    }

    /// The terms that one reads, also through an exchange.
    fn arguments(&self, term: usize) -> Vec<usize> {
        match self.leaf_at(term) {
            Some(Leaf::Mean(of)) => vec![of],
            Some(Leaf::Product(index, _)) => vec![self.products[index].operand],
            Some(Leaf::Transposed(index)) => {
                self.products[index].blocks.iter().map(|it| it.gradient).collect()
            }
            _ => self.terms()[term].arguments().to_vec(),
        }
    }

    /// For each term, whether it is the same for all units.
    fn uniform(&self) -> Vec<bool> {
        let mut uniform = Vec::new();
        for (index, term) in self.terms().iter().enumerate() {
            let follows = || term.arguments().iter().all(|&it| uniform[it]);
            uniform.push(
                self.leaf_at(index).map_or_else(follows, |leaf| matches!(leaf, Leaf::Mean(_))),
            );
        }
        uniform
    }

    fn leaf(&mut self, leaf: Leaf) -> usize {
        let index = self.leaves.iter().position(|&it| it == leaf).unwrap_or(self.leaves.len());
        self.leaves.extend(Some(leaf).filter(|_| index == self.leaves.len()));
        self.expression.load(index)
    }
}
