//! Groups of batch rows, each of which goes through the whole sequence on threads of its own.

use std::ops::Range;
use std::sync::Mutex;

use ndarray::{ArrayViewMut3, Axis};

use super::plan::Plan;
use super::pool::{ThreadPool, Threads, lock};
use crate::Result;
use crate::model::Batch;

/// The scratch `W` of each group, kept from call to call.
pub(super) struct Groups<W> {
    pool: ThreadPool,
    members: Vec<(W, ThreadPool)>,
    groups: Vec<Range<usize>>,
    threads_each: usize,
}

/// A group's rows of an array.
type Piece<'a> = Option<ArrayViewMut3<'a, f32>>;

impl<W: Send> Groups<W> {
    pub fn new() -> Self {
        Self {
            pool: ThreadPool::default(),
            members: Vec::new(),
            groups: Vec::new(),
            threads_each: 1,
        }
    }

    /// Divides the rows of a batch as the plan says.
    pub fn assign(
        &mut self,
        plan: Plan,
        batch: Batch,
        new_worker: impl Fn() -> Result<W>,
    ) -> Result<()> {
        plan.divide(batch, &mut self.groups);
        self.threads_each = plan.threads_each;
        while self.members.len() < plan.groups {
            self.members.push((new_worker()?, ThreadPool::default()));
        }
        Ok(())
    }

    /// The scratch and the rows of each group, in order.
    pub fn workers(&mut self) -> impl Iterator<Item = (&mut W, &Range<usize>)> {
        self.members.iter_mut().map(|(worker, _)| worker).zip(&self.groups)
    }

    /// Calls `task` for each group, with its scratch, its threads, its rows and those of `output`.
    pub fn run(
        &mut self,
        mut output: Piece,
        task: impl Fn(&mut W, &Threads, Range<usize>, Piece) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads_each = self.threads_each;
        let run = |(worker, pool): &mut (W, ThreadPool), rows: &Range<usize>, output: Piece| {
            task(worker, &pool.start(threads_each), rows.clone(), output)
        };
        if let [rows] = self.groups.as_slice() {
            return run(&mut self.members[0], rows, output);
        }
        let threads = self.pool.start(self.groups.len());
        let mut jobs = Vec::new();
        for (member, rows) in self.members.iter_mut().zip(&self.groups) {
            let (piece, rest) = output.map(|output| output.split_at(Axis(0), rows.len())).unzip();
            output = rest;
            jobs.push(Mutex::new((member, piece, Ok(()))));
        }
        threads.run(1, jobs.len(), |_, group| {
            let (member, piece, result) = &mut *lock(&jobs[group]);
            *result = run(member, &self.groups[group], piece.take());
        });
        jobs.iter().try_for_each(|job| std::mem::replace(&mut lock(job).2, Ok(())))
    }
}
