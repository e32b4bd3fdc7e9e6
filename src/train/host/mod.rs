//! The engine of the backends that compute in host memory.

mod boundaries;
mod oracle;

use std::ops::Range;

use super::engine::{BatchPass, Carryover, Ends, Engine, Flowing, List, Report, Start, room};
use crate::lower::{InputGradients, OpProgram, Purpose, Region, Seed, Sink, Visit};
use crate::model::{Batch, GradientLayout};
use crate::{Model, Optimizer, Result, State, cpu, limits};
use boundaries::Boundaries;
use oracle::Oracle;

pub(super) struct Host {
    /// Read for its shapes only.
    model: Model,
    arithmetic: HostBackend,
    /// One for each [`List`], in its order.
    lists: [Vec<f32>; 4],
    layout: GradientLayout,
    updater: cpu::Updater,
    /// Whether the gradients may be other than zero.
    has_gradients: bool,
    carryover: Carryover,
    skipped: bool,

    /// One for each of [`Flowing`].
    working: [State; 2],
    boundaries: [Boundaries; 2],
    /// Of the gradients, over the segments.
    long_sum: cpu::LongSum,
    loss: f64,
}

enum HostBackend {
    Cpu(Box<cpu::CpuBackprop>),
    Reference(Oracle),
}

impl Host {
    pub fn cpu(model: &Model, settings: cpu::CpuSettings, purpose: Purpose) -> Result<Self> {
        let backprop = cpu::CpuBackprop::new(OpProgram::new(model, purpose)?, settings)?;
        Self::new(model, HostBackend::Cpu(Box::new(backprop)), settings, purpose)
    }

    pub fn reference(model: &Model, purpose: Purpose) -> Result<Self> {
        let settings = cpu::CpuSettings { threads: Some(1), instructions: None };
        Self::new(model, HostBackend::Reference(Oracle::new(model)), settings, purpose)
    }

    fn new(
        model: &Model,
        arithmetic: HostBackend,
        settings: cpu::CpuSettings,
        purpose: Purpose,
    ) -> Result<Self> {
        let layout = GradientLayout::new(model, purpose.is_trainer());
        let mut parameters = room(model.parameter_count())?;
        model.parameter_slices().for_each(|array| parameters.extend_from_slice(array));
        let zeros = || limits::zeroed("a list of the parameters", layout.length);
        Ok(Self {
            model: model.clone(),
            arithmetic,
            lists: [parameters, zeros()?, zeros()?, zeros()?],
            layout,
            updater: cpu::Updater::new(settings)?,
            has_gradients: false,
            carryover: Carryover::default(),
            skipped: false,
            working: [(); 2].map(|()| State { layers: Vec::new() }),
            boundaries: Default::default(),
            long_sum: cpu::LongSum::default(),
            loss: 0.0,
        })
    }

    fn repack(&mut self, update: bool) -> Result<()> {
        let parameters = &self.lists[List::Parameters as usize];
        match &mut self.arithmetic {
            HostBackend::Cpu(backprop) => backprop.repack(parameters, update),
            HostBackend::Reference(oracle) => oracle.model.set_flat_parameters(parameters)?,
        }
        Ok(())
    }
}

impl Engine for Host {
    fn program(&self) -> Option<&OpProgram> {
        match &self.arithmetic {
            HostBackend::Cpu(backprop) => Some(backprop.program()),
            HostBackend::Reference(_) => None,
        }
    }

    fn layout(&self) -> &GradientLayout {
        &self.layout
    }

    fn tape_bytes(&self, rows: usize, steps: &[usize]) -> u64 {
        match &self.arithmetic {
            HostBackend::Cpu(backprop) => backprop.tape_bytes(rows, steps),
            HostBackend::Reference(_) => 0,
        }
    }

    fn begin(
        &mut self,
        pass: BatchPass,
        batch: &Batch,
        segment: &Batch,
        segments: usize,
    ) -> Result<()> {
        let (model, rows) = (&self.model, batch.rows());
        // The last pass's are freed first.
        self.boundaries = Default::default();
        self.boundaries =
            [Boundaries::zeros(model, rows, segments)?, Boundaries::zeros(model, rows, segments)?];
        let state = match (pass.start, &self.carryover.carried) {
            (Start::Given(state), _) | (Start::Carried, Some(state)) => state.clone(),
            _ => State::first(model, rows)?,
        };
        self.working = [state, State::zeros(model, rows)?];
        let gradients = &mut self.lists[List::Gradients as usize];
        if std::mem::take(&mut self.has_gradients) {
            gradients.fill(0.0);
        }
        self.long_sum.begin(segments, gradients.len())?;
        self.loss = 0.0;
        match &mut self.arithmetic {
            HostBackend::Cpu(backprop) => backprop.begin(batch, segment, pass.dropout)?,
            HostBackend::Reference(oracle) => oracle.dropout = pass.dropout,
        }
        Ok(())
    }

    fn save(&mut self, what: Flowing, ends: Ends) -> Result<()> {
        self.boundaries[what as usize].save(&self.model, ends, &self.working[what as usize]);
        Ok(())
    }

    fn load(&mut self, what: Flowing, ends: Ends) -> Result<()> {
        self.boundaries[what as usize].load(&self.model, ends, &mut self.working[what as usize]);
        Ok(())
    }

    fn forward(&mut self, visit: Visit, segment: &Batch, sink: Sink) -> Result<()> {
        let state = &mut self.working[Flowing::State as usize];
        self.loss += match &mut self.arithmetic {
            HostBackend::Cpu(backprop) => backprop.forward(visit, segment, state, sink)?,
            HostBackend::Reference(oracle) => oracle.forward(segment, state, sink)?,
        };
        Ok(())
    }

    fn backward(
        &mut self,
        visit: Visit,
        segment: &Batch,
        seed: Seed,
        inputs: InputGradients,
    ) -> Result<()> {
        let from = (seed, &mut self.working[Flowing::Gradient as usize]);
        let gradients = &mut self.lists[List::Gradients as usize];
        self.has_gradients = true;
        let loss = match &mut self.arithmetic {
            HostBackend::Cpu(backprop) => {
                backprop.backward((visit, segment), from, gradients, inputs)?
            }
            HostBackend::Reference(oracle) => {
                oracle.backward(segment, from, (&self.layout, gradients), inputs)?
            }
        };
        if visit.counted {
            self.loss += loss;
            if visit.region == Region::Steps {
                self.long_sum.added_to(gradients);
            }
        }
        Ok(())
    }

    fn state(&mut self, what: Flowing) -> Result<State> {
        Ok(self.working[what as usize].clone())
    }

    fn set_state_gradient(&mut self, gradient: &State) -> Result<()> {
        self.working[Flowing::Gradient as usize].clone_from(gradient);
        Ok(())
    }

    fn set_loss(&mut self, loss: f32) -> Result<()> {
        self.loss = loss.into();
        Ok(())
    }

    fn update(&mut self, optimizer: Optimizer, clip: Option<f32>, carries: bool) -> Result<()> {
        let norm = self.updater.norm(&self.lists[List::Gradients as usize]);
        if !(norm.is_finite() && (self.loss as f32).is_finite()) {
            self.skipped = true;
            return Ok(());
        }
        let scale = clip.map_or(1.0, |clip| (clip / (norm + 1e-6)).min(1.0));
        self.carryover.updates = self.carryover.updates.saturating_add(1);
        self.updater.update(
            (optimizer, scale, self.carryover.updates),
            &self.layout,
            &mut self.lists,
        );
        self.has_gradients = false;
        if carries {
            self.carry()?;
        }
        self.repack(true)
    }

    fn carry(&mut self) -> Result<()> {
        self.carryover.carried = Some(self.state(Flowing::State)?);
        Ok(())
    }

    fn report(&mut self) -> Result<Report> {
        Ok(Report { loss: self.loss as f32, skipped: std::mem::take(&mut self.skipped) })
    }

    fn read(
        &mut self,
        list: List,
        part: Range<usize>,
        visit: &mut dyn FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        visit(&self.lists[list as usize][part])
    }

    fn write(&mut self, list: List, values: &[f32]) -> Result<()> {
        self.lists[list as usize].copy_from_slice(values);
        if list == List::Parameters { self.repack(false) } else { Ok(()) }
    }

    fn carryover(&mut self) -> Result<Carryover> {
        Ok(self.carryover.clone())
    }

    fn restore(&mut self, carryover: &Carryover) -> Result<()> {
        self.carryover.clone_from(carryover);
        Ok(())
    }

    fn forget_carried(&mut self) {
        self.carryover.carried = None;
    }
}
