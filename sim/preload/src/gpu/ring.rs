//! What AQL and SDMA queues have in common: a ring, two pointers and a doorbell.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::time::{Duration, Instant};

use kfd_sim_protocol::Trace;

use super::vm::{Access, PageFault, Vm};
use crate::driver::abi::CreateQueue;
use crate::host::Pages;
use crate::log;

/// A doorbell that nobody has rung.
pub(crate) const SILENT: u64 = u64::MAX;
/// How long work may lie published with no doorbell before it counts as forgotten.
const GRACE: Duration = Duration::from_secs(2);

/// Positions count packets for AQL and bytes for SDMA, and never wrap.
pub(crate) struct Ring {
    pub(super) id: u32,
    pub(crate) base: u64,
    /// In bytes.
    pub(crate) size: u64,
    pub(crate) read_pointer: u64,
    pub(crate) write_pointer: u64,
    /// Its index in the page.
    pub(crate) doorbell: u64,
    /// The queue was mapped again, and takes its write pointer from memory without a doorbell.
    pub(crate) remapped: bool,
    /// The next position to run.
    pub(super) next: u64,
    /// The position that the engine may run up to.
    pub(super) limit: u64,
    page: Arc<Pages>,
    last_rung: u64,
    /// The `limit` at which work has been waiting for a doorbell, and since when.
    unrung: Option<(u64, Instant)>,
}

impl Ring {
    pub(crate) fn new(id: u32, args: &CreateQueue, page: Arc<Pages>, doorbell: u64) -> Self {
        Self {
            id,
            base: args.ring_base_address,
            size: args.ring_size.into(),
            read_pointer: args.read_pointer_address,
            write_pointer: args.write_pointer_address,
            doorbell,
            remapped: true,
            next: 0,
            limit: 0,
            page,
            last_rung: SILENT,
            unrung: None,
        }
    }

    pub(crate) fn silence(&self) {
        self.page
            .span()
            .quad(self.doorbell * 8)
            .store(SILENT, SeqCst);
    }

    /// Moves `limit` as the doorbell says, and gives the write pointer. A doorbell's value is
    /// `behind` the write pointer that it announces.
    pub(super) fn listen(&mut self, vm: &Vm, behind: u64) -> Result<u64, PageFault> {
        let id = self.id;
        let value = self.page.span().quad(self.doorbell * 8).load(Acquire);
        let written = vm
            .span(self.write_pointer, 8, Access::Read)?
            .quad(0)
            .load(Acquire);
        if value != self.last_rung {
            log::trace(|| Trace::Doorbell {
                queue: id,
                value,
                write_index: written,
            });
            let announced = value.saturating_add(behind);
            let forwards = self.last_rung == SILENT || value > self.last_rung;
            expect!(
                forwards,
                Doorbell,
                "queue {id}: the doorbell went back from {} to {value}",
                self.last_rung
            );
            expect!(
                announced <= written,
                Doorbell,
                "queue {id}: {value} was rung, which is past the write pointer {written}"
            );
            self.limit = self.limit.max(if forwards {
                announced.min(written)
            } else {
                written
            });
            self.last_rung = value;
        }
        if std::mem::take(&mut self.remapped) {
            self.limit = self.limit.max(written);
        }
        if self.next == self.limit && self.limit < written {
            match self.unrung {
                Some((limit, since)) if limit == self.limit && since.elapsed() > GRACE => {
                    violation!(
                        Doorbell,
                        "queue {id}: the write pointer is {written}, but the doorbell announced only {limit}"
                    );
                    self.limit = written;
                }
                Some((limit, _)) if limit == self.limit => {}
                _ => self.unrung = Some((self.limit, Instant::now())),
            }
        }
        Ok(written)
    }

    pub(super) fn publish(&self, vm: &Vm) -> Result<(), PageFault> {
        vm.span(self.read_pointer, 8, Access::Write)?
            .quad(0)
            .store(self.next, Release);
        Ok(())
    }
}
