//! What a forked process may still use. It inherits neither rayon's threads nor a GPU driver's.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use wgpu_rnn::gpu::Context;
use wgpu_rnn::{Backend, Options};

use crate::error::Result;

/// The forks between the process that imported the package and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);
static HAS_OPENED_GPU: AtomicBool = AtomicBool::new(false);
static HAS_INHERITED_GPU: AtomicBool = AtomicBool::new(false);

#[pyfunction]
pub fn after_fork() {
    FORKS.fetch_add(1, Relaxed);
    HAS_INHERITED_GPU.store(HAS_OPENED_GPU.load(Relaxed), Relaxed);
}

/// All who ask for the GPU share one device. This may open it, so the GIL should be released.
pub fn options(backend: &str, threads: Option<usize>) -> Result<Options> {
    static CONTEXT: Mutex<Option<Context>> = Mutex::new(None);
    leave_inherited_pool();
    let options = match backend.parse()? {
        Backend::Gpu if HAS_INHERITED_GPU.load(Relaxed) => return inherited_gpu(),
        Backend::Gpu => {
            HAS_OPENED_GPU.store(true, Relaxed);
            let mut shared = CONTEXT.lock().unwrap_or_else(PoisonError::into_inner);
            let context = match &mut *shared {
                Some(context) => context,
                none => none.insert(pollster::block_on(Context::new())?),
            };
            Options::new(Backend::Gpu).context(context)
        }
        Backend::Auto if FORKS.load(Relaxed) > 0 => Backend::Cpu.into(),
        backend => backend.into(),
    };
    Ok(if let Some(threads) = threads { options.threads(threads) } else { options })
}

/// Makes the calling thread of a forked process a pool of one, so that no work goes to the dead
/// pool, whose locks may be held for ever.
fn leave_inherited_pool() {
    if FORKS.load(Relaxed) > 0 && rayon::current_thread_index().is_none() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build();
        std::mem::forget(pool);
    }
}

fn inherited_gpu<T>() -> Result<T> {
    let message = "the GPU cannot be used in a process that was forked after it was opened; \
                   use the CPU backend there, or start the process with \"spawn\"";
    Err(PyRuntimeError::new_err(message).into())
}

/// Something that computes. If it is on the GPU, a forked process neither uses nor drops it.
pub struct ForkGuard<T> {
    /// `None` only while it is dropped.
    value: Option<T>,
    pub backend: Backend,
    forks: usize,
}

impl<T> ForkGuard<T> {
    pub fn new(value: T, backend: Backend) -> Self {
        HAS_OPENED_GPU.fetch_or(backend == Backend::Gpu, Relaxed);
        Self { value: Some(value), backend, forks: FORKS.load(Relaxed) }
    }

    pub fn get(&self) -> Result<&T> {
        leave_inherited_pool();
        self.value.as_ref().filter(|_| self.is_usable()).map_or_else(inherited_gpu, Ok)
    }

    fn is_usable(&self) -> bool {
        self.backend != Backend::Gpu || self.forks == FORKS.load(Relaxed)
    }
}

impl<T> ForkGuard<Mutex<T>> {
    /// For what has a state, which calls from two threads would advance in no certain order.
    pub fn exclusive(&self) -> Result<MutexGuard<'_, T>> {
        let message = "it is in use by another thread, or an earlier call panicked";
        self.get()?.try_lock().map_err(|_| PyRuntimeError::new_err(message).into())
    }
}

impl<T> Drop for ForkGuard<T> {
    fn drop(&mut self) {
        if !self.is_usable() {
            std::mem::forget(self.value.take());
        }
    }
}
