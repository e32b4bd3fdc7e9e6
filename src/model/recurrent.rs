//! A recurrent layer: a cell for each direction, and how their outputs are joined.

use serde::{Deserialize, Serialize};

use super::equations::CellOptions;
use super::{Cell, Equations};
use crate::{Error, Result};

/// The way a recurrent layer walks through time. Outputs are in the input's order either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// From the first step to the last.
    Forward,
    /// From the last step to the first.
    Reverse,
    /// A forward and a reverse cell on the same input.
    Both(Merge),
}

/// How a bidirectional layer joins its two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Merge {
    /// The forward features, then the reverse ones.
    Concat,
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// Their mean.
    Mean,
}

/// A recurrent layer: a [`Cell`] for each direction.
#[derive(Clone, Debug, PartialEq)]
pub struct Recurrent {
    pub(super) direction: Direction,
    pub(super) cells: Vec<Cell>,
}

impl Recurrent {
    /// A layer that runs from the first step to the last.
    pub fn forward(cell: Cell) -> Self {
        Self { direction: Direction::Forward, cells: vec![cell] }
    }

    /// A layer that runs from the last step to the first.
    pub fn reverse(cell: Cell) -> Self {
        Self { direction: Direction::Reverse, cells: vec![cell] }
    }

    /// A layer that runs both ways. The cells have the same kind and sizes; their activations,
    /// biases and clips may differ.
    pub fn bidirectional(forward: Cell, reverse: Cell, merge: Merge) -> Self {
        Self { direction: Direction::Both(merge), cells: vec![forward, reverse] }
    }

    /// A layer from one cell for each direction.
    pub(crate) fn from_cells(direction: Direction, cells: Vec<Cell>) -> Result<Self> {
        let expected = if matches!(direction, Direction::Both(_)) { 2 } else { 1 };
        Error::check_shape("the cells of a recurrent layer", &[expected], &[cells.len()])?;
        Ok(Self { direction, cells })
    }

    pub(crate) fn into_cells(self) -> Vec<Cell> {
        self.cells
    }

    /// The way the layer walks through time.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// One cell, or the forward and then the reverse one.
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// The cells, to change before the layer goes into a model.
    pub fn cells_mut(&mut self) -> &mut [Cell] {
        &mut self.cells
    }

    /// Whether the cell at this index runs from the last step to the first.
    pub fn is_reverse(&self, cell: usize) -> bool {
        cell == 1 || self.direction == Direction::Reverse
    }

    /// The features at each step, after the directions are merged.
    pub fn outputs(&self) -> usize {
        let copies = if self.direction == Direction::Both(Merge::Concat) { 2 } else { 1 };
        copies * self.cells[0].outputs()
    }

    /// The equations of each cell, in one form: they differ in their activations alone. A cell that
    /// lacks the other's peepholes or clip gets ones that change nothing.
    pub(crate) fn equations_alike(&self) -> Vec<Equations> {
        let peepholes = self.cells.iter().any(|cell| cell.peepholes.is_some());
        let no_clip = self.cells.iter().any(|cell| cell.clip.is_some()).then_some(f32::MAX);
        let alike = |cell: &Cell| {
            cell.equations_with(CellOptions {
                peepholes,
                clip: cell.clip.or(no_clip),
                ..cell.extras()
            })
        };
        self.cells.iter().map(alike).collect()
    }

    pub(super) fn validate(&self, name: &str) -> Result<()> {
        self.cells.iter().try_for_each(|cell| cell.validate(name))?;
        let [forward, reverse] = self.cells() else { return Ok(()) };
        if !forward.rule.has_form_of(reverse.rule)
            || forward.projection.is_some() != reverse.projection.is_some()
            || (forward.heads, &forward.custom) != (reverse.heads, &reverse.custom)
        {
            let reason = "its two directions must be the same kind of cell";
            return Err(Error::Invalid(format!("layer `{name}`: {reason}")));
        }
        let sizes = |cell: &Cell| [cell.inputs(), cell.units(), cell.outputs()];
        let what = format_args!("[inputs, units, outputs] of the reverse cell of `{name}`");
        Error::check_shape(what, &sizes(forward), &sizes(reverse))
    }
}
