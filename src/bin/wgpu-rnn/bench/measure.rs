//! The check and the timing of one problem on one backend.

use std::time::{Duration, Instant};

use serde::Serialize;
use wgpu_rnn::ndarray::{ArrayD, Axis, Slice, Zip};
use wgpu_rnn::{Backend, Options, Runner};

use super::Arguments;
use super::problem::Problem;
use crate::Result;

/// The largest error that is timed, relative to the largest expected magnitude or 1.
const TOLERANCE: f32 = 1e-4;

/// A line of `--json`.
#[derive(Serialize)]
pub struct Measurement {
    pub shape: String,
    /// The one that ran; never `auto`.
    pub backend: String,
    /// The median warm call, host to host.
    pub seconds: f64,
    pub max_error: f32,
    pub calls: usize,
    pub batch: usize,
    pub steps: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lengths: Option<Vec<usize>>,
}

pub fn measure(problem: &Problem, options: Options, arguments: &Arguments) -> Result<Measurement> {
    let runner = Runner::new(&problem.model, options)?;
    let mut output = runner.run(problem.input())?;
    let max_error = check(problem, &runner, &output)?;
    let (seconds, calls) =
        median_seconds(arguments.seconds, || runner.run_into(problem.input(), output.view_mut()))?;
    let (batch, steps) = problem.size();
    Ok(Measurement {
        shape: problem.name.clone(),
        backend: runner.backend().to_string(),
        seconds,
        max_error,
        calls,
        batch,
        steps,
        lengths: problem.lengths.clone(),
    })
}

/// The largest error of the sampled part of `output`, unless it is too large to be worth timing.
fn check(problem: &Problem, runner: &Runner, output: &ArrayD<f32>) -> Result<f32> {
    let ((rows, steps), (sampled, leading)) = (problem.size(), problem.sample());
    let model = &problem.model;
    let actual = if leading == steps {
        output.select(Axis(0), &sampled)
    } else if model.check_streamable().is_ok() && model.selector().is_none() {
        output.slice_axis(Axis(1), Slice::from(..leading)).select(Axis(0), &sampled)
    } else {
        // Here the later steps matter to the output, so the backend runs without them too.
        let shorter = problem.part(&Vec::from_iter(0..rows), leading);
        runner.run(shorter.input())?.select(Axis(0), &sampled)
    };
    let reference = Runner::new(model, Backend::Reference)?;
    let expected = reference.run(problem.part(&sampled, leading).input())?;
    // In the total order a NaN is above every number, so it is not lost.
    let error = Zip::from(&actual).and(&expected).fold(0.0, |largest, actual, expected| {
        std::cmp::max_by(largest, (actual - expected).abs(), f32::total_cmp)
    });
    let bound = TOLERANCE * expected.fold(1f32, |largest, value| largest.max(value.abs()));
    accept(problem, runner.backend(), "output", error, bound)
}

fn accept(problem: &Problem, backend: Backend, what: &str, error: f32, bound: f32) -> Result<f32> {
    if error.is_finite() && error <= bound {
        return Ok(error);
    }
    let name = problem.name.escape_debug();
    Err(format!(
        "{name}: the {backend} backend's {what} is {error:e} from the reference's, above {bound:e}"
    )
    .into())
}

/// The median time of a call, and the number of calls. A tenth of the time goes on warming up.
pub fn median_seconds(
    duration: Duration,
    mut call: impl FnMut() -> wgpu_rnn::Result<()>,
) -> Result<(f64, usize)> {
    let mut sample = |duration: Duration, least: usize| {
        let (mut times, start) = (Vec::new(), Instant::now());
        while times.len() < least || start.elapsed() < duration {
            let before = Instant::now();
            call()?;
            times.push(before.elapsed());
        }
        Ok::<_, wgpu_rnn::Error>(times)
    };
    sample(duration / 10, 1)?;
    let mut times = sample(duration - duration / 10, 3)?;
    let calls = times.len();
    Ok((times.select_nth_unstable(calls / 2).1.as_secs_f64(), calls))
}
