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
