//! The training engine on a GPU. Its methods only record, apart from those that return host data.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{ArrayView3, ArrayViewMut3, Axis};

use super::engine::{Engine, Report, Snapshot, Start};
use crate::gpu::plan::{
    Extent, Flow, Frame, Piece, Positions, Slot, Tensor, clear, copy, finite_check, totals,
};
use crate::gpu::{Context, Executor, Network, Plan, Planner, Tuning};
use crate::model::{Batch, Pass, TargetView};
use crate::runner::block_on;
use crate::{Loss, Model, Optimizer, Result, State};

/// Segments that may be queued before the host waits for the device, so that uploads cannot pile up.
const QUEUED_SEGMENTS: usize = 8;
/// Segments whose gradients can be added up plainly and stay within 1e-5.
const PLAIN_SEGMENTS: usize = 128;

pub(super) struct Gpu {
    executor: Executor,
    planner: Arc<Planner>,
    pass: Pass,
    /// The segment of the latest `forward`, whose input and output the device holds.
    piece: Piece,
    /// The rows of the carried state, if there is one.
    carried_rows: Option<usize>,
    /// The skipped updates that have been reported.
    reported_skips: u32,
    queued: usize,
}

/// Where the forward cells' state lies, and where the reverse cells' does.
type Place = [Slot; 2];

const WORKING: Place = [Slot::State(0); 2];
const WORKING_GRADIENT: Place = [Slot::StateGradient; 2];

/// The boundaries that the cells cross on their way into these segments.
fn entry(boundary: fn(usize) -> Slot, segments: Range<usize>) -> Place {
    [boundary(segments.start), boundary(segments.end)]
}

fn exit(boundary: fn(usize) -> Slot, segments: Range<usize>) -> Place {
    [boundary(segments.end), boundary(segments.start)]
}

impl Gpu {
    pub fn new(context: &Context, model: &Model, tuning: Tuning) -> Result<Self> {
        let network = Network::for_training(context, model, tuning)?;
        context.settle()?;
        let planner = network.planner.clone();
        Ok(Self {
            executor: Executor::new(&network),
            pass: Pass {
                rows: 1,
                steps: 1,
                segment_steps: 1,
                dropout: None,
                input_gradient: false,
            },
            piece: planner.piece(Frame::new(1, 1, false, false)),
            planner,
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

    fn all_segments(&self) -> Range<usize> {
        0..self.pass.segments()
    }

    fn lines(&self, slot: Slot) -> Tensor {
        self.planner.outline.state.tensor(slot, self.pass.rows)
    }

    fn copy_state(&self, plan: &mut Plan, from: Place, to: Place) {
        self.copy_lines(plan, from.map(|slot| self.lines(slot)), to);
    }

    fn copy_lines(&self, plan: &mut Plan, from: [Tensor; 2], to: Place) {
        for ((columns, from), to) in
            self.planner.outline.state.halves().into_iter().zip(from).zip(to)
        {
            let [from, to] =
                [from, self.lines(to)].map(|lines| lines.starting(0, 0, columns.start));
            plan.push(copy(Positions::rows(self.pass.rows), columns.len(), from, to));
        }
    }

    fn write_state(&mut self, slot: Slot, state: &State, rows: usize) -> Result<()> {
        let layout = &self.planner.outline.state;
        self.executor.write(layout.tensor(slot, rows), 0, &layout.pack(state, 0..rows))
    }

    fn read_state(&mut self, slot: Slot, rows: usize) -> Result<State> {
        let (layout, mut state) =
            (&self.planner.outline.state, State::zeros(&self.planner.model, rows)?);
        let unpack = |values: &[f32]| layout.unpack(values, &mut state, 0..rows);
        block_on(self.executor.read(&[layout.tensor(slot, rows)], unpack))?;
        Ok(state)
    }

    fn read_all(&mut self, tensors: &[Tensor]) -> Result<Vec<f32>> {
        self.queued = 0;
        block_on(self.executor.read(tensors, <[f32]>::to_vec))
    }

    /// Makes the carried state one of this pass's rows, starting it afresh if it is not.
    fn fit_carried(&mut self) -> Result<()> {
        if self.carried_rows.replace(self.pass.rows) == Some(self.pass.rows) {
            return Ok(());
        }
        let mut plan = Plan::default();
        self.planner.restart(&mut plan, self.lines(Slot::Carried), self.pass.rows);
        self.executor.run(&plan)
    }

    fn flow(&self, counted: bool) -> Flow {
        let flow = Flow::of(&self.piece, counted && self.pass.input_gradient, counted);
        Flow { compensated: self.is_compensated(), ..flow }
    }

    fn is_compensated(&self) -> bool {
        self.pass.segments() > PLAIN_SEGMENTS
    }
}

impl Engine for Gpu {
    fn segment_steps(&self, rows: usize, steps: usize, budget: u64) -> Result<usize> {
        self.planner.tape_steps(rows, steps, budget)
    }

    fn gpu_context(&self) -> Option<&Context> {
        Some(self.executor.network().context())
    }

    fn begin(&mut self, pass: Pass, start: Start) -> Result<()> {
        self.pass = pass;
        let source = match start {
            Start::First => self.planner.outline.initial_state,
            Start::Given(state) => {
                self.write_state(WORKING[0], state, pass.rows).map(|()| self.lines(WORKING[0]))?
            }
            Start::Carried => self.fit_carried().map(|()| self.lines(Slot::Carried))?,
        };
        self.run(|this, plan| {
            let outline = &this.planner.outline;
            this.copy_lines(plan, [source; 2], entry(Slot::Boundary, this.all_segments()));
            let ends = exit(Slot::BoundaryGradient, this.all_segments());
            for (columns, end) in outline.state.halves().into_iter().zip(ends) {
                if !columns.is_empty() {
                    plan.push(clear(end, pass.rows * outline.state.width()));
                }
            }
            this.planner.begin_gradients(plan, false, this.is_compensated());
            plan.push(clear(Slot::Totals, 2));
            this.planner.forget_kept(plan, pass.rows);
            Ok(())
        })
    }

    fn forward(&mut self, segment: usize, batch: Batch, _taped: bool) -> Result<()> {
        if self.queued == QUEUED_SEGMENTS {
            self.read_all(&[])?;
        }
        self.queued += 1;
        let (Pass { rows, dropout, .. }, steps) = (self.pass, self.pass.segment(segment));
        let frame = self.executor.frame((rows, steps.len()), batch.words.is_some());
        self.piece = Piece {
            first_step: steps.start,
            call_steps: self.pass.steps,
            dropout,
            ..self.planner.piece(frame)
        };
        self.executor.write_batch(&self.piece, batch, std::slice::from_ref(&(0..steps.len())))?;
        self.run(|this, plan| {
            this.copy_state(plan, entry(Slot::Boundary, segment..segment + 1), WORKING);
            this.planner.forward_body(plan, &this.piece)?;
            this.copy_state(plan, WORKING, exit(Slot::Boundary, segment..segment + 1));
            Ok(())
        })
    }

    fn forward_head(&mut self) -> Result<()> {
        self.run(|this, plan| {
            this.copy_state(plan, exit(Slot::Boundary, this.all_segments()), WORKING);
            this.planner.forward_head(plan, &this.piece)
        })
    }

    fn read_output(&mut self, output: ArrayViewMut3<f32>) -> Result<()> {
        block_on(self.executor.read_array(self.piece.output, output))
    }

    fn set_output_gradient(&mut self, gradient: ArrayView3<f32>) -> Result<()> {
        self.executor.write_array(self.flow(false).output, gradient)
    }

    fn apply_loss(
        &mut self,
        loss: Loss,
        targets: TargetView,
        scale: f32,
        counted: bool,
    ) -> Result<()> {
        let tensor = self.planner.targets(&self.piece, loss);
        match targets {
            TargetView::Values(values) => self.executor.write_array(tensor, values)?,
            TargetView::Classes(classes) => {
                self.executor.write_array(tensor, classes.insert_axis(Axis(2)))?
            }
        }
        let mut plan = Plan::default();
        self.planner.score(&mut plan, &self.piece, loss, scale, &self.flow(counted));
        self.executor.run(&plan)
    }

    fn set_final_gradient(&mut self, gradient: &State) -> Result<()> {
        self.write_state(Slot::StateGradient, gradient, self.pass.rows)?;
        let mut plan = Plan::default();
        self.copy_state(
            &mut plan,
            WORKING_GRADIENT,
            exit(Slot::BoundaryGradient, self.all_segments()),
        );
        self.executor.run(&plan)
    }

    fn backward_head(&mut self) -> Result<()> {
        self.run(|this, plan| {
            let ends = exit(Slot::BoundaryGradient, this.all_segments());
            this.copy_state(plan, ends, WORKING_GRADIENT);
            this.planner.backward_head(plan, &this.piece, &this.flow(true))?;
            this.copy_state(plan, WORKING_GRADIENT, ends);
            Ok(())
        })
    }

    fn backward(&mut self, segment: usize, _batch: Batch, counted: bool) -> Result<()> {
        self.run(|this, plan| {
            this.copy_state(
                plan,
                exit(Slot::BoundaryGradient, segment..segment + 1),
                WORKING_GRADIENT,
            );
            this.planner.backward_body(plan, &this.piece, &this.flow(counted))?;
            this.copy_state(
                plan,
                WORKING_GRADIENT,
                entry(Slot::BoundaryGradient, segment..segment + 1),
            );
            Ok(())
        })
    }

    fn read_input_gradient(&mut self, gradient: ArrayViewMut3<f32>) -> Result<()> {
        block_on(self.executor.read_array(self.piece.input.in_slot(Slot::InputGradient), gradient))
    }

    fn final_state(&mut self) -> Result<State> {
        let mut plan = Plan::default();
        self.copy_state(&mut plan, exit(Slot::Boundary, self.all_segments()), WORKING);
        self.executor.run(&plan)?;
        self.read_state(WORKING[0], self.pass.rows)
    }

    fn first_gradient(&mut self) -> Result<State> {
        let mut plan = Plan::default();
        self.copy_state(
            &mut plan,
            entry(Slot::BoundaryGradient, self.all_segments()),
            WORKING_GRADIENT,
        );
        self.executor.run(&plan)?;
        self.read_state(Slot::StateGradient, self.pass.rows)
    }

    fn gradients(&mut self) -> Result<Vec<f32>> {
        self.read_all(&[self.planner.flat(Slot::Gradients)])
    }

    fn update(&mut self, optimizer: Optimizer, clip: Option<f32>) -> Result<()> {
        let mut plan = Plan::default();
        self.planner.update(&mut plan, optimizer, clip);
        if self.planner.model.check_streamable().is_ok() {
            self.fit_carried()?;
            let [last, carried] =
                [Slot::Boundary(self.pass.segments()), Slot::Carried].map(|slot| self.lines(slot));
            let keep = copy(
                Positions::rows(self.pass.rows),
                self.planner.outline.state.width(),
                last,
                carried,
            );
            plan.push(keep.read_over("condition", finite_check(), Extent::matrix(1, 1)));
        }
        self.executor.run(&plan)?;
        self.executor.flush()
    }

    fn report(&mut self) -> Result<Report> {
        let values = self.read_all(&[totals(), finite_check()])?;
        let (loss, skips) = (values[0], values[4].to_bits());
        Ok(Report { loss, skipped: std::mem::replace(&mut self.reported_skips, skips) != skips })
    }

    fn parameters(&mut self) -> Result<Vec<f32>> {
        self.read_all(&[self.planner.flat(Slot::Parameters)])
    }

    fn set_parameters(&mut self, parameters: &[f32]) -> Result<()> {
        self.executor.write(self.planner.flat(Slot::Parameters), 0, parameters)?;
        let mut plan = Plan::default();
        self.planner.repack(&mut plan);
        self.executor.run(&plan)
    }

    fn forget_carried(&mut self) {
        self.carried_rows = None;
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let [parameters, first, second] = [Slot::Parameters, Slot::Moment(0), Slot::Moment(1)]
            .map(|slot| self.planner.flat(slot));
        Ok(Snapshot {
            parameters: self.read_all(&[parameters])?,
            first_moment: self.read_all(&[first])?,
            second_moment: self.read_all(&[second])?,
            updates: self.read_all(&[finite_check()])?[1].to_bits(),
            carried: self
                .carried_rows
                .map(|rows| self.read_state(Slot::Carried, rows))
                .transpose()?,
        })
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        let Snapshot { parameters, first_moment, second_moment, updates, carried } = snapshot;
        for (slot, values) in [(Slot::Moment(0), first_moment), (Slot::Moment(1), second_moment)] {
            self.executor.write(self.planner.flat(slot), 0, values)?;
        }
        self.executor.write(finite_check(), 0, &[0, *updates, self.reported_skips])?;
        self.carried_rows =
            carried.as_ref().and_then(|state| state.arrays().next()).map(|hidden| hidden.dim().1);
        if let Some((state, rows)) = carried.as_ref().zip(self.carried_rows) {
            self.write_state(Slot::Carried, state, rows)?;
        }
        self.set_parameters(parameters)
    }
}
