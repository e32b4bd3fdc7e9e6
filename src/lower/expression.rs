//! Pointwise maths as data, and its derivative.

use super::ValueId;
use crate::{Activation, Arithmetic};

/// The values that one pointwise op may read and write. With the step flags, the vectors and the
/// scalars they fill WebGPU's eight storage bindings.
pub(crate) const MOST_VALUES: usize = 5;

/// What is computed for each position and each of `width` columns.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Expression {
    pub width: usize,
    /// Each reads only terms before it.
    pub terms: Vec<ExpressionTerm>,
    pub stores: Vec<Store>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ExpressionTerm {
    /// A value with no time axis is the same at every step.
    Value(ValueId, Spread),
    /// One of the program's vectors.
    Vector(usize, Spread),
    Number(f32),
    /// Zero or the dropout's scale, for these columns of what this layer reads.
    Dropout(usize, Spread),
    Activate(Activation, usize),
    /// The activation's derivative at `x`, times `dy`, from `[x, y, dy]`. Where no backend needs its
    /// value `y`, that may be `x` again.
    ActivateBackward(Activation, [usize; 3]),
    Arithmetic(Arithmetic, [usize; 2]),
    /// The second term where the first is above zero, and otherwise the third.
    Select([usize; 3]),
}

/// Which column is read for each of the expression's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spread {
    /// Neighbouring ones, from this one on.
    From(usize),
    /// This one for all.
    Only(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Store {
    pub term: usize,
    pub value: ValueId,
    pub column: usize,
}

impl Spread {
    /// Reads a value of this width in an expression of that width.
    pub fn fitting(own: usize, width: usize) -> Self {
        if own < width { Self::Only(0) } else { Self::From(0) }
    }

    pub fn first(self) -> usize {
        let (Self::From(column) | Self::Only(column)) = self;
        column
    }

    /// What is read when `outer` reads the result of this.
    fn through(self, outer: Self) -> Self {
        match (self, outer) {
            (Self::Only(_), _) => self,
            (Self::From(own), Self::From(more)) => Self::From(own + more),
            (Self::From(own), Self::Only(more)) => Self::Only(own + more),
        }
    }
}

impl ExpressionTerm {
    /// The earlier terms that it reads.
    pub fn arguments(&self) -> &[usize] {
        match self {
            Self::Activate(_, argument) => std::slice::from_ref(argument),
            Self::Arithmetic(_, arguments) => arguments,
            Self::ActivateBackward(_, arguments) | Self::Select(arguments) => arguments,
            _ => &[],
        }
    }

    pub(super) fn mapped(self, outer: Spread, mut place: impl FnMut(usize) -> usize) -> Self {
        match self {
            Self::Value(value, spread) => Self::Value(value, spread.through(outer)),
            Self::Vector(vector, spread) => Self::Vector(vector, spread.through(outer)),
            Self::Dropout(layer, spread) => Self::Dropout(layer, spread.through(outer)),
            Self::Number(_) => self,
            Self::Activate(function, x) => Self::Activate(function, place(x)),
            Self::ActivateBackward(function, terms) => {
                Self::ActivateBackward(function, terms.map(place))
            }
            Self::Arithmetic(arithmetic, terms) => Self::Arithmetic(arithmetic, terms.map(place)),
            Self::Select(terms) => Self::Select(terms.map(place)),
        }
    }
}

impl Expression {
    pub fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    /// Adds a term, unless it is there already, and gives its index.
    pub fn push(&mut self, term: ExpressionTerm) -> usize {
        self.terms.iter().position(|known| *known == term).unwrap_or_else(|| {
            self.terms.push(term);
            self.terms.len() - 1
        })
    }

    pub fn load(&mut self, value: ValueId) -> usize {
        self.push(ExpressionTerm::Value(value, Spread::From(0)))
    }

    pub fn apply(&mut self, arithmetic: Arithmetic, a: usize, b: usize) -> usize {
        self.push(ExpressionTerm::Arithmetic(arithmetic, [a, b]))
    }

    /// The same with a number as the second argument.
    pub fn with_number(&mut self, arithmetic: Arithmetic, a: usize, number: f32) -> usize {
        let b = self.push(ExpressionTerm::Number(number));
        self.apply(arithmetic, a, b)
    }

    /// The values that it reads, each once.
    pub fn inputs(&self) -> Vec<ValueId> {
        distinct(self.terms.iter().filter_map(|term| match term {
            ExpressionTerm::Value(value, _) => Some(*value),
            _ => None,
        }))
    }

    /// Those that it writes.
    pub fn outputs(&self) -> Vec<ValueId> {
        distinct(self.stores.iter().map(|store| store.value))
    }

    /// Copies one term of another expression with all that it reads, as `outer` sees its columns.
    /// `replace` may give a term of this expression for a value that is read.
    pub(super) fn include(
        &mut self,
        (other, root): (&Self, usize),
        outer: Spread,
        replace: &mut dyn FnMut(&mut Self, ValueId, Spread) -> Option<usize>,
    ) -> usize {
        let mut needed = vec![false; root + 1];
        needed[root] = true;
        for index in (0..=root).rev() {
            if needed[index] {
                other.terms[index].arguments().iter().for_each(|&argument| needed[argument] = true);
            }
        }
        let mut places = vec![0; root + 1];
        for index in (0..=root).filter(|&index| needed[index]) {
            let term = other.terms[index].mapped(outer, |argument| places[argument]);
            let replaced = match term {
                ExpressionTerm::Value(value, spread) => replace(self, value, spread),
                _ => None,
            };
            places[index] = replaced.unwrap_or_else(|| self.push(term));
        }
        places[root]
    }

    /// Adds the terms for the gradient of each term, given `dy`, that of `root`. Gives the index of
    /// each term's gradient, if it has one.
    pub(super) fn differentiate(&mut self, root: usize, dy: usize) -> Vec<Option<usize>> {
        let mut gradients = vec![None; root + 1];
        gradients[root] = Some(dy);
        for index in (0..=root).rev() {
            let Some(dy) = gradients[index] else { continue };
            for (argument, found) in self.backward(index, dy, false) {
                let total =
                    gradients[argument].map(|before| self.apply(Arithmetic::Add, before, found));
                gradients[argument] = total.or(Some(found));
            }
        }
        gradients
    }

    /// Adds the terms for what one term's gradient gives each of its arguments. If it
    /// `names_output`, the terms have one form for all activations.
    pub(super) fn backward(
        &mut self,
        index: usize,
        dy: usize,
        names_output: bool,
    ) -> Vec<(usize, usize)> {
        use Arithmetic::{Add, Divide, Maximum, Minimum, Multiply, Subtract};
        let zero = self.push(ExpressionTerm::Number(0.0));
        match self.terms[index] {
            ExpressionTerm::Activate(function, x) => {
                let y = if names_output || function.derivative_reads_output() { index } else { x };
                vec![(x, self.push(ExpressionTerm::ActivateBackward(function, [x, y, dy])))]
            }
            ExpressionTerm::Arithmetic(Add, [a, b]) => vec![(a, dy), (b, dy)],
            ExpressionTerm::Arithmetic(Subtract, [a, b]) => {
                vec![(a, dy), (b, self.apply(Subtract, zero, dy))]
            }
            ExpressionTerm::Arithmetic(Multiply, [a, b]) => {
                vec![(a, self.apply(Multiply, dy, b)), (b, self.apply(Multiply, dy, a))]
            }
            ExpressionTerm::Arithmetic(Divide, [a, b]) => {
                let da = self.apply(Divide, dy, b);
                let product = self.apply(Multiply, da, index);
                vec![(a, da), (b, self.apply(Subtract, zero, product))]
            }
            ExpressionTerm::Arithmetic(kind @ (Maximum | Minimum), [a, b]) => {
                let half = self.with_number(Multiply, dy, 0.5);
                let (above, below) = (self.apply(Subtract, a, b), self.apply(Subtract, b, a));
                let mut share = |wins, loses| {
                    let otherwise = self.push(ExpressionTerm::Select([loses, zero, half]));
                    self.push(ExpressionTerm::Select([wins, dy, otherwise]))
                };
                let (larger, smaller) = (share(above, below), share(below, above));
                let [da, db] = if kind == Maximum { [larger, smaller] } else { [smaller, larger] };
                vec![(a, da), (b, db)]
            }
            ExpressionTerm::Select([test, a, b]) => vec![
                (a, self.push(ExpressionTerm::Select([test, dy, zero]))),
                (b, self.push(ExpressionTerm::Select([test, zero, dy]))),
            ],
            _ => Vec::new(),
        }
    }
}

fn distinct(values: impl Iterator<Item = ValueId>) -> Vec<ValueId> {
    let mut all = Vec::from_iter(values);
    all.sort_unstable();
    all.dedup();
    all
}
