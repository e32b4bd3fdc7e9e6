//! Settles which backend runs a model.

use super::{Backend, Options};
#[cfg(feature = "gpu")]
use crate::gpu::Context;
use crate::{Error, Model, Precision, Result};

/// A backend, with the device if it is the GPU.
pub(crate) enum ChosenBackend {
    #[cfg(feature = "gpu")]
    Gpu(Context),
    Cpu,
    Reference,
}

impl Options {
    pub(crate) async fn choose(&self, model: &Model, training: bool) -> Result<ChosenBackend> {
        if let Some(precision) = self.precision.filter(|&it| training && it != Precision::F32) {
            let reason = format!("{precision} weights are for running, not for training");
            return Err(Error::Unsupported(reason));
        }
        Ok(match self.backend {
            Backend::Reference => ChosenBackend::Reference,
            Backend::Cpu => ChosenBackend::Cpu,
            #[cfg(not(feature = "gpu"))]
            Backend::Auto => ChosenBackend::Cpu,
            #[cfg(not(feature = "gpu"))]
            Backend::Gpu => {
                let reason = "the GPU backend needs wgpu-rnn's cargo feature `gpu`";
                return Err(Error::NoAdapter(reason.into()));
            }
            #[cfg(feature = "gpu")]
            Backend::Auto => self
                .faster_gpu(model, training)
                .await
                .map_or(ChosenBackend::Cpu, ChosenBackend::Gpu),
            #[cfg(feature = "gpu")]
            Backend::Gpu => ChosenBackend::Gpu(match &self.context {
                Some(context) => context.clone(),
                None => Context::new().await?,
            }),
        })
    }
}
