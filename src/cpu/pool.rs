//! The calling thread and workers from rayon's pool, for the length of one call.
//!
//! Parts are claimed, never assigned, and the caller waits only for parts that have started. So a
//! pool that is busy, or has no thread but the caller, costs speed and cannot deadlock. rayon's own
//! scopes wait for every job they spawn, and take microseconds where a timestep has less.
//!
//! `tests/loom` checks this protocol, so the file may use only `std` and [`sync`](super::sync).

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::sync::{Arc, AtomicBool, AtomicPtr, AtomicUsize, PATIENCE, pause, spawn};

/// What is kept between calls. It allocates when a call first has workers.
#[derive(Default)]
pub(super) struct ThreadPool(Option<Arc<PoolShared>>);

/// The threads of a call. Workers spin between its jobs until this is dropped.
pub(super) struct Threads<'a> {
    shared: Option<&'a PoolShared>,
    count: usize,
    /// There is one job at a time, so a task must not be able to capture this and start another.
    not_sync: PhantomData<Cell<()>>,
}

#[derive(Default)]
struct PoolShared {
    /// Counts the starts and ends of calls, so it is odd during one.
    call: AtomicUsize,
    /// Workers that were spawned and have not started. They will join whichever call is on.
    queued: AtomicUsize,
    /// The index of the next thread to join. The caller has 0.
    joined: AtomicUsize,
    /// Counts the jobs.
    published: AtomicUsize,
    /// The current `Job`, or null.
    job: AtomicPtr<()>,
    /// Workers that may hold that pointer.
    readers: AtomicUsize,
}

struct PoolJob<'a> {
    task: &'a (dyn Fn(usize, usize) + Sync),
    phases: usize,
    /// The threads that have parts of their own.
    threads: usize,
    parts: Vec<PartProgress>,
    /// Releases the threads that wait for a part that panicked, or for a job that has ended.
    over: AtomicBool,
    /// What the first part to panic threw.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// The phases of one part that were claimed and that were done. Others poll `done`, so `claimed`
/// has a cache line of its own.
#[derive(Default)]
struct PartProgress {
    claimed: Counter,
    done: Counter,
}

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

impl ThreadPool {
    /// The caller and `count - 1` workers.
    pub fn start(&mut self, count: usize) -> Threads<'_> {
        if count <= 1 {
            return Threads::ONE;
        }
        let shared = self.0.get_or_insert_default();
        shared.joined.store(1, SeqCst);
        shared.call.fetch_add(1, SeqCst);
        for _ in shared.queued.load(SeqCst)..count - 1 {
            shared.queued.fetch_add(1, SeqCst);
            let shared = Arc::clone(shared);
            spawn(move || shared.serve());
        }
        Threads { shared: Some(shared), count, not_sync: PhantomData }
    }
}

impl Threads<'_> {
    /// The current thread alone.
    pub const ONE: Self = Self { shared: None, count: 1, not_sync: PhantomData };

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// Calls `task(phase, part)` for every pair. Unsafe code relies on this: no pair is run twice,
    /// all parts of a phase happen before any part of the next, and all happen before this returns
    /// or unwinds. After a panic no later phase starts, and the panic goes on from here.
    ///
    /// A part tends to stay on one thread. With more parts than threads, a thread takes its own in
    /// turn, last to first in odd phases, and then helps the slower threads.
    #[inline]
    pub fn run(&self, phases: usize, parts: usize, task: impl Fn(usize, usize) + Sync) {
        match self.shared {
            Some(shared) if parts > 1 => shared.lead(phases, parts, self.count.min(parts), &task),
            _ => (0..phases).for_each(|phase| (0..parts).for_each(|part| task(phase, part))),
        }
    }

    /// Moves each item, such as a mutable borrow, to a part of its own. With one thread or one item
    /// this allocates nothing and takes no lock.
    #[inline]
    pub fn for_each<T: Send>(
        &self,
        items: impl ExactSizeIterator<Item = T>,
        task: impl Fn(T) + Sync,
    ) {
        if self.count == 1 || items.len() <= 1 {
            return items.for_each(task);
        }
        let items = Vec::from_iter(items.map(|item| Mutex::new(Some(item))));
        self.run(1, items.len(), |_, part| {
            let item = lock(&items[part]).take();
            task(item.expect("a part runs once"));
        });
    }
}

impl Drop for Threads<'_> {
    fn drop(&mut self) {
        if let Some(shared) = self.shared {
            shared.call.fetch_add(1, SeqCst);
        }
    }
}

impl PoolShared {
    fn lead(
        &self,
        phases: usize,
        parts: usize,
        threads: usize,
        task: &(dyn Fn(usize, usize) + Sync),
    ) {
        /// Takes a job back from the workers when it is dropped.
        struct Published<'a>(&'a PoolShared, &'a PoolJob<'a>);
        impl Drop for Published<'_> {
            fn drop(&mut self) {
                self.1.over.store(true, Relaxed);
                self.0.job.store(ptr::null_mut(), SeqCst);
                let mut polls = 0;
                while self.0.readers.load(SeqCst) > 0 {
                    pause(&mut polls);
                }
            }
        }
        let parts = (0..parts).map(|_| PartProgress::default()).collect();
        let (over, panic) = Default::default();
        let job = PoolJob { task, phases, threads, parts, over, panic };
        let published = Published(self, &job);
        self.job.store(ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        self.published.fetch_add(1, SeqCst);
        job.join(0);
        drop(published);
        if let Ok(Some(payload)) = job.panic.into_inner() {
            resume_unwind(payload);
        }
    }

    /// A worker's whole life: it joins each job of the call that is on, if one is.
    fn serve(&self) {
        self.queued.fetch_sub(1, SeqCst);
        let call = self.call.load(SeqCst);
        if call.is_multiple_of(2) {
            return;
        }
        let thread = self.joined.fetch_add(1, SeqCst);
        let (mut seen, mut polls) = (0, 0);
        while self.call.load(Relaxed) == call {
            let published = self.published.load(SeqCst);
            if published == seen {
                pause(&mut polls);
                continue;
            }
            (seen, polls) = (published, 0);
            self.readers.fetch_add(1, SeqCst);
            // SAFETY: before a job dies, `Published` clears the pointer and then waits for no
            // readers. Both sides are sequentially consistent, so it sees this reader or this
            // reader sees null.
            let job = unsafe { self.job.load(SeqCst).cast::<PoolJob>().as_ref() };
            if let Some(job) = job.filter(|job| thread < job.threads) {
                job.join(thread);
            }
            self.readers.fetch_sub(1, SeqCst);
        }
    }
}

impl PoolJob<'_> {
    /// Works until the job ends, and keeps a panic for the caller: rayon would abort on it.
    fn join(&self, thread: usize) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| self.work(thread))) {
            lock(&self.panic).get_or_insert(payload);
            self.over.store(true, Relaxed);
        }
    }

    fn work(&self, thread: usize) {
        let others = (thread + 1..self.threads).chain(0..thread);
        // Whether this thread found a part to take over when it last looked. Looking takes cache
        // lines from their owners, so with a part each it is put off until one seems to be missing.
        let mut short_handed = false;
        for phase in 0..self.phases {
            let claim_all = |owner: usize, backwards: bool| {
                let parts = share(self.parts.len(), owner, self.threads);
                let attempt = |any, part| any | self.attempt(phase, part);
                if backwards { parts.rfold(false, attempt) } else { parts.fold(false, attempt) }
            };
            let take_over =
                || others.clone().fold(false, |any, other| any | claim_all(other, phase % 2 == 0));
            claim_all(thread, phase % 2 == 1);
            if short_handed || self.parts.len() > self.threads {
                short_handed = take_over();
            }
            for part in &self.parts {
                let mut polls = 0;
                while part.done.0.load(Acquire) <= phase {
                    if polls == PATIENCE {
                        short_handed = take_over();
                    }
                    if self.over.load(Relaxed) {
                        return;
                    }
                    pause(&mut polls);
                }
            }
        }
    }

    /// Runs a part, unless another thread has claimed it.
    fn attempt(&self, phase: usize, part: usize) -> bool {
        let PartProgress { claimed, done } = &self.parts[part];
        let won = claimed.0.load(Relaxed) == phase
            && claimed.0.compare_exchange(phase, phase + 1, Relaxed, Relaxed).is_ok();
        if won {
            (self.task)(phase, part);
            done.0.store(phase + 1, Release);
        }
        won
    }
}

/// One of `parts` nearly equal pieces of `0..count`.
#[inline]
pub(super) fn share(count: usize, part: usize, parts: usize) -> Range<usize> {
    let edge = |part: usize| (count as u64 * part as u64 / parts as u64) as usize;
    if parts == 1 { 0..count } else { edge(part)..edge(part + 1) }
}

/// All those pieces, in order.
#[inline]
pub(super) fn shares(
    count: usize,
    parts: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    (0..parts).map(move |part| share(count, part, parts))
}

/// Ignores poison: a part's panic ends its job, and reaches the caller by itself.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
