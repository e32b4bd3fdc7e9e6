//! Many one-step calls in a row, each of which takes what the one before gave.

use super::dispatch::{Dispatch, Launch};
use super::piece::Piece;
use super::pieces::parts;
use super::small::{copy, vectors};
use super::tensor::{BufferView, Extent, Positions, Slot};
use super::{Plan, Planner};
use crate::Result;
use crate::gpu::context::MOST_INDICES;
use crate::gpu::shader::BufferElement;
use crate::model::{NO_TOKEN, TokenDraw};

/// Some steps of some rows. The input's buffer holds the first step's input, and afterwards the last
/// result.
#[derive(Clone, Copy)]
pub(crate) struct Feedback {
    pub rows: usize,
    pub steps: usize,
    /// Where the rows start in the batch, and their lines of state.
    pub first_row: usize,
    pub state: BufferView,
    /// `None` feeds the output back as it is.
    pub draw: Option<TokenDraw>,
    /// Whether every row runs at the first step, even one that had drawn its stop token.
    pub starts: bool,
}

impl Feedback {
    /// `[rows, steps, width]`: the tokens that are drawn, or the outputs.
    pub fn results(&self, width: usize) -> BufferView {
        BufferView::batch_first(Slot::Generated, self.rows, self.steps, width)
    }

    /// For each row, the draws that it has made.
    pub fn draws(&self) -> BufferView {
        BufferView::matrix(Slot::Draws, self.rows, 1).of(BufferElement::U32)
    }
}

impl Planner {
    pub(crate) fn feed_back(&self, feedback: &Feedback) -> Result<Plan> {
        let results = feedback.results(self.model().input_ports()[0].features);
        self.check_binding("the results", results.bytes / 4)?;
        let can_stop = feedback.draw.is_some_and(|draw| draw.stop.is_some());
        // The flags of rows that can stop are first written by the first step.
        let opening = usize::from(can_stop && feedback.starts).min(feedback.steps);
        let later = parts(feedback.steps - opening, MOST_INDICES);
        let later = later.map(|steps| steps.start + opening..steps.end + opening);
        let mut plan = Plan::default();
        for steps in std::iter::once(0..opening).chain(later).filter(|steps| !steps.is_empty()) {
            let masked = can_stop && steps.end > opening;
            let piece = self.step_piece(feedback, masked);
            let (mut step, results) = (Plan::default(), results.starting(0, steps.start, 0));
            self.forward(&mut step, &piece)?;
            let extent = Extent { steps: steps.len(), ..Extent::matrix(piece.rows, 1) };
            match feedback.draw {
                Some(draw) => step.push(self.sample(feedback, draw, &piece, (results, extent))),
                None => self.copy_back(&mut step, &piece, (results, extent)),
            }
            // A one-step call ignores the step index, which leaves that to the last dispatches.
            let cycle = Vec::from_iter(step.launches.iter().flat_map(Launch::dispatches).cloned());
            if !cycle.is_empty() {
                plan.push(Launch {
                    count: steps.len() * cycle.len(),
                    per_index: cycle.len(),
                    cycle,
                });
            }
        }
        Ok(plan)
    }

    pub(crate) fn step_piece(&self, feedback: &Feedback, masked: bool) -> Piece {
        let mut frame = self.frame(feedback.rows, 1, masked);
        (frame.may_wait, frame.is_sorted) = (false, false);
        Piece { state: feedback.state, ..self.piece(&frame) }
    }

    fn sample(
        &self,
        feedback: &Feedback,
        draw: TokenDraw,
        piece: &Piece,
        (results, extent): (BufferView, Extent),
    ) -> Dispatch {
        let (rows, main) = (Positions::rows(piece.rows), self.model().main_timeline());
        let (vocabulary, one) = (self.model().outputs(), rows.extent(1));
        let running = draw.stop.and_then(|_| self.step_piece(feedback, true).positions[main].flags);
        let temperature = draw.temperature.unwrap_or(1.0);
        vectors("sample", rows, vocabulary)
            .read("input", piece.outputs[0])
            .write("masses", rows.tensor(Slot::Partials(0), vocabulary))
            .write_over("tokens", piece.inputs[0], one)
            .write_over("drawn", results.of(BufferElement::U32), extent)
            .write_over("draws", feedback.draws(), one)
            .write_over("running", running, one)
            .number("starts", usize::from(piece.positions[main].flags.is_none()))
            .number("key", draw.key as usize)
            .number("first_row", feedback.first_row)
            .number("stop", draw.stop.unwrap_or(NO_TOKEN) as usize)
            .number("banned", draw.banned.unwrap_or(NO_TOKEN) as usize)
            .number("top_k", draw.top_k.unwrap_or(0))
            .real("top_p", draw.top_p.unwrap_or(1.0))
            // The kernel halves the logits, and the second bound keeps a banned token out.
            .real("widest_gap", (TokenDraw::LOWEST_EXPONENT * temperature / 2.0).max(-1e37))
            .real("exponent_scale", 2.0 / temperature)
            .constant("greedy", draw.temperature.is_none())
            .constant("has_top_k", draw.top_k.is_some())
            .constant("has_top_p", draw.top_p.is_some())
            .constant("from_probabilities", draw.from_probabilities)
    }

    fn copy_back(&self, step: &mut Plan, piece: &Piece, (results, extent): (BufferView, Extent)) {
        let (rows, width) = (Positions::rows(piece.rows), self.model().outputs());
        step.push(copy(rows, width, piece.outputs[0], piece.inputs[0]).write_over(
            "results",
            results,
            Extent { width, ..extent },
        ));
    }
}
