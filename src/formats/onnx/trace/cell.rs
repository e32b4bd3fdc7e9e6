//! Makes a cell of a loop's terms: a built-in one where they are that, and otherwise one with
//! equations of its own.

use std::collections::HashMap;

use ndarray::{Array1, Array2, Axis, s};

use super::terms::{BodyTerm, BodyTerms, Products, TermId};
use crate::Arithmetic::{Add, Multiply, Subtract};
use crate::model::{Definition, Formula};
use crate::{Activation, Cell, Equations, GruReset, Result, Rule, Value};

/// A state of the cell: the term that reads it, if any does, and the term of its next value.
pub(super) type Update = (Option<TermId>, TermId);

/// The blocks of rows of a cell's weights, in its order.
#[derive(Default)]
struct Blocks {
    inputs: Vec<Products>,
    recurrent: Vec<(Array2<f32>, Option<Array1<f32>>)>,
    vectors: Vec<Array1<f32>>,
}

impl BodyTerms<'_, '_> {
    /// The cell, and the values that lie side by side in its input. The first state is the output.
    pub fn cell(&mut self, updates: &[Update]) -> Result<(Cell, Vec<Value>)> {
        let built_in = match *updates {
            [(Some(h), next)] => self.elman(h, next).or_else(|| self.gru(h, next)),
            [(Some(h), next), (Some(c), next_cell)] => self.lstm([h, c], [next, next_cell]),
            _ => None,
        };
        let (rule, blocks) = match built_in {
            Some((rule, blocks)) => (Ok(rule), blocks),
            None => self.define(updates).map(|(equations, blocks)| (Err(equations), blocks))?,
        };
        let mut values = Vec::new();
        for (value, _) in blocks.inputs.iter().flat_map(|block| &block.inputs) {
            values.extend(Some(*value).filter(|value| !values.contains(value)));
        }
        let widths = Vec::from_iter(values.iter().map(|&value| self.tracer.layers.width(value)));
        let (units, width) = (self.units, widths.iter().sum());
        self.tracer.constants.charge::<f32>(&[blocks.inputs.len() * units, width])?;
        let mut input_weights = Array2::zeros((blocks.inputs.len() * units, width));
        for (mut rows, block) in
            input_weights.axis_chunks_iter_mut(Axis(0), units).zip(&blocks.inputs)
        {
            for (value, weights) in &block.inputs {
                let first: usize =
                    values.iter().zip(&widths).take_while(|it| it.0 != value).map(|it| it.1).sum();
                rows.slice_mut(s![.., first..first + weights.ncols()]).scaled_add(1.0, weights);
            }
        }
        let rows = |values: Vec<f32>| {
            Array2::from_shape_vec((values.len() / units, units), values)
                .expect("each has a value for each unit")
        };
        let recurrent_weights =
            rows(blocks.recurrent.iter().flat_map(|it| &it.0).copied().collect());
        let mut cell = match rule {
            Ok(rule) => Cell::new(rule, input_weights, recurrent_weights),
            Err(equations) => Cell::custom(&equations, input_weights, recurrent_weights),
        };
        let bias = |parts: Vec<&Option<Array1<f32>>>| {
            let part = |part: &&Option<Array1<f32>>| {
                part.as_ref().map_or(vec![0.0; units], |part| part.to_vec())
            };
            parts.iter().any(|part| part.is_some()).then(|| parts.iter().flat_map(part).collect())
        };
        cell.input_bias = bias(blocks.inputs.iter().map(|block| &block.bias).collect());
        cell.recurrent_bias = bias(blocks.recurrent.iter().map(|block| &block.1).collect());
        cell.vectors = (!blocks.vectors.is_empty())
            .then(|| rows(blocks.vectors.iter().flatten().copied().collect()));
        Ok((cell, values))
    }

    /// A sum of products with the input and with `operand`, or with nothing else if there is none.
    fn sum(&self, term: TermId, operand: Option<TermId>) -> Option<&Products> {
        let BodyTerm::Sum(products) = &self.terms[term] else { return None };
        products.recurrent.iter().map(|it| it.0).eq(operand).then_some(products)
    }

    /// An activation of such a sum.
    fn gate(&self, term: TermId, operand: TermId) -> Option<(Activation, &Products)> {
        let BodyTerm::Activate(function, x) = self.terms[term] else { return None };
        Some((function, self.sum(x, Some(operand)).filter(|sum| !sum.inputs.is_empty())?))
    }

    fn elman(&self, h: TermId, next: TermId) -> Option<(Rule, Blocks)> {
        let (activation, sum) = self.gate(next, h)?;
        Some((Rule::Elman { activation }, Blocks::of(&[sum])))
    }

    fn gru(&self, h: TermId, next: TermId) -> Option<(Rule, Blocks)> {
        let other_factor =
            |term, factor| self.operands(term, Multiply).find(|it| it[0] == factor).map(|it| it[1]);
        let (z, n) = self.operands(next, Add).find_map(|[a, b]| {
            // PyTorch's cell has `n + z·(h - n)`, and all others `z·h + (1 - z)·n`.
            let is_step = |term: TermId| self.terms[term] == BodyTerm::Arithmetic(Subtract, [h, a]);
            let stepped = self.operands(b, Multiply).find(|it| is_step(it[1])).map(|[z, _]| (z, a));
            stepped.or_else(|| {
                let z = other_factor(a, h)?;
                let rest = BodyTerm::Activate(Activation::Affine { alpha: -1.0, beta: 1.0 }, z);
                self.operands(b, Multiply).find(|it| self.terms[it[0]] == rest).map(|[_, n]| (z, n))
            })
        })?;
        let (gate, update) = self.gate(z, h)?;
        let BodyTerm::Activate(candidate, sum) = self.terms[n] else { return None };
        let reset_gate = |r| self.gate(r, h).filter(|it| it.0 == gate).map(|it| it.1);
        if let BodyTerm::Sum(products) = &self.terms[sum] {
            let [(operand, _)] = products.recurrent[..] else { return None };
            let blocks = Blocks::of(&[reset_gate(other_factor(operand, h)?)?, update, products]);
            return Some((Rule::Gru { gate, candidate, reset: GruReset::Before }, blocks));
        }
        self.operands(sum, Add).find_map(|[input, scaled]| {
            let (reset, product) = self.operands(scaled, Multiply).find_map(|[r, product]| {
                Some((
                    reset_gate(r)?,
                    self.sum(product, Some(h)).filter(|it| it.inputs.is_empty())?,
                ))
            })?;
            let mut blocks = Blocks::of(&[reset, update]);
            blocks.inputs.push(self.sum(input, None)?.clone());
            blocks.recurrent.push((product.recurrent[0].1.clone(), product.bias.clone()));
            Some((Rule::Gru { gate, candidate, reset: GruReset::After }, blocks))
        })
    }

    fn lstm(&self, [h, c]: [TermId; 2], [next, next_cell]: [TermId; 2]) -> Option<(Rule, Blocks)> {
        let ((gate, o), output) =
            self.operands(next, Multiply).find_map(|[o, shown]| match self.terms[shown] {
                BodyTerm::Activate(output, x) if x == next_cell => Some((self.gate(o, h)?, output)),
                _ => None,
            })?;
        let own_gate = |term| self.gate(term, h).filter(|it| it.0 == gate).map(|it| it.1);
        self.operands(next_cell, Add).find_map(|[kept, added]| {
            let f = own_gate(self.operands(kept, Multiply).find(|it| it[1] == c)?[0])?;
            let (i, (candidate, g)) = self
                .operands(added, Multiply)
                .find_map(|[i, g]| Some((own_gate(i)?, self.gate(g, h)?)))?;
            Some((
                Rule::Lstm { gate, candidate, output, coupled: false },
                Blocks::of(&[i, f, g, o]),
            ))
        })
    }

    fn define(&mut self, updates: &[Update]) -> Result<(Equations, Blocks)> {
        let states = (0..updates.len())
            .map(|index| if index == 0 { "h".into() } else { format!("s{index}") });
        let definition =
            Definition { name: "loop".into(), states: states.collect(), ..Definition::default() };
        let mut writer =
            FormulaWriter { definition, blocks: Blocks::default(), written: HashMap::new() };
        for (index, &(read, _)) in updates.iter().enumerate() {
            let state = writer.push(Formula::State(index));
            writer.written.extend(read.map(|term| (term, state)));
        }
        for &(_, next) in updates {
            let formula = writer.write(self, next)?;
            writer.definition.updates.push(formula);
        }
        let equations = Equations::checked(writer.definition);
        Ok((
            equations.map_err(|error| self.node.refuse(&format!("does not load: {error}")))?,
            writer.blocks,
        ))
    }
}

impl Blocks {
    /// Of gates that each have one recurrent product.
    fn of(gates: &[&Products]) -> Self {
        let recurrent = gates.iter().map(|gate| (gate.recurrent[0].1.clone(), None)).collect();
        let input = |gate: &&Products| Products {
            inputs: gate.inputs.clone(),
            recurrent: Vec::new(),
            bias: gate.bias.clone(),
        };
        Self { inputs: gates.iter().map(input).collect(), recurrent, vectors: Vec::new() }
    }
}

struct FormulaWriter {
    definition: Definition,
    blocks: Blocks,
    written: HashMap<TermId, usize>,
}

impl FormulaWriter {
    fn push(&mut self, formula: Formula) -> usize {
        self.definition.formulas.push(formula);
        self.definition.formulas.len() - 1
    }

    fn write(&mut self, terms: &mut BodyTerms, term: TermId) -> Result<usize> {
        if let Some(&formula) = self.written.get(&term) {
            return Ok(formula);
        }
        let formula = match terms.terms[term].clone() {
            BodyTerm::State(_) => unreachable!("every state that is read is one of the cell's"),
            BodyTerm::Number(number) => Formula::Number(number),
            BodyTerm::Vector(values) => {
                self.definition.vectors.push((self.blocks.vectors.len().to_string(), [0.0; 2]));
                self.blocks.vectors.push(values);
                Formula::Vector(self.blocks.vectors.len() - 1)
            }
            BodyTerm::Activate(function, x) => Formula::Activate(function, self.write(terms, x)?),
            BodyTerm::Mean(x) => Formula::Mean(self.write(terms, x)?),
            BodyTerm::Arithmetic(how, [a, b]) => {
                Formula::Arithmetic(how, [self.write(terms, a)?, self.write(terms, b)?])
            }
            BodyTerm::Select([test, a, b]) => Formula::Select([
                self.write(terms, test)?,
                self.write(terms, a)?,
                self.write(terms, b)?,
            ]),
            BodyTerm::Sum(_) | BodyTerm::Outer(..) => {
                let products = terms.as_products(term)?.expect("both are linear");
                self.sum(terms, products)?
            }
        };
        let formula = self.push(formula);
        self.written.insert(term, formula);
        Ok(formula)
    }

    fn sum(&mut self, terms: &mut BodyTerms, mut products: Products) -> Result<Formula> {
        let (mut formulas, recurrent) = (Vec::new(), std::mem::take(&mut products.recurrent));
        let mut bias = if products.inputs.is_empty() { products.bias.take() } else { None };
        if !products.inputs.is_empty() {
            formulas.push(Formula::Input(self.blocks.inputs.len()));
            self.definition.inputs.push(self.blocks.inputs.len().to_string());
            self.blocks.inputs.push(products);
        }
        for (operand, weights) in recurrent {
            let operand = self.write(terms, operand)?;
            formulas.push(Formula::Product(self.blocks.recurrent.len(), operand));
            self.definition.products.push(self.blocks.recurrent.len().to_string());
            self.blocks.recurrent.push((weights, bias.take()));
        }
        let total = formulas
            .into_iter()
            .reduce(|a, b| Formula::Arithmetic(Add, [self.push(a), self.push(b)]));
        Ok(total.expect("a sum has a product"))
    }
}
