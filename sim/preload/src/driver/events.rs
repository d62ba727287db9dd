//! Events and the page of their mailboxes, after `kfd_events.c`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Handle;
use super::abi::{self, offset};
use super::wait::Waiter;
use crate::host::Pages;
use crate::log::{CONFIG, Result};
use crate::process::{self, Process};

// `KFD_IOC_EVENT_*`
pub(super) const SIGNAL: u32 = 0;
const HW_EXCEPTION: u32 = 3;
const DEBUG: u32 = 5;
pub(super) const MEMORY: u32 = 8;

/// `KFD_SIGNAL_EVENT_LIMIT` slots of 8 bytes.
const PAGE_BYTES: u64 = 4096 * 8;
const FIRST_NONSIGNAL_ID: u32 = 1 << 30;
const UNSIGNALED: u64 = u64::MAX;

pub(super) struct Event {
    pub(super) kind: u32,
    pub(super) auto_reset: bool,
    pub(super) signaled: bool,
    pub(super) age: u64,
    /// What a wait hands back for an exception.
    pub(super) payload: [u64; 4],
}

#[derive(Default)]
pub(crate) struct Events {
    pub(super) table: BTreeMap<u32, Event>,
    /// One for each event of each wait in progress.
    pub(super) waiters: Vec<Waiter>,
    page: Option<Arc<Pages>>,
    pub(super) page_handle: Option<Handle>,
    /// How many slots the program can see.
    slots: u32,
    /// The address of a page fault that no wait has reported yet.
    pub(super) unseen_fault: Option<u64>,
}

impl Process {
    pub(super) fn create_event(&mut self, args: &mut abi::CreateEvent) -> Result {
        if args.page_offset != 0 {
            self.register_event_page(Handle(args.page_offset))?;
        }
        args.page_offset = 0;
        let events = &mut self.events;
        let has_slot = matches!(args.kind, SIGNAL | DEBUG);
        if has_slot && events.page.is_none() {
            (events.page, events.slots) = (Some(Arc::new(Pages::of_ones(PAGE_BYTES)?)), 256);
        }
        let first = if has_slot { 1 } else { FIRST_NONSIGNAL_ID };
        let taken = events
            .table
            .range(first..)
            .zip(first..)
            .take_while(|((id, _), next)| *id == next);
        let id = first + taken.count() as u32;
        if let Some(page) = events.page.as_ref().filter(|_| has_slot) {
            let allowed =
                id < events.slots && CONFIG.event_limit.is_none_or(|limit| id as usize <= limit);
            require!(
                allowed,
                ENOSPC,
                Limit,
                "all {} signal events are in use",
                id - 1
            );
            page.span()
                .quad(u64::from(id) * 8)
                .store(UNSIGNALED, SeqCst);
            (args.page_offset, args.slot_index) = (offset::EVENTS, id);
        }
        let event = Event {
            kind: args.kind,
            auto_reset: args.auto_reset != 0,
            signaled: false,
            age: 1,
            payload: [0; 4],
        };
        events.table.insert(id, event);
        (args.id, args.trigger_data) = (id, id);
        Ok(())
    }

    /// `kfd_kmap_event_page`.
    fn register_event_page(&mut self, handle: Handle) -> Result {
        let first = self.events.page.is_none() && !self.owned;
        require!(
            first,
            EINVAL,
            Events,
            "there is already an event page; it must come before any signal event"
        );
        let Some(buffer) = self.buffers.get(&handle) else {
            return Err(refusal!(
                EINVAL,
                Events,
                "event_page_offset {:#x} is not a buffer's handle",
                handle.0
            ));
        };
        let fit = buffer.flags & abi::flag::GTT != 0 && buffer.bytes.len() >= PAGE_BYTES;
        require!(
            fit,
            EINVAL,
            Events,
            "the event page must be {PAGE_BYTES} bytes of GTT"
        );
        expect!(
            buffer.bytes.len() == PAGE_BYTES,
            Events,
            "a larger event page yields ids that interrupts cannot carry"
        );
        buffer.bytes.write_from(0, &[0xff; PAGE_BYTES as usize]);
        self.events.page = buffer.pages.clone();
        self.events.page_handle = Some(handle);
        self.events.slots = (PAGE_BYTES / 8) as u32;
        Ok(())
    }
}

impl Events {
    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    /// `kfd_event_mmap`.
    pub(super) fn map_page(&mut self, len: u64) -> Result<Arc<Pages>> {
        let page = self.page.clone().filter(|_| len <= PAGE_BYTES);
        let page = page.ok_or_else(|| {
            refusal!(
                EINVAL,
                Events,
                "there is no event page of {len} bytes to map"
            )
        })?;
        self.slots = (len / 8) as u32;
        Ok(page)
    }

    pub(super) fn destroy(&mut self, id: u32) -> Result {
        require!(
            self.table.remove(&id).is_some(),
            EINVAL,
            Events,
            "no event has id {id}"
        );
        self.wake(id, |waiter| waiter.orphaned = true);
        Ok(())
    }

    fn signal_event(&mut self, id: u32) -> Result<&mut Event> {
        let event = self.table.get_mut(&id).filter(|event| event.kind == SIGNAL);
        event.ok_or_else(|| refusal!(EINVAL, Events, "no signal event has id {id}"))
    }

    pub(super) fn reset(&mut self, id: u32) -> Result {
        self.signal_event(id).map(|event| event.signaled = false)
    }

    pub(crate) fn set_from_cpu(&mut self, id: u32) -> Result {
        self.signal_event(id)?;
        self.set(id);
        Ok(())
    }

    /// Changes the waiters queued on an event, and says whether there were any.
    fn wake(&mut self, id: u32, change: fn(&mut Waiter)) -> bool {
        let queued = self
            .waiters
            .iter_mut()
            .filter(|waiter| waiter.id == id && waiter.queued);
        let any = queued.map(change).count() > 0;
        if any {
            process::shared().woken.notify_all();
        }
        any
    }

    /// `set_event`: an auto-reset event stays set only if nobody was waiting.
    pub(super) fn set(&mut self, id: u32) {
        let awaited = self.wake(id, |waiter| waiter.activated = true);
        if let Some(event) = self.table.get_mut(&id) {
            event.signaled = !event.auto_reset || !awaited;
            event.age += 1;
        }
    }

    /// Whether the host memory at `address` is a slot of the event page.
    pub(crate) fn is_slot(&self, address: u64) -> bool {
        self.page
            .as_ref()
            .is_some_and(|page| page.span().range().contains(&address))
    }

    /// Whether the slot of event `id` has been written since its last interrupt.
    pub(crate) fn is_written(&self, id: u32) -> bool {
        let page = self.page.as_ref().filter(|_| id < self.slots);
        page.is_some_and(|page| page.span().quad(u64::from(id) * 8).load(SeqCst) != UNSIGNALED)
    }

    /// `kfd_signal_event_interrupt`: sets the named event if its slot was written, else any that was.
    pub(crate) fn interrupt(&mut self, id: u32) {
        let Some(page) = self.page.as_ref().map(|page| page.span()) else {
            return;
        };
        let take = |id: u32| page.quad(u64::from(id) * 8).swap(UNSIGNALED, SeqCst) != UNSIGNALED;
        if id < self.slots && self.table.contains_key(&id) && take(id) {
            return self.set(id);
        }
        let written: Vec<_> = self
            .table
            .range(..self.slots)
            .map(|(&id, _)| id)
            .filter(|&id| take(id))
            .collect();
        written.into_iter().for_each(|id| self.set(id));
    }

    fn raise(&mut self, kind: u32, payload: [u64; 4]) {
        let events = self
            .table
            .iter_mut()
            .filter(|(_, event)| event.kind == kind);
        let raised = events.map(|(&id, event)| {
            event.payload = payload;
            id
        });
        raised
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.set(id));
    }

    /// `kfd_signal_vm_fault_event`. `cause` is NotPresent, ReadOnly and NoExecute.
    pub(crate) fn page_fault(&mut self, gpu_id: u32, address: u64, cause: [bool; 3], own: bool) {
        let [absent, read_only, no_execute] = cause.map(u64::from);
        self.raise(
            MEMORY,
            [
                absent | read_only << 32,
                no_execute,
                address & !0xfff,
                gpu_id.into(),
            ],
        );
        if own {
            self.unseen_fault = Some(address);
        }
    }

    /// `kfd_signal_reset_event`: a hang, with memory lost.
    pub(crate) fn reset_gpu(&mut self, gpu_id: u32) {
        self.raise(HW_EXCEPTION, [0, 1 | u64::from(gpu_id) << 32, 0, 0]);
    }

    pub(crate) fn check_faults_were_seen(&self) {
        if let Some(address) = self.unseen_fault {
            violation!(
                UnseenFault,
                "the page fault at {address:#x} was never collected from a memory event"
            );
        }
    }
}
