//! A value of the graph, in the terms of a model: which axes are the batch and time, and which
//! feature of which layer each other index is.
//!
//! Exporters wrap every layer in transposes, slices and reshapes. Those only move the columns here,
//! and become layers when something computes on the result.

use ndarray::{ArrayD, Axis, Slice};

use crate::Value;
use crate::formats::onnx::growth::Growth;
use crate::formats::onnx::stored::LiteralValues;

/// What an axis counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AxisRole {
    Batch,
    Time,
    /// Both, with the rows outermost or the steps.
    BatchTime,
    TimeBatch,
    Features,
}

/// One number for each row and step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Column {
    /// A feature of a value.
    Of(Value, usize),
    Number(f32),
}

pub(super) type Columns = LiteralValues<Column>;

/// A time axis.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Steps {
    pub origin: StepsOrigin,
    /// Its length in this trace, and how that grows.
    pub example: usize,
    pub growth: Growth,
    /// Whether the example is made up, because the graph leaves the length open.
    pub is_open: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StepsOrigin {
    /// Those of this input.
    Input(usize),
    /// Those of this value, which a window or a slice made.
    Derived(Value),
    /// Always as many as the example has.
    Fixed,
}

/// A batch or time axis of size 1 may be squeezed away. The value keeps its rows and steps all the
/// same, and so does one within a loop, which sees one step at a time.
#[derive(Clone)]
pub(super) struct OnnxTensor {
    pub roles: Vec<AxisRole>,
    /// Every axis but the features' has size 1 here.
    pub columns: Columns,
    pub steps: Option<Steps>,
    /// The graph holds the steps last to first.
    pub is_flipped: bool,
    /// It holds the rows sorted by length, as PyTorch packs them.
    pub is_sorted: bool,
    pub is_integer: bool,
}

impl AxisRole {
    pub fn has_time(self) -> bool {
        matches!(self, Self::Time | Self::BatchTime | Self::TimeBatch)
    }

    pub fn has_batch(self) -> bool {
        matches!(self, Self::Batch | Self::BatchTime | Self::TimeBatch)
    }
}

impl Column {
    pub fn number(self) -> Option<f32> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    pub fn value(self) -> Option<Value> {
        if let Self::Of(value, _) = self { Some(value) } else { None }
    }
}

impl Steps {
    pub fn fixed(count: usize) -> Self {
        Self { origin: StepsOrigin::Fixed, example: count, growth: Growth::Fixed, is_open: false }
    }
}

/// The features of a value from `first` on, in this shape.
pub(super) fn columns_of(value: Value, first: usize, shape: &[usize]) -> Columns {
    let columns = (first..).map(|feature| Column::Of(value, feature)).take(shape.iter().product());
    ArrayD::from_shape_vec(shape, columns.collect()).expect("they were counted").into()
}

/// The numbers that these columns are, if all are.
pub(super) fn numbers(columns: &[Column]) -> Option<Vec<f32>> {
    columns.iter().map(|column| column.number()).collect()
}

/// Whether every index of an axis has the same columns.
pub(super) fn is_uniform(columns: &Columns, axis: usize) -> bool {
    columns.lanes(Axis(axis)).into_iter().all(|lane| lane.iter().all(|it| *it == lane[0]))
}

/// Keeps the first index of an axis.
pub(super) fn collapse(columns: &mut Columns, axis: usize) {
    columns.slice_axis_inplace(Axis(axis), Slice::from(..1));
}

impl OnnxTensor {
    /// With no batch or time axis.
    pub fn plain(columns: Columns) -> Self {
        let roles = vec![AxisRole::Features; columns.ndim()];
        Self { roles, columns, steps: None, is_flipped: false, is_sorted: false, is_integer: false }
    }

    pub fn rank(&self) -> usize {
        self.roles.len()
    }

    /// The features along an axis.
    pub fn extent(&self, axis: usize) -> usize {
        self.columns.len_of(Axis(axis))
    }

    pub fn list(&self) -> Vec<Column> {
        self.columns.iter().copied().collect()
    }

    pub fn time_axis(&self) -> Option<usize> {
        self.roles.iter().position(|role| role.has_time())
    }

    pub fn step_count(&self) -> usize {
        self.steps.map_or(1, |steps| steps.example)
    }

    /// The one value that all columns are features of.
    pub fn value(&self) -> Option<Value> {
        let first = self.columns.first()?.value();
        first.filter(|_| self.columns.iter().all(|column| column.value() == first))
    }

    pub fn is_constant(&self) -> bool {
        self.columns.iter().all(|column| column.number().is_some())
    }

    /// The same axes with other columns, of which there must be as many.
    pub fn with_list(self, list: Vec<Column>) -> Self {
        let columns = ArrayD::from_shape_vec(self.columns.shape(), list);
        Self { columns: columns.expect("there are as many").into(), ..self }
    }

    pub fn permuted(self, order: &[usize]) -> Self {
        let roles = order.iter().map(|&axis| self.roles[axis]).collect();
        Self { roles, columns: self.columns.permuted_axes(order), ..self }
    }

    pub fn swapped(mut self, first: usize, second: usize) -> Self {
        self.roles.swap(first, second);
        self.columns.swap_axes(first, second);
        self
    }

    pub fn with_axis(mut self, axis: usize, role: AxisRole) -> Self {
        self.roles.insert(axis, role);
        self.columns.insert_axis_inplace(Axis(axis));
        self
    }

    /// Takes the first index of an axis.
    pub fn without_axis(mut self, axis: usize) -> Self {
        self.roles.remove(axis);
        self.columns.index_axis_inplace(Axis(axis), 0);
        self
    }

    /// With axes of size 1 in front, as broadcasting adds them.
    pub fn with_rank(self, rank: usize) -> Self {
        (self.rank()..rank).fold(self, |tensor, _| tensor.with_axis(0, AxisRole::Features))
    }

    /// For columns that no longer have steps. A time axis stays, with size 1.
    pub fn timeless(mut self) -> Self {
        for role in &mut self.roles {
            *role = if role.has_batch() { AxisRole::Batch } else { AxisRole::Features };
        }
        Self { steps: None, is_flipped: false, ..self }
    }
}
