//! A cell's timestep as data. Every backend's forward and backward pass is derived from it.

mod built_in;
mod define;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Activation, Arithmetic, limits};
use crate::{Error, Result};
pub(super) use built_in::CellOptions;
pub use define::{Term, Timestep};

/// The equations of a recurrent cell: how its states follow from the step before and the input.
///
/// ```
/// use wgpu_rnn::{Equations, Model};
///
/// // The minimal gated unit of Zhou and others (2016).
/// let mgu = Equations::new("mgu", |step| {
///     let h = step.state("h");
///     let f = (step.input("f") + step.product("f", h)).sigmoid();
///     let n = (step.input("n") + step.product("n", f * h)).tanh();
///     [(1.0 - f) * h + f * n]
/// })?;
/// let model = Model::builder(3).cell(&mgu, 32).build(0)?;
/// assert_eq!(model.parameter_count(), 2 * 32 * (3 + 32 + 2));
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Equations(pub(crate) Arc<Definition>);

/// Also the form in a model's file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Definition {
    pub name: String,
    /// The first is `h`.
    pub states: Vec<String>,
    /// The blocks of rows in the input weights, and those in the recurrent weights.
    pub inputs: Vec<String>,
    pub products: Vec<String>,
    /// Each with the least and the greatest value that it is drawn from.
    pub vectors: Vec<(String, [f32; 2])>,
    /// Each reads only those before it.
    pub formulas: Vec<Formula>,
    /// For each state, the formula of its next value.
    pub updates: Vec<usize>,
    /// Whether what the recurrent weights multiply is first multiplied by a dropout mask.
    #[serde(skip)]
    pub masks_operands: bool,
}

/// A value for each unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Formula {
    /// A block of `Wx·x + bx`.
    Input(usize),
    /// A block of `Wh·v + bh`, and the formula of `v`.
    Product(usize, usize),
    /// An LSTM's projection of this formula. No file holds one.
    #[serde(skip)]
    Projection(usize),
    /// As the step before left it.
    State(usize),
    Vector(usize),
    Number(f32),
    Activate(Activation, usize),
    Arithmetic(Arithmetic, [usize; 2]),
    /// The second where the first is above zero, and otherwise the third.
    Select([usize; 3]),
    /// Over the units of a head.
    Mean(usize),
}

impl Formula {
    /// The earlier formulas that it reads.
    fn arguments_mut(&mut self) -> &mut [usize] {
        match self {
            Self::Product(_, x) | Self::Projection(x) | Self::Activate(_, x) | Self::Mean(x) => {
                std::slice::from_mut(x)
            }
            Self::Arithmetic(_, arguments) => arguments,
            Self::Select(arguments) => arguments,
            Self::Input(_) | Self::State(_) | Self::Vector(_) | Self::Number(_) => &mut [],
        }
    }
}

impl Equations {
    /// Defines a cell. `step` declares states and parameters on a [`Timestep`], and gives the next
    /// value of each state, in the order in which they were declared. The first is the output.
    ///
    /// The sizes that it may have are among the [`limits`].
    pub fn new<const STATES: usize>(
        name: &str,
        step: impl for<'a> FnOnce(&'a Timestep) -> [Term<'a>; STATES],
    ) -> Result<Self> {
        Self::checked(Timestep::record(name, |timestep| step(timestep).into())?)
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The names of its states. All but the first lie side by side in a
    /// [`LayerState::cell`](super::LayerState::cell).
    pub fn states(&self) -> &[String] {
        &self.0.states
    }

    /// The names of the blocks of rows in [`Cell::input_weights`](super::Cell::input_weights).
    pub fn inputs(&self) -> &[String] {
        &self.0.inputs
    }

    /// The same for [`Cell::recurrent_weights`](super::Cell::recurrent_weights).
    pub fn products(&self) -> &[String] {
        &self.0.products
    }

    /// The names of the rows of [`Cell::vectors`](super::Cell::vectors).
    pub fn vectors(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.vectors.iter().map(|(name, _)| &**name)
    }

    /// The same with or without recurrent dropout.
    pub(crate) fn masking_operands(self, masks_operands: bool) -> Self {
        Self(Arc::new(Definition { masks_operands, ..Arc::unwrap_or_clone(self.0) }))
    }

    /// Takes a definition from a user or a file.
    pub(crate) fn checked(definition: Definition) -> Result<Self> {
        definition.check_sizes()?;
        definition.check_formulas()?;
        let definition = definition.in_canonical_order();
        definition.check_uses()?;
        Ok(Self(Arc::new(definition)))
    }

    /// A built-in cell's equations can be given to a custom one, and some hold what no file can.
    pub(super) fn check_as_custom(&self) -> Result<()> {
        if self.0.formulas.iter().any(|it| matches!(it, Formula::Projection(_))) {
            return self.0.fault("only the built-in LSTM has a projection");
        }
        self.0.check_uses()
    }
}

impl Definition {
    fn fault<T>(&self, reason: impl std::fmt::Display) -> Result<T> {
        Err(Error::Invalid(format!("cell `{}`: {reason}", self.name)))
    }

    fn check_size(&self, what: &str, limit: usize, count: usize) -> Result<()> {
        limits::check(format_args!("the number of {what} in cell `{}`", self.name), limit, count)
    }

    /// The names of each kind of thing that is declared.
    fn declared(&self) -> [(&str, Vec<&String>); 4] {
        [
            ("state", self.states.iter().collect()),
            ("input", self.inputs.iter().collect()),
            ("product", self.products.iter().collect()),
            ("vector", self.vectors.iter().map(|(name, _)| name).collect()),
        ]
    }

    fn check_sizes(&self) -> Result<()> {
        use limits::{CELL_BLOCKS, CELL_STATES, CELL_TERMS, CELL_VECTORS};
        self.check_size("terms", CELL_TERMS, self.formulas.len())?;
        let most = [CELL_STATES, CELL_BLOCKS, CELL_BLOCKS, CELL_VECTORS];
        for ((kind, names), most) in self.declared().into_iter().zip(most) {
            self.check_size(&format!("{kind}s"), most, names.len())?;
            if let Some(at) = (1..names.len()).find(|&at| names[..at].contains(&names[at])) {
                return self.fault(format_args!("two {kind}s are named `{}`", names[at]));
            }
        }
        match (self.states.len(), self.updates.len()) {
            (0, _) => self.fault("it needs a state, which is its output"),
            (states, updates) if states != updates => {
                self.fault(format_args!("it has the states {:?}, and gives {updates}", self.states))
            }
            _ if self.inputs.is_empty() => self.fault("it needs a product with the input"),
            _ => Ok(()),
        }
    }

    fn check_formulas(&self) -> Result<()> {
        let is_range = |[low, high]: [f32; 2]| (high - low).is_finite() && low <= high;
        if let Some((name, _)) = self.vectors.iter().find(|it| !is_range(it.1)) {
            return self
                .fault(format_args!("the initial values of vector `{name}` are no finite range"));
        }
        let damaged =
            |index: usize| self.fault(format_args!("term {index} reads what is not before it"));
        for (index, mut formula) in self.formulas.iter().copied().enumerate() {
            let is_declared = match formula {
                Formula::Input(block) => block < self.inputs.len(),
                Formula::Product(block, _) => block < self.products.len(),
                Formula::State(state) => state < self.states.len(),
                Formula::Vector(vector) => vector < self.vectors.len(),
                _ => true,
            };
            if !is_declared || formula.arguments_mut().iter().any(|&argument| argument >= index) {
                return damaged(index);
            }
            let reason = match formula {
                Formula::Number(number) if !number.is_finite() => "is not finite".into(),
                Formula::Activate(function, _) if !function.is_pointwise() => {
                    "is not pointwise".into()
                }
                Formula::Activate(function, _) => match function.validate() {
                    Err(error) => format!("is unsound: {error}"),
                    Ok(()) => continue,
                },
                _ => continue,
            };
            return self.fault(format_args!("`{}` {reason}", self.describe(index, 2)));
        }
        self.updates.iter().find(|&&it| it >= self.formulas.len()).map_or(Ok(()), |&it| damaged(it))
    }

    /// Every parameter must count, and each block of the recurrent weights multiplies one vector.
    fn check_uses(&self) -> Result<()> {
        let (mut uses, mut operands) = (self.declared().map(|it| vec![0; it.1.len()]), Vec::new());
        for formula in &self.formulas {
            match *formula {
                Formula::Input(block) => uses[1][block] += 1,
                Formula::Vector(vector) => uses[3][vector] += 1,
                Formula::Product(block, operand) => {
                    uses[2][block] += 1;
                    operands.extend(Some(operand).filter(|it| !operands.contains(it)));
                }
                _ => {}
            }
        }
        for ((kind, names), uses) in self.declared().into_iter().zip(uses).skip(1) {
            if let Some((name, uses)) = names.iter().zip(uses).find(|(_, uses)| *uses != 1) {
                let reason = if uses == 0 { "changes no state" } else { "has two operands" };
                return self.fault(format_args!("{kind} `{name}` {reason}"));
            }
        }
        let means = self.formulas.iter().filter(|it| matches!(it, Formula::Mean(_)));
        self.check_size("means", limits::CELL_MEANS, means.count())?;
        self.check_size("vectors that are multiplied", limits::CELL_OPERANDS, operands.len())
    }

    /// Only what the states need, each formula once, and in the order in which the states need
    /// them. So equal equations give equal kernels, however their lines were ordered.
    fn in_canonical_order(self) -> Self {
        fn place(
            old: &[Formula],
            index: usize,
            new: &mut Vec<Formula>,
            places: &mut [Option<usize>],
        ) -> usize {
            if let Some(known) = places[index] {
                return known;
            }
            let mut formula = old[index];
            formula.arguments_mut().iter_mut().for_each(|it| *it = place(old, *it, new, places));
            let known = new.iter().position(|&it| it == formula).unwrap_or(new.len());
            new.extend(Some(formula).filter(|_| known == new.len()));
            *places[index].insert(known)
        }
        let (mut formulas, mut places) = (Vec::new(), vec![None; self.formulas.len()]);
        let updates =
            self.updates.iter().map(|&it| place(&self.formulas, it, &mut formulas, &mut places));
        Self { updates: updates.collect(), formulas, ..self }
    }

    /// A formula as it was written, down to this depth.
    fn describe(&self, index: usize, depth: usize) -> String {
        let inner =
            |index: usize| depth.checked_sub(1).map_or("…".into(), |it| self.describe(index, it));
        match self.formulas[index] {
            Formula::Input(block) => format!("input({})", self.inputs[block]),
            Formula::Product(block, x) => {
                format!("product({}, {})", self.products[block], inner(x))
            }
            Formula::Projection(x) => format!("projection({})", inner(x)),
            Formula::State(state) => self.states[state].clone(),
            Formula::Vector(vector) => self.vectors[vector].0.clone(),
            Formula::Number(number) => number.to_string(),
            Formula::Activate(function, x) => format!("{function}({})", inner(x)),
            Formula::Arithmetic(how, [a, b]) => {
                format!("{}({}, {})", super::Operation::Arithmetic(how).name(), inner(a), inner(b))
            }
            Formula::Select(terms) => format!("if_positive({})", terms.map(inner).join(", ")),
            Formula::Mean(x) => format!("mean({})", inner(x)),
        }
    }
}
