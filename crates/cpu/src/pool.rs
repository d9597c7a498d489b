//! Threads that share out a phase's tasks.
//!
//! Each thread starts with an even run of the tasks, which keeps its reads sequential, and then takes from the ends of
//! the others' runs. A phase ends when its tasks are done, not when every thread has looked in, so a thread that has no
//! core holds nobody up unless it is in the middle of a task.

#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::CpuError;
use crate::denormals::DefaultMode;

/// A waiting thread spins for this long, and then offers its core to others.
const SPIN: Duration = Duration::from_micros(20);
/// After this long it sleeps. That outlasts the sampling between two steps.
const STAY_AWAKE: Duration = Duration::from_millis(1);

/// One piece of a phase.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Task {
    pub index: usize,
    /// The same thread will probably go on with the tasks below this.
    pub until: usize,
}

type Work<'a, S> = &'a (dyn Fn(&mut S, Task) + Sync);

/// Keeps a value off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// Unclaimed tasks: the first in the low half, and their end in the high half.
#[derive(Default)]
struct Run(AtomicU64);

impl Run {
    fn set(&self, tasks: Range<usize>) {
        self.0.store(Self::pack(tasks), Release);
    }

    fn pack(tasks: Range<usize>) -> u64 {
        tasks.start as u64 | (tasks.end as u64) << 32
    }

    /// Leaves the tasks that `keep` chooses, and returns all that there were.
    fn claim(&self, keep: impl Fn(Range<usize>) -> Range<usize>) -> Option<Range<usize>> {
        let unpack = |word: u64| (word & 0xffff_ffff) as usize..(word >> 32) as usize;
        let update = |word| Some(unpack(word)).filter(|tasks| !tasks.is_empty()).map(|tasks| Self::pack(keep(tasks)));
        self.0.fetch_update(AcqRel, Relaxed, update).ok().map(unpack)
    }

    fn take_first(&self) -> Option<Task> {
        self.claim(|tasks| tasks.start + 1..tasks.end).map(|tasks| Task { index: tasks.start, until: tasks.end })
    }

    fn steal(&self) -> Option<Range<usize>> {
        let cut = |tasks: &Range<usize>| tasks.end - tasks.len().div_ceil(4);
        self.claim(|tasks| tasks.start..cut(&tasks)).map(|tasks| cut(&tasks)..tasks.end)
    }
}

/// A place to sleep that costs a waker nothing while nobody does.
#[derive(Default)]
struct Bell {
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    rung: Condvar,
}

impl Bell {
    /// Stays awake for a while, and then [sleeps](Self::sleep).
    fn wait(&self, ready: impl Fn() -> bool) {
        let mut began = None;
        loop {
            for _ in 0..32 {
                if ready() {
                    return;
                }
                std::hint::spin_loop();
            }
            match began.get_or_insert_with(Instant::now).elapsed() {
                waited if waited > STAY_AWAKE => return self.sleep(ready),
                waited if waited > SPIN => thread::yield_now(),
                _ => {}
            }
        }
    }

    /// `ready` must read, and the waker write, with `SeqCst`.
    fn sleep(&self, ready: impl Fn() -> bool) {
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleepers.fetch_add(1, SeqCst);
        let _guard = self.rung.wait_while(guard, |()| !ready());
        self.sleepers.fetch_sub(1, SeqCst);
    }

    fn ring(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            drop(self.lock.lock());
            self.rung.notify_all();
        }
    }
}

/// What is announced once a phase.
#[derive(Default)]
struct Phase {
    number: AtomicUsize,
    threads: AtomicUsize,
    /// Points to a [`Work`].
    work: AtomicPtr<()>,
    closing: AtomicBool,
}

#[derive(Default)]
struct Shared {
    phase: Apart<Phase>,
    runs: Vec<Apart<Run>>,
    unfinished: Apart<AtomicUsize>,
    started: Apart<Bell>,
    widened: Apart<Bell>,
    finished: Apart<Bell>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Shared {
    /// Does tasks until none is left to claim.
    fn help<S>(&self, thread: usize, state: &mut S) {
        let mut done = 0;
        let mut run = |task| {
            // SAFETY: the task is claimed and not yet counted, so `Pool::run` is still waiting, and its `Work` is alive.
            // That was stored before the task was published, by a pool with the same `S`.
            let work = unsafe { *self.phase.0.work.load(Acquire).cast::<Work<S>>() };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(state, task))) {
                *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
            }
            done += 1;
        };
        while let Some(task) = self.runs[thread].0.take_first() {
            run(task);
        }
        let threads = self.phase.0.threads.load(Relaxed);
        for other in (thread + 1..threads).chain(0..thread) {
            while let Some(tasks) = self.runs[other].0.steal() {
                tasks.clone().for_each(|index| run(Task { index, until: tasks.end }));
            }
        }
        if done > 0 && self.unfinished.0.fetch_sub(done, SeqCst) == done {
            self.finished.0.ring();
        }
    }

    fn serve<S>(&self, thread: usize, mut state: S) {
        let _mode = DefaultMode::enter();
        let phase = &self.phase.0;
        let mut seen = 0;
        loop {
            self.started.0.wait(|| phase.number.load(SeqCst) != seen);
            seen = phase.number.load(SeqCst);
            if phase.closing.load(SeqCst) {
                return;
            }
            if thread < phase.threads.load(SeqCst) {
                self.help(thread, &mut state);
            } else {
                self.widened.0.sleep(|| thread < phase.threads.load(SeqCst));
            }
        }
    }
}

/// Threads that each own an `S`. The caller is one of them.
pub(crate) struct Pool<S> {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
    own: S,
}

impl<S: Send + 'static> Pool<S> {
    pub fn new(threads: usize, mut state: impl FnMut() -> Result<S, CpuError>) -> Result<Self, CpuError> {
        let runs = (0..threads.max(1)).map(|_| Apart::default()).collect();
        let mut pool = Self { shared: Arc::new(Shared { runs, ..Shared::default() }), helpers: vec![], own: state()? };
        pool.use_threads(threads);
        for thread in 1..threads {
            let (shared, state) = (Arc::clone(&pool.shared), state()?);
            let helper = thread::Builder::new().name(format!("puna-cpu-{thread}"));
            let helper = helper.spawn(move || shared.serve(thread, state));
            pool.helpers.push(helper.map_err(|cause| CpuError::Threads { threads, cause })?);
        }
        Ok(pool)
    }
}

impl<S> Pool<S> {
    /// The threads that take part in a phase.
    pub fn threads(&self) -> usize {
        self.shared.phase.0.threads.load(Relaxed)
    }

    /// Lets only this many take part from now on. The others sleep.
    pub fn use_threads(&mut self, threads: usize) {
        self.shared.phase.0.threads.store(threads.clamp(1, self.shared.runs.len()), SeqCst);
        self.shared.widened.0.ring();
    }

    /// Calls `work` once for each of `tasks`, and returns when all have. If one panics, so does this.
    pub fn run(&mut self, tasks: usize, work: impl Fn(&mut S, Task) + Sync) {
        let threads = self.threads().min(tasks);
        if threads <= 1 {
            return (0..tasks).for_each(|index| work(&mut self.own, Task { index, until: tasks }));
        }
        assert!(u32::try_from(tasks).is_ok());
        let (shared, work): (_, Work<S>) = (&*self.shared, &work);
        shared.phase.0.work.store((&raw const work).cast_mut().cast(), Release);
        shared.unfinished.0.store(tasks, Release);
        for (thread, run) in shared.runs[..threads].iter().enumerate().rev() {
            run.0.set((thread * tasks).div_ceil(threads)..((thread + 1) * tasks).div_ceil(threads));
        }
        shared.phase.0.number.fetch_add(1, SeqCst);
        shared.started.0.ring();
        shared.help(0, &mut self.own);
        shared.finished.0.wait(|| shared.unfinished.0.load(SeqCst) == 0);
        let panic = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }
}

impl<S> Drop for Pool<S> {
    fn drop(&mut self) {
        self.shared.phase.0.closing.store(true, SeqCst);
        self.shared.phase.0.number.fetch_add(1, SeqCst);
        self.shared.started.0.ring();
        self.use_threads(usize::MAX);
        for helper in self.helpers.drain(..) {
            let _ = helper.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_task_runs_once_as_the_thread_count_changes() {
        let mut pool = Pool::new(7, || Ok(())).unwrap();
        let counts: Vec<_> = (0..100).map(|_| AtomicUsize::new(0)).collect();
        for phase in 0..5000 {
            let tasks = phase * 37 % 101;
            pool.use_threads(phase / 50 % 7 + 1);
            pool.run(tasks, |(), task| {
                assert!(task.index < task.until && task.until <= tasks);
                counts[task.index].fetch_add(1, Relaxed);
            });
            assert!(counts.iter().enumerate().all(|(task, count)| count.swap(0, Relaxed) == usize::from(task < tasks)));
        }
    }

    #[test]
    fn sleeping_threads_all_wake() {
        let mut pool = Pool::new(4, || Ok(())).unwrap();
        for threads in [4, 2, 4, 3] {
            thread::sleep(5 * STAY_AWAKE);
            pool.use_threads(threads);
            let (meeting, leaders) = (Barrier::new(threads), AtomicUsize::new(0));
            pool.run(threads, |(), _| _ = leaders.fetch_add(meeting.wait().is_leader().into(), Relaxed));
            assert_eq!(leaders.into_inner(), 1);
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let mut pool = Pool::new(3, || Ok(())).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(9, |(), task| assert_ne!(task.index, 7)))).is_err());
        let total = AtomicUsize::new(0);
        pool.run(9, |(), task| _ = total.fetch_add(task.index, Relaxed));
        assert_eq!(total.into_inner(), 36);
    }
}
