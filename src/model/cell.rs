//! One direction of a recurrent layer: a rule and its weights.

use ndarray::{Array1, Array2, ArrayView2, Axis};

use super::equations::CellOptions;
use super::{Equations, Role, Rule, limits};
use crate::{Error, Result};

/// A [`Rule`] and its weights, in PyTorch's layout and gate order.
///
/// In the shapes, `G` is the number of gates, `H` the units, `I` the input features, and `P` the
/// width of `h`, which is `H` unless there is a projection. `R` is the number of recurrent
/// [products](Equations::products): `G`, or 0 for a minGRU or an IndRNN. The shapes are checked when
/// the cell becomes part of a [`Model`](super::Model).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cell {
    /// The pointwise rule.
    pub rule: Rule,
    /// `Wxh`, `[G·H, I]`.
    pub input_weights: Array2<f32>,
    /// `Whh`, `[R·H, P / heads]`.
    pub recurrent_weights: Array2<f32>,
    /// Added to `Wxh·x`, `[G·H]`. A cell with one bias keeps it here.
    pub input_bias: Option<Array1<f32>>,
    /// Added to `Whh·h`, `[R·H]`.
    pub recurrent_bias: Option<Array1<f32>>,
    /// An LSTM's peepholes, `[3, H]`: the input and forget gates see the old cell state, and the
    /// output gate sees the new one.
    pub peepholes: Option<Array2<f32>>,
    /// An LSTM's projection of its output, `[P, H / heads]`.
    pub projection: Option<Array2<f32>>,
    /// A row of `H` for each of the [vectors](Equations::vectors) of any other rule.
    pub vectors: Option<Array2<f32>>,
    /// The units fall into this many equal runs, each of which is a cell of its own on the same
    /// input. So the recurrent matrix is block-diagonal, and a row holds only its own block.
    pub heads: usize,
    /// Holds the sums of an Elman, GRU or LSTM rule within `±clip` before their activation.
    pub clip: Option<f32>,
    /// The `h` that a row starts from and is reset to, `[P]`; zero if absent. It is not trained.
    pub first_hidden: Option<Array1<f32>>,
    /// The same for the other states side by side, such as an LSTM's `c`; `H` for each.
    pub first_cell: Option<Array1<f32>>,
    /// Those of a custom rule.
    pub(crate) custom: Option<Equations>,
}

impl Cell {
    /// A cell with no bias, from `Wxh` and `Whh`.
    pub fn new(rule: Rule, input_weights: Array2<f32>, recurrent_weights: Array2<f32>) -> Self {
        Self {
            rule,
            input_weights,
            recurrent_weights,
            input_bias: None,
            recurrent_bias: None,
            peepholes: None,
            projection: None,
            vectors: None,
            heads: 1,
            clip: None,
            first_hidden: None,
            first_cell: None,
            custom: None,
        }
    }

    /// The same for a cell with equations of its own. It needs its [`vectors`](Self::vectors) too.
    pub fn custom(
        equations: &Equations,
        input_weights: Array2<f32>,
        recurrent_weights: Array2<f32>,
    ) -> Self {
        let rule = Rule::Custom { gates: equations.inputs().len() };
        Self {
            custom: Some(equations.clone()),
            ..Self::new(rule, input_weights, recurrent_weights)
        }
    }

    /// A cell with no bias, from `Wh = [Wxh | Whh]` of shape `[G·H, I + H]`.
    pub fn from_joined(rule: Rule, joined: ArrayView2<f32>) -> Result<Self> {
        let (rows, columns) = joined.dim();
        let units = rows / rule.gates();
        if columns <= units {
            let what = "joined weights, with at least one input column".into();
            let (expected, actual) = (vec![rows, units + 1], vec![rows, columns]);
            return Err(Error::Shape { what, expected, actual });
        }
        let (input, recurrent) = joined.split_at(Axis(1), columns - units);
        Ok(Self::new(rule, input.to_owned(), recurrent.to_owned()))
    }

    /// Sets the one bias `b_h`, `[G·H]`.
    #[must_use]
    pub fn with_bias(self, bias: Array1<f32>) -> Self {
        Self { input_bias: Some(bias), recurrent_bias: None, ..self }
    }

    /// Sets PyTorch's two biases, `[G·H]` each.
    #[must_use]
    pub fn with_biases(self, input: Array1<f32>, recurrent: Array1<f32>) -> Self {
        Self { input_bias: Some(input), recurrent_bias: Some(recurrent), ..self }
    }

    /// `I`, the features of `x`.
    pub fn inputs(&self) -> usize {
        self.input_weights.ncols()
    }

    /// `H`, the rows of each gate's block.
    pub fn units(&self) -> usize {
        self.input_weights.nrows() / self.rule.gates()
    }

    /// `P`, the width of `h`.
    pub fn outputs(&self) -> usize {
        self.projection.as_ref().map_or(self.units(), Array2::nrows)
    }

    /// Whether the state has a cell state beside `h`.
    pub fn has_cell_state(&self) -> bool {
        self.equations().states().len() > 1
    }

    /// What it computes, with the names of its states and parameters.
    pub fn equations(&self) -> Equations {
        self.equations_with(self.extras())
    }

    pub(super) fn extras(&self) -> CellOptions {
        CellOptions {
            clip: self.clip,
            peepholes: self.peepholes.is_some(),
            projection: self.projection.is_some(),
        }
    }

    pub(super) fn equations_with(&self, extras: CellOptions) -> Equations {
        let custom = self.custom.clone().filter(|_| matches!(self.rule, Rule::Custom { .. }));
        custom.unwrap_or_else(|| self.rule.equations(extras))
    }

    /// The width of all states but `h`.
    pub(crate) fn cell_width(&self) -> usize {
        (self.equations().states().len() - 1) * self.units()
    }

    /// The array that has the vectors of its equations.
    pub(crate) fn vector_role(&self) -> Role {
        if matches!(self.rule, Rule::Lstm { .. }) { Role::Peepholes } else { Role::Vectors }
    }

    pub(crate) fn validate(&self, layer: &str) -> Result<()> {
        let invalid = |reason: &str| Err(Error::Invalid(format!("layer `{layer}`: {reason}")));
        let (units, outputs) = (self.units(), self.outputs());
        let rows = self.rule.gates() * units.max(1);
        limits::check(format_args!("the units of `{layer}`"), limits::UNITS, units.max(outputs))?;

        limits::check(format_args!("the heads of `{layer}`"), limits::HEADS, self.heads)?;
        let (equations, heads) = (self.equations(), self.heads);
        if heads == 0 || !(units.is_multiple_of(heads) && outputs.is_multiple_of(heads)) {
            return invalid(&format!("its units do not divide into {heads} heads"));
        }
        let is_lstm = matches!(self.rule, Rule::Lstm { .. });
        let has_lstm_parts = self.peepholes.is_some() || self.projection.is_some();
        if (has_lstm_parts && !is_lstm) || (self.first_cell.is_some() && !self.has_cell_state()) {
            return invalid("only an LSTM has peepholes, a projection or a cell state");
        }
        match self.rule {
            Rule::Elman { .. } | Rule::Gru { .. } | Rule::Lstm { .. } => {}
            _ if self.clip.is_some() => {
                return invalid("only an Elman, GRU or LSTM rule has a clip");
            }
            Rule::LayerNormLstm { epsilon } | Rule::LayerNormGru { epsilon }
                if !(epsilon.is_normal() && epsilon > 0.0) =>
            {
                return invalid("epsilon must be finite and above zero");
            }
            Rule::Custom { gates } if gates != equations.inputs().len() || gates == 0 => {
                return invalid(
                    "a custom rule needs its equations; use `Cell::custom` or `Builder::cell`",
                );
            }
            Rule::Custom { .. } => equations.check_as_custom()?,
            _ => {}
        }

        let (products, vectors) = (equations.products().len() * units, equations.vectors().len());
        let vectors: &[usize] = if is_lstm || vectors == 0 { &[] } else { &[vectors, units] };
        let shapes: [(_, &[usize], _); 9] = [
            ("input weights", &[rows, self.inputs()], Some(self.input_weights.shape())),
            (
                "recurrent weights",
                &[products, outputs / heads],
                Some(self.recurrent_weights.shape()),
            ),
            ("input bias", &[rows], self.input_bias.as_ref().map(Array1::shape)),
            ("recurrent bias", &[products], self.recurrent_bias.as_ref().map(Array1::shape)),
            ("peepholes", &[3, units], self.peepholes.as_ref().map(Array2::shape)),
            ("vectors", vectors, Some(self.vectors.as_ref().map_or(&[], Array2::shape))),
            ("projection", &[outputs, units / heads], self.projection.as_ref().map(Array2::shape)),
            ("first hidden state", &[outputs], self.first_hidden.as_ref().map(Array1::shape)),
            ("first cell state", &[self.cell_width()], self.first_cell.as_ref().map(Array1::shape)),
        ];
        for (name, expected, actual) in shapes {
            let what = format_args!("{name} of `{layer}`");
            Error::check_shape(what, expected, actual.unwrap_or(expected))?;
        }
        if products == 0 && self.recurrent_bias.is_some() {
            return invalid("it has no recurrent weights, so no recurrent bias");
        }
        if self.clip.is_some_and(|clip| !(clip.is_finite() && clip > 0.0)) {
            return invalid("the clip must be finite and above zero");
        }
        for activation in self.rule.activations() {
            activation.validate()?;
            if !activation.is_pointwise() {
                return Err(Error::Unsupported(format!(
                    "layer `{layer}`: {activation} cannot be used inside a cell; \
                     put it in a layer after it"
                )));
            }
        }
        Ok(())
    }
}
