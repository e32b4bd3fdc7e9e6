//! Prints the activations as Rust and as WGSL, and checks that both files are current.

use super::formula::{ActivationFormula, FormulaNode, FormulaNodes, Primitive, Primitive::*};
use super::{VARIANTS, define};

const UPDATE: &str = "run `UPDATE_PRINTED=1 cargo test --lib printed`";
const ORIGIN: &str = "The pointwise activations, printed from `src/lower/activation`. Do not edit;";
const IMPORTS: &str = "\
#![allow(unused_variables)]

use std::cell::Cell;

use fearless_simd::prelude::*;

use super::activation::store_gradient;
use super::math::{self, Vector, load, splat, store};
use crate::Activation::{self, *};
";

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Rust,
    Wgsl,
}

/// In each [`Language`], with `$0` for the first argument.
fn spelling(primitive: Primitive) -> [&'static str; 2] {
    match primitive {
        Add => ["$0 + $1"; 2],
        Subtract => ["$0 - $1"; 2],
        Multiply => ["$0 * $1"; 2],
        Divide => ["$0 / $1"; 2],
        Negate => ["-$0"; 2],
        Abs => ["$0.abs()", "abs($0)"],
        Sign => ["math::sign(simd, $0)", "sign($0)"],
        Min => ["math::min::<S>($0, $1)", "min($0, $1)"],
        Max => ["$0.simd_le($1).select($1, $0)", "max($0, $1)"],
        Clamp => ["math::clamp(simd, $0, $1, $2)", "clamp($0, $1, $2)"],
        Below => ["$0.simd_lt($1)", "$0 < $1"],
        AtMost => ["$0.simd_le($1)", "$0 <= $1"],
        Or => ["$0 | $1", "$0 || $1"],
        Select => ["$0.select($1, $2)", "select($2, $1, $0)"],
        // `parts/activations.wgsl` does it for every function.
        KeepNan => ["$0.is_nan().select($0, $1)", "$1"],
        Exp => ["math::exp(simd, $0)", "exp(max($0, -100.0))"],
        ExpM1 => ["math::exp_m1(simd, $0)", "expm1($0)"],
        Ln1p => ["math::ln_1p(simd, $0)", "log1p($0)"],
        Tanh => ["math::tanh(simd, $0)", "safe_tanh($0)"],
        ExpFullRange => ["math::exp_full_range(simd, $0)", "exp_full_range($0)"],
        Ln => ["math::ln(simd, $0)", "log_full_range($0)"],
        Sqrt => ["$0.sqrt()", "sqrt_full_range($0)"],
        ReciprocalTimes => ["$1 / $0", "divide_full_range($1, $0)"],
        ByBackend => ["$0", "$1"],
    }
}

/// A sum or difference with a product as one operation. Shader compilers do this by themselves.
fn fused(formula: ActivationFormula) -> Option<(&'static str, Vec<ActivationFormula>)> {
    let is = |it: ActivationFormula, primitive| matches!(it.node(), FormulaNode::Apply(own, _) if own == primitive);
    let (text, product, addend) = match *formula.arguments() {
        [a, b] if is(formula, Add) && is(a, Multiply) => ("$0.mul_add($1, $2)", a, b),
        [a, b] if is(formula, Add) && is(b, Multiply) => ("$0.mul_add($1, $2)", b, a),
        [a, b] if is(formula, Subtract) && is(b, Multiply) => ("(-$0).mul_add($1, $2)", b, a),
        _ => return None,
    };
    Some((text, [product.arguments(), vec![addend]].concat()))
}

/// The statements of one function.
struct Body {
    language: Language,
    /// The node that is given as `y`.
    output: Option<usize>,
    /// Those that it reads.
    symbols: Vec<&'static str>,
    /// The values of `t0`, `t1` and so on.
    values: Vec<String>,
}

impl Body {
    /// The text, and the symbols that it reads.
    fn print(
        language: Language,
        root: ActivationFormula,
        output: Option<usize>,
    ) -> (String, Vec<&'static str>) {
        let mut body = Self { language, output, symbols: Vec::new(), values: Vec::new() };
        let name = body.name(root);
        let result = body.values.pop().unwrap_or(name);
        let lets =
            body.values.iter().enumerate().map(|(at, it)| format!("    let t{at} = {it};\n"));
        let result = if language == Language::Rust { result } else { format!("return {result};") };
        (format!("{{\n{}    {result}\n}}\n", String::from_iter(lets)), body.symbols)
    }

    /// Adds the statements that a formula needs, and gives what stands for it.
    fn name(&mut self, formula: ActivationFormula) -> String {
        let is_rust = self.language == Language::Rust;
        let scalar =
            |text: &str| if is_rust { format!("splat(simd, {text})") } else { text.into() };
        let node = if self.output == Some(formula.index) {
            FormulaNode::Symbol("y")
        } else {
            formula.node()
        };
        let (text, arguments) = match node {
            FormulaNode::Number(number) => return scalar(&format!("{number:?}")),
            FormulaNode::Symbol(name) => {
                self.symbols.push(name);
                return if matches!(name, "x" | "y") { name.into() } else { scalar(name) };
            }
            FormulaNode::Apply(primitive, _) => fused(formula)
                .filter(|_| is_rust)
                .unwrap_or((spelling(primitive)[self.language as usize], formula.arguments())),
        };
        let mut value = text.to_string();
        for (position, argument) in arguments.into_iter().enumerate() {
            let mark = format!("${position}");
            if text == mark {
                return self.name(argument);
            } else if text.contains(&mark) {
                value = value.replace(&mark, &self.name(argument));
            }
        }
        if !self.values.contains(&value) {
            self.values.push(value.clone());
        }
        format!("t{}", self.values.iter().take_while(|known| **known != value).count())
    }
}

/// Each function takes only what it reads, so that its loop loads no other row.
fn rust() -> String {
    let [mut functions, mut forward, mut backward] = <[String; 3]>::default();
    for &(function, variant, fields) in VARIANTS {
        let nodes = FormulaNodes::default();
        let [value, derivative] = define(function, &nodes);
        let mut print = |suffix: &str, formula, output| {
            let name = format!("{}{suffix}", function.parts().0);
            let (body, symbols) = Body::print(Language::Rust, formula, output);
            let rows = ["x", "y"].map(|it| (it, "Vector<S>", format!("load(simd, {it}, column)")));
            let scalars = fields.iter().map(|&it| (it, "f32", it.into()));
            let read = rows.into_iter().chain(scalars).filter(|it| symbols.contains(&it.0));
            let (parameters, arguments): (String, String) = read
                .map(|(it, kind, given)| (format!(", {it}: {kind}"), format!(", {given}")))
                .unzip();
            functions += &format!(
                "\n#[inline(always)]\n\
                 pub(super) fn {name}<S: Simd>(simd: S{parameters}) -> Vector<S> {body}"
            );
            format!("{name}(simd{arguments})")
        };
        let (value, derivative) =
            (print("", value, None), print("_derivative", derivative, Some(value.index)));
        let pattern = match fields {
            [] => variant.into(),
            _ => format!("{variant} {{ {} }}", fields.join(", ")),
        };
        let arm = format!("        {pattern} => for column in columns");
        forward += &format!("{arm} {{ store::<S>({value}, y, column) }},\n");
        backward += &format!("{arm} {{ store_gradient(simd, {derivative}, dy, dx, column) }},\n");
    }
    let row = |name: &str, rows: &str, arms: String| {
        format!(
            "\n/// Each function has a loop of its own, with no branch or call inside.\n\
             #[inline(always)]\n\
             pub(super) fn {name}<S: Simd>(simd: S, function: Activation, width: usize, {rows}) {{\n    \
             let columns = (0..width).step_by(Vector::<S>::LEN);\n    match function {{\n\
             {arms}        _ => unreachable!(\"{{function}} is not pointwise\"),\n    }}\n}}\n"
        )
    };
    format!(
        "//! {ORIGIN}\n//! {UPDATE}.\n\n{IMPORTS}{}{}{functions}",
        row("row", "x: &[f32], y: &[Cell<f32>]", forward),
        row("row_backward", "[x, y, dy]: [&[f32]; 3], dx: &[Cell<f32>]", backward),
    )
}

/// A call of the Rust derivative of a function with no parameters, on those of `x` and `y` that it
/// reads.
pub(crate) fn derivative_call(function: crate::Activation, values: [String; 2]) -> String {
    let nodes = FormulaNodes::default();
    let [value, derivative] = define(function, &nodes);
    let (_, symbols) = Body::print(Language::Rust, derivative, Some(value.index));
    let read = ["x", "y"].into_iter().zip(values).filter(|(name, _)| symbols.contains(name));
    let arguments = String::from_iter(read.map(|(_, value)| format!(", {value}")));
    format!("{}_derivative(simd{arguments})", function.parts().0)
}

fn wgsl() -> String {
    let mut text = format!("{{# {ORIGIN}\n   {UPDATE}. #}}\n");
    for &(function, _, fields) in VARIANTS {
        let (name, nodes) = (function.parts().0, FormulaNodes::default());
        let parameters = String::from_iter(fields.iter().map(|field| format!(", {field}: f32")));
        for (what, formula) in ["value", "derivative"].into_iter().zip(define(function, &nodes)) {
            let (body, _) = Body::print(Language::Wgsl, formula, None);
            text += &format!("\nfn {what}_of_{name}(x: f32{parameters}) -> f32 {body}");
        }
    }
    text
}

#[test]
fn the_printed_activations_are_current() {
    for (file, text) in [
        ("src/cpu/kernels/printed_activations.rs", rust()),
        ("shaders/parts/printed_activations.wgsl", wgsl()),
    ] {
        let path = format!("{}/{file}", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("UPDATE_PRINTED").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap().lines().eq(text.lines()), "{UPDATE}");
    }
}
