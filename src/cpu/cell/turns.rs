//! A timestep as the CPU takes it: in turns, each a product and the passes that follow it.

use std::sync::LazyLock;

use super::FrameArray::{Own, Read};
use super::FrameColumn::{Scalar, Tight, Whole};
use super::{Place, RowOf, Write};
use crate::lower::ExpressionTerm;
use crate::lower::cell::{Exchange, Leaf, Placement, PointwisePass, Spot, StagedTimestep};
use crate::{Activation, Cell, GruReset, Rule};

/// A frame's own arrays start with `h` and the other states, or their gradients, and the sums.
/// [`Arrays`] has the rest.
pub(in crate::cpu) const HIDDEN: usize = 0;
pub(in crate::cpu) const CELL: usize = 1;
pub(in crate::cpu) const SUMS: usize = 2;
/// It reads the states as the forward pass left them, under the same indices, and the vectors.
const VECTORS: usize = 2;
/// The positions that a vector's gradient sums in f32.
pub(in crate::cpu) const BAND: usize = 64;

#[derive(Clone)]
pub(in crate::cpu) struct Arrays {
    /// The blocks of each array of sums.
    pub blocks: Vec<usize>,
    /// The input's blocks that are merged with no product's.
    pub lone_inputs: Vec<usize>,
    /// The products whose operand is not `h`, and so has an array.
    operands: Vec<usize>,
    /// The states beside `h`.
    pub others: usize,
    pub has_means: bool,
    pub has_masks: bool,
}

#[derive(Clone)]
pub(in crate::cpu) struct Turns {
    /// The first has no product.
    pub turns: Vec<Turn>,
    /// For each own array, its values for each unit; for the means, their number.
    pub blocks: Vec<usize>,
}

#[derive(Clone)]
pub(in crate::cpu) struct Turn {
    pub product: Option<usize>,
    /// The sums whose units its passes cover.
    pub units_of: usize,
    pub passes: Vec<CellPass>,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::cpu) struct CellPass {
    pub terms: Vec<ExpressionTerm>,
    pub loads: Vec<Place>,
    pub stores: Vec<(usize, Place)>,
    /// Rows of the tape to ask for a step ahead.
    pub prefetches: Vec<Place>,
    /// Its index among the [`printable`] passes, and whether it has that one's activations.
    pub printed: Option<(usize, bool)>,
    /// Otherwise it is interpreted: the array of registers, and each term's.
    pub registers: (usize, Vec<usize>),
}

/// Whether these passes load each earlier state before they store the one that follows it. A
/// printed pass does all loads of a vector first.
pub(super) fn read_first(passes: &[CellPass]) -> bool {
    let array = |&Place(Own(array) | Read(array), ..): &Place| array;
    passes.iter().enumerate().all(|(index, pass)| {
        let stored = || passes[..index].iter().flat_map(|it| &it.stores).map(|it| array(&it.1));
        let mut earlier = pass.loads.iter().filter(|place| place.1 == RowOf::Previous);
        pass.printed.is_some() && earlier.all(|place| stored().all(|it| it != array(place)))
    })
}

impl Arrays {
    pub fn new(step: &StagedTimestep, states: usize) -> Self {
        let merged = Vec::from_iter(
            step.products.iter().flat_map(|it| &it.blocks).filter_map(|it| it.merged),
        );
        let mut lone_inputs = Vec::from_iter(step.leaves().filter_map(|(_, leaf, _)| match leaf {
            Leaf::Input(block) if !merged.contains(&block) => Some(block),
            _ => None,
        }));
        lone_inputs.sort_unstable();
        let blocks = step.products.iter().map(|it| it.blocks.len()).chain([lone_inputs.len()]);
        let has_array =
            |&product: &usize| step.leaf_at(step.products[product].operand) != Some(Leaf::State(0));
        Self {
            blocks: blocks.filter(|&blocks| blocks > 0).collect(),
            lone_inputs,
            operands: (0..step.products.len()).filter(has_array).collect(),
            others: states - 1,
            has_means: step.exchanges.iter().any(|it| matches!(it, Exchange::Means(_))),
            has_masks: step.leaves().any(|(_, leaf, _)| leaf == Leaf::Mask),
        }
    }

    /// The array of a product's operand, or of its gradient.
    pub fn operand(&self, product: usize) -> Option<usize> {
        Some(SUMS + self.blocks.len() + self.operands.iter().position(|&it| it == product)?)
    }

    /// The sums, the operands and this have a row for each position.
    #[inline(always)]
    pub fn means(&self) -> usize {
        SUMS + self.blocks.len() + self.operands.len()
    }

    #[inline(always)]
    pub fn carried(&self) -> usize {
        self.means() + 1
    }

    pub fn vector_gradients(&self) -> usize {
        self.means() + 2
    }

    pub fn registers(&self) -> usize {
        self.means() + 3
    }

    /// Of recurrent dropout, with a row for each of the batch's. It is the last array.
    pub fn masks(&self) -> usize {
        self.means() + 4
    }

    fn sums(&self, array: usize, block: usize) -> Place {
        Place(Own(SUMS + array), RowOf::Position, Tight(block, self.blocks[array]), Write::Gradient)
    }

    fn state(
        &self,
        list: fn(usize) -> super::FrameArray,
        state: usize,
        row: RowOf,
        write: Write,
    ) -> Place {
        match state {
            0 => Place(list(HIDDEN), row, Whole(0, 1), write),
            _ => Place(list(CELL), row, Whole(state - 1, self.others), write),
        }
    }

    /// What both directions have alike: the sums, the vectors and the means. Each stage has two
    /// passes. Gives the number of means.
    fn place_common(
        &self,
        step: &StagedTimestep,
        is_taped: bool,
        placement: &mut Placement<Place>,
    ) -> usize {
        for (index, product) in step.products.iter().enumerate() {
            for (at, block) in product.blocks.iter().enumerate() {
                let first = if is_taped {
                    0
                } else {
                    step.exchanges
                        .iter()
                        .position(|it| *it == Exchange::Product(index))
                        .map_or(0, |it| 2 * it + 2)
                };
                placement.home(block.sums, self.sums(index, at), first);
            }
        }
        let mut means = Vec::new();
        for (term, leaf, stage) in step.leaves() {
            let place = match leaf {
                Leaf::Input(block) => self
                    .lone_inputs
                    .binary_search(&block)
                    .ok()
                    .map(|at| self.sums(step.products.len(), at)),
                Leaf::Vector(row) => {
                    Some(Place(Read(VECTORS), RowOf::Fixed(row), Whole(0, 1), Write::Plain))
                }
                Leaf::Mask => {
                    Some(Place(Own(self.masks()), RowOf::Batch, Whole(0, 1), Write::Plain))
                }
                Leaf::Mean(of) => {
                    let place = Place(
                        Own(self.means()),
                        RowOf::Position,
                        Scalar(means.len()),
                        Write::Plain,
                    );
                    means.push(term);
                    stage
                        .checked_sub(1)
                        .into_iter()
                        .for_each(|before| placement.store(2 * before + 1, of, place));
                    Some(place)
                }
                _ => None,
            };
            place.into_iter().for_each(|place| placement.home(term, place, 2 * stage));
        }
        means.len()
    }
}

impl Turns {
    pub fn forward(step: &StagedTimestep, arrays: &Arrays) -> Self {
        Self::unmatched(step, arrays, false).matched(arrays)
    }

    pub fn backward(step: &StagedTimestep, arrays: &Arrays) -> Self {
        Self::unmatched(step, arrays, true).matched(arrays)
    }

    fn unmatched(step: &StagedTimestep, arrays: &Arrays, is_backward: bool) -> Self {
        let (mut placement, mut blocks) = (Placement::new(), vec![1; arrays.masks() + 1]);
        blocks[arrays.masks()] = arrays.has_masks.into();
        blocks[CELL] = arrays.others;
        blocks[SUMS..][..arrays.blocks.len()].copy_from_slice(&arrays.blocks);
        blocks[arrays.means()] = arrays.place_common(step, is_backward, &mut placement);
        (blocks[arrays.vector_gradients()], blocks[arrays.registers()]) =
            (step.gradients[2].len(), 0);
        (if is_backward { place_backward } else { place_forward })(step, arrays, &mut placement);
        let (passes, carried) = placement.passes(step);
        blocks[arrays.carried()] = carried;

        let products =
            step.exchanges.iter().enumerate().filter_map(|(at, exchange)| match *exchange {
                Exchange::Product(product) => Some((2 * at + 2, Some(product))),
                Exchange::Means(_) => None,
            });
        let starts = Vec::from_iter([(0, None)].into_iter().chain(products));
        let mut turns = Vec::from_iter(starts.iter().enumerate().map(|(at, &(_, product))| {
            // Going backward, passes prepare the sums of the next product.
            let next = starts.get(at + 1).and_then(|it| it.1).filter(|_| is_backward);
            Turn { product, units_of: next.or(product).unwrap_or(0), passes: Vec::new() }
        }));
        let mut fetched = Vec::new();
        for PointwisePass { number, terms, loads, stores } in passes {
            let place = |spot| match spot {
                Spot::Own(place) => place,
                Spot::Carried(slot) => {
                    Place(Own(arrays.carried()), RowOf::InStep, Whole(slot, carried), Write::Plain)
                }
            };
            let (loads, known) = (Vec::from_iter(loads.into_iter().map(place)), fetched.len());
            for &load @ Place(array, row, column, _) in loads.iter().filter(|_| is_backward) {
                let is_taped =
                    matches!(row, RowOf::Position | RowOf::Slot) && !matches!(column, Scalar(_));
                fetched.extend(
                    (is_taped && fetched.iter().all(|it: &Place| it.0 != array)).then_some(load),
                );
            }
            let stores = stores.into_iter().map(|(term, spot)| (term, place(spot))).collect();
            let pass = CellPass {
                terms,
                loads,
                stores,
                prefetches: fetched[known..].to_vec(),
                printed: None,
                registers: Default::default(),
            };
            turns[starts.partition_point(|it| it.0 <= number) - 1].passes.push(pass);
        }
        Self { turns, blocks }
    }

    fn matched(mut self, arrays: &Arrays) -> Self {
        for pass in self.turns.iter_mut().flat_map(|turn| &mut turn.passes) {
            let find = |usual| {
                printable()
                    .iter()
                    .position(|(it, is_open)| (usual || *is_open) && it.matches(pass, usual))
            };
            pass.printed = [true, false].into_iter().find_map(|usual| Some((find(usual)?, usual)));
            if pass.printed.is_none() {
                pass.registers = (arrays.registers(), pass.allocate_registers());
                let count = &mut self.blocks[arrays.registers()];
                *count =
                    pass.registers.1.iter().fold(*count, |most, register| most.max(register + 1));
            }
        }
        self
    }
}

fn place_forward(step: &StagedTimestep, arrays: &Arrays, placement: &mut Placement<Place>) {
    for (term, leaf, _) in step.leaves() {
        if let Leaf::State(state) = leaf {
            placement.home(
                term,
                arrays.state(
                    if state == 0 { Read } else { Own },
                    state,
                    RowOf::Previous,
                    Write::Plain,
                ),
                0,
            );
        }
    }
    for (state, &next) in step.next_states.iter().enumerate() {
        // A processor overlaps more short chains than long ones, so a state that needs another's
        // next value has a pass of its own.
        let follows = |&other: &usize| {
            other != next && step.stage(other) == step.stage(next) && step.reads(next, other)
        };
        let is_last = step.next_states.iter().any(follows)
            || !step.next_states.iter().any(|&it| {
                it != next && step.stage(it) == step.stage(next) && step.reads(it, next)
            });
        let (pass, row) = (
            2 * step.stage(next) + usize::from(is_last),
            if state == 0 { RowOf::Position } else { RowOf::Slot },
        );
        placement.store(pass, next, arrays.state(Own, state, row, Write::State));
        placement.home(next, arrays.state(Own, state, row, Write::State), pass + 1);
    }
    for (stage, exchange) in step.exchanges.iter().enumerate() {
        if let Exchange::Product(product) = *exchange
            && let Some(array) = arrays.operand(product)
        {
            placement.store(
                2 * stage + 1,
                step.products[product].operand,
                Place(Own(array), RowOf::Position, Whole(0, 1), Write::State),
            );
        }
    }
}

/// The gradients of the sums replace the sums.
fn place_backward(step: &StagedTimestep, arrays: &Arrays, placement: &mut Placement<Place>) {
    let carried = |state| arrays.state(Own, state, RowOf::Batch, Write::CarryGradient);
    for (term, leaf, stage) in step.leaves() {
        let place = match leaf {
            Leaf::State(state) => Some(arrays.state(Read, state, RowOf::Previous, Write::Plain)),
            Leaf::Gradient(0) => Some(arrays.state(Own, 0, RowOf::Slot, Write::Plain)),
            Leaf::Gradient(state) => Some(carried(state)),
            Leaf::Transposed(product) => arrays
                .operand(product)
                .map(|it| Place(Own(it), RowOf::Position, Whole(0, 1), Write::Plain)),
            _ => None,
        };
        place.into_iter().for_each(|place| placement.home(term, place, 2 * stage));
    }
    for (state, &next) in step.next_states.iter().enumerate() {
        placement.home(next, arrays.state(Read, state, RowOf::Slot, Write::Plain), 0);
    }
    for (stage, exchange) in step.exchanges.iter().enumerate() {
        let Exchange::Product(product) = *exchange else { continue };
        for (at, block) in step.products[product].blocks.iter().enumerate() {
            placement.store(2 * stage + 1, block.gradient, arrays.sums(product, at));
        }
    }
    let [states, inputs, vectors] = &step.gradients;
    let stage =
        arrays.lone_inputs.iter().map(|&block| step.stage(inputs[block])).max().unwrap_or(0);
    for (at, &block) in arrays.lone_inputs.iter().enumerate() {
        placement.store(2 * stage + 1, inputs[block], arrays.sums(step.products.len(), at));
    }
    let states = states.iter().enumerate().map(|(state, &gradient)| match state {
        0 => (gradient, arrays.state(Own, 0, RowOf::Previous, Write::AddGradient)),
        _ => (gradient, carried(state)),
    });
    let vectors = vectors.iter().enumerate().map(|(vector, &gradient)| {
        (
            gradient,
            Place(
                Own(arrays.vector_gradients()),
                RowOf::Band,
                Whole(vector, vectors.len()),
                Write::AddGradient,
            ),
        )
    });
    for (gradient, place) in states.chain(vectors) {
        if (step.terms()[gradient], place.3) != (ExpressionTerm::Number(0.0), Write::AddGradient) {
            placement.store(2 * step.stage(gradient) + 1, gradient, place);
        }
    }
}

impl CellPass {
    /// Whether the two differ at most in their numbers, and unless `usual` in their activations.
    fn matches(&self, other: &Self, usual: bool) -> bool {
        let form = |term: &ExpressionTerm| match *term {
            ExpressionTerm::Number(number) if !is_fixed(number) => ExpressionTerm::Number(2.0),
            ExpressionTerm::Activate(_, x) if !usual => {
                ExpressionTerm::Activate(Activation::Linear, x)
            }
            ExpressionTerm::ActivateBackward(_, arguments) if !usual => {
                ExpressionTerm::ActivateBackward(Activation::Linear, arguments)
            }
            other => other,
        };
        (&self.loads, &self.stores, &self.prefetches)
            == (&other.loads, &other.stores, &other.prefetches)
            && self.terms.iter().map(form).eq(other.terms.iter().map(form))
    }

    /// A term takes the register of one that nothing later reads.
    fn allocate_registers(&self) -> Vec<usize> {
        let mut last_use = Vec::from_iter(0..self.terms.len());
        for (index, term) in self.terms.iter().enumerate() {
            term.arguments().iter().for_each(|&argument| last_use[argument] = index);
        }
        self.stores.iter().for_each(|&(term, _)| last_use[term] = usize::MAX);
        let mut busy_until: Vec<usize> = Vec::new();
        Vec::from_iter(last_use.into_iter().enumerate().map(|(index, last_use)| {
            let register =
                busy_until.iter().position(|&until| until <= index).unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(register + 1), 0);
            busy_until[register] = last_use;
            register
        }))
    }
}

/// Whether a printed pass has this number in its text. It takes any other from the cell.
pub(in crate::cpu) fn is_fixed(number: f32) -> bool {
    number == 0.0 || number == 1.0
}

/// The passes of the built-in cells, which are printed as Rust, the forward ones first. Each comes
/// with whether it has a second copy, which takes its activations from the cell.
pub(in crate::cpu) fn printable() -> &'static [(CellPass, bool)] {
    static PASSES: LazyLock<Vec<(CellPass, bool)>> = LazyLock::new(|| {
        let cell = |rule| Cell::new(rule, Default::default(), Default::default());
        let (gate, candidate) = (Activation::Sigmoid, Activation::Tanh);
        let mut cells = Vec::from(Rule::USUAL.map(cell));
        cells.push(cell(Rule::Gru { gate, candidate, reset: GruReset::Before }));
        cells.push(Cell { projection: Some(Default::default()), ..cell(Rule::LSTM) });
        let mut passes: Vec<(CellPass, bool)> = Vec::new();
        for (is_backward, cell) in
            [false, true].into_iter().flat_map(|way| cells.iter().map(move |it| (way, it)))
        {
            let equations = cell.equations();
            let step = StagedTimestep::forward(&equations.0, false);
            let arrays = Arrays::new(&step, equations.states().len());
            let step = if is_backward { step.backward(&equations.0, true) } else { step };
            for pass in Turns::unmatched(&step, &arrays, is_backward)
                .turns
                .into_iter()
                .flat_map(|it| it.passes)
            {
                let is_new = passes.iter().all(|it| it.0 != pass);
                passes.extend(is_new.then_some((pass, !cell.rule.activations().is_empty())));
            }
        }
        passes
    });
    &PASSES
}
