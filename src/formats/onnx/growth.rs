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

/// What a number gains when each of the input's two outer axes grows by one; `None` if it changes
/// in any other way.
#[derive(Clone, Copy, PartialEq, Default)]
pub(super) struct Growth(pub Option<[i64; 2]>);

impl Growth {
    pub const FIXED: Self = Self(Some([0; 2]));
    pub const IRREGULAR: Self = Self(None);

    pub fn plus(self, other: Self) -> Self {
        let sum = |[a, b]: [i64; 2], [c, d]: [i64; 2]| Some([a.checked_add(c)?, b.checked_add(d)?]);
        Self(self.0.zip(other.0).and_then(|(left, right)| sum(left, right)))
    }

    pub fn times(self, factor: i64) -> Self {
        Self(self.0.and_then(|[a, b]| Some([a.checked_mul(factor)?, b.checked_mul(factor)?])))
    }

    /// Of the product of two numbers, each with its traced value.
    pub fn product(left: (i64, Self), right: (i64, Self)) -> Self {
        match (left, right) {
            ((factor, Self::FIXED), (_, other)) | ((_, other), (factor, Self::FIXED)) => {
                other.times(factor)
            }
            _ => Self::IRREGULAR,
        }
    }

    /// Of a function that is not linear.
    fn bent(self) -> Self {
        if self == Self::FIXED { self } else { Self::IRREGULAR }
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
        values.and_then(|values| values.iter().cycle().nth(index)).map_or(Growth::FIXED, |&at| at)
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
        if node.operator != "Shape" && !operands.any(varies) {
            return Ok(());
        }
        let has_sizes = |skip| node.inputs().skip(skip).any(|id| self.varying.has_values(id));
        let shape_varies = match &*node.operator {
            "Shape" => false,
            "If" => true,
            "ConstantOfShape" => has_sizes(0),
            "Expand" | "Tile" | "Slice" | "Split" | "Reshape" if has_sizes(1) => true,
            _ => node.inputs().any(|id| self.varying.has_shape(id)),
        };
        self.varying.shapes.extend(shape_varies.then_some(id));
        let growth = self.growth(node, slot)?;
        if growth.iter().any(|&growth| growth != Growth::FIXED) {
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
                None if self.varying.has_shape(first) => all(Growth::IRREGULAR),
                None => all(Growth::FIXED),
            },
            "ConstantOfShape" => all(Growth::FIXED),
            "If" if first_varies => all(Growth::IRREGULAR),
            "If" => self.branch(node, slot).and_then(|id| self.growth_of(node, id)),
            "Slice" | "Split" | "Gather" if others_vary => all(Growth::IRREGULAR),
            "ReduceProd" if self.varying.has_shape(first) => all(Growth::IRREGULAR),
            _ if !first_varies && !others_vary => all(Growth::FIXED),
            "Expand" | "Tile" | "Reshape" if !first_varies => all(Growth::FIXED),
            "Cast" if node.casts_to_flag() => {
                Ok(self.growth_of(node, first)?.mapv(Growth::bent).into())
            }
            "Identity" | "Cast" => self.growth_of(node, first),
            "Concat" => {
                let first = self.growth_of(node, first)?;
                self.concatenate(node, first, Self::growth_of)
            }
            "Add" | "Sub" | "Mul" | "Div" | "Equal" | "Where" | "Not" | "Neg" => {
                self.arithmetic_growth(node)
            }
            _ if node.rearranges() => {
                let values = self.growth_of(node, first)?;
                self.rearrange(node, slot, values)
            }
            _ => all(Growth::IRREGULAR),
        }
    }

    /// The growth of each element of a constant, in that constant's shape.
    pub fn growth_of(&mut self, user: &OnnxNode, id: TensorId) -> Result<LiteralValues<Growth>> {
        let shape = self.get(user, id)?.shape().to_vec();
        let known = self.varying.values.get(&id).cloned();
        let growth = known.unwrap_or_else(|| arr0(Growth::FIXED).into_dyn().into());
        self.broadcast(user, &growth, &shape)
    }

    fn arithmetic_growth(&mut self, node: &OnnxNode) -> Result<LiteralValues<Growth>> {
        let mut operands = Vec::new();
        for id in node.inputs().take(3) {
            let (values, growth) = (self.integers(node, id)?, self.growth_of(node, id)?);
            let pairs = Zip::from(&values).and(&growth).map_collect(|&a, &b| (a, b));
            operands.push(pairs.into());
        }
        type Number = (i64, Growth);
        let rule: fn(Number, Number, Number) -> Growth = match &*node.operator {
            "Add" => |a, b, _| a.1.plus(b.1),
            "Sub" => |a, b, _| a.1.plus(b.1.times(-1)),
            "Neg" => |a, _, _| a.1.times(-1),
            "Mul" => |a, b, _| Growth::product(a, b),
            "Where" => {
                |condition, a, b| condition.1.bent().plus(if condition.0 != 0 { a.1 } else { b.1 })
            }
            _ => |a, b, _| a.1.bent().plus(b.1.bent()),
        };
        self.elementwise(node, &operands, rule)
    }
}
