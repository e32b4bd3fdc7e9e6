//! Evaluates an expression, each term for a block of positions that stays in the nearest cache.

use arrayvec::ArrayVec;

use super::buffer::{self, Buffer, Rows, RowsMut};
use super::forward::Run;
use super::plan;
use super::pool::shares;
use super::sharing::Sharing;
use super::values::ValueTable;
use crate::Result;
use crate::lower::{Expression, ExpressionTerm, MOST_VALUES, Op, Spread};

/// The values in one term's block.
const BLOCK_VALUES: usize = 1024;

type Outputs<'a> = ArrayVec<RowsMut<'a>, MOST_VALUES>;

/// A block for each term.
#[derive(Default)]
pub(super) struct Registers(Vec<Buffer>);

struct Evaluation<'a> {
    run: SharedRun<'a>,
    op: &'a Op,
    expression: &'a Expression,
    values: &'a ValueTable,
}

/// The parts of a [`Run`] that other threads may see.
#[derive(Clone, Copy)]
struct SharedRun<'a> {
    weights: &'a super::weights::PackedWeights,
    dropout: Option<crate::model::Dropout>,
    origin: (usize, usize),
}

/// What an expression costs at each position, in multiplications.
pub(super) fn work(expression: &Expression) -> usize {
    let cost = |term: &ExpressionTerm| match term {
        ExpressionTerm::Activate(..)
        | ExpressionTerm::ActivateBackward(..)
        | ExpressionTerm::Dropout(..) => plan::FUNCTION_WORK,
        _ => plan::FUNCTION_WORK / 4,
    };
    expression.width * expression.terms.iter().map(cost).sum::<usize>()
}

fn block_rows(expression: &Expression) -> usize {
    (BLOCK_VALUES / Buffer::stride(expression.width)).max(1)
}

impl Registers {
    pub fn reserve(&mut self, expression: &Expression) -> Result<()> {
        let count = expression.terms.len();
        self.0.resize_with(count.max(self.0.len()), Buffer::default);
        let values = block_rows(expression) * Buffer::stride(expression.width);
        self.0[..count].iter_mut().try_for_each(|register| register.reserve_values(values))
    }
}

/// `outputs` are those of the op, and `registers` has some for each thread.
pub(super) fn run(
    run: &Run,
    (op, expression): (&Op, &Expression),
    values: &ValueTable,
    mut outputs: Outputs,
    registers: &mut [Registers],
) {
    let (threads, positions) = (run.threads, outputs[0].count());
    let run = SharedRun { weights: run.weights, dropout: run.dropout, origin: run.batch.origin() };
    let evaluation = Evaluation { run, op, expression, values };
    let parts = match threads.count() {
        1 => 1,
        count => plan::parts(Sharing::Activation, positions, work(expression), count),
    };
    let pieces = shares(positions, parts).zip(registers).map(|(rows, registers)| {
        let own: Outputs = outputs.iter_mut().map(|output| output.split_off(rows.len())).collect();
        (rows.start, own, registers)
    });
    threads.for_each(pieces, |(first, outputs, registers)| {
        evaluation.part(first, outputs, &mut registers.0)
    });
}

impl<'a> Evaluation<'a> {
    fn part(&self, first: usize, mut outputs: Outputs, registers: &mut [Buffer]) {
        let Expression { width, terms, stores } = self.expression;
        let (count, stride) = (outputs[0].count(), Buffer::stride(*width));
        let block = block_rows(self.expression).min(count).max(1);
        registers[..terms.len()].iter_mut().for_each(|it| it.reshape(block, stride));
        let output_of = |value| self.op.outputs.iter().position(|&it| it == value).unwrap_or(0);
        // A last term that is all of a value is computed in its place.
        let direct = match stores[..] {
            [store] if self.run.weights.program.values[store.value].width == *width => {
                Some(store.term)
                    .filter(|&term| term + 1 == terms.len() && self.in_place(term, 0).is_none())
            }
            _ => None,
        };
        for done in (0..count).step_by(block) {
            let (start, rows) = (first + done, block.min(count - done));
            for (index, term) in terms.iter().enumerate() {
                let is_kept = done > 0
                    && matches!(term, ExpressionTerm::Number(_) | ExpressionTerm::Vector(..));
                let (earlier, [own, ..]) = registers.split_at_mut(index) else { unreachable!() };
                let target = match direct == Some(index) {
                    true => outputs[0].reborrow().skip(done).split_off(rows),
                    false if is_kept || self.in_place(index, start).is_some() => continue,
                    false => own.rows_mut().split_off(rows),
                };
                let read = |term: usize| {
                    self.in_place(term, start).unwrap_or_else(|| earlier[term].rows())
                };
                self.compute(*term, start, read, target);
            }
            for store in stores.iter().filter(|_| direct.is_none()) {
                let from = self
                    .in_place(store.term, start)
                    .unwrap_or_else(|| registers[store.term].rows());
                let output = &mut outputs[output_of(store.value)];
                for row in 0..rows {
                    buffer::copy(
                        &from.row(row)[..*width],
                        &mut output.row(done + row)[store.column..],
                    );
                }
            }
        }
    }

    /// A term's rows from this position on, if it is a value that can be read where it lies.
    #[inline]
    fn in_place(&self, term: usize, start: usize) -> Option<Rows<'a>> {
        let (ExpressionTerm::Value(value, Spread::From(column)), weights) =
            (self.expression.terms[term], self.run.weights)
        else {
            return None;
        };
        let places = &weights.layout.places;
        (places[value].schedule == places[self.op.outputs[0]].schedule)
            .then(|| self.values.rows_from(weights, value, column).skip(start))
    }

    #[inline]
    fn compute<'b>(
        &self,
        term: ExpressionTerm,
        start: usize,
        read: impl Fn(usize) -> Rows<'b>,
        mut target: RowsMut,
    ) {
        let (weights, width) = (self.run.weights, self.expression.width);
        let (kernels, rows) = (&*weights.kernels, target.count());
        let schedule = self.values.schedule_of(weights, self.op.outputs[0]);
        let positions = schedule.positions[start..][..rows].iter().enumerate();
        let spread = |from: &[f32], spread: Spread, to: &mut [f32]| match spread {
            Spread::From(column) => buffer::copy(&from[column..][..width], to),
            Spread::Only(column) => to.fill(from[column]),
        };
        match term {
            ExpressionTerm::Value(value, columns) => {
                let repeats = !weights.program.has_steps(value);
                let from = self.values.rows(weights, value);
                for (index, position) in positions {
                    let row = if repeats { position.row as usize } else { start + index };
                    spread(from.row(row), columns, target.row(index));
                }
            }
            ExpressionTerm::Vector(vector, columns) => {
                (0..rows).for_each(|row| {
                    spread(weights.vectors[vector].values(), columns, target.row(row))
                });
            }
            ExpressionTerm::Number(number) => target.leading(rows).fill(number),
            ExpressionTerm::Dropout(layer, columns) => {
                let SharedRun { dropout, origin: (first_row, first_step), .. } = self.run;
                let dropout =
                    dropout.map(|it| it.before(&weights.program.model, layer)).unwrap_or_default();
                let first_step =
                    if weights.program.has_steps(self.op.outputs[0]) { first_step } else { 0 };
                for (index, position) in positions {
                    let (row, step) =
                        (first_row + position.row as usize, first_step + position.step as usize);
                    let (key, row) =
                        (dropout.key(layer, row, step), &mut target.row(index)[..width]);
                    match columns {
                        Spread::From(column) => kernels.dropout(dropout, key, column, row),
                        Spread::Only(column) => row.fill(dropout.factor(key, column)),
                    }
                }
            }
            ExpressionTerm::Activate(function, x) => {
                kernels.activate(function, width, read(x), target)
            }
            ExpressionTerm::ActivateBackward(function, terms) => {
                kernels.activate_backward(function, width, terms.map(read), target)
            }
            ExpressionTerm::Arithmetic(arithmetic, terms) => {
                kernels.arithmetic(arithmetic, width, terms.map(read), target)
            }
            ExpressionTerm::Select(terms) => kernels.select(width, terms.map(read), target),
        }
    }
}
