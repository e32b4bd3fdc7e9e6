//! Settles which backend runs a model.

use super::{Backend, Options};
use crate::gpu::{Context, Planner, Precision, Profile};
use crate::{Error, Model, Result, Role};

/// With no hint, `Auto` plans for one row of this many steps, where a GPU has the least to offer.
const USUAL_SIZE: (usize, usize) = (1, 100);
/// One core's multiply-adds a second on middle-sized layers, and the bytes of weights that it can
/// read in a second; both rounded from the CPU table in `docs/performance.md`.
const CORE_RATES: (f64, f64) = (50e9, 80e9);
/// Guesses at the cost of a submission with its read-back, and at the bytes a second of the bus.
const ROUND_TRIP_SECONDS: f64 = 150e-6;
const BUS_RATE: f64 = 8e9;

/// A backend, with the device if it is the GPU.
pub(crate) enum Choice {
    Gpu(Context),
    Cpu,
    Reference,
}

impl Options {
    pub(crate) async fn choose(&self, model: &Model, training: bool) -> Result<Choice> {
        let halved = self.precision == Precision::F16;
        if halved && (training || matches!(self.backend, Backend::Cpu | Backend::Reference)) {
            let user =
                if training { "training".into() } else { format!("the {} backend", self.backend) };
            return Err(Error::Unsupported(format!(
                "f16 weights are for running on the GPU, not for {user}"
            )));
        }
        Ok(match self.backend {
            Backend::Reference => Choice::Reference,
            Backend::Cpu => Choice::Cpu,
            Backend::Auto if !halved => {
                self.faster_gpu(model, training).await.map_or(Choice::Cpu, Choice::Gpu)
            }
            Backend::Auto | Backend::Gpu => Choice::Gpu(match &self.context {
                Some(context) => context.clone(),
                None => Context::new().await?,
            }),
        })
    }

    /// Whether `Auto` would run the model on a hardware GPU of this profile, given the
    /// [`hint`](Self::hint) and the [`threads`](Self::threads).
    pub fn prefers_gpu(&self, model: &Model, profile: &Profile, training: bool) -> bool {
        let (rows, steps) = self.hint.unwrap_or(USUAL_SIZE);
        let parameters = model.parameters();
        let skipped = usize::from(model.vocabulary().is_some());
        let matrices =
            parameters[skipped..].iter().filter(|parameter| parameter.values.ndim() == 2);
        let (weights, recurrent) = matrices.fold((0.0, 0.0), |(all, recurrent), parameter| {
            let count = parameter.range.len() as f64;
            (
                all + count,
                recurrent + if parameter.role == Role::RecurrentWeights { count } else { 0.0 },
            )
        });
        let step = (rows as f64 * weights / CORE_RATES.0).max(4.0 * recurrent / CORE_RATES.1);
        let passes = if training { 3.0 } else { 1.0 };
        let alone = passes * steps as f64 * step;
        if alone < ROUND_TRIP_SECONDS {
            return false;
        }
        let cpu = alone / self.cpu.threads.unwrap_or_else(rayon::current_num_threads).max(1) as f64;

        // A sample is planned and scaled up, since the whole call might not fit one binding.
        let sample = (rows.clamp(1, 256), steps.clamp(1, 32));
        let (profile, tuning) = (profile.clone(), self.tuning.clone());
        let planner = if training {
            Planner::for_training(model, profile.clone(), tuning)
        } else {
            Planner::new(model, profile.clone(), self.precision, tuning)
        };
        let plan_sample = |planner: Planner| {
            // The real size must be one that the device can take.
            if training {
                planner.tape_steps(rows.max(1), steps, u64::MAX)?;
            } else {
                planner.cut(rows, steps)?;
            }
            planner.plan(sample.0, sample.1, false)
        };
        let Ok(plan) = planner.and_then(plan_sample) else {
            return false;
        };
        let sites = rows as f64 * steps as f64;
        let device = plan.cost(&profile).expected_seconds * sites / (sample.0 * sample.1) as f64;
        let moved = 4.0
            * sites
            * (model.inputs() + if model.selector().is_some() { 0 } else { model.outputs() })
                as f64;
        ROUND_TRIP_SECONDS + device + moved / BUS_RATE < cpu
    }

    async fn faster_gpu(&self, model: &Model, training: bool) -> Option<Context> {
        // Loading a driver takes far longer than a small model's first result, so no adapter is
        // looked for unless the best of them would win.
        if !self.prefers_gpu(model, &Profile::large_nvidia(), training) {
            return None;
        }
        let is_hardware =
            |adapter: &wgpu::AdapterInfo| adapter.device_type != wgpu::DeviceType::Cpu;
        let context = match &self.context {
            Some(context) => context.clone(),
            None => {
                let adapter = Context::adapter(None)
                    .await
                    .ok()
                    .filter(|adapter| is_hardware(&adapter.get_info()))?;
                Context::on_adapter(&adapter).await.ok()?
            }
        };
        (is_hardware(context.adapter_info())
            && self.prefers_gpu(model, context.profile(), training))
        .then_some(context)
    }
}
