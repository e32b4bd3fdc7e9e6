//! Picks the kernel and tile of each recurrent layer.

use std::sync::PoisonError;

use super::Planner;
use super::cells::Recurrence;
use super::tiles::{Layout, Ranking};
use crate::gpu::{Kernel, Problem, Tile};
use crate::{Error, Result};

/// Layers up to this wide stay in the sequence kernel whatever the model of a chip says, because
/// the host cannot encode their steps as fast as a device runs them.
const ALWAYS_SEQUENCE: usize = 64;

impl Planner {
    /// The tile of each distinct recurrent layer and pass at this batch size.
    pub fn tiles(&self, rows: usize) -> Result<Vec<(Problem, Tile)>> {
        let mut tiles: Vec<(Problem, Tile)> = Vec::new();
        for layer in self.outline.recurrences() {
            for pass in 0..layer.passes.len() {
                let problem = self.problem(layer, pass == 1, rows);
                if tiles.iter().all(|(seen, _)| *seen != problem) {
                    let tile = self.layout(&problem)?.tile;
                    tiles.push((problem, tile));
                }
            }
        }
        Ok(tiles)
    }

    /// The tiles of one kernel that the device can run on a problem, the most promising first.
    pub fn candidates(&self, problem: &Problem, kernel: Kernel) -> Result<Vec<Tile>> {
        if !self.tiles(problem.rows)?.iter().any(|(posed, _)| posed == problem) {
            return Err(Error::Invalid(format!("no layer of the model poses {problem:?}")));
        }
        Ok(self.ranking(problem).layouts(kernel).iter().map(|layout| layout.tile).collect())
    }

    pub(super) fn problem(&self, layer: &Recurrence, backward: bool, rows: usize) -> Problem {
        let phases = layer.passes[usize::from(backward)].sizes.clone();
        Problem {
            phases,
            directions: layer.directions,
            rows: row_class(rows),
            precision: self.precision,
        }
    }

    pub(super) fn layout(&self, problem: &Problem) -> Result<Layout> {
        let mut chosen = self.chosen.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(layout) = chosen.get(problem) {
            return Ok(*layout);
        }
        let ranking = self.ranking(problem);
        let best = |kernel| ranking.layouts(kernel).first().copied();
        let tuned =
            self.tuning.tiles.iter().find(|(tuned, _)| tuned == problem).map(|&(_, tile)| tile);
        let narrow = problem.phases.iter().all(|&[_, units, _]| units <= ALWAYS_SEQUENCE);
        let forced = (self.tuning.tile.or(tuned), self.tuning.kernel);
        let layout = match forced {
            (Some(tile), Some(kernel)) if kernel != tile.kernel => None,
            (Some(tile), _) => ranking.layout(tile),
            (None, Some(kernel)) => best(kernel),
            (None, None) => best(Kernel::Sequence).filter(|_| narrow).or_else(|| {
                let kernels = [Kernel::Sequence, Kernel::Step, Kernel::CooperativeStep];
                kernels.into_iter().filter_map(best).min_by(|a, b| a.seconds.total_cmp(&b.seconds))
            }),
        };
        let layout = layout.ok_or_else(|| {
            Error::Unsupported(format!(
                "this device cannot run the forced tile and kernel {forced:?} on {problem:?}"
            ))
        })?;
        chosen.insert(problem.clone(), layout);
        Ok(layout)
    }

    fn ranking<'a>(&'a self, problem: &'a Problem) -> Ranking<'a> {
        let subgroups = self.profile.subgroup_sizes.filter(|_| self.tuning.subgroups);
        Ranking { problem, profile: &self.profile, subgroups }
    }
}

impl Layout {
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
