//! The cells' equations on vectors of units.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::activation::apply;
use super::math::{self, TINY, Vector, flush, load, splat, store};
use crate::Activation;
use crate::cpu::view::{Cells, Operand};

/// What one phase of a cell computes from its sums.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::cpu) enum Update {
    /// `candidate(sum)`. With the identity, it is also an LSTM's projection.
    Elman,
    /// A GRU that resets after the product, and so needs the recurrent sums apart.
    Gru,
    /// `r·h`, from the sums of `r` and `z`: the first phase of a GRU that resets before.
    Reset,
    /// `(1 - z)·n + z·h`, from the sum of `n`: its second phase.
    Blend,
    Lstm,
}

/// An [`Update`] and its options.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::cpu) struct Pointwise {
    pub update: Update,
    pub gate: Activation,
    pub candidate: Activation,
    pub output: Activation,
    pub clip: Option<f32>,
    pub coupled: bool,
    pub peepholes: bool,
}

/// All that a rule reads and writes for some units, at some steps. Each array starts at the first
/// of those units, which starts a vector.
///
/// A row of sums has the gates of one vector of units together. Where the last vector is not full
/// its gates follow each other with no gap, so that no product computes padding for each gate.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Frame<'a> {
    pub pointwise: &'a Pointwise,
    /// Whether the options are those of [`Pointwise::usual`].
    pub usual: bool,
    pub units: usize,
    pub peepholes: Operand<'a>,
    /// For each position, its row of `old_hidden` and `old_cell`.
    pub previous: &'a [u32],
    pub old_hidden: Operand<'a>,
    /// `old_hidden` from unit 0 on, for the product.
    pub whole_hidden: Operand<'a>,
    pub old_cell: Cells<'a>,
    /// This and the rest have a row for each position.
    pub sums: Cells<'a>,
    /// The recurrent sums of `Gru`, or for `Reset` and `Blend` the sums of the other phase.
    pub other_sums: Cells<'a>,
    pub output: Cells<'a>,
    pub cell: Cells<'a>,
}

impl Update {
    /// The blocks of its sums.
    #[inline(always)]
    pub fn gates(self) -> usize {
        match self {
            Self::Elman | Self::Blend => 1,
            Self::Reset => 2,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }
}

impl Pointwise {
    /// The sigmoid, tanh and no options. Kernels have a copy in which these are constants.
    #[inline(always)]
    pub const fn usual(update: Update) -> Self {
        let (gate, candidate, output) = (Activation::Sigmoid, Activation::Tanh, Activation::Tanh);
        Self { update, gate, candidate, output, clip: None, coupled: false, peepholes: false }
    }
}

/// The options of a rule, which are constants if `USUAL`.
#[derive(Clone, Copy)]
pub(super) struct Functions<S, const USUAL: bool> {
    pub simd: S,
    pub options: Pointwise,
}

impl<S: Simd, const USUAL: bool> Functions<S, USUAL> {
    #[inline(always)]
    fn clipped(&self, x: Vector<S>) -> Vector<S> {
        self.options.clip.into_iter().fold(
            x,
            #[inline(always)]
            |x, clip| math::clamp(self.simd, x, -clip, clip),
        )
    }

    #[inline(always)]
    pub fn gate(&self, x: Vector<S>) -> Vector<S> {
        let Self { simd, options } = *self;
        if USUAL { math::sigmoid(simd, x) } else { apply(simd, options.gate, self.clipped(x)) }
    }

    #[inline(always)]
    pub fn candidate(&self, x: Vector<S>) -> Vector<S> {
        let Self { simd, options } = *self;
        if USUAL { math::tanh(simd, x) } else { apply(simd, options.candidate, self.clipped(x)) }
    }

    #[inline(always)]
    pub fn output(&self, x: Vector<S>) -> Vector<S> {
        if USUAL { math::tanh(self.simd, x) } else { apply(self.simd, self.options.output, x) }
    }
}

/// The first unit of a vector, and the number of its lanes that hold units.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub unit: usize,
    pub count: usize,
}

impl Lanes {
    #[inline(always)]
    pub fn at<S: Simd>(unit: usize, units: usize) -> Self {
        Self { unit, count: Vector::<S>::LEN.min(units - unit) }
    }

    #[inline(always)]
    pub fn load<S: Simd, const GATES: usize>(
        self,
        simd: S,
        sums: &[Cell<f32>],
    ) -> [Vector<S>; GATES] {
        let mut gates = [splat(simd, 0.0); GATES];
        for (gate, values) in gates.iter_mut().enumerate() {
            *values = load(simd, sums, self.unit * GATES + gate * self.count);
        }
        gates
    }
}

pub(super) fn update<S: Simd>(simd: S, frame: &Frame, positions: Range<usize>) {
    if frame.usual {
        simd.vectorize(
            #[inline(always)]
            || each_position::<S, true>(simd, frame, positions),
        );
    } else {
        simd.vectorize(
            #[inline(always)]
            || each_position::<S, false>(simd, frame, positions),
        );
    }
}

#[inline(always)]
pub(super) fn each_position<S: Simd, const USUAL: bool>(
    simd: S,
    frame: &Frame,
    positions: Range<usize>,
) {
    let options = *frame.pointwise;
    let functions = Functions::<S, USUAL> { simd, options };
    let Frame { units, peepholes, .. } = *frame;
    /// Stores the value of a block for every position and vector, with the rows of some arrays.
    macro_rules! fill {
        ($target:ident from [$($new:ident),*], [$($old:ident),*] |$lanes:ident| $value:block) => {
            for position in positions.clone() {
                let target = frame.$target.row(position);
                $(let $new = frame.$new.row(position);)*
                $(let $old = frame.$old.row(frame.previous[position] as usize);)*
                let mut unit = 0;
                while unit < units {
                    let $lanes = Lanes::at::<S>(unit, units);
                    store::<S>(flush(simd, $value, TINY), target, unit);
                    unit += Vector::<S>::LEN;
                }
            }
        };
    }
    match options.update {
        Update::Elman => fill!(output from [sums], [] |lanes| {
            functions.candidate(load(simd, sums, lanes.unit))
        }),
        Update::Gru => fill!(output from [sums, other_sums], [old_hidden] |lanes| {
            let [r, z, n] = lanes.load(simd, sums);
            let [recurrent_r, recurrent_z, recurrent_n] = lanes.load(simd, other_sums);
            let (r, z) = (functions.gate(r + recurrent_r), functions.gate(z + recurrent_z));
            let n = functions.candidate(r.mul_add(recurrent_n, n));
            blend(simd, z, n, load(simd, old_hidden, lanes.unit))
        }),
        Update::Reset => fill!(output from [sums], [old_hidden] |lanes| {
            let [r, _] = lanes.load(simd, sums);
            functions.gate(r) * load(simd, old_hidden, lanes.unit)
        }),
        Update::Blend => fill!(output from [sums, other_sums], [old_hidden] |lanes| {
            let [_, z] = lanes.load(simd, other_sums);
            let n = functions.candidate(load(simd, sums, lanes.unit));
            blend(simd, functions.gate(z), n, load(simd, old_hidden, lanes.unit))
        }),
        // In two passes, as a processor overlaps more of their short chains than of one long one.
        Update::Lstm => {
            fill!(cell from [sums], [old_cell] |lanes| {
                let [mut i, mut f, g, _] = lanes.load(simd, sums);
                let old = load(simd, old_cell, lanes.unit);
                if !USUAL && options.peepholes {
                    i = old.mul_add(load(simd, peepholes.row(0), lanes.unit), i);
                    f = old.mul_add(load(simd, peepholes.row(1), lanes.unit), f);
                }
                let i = functions.gate(i);
                let coupled = !USUAL && options.coupled;
                let f = if coupled { splat(simd, 1.0) - i } else { functions.gate(f) };
                f.mul_add(old, i * functions.candidate(g))
            });
            fill!(output from [sums, cell], [] |lanes| {
                let ([_, _, _, mut o], c) = (lanes.load(simd, sums), load(simd, cell, lanes.unit));
                if !USUAL && options.peepholes {
                    o = c.mul_add(load(simd, peepholes.row(2), lanes.unit), o);
                }
                functions.gate(o) * functions.output(c)
            });
        }
    }
}

/// `(1 - z)·n + z·h`, in the form that keeps `h` exactly when `z` is 1.
#[inline(always)]
fn blend<S: Simd>(simd: S, z: Vector<S>, n: Vector<S>, h: Vector<S>) -> Vector<S> {
    (splat(simd, 1.0) - z).mul_add(n, z * h)
}
