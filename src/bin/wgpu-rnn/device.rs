//! The flags that say how a backend is used, which the commands share.

use std::path::{Path, PathBuf};

use wgpu_rnn::gpu::{Context, Kernel, Planner, Profile, Tuning};
use wgpu_rnn::{Backend, Model, Options, Precision, Runner, wgpu};

use crate::Result;

#[derive(clap::Args)]
pub struct DeviceFlags {
    /// How weights are stored: f32, f16, bf16 or int8 [default: as the model was saved, or f32]
    #[arg(long)]
    pub precision: Option<Precision>,
    /// Multiply f16 weights on the GPU's matrix units, through an experimental wgpu feature
    #[arg(long)]
    pub cooperative: bool,
    /// The GPU's kernels and tiles, as `bench --sweep --save-tuning` wrote them
    #[arg(long, value_name = "FILE.json")]
    pub tuning: Option<PathBuf>,
    /// The GPU's kernel for every recurrent layer: sequence, step, rolled, cooperative or persistent
    #[arg(long, conflicts_with = "tuning")]
    kernel: Option<Kernel>,
}

impl DeviceFlags {
    pub fn open(&self) -> Result<Context> {
        self.check()?;
        let adapter = pollster::block_on(Context::adapter(None))?;
        Ok(match self.cooperative {
            true => pollster::block_on(Context::on_adapter_with_matrices(&adapter))?,
            false => pollster::block_on(Context::on_adapter(&adapter))?,
        })
    }

    pub fn check(&self) -> Result<()> {
        match (self.cooperative, self.precision) {
            (false, _) | (true, Some(Precision::F16)) => Ok(()),
            _ => Err("--cooperative needs --precision f16".into()),
        }
    }

    pub fn precision_of(&self, model: &Model, training: bool) -> Precision {
        self.precision.unwrap_or(if training { Precision::F32 } else { model.precision() })
    }

    /// The planner that a runner or a trainer would have on a device of this profile.
    pub fn planner(&self, model: &Model, profile: &Profile, training: bool) -> Result<Planner> {
        Ok(match training {
            true => Planner::for_training(model, profile.clone(), self.tuning()?)?,
            false => Planner::new(
                model,
                profile.clone(),
                self.precision_of(model, false),
                self.tuning()?,
            )?,
        })
    }

    /// Says so if the tuning file has nothing for this model at this batch size.
    pub fn report_unused_tuning(
        &self,
        (name, model): (&str, &Model),
        profile: &Profile,
        rows: usize,
        training: bool,
    ) -> Result<()> {
        if let Some(path) = &self.tuning
            && self.planner(model, profile, training)?.tuning_matches_nothing(rows)
        {
            let (path, name, precision) =
                (path.display(), name.escape_debug(), self.precision_of(model, training));
            eprintln!("warning: {path} has no tile for {name} at batch {rows} in {precision}");
        }
        Ok(())
    }

    fn chooses_kernels(&self) -> bool {
        self.tuning.is_some() || self.kernel.is_some()
    }

    /// Whether any flag makes sense only with a GPU.
    pub fn need_gpu(&self) -> bool {
        self.cooperative || self.chooses_kernels()
    }

    pub fn tuning(&self) -> Result<Tuning> {
        let Some(path) = &self.tuning else {
            return Ok(Tuning { kernel: self.kernel, ..Tuning::default() });
        };
        let named = |error: &dyn std::error::Error| format!("{}: {error}", path.display());
        let text = std::fs::read_to_string(path).map_err(|error| named(&error))?;
        Ok(Tuning::from_json(&text).map_err(|error| named(&error))?)
    }

    /// A runner for a file's model, and calls of about this size.
    pub fn runner(
        &self,
        (path, model): (&Path, &Model),
        backend: Backend,
        (rows, steps): (usize, usize),
    ) -> Result<Runner> {
        let runner = Runner::new(model, self.options(backend, None)?.hint(rows, steps))?;
        if let Some(context) = runner.gpu_context() {
            let name = path.display().to_string();
            self.report_unused_tuning((&name, model), context.profile(), rows, false)?;
        }
        Ok(runner)
    }

    /// The options for a backend. `context` is the device, if one is already open.
    pub fn options(&self, backend: Backend, context: Option<&Context>) -> Result<Options> {
        if self.need_gpu() && matches!(backend, Backend::Cpu | Backend::Reference) {
            return Err(format!(
                "--cooperative, --kernel and --tuning are for the GPU, not the {backend} backend"
            )
            .into());
        }
        let options = Options::new(if self.need_gpu() { Backend::Gpu } else { backend });
        let options =
            self.precision.into_iter().fold(options, Options::precision).tuning(self.tuning()?);
        Ok(match context {
            Some(context) => options.context(context),
            None if self.cooperative => options.context(&self.open()?),
            None => options,
        })
    }
}

/// Says what a finished run used, where that may not be what was asked for.
pub fn report_backend(asked: Backend, runner: &Runner) {
    runner.gpu_context().map(report_time_out);
    if asked == Backend::Auto {
        eprintln!("used the {} backend", runner.backend());
    }
}

/// Whether the persistent kernel timed out, which is then said: the times are the step kernel's.
pub fn report_time_out(context: &Context) -> bool {
    let timed_out = context.has_timed_out();
    if timed_out {
        eprintln!("warning: the persistent kernel timed out, so the step kernel took its place");
    }
    timed_out
}

pub fn is_software(context: &Context) -> bool {
    context.adapter_info().device_type == wgpu::DeviceType::Cpu
}

pub fn describe(context: &Context) -> String {
    let wgpu::AdapterInfo { name, backend, driver, driver_info, .. } = context.adapter_info();
    let warning =
        if is_software(context) { "software, so its times are not a GPU's: " } else { "" };
    format!("{warning}{name}, {backend}, {driver} {driver_info}")
}
