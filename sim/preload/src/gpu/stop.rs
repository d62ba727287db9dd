//! Faults and queue errors, and how the program hears of them.

use std::sync::atomic::Ordering::SeqCst;

use kfd_sim_protocol::{Interface, Rule, Severity, Trouble};

use super::vm::{Access, PageFault};
use super::{Gpu, signal};
use crate::driver::Engine;
use crate::host::{self, Protection};
use crate::log::{self, CONFIG};
use crate::process::Process;

/// `EC_QUEUE_*` exception codes.
pub(super) mod code {
    pub(crate) const ILLEGAL_INSTRUCTION: u32 = 4;
    pub(crate) const DIMENSIONS: u32 = 16;
    pub(crate) const GROUP_SEGMENT: u32 = 17;
    pub(crate) const CODE: u32 = 18;
    pub(crate) const UNSUPPORTED: u32 = 20;
    pub(crate) const WORKGROUP_SIZE: u32 = 21;
    pub(crate) const VENDOR: u32 = 23;
}

/// Why a queue cannot go on.
pub(super) enum Stop {
    Fault(PageFault),
    /// These exceptions, as bit N-1 for code N.
    Error(u64),
    Trouble(Trouble),
}

impl From<PageFault> for Stop {
    fn from(fault: PageFault) -> Self {
        Self::Fault(fault)
    }
}

/// Stops the queue with an exception unless the condition holds. It is a `Fault` if firmware
/// would notice. A `Violation` stops the queue as well, so that the program does not wait for ever.
macro_rules! demand {
    ($condition:expr, $severity:ident, $rule:ident, $code:ident, $($detail:tt)+) => {
        if !$condition {
            return Err($crate::gpu::stop::halt!($severity, $rule, $code, $($detail)+));
        }
    };
}

macro_rules! halt {
    ($severity:ident, $rule:ident, $code:ident, $($detail:tt)+) => {{
        let severity = kfd_sim_protocol::Severity::$severity;
        $crate::log::finding(kfd_sim_protocol::Rule::$rule, severity, format_args!($($detail)+));
        $crate::gpu::stop::Stop::Error(1 << ($crate::gpu::stop::code::$code - 1))
    }};
}
pub(super) use {demand, halt};

/// What firmware writes to `queue_inactive_signal` for an exception, as ROCr decodes it.
fn inactive_value(exceptions: u64) -> u64 {
    match exceptions.trailing_zeros() + 1 {
        code::DIMENSIONS => 0x2,
        code::GROUP_SEGMENT => 0x4,
        code::CODE => 0x8,
        code::UNSUPPORTED => 0x20,
        code::WORKGROUP_SIZE => 0x40,
        22 => 0x80,
        code::VENDOR => 0x100,
        5 | 6 => 1 << 29,
        code::ILLEGAL_INSTRUCTION => 1 << 30,
        _ => 1 << 31,
    }
}

impl Process {
    pub(super) fn stop(&mut self, queue: u32, stop: Stop) {
        let gpu = self.queues[&queue].gpu;
        match stop {
            Stop::Fault(fault) => {
                let PageFault {
                    address,
                    access,
                    present,
                } = fault;
                let (rule, why) = match present {
                    true => (Rule::MemoryFlags, "whose flags forbid it"),
                    false => (Rule::Mapping, "which is not mapped on this GPU"),
                };
                log::finding(
                    rule,
                    Severity::Fault,
                    format_args!("queue {queue}: {access:?} at {address:#x}, {why}"),
                );
                self.page_fault(gpu, fault, true);
            }
            Stop::Error(exceptions) => self.queue_error(queue, exceptions),
            Stop::Trouble(trouble) => self.inject(gpu, trouble),
        }
    }

    pub(crate) fn inject(&mut self, gpu: usize, trouble: Trouble) {
        log::finding(
            Rule::Injected,
            Severity::Fault,
            format_args!("{trouble:x?}"),
        );
        match trouble {
            Trouble::Hang => self.mood.hung = true,
            Trouble::PageFault(address) => {
                self.page_fault(
                    gpu,
                    PageFault {
                        address,
                        access: Access::Read,
                        present: false,
                    },
                    false,
                );
            }
            Trouble::Reset => {
                self.devices[gpu].dead = true;
                self.events.reset_gpu(self.devices[gpu].node.gpu_id);
            }
            Trouble::QueueError(code) => {
                let struck = self
                    .queues
                    .iter()
                    .filter(|(_, queue)| queue.gpu == gpu && !queue.halted);
                let struck = struck.filter(|(_, queue)| matches!(queue.engine, Engine::Compute(_)));
                for id in struck.map(|(&id, _)| id).collect::<Vec<_>>() {
                    self.queue_error(id, 1 << (code.clamp(1, 64) - 1));
                }
            }
        }
    }

    /// `kfd_set_dbg_ev_from_interrupt` evicts all of the process's queues on the GPU, for good.
    fn page_fault(&mut self, gpu: usize, fault: PageFault, own: bool) {
        let device = &mut self.devices[gpu];
        device.dead = true;
        let denied = |access| fault.present && fault.access == access;
        let cause = [
            !fault.present,
            denied(Access::Write),
            denied(Access::Execute),
        ];
        self.events
            .page_fault(device.node.gpu_id, fault.address, cause, own);
    }

    fn queue_error(&mut self, id: u32, exceptions: u64) {
        let Self {
            queues,
            devices,
            events,
            mood,
            totals,
            ..
        } = self;
        let queue = queues.get_mut(&id).expect("a live queue");
        queue.halted = true;
        let Engine::Compute(compute) = &queue.engine else {
            return;
        };
        let heard = if self.runtime_enabled && CONFIG.interface > Interface::Linux6_1 {
            // `send_exception_work_handler`
            let writable = |address: u64, len| {
                let fit = address.is_multiple_of(8)
                    && host::protection(&(address..address.saturating_add(len)))
                        == Protection::Write;
                fit.then(|| host::user(address, len).ok()).flatten()
            };
            writable(queue.save_area.start, 40).and_then(|header| {
                writable(header.read(24), 8)?
                    .quad(0)
                    .fetch_or(exceptions, SeqCst);
                let event: u32 = header.read(32);
                _ = (event != 0).then(|| events.set_from_cpu(event));
                Some(())
            })
        } else {
            let gpu = &mut Gpu {
                device: &mut devices[queue.gpu],
                events,
                mood,
                totals,
            };
            signal::store(gpu, compute.inactive_signal(), inactive_value(exceptions)).ok()
        };
        expect!(
            heard.is_some(),
            UnseenFault,
            "queue {id} stopped with exceptions {exceptions:#x}, and has no word to say so in"
        );
    }
}
