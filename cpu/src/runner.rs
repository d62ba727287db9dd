//! The thread of a queue: it fetches packets and runs them.

use crate::dispatch::Dispatch;
use crate::fault::contain;
use crate::module::KernelCache;
use crate::pool::Job;
use crate::shared::Shared;
use crate::status::{Status, Ticket, signal_at};
use crate::workgroup::GroupMemory;
use crate::{Cause, lock};
use aql_doorbell::Signal;
use aql_packets::{AgentDispatch, Barrier, BarrierValue, Decoded, KernelDispatch, Packet};
use aql_queue::{Consumer, PacketIndex};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

/// A dispatch that takes less than this is over before a helper could wake.
const BRIEF: Duration = Duration::from_micros(50);

pub(crate) struct Runner<'q> {
    shared: &'q Shared,
    queue: &'q Arc<Status>,
    consumer: Consumer<'q>,
    kernels: KernelCache,
    memory: Box<GroupMemory>,
}

impl<'q> Runner<'q> {
    pub(crate) fn new(shared: &'q Shared, queue: &'q Arc<Status>, consumer: Consumer<'q>) -> Self {
        Self {
            shared,
            queue,
            consumer,
            kernels: KernelCache::new(),
            memory: bytemuck::zeroed_box(),
        }
    }

    /// Serves the queue until it is stopped or faults, and all of its workgroups have ended.
    pub(crate) fn run(mut self) {
        // Letting go of an unloaded kernel runs the user's `Drop`. Unwinding from there would say
        // that the queue has stopped while the pool still runs its workgroups.
        if let Err(cause) = contain(|| self.serve()) {
            let fetched = self.consumer.next_index().get().saturating_sub(1);
            self.queue.fail(PacketIndex::new(fetched), cause);
        }
        while self.queue.has_jobs() {
            thread::park();
        }
    }

    fn serve(&mut self) {
        while !self.queue.is_stopping() {
            let index = self.consumer.next_index();
            let Some(packet) = self.consumer.pop() else {
                self.wait_until(|| self.consumer.last_rung() >= Some(index));
                continue;
            };
            if let Err(cause) = self.start(index, packet) {
                self.queue.fail(index, cause);
            }
        }
    }

    /// Waits until `ready`, or returns false because the queue is stopping.
    #[inline]
    fn wait_until(&self, ready: impl Fn() -> bool + Sync) -> bool {
        let idle = &self.shared.idle;
        idle.wait_until(|| ready() || self.queue.is_stopping());
        !self.queue.is_stopping()
    }

    #[inline]
    fn start(&mut self, index: PacketIndex, packet: Packet) -> Result<(), Cause> {
        if packet.header().barrier() && !self.wait_until(|| !self.queue.has_jobs()) {
            return Ok(());
        }
        let ticket = Ticket {
            index,
            signal: signal_at(packet.completion())?,
            start: self.queue.timestamp(),
        };
        let is_done = match packet.decode() {
            Decoded::KernelDispatch(dispatch) => self.dispatch(dispatch, ticket)?,
            Decoded::AgentDispatch(call) => self.call(call).map(|()| true)?,
            Decoded::BarrierAnd(barrier) => self.wait_for_all(barrier)?,
            Decoded::BarrierOr(barrier) => self.wait_for_any(barrier)?,
            Decoded::BarrierValue(barrier) if barrier.is_met_by(0).is_some() => {
                self.wait_for_value(barrier)?
            }
            _ => return Err(Cause::Unsupported(packet.into())),
        };
        if is_done {
            self.queue.complete(ticket);
        }
        Ok(())
    }

    /// Runs a kernel to its end, or returns false because the pool will complete it.
    #[inline]
    fn dispatch(&mut self, packet: KernelDispatch, ticket: Ticket) -> Result<bool, Cause> {
        let shared = self.shared;
        let loaded = self.kernels.find(packet.kernel_object, &shared.kernels)?;
        let dispatch = Dispatch::check(packet, loaded)?;
        if dispatch.workgroups == 1 {
            return dispatch.run(loaded, 0..1, &mut self.memory).map(|()| true);
        }
        // A kernel that was brief last time starts alone, and calls for help if it runs on.
        let began = Instant::now();
        let mut next = 0;
        while loaded.brief.load(Ordering::Relaxed) && began.elapsed() < BRIEF {
            let end = dispatch.workgroups.min(2 * next + 1);
            dispatch.run(loaded, next..end, &mut self.memory)?;
            if end == dispatch.workgroups {
                return Ok(true);
            }
            next = end;
        }
        let queue = Arc::clone(self.queue);
        let job = Job::new(dispatch, next, Arc::clone(loaded), ticket, queue);
        let estimate = shared.pool.share(job, &mut self.memory);
        let was_brief = estimate.is_some_and(|time| time < BRIEF);
        loaded.brief.store(was_brief, Ordering::Relaxed);
        Ok(false)
    }

    fn call(&self, packet: AgentDispatch) -> Result<(), Cause> {
        let functions = &self.shared.functions;
        let function = lock(functions).get(&packet.function).cloned();
        let function = function.ok_or(Cause::UnknownFunction(packet.function))?;
        let result = contain(|| function(packet.arguments))?;
        if !packet.result.is_null() {
            // SAFETY: the packet's submitter gave this address for the result.
            unsafe { packet.result.as_ptr::<u64>().write_unaligned(result) };
        }
        Ok(())
    }

    /// The signals need not be 0 at the same time.
    fn wait_for_all(&self, barrier: Barrier) -> Result<bool, Cause> {
        let mut signals = dependencies(barrier)?.into_iter().flatten();
        Ok(signals.all(|signal| self.wait_until(|| signal.value() == 0)))
    }

    fn wait_for_any(&self, barrier: Barrier) -> Result<bool, Cause> {
        let signals = dependencies(barrier)?;
        Ok(self.wait_until(|| signals.iter().flatten().any(|signal| signal.value() == 0)))
    }

    fn wait_for_value(&self, barrier: BarrierValue) -> Result<bool, Cause> {
        let is_met = |signal: &Signal| barrier.is_met_by(signal.value()) == Some(true);
        let signal = signal_at(barrier.signal)?;
        Ok(self.wait_until(|| signal.is_none_or(is_met)))
    }
}

type Dependencies = [Option<&'static Signal>; Barrier::DEPENDENCIES];

fn dependencies(barrier: Barrier) -> Result<Dependencies, Cause> {
    let [a, b, c, d, e] = barrier.dependencies.map(signal_at);
    Ok([a?, b?, c?, d?, e?])
}
