//! Prints the passes of the built-in cells as `printed.rs`, and checks that the file is current.

use std::collections::BTreeSet;

use crate::Activation;
use crate::Arithmetic::{Add, Divide, Multiply, Subtract};
use crate::cpu::cell::{CellPass, FrameColumn, Place, is_fixed, printable};
use crate::lower::ExpressionTerm;
use crate::lower::activation::print::derivative_call;

const HEAD: &str = "\
//! The passes of the built-in cells, printed from their equations by `print.rs`. Do not edit; run
//! `UPDATE_PRINTED=1 cargo test --lib printed`.
//!
//! Unless a pass is `USUAL`, it takes its activations from the cell.

#![allow(unused_variables)]

use std::ops::Range;

use fearless_simd::prelude::*;

use super::activation::{apply, derivative};
use super::math::{self, arithmetic, splat};
use super::pass::{Frame, Lanes};
use super::printed_activations as known;
use crate::cpu::cell::{CellPass, FrameArray::*, FrameColumn::*, Place, RowOf::*, Write::*};
use crate::{Activation::Linear, Arithmetic::*};
";

const ARGUMENTS: &str = "pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>";
/// The passes of the Elman, GRU and LSTM rules going forward, which come first.
const INLINED: usize = 4;

fn is_scalar(place: Place) -> bool {
    matches!(place.2, FrameColumn::Scalar(_))
}

/// The statements of a pass: before all positions, for each position, and for each vector.
fn statements(pass: &CellPass) -> [Vec<String>; 3] {
    let (mut uniform, mut readers) = (Vec::new(), vec![0; pass.terms.len()]);
    for term in &pass.terms {
        term.arguments().iter().for_each(|&argument| readers[argument] += 1);
        uniform.push(match *term {
            ExpressionTerm::Value(load, _) => is_scalar(pass.loads[load]),
            _ => term.arguments().iter().all(|&argument| uniform[argument]),
        });
    }
    pass.stores.iter().for_each(|&(term, _)| readers[term] += 1);
    // For each sum, a product that nothing else reads, with its factors and the other addend.
    let fused = Vec::from_iter(pass.terms.iter().enumerate().map(|(index, term)| {
        let ExpressionTerm::Arithmetic(Add, [a, b]) = *term else { return None };
        [[a, b], [b, a]].into_iter().find_map(|[product, addend]| match pass.terms[product] {
            ExpressionTerm::Arithmetic(Multiply, [x, y])
                if readers[product] == 1 && uniform[product] == uniform[index] =>
            {
                Some([product, x, y, addend])
            }
            _ => None,
        })
    }));

    let [mut once, mut position, mut vector] = <[Vec<String>; 3]>::default();
    position.extend(pass.prefetches.iter().map(|place| format!("at.prefetch({place:?}, units);")));
    for (index, term) in pass.terms.iter().enumerate() {
        if let ExpressionTerm::Activate(..) | ExpressionTerm::ActivateBackward(..) = term {
            once.push(format!(
                "let f{index} = if USUAL {{ Linear }} else {{ pass.function({index}) }};"
            ));
        }
        let value = match (*term, fused[index]) {
            _ if fused.iter().flatten().any(|it| it[0] == index) => continue,
            (_, Some([_, x, y, addend])) => format!("t{x}.mul_add(t{y}, t{addend})"),
            (ExpressionTerm::Number(number), _) => {
                let number = if is_fixed(number) {
                    format!("{number:?}")
                } else {
                    format!("pass.number({index})")
                };
                once.push(format!("let t{index} = splat(simd, {number});"));
                continue;
            }
            (ExpressionTerm::Value(load, _), _) => {
                position.push(format!("let s{index} = at.source({:?});", pass.loads[load]));
                format!(
                    "s{index}.{}",
                    if uniform[index] { "scalar(simd)" } else { "load(simd, lanes)" }
                )
            }
            // Inlining the choice among all functions, only to fold it, takes minutes to compile.
            (ExpressionTerm::Activate(function, x), _) => {
                let usual = match function {
                    Activation::Sigmoid => format!("math::sigmoid(simd, t{x})"),
                    _ => format!("known::{}(simd, t{x})", function.parts().0),
                };
                format!("if USUAL {{ {usual} }} else {{ apply(simd, f{index}, t{x}) }}")
            }
            (ExpressionTerm::ActivateBackward(function, [x, y, dy]), _) => {
                let usual = derivative_call(function, [x, y].map(|it| format!("t{it}")));
                let any = format!("derivative(simd, f{index}, t{x}, t{y})");
                format!("t{dy} * if USUAL {{ known::{usual} }} else {{ {any} }}")
            }
            (ExpressionTerm::Arithmetic(how, [a, b]), _) => {
                match [Add, Subtract, Multiply, Divide].iter().position(|&it| it == how) {
                    Some(symbol) => format!("t{a} {} t{b}", ["+", "-", "*", "/"][symbol]),
                    None => format!("arithmetic::<S>({how:?}, t{a}, t{b})"),
                }
            }
            (ExpressionTerm::Select([test, a, b]), _) => {
                format!("t{test}.simd_gt(0.0).select(t{a}, t{b})")
            }
            (ExpressionTerm::Vector(..) | ExpressionTerm::Dropout(..), _) => {
                unreachable!("no cell has {term:?}")
            }
        };
        (if uniform[index] { &mut position } else { &mut vector })
            .push(format!("let t{index} = {value};"));
    }
    for (index, &(term, place)) in pass.stores.iter().enumerate() {
        position.push(format!("let y{index} = at.target({place:?});"));
        position
            .extend(is_scalar(place).then(|| format!("let mut total{index} = splat(simd, 0.0);")));
        vector.push(match is_scalar(place) {
            true => format!("lanes.add(simd, &mut total{index}, t{term});"),
            false => format!("y{index}.store(simd, lanes, t{term});"),
        });
    }
    [once, position, vector]
}

fn function(index: usize, pass: &CellPass) -> String {
    let indented = |depth: usize, lines: Vec<String>| {
        String::from_iter(lines.iter().map(|line| format!("{}{line}\n", "    ".repeat(depth))))
    };
    let [once, position, vector] = statements(pass);
    let means = pass.stores.iter().enumerate().filter(|(_, store)| is_scalar(store.1));
    let means =
        means.map(|(index, _)| format!("y{index}.store_mean::<S>(total{index}, units);")).collect();
    format!(
        "\n#[inline(always)]\nfn pass_{index}<S: Simd, const USUAL: bool>(simd: S, {ARGUMENTS}) {{\n{}    \
         for at in frame.each(positions) {{\n{}        for lanes in Lanes::each::<S>(units) {{\n{}        }}\n{}    }}\n}}\n",
        indented(1, once),
        indented(2, position),
        indented(3, vector),
        indented(2, means),
    )
}

fn file() -> String {
    let call = |index: usize, usual: bool| {
        format!("pass_{index}::<S, {usual}>(simd, pass, frame, units, positions)")
    };
    let copies =
        printable().iter().enumerate().flat_map(|(index, it)| [(index, true), (index, !it.1)]);
    let called = BTreeSet::from_iter(copies).into_iter().map(|(index, usual)| {
        format!(
            "        ({index}, {usual}) => simd.vectorize(#[inline(always)] || {}),\n",
            call(index, usual)
        )
    });
    let inlined = (0..INLINED)
        .map(|index| format!("        Some(({index}, true)) => {},\n", call(index, true)));
    let functions = printable().iter().enumerate().map(|(index, (pass, _))| function(index, pass));
    format!(
        "{HEAD}\n#[inline(always)]\npub(super) fn run<S: Simd>(simd: S, copy: (usize, bool), {ARGUMENTS}) {{\n    \
         match copy {{\n{}        _ => unreachable!(\"no other pass is printed\"),\n    }}\n}}\n\n\
         /// With no call and on a copy of the frame, if it is among the commonest.\n\
         #[inline(always)]\npub(super) fn run_inlined<S: Simd>(simd: S, original: &Frame, {ARGUMENTS}) {{\n    \
         match pass.printed {{\n{}        _ => super::pass::run(simd, pass, original, units, positions),\n    }}\n}}\n{}",
        String::from_iter(called),
        String::from_iter(inlined),
        String::from_iter(functions),
    )
}

#[test]
fn the_printed_passes_are_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/cpu/kernels/printed.rs");
    if std::env::var_os("UPDATE_PRINTED").is_some() {
        std::fs::write(path, file()).unwrap();
    }
    let found = std::fs::read_to_string(path).unwrap();
    assert!(found.lines().eq(file().lines()), "run `UPDATE_PRINTED=1 cargo test --lib printed`");
}
