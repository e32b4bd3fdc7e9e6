//! Activations and arithmetic.

use std::f32::consts::SQRT_2;

use super::Tracer;
use super::tensor::{Column, OnnxTensor, numbers};
use crate::formats::draft::Drafted;
use crate::formats::onnx::graph::OnnxNode;
use crate::{Activation, Arithmetic, Layer, Prelu, Result, Value};

/// The name of an Erf that waits for the rest of a GELU.
const ERF: &str = "@erf";

pub(super) fn affine(alpha: f32, beta: f32) -> Activation {
    Activation::Affine { alpha, beta }
}

impl Tracer<'_> {
    pub fn pointwise(&mut self, node: &OnnxNode) -> Result<OnnxTensor> {
        let x = self.input(node, 0)?;
        let how = match &*node.operator {
            "Add" | "Sum" | "Mean" => Arithmetic::Add,
            "Sub" => Arithmetic::Subtract,
            "Mul" => Arithmetic::Multiply,
            "Div" if x.is_integer => return Err(node.refuse("divides integers at run time")),
            "Div" => Arithmetic::Divide,
            "Max" => Arithmetic::Maximum,
            "Min" => Arithmetic::Minimum,
            _ => return self.unary(node, x),
        };
        let mut result = x;
        for slot in 1..node.input_slots() {
            let next = self.input(node, slot)?;
            result = self.arithmetic(node, how, [result, next])?;
        }
        let share = if node.operator == "Mean" { (node.input_slots() as f32).recip() } else { 1.0 };
        self.activate(node, result, &[affine(share, 0.0)])
    }

    fn unary(&mut self, node: &OnnxNode, x: OnnxTensor) -> Result<OnnxTensor> {
        use Activation::{Elu, Exp, Log, Reciprocal, Sqrt, Square};
        let functions = match (&*node.operator, node.activation()) {
            (_, Some(activation)) => vec![activation],
            ("Neg", _) => vec![affine(-1.0, 0.0)],
            ("Selu", _) => {
                let (alpha, gamma) =
                    (node.float("alpha", 1.673_263_2), node.float("gamma", 1.050_701));
                vec![Elu { alpha }, affine(gamma, 0.0)]
            }
            ("Celu", _) => {
                let alpha = node.float("alpha", 1.0);
                vec![affine(alpha.recip(), 0.0), Elu { alpha: 1.0 }, affine(alpha, 0.0)]
            }
            ("Clip", _) => {
                let min = self.constants.number(node, 1)?.unwrap_or(node.float("min", f32::MIN));
                let max = self.constants.number(node, 2)?.unwrap_or(node.float("max", f32::MAX));
                vec![Activation::Clip { min: min.max(f32::MIN).min(max), max: max.min(f32::MAX) }]
            }
            ("HardSwish", _) => {
                let gate = self.activate(node, x.clone(), &[Activation::HARD_SIGMOID])?;
                return self.arithmetic(node, Arithmetic::Multiply, [x, gate]);
            }
            ("Pow", _) => match self.constants.number(node, 1)?.unwrap_or(f32::NAN) {
                1.0 => vec![],
                2.0 => vec![Square],
                3.0 => {
                    let square = self.activate(node, x.clone(), &[Square])?;
                    return self.arithmetic(node, Arithmetic::Multiply, [x, square]);
                }
                4.0 => vec![Square, Square],
                0.5 => vec![Sqrt],
                -0.5 => vec![Sqrt, Reciprocal],
                -1.0 => vec![Reciprocal],
                -2.0 => vec![Square, Reciprocal],
                // Such a power of a negative number is NaN, as its logarithm is.
                power if power.fract() != 0.0 => vec![Log, affine(power, 0.0), Exp],
                power => return Err(node.refuse(&format!("has the exponent {power}"))),
            },
            ("PRelu", _) => return self.prelu(node, x),
            ("Erf", _) => {
                let reason = node.refuse("is not part of a GELU").to_string();
                return self.elementwise(node, [x], |this, [x]| {
                    let x = this.value(node, &x)?;
                    let erf =
                        this.drafted(ERF, Drafted::Pending(reason), &[x], this.layers.facts(x))?;
                    Ok(this.columns(erf))
                });
            }
            ("Floor" | "Ceil", _) if x.is_integer => vec![],
            _ => return Err(node.unsupported()),
        };
        self.activate(node, x, &functions)
    }

    fn prelu(&mut self, node: &OnnxNode, x: OnnxTensor) -> Result<OnnxTensor> {
        let slopes = self.input(node, 1)?;
        self.elementwise(node, [x, slopes], |this, [mut x, slopes]| {
            let slopes =
                numbers(&slopes).ok_or_else(|| node.refuse("has slopes that are computed"))?;
            x.resize(x.len().max(slopes.len()), x[0]);
            let x = this.value(node, &x)?;
            let y = this.layer(node, Prelu { slopes: slopes.into() }, &[x])?;
            Ok(this.columns(y))
        })
    }

    /// Applies the functions in turn.
    pub fn activate(
        &mut self,
        node: &OnnxNode,
        x: OnnxTensor,
        functions: &[Activation],
    ) -> Result<OnnxTensor> {
        let keeps_integers = functions.iter().all(|it| {
            matches!(it, Activation::Affine { .. } | Activation::Clip { .. } | Activation::Abs)
        });
        let is_integer = x.is_integer && keeps_integers;
        let y = self.elementwise(node, [x], |this, [x]| {
            functions.iter().try_fold(x, |x, &function| this.activate_columns(node, x, function))
        })?;
        Ok(OnnxTensor { is_integer, ..y })
    }

    pub fn activate_columns(
        &mut self,
        node: &OnnxNode,
        x: Vec<Column>,
        function: Activation,
    ) -> Result<Vec<Column>> {
        let (x, function) = match (function, numbers(&x)) {
            _ if function == affine(1.0, 0.0) => return Ok(x),
            (Activation::Affine { alpha, beta }, Some(x)) => {
                return Ok(x.into_iter().map(|x| Column::Number(alpha * x + beta)).collect());
            }
            _ => (self.value(node, &x)?, function),
        };
        // A scale joins the next affine function. A shift does not, as that could lose digits.
        let (x, function) = match (self.layers.draft.layer(x), function) {
            (
                Some((&Layer::Activation(Activation::Affine { alpha: inner, beta: 0.0 }), from)),
                Activation::Affine { alpha, beta },
            ) => (from[0], affine(alpha * inner, beta)),
            _ => (x, function),
        };
        let y = if function == affine(1.0, 0.0) { x } else { self.layer(node, function, &[x])? };
        Ok(self.columns(y))
    }

    pub fn arithmetic(
        &mut self,
        node: &OnnxNode,
        how: Arithmetic,
        operands: [OnnxTensor; 2],
    ) -> Result<OnnxTensor> {
        // Keras' wrapping of negative tokens multiplies by truth values that are always zero.
        let is_exact = operands.iter().all(|operand| operand.is_integer);
        self.elementwise(node, operands, |this, [a, b]| {
            if is_exact
                && how == Arithmetic::Multiply
                && [&a, &b].iter().any(|it| it[..] == [Column::Number(0.0)])
            {
                return Ok(vec![Column::Number(0.0)]);
            }
            this.combine(node, how, [a, b])
        })
    }

    pub fn combine(
        &mut self,
        node: &OnnxNode,
        how: Arithmetic,
        [a, b]: [Vec<Column>; 2],
    ) -> Result<Vec<Column>> {
        use Arithmetic::{Add, Divide, Multiply, Subtract};
        let is_product = |x: &[Column]| {
            let layer = x[0].value().and_then(|value| self.layers.draft.layer(value));
            matches!(layer, Some((Layer::Dense(_) | Layer::Convolution(_), _)))
        };
        let (x, function) = match (how, &a[..], &b[..]) {
            // It stays a bias, however plain its values.
            (Add, x, [Column::Number(_)]) | (Add, [Column::Number(_)], x) if is_product(x) => {
                (x, None)
            }
            (Add, x, &[Column::Number(n)]) | (Add, &[Column::Number(n)], x) => {
                (x, Some(affine(1.0, n)))
            }
            (Multiply, x, &[Column::Number(n)]) | (Multiply, &[Column::Number(n)], x) => {
                (x, Some(affine(n, 0.0)))
            }
            (Subtract, x, &[Column::Number(n)]) => (x, Some(affine(1.0, -n))),
            (Subtract, &[Column::Number(n)], x) => (x, Some(affine(-1.0, n))),
            (Divide, x, &[Column::Number(n)]) => (x, Some(affine(n.recip(), 0.0))),
            (Multiply, x, _) if a == b => (x, Some(Activation::Square)),
            (_, x, _) => (x, None),
        };
        if let Some(function) = function.filter(|function| function.validate().is_ok()) {
            return self.activate_columns(node, x.to_vec(), function);
        }
        let [a, b] = [self.value(node, &a)?, self.value(node, &b)?];
        for [x, gate] in [[a, b], [b, a]].into_iter().filter(|_| how == Multiply) {
            if let Some((base, functions)) = self.as_gated(x, gate) {
                let x = self.columns(base);
                return functions
                    .into_iter()
                    .try_fold(x, |x, it| self.activate_columns(node, x, it));
            }
        }
        let y = self.layer(node, how, &[a, b])?;
        Ok(self.columns(y))
    }

    /// The value and the activations that `x·gate` is, if it is a spelled-out GELU or SiLU.
    fn as_gated(&self, x: Value, gate: Value) -> Option<(Value, Vec<Activation>)> {
        if self.layers.draft.layer(gate) == Some((&Activation::Sigmoid.into(), &[x])) {
            return Some((x, vec![Activation::Silu]));
        }
        let (scale, shift, Value::Layer(erf)) = self.layers.affine_of(gate) else { return None };
        let erf = Some(&self.layers.draft.nodes[erf]).filter(|node| node.name == ERF)?;
        let (inner_scale, inner_shift, base) = self.layers.affine_of(*erf.sources.first()?);
        let (own_scale, own_shift, own_base) = self.layers.affine_of(x);
        let is_near = |a: f32, b: f32| (a - b).abs() <= 1e-6 * a.abs().max(b.abs());
        // The GELU is of √2 times the argument of the Erf, and `x` is a multiple of that.
        let (alpha, beta) = (inner_scale * SQRT_2, inner_shift * SQRT_2);
        let alpha = if is_near(alpha, 1.0) { 1.0 } else { alpha };
        let factor = own_scale / alpha;
        (base == own_base && is_near(scale, shift) && is_near(own_shift, factor * beta)).then(
            || {
                (
                    base,
                    vec![affine(alpha, beta), Activation::Gelu, affine(2.0 * scale * factor, 0.0)],
                )
            },
        )
    }
}
