//! What a cell's passes load and store through, and the interpreter of those that are not printed.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::activation::{apply, derivative, within};
use super::math::{self, TINY, TINY_GRADIENT, Vector, flush, load, splat, store};
use super::printed;
use crate::cpu::cell::{BAND, CellPass, FrameArray, FrameColumn, Place, RowOf, Write};
use crate::cpu::memory::{LINE, prefetch};
use crate::cpu::schedule::{INITIAL_STATE, Position};
use crate::cpu::view::{Cells, Operand, Row, window};
use crate::lower::ExpressionTerm;
use crate::{Activation, Arithmetic};

/// All that a cell's passes read and write for some units, at some steps. Each array starts at the
/// first of those units, which starts a vector.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Frame<'a> {
    pub own: &'a [Cells<'a>],
    pub read: [Operand<'a>; 3],
    /// For each position, the slot of the state before it.
    pub previous: &'a [u32],
    pub positions: &'a [Position],
    /// The slot of the first position's new state.
    pub first_slot: usize,
    /// Whether the cell runs in reverse.
    pub reverse: bool,
}

/// One position of a step.
#[derive(Clone, Copy)]
pub(super) struct At<'a> {
    frame: &'a Frame<'a>,
    position: usize,
    /// The step's first position, and their number.
    step: (usize, usize),
}

/// The first unit of a vector, and the number of its lanes that hold units.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    unit: usize,
    count: usize,
}

/// A row to load from.
#[derive(Clone, Copy)]
pub(super) struct LoadRow<'a>(Row<'a>, FrameColumn);

/// A row to store to.
#[derive(Clone, Copy)]
pub(super) struct StoreRow<'a> {
    row: &'a [Cell<f32>],
    place: Place,
    follows_reset: bool,
}

impl<'a> Frame<'a> {
    /// The positions of one step.
    #[inline(always)]
    pub(super) fn each(&'a self, positions: Range<usize>) -> impl Iterator<Item = At<'a>> {
        let step = (positions.start, positions.len());
        positions.map(
            #[inline(always)]
            move |position| At { frame: self, position, step },
        )
    }
}

impl<'a> At<'a> {
    #[inline(always)]
    fn row(self, row: RowOf) -> usize {
        let Self { frame, position, step } = self;
        match row {
            RowOf::Position => position,
            RowOf::Slot => frame.first_slot + position,
            RowOf::Previous => frame.previous[position] as usize,
            RowOf::Batch => frame.positions[position].row as usize,
            RowOf::InStep => position - step.0,
            RowOf::Band => position / BAND,
            RowOf::Fixed(row) => row,
        }
    }

    #[inline(always)]
    fn array(self, array: FrameArray) -> Operand<'a> {
        match array {
            FrameArray::Own(index) => self.frame.own[index].into(),
            FrameArray::Read(index) => self.frame.read[index],
        }
    }

    #[inline(always)]
    pub fn source(self, Place(array, row, column, _): Place) -> LoadRow<'a> {
        LoadRow(self.array(array).row(self.row(row)), column)
    }

    #[inline(always)]
    pub fn target(self, place @ Place(array, row, _, write): Place) -> StoreRow<'a> {
        let FrameArray::Own(index) = array else {
            unreachable!("a pass stores only to its own arrays")
        };
        let follows_reset =
            write == Write::CarryGradient && self.row(RowOf::Previous) == INITIAL_STATE;
        StoreRow { row: self.frame.own[index].row(self.row(row)), place, follows_reset }
    }

    /// Asks for a row of the backward pass' next step, which the processor does not see coming. It
    /// need not exist.
    #[inline(always)]
    pub fn prefetch(self, Place(array, row, column, _): Place, units: usize) {
        let ahead = if self.frame.reverse { self.step.1 } else { self.step.1.wrapping_neg() };
        let (FrameColumn::Whole(_, blocks) | FrameColumn::Tight(_, blocks)) = column else {
            return;
        };
        let start = self.array(array).address(self.row(row).wrapping_add(ahead));
        for column in (0..units * blocks).step_by(LINE) {
            prefetch(start.wrapping_add(column));
        }
    }
}

impl Lanes {
    #[inline(always)]
    pub fn each<S: Simd>(units: usize) -> impl Iterator<Item = Self> {
        (0..units.div_ceil(Vector::<S>::LEN)).map(
            #[inline(always)]
            move |vector| {
                let unit = vector * Vector::<S>::LEN;
                Self { unit, count: Vector::<S>::LEN.min(units - unit) }
            },
        )
    }

    #[inline(always)]
    fn column<S: Simd>(self, column: FrameColumn) -> usize {
        match column {
            FrameColumn::Whole(block, blocks) => self.unit * blocks + block * Vector::<S>::LEN,
            FrameColumn::Tight(block, blocks) => self.unit * blocks + block * self.count,
            FrameColumn::Scalar(_) => unreachable!("it has no vectors"),
        }
    }

    /// Adds the lanes that hold units.
    #[inline(always)]
    pub fn add<S: Simd>(self, simd: S, total: &mut Vector<S>, x: Vector<S>) {
        *total += within(simd, x, 0, self.count, 0.0);
    }
}

impl LoadRow<'_> {
    #[inline(always)]
    pub fn load<S: Simd>(self, simd: S, lanes: Lanes) -> Vector<S> {
        load(simd, self.0, lanes.column::<S>(self.1))
    }

    #[inline(always)]
    pub fn scalar<S: Simd>(self, simd: S) -> Vector<S> {
        let FrameColumn::Scalar(column) = self.1 else { unreachable!("it has vectors") };
        splat(simd, self.0.get(column))
    }
}

impl StoreRow<'_> {
    #[inline(always)]
    pub fn store<S: Simd>(self, simd: S, lanes: Lanes, value: Vector<S>) {
        let column = lanes.column::<S>(self.place.2);
        let value = match self.place.3 {
            Write::Plain => value,
            Write::State => flush(simd, value, TINY),
            Write::CarryGradient if self.follows_reset => splat(simd, 0.0),
            Write::Gradient | Write::CarryGradient => flush(simd, value, TINY_GRADIENT),
            Write::AddGradient => flush(simd, value + load(simd, self.row, column), TINY_GRADIENT),
        };
        store::<S>(value, self.row, column);
    }

    #[inline(always)]
    pub fn store_mean<S: Simd>(self, total: Vector<S>, units: usize) {
        let FrameColumn::Scalar(column) = self.place.2 else { unreachable!("it has vectors") };
        self.row[column].set(total.reduce_sum() * (units as f32).recip());
    }
}

impl CellPass {
    /// The activation of a term.
    #[inline(always)]
    pub(super) fn function(&self, term: usize) -> Activation {
        match self.terms[term] {
            ExpressionTerm::Activate(function, _)
            | ExpressionTerm::ActivateBackward(function, _) => function,
            _ => unreachable!("the pass has the form of the printed one"),
        }
    }

    #[inline(always)]
    pub(super) fn number(&self, term: usize) -> f32 {
        let ExpressionTerm::Number(number) = self.terms[term] else { unreachable!("likewise") };
        number
    }
}

/// Takes the positions of one step through a pass.
#[inline(never)]
pub(super) fn run<S: Simd>(
    simd: S,
    pass: &CellPass,
    frame: &Frame,
    units: usize,
    positions: Range<usize>,
) {
    match pass.printed {
        Some(copy) => printed::run(simd, copy, pass, frame, units, positions),
        None => simd.vectorize(
            #[inline(always)]
            || {
                for at in frame.each(positions) {
                    interpret(simd, pass, at, units);
                }
            },
        ),
    }
}

/// Each term in turn, for all units of one position.
#[inline(always)]
fn interpret<S: Simd>(simd: S, pass: &CellPass, at: At, units: usize) {
    let (width, (array, registers)) = (units.next_multiple_of(Vector::<S>::LEN), &pass.registers);
    let file = at.frame.own[*array].row(0);
    let register = |term: usize| window(file, registers[term] * width, width);
    pass.prefetches.iter().for_each(
        #[inline(always)]
        |&place| at.prefetch(place, units),
    );
    for (index, term) in pass.terms.iter().enumerate() {
        let y = register(index);
        /// Sets each vector of the term from the same vector of these others.
        macro_rules! fill {
            ($lanes:ident; $($x:ident),* => $value:expr) => {{
                $(let $x = register($x);)*
                for $lanes in Lanes::each::<S>(units) {
                    $(let $x = load(simd, $x, $lanes.unit);)*
                    store::<S>($value, y, $lanes.unit);
                }
            }};
        }
        match *term {
            ExpressionTerm::Value(place, _) => match at.source(pass.loads[place]) {
                source @ LoadRow(_, FrameColumn::Scalar(_)) => fill!(lanes; => source.scalar(simd)),
                source => fill!(lanes; => source.load(simd, lanes)),
            },
            ExpressionTerm::Number(number) => fill!(lanes; => splat(simd, number)),
            ExpressionTerm::Activate(function, x) => fill!(lanes; x => apply(simd, function, x)),
            ExpressionTerm::ActivateBackward(function, [x, value, dy]) => {
                fill!(lanes; x, value, dy => dy * derivative(simd, function, x, value));
            }
            ExpressionTerm::Arithmetic(Arithmetic::Add, [a, b]) => fill!(lanes; a, b => a + b),
            ExpressionTerm::Arithmetic(Arithmetic::Multiply, [a, b]) => fill!(lanes; a, b => a * b),
            ExpressionTerm::Arithmetic(how, [a, b]) => {
                fill!(lanes; a, b => math::arithmetic::<S>(how, a, b))
            }
            ExpressionTerm::Select([test, a, b]) => {
                fill!(lanes; test, a, b => test.simd_gt(0.0).select(a, b))
            }
            ExpressionTerm::Vector(..) | ExpressionTerm::Dropout(..) => {
                unreachable!("no cell has {term:?}")
            }
        }
    }
    for &(term, place) in &pass.stores {
        let (values, target, mut total) = (register(term), at.target(place), splat(simd, 0.0));
        if matches!(place.2, FrameColumn::Scalar(_)) {
            for lanes in Lanes::each::<S>(units) {
                lanes.add(simd, &mut total, load(simd, values, lanes.unit));
            }
            target.store_mean::<S>(total, units);
            continue;
        }
        for lanes in Lanes::each::<S>(units) {
            target.store(simd, lanes, load(simd, values, lanes.unit));
        }
    }
}
