//! Runs host arrays of any size through the device, a piece at a time.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayView3, ArrayViewMut3, Axis, NewAxis, s};

use super::executor::PendingRead;
use super::plan::{BufferView, Feedback, Piece, Plan, Slot, parts};
use super::{Executor, Network};
use crate::lower::{Region, TimeCut};
use crate::model::{Batch, TokenDraw};
use crate::{Port, Result, State};

/// The state of a stream's rows, in banks that each fit a binding.
pub(crate) struct GpuSession {
    executor: Executor,
    banks: Vec<Bank>,
}

struct Bank {
    rows: Range<usize>,
    state: BufferView,
    /// Whether it has yet to be set to the initial state. That goes out with the next work.
    fresh: bool,
}

/// The outputs of a piece, on their way back.
struct PieceRead {
    read: PendingRead,
    /// For each output that the piece gives.
    tensors: Vec<Option<BufferView>>,
    runs: Option<Vec<Range<usize>>>,
}

impl GpuSession {
    pub fn new(network: &Network) -> Self {
        Self { executor: Executor::new(network), banks: Vec::new() }
    }

    pub fn restart(&mut self, rows: usize) -> Result<()> {
        let network = self.executor.network();
        let bank = |(index, rows): (usize, Range<usize>)| Bank {
            state: network.state_layout().tensor(Slot::State(index), rows.len()),
            rows,
            fresh: true,
        };
        self.banks = parts(rows, network.planner.bank_rows()?).enumerate().map(bank).collect();
        self.banks.iter().try_for_each(|bank| self.executor.reserve(bank.state))
    }

    pub async fn run(
        &mut self,
        batch: &Batch<'_>,
        outputs: &mut [ArrayViewMut3<'_, f32>],
    ) -> Result<()> {
        let planner = self.executor.network().planner.clone();
        for index in 0..self.banks.len() {
            let Bank { rows: ref bank_rows, state, .. } = self.banks[index];
            let (first_row, size) =
                (bank_rows.start, planner.piece_size(bank_rows.len(), batch.all_steps())?);
            for part in parts(bank_rows.len(), size.rows) {
                let batch = batch.with_rows(first_row + part.start..first_row + part.end);
                self.run_rows(&batch, outputs, state.starting(part.start, 0, 0), size.steps)
                    .await?;
            }
        }
        Ok(())
    }

    async fn run_rows(
        &mut self,
        batch: &Batch<'_>,
        outputs: &mut [ArrayViewMut3<'_, f32>],
        state: BufferView,
        piece_steps: usize,
    ) -> Result<()> {
        let planner = self.executor.network().planner.clone();
        let (program, main) = (&planner.outline.program, batch.model.main_timeline());
        let ports = batch.model.output_ports();
        let cut = ports
            .iter()
            .zip(outputs)
            .map(|(port, it)| batch.cut(batch.model.timeline_of(port), it.view_mut()));
        let (mut outputs, steps) = (Vec::from_iter(cut), batch.steps(main));

        // Steps at which no row is valid or resets never reach the device, if time can be cut.
        let can_cut = program.cut != TimeCut::Never;
        let flags = batch.flags(main).filter(|_| can_cut);
        let needed =
            |&step: &usize| flags.is_none_or(|it| it.column(step).iter().any(|&it| it != 0));
        let mut call_steps = batch.all_steps().to_vec();
        call_steps[main] = (0..steps).filter(needed).count();
        for index in program.outputs_of(Region::Steps).filter(|_| call_steps[main] < steps) {
            let Some(output) = outputs.get_mut(index) else { break };
            let skipped = (0..steps).filter(|step| !needed(step));
            skipped.for_each(|step| output.index_axis_mut(Axis(1), step).fill(0.0));
        }

        let mut remaining = (0..steps).filter(needed);
        let mut earlier: Option<PieceRead> = None;
        for part in parts(call_steps[main], piece_steps) {
            let runs = can_cut.then(|| runs(remaining.by_ref().take(part.len())));
            let mut frame = self.executor.frame(batch);
            frame.steps[main] = part.len();
            let (first_step, call_steps) = (part.start, call_steps.clone());
            let piece = Piece { state, first_step, call_steps, ..planner.piece(&frame) };
            let mut plan = Plan::default();
            planner.forward(&mut plan, &piece)?;
            if part.start == 0 {
                self.executor.write_inputs(&piece, batch, Region::Prologue, None)?;
            }
            self.executor.write_inputs(&piece, batch, Region::Steps, runs.as_deref())?;
            self.start_fresh_banks()?;
            self.executor.run(&plan)?;
            // Even with nothing to read it waits, or a long call's uploads would pile up.
            let is_last = part.end == piece.call_steps[main];
            let given = ports.iter().zip(piece.outputs).take(outputs.len());
            let tensors =
                Vec::from_iter(given.map(|(port, it)| (port.has_time || is_last).then_some(it)));
            let read =
                self.executor.start_read(&Vec::from_iter(tensors.iter().flatten().copied()))?;
            // The device has this piece to work on while the host copies the one before.
            if let Some(earlier) = earlier.replace(PieceRead { read, tensors, runs }) {
                self.deliver(earlier, ports, &mut outputs).await?;
            }
        }
        self.deliver(earlier.expect("a call has a piece"), ports, &mut outputs).await
    }

    async fn deliver(
        &mut self,
        PieceRead { read, tensors, runs }: PieceRead,
        ports: &[Port],
        outputs: &mut [ArrayViewMut3<'_, f32>],
    ) -> Result<()> {
        let arrays =
            tensors.into_iter().zip(ports).zip(outputs).filter_map(|((tensor, port), array)| {
                Some((tensor?, array.view_mut(), runs.as_deref().filter(|_| port.has_time)))
            });
        let arrays = arrays.collect();
        self.executor.finish_arrays(read, arrays).await
    }

    /// Feeds `last` and then the model's own output, or tokens drawn from that, which come with the
    /// number of draws before them. After every row's stop token it may leave `results` as they are.
    pub async fn feed_back<T: bytemuck::Pod>(
        &mut self,
        last: ArrayView2<'_, T>,
        draw: Option<(TokenDraw, u32)>,
        mut results: ArrayViewMut3<'_, T>,
    ) -> Result<()> {
        self.start_fresh_banks()?;
        let planner = self.executor.network().planner.clone();
        let ((_, all_steps, width), stop) = (results.dim(), draw.and_then(|it| it.0.stop));
        for Bank { rows, state, .. } in self.banks.iter().filter(|bank| !bank.rows.is_empty()) {
            let most = planner.feedback_steps(rows.len() * width, stop.is_some());
            for steps in parts(all_steps, most).filter(|steps| !steps.is_empty()) {
                let feedback = Feedback {
                    rows: rows.len(),
                    steps: steps.len(),
                    first_row: rows.start,
                    state: *state,
                    draw: draw.map(|it| it.0),
                    starts: steps.start == 0,
                };
                let plan = planner.feed_back(&feedback)?;
                if feedback.starts {
                    let input = planner.step_piece(&feedback, false).inputs[0];
                    self.executor.write_array(input, last.slice(s![rows.clone(), NewAxis, ..]))?;
                    if let Some((_, first)) = draw {
                        self.executor.write(feedback.draws(), 0, &vec![first; rows.len()])?;
                    }
                }
                self.executor.run(&plan)?;
                let mut part = results.slice_mut(s![rows.clone(), steps, ..]);
                let fill = |values: &[f32]| {
                    let values = ArrayView3::from_shape(part.dim(), bytemuck::cast_slice(values));
                    part.assign(&values.expect("it has this shape"));
                };
                self.executor.read(&[feedback.results(width)], fill).await?;
                if part
                    .slice(s![.., -1, 0])
                    .iter()
                    .all(|&token| Some(bytemuck::cast(token)) == stop)
                {
                    break;
                }
            }
        }
        Ok(())
    }

    pub async fn state(&mut self) -> Result<State> {
        self.start_fresh_banks()?;
        let planner = self.executor.network().planner.clone();
        let mut state =
            State::zeros(planner.model(), self.banks.last().map_or(0, |bank| bank.rows.end))?;
        for bank in &self.banks {
            let unpack = |values: &[f32]| {
                planner.outline.state.unpack(values, &mut state, bank.rows.clone())
            };
            self.executor.read(&[bank.state], unpack).await?;
        }
        Ok(state)
    }

    pub fn set_state(&mut self, state: &State) -> Result<()> {
        for bank in &mut self.banks {
            let lines = self.executor.network().state_layout().pack(state, bank.rows.clone());
            self.executor.write(bank.state, 0, &lines)?;
            bank.fresh = false;
        }
        Ok(())
    }

    pub fn set_rows(&mut self, rows: &[usize], given: Option<&State>) -> Result<()> {
        self.start_fresh_banks()?;
        let planner = self.executor.network().planner.clone();
        let layout = &planner.outline.state;
        let first = layout.pack(&State::first(planner.model(), 1)?, 0..1);
        for (index, &row) in rows.iter().enumerate() {
            let line = given.map(|state| layout.pack(state, index..index + 1));
            let bank = &self.banks[self.banks.partition_point(|bank| bank.rows.end <= row)];
            self.executor.write(
                bank.state,
                (row - bank.rows.start) * layout.width(),
                line.as_ref().unwrap_or(&first),
            )?;
        }
        Ok(())
    }

    fn start_fresh_banks(&mut self) -> Result<()> {
        for bank in self.banks.iter_mut().filter(|bank| bank.fresh) {
            let mut plan = Plan::default();
            self.executor.network().planner.restart(&mut plan, bank.state, bank.rows.len());
            self.executor.run(&plan)?;
            bank.fresh = false;
        }
        Ok(())
    }
}

/// Rising steps, as ranges of consecutive ones.
fn runs(steps: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for step in steps {
        match runs.last_mut() {
            Some(run) if run.end == step => run.end += 1,
            _ => runs.push(step..step + 1),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, Array3};

    use super::*;
    use crate::gpu::Context;
    use crate::model::StepFlags;
    use crate::{Input, Model, Sampling};

    fn open(model: &Model, rows: usize) -> GpuSession {
        let context = pollster::block_on(Context::new()).unwrap();
        let mut profile = context.profile().clone();
        profile.binding_bytes = 1 << 16;
        let mut session =
            GpuSession::new(&Network::new(&context.with_profile(profile), model).unwrap());
        session.restart(rows).unwrap();
        session
    }

    fn run(model: &Model, steps: usize) -> Executor {
        let (mut session, mut flags) = (open(model, 2), StepFlags::default());
        let (x, mut y) = (Array3::ones((2, steps, 64)), Array3::zeros((2, steps, 8)));
        let input = Input::features(x.view());
        let batch = input.check(model, &mut flags).unwrap();
        pollster::block_on(session.run(&batch, &mut [y.view_mut()])).unwrap();
        session.executor
    }

    #[test]
    fn the_next_piece_is_submitted_before_the_last_is_waited_for() {
        let model = Model::builder(64).gru(8).build(0).unwrap();
        let is_ahead = run(&model, 500).waits.into_iter().map(|ahead| ahead > 0);
        assert_eq!(Vec::from_iter(is_ahead), [true, true, true, false]);
    }

    #[test]
    fn a_call_of_one_step_is_one_submission() {
        assert_eq!(run(&Model::builder(64).lstm(9).gru(8).build(0).unwrap(), 1).submissions(), 1);
    }

    #[test]
    fn many_tokens_take_few_read_backs() {
        // Greedy rows of equal prompts draw the same tokens, and not all that there are.
        let model = Model::token_builder(4, 2).rnn(4).build(0).unwrap();
        let mut tokens = Array3::zeros((64, 500, 1));
        let read_backs = |sampling: Sampling, tokens: &mut Array3<u32>| {
            let (mut session, last) = (open(&model, 64), Array2::zeros((64, 1)));
            let draw = Some((sampling.check(&model).unwrap(), 0));
            pollster::block_on(session.feed_back(last.view(), draw, tokens.view_mut())).unwrap();
            session.executor.waits.len()
        };
        // The small bindings hold 256 steps.
        assert_eq!(read_backs(Sampling::greedy(), &mut tokens), 2);
        let unseen = (0..4).find(|token| tokens.iter().all(|it| it != token)).unwrap();
        let first = tokens[[0, 0, 0]];
        assert_eq!(read_backs(Sampling::greedy().stop(unseen), &mut tokens), 8);
        assert_eq!(read_backs(Sampling::greedy().stop(first), &mut tokens), 1);
    }
}
