//! Comparisons, logic and casts. A truth value is 0 or 1, and some are known to be masks.

use super::Tracer;
use super::layers::ValueFacts;
use super::pointwise::affine;
use super::tensor::{Column, OnnxTensor, Steps};
use crate::formats::draft::{MaskKind, MaskSource};
use crate::formats::onnx::graph::OnnxNode;
use crate::formats::onnx::proto::data_type;
use crate::{Activation, Arithmetic, Operation, Padding, Result, Value};

/// What is known of a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Truth {
    /// It is 1 at the valid steps, and 0 at the others.
    Valid(MaskSource),
    /// It is 1 where a feature of the input differs from its padding.
    Differs(MaskSource),
    /// It counts such features.
    Count(MaskSource),
    /// It is 0 or 1.
    Any,
}

impl Tracer<'_> {
    /// What a value says, and whether it says the opposite.
    pub fn truth_of(&self, value: Value) -> Option<(Truth, bool)> {
        let (scale, shift, base) = self.layers.affine_of(value);
        let is_negated =
            [(1.0, 0.0), (-1.0, 1.0)].iter().position(|&it| it == (scale, shift))? == 1;
        Some((*self.layers.truths.get(&base)?, is_negated))
    }

    /// One feature that says whether each of these steps is valid.
    pub fn valid(&mut self, node: &OnnxNode, mask: MaskSource, steps: Steps) -> Result<Value> {
        let like = self.with_steps(node, steps)?;
        let valid = self.layers.draft.valid_steps(mask, like)?;
        self.layers.truths.insert(valid, Truth::Valid(mask));
        Ok(self.layers.note(valid, ValueFacts { width: 1, has_steps: true, is_carried: false }))
    }

    pub fn not(&mut self, node: &OnnxNode, x: OnnxTensor) -> Result<OnnxTensor> {
        self.elementwise(node, [x], |this, [x]| {
            let whole = x[0].value().filter(|&value| this.columns(value) == x);
            match whole.map(|value| this.layers.affine_of(value)) {
                Some((-1.0, 1.0, base)) => Ok(this.columns(base)),
                _ => this.activate_columns(node, x, affine(-1.0, 1.0)),
            }
        })
    }

    pub fn logic(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let first = self.input(node, 0)?;
        if node.operator == "Not" {
            return self.not(node, first);
        }
        let second = self.input(node, 1)?;
        let how = match &*node.operator {
            "And" => Arithmetic::Multiply,
            "Or" => Arithmetic::Maximum,
            _ => {
                let third = self.input(node, 2)?;
                return self.choose(node, [first, second, third]);
            }
        };
        self.arithmetic(node, how, [first, second])
    }

    /// The second where the first is above zero, and otherwise the third.
    pub fn choose(&mut self, node: &OnnxNode, operands: [OnnxTensor; 3]) -> Result<OnnxTensor> {
        self.elementwise(node, operands, |this, [test, then, otherwise]| {
            if let [Column::Number(test)] = test[..] {
                return Ok(if test > 0.0 { then } else { otherwise });
            }
            let mut values =
                [this.value(node, &test)?, this.value(node, &then)?, this.value(node, &otherwise)?];
            if let Some((Truth::Any, false)) = this.truth_of(values[0])
                && let Some((_, &[margin, ..])) = this.layers.draft.layer(values[0])
            {
                values[0] = margin;
            }
            let chosen = this.layer(node, Operation::Where, &values)?;
            Ok(this.columns(chosen))
        })
    }

    pub fn compare(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let [a, b] = [self.input(node, 0)?, self.input(node, 1)?];
        let (y, is_negated) = match &*node.operator {
            "Equal" if a.is_constant() => (self.differs(node, b, a)?, true),
            "Equal" => (self.differs(node, a, b)?, true),
            "Greater" => (self.exceeds(node, a, b)?, false),
            "Less" => (self.exceeds(node, b, a)?, false),
            "GreaterOrEqual" => (self.exceeds(node, b, a)?, true),
            _ => (self.exceeds(node, a, b)?, true),
        };
        if is_negated { self.not(node, y) } else { Ok(y) }
    }

    fn exceeds(&mut self, node: &OnnxNode, a: OnnxTensor, b: OnnxTensor) -> Result<OnnxTensor> {
        let is_zero = |x: &OnnxTensor| x.columns.iter().all(|&it| it == Column::Number(0.0));
        // No token is negative by the time that a model sees it.
        match (self.tokens_of(&a), self.tokens_of(&b)) {
            (Some(_), _) if is_zero(&b) => return self.differs(node, a, b),
            (_, Some(_)) if is_zero(&a) => {
                let never = self.elementwise(node, [a, b], |_, _| Ok(vec![Column::Number(0.0)]))?;
                return Ok(OnnxTensor { is_integer: true, ..never });
            }
            _ => {}
        }
        if let (Some((Truth::Count(mask), false)), Some(steps), true) =
            (a.value().and_then(|it| self.truth_of(it)), a.steps, is_zero(&b))
        {
            let valid = self.valid(node, mask, steps)?;
            return self.elementwise(node, [a, b], |_, _| Ok(vec![Column::Of(valid, 0)]));
        }
        let margin = self.arithmetic(node, Arithmetic::Subtract, [a, b])?;
        self.is_positive(node, margin, Truth::Any)
    }

    fn differs(&mut self, node: &OnnxNode, a: OnnxTensor, b: OnnxTensor) -> Result<OnnxTensor> {
        let number = b.columns.first().and_then(|it| it.number()).filter(|_| b.columns.len() == 1);
        let padded = |input, padding| MaskSource { input, kind: MaskKind::Padding(padding) };
        let truth = match (a.value(), number, a.steps) {
            (Some(Value::Input(input)), Some(token), Some(steps))
                if self.tokens_of(&a).is_some() && token >= 0.0 =>
            {
                let valid = self.valid(node, padded(input, Padding::Token(token as u32)), steps)?;
                let valid =
                    self.elementwise(node, [a, b], |_, _| Ok(vec![Column::Of(valid, 0)]))?;
                return Ok(OnnxTensor { is_integer: true, ..valid });
            }
            (Some(value @ Value::Input(input)), Some(number), Some(_))
                if a.columns.len() == self.layers.width(value) =>
            {
                Truth::Differs(padded(input, Padding::Value(number)))
            }
            _ => Truth::Any,
        };
        let difference = self.arithmetic(node, Arithmetic::Subtract, [a, b])?;
        let distance = self.activate(node, difference, &[Activation::Abs])?;
        self.is_positive(node, distance, truth)
    }

    fn is_positive(&mut self, node: &OnnxNode, x: OnnxTensor, truth: Truth) -> Result<OnnxTensor> {
        let y = self.elementwise(node, [x], |this, [x]| {
            let [one, zero] = [1.0, 0.0].map(Column::Number);
            let values =
                [this.value(node, &x)?, this.value(node, &[one])?, this.value(node, &[zero])?];
            let y = this.layer(node, Operation::Where, &values)?;
            this.layers.truths.insert(y, truth);
            Ok(this.columns(y))
        })?;
        Ok(OnnxTensor { is_integer: true, ..y })
    }

    pub fn cast(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let (x, target) = (self.input(node, 0)?, node.integer("to", 0));
        let is_tokens = self.tokens_of(&x).is_some();
        let is_truth = x
            .value()
            .and_then(|it| self.truth_of(it))
            .is_some_and(|(it, _)| !matches!(it, Truth::Count(_)));
        let keeps_values = match data_type::is_float(target) {
            _ if is_tokens => data_type::holds_tokens(target),
            true => true,
            false => is_truth || (x.is_integer && data_type::holds_tokens(target)),
        };
        if keeps_values {
            let is_integer = is_tokens || !data_type::is_float(target);
            return Ok(OnnxTensor { is_integer, ..x });
        }
        if node.casts_to_flag() {
            let zero = OnnxTensor::plain(ndarray::arr0(Column::Number(0.0)).into_dyn().into());
            return self.differs(node, x, zero);
        }
        let what = if is_tokens { "tokens" } else { "data" };
        Err(node.refuse(&format!("casts the {what} to {}", data_type::name(target))))
    }
}
