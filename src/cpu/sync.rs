//! What the [thread pool](super::pool) takes from the system. `tests/loom` compiles the pool
//! against a model checker's version of this file.

pub(super) use std::sync::Arc;
pub(super) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

pub(super) use rayon::spawn;

/// Polls of another thread's part before trying to take it over: a microsecond or two.
pub(super) const PATIENCE: u32 = 64;
/// Polls before a waiting thread starts to yield its core.
const SPINS: u32 = 2048;

/// Waits a moment between polls, and counts them.
pub(super) fn pause(polls: &mut u32) {
    if *polls < SPINS {
        *polls += 1;
        std::hint::spin_loop();
    } else {
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Barrier;

    use crate::cpu::pool::ThreadPool;

    #[test]
    fn a_panic_on_one_of_rayons_threads_reaches_the_caller() {
        let rayon = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        rayon.install(|| {
            let (mut pool, caller) = (ThreadPool::default(), std::thread::current().id());
            // The second call shows that the pool has survived.
            for _ in 0..2 {
                let both_started = Barrier::new(2);
                let job = || {
                    pool.start(2).run(3, 2, |_, _| {
                        both_started.wait();
                        assert!(std::thread::current().id() == caller, "on the worker");
                    });
                };
                let payload = catch_unwind(AssertUnwindSafe(job)).unwrap_err();
                assert_eq!(payload.downcast_ref(), Some(&"on the worker"));
            }
        });
    }
}
