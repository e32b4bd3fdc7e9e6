//! The derivative of a formula in `x`.

use super::formula::{ActivationFormula, FormulaNode, Primitive::*};
use super::sigmoid_derivative;

/// A value with its derivative.
pub(super) fn derived(value: ActivationFormula) -> [ActivationFormula; 2] {
    [value, derivative(value, value.number(1.0)).expect("an activation reads `x`")]
}

/// `scale` times the derivative, unless `y` is constant. The scale is handed inward, so that
/// constant factors meet and their product leaves the loop.
fn derivative<'a>(
    y: ActivationFormula<'a>,
    scale: ActivationFormula<'a>,
) -> Option<ActivationFormula<'a>> {
    let FormulaNode::Apply(primitive, _) = y.node() else {
        return (y.node() == FormulaNode::Symbol("x")).then_some(scale);
    };
    let inner = |u| derivative(u, scale);
    let sum = |terms: [Option<ActivationFormula<'a>>; 2]| {
        terms.into_iter().flatten().reduce(|a, b| a + b)
    };
    let or_zero = |term: Option<ActivationFormula<'a>>| term.unwrap_or(y.number(0.0));
    Some(match (primitive, y.arguments().as_slice()) {
        (Add, &[a, b]) => sum([inner(a), inner(b)])?,
        (Multiply, &[a, b]) => {
            sum([derivative(a, times(scale, b)), derivative(b, times(scale, a))])?
        }
        (Select, &[test, a, b]) => test.select(or_zero(inner(a)), or_zero(inner(b))),
        (Max, &[u, low]) => u.at_most(low).select(or_zero(inner(low)), or_zero(inner(u))),
        (Clamp, &[u, low, high]) if inner(low).or(inner(high)).is_none() => {
            y.at_most(low).or(high.at_most(y)).select(0.0, inner(u)?)
        }
        (Abs, &[u]) => times(u.sign(), inner(u)?),
        (Exp | ExpFullRange, &[u]) => times(y, inner(u)?),
        (ExpM1, &[u]) => times(u.exp(), inner(u)?),
        (Ln, &[u]) => times(u.reciprocal_times(1.0), inner(u)?),
        (Sqrt, &[u]) => times(y.reciprocal_times(0.5), inner(u)?),
        // The CPU has `y` at hand. The GPU starts from `u`, so it can avoid the cancellation.
        (Tanh, &[u]) => times(
            ActivationFormula::by_backend(1.0 - y * y, 4.0 * sigmoid_derivative(2.0 * u)),
            inner(u)?,
        ),
        _ => unreachable!("{primitive:?} has no rule; add one, or state the derivative"),
    })
}

fn times<'a>(a: ActivationFormula<'a>, b: ActivationFormula<'a>) -> ActivationFormula<'a> {
    match (a.node(), b.node()) {
        (FormulaNode::Number(1.0), _) => b,
        (_, FormulaNode::Number(1.0)) => a,
        _ => a * b,
    }
}
