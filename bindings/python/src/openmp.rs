//! PyTorch's OpenMP threads as a rayon pool, for the length of one call.
//!
//! They spin for milliseconds after each of PyTorch's parallel operations, so threads of our own
//! would have to fight them for the cores.

use std::ffi::c_uint;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, OnceLock, PoisonError};

use rayon::{ThreadBuilder, ThreadPoolBuilder};

type Workers = Mutex<Vec<ThreadBuilder>>;
/// `GOMP_parallel`, which the runtimes of GCC, LLVM and Intel all have. It calls a function on up
/// to that many threads, the caller's included, and returns when all are done.
type Parallel = unsafe extern "C" fn(extern "C" fn(&Workers), &Workers, c_uint, c_uint);

/// Does the work in such a pool, or else as any caller would.
pub fn run<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    // A forked process's thread is in a pool already, and its OpenMP runtime would hang.
    let is_wanted = threads > 1 && rayon::current_thread_index().is_none();
    let Some(parallel) = is_wanted.then(find_runtime).flatten() else { return work() };
    let mut workers = Vec::new();
    let pool = ThreadPoolBuilder::new().num_threads(threads).spawn_handler(|worker| {
        workers.push(worker);
        Ok(())
    });
    let Ok(pool) = pool.build() else { return work() };

    let mut result = None;
    let job: Box<dyn FnOnce() + Send> =
        Box::new(|| result = Some(catch_unwind(AssertUnwindSafe(work))));
    // SAFETY: only the lifetime changes. The job can run only on the workers, and they run only
    // inside `parallel` below.
    pool.spawn(unsafe {
        std::mem::transmute::<Box<dyn FnOnce() + Send>, Box<dyn FnOnce() + Send + 'static>>(job)
    });
    // The workers now end as soon as the job has.
    drop(pool);
    let count = workers.len() as c_uint;
    // SAFETY: it has this signature, and the workers outlive the call.
    unsafe { parallel(serve, &Mutex::new(workers), count, 0) };
    result.expect("the calling thread is a worker").unwrap_or_else(|panic| resume_unwind(panic))
}

extern "C" fn serve(workers: &Workers) {
    let worker = workers.lock().unwrap_or_else(PoisonError::into_inner).pop();
    worker.into_iter().for_each(ThreadBuilder::run);
}

/// On Linux PyTorch loads its runtime for all to see.
fn find_runtime() -> Option<Parallel> {
    static FOUND: OnceLock<Option<Parallel>> = OnceLock::new();
    *FOUND.get_or_init(|| {
        cfg_select! {
            // SAFETY: the name is a C string, and the symbol is null or a function of that type.
            target_os = "linux" => unsafe {
                let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"GOMP_parallel".as_ptr());
                std::mem::transmute::<*mut libc::c_void, Option<Parallel>>(symbol)
            },
            _ => None,
        }
    })
}
