//! Reverse-mode differentiation of one head's timestep, a vector at a time.

use std::cell::{Ref, RefCell};
use std::ops::{Add, Div, Mul, Range, Sub};

use ndarray::{Array1, Array2, Zip, s};

use super::activation::{activate, activate_backward};
use super::backward::GradientSums;
use super::elements::arithmetic;
use super::{Features, affine_rows};
use crate::{Activation, Arithmetic, Cell, Role};

/// One head of a cell: its share of the weights, and all that was computed with them.
pub(super) struct Head<'a> {
    pub cell: &'a Cell,
    index: usize,
    /// The factors of any recurrent dropout, for all heads.
    mask: Option<&'a Features>,
    nodes: RefCell<Vec<(Derivation, Features)>>,
}

/// A vector that a [`Head`] has recorded.
#[derive(Clone, Copy)]
pub(super) struct TapedVector<'a> {
    head: &'a Head<'a>,
    pub node: usize,
}

/// How a vector follows from earlier nodes.
enum Derivation {
    Given,
    /// These blocks of a matrix times a node, with their bias.
    Product(Role, Range<usize>, usize),
    /// These rows of the cell's vectors.
    Vectors(Range<usize>),
    Slice(Range<usize>, usize),
    Activate(Activation, usize),
    Arithmetic(Arithmetic, [usize; 2]),
    Select([usize; 3]),
    Mean(usize),
}

impl<'a> Head<'a> {
    pub fn new(cell: &'a Cell, index: usize, mask: Option<&'a Features>) -> Self {
        Self { cell, index, mask, nodes: Vec::with_capacity(32).into() }
    }

    /// This head's indices in some blocks, each of which is `width` long over all heads.
    pub fn share(&self, blocks: Range<usize>, width: usize) -> impl Iterator<Item = usize> + use<> {
        let own = width / self.cell.heads;
        let first = self.index * own;
        blocks.flat_map(move |block| block * width + first..block * width + first + own)
    }

    pub fn given(&self, value: Features) -> TapedVector<'_> {
        self.record(Derivation::Given, value)
    }

    /// `W·x + b` for some blocks of a matrix, one after the other.
    pub fn product(
        &'a self,
        role: Role,
        blocks: Range<usize>,
        x: TapedVector<'a>,
    ) -> TapedVector<'a> {
        let mask = self.mask.filter(|_| role == Role::RecurrentWeights);
        let own = |mask: &Features| self.share(0..1, mask.len()).map(|at| mask[at]).collect();
        let x = mask.map_or(x, |mask| x * self.given(own(mask)));
        let (weights, bias, width) = self.matrix(role);
        let rows = self.share(blocks.clone(), width);
        let value = affine_rows(weights, rows, &x.value(), bias.and_then(|it| it.1.as_ref()));
        self.record(Derivation::Product(role, blocks, x.node), value)
    }

    /// Some of the cell's vectors or peepholes, one after the other.
    pub fn vectors(&self, rows: Range<usize>) -> TapedVector<'_> {
        let array = self.cell.vectors.as_ref().or(self.cell.peepholes.as_ref());
        let values = array.and_then(|it| it.as_slice()).expect("the cell was checked");
        let value = self.share(rows.clone(), self.cell.units()).map(|at| f64::from(values[at]));
        self.record(Derivation::Vectors(rows), value.collect())
    }

    /// Each node's gradient, from those of some nodes. Adds the parameters' to `sums`.
    pub fn backward(
        &self,
        given: impl Iterator<Item = (usize, Features)>,
        sums: &mut GradientSums,
    ) -> Vec<Features> {
        let nodes = self.nodes.borrow();
        let value = |node: usize| &nodes[node].1;
        let mut gradients = Vec::from_iter(nodes.iter().map(|it| Features::zeros(it.1.len())));
        given.for_each(|(node, gradient)| gradients[node] += &gradient);
        for (node, (origin, _)) in nodes.iter().enumerate().rev() {
            let (earlier, [dy, ..]) = gradients.split_at_mut(node) else { unreachable!() };
            match *origin {
                Derivation::Given => {}
                Derivation::Product(role, ref blocks, x) => {
                    let (weights, bias, width) = self.matrix(role);
                    let rows = || self.share(blocks.clone(), width);
                    bias.into_iter().for_each(|(role, _)| sums.add_at(role, rows(), dy));
                    earlier[x] += &sums.product_backward(role, (weights, rows()), value(x), dy);
                }
                Derivation::Vectors(ref rows) => {
                    let indices = self.share(rows.clone(), self.cell.units());
                    sums.add_at(self.cell.vector_role(), indices, dy);
                }
                Derivation::Slice(ref range, x) => {
                    earlier[x].slice_mut(s![range.clone()]).scaled_add(1.0, dy);
                }
                Derivation::Activate(function, x) => {
                    earlier[x] += &activate_backward(function, value(x), dy);
                }
                Derivation::Arithmetic(how, [a, b]) => {
                    for (at, dy) in dy.iter().enumerate() {
                        let (_, da, db) = arithmetic(how, value(a)[at], value(b)[at]);
                        earlier[a][at] += da * dy;
                        earlier[b][at] += db * dy;
                    }
                }
                Derivation::Select([condition, then, otherwise]) => {
                    for (at, dy) in dy.iter().enumerate() {
                        earlier[if value(condition)[at] > 0.0 { then } else { otherwise }][at] +=
                            dy;
                    }
                }
                Derivation::Mean(x) => earlier[x] += dy.sum() / dy.len() as f64,
            }
        }
        gradients
    }

    /// A matrix, its bias, and the rows in each of its blocks.
    fn matrix(&self, role: Role) -> (&Array2<f32>, Option<Bias<'_>>, usize) {
        let (cell, units) = (self.cell, self.cell.units());
        match (role, &cell.projection) {
            (Role::Projection, Some(weights)) => (weights, None, cell.outputs()),
            (Role::InputWeights, _) => {
                (&cell.input_weights, Some((Role::InputBias, &cell.input_bias)), units)
            }
            _ => {
                (&cell.recurrent_weights, Some((Role::RecurrentBias, &cell.recurrent_bias)), units)
            }
        }
    }

    fn record(&self, origin: Derivation, value: Features) -> TapedVector<'_> {
        let mut nodes = self.nodes.borrow_mut();
        nodes.push((origin, value));
        TapedVector { head: self, node: nodes.len() - 1 }
    }
}

type Bias<'a> = (Role, &'a Option<Array1<f32>>);

impl<'a> TapedVector<'a> {
    pub fn value(self) -> Ref<'a, Features> {
        Ref::map(self.head.nodes.borrow(), |nodes| &nodes[self.node].1)
    }

    /// As many copies of a number as this has values.
    pub fn filled(self, number: f64) -> Self {
        let value = Features::from_elem(self.value().len(), number);
        self.head.given(value)
    }

    /// Its equal parts.
    pub fn split<const N: usize>(self) -> [Self; N] {
        let width = self.value().len() / N;
        std::array::from_fn(|part| {
            let range = part * width..(part + 1) * width;
            let value = self.value().slice(s![range.clone()]).to_owned();
            self.head.record(Derivation::Slice(range, self.node), value)
        })
    }

    pub fn activate(self, function: Activation) -> Self {
        let value = activate(function, &self.value());
        self.head.record(Derivation::Activate(function, self.node), value)
    }

    pub fn combine(self, how: Arithmetic, other: Self) -> Self {
        let value = Zip::from(&*self.value())
            .and(&*other.value())
            .map_collect(|&a, &b| arithmetic(how, a, b).0);
        self.head.record(Derivation::Arithmetic(how, [self.node, other.node]), value)
    }

    pub fn if_positive(self, then: Self, otherwise: Self) -> Self {
        let value = Zip::from(&*self.value())
            .and(&*then.value())
            .and(&*otherwise.value())
            .map_collect(|&condition, &a, &b| if condition > 0.0 { a } else { b });
        self.head.record(Derivation::Select([self.node, then.node, otherwise.node]), value)
    }

    /// The mean of its values, in the place of each.
    pub fn mean(self) -> Self {
        let count = self.value().len();
        let value = Features::from_elem(count, self.value().sum() / count as f64);
        self.head.record(Derivation::Mean(self.node), value)
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident => $how:ident),*) => {$(
        impl $operator for TapedVector<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.combine(Arithmetic::$how, other)
            }
        }

        impl<'a> $operator<TapedVector<'a>> for f64 {
            type Output = TapedVector<'a>;

            fn $method(self, other: TapedVector<'a>) -> TapedVector<'a> {
                other.filled(self).combine(Arithmetic::$how, other)
            }
        }
    )*};
}

operators!(Add::add => Add, Sub::sub => Subtract, Mul::mul => Multiply, Div::div => Divide);
