//! Streams, each a thread that runs its work in order, and the fault that stops them all.

use crate::status::{Result, Status};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Condvar, Mutex};
use std::thread;

const DEPTH: usize = 1024;

type Work = Box<dyn FnOnce() -> Result + Send>;

/// For every stream that was ever made, how much work it was given and how much it has done.
static COUNTS: Mutex<Vec<Count>> = Mutex::new(Vec::new());
static PROGRESS: Condvar = Condvar::new();
static FAULT: AtomicI32 = AtomicI32::new(0);

#[derive(Clone, Copy, Default)]
struct Count {
    given: u64,
    done: u64,
}

/// Fails once any work has.
pub(crate) fn health() -> Result {
    match FAULT.load(Ordering::SeqCst) {
        0 => Ok(()),
        code => Err(Status(code)),
    }
}

/// Waits for all the work that any stream has been given.
pub(crate) fn wait_for_all() -> Result {
    let streams = COUNTS.lock().unwrap().len();
    let ends: Vec<_> = (0..streams).map(Position::end_of).collect();
    ends.into_iter().try_for_each(Position::wait)
}

pub(crate) struct Stream {
    index: usize,
    work: SyncSender<Work>,
}

impl Stream {
    pub(crate) fn new() -> Self {
        let mut counts = COUNTS.lock().unwrap();
        let index = counts.len();
        counts.push(Count::default());
        let (work, received) = mpsc::sync_channel::<Work>(DEPTH);
        thread::spawn(move || {
            for work in received {
                if let Err(Status(code)) = health().and_then(|()| work()) {
                    FAULT.store(code, Ordering::SeqCst);
                }
                COUNTS.lock().unwrap()[index].done += 1;
                PROGRESS.notify_all();
            }
        });
        Self { index, work }
    }

    pub(crate) fn push(&self, work: impl FnOnce() -> Result + Send + 'static) {
        COUNTS.lock().unwrap()[self.index].given += 1;
        self.work.send(Box::new(work)).unwrap();
    }

    pub(crate) fn end(&self) -> Position {
        Position::end_of(self.index)
    }
}

/// A point in a stream's work.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    stream: usize,
    count: u64,
}

impl Position {
    fn end_of(stream: usize) -> Self {
        let count = COUNTS.lock().unwrap()[stream].given;
        Self { stream, count }
    }

    pub(crate) fn query(self) -> Result {
        let reached = COUNTS.lock().unwrap()[self.stream].done >= self.count;
        health().and(Status::NOT_READY.unless(reached))
    }

    pub(crate) fn wait(self) -> Result {
        let behind = |counts: &mut Vec<Count>| counts[self.stream].done < self.count;
        drop(PROGRESS.wait_while(COUNTS.lock().unwrap(), behind));
        health()
    }
}
