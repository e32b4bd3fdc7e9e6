//! How constants that are computed from shapes change with the batch size and the length.
//!
//! They are evaluated at one size, but a model runs at every size. So such a number may shape a
//! value or mean "all steps", and must never become a weight.

use std::collections::{HashMap, HashSet};

use ndarray::{Zip, arr0};

use super::constants::Constants;
use super::graph::{OnnxNode, TensorId};
use super::stored::LiteralValues;
use crate::{Error, Result};

/// How a number follows the sizes of the input.
#[derive(Clone, Copy, PartialEq, Default)]
pub(super) enum Growth {
    #[default]
    Fixed,
    /// It gains `slope` when the size that the symbol stands for grows by one.
    Linear {
        symbol: usize,
        slope: i64,
    },
    Irregular,
}

impl Growth {
    /// That of the size itself.
    pub const fn of(symbol: usize) -> Self {
        Self::Linear { symbol, slope: 1 }
    }

    fn linear(symbol: usize, slope: Option<i64>) -> Self {
        match slope {
            Some(0) => Self::Fixed,
            Some(slope) => Self::Linear { symbol, slope },
            None => Self::Irregular,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Fixed, growth) | (growth, Self::Fixed) => growth,
            (Self::Linear { symbol, slope }, Self::Linear { symbol: same, slope: more })
                if symbol == same =>
            {
                Self::linear(symbol, slope.checked_add(more))
            }
            _ => Self::Irregular,
        }
    }

    pub fn times(self, factor: i64) -> Self {
        match self {
            Self::Linear { symbol, slope } => Self::linear(symbol, slope.checked_mul(factor)),
            other => other,
        }
    }

    /// Of the product of two numbers, each with its traced value.
    pub fn product(left: (i64, Self), right: (i64, Self)) -> Self {
        match (left, right) {
            ((factor, Self::Fixed), (_, other)) | ((_, other), (factor, Self::Fixed)) => {
                other.times(factor)
            }
            _ => Self::Irregular,
        }
    }

    /// Of a function that is not linear.
    fn bent(self) -> Self {
        if self == Self::Fixed { self } else { Self::Irregular }
    }
}

/// The constants evaluated so far that depend on the input's size.
#[derive(Default)]
pub(super) struct Varying {
    /// The growth of each element, or one for all. A constant that is absent is fixed.
    values: HashMap<TensorId, LiteralValues<Growth>>,
    /// Those whose own shape varies, such as a state that is spread over the batch.
    shapes: HashSet<TensorId>,
}

impl Varying {
    pub fn has_values(&self, id: TensorId) -> bool {
        self.values.contains_key(&id)
    }

    pub fn has_shape(&self, id: TensorId) -> bool {
        self.shapes.contains(&id)
    }

    /// Of one element of a constant, counted in row-major order.
    pub fn at(&self, id: Option<TensorId>, index: usize) -> Growth {
        let values = id.and_then(|id| self.values.get(&id));
        values.and_then(|values| values.iter().cycle().nth(index)).map_or(Growth::Fixed, |&at| at)
    }
}

impl OnnxNode {
    pub fn follows_size(&self) -> Error {
        self.refuse(
            "takes a number that is computed from the input's batch size or length, which a model \
             cannot follow; do that step outside the exported module",
        )
    }
}

impl Constants<'_> {
    /// Refuses an evaluated constant whose values would be others at another size.
    pub fn check_fixed(&self, user: &OnnxNode, id: TensorId) -> Result<()> {
        if self.varying.has_values(id) { Err(user.follows_size()) } else { Ok(()) }
    }

    /// Notes how an output that was just evaluated varies. Its operands are noted already.
    pub fn note_growth(&mut self, node: &OnnxNode, slot: usize) -> Result<()> {
        let id = node.outputs[slot];
        let branches = node.branches.values().filter_map(|outputs| outputs.get(slot).copied());
        let mut operands = node.inputs().chain(branches);
        let varies = |id| self.varying.has_values(id) || self.varying.has_shape(id);
        if !node.reads_shape() && !operands.any(varies) {
            return Ok(());
        }
        let has_sizes = |skip| node.inputs().skip(skip).any(|id| self.varying.has_values(id));
        let shape_varies = match &*node.operator {
            "Shape" | "Size" => false,
            "If" => true,
            "ConstantOfShape" | "Range" => has_sizes(0),
            "Expand" | "Tile" | "Slice" | "Split" | "Reshape" if has_sizes(1) => true,
            _ => node.inputs().any(|id| self.varying.has_shape(id)),
        };
        self.varying.shapes.extend(shape_varies.then_some(id));
        let growth = self.growth(node, slot)?;
        if growth.iter().any(|&growth| growth != Growth::Fixed) {
            self.varying.values.insert(id, growth);
        }
        Ok(())
    }

    fn growth(&mut self, node: &OnnxNode, slot: usize) -> Result<LiteralValues<Growth>> {
        let all = |growth| Ok(arr0(growth).into_dyn().into());
        let first = node.input(0)?;
        let first_varies = self.varying.has_values(first);
        let others_vary = node.inputs().skip(1).any(|id| self.varying.has_values(id));
        match &*node.operator {
            "Shape" => match self.shapes.get(&first) {
                Some(shape) => Ok(node.part_of_shape(shape).mapv(|(_, growth)| growth).into()),
                None if self.varying.has_shape(first) => all(Growth::Irregular),
                None => all(Growth::Fixed),
            },
            "Size" if self.shapes.contains_key(&first) || self.varying.has_shape(first) => {
                all(Growth::Irregular)
            }
            "Size" | "ConstantOfShape" => all(Growth::Fixed),
            "Range" if !first_varies && !self.varying.has_values(node.input(2)?) => {
                all(Growth::Fixed)
            }
            "If" if first_varies => all(Growth::Irregular),
            "If" => self.branch(node, slot).and_then(|id| self.growth_of(node, id)),
            "Slice" | "Split" | "Gather" if others_vary => all(Growth::Irregular),
            "ReduceProd" if self.varying.has_shape(first) => all(Growth::Irregular),
            _ if !first_varies && !others_vary => all(Growth::Fixed),
            "Expand" | "Tile" | "Reshape" if !first_varies => all(Growth::Fixed),
            "ReduceProd" if self.get(node, first)?.shape() == [1] => {
                all(self.varying.at(Some(first), 0))
            }
            "Cast" if node.casts_to_flag() => {
                Ok(self.growth_of(node, first)?.mapv(Growth::bent).into())
            }
            "Identity" | "Cast" => self.growth_of(node, first),
            "Concat" => {
                let first = self.growth_of(node, first)?;
                self.concatenate(node, first, Self::growth_of)
            }
            _ if node.scalar_rule().is_some() => self.arithmetic_growth(node),
            _ if node.rearranges() => {
                let values = self.growth_of(node, first)?;
                self.rearrange(node, slot, values)
            }
            _ => all(Growth::Irregular),
        }
    }

    /// The growth of each element of a constant, in that constant's shape.
    pub fn growth_of(&mut self, user: &OnnxNode, id: TensorId) -> Result<LiteralValues<Growth>> {
        let shape = self.get(user, id)?.shape().to_vec();
        let known = self.varying.values.get(&id).cloned();
        let growth = known.unwrap_or_else(|| arr0(Growth::Fixed).into_dyn().into());
        self.broadcast(user, &growth, &shape)
    }

    fn arithmetic_growth(&mut self, node: &OnnxNode) -> Result<LiteralValues<Growth>> {
        let mut operands = Vec::new();
        for id in node.inputs().take(3) {
            let (values, growth) = (self.get(node, id)?.wide(), self.growth_of(node, id)?);
            // A fraction of a size is no longer linear in whole numbers.
            let pair = |&a: &f64, &b| (if a.fract() == 0.0 { a as i64 } else { i64::MAX }, b);
            let pairs = Zip::from(&values).and(&growth).map_collect(pair);
            operands.push(pairs.into());
        }
        type Number = (i64, Growth);
        let rule: fn(Number, Number, Number) -> Growth = match &*node.operator {
            "Add" => |a, b, _| a.1.plus(b.1),
            "Sub" => |a, b, _| a.1.plus(b.1.times(-1)),
            "Neg" => |a, _, _| a.1.times(-1),
            "Mul" => |a, b, _| match a.0.max(b.0) {
                i64::MAX => a.1.bent().plus(b.1.bent()),
                _ => Growth::product(a, b),
            },
            "Where" => {
                |condition, a, b| condition.1.bent().plus(if condition.0 != 0 { a.1 } else { b.1 })
            }
            _ => |a, b, _| a.1.bent().plus(b.1.bent()),
        };
        self.elementwise(node, &operands, rule)
    }
}
