//! The terms in which an activation is written.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

/// What each backend has by hand, in `cpu/kernels/math.rs` and `shaders/parts/functions.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Primitive {
    Add,
    Subtract,
    Multiply,
    Divide,
    Negate,
    Abs,
    Sign,
    Min,
    Max,
    Clamp,
    Below,
    AtMost,
    Or,
    Select,
    KeepNan,
    Exp,
    ExpM1,
    Ln1p,
    Tanh,
    ExpFullRange,
    Ln,
    Sqrt,
    ReciprocalTimes,
    ByBackend,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum FormulaNode {
    /// `x`, or a parameter.
    Symbol(&'static str),
    Number(f32),
    Apply(Primitive, Vec<usize>),
}

/// No two are equal, so formulas that are written alike are the same one.
#[derive(Default)]
pub(super) struct FormulaNodes(RefCell<Vec<FormulaNode>>);

/// A number, or the result of a comparison.
#[derive(Clone, Copy)]
pub(super) struct ActivationFormula<'a> {
    nodes: &'a FormulaNodes,
    pub index: usize,
}

/// A formula or an `f32`.
pub(super) trait IntoFormula {
    fn index(self, nodes: &FormulaNodes) -> usize;
}

impl IntoFormula for ActivationFormula<'_> {
    fn index(self, _: &FormulaNodes) -> usize {
        self.index
    }
}

impl IntoFormula for f32 {
    fn index(self, nodes: &FormulaNodes) -> usize {
        nodes.push(FormulaNode::Number(self)).index
    }
}

impl FormulaNodes {
    pub fn symbol(&self, name: &'static str) -> ActivationFormula<'_> {
        self.push(FormulaNode::Symbol(name))
    }

    fn push(&self, node: FormulaNode) -> ActivationFormula<'_> {
        let mut all = self.0.borrow_mut();
        let index = all.iter().position(|known| *known == node).unwrap_or_else(|| {
            all.push(node);
            all.len() - 1
        });
        ActivationFormula { nodes: self, index }
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $method:ident($($operand:ident),*) => $primitive:ident,)*) => {$(
        $(#[$doc])*
        pub fn $method(self, $($operand: impl IntoFormula),*) -> Self {
            let arguments = vec![self.index, $($operand.index(self.nodes)),*];
            self.nodes.push(FormulaNode::Apply(Primitive::$primitive, arguments))
        }
    )*};
}

impl ActivationFormula<'_> {
    methods! {
        abs() => Abs,
        /// Zero at zero.
        sign() => Sign,
        min(high) => Min,
        max(low) => Max,
        clamp(low, high) => Clamp,
        below(other) => Below,
        at_most(other) => AtMost,
        or(other) => Or,
        select(then, otherwise) => Select,
        /// The result, unless this is NaN.
        keep_nan(result) => KeepNan,
        /// Up to 88. It may be zero below -80.
        exp() => Exp,
        /// Up to zero.
        exp_m1() => ExpM1,
        /// From -0.5 to 1.
        ln_1p() => Ln1p,
        tanh() => Tanh,
        exp_full_range() => ExpFullRange,
        ln() => Ln,
        sqrt() => Sqrt,
        /// A positive number over this one, which unlike the divisor of `/` may be zero.
        reciprocal_times(numerator) => ReciprocalTimes,
        /// Two forms of one value: the CPU's, then the GPU's.
        by_backend(gpu) => ByBackend,
    }

    pub fn above(self, number: f32) -> Self {
        self.number(number).below(self)
    }

    /// A constant among the same nodes.
    pub fn number(self, number: f32) -> Self {
        self.nodes.push(FormulaNode::Number(number))
    }

    pub fn node(self) -> FormulaNode {
        self.nodes.0.borrow()[self.index].clone()
    }

    pub fn arguments(self) -> Vec<Self> {
        let FormulaNode::Apply(_, arguments) = self.node() else { return Vec::new() };
        arguments.into_iter().map(|index| Self { index, ..self }).collect()
    }

    pub fn reads(self, other: Self) -> bool {
        self.index == other.index || self.arguments().into_iter().any(|it| it.reads(other))
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident => $primitive:ident),*) => {$(
        impl<T: IntoFormula> $operator<T> for ActivationFormula<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let arguments = vec![self.index, other.index(self.nodes)];
                self.nodes.push(FormulaNode::Apply(Primitive::$primitive, arguments))
            }
        }

        impl<'a> $operator<ActivationFormula<'a>> for f32 {
            type Output = ActivationFormula<'a>;

            fn $method(self, other: ActivationFormula<'a>) -> ActivationFormula<'a> {
                other.number(self).$method(other)
            }
        }
    )*};
}

operators!(Add::add => Add, Sub::sub => Subtract, Mul::mul => Multiply, Div::div => Divide);

impl Neg for ActivationFormula<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.nodes.push(FormulaNode::Apply(Primitive::Negate, vec![self.index]))
    }
}
