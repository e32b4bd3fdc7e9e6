//! The planner: a pure function from a lowered program, a call's size and a device's profile
//! to a list of dispatches.

mod backward;
mod call;
mod cell_packing;
mod cell_text;
mod cells;
mod choice;
mod cooperative;
mod dispatch;
mod feedback;
mod forward;
mod loss;
mod matmul;
mod optimizer;
mod outline;
mod packing;
mod persistent;
mod piece;
mod pieces;
mod pointwise;
mod recurrence;
mod small;
mod stages;
mod state;
mod summary;
mod tensor;
mod tiles;
mod time;
mod wavefront;

use std::collections::HashMap;
use std::sync::Mutex;

use super::{Precision, Profile, Tuning};
use crate::lower::{OpProgram, Purpose};
use crate::model::GradientLayout;
use crate::{Model, Result};
pub(crate) use backward::BackwardScope;
pub(crate) use dispatch::Dispatch;
pub(crate) use feedback::Feedback;
pub(crate) use optimizer::{finite_check, scalar_bits, scalars, totals};
use outline::ModelOutline;
pub(crate) use persistent::fence_counter;
pub(crate) use piece::{CallShape, Piece};
pub(crate) use pieces::{SEGMENT_SECONDS, parts};
pub(crate) use small::{clear, copy};
pub use state::StateLayout;
pub use summary::{Cost, Plan};
pub(crate) use tensor::{BufferView, Extent, Positions, Slot};

/// Chooses kernels and tiles for one model on one kind of device. It needs no GPU.
///
/// ```
/// use wgpu_rnn::Model;
/// use wgpu_rnn::gpu::{Planner, Precision, Profile, Tuning};
///
/// let model = Model::builder(64).lstm(1024).build(0)?;
/// let planner = Planner::new(&model, Profile::large_nvidia(), Precision::F32, Tuning::default())?;
/// assert_eq!(planner.plan(16, 100, false)?.dispatches_of("step"), 100);
/// # Ok::<(), wgpu_rnn::Error>(())
/// ```
#[derive(Debug)]
pub struct Planner {
    pub(crate) outline: ModelOutline,
    pub(crate) profile: Profile,
    pub(crate) tuning: Tuning,
    precision: Precision,
    /// Ranking tiles takes longer than a small call, so each choice is made once.
    chosen: Mutex<HashMap<choice::Question, choice::TileChoice>>,
}

impl Planner {
    /// A planner for running the model.
    pub fn new(
        model: &Model,
        profile: Profile,
        precision: Precision,
        tuning: Tuning,
    ) -> Result<Self> {
        Self::for_purpose(model, profile, precision, tuning, Purpose::Inference)
    }

    /// A planner for the model's forward pass with a tape, and its backward pass.
    pub fn for_training(model: &Model, profile: Profile, tuning: Tuning) -> Result<Self> {
        Self::for_purpose(model, profile, Precision::F32, tuning, Purpose::Gradients)
    }

    pub(crate) fn for_purpose(
        model: &Model,
        profile: Profile,
        precision: Precision,
        tuning: Tuning,
        purpose: Purpose,
    ) -> Result<Self> {
        let program = OpProgram::new(&model.clone().labelled(precision), purpose)?;
        profile.validate()?;
        let outline = ModelOutline::new(program, &profile)?;
        let planner = Self { outline, profile, tuning, precision, chosen: Mutex::default() };
        for packed in &planner.outline.packed {
            planner.check_binding("a layer's weights", packed.tensor.bytes / 4)?;
        }
        if planner.is_training() {
            planner.check_binding("the parameters", planner.outline.parameters as u64)?;
        }
        Ok(planner)
    }

    pub(crate) fn model(&self) -> &Model {
        &self.outline.program.model
    }

    pub(crate) fn is_training(&self) -> bool {
        self.outline.program.is_training()
    }

    pub(crate) fn gradient_layout(&self) -> &GradientLayout {
        &self.outline.program.gradients
    }

    /// The flat parameters, or a list in the layout of their gradients.
    pub(crate) fn flat(&self, slot: Slot) -> BufferView {
        let is_all = slot == Slot::Parameters;
        BufferView::matrix(
            slot,
            1,
            if is_all { self.outline.parameters } else { self.gradient_layout().length },
        )
    }
}
