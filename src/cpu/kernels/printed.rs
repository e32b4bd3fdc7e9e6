#![allow(unused_variables)]
use std::ops::Range;
use fearless_simd::prelude::*;
use super::pass::Frame;
use crate::cpu::cell::CellPass;
pub(super) fn run<S: Simd, const USUAL: bool>(simd: S, index: usize, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {}
pub(super) fn run_inlined<S: Simd>(simd: S, pass: &CellPass, frame: &Frame, units: usize, positions: Range<usize>) {}
