//! The time that a call is expected to take, by the cost model that shares it between threads.

use super::CpuSettings;
use super::memory::LINE;
use super::plan::ThreadPlan;
use super::weights::PackedWeights;
use crate::lower::{OpProgram, Purpose};
use crate::{Model, Result};

/// The cost model's unit on the widest vectors; see [`plan`](super::plan).
const MULTIPLICATION_SECONDS: f64 = 1e-11;

/// It lays the weights out, but does not fill them in. What has no time axis runs once, and is
/// left out.
pub(crate) fn expected_seconds(
    model: &Model,
    settings: CpuSettings,
    (rows, steps): (usize, usize),
    training: bool,
) -> Result<f64> {
    let weights =
        PackedWeights::zeros(OpProgram::new(model, Purpose::Inference)?, settings.kernels()?)?;
    let passes = if training { 3 } else { 1 };
    let plan = ThreadPlan::new(&weights, (rows, steps), settings.threads, passes);
    let narrowness = (LINE / weights.kernels.tile().lanes) as f64;
    let step = f64::from(plan.step_time(&weights, (rows, steps), passes));
    Ok(MULTIPLICATION_SECONDS * narrowness * step * steps as f64 * passes as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_count_only_where_the_work_can_be_shared() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(16).build().unwrap();
        let model = Model::builder(8).lstm(48).build(0).unwrap();
        let gain = |rows| {
            let [alone, shared] = [1, 16].map(|threads| {
                let settings = CpuSettings { threads: Some(threads), instructions: None };
                pool.install(|| expected_seconds(&model, settings, (rows, 50_000), false)).unwrap()
            });
            alone / shared
        };
        assert!(gain(1) < 1.5 && gain(256) > 12.0, "{} and {}", gain(1), gain(256));
    }
}
