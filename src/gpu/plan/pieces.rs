//! Cuts a call in rows and in time, so that no buffer or submission outgrows its limit.

use std::ops::Range;

use super::Planner;
use super::outline::{Operation, Stage};
use crate::{Error, Result};

/// The expected time of a submission. Windows resets a device after two seconds, which leaves
/// room for one that is many times slower than its profile.
pub(crate) const SEGMENT_SECONDS: f64 = 0.05;
/// The multiply-adds of a submission, however fast the profile is: a vendor's weakest card gets
/// the same profile as its best, and takes about half a second over this many.
pub(super) const SEGMENT_MULTIPLIES: f64 = 1e11;
/// The projected input of a chunk of time; about what a large GPU's last cache holds.
pub(super) const CHUNK_BYTES: usize = 32 << 20;
/// What passes between two layers in one piece.
const PIECE_BYTES: usize = 32 << 20;
/// The same where rows cannot be cut in time, and cutting the batch instead costs more.
const WHOLE_ROWS_BYTES: usize = 256 << 20;

/// The rows and the steps of every piece but the last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub rows: usize,
    pub steps: usize,
}

/// `0..length` in parts of `size`; one empty part if the length is zero.
pub(crate) fn parts(length: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length.max(1)).step_by(size).map(move |start| start..length.min(start + size))
}

impl Stage {
    /// The multiplications for one row and step in its largest dispatch.
    fn multiplies(&self) -> f64 {
        match &self.operation {
            Operation::Linear { .. } => self.inputs as f64 * self.outputs as f64,
            Operation::Recur(layer) => {
                (layer.directions * layer.sums) as f64 * self.inputs.max(layer.width) as f64
            }
            _ => 1.0,
        }
    }
}

impl Planner {
    /// The most rows that can take one step together.
    pub(crate) fn bank_rows(&self) -> Result<usize> {
        let per_layer = (self.outline.recurrences())
            .map(|layer| layer.gates_width().max(layer.directions * layer.vector_width()));
        let widest = per_layer.fold(self.widest().max(self.outline.state.width()), usize::max);
        self.check_binding("one row and step", widest as u64)?;
        Ok((self.profile.binding_floats() / widest).min(self.timely_positions()))
    }

    pub(crate) fn cut(&self, rows: usize, steps: usize) -> Result<Cut> {
        let (rows, steps) = (rows.clamp(1, self.bank_rows()?), steps.max(1));
        let positions = |bytes: usize| {
            (self.profile.binding_floats().min(bytes / 4) / self.widest())
                .min(self.timely_positions())
        };
        let evenly = |length: usize, most: usize| length.div_ceil(length.div_ceil(most.max(1)));
        let [_, reverse] = self.outline.state.halves();
        if reverse.is_empty() {
            return Ok(Cut { rows, steps: evenly(steps, positions(PIECE_BYTES) / rows) });
        }
        self.check_binding(
            "one row of a model with a reverse layer",
            (steps as u64).saturating_mul(self.widest() as u64),
        )?;
        Ok(Cut { rows: evenly(rows, positions(WHOLE_ROWS_BYTES) / steps), steps })
    }

    /// The most steps, up to `steps`, whose tape fits `budget` bytes and the device.
    pub(crate) fn tape_steps(&self, rows: usize, steps: usize, budget: u64) -> Result<usize> {
        Error::check_limit(
            "the batch size for training on this device",
            self.bank_rows()? as u64,
            rows as u64,
        )?;
        let gates = || self.outline.recurrences().map(|layer| layer.gates_width());
        // Beside each stage's input: the output, its gradient, two gradients in flight, the targets.
        let between: usize = self.outline.body.iter().map(|stage| stage.inputs).sum();
        let step_bytes =
            4 * rows as u64 * (gates().sum::<usize>() + between + 5 * self.widest()) as u64;
        Error::check_limit("the tape of one timestep, in bytes,", budget, step_bytes)?;
        let positions = (self.profile.binding_floats() / gates().fold(self.widest(), usize::max))
            .min(self.timely_positions());
        Ok(((budget / step_bytes).min(steps as u64) as usize).min(positions / rows))
    }

    pub(crate) fn check_binding(&self, what: &str, floats: u64) -> Result<()> {
        let what = format_args!("the size of the GPU buffer for {what}, in bytes,");
        Error::check_limit(what, self.profile.binding_bytes, floats.saturating_mul(4))
    }

    fn widest(&self) -> usize {
        self.outline.stages().map(|stage| stage.inputs.max(stage.outputs)).fold(1, usize::max)
    }

    /// The positions that any one dispatch gets through in a segment's time, at the chip's peak.
    fn timely_positions(&self) -> usize {
        let most = self.outline.stages().map(Stage::multiplies).fold(1.0, f64::max);
        (((SEGMENT_SECONDS * self.profile.multiply_rate()).min(SEGMENT_MULTIPLIES) / most) as usize)
            .max(1)
    }
}
