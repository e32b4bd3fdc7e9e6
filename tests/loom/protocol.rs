//! Checks the thread pool's source, as it ships, under the interleavings and the stale reads that
//! loom can make. It reports a data race, a deadlock or a spin that never ends.

#[path = "../../src/cpu/pool.rs"]
#[expect(dead_code, reason = "the backend has more uses for it")]
mod pool;
mod sync;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pool::{ThreadPool, Threads};

/// A count with no synchronisation of its own.
#[derive(Default)]
struct Plain(loom::cell::Cell<usize>);

// SAFETY: loom runs one thread at a time, and panics on accesses that nothing orders.
unsafe impl Sync for Plain {}

/// Counts the parts that workers ran, unseen by loom.
#[derive(Clone, Copy)]
struct Witness<'a> {
    caller: loom::thread::ThreadId,
    parts: &'a AtomicUsize,
}

impl Witness<'_> {
    fn is_on_worker(self) -> bool {
        let on_worker = loom::thread::current().id() != self.caller;
        self.parts.fetch_add(on_worker.into(), Relaxed);
        on_worker
    }
}

/// Explores every run with up to this many preemptions, of which some must use a worker.
fn explore(preemptions: usize, test: impl Fn(Witness) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = model.preemption_bound.or(Some(preemptions));
    let parts = Arc::new(AtomicUsize::new(0));
    let counted = parts.clone();
    model.check(move || test(Witness { caller: loom::thread::current().id(), parts: &counted }));
    assert!(parts.load(Relaxed) > 0, "no worker ever ran a part");
}

/// A job shaped like a recurrence: each part reads all that the phase before wrote.
fn recur(threads: &Threads, phases: usize, parts: usize, witness: Witness) {
    let row = |_| Vec::from_iter((0..parts).map(|_| Plain::default()));
    let values = Vec::from_iter((0..=phases).map(row));
    values[0].iter().for_each(|value| value.0.set(1));
    threads.run(phases, parts, |phase, part| {
        witness.is_on_worker();
        assert!(values[phase].iter().all(|value| value.0.get() == 1), "the phase began early");
        let own = &values[phase + 1][part].0;
        own.set(own.get() + 1);
    });
    assert!(values.iter().flatten().all(|value| value.0.replace(0) == 1), "each pair runs once");
}

#[test]
fn each_part_runs_once_and_after_the_phase_before() {
    explore(3, |witness| recur(&ThreadPool::default().start(2), 2, 2, witness));
}

#[test]
fn spare_parts_are_taken_over() {
    explore(1, |witness| recur(&ThreadPool::default().start(2), 2, 3, witness));
}

#[test]
fn a_worker_goes_from_job_to_job() {
    explore(2, |witness| {
        let mut pool = ThreadPool::default();
        let threads = pool.start(2);
        (0..2).for_each(|_| recur(&threads, 1, 2, witness));
    });
}

#[test]
fn a_late_worker_joins_the_next_call() {
    explore(2, |witness| {
        let mut pool = ThreadPool::default();
        (0..2).for_each(|_| recur(&pool.start(2), 1, 2, witness));
    });
}

#[test]
fn three_threads_share_a_job() {
    explore(1, |witness| recur(&ThreadPool::default().start(3), 1, 3, witness));
}

#[test]
fn a_panic_on_any_thread_reaches_the_caller_and_ends_the_job() {
    for failing in 0..2 {
        explore(2, move |witness| {
            let mut pool = ThreadPool::default();
            let (threads, touched) = (pool.start(2), [Plain::default(), Plain::default()]);
            let job = || {
                threads.run(2, 2, |phase, part| {
                    witness.is_on_worker();
                    touched[part].0.set(phase + 1);
                    if part == failing {
                        // Unlike `panic!`, this prints nothing.
                        resume_unwind(Box::new(part));
                    }
                });
            };
            let payload = catch_unwind(AssertUnwindSafe(job)).expect_err("a part panicked");
            assert_eq!(payload.downcast_ref(), Some(&failing));
            assert!(touched.iter().all(|phases| phases.0.replace(0) <= 1), "a later phase began");
        });
    }
}
