//! The forward pass over one piece.

use super::dispatch::Dispatch;
use super::outline::{Operation, Stage};
use super::recurrence::Walk;
use super::small::{activate, clear, copy, elements};
use super::tensor::{Extent, Sites, Slot, Tensor};
use super::{Plan, Planner};
use crate::gpu::shader::Element;
use crate::model::Dropout;
use crate::{Merge, Result};

/// Some rows and steps of a call, and where their data lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub sites: Sites,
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
    pub sites: Sites,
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
    /// Sets the rows to the model's first state.
    pub(crate) fn restart(&self, plan: &mut Plan, state: Tensor, rows: usize) {
        plan.push(copy(
            Sites::rows(rows),
            self.outline.state.width(),
            self.outline.first_state,
            state,
        ));
    }

    /// The whole model on a piece. The pieces of a row come in the order of their steps.
    pub(crate) fn forward(&self, plan: &mut Plan, piece: &Piece) -> Result<()> {
        if piece.first_step == 0 && (piece.sites.words.is_some() || piece.call_steps == 0) {
            self.forget_kept(plan, piece.sites.rows);
        }
        if piece.sites.steps > 0 {
            self.forward_body(plan, piece)?;
        }
        if piece.first_step + piece.sites.steps == piece.call_steps {
            self.forward_head(plan, piece)?;
        }
        Ok(())
    }

    /// Makes `@last` give zeros for the rows in which it finds no valid step.
    pub(crate) fn forget_kept(&self, plan: &mut Plan, rows: usize) {
        if let Some(width) = self.outline.kept() {
            plan.push(clear(Slot::Kept, rows * width));
            plan.push(clear(Slot::KeptWords, rows));
        }
    }

    pub(crate) fn forward_body(&self, plan: &mut Plan, piece: &Piece) -> Result<()> {
        self.run_chain(plan, &self.body(piece))
    }

    pub(crate) fn forward_head(&self, plan: &mut Plan, piece: &Piece) -> Result<()> {
        self.run_chain(plan, &self.head(piece))
    }

    /// The sites of the model's output.
    pub(crate) fn output_sites(&self, piece: &Piece) -> Sites {
        let rows = piece.sites.rows;
        match self.outline.kept() {
            Some(_) => Sites { words: Some(kept_words(rows)), ..Sites::rows(rows) },
            None if self.outline.has_head() => Sites::rows(rows),
            None => piece.sites,
        }
    }

    pub(super) fn body<'a>(&'a self, piece: &'a Piece) -> Chain<'a> {
        let output =
            if self.outline.has_head() { self.kept(Slot::Kept, piece) } else { piece.output };
        let links = self.link(&self.outline.body, 0, piece, piece.sites, (piece.input, output));
        Chain { piece, sites: piece.sites, first_step: piece.first_step, links }
    }

    pub(super) fn head<'a>(&'a self, piece: &'a Piece) -> Chain<'a> {
        let (sites, ends) =
            (self.output_sites(piece), (self.kept(Slot::Kept, piece), piece.output));
        let links = self.link(&self.outline.head, self.outline.body.len(), piece, sites, ends);
        Chain { piece, sites, first_step: 0, links }
    }

    pub(super) fn kept(&self, slot: Slot, piece: &Piece) -> Tensor {
        Tensor::matrix(slot, piece.sites.rows, self.outline.kept().unwrap_or(0))
    }

    /// Gives each stage its buffers: its own in training, and otherwise two in turn.
    fn link<'a>(
        &self,
        stages: &'a [Stage],
        first_index: usize,
        piece: &Piece,
        sites: Sites,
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
                sites.tensor(Slot::Between(between), stage.outputs)
            };
            links.push(Link { stage, input, output, gates: Slot::Gates(gates) });
            input = output;
        }
        links
    }

    fn run_chain(&self, plan: &mut Plan, chain: &Chain) -> Result<()> {
        let Chain { piece, sites, .. } = *chain;
        for &Link { stage, input, output, gates } in &chain.links {
            let through =
                |dispatch: Dispatch| dispatch.read("input", input).write("output", output);
            let dispatch = match &stage.operation {
                Operation::Gather { table, .. } => elements("gather", sites, stage.outputs)
                    .read_over("input", input, sites.extent(1))
                    .write("output", output)
                    .read_over("weights", table.weights, table.extent())
                    .number("vocabulary", table.outputs)
                    .number("nan_bits", f32::NAN.to_bits() as usize),
                Operation::Linear { matrix, activation, .. } => {
                    self.project(plan, (sites, 1), (input, output), *matrix, *activation);
                    continue;
                }
                Operation::Activate(activation) => {
                    through(activate(*activation, sites, stage.outputs))
                }
                Operation::Recur(layer) => {
                    let output = (stage.outputs > 0).then_some(output);
                    self.recur(
                        plan,
                        &Walk {
                            layer,
                            sites,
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
                    merging(*merge, sites, stage.outputs, input).write("output", output)
                }
                Operation::Dropout { layer } => through(chain.dropout(*layer, stage.outputs)),
                Operation::Last => {
                    // Without words only the last step need be read.
                    let (skipped, steps) = match sites.words {
                        Some(_) => (0, sites.steps),
                        None => (piece.last_step(), usize::from(piece.last_step() < sites.steps)),
                    };
                    elements("select", Sites { steps, ..sites }, stage.outputs)
                        .read("input", input.starting(0, skipped, 0))
                        .write_over("output", output, Extent::matrix(sites.rows, stage.outputs))
                        .write_over("found", kept_words(sites.rows), Extent::matrix(sites.rows, 1))
                        .number("last_step", 0)
                }
                Operation::Final(layer) => {
                    let output = output.with_plane_stride(layer.outputs);
                    copy(sites, layer.outputs, layer.own_state(piece.state), output)
                        .planes(layer.directions)
                }
                Operation::Copy => copy(sites, stage.outputs, input, output),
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
        elements("dropout", Sites { words: None, ..self.sites }, width)
            .number("seed", dropout.seed as usize)
            .number("threshold", dropout.threshold() as usize)
            .number("layer", layer)
            .number("first_step", self.first_step)
            .real("scale", dropout.scale())
    }
}

/// Masked steps hold zeros in both directions, so a merge needs no words.
pub(super) fn merging(merge: Merge, sites: Sites, width: usize, both: Tensor) -> Dispatch {
    elements("merge", Sites { words: None, ..sites }, width)
        .read_over("input", both, sites.extent(2 * width))
        .constant("product", merge == Merge::Product)
        .real("factor", if merge == Merge::Mean { 0.5 } else { 1.0 })
}

fn kept_words(rows: usize) -> Tensor {
    Tensor::matrix(Slot::KeptWords, rows, 1).of(Element::Word)
}
