//! The calling thread and helpers from rayon's pool, for the length of one call.
//!
//! Parts are claimed, never assigned, and the caller waits only for parts that have started. So a
//! pool that is busy, or has no thread but the caller, costs speed and cannot deadlock. rayon's own
//! scopes wait for every job they spawn, and take microseconds where a timestep has less.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::matrix::share;

/// Polls of another thread's part before trying to take it over: a microsecond or two.
const PATIENCE: u32 = 64;
/// Polls before a waiting thread starts to yield its core.
const SPINS: u32 = 2048;

/// What the threads keep between calls. It allocates when a call first has helpers.
#[derive(Default)]
pub(super) struct ThreadPool(Option<Arc<Board>>);

/// Helpers stay with a threads, spinning between its jobs, until it is dropped.
pub(super) struct Threads<'a> {
    board: Option<&'a Board>,
    size: usize,
}

#[derive(Default)]
struct Board {
    /// Counts the starts and ends of calls, so it is odd during one.
    call: AtomicUsize,
    /// Helpers that were spawned and have not started. They will join whichever call is on.
    queued: AtomicUsize,
    seats: AtomicUsize,
    /// Counts the jobs.
    posted: AtomicUsize,
    /// The current `Job`, or null.
    job: AtomicPtr<()>,
    /// Helpers that may hold that pointer.
    readers: AtomicUsize,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize, usize) + Sync),
    phases: usize,
    /// The threads that have parts of their own.
    seats: usize,
    parts: Vec<Part>,
    /// Releases the helpers even if the caller unwinds out of a part.
    over: AtomicBool,
}

/// The phases of one part that were claimed and that were done. Others poll `done`, so `claimed`
/// has a cache line of its own.
#[derive(Default)]
struct Part {
    claimed: Counter,
    done: Counter,
}

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

impl ThreadPool {
    /// The caller and `size - 1` helpers.
    pub fn start(&mut self, size: usize) -> Threads<'_> {
        if size <= 1 {
            return Threads::ONE;
        }
        let board = self.0.get_or_insert_default();
        board.seats.store(1, SeqCst);
        board.call.fetch_add(1, SeqCst);
        for _ in board.queued.load(SeqCst)..size - 1 {
            board.queued.fetch_add(1, SeqCst);
            let board = Arc::clone(board);
            rayon::spawn(move || board.help());
        }
        Threads { board: Some(board), size }
    }
}

impl Threads<'_> {
    pub const ONE: Self = Self { board: None, size: 1 };

    pub fn count(&self) -> usize {
        self.size
    }

    /// Calls `task(phase, part)` once for every pair. All parts of a phase end before any part of
    /// the next starts, and a part tends to stay on one thread. With more parts than threads, a
    /// thread takes its own in turn, last to first in odd phases, and then helps the slower threads.
    /// A task may not use this threads.
    #[inline]
    pub fn run(&self, phases: usize, parts: usize, task: impl Fn(usize, usize) + Sync) {
        match self.board {
            Some(board) if parts > 1 => board.lead(phases, parts, self.size.min(parts), &task),
            _ => (0..phases).for_each(|phase| (0..parts).for_each(|part| task(phase, part))),
        }
    }
}

impl Drop for Threads<'_> {
    fn drop(&mut self) {
        if let Some(board) = self.board {
            board.call.fetch_add(1, SeqCst);
        }
    }
}

impl Board {
    fn lead(
        &self,
        phases: usize,
        parts: usize,
        seats: usize,
        task: &(dyn Fn(usize, usize) + Sync),
    ) {
        struct Posting<'a>(&'a Board, &'a Job<'a>);
        impl Drop for Posting<'_> {
            fn drop(&mut self) {
                self.1.over.store(true, Relaxed);
                self.0.job.store(ptr::null_mut(), SeqCst);
                let mut polls = 0;
                while self.0.readers.load(SeqCst) > 0 {
                    pause(&mut polls);
                }
            }
        }
        let parts = (0..parts).map(|_| Part::default()).collect();
        let job = Job { task, phases, seats, parts, over: AtomicBool::new(false) };
        let _posting = Posting(self, &job);
        self.job.store(ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        self.posted.fetch_add(1, SeqCst);
        job.work(0);
    }

    fn help(&self) {
        self.queued.fetch_sub(1, SeqCst);
        let call = self.call.load(SeqCst);
        if call.is_multiple_of(2) {
            return;
        }
        let seat = self.seats.fetch_add(1, SeqCst);
        let (mut seen, mut polls) = (0, 0);
        while self.call.load(Relaxed) == call {
            let posted = self.posted.load(SeqCst);
            if posted == seen {
                pause(&mut polls);
                continue;
            }
            (seen, polls) = (posted, 0);
            self.readers.fetch_add(1, SeqCst);
            // SAFETY: before a job dies, `Posting` clears the pointer and then waits for no
            // readers. Both sides are sequentially consistent, so it sees this reader or this
            // reader sees null.
            let job = unsafe { self.job.load(SeqCst).cast::<Job>().as_ref() };
            if let Some(job) = job.filter(|job| seat < job.seats) {
                job.work(seat);
            }
            self.readers.fetch_sub(1, SeqCst);
        }
    }
}

impl Job<'_> {
    fn work(&self, seat: usize) {
        let others = (seat + 1..self.seats).chain(0..seat);
        // Whether this thread found a part to take over when it last looked. Looking takes cache
        // lines from their owners, so with a part each it is put off until one seems to be missing.
        let mut short_handed = false;
        for phase in 0..self.phases {
            let claim_all = |seat: usize, backwards: bool| {
                let (parts, attempt) = (share(self.parts.len(), seat, self.seats), |any, part| {
                    any | self.attempt(phase, part)
                });
                if backwards { parts.rfold(false, attempt) } else { parts.fold(false, attempt) }
            };
            let take_over =
                || others.clone().fold(false, |any, other| any | claim_all(other, phase % 2 == 0));
            claim_all(seat, phase % 2 == 1);
            if short_handed || self.parts.len() > self.seats {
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
        let Part { claimed, done } = &self.parts[part];
        let won = claimed.0.load(Relaxed) == phase
            && claimed.0.compare_exchange(phase, phase + 1, Relaxed, Relaxed).is_ok();
        if won {
            (self.task)(phase, part);
            done.0.store(phase + 1, Release);
        }
        won
    }
}

/// For a lock that no two threads want at once, and that only hands a part its mutable borrow.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn pause(polls: &mut u32) {
    if *polls < SPINS {
        *polls += 1;
        std::hint::spin_loop();
    } else {
        std::thread::yield_now();
    }
}
