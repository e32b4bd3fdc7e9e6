//! The terms in which a cell's equations are written.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, RangeInclusive, Sub};

use super::{Definition, Formula};
use crate::{Activation, Arithmetic, Result};

/// Declares what a cell has. Each declaration gives a [`Term`], and names are unique within their
/// kind.
#[derive(Debug)]
pub struct Timestep {
    definition: RefCell<Definition>,
    /// Whether a term of another cell was used.
    is_mixed: std::cell::Cell<bool>,
}

/// One value for each unit. Terms combine with each other and with numbers by `+`, `-`, `*` and `/`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Term<'a> {
    timestep: &'a Timestep,
    index: usize,
}

impl Timestep {
    /// The definition as it was written, and not yet checked.
    pub(super) fn record(
        name: &str,
        step: impl for<'a> FnOnce(&'a Self) -> Vec<Term<'a>>,
    ) -> Result<Definition> {
        let definition = Definition { name: name.into(), ..Definition::default() };
        let this = Self { definition: definition.into(), is_mixed: false.into() };
        let updates = step(&this).into_iter().map(|term| this.index(term)).collect();
        let definition = Definition { updates, ..this.definition.take() };
        if this.is_mixed.get() {
            definition.fault("it uses a term of another cell")
        } else {
            Ok(definition)
        }
    }

    /// A state, as the step before left it. It starts at zero.
    pub fn state(&self, name: &str) -> Term<'_> {
        self.push(Formula::State(self.declare(|it| &mut it.states, name.into())))
    }

    /// `W·x + b`, with weights of its own. It is computed for all steps at once.
    pub fn input(&self, name: &str) -> Term<'_> {
        self.push(Formula::Input(self.declare(|it| &mut it.inputs, name.into())))
    }

    /// `W·operand + b`, with weights of its own. Products with one operand are computed together.
    pub fn product(&self, name: &str, operand: Term) -> Term<'_> {
        let block = self.declare(|it| &mut it.products, name.into());
        self.push(Formula::Product(block, self.index(operand)))
    }

    /// A trained value for each unit. A builder draws them evenly from `initial`.
    pub fn vector(&self, name: &str, initial: RangeInclusive<f32>) -> Term<'_> {
        let vector = (name.into(), initial.into_inner().into());
        self.push(Formula::Vector(self.declare(|it| &mut it.vectors, vector)))
    }

    /// The same number for every unit.
    pub fn number(&self, value: f32) -> Term<'_> {
        self.push(Formula::Number(value))
    }

    /// LayerNorm without its scale and shift, over all units of these terms together.
    pub fn normalize<'a, const N: usize>(
        &'a self,
        terms: [Term<'a>; N],
        epsilon: f32,
    ) -> [Term<'a>; N] {
        let mean = |terms: [Term<'a>; N]| match terms.into_iter().reduce(Add::add) {
            Some(total) if N > 1 => total.mean() * (N as f32).recip(),
            total => total.unwrap_or_else(|| self.number(0.0)).mean(),
        };
        let center = mean(terms);
        let centered = terms.map(|term| term - center);
        let scale = 1.0 / (mean(centered.map(|term| term * term)) + epsilon).sqrt();
        centered.map(|term| term * scale)
    }

    pub(super) fn projection(&self, operand: Term) -> Term<'_> {
        self.push(Formula::Projection(self.index(operand)))
    }

    fn declare<T>(&self, list: impl FnOnce(&mut Definition) -> &mut Vec<T>, item: T) -> usize {
        let mut definition = self.definition.borrow_mut();
        let list = list(&mut definition);
        list.push(item);
        list.len() - 1
    }

    fn push(&self, formula: Formula) -> Term<'_> {
        Term { timestep: self, index: self.declare(|it| &mut it.formulas, formula) }
    }

    fn index(&self, term: Term) -> usize {
        self.is_mixed.update(|is_mixed| is_mixed || !std::ptr::eq(self, term.timestep));
        term.index
    }
}

impl<'a> Term<'a> {
    /// Any pointwise activation.
    pub fn activate(self, function: Activation) -> Self {
        self.timestep.push(Formula::Activate(function, self.index))
    }

    /// The logistic function.
    pub fn sigmoid(self) -> Self {
        self.activate(Activation::Sigmoid)
    }

    /// The hyperbolic tangent.
    pub fn tanh(self) -> Self {
        self.activate(Activation::Tanh)
    }

    /// The exponential.
    pub fn exp(self) -> Self {
        self.activate(Activation::Exp)
    }

    /// The square root.
    pub fn sqrt(self) -> Self {
        self.activate(Activation::Sqrt)
    }

    /// The larger of two; see [`Arithmetic::Maximum`].
    pub fn max(self, other: Self) -> Self {
        self.combine(Arithmetic::Maximum, other)
    }

    /// The smaller of two.
    pub fn min(self, other: Self) -> Self {
        self.combine(Arithmetic::Minimum, other)
    }

    /// `then` where this term is above zero, and `otherwise` elsewhere.
    pub fn if_positive(self, then: Self, otherwise: Self) -> Self {
        self.timestep
            .push(Formula::Select([self, then, otherwise].map(|it| self.timestep.index(it))))
    }

    /// The mean over the units, or with [heads](crate::Cell::heads) over those of each head.
    pub fn mean(self) -> Self {
        self.timestep.push(Formula::Mean(self.index))
    }

    fn combine(self, how: Arithmetic, other: Self) -> Self {
        self.timestep.push(Formula::Arithmetic(how, [self.index, self.timestep.index(other)]))
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident => $how:ident),*) => {$(
        impl $operator for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.combine(Arithmetic::$how, other)
            }
        }

        impl $operator<f32> for Term<'_> {
            type Output = Self;

            fn $method(self, other: f32) -> Self {
                self.combine(Arithmetic::$how, self.timestep.number(other))
            }
        }

        impl<'a> $operator<Term<'a>> for f32 {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                other.timestep.number(self).combine(Arithmetic::$how, other)
            }
        }
    )*};
}

operators!(Add::add => Add, Sub::sub => Subtract, Mul::mul => Multiply, Div::div => Divide);

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        0.0 - self
    }
}
