//! The training engine on a GPU. Its methods only record, apart from those that return host data.

use std::ops::Range;
use std::sync::Arc;

use ndarray::ArrayViewMut3;

use super::engine::{BatchPass, Carryover, Ends, Engine, Flowing, List, Report, Start};
use crate::gpu::plan::{
    BackwardScope, BufferView, Dispatch, Extent, Piece, Positions, Slot, clear, copy, finite_check,
    parts, scalar_bits, scalars, totals,
};
use crate::gpu::{Context, Executor, Network, Plan, Planner, Tuning};
use crate::lower::{InputGradients, OpProgram, Purpose, Region, Seed, Sink, ValueId, Visit};
use crate::model::{Batch, GradientLayout, Objective};
use crate::runner::block_on;
use crate::{Model, Optimizer, Result, State};

/// Segments that may be queued before the host waits for the device, so that uploads cannot pile up.
const QUEUED_SEGMENTS: usize = 8;
/// Segments whose gradients can be added up plainly and stay within 1e-5.
const PLAIN_SEGMENTS: usize = 128;
/// The values of a list that are read back at once.
const READ_VALUES: usize = 1 << 21;

const WORKING: Slot = Slot::State(0);

pub(super) struct Gpu {
    executor: Executor,
    planner: Arc<Planner>,
    rows: usize,
    compensated: bool,
    /// The rows of the carried state, if there is one.
    carried_rows: Option<usize>,
    /// The skipped updates that have been reported.
    reported_skips: u32,
    queued: usize,
}

impl Flowing {
    fn working(self) -> Slot {
        if self == Self::State { WORKING } else { Slot::StateGradient }
    }

    fn boundary(self, index: usize) -> Slot {
        if self == Self::State { Slot::Boundary(index) } else { Slot::BoundaryGradient(index) }
    }
}

impl Gpu {
    pub fn new(context: &Context, model: &Model, tuning: Tuning, purpose: Purpose) -> Result<Self> {
        let network = Network::for_training(context, model, tuning, purpose)?;
        context.settle()?;
        Ok(Self {
            executor: Executor::new(&network),
            planner: network.planner,
            rows: 1,
            compensated: false,
            carried_rows: None,
            reported_skips: 0,
            queued: 0,
        })
    }

    fn run(&mut self, build: impl FnOnce(&Self, &mut Plan) -> Result<()>) -> Result<()> {
        let mut plan = Plan::default();
        build(self, &mut plan)?;
        self.executor.run(&plan)
    }

    fn lines(&self, slot: Slot) -> BufferView {
        self.planner.outline.state.tensor(slot, self.rows)
    }

    /// Copies what flows forward between the first two slots, and the reverse cells between the others.
    fn copy_halves(&mut self, slots: [[Slot; 2]; 2]) -> Result<()> {
        self.run(|this, plan| {
            for (columns, slots) in this.planner.outline.state.halves().into_iter().zip(slots) {
                let [from, to] = slots.map(|slot| this.lines(slot).starting(0, 0, columns.start));
                plan.push(copy(Positions::rows(this.rows), columns.len(), from, to));
            }
            Ok(())
        })
    }

    fn write_state(&mut self, slot: Slot, state: &State, rows: usize) -> Result<()> {
        let layout = &self.planner.outline.state;
        self.executor.write(layout.tensor(slot, rows), 0, &layout.pack(state, 0..rows))
    }

    fn read_state(&mut self, slot: Slot, rows: usize) -> Result<State> {
        let (layout, mut state) =
            (&self.planner.outline.state, State::zeros(self.planner.model(), rows)?);
        let unpack = |values: &[f32]| layout.unpack(values, &mut state, 0..rows);
        block_on(self.executor.read(&[layout.tensor(slot, rows)], unpack))?;
        Ok(state)
    }

    fn read_all(&mut self, tensors: &[BufferView]) -> Result<Vec<f32>> {
        self.queued = 0;
        block_on(self.executor.read(tensors, <[f32]>::to_vec))
    }

    /// Fills the segment's part of the caller's arrays from these values.
    fn read_values<'a, 'b: 'a>(
        &mut self,
        (piece, segment): (&Piece, &Batch),
        arrays: impl Iterator<Item = (ValueId, &'a mut ArrayViewMut3<'b, f32>)>,
    ) -> Result<()> {
        let arrays = Vec::from_iter(arrays.map(|(value, array)| {
            let timeline = self.planner.outline.program.values[value].timeline;
            (self.planner.tensor(piece, value), segment.cut(timeline, array.view_mut()), None)
        }));
        if arrays.is_empty() { Ok(()) } else { block_on(self.executor.read_arrays(arrays)) }
    }

    /// Makes the carried state one of this pass's rows, starting it afresh if it is not.
    fn fit_carried(&mut self, plan: &mut Plan) {
        if self.carried_rows.replace(self.rows) != Some(self.rows) {
            self.planner.restart(plan, self.lines(Slot::Carried), self.rows);
        }
    }

    /// The dispatch that makes the working state the carried one, to follow what this adds.
    fn keep_state(&mut self, plan: &mut Plan) -> Dispatch {
        self.fit_carried(plan);
        let (rows, width) = (Positions::rows(self.rows), self.planner.outline.state.width());
        copy(rows, width, self.lines(WORKING), self.lines(Slot::Carried))
    }

    fn piece(&self, segment: &Batch) -> Piece {
        let piece = self.planner.piece(&self.executor.frame(segment));
        Piece { first_step: segment.origin().1, call_steps: segment.all_steps().to_vec(), ..piece }
    }

    /// Uploads the targets of the outputs that the visit's region gives, and scores those.
    fn score(
        &mut self,
        plan: &mut Plan,
        (piece, segment): (&Piece, &Batch),
        objectives: &[Objective],
        visit: Visit,
    ) -> Result<()> {
        let flow = BackwardScope { inputs: false, compensated: self.compensated };
        self.planner.outline.program.outputs_of(visit.region).try_for_each(|output| {
            let objective = (output, &objectives[output]);
            self.planner.score(plan, piece, objective, visit.counted, flow);
            self.executor.write_targets(piece, segment, objective)
        })
    }

    fn list(&self, list: List) -> BufferView {
        self.planner.flat(match list {
            List::Parameters => Slot::Parameters,
            List::FirstMoment => Slot::Moment(0),
            List::SecondMoment => Slot::Moment(1),
            List::Gradients => Slot::Gradients,
        })
    }
}

impl Engine for Gpu {
    fn program(&self) -> Option<&OpProgram> {
        Some(&self.planner.outline.program)
    }

    fn layout(&self) -> &GradientLayout {
        self.planner.gradient_layout()
    }

    fn tape_bytes(&self, rows: usize, steps: &[usize]) -> u64 {
        self.planner.tape_bytes(rows, steps)
    }

    fn most_steps(&self, rows: usize, steps: &[usize]) -> Result<usize> {
        self.planner.tape_steps(rows, steps)
    }

    fn gpu_context(&self) -> Option<&Context> {
        Some(self.executor.network().context())
    }

    fn begin(&mut self, pass: BatchPass, batch: &Batch, _: &Batch, segments: usize) -> Result<()> {
        (self.rows, self.compensated) = (batch.rows(), segments > PLAIN_SEGMENTS);
        let (mut plan, width) = (Plan::default(), self.planner.outline.state.width());
        self.executor.write(
            scalars(),
            0,
            &scalar_bits(pass.dropout, pass.objectives, pass.optimizer),
        )?;
        match pass.start {
            Start::Initial => self.planner.restart(&mut plan, self.lines(WORKING), self.rows),
            Start::Given(state) => self.write_state(WORKING, state, self.rows)?,
            Start::Carried => {
                self.fit_carried(&mut plan);
                plan.push(copy(
                    Positions::rows(self.rows),
                    width,
                    self.lines(Slot::Carried),
                    self.lines(WORKING),
                ));
            }
        }
        plan.push(clear(Slot::StateGradient, self.rows * width));
        self.planner.begin_gradients(&mut plan, false, self.compensated);
        plan.push(clear(Slot::Totals, 2));
        self.executor.run(&plan)
    }

    fn save(&mut self, what: Flowing, ends: Ends) -> Result<()> {
        self.copy_halves(ends.map(|end| [what.working(), what.boundary(end)]))
    }

    fn load(&mut self, what: Flowing, ends: Ends) -> Result<()> {
        self.copy_halves(ends.map(|end| [what.boundary(end), what.working()]))
    }

    fn forward(&mut self, visit: Visit, segment: &Batch, sink: Sink) -> Result<()> {
        if self.queued == QUEUED_SEGMENTS {
            self.read_all(&[])?;
        }
        self.queued += usize::from(visit.region == Region::Steps);
        let (planner, piece, mut plan) =
            (self.planner.clone(), self.piece(segment), Plan::default());
        self.executor.write_inputs(&piece, segment, visit.region, None)?;
        planner.forward_region(&mut plan, &piece, visit)?;
        if let Sink::Loss(objectives) = sink {
            self.score(&mut plan, (&piece, segment), objectives, visit)?;
        }
        self.executor.run(&plan)?;
        let (Sink::Arrays(arrays), program) = (sink, &planner.outline.program) else {
            return Ok(());
        };
        let given = Vec::from_iter(program.outputs_of(visit.region));
        let arrays = arrays.iter_mut().enumerate().filter(|(index, _)| given.contains(index));
        self.read_values(
            (&piece, segment),
            arrays.map(|(index, array)| (program.outputs[index], array)),
        )
    }

    fn backward(
        &mut self,
        visit: Visit,
        segment: &Batch,
        seed: Seed,
        inputs: InputGradients,
    ) -> Result<()> {
        let (planner, piece, mut plan) =
            (self.planner.clone(), self.piece(segment), Plan::default());
        let program = &planner.outline.program;
        match seed {
            Seed::Loss(objectives) => {
                self.score(&mut plan, (&piece, segment), objectives, visit)?
            }
            Seed::Arrays(arrays) => {
                for index in program.outputs_of(visit.region) {
                    let gradient = program.output_gradients[index];
                    let part = segment.cut(program.values[gradient].timeline, arrays[index].view());
                    self.executor.write_array(planner.tensor(&piece, gradient), part)?;
                }
            }
        }
        let flow = BackwardScope { inputs: !inputs.is_empty(), compensated: self.compensated };
        planner.backward_region(&mut plan, &piece, visit, flow)?;
        self.executor.run(&plan)?;
        let given = Vec::from_iter(program.inputs_of(visit.region).filter(|_| visit.counted));
        let arrays = inputs.iter_mut().enumerate().filter(|(index, _)| given.contains(index));
        let arrays =
            arrays.filter_map(|(index, array)| program.input_gradients[index].zip(array.as_mut()));
        self.read_values((&piece, segment), arrays)
    }

    fn state(&mut self, what: Flowing) -> Result<State> {
        self.read_state(what.working(), self.rows)
    }

    fn set_state_gradient(&mut self, gradient: &State) -> Result<()> {
        self.write_state(Slot::StateGradient, gradient, self.rows)
    }

    fn set_loss(&mut self, loss: f32) -> Result<()> {
        self.executor.write(totals(), 0, &[loss])
    }

    fn update(&mut self, optimizer: Optimizer, clip: Option<f32>, carries: bool) -> Result<()> {
        let mut plan = Plan::default();
        self.planner.update(&mut plan, optimizer, clip);
        if carries {
            let keep = self.keep_state(&mut plan);
            plan.push(keep.read_over("condition", finite_check(), Extent::matrix(1, 1)));
        }
        self.executor.run(&plan)?;
        self.executor.flush()
    }

    fn carry(&mut self) -> Result<()> {
        let mut plan = Plan::default();
        let keep = self.keep_state(&mut plan);
        plan.push(keep);
        self.executor.run(&plan)
    }

    fn report(&mut self) -> Result<Report> {
        let values = self.read_all(&[totals(), finite_check()])?;
        let (loss, skips) = (values[0], values[4].to_bits());
        Ok(Report { loss, skipped: std::mem::replace(&mut self.reported_skips, skips) != skips })
    }

    fn read(
        &mut self,
        list: List,
        whole: Range<usize>,
        visit: &mut dyn FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        let tensor = self.list(list);
        self.queued = 0;
        parts(whole.len(), READ_VALUES).try_for_each(|part| {
            let bytes = 4 * (whole.start + part.start) as u64..4 * (whole.start + part.end) as u64;
            block_on(self.executor.read_parts(&[(tensor, bytes)], &mut *visit))?
        })
    }

    fn write(&mut self, list: List, values: &[f32]) -> Result<()> {
        self.executor.write(self.list(list), 0, values)?;
        self.run(|this, plan| {
            if list == List::Parameters {
                this.planner.repack(plan, |_| true);
            }
            Ok(())
        })
    }

    fn carryover(&mut self) -> Result<Carryover> {
        let carried = self.carried_rows.map(|rows| self.read_state(Slot::Carried, rows));
        Ok(Carryover {
            updates: self.read_all(&[finite_check()])?[1].to_bits(),
            carried: carried.transpose()?,
        })
    }

    fn restore(&mut self, Carryover { updates, carried }: &Carryover) -> Result<()> {
        self.executor.write(finite_check(), 0, &[0, *updates, self.reported_skips])?;
        self.carried_rows =
            carried.as_ref().and_then(|state| state.arrays().next()).map(|hidden| hidden.dim().1);
        let carried = carried.as_ref().zip(self.carried_rows);
        carried.map_or(Ok(()), |(state, rows)| self.write_state(Slot::Carried, state, rows))
    }

    fn forget_carried(&mut self) {
        self.carried_rows = None;
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array3;

    use super::super::sweeps::Sweeps;
    use super::*;
    use crate::model::{Dropout, StepFlags};
    use crate::{Input, Loss};

    #[test]
    fn a_new_seed_or_learning_rate_binds_nothing() {
        let context = pollster::block_on(Context::new()).unwrap();
        let model = Model::builder(2).rnn(2).rnn(2).build(0).unwrap();
        let mut engine =
            Gpu::new(&context, &model, Tuning::default(), Purpose::Training { dropout: true })
                .unwrap();
        let (x, mut flags) = (Array3::ones((2, 3, 2)), StepFlags::default());
        let input = Input::features(x.view());
        let batch = input.check(&model, &mut flags).unwrap();
        let objectives =
            &Objective::all(&[(Loss::MeanSquaredError, 1.0)], &x.view().into(), batch).unwrap();
        let [_, warm, later] = [1, 2, 3].map(|seed| {
            let (dropout, optimizer) =
                (Dropout { rate: 0.5, seed }, Optimizer::adam(0.1 / seed as f32));
            let start = Start::Initial;
            let pass =
                BatchPass { start, dropout: Some(dropout), objectives, optimizer: Some(optimizer) };
            let mut sweeps = Sweeps::begin(&mut engine, &batch, pass, u64::MAX).unwrap();
            sweeps.forward(&batch, true, Sink::Nowhere).unwrap();
            sweeps.backward(&batch, Seed::Loss(objectives), &mut []).unwrap();
            engine.update(optimizer, None, false).unwrap();
            engine.executor.prepared()
        });
        assert!(!warm.is_empty() && warm == later);
    }
}
