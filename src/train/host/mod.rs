//! The engine of the backends that compute in host memory.

mod boundaries;
mod optimizer;
mod oracle;

use super::engine::{BatchPass, Ends, Engine, Flowing, History, List, Report, Start, room};
use crate::lower::{InputGradients, OpProgram, Purpose, Region, Seed, Sink, Visit};
use crate::model::Batch;
use crate::{Model, Optimizer, Result, State, cpu, limits};
use boundaries::Boundaries;
use oracle::Oracle;

pub(super) struct Host {
    /// Read for its shapes only.
    model: Model,
    arithmetic: HostBackend,
    /// One for each [`List`], in its order.
    lists: [Vec<f32>; 4],
    history: History,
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
    pub fn cpu(model: &Model, settings: cpu::CpuSettings, dropout: bool) -> Result<Self> {
        let program = OpProgram::new(model, Purpose::Training { dropout })?;
        Self::new(model, HostBackend::Cpu(Box::new(cpu::CpuBackprop::new(program, settings)?)))
    }

    pub fn reference(model: &Model) -> Result<Self> {
        Self::new(model, HostBackend::Reference(Oracle::new(model)))
    }

    fn new(model: &Model, arithmetic: HostBackend) -> Result<Self> {
        let mut parameters = room(model.parameter_count())?;
        model.parameter_slices().for_each(|array| parameters.extend_from_slice(array));
        let zeros = || -> Result<_> {
            Ok(limits::zeros("a list of the parameters", model.parameter_count())?
                .into_raw_vec_and_offset()
                .0)
        };
        Ok(Self {
            model: model.clone(),
            arithmetic,
            lists: [parameters, zeros()?, zeros()?, zeros()?],
            history: History::default(),
            skipped: false,
            working: [(); 2].map(|()| State { layers: Vec::new() }),
            boundaries: Default::default(),
            long_sum: cpu::LongSum::default(),
            loss: 0.0,
        })
    }

    fn repack(&mut self) -> Result<()> {
        let parameters = &self.lists[List::Parameters as usize];
        match &mut self.arithmetic {
            HostBackend::Cpu(backprop) => backprop.repack(parameters),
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
        let state = match (pass.start, &self.history.carried) {
            (Start::Given(state), _) | (Start::Carried, Some(state)) => state.clone(),
            _ => State::first(model, rows)?,
        };
        self.working = [state, State::zeros(model, rows)?];
        let gradients = &mut self.lists[List::Gradients as usize];
        gradients.fill(0.0);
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
        let loss = match &mut self.arithmetic {
            HostBackend::Cpu(backprop) => {
                backprop.backward((visit, segment), from, gradients, inputs)?
            }
            HostBackend::Reference(oracle) => oracle.backward(segment, from, gradients, inputs)?,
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

    fn update(&mut self, optimizer: Optimizer, clip: Option<f32>, carries: bool) -> Result<()> {
        let norm = optimizer::norm(&self.lists[List::Gradients as usize]);
        if !(norm.is_finite() && (self.loss as f32).is_finite()) {
            self.skipped = true;
            return Ok(());
        }
        let scale = clip.map_or(1.0, |clip| (clip / (norm + 1e-6)).min(1.0));
        self.history.updates = self.history.updates.saturating_add(1);
        optimizer::update(optimizer, scale, self.history.updates, &mut self.lists);
        if carries {
            self.history.carried = Some(self.state(Flowing::State)?);
        }
        self.repack()
    }

    fn report(&mut self) -> Result<Report> {
        Ok(Report { loss: self.loss as f32, skipped: std::mem::take(&mut self.skipped) })
    }

    fn read(&mut self, list: List, visit: &mut dyn FnMut(&[f32]) -> Result<()>) -> Result<()> {
        visit(&self.lists[list as usize])
    }

    fn write(&mut self, list: List, values: &[f32]) -> Result<()> {
        self.lists[list as usize].copy_from_slice(values);
        if list == List::Parameters { self.repack() } else { Ok(()) }
    }

    fn history(&mut self) -> Result<History> {
        Ok(self.history.clone())
    }

    fn restore(&mut self, history: &History) -> Result<()> {
        self.history.clone_from(history);
        Ok(())
    }

    fn forget_carried(&mut self) {
        self.history.carried = None;
    }
}
