//! The body of a loop as terms with one value for each unit, in which each sum of products with the
//! input and the state is one term.

use std::collections::HashMap;
use std::rc::Rc;

use ndarray::{Array1, Array2, s};

use super::Tracer;
use super::truth::Truth;
use crate::formats::draft::MaskSource;
use crate::formats::onnx::graph::OnnxNode;
use crate::{Activation, Arithmetic, Layer, NormKind, Operation, Result, Value, limits};

/// An index into [`BodyTerms::terms`].
pub(super) type TermId = usize;

#[derive(Clone, PartialEq)]
pub(super) enum BodyTerm {
    /// The state at this index, as the step before left it.
    State(usize),
    Number(f32),
    Vector(Array1<f32>),
    /// The features from this one on of a value that does not depend on the state.
    Outer(Value, usize),
    Sum(Rc<Products>),
    Activate(Activation, TermId),
    Arithmetic(Arithmetic, [TermId; 2]),
    Select([TermId; 3]),
    Mean(TermId),
}

/// Each matrix has a row for each unit.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Products {
    pub inputs: Vec<(Value, Array2<f32>)>,
    pub recurrent: Vec<(TermId, Array2<f32>)>,
    pub bias: Option<Array1<f32>>,
}

pub(super) struct BodyTerms<'a, 'b> {
    pub tracer: &'a mut Tracer<'b>,
    pub node: &'a OnnxNode,
    pub units: usize,
    /// No two are equal.
    pub terms: Vec<BodyTerm>,
    known: HashMap<(Value, usize), TermId>,
    depth: usize,
}

impl<'a, 'b> BodyTerms<'a, 'b> {
    /// The states are the first terms.
    pub fn new(tracer: &'a mut Tracer<'b>, node: &'a OnnxNode, states: &[Value]) -> Self {
        let known = states.iter().enumerate().map(|(index, &state)| ((state, 0), index)).collect();
        let (units, terms) =
            (tracer.layers.width(states[0]), (0..states.len()).map(BodyTerm::State).collect());
        Self { tracer, node, units, terms, known, depth: 0 }
    }

    fn push(&mut self, term: BodyTerm) -> Result<TermId> {
        if self.terms.len() > 4 * limits::CELL_TERMS {
            return Err(self.node.refuse("has too long a body for a cell"));
        }
        Ok(self.terms.iter().position(|known| *known == term).unwrap_or_else(|| {
            self.terms.push(term);
            self.terms.len() - 1
        }))
    }

    /// The term for as many features as there are units, from `first` on. A value with one feature
    /// is the same for each unit.
    pub fn of(&mut self, value: Value, first: usize) -> Result<TermId> {
        let width = self.tracer.layers.width(value);
        let first = if width == 1 { 0 } else { first };
        if let Some(&term) = self.known.get(&(value, first)) {
            return Ok(term);
        }
        if (width > 1 && first + self.units > width) || self.depth > limits::CELL_TERMS {
            return Err(self.no_cell());
        }
        self.depth += 1;
        let term = self.translate(value, first);
        self.depth -= 1;
        self.known.insert((value, first), term?);
        Ok(self.known[&(value, first)])
    }

    fn no_cell(&self) -> crate::Error {
        self.node.refuse("has a body that is no cell: all that depends on its state must be pointwise maths, products and means, as wide as that state")
    }

    fn translate(&mut self, value: Value, first: usize) -> Result<TermId> {
        let (layers, units) = (&self.tracer.layers, self.units);
        let (is_carried, width) = (layers.facts(value).is_carried, layers.width(value));
        let rows = Vec::from_iter((first..first + units).map(|row| row.min(width - 1)));
        let Some((layer, sources)) = layers.draft.layer(value) else {
            return if is_carried {
                Err(self.no_cell())
            } else {
                self.push(BodyTerm::Outer(value, first))
            };
        };
        let sources = sources.to_vec();
        let is_constant =
            |&source: &Value| matches!(layers.draft.layer(source), Some((Layer::Constant(_), _)));
        let term = match *layer {
            Layer::Constant(ref layer) => vector(layer.values.select(ndarray::Axis(0), &rows)),
            Layer::Dense(ref layer) if layer.activation == Activation::Linear => {
                let weights = layer.weights.select(ndarray::Axis(0), &rows);
                let bias = layer.bias.as_ref().map(|bias| bias.select(ndarray::Axis(0), &rows));
                self.tracer.constants.charge::<f32>(weights.shape())?;
                BodyTerm::Sum(Rc::new(Products { bias, ..self.products(sources[0], &weights)? }))
            }
            Layer::Operation(Operation::Features { start, .. })
                if width > 1 || layers.width(sources[0]) == 1 =>
            {
                return self.of(sources[0], start + first);
            }
            Layer::Operation(Operation::Arithmetic(Arithmetic::Add))
                if is_carried || sources.iter().any(is_constant) =>
            {
                let terms = [self.of(sources[0], first)?, self.of(sources[1], first)?];
                return self.add(terms);
            }
            _ if !is_carried => BodyTerm::Outer(value, first),
            Layer::Operation(Operation::Concat) => {
                let mut first = first;
                for &part in &sources {
                    match self.tracer.layers.width(part) {
                        width if first >= width => first -= width,
                        width if width < units => break,
                        _ => return self.of(part, first),
                    }
                }
                return Err(self.no_cell());
            }
            Layer::Activation(function) if function.is_pointwise() => {
                BodyTerm::Activate(function, self.of(sources[0], first)?)
            }
            Layer::Operation(Operation::Arithmetic(how)) => BodyTerm::Arithmetic(
                how,
                [self.of(sources[0], first)?, self.of(sources[1], first)?],
            ),
            Layer::Operation(Operation::Where) => BodyTerm::Select([
                self.of(sources[0], first)?,
                self.of(sources[1], first)?,
                self.of(sources[2], first)?,
            ]),
            Layer::Operation(Operation::SumFeatures) => {
                let (blocks, count) =
                    (self.blocks(sources[0])?, self.tracer.layers.width(sources[0]));
                let mean = self.mean(&blocks)?;
                BodyTerm::Activate(Activation::Affine { alpha: count as f32, beta: 0.0 }, mean)
            }
            Layer::Norm(ref layer) => {
                let (is_centered, epsilon) = (layer.kind == NormKind::Layer, layer.epsilon);
                let [scale, shift] = [&layer.scale, &layer.shift]
                    .map(|it| it.as_ref().map(|it| it.select(ndarray::Axis(0), &rows)));
                let normal = self.normalize(sources[0], first, is_centered, epsilon)?;
                let steps = [(Arithmetic::Multiply, scale), (Arithmetic::Add, shift)];
                return steps.into_iter().try_fold(normal, |y, (how, by)| {
                    let Some(by) = by else { return Ok(y) };
                    let by = self.push(BodyTerm::Vector(by))?;
                    self.push(BodyTerm::Arithmetic(how, [y, by]))
                });
            }
            _ => return Err(self.no_cell()),
        };
        self.push(term)
    }

    fn blocks(&mut self, value: Value) -> Result<Vec<TermId>> {
        let width = self.tracer.layers.width(value);
        if !width.is_multiple_of(self.units) {
            return Err(self.no_cell());
        }
        (0..width).step_by(self.units).map(|first| self.of(value, first)).collect()
    }

    /// Over the units of all these terms.
    fn mean(&mut self, terms: &[TermId]) -> Result<TermId> {
        let add =
            |total, &term: &TermId| self.push(BodyTerm::Arithmetic(Arithmetic::Add, [total, term]));
        let total = terms[1..].iter().try_fold(terms[0], add)?;
        let mean = self.push(BodyTerm::Mean(total))?;
        let share = Activation::Affine { alpha: (terms.len() as f32).recip(), beta: 0.0 };
        if terms.len() == 1 { Ok(mean) } else { self.push(BodyTerm::Activate(share, mean)) }
    }

    fn normalize(
        &mut self,
        x: Value,
        first: usize,
        is_centered: bool,
        epsilon: f32,
    ) -> Result<TermId> {
        let mut blocks = self.blocks(x)?;
        blocks.push(self.of(x, first)?);
        let own = blocks.len() - 1;
        if is_centered {
            let mean = self.mean(&blocks[..own])?;
            for block in &mut blocks {
                *block = self.push(BodyTerm::Arithmetic(Arithmetic::Subtract, [*block, mean]))?;
            }
        }
        let squares =
            blocks[..own].iter().map(|&it| self.push(BodyTerm::Activate(Activation::Square, it)));
        let squares = squares.collect::<Result<Vec<_>>>()?;
        let root = [Activation::Affine { alpha: 1.0, beta: epsilon }, Activation::Sqrt];
        let variance = self.mean(&squares)?;
        let deviation =
            root.into_iter().try_fold(variance, |x, it| self.push(BodyTerm::Activate(it, x)))?;
        self.push(BodyTerm::Arithmetic(Arithmetic::Divide, [blocks[own], deviation]))
    }

    fn products(&mut self, x: Value, weights: &Array2<f32>) -> Result<Products> {
        let parts = match self.tracer.layers.draft.layer(x) {
            Some((Layer::Operation(Operation::Concat), parts))
                if self.tracer.layers.facts(x).is_carried =>
            {
                parts.to_vec()
            }
            _ => vec![x],
        };
        let (mut products, mut column) = (Products::default(), 0);
        for part in parts {
            let mut next = |count: usize| {
                column += count;
                weights.slice(s![.., column - count..column]).to_owned()
            };
            match self.tracer.layers.facts(part).is_carried {
                true => products
                    .recurrent
                    .extend(self.blocks(part)?.into_iter().map(|block| (block, next(self.units)))),
                false => products.inputs.push((part, next(self.tracer.layers.width(part)))),
            }
        }
        Ok(products)
    }

    /// The term as a sum of products, if it is linear.
    pub fn as_products(&mut self, term: TermId) -> Result<Option<Products>> {
        let bias = |bias| Products { bias: Some(bias), ..Products::default() };
        Ok(Some(match self.terms[term] {
            BodyTerm::Sum(ref products) => Products::clone(products),
            BodyTerm::Number(number) => bias(Array1::from_elem(self.units, number)),
            BodyTerm::Vector(ref values) => bias(values.clone()),
            BodyTerm::Outer(value, first) => {
                let width = self.tracer.layers.width(value);
                self.tracer.constants.charge::<f32>(&[self.units, width])?;
                let picks = |(row, column): (usize, usize)| {
                    f32::from(column == (first + row).min(width - 1))
                };
                Products {
                    inputs: vec![(value, Array2::from_shape_fn((self.units, width), picks))],
                    ..Products::default()
                }
            }
            _ => return Ok(None),
        }))
    }

    fn add(&mut self, terms: [TermId; 2]) -> Result<TermId> {
        let has_sum = terms.iter().any(|&term| matches!(self.terms[term], BodyTerm::Sum(_)));
        let (true, Some(mut sum), Some(more)) =
            (has_sum, self.as_products(terms[0])?, self.as_products(terms[1])?)
        else {
            return self.push(BodyTerm::Arithmetic(Arithmetic::Add, terms));
        };
        sum.inputs.extend(more.inputs);
        sum.recurrent.extend(more.recurrent);
        sum.bias = [sum.bias, more.bias].into_iter().flatten().reduce(|a, b| a + b);
        self.push(BodyTerm::Sum(Rc::new(sum)))
    }

    /// The operands of a term of this kind, in both orders.
    pub fn operands(
        &self,
        term: TermId,
        how: Arithmetic,
    ) -> impl Iterator<Item = [TermId; 2]> + Clone + use<> {
        let both = match self.terms[term] {
            BodyTerm::Arithmetic(own, [a, b]) if own == how => Some([[a, b], [b, a]]),
            _ => None,
        };
        both.into_iter().flatten()
    }

    /// The mask of a term that is one thing at valid steps and another at the others, and those two.
    pub fn as_masked(&self, term: TermId) -> Option<(MaskSource, TermId, TermId)> {
        let mask = |term: TermId| match self.terms[term] {
            BodyTerm::Outer(value, _) => match self.tracer.truth_of(value)? {
                (Truth::Valid(mask), is_negated) => Some((mask, is_negated)),
                _ => None,
            },
            _ => None,
        };
        if let BodyTerm::Select([test, a, b]) = self.terms[term] {
            return mask(test)
                .map(|(mask, is_negated)| if is_negated { (mask, b, a) } else { (mask, a, b) });
        }
        // tf2onnx writes a choice as `mask·a + (1 - mask)·b`.
        let side = |term, is_negated| {
            self.operands(term, Arithmetic::Multiply)
                .find_map(|[test, x]| Some((mask(test).filter(|it| it.1 == is_negated)?.0, x)))
        };
        self.operands(term, Arithmetic::Add).find_map(|[a, b]| {
            let (mask, valid) = side(a, false)?;
            match (side(b, true), &self.terms[b]) {
                (Some((same, masked)), _) => (same == mask).then_some((mask, valid, masked)),
                // Such a product with zeros does not depend on the state, and so is one value.
                (_, &BodyTerm::Outer(value, _)) => self.is_zero(value).then_some((mask, valid, b)),
                _ => None,
            }
        })
    }

    fn is_zero(&self, value: Value) -> bool {
        matches!(self.tracer.layers.affine_of(value), (0.0, 0.0, _))
    }

    /// Whether a term is zero for every unit.
    pub fn is_zero_term(&self, term: TermId) -> bool {
        match self.terms[term] {
            BodyTerm::Number(number) => number == 0.0,
            BodyTerm::Outer(value, _) => self.is_zero(value),
            _ => false,
        }
    }

    /// The states that these terms read, each once.
    pub fn states_behind(&self, terms: &[TermId]) -> Vec<usize> {
        let mut is_read = vec![false; self.terms.len()];
        terms.iter().for_each(|&term| is_read[term] = true);
        for (index, term) in self.terms.iter().enumerate().rev() {
            let arguments = match term {
                _ if !is_read[index] => continue,
                BodyTerm::Sum(products) => products.recurrent.iter().map(|it| it.0).collect(),
                &BodyTerm::Activate(_, x) | &BodyTerm::Mean(x) => vec![x],
                BodyTerm::Arithmetic(_, arguments) => arguments.to_vec(),
                BodyTerm::Select(arguments) => arguments.to_vec(),
                _ => continue,
            };
            arguments.into_iter().for_each(|argument| is_read[argument] = true);
        }
        (0..is_read.len())
            .filter(|&it| is_read[it] && matches!(self.terms[it], BodyTerm::State(_)))
            .collect()
    }
}

fn vector(values: Array1<f32>) -> BodyTerm {
    match values.iter().all(|&value| value == values[0]) {
        true => BodyTerm::Number(values[0]),
        false => BodyTerm::Vector(values),
    }
}
