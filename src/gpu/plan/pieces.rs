//! Cuts a call in rows and in time, so that no buffer or submission outgrows its limit.

use std::ops::Range;

use super::Planner;
use crate::gpu::context::MOST_INDICES;
use crate::lower::{Op, OpKind, TimeCut};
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

/// The tokens that are drawn before the host looks whether every row has stopped.
const STOP_CHECK_STEPS: usize = 64;

/// The rows and the steps of every piece but the last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PieceSize {
    pub rows: usize,
    pub steps: usize,
}

/// `0..length` in parts of `size`; one empty part if the length is zero.
pub(crate) fn parts(length: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length.max(1)).step_by(size).map(move |start| start..length.min(start + size))
}

impl Planner {
    /// The most rows that can take one step together.
    pub(crate) fn bank_rows(&self) -> Result<usize> {
        let one = vec![1; self.model().timelines().len()];
        let per_layer = (self.outline.scans.iter())
            .map(|layer| layer.gates_width().max(layer.directions * layer.vector_width()));
        let widest = per_layer.fold(self.outline.state.width(), usize::max) as u64;
        let widest = widest.max(self.largest_value(&one));
        self.check_binding("one row and step", widest)?;
        Ok((self.profile.binding_floats() / widest as usize).min(self.timely_rows(&one)).max(1))
    }

    /// `steps` has those of each timeline. The result counts those of the main one.
    pub(crate) fn piece_size(&self, rows: usize, steps: &[usize]) -> Result<PieceSize> {
        let (rows, all) =
            (rows.clamp(1, self.bank_rows()?), steps[self.model().main_timeline()].max(1));
        let fitting = |bytes: usize, steps: &[usize]| {
            let floats = self.profile.binding_floats().min(bytes / 4) as u64;
            ((floats / self.largest_value(steps)) as usize).min(self.timely_rows(steps))
        };
        let evenly = |length: usize, most: usize| length.div_ceil(length.div_ceil(most.max(1)));
        if self.outline.program.cut == TimeCut::Forward {
            let mut one = self.model().steps_for(1);
            self.only_sequences(&mut one);
            return Ok(PieceSize { rows, steps: evenly(all, fitting(PIECE_BYTES, &one) / rows) });
        }
        self.check_binding(
            "one row of a model that needs whole sequences",
            self.largest_value(steps),
        )?;
        Ok(PieceSize { rows: evenly(rows, fitting(WHOLE_ROWS_BYTES, steps)), steps: all })
    }

    /// The most steps of the main timeline, up to its own, that the device takes on one tape. Other
    /// timelines are taken to shrink with it.
    pub(crate) fn tape_steps(&self, rows: usize, steps: &[usize]) -> Result<usize> {
        let what = "the batch size for training on this device";
        Error::check_limit(what, self.bank_rows()? as u64, rows as u64)?;
        let mut steps = steps.to_vec();
        let all = steps[self.model().main_timeline()];
        self.only_sequences(&mut steps);
        let gates = self.outline.program.forward.iter().map(|op| match op.kind {
            OpKind::Scan(scan) => {
                steps[op.timeline] as u64 * self.outline.scans[scan].gates_width() as u64
            }
            _ => 0,
        });
        let floats = gates.fold(self.largest_value(&steps), u64::max) as f64;
        // A program that cannot be cut is refused only where a submission would be dangerous.
        let multiplies = match self.outline.program.cut {
            TimeCut::Never => SEGMENT_MULTIPLIES,
            _ => self.timely_multiplies(),
        };
        let rows_that_fit = (self.profile.binding_floats() as f64 / floats)
            .min(multiplies / self.multiplies(&steps));
        Ok(((rows_that_fit * all as f64 / rows as f64) as usize).clamp(1, all))
    }

    /// The steps that are fed back between two read-backs, if each gives this many values.
    pub(crate) fn feedback_steps(&self, values: usize, can_stop: bool) -> usize {
        let fitting = (self.profile.binding_floats().min(PIECE_BYTES / 4) / values).max(1);
        fitting.min(if can_stop { STOP_CHECK_STEPS } else { MOST_INDICES })
    }

    /// The memory of a tape, for timelines of these steps.
    pub(crate) fn tape_bytes(&self, rows: usize, steps: &[usize]) -> u64 {
        let (program, output) = (&self.outline.program, &self.model().output_ports()[0]);
        let floats =
            program.row_floats(steps, |width| width, |scan| self.outline.scans[scan].gates_width());
        // The targets, a masked gradient, each position's loss, and the step flags.
        let beside =
            steps[self.model().timeline_of(output)] as u64 * (2 * output.features as u64 + 2);
        floats.saturating_add(beside).saturating_mul(4 * rows as u64)
    }

    pub(crate) fn check_binding(&self, what: &str, floats: u64) -> Result<()> {
        let what = format_args!("the size of the GPU buffer for {what}, in bytes,");
        Error::check_limit(what, self.profile.binding_bytes, floats.saturating_mul(4))
    }

    /// Leaves out the values with no time axis, which no cut in time makes smaller.
    fn only_sequences(&self, steps: &mut [usize]) {
        for (steps, timeline) in steps.iter_mut().zip(self.model().timelines()) {
            *steps *= usize::from(timeline.has_steps());
        }
    }

    /// The floats of one row of the largest value, or of a table of ranks; at least 1.
    fn largest_value(&self, steps: &[usize]) -> u64 {
        let program = &self.outline.program;
        let values = program.values.iter().filter(|value| value.home.is_some());
        let values = values.map(|value| steps[value.timeline] as u64 * value.width as u64);
        let is_ranked = program.cut == TimeCut::Never
            || program.forward.iter().any(|op| matches!(op.kind, OpKind::Gather(_)));
        let ranks = steps.iter().filter(|_| is_ranked).map(|&steps| 4 * (steps as u64 + 2));
        values.chain(ranks).fold(1, u64::max)
    }

    /// The multiplications for one row in the largest dispatch; at least 1.
    fn multiplies(&self, steps: &[usize]) -> f64 {
        let each_step = |op: &Op| match op.kind {
            OpKind::Linear(linear, _) => {
                let matrix = self.outline.linears[linear];
                matrix.inputs as f64 * matrix.outputs as f64
            }
            OpKind::Scan(scan) => {
                let layer = &self.outline.scans[scan];
                (layer.directions * layer.sums) as f64 * layer.inputs.max(layer.width) as f64
            }
            _ => 1.0,
        };
        let ops = self.outline.program.forward.iter();
        ops.map(|op| steps[op.timeline] as f64 * each_step(op)).fold(1.0, f64::max)
    }

    /// What any one dispatch gets through in a segment's time, at the chip's peak.
    fn timely_multiplies(&self) -> f64 {
        (SEGMENT_SECONDS * self.profile.multiply_rate()).min(SEGMENT_MULTIPLIES)
    }

    fn timely_rows(&self, steps: &[usize]) -> usize {
        (self.timely_multiplies() / self.multiplies(steps)) as usize
    }
}
