//! Learning that a queue has faulted, or that it waits for one that has.

use super::lanes;
use super::track::Track;
use crate::error::{Error, Fault, Result};
use aql_queue::{Lane, PacketIndex};
use std::mem;

impl Track {
    /// Fails if the queue is known to be dead. One load.
    #[inline(always)]
    pub(crate) fn alive(&self) -> Result<()> {
        if self.state.is_healthy() {
            Ok(())
        } else {
            Err(self.cause_of_death())
        }
    }

    #[cold]
    pub(super) fn cause_of_death(&self) -> Error {
        match (self.agent().has_forked(), self.fault.get()) {
            (false, Some(fault)) => Error::Fault(fault.clone()),
            _ => Error::Forked,
        }
    }

    /// Looks for a fault in memory: the device's, or that of a queue which this one waits for.
    pub(super) fn check(&self) -> Result<()> {
        self.alive()?;
        self.report(self.fault_in_memory())
    }

    /// Looks for a fault while work is unfinished: in memory, and by syscall if the queue stalls.
    pub(super) fn check_health(&self) -> Result<()> {
        self.check()?;
        if self.stall.is_due(self.timeline.retire(PacketIndex::MAX)) {
            self.query()?;
        }
        Ok(())
    }

    /// Looks for a fault in memory, and then asks the driver.
    pub(super) fn query(&self) -> Result<()> {
        self.check()?;
        self.report(self.engine.query_fault())
    }

    pub(super) fn report(&self, fault: Option<Fault>) -> Result<()> {
        fault.map_or(Ok(()), |fault| Err(self.fail(fault).into()))
    }

    /// Marks the queue dead, and returns the first cause given.
    ///
    /// The fault may have taken the whole device, or work that other queues wait for. Those are
    /// marked too, so that they refuse new work at once.
    pub(super) fn fail(&self, fault: Fault) -> Fault {
        let fault = self.mark_dead(fault);
        lanes::for_each_track(|other| {
            other.fault_in_memory().map(|fault| other.mark_dead(fault));
        });
        fault
    }

    fn mark_dead(&self, fault: Fault) -> Fault {
        let fault = self.fault.get_or_init(|| fault).clone();
        self.state.mark_dead();
        self.engine.acknowledge_fault();
        fault
    }

    fn fault_in_memory(&self) -> Option<Fault> {
        let upstream = || self.fault_upstream(&mut [false; Lane::COUNT]);
        self.engine.fault().or_else(upstream)
    }

    /// The fault of a queue whose work this one waits for, directly or through other queues, and so
    /// would wait for for ever. `visited` has the lanes that were looked at already.
    fn fault_upstream(&self, visited: &mut [bool; Lane::COUNT]) -> Option<Fault> {
        if mem::replace(&mut visited[self.lane.index()], true) {
            return None;
        }
        let mut others = Lane::all().zip(&self.dependencies);
        others.find_map(|(lane, dependency)| {
            let stamp = dependency.watched().filter(|_| lane != self.lane)?;
            let live = lanes::with_track(lane, stamp, |other, index| {
                if other.has_passed(index) {
                    return Ok(None);
                }
                let fault = other.fault.get().cloned().or_else(|| other.engine.fault());
                let fault = fault.or_else(|| other.fault_upstream(visited));
                Ok(fault.filter(|_| !other.has_passed(index)))
            });
            live.ok()?
                .unwrap_or_else(|| lanes::outcome(lane, stamp).err())
        })
    }
}
