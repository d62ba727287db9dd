//! The thread that keeps a fault from leaving a stream waiting for ever.
//!
//! A relay's queue never gets past work that has failed. So the thread follows the work that the
//! stream waits for, in order. From the first failure on it ends each wait itself, once that wait's
//! own work has finished or failed.
//!
//! It shares no lock with the hand-overs, and drops nothing of the user's before the last wait has
//! ended. Either could be waiting for the stream.

use super::signals::{self, Signals};
use crate::error::{Cause, Error, Fault, Result};
use crate::queue::Queue;
use crate::runtime::Completion;
use aql_doorbell::Signal;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{iter, thread};

/// How long a fault can keep the stream waiting.
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub(super) struct Watcher {
    tasks: Sender<Task>,
    fault: Arc<OnceLock<Fault>>,
}

enum Task {
    Watch(Completion, Option<&'static Signal>),
    End(Box<(Queue, Signals)>),
}

impl Watcher {
    pub(super) fn start() -> Result<Self> {
        let ((tasks, given), fault) = (mpsc::channel(), Arc::new(OnceLock::new()));
        let (found, thread) = (fault.clone(), thread::Builder::new());
        let started = (thread.name("aql-stream".into())).spawn(move || watch(&given, &found));
        started.map_err(|error| {
            Error::Exhausted(Cause::new(format!(
                "cannot start a thread for a stream: {error}"
            )))
        })?;
        Ok(Self { tasks, fault })
    }

    /// Fails once any of the watched work has.
    pub(super) fn check(&self) -> Result<(), Fault> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Says that the relay's queue now waits for `work`, and then completes `signal`.
    pub(super) fn watch(&self, work: Completion, signal: Option<&'static Signal>) {
        self.give(Task::Watch(work, signal));
    }

    /// Ends the relay's queue and gives up its signals, once the stream waits for nothing.
    pub(super) fn end(self, queue: Queue, signals: Signals) {
        if signals.hold_stream() || self.check().is_err() {
            self.give(Task::End(Box::new((queue, signals))));
        } else {
            queue.end_quietly();
            signals.leave();
        }
    }

    fn give(&self, task: Task) {
        self.tasks.send(task).expect("the thread outlives this");
    }
}

fn watch(tasks: &Receiver<Task>, fault: &OnceLock<Fault>) {
    for first in tasks {
        // Meanwhile no hand-over has to wake the thread.
        thread::sleep(LOOK_EVERY);
        for task in iter::once(first).chain(tasks.try_iter()) {
            match task {
                Task::Watch(work, signal) => {
                    if let Err(failure) = wait_for(work) {
                        fault.get_or_init(|| failure);
                    }
                    if let (Some(signal), Some(_)) = (signal, fault.get()) {
                        signals::release(signal);
                    }
                }
                Task::End(ended) => {
                    let (queue, signals) = *ended;
                    match fault.get() {
                        Some(_) => queue.end_quietly(),
                        // This waits for the last signals to be completed.
                        None => drop(queue),
                    }
                    signals.leave();
                }
            }
        }
    }
}

fn wait_for(work: Completion) -> Result<(), Fault> {
    loop {
        match work.outcome() {
            Some(outcome) => return outcome,
            None => thread::sleep(LOOK_EVERY),
        }
    }
}
