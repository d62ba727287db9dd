//! `amd_signal_t`, as firmware uses it.

use std::sync::atomic::Ordering::SeqCst;

use super::Gpu;
use super::stop::{Stop, demand};
use super::vm::Access;
use crate::driver::abi::flag;
use crate::host::{self, Span};

const KIND: u64 = 0;
const VALUE: u64 = 8;
const MAILBOX: u64 = 16;
const EVENT_ID: u64 = 24;
const TIMESTAMPS: u64 = 32;
const USER: u64 = 1;

fn find(gpu: &Gpu, address: u64, access: Access) -> Result<Span, Stop> {
    demand!(
        address.is_multiple_of(64),
        Violation,
        Packet,
        UNSUPPORTED,
        "{address:#x} is not a 64-aligned signal structure"
    );
    let (signal, flags) = gpu.device.vm.rest(address, access)?;
    expect!(
        flags & flag::FINE_GRAINED != 0,
        MemoryFlags,
        "the signal at {address:#x} is not in COHERENT memory"
    );
    expect!(
        signal.read::<u64>(KIND) == USER,
        Packet,
        "the signal at {address:#x} is not of kind 1"
    );
    Ok(signal)
}

pub(super) fn load(gpu: &Gpu, address: u64) -> Result<i64, Stop> {
    Ok(find(gpu, address, Access::Read)?.quad(VALUE).load(SeqCst) as i64)
}

pub(super) fn store(gpu: &mut Gpu, address: u64, value: u64) -> Result<(), Stop> {
    let signal = find(gpu, address, Access::Write)?;
    signal.quad(VALUE).store(value, SeqCst);
    notify(gpu, signal)
}

pub(super) fn has_mailbox(gpu: &Gpu, address: u64) -> Result<bool, Stop> {
    Ok(address != 0 && find(gpu, address, Access::Read)?.quad(MAILBOX).load(SeqCst) != 0)
}

/// Completes a packet, which began at tick `started` if its queue is profiling.
pub(super) fn complete(gpu: &mut Gpu, address: u64, started: Option<u64>) -> Result<(), Stop> {
    complete_silently(gpu, address, started)?.map_or(Ok(()), |signal| notify(gpu, signal))
}

/// As [`complete`], but raises no interrupt, and gives the signal if there is one.
pub(super) fn complete_silently(
    gpu: &Gpu,
    address: u64,
    started: Option<u64>,
) -> Result<Option<Span>, Stop> {
    if address == 0 {
        return Ok(None);
    }
    let signal = find(gpu, address, Access::Write)?;
    if let Some(started) = started {
        signal.write(TIMESTAMPS, [started, host::gpu_ticks().max(started + 1)]);
    }
    signal.quad(VALUE).fetch_sub(1, SeqCst);
    Ok(Some(signal))
}

fn notify(gpu: &mut Gpu, signal: Span) -> Result<(), Stop> {
    let mailbox = signal.quad(MAILBOX).load(SeqCst);
    if mailbox != 0 {
        let id = signal.word(EVENT_ID).load(SeqCst);
        let slot = gpu.device.vm.span(mailbox, 8, Access::Write)?;
        let in_page = mailbox.is_multiple_of(8) && gpu.events.is_slot(slot.start());
        demand!(
            in_page,
            Violation,
            Events,
            UNSUPPORTED,
            "the mailbox at {mailbox:#x} is not a slot of the event page"
        );
        slot.quad(0).store(id.into(), SeqCst);
        gpu.interrupt(id);
    }
    Ok(())
}

impl Gpu<'_> {
    pub(super) fn interrupt(&mut self, event_id: u32) {
        self.totals.interrupts += 1;
        self.events.interrupt(event_id);
    }
}
