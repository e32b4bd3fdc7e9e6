//! The flags that say how the GPU is used, which `run` and `bench` share.

use std::path::PathBuf;

use wgpu_rnn::gpu::{Context, Precision, Tuning};
use wgpu_rnn::{Backend, Options};

use crate::Result;

#[derive(clap::Args)]
pub struct DeviceFlags {
    /// How the GPU stores weights: f32 or f16; sums and state stay f32
    #[arg(long, default_value = "f32")]
    pub precision: Precision,
    /// Multiply f16 weights on the GPU's matrix units, through an experimental wgpu feature
    #[arg(long)]
    cooperative: bool,
    /// The GPU's kernels and tiles, as `bench --sweep --save-tuning` wrote them
    #[arg(long, value_name = "FILE.json")]
    tuning: Option<PathBuf>,
}

impl DeviceFlags {
    pub fn open(&self) -> Result<Context> {
        let adapter = pollster::block_on(Context::adapter(None))?;
        Ok(match (self.cooperative, self.precision) {
            (true, Precision::F32) => return Err("--cooperative needs --precision f16".into()),
            (true, Precision::F16) => {
                pollster::block_on(Context::on_adapter_with_matrices(&adapter))?
            }
            (false, _) => pollster::block_on(Context::on_adapter(&adapter))?,
        })
    }

    /// Whether any flag makes sense only with a GPU.
    pub fn need_gpu(&self) -> bool {
        self.precision == Precision::F16 || self.cooperative || self.tuning.is_some()
    }

    pub fn tuning(&self) -> Result<Tuning> {
        let Some(path) = &self.tuning else { return Ok(Tuning::default()) };
        let named = |error: &dyn std::error::Error| format!("{}: {error}", path.display());
        let text = std::fs::read_to_string(path).map_err(|error| named(&error))?;
        Ok(Tuning::from_json(&text).map_err(|error| named(&error))?)
    }

    /// The options for a backend. `context` is the device, if one is already open.
    pub fn options(&self, backend: Backend, context: Option<&Context>) -> Result<Options> {
        if (self.cooperative || self.tuning.is_some())
            && matches!(backend, Backend::Cpu | Backend::Reference)
        {
            return Err(format!(
                "--cooperative and --tuning are for the GPU, not the {backend} backend"
            )
            .into());
        }
        let backend = if self.tuning.is_some() { Backend::Gpu } else { backend };
        let options = Options::new(backend).precision(self.precision).tuning(self.tuning()?);
        Ok(match context {
            Some(context) => options.context(context),
            None if self.cooperative => options.context(&self.open()?),
            None => options,
        })
    }
}
