//! A model's weights on a device.

use std::collections::HashMap;
use std::sync::Arc;

use wgpu::Buffer;

use super::context::{filled_buffer, joined_buffer};
use super::plan::{Planner, Slot};
use super::workspace::STORAGE;
use super::{Context, Precision, StateLayout, Tuning};
use crate::lower::Purpose;
use crate::{Model, Result};

/// A model's weights, packed and uploaded once. Clones and streams share them.
#[derive(Clone, Debug)]
pub struct Network {
    pub(crate) context: Context,
    pub(crate) planner: Arc<Planner>,
    pub(super) buffers: HashMap<Slot, Buffer>,
}

impl Network {
    /// Uploads the model in its own precision, with the planner's own choices.
    pub fn new(context: &Context, model: &Model) -> Result<Self> {
        Self::with_tuning(context, model, model.precision(), Tuning::default())
    }

    /// Uploads the model in this precision, with these overrides.
    pub fn with_tuning(
        context: &Context,
        model: &Model,
        precision: Precision,
        tuning: Tuning,
    ) -> Result<Self> {
        let model = model.with_precision(precision)?;
        Self::upload(context, Planner::new(&model, context.profile().clone(), precision, tuning)?)
    }

    /// Uploads the flat parameters too, and the transposed weights of the backward pass.
    pub(crate) fn for_training(
        context: &Context,
        model: &Model,
        tuning: Tuning,
        purpose: Purpose,
    ) -> Result<Self> {
        let profile = context.profile().clone();
        let planner = Planner::for_purpose(model, profile, Precision::F32, tuning, purpose)?;
        let mut network = Self::upload(context, planner)?;
        let arrays = Vec::from_iter(model.parameter_slices().map(bytemuck::cast_slice));
        let flat = joined_buffer(context.device(), &arrays, STORAGE)?;
        network.buffers.insert(Slot::Parameters, flat);
        Ok(network)
    }

    fn upload(context: &Context, mut planner: Planner) -> Result<Self> {
        let mut buffers = HashMap::new();
        for packed in &planner.outline.packed {
            let buffer = packed
                .pack(planner.model(), |bytes| filled_buffer(context.device(), bytes, STORAGE))?;
            buffers.insert(packed.tensor.slot, buffer);
        }
        // The host keeps the matrices, since a browser cannot wait for them to be read back.
        if planner.model().precision() != Precision::F32 {
            planner.outline.program.model = planner.model().compacted()?;
        }
        Ok(Self { context: context.clone(), planner: Arc::new(planner), buffers })
    }

    /// The device that it is on.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Its planner, which can say what a call will dispatch.
    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    /// How a row's state lies in a state buffer.
    pub fn state_layout(&self) -> &StateLayout {
        &self.planner.outline.state
    }
}
