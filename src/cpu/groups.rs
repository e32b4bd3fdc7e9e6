//! Groups of batch rows, each of which goes through the whole sequence on threads of its own.

use std::ops::Range;

use ndarray::{ArrayViewMut3, Axis};

use super::carry::{CarriedState, CarryRows};
use super::plan::ThreadPlan;
use super::pool::{ThreadPool, Threads};
use crate::Result;
use crate::model::Batch;

/// The scratch `S` of each group, kept from call to call.
pub(super) struct Groups<S> {
    pool: ThreadPool,
    /// The scratch and the pool of each group. There may be more than this call has groups.
    members: Vec<(S, ThreadPool)>,
    rows: Vec<Range<usize>>,
    threads_each: usize,
}

/// What one group has of a call.
pub(super) struct Group<'a, 'b, 'c> {
    pub rows: Range<usize>,
    pub carry: CarryRows<'a>,
    pub arrays: &'b mut [ArrayViewMut3<'c, f32>],
}

impl<S: Send> Groups<S> {
    pub fn new() -> Self {
        Self { pool: ThreadPool::default(), members: Vec::new(), rows: Vec::new(), threads_each: 1 }
    }

    /// Divides the rows of a batch as the plan says.
    pub fn assign(
        &mut self,
        plan: ThreadPlan,
        batch: &Batch,
        new_scratch: impl Fn() -> Result<S>,
    ) -> Result<()> {
        plan.divide(batch, &mut self.rows);
        self.threads_each = plan.threads_each;
        while self.members.len() < plan.groups {
            self.members.push((new_scratch()?, ThreadPool::default()));
        }
        Ok(())
    }

    /// The scratch, if the last call had a single thread.
    #[inline]
    pub fn only(&mut self) -> Option<&mut S> {
        let is_alone = (self.rows.len(), self.threads_each) == (1, 1);
        self.members.first_mut().map(|(scratch, _)| scratch).filter(|_| is_alone)
    }

    /// The scratch of each group, in order.
    pub fn iter(&self) -> impl Iterator<Item = &S> {
        self.members.iter().map(|(scratch, _)| scratch).take(self.rows.len())
    }

    /// Calls `task` for each group, with its scratch, its threads and its rows of the rest.
    pub fn run(
        &mut self,
        carry: &mut CarriedState,
        arrays: &mut [ArrayViewMut3<f32>],
        task: impl Fn(&mut S, &Threads, Group) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads_each = self.threads_each;
        let run = |(scratch, pool): &mut (S, ThreadPool), group: Group| {
            task(scratch, &pool.start(threads_each), group)
        };
        if let [rows] = self.rows.as_slice() {
            let group = Group { rows: rows.clone(), carry: carry.all_rows(), arrays };
            return run(&mut self.members[0], group);
        }
        let threads = self.pool.start(self.rows.len());
        let mut parts = Vec::from_iter(self.rows.iter().map(|_| Vec::new()));
        for mut rest in arrays.iter_mut().map(|array| array.view_mut()) {
            for (rows, part) in self.rows.iter().zip(&mut parts) {
                let own;
                (own, rest) = rest.split_at(Axis(0), rows.len());
                part.push(own);
            }
        }
        let groups = (self.rows.iter().zip(carry.divide(&self.rows)).zip(&mut parts))
            .map(|((rows, carry), arrays)| Group { rows: rows.clone(), carry, arrays });
        let mut results = Vec::from_iter(self.rows.iter().map(|_| Ok(())));
        threads.for_each(
            groups.zip(&mut self.members).zip(&mut results),
            |((group, member), result)| {
                *result = run(member, group);
            },
        );
        results.into_iter().collect()
    }
}
