//! Completions as futures, for any executor.
//!
//! A pending future leaves its waker with the agent's reactor and asks for an interrupt. The
//! reactor's thread sleeps on the agent's event and wakes those whose work has ended.

use super::agent::Agent;
use super::completion::Completion;
use super::track::Track;
use super::wait::PACE;
use crate::backend::EventAge;
use crate::error::{Cause, Error, Result};
use aql_queue::{Lane, PacketIndex, Stamp};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{mem, thread};

/// After a look at the pending futures that took longer than this, the thread rests for as long.
const LONG_LOOK: Duration = Duration::from_micros(200);

impl Future for Completion {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let this = *self;
        let finished = this.with_track(|track, index| {
            if track.poll(index)? {
                return Ok(true);
            }
            track
                .agent()
                .reactor()
                .register(track, index, context.waker())?;
            track.timeline.sleeper().listen(index);
            track.poll(index)
        });
        match finished {
            Ok(Some(false)) => Poll::Pending,
            finished => Poll::Ready(finished.map(drop)),
        }
    }
}

/// An agent's pending futures. Its thread starts with the first of them and ends with the agent.
#[derive(Default)]
pub(super) struct Reactor(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// An entry stays until its work ends, even if its futures are dropped.
    pending: BTreeMap<(Lane, Stamp), Pending>,
    started: bool,
    closed: bool,
    /// Whether the thread's sleep is too long to cover a new entry's lost interrupt.
    dozing: bool,
}

struct Pending {
    since: Instant,
    wakers: Vec<Waker>,
}

impl Reactor {
    fn register(&self, track: &Track, index: PacketIndex, waker: &Waker) -> Result<()> {
        let mut state = self.0.lock();
        if !state.started {
            let shared = self.0.clone();
            let thread = thread::Builder::new().name("aql-reactor".into());
            thread.spawn(move || shared.run()).map_err(|error| {
                Error::Exhausted(Cause::new(format!(
                    "cannot start a thread for futures: {error}"
                )))
            })?;
            state.started = true;
        }
        if state.pending.is_empty() {
            self.0.changed.notify_one();
        }
        let key = (track.lane, track.stamp(index));
        let pending = state.pending.entry(key).or_insert_with(|| Pending {
            since: Instant::now(),
            wakers: Vec::new(),
        });
        if pending.since.elapsed() >= track.policy().timeout {
            return Err(Error::Timeout(track.policy().timeout));
        }
        if !pending.wakers.iter().any(|known| known.will_wake(waker)) {
            pending.wakers.push(waker.clone());
        }
        if mem::take(&mut state.dozing) {
            track.agent().backend()?.wake();
        }
        Ok(())
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        self.0.lock().closed = true;
        self.0.changed.notify_one();
    }
}

/// What the thread does after one look at every pending future.
struct Round {
    wake: Vec<Waker>,
    /// The agent, and how long the youngest entry has waited, if any is left.
    sleep: Option<(Agent, Duration)>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        let (mut age, mut woken) = (EventAge::FIRST, true);
        loop {
            let idle = |state: &mut State| state.pending.is_empty() && !state.closed;
            let state = self.changed.wait_while(self.lock(), idle);
            let mut state = state.unwrap_or_else(PoisonError::into_inner);
            if state.pending.is_empty() {
                return;
            }
            let began = Instant::now();
            let Round { wake, sleep } = state.look(!woken);
            let took = began.elapsed();
            state.dozing = sleep
                .as_ref()
                .is_some_and(|(_, waited)| PACE.nap(*waited) > PACE.shortest_nap);
            drop(state);
            wake.into_iter().for_each(Waker::wake);
            // A look costs time for each pending future, and holds the lock. With thousands of
            // them, looking at every interrupt would shut out the threads that poll.
            if took > LONG_LOOK {
                thread::sleep(took.min(PACE.longest_nap));
            }
            if let Some((agent, waited)) = sleep
                && let Ok(backend) = agent.backend()
            {
                let age_before = age;
                backend.sleep(&mut age, PACE.nap(waited));
                woken = age != age_before;
            }
        }
    }
}

impl State {
    /// Takes out what has finished or failed. `ask_driver` looks harder for faults.
    fn look(&mut self, ask_driver: bool) -> Round {
        let mut round = Round {
            wake: Vec::new(),
            sleep: None,
        };
        let (now, mut checked) = (Instant::now(), None);
        self.pending.retain(|&(lane, stamp), pending| {
            let waited = now.saturating_duration_since(pending.since);
            let unfinished = Completion { lane, stamp }.with_track(|track, index| {
                if track.timeline.is_complete(index) {
                    return Ok(false);
                }
                if checked.replace(lane) != Some(lane) {
                    if ask_driver {
                        track.query()
                    } else {
                        track.check_health()
                    }?;
                }
                track.alive()?;
                if waited >= track.policy().timeout {
                    round.wake.append(&mut pending.wakers);
                }
                let (_, youngest) = round
                    .sleep
                    .get_or_insert_with(|| (track.agent().clone(), waited));
                *youngest = waited.min(*youngest);
                Ok(true)
            });
            let unfinished = matches!(unfinished, Ok(Some(true)));
            if !unfinished {
                round.wake.append(&mut pending.wakers);
            }
            unfinished
        });
        round
    }
}
