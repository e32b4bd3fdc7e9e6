//! The update of the parameters from their gradients.

use std::sync::Arc;

use super::kernels::{Kernels, UpdateRule};
use super::pool::ThreadPool;
use super::{CpuSettings, plan};
use crate::model::GradientLayout;
use crate::{Optimizer, Result};

/// The values that a thread takes at a time. It is fixed, so that no sum depends on the threads.
const PIECE: usize = 1 << 15;

pub(crate) struct Updater {
    kernels: Arc<dyn Kernels>,
    pool: ThreadPool,
    threads: Option<usize>,
}

impl Updater {
    pub fn new(settings: CpuSettings) -> Result<Self> {
        let kernels = settings.kernels()?.floats;
        Ok(Self { kernels, pool: ThreadPool::default(), threads: settings.threads })
    }

    /// The norm of all gradients; infinite if a square overflows.
    pub fn norm(&mut self, gradients: &[f32]) -> f32 {
        let threads = self.pool.start(plan::copy_threads(gradients.len() as u64 / 4, self.threads));
        let (kernels, mut sums) = (&*self.kernels, vec![0.0; gradients.len().div_ceil(PIECE)]);
        threads.for_each(gradients.chunks(PIECE).zip(&mut sums), |(piece, sum)| {
            *sum = kernels.sum_of_squares(piece);
        });
        (sums.iter().sum::<f64>() as f32).sqrt()
    }

    /// Takes the `updates`th step, along `scale` times the gradients, and leaves those zero. The
    /// lists are the flat parameters, and in the layout two moments and the gradients.
    pub fn update(
        &mut self,
        (optimizer, scale, updates): (Optimizer, f32, u32),
        layout: &GradientLayout,
        [parameters, others @ ..]: &mut [Vec<f32>; 4],
    ) {
        let threads = self.pool.start(plan::copy_threads(layout.length as u64, self.threads));
        let kernels = &*self.kernels;
        for run in &layout.runs {
            let rule = UpdateRule::new(optimizer, run.rate_factor, updates);
            let weights = parameters[run.parameters.clone()].chunks_mut(PIECE);
            let [means, squares, gradients] = others
                .each_mut()
                .map(|list| list[run.gradients..][..run.parameters.len()].chunks_mut(PIECE));
            threads.for_each(weights.zip(means).zip(squares).zip(gradients), |(((a, b), c), d)| {
                kernels.update(rule, scale, [a, b, c, d]);
            });
        }
        layout.spread(parameters);
    }
}
