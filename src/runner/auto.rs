//! Whether a GPU is expected to be faster than the CPU.

use super::Options;
use crate::gpu::{Context, Planner, Profile};
use crate::{Model, Precision, Result, cpu, limits};

/// With no hint, `Auto` plans for one row of this many steps, where a GPU has the least to offer.
const USUAL_SIZE: (usize, usize) = (1, 100);
/// From this many parameters, laying them out for the CPU's estimate takes as long as loading a
/// driver.
const MANY_PARAMETERS: usize = 1 << 22;
/// Guesses at the cost of a submission with its read-back, and at the bytes a second of the bus.
const ROUND_TRIP_SECONDS: f64 = 150e-6;
const BUS_RATE: f64 = 8e9;

impl Options {
    /// Whether `Auto` would run the model on a hardware GPU of this profile, given the
    /// [`hint`](Self::hint) and the [`threads`](Self::threads).
    pub fn prefers_gpu(&self, model: &Model, profile: &Profile, training: bool) -> bool {
        let (rows, steps) = self.hint.unwrap_or(USUAL_SIZE);
        let size = (rows.clamp(1, limits::BATCH), steps.clamp(1, limits::STEPS));
        let model = &model.clone().labelled(if training {
            Precision::F32
        } else {
            self.precision_of(model)
        });
        let Ok(on_cpu) = cpu::expected_seconds(model, self.cpu, size, training) else {
            return false;
        };
        on_cpu > ROUND_TRIP_SECONDS
            && self.gpu_seconds(model, profile, size, training).is_ok_and(|on_gpu| on_gpu < on_cpu)
    }

    /// The expected time host to host, from the plan of one of the pieces that the call is cut in.
    fn gpu_seconds(
        &self,
        model: &Model,
        profile: &Profile,
        (rows, steps): (usize, usize),
        training: bool,
    ) -> Result<f64> {
        let (planner, piece) = if training {
            let planner = Planner::for_training(model, profile.clone(), self.tuning.clone())?;
            let piece = (rows, planner.tape_steps(rows, &model.steps_for(steps))?);
            (planner, piece)
        } else {
            let planner =
                Planner::new(model, profile.clone(), model.precision(), self.tuning.clone())?;
            let size = planner.piece_size(rows, &model.steps_for(steps))?;
            (planner, (size.rows, size.steps))
        };
        let pieces = rows.div_ceil(piece.0) as f64 * steps.div_ceil(piece.1) as f64;
        let on_device = planner.plan(piece.0, piece.1, false)?.cost(profile).expected_seconds;
        let ports = model.input_ports().iter().chain(model.output_ports());
        let floats: usize = ports.filter(|port| port.has_time).map(|port| port.features).sum();
        let moved = 4.0 * rows as f64 * steps as f64 * floats as f64;
        Ok(pieces * (ROUND_TRIP_SECONDS + on_device) + moved / BUS_RATE)
    }

    pub(super) async fn faster_gpu(&self, model: &Model, training: bool) -> Option<Context> {
        // Loading a driver takes far longer than a small model's first result, so no adapter is
        // looked for unless the best of them would win.
        if model.parameter_count() < MANY_PARAMETERS
            && !self.prefers_gpu(model, &Profile::large_nvidia(), training)
        {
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
