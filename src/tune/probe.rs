//! Checks and times one tuning.

use std::time::{Duration, Instant};

use ndarray::{Array1, Array3, ArrayD, Axis};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::Job;
use crate::gpu::{Context, Network, Precision, Resident, Tuning};
use crate::model::limits;
use crate::runner::block_on;
use crate::train::Backprop;
use crate::{Backend, Error, Input, Model, Options, Result, Runner};

/// The batch repeats this many rows, so the slow reference vouches for all of it. It is odd so
/// that no tile sees the same row in each of its places.
const DISTINCT_ROWS: usize = 3;
const CHECKED_STEPS: usize = 4;
const TIME_EACH: Duration = Duration::from_millis(50);

pub(super) struct Probe<'a> {
    model: &'a Model,
    job: Job,
    /// The outputs of the whole batch, or the gradients of a weighted sum of them.
    expected: Array1<f32>,
}

impl<'a> Probe<'a> {
    pub fn new(context: &Context, model: &'a Model, job: Job) -> Result<Self> {
        if job.batch == 0 || job.steps == 0 {
            return Err(Error::Invalid("tuning needs at least one row and one step".into()));
        }
        if job.training && job.precision != Precision::F32 {
            return Err(Error::Unsupported(format!(
                "{} weights are not for training",
                job.precision
            )));
        }
        let mut probe = Self { model, job, expected: Array1::zeros(0) };
        // A size that the device cannot take is refused before any input is made.
        probe.network(context, Tuning::default())?.planner().plan(job.batch, job.steps, false)?;
        let reference = Options::new(Backend::Reference).precision(job.precision);
        probe.expected = probe.result(reference, DISTINCT_ROWS.min(job.batch))?;
        Ok(probe)
    }

    pub fn network(&self, context: &Context, tuning: Tuning) -> Result<Network> {
        if self.job.training {
            return Network::for_training(
                context,
                self.model,
                tuning,
                crate::lower::Purpose::Gradients,
            );
        }
        Network::with_tuning(context, self.model, self.job.precision, tuning)
    }

    pub fn tolerance(&self) -> f32 {
        match (self.job.precision, self.job.training) {
            (Precision::F16, _) => 1e-2,
            (_, true) => 1e-4,
            (_, false) => 1e-5,
        }
    }

    /// NaN if the result has any.
    pub fn error(&self, context: &Context, tuning: &Tuning) -> Result<f32> {
        let options = Options::new(Backend::Gpu).context(context).precision(self.job.precision);
        let actual = self.result(options.tuning(tuning.clone()), self.job.batch)?;
        if self.job.training {
            let [actual, expected] = [&actual, &self.expected].map(|all| all.to_vec());
            return Ok(crate::check::gradient_error(self.model, &actual, &expected)? as f32);
        }
        let difference = actual - &self.expected;
        let largest =
            |values: &Array1<f32>| values.abs().into_iter().max_by(f32::total_cmp).unwrap_or(0.0);
        Ok(largest(&difference) / largest(&self.expected).max(1.0))
    }

    pub fn seconds(&self, context: &Context, tuning: &Tuning) -> Result<f64> {
        let network = self.network(context, tuning.clone())?;
        let mut call = self
            .with_input(self.job.batch, self.job.steps, |input| Resident::new(&network, input))?;
        block_on(call.run())?;
        let (mut times, start) = (Vec::new(), Instant::now());
        while times.len() < 3 || start.elapsed() < TIME_EACH {
            let before = Instant::now();
            block_on(call.run())?;
            times.push(call.timestamp_seconds().unwrap_or(before.elapsed().as_secs_f64()));
        }
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() / 2])
    }

    /// What the whole batch gives, from a run of its first `rows`.
    fn result(&self, options: Options, rows: usize) -> Result<Array1<f32>> {
        let source: Vec<usize> = (0..self.job.batch).map(|row| row % rows).collect();
        // Windows and flattening may need all the steps.
        let is_enough = self.model.check_steps(&self.model.steps_for(CHECKED_STEPS)).is_ok();
        self.with_input(rows, if is_enough { CHECKED_STEPS } else { self.job.steps }, |input| {
            if !self.job.training {
                let output = Runner::new(self.model, options)?.run(input)?;
                return Ok(output.select(Axis(0), &source).iter().copied().collect());
            }
            // The plain sum of a softmax is constant, and its gradient only rounding.
            let columns =
                Array1::from_shape_fn(self.model.outputs(), |column| (1 + column % 3) as f32);
            let mut repeats: ArrayD<f32> = input.new_outputs(self.model)?.0.remove(0).1;
            source
                .iter()
                .for_each(|&row| repeats.index_axis_mut(Axis(0), row).scaled_add(1.0, &columns));
            Ok(Backprop::new(self.model, options)?
                .parameter_gradients(input, repeats.view())?
                .into())
        })
    }

    fn with_input<T>(
        &self,
        rows: usize,
        steps: usize,
        action: impl FnOnce(Input) -> Result<T>,
    ) -> Result<T> {
        let mut values: Array3<f32> =
            limits::zeros("the input", (rows, steps, self.model.inputs()))?;
        for (row, mut values) in values.outer_iter_mut().enumerate() {
            let mut random = Xoshiro256PlusPlus::seed_from_u64((row % DISTINCT_ROWS) as u64);
            values.mapv_inplace(|_| random.random_range(-1.0..1.0));
        }
        let Some(vocabulary) = self.model.vocabulary() else { return action(values.view().into()) };
        let token =
            |value: f32| ((value.abs() * vocabulary as f32) as u32).min(vocabulary as u32 - 1);
        action(Input::tokens(values.index_axis(Axis(2), 0).mapv(token).view()))
    }
}
