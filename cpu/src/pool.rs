//! The threads that help queues with long dispatches.

use crate::dispatch::Dispatch;
use crate::lock;
use crate::module::Loaded;
use crate::status::{Status, Ticket};
use crate::workgroup::GroupMemory;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A thread takes a share of what is left, so that shares are few and the last ones are small.
const SHARES_PER_THREAD: u64 = 4;
/// Bounds how long a thread takes to notice that the queue has stopped.
const LARGEST_SHARE: u64 = 64;

/// The workgroups of a dispatch, open to any thread. The last to finish completes the packet.
pub(crate) struct Job {
    dispatch: Dispatch,
    loaded: Arc<Loaded>,
    ticket: Ticket,
    queue: Arc<Status>,
    /// The queue's thread, which may be waiting for this job.
    owner: Thread,
    unstarted: AtomicU64,
    finished: AtomicU64,
}

impl Job {
    /// The workgroups from `first` on. It counts as running on `queue` until it is dropped.
    pub(crate) fn new(
        dispatch: Dispatch,
        first: u64,
        loaded: Arc<Loaded>,
        ticket: Ticket,
        queue: Arc<Status>,
    ) -> Self {
        queue.jobs.fetch_add(1, Ordering::Relaxed);
        Self {
            dispatch,
            loaded,
            ticket,
            queue,
            owner: thread::current(),
            unstarted: AtomicU64::new(first),
            finished: AtomicU64::new(first),
        }
    }

    /// Runs workgroups until none is left to start, and returns how long the whole dispatch would
    /// take one thread at that pace.
    fn work(&self, threads: usize, memory: &mut GroupMemory) -> Option<Duration> {
        let (began, total, mut ours) = (Instant::now(), self.dispatch.workgroups, 0);
        while let Some(share) = self.take_share(threads) {
            let count = share.end - share.start;
            if let Err(cause) = self.dispatch.run(&self.loaded, share, memory) {
                self.queue.fail(self.ticket.index, cause);
                break;
            }
            ours += count;
            // Acquires the other threads' writes, for the signal to release.
            if self.finished.fetch_add(count, Ordering::AcqRel) + count == total {
                self.queue.complete(self.ticket);
            }
        }
        let scale = total.checked_div(ours)?.try_into().ok()?;
        began.elapsed().checked_mul(scale)
    }

    fn take_share(&self, threads: usize) -> Option<Range<u64>> {
        let total = self.dispatch.workgroups;
        let end = |start: u64| {
            let share = (total - start) / (threads as u64 * SHARES_PER_THREAD);
            start + share.clamp(1, LARGEST_SHARE)
        };
        let advance = |start| (start < total && !self.queue.is_stopping()).then(|| end(start));
        let start = self
            .unstarted
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance);
        start.ok().map(|start| start..end(start))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.queue.jobs.fetch_sub(1, Ordering::Release);
        self.owner.unpark();
    }
}

#[derive(Default)]
struct OpenJobs {
    jobs: VecDeque<Arc<Job>>,
    closed: bool,
}

/// Where queues post jobs and helpers find them.
pub(crate) struct Pool {
    /// The helpers and one queue's own thread.
    pub(crate) threads: usize,
    open: Mutex<OpenJobs>,
    posted: Condvar,
}

impl Pool {
    pub(crate) fn new(threads: usize) -> Self {
        Self {
            threads,
            open: Mutex::default(),
            posted: Condvar::new(),
        }
    }

    /// Works on `job` beside the helpers, and returns once all its workgroups have started,
    /// with an estimate of the time that it would have taken alone.
    pub(crate) fn share(&self, job: Job, memory: &mut GroupMemory) -> Option<Duration> {
        let job = Arc::new(job);
        lock(&self.open).jobs.push_back(Arc::clone(&job));
        self.posted.notify_all();
        self.exhaust(&job, memory)
    }

    /// The life of a helper thread.
    pub(crate) fn help(&self) {
        let mut memory = bytemuck::zeroed_box();
        while let Some(job) = self.next_job() {
            self.exhaust(&job, &mut memory);
        }
    }

    /// Sends the helpers home. Queues run their own workgroups from then on.
    pub(crate) fn close(&self) {
        lock(&self.open).closed = true;
        self.posted.notify_all();
    }

    fn exhaust(&self, job: &Arc<Job>, memory: &mut GroupMemory) -> Option<Duration> {
        let estimate = job.work(self.threads, memory);
        let mut open = lock(&self.open);
        open.jobs.retain(|other| !Arc::ptr_eq(other, job));
        estimate
    }

    fn next_job(&self) -> Option<Arc<Job>> {
        let is_idle = |open: &mut OpenJobs| open.jobs.is_empty() && !open.closed;
        let open = self.posted.wait_while(lock(&self.open), is_idle);
        let mut open = open.unwrap_or_else(PoisonError::into_inner);
        // Taking turns spreads the helpers over the queues.
        let job = open.jobs.pop_front()?;
        open.jobs.push_back(Arc::clone(&job));
        Some(job)
    }
}
