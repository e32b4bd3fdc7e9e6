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

#[inline(always)]
pub(super) fn run<S: Simd>(simd: S, copy: (usize, bool), pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    match copy {
        (0, false) => simd.vectorize(#[inline(always)] || pass_0::<S, false>(simd, pass, frame, units, positions)),
        (0, true) => simd.vectorize(#[inline(always)] || pass_0::<S, true>(simd, pass, frame, units, positions)),
        (1, false) => simd.vectorize(#[inline(always)] || pass_1::<S, false>(simd, pass, frame, units, positions)),
        (1, true) => simd.vectorize(#[inline(always)] || pass_1::<S, true>(simd, pass, frame, units, positions)),
        (2, false) => simd.vectorize(#[inline(always)] || pass_2::<S, false>(simd, pass, frame, units, positions)),
        (2, true) => simd.vectorize(#[inline(always)] || pass_2::<S, true>(simd, pass, frame, units, positions)),
        (3, false) => simd.vectorize(#[inline(always)] || pass_3::<S, false>(simd, pass, frame, units, positions)),
        (3, true) => simd.vectorize(#[inline(always)] || pass_3::<S, true>(simd, pass, frame, units, positions)),
        (4, true) => simd.vectorize(#[inline(always)] || pass_4::<S, true>(simd, pass, frame, units, positions)),
        (5, true) => simd.vectorize(#[inline(always)] || pass_5::<S, true>(simd, pass, frame, units, positions)),
        (6, true) => simd.vectorize(#[inline(always)] || pass_6::<S, true>(simd, pass, frame, units, positions)),
        (7, true) => simd.vectorize(#[inline(always)] || pass_7::<S, true>(simd, pass, frame, units, positions)),
        (8, true) => simd.vectorize(#[inline(always)] || pass_8::<S, true>(simd, pass, frame, units, positions)),
        (9, true) => simd.vectorize(#[inline(always)] || pass_9::<S, true>(simd, pass, frame, units, positions)),
        (10, true) => simd.vectorize(#[inline(always)] || pass_10::<S, true>(simd, pass, frame, units, positions)),
        (11, true) => simd.vectorize(#[inline(always)] || pass_11::<S, true>(simd, pass, frame, units, positions)),
        (12, true) => simd.vectorize(#[inline(always)] || pass_12::<S, true>(simd, pass, frame, units, positions)),
        (13, true) => simd.vectorize(#[inline(always)] || pass_13::<S, true>(simd, pass, frame, units, positions)),
        (14, true) => simd.vectorize(#[inline(always)] || pass_14::<S, true>(simd, pass, frame, units, positions)),
        (15, false) => simd.vectorize(#[inline(always)] || pass_15::<S, false>(simd, pass, frame, units, positions)),
        (15, true) => simd.vectorize(#[inline(always)] || pass_15::<S, true>(simd, pass, frame, units, positions)),
        (16, false) => simd.vectorize(#[inline(always)] || pass_16::<S, false>(simd, pass, frame, units, positions)),
        (16, true) => simd.vectorize(#[inline(always)] || pass_16::<S, true>(simd, pass, frame, units, positions)),
        (17, false) => simd.vectorize(#[inline(always)] || pass_17::<S, false>(simd, pass, frame, units, positions)),
        (17, true) => simd.vectorize(#[inline(always)] || pass_17::<S, true>(simd, pass, frame, units, positions)),
        (18, false) => simd.vectorize(#[inline(always)] || pass_18::<S, false>(simd, pass, frame, units, positions)),
        (18, true) => simd.vectorize(#[inline(always)] || pass_18::<S, true>(simd, pass, frame, units, positions)),
        (19, false) => simd.vectorize(#[inline(always)] || pass_19::<S, false>(simd, pass, frame, units, positions)),
        (19, true) => simd.vectorize(#[inline(always)] || pass_19::<S, true>(simd, pass, frame, units, positions)),
        (20, false) => simd.vectorize(#[inline(always)] || pass_20::<S, false>(simd, pass, frame, units, positions)),
        (20, true) => simd.vectorize(#[inline(always)] || pass_20::<S, true>(simd, pass, frame, units, positions)),
        (21, false) => simd.vectorize(#[inline(always)] || pass_21::<S, false>(simd, pass, frame, units, positions)),
        (21, true) => simd.vectorize(#[inline(always)] || pass_21::<S, true>(simd, pass, frame, units, positions)),
        (22, false) => simd.vectorize(#[inline(always)] || pass_22::<S, false>(simd, pass, frame, units, positions)),
        (22, true) => simd.vectorize(#[inline(always)] || pass_22::<S, true>(simd, pass, frame, units, positions)),
        (23, true) => simd.vectorize(#[inline(always)] || pass_23::<S, true>(simd, pass, frame, units, positions)),
        (24, true) => simd.vectorize(#[inline(always)] || pass_24::<S, true>(simd, pass, frame, units, positions)),
        (25, true) => simd.vectorize(#[inline(always)] || pass_25::<S, true>(simd, pass, frame, units, positions)),
        (26, true) => simd.vectorize(#[inline(always)] || pass_26::<S, true>(simd, pass, frame, units, positions)),
        (27, true) => simd.vectorize(#[inline(always)] || pass_27::<S, true>(simd, pass, frame, units, positions)),
        (28, true) => simd.vectorize(#[inline(always)] || pass_28::<S, true>(simd, pass, frame, units, positions)),
        (29, true) => simd.vectorize(#[inline(always)] || pass_29::<S, true>(simd, pass, frame, units, positions)),
        (30, true) => simd.vectorize(#[inline(always)] || pass_30::<S, true>(simd, pass, frame, units, positions)),
        (31, true) => simd.vectorize(#[inline(always)] || pass_31::<S, true>(simd, pass, frame, units, positions)),
        (32, true) => simd.vectorize(#[inline(always)] || pass_32::<S, true>(simd, pass, frame, units, positions)),
        (33, false) => simd.vectorize(#[inline(always)] || pass_33::<S, false>(simd, pass, frame, units, positions)),
        (33, true) => simd.vectorize(#[inline(always)] || pass_33::<S, true>(simd, pass, frame, units, positions)),
        (34, false) => simd.vectorize(#[inline(always)] || pass_34::<S, false>(simd, pass, frame, units, positions)),
        (34, true) => simd.vectorize(#[inline(always)] || pass_34::<S, true>(simd, pass, frame, units, positions)),
        (35, false) => simd.vectorize(#[inline(always)] || pass_35::<S, false>(simd, pass, frame, units, positions)),
        (35, true) => simd.vectorize(#[inline(always)] || pass_35::<S, true>(simd, pass, frame, units, positions)),
        (36, false) => simd.vectorize(#[inline(always)] || pass_36::<S, false>(simd, pass, frame, units, positions)),
        (36, true) => simd.vectorize(#[inline(always)] || pass_36::<S, true>(simd, pass, frame, units, positions)),
        (37, false) => simd.vectorize(#[inline(always)] || pass_37::<S, false>(simd, pass, frame, units, positions)),
        (37, true) => simd.vectorize(#[inline(always)] || pass_37::<S, true>(simd, pass, frame, units, positions)),
        _ => unreachable!("no other pass is printed"),
    }
}

/// With no call and on a copy of the frame, if it is among the commonest.
#[inline(always)]
pub(super) fn run_inlined<S: Simd>(simd: S, original: &Frame, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    match pass.printed {
        Some((0, true)) => pass_0::<S, true>(simd, pass, frame, units, positions),
        Some((1, true)) => pass_1::<S, true>(simd, pass, frame, units, positions),
        Some((2, true)) => pass_2::<S, true>(simd, pass, frame, units, positions),
        Some((3, true)) => pass_3::<S, true>(simd, pass, frame, units, positions),
        _ => super::pass::run(simd, pass, original, units, positions),
    }
}

#[inline(always)]
fn pass_0<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(2), Position, Tight(0, 1), Gradient));
        let y0 = at.target(Place(Own(0), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { known::tanh(simd, t0) } else { apply(simd, f1, t0) };
            y0.store(simd, lanes, t1);
        }
    }
}

#[inline(always)]
fn pass_1<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t0 = splat(simd, 1.0);
    let f4 = if USUAL { Linear } else { pass.function(4) };
    let f10 = if USUAL { Linear } else { pass.function(10) };
    let f14 = if USUAL { Linear } else { pass.function(14) };
    for at in frame.each(positions) {
        let s1 = at.source(Place(Own(3), Position, Tight(1, 3), Gradient));
        let s2 = at.source(Place(Own(2), Position, Tight(1, 3), Gradient));
        let s6 = at.source(Place(Own(3), Position, Tight(2, 3), Gradient));
        let s7 = at.source(Place(Own(3), Position, Tight(0, 3), Gradient));
        let s8 = at.source(Place(Own(2), Position, Tight(0, 3), Gradient));
        let s11 = at.source(Place(Own(2), Position, Tight(2, 3), Gradient));
        let s16 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(0), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t1 = s1.load(simd, lanes);
            let t2 = s2.load(simd, lanes);
            let t3 = t1 + t2;
            let t4 = if USUAL { math::sigmoid(simd, t3) } else { apply(simd, f4, t3) };
            let t5 = t0 - t4;
            let t6 = s6.load(simd, lanes);
            let t7 = s7.load(simd, lanes);
            let t8 = s8.load(simd, lanes);
            let t9 = t7 + t8;
            let t10 = if USUAL { math::sigmoid(simd, t9) } else { apply(simd, f10, t9) };
            let t11 = s11.load(simd, lanes);
            let t13 = t10.mul_add(t11, t6);
            let t14 = if USUAL { known::tanh(simd, t13) } else { apply(simd, f14, t13) };
            let t16 = s16.load(simd, lanes);
            let t17 = t4 * t16;
            let t18 = t5.mul_add(t14, t17);
            y0.store(simd, lanes, t18);
        }
    }
}

#[inline(always)]
fn pass_2<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    let f5 = if USUAL { Linear } else { pass.function(5) };
    let f7 = if USUAL { Linear } else { pass.function(7) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s2 = at.source(Place(Own(1), Previous, Whole(0, 1), Plain));
        let s4 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s6 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let y0 = at.target(Place(Own(1), Slot, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { math::sigmoid(simd, t0) } else { apply(simd, f1, t0) };
            let t2 = s2.load(simd, lanes);
            let t4 = s4.load(simd, lanes);
            let t5 = if USUAL { math::sigmoid(simd, t4) } else { apply(simd, f5, t4) };
            let t6 = s6.load(simd, lanes);
            let t7 = if USUAL { known::tanh(simd, t6) } else { apply(simd, f7, t6) };
            let t8 = t5 * t7;
            let t9 = t1.mul_add(t2, t8);
            y0.store(simd, lanes, t9);
        }
    }
}

#[inline(always)]
fn pass_3<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    let f3 = if USUAL { Linear } else { pass.function(3) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let s2 = at.source(Place(Own(1), Slot, Whole(0, 1), State));
        let y0 = at.target(Place(Own(0), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { math::sigmoid(simd, t0) } else { apply(simd, f1, t0) };
            let t2 = s2.load(simd, lanes);
            let t3 = if USUAL { known::tanh(simd, t2) } else { apply(simd, f3, t2) };
            let t4 = t1 * t3;
            y0.store(simd, lanes, t4);
        }
    }
}

#[inline(always)]
fn pass_4<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(3), Position, Tight(0, 4), Gradient));
        let s1 = at.source(Place(Own(3), Position, Tight(1, 4), Gradient));
        let s3 = at.source(Place(Own(3), Position, Tight(2, 4), Gradient));
        let s5 = at.source(Place(Own(3), Position, Tight(3, 4), Gradient));
        let s7 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s8 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s10 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let s12 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let y0 = at.target(Place(Own(4), Position, Scalar(0), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(4), Position, Scalar(2), Plain));
        let mut total1 = splat(simd, 0.0);
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = s1.load(simd, lanes);
            let t2 = t0 + t1;
            let t3 = s3.load(simd, lanes);
            let t4 = t2 + t3;
            let t5 = s5.load(simd, lanes);
            let t6 = t4 + t5;
            let t7 = s7.load(simd, lanes);
            let t8 = s8.load(simd, lanes);
            let t9 = t7 + t8;
            let t10 = s10.load(simd, lanes);
            let t11 = t9 + t10;
            let t12 = s12.load(simd, lanes);
            let t13 = t11 + t12;
            lanes.add(simd, &mut total0, t6);
            lanes.add(simd, &mut total1, t13);
        }
        y0.store_mean::<S>(total0, units);
        y1.store_mean::<S>(total1, units);
    }
}

#[inline(always)]
fn pass_5<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t2 = splat(simd, pass.number(2));
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(3), Position, Tight(0, 4), Gradient));
        let s1 = at.source(Place(Own(4), Position, Scalar(0), Plain));
        let t1 = s1.scalar(simd);
        let t3 = t1 * t2;
        let s6 = at.source(Place(Own(3), Position, Tight(1, 4), Gradient));
        let s10 = at.source(Place(Own(3), Position, Tight(2, 4), Gradient));
        let s14 = at.source(Place(Own(3), Position, Tight(3, 4), Gradient));
        let s18 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s19 = at.source(Place(Own(4), Position, Scalar(2), Plain));
        let t19 = s19.scalar(simd);
        let t20 = t19 * t2;
        let s23 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s27 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let s31 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let y0 = at.target(Place(Own(4), Position, Scalar(1), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(4), Position, Scalar(3), Plain));
        let mut total1 = splat(simd, 0.0);
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t4 = t0 - t3;
            let t6 = s6.load(simd, lanes);
            let t7 = t6 - t3;
            let t8 = t7 * t7;
            let t9 = t4.mul_add(t4, t8);
            let t10 = s10.load(simd, lanes);
            let t11 = t10 - t3;
            let t13 = t11.mul_add(t11, t9);
            let t14 = s14.load(simd, lanes);
            let t15 = t14 - t3;
            let t17 = t15.mul_add(t15, t13);
            let t18 = s18.load(simd, lanes);
            let t21 = t18 - t20;
            let t23 = s23.load(simd, lanes);
            let t24 = t23 - t20;
            let t25 = t24 * t24;
            let t26 = t21.mul_add(t21, t25);
            let t27 = s27.load(simd, lanes);
            let t28 = t27 - t20;
            let t30 = t28.mul_add(t28, t26);
            let t31 = s31.load(simd, lanes);
            let t32 = t31 - t20;
            let t34 = t32.mul_add(t32, t30);
            lanes.add(simd, &mut total0, t17);
            lanes.add(simd, &mut total1, t34);
        }
        y0.store_mean::<S>(total0, units);
        y1.store_mean::<S>(total1, units);
    }
}

#[inline(always)]
fn pass_6<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t2 = splat(simd, pass.number(2));
    let t5 = splat(simd, 1.0);
    let t8 = splat(simd, pass.number(8));
    let f10 = if USUAL { Linear } else { pass.function(10) };
    let f22 = if USUAL { Linear } else { pass.function(22) };
    let f30 = if USUAL { Linear } else { pass.function(30) };
    let f46 = if USUAL { Linear } else { pass.function(46) };
    let f60 = if USUAL { Linear } else { pass.function(60) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(3), Position, Tight(1, 4), Gradient));
        let s1 = at.source(Place(Own(4), Position, Scalar(0), Plain));
        let t1 = s1.scalar(simd);
        let t3 = t1 * t2;
        let s6 = at.source(Place(Own(4), Position, Scalar(1), Plain));
        let t6 = s6.scalar(simd);
        let t9 = t6.mul_add(t2, t8);
        let t10 = if USUAL { known::sqrt(simd, t9) } else { apply(simd, f10, t9) };
        let t11 = t5 / t10;
        let s13 = at.source(Place(Read(2), Fixed(1), Whole(0, 1), Plain));
        let s15 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s16 = at.source(Place(Own(4), Position, Scalar(2), Plain));
        let t16 = s16.scalar(simd);
        let t17 = t16 * t2;
        let s19 = at.source(Place(Own(4), Position, Scalar(3), Plain));
        let t19 = s19.scalar(simd);
        let t21 = t19.mul_add(t2, t8);
        let t22 = if USUAL { known::sqrt(simd, t21) } else { apply(simd, f22, t21) };
        let t23 = t5 / t22;
        let s25 = at.source(Place(Read(2), Fixed(5), Whole(0, 1), Plain));
        let s27 = at.source(Place(Read(2), Fixed(9), Whole(0, 1), Plain));
        let s31 = at.source(Place(Own(1), Previous, Whole(0, 1), Plain));
        let s33 = at.source(Place(Own(3), Position, Tight(0, 4), Gradient));
        let s36 = at.source(Place(Read(2), Fixed(0), Whole(0, 1), Plain));
        let s38 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s41 = at.source(Place(Read(2), Fixed(4), Whole(0, 1), Plain));
        let s43 = at.source(Place(Read(2), Fixed(8), Whole(0, 1), Plain));
        let s47 = at.source(Place(Own(3), Position, Tight(2, 4), Gradient));
        let s50 = at.source(Place(Read(2), Fixed(2), Whole(0, 1), Plain));
        let s52 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let s55 = at.source(Place(Read(2), Fixed(6), Whole(0, 1), Plain));
        let s57 = at.source(Place(Read(2), Fixed(10), Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(4), Position, Scalar(4), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(1), Slot, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t4 = t0 - t3;
            let t12 = t4 * t11;
            let t13 = s13.load(simd, lanes);
            let t15 = s15.load(simd, lanes);
            let t18 = t15 - t17;
            let t24 = t18 * t23;
            let t25 = s25.load(simd, lanes);
            let t27 = s27.load(simd, lanes);
            let t28 = t24.mul_add(t25, t27);
            let t29 = t12.mul_add(t13, t28);
            let t30 = if USUAL { math::sigmoid(simd, t29) } else { apply(simd, f30, t29) };
            let t31 = s31.load(simd, lanes);
            let t33 = s33.load(simd, lanes);
            let t34 = t33 - t3;
            let t35 = t34 * t11;
            let t36 = s36.load(simd, lanes);
            let t38 = s38.load(simd, lanes);
            let t39 = t38 - t17;
            let t40 = t39 * t23;
            let t41 = s41.load(simd, lanes);
            let t43 = s43.load(simd, lanes);
            let t44 = t40.mul_add(t41, t43);
            let t45 = t35.mul_add(t36, t44);
            let t46 = if USUAL { math::sigmoid(simd, t45) } else { apply(simd, f46, t45) };
            let t47 = s47.load(simd, lanes);
            let t48 = t47 - t3;
            let t49 = t48 * t11;
            let t50 = s50.load(simd, lanes);
            let t52 = s52.load(simd, lanes);
            let t53 = t52 - t17;
            let t54 = t53 * t23;
            let t55 = s55.load(simd, lanes);
            let t57 = s57.load(simd, lanes);
            let t58 = t54.mul_add(t55, t57);
            let t59 = t49.mul_add(t50, t58);
            let t60 = if USUAL { known::tanh(simd, t59) } else { apply(simd, f60, t59) };
            let t61 = t46 * t60;
            let t62 = t30.mul_add(t31, t61);
            lanes.add(simd, &mut total0, t62);
            y1.store(simd, lanes, t62);
        }
        y0.store_mean::<S>(total0, units);
    }
}

#[inline(always)]
fn pass_7<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(1), Slot, Whole(0, 1), State));
        let s1 = at.source(Place(Own(4), Position, Scalar(4), Plain));
        let t1 = s1.scalar(simd);
        let y0 = at.target(Place(Own(4), Position, Scalar(5), Plain));
        let mut total0 = splat(simd, 0.0);
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t2 = t0 - t1;
            let t3 = t2 * t2;
            lanes.add(simd, &mut total0, t3);
        }
        y0.store_mean::<S>(total0, units);
    }
}

#[inline(always)]
fn pass_8<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t2 = splat(simd, pass.number(2));
    let t5 = splat(simd, 1.0);
    let t8 = splat(simd, pass.number(8));
    let f10 = if USUAL { Linear } else { pass.function(10) };
    let f22 = if USUAL { Linear } else { pass.function(22) };
    let f30 = if USUAL { Linear } else { pass.function(30) };
    let f36 = if USUAL { Linear } else { pass.function(36) };
    let f43 = if USUAL { Linear } else { pass.function(43) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(3), Position, Tight(3, 4), Gradient));
        let s1 = at.source(Place(Own(4), Position, Scalar(0), Plain));
        let t1 = s1.scalar(simd);
        let t3 = t1 * t2;
        let s6 = at.source(Place(Own(4), Position, Scalar(1), Plain));
        let t6 = s6.scalar(simd);
        let t9 = t6.mul_add(t2, t8);
        let t10 = if USUAL { known::sqrt(simd, t9) } else { apply(simd, f10, t9) };
        let t11 = t5 / t10;
        let s13 = at.source(Place(Read(2), Fixed(3), Whole(0, 1), Plain));
        let s15 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let s16 = at.source(Place(Own(4), Position, Scalar(2), Plain));
        let t16 = s16.scalar(simd);
        let t17 = t16 * t2;
        let s19 = at.source(Place(Own(4), Position, Scalar(3), Plain));
        let t19 = s19.scalar(simd);
        let t21 = t19.mul_add(t2, t8);
        let t22 = if USUAL { known::sqrt(simd, t21) } else { apply(simd, f22, t21) };
        let t23 = t5 / t22;
        let s25 = at.source(Place(Read(2), Fixed(7), Whole(0, 1), Plain));
        let s27 = at.source(Place(Read(2), Fixed(11), Whole(0, 1), Plain));
        let s31 = at.source(Place(Own(1), Slot, Whole(0, 1), State));
        let s32 = at.source(Place(Own(4), Position, Scalar(4), Plain));
        let t32 = s32.scalar(simd);
        let s34 = at.source(Place(Own(4), Position, Scalar(5), Plain));
        let t34 = s34.scalar(simd);
        let t35 = t34 + t8;
        let t36 = if USUAL { known::sqrt(simd, t35) } else { apply(simd, f36, t35) };
        let t37 = t5 / t36;
        let s39 = at.source(Place(Read(2), Fixed(12), Whole(0, 1), Plain));
        let s41 = at.source(Place(Read(2), Fixed(13), Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(0), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t4 = t0 - t3;
            let t12 = t4 * t11;
            let t13 = s13.load(simd, lanes);
            let t15 = s15.load(simd, lanes);
            let t18 = t15 - t17;
            let t24 = t18 * t23;
            let t25 = s25.load(simd, lanes);
            let t27 = s27.load(simd, lanes);
            let t28 = t24.mul_add(t25, t27);
            let t29 = t12.mul_add(t13, t28);
            let t30 = if USUAL { math::sigmoid(simd, t29) } else { apply(simd, f30, t29) };
            let t31 = s31.load(simd, lanes);
            let t33 = t31 - t32;
            let t38 = t33 * t37;
            let t39 = s39.load(simd, lanes);
            let t41 = s41.load(simd, lanes);
            let t42 = t38.mul_add(t39, t41);
            let t43 = if USUAL { known::tanh(simd, t42) } else { apply(simd, f43, t42) };
            let t44 = t30 * t43;
            y0.store(simd, lanes, t44);
        }
    }
}

#[inline(always)]
fn pass_9<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(3), Position, Tight(0, 3), Gradient));
        let s1 = at.source(Place(Own(3), Position, Tight(1, 3), Gradient));
        let s3 = at.source(Place(Own(2), Position, Tight(0, 3), Gradient));
        let s4 = at.source(Place(Own(2), Position, Tight(1, 3), Gradient));
        let s6 = at.source(Place(Own(3), Position, Tight(2, 3), Gradient));
        let s7 = at.source(Place(Own(2), Position, Tight(2, 3), Gradient));
        let y0 = at.target(Place(Own(4), Position, Scalar(0), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(4), Position, Scalar(2), Plain));
        let mut total1 = splat(simd, 0.0);
        let y2 = at.target(Place(Own(4), Position, Scalar(4), Plain));
        let mut total2 = splat(simd, 0.0);
        let y3 = at.target(Place(Own(4), Position, Scalar(6), Plain));
        let mut total3 = splat(simd, 0.0);
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = s1.load(simd, lanes);
            let t2 = t0 + t1;
            let t3 = s3.load(simd, lanes);
            let t4 = s4.load(simd, lanes);
            let t5 = t3 + t4;
            let t6 = s6.load(simd, lanes);
            let t7 = s7.load(simd, lanes);
            lanes.add(simd, &mut total0, t2);
            lanes.add(simd, &mut total1, t5);
            lanes.add(simd, &mut total2, t6);
            lanes.add(simd, &mut total3, t7);
        }
        y0.store_mean::<S>(total0, units);
        y1.store_mean::<S>(total1, units);
        y2.store_mean::<S>(total2, units);
        y3.store_mean::<S>(total3, units);
    }
}

#[inline(always)]
fn pass_10<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t2 = splat(simd, pass.number(2));
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(3), Position, Tight(0, 3), Gradient));
        let s1 = at.source(Place(Own(4), Position, Scalar(0), Plain));
        let t1 = s1.scalar(simd);
        let t3 = t1 * t2;
        let s6 = at.source(Place(Own(3), Position, Tight(1, 3), Gradient));
        let s10 = at.source(Place(Own(2), Position, Tight(0, 3), Gradient));
        let s11 = at.source(Place(Own(4), Position, Scalar(2), Plain));
        let t11 = s11.scalar(simd);
        let t12 = t11 * t2;
        let s15 = at.source(Place(Own(2), Position, Tight(1, 3), Gradient));
        let s19 = at.source(Place(Own(3), Position, Tight(2, 3), Gradient));
        let s20 = at.source(Place(Own(4), Position, Scalar(4), Plain));
        let t20 = s20.scalar(simd);
        let s23 = at.source(Place(Own(2), Position, Tight(2, 3), Gradient));
        let s24 = at.source(Place(Own(4), Position, Scalar(6), Plain));
        let t24 = s24.scalar(simd);
        let y0 = at.target(Place(Own(4), Position, Scalar(1), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(4), Position, Scalar(3), Plain));
        let mut total1 = splat(simd, 0.0);
        let y2 = at.target(Place(Own(4), Position, Scalar(5), Plain));
        let mut total2 = splat(simd, 0.0);
        let y3 = at.target(Place(Own(4), Position, Scalar(7), Plain));
        let mut total3 = splat(simd, 0.0);
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t4 = t0 - t3;
            let t6 = s6.load(simd, lanes);
            let t7 = t6 - t3;
            let t8 = t7 * t7;
            let t9 = t4.mul_add(t4, t8);
            let t10 = s10.load(simd, lanes);
            let t13 = t10 - t12;
            let t15 = s15.load(simd, lanes);
            let t16 = t15 - t12;
            let t17 = t16 * t16;
            let t18 = t13.mul_add(t13, t17);
            let t19 = s19.load(simd, lanes);
            let t21 = t19 - t20;
            let t22 = t21 * t21;
            let t23 = s23.load(simd, lanes);
            let t25 = t23 - t24;
            let t26 = t25 * t25;
            lanes.add(simd, &mut total0, t9);
            lanes.add(simd, &mut total1, t18);
            lanes.add(simd, &mut total2, t22);
            lanes.add(simd, &mut total3, t26);
        }
        y0.store_mean::<S>(total0, units);
        y1.store_mean::<S>(total1, units);
        y2.store_mean::<S>(total2, units);
        y3.store_mean::<S>(total3, units);
    }
}

#[inline(always)]
fn pass_11<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t0 = splat(simd, 1.0);
    let t3 = splat(simd, pass.number(3));
    let t8 = splat(simd, pass.number(8));
    let f10 = if USUAL { Linear } else { pass.function(10) };
    let f22 = if USUAL { Linear } else { pass.function(22) };
    let f30 = if USUAL { Linear } else { pass.function(30) };
    let f39 = if USUAL { Linear } else { pass.function(39) };
    let f59 = if USUAL { Linear } else { pass.function(59) };
    let f65 = if USUAL { Linear } else { pass.function(65) };
    let f74 = if USUAL { Linear } else { pass.function(74) };
    for at in frame.each(positions) {
        let s1 = at.source(Place(Own(3), Position, Tight(1, 3), Gradient));
        let s2 = at.source(Place(Own(4), Position, Scalar(0), Plain));
        let t2 = s2.scalar(simd);
        let t4 = t2 * t3;
        let s6 = at.source(Place(Own(4), Position, Scalar(1), Plain));
        let t6 = s6.scalar(simd);
        let t9 = t6.mul_add(t3, t8);
        let t10 = if USUAL { known::sqrt(simd, t9) } else { apply(simd, f10, t9) };
        let t11 = t0 / t10;
        let s13 = at.source(Place(Read(2), Fixed(1), Whole(0, 1), Plain));
        let s15 = at.source(Place(Own(2), Position, Tight(1, 3), Gradient));
        let s16 = at.source(Place(Own(4), Position, Scalar(2), Plain));
        let t16 = s16.scalar(simd);
        let t17 = t16 * t3;
        let s19 = at.source(Place(Own(4), Position, Scalar(3), Plain));
        let t19 = s19.scalar(simd);
        let t21 = t19.mul_add(t3, t8);
        let t22 = if USUAL { known::sqrt(simd, t21) } else { apply(simd, f22, t21) };
        let t23 = t0 / t22;
        let s25 = at.source(Place(Read(2), Fixed(3), Whole(0, 1), Plain));
        let s27 = at.source(Place(Read(2), Fixed(5), Whole(0, 1), Plain));
        let s32 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let s34 = at.source(Place(Own(3), Position, Tight(2, 3), Gradient));
        let s35 = at.source(Place(Own(4), Position, Scalar(4), Plain));
        let t35 = s35.scalar(simd);
        let s37 = at.source(Place(Own(4), Position, Scalar(5), Plain));
        let t37 = s37.scalar(simd);
        let t38 = t37 + t8;
        let t39 = if USUAL { known::sqrt(simd, t38) } else { apply(simd, f39, t38) };
        let t40 = t0 / t39;
        let s42 = at.source(Place(Read(2), Fixed(6), Whole(0, 1), Plain));
        let s44 = at.source(Place(Read(2), Fixed(8), Whole(0, 1), Plain));
        let s46 = at.source(Place(Own(3), Position, Tight(0, 3), Gradient));
        let s49 = at.source(Place(Read(2), Fixed(0), Whole(0, 1), Plain));
        let s51 = at.source(Place(Own(2), Position, Tight(0, 3), Gradient));
        let s54 = at.source(Place(Read(2), Fixed(2), Whole(0, 1), Plain));
        let s56 = at.source(Place(Read(2), Fixed(4), Whole(0, 1), Plain));
        let s60 = at.source(Place(Own(2), Position, Tight(2, 3), Gradient));
        let s61 = at.source(Place(Own(4), Position, Scalar(6), Plain));
        let t61 = s61.scalar(simd);
        let s63 = at.source(Place(Own(4), Position, Scalar(7), Plain));
        let t63 = s63.scalar(simd);
        let t64 = t63 + t8;
        let t65 = if USUAL { known::sqrt(simd, t64) } else { apply(simd, f65, t64) };
        let t66 = t0 / t65;
        let s68 = at.source(Place(Read(2), Fixed(7), Whole(0, 1), Plain));
        let s70 = at.source(Place(Read(2), Fixed(9), Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(0), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t1 = s1.load(simd, lanes);
            let t5 = t1 - t4;
            let t12 = t5 * t11;
            let t13 = s13.load(simd, lanes);
            let t15 = s15.load(simd, lanes);
            let t18 = t15 - t17;
            let t24 = t18 * t23;
            let t25 = s25.load(simd, lanes);
            let t27 = s27.load(simd, lanes);
            let t28 = t24.mul_add(t25, t27);
            let t29 = t12.mul_add(t13, t28);
            let t30 = if USUAL { math::sigmoid(simd, t29) } else { apply(simd, f30, t29) };
            let t31 = t0 - t30;
            let t32 = s32.load(simd, lanes);
            let t34 = s34.load(simd, lanes);
            let t36 = t34 - t35;
            let t41 = t36 * t40;
            let t42 = s42.load(simd, lanes);
            let t44 = s44.load(simd, lanes);
            let t45 = t41.mul_add(t42, t44);
            let t46 = s46.load(simd, lanes);
            let t47 = t46 - t4;
            let t48 = t47 * t11;
            let t49 = s49.load(simd, lanes);
            let t51 = s51.load(simd, lanes);
            let t52 = t51 - t17;
            let t53 = t52 * t23;
            let t54 = s54.load(simd, lanes);
            let t56 = s56.load(simd, lanes);
            let t57 = t53.mul_add(t54, t56);
            let t58 = t48.mul_add(t49, t57);
            let t59 = if USUAL { math::sigmoid(simd, t58) } else { apply(simd, f59, t58) };
            let t60 = s60.load(simd, lanes);
            let t62 = t60 - t61;
            let t67 = t62 * t66;
            let t68 = s68.load(simd, lanes);
            let t70 = s70.load(simd, lanes);
            let t71 = t67.mul_add(t68, t70);
            let t73 = t59.mul_add(t71, t45);
            let t74 = if USUAL { known::tanh(simd, t73) } else { apply(simd, f74, t73) };
            let t75 = t30 * t74;
            let t76 = t31.mul_add(t32, t75);
            y0.store(simd, lanes, t76);
        }
    }
}

#[inline(always)]
fn pass_12<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t2 = splat(simd, 0.0);
    let f5 = if USUAL { Linear } else { pass.function(5) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(1), Previous, Whole(1, 3), Plain));
        let s1 = at.source(Place(Own(1), Previous, Whole(2, 3), Plain));
        let s3 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s7 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let y0 = at.target(Place(Own(1), Slot, Whole(2, 3), State));
        let y1 = at.target(Place(Own(4), InStep, Whole(0, 1), Plain));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = s1.load(simd, lanes);
            let t3 = s3.load(simd, lanes);
            let t4 = t2 - t3;
            let t5 = if USUAL { known::softplus(simd, t4) } else { apply(simd, f5, t4) };
            let t6 = t1 - t5;
            let t7 = s7.load(simd, lanes);
            let t8 = t0.simd_gt(0.0).select(t6, t7);
            let t9 = arithmetic::<S>(Maximum, t8, t7);
            y0.store(simd, lanes, t9);
            y1.store(simd, lanes, t8);
        }
    }
}

#[inline(always)]
fn pass_13<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    let f5 = if USUAL { Linear } else { pass.function(5) };
    let f10 = if USUAL { Linear } else { pass.function(10) };
    let f12 = if USUAL { Linear } else { pass.function(12) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let s2 = at.source(Place(Own(4), InStep, Whole(0, 1), Plain));
        let s3 = at.source(Place(Own(1), Slot, Whole(2, 3), State));
        let s6 = at.source(Place(Own(1), Previous, Whole(0, 3), Plain));
        let s8 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s11 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let s16 = at.source(Place(Own(1), Previous, Whole(1, 3), Plain));
        let y0 = at.target(Place(Own(0), Position, Whole(0, 1), State));
        let y1 = at.target(Place(Own(1), Slot, Whole(0, 3), State));
        let y2 = at.target(Place(Own(1), Slot, Whole(1, 3), State));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { math::sigmoid(simd, t0) } else { apply(simd, f1, t0) };
            let t2 = s2.load(simd, lanes);
            let t3 = s3.load(simd, lanes);
            let t4 = t2 - t3;
            let t5 = if USUAL { known::exp(simd, t4) } else { apply(simd, f5, t4) };
            let t6 = s6.load(simd, lanes);
            let t8 = s8.load(simd, lanes);
            let t9 = t8 - t3;
            let t10 = if USUAL { known::exp(simd, t9) } else { apply(simd, f10, t9) };
            let t11 = s11.load(simd, lanes);
            let t12 = if USUAL { known::tanh(simd, t11) } else { apply(simd, f12, t11) };
            let t13 = t10 * t12;
            let t14 = t5.mul_add(t6, t13);
            let t15 = t1 * t14;
            let t16 = s16.load(simd, lanes);
            let t18 = t5.mul_add(t16, t10);
            let t19 = t15 / t18;
            y0.store(simd, lanes, t19);
            y1.store(simd, lanes, t14);
            y2.store(simd, lanes, t18);
        }
    }
}

#[inline(always)]
fn pass_14<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t0 = splat(simd, 1.0);
    let f2 = if USUAL { Linear } else { pass.function(2) };
    for at in frame.each(positions) {
        let s1 = at.source(Place(Own(2), Position, Tight(0, 2), Gradient));
        let s4 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let s6 = at.source(Place(Own(2), Position, Tight(1, 2), Gradient));
        let y0 = at.target(Place(Own(0), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t1 = s1.load(simd, lanes);
            let t2 = if USUAL { math::sigmoid(simd, t1) } else { apply(simd, f2, t1) };
            let t3 = t0 - t2;
            let t4 = s4.load(simd, lanes);
            let t6 = s6.load(simd, lanes);
            let t7 = t2 * t6;
            let t8 = t3.mul_add(t4, t7);
            y0.store(simd, lanes, t8);
        }
    }
}

#[inline(always)]
fn pass_15<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f5 = if USUAL { Linear } else { pass.function(5) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(2), Position, Tight(0, 1), Gradient));
        let s1 = at.source(Place(Read(2), Fixed(0), Whole(0, 1), Plain));
        let s2 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(0), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = s1.load(simd, lanes);
            let t2 = s2.load(simd, lanes);
            let t4 = t1.mul_add(t2, t0);
            let t5 = if USUAL { known::relu(simd, t4) } else { apply(simd, f5, t4) };
            y0.store(simd, lanes, t5);
        }
    }
}

#[inline(always)]
fn pass_16<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(2), Position, Tight(0, 2), Gradient));
        let s2 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(4), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { math::sigmoid(simd, t0) } else { apply(simd, f1, t0) };
            let t2 = s2.load(simd, lanes);
            let t3 = t1 * t2;
            y0.store(simd, lanes, t3);
        }
    }
}

#[inline(always)]
fn pass_17<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t0 = splat(simd, 1.0);
    let f2 = if USUAL { Linear } else { pass.function(2) };
    let f5 = if USUAL { Linear } else { pass.function(5) };
    for at in frame.each(positions) {
        let s1 = at.source(Place(Own(2), Position, Tight(1, 2), Gradient));
        let s4 = at.source(Place(Own(3), Position, Tight(0, 1), Gradient));
        let s7 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(0), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t1 = s1.load(simd, lanes);
            let t2 = if USUAL { math::sigmoid(simd, t1) } else { apply(simd, f2, t1) };
            let t3 = t0 - t2;
            let t4 = s4.load(simd, lanes);
            let t5 = if USUAL { known::tanh(simd, t4) } else { apply(simd, f5, t4) };
            let t7 = s7.load(simd, lanes);
            let t8 = t2 * t7;
            let t9 = t3.mul_add(t5, t8);
            y0.store(simd, lanes, t9);
        }
    }
}

#[inline(always)]
fn pass_18<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    let f5 = if USUAL { Linear } else { pass.function(5) };
    let f7 = if USUAL { Linear } else { pass.function(7) };
    let f11 = if USUAL { Linear } else { pass.function(11) };
    let f12 = if USUAL { Linear } else { pass.function(12) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s2 = at.source(Place(Own(1), Previous, Whole(0, 1), Plain));
        let s4 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s6 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let s10 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let y0 = at.target(Place(Own(1), Slot, Whole(0, 1), State));
        let y1 = at.target(Place(Own(4), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { math::sigmoid(simd, t0) } else { apply(simd, f1, t0) };
            let t2 = s2.load(simd, lanes);
            let t4 = s4.load(simd, lanes);
            let t5 = if USUAL { math::sigmoid(simd, t4) } else { apply(simd, f5, t4) };
            let t6 = s6.load(simd, lanes);
            let t7 = if USUAL { known::tanh(simd, t6) } else { apply(simd, f7, t6) };
            let t8 = t5 * t7;
            let t9 = t1.mul_add(t2, t8);
            let t10 = s10.load(simd, lanes);
            let t11 = if USUAL { math::sigmoid(simd, t10) } else { apply(simd, f11, t10) };
            let t12 = if USUAL { known::tanh(simd, t9) } else { apply(simd, f12, t9) };
            let t13 = t11 * t12;
            y0.store(simd, lanes, t9);
            y1.store(simd, lanes, t13);
        }
    }
}

#[inline(always)]
fn pass_19<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(3), Position, Tight(0, 1), Gradient));
        let y0 = at.target(Place(Own(0), Position, Whole(0, 1), State));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            y0.store(simd, lanes, t0);
        }
    }
}

#[inline(always)]
fn pass_20<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f3 = if USUAL { Linear } else { pass.function(3) };
    for at in frame.each(positions) {
        at.prefetch(Place(Own(2), Position, Tight(0, 1), Gradient), units);
        at.prefetch(Place(Read(0), Slot, Whole(0, 1), Plain), units);
        at.prefetch(Place(Own(0), Slot, Whole(0, 1), Plain), units);
        let s0 = at.source(Place(Own(2), Position, Tight(0, 1), Gradient));
        let s1 = at.source(Place(Read(0), Slot, Whole(0, 1), Plain));
        let s2 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(2), Position, Tight(0, 1), Gradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = s1.load(simd, lanes);
            let t2 = s2.load(simd, lanes);
            let t3 = t2 * if USUAL { known::tanh_derivative(simd, t1) } else { derivative(simd, f3, t0, t1) };
            y0.store(simd, lanes, t3);
        }
    }
}

#[inline(always)]
fn pass_21<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f3 = if USUAL { Linear } else { pass.function(3) };
    let f8 = if USUAL { Linear } else { pass.function(8) };
    let t10 = splat(simd, 1.0);
    let f14 = if USUAL { Linear } else { pass.function(14) };
    let f17 = if USUAL { Linear } else { pass.function(17) };
    let f19 = if USUAL { Linear } else { pass.function(19) };
    let t22 = splat(simd, 0.0);
    let f26 = if USUAL { Linear } else { pass.function(26) };
    for at in frame.each(positions) {
        at.prefetch(Place(Own(3), Position, Tight(0, 3), Gradient), units);
        at.prefetch(Place(Own(2), Position, Tight(0, 3), Gradient), units);
        at.prefetch(Place(Own(0), Slot, Whole(0, 1), Plain), units);
        let s0 = at.source(Place(Own(3), Position, Tight(0, 3), Gradient));
        let s1 = at.source(Place(Own(2), Position, Tight(0, 3), Gradient));
        let s4 = at.source(Place(Own(3), Position, Tight(2, 3), Gradient));
        let s5 = at.source(Place(Own(2), Position, Tight(2, 3), Gradient));
        let s9 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let s11 = at.source(Place(Own(3), Position, Tight(1, 3), Gradient));
        let s12 = at.source(Place(Own(2), Position, Tight(1, 3), Gradient));
        let s20 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(2), Position, Tight(0, 3), Gradient));
        let y1 = at.target(Place(Own(2), Position, Tight(1, 3), Gradient));
        let y2 = at.target(Place(Own(2), Position, Tight(2, 3), Gradient));
        let y3 = at.target(Place(Own(3), Position, Tight(0, 3), Gradient));
        let y4 = at.target(Place(Own(3), Position, Tight(1, 3), Gradient));
        let y5 = at.target(Place(Own(3), Position, Tight(2, 3), Gradient));
        let y6 = at.target(Place(Own(0), Previous, Whole(0, 1), AddGradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = s1.load(simd, lanes);
            let t2 = t0 + t1;
            let t3 = if USUAL { math::sigmoid(simd, t2) } else { apply(simd, f3, t2) };
            let t4 = s4.load(simd, lanes);
            let t5 = s5.load(simd, lanes);
            let t7 = t3.mul_add(t5, t4);
            let t8 = if USUAL { known::tanh(simd, t7) } else { apply(simd, f8, t7) };
            let t9 = s9.load(simd, lanes);
            let t11 = s11.load(simd, lanes);
            let t12 = s12.load(simd, lanes);
            let t13 = t11 + t12;
            let t14 = if USUAL { math::sigmoid(simd, t13) } else { apply(simd, f14, t13) };
            let t15 = t10 - t14;
            let t16 = t9 * t15;
            let t17 = t16 * if USUAL { known::tanh_derivative(simd, t8) } else { derivative(simd, f17, t7, t8) };
            let t18 = t17 * t5;
            let t19 = t18 * if USUAL { known::sigmoid_derivative(simd, t3) } else { derivative(simd, f19, t2, t3) };
            let t20 = s20.load(simd, lanes);
            let t23 = t9 * t8;
            let t24 = t22 - t23;
            let t25 = t9.mul_add(t20, t24);
            let t26 = t25 * if USUAL { known::sigmoid_derivative(simd, t14) } else { derivative(simd, f26, t13, t14) };
            let t27 = t17 * t3;
            let t28 = t9 * t14;
            y0.store(simd, lanes, t19);
            y1.store(simd, lanes, t26);
            y2.store(simd, lanes, t27);
            y3.store(simd, lanes, t19);
            y4.store(simd, lanes, t26);
            y5.store(simd, lanes, t17);
            y6.store(simd, lanes, t28);
        }
    }
}

#[inline(always)]
fn pass_22<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    let f4 = if USUAL { Linear } else { pass.function(4) };
    let f7 = if USUAL { Linear } else { pass.function(7) };
    let f9 = if USUAL { Linear } else { pass.function(9) };
    let f12 = if USUAL { Linear } else { pass.function(12) };
    let f14 = if USUAL { Linear } else { pass.function(14) };
    let f16 = if USUAL { Linear } else { pass.function(16) };
    let f19 = if USUAL { Linear } else { pass.function(19) };
    let f21 = if USUAL { Linear } else { pass.function(21) };
    let f23 = if USUAL { Linear } else { pass.function(23) };
    for at in frame.each(positions) {
        at.prefetch(Place(Own(2), Position, Tight(0, 4), Gradient), units);
        at.prefetch(Place(Read(1), Slot, Whole(0, 1), Plain), units);
        at.prefetch(Place(Own(0), Slot, Whole(0, 1), Plain), units);
        let s0 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s2 = at.source(Place(Own(1), Batch, Whole(0, 1), CarryGradient));
        let s3 = at.source(Place(Read(1), Slot, Whole(0, 1), Plain));
        let s5 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let s6 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let s11 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let s15 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s17 = at.source(Place(Read(1), Previous, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(2), Position, Tight(0, 4), Gradient));
        let y1 = at.target(Place(Own(2), Position, Tight(1, 4), Gradient));
        let y2 = at.target(Place(Own(2), Position, Tight(2, 4), Gradient));
        let y3 = at.target(Place(Own(2), Position, Tight(3, 4), Gradient));
        let y4 = at.target(Place(Own(1), Batch, Whole(0, 1), CarryGradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { math::sigmoid(simd, t0) } else { apply(simd, f1, t0) };
            let t2 = s2.load(simd, lanes);
            let t3 = s3.load(simd, lanes);
            let t4 = if USUAL { known::tanh(simd, t3) } else { apply(simd, f4, t3) };
            let t5 = s5.load(simd, lanes);
            let t6 = s6.load(simd, lanes);
            let t7 = if USUAL { math::sigmoid(simd, t6) } else { apply(simd, f7, t6) };
            let t8 = t5 * t7;
            let t9 = t8 * if USUAL { known::tanh_derivative(simd, t4) } else { derivative(simd, f9, t3, t4) };
            let t10 = t2 + t9;
            let t11 = s11.load(simd, lanes);
            let t12 = if USUAL { known::tanh(simd, t11) } else { apply(simd, f12, t11) };
            let t13 = t10 * t12;
            let t14 = t13 * if USUAL { known::sigmoid_derivative(simd, t1) } else { derivative(simd, f14, t0, t1) };
            let t15 = s15.load(simd, lanes);
            let t16 = if USUAL { math::sigmoid(simd, t15) } else { apply(simd, f16, t15) };
            let t17 = s17.load(simd, lanes);
            let t18 = t10 * t17;
            let t19 = t18 * if USUAL { known::sigmoid_derivative(simd, t16) } else { derivative(simd, f19, t15, t16) };
            let t20 = t10 * t1;
            let t21 = t20 * if USUAL { known::tanh_derivative(simd, t12) } else { derivative(simd, f21, t11, t12) };
            let t22 = t5 * t4;
            let t23 = t22 * if USUAL { known::sigmoid_derivative(simd, t7) } else { derivative(simd, f23, t6, t7) };
            let t24 = t10 * t16;
            y0.store(simd, lanes, t14);
            y1.store(simd, lanes, t19);
            y2.store(simd, lanes, t21);
            y3.store(simd, lanes, t23);
            y4.store(simd, lanes, t24);
        }
    }
}

#[inline(always)]
fn pass_23<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t3 = splat(simd, 1.0);
    let t5 = splat(simd, pass.number(5));
    let f7 = if USUAL { Linear } else { pass.function(7) };
    let f14 = if USUAL { Linear } else { pass.function(14) };
    let t18 = splat(simd, pass.number(18));
    let f24 = if USUAL { Linear } else { pass.function(24) };
    let f36 = if USUAL { Linear } else { pass.function(36) };
    let f44 = if USUAL { Linear } else { pass.function(44) };
    let f46 = if USUAL { Linear } else { pass.function(46) };
    let f50 = if USUAL { Linear } else { pass.function(50) };
    for at in frame.each(positions) {
        at.prefetch(Place(Read(1), Slot, Whole(0, 1), Plain), units);
        at.prefetch(Place(Own(0), Slot, Whole(0, 1), Plain), units);
        at.prefetch(Place(Own(3), Position, Tight(3, 4), Gradient), units);
        at.prefetch(Place(Own(2), Position, Tight(3, 4), Gradient), units);
        let s0 = at.source(Place(Read(1), Slot, Whole(0, 1), Plain));
        let s1 = at.source(Place(Own(4), Position, Scalar(4), Plain));
        let t1 = s1.scalar(simd);
        let s4 = at.source(Place(Own(4), Position, Scalar(5), Plain));
        let t4 = s4.scalar(simd);
        let t6 = t4 + t5;
        let t7 = if USUAL { known::sqrt(simd, t6) } else { apply(simd, f7, t6) };
        let t8 = t3 / t7;
        let s10 = at.source(Place(Read(2), Fixed(12), Whole(0, 1), Plain));
        let s12 = at.source(Place(Read(2), Fixed(13), Whole(0, 1), Plain));
        let s15 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let s16 = at.source(Place(Own(3), Position, Tight(3, 4), Gradient));
        let s17 = at.source(Place(Own(4), Position, Scalar(0), Plain));
        let t17 = s17.scalar(simd);
        let t19 = t17 * t18;
        let s21 = at.source(Place(Own(4), Position, Scalar(1), Plain));
        let t21 = s21.scalar(simd);
        let t23 = t21.mul_add(t18, t5);
        let t24 = if USUAL { known::sqrt(simd, t23) } else { apply(simd, f24, t23) };
        let t25 = t3 / t24;
        let s27 = at.source(Place(Read(2), Fixed(3), Whole(0, 1), Plain));
        let s29 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let s30 = at.source(Place(Own(4), Position, Scalar(2), Plain));
        let t30 = s30.scalar(simd);
        let t31 = t30 * t18;
        let s33 = at.source(Place(Own(4), Position, Scalar(3), Plain));
        let t33 = s33.scalar(simd);
        let t35 = t33.mul_add(t18, t5);
        let t36 = if USUAL { known::sqrt(simd, t35) } else { apply(simd, f36, t35) };
        let t37 = t3 / t36;
        let s39 = at.source(Place(Read(2), Fixed(7), Whole(0, 1), Plain));
        let s41 = at.source(Place(Read(2), Fixed(11), Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(4), Position, Scalar(6), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(6), Band, Whole(3, 14), AddGradient));
        let y2 = at.target(Place(Own(6), Band, Whole(7, 14), AddGradient));
        let y3 = at.target(Place(Own(6), Band, Whole(11, 14), AddGradient));
        let y4 = at.target(Place(Own(6), Band, Whole(12, 14), AddGradient));
        let y5 = at.target(Place(Own(6), Band, Whole(13, 14), AddGradient));
        let y6 = at.target(Place(Own(5), InStep, Whole(0, 8), Plain));
        let y7 = at.target(Place(Own(5), InStep, Whole(1, 8), Plain));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t2 = t0 - t1;
            let t9 = t2 * t8;
            let t10 = s10.load(simd, lanes);
            let t12 = s12.load(simd, lanes);
            let t13 = t9.mul_add(t10, t12);
            let t14 = if USUAL { known::tanh(simd, t13) } else { apply(simd, f14, t13) };
            let t15 = s15.load(simd, lanes);
            let t16 = s16.load(simd, lanes);
            let t20 = t16 - t19;
            let t26 = t20 * t25;
            let t27 = s27.load(simd, lanes);
            let t29 = s29.load(simd, lanes);
            let t32 = t29 - t31;
            let t38 = t32 * t37;
            let t39 = s39.load(simd, lanes);
            let t41 = s41.load(simd, lanes);
            let t42 = t38.mul_add(t39, t41);
            let t43 = t26.mul_add(t27, t42);
            let t44 = if USUAL { math::sigmoid(simd, t43) } else { apply(simd, f44, t43) };
            let t45 = t15 * t44;
            let t46 = t45 * if USUAL { known::tanh_derivative(simd, t14) } else { derivative(simd, f46, t13, t14) };
            let t47 = t46 * t10;
            let t48 = t47 * t2;
            let t49 = t15 * t14;
            let t50 = t49 * if USUAL { known::sigmoid_derivative(simd, t44) } else { derivative(simd, f50, t43, t44) };
            let t51 = t50 * t26;
            let t52 = t50 * t38;
            let t53 = t46 * t9;
            lanes.add(simd, &mut total0, t48);
            y1.store(simd, lanes, t51);
            y2.store(simd, lanes, t52);
            y3.store(simd, lanes, t50);
            y4.store(simd, lanes, t53);
            y5.store(simd, lanes, t46);
            y6.store(simd, lanes, t47);
            y7.store(simd, lanes, t50);
        }
        y0.store_mean::<S>(total0, units);
    }
}

#[inline(always)]
fn pass_24<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t0 = splat(simd, 0.0);
    let t2 = splat(simd, 1.0);
    let t4 = splat(simd, pass.number(4));
    let f6 = if USUAL { Linear } else { pass.function(6) };
    let f13 = if USUAL { Linear } else { pass.function(13) };
    for at in frame.each(positions) {
        let s1 = at.source(Place(Own(5), InStep, Whole(0, 8), Plain));
        let s3 = at.source(Place(Own(4), Position, Scalar(5), Plain));
        let t3 = s3.scalar(simd);
        let t5 = t3 + t4;
        let t6 = if USUAL { known::sqrt(simd, t5) } else { apply(simd, f6, t5) };
        let t7 = t2 / t6;
        let s9 = at.source(Place(Own(4), Position, Scalar(6), Plain));
        let t9 = s9.scalar(simd);
        let t10 = t9 / t6;
        let t11 = t10 * t7;
        let t12 = t0 - t11;
        let t13 = t12 * if USUAL { known::sqrt_derivative(simd, t6) } else { derivative(simd, f13, t5, t6) };
        let s14 = at.source(Place(Read(1), Slot, Whole(0, 1), Plain));
        let s15 = at.source(Place(Own(4), Position, Scalar(4), Plain));
        let t15 = s15.scalar(simd);
        let y0 = at.target(Place(Own(4), Position, Scalar(7), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(5), InStep, Whole(0, 8), Plain));
        for lanes in Lanes::each::<S>(units) {
            let t1 = s1.load(simd, lanes);
            let t14 = s14.load(simd, lanes);
            let t16 = t14 - t15;
            let t17 = t13 * t16;
            let t18 = t1.mul_add(t7, t17);
            let t19 = t18 + t17;
            let t20 = t0 - t19;
            lanes.add(simd, &mut total0, t20);
            y1.store(simd, lanes, t19);
        }
        y0.store_mean::<S>(total0, units);
    }
}

#[inline(always)]
fn pass_25<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t2 = splat(simd, pass.number(2));
    let t5 = splat(simd, 1.0);
    let t8 = splat(simd, pass.number(8));
    let f10 = if USUAL { Linear } else { pass.function(10) };
    let f22 = if USUAL { Linear } else { pass.function(22) };
    let f30 = if USUAL { Linear } else { pass.function(30) };
    let f49 = if USUAL { Linear } else { pass.function(49) };
    let f51 = if USUAL { Linear } else { pass.function(51) };
    let f55 = if USUAL { Linear } else { pass.function(55) };
    let f72 = if USUAL { Linear } else { pass.function(72) };
    let f75 = if USUAL { Linear } else { pass.function(75) };
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(3), Position, Tight(2, 4), Gradient));
        let s1 = at.source(Place(Own(4), Position, Scalar(0), Plain));
        let t1 = s1.scalar(simd);
        let t3 = t1 * t2;
        let s6 = at.source(Place(Own(4), Position, Scalar(1), Plain));
        let t6 = s6.scalar(simd);
        let t9 = t6.mul_add(t2, t8);
        let t10 = if USUAL { known::sqrt(simd, t9) } else { apply(simd, f10, t9) };
        let t11 = t5 / t10;
        let s13 = at.source(Place(Read(2), Fixed(2), Whole(0, 1), Plain));
        let s15 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let s16 = at.source(Place(Own(4), Position, Scalar(2), Plain));
        let t16 = s16.scalar(simd);
        let t17 = t16 * t2;
        let s19 = at.source(Place(Own(4), Position, Scalar(3), Plain));
        let t19 = s19.scalar(simd);
        let t21 = t19.mul_add(t2, t8);
        let t22 = if USUAL { known::sqrt(simd, t21) } else { apply(simd, f22, t21) };
        let t23 = t5 / t22;
        let s25 = at.source(Place(Read(2), Fixed(6), Whole(0, 1), Plain));
        let s27 = at.source(Place(Read(2), Fixed(10), Whole(0, 1), Plain));
        let s31 = at.source(Place(Own(1), Batch, Whole(0, 1), CarryGradient));
        let s32 = at.source(Place(Own(5), InStep, Whole(0, 8), Plain));
        let s34 = at.source(Place(Own(4), Position, Scalar(7), Plain));
        let t34 = s34.scalar(simd);
        let s36 = at.source(Place(Own(3), Position, Tight(0, 4), Gradient));
        let s39 = at.source(Place(Read(2), Fixed(0), Whole(0, 1), Plain));
        let s41 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s44 = at.source(Place(Read(2), Fixed(4), Whole(0, 1), Plain));
        let s46 = at.source(Place(Read(2), Fixed(8), Whole(0, 1), Plain));
        let s59 = at.source(Place(Own(3), Position, Tight(1, 4), Gradient));
        let s62 = at.source(Place(Read(2), Fixed(1), Whole(0, 1), Plain));
        let s64 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s67 = at.source(Place(Read(2), Fixed(5), Whole(0, 1), Plain));
        let s69 = at.source(Place(Read(2), Fixed(9), Whole(0, 1), Plain));
        let s73 = at.source(Place(Read(1), Previous, Whole(0, 1), Plain));
        let s79 = at.source(Place(Own(5), InStep, Whole(1, 8), Plain));
        let s80 = at.source(Place(Read(2), Fixed(7), Whole(0, 1), Plain));
        let s82 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let s94 = at.source(Place(Read(2), Fixed(3), Whole(0, 1), Plain));
        let s96 = at.source(Place(Own(3), Position, Tight(3, 4), Gradient));
        let y0 = at.target(Place(Own(4), Position, Scalar(8), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(4), Position, Scalar(10), Plain));
        let mut total1 = splat(simd, 0.0);
        let y2 = at.target(Place(Own(1), Batch, Whole(0, 1), CarryGradient));
        let y3 = at.target(Place(Own(6), Band, Whole(0, 14), AddGradient));
        let y4 = at.target(Place(Own(6), Band, Whole(1, 14), AddGradient));
        let y5 = at.target(Place(Own(6), Band, Whole(2, 14), AddGradient));
        let y6 = at.target(Place(Own(6), Band, Whole(4, 14), AddGradient));
        let y7 = at.target(Place(Own(6), Band, Whole(5, 14), AddGradient));
        let y8 = at.target(Place(Own(6), Band, Whole(6, 14), AddGradient));
        let y9 = at.target(Place(Own(6), Band, Whole(8, 14), AddGradient));
        let y10 = at.target(Place(Own(6), Band, Whole(9, 14), AddGradient));
        let y11 = at.target(Place(Own(6), Band, Whole(10, 14), AddGradient));
        let y12 = at.target(Place(Own(5), InStep, Whole(0, 8), Plain));
        let y13 = at.target(Place(Own(5), InStep, Whole(2, 8), Plain));
        let y14 = at.target(Place(Own(5), InStep, Whole(3, 8), Plain));
        let y15 = at.target(Place(Own(5), InStep, Whole(4, 8), Plain));
        let y16 = at.target(Place(Own(5), InStep, Whole(5, 8), Plain));
        let y17 = at.target(Place(Own(5), InStep, Whole(6, 8), Plain));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t4 = t0 - t3;
            let t12 = t4 * t11;
            let t13 = s13.load(simd, lanes);
            let t15 = s15.load(simd, lanes);
            let t18 = t15 - t17;
            let t24 = t18 * t23;
            let t25 = s25.load(simd, lanes);
            let t27 = s27.load(simd, lanes);
            let t28 = t24.mul_add(t25, t27);
            let t29 = t12.mul_add(t13, t28);
            let t30 = if USUAL { known::tanh(simd, t29) } else { apply(simd, f30, t29) };
            let t31 = s31.load(simd, lanes);
            let t32 = s32.load(simd, lanes);
            let t33 = t31 + t32;
            let t35 = t33 + t34;
            let t36 = s36.load(simd, lanes);
            let t37 = t36 - t3;
            let t38 = t37 * t11;
            let t39 = s39.load(simd, lanes);
            let t41 = s41.load(simd, lanes);
            let t42 = t41 - t17;
            let t43 = t42 * t23;
            let t44 = s44.load(simd, lanes);
            let t46 = s46.load(simd, lanes);
            let t47 = t43.mul_add(t44, t46);
            let t48 = t38.mul_add(t39, t47);
            let t49 = if USUAL { math::sigmoid(simd, t48) } else { apply(simd, f49, t48) };
            let t50 = t35 * t49;
            let t51 = t50 * if USUAL { known::tanh_derivative(simd, t30) } else { derivative(simd, f51, t29, t30) };
            let t52 = t51 * t25;
            let t54 = t35 * t30;
            let t55 = t54 * if USUAL { known::sigmoid_derivative(simd, t49) } else { derivative(simd, f55, t48, t49) };
            let t56 = t55 * t44;
            let t57 = t56 * t42;
            let t58 = t52.mul_add(t18, t57);
            let t59 = s59.load(simd, lanes);
            let t60 = t59 - t3;
            let t61 = t60 * t11;
            let t62 = s62.load(simd, lanes);
            let t64 = s64.load(simd, lanes);
            let t65 = t64 - t17;
            let t66 = t65 * t23;
            let t67 = s67.load(simd, lanes);
            let t69 = s69.load(simd, lanes);
            let t70 = t66.mul_add(t67, t69);
            let t71 = t61.mul_add(t62, t70);
            let t72 = if USUAL { math::sigmoid(simd, t71) } else { apply(simd, f72, t71) };
            let t73 = s73.load(simd, lanes);
            let t74 = t35 * t73;
            let t75 = t74 * if USUAL { known::sigmoid_derivative(simd, t72) } else { derivative(simd, f75, t71, t72) };
            let t76 = t75 * t67;
            let t78 = t76.mul_add(t65, t58);
            let t79 = s79.load(simd, lanes);
            let t80 = s80.load(simd, lanes);
            let t81 = t79 * t80;
            let t82 = s82.load(simd, lanes);
            let t83 = t82 - t17;
            let t85 = t81.mul_add(t83, t78);
            let t86 = t51 * t13;
            let t88 = t55 * t39;
            let t89 = t88 * t37;
            let t90 = t86.mul_add(t4, t89);
            let t91 = t75 * t62;
            let t93 = t91.mul_add(t60, t90);
            let t94 = s94.load(simd, lanes);
            let t95 = t79 * t94;
            let t96 = s96.load(simd, lanes);
            let t97 = t96 - t3;
            let t99 = t95.mul_add(t97, t93);
            let t100 = t35 * t72;
            let t101 = t55 * t38;
            let t102 = t75 * t61;
            let t103 = t51 * t12;
            let t104 = t55 * t43;
            let t105 = t75 * t66;
            let t106 = t51 * t24;
            lanes.add(simd, &mut total0, t85);
            lanes.add(simd, &mut total1, t99);
            y2.store(simd, lanes, t100);
            y3.store(simd, lanes, t101);
            y4.store(simd, lanes, t102);
            y5.store(simd, lanes, t103);
            y6.store(simd, lanes, t104);
            y7.store(simd, lanes, t105);
            y8.store(simd, lanes, t106);
            y9.store(simd, lanes, t55);
            y10.store(simd, lanes, t75);
            y11.store(simd, lanes, t51);
            y12.store(simd, lanes, t52);
            y13.store(simd, lanes, t76);
            y14.store(simd, lanes, t56);
            y15.store(simd, lanes, t86);
            y16.store(simd, lanes, t91);
            y17.store(simd, lanes, t88);
        }
        y0.store_mean::<S>(total0, units);
        y1.store_mean::<S>(total1, units);
    }
}

#[inline(always)]
fn pass_26<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t0 = splat(simd, 0.0);
    let t2 = splat(simd, 1.0);
    let t4 = splat(simd, pass.number(4));
    let t6 = splat(simd, pass.number(6));
    let f8 = if USUAL { Linear } else { pass.function(8) };
    let f15 = if USUAL { Linear } else { pass.function(15) };
    let f58 = if USUAL { Linear } else { pass.function(58) };
    let f65 = if USUAL { Linear } else { pass.function(65) };
    for at in frame.each(positions) {
        let s1 = at.source(Place(Own(5), InStep, Whole(0, 8), Plain));
        let s3 = at.source(Place(Own(4), Position, Scalar(3), Plain));
        let t3 = s3.scalar(simd);
        let t7 = t3.mul_add(t4, t6);
        let t8 = if USUAL { known::sqrt(simd, t7) } else { apply(simd, f8, t7) };
        let t9 = t2 / t8;
        let s11 = at.source(Place(Own(4), Position, Scalar(8), Plain));
        let t11 = s11.scalar(simd);
        let t12 = t11 / t8;
        let t13 = t12 * t9;
        let t14 = t0 - t13;
        let t15 = t14 * if USUAL { known::sqrt_derivative(simd, t8) } else { derivative(simd, f15, t7, t8) };
        let t16 = t15 * t4;
        let s17 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let s18 = at.source(Place(Own(4), Position, Scalar(2), Plain));
        let t18 = s18.scalar(simd);
        let t19 = t18 * t4;
        let s25 = at.source(Place(Own(5), InStep, Whole(2, 8), Plain));
        let s27 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s34 = at.source(Place(Own(5), InStep, Whole(3, 8), Plain));
        let s36 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s43 = at.source(Place(Own(5), InStep, Whole(1, 8), Plain));
        let s44 = at.source(Place(Read(2), Fixed(7), Whole(0, 1), Plain));
        let s47 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let s54 = at.source(Place(Own(5), InStep, Whole(4, 8), Plain));
        let s55 = at.source(Place(Own(4), Position, Scalar(1), Plain));
        let t55 = s55.scalar(simd);
        let t57 = t55.mul_add(t4, t6);
        let t58 = if USUAL { known::sqrt(simd, t57) } else { apply(simd, f58, t57) };
        let t59 = t2 / t58;
        let s61 = at.source(Place(Own(4), Position, Scalar(10), Plain));
        let t61 = s61.scalar(simd);
        let t62 = t61 / t58;
        let t63 = t62 * t59;
        let t64 = t0 - t63;
        let t65 = t64 * if USUAL { known::sqrt_derivative(simd, t58) } else { derivative(simd, f65, t57, t58) };
        let t66 = t65 * t4;
        let s67 = at.source(Place(Own(3), Position, Tight(2, 4), Gradient));
        let s68 = at.source(Place(Own(4), Position, Scalar(0), Plain));
        let t68 = s68.scalar(simd);
        let t69 = t68 * t4;
        let s75 = at.source(Place(Own(5), InStep, Whole(5, 8), Plain));
        let s77 = at.source(Place(Own(3), Position, Tight(1, 4), Gradient));
        let s84 = at.source(Place(Own(5), InStep, Whole(6, 8), Plain));
        let s86 = at.source(Place(Own(3), Position, Tight(0, 4), Gradient));
        let s93 = at.source(Place(Read(2), Fixed(3), Whole(0, 1), Plain));
        let s96 = at.source(Place(Own(3), Position, Tight(3, 4), Gradient));
        let y0 = at.target(Place(Own(4), Position, Scalar(9), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(4), Position, Scalar(11), Plain));
        let mut total1 = splat(simd, 0.0);
        let y2 = at.target(Place(Own(5), InStep, Whole(0, 8), Plain));
        let y3 = at.target(Place(Own(5), InStep, Whole(1, 8), Plain));
        let y4 = at.target(Place(Own(5), InStep, Whole(2, 8), Plain));
        let y5 = at.target(Place(Own(5), InStep, Whole(3, 8), Plain));
        let y6 = at.target(Place(Own(5), InStep, Whole(4, 8), Plain));
        let y7 = at.target(Place(Own(5), InStep, Whole(5, 8), Plain));
        let y8 = at.target(Place(Own(5), InStep, Whole(6, 8), Plain));
        let y9 = at.target(Place(Own(5), InStep, Whole(7, 8), Plain));
        for lanes in Lanes::each::<S>(units) {
            let t1 = s1.load(simd, lanes);
            let t17 = s17.load(simd, lanes);
            let t20 = t17 - t19;
            let t21 = t16 * t20;
            let t22 = t1.mul_add(t9, t21);
            let t23 = t22 + t21;
            let t24 = t0 - t23;
            let t25 = s25.load(simd, lanes);
            let t27 = s27.load(simd, lanes);
            let t28 = t27 - t19;
            let t29 = t16 * t28;
            let t30 = t25.mul_add(t9, t29);
            let t31 = t30 + t29;
            let t32 = t0 - t31;
            let t33 = t24 + t32;
            let t34 = s34.load(simd, lanes);
            let t36 = s36.load(simd, lanes);
            let t37 = t36 - t19;
            let t38 = t16 * t37;
            let t39 = t34.mul_add(t9, t38);
            let t40 = t39 + t38;
            let t41 = t0 - t40;
            let t42 = t33 + t41;
            let t43 = s43.load(simd, lanes);
            let t44 = s44.load(simd, lanes);
            let t45 = t43 * t44;
            let t47 = s47.load(simd, lanes);
            let t48 = t47 - t19;
            let t49 = t16 * t48;
            let t50 = t45.mul_add(t9, t49);
            let t51 = t50 + t49;
            let t52 = t0 - t51;
            let t53 = t42 + t52;
            let t54 = s54.load(simd, lanes);
            let t67 = s67.load(simd, lanes);
            let t70 = t67 - t69;
            let t71 = t66 * t70;
            let t72 = t54.mul_add(t59, t71);
            let t73 = t72 + t71;
            let t74 = t0 - t73;
            let t75 = s75.load(simd, lanes);
            let t77 = s77.load(simd, lanes);
            let t78 = t77 - t69;
            let t79 = t66 * t78;
            let t80 = t75.mul_add(t59, t79);
            let t81 = t80 + t79;
            let t82 = t0 - t81;
            let t83 = t74 + t82;
            let t84 = s84.load(simd, lanes);
            let t86 = s86.load(simd, lanes);
            let t87 = t86 - t69;
            let t88 = t66 * t87;
            let t89 = t84.mul_add(t59, t88);
            let t90 = t89 + t88;
            let t91 = t0 - t90;
            let t92 = t83 + t91;
            let t93 = s93.load(simd, lanes);
            let t94 = t43 * t93;
            let t96 = s96.load(simd, lanes);
            let t97 = t96 - t69;
            let t98 = t66 * t97;
            let t99 = t94.mul_add(t59, t98);
            let t100 = t99 + t98;
            let t101 = t0 - t100;
            let t102 = t92 + t101;
            lanes.add(simd, &mut total0, t53);
            lanes.add(simd, &mut total1, t102);
            y2.store(simd, lanes, t40);
            y3.store(simd, lanes, t31);
            y4.store(simd, lanes, t23);
            y5.store(simd, lanes, t51);
            y6.store(simd, lanes, t90);
            y7.store(simd, lanes, t81);
            y8.store(simd, lanes, t73);
            y9.store(simd, lanes, t100);
        }
        y0.store_mean::<S>(total0, units);
        y1.store_mean::<S>(total1, units);
    }
}

#[inline(always)]
fn pass_27<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t2 = splat(simd, pass.number(2));
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(5), InStep, Whole(0, 8), Plain));
        let s1 = at.source(Place(Own(4), Position, Scalar(9), Plain));
        let t1 = s1.scalar(simd);
        let t3 = t1 * t2;
        let s5 = at.source(Place(Own(5), InStep, Whole(1, 8), Plain));
        let s7 = at.source(Place(Own(5), InStep, Whole(2, 8), Plain));
        let s9 = at.source(Place(Own(5), InStep, Whole(3, 8), Plain));
        let s11 = at.source(Place(Own(5), InStep, Whole(4, 8), Plain));
        let s12 = at.source(Place(Own(4), Position, Scalar(11), Plain));
        let t12 = s12.scalar(simd);
        let t13 = t12 * t2;
        let s15 = at.source(Place(Own(5), InStep, Whole(5, 8), Plain));
        let s17 = at.source(Place(Own(5), InStep, Whole(6, 8), Plain));
        let s19 = at.source(Place(Own(5), InStep, Whole(7, 8), Plain));
        let y0 = at.target(Place(Own(2), Position, Tight(0, 4), Gradient));
        let y1 = at.target(Place(Own(2), Position, Tight(1, 4), Gradient));
        let y2 = at.target(Place(Own(2), Position, Tight(2, 4), Gradient));
        let y3 = at.target(Place(Own(2), Position, Tight(3, 4), Gradient));
        let y4 = at.target(Place(Own(3), Position, Tight(0, 4), Gradient));
        let y5 = at.target(Place(Own(3), Position, Tight(1, 4), Gradient));
        let y6 = at.target(Place(Own(3), Position, Tight(2, 4), Gradient));
        let y7 = at.target(Place(Own(3), Position, Tight(3, 4), Gradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t4 = t0 + t3;
            let t5 = s5.load(simd, lanes);
            let t6 = t5 + t3;
            let t7 = s7.load(simd, lanes);
            let t8 = t7 + t3;
            let t9 = s9.load(simd, lanes);
            let t10 = t9 + t3;
            let t11 = s11.load(simd, lanes);
            let t14 = t11 + t13;
            let t15 = s15.load(simd, lanes);
            let t16 = t15 + t13;
            let t17 = s17.load(simd, lanes);
            let t18 = t17 + t13;
            let t19 = s19.load(simd, lanes);
            let t20 = t19 + t13;
            y0.store(simd, lanes, t4);
            y1.store(simd, lanes, t6);
            y2.store(simd, lanes, t8);
            y3.store(simd, lanes, t10);
            y4.store(simd, lanes, t14);
            y5.store(simd, lanes, t16);
            y6.store(simd, lanes, t18);
            y7.store(simd, lanes, t20);
        }
    }
}

#[inline(always)]
fn pass_28<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t3 = splat(simd, 1.0);
    let t5 = splat(simd, pass.number(5));
    let f7 = if USUAL { Linear } else { pass.function(7) };
    let t16 = splat(simd, pass.number(16));
    let f22 = if USUAL { Linear } else { pass.function(22) };
    let f34 = if USUAL { Linear } else { pass.function(34) };
    let f42 = if USUAL { Linear } else { pass.function(42) };
    let f48 = if USUAL { Linear } else { pass.function(48) };
    let f57 = if USUAL { Linear } else { pass.function(57) };
    let f72 = if USUAL { Linear } else { pass.function(72) };
    let f74 = if USUAL { Linear } else { pass.function(74) };
    let f81 = if USUAL { Linear } else { pass.function(81) };
    let t85 = splat(simd, 0.0);
    let f90 = if USUAL { Linear } else { pass.function(90) };
    for at in frame.each(positions) {
        at.prefetch(Place(Own(3), Position, Tight(2, 3), Gradient), units);
        at.prefetch(Place(Own(2), Position, Tight(0, 3), Gradient), units);
        at.prefetch(Place(Own(0), Slot, Whole(0, 1), Plain), units);
        let s0 = at.source(Place(Own(3), Position, Tight(2, 3), Gradient));
        let s1 = at.source(Place(Own(4), Position, Scalar(4), Plain));
        let t1 = s1.scalar(simd);
        let s4 = at.source(Place(Own(4), Position, Scalar(5), Plain));
        let t4 = s4.scalar(simd);
        let t6 = t4 + t5;
        let t7 = if USUAL { known::sqrt(simd, t6) } else { apply(simd, f7, t6) };
        let t8 = t3 / t7;
        let s10 = at.source(Place(Read(2), Fixed(6), Whole(0, 1), Plain));
        let s12 = at.source(Place(Read(2), Fixed(8), Whole(0, 1), Plain));
        let s14 = at.source(Place(Own(3), Position, Tight(0, 3), Gradient));
        let s15 = at.source(Place(Own(4), Position, Scalar(0), Plain));
        let t15 = s15.scalar(simd);
        let t17 = t15 * t16;
        let s19 = at.source(Place(Own(4), Position, Scalar(1), Plain));
        let t19 = s19.scalar(simd);
        let t21 = t19.mul_add(t16, t5);
        let t22 = if USUAL { known::sqrt(simd, t21) } else { apply(simd, f22, t21) };
        let t23 = t3 / t22;
        let s25 = at.source(Place(Read(2), Fixed(0), Whole(0, 1), Plain));
        let s27 = at.source(Place(Own(2), Position, Tight(0, 3), Gradient));
        let s28 = at.source(Place(Own(4), Position, Scalar(2), Plain));
        let t28 = s28.scalar(simd);
        let t29 = t28 * t16;
        let s31 = at.source(Place(Own(4), Position, Scalar(3), Plain));
        let t31 = s31.scalar(simd);
        let t33 = t31.mul_add(t16, t5);
        let t34 = if USUAL { known::sqrt(simd, t33) } else { apply(simd, f34, t33) };
        let t35 = t3 / t34;
        let s37 = at.source(Place(Read(2), Fixed(2), Whole(0, 1), Plain));
        let s39 = at.source(Place(Read(2), Fixed(4), Whole(0, 1), Plain));
        let s43 = at.source(Place(Own(2), Position, Tight(2, 3), Gradient));
        let s44 = at.source(Place(Own(4), Position, Scalar(6), Plain));
        let t44 = s44.scalar(simd);
        let s46 = at.source(Place(Own(4), Position, Scalar(7), Plain));
        let t46 = s46.scalar(simd);
        let t47 = t46 + t5;
        let t48 = if USUAL { known::sqrt(simd, t47) } else { apply(simd, f48, t47) };
        let t49 = t3 / t48;
        let s51 = at.source(Place(Read(2), Fixed(7), Whole(0, 1), Plain));
        let s53 = at.source(Place(Read(2), Fixed(9), Whole(0, 1), Plain));
        let s58 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let s59 = at.source(Place(Own(3), Position, Tight(1, 3), Gradient));
        let s62 = at.source(Place(Read(2), Fixed(1), Whole(0, 1), Plain));
        let s64 = at.source(Place(Own(2), Position, Tight(1, 3), Gradient));
        let s67 = at.source(Place(Read(2), Fixed(3), Whole(0, 1), Plain));
        let s69 = at.source(Place(Read(2), Fixed(5), Whole(0, 1), Plain));
        let s86 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(4), Position, Scalar(8), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(4), Position, Scalar(10), Plain));
        let mut total1 = splat(simd, 0.0);
        let y2 = at.target(Place(Own(4), Position, Scalar(12), Plain));
        let mut total2 = splat(simd, 0.0);
        let y3 = at.target(Place(Own(4), Position, Scalar(14), Plain));
        let mut total3 = splat(simd, 0.0);
        let y4 = at.target(Place(Own(0), Previous, Whole(0, 1), AddGradient));
        let y5 = at.target(Place(Own(6), Band, Whole(0, 10), AddGradient));
        let y6 = at.target(Place(Own(6), Band, Whole(1, 10), AddGradient));
        let y7 = at.target(Place(Own(6), Band, Whole(2, 10), AddGradient));
        let y8 = at.target(Place(Own(6), Band, Whole(3, 10), AddGradient));
        let y9 = at.target(Place(Own(6), Band, Whole(4, 10), AddGradient));
        let y10 = at.target(Place(Own(6), Band, Whole(5, 10), AddGradient));
        let y11 = at.target(Place(Own(6), Band, Whole(6, 10), AddGradient));
        let y12 = at.target(Place(Own(6), Band, Whole(7, 10), AddGradient));
        let y13 = at.target(Place(Own(6), Band, Whole(8, 10), AddGradient));
        let y14 = at.target(Place(Own(6), Band, Whole(9, 10), AddGradient));
        let y15 = at.target(Place(Own(5), InStep, Whole(0, 6), Plain));
        let y16 = at.target(Place(Own(5), InStep, Whole(1, 6), Plain));
        let y17 = at.target(Place(Own(5), InStep, Whole(2, 6), Plain));
        let y18 = at.target(Place(Own(5), InStep, Whole(3, 6), Plain));
        let y19 = at.target(Place(Own(5), InStep, Whole(4, 6), Plain));
        let y20 = at.target(Place(Own(5), InStep, Whole(5, 6), Plain));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t2 = t0 - t1;
            let t9 = t2 * t8;
            let t10 = s10.load(simd, lanes);
            let t12 = s12.load(simd, lanes);
            let t13 = t9.mul_add(t10, t12);
            let t14 = s14.load(simd, lanes);
            let t18 = t14 - t17;
            let t24 = t18 * t23;
            let t25 = s25.load(simd, lanes);
            let t27 = s27.load(simd, lanes);
            let t30 = t27 - t29;
            let t36 = t30 * t35;
            let t37 = s37.load(simd, lanes);
            let t39 = s39.load(simd, lanes);
            let t40 = t36.mul_add(t37, t39);
            let t41 = t24.mul_add(t25, t40);
            let t42 = if USUAL { math::sigmoid(simd, t41) } else { apply(simd, f42, t41) };
            let t43 = s43.load(simd, lanes);
            let t45 = t43 - t44;
            let t50 = t45 * t49;
            let t51 = s51.load(simd, lanes);
            let t53 = s53.load(simd, lanes);
            let t54 = t50.mul_add(t51, t53);
            let t56 = t42.mul_add(t54, t13);
            let t57 = if USUAL { known::tanh(simd, t56) } else { apply(simd, f57, t56) };
            let t58 = s58.load(simd, lanes);
            let t59 = s59.load(simd, lanes);
            let t60 = t59 - t17;
            let t61 = t60 * t23;
            let t62 = s62.load(simd, lanes);
            let t64 = s64.load(simd, lanes);
            let t65 = t64 - t29;
            let t66 = t65 * t35;
            let t67 = s67.load(simd, lanes);
            let t69 = s69.load(simd, lanes);
            let t70 = t66.mul_add(t67, t69);
            let t71 = t61.mul_add(t62, t70);
            let t72 = if USUAL { math::sigmoid(simd, t71) } else { apply(simd, f72, t71) };
            let t73 = t58 * t72;
            let t74 = t73 * if USUAL { known::tanh_derivative(simd, t57) } else { derivative(simd, f74, t56, t57) };
            let t75 = t74 * t42;
            let t76 = t75 * t51;
            let t77 = t76 * t45;
            let t78 = t74 * t10;
            let t79 = t78 * t2;
            let t80 = t74 * t54;
            let t81 = t80 * if USUAL { known::sigmoid_derivative(simd, t42) } else { derivative(simd, f81, t41, t42) };
            let t82 = t81 * t37;
            let t86 = s86.load(simd, lanes);
            let t87 = t58 * t86;
            let t88 = t85 - t87;
            let t89 = t58.mul_add(t57, t88);
            let t90 = t89 * if USUAL { known::sigmoid_derivative(simd, t72) } else { derivative(simd, f90, t71, t72) };
            let t91 = t90 * t67;
            let t92 = t91 * t65;
            let t93 = t82.mul_add(t30, t92);
            let t94 = t81 * t25;
            let t96 = t90 * t62;
            let t97 = t96 * t60;
            let t98 = t94.mul_add(t18, t97);
            let t99 = t3 - t72;
            let t100 = t58 * t99;
            let t101 = t81 * t24;
            let t102 = t90 * t61;
            let t103 = t81 * t36;
            let t104 = t90 * t66;
            let t105 = t74 * t9;
            let t106 = t75 * t50;
            lanes.add(simd, &mut total0, t77);
            lanes.add(simd, &mut total1, t79);
            lanes.add(simd, &mut total2, t93);
            lanes.add(simd, &mut total3, t98);
            y4.store(simd, lanes, t100);
            y5.store(simd, lanes, t101);
            y6.store(simd, lanes, t102);
            y7.store(simd, lanes, t103);
            y8.store(simd, lanes, t104);
            y9.store(simd, lanes, t81);
            y10.store(simd, lanes, t90);
            y11.store(simd, lanes, t105);
            y12.store(simd, lanes, t106);
            y13.store(simd, lanes, t74);
            y14.store(simd, lanes, t75);
            y15.store(simd, lanes, t76);
            y16.store(simd, lanes, t78);
            y17.store(simd, lanes, t82);
            y18.store(simd, lanes, t91);
            y19.store(simd, lanes, t94);
            y20.store(simd, lanes, t96);
        }
        y0.store_mean::<S>(total0, units);
        y1.store_mean::<S>(total1, units);
        y2.store_mean::<S>(total2, units);
        y3.store_mean::<S>(total3, units);
    }
}

#[inline(always)]
fn pass_29<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t0 = splat(simd, 0.0);
    let t2 = splat(simd, 1.0);
    let t4 = splat(simd, pass.number(4));
    let f6 = if USUAL { Linear } else { pass.function(6) };
    let f13 = if USUAL { Linear } else { pass.function(13) };
    let f24 = if USUAL { Linear } else { pass.function(24) };
    let f31 = if USUAL { Linear } else { pass.function(31) };
    let t41 = splat(simd, pass.number(41));
    let f44 = if USUAL { Linear } else { pass.function(44) };
    let f51 = if USUAL { Linear } else { pass.function(51) };
    let f74 = if USUAL { Linear } else { pass.function(74) };
    let f81 = if USUAL { Linear } else { pass.function(81) };
    for at in frame.each(positions) {
        let s1 = at.source(Place(Own(5), InStep, Whole(0, 6), Plain));
        let s3 = at.source(Place(Own(4), Position, Scalar(7), Plain));
        let t3 = s3.scalar(simd);
        let t5 = t3 + t4;
        let t6 = if USUAL { known::sqrt(simd, t5) } else { apply(simd, f6, t5) };
        let t7 = t2 / t6;
        let s9 = at.source(Place(Own(4), Position, Scalar(8), Plain));
        let t9 = s9.scalar(simd);
        let t10 = t9 / t6;
        let t11 = t10 * t7;
        let t12 = t0 - t11;
        let t13 = t12 * if USUAL { known::sqrt_derivative(simd, t6) } else { derivative(simd, f13, t5, t6) };
        let s14 = at.source(Place(Own(2), Position, Tight(2, 3), Gradient));
        let s15 = at.source(Place(Own(4), Position, Scalar(6), Plain));
        let t15 = s15.scalar(simd);
        let s21 = at.source(Place(Own(5), InStep, Whole(1, 6), Plain));
        let s22 = at.source(Place(Own(4), Position, Scalar(5), Plain));
        let t22 = s22.scalar(simd);
        let t23 = t22 + t4;
        let t24 = if USUAL { known::sqrt(simd, t23) } else { apply(simd, f24, t23) };
        let t25 = t2 / t24;
        let s27 = at.source(Place(Own(4), Position, Scalar(10), Plain));
        let t27 = s27.scalar(simd);
        let t28 = t27 / t24;
        let t29 = t28 * t25;
        let t30 = t0 - t29;
        let t31 = t30 * if USUAL { known::sqrt_derivative(simd, t24) } else { derivative(simd, f31, t23, t24) };
        let s32 = at.source(Place(Own(3), Position, Tight(2, 3), Gradient));
        let s33 = at.source(Place(Own(4), Position, Scalar(4), Plain));
        let t33 = s33.scalar(simd);
        let s39 = at.source(Place(Own(5), InStep, Whole(2, 6), Plain));
        let s40 = at.source(Place(Own(4), Position, Scalar(3), Plain));
        let t40 = s40.scalar(simd);
        let t43 = t40.mul_add(t41, t4);
        let t44 = if USUAL { known::sqrt(simd, t43) } else { apply(simd, f44, t43) };
        let t45 = t2 / t44;
        let s47 = at.source(Place(Own(4), Position, Scalar(12), Plain));
        let t47 = s47.scalar(simd);
        let t48 = t47 / t44;
        let t49 = t48 * t45;
        let t50 = t0 - t49;
        let t51 = t50 * if USUAL { known::sqrt_derivative(simd, t44) } else { derivative(simd, f51, t43, t44) };
        let t52 = t51 * t41;
        let s53 = at.source(Place(Own(2), Position, Tight(0, 3), Gradient));
        let s54 = at.source(Place(Own(4), Position, Scalar(2), Plain));
        let t54 = s54.scalar(simd);
        let t55 = t54 * t41;
        let s61 = at.source(Place(Own(5), InStep, Whole(3, 6), Plain));
        let s63 = at.source(Place(Own(2), Position, Tight(1, 3), Gradient));
        let s70 = at.source(Place(Own(5), InStep, Whole(4, 6), Plain));
        let s71 = at.source(Place(Own(4), Position, Scalar(1), Plain));
        let t71 = s71.scalar(simd);
        let t73 = t71.mul_add(t41, t4);
        let t74 = if USUAL { known::sqrt(simd, t73) } else { apply(simd, f74, t73) };
        let t75 = t2 / t74;
        let s77 = at.source(Place(Own(4), Position, Scalar(14), Plain));
        let t77 = s77.scalar(simd);
        let t78 = t77 / t74;
        let t79 = t78 * t75;
        let t80 = t0 - t79;
        let t81 = t80 * if USUAL { known::sqrt_derivative(simd, t74) } else { derivative(simd, f81, t73, t74) };
        let t82 = t81 * t41;
        let s83 = at.source(Place(Own(3), Position, Tight(0, 3), Gradient));
        let s84 = at.source(Place(Own(4), Position, Scalar(0), Plain));
        let t84 = s84.scalar(simd);
        let t85 = t84 * t41;
        let s91 = at.source(Place(Own(5), InStep, Whole(5, 6), Plain));
        let s93 = at.source(Place(Own(3), Position, Tight(1, 3), Gradient));
        let y0 = at.target(Place(Own(4), Position, Scalar(9), Plain));
        let mut total0 = splat(simd, 0.0);
        let y1 = at.target(Place(Own(4), Position, Scalar(11), Plain));
        let mut total1 = splat(simd, 0.0);
        let y2 = at.target(Place(Own(4), Position, Scalar(13), Plain));
        let mut total2 = splat(simd, 0.0);
        let y3 = at.target(Place(Own(4), Position, Scalar(15), Plain));
        let mut total3 = splat(simd, 0.0);
        let y4 = at.target(Place(Own(5), InStep, Whole(0, 6), Plain));
        let y5 = at.target(Place(Own(5), InStep, Whole(1, 6), Plain));
        let y6 = at.target(Place(Own(5), InStep, Whole(2, 6), Plain));
        let y7 = at.target(Place(Own(5), InStep, Whole(3, 6), Plain));
        let y8 = at.target(Place(Own(5), InStep, Whole(4, 6), Plain));
        let y9 = at.target(Place(Own(5), InStep, Whole(5, 6), Plain));
        for lanes in Lanes::each::<S>(units) {
            let t1 = s1.load(simd, lanes);
            let t14 = s14.load(simd, lanes);
            let t16 = t14 - t15;
            let t17 = t13 * t16;
            let t18 = t1.mul_add(t7, t17);
            let t19 = t18 + t17;
            let t20 = t0 - t19;
            let t21 = s21.load(simd, lanes);
            let t32 = s32.load(simd, lanes);
            let t34 = t32 - t33;
            let t35 = t31 * t34;
            let t36 = t21.mul_add(t25, t35);
            let t37 = t36 + t35;
            let t38 = t0 - t37;
            let t39 = s39.load(simd, lanes);
            let t53 = s53.load(simd, lanes);
            let t56 = t53 - t55;
            let t57 = t52 * t56;
            let t58 = t39.mul_add(t45, t57);
            let t59 = t58 + t57;
            let t60 = t0 - t59;
            let t61 = s61.load(simd, lanes);
            let t63 = s63.load(simd, lanes);
            let t64 = t63 - t55;
            let t65 = t52 * t64;
            let t66 = t61.mul_add(t45, t65);
            let t67 = t66 + t65;
            let t68 = t0 - t67;
            let t69 = t60 + t68;
            let t70 = s70.load(simd, lanes);
            let t83 = s83.load(simd, lanes);
            let t86 = t83 - t85;
            let t87 = t82 * t86;
            let t88 = t70.mul_add(t75, t87);
            let t89 = t88 + t87;
            let t90 = t0 - t89;
            let t91 = s91.load(simd, lanes);
            let t93 = s93.load(simd, lanes);
            let t94 = t93 - t85;
            let t95 = t82 * t94;
            let t96 = t91.mul_add(t75, t95);
            let t97 = t96 + t95;
            let t98 = t0 - t97;
            let t99 = t90 + t98;
            lanes.add(simd, &mut total0, t20);
            lanes.add(simd, &mut total1, t38);
            lanes.add(simd, &mut total2, t69);
            lanes.add(simd, &mut total3, t99);
            y4.store(simd, lanes, t59);
            y5.store(simd, lanes, t67);
            y6.store(simd, lanes, t19);
            y7.store(simd, lanes, t89);
            y8.store(simd, lanes, t97);
            y9.store(simd, lanes, t37);
        }
        y0.store_mean::<S>(total0, units);
        y1.store_mean::<S>(total1, units);
        y2.store_mean::<S>(total2, units);
        y3.store_mean::<S>(total3, units);
    }
}

#[inline(always)]
fn pass_30<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let t2 = splat(simd, pass.number(2));
    for at in frame.each(positions) {
        let s0 = at.source(Place(Own(5), InStep, Whole(0, 6), Plain));
        let s1 = at.source(Place(Own(4), Position, Scalar(13), Plain));
        let t1 = s1.scalar(simd);
        let t3 = t1 * t2;
        let s5 = at.source(Place(Own(5), InStep, Whole(1, 6), Plain));
        let s7 = at.source(Place(Own(5), InStep, Whole(2, 6), Plain));
        let s8 = at.source(Place(Own(4), Position, Scalar(9), Plain));
        let t8 = s8.scalar(simd);
        let s10 = at.source(Place(Own(5), InStep, Whole(3, 6), Plain));
        let s11 = at.source(Place(Own(4), Position, Scalar(15), Plain));
        let t11 = s11.scalar(simd);
        let t12 = t11 * t2;
        let s14 = at.source(Place(Own(5), InStep, Whole(4, 6), Plain));
        let s16 = at.source(Place(Own(5), InStep, Whole(5, 6), Plain));
        let s17 = at.source(Place(Own(4), Position, Scalar(11), Plain));
        let t17 = s17.scalar(simd);
        let y0 = at.target(Place(Own(2), Position, Tight(0, 3), Gradient));
        let y1 = at.target(Place(Own(2), Position, Tight(1, 3), Gradient));
        let y2 = at.target(Place(Own(2), Position, Tight(2, 3), Gradient));
        let y3 = at.target(Place(Own(3), Position, Tight(0, 3), Gradient));
        let y4 = at.target(Place(Own(3), Position, Tight(1, 3), Gradient));
        let y5 = at.target(Place(Own(3), Position, Tight(2, 3), Gradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t4 = t0 + t3;
            let t5 = s5.load(simd, lanes);
            let t6 = t5 + t3;
            let t7 = s7.load(simd, lanes);
            let t9 = t7 + t8;
            let t10 = s10.load(simd, lanes);
            let t13 = t10 + t12;
            let t14 = s14.load(simd, lanes);
            let t15 = t14 + t12;
            let t16 = s16.load(simd, lanes);
            let t18 = t16 + t17;
            y0.store(simd, lanes, t4);
            y1.store(simd, lanes, t6);
            y2.store(simd, lanes, t9);
            y3.store(simd, lanes, t13);
            y4.store(simd, lanes, t15);
            y5.store(simd, lanes, t18);
        }
    }
}

#[inline(always)]
fn pass_31<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f3 = if USUAL { Linear } else { pass.function(3) };
    let t5 = splat(simd, 0.0);
    let f15 = if USUAL { Linear } else { pass.function(15) };
    let f19 = if USUAL { Linear } else { pass.function(19) };
    let f22 = if USUAL { Linear } else { pass.function(22) };
    let f27 = if USUAL { Linear } else { pass.function(27) };
    let f35 = if USUAL { Linear } else { pass.function(35) };
    let f40 = if USUAL { Linear } else { pass.function(40) };
    let t44 = splat(simd, pass.number(44));
    let f56 = if USUAL { Linear } else { pass.function(56) };
    let f59 = if USUAL { Linear } else { pass.function(59) };
    let f62 = if USUAL { Linear } else { pass.function(62) };
    for at in frame.each(positions) {
        at.prefetch(Place(Own(2), Position, Tight(0, 4), Gradient), units);
        at.prefetch(Place(Read(1), Slot, Whole(2, 3), Plain), units);
        at.prefetch(Place(Own(0), Slot, Whole(0, 1), Plain), units);
        at.prefetch(Place(Read(0), Slot, Whole(0, 1), Plain), units);
        let s0 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s1 = at.source(Place(Read(1), Slot, Whole(2, 3), Plain));
        let s4 = at.source(Place(Own(1), Batch, Whole(1, 3), CarryGradient));
        let s6 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let s7 = at.source(Place(Read(1), Slot, Whole(1, 3), Plain));
        let s9 = at.source(Place(Read(0), Slot, Whole(0, 1), Plain));
        let s13 = at.source(Place(Own(1), Batch, Whole(0, 3), CarryGradient));
        let s14 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let s18 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let s23 = at.source(Place(Read(1), Previous, Whole(1, 3), Plain));
        let s24 = at.source(Place(Read(1), Previous, Whole(2, 3), Plain));
        let s25 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s31 = at.source(Place(Own(1), Batch, Whole(2, 3), CarryGradient));
        let s37 = at.source(Place(Read(1), Previous, Whole(0, 3), Plain));
        let s60 = at.source(Place(Read(1), Slot, Whole(0, 3), Plain));
        let y0 = at.target(Place(Own(2), Position, Tight(0, 4), Gradient));
        let y1 = at.target(Place(Own(2), Position, Tight(1, 4), Gradient));
        let y2 = at.target(Place(Own(2), Position, Tight(2, 4), Gradient));
        let y3 = at.target(Place(Own(2), Position, Tight(3, 4), Gradient));
        let y4 = at.target(Place(Own(1), Batch, Whole(0, 3), CarryGradient));
        let y5 = at.target(Place(Own(1), Batch, Whole(1, 3), CarryGradient));
        let y6 = at.target(Place(Own(1), Batch, Whole(2, 3), CarryGradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = s1.load(simd, lanes);
            let t2 = t0 - t1;
            let t3 = if USUAL { known::exp(simd, t2) } else { apply(simd, f3, t2) };
            let t4 = s4.load(simd, lanes);
            let t6 = s6.load(simd, lanes);
            let t7 = s7.load(simd, lanes);
            let t8 = t6 / t7;
            let t9 = s9.load(simd, lanes);
            let t10 = t8 * t9;
            let t11 = t5 - t10;
            let t12 = t4 + t11;
            let t13 = s13.load(simd, lanes);
            let t14 = s14.load(simd, lanes);
            let t15 = if USUAL { math::sigmoid(simd, t14) } else { apply(simd, f15, t14) };
            let t17 = t8.mul_add(t15, t13);
            let t18 = s18.load(simd, lanes);
            let t19 = if USUAL { known::tanh(simd, t18) } else { apply(simd, f19, t18) };
            let t21 = t17.mul_add(t19, t12);
            let t22 = t21 * if USUAL { known::exp_derivative(simd, t3) } else { derivative(simd, f22, t2, t3) };
            let t23 = s23.load(simd, lanes);
            let t24 = s24.load(simd, lanes);
            let t25 = s25.load(simd, lanes);
            let t26 = t5 - t25;
            let t27 = if USUAL { known::softplus(simd, t26) } else { apply(simd, f27, t26) };
            let t28 = t24 - t27;
            let t29 = t23.simd_gt(0.0).select(t28, t0);
            let t30 = t0 - t29;
            let t31 = s31.load(simd, lanes);
            let t32 = t5 - t22;
            let t33 = t31 + t32;
            let t34 = t29 - t1;
            let t35 = if USUAL { known::exp(simd, t34) } else { apply(simd, f35, t34) };
            let t37 = s37.load(simd, lanes);
            let t38 = t17 * t37;
            let t39 = t12.mul_add(t23, t38);
            let t40 = t39 * if USUAL { known::exp_derivative(simd, t35) } else { derivative(simd, f40, t34, t35) };
            let t41 = t5 - t40;
            let t42 = t33 + t41;
            let t43 = t29 - t0;
            let t45 = t42 * t44;
            let t46 = t43.simd_gt(0.0).select(t5, t45);
            let t47 = t30.simd_gt(0.0).select(t42, t46);
            let t48 = t22 + t47;
            let t49 = t30.simd_gt(0.0).select(t5, t45);
            let t50 = t43.simd_gt(0.0).select(t42, t49);
            let t51 = t40 + t50;
            let t52 = t23.simd_gt(0.0).select(t5, t51);
            let t53 = t48 + t52;
            let t54 = t23.simd_gt(0.0).select(t51, t5);
            let t55 = t5 - t54;
            let t56 = t55 * if USUAL { known::softplus_derivative(simd, t26) } else { derivative(simd, f56, t26, t27) };
            let t57 = t5 - t56;
            let t58 = t17 * t3;
            let t59 = t58 * if USUAL { known::tanh_derivative(simd, t19) } else { derivative(simd, f59, t18, t19) };
            let t60 = s60.load(simd, lanes);
            let t61 = t8 * t60;
            let t62 = t61 * if USUAL { known::sigmoid_derivative(simd, t15) } else { derivative(simd, f62, t14, t15) };
            let t63 = t17 * t35;
            let t64 = t12 * t35;
            y0.store(simd, lanes, t53);
            y1.store(simd, lanes, t57);
            y2.store(simd, lanes, t59);
            y3.store(simd, lanes, t62);
            y4.store(simd, lanes, t63);
            y5.store(simd, lanes, t64);
            y6.store(simd, lanes, t54);
        }
    }
}

#[inline(always)]
fn pass_32<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    let t5 = splat(simd, 0.0);
    let f10 = if USUAL { Linear } else { pass.function(10) };
    let t12 = splat(simd, 1.0);
    for at in frame.each(positions) {
        at.prefetch(Place(Own(2), Position, Tight(0, 2), Gradient), units);
        at.prefetch(Place(Own(0), Slot, Whole(0, 1), Plain), units);
        let s0 = at.source(Place(Own(2), Position, Tight(0, 2), Gradient));
        let s2 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let s3 = at.source(Place(Own(2), Position, Tight(1, 2), Gradient));
        let s6 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(2), Position, Tight(0, 2), Gradient));
        let y1 = at.target(Place(Own(2), Position, Tight(1, 2), Gradient));
        let y2 = at.target(Place(Own(0), Previous, Whole(0, 1), AddGradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { math::sigmoid(simd, t0) } else { apply(simd, f1, t0) };
            let t2 = s2.load(simd, lanes);
            let t3 = s3.load(simd, lanes);
            let t6 = s6.load(simd, lanes);
            let t7 = t2 * t6;
            let t8 = t5 - t7;
            let t9 = t2.mul_add(t3, t8);
            let t10 = t9 * if USUAL { known::sigmoid_derivative(simd, t1) } else { derivative(simd, f10, t0, t1) };
            let t11 = t2 * t1;
            let t13 = t12 - t1;
            let t14 = t2 * t13;
            y0.store(simd, lanes, t10);
            y1.store(simd, lanes, t11);
            y2.store(simd, lanes, t14);
        }
    }
}

#[inline(always)]
fn pass_33<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f7 = if USUAL { Linear } else { pass.function(7) };
    for at in frame.each(positions) {
        at.prefetch(Place(Own(2), Position, Tight(0, 1), Gradient), units);
        at.prefetch(Place(Read(0), Slot, Whole(0, 1), Plain), units);
        at.prefetch(Place(Own(0), Slot, Whole(0, 1), Plain), units);
        let s0 = at.source(Place(Own(2), Position, Tight(0, 1), Gradient));
        let s1 = at.source(Place(Read(2), Fixed(0), Whole(0, 1), Plain));
        let s2 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let s5 = at.source(Place(Read(0), Slot, Whole(0, 1), Plain));
        let s6 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(2), Position, Tight(0, 1), Gradient));
        let y1 = at.target(Place(Own(0), Previous, Whole(0, 1), AddGradient));
        let y2 = at.target(Place(Own(5), Band, Whole(0, 1), AddGradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = s1.load(simd, lanes);
            let t2 = s2.load(simd, lanes);
            let t4 = t1.mul_add(t2, t0);
            let t5 = s5.load(simd, lanes);
            let t6 = s6.load(simd, lanes);
            let t7 = t6 * if USUAL { known::relu_derivative(simd, t4) } else { derivative(simd, f7, t4, t5) };
            let t8 = t7 * t1;
            let t9 = t7 * t2;
            y0.store(simd, lanes, t7);
            y1.store(simd, lanes, t8);
            y2.store(simd, lanes, t9);
        }
    }
}

#[inline(always)]
fn pass_34<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    let t3 = splat(simd, 1.0);
    let f5 = if USUAL { Linear } else { pass.function(5) };
    let f8 = if USUAL { Linear } else { pass.function(8) };
    for at in frame.each(positions) {
        at.prefetch(Place(Own(3), Position, Tight(0, 1), Gradient), units);
        at.prefetch(Place(Own(0), Slot, Whole(0, 1), Plain), units);
        at.prefetch(Place(Own(2), Position, Tight(1, 2), Gradient), units);
        let s0 = at.source(Place(Own(3), Position, Tight(0, 1), Gradient));
        let s2 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let s4 = at.source(Place(Own(2), Position, Tight(1, 2), Gradient));
        let y0 = at.target(Place(Own(3), Position, Tight(0, 1), Gradient));
        let y1 = at.target(Place(Own(6), InStep, Whole(0, 2), Plain));
        let y2 = at.target(Place(Own(6), InStep, Whole(1, 2), Plain));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { known::tanh(simd, t0) } else { apply(simd, f1, t0) };
            let t2 = s2.load(simd, lanes);
            let t4 = s4.load(simd, lanes);
            let t5 = if USUAL { math::sigmoid(simd, t4) } else { apply(simd, f5, t4) };
            let t6 = t3 - t5;
            let t7 = t2 * t6;
            let t8 = t7 * if USUAL { known::tanh_derivative(simd, t1) } else { derivative(simd, f8, t0, t1) };
            y0.store(simd, lanes, t8);
            y1.store(simd, lanes, t5);
            y2.store(simd, lanes, t1);
        }
    }
}

#[inline(always)]
fn pass_35<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    let f5 = if USUAL { Linear } else { pass.function(5) };
    let t10 = splat(simd, 0.0);
    let f15 = if USUAL { Linear } else { pass.function(15) };
    for at in frame.each(positions) {
        at.prefetch(Place(Own(4), Position, Whole(0, 1), Plain), units);
        let s0 = at.source(Place(Own(2), Position, Tight(0, 2), Gradient));
        let s2 = at.source(Place(Own(4), Position, Whole(0, 1), Plain));
        let s3 = at.source(Place(Read(0), Previous, Whole(0, 1), Plain));
        let s6 = at.source(Place(Own(2), Position, Tight(1, 2), Gradient));
        let s7 = at.source(Place(Own(6), InStep, Whole(0, 2), Plain));
        let s8 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let s11 = at.source(Place(Own(6), InStep, Whole(1, 2), Plain));
        let y0 = at.target(Place(Own(2), Position, Tight(0, 2), Gradient));
        let y1 = at.target(Place(Own(2), Position, Tight(1, 2), Gradient));
        let y2 = at.target(Place(Own(0), Previous, Whole(0, 1), AddGradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { math::sigmoid(simd, t0) } else { apply(simd, f1, t0) };
            let t2 = s2.load(simd, lanes);
            let t3 = s3.load(simd, lanes);
            let t4 = t2 * t3;
            let t5 = t4 * if USUAL { known::sigmoid_derivative(simd, t1) } else { derivative(simd, f5, t0, t1) };
            let t6 = s6.load(simd, lanes);
            let t7 = s7.load(simd, lanes);
            let t8 = s8.load(simd, lanes);
            let t11 = s11.load(simd, lanes);
            let t12 = t8 * t11;
            let t13 = t10 - t12;
            let t14 = t8.mul_add(t3, t13);
            let t15 = t14 * if USUAL { known::sigmoid_derivative(simd, t7) } else { derivative(simd, f15, t6, t7) };
            let t17 = t2 * t1;
            let t18 = t8.mul_add(t7, t17);
            y0.store(simd, lanes, t5);
            y1.store(simd, lanes, t15);
            y2.store(simd, lanes, t18);
        }
    }
}

#[inline(always)]
fn pass_36<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    for at in frame.each(positions) {
        at.prefetch(Place(Own(0), Slot, Whole(0, 1), Plain), units);
        let s0 = at.source(Place(Own(0), Slot, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(3), Position, Tight(0, 1), Gradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            y0.store(simd, lanes, t0);
        }
    }
}

#[inline(always)]
fn pass_37<S: Simd, const USUAL: bool>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {
    let f1 = if USUAL { Linear } else { pass.function(1) };
    let f4 = if USUAL { Linear } else { pass.function(4) };
    let f7 = if USUAL { Linear } else { pass.function(7) };
    let f9 = if USUAL { Linear } else { pass.function(9) };
    let f12 = if USUAL { Linear } else { pass.function(12) };
    let f14 = if USUAL { Linear } else { pass.function(14) };
    let f16 = if USUAL { Linear } else { pass.function(16) };
    let f19 = if USUAL { Linear } else { pass.function(19) };
    let f21 = if USUAL { Linear } else { pass.function(21) };
    let f23 = if USUAL { Linear } else { pass.function(23) };
    for at in frame.each(positions) {
        at.prefetch(Place(Own(2), Position, Tight(0, 4), Gradient), units);
        at.prefetch(Place(Read(1), Slot, Whole(0, 1), Plain), units);
        at.prefetch(Place(Own(4), Position, Whole(0, 1), Plain), units);
        let s0 = at.source(Place(Own(2), Position, Tight(0, 4), Gradient));
        let s2 = at.source(Place(Own(1), Batch, Whole(0, 1), CarryGradient));
        let s3 = at.source(Place(Read(1), Slot, Whole(0, 1), Plain));
        let s5 = at.source(Place(Own(4), Position, Whole(0, 1), Plain));
        let s6 = at.source(Place(Own(2), Position, Tight(3, 4), Gradient));
        let s11 = at.source(Place(Own(2), Position, Tight(2, 4), Gradient));
        let s15 = at.source(Place(Own(2), Position, Tight(1, 4), Gradient));
        let s17 = at.source(Place(Read(1), Previous, Whole(0, 1), Plain));
        let y0 = at.target(Place(Own(2), Position, Tight(0, 4), Gradient));
        let y1 = at.target(Place(Own(2), Position, Tight(1, 4), Gradient));
        let y2 = at.target(Place(Own(2), Position, Tight(2, 4), Gradient));
        let y3 = at.target(Place(Own(2), Position, Tight(3, 4), Gradient));
        let y4 = at.target(Place(Own(1), Batch, Whole(0, 1), CarryGradient));
        for lanes in Lanes::each::<S>(units) {
            let t0 = s0.load(simd, lanes);
            let t1 = if USUAL { math::sigmoid(simd, t0) } else { apply(simd, f1, t0) };
            let t2 = s2.load(simd, lanes);
            let t3 = s3.load(simd, lanes);
            let t4 = if USUAL { known::tanh(simd, t3) } else { apply(simd, f4, t3) };
            let t5 = s5.load(simd, lanes);
            let t6 = s6.load(simd, lanes);
            let t7 = if USUAL { math::sigmoid(simd, t6) } else { apply(simd, f7, t6) };
            let t8 = t5 * t7;
            let t9 = t8 * if USUAL { known::tanh_derivative(simd, t4) } else { derivative(simd, f9, t3, t4) };
            let t10 = t2 + t9;
            let t11 = s11.load(simd, lanes);
            let t12 = if USUAL { known::tanh(simd, t11) } else { apply(simd, f12, t11) };
            let t13 = t10 * t12;
            let t14 = t13 * if USUAL { known::sigmoid_derivative(simd, t1) } else { derivative(simd, f14, t0, t1) };
            let t15 = s15.load(simd, lanes);
            let t16 = if USUAL { math::sigmoid(simd, t15) } else { apply(simd, f16, t15) };
            let t17 = s17.load(simd, lanes);
            let t18 = t10 * t17;
            let t19 = t18 * if USUAL { known::sigmoid_derivative(simd, t16) } else { derivative(simd, f19, t15, t16) };
            let t20 = t10 * t1;
            let t21 = t20 * if USUAL { known::tanh_derivative(simd, t12) } else { derivative(simd, f21, t11, t12) };
            let t22 = t5 * t4;
            let t23 = t22 * if USUAL { known::sigmoid_derivative(simd, t7) } else { derivative(simd, f23, t6, t7) };
            let t24 = t10 * t16;
            y0.store(simd, lanes, t14);
            y1.store(simd, lanes, t19);
            y2.store(simd, lanes, t21);
            y3.store(simd, lanes, t23);
            y4.store(simd, lanes, t24);
        }
    }
}
