//! The forward pass over one piece.

use super::dispatch::Dispatch;
use super::outline::{Operation, Stage};
use super::recurrence::Walk;
use super::small::{activate, clear, copy, elements};
use super::tensor::{Extent, Positions, Slot, Tensor};
use super::{Plan, Planner};
use crate::gpu::shader::Element;
use crate::model::Dropout;
use crate::{Merge, Result};

/// Some rows and steps of a call, and where their data lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub positions: Positions,
    pub input: Tensor,
    /// The model's output for these rows: these steps', or the head's.
    pub output: Tensor,
    /// These rows' lines of state.
    pub state: Tensor,
    /// Where it lies in the call: its first step, and the call's steps.
    pub first_step: usize,
    pub call_steps: usize,
    pub dropout: Option<Dropout>,
    /// As in its [`Frame`](super::Frame).
    pub may_wait: bool,
}

/// The body or the head, placed on a piece.
pub(super) struct Chain<'a> {
    pub piece: &'a Piece,
    pub positions: Positions,
    pub first_step: usize,
    pub links: Vec<Link<'a>>,
}

pub(super) struct Link<'a> {
    pub stage: &'a Stage,
    pub input: Tensor,
    pub output: Tensor,
    pub gates: Slot,
}

impl Planner {
    /// Sets the rows to the model's initial state.
    pub(crate) fn restart(&self, plan: &mut Plan, state: Tensor, rows: usize) {
        plan.push(copy(
            Positions::rows(rows),
            self.outline.state.width(),
            self.outline.initial_state,
            state,
        ));
    }

    /// The whole model on a piece. The pieces of a row come in the order of their steps.
    pub(crate) fn forward(&self, plan: &mut Plan, piece: &Piece) -> Result<()> {
        if piece.first_step == 0 && (piece.positions.flags.is_some() || piece.call_steps == 0) {
            self.forget_kept(plan, piece.positions.rows);
        }
        if piece.positions.steps > 0 {
            self.forward_body(plan, piece)?;
        }
        if piece.first_step + piece.positions.steps == piece.call_steps {
            self.forward_head(plan, piece)?;
        }
        Ok(())
    }

    /// Makes `@last` give zeros for the rows in which it finds no valid step.
    pub(crate) fn forget_kept(&self, plan: &mut Plan, rows: usize) {
        if let Some(width) = self.outline.kept() {
            plan.push(clear(Slot::Kept, rows * width));
            plan.push(clear(Slot::KeptFlags, rows));
        }
    }

    pub(crate) fn forward_body(&self, plan: &mut Plan, piece: &Piece) -> Result<()> {
        self.run_chain(plan, &self.body(piece))
    }

    pub(crate) fn forward_head(&self, plan: &mut Plan, piece: &Piece) -> Result<()> {
        self.run_chain(plan, &self.head(piece))
    }

    /// The positions of the model's output.
    pub(crate) fn output_positions(&self, piece: &Piece) -> Positions {
        let rows = piece.positions.rows;
        match self.outline.kept() {
            Some(_) => Positions { flags: Some(kept_flags(rows)), ..Positions::rows(rows) },
            None if self.outline.has_head() => Positions::rows(rows),
            None => piece.positions,
        }
    }

    pub(super) fn body<'a>(&'a self, piece: &'a Piece) -> Chain<'a> {
        let output =
            if self.outline.has_head() { self.kept(Slot::Kept, piece) } else { piece.output };
        let links = self.link(&self.outline.body, 0, piece, piece.positions, (piece.input, output));
        Chain { piece, positions: piece.positions, first_step: piece.first_step, links }
    }

    pub(super) fn head<'a>(&'a self, piece: &'a Piece) -> Chain<'a> {
        let (positions, ends) =
            (self.output_positions(piece), (self.kept(Slot::Kept, piece), piece.output));
        let links = self.link(&self.outline.head, self.outline.body.len(), piece, positions, ends);
        Chain { piece, positions, first_step: 0, links }
    }

    pub(super) fn kept(&self, slot: Slot, piece: &Piece) -> Tensor {
        Tensor::matrix(slot, piece.positions.rows, self.outline.kept().unwrap_or(0))
    }

    /// Gives each stage its buffers: its own in training, and otherwise two in turn.
    fn link<'a>(
        &self,
        stages: &'a [Stage],
        first_index: usize,
        piece: &Piece,
        positions: Positions,
        (mut input, last_output): (Tensor, Tensor),
    ) -> Vec<Link<'a>> {
        let mut links = Vec::new();
        for (index, stage) in stages.iter().enumerate() {
            if matches!(stage.operation, Operation::Dropout { .. }) && piece.dropout.is_none() {
                continue;
            }
            let own = first_index + index;
            let (between, gates) = if self.training { (own, own) } else { (own % 2, 0) };
            let output = if index + 1 == stages.len() {
                last_output
            } else {
                positions.tensor(Slot::Between(between), stage.outputs)
            };
            links.push(Link { stage, input, output, gates: Slot::Gates(gates) });
            input = output;
        }
        links
    }

    fn run_chain(&self, plan: &mut Plan, chain: &Chain) -> Result<()> {
        let Chain { piece, positions, .. } = *chain;
        for &Link { stage, input, output, gates } in &chain.links {
            let through =
                |dispatch: Dispatch| dispatch.read("input", input).write("output", output);
            let dispatch = match &stage.operation {
                Operation::Gather { table, .. } => elements("gather", positions, stage.outputs)
                    .read_over("input", input, positions.extent(1))
                    .write("output", output)
                    .read_over("weights", table.weights, table.extent())
                    .number("vocabulary", table.outputs)
                    .number("nan_bits", f32::NAN.to_bits() as usize),
                Operation::Linear { matrix, activation, .. } => {
                    self.project(plan, (positions, 1), (input, output), *matrix, *activation);
                    continue;
                }
                Operation::Activate(activation) => {
                    through(activate(*activation, positions, stage.outputs))
                }
                Operation::Recur(layer) => {
                    let output = (stage.outputs > 0).then_some(output);
                    self.recur(
                        plan,
                        &Walk {
                            layer,
                            positions,
                            state: piece.state,
                            gates,
                            input: Some(input),
                            output,
                            may_wait: piece.may_wait,
                        },
                    )?;
                    continue;
                }
                Operation::Merge(merge) => {
                    merging(*merge, positions, stage.outputs, input).write("output", output)
                }
                Operation::Dropout { layer } => through(chain.dropout(*layer, stage.outputs)),
                Operation::Last => {
                    // Without flags only the last step need be read.
                    let (skipped, steps) = match positions.flags {
                        Some(_) => (0, positions.steps),
                        None => {
                            (piece.last_step(), usize::from(piece.last_step() < positions.steps))
                        }
                    };
                    elements("select", Positions { steps, ..positions }, stage.outputs)
                        .read("input", input.starting(0, skipped, 0))
                        .write_over("output", output, Extent::matrix(positions.rows, stage.outputs))
                        .write_over(
                            "found",
                            kept_flags(positions.rows),
                            Extent::matrix(positions.rows, 1),
                        )
                        .number("last_step", 0)
                }
                Operation::Final(layer) => {
                    let output = output.with_z_stride(layer.outputs);
                    copy(positions, layer.outputs, layer.own_state(piece.state), output)
                        .z_count(layer.directions)
                }
                Operation::Copy => copy(positions, stage.outputs, input, output),
            };
            plan.push(dispatch);
        }
        Ok(())
    }
}

impl Piece {
    /// The call's last step, counted from this piece's first.
    pub(super) fn last_step(&self) -> usize {
        self.call_steps - 1 - self.first_step
    }
}

impl Chain<'_> {
    pub fn dropout(&self, layer: usize, width: usize) -> Dispatch {
        let dropout = self.piece.dropout.expect("the stage is linked only with dropout on");
        elements("dropout", Positions { flags: None, ..self.positions }, width)
            .number("seed", dropout.seed as usize)
            .number("threshold", dropout.threshold() as usize)
            .number("layer", layer)
            .number("first_step", self.first_step)
            .real("scale", dropout.scale())
    }
}

/// Masked steps hold zeros in both directions, so a merge needs no flags.
pub(super) fn merging(merge: Merge, positions: Positions, width: usize, both: Tensor) -> Dispatch {
    elements("merge", Positions { flags: None, ..positions }, width)
        .read_over("input", both, positions.extent(2 * width))
        .constant("product", merge == Merge::Product)
        .real("factor", if merge == Merge::Mean { 0.5 } else { 1.0 })
}

fn kept_flags(rows: usize) -> Tensor {
    Tensor::matrix(Slot::KeptFlags, rows, 1).of(Element::U32)
}
