//! Times the GPU's candidate kernels and tiles on the adapter at hand.
//!
//! The planner ranks tiles by a model of a chip, which needs no tuning to be usable. [`sweep`]
//! replaces that ranking with measurements, for one model and size of call.
//!
//! ```no_run
//! use wgpu_rnn::gpu::{Context, Precision};
//! use wgpu_rnn::tune::{Job, sweep};
//! use wgpu_rnn::{AtomicFile, Backend, Model, Options, Runner};
//!
//! let context = pollster::block_on(Context::new())?;
//! let model = Model::builder(64).lstm(256).build(0)?;
//! let job = Job { batch: 16, steps: 100, precision: Precision::F32, training: false, candidates: 6 };
//! let tuning = sweep(&context, &model, job, |trial| println!("{trial:?}"))?;
//! AtomicFile::create("tuning.json")?.write(|file| file.write_all(tuning.to_json().as_bytes()))?;
//! let runner = Runner::new(&model, Options::new(Backend::Gpu).context(&context).tuning(tuning))?;
//! # Ok::<(), wgpu_rnn::Error>(())
//! ```

mod probe;

use crate::gpu::{Context, Kernel, MatmulTile, Precision, Problem, Tile, Tuning};
use crate::{Error, Model, Result};
use probe::Probe;

/// A candidate must be this much faster to replace the best so far, or noise would choose.
const MARGIN: f64 = 0.98;

/// What to tune for.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// The rows of a call.
    pub batch: usize,
    /// Its steps.
    pub steps: usize,
    /// The precision of the weights.
    pub precision: Precision,
    /// Whether a call is the forward and the backward pass.
    pub training: bool,
    /// How many tiles of each kernel to try on each layer, in the planner's order.
    pub candidates: usize,
}

/// What one trial changed from the best tuning before it.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Nothing: the planner's own choices.
    Defaults,
    /// The tile of the layers that pose this problem. They then run in turn, with no wavefront.
    Tile(Problem, Tile),
    /// The tile of every matrix product.
    Matmul(MatmulTile),
}

/// One candidate, checked and timed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// What was tried.
    pub change: Change,
    /// Against the reference: of the output relative to its largest magnitude or 1, or of the
    /// worst parameter's gradient relative to its norm.
    pub error: f32,
    /// The median time of the whole call on the device, by its own timestamps where it has them;
    /// `None` if the error was too large or the kernel timed out.
    pub seconds: Option<f64>,
    /// Whether the persistent kernel timed out.
    pub timed_out: bool,
    /// Whether it is the best so far.
    pub kept: bool,
}

/// Tries candidates one change at a time, shows each to `report`, and returns the fastest tuning
/// whose results match the reference. It blocks, and compiles a pipeline or two for each trial.
pub fn sweep(
    context: &Context,
    model: &Model,
    job: Job,
    mut report: impl FnMut(&Trial),
) -> Result<Tuning> {
    let probe = Probe::new(context, model, job)?;
    let network = probe.network(context, Tuning::default())?;
    let chosen = network.planner().tiles(job.batch)?;
    let mut changes = vec![Change::Defaults];
    for (problem, default) in &chosen {
        for kernel in Kernel::ALL {
            let tiles =
                network.planner().candidates(problem, kernel)?.into_iter().take(job.candidates);
            changes.extend(
                tiles
                    .filter(|tile| tile != default)
                    .map(|tile| Change::Tile(problem.clone(), tile)),
            );
        }
    }
    changes.extend([MatmulTile::Small, MatmulTile::Medium, MatmulTile::Large].map(Change::Matmul));

    let wavefront =
        network.planner().plan(job.batch, job.steps, false)?.has_wavefront().then_some(true);
    let (mut best, mut best_seconds) =
        (Tuning { tiles: chosen, wavefront, ..Tuning::default() }, f64::INFINITY);
    for change in changes {
        let mut tuning = best.clone();
        match &change {
            Change::Defaults => {}
            Change::Tile(problem, tile) => {
                tuning.wavefront = None;
                tuning
                    .tiles
                    .iter_mut()
                    .filter(|entry| entry.0 == *problem)
                    .for_each(|entry| entry.1 = *tile);
            }
            Change::Matmul(tile) => tuning.matmul = Some(*tile),
        }
        // A context that has timed out would take the step kernel in every later trial.
        let context = context.with_profile(context.profile().clone());
        let error = probe.error(&context, &tuning)?;
        let sound = error <= probe.tolerance() && !context.has_timed_out();
        let seconds = sound.then(|| probe.seconds(&context, &tuning)).transpose()?;
        let timed_out = context.has_timed_out();
        let seconds = seconds.filter(|_| !timed_out);
        let faster = seconds.filter(|&seconds| seconds < MARGIN * best_seconds);
        if let Some(seconds) = faster {
            (best, best_seconds) = (tuning, seconds);
        }
        report(&Trial { change, error, seconds, timed_out, kept: faster.is_some() });
    }
    if best_seconds.is_finite() {
        return Ok(best);
    }
    Err(Error::Gpu("no candidate kernel matched the reference on this adapter".into()))
}
