//! Runs host arrays of any size through the device, a piece at a time.

use std::ops::Range;

use ndarray::{ArrayViewMut3, Axis, s};

use super::plan::{Piece, Plan, Slot, Tensor, parts};
use super::{Executor, Network};
use crate::model::Batch;
use crate::{Result, State};

/// The state of a stream's rows, in banks that each fit a binding.
pub(crate) struct Session {
    executor: Executor,
    banks: Vec<Bank>,
}

struct Bank {
    rows: Range<usize>,
    state: Tensor,
    /// Whether it has yet to be set to the initial state. That goes out with the next work.
    fresh: bool,
}

impl Session {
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
        batch: Batch<'_>,
        mut output: ArrayViewMut3<'_, f32>,
    ) -> Result<()> {
        let (planner, steps) = (self.executor.network().planner.clone(), batch.size().1);
        for index in 0..self.banks.len() {
            let Bank { rows: ref bank_rows, state, .. } = self.banks[index];
            let (first_row, cut) = (bank_rows.start, planner.cut(bank_rows.len(), steps)?);
            for part in parts(bank_rows.len(), cut.rows) {
                let rows = first_row + part.start..first_row + part.end;
                let output = output.slice_mut(s![rows.clone(), .., ..]);
                self.run_rows(
                    batch.slice(rows, 0..steps),
                    output,
                    state.starting(part.start, 0, 0),
                    cut.steps,
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn run_rows(
        &mut self,
        batch: Batch<'_>,
        mut output: ArrayViewMut3<'_, f32>,
        state: Tensor,
        piece_steps: usize,
    ) -> Result<()> {
        let planner = self.executor.network().planner.clone();
        let ((rows, steps), has_head) = (batch.size(), planner.outline.has_head());
        // Steps at which no row is valid or resets never reach the device.
        let needed = |&step: &usize| {
            batch.words.is_none_or(|flags| flags.column(step).iter().any(|&bits| bits != 0))
        };
        let call_steps = (0..steps).filter(needed).count();
        if call_steps < steps && !has_head {
            (0..steps)
                .filter(|step| !needed(step))
                .for_each(|step| output.index_axis_mut(Axis(1), step).fill(0.0));
        }

        let mut remaining = (0..steps).filter(needed);
        for part in parts(call_steps, piece_steps) {
            let runs = runs(remaining.by_ref().take(part.len()));
            let frame = self.executor.frame((rows, part.len()), batch.words.is_some());
            let piece = Piece { state, first_step: part.start, call_steps, ..planner.piece(frame) };
            let mut plan = Plan::default();
            planner.forward(&mut plan, &piece)?;
            self.executor.write_batch(&piece, batch, &runs)?;
            self.start_fresh_banks()?;
            self.executor.run(&plan)?;
            if !has_head {
                self.executor.read_steps(piece.output, output.view_mut(), &runs).await?;
            } else if part.end == call_steps {
                self.executor.read_array(piece.output, output.view_mut()).await?;
            } else {
                // Without a wait, the uploads of a long call would pile up in staging memory.
                self.executor.read(&[], |_| ()).await?;
            }
        }
        Ok(())
    }

    pub async fn state(&mut self) -> Result<State> {
        self.start_fresh_banks()?;
        let planner = self.executor.network().planner.clone();
        let mut state =
            State::zeros(&planner.model, self.banks.last().map_or(0, |bank| bank.rows.end))?;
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
        let first = layout.pack(&State::first(&planner.model, 1)?, 0..1);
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
