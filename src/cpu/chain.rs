//! Takes one step of one row through a program whose ops each read the one before.
//!
//! That is what audio code calls for each sample. Each op reads its input where the last left it,
//! so nothing is looked up or copied.

use super::buffer::{self, Buffer};
use super::carry::CarriedState;
use super::cell::{HIDDEN, SUMS};
use super::weights::PackedWeights;
use crate::lower::{Op, OpKind};
use crate::{Activation, Result};

pub(super) struct Chain {
    links: Vec<Link>,
}

enum Link {
    /// A scan of one cell, and a row for each of its arrays of sums.
    Cell(usize, Vec<Buffer>),
    /// A product with no activation, and its output.
    Linear(usize, Buffer),
}

impl Chain {
    /// Allocates nothing unless the program is such a chain.
    pub fn new(weights: &PackedWeights) -> Result<Option<Self>> {
        if !Self::suits(weights) {
            return Ok(None);
        }
        let row = |&width: &usize| Buffer::zeros(1, width);
        let link = |op: &Op| match op.kind {
            OpKind::Scan(scan) => {
                let sums = weights.scans[scan][0].widths[SUMS..].iter().map(row);
                Ok(Link::Cell(scan, sums.collect::<Result<_>>()?))
            }
            OpKind::Linear(linear, _) => {
                Ok(Link::Linear(linear, row(&weights.linears[linear].forward.columns)?))
            }
            _ => unreachable!("it suits"),
        };
        Ok(Some(Self { links: weights.program.forward.iter().map(link).collect::<Result<_>>()? }))
    }

    fn suits(weights: &PackedWeights) -> bool {
        let (program, mut cells) = (&weights.program, 0..);
        let (&[mut last], &[output]) = (&program.inputs[..], &program.outputs[..]) else {
            return false;
        };
        let is_link = |op: &Op| {
            let is_short = match op.kind {
                OpKind::Scan(scan) => {
                    let carried = weights.layout.first_carried[program.scans[scan].entry];
                    matches!(&weights.scans[scan][..], [cell] if cell.steps_in_place)
                        && cells.next() == Some(carried)
                }
                OpKind::Linear(linear, Activation::Linear) => {
                    weights.linears[linear].forward.suits_single_row()
                }
                _ => false,
            };
            is_short && op.inputs[..] == [std::mem::replace(&mut last, op.outputs[0])]
        };
        program.forward.iter().all(is_link) && last == output
    }

    /// Advances the first row of the state.
    #[inline]
    pub fn step(
        &mut self,
        weights: &PackedWeights,
        carry: &mut CarriedState,
        input: &[f32],
        output: &mut [f32],
    ) {
        let (kernels, mut states, mut x) = (&*weights.kernels, carry.cells_mut(), input);
        for link in &mut self.links {
            x = match link {
                Link::Cell(scan, sums) => {
                    let state = states.next().expect("each cell has one");
                    let mut rows = state.each_mut().map(Buffer::rows_mut);
                    kernels.step_single_row(&weights.scans[*scan][0], x, sums, &mut rows);
                    state[HIDDEN].values()
                }
                Link::Linear(linear, y) => {
                    kernels.multiply_row(&weights.linears[*linear].forward, x, y.values_mut());
                    y.values()
                }
            };
        }
        buffer::copy(x, output);
    }
}
