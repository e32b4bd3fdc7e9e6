//! The selector and the layers after it.

use ndarray::{Array2, ArrayView3, ArrayViewMut3, Axis, s};

use super::output::{Block, Output};
use super::stack::Stack;
use crate::model::{Batch, Dropout, Values, step};
use crate::{Direction, Merge, Result, Selector, State};

pub(super) struct Head {
    pub selector: Selector,
    /// `None` if the selector is the last layer.
    pub stack: Option<Box<dyn Stack>>,
    pub output: Output,
    /// The features that the selector keeps, and those that leave the model.
    widths: [usize; 2],
    selected: Block,
    selected_gradient: Block,
    /// `[rows, 1]`; a row of which `@last` found no step is masked.
    words: Array2<u8>,
}

impl Head {
    pub fn new(selector: Selector, stack: Option<Box<dyn Stack>>, widths: [usize; 2]) -> Self {
        let (output, selected, selected_gradient, words) = Default::default();
        Self { selector, stack, output, widths, selected, selected_gradient, words }
    }

    pub fn begin(&mut self, rows: usize) -> Result<()> {
        self.selected.reshape([rows, 1, self.widths[0]])?.fill(0.0);
        self.selected_gradient.reshape([rows, 1, self.widths[0]])?;
        let word = if self.selector == Selector::Final { step::VALID } else { 0 };
        self.words = Array2::from_elem((rows, 1), word);
        Ok(())
    }

    /// Keeps the vectors that `@last` wants of one segment's output.
    pub fn select_last(&mut self, batch: Batch, is_last_segment: bool, output: ArrayView3<f32>) {
        for (row, step) in last_steps(batch, is_last_segment) {
            self.selected.view_mut().slice_mut(s![row, 0, ..]).assign(&output.slice(s![
                row,
                step,
                ..
            ]));
            self.words[[row, 0]] = step::VALID;
        }
    }

    /// Writes the gradient of one segment's output, which is zero but where `@last` looked.
    pub fn spread(&self, batch: Batch, is_last_segment: bool, mut gradient: ArrayViewMut3<f32>) {
        gradient.fill(0.0);
        if self.selector == Selector::Last {
            let selected = self.selected_gradient.view();
            for (row, step) in last_steps(batch, is_last_segment) {
                gradient.slice_mut(s![row, step, ..]).assign(&selected.slice(s![row, 0, ..]));
            }
        }
    }

    /// Merges the top layer's final `h`, `[directions, rows, _]`, for `@final`.
    pub fn select_final(&mut self, direction: Direction, hidden: ArrayView3<f32>) {
        let mut selected = self.selected.view_mut().remove_axis(Axis(1));
        let cell = |index| hidden.index_axis(Axis(0), index);
        selected.assign(&match direction {
            Direction::Forward | Direction::Reverse => cell(0).to_owned(),
            Direction::Both(Merge::Concat) => ndarray::concatenate![Axis(1), cell(0), cell(1)],
            Direction::Both(Merge::Sum) => &cell(0) + &cell(1),
            Direction::Both(Merge::Product) => &cell(0) * &cell(1),
            Direction::Both(Merge::Mean) => (&cell(0) + &cell(1)) / 2.0,
        });
    }

    /// Adds what flows back through [`select_final`](Self::select_final) to the gradient of `h`.
    pub fn add_final_gradient(
        &self,
        direction: Direction,
        hidden: ArrayView3<f32>,
        mut sums: ArrayViewMut3<f32>,
    ) {
        let gradient = self.selected_gradient.view().remove_axis(Axis(1));
        for (cell, mut sum) in sums.outer_iter_mut().enumerate() {
            let width = sum.ncols();
            match direction {
                Direction::Forward | Direction::Reverse | Direction::Both(Merge::Sum) => {
                    sum += &gradient;
                }
                Direction::Both(Merge::Concat) => {
                    sum += &gradient.slice(s![.., cell * width..(cell + 1) * width]);
                }
                Direction::Both(Merge::Product) => {
                    sum += &(&gradient * &hidden.index_axis(Axis(0), 1 - cell));
                }
                Direction::Both(Merge::Mean) => sum.scaled_add(0.5, &gradient),
            }
        }
    }

    pub fn forward(&mut self, dropout: Option<Dropout>) -> Result<()> {
        let selected = self.selected.view();
        let batch = Batch { values: Values::Features(selected), words: Some(self.words.view()) };
        let mut output = self.output.prepare(batch, self.widths[1])?;
        match &mut self.stack {
            Some(stack) => stack.forward(batch, &mut no_state(), dropout, 0, true, output)?,
            None => output.assign(&selected),
        }
        Ok(())
    }

    pub fn backward(&mut self, gradients: &mut [f32]) -> Result<()> {
        let values = Values::Features(self.selected.view());
        let batch = Batch { values, words: Some(self.words.view()) };
        let (above, mut below) = (self.output.gradient.view(), self.selected_gradient.view_mut());
        match &mut self.stack {
            Some(stack) => {
                stack.backward(batch, above, &mut no_state(), Some(gradients), Some(below))?;
            }
            None => below.assign(&above),
        }
        Ok(())
    }
}

/// The rows whose last valid step lies in this segment, each with that step.
fn last_steps(batch: Batch, is_last_segment: bool) -> impl Iterator<Item = (usize, usize)> {
    let (rows, steps) = batch.size();
    (0..rows).filter_map(move |row| {
        let step = match batch.words {
            Some(words) => words.row(row).iter().position(|word| word & step::LAST != 0),
            None => is_last_segment.then(|| steps - 1),
        };
        Some((row, step?))
    })
}

fn no_state() -> State {
    State { layers: Vec::new() }
}
