//! The check and the timing of one problem on one backend.

use std::time::{Duration, Instant};

use serde::Serialize;
use wgpu_rnn::gpu::{Context, Network, Resident, Tape, Tuning};
use wgpu_rnn::ndarray::arr0;
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{Error, Options, Runner};

use super::problem::Problem;
use super::{Arguments, check};
use crate::Result;
use crate::device::report_time_out;

/// A line of `--json`.
#[derive(Serialize)]
pub struct Measurement {
    pub shape: String,
    /// The one that ran; never `auto`.
    pub backend: String,
    /// The median warm call, host to host.
    pub seconds: f64,
    /// The same with the input and the output left on the GPU, if each fits one binding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_seconds: Option<f64>,
    /// Those calls by the GPU's own timestamps, from the first dispatch to the end of the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp_seconds: Option<f64>,
    /// Of the output, or in training of the worst parameter's gradient relative to its norm.
    pub max_error: f32,
    /// Whether the persistent kernel timed out, so that the times are the step kernel's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    pub calls: usize,
    pub batch: usize,
    pub steps: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lengths: Option<Vec<usize>>,
}

pub fn measure(
    problem: &Problem,
    options: Options,
    tuning: Tuning,
    arguments: &Arguments,
) -> Result<Measurement> {
    let options = options.tuning(tuning.clone());
    let (backend, context, max_error, (seconds, calls)) = if arguments.train {
        let mut backprop = Backprop::new(&problem.model, options)?;
        let max_error = check::gradients(problem, &mut backprop)?;
        let one = arr0(1.0);
        let ones = one.broadcast(problem.output_shape()?).expect("a scalar fits any shape");
        let call = || backprop.parameter_gradients(problem.input(), ones.view()).map(drop);
        let timing = median_seconds(arguments.seconds, call)?;
        (backprop.backend(), backprop.gpu_context().cloned(), max_error, timing)
    } else {
        let runner = Runner::new(&problem.model, options)?;
        let mut output = runner.run(problem.input())?;
        let max_error = check::output(problem, &runner, &output)?;
        let call = || runner.run_into(problem.input(), output.view_mut());
        (
            runner.backend(),
            runner.gpu_context().cloned(),
            max_error,
            median_seconds(arguments.seconds, call)?,
        )
    };
    let mut timestamps = Vec::new();
    let device_seconds =
        match context.as_ref().map(|context| resident(problem, context, tuning, arguments)) {
            None | Some(Err(Error::TooLarge { .. })) => None,
            Some(call) => {
                let mut call = call?;
                let run = || {
                    pollster::block_on(call.run())?;
                    timestamps.extend(call.timestamp_seconds());
                    Ok(())
                };
                Some(median_seconds(arguments.seconds, run)?.0)
            }
        };
    timestamps.sort_by(f64::total_cmp);
    let (batch, steps) = problem.size();
    Ok(Measurement {
        shape: problem.name.clone(),
        backend: backend.to_string(),
        seconds,
        device_seconds,
        timestamp_seconds: timestamps.get(timestamps.len() / 2).copied(),
        max_error,
        timed_out: context.as_ref().is_some_and(report_time_out),
        calls,
        batch,
        steps,
        lengths: problem.lengths.clone(),
    })
}

fn resident(
    problem: &Problem,
    context: &Context,
    tuning: Tuning,
    arguments: &Arguments,
) -> wgpu_rnn::Result<Resident> {
    let network = if arguments.train {
        Tape::new(context, &problem.model, 1, tuning)?.network().clone()
    } else {
        Network::with_tuning(
            context,
            &problem.model,
            arguments.device.precision_of(&problem.model, false),
            tuning,
        )?
    };
    Resident::new(&network, problem.input())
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
