//! Runs every GPU kernel against the f64 reference, on the device at hand.
//!
//! Drivers differ, so this is the way to trust a new one. Nothing here blocks, so it runs in a
//! browser too. `wgpu-rnn check` prints its outcomes.
//!
//! ```no_run
//! let context = pollster::block_on(wgpu_rnn::gpu::Context::new())?;
//! let right = pollster::block_on(wgpu_rnn::check::kernels(&context, |outcome| println!("{outcome}")));
//! assert!(right);
//! # Ok::<(), wgpu_rnn::Error>(())
//! ```

mod cases;
#[cfg(test)]
mod other_chips;
mod trial;

use std::fmt;

use crate::gpu::Context;
use crate::{Error, Model, Result};
use trial::KernelTrial;

/// How one kernel did on one small problem.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The kernel, and what it was asked to do.
    pub name: String,
    /// The largest error against the reference, or why there is no result. An output's is relative
    /// to its largest magnitude or 1, and each parameter's gradient or update to its own norm. Of
    /// generated tokens, it is the share that differs.
    pub error: Result<f64>,
    /// The most that the error may be.
    pub tolerance: f64,
    /// Whether the persistent kernel timed out, so that the result is its standby's.
    pub timed_out: bool,
}

impl Outcome {
    /// Whether there is a result, and it is within the tolerance. NaN is not.
    pub fn is_right(&self) -> bool {
        self.error.as_ref().is_ok_and(|&error| error <= self.tolerance)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, tolerance, .. } = self;
        write!(formatter, "{}  {name:<44}", if self.is_right() { "ok   " } else { "WRONG" })?;
        match &self.error {
            Ok(error) if self.is_right() => write!(formatter, "{error:.1e}")?,
            Ok(error) => write!(formatter, "{error:.1e}, above {tolerance:.0e}")?,
            Err(error) => write!(formatter, "{error}")?,
        }
        formatter.write_str(if self.timed_out { "  timed out" } else { "" })
    }
}

/// Shows `report` each outcome as it comes, and says whether all were right. The kernels for the
/// matrix units are included if the context [has them](Context::on_adapter_with_matrices).
pub async fn kernels(context: &Context, mut report: impl FnMut(&Outcome)) -> bool {
    let mut right = true;
    for case in cases::all(context.profile()) {
        let context = context.with_profile(case.profile.clone());
        let error = async { KernelTrial::new(&context, &case)?.error().await }.await;
        let timed_out = context.has_timed_out();
        let error = match error {
            Ok(_) if timed_out && !case.profile.coresident => {
                Err(Error::Gpu("a vector from the dispatch before never arrived".into()))
            }
            error => error,
        };
        let outcome = Outcome { tolerance: case.tolerance(), name: case.name, error, timed_out };
        right &= outcome.is_right();
        report(&outcome);
        if matches!(outcome.error, Err(Error::DeviceLost(_))) {
            break;
        }
    }
    right
}

/// How far gradients in the [flat order](crate::Parameter) are from the expected ones: the worst of
/// each parameter's error over its own norm, or NaN if there is any. A joint norm would hide a
/// wrong bias among the weights.
///
/// A gradient that all but cancels keeps the rounding of its terms, so no norm counts as less than
/// a thousandth of the largest value.
pub fn gradient_error(model: &Model, actual: &[f32], expected: &[f32]) -> Result<f64> {
    let lengths = [actual.len(), expected.len()];
    Error::check_shape("the two gradients", &[model.parameter_count(); 2], &lengths)?;
    let floor = 1e-3 * largest(expected.iter().map(|&value| value.into())) + f64::MIN_POSITIVE;
    let relative = |range: std::ops::Range<usize>| {
        let norm = |value: &dyn Fn(usize) -> f32| {
            range.clone().map(|index| f64::from(value(index)).powi(2)).sum::<f64>().sqrt()
        };
        norm(&|index| actual[index] - expected[index]) / norm(&|index| expected[index]).max(floor)
    };
    Ok(largest(model.parameters().into_iter().map(|parameter| relative(parameter.range))))
}

/// The largest magnitude. In the total order a positive NaN is above every number, so it is kept.
fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_bias_is_not_lost_among_the_weights() {
        let model = Model::builder(9999).dense(1, crate::Activation::Linear).build(0).unwrap();
        let error = |bias| {
            let actual = [vec![1.0; 9999], vec![bias]].concat();
            gradient_error(&model, &actual, &[1.0; 10_000]).unwrap()
        };
        assert_eq!([1.0, 1.5].map(error), [0.0, 0.5]);
        assert!(error(f32::NAN).is_nan() && error(-f32::NAN).is_nan());
    }

    /// Each kernel in turn is left out of the plans that have it, until one of them goes wrong.
    #[test]
    fn the_check_notices_any_kernel_that_does_not_do_its_work() {
        let context = pollster::block_on(Context::new()).unwrap();
        let mut cases = cases::all(context.profile());
        cases.sort_by_key(|case| case.model.build(0).unwrap().layers().len());
        // Every read-back checks the fence, and the probe has run. Few adapters have matrix units.
        let elsewhere = ["fence", "probe", "halve", "matmul_cooperative", "step_cooperative"];
        for kernel in crate::gpu::shader::kernels().filter(|kernel| !elsewhere.contains(kernel)) {
            let noticed = cases.iter().any(|case| {
                let mut trial =
                    KernelTrial::new(&context.with_profile(case.profile.clone()), case).unwrap();
                let has_kernel = trial.plan.dispatches_of(kernel) > 0;
                for launch in &mut trial.plan.launches {
                    let (rounds, length) = (launch.count / launch.per_index, launch.cycle.len());
                    launch.cycle.retain(|dispatch| dispatch.shader.name != kernel);
                    if launch.cycle.len() < length {
                        launch.per_index = launch.cycle.len();
                        launch.count = rounds * launch.per_index;
                    }
                }
                trial.plan.launches.retain(|launch| launch.count > 0);
                has_kernel && {
                    let error = Ok(pollster::block_on(trial.error()).unwrap());
                    let (name, tolerance) = (case.name.clone(), case.tolerance());
                    !Outcome { name, error, tolerance, timed_out: false }.is_right()
                }
            });
            assert!(noticed, "nothing checks {kernel}");
        }
    }
}
