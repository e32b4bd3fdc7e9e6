//! Picks the kernel and tile of each recurrent layer.

use std::sync::PoisonError;

use super::Planner;
use super::cells::Recurrence;
use super::tiles::{Ranking, TilePlan};
use crate::gpu::{Kernel, Problem, Tile};
use crate::{Error, Result};

/// Layers up to this wide stay in the sequence kernel whatever the model of a chip says, because
/// the host cannot encode their steps as fast as a device runs them.
const ALWAYS_SEQUENCE: usize = 64;

/// One pass of a layer at one class of batch sizes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Question {
    problem: Problem,
    entry_registers: usize,
    /// Whether workgroups may wait for one another, as the persistent kernel's do.
    may_wait: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TileChoice {
    pub layout: TilePlan,
    /// For the persistent kernel, the sequence kernel that redoes a chunk after a time-out.
    pub standby: Option<TilePlan>,
    /// For the cooperative kernel, the step kernel that takes a cell's means, for which f16
    /// vectors are too coarse.
    pub means: Option<TilePlan>,
}

impl Planner {
    /// The tile of each distinct recurrent layer and pass at this batch size.
    pub fn tiles(&self, rows: usize) -> Result<Vec<(Problem, Tile)>> {
        let mut tiles: Vec<(Problem, Tile)> = Vec::new();
        for question in self.questions(rows) {
            if tiles.iter().all(|(seen, _)| *seen != question.problem) {
                tiles.push((question.problem.clone(), self.choose(&question)?.layout.tile));
            }
        }
        Ok(tiles)
    }

    /// The tiles of one kernel that the device can run on a problem, the most promising first.
    /// The model of a chip is least sure about how many threads it takes to hide the waits, so
    /// the best tile of more than 256 threads comes second at the latest.
    pub fn candidates(&self, problem: &Problem, kernel: Kernel) -> Result<Vec<Tile>> {
        let Some(question) = self.questions(problem.rows).find(|posed| posed.problem == *problem)
        else {
            return Err(Error::Invalid(format!("no layer of the model poses {problem:?}")));
        };
        let ranking = self.ranking(&question);
        let mut layouts = ranking.layouts(kernel);
        if kernel == Kernel::Persistent && ranking.standby().is_none() {
            layouts.clear();
        }
        let large = layouts.iter().position(|layout| layout.threads() > 256 && !layout.spills);
        if let Some(index @ 2..) = large {
            layouts[1..=index].rotate_right(1);
        }
        Ok(layouts.iter().map(|layout| layout.tile).collect())
    }

    /// Whether the tuning lists tiles, and none is for a layer of this model at this batch size,
    /// precision and pass. The planner's own choices then stand.
    pub fn tuning_matches_nothing(&self, rows: usize) -> bool {
        !self.tuning.tiles.is_empty()
            && self.questions(rows).all(|question| self.tuned(&question.problem).is_none())
    }

    pub(super) fn question(
        &self,
        layer: &Recurrence,
        backward: bool,
        rows: usize,
        may_wait: bool,
    ) -> Question {
        let pass = &layer.passes[usize::from(backward)];
        let problem = Problem {
            phases: pass.sizes.clone(),
            directions: layer.directions * layer.heads,
            rows: row_class(rows),
            precision: self.precision,
        };
        Question { problem, entry_registers: pass.entry_registers, may_wait }
    }

    pub(super) fn choose(&self, question: &Question) -> Result<TileChoice> {
        let mut chosen = self.chosen.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(choice) = chosen.get(question) {
            return Ok(*choice);
        }
        let (ranking, problem) = (self.ranking(question), &question.problem);
        let forced = (self.tuning.tile.or(self.tuned(problem)), self.tuning.kernel);
        let layout = match forced {
            (Some(tile), Some(kernel)) if kernel != tile.kernel => None,
            (Some(tile), _) => ranking.layout(tile),
            (None, Some(kernel)) => best(&ranking, kernel),
            (None, None) => self.fastest(&ranking, question.may_wait),
        };
        let alone = |layout| TileChoice { layout, standby: None, means: None };
        let choice = layout.and_then(|layout| match layout.tile.kernel {
            Kernel::Persistent if question.may_wait => {
                Some(TileChoice { standby: Some(ranking.standby()?), ..alone(layout) })
            }
            Kernel::Persistent => best(&ranking, Kernel::Step).map(alone),
            Kernel::CooperativeStep if problem.phases.iter().any(|&[.., k]| k == 0) => {
                Some(TileChoice { means: Some(best(&ranking, Kernel::Step)?), ..alone(layout) })
            }
            _ => Some(alone(layout)),
        });
        let choice = choice.ok_or_else(|| {
            Error::Unsupported(format!(
                "this device cannot run the forced tile and kernel {forced:?} on {problem:?}"
            ))
        })?;
        chosen.insert(question.clone(), choice);
        Ok(choice)
    }

    fn fastest(&self, ranking: &Ranking, may_wait: bool) -> Option<TilePlan> {
        let sequence = best(ranking, Kernel::Sequence);
        let narrow = ranking.problem.phases.iter().all(|&[_, units, _]| units <= ALWAYS_SEQUENCE);
        if narrow && sequence.is_some() {
            return sequence;
        }
        let persistent =
            (self.profile.prefers_persistent && may_wait && ranking.standby().is_some())
                .then_some(Kernel::Persistent);
        let others = [Kernel::Step, Kernel::CooperativeStep].into_iter().chain(persistent);
        sequence
            .into_iter()
            .chain(others.filter_map(|kernel| best(ranking, kernel)))
            .min_by(TilePlan::rank)
    }

    fn questions(&self, rows: usize) -> impl Iterator<Item = Question> {
        self.outline.scans.iter().flat_map(move |layer| {
            (0..layer.passes.len())
                .filter(|&pass| !layer.passes[pass].sizes.is_empty())
                .map(move |pass| self.question(layer, pass == 1, rows, true))
        })
    }

    pub(super) fn is_tuned(&self, question: &Question) -> bool {
        self.tuned(&question.problem).is_some()
    }

    fn tuned(&self, problem: &Problem) -> Option<Tile> {
        self.tuning.tiles.iter().find(|(tuned, _)| tuned == problem).map(|&(_, tile)| tile)
    }

    fn ranking<'a>(&'a self, question: &'a Question) -> Ranking<'a> {
        Ranking {
            problem: &question.problem,
            profile: &self.profile,
            subgroups: self.profile.subgroup_sizes.filter(|_| self.tuning.subgroups),
            entry_registers: question.entry_registers,
        }
    }
}

fn best(ranking: &Ranking, kernel: Kernel) -> Option<TilePlan> {
    ranking.layouts(kernel).first().copied()
}

impl TilePlan {
    /// The expected time of a timestep of this many rows, which may be more than its class has.
    pub(super) fn step_seconds(&self, rows: usize) -> f64 {
        self.seconds * rows.div_ceil(row_class(rows)) as f64
    }
}

/// Batch sizes share a tile in a few classes, so that a new one seldom compiles a pipeline.
fn row_class(rows: usize) -> usize {
    match rows {
        ..=64 => rows.next_power_of_two(),
        65..=256 => 256,
        257..=1024 => 1024,
        _ => 4096,
    }
}
