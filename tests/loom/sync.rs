//! `src/cpu/sync.rs` in loom's types.

use std::ops::Deref;
use std::sync::atomic::Ordering::SeqCst;

pub use loom::sync::Arc;
pub use loom::sync::atomic::{AtomicBool, AtomicPtr};

/// One poll, so that a waiting thread takes parts over in some runs and not in others.
pub const PATIENCE: u32 = 1;

pub fn pause(polls: &mut u32) {
    *polls += 1;
    // Two waiting threads could yield to each other for ever. From here on the run is scheduled
    // fairly, so it ends unless the protocol hangs.
    if *polls > 3 {
        loom::skip_branch();
    }
    loom::thread::yield_now();
}

pub fn spawn(worker: impl FnOnce() + 'static) {
    loom::thread::spawn(worker);
}

/// Its drop counts as a write, so that loom reports a worker that touches a job after its end.
pub struct AtomicUsize(loom::sync::atomic::AtomicUsize);

impl Default for AtomicUsize {
    fn default() -> Self {
        // Loom lets a `SeqCst` load miss a `SeqCst` store and read the value of `new`, which the
        // memory model forbids. It keeps the rule between two such stores.
        let atomic = loom::sync::atomic::AtomicUsize::new(0);
        atomic.store(0, SeqCst);
        Self(atomic)
    }
}

impl Deref for AtomicUsize {
    type Target = loom::sync::atomic::AtomicUsize;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for AtomicUsize {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.with_mut(|_| {});
        }
    }
}
