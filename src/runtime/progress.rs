//! Waiting for as long as work gets anywhere, where a plain timeout would lose it.

use super::lanes;
use super::track::Track;
use super::wait::WaitPolicy;
use crate::error::{Error, Result};
use aql_queue::{Lane, PacketIndex};
use std::mem;
use std::time::{Duration, Instant};

/// How many times in one timeout a queue is looked at for progress.
const LOOKS: u32 = 8;

/// Work is not given up sooner than this. A packet processor that was idle may need as long to wake.
const LEAST_TIMEOUT: Duration = Duration::from_millis(50);

impl Track {
    /// How long work may make no progress before it is given up.
    pub(super) fn stall_timeout(&self) -> Duration {
        self.policy().timeout.max(LEAST_TIMEOUT)
    }

    /// The way for [`while_progressing`](Self::while_progressing) to wait.
    pub(super) fn brief_wait(&self) -> WaitPolicy {
        WaitPolicy {
            timeout: self.stall_timeout() / LOOKS,
            ..self.policy().waiting_when_full()
        }
    }

    /// Repeats `attempt`, which waits [briefly](Self::brief_wait), while it times out. The queue's own
    /// timeout counts from the last progress of this queue, or of one that it is waiting for.
    pub(super) fn while_progressing<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let timeout = self.stall_timeout();
        let mut last = None;
        loop {
            match attempt() {
                Err(Error::Timeout(_)) => {}
                outcome => return outcome,
            }
            let progress = self.progress(&mut [false; Lane::COUNT]);
            match last {
                Some((seen, since)) if seen == progress => {
                    if Instant::now() - since >= timeout {
                        return Err(Error::Timeout(timeout));
                    }
                }
                _ => last = Some((progress, Instant::now())),
            }
        }
    }

    /// A number that changes whenever a packet starts or ends here, or on a queue whose work this one
    /// is waiting for, directly or not. `visited` has the lanes that were counted already.
    fn progress(&self, visited: &mut [bool; Lane::COUNT]) -> u64 {
        if mem::replace(&mut visited[self.lane.index()], true) {
            return 0;
        }
        let own = self.timeline.retire(PacketIndex::MAX).get() + (self.fetched)().get();
        let others = Lane::all().zip(&self.dependencies);
        let others = others.filter_map(|(lane, dependency)| {
            let unfinished = |other: &Track, index| {
                Ok((!other.has_passed(index)).then(|| other.progress(visited)))
            };
            lanes::with_track(lane, dependency.watched()?, unfinished).ok()??
        });
        others.fold(own, u64::wrapping_add)
    }
}
