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
    use crate::{Activation, InstructionSet, Shape};

    fn plan(model: &Model, size: (usize, usize), cores: usize) -> (ThreadPlan, PackedWeights) {
        let program = OpProgram::new(model, Purpose::Inference).unwrap();
        let weights = PackedWeights::zeros(program, InstructionSet::widest().kernels().unwrap());
        let (weights, pool) =
            (weights.unwrap(), rayon::ThreadPoolBuilder::new().num_threads(cores));
        (pool.build().unwrap().install(|| ThreadPlan::new(&weights, size, None, 1)), weights)
    }

    #[test]
    fn many_cores_are_woken_only_for_work_and_read_few_copies_of_large_weights() {
        // The threads on 8 and on 64 cores, and the most copies of the weights from beyond the caches.
        for (text, threads, most_copies) in [
            ("lstm:1,40,1,1,2048", [1..=2, 1..=2], 0.0),
            ("lstm:128,128,1,1,256", [2..=8, 2..=12], 0.0),
            ("gru:512,512,1,1,100", [8..=8, 12..=36], 0.0),
            ("gru:32,64,1,4096,64", [8..=8, 64..=64], 0.0),
            ("lstm:1024,1024,1,64,100", [8..=8, 45..=64], 4.0),
        ] {
            let shape: Shape = text.parse().unwrap();
            for (cores, threads) in [8, 64].into_iter().zip(threads) {
                let (plan, weights) =
                    plan(&shape.model(0).unwrap(), (shape.batch, shape.steps), cores);
                let copies = plan.uncached_weights(&weights)
                    / weights.scans[0][0].recurrent_weights() as f32;
                let used = plan.groups * plan.threads_each;
                assert!(
                    threads.contains(&used) && copies <= most_copies,
                    "{text}: {used}, {copies}"
                );
            }
        }
        let classifier = Model::builder(2).gru(256).last().dense(30_000, Activation::Linear);
        assert!(plan(&classifier.build(0).unwrap(), (1, 1), 8).0.threads_each >= 4);
    }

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
