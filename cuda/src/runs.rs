//! The packets that a default queue has started, in *runs* that complete together.
//!
//! The stream writes no signal, which would cost the GPU 2 µs each time. Instead one event follows each
//! run, and the queue's thread completes the run when the event has passed.
//!
//! An event costs that thread a third of a launch. But a signal should not wait for later work, so it
//! ends its run unless the next kernel [is brief](is_brief).

use crate::driver::Handle;
use crate::kernel::Kernel;
use crate::work::Signal;
use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// The most packets in a run.
const LONGEST_RUN: usize = 16;
/// The kernels of a run that took no longer count as brief.
const BRIEF: Duration = Duration::from_micros(250);

/// Whether `kernel` cannot wait for anything, and has ended quickly with this many work-items.
pub(crate) fn is_brief(kernel: &Kernel, items: u64) -> bool {
    !kernel.0.may_poll && items <= kernel.0.brief_items.load(Ordering::Relaxed)
}

/// A packet that is on the stream.
pub(crate) struct Started {
    pub(crate) signal: Option<Signal>,
    /// With its work-items.
    pub(crate) kernel: Option<(Kernel, u64)>,
    pub(crate) may_print: bool,
}

/// Packets with an event behind them.
pub(crate) struct Run {
    packets: usize,
    pub(crate) event: Handle,
    pub(crate) may_print: bool,
    pub(crate) ended_at: Instant,
}

#[derive(Default)]
pub(crate) struct Runs {
    /// Those of all runs, oldest first, and then those of the open run.
    packets: VecDeque<Started>,
    pub(crate) ended: VecDeque<Run>,
    /// How many packets no event follows yet.
    open: usize,
    /// When a run was last seen to have finished.
    finished_at: Option<Instant>,
}

impl Runs {
    /// How many packets have been started and not completed.
    pub(crate) fn started(&self) -> usize {
        self.packets.len()
    }

    pub(crate) fn push(&mut self, packet: Started) {
        self.packets.push_back(packet);
        self.open += 1;
    }

    /// The packets of the open run.
    pub(crate) fn open(&self) -> impl ExactSizeIterator<Item = &Started> {
        self.packets.range(self.packets.len() - self.open..)
    }

    /// Whether the open run has to end before the next packet.
    pub(crate) fn must_end(&self, is_next_brief: bool) -> bool {
        self.open == LONGEST_RUN || !is_next_brief && self.open().any(|it| it.signal.is_some())
    }

    /// Ends the open run, behind which `event` has just been recorded.
    pub(crate) fn end(&mut self, event: Handle, now: Instant) {
        let may_print = self.open().any(|packet| packet.may_print);
        self.ended.push_back(Run {
            packets: mem::take(&mut self.open),
            event,
            may_print,
            ended_at: now,
        });
    }

    /// Takes out the oldest `count` runs, which have finished by `now`. Gives their events to `spare`,
    /// and the signal of each packet to `complete`.
    pub(crate) fn finish(
        &mut self,
        count: usize,
        now: Instant,
        spare: &mut Vec<Handle>,
        mut complete: impl FnMut(Option<Signal>),
    ) {
        for run in self.ended.drain(..count) {
            let began = self
                .finished_at
                .map_or(run.ended_at, |it| it.max(run.ended_at));
            for packet in self.packets.drain(..run.packets) {
                match packet.kernel {
                    Some((Kernel(it), _)) if now - began > BRIEF => {
                        it.brief_items.store(0, Ordering::Relaxed);
                    }
                    Some((Kernel(it), items)) => {
                        _ = it.brief_items.fetch_max(items, Ordering::Relaxed)
                    }
                    None => {}
                }
                complete(packet.signal);
            }
            spare.push(run.event);
        }
        if count > 0 {
            self.finished_at = Some(now);
        }
    }
}
