//! The flags that say how the GPU is used, which `run` and `bench` share.

use std::path::PathBuf;

use wgpu_rnn::gpu::{Context, Kernel, Planner, Precision, Profile, Tuning};
use wgpu_rnn::{Backend, Model, Options, wgpu};

use crate::Result;

#[derive(clap::Args)]
pub struct DeviceFlags {
    /// How the GPU stores weights: f32 or f16; sums and state stay f32
    #[arg(long, default_value = "f32")]
    pub precision: Precision,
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
            (true, Precision::F32) => Err("--cooperative needs --precision f16".into()),
            _ => Ok(()),
        }
    }

    /// The planner that a runner or a trainer would have on a device of this profile.
    pub fn planner(&self, model: &Model, profile: &Profile, training: bool) -> Result<Planner> {
        Ok(match training {
            true => Planner::for_training(model, profile.clone(), self.tuning()?)?,
            false => Planner::new(model, profile.clone(), self.precision, self.tuning()?)?,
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
            let (path, name, precision) = (path.display(), name.escape_debug(), self.precision);
            eprintln!("warning: {path} has no tile for {name} at batch {rows} in {precision}");
        }
        Ok(())
    }

    fn chooses_kernels(&self) -> bool {
        self.tuning.is_some() || self.kernel.is_some()
    }

    /// Whether any flag makes sense only with a GPU.
    pub fn need_gpu(&self) -> bool {
        self.precision == Precision::F16 || self.cooperative || self.chooses_kernels()
    }

    pub fn tuning(&self) -> Result<Tuning> {
        let Some(path) = &self.tuning else {
            return Ok(Tuning { kernel: self.kernel, ..Tuning::default() });
        };
        let named = |error: &dyn std::error::Error| format!("{}: {error}", path.display());
        let text = std::fs::read_to_string(path).map_err(|error| named(&error))?;
        Ok(Tuning::from_json(&text).map_err(|error| named(&error))?)
    }

    /// The options for a backend. `context` is the device, if one is already open.
    pub fn options(&self, backend: Backend, context: Option<&Context>) -> Result<Options> {
        if (self.cooperative || self.chooses_kernels())
            && matches!(backend, Backend::Cpu | Backend::Reference)
        {
            return Err(format!(
                "--cooperative, --kernel and --tuning are for the GPU, not the {backend} backend"
            )
            .into());
        }
        let backend = if self.chooses_kernels() { Backend::Gpu } else { backend };
        let options = Options::new(backend).precision(self.precision).tuning(self.tuning()?);
        Ok(match context {
            Some(context) => options.context(context),
            None if self.cooperative => options.context(&self.open()?),
            None => options,
        })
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
