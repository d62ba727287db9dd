//! Which work has used a resource, and which of those uses still matter.

use super::lanes::{self, Failure};
use crate::error::{Fault, Result};
use crate::sync::{AtomicU64, Ordering};
use aql_queue::{Access, Lane, Stamp, Uses};
use std::{array, fmt};

/// What a piece of work does to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Read,
    /// It writes some of it, and may read.
    Write,
    /// It writes all of it, and reads none.
    Overwrite,
}

impl Use {
    #[inline(always)]
    pub(super) fn access(self) -> Access {
        match self {
            Self::Read => Access::Read,
            Self::Write | Self::Overwrite => Access::Write,
        }
    }
}

impl From<Access> for Use {
    #[inline(always)]
    fn from(access: Access) -> Self {
        match access {
            Access::Read => Self::Read,
            Access::Write => Self::Write,
        }
    }
}

/// A resource's last uses on each lane.
///
/// A write that waited for other lanes' uses *supersedes* them: later work waits for that write
/// alone, and if the write is lost, it no longer matters whether they were. Freeing and host access
/// still look at every use, because a write's queue can be stopped while they run on.
#[repr(C)]
pub(super) struct History {
    pub(super) uses: Uses,
    /// Counts the calls of [`supersede`](Self::supersede).
    generation: AtomicU64,
    /// For each lane, the last stamp that is superseded.
    superseded: [AtomicU64; Lane::COUNT],
    /// See [`count_lost_uses`](Self::count_lost_uses).
    lost_uses: AtomicU64,
}

impl History {
    pub(super) fn new() -> Self {
        Self {
            uses: Uses::new(),
            generation: AtomicU64::new(0),
            superseded: array::from_fn(|_| AtomicU64::new(0)),
            lost_uses: AtomicU64::new(0),
        }
    }

    /// A use that the device is not done with, if there is one.
    pub(super) fn unfinished_use(&self) -> Option<(Lane, Stamp)> {
        let mut uses = self.uses.conflicts(Access::Write);
        uses.find(|&(lane, stamp)| !lanes::has_passed(lane, stamp))
    }

    /// Calls `each` for the uses that conflict with `access` and are not superseded. It may be
    /// called more than once for the same use.
    #[inline]
    pub(super) fn for_each_current(
        &self,
        access: Access,
        mut each: impl FnMut(Lane, Stamp) -> Result<()>,
    ) -> Result<()> {
        loop {
            let generation = self.generation.load(Ordering::Acquire);
            for (lane, stamp) in self.uses.conflicts(access) {
                if !self.is_superseded(lane, stamp) {
                    each(lane, stamp)?;
                }
            }
            // Otherwise we may have skipped a use for the sake of a write that we did not see.
            if self.generation.load(Ordering::Relaxed) == generation {
                return Ok(());
            }
        }
    }

    /// Supersedes the uses that `is_covered` picks. The write that stands in for them must be on
    /// record already, unless it is the host's.
    pub(super) fn supersede(&self, is_covered: impl Fn(Lane, Stamp) -> bool) {
        self.generation.fetch_add(1, Ordering::Release);
        for (lane, stamp) in self.uses.conflicts(Access::Write) {
            if !self.is_superseded(lane, stamp) && is_covered(lane, stamp) {
                self.mark_superseded(lane, stamp);
            }
        }
    }

    fn mark_superseded(&self, lane: Lane, stamp: Stamp) {
        self.superseded[lane.index()].fetch_max(stamp.get(), Ordering::Release);
    }

    /// The error for a resource whose writer was stopped before it had finished. Ask after waiting
    /// for the writers, or after having the device wait for them.
    #[inline]
    pub(super) fn lost_write(&self) -> Option<&'static Fault> {
        let mut writes = self.uses.conflicts(Access::Read);
        writes.find_map(|(lane, stamp)| Some(&self.failure(lane, stamp)?.lost_write))
    }

    /// What left the use at `stamp` unfinished, unless that no longer matters.
    #[inline]
    fn failure(&self, lane: Lane, stamp: Stamp) -> Option<&'static Failure> {
        if self.is_superseded(lane, stamp) || !lanes::has_ended(lane, stamp) {
            return None;
        }
        let failure = lanes::failure(lane, stamp);
        if failure.is_none() {
            // It finished, so nobody need wait for it or search the lane's failures for it again.
            self.mark_superseded(lane, stamp);
        }
        failure
    }

    /// A number that has grown if, since the last call, a queue has ended before its use finished.
    /// Call it before a new queue on that lane replaces the record.
    ///
    /// It is for a module's code, whose launches count as reads and yet may write its globals.
    pub(super) fn count_lost_uses(&self) -> u64 {
        for (lane, stamp) in self.uses.conflicts(Access::Write) {
            if self.failure(lane, stamp).is_some() {
                self.lost_uses.fetch_add(1, Ordering::Relaxed);
                self.mark_superseded(lane, stamp);
            }
        }
        self.lost_uses.load(Ordering::Relaxed)
    }

    #[inline]
    fn is_superseded(&self, lane: Lane, stamp: Stamp) -> bool {
        stamp.get() <= self.superseded[lane.index()].load(Ordering::Acquire)
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uses.fmt(f)
    }
}
